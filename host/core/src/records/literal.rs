//! Values as people write them in JSON, in test cases and in exports of state.

use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error};
use serde_json::{Value as Json, json};

use super::{ColumnBuilder, FieldType, Value, lossless, timestamp};

/// Microseconds since 1970, written as RFC 3339 text.
#[derive(Clone, Copy)]
pub struct Time(pub i64);

impl<'de> Deserialize<'de> for Time {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let time = timestamp::parse(&String::deserialize(deserializer)?);
        let expected = || D::Error::custom(r#"expected a time such as "2025-01-31T12:00:00Z""#);
        time.map(Self).ok_or_else(expected)
    }
}

impl Serialize for Time {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&timestamp::Rfc3339(self.0))
    }
}

/// Appends the value that the JSON `text` stands for, or returns `None` if it is not a `kind`.
pub fn push(text: &str, kind: FieldType, column: &mut ColumnBuilder) -> Option<()> {
    let json = || text.parse::<Json>().ok();
    let stored = match kind {
        _ if text == "null" => Json::Null,
        FieldType::Json => json!(text),
        FieldType::Number | FieldType::Decimal => json!(text.trim_matches('"')),
        FieldType::Timestamp => match json()? {
            Json::String(time) => json!(timestamp::parse(&time)?),
            microseconds => microseconds,
        },
        _ => json()?,
    };
    lossless::push(&stored, kind, column)
}

/// How a value of this type is written, for an error message.
pub fn expected_form(kind: FieldType) -> &'static str {
    match kind {
        FieldType::Boolean => "true or false",
        FieldType::Integer => "a whole number of up to 64 bits",
        FieldType::Number => "a number",
        FieldType::Timestamp => r#"a time such as "2025-01-31T12:00:00Z""#,
        FieldType::Decimal => r#"a decimal such as "19.90""#,
        FieldType::String => "text in quotes",
        FieldType::Binary => r#"text, or {"base64": "..."}"#,
        FieldType::Json => "JSON",
        FieldType::Pairs => r#"a list such as [["name", "value"]]"#,
    }
}

/// What [`push`] reads. `json` lays out a value of type JSON.
pub fn to_text(value: Value<'_>, json: fn(&str) -> String) -> String {
    match value {
        Value::Json(text) => json(text),
        Value::Number(_) | Value::Timestamp(_) => {
            let mut text = Vec::new();
            value.write_json(&mut text);
            String::from_utf8_lossy(&text).into_owned()
        }
        _ => lossless::to_json(value).to_string(),
    }
}
