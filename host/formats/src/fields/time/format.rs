//! A timestamp field's `format` and `timezone`.

use std::ops::RangeInclusive;

use jiff::tz::TimeZone;
use weir_core::records::timestamp;
use weir_manifest::{DecimalSeparator, FieldRule, Key, Problem};

use super::{infer, pattern::Pattern, zone::ParsedTime};
use crate::fields::number;

/// The seconds of the years -9999 to 9999, in any zone. A count beyond them is in another unit.
const UNIX_SECONDS: RangeInclusive<i64> = -377_705_203_200..=253_402_387_200;

#[derive(Clone)]
pub(crate) struct TimeFormat {
    syntax: Syntax,
    zone: TimeZone,
}

#[derive(Clone)]
enum Syntax {
    Inferred,
    /// A count since 1970, in units of 10 to this power of microseconds.
    Unix(usize),
    Pattern(Pattern),
}

impl Default for TimeFormat {
    fn default() -> Self {
        Self {
            syntax: Syntax::Inferred,
            zone: TimeZone::UTC,
        }
    }
}

impl TimeFormat {
    pub fn plan(rule: &FieldRule, key: &Key) -> Result<Self, Problem> {
        let syntax = match rule.format.as_deref() {
            None => Syntax::Inferred,
            Some("unix") => Syntax::Unix(6),
            Some("unix_ms") => Syntax::Unix(3),
            Some("unix_us") => Syntax::Unix(0),
            Some(pattern) if pattern.contains('%') => {
                Syntax::Pattern(Pattern::plan(pattern, &key.join("format"))?)
            }
            Some(_) => {
                return Err(key.join("format").problem("unknown time format").fix(
                    "use `unix`, `unix_ms`, `unix_us`, or a pattern such as `%d/%m/%Y %H:%M`",
                ));
            }
        };
        let zone = weir_core::time_zone(rule.timezone.as_deref(), key)?;
        Ok(Self { syntax, zone })
    }

    /// Like [`Self::parse`] but sooner, for a whole count since 1970. `None` for any other text.
    #[inline]
    pub fn parse_count(&self, text: &str) -> Option<i64> {
        let Syntax::Unix(digits) = self.syntax else {
            return None;
        };
        let micros = (text.parse::<i64>().ok()?).checked_mul(10_i64.pow(digits as u32))?;
        in_range(micros)
    }

    /// Returns microseconds since 1970.
    pub fn parse(&self, text: &str) -> Result<i64, String> {
        let parsed = match &self.syntax {
            Syntax::Unix(digits) => return unix(text, *digits).ok_or_else(not_a_time),
            Syntax::Pattern(pattern) => pattern.read(text),
            Syntax::Inferred => match timestamp::parse(text) {
                Some(micros) => return check_leap_second(text, micros),
                None => infer::read(text)?,
            },
        };
        let ParsedTime { local, zone } = parsed.ok_or_else(not_a_time)?;
        let offset = zone.offset(local, &self.zone)?;
        check_leap_second(text, timestamp::from_civil(local, offset))
    }
}

fn not_a_time() -> String {
    "is not a time in the expected form; check its `format`".to_owned()
}

/// `jiff` reads any second 60 as 59, but only the last minute of a UTC day can have a leap second.
fn check_leap_second(text: &str, micros: i64) -> Result<i64, String> {
    let second = micros.div_euclid(1_000_000).rem_euclid(86_400);
    match second % 60 == 59 && second != 86_399 && text.contains(":60") {
        true => Err(not_a_time()),
        false => Ok(micros),
    }
}

/// Shifts the digits rather than multiplying, so that no fraction is rounded.
fn unix(text: &str, digits: usize) -> Option<i64> {
    let plain = number::decimal(text, Some(DecimalSeparator::Point)).ok()?;
    let (whole, fraction) = plain.split_once('.').unwrap_or((&plain, ""));
    let micros: i64 = format!("{whole}{fraction:0<digits$.digits$}")
        .parse()
        .ok()?;
    in_range(micros)
}

fn in_range(micros: i64) -> Option<i64> {
    UNIX_SECONDS
        .contains(&(micros / 1_000_000))
        .then_some(micros)
}
