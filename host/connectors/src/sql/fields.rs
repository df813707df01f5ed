//! The source's fields, and how a row's values are converted to them.

use jiff::tz::TimeZone;
use weir_core::{
    OtherNames, RowFailure, SourceDescriptor,
    records::{
        Column, ColumnBuilder, Field, FieldType, Records, Value, is_decimal, lossless::is_json,
        write_json_object,
    },
};
use weir_manifest::{Key, Manifest, Problem};

use super::{column::ColumnKind, query::Query, time};

/// The field with the whole row as JSON gets the first of these names that no column has.
const WHOLE_ROW: [&str; 2] = ["message", "row"];

/// A JSON field with the row's values that could not be converted, so that its dead letter loses
/// nothing.
const UNFIT: &str = "weir_unfit";

/// The source's fields as `[fields]` declares them, for when the database cannot be asked.
pub(super) fn declared_fields(manifest: &Manifest) -> Result<SourceDescriptor, Problem> {
    if manifest.fields.is_empty() {
        let problem = Key::new("source")
            .problem("without `[fields]`, only the database knows the child's fields");
        return Err(
            problem.fix("list the columns and their types in `[fields]`; `weir check` prints them")
        );
    }
    let mut fields = vec![Field::new("message", FieldType::String)];
    if let Some(decode) = &manifest.decode {
        // A name may mean a column or a member of the decoded document. With a `type`, the child
        // gets the same field either way.
        let convert = manifest.fields.iter().filter(|it| it.1.kind.is_some());
        let columns = convert.map(|(name, rule)| rule.origin(name, &decode.from));
        fields.insert(0, Field::new(&decode.from, FieldType::Binary));
        fields.extend(columns.map(|it| Field::new(it, FieldType::Json)));
    }
    Ok(SourceDescriptor {
        fields,
        other_names: OtherNames::JsonMembers,
        ..SourceDescriptor::default()
    })
}

/// The fields of a table's columns.
#[derive(Clone)]
pub(super) struct RowSchema {
    /// One for each of [`Query::columns`].
    pub columns: Vec<(Field, ColumnKind)>,
    pub zone: TimeZone,
}

impl RowSchema {
    pub fn new(query: &Query, zone: TimeZone) -> Self {
        let columns = query.columns.iter().filter_map(|it| {
            Some((
                Field::new(query.dialect.field_name(&it.name), it.kind?.field_type()),
                it.kind?,
            ))
        });
        Self {
            columns: columns.collect(),
            zone,
        }
    }

    pub fn complete(&self, descriptor: &mut SourceDescriptor) {
        let columns = || self.columns.iter().map(|it| it.0.clone());
        let whole = WHOLE_ROW
            .into_iter()
            .find(|name| columns().all(|it| it.name != *name));
        descriptor.fields = columns()
            .chain(whole.map(|it| Field::new(it, FieldType::String)))
            .collect();
        descriptor.dead_letter_fields = columns().chain([unfit_field()]).collect();
        descriptor.defaults = columns().map(|it| it.name).collect();
    }

    /// The indices of the columns that `fields` need. The whole row as JSON needs all of them.
    pub fn selected(&self, fields: &[Field]) -> Vec<usize> {
        let indices = fields
            .iter()
            .filter(|it| **it != unfit_field())
            .map(|it| self.index_of(it));
        indices
            .collect::<Option<_>>()
            .unwrap_or_else(|| (0..self.columns.len()).collect())
    }

    fn index_of(&self, field: &Field) -> Option<usize> {
        self.columns.iter().position(|it| it.0 == *field)
    }

    /// Builds `fields` from `read`, which has the `selected` columns and then [`UNFIT`].
    pub fn project(&self, read: &Records, selected: &[usize], fields: &[Field]) -> Records {
        let column = |field: &Field| match self.index_of(field) {
            Some(index) => read.columns()[selected
                .iter()
                .position(|&it| it == index)
                .expect("the column is selected")]
            .clone(),
            None if *field == unfit_field() => read.columns()[selected.len()].clone(),
            None => self.whole_rows(read),
        };
        Records::new(read.rows(), fields.iter().map(column).collect())
    }

