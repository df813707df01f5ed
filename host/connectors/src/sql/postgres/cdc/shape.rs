//! Converts PostgreSQL's text form of a value to the field that the polled source would give it.

use std::io::Write;

use jiff::{
    civil::DateTime,
    tz::{Offset, TimeZone},
};
use tokio_postgres::types::Type;
use weir_core::{
    ConnectorError,
    records::{FieldType, Value, is_decimal, lossless::is_json, timestamp::from_civil},
};

use super::literal;
use crate::sql::{
    column::ColumnKind,
    postgres::{connection::Connection, types::kind_of},
    time,
};

/// The calendar repeats after 400 years, which are this many microseconds.
const CYCLE_MICROS: i64 = 146_097 * 86_400_000_000;

/// A type inside more arrays, records and domains than this is text.
const MAX_DEPTH: usize = 32;

const TYPE: &str = "SELECT typbasetype, \
    CASE WHEN typinput = 'array_in'::regproc THEN typelem END, typdelim, typtype = 'c', \
    ARRAY(SELECT attname::text FROM pg_attribute WHERE attrelid = typrelid AND attnum > 0 \
          AND NOT attisdropped ORDER BY attnum), \
    ARRAY(SELECT atttypid FROM pg_attribute WHERE attrelid = typrelid AND attnum > 0 \
          AND NOT attisdropped ORDER BY attnum), \
    scale(0::money::numeric) \
    FROM pg_type WHERE oid = $1";

/// How a type's values are written.
#[derive(Clone)]
pub(super) enum Shape {
    Plain(ColumnKind),
    /// It has the number of decimals of the server's currency.
    Money(usize),
    /// It has the byte between elements.
    Array(Box<Shape>, u8),
    Record(Vec<(String, Shape)>),
}

impl Shape {
    const TEXT: Self = Self::Plain(ColumnKind::Text);

    /// A type that is unknown, or has been dropped since, is text.
    pub async fn of(catalog: &Connection, type_id: u32) -> Result<Self, ConnectorError> {
        Self::nested(catalog, type_id, MAX_DEPTH).await
    }

    async fn nested(
        catalog: &Connection,
        type_id: u32,
        depth: usize,
    ) -> Result<Self, ConnectorError> {
        let built_in = Type::from_oid(type_id).filter(|it| *it != Type::MONEY);
        if let Some(kind) = built_in.and_then(|it| kind_of(it.name())) {
            return Ok(Self::Plain(kind));
        }
        let Some(row) = catalog
            .rows(TYPE, &[(&type_id, Type::OID)])
            .await?
            .pop()
            .filter(|_| depth > 0)
        else {
            return Ok(Self::TEXT);
        };
        let inner = |id| Box::pin(Self::nested(catalog, id, depth - 1));
        let (base, element): (u32, Option<u32>) = (catalog.get(&row, 0)?, catalog.get(&row, 1)?);
        Ok(if type_id == Type::MONEY.oid() {
            Self::Money(catalog.get::<i32>(&row, 6)?.clamp(0, 10) as usize)
        } else if base != 0 {
            inner(base).await?
        } else if let Some(element) = element {
            Self::Array(
                inner(element).await?.into(),
                catalog.get::<i8>(&row, 2)? as u8,
            )
        } else if catalog.get(&row, 3)? {
            let (names, ids): (Vec<String>, Vec<u32>) =
                (catalog.get(&row, 4)?, catalog.get(&row, 5)?);
            let mut members = Vec::new();
            for (name, id) in names.into_iter().zip(ids) {
                members.push((name, inner(id).await?));
            }
            Self::Record(members)
        } else {
            Self::TEXT
        })
    }

    pub fn field_type(&self) -> FieldType {
        match self {
            Self::Plain(kind) => kind.field_type(),
            Self::Money(_) => FieldType::Decimal,
            Self::Array(..) | Self::Record(_) => FieldType::Json,
        }
    }

    /// `None` if the field cannot hold the value. `scratch` holds a value that differs from its text.
    #[inline]
    pub fn value<'a>(
        &self,
        text: &'a [u8],
        zone: &TimeZone,
        scratch: &'a mut Vec<u8>,
    ) -> Option<Value<'a>> {
        let text = str::from_utf8(text).ok()?;
        scratch.clear();
        let kind = match self {
            Self::Plain(kind) => kind,
            Self::Money(scale) => {
                write_money(text, *scale, scratch)?;
                return str::from_utf8(scratch).ok().map(Value::Decimal);
            }
            _ => {
                literal::write_json(self, text, scratch)?;
                let json = str::from_utf8(scratch).ok();
                return json.filter(|it| is_json(it)).map(Value::Json);
            }
        };
        match kind {
            ColumnKind::Text | ColumnKind::Date => Some(Value::String(text)),
            ColumnKind::Boolean => matches!(text, "t" | "f").then(|| Value::Boolean(text == "t")),
            ColumnKind::Integer => text.parse().ok().map(Value::Integer),
            ColumnKind::Number => text.parse().ok().map(Value::Number),
            ColumnKind::Decimal => is_decimal(text).then_some(Value::Decimal(text)),
            ColumnKind::Json => is_json(text).then_some(Value::Json(text)),
            ColumnKind::Instant => micros(text).map(Value::Timestamp),
            ColumnKind::Local => time::from_local(micros(text)?, zone).map(Value::Timestamp),
            ColumnKind::Binary => {
                let digits = text.strip_prefix("\\x")?;
                scratch.resize(digits.len() / 2, 0);
                hex::decode_to_slice(digits, scratch).ok()?;
                Some(Value::Binary(scratch))
            }
        }
    }
}

/// The server's locale decides the symbol and the separators, so only the digits and the sign count.
fn write_money(text: &str, scale: usize, out: &mut Vec<u8>) -> Option<()> {
    let digits = String::from_iter(text.chars().filter(char::is_ascii_digit));
    let (units, one) = (digits.parse::<u64>().ok()?, 10_u64.pow(scale as u32));
    let sign = if text.contains(['-', '(']) { "-" } else { "" };
    match scale {
        0 => write!(out, "{sign}{units}").ok(),
        _ => write!(out, "{sign}{}.{:0scale$}", units / one, units % one).ok(),
    }
}

/// Reads `YYYY-MM-DD HH:MM:SS[.ffffff][+00][ BC]` as a time in UTC. The year may have more digits.
fn micros(text: &str) -> Option<i64> {
    let (text, is_bc) = text
        .strip_suffix(" BC")
        .map_or((text, false), |it| (it, true));
    let (year, rest) = text.strip_suffix("+00").unwrap_or(text).split_once('-')?;
    let year = i64::from(year.parse::<i32>().ok()?);
    let year = if is_bc { 1 - year } else { year };
    let part = |at: usize| rest.get(at..at + 2)?.parse::<i8>().ok();
    let nanos = match rest.get(15..) {
        Some(digits) if digits.len() <= 6 => {
            digits.parse::<i32>().ok()? * 10_i32.pow(9 - digits.len() as u32)
        }
        Some(_) => return None,
        None => 0,
    };
    let near = 2000 + year.rem_euclid(400) as i16;
    let near = DateTime::new(
        near,
        part(0)?,
        part(3)?,
        part(6)?,
        part(9)?,
        part(12)?,
        nanos,
    )
    .ok()?;
    let shift = (year.div_euclid(400) - 5).checked_mul(CYCLE_MICROS)?;
    from_civil(near, Offset::UTC).checked_add(shift)
}
