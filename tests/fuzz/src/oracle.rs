//! What must hold for any batch of messages.

use serde::de::IgnoredAny;
use serde_json::{Value as Json, json, value::RawValue};
use weir_core::records::{FieldType, Records, Value};

use crate::step::{FIELDS, decode, encode};

/// Panics if a message is accepted, refused, read or written otherwise than `serde_json` has it.
/// Returns how many messages failed.
pub fn check_batch(messages: &[&[u8]]) -> usize {
    let (records, failures) = decode(messages);

    // A message that is not UTF-8 makes Weir read its whole batch with `serde_json`.
    let (expected, mut expected_failures) = decode(&[messages, &[b"\xff"]].concat());
    expected_failures.remove(&messages.len());
    for (row, message) in messages.iter().enumerate() {
        let shown = message.escape_ascii();
        assert_eq!(failures.get(&row), expected_failures.get(&row), "{shown}");
        assert_eq!(encode(&records, row), encode(&expected, row), "{shown}");
        match failures.get(&row) {
            Some(reasons) => assert!(may_fail(message, reasons), "{shown}: {reasons:?}"),
            None => check_values(message, &records, row),
        }
        check_encoding(&records, row);
    }
    failures.len()
}

fn text(message: &[u8]) -> Option<&str> {
    let text = str::from_utf8(message).ok()?;
    Some(text.trim_start_matches('\u{feff}').trim_ascii())
}

/// An object may fail only for a repeated member, or for a value that is not of its field's type.
fn may_fail(message: &[u8], reasons: &[String]) -> bool {
    let Some(Ok(object @ Json::Object(_))) = text(message).map(serde_json::from_str) else {
        return true;
    };
    let is_of_its_type = |&(pointer, kind): &(&str, FieldType)| {
        (object.pointer(pointer)).is_none_or(|it| as_field(it, kind).is_some())
    };
    reasons[0].contains(" twice")
        || reasons[0].contains("does not fit in a double")
        || !FIELDS.iter().all(is_of_its_type)
}

fn check_values(message: &[u8], records: &Records, row: usize) {
    let text = text(message).expect("an accepted message is UTF-8");
    serde_json::from_str::<IgnoredAny>(text).expect("an accepted message is JSON");
    // A tree cannot hold all valid JSON, such as half a surrogate pair in a member that is skipped.
    let Ok(document) = serde_json::from_str::<Json>(text) else {
        return;
    };
    for (column, (pointer, kind)) in FIELDS.into_iter().enumerate() {
        let found = match records.value(column, row) {
            Value::Json(text) => serde_json::from_str(text).unwrap(),
            scalar => serde_json::from_str::<Json>(to_json(scalar).get()).unwrap(),
        };
        if let Some(expected) = as_field(document.pointer(pointer).unwrap_or(&Json::Null), kind) {
            assert_eq!(found, expected, "{pointer} of {text}");
        }
    }
}

/// `None` if the value would need converting.
fn as_field(value: &Json, kind: FieldType) -> Option<Json> {
    match (value, kind) {
        (Json::Null, _)
        | (_, FieldType::Json)
        | (Json::String(_), FieldType::String)
        | (Json::Bool(_), FieldType::Boolean) => Some(value.clone()),
        (_, FieldType::Integer) => value.as_i64().map(Json::from),
        (_, FieldType::Number) => value.as_f64().map(Json::from),
        _ => None,
    }
}

fn check_encoding(records: &Records, row: usize) {
    let members = FIELDS.iter().enumerate().map(|(column, (name, _))| {
        format!("{}:{}", json!(name), to_json(records.value(column, row)))
    });
    let expected = format!("{{{}}}", Vec::from_iter(members).join(","));
    assert_eq!(String::from_utf8(encode(records, row)).unwrap(), expected);
}

fn to_json(value: Value<'_>) -> Box<RawValue> {
    let text = match value {
        Value::Boolean(it) => json!(it).to_string(),
        Value::Integer(it) => json!(it).to_string(),
        Value::Number(it) if it.is_finite() => json!(it).to_string(),
        Value::Number(it) => json!(it.to_string()).to_string(),
        Value::String(it) => json!(it).to_string(),
        Value::Json(it) => it.replace(['\r', '\n'], ""),
        _ => "null".to_owned(),
    };
    RawValue::from_string(text).unwrap()
}
