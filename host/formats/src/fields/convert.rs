//! Converts one value to the type that `[fields]` asks for.
//!
//! An error completes the sentence "field `name` ...", and never quotes the value.

use std::borrow::Cow;

use weir_core::records::{ColumnBuilder, FieldType, Value};
use weir_manifest::{DecimalSeparator, FieldRule, Key, Problem};

use super::{number, time::TimeFormat};
use crate::json::{JsonString, each_member, not_json, trim, validate};

#[derive(Clone)]
pub(super) struct Conversion {
    kind: FieldType,
    separator: Option<DecimalSeparator>,
    time: TimeFormat,
}

pub(super) fn is_text(kind: FieldType) -> bool {
    matches!(
        kind,
        FieldType::Binary | FieldType::String | FieldType::Json
    )
}

/// The text of a value whose type [`is_text`].
pub(super) fn text(value: Value<'_>) -> Result<Option<&str>, String> {
    match value {
        Value::String(text) | Value::Json(text) => Ok(Some(text)),
        Value::Binary(bytes) => utf8(bytes).map(Some),
        _ => Ok(None),
    }
}

fn utf8(bytes: &[u8]) -> Result<&str, String> {
    str::from_utf8(bytes).map_err(|error| {
        format!(
            "is not valid UTF-8 text (byte {}); give it a `charset` or the type `binary`",
            error.valid_up_to() + 1
        )
    })
}

impl Conversion {
    pub fn to(kind: FieldType) -> Self {
        Self {
            kind,
            separator: None,
            time: TimeFormat::default(),
        }
    }

    pub fn plan(
        from: FieldType,
        to: FieldType,
        rule: &FieldRule,
        key: &Key,
    ) -> Result<Self, Problem> {
        use FieldType::{Decimal, Integer, Json, Number, Pairs, Timestamp};
        let numeric = |kind: FieldType| matches!(kind, Integer | Number | Decimal);
        let possible = from == to
            || from == Json
            || is_text(to)
            || (to != Pairs && is_text(from))
            || (numeric(from) && (numeric(to) || to == Timestamp));
        if !possible {
            return Err(key
                .join("type")
                .problem(format!("a value of type {from} cannot be made {to}"))
                .fix(format!("use `{from}` or `string`")));
        }
        let options = [
            ("format", rule.format.is_some(), to == Timestamp),
            ("timezone", rule.timezone.is_some(), to == Timestamp),
            (
                "decimal_separator",
                rule.decimal_separator.is_some(),
                numeric(to),
            ),
        ];
        if let Some((option, ..)) = options.iter().find(|(_, set, applies)| *set && !applies) {
            return Err(key
                .join(option)
                .problem(format!("`{option}` does not apply to the type {to}"))
                .fix("remove it, or set `type`"));
        }
        Ok(Self {
            kind: to,
            separator: rule.decimal_separator,
            time: TimeFormat::plan(rule, key)?,
        })
    }

    /// Appends text that is a number, a flag or a Unix time as programs write it, and returns
    /// whether it was. This gives what [`Self::push`] would, sooner.
    #[inline(always)]
    pub fn push_plain(&self, text: &str, out: &mut ColumnBuilder) -> bool {
        self.separator != Some(DecimalSeparator::Comma) && self.push_plain_json(text, out)
    }

    /// Like [`Self::push_plain`], for JSON, whose decimal separator is always a point.
    #[inline(always)]
    pub fn push_plain_json(&self, text: &str, out: &mut ColumnBuilder) -> bool {
        match self.kind {
            FieldType::Integer if let Ok(it) = text.parse() => out.push(Value::Integer(it)),
            FieldType::Number if let Some(it) = number::plain_float(text) => {
                out.push(Value::Number(it));
            }
            FieldType::Boolean if let Ok(it) = text.parse() => out.push(Value::Boolean(it)),
            FieldType::Timestamp if let Some(it) = self.time.parse_count(text) => {
                out.push(Value::Timestamp(it));
            }
            _ => return false,
        }
        true
    }

    /// Appends the converted value to `out`. On an error it appends nothing.
    pub fn push(&self, value: Value<'_>, out: &mut ColumnBuilder) -> Result<(), String> {
        match (value, self.kind) {
            (Value::Null, _) | (Value::Json(_), FieldType::Json) => out.push(value),
            (Value::Json(json), FieldType::Pairs) => push_members(json, out)?,
            (Value::Json(json), _) if json.starts_with('"') => {
                self.push(Value::String(&unquote(json)?), out)?;
            }
            (_, FieldType::Binary) => out.push(Value::Binary(&value.to_bytes())),
            (Value::Json(json), _) => self.parse(json, Some(DecimalSeparator::Point), out)?,
            (Value::String(text), _) => self.parse(text, self.separator, out)?,
            (Value::Binary(bytes), _) => self.parse(utf8(bytes)?, self.separator, out)?,
            (_, FieldType::Json) => {
                let mut json = Vec::new();
                value.write_json(&mut json);
                out.push(Value::Json(utf8(&json)?));
            }
            _ => self.parse(utf8(&value.to_bytes())?, Some(DecimalSeparator::Point), out)?,
        }
        Ok(())
    }