    fn whole_rows(&self, all: &Records) -> Column {
        let (mut column, mut json) = (
            ColumnBuilder::new(FieldType::String, all.rows()),
            Vec::new(),
        );
        for row in 0..all.rows() {
            json.clear();
            let members = self.columns.iter().enumerate();
            write_json_object(
                members.map(|(at, it)| (it.0.name.as_str(), all.value(at, row))),
                &mut json,
            );
            column.push(Value::String(&String::from_utf8_lossy(&json)));
        }
        column.finish()
    }

    pub fn restore_fields(&self, stored: &Records, fields: &[Field]) -> (Records, Vec<RowFailure>) {
        let all = Vec::from_iter(0..self.columns.len());
        let unfit = (0..stored.rows()).filter(|&row| stored.value(all.len(), row) != Value::Null);
        let cause = format!(
            "it has values that fit no field; put them right in the letter, and remove its `{UNFIT}`"
        );
        (
            self.project(stored, &all, fields),
            unfit.map(|row| RowFailure::new(row, &cause)).collect(),
        )
    }

    /// Says why [`Self::convert`] failed for a value of the column at index `at`.
    pub fn conversion_error(&self, at: usize, value: Value<'_>) -> String {
        let (field, kind) = &self.columns[at];
        let cause = match (kind, value) {
            (ColumnKind::Text, Value::Binary(_)) => {
                "invalid text; correct it, or cast it to bytes in a `query`"
            }
            (ColumnKind::Local, _) if self.is_ambiguous(value) => {
                "a time that `timezone` skips or has twice when the clocks change; give it an \
                 offset or cast it to text in a `query`"
            }
            _ => &format!(
                "a value that no {} can hold; convert it in a `query`",
                field.kind
            ),
        };
        format!("column `{}` has {cause}", field.name)
    }

    /// Whether a local time failed to convert only because the clocks change around it.
    fn is_ambiguous(&self, value: Value<'_>) -> bool {
        match value {
            Value::Timestamp(micros) => time::from_local(micros, &TimeZone::UTC).is_some(),
            Value::String(text) => time::parse(text, &TimeZone::UTC).is_some(),
            _ => false,
        }
    }

    /// Converts a driver's value to its field's type. `None` if that type cannot hold it.
    #[inline(always)]
    pub fn convert<'a>(&self, value: Value<'a>, kind: ColumnKind) -> Option<Value<'a>> {
        match (kind, value) {
            (_, Value::Null)
            | (ColumnKind::Boolean, Value::Boolean(_))
            | (ColumnKind::Integer, Value::Integer(_))
            | (ColumnKind::Number, Value::Number(_))
            | (ColumnKind::Text | ColumnKind::Date, Value::String(_))
            | (ColumnKind::Binary, Value::Binary(_))
            | (ColumnKind::Instant, Value::Timestamp(_)) => Some(value),
            (ColumnKind::Integer, Value::String(text)) => text.parse().ok().map(Value::Integer),
            (ColumnKind::Number, Value::String(text)) => text.parse().ok().map(Value::Number),
            (ColumnKind::Decimal, Value::String(text)) => {
                is_decimal(text).then_some(Value::Decimal(text))
            }
            (ColumnKind::Json, Value::String(text)) => is_json(text).then_some(Value::Json(text)),
            (ColumnKind::Local, Value::Timestamp(micros)) => {
                time::from_local(micros, &self.zone).map(Value::Timestamp)
            }
            (ColumnKind::Local | ColumnKind::Instant, Value::String(text)) => {
                time::parse(text, &self.zone).map(Value::Timestamp)
            }
            _ => None,
        }
    }
}

fn unfit_field() -> Field {
    Field::new(UNFIT, FieldType::Json)
}
