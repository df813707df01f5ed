//! Avro's logical types, to and from text that keeps every digit.

use std::io::Write;

use jiff::{
    SignedDuration,
    civil::{Date, Time},
    fmt::temporal::Pieces,
};
use num_bigint::{BigInt, Sign};
use serde_json::Value as Json;
use weir_core::{EPOCH, records::FieldType};

use super::schema::Primitive;

/// Converting a decimal takes the square of its length. PostgreSQL allows as many.
pub(super) const MAX_DIGITS: usize = 1000;

/// The bytes of a decimal with [`MAX_DIGITS`], and some for padding.
const MAX_DECIMAL_BYTES: usize = 512;

/// In nanoseconds, as are the units of [`Logical`].
const MILLI: i64 = 1_000_000;
const MICRO: i64 = 1000;
const DAY: i64 = 86_400_000 * MILLI;

/// The calendar repeats every 400 years.
const CYCLE: i128 = 146_097 * DAY as i128;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Logical {
    Decimal { precision: usize, scale: usize },
    BigDecimal,
    Uuid,
    Date,
    Time { unit: i64 },
    Timestamp { unit: i64, is_local: bool },
    Duration,
}

impl Logical {
    /// The specification has an unknown or invalid logical type ignored.
    pub fn of(json: &Json, primitive: Primitive) -> Result<Option<Self>, String> {
        use Primitive::{Bytes, Fixed, Int, Long};
        let name = json["logicalType"].as_str().unwrap_or_default();
        let timestamp = |unit| Self::Timestamp {
            unit,
            is_local: name.starts_with("local-"),
        };
        Ok(Some(match (name, primitive) {
            ("decimal", Bytes | Fixed(_)) => {
                let count = |name: &str| json[name].as_u64().unwrap_or(0) as usize;
                let (precision, scale) = (count("precision"), count("scale"));
                if precision == 0 || scale > precision {
                    return Ok(None);
                }
                if scale > MAX_DIGITS {
                    return Err(format!("has a decimal with a `scale` above {MAX_DIGITS}"));
                }
                let precision = precision.min(MAX_DIGITS);
                Self::Decimal { precision, scale }
            }
            ("big-decimal", Bytes) => Self::BigDecimal,
            ("uuid", Fixed(16)) => Self::Uuid,
            ("duration", Fixed(12)) => Self::Duration,
            ("date", Int) => Self::Date,
            ("time-millis", Int) => Self::Time { unit: MILLI },
            ("time-micros", Long) => Self::Time { unit: MICRO },
            ("timestamp-millis" | "local-timestamp-millis", Long) => timestamp(MILLI),
            ("timestamp-micros" | "local-timestamp-micros", Long) => timestamp(MICRO),
            ("timestamp-nanos" | "local-timestamp-nanos", Long) => timestamp(1),
            _ => return Ok(None),
        }))
    }

    /// The type of field that holds it exactly.
    pub fn field_type(self) -> FieldType {
        match self {
            Self::Decimal { .. } | Self::BigDecimal => FieldType::Decimal,
            Self::Date | Self::Timestamp { unit: MICRO.., .. } => FieldType::Timestamp,
            Self::Duration => FieldType::Json,
            _ => FieldType::String,
        }
    }

    /// Writes a date, a time or a timestamp as a JSON string. `None` if it is out of range.
    pub fn write_time(self, count: i64, out: &mut Vec<u8>) -> Option<()> {
        let nanos = i128::from(count) * i128::from(self.unit());
        let since = SignedDuration::from_nanos_i128(nanos.rem_euclid(CYCLE));
        let near = EPOCH.checked_add(since).ok()?;
        if let Self::Time { .. } = self {
            (0..DAY.into()).contains(&nanos).then_some(())?;
            return write!(out, "\"{}\"", near.time()).ok();
        }
        match i128::from(near.year()) + 400 * nanos.div_euclid(CYCLE) {
            year @ 0..=9999 => write!(out, "\"{year:04}"),
            year => write!(out, "\"{year:+07}"),
        }
        .ok()?;
        write!(out, "-{:02}-{:02}", near.month(), near.day()).ok()?;
        match self {
            Self::Timestamp { is_local: true, .. } => write!(out, "T{}\"", near.time()),
            Self::Timestamp { .. } => write!(out, "T{}Z\"", near.time()),
            _ => write!(out, "\""),
        }
        .ok()
    }

