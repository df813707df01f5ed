//! The manifest key `start`, which says where a new consumer group begins.

use jiff::{Timestamp, civil::Date, tz::TimeZone};
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, de::Error};
use weir_manifest::Period;

const EXPECTED: &str = "this is not a place to start, expected in quotes `earliest`, `latest`, a \
    time with its offset such as `2025-01-31T08:00:00Z`, a date, or a duration such as `24h`";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, JsonSchema)]
#[schemars(with = "String", inline)]
pub enum Start {
    #[default]
    Earliest,
    Latest,
    /// At each partition's first record with this timestamp or a later one.
    At(Timestamp),
}

impl Start {
    fn parse(text: &str, now: Timestamp) -> Result<Self, &'static str> {
        // The parser of dates would also take a whole time, and drop its hours.
        let midnight = || {
            let date: Date = text.parse().ok().filter(|_| text.len() == 10)?;
            TimeZone::UTC.to_timestamp(date.into()).ok()
        };
        // A zero could be meant as the first offset, and would skip everything.
        let ago = || now.checked_sub(Period::parse(text)?.nonzero()?).ok();
        match (text, text.parse().ok().or_else(midnight).or_else(ago)) {
            ("earliest", _) => Ok(Self::Earliest),
            ("latest", _) => Ok(Self::Latest),
            (_, None) => Err(EXPECTED),
            (_, Some(time)) if time > now => {
                Err("this time is in the future, expected an earlier one or `latest`")
            }
            // Kafka reads a negative timestamp as the name of a place, such as the end.
            (_, Some(time)) => Ok(Self::At(time.max(Timestamp::UNIX_EPOCH))),
        }
    }
}

impl<'de> Deserialize<'de> for Start {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        let text = String::deserialize(input).map_err(|_| D::Error::custom(EXPECTED))?;
        Self::parse(text.trim(), Timestamp::now()).map_err(D::Error::custom)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_unambiguous_time_in_the_past_is_a_start() {
        let parse = |text| Start::parse(text, "2025-02-01T12:00:00Z".parse().unwrap());
        for (text, time) in [
            ("2025-01-31T08:00:00+01:00", "2025-01-31T07:00:00Z"),
            ("2025-01-31", "2025-01-31T00:00:00Z"),
            ("36h", "2025-01-31T00:00:00Z"),
            ("1969-12-31T23:59:59.999Z", "1970-01-01T00:00:00Z"),
        ] {
            assert_eq!(parse(text), Ok(Start::At(time.parse().unwrap())), "{text}");
        }
        for text in ["2025-01-31T08:00:00", "0", "1738310400000", "first", ""] {
            assert_eq!(parse(text), Err(EXPECTED), "{text}");
        }
        assert!(parse("2025-02-02").unwrap_err().contains("in the future"));
    }
}
