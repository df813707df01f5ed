//! Validates JSON text, and visits its members without building a tree.

use std::{borrow::Cow, fmt};

use serde::{
    Deserialize, Deserializer,
    de::{IgnoredAny, MapAccess, SeqAccess, Visitor},
};
use serde_json::value::RawValue;

/// Removes a byte order mark and the surrounding white space.
pub(crate) fn trim(json: &str) -> &str {
    json.trim_start_matches('\u{feff}').trim_ascii()
}

pub(crate) fn validate(json: &str) -> Result<(), String> {
    match serde_json::from_str::<IgnoredAny>(json) {
        Ok(_) => Ok(()),
        Err(error) => Err(not_json(&error)),
    }
}

/// Serde's syntax errors are safe to show: they give a position, and never quote the text.
pub(crate) fn not_json(error: &serde_json::Error) -> String {
    format!("is not valid JSON ({error})")
}

/// Validates `json`, and visits an object's members or an array's items. An item's name is its
/// index.
pub fn each_member<'a>(json: &'a str, visit: impl FnMut(&str, &'a str)) -> serde_json::Result<()> {
    let mut parser = serde_json::Deserializer::from_str(json);
    if json.starts_with(['{', '[']) {
        parser.deserialize_any(MemberVisitor(visit))?;
    } else {
        IgnoredAny::deserialize(&mut parser)?;
    }
    parser.end()
}

/// A JSON string, borrowed unless it has escapes.
#[derive(Deserialize)]
pub(crate) struct JsonString<'a>(#[serde(borrow)] pub Cow<'a, str>);

struct MemberVisitor<F>(F);

impl<'a, F: FnMut(&str, &'a str)> Visitor<'a> for MemberVisitor<F> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object or an array")
    }

    fn visit_map<A: MapAccess<'a>>(mut self, mut map: A) -> Result<(), A::Error> {
        while let Some((JsonString(name), value)) = map.next_entry::<JsonString, &RawValue>()? {
            self.0(&name, value.get());
        }
        Ok(())
    }

    fn visit_seq<A: SeqAccess<'a>>(mut self, mut items: A) -> Result<(), A::Error> {
        let mut index = 0_usize;
        while let Some(value) = items.next_element::<&RawValue>()? {
            self.0(&index.to_string(), value.get());
            index += 1;
        }
        Ok(())
    }
}
