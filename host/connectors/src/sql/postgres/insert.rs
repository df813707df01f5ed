//! The sink's SQL. Each statement takes one array of text values for each column.

use weir_core::records::{FieldType, Value};

use super::types::{BYTEA, PostgresDialect};
use crate::sql::{
    column::{Column, ColumnKind},
    dialect::Dialect,
};

/// A field, and the column that it goes into.
pub(super) struct Target {
    /// The field's index in the records.
    pub index: usize,
    pub field: FieldType,
    pub column: Column,
    /// The column's type with its length or precision.
    pub full_type: String,
}

impl Target {
    /// The value's text form. An error completes a sentence about the value.
    pub fn text(&self, value: Value<'_>) -> Result<Option<String>, String> {
        if value == Value::Null {
            return Ok(None);
        }
        let bytes = value.to_bytes();
        if self.column.type_name == BYTEA {
            return Ok(Some(format!("\\x{}", hex::encode(bytes))));
        }
        let text = str::from_utf8(&bytes).map_err(|_| "is not text; make the column `bytea`")?;
        if text.contains('\0') {
            let cause = "has a zero byte, which is not text to PostgreSQL; make the column `bytea`";
            return Err(cause.to_owned());
        }
        let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
        let decimals = fraction.trim_end_matches('0').len();
        match value {
            // PostgreSQL rejects `1.0` as an integer, and a cast through `numeric` would round
            // `1.5`.
            Value::Number(_) | Value::Decimal(_)
                if self.column.kind == Some(ColumnKind::Integer) && decimals == 0 =>
            {
                Ok(Some(whole.to_owned()))
            }
            Value::Decimal(_) if self.scale().is_some_and(|it| decimals > it) => Err(format!(
                "has more decimals than {} holds; round it in the child",
                self.full_type
            )),
            // PostgreSQL expects a year after 9999 without a sign.
            Value::Timestamp(_)
                if self.column.kind != Some(ColumnKind::Text) && text.starts_with('+') =>
            {
                Ok(Some(text.trim_start_matches(['+', '0']).to_owned()))
            }
            // It has no year 0, and counts the years before 1 backwards.
            Value::Timestamp(_)
                if self.column.kind != Some(ColumnKind::Text)
                    && let Some(text) = before_year_one(text) =>
            {
                Ok(Some(text))
            }
            _ => Ok(Some(text.to_owned())),
        }
    }

    fn scale(&self) -> Option<usize> {
        let size = self.full_type.strip_prefix("numeric(")?.strip_suffix(')')?;
        size.split_once(',')?.1.parse().ok()
    }

    /// The expression that converts the text column `given` to the target's type.
    pub fn value(&self, given: &str) -> String {
        let type_name = &self.column.type_name;
        match (self.field, self.column.kind) {
            // Text without an offset is stored as it is, even in an hour that the session's zone
            // skips.
            (FieldType::String, Some(ColumnKind::Local)) => format!(
                "CASE WHEN {given}::timestamptz = {given}::timestamp::timestamptz \
                 THEN {given}::timestamp ELSE {given}::timestamptz::timestamp END"
            ),
            // The cast through `timestamptz` converts it to the session's zone.
            (FieldType::Timestamp, Some(ColumnKind::Local | ColumnKind::Date)) => {
                format!("{given}::timestamptz::{type_name}")
            }
            // Cast directly, `1.50` would become 150 where the server's locale has a decimal comma.
            (FieldType::Decimal | FieldType::Number, _) if type_name == "money" => {
                format!("{given}::numeric::money")
            }
            // An array or a composite, in the JSON form that the source gives it.
            (FieldType::Json, Some(ColumnKind::Json)) if !type_name.starts_with("json") => format!(
                "(SELECT v FROM json_to_record(json_build_object('v', {given}::json)) AS it (v {type_name}))"
            ),
            _ => format!("{given}::{type_name}"),
        }
    }

    /// A statement that fails if storing the value would. A cast to the full type would truncate
    /// text instead of failing.
    pub fn validation(&self) -> String {
        format!(
            "SELECT v IS NULL FROM unnest($1) AS given (c), \
             json_to_record(json_build_object('v', ({})::text)) AS stored (v {})",
            self.value("c"),
            self.full_type
        )
    }
}

/// PostgreSQL's text for a time whose year is 0 or negative.
fn before_year_one(time: &str) -> Option<String> {
    let unsigned = time.strip_prefix('-');
    let (year, rest) = unsigned
        .or(time.starts_with("0000-").then_some(time))?
        .split_once('-')?;
    Some(format!("{:04}-{rest} BC", year.parse::<u32>().ok()? + 1))
}

/// The insert or upsert. `key` and `version` are indices into `targets`. A mirror takes its keys from
/// the records, even where the table would generate them.
pub(super) fn statement(
    table: &str,
    targets: &[Target],
    key: &[usize],
    version: Option<usize>,
    is_mirror: bool,
) -> String {
    let all = Vec::from_iter(0..targets.len());
    let list = |indices: &[usize], separator: &str, each: &dyn Fn(usize) -> String| {
        Vec::from_iter(indices.iter().map(|&at| each(at))).join(separator)
    };
    let name = |at: usize| PostgresDialect.quote(&targets[at].column.name);
    let value = |at: usize| targets[at].value(&format!("c{at}"));
    let mut rows = format!(
        "unnest({}) WITH ORDINALITY AS given ({}, number)",
        list(&all, ", ", &|at| format!("${}", at + 1)),
        list(&all, ", ", &|at| format!("c{at}")),
    );
    // Keep the highest version of each key. One statement cannot update a row twice, and only the
    // server can compare versions.
    if let Some(version) = version {
        rows = format!(
            "(SELECT *, row_number() OVER (PARTITION BY {} ORDER BY {} DESC, number DESC) AS rank \
             FROM {rows}) AS ranked WHERE rank = 1 OR {} ORDER BY number",
            list(key, ", ", &value),
            value(version),
            list(key, " OR ", &|at| format!("c{at} IS NULL")),
        );
    }
    let overriding = if is_mirror {
        " OVERRIDING SYSTEM VALUE"
    } else {
        ""
    };
    let insert = format!(
        "INSERT INTO {table} AS weir_row ({}){overriding} SELECT {} FROM {rows}",
        list(&all, ", ", &name),
        list(&all, ", ", &value),
    );
    if key.is_empty() {
        return insert;
    }
    let rest = Vec::from_iter(all.iter().copied().filter(|it| !key.contains(it)));
    let update = list(&rest, ", ", &|at| format!("{0} = EXCLUDED.{0}", name(at)));
    let action = match version.map(name) {
        _ if rest.is_empty() => "NOTHING".to_owned(),
        None => format!("UPDATE SET {update}"),
        Some(version) => format!(
            "UPDATE SET {update} WHERE weir_row.{version} IS NULL OR weir_row.{version} <= EXCLUDED.{version}"
        ),
    };
    format!(
        "{insert} ON CONFLICT ({}) DO {action}",
        list(key, ", ", &name)
    )
}