    /// Reads what [`Self::write_time`] writes, or any ISO 8601 time, as nanoseconds.
    pub fn parse_time(self, text: &str) -> Option<i128> {
        if let Self::Time { .. } = self {
            let time = text
                .parse::<Time>()
                .ok()
                .filter(|_| !text.contains(['+', '-', 'T']))?;
            return Some(time.duration_since(Time::MIN).as_nanos());
        }
        if let Some(signed) = text.strip_prefix(['+', '-']) {
            let (year, rest) = text.split_at(1 + signed.find('-')?);
            let year = i128::from(year.parse::<i64>().ok()?);
            let near = self.parse_time(&format!("{}{rest}", 2000 + year.rem_euclid(400)))?;
            return Some(near + (year.div_euclid(400) - 5) * CYCLE);
        }
        let pieces = Pieces::parse(text).ok()?;
        let local = Date::to_datetime(pieces.date(), pieces.time().unwrap_or(Time::MIN));
        let offset = match (pieces.to_numeric_offset(), self) {
            (
                Some(offset),
                Self::Timestamp {
                    is_local: false, ..
                },
            ) => offset.seconds(),
            // A time that lacks its zone is not guessed, and a zone is not dropped.
            (
                None,
                Self::Timestamp {
                    is_local: false, ..
                },
            ) => return None,
            (Some(offset), _) if !offset.is_zero() => return None,
            _ => 0,
        };
        Some((local.duration_since(EPOCH) - SignedDuration::from_secs(offset.into())).as_nanos())
    }

    /// The nanoseconds that a date, a time or a timestamp counts in.
    pub fn unit(self) -> i64 {
        match self {
            Self::Time { unit } | Self::Timestamp { unit, .. } => unit,
            _ => DAY,
        }
    }
}

/// Writes a two's complement number as a JSON number. `None` if it has too many digits.
pub(super) fn write_decimal(bytes: &[u8], scale: i64, out: &mut Vec<u8>) -> Option<()> {
    if bytes.len() > MAX_DECIMAL_BYTES || scale.unsigned_abs() > MAX_DIGITS as u64 {
        return None;
    }
    let unscaled = BigInt::from_signed_bytes_be(bytes);
    let sign = if unscaled.sign() == Sign::Minus {
        "-"
    } else {
        ""
    };
    let (digits, places) = (unscaled.magnitude(), scale.unsigned_abs() as usize);
    if scale <= 0 {
        let zeros = if unscaled.sign() == Sign::NoSign {
            0
        } else {
            places
        };
        return write!(out, "{sign}{digits}{}", "0".repeat(zeros)).ok();
    }
    let digits = format!("{:0>1$}", digits.to_string(), places + 1);
    let (whole, fraction) = digits.split_at(digits.len() - places);
    write!(out, "{sign}{whole}.{fraction}").ok()
}

/// The two's complement of a number in plain notation, times ten to the power of `scale`.
pub(super) fn unscaled(plain: &str, precision: usize, scale: usize) -> Result<Vec<u8>, String> {
    let (whole, fraction) = plain.split_once('.').unwrap_or((plain, ""));
    let fraction = fraction.trim_end_matches('0');
    if fraction.len() > scale {
        return Err(format!(
            "has more than {scale} digits after the point, which is its `scale`"
        ));
    }
    let digits = format!("{}{fraction:0<scale$}", whole.trim_start_matches('-'));
    let digits = digits.trim_start_matches('0');
    if digits.len() > precision {
        return Err(format!(
            "needs more than {precision} digits, which is its `precision`"
        ));
    }
    let size = digits.parse::<BigInt>().unwrap_or_default();
    Ok(if whole.starts_with('-') { -size } else { size }.to_signed_bytes_be())
}

pub(super) fn write_uuid(bytes: &[u8], out: &mut Vec<u8>) -> Option<()> {
    let hex = format!("{:032x}", u128::from_be_bytes(bytes.try_into().ok()?));
    let groups = [0..8, 8..12, 12..16, 16..20, 20..32].map(|it| &hex[it]);
    write!(out, "\"{}\"", groups.join("-")).ok()
}

pub(super) fn parse_uuid(text: &str) -> Option<[u8; 16]> {
    let hex = text.replace('-', "");
    let is_hex = hex.len() == 32 && hex.bytes().all(|it| it.is_ascii_hexdigit());
    Some(
        u128::from_str_radix(&hex, 16)
            .ok()
            .filter(|_| is_hex)?
            .to_be_bytes(),
    )
}

/// The members of a duration's JSON, in the order of their bytes.
pub(super) const DURATION_PARTS: [&str; 3] = ["months", "days", "milliseconds"];

pub(super) fn write_duration(bytes: &[u8], out: &mut Vec<u8>) -> Option<()> {
    let counts = bytes
        .as_chunks()
        .0
        .iter()
        .map(|it| u32::from_le_bytes(*it).to_string());
    out.write_all(crate::json::object(DURATION_PARTS.into_iter().zip(counts)).as_bytes())
        .ok()
}
