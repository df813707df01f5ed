//! A value that is being written: a column's, or a part of its JSON.
//!
//! A conversion keeps the value or fails. Only a fraction may be rounded, to the nearest float.

use std::{borrow::Cow, fmt::Display};

use weir_core::records::{Field, FieldType, Pairs, Value, lossless::Blob};
use weir_manifest::DecimalSeparator;

use crate::{
    fields::number,
    json::{BYTES_PREFIX, JsonString, each_member, not_json, trim},
};

const MAX_DEPTH: usize = 200;

pub(crate) enum Datum<'a> {
    Null,
    Boolean(bool),
    Integer(i64),
    Number(f64),
    /// A decimal column's value, or a JSON number that is no `Integer`.
    Decimal(&'a str),
    Timestamp(i64),
    Text(Cow<'a, str>),
    Bytes(Cow<'a, [u8]>),
    /// An object or a list.
    Json(&'a str),
    Pairs(Pairs<'a>),
}

/// Why a value cannot be written. It never quotes the value.
#[derive(Debug)]
pub(crate) struct Misfit {
    /// Where in its field the value is, as a JSON pointer.
    path: String,
    /// Completes the sentence "field `name` ...".
    cause: String,
}

impl<T: Into<String>> From<T> for Misfit {
    fn from(cause: T) -> Self {
        let (path, cause) = (String::new(), cause.into());
        Self { path, cause }
    }
}

impl Misfit {
    /// `part` must come from the schema, and not from the record.
    pub fn under(mut self, part: impl Display) -> Self {
        self.path = format!("/{part}{}", self.path);
        self
    }

    pub fn in_field(self, name: &str) -> String {
        format!("field `{name}{}` {}", self.path, self.cause)
    }

    /// For a column of which no value can be written as `wanted`.
    pub fn of_type(column: &Field, wanted: &str) -> String {
        let Field { name, kind } = column;
        format!("the field `{name}` is {kind}, which cannot be written as the schema's `{wanted}`")
    }
}

/// Returns the depth inside a list or an object that is at `depth`.
pub(crate) fn check_depth(depth: usize) -> Result<usize, Misfit> {
    match depth < MAX_DEPTH {
        true => Ok(depth + 1),
        false => Err(format!("is nested deeper than {MAX_DEPTH}").into()),
    }
}

impl<'a> Datum<'a> {
    pub fn of(value: Value<'a>) -> Result<Self, Misfit> {
        Ok(match value {
            Value::Null => Self::Null,
            Value::Boolean(flag) => Self::Boolean(flag),
            Value::Integer(number) => Self::Integer(number),
            Value::Number(number) => Self::Number(number),
            Value::Timestamp(micros) => Self::Timestamp(micros),
            Value::Decimal(text) => Self::Decimal(text),
            Value::String(text) => Self::Text(text.into()),
            Value::Binary(bytes) => Self::Bytes(bytes.into()),
            Value::Pairs(pairs) => Self::Pairs(pairs),
            Value::Json(json) => Self::of_json(trim(json))?,
        })
    }

    fn of_json(json: &'a str) -> Result<Self, Misfit> {
        Ok(match json.as_bytes() {
            b"null" => Self::Null,
            b"true" | b"false" => Self::Boolean(json == "true"),
            [b'"', ..] => {
                let JsonString(text) = serde_json::from_str(json).map_err(|it| not_json(&it))?;
                Self::Text(text)
            }
            [b'{' | b'[', ..] => Self::Json(json),
            _ => json.parse().map_or(Self::Decimal(json), Self::Integer),
        }
        .with_bytes_unwrapped())
    }

    /// Turns `{"base64":"..."}` back into the bytes that a decoder wrote that way.
    fn with_bytes_unwrapped(self) -> Self {
        match self {
            Self::Json(json) if json.starts_with(BYTES_PREFIX) && !json.contains(',') => {
                serde_json::from_str(json).map_or(self, |Blob(bytes)| Self::Bytes(bytes.into()))
            }
            _ => self,
        }
    }

    /// A value that fits wherever any value of the type does. `None` if that depends on its content.
    pub fn sample(kind: FieldType) -> Option<Self> {
        match kind {
            FieldType::Boolean => Some(Self::Boolean(false)),
            FieldType::Integer => Some(Self::Integer(0)),
            FieldType::Number => Some(Self::Number(0.0)),
            FieldType::Decimal => Some(Self::Decimal("0")),
            FieldType::Timestamp => Some(Self::Timestamp(0)),
            _ => None,
        }
    }

    /// The bytes that it takes to read the value.
    pub fn size(&self) -> usize {
        match self {
            Self::Decimal(text) | Self::Json(text) => text.len(),
            Self::Text(text) => text.len(),
            Self::Bytes(bytes) => bytes.len(),
            Self::Pairs(pairs) => (pairs.iter())
                .map(|(name, value)| 1 + name.len() + value.map_or(0, <[u8]>::len))
                .sum(),
            _ => 0,
        }
    }

    pub fn is_empty_text(&self) -> bool {
        matches!(self, Self::Text(text) if text.is_empty())
    }

    pub fn boolean(&self) -> Result<bool, Misfit> {
        let flag = match self {
            Self::Boolean(flag) => Some(*flag),
            Self::Text(text) => text.parse().ok(),
            _ => None,
        };
        flag.ok_or_else(|| "is not true or false".into())
    }

    pub fn integer<T: TryFrom<i128>>(&self) -> Result<T, Misfit> {
        let whole = match self {
            Self::Integer(number) => Some(i128::from(*number)),
            _ => {
                let plain = self.decimal()?;
                let (whole, fraction) = plain.split_once('.').unwrap_or((&plain, ""));
                if fraction.bytes().any(|it| it != b'0') {
                    return Err("is not a whole number".into());
                }
                whole.parse().ok()
            }
        };
        let fitting = whole.and_then(|it| it.try_into().ok());
        fitting.ok_or_else(|| "is out of range for the schema's type".into())
    }

    pub fn double(&self) -> Result<f64, Misfit> {
        let number = match self {
            Self::Number(number) => Some(*number),
            Self::Integer(whole) => {
                Some(*whole as f64).filter(|&it| it as i128 == i128::from(*whole))
            }
            Self::Decimal(_) | Self::Text(_) | Self::Bytes(_) => number::plain_float(&self.text()?),
            _ => None,
        };
        number.ok_or_else(|| "is not a number that a double holds".into())
    }

    pub fn float(&self) -> Result<f32, Misfit> {
        let wide = self.double()?;
        let narrow = wide as f32;
        let is_kept = match self {
            Self::Integer(_) => f64::from(narrow) == wide,
            _ => narrow.is_finite() == wide.is_finite() && (narrow == 0.0) == (wide == 0.0),
        };
        (is_kept.then_some(narrow)).ok_or_else(|| "does not fit in a `float`".into())
    }

    /// The number in plain notation.
    pub fn decimal(&self) -> Result<String, Misfit> {
        let plain = match self {
            Self::Integer(number) => Some(number.to_string()),
            Self::Number(number) => number.is_finite().then(|| number.to_string()),
            Self::Decimal(_) | Self::Text(_) | Self::Bytes(_) => {
                // In other text a comma could be the decimal separator.
                let text = Some(self.text()?).filter(|it| !it.contains(','));
                text.and_then(|it| {
                    Some(
                        number::decimal(&it, Some(DecimalSeparator::Point))
                            .ok()?
                            .into_owned(),
                    )
                })
            }
            _ => None,
        };
        plain.ok_or_else(|| "is not a number".into())
    }

    pub fn text(&self) -> Result<Cow<'_, str>, Misfit> {
        let value = match self {
            Self::Text(text) => return Ok(Cow::Borrowed(text)),
            Self::Decimal(text) | Self::Json(text) => return Ok(Cow::Borrowed(text)),
            Self::Bytes(bytes) => {
                return Ok(str::from_utf8(bytes)
                    .map_err(|_| "is not UTF-8 text")?
                    .into());
            }
            Self::Null => return Err("is null, which the schema does not allow".into()),
            Self::Boolean(flag) => Value::Boolean(*flag),
            Self::Integer(number) => Value::Integer(*number),
            Self::Number(number) => Value::Number(*number),
            Self::Timestamp(micros) => Value::Timestamp(*micros),
            Self::Pairs(pairs) => Value::Pairs(*pairs),
        };
        Ok(String::from_utf8_lossy(&value.to_bytes())
            .into_owned()
            .into())
    }

    pub fn bytes(&self) -> Result<&[u8], Misfit> {
        match self {
            Self::Bytes(bytes) => Ok(bytes),
            Self::Text(text) => Ok(text.as_bytes()),
            _ => Err("is neither bytes nor text".into()),
        }
    }

    pub fn items(&self) -> Result<Vec<Datum<'_>>, Misfit> {
        let mut items = Vec::new();
        self.each_entry('[', "is not a list", |_, json| items.push(json))?;
        items.into_iter().map(Datum::of_json).collect()
    }

    pub fn members(&self) -> Result<Vec<(String, Datum<'_>)>, Misfit> {
        if let Self::Pairs(pairs) = self {
            let of_bytes = |it| str::from_utf8(it).map_or(Value::Binary(it), Value::String);
            let member = |(name, value): (&str, Option<_>)| {
                Ok((
                    name.to_owned(),
                    Datum::of(value.map_or(Value::Null, of_bytes))?,
                ))
            };
            return pairs.iter().map(member).collect();
        }
        let mut members = Vec::new();
        self.each_entry('{', "is not an object", |name, json| {
            members.push((name.to_owned(), json))
        })?;
        let members = members.into_iter();
        members
            .map(|(name, json)| Ok((name, Datum::of_json(json)?)))
            .collect()
    }

    /// Text counts as the JSON that it holds, as a body does.
    fn each_entry<'s>(
        &'s self,
        bracket: char,
        otherwise: &str,
        visit: impl FnMut(&str, &'s str),
    ) -> Result<(), Misfit> {
        let json = match self {
            Self::Json(json) => Some(*json),
            Self::Text(text) => Some(&**text),
            Self::Bytes(bytes) => str::from_utf8(bytes).ok(),
            _ => None,
        };
        let json = json.map(trim).filter(|it| it.starts_with(bracket));
        Ok(each_member(json.ok_or(otherwise)?, visit).map_err(|it| not_json(&it))?)
    }
}