    fn parse(
        &self,
        text: &str,
        separator: Option<DecimalSeparator>,
        out: &mut ColumnBuilder,
    ) -> Result<(), String> {
        let word = || text.trim();
        match self.kind {
            FieldType::String => out.push(Value::String(text)),
            _ if word().is_empty() => out.push(Value::Null),
            FieldType::Boolean => out.push(Value::Boolean(boolean(word())?)),
            FieldType::Integer => out.push(Value::Integer(number::integer(word(), separator)?)),
            FieldType::Number => out.push(Value::Number(number::float(word(), separator)?)),
            FieldType::Decimal => out.push(Value::Decimal(&number::decimal(word(), separator)?)),
            FieldType::Timestamp => out.push(Value::Timestamp(self.time.parse(word())?)),
            FieldType::Json => {
                let json = trim(text);
                validate(json)?;
                out.push(Value::Json(json));
            }
            FieldType::Binary | FieldType::Pairs => return Err(format!("is not {}", self.kind)),
        }
        Ok(())
    }
}

fn boolean(word: &str) -> Result<bool, String> {
    let among = |words: [&str; 5]| words.iter().any(|it| it.eq_ignore_ascii_case(word));
    if among(["true", "t", "yes", "y", "1"]) {
        Ok(true)
    } else if among(["false", "f", "no", "n", "0"]) {
        Ok(false)
    } else {
        Err("is not true, false, yes, no, 1 or 0".to_owned())
    }
}

fn unquote(json: &str) -> Result<Cow<'_, str>, String> {
    serde_json::from_str(json)
        .map(|JsonString(text)| text)
        .map_err(|error| not_json(&error))
}

fn push_members(json: &str, out: &mut ColumnBuilder) -> Result<(), String> {
    if !json.starts_with('{') {
        return Err("is not a JSON object".to_owned());
    }
    let mut members = Vec::new();
    each_member(json, |name, value| members.push((name.to_owned(), value)))
        .map_err(|error| not_json(&error))?;
    let mut pairs = Vec::new();
    for (name, value) in members {
        let text = match value {
            "null" => None,
            _ if value.starts_with('"') => Some(unquote(value)?.into_owned()),
            _ => Some(value.to_owned()),
        };
        pairs.push((name, text));
    }
    out.push_pairs(pairs);
    Ok(())
}

#[test]
fn a_plain_value_is_what_the_general_conversion_gives() {
    use DecimalSeparator::{Comma, Point};
    use FieldType::{Boolean, Integer, Number, Timestamp};
    let pieces = [
        "0",
        "1",
        "25",
        "000",
        "9007199254740993",
        ".",
        ",",
        "-",
        "+",
        "e",
        " ",
        "inf",
        "NaN",
        "true",
    ];
    let (mut random, mut plain) = (fastrand::Rng::with_seed(15), 0);
    for _ in 0..20_000 {
        let text = String::from_iter((0..random.usize(1..5)).flat_map(|_| random.choice(pieces)));
        let kind = random
            .choice([Boolean, Integer, Number, Timestamp])
            .unwrap();
        let format = random
            .choice(["unix", "unix_ms", "unix_us"])
            .map(str::to_owned);
        let rule = FieldRule {
            format,
            ..FieldRule::default()
        };
        let separator = random.choice([None, Some(Point), Some(Comma)]).unwrap();
        let conversion = Conversion {
            kind,
            separator,
            time: TimeFormat::plan(&rule, &Key::new("at")).unwrap(),
        };
        let [mut quick, mut general] = [(); 2].map(|()| ColumnBuilder::new(kind, 1));
        let value = match random.bool() {
            true => conversion
                .push_plain(&text, &mut quick)
                .then_some(Value::String(&text)),
            false => conversion
                .push_plain_json(&text, &mut quick)
                .then_some(Value::Json(&text)),
        };
        if let Some(value) = value {
            assert_eq!(conversion.push(value, &mut general), Ok(()), "{value:?}");
            assert_eq!(quick.finish(), general.finish(), "{value:?}");
            plain += 1;
        }
    }
    assert!(plain > 1000);
}
