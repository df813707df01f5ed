//! PostgreSQL's column types, and the SQL that reads and binds them.

use std::error::Error;

use tokio_postgres::{
    Row,
    types::{FromSql, Kind as TypeKind, Type},
};
use weir_core::records::Value;

use crate::sql::{
    cell::widen,
    column::{Column, ColumnKind},
    dialect::Dialect,
};

/// Microseconds from 1970 to PostgreSQL's epoch, which is the year 2000.
pub(super) const EPOCH_MICROS: i64 = 946_684_800_000_000;

pub(super) const BYTEA: &str = "bytea";

/// The kind of the base type with this name.
pub(super) fn kind_of(name: &str) -> Option<ColumnKind> {
    match name {
        "bool" => Some(ColumnKind::Boolean),
        "int2" | "int4" | "int8" => Some(ColumnKind::Integer),
        "float4" | "float8" => Some(ColumnKind::Number),
        "numeric" | "money" => Some(ColumnKind::Decimal),
        BYTEA => Some(ColumnKind::Binary),
        "json" | "jsonb" => Some(ColumnKind::Json),
        "date" => Some(ColumnKind::Date),
        "timestamp" => Some(ColumnKind::Local),
        "timestamptz" => Some(ColumnKind::Instant),
        "text" | "varchar" | "bpchar" | "char" | "name" | "citext" | "uuid" | "xml" | "time"
        | "timetz" | "interval" | "inet" | "cidr" | "macaddr" | "macaddr8" | "bit" | "varbit"
        | "oid" | "pg_lsn" => Some(ColumnKind::Text),
        _ => None,
    }
}

pub(super) fn column(column: &tokio_postgres::Column) -> Column {
    let column_type = column.type_();
    let kind = match (column_type.name(), column_type.kind()) {
        (_, TypeKind::Array(_) | TypeKind::Composite(_)) => Some(ColumnKind::Json),
        (_, TypeKind::Enum(_) | TypeKind::Range(_) | TypeKind::Multirange(_)) => {
            Some(ColumnKind::Text)
        }
        (name, _) => kind_of(name),
    };
    // The name has no length, so that a cast truncates nothing. `bit` and `char` imply a length of
    // 1 unless they are quoted.
    let type_name = match column_type.schema() {
        "pg_catalog" if !matches!(column_type.name(), "bit" | "char") => {
            column_type.name().to_owned()
        }
        schema => format!(
            "{}.{}",
            PostgresDialect.quote(schema),
            PostgresDialect.quote(column_type.name())
        ),
    };
    let name = column.name().to_owned();
    Column {
        name,
        type_name,
        kind,
    }
}

pub(super) struct PostgresDialect;

impl Dialect for PostgresDialect {
    fn fold(&self, name: &str) -> String {
        name.to_ascii_lowercase()
    }

    fn read(&self, name: &str, column: &Column) -> String {
        match (column.kind, column.type_name.as_str()) {
            (_, "money") => format!("{name}::numeric::text"),
            // A cast to text would drop the padding of `bpchar`, and add `/32` to `inet`.
            (_, "bpchar" | "inet") => {
                format!("CASE WHEN {name} IS NOT NULL THEN concat({name}) END")
            }
            (Some(ColumnKind::Json), "json" | "jsonb")
            | (Some(ColumnKind::Decimal | ColumnKind::Text | ColumnKind::Date), _) => {
                format!("{name}::text")
            }
            (Some(ColumnKind::Json), _) => format!("to_json({name})::text"),
            _ => name.to_owned(),
        }
    }

    fn exact(&self, name: &str, column: &Column) -> String {
        match column.kind {
            Some(ColumnKind::Integer) => name.to_owned(),
            _ => format!("{name}::text"),
        }
    }

    fn bind(&self, text: &str, column: &Column, values: &mut Vec<String>) -> String {
        values.push(text.to_owned());
        format!("${}::{}", values.len(), column.type_name)
    }

    fn compares_rows(&self) -> bool {
        true
    }
}

pub(super) fn values(row: &Row) -> Vec<Value<'_>> {
    let value = |(at, column): (usize, &tokio_postgres::Column)| {
        // This cannot fail, because the column exists and `Raw` accepts any type.
        let raw = row.try_get::<_, Option<Raw<'_>>>(at).ok().flatten();
        raw.map_or(Value::Null, |it| it.value(column.type_()))
    };
    row.columns().iter().enumerate().map(value).collect()
}

/// A value as the server sent it.
struct Raw<'a>(&'a [u8]);

impl<'a> FromSql<'a> for Raw<'a> {
    fn from_sql(_: &Type, raw: &'a [u8]) -> Result<Self, Box<dyn Error + Send + Sync>> {
        Ok(Self(raw))
    }

    fn accepts(_: &Type) -> bool {
        true
    }
}

impl<'a> Raw<'a> {
    /// Decodes the few types that [`PostgresDialect::read`] yields. An invalid value stays bytes.
    /// The driver's own conversions are not inlined, and would take 3% of a step's CPU time.
    #[inline]
    fn value(self, column_type: &Type) -> Value<'a> {
        match (column_type, self.0) {
            (&Type::BOOL, &[flag]) => Value::Boolean(flag != 0),
            (&Type::INT2, &[a, b]) => Value::Integer(i16::from_be_bytes([a, b]).into()),
            (&Type::INT4, raw) if let Ok(raw) = raw.try_into() => {
                Value::Integer(i32::from_be_bytes(raw).into())
            }
            (&Type::INT8, raw) if let Ok(raw) = raw.try_into() => {
                Value::Integer(i64::from_be_bytes(raw))
            }
            (&Type::FLOAT4, raw) if let Ok(raw) = raw.try_into() => widen(f32::from_be_bytes(raw)),
            (&Type::FLOAT8, raw) if let Ok(raw) = raw.try_into() => {
                Value::Number(f64::from_be_bytes(raw))
            }
            (&Type::TIMESTAMP | &Type::TIMESTAMPTZ, raw) if let Ok(raw) = raw.try_into() => {
                match i64::from_be_bytes(raw) {
                    i64::MIN => Value::String("-infinity"),
                    micros => micros
                        .checked_add(EPOCH_MICROS)
                        .map_or(Value::String("infinity"), Value::Timestamp),
                }
            }
            (&Type::TEXT, raw) if let Ok(text) = str::from_utf8(raw) => Value::String(text),
            (_, raw) => Value::Binary(raw),
        }
    }
}
