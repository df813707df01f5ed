//! Shows a part of a keyed call as JSON, for the reports of replays and shadows.

use weir_core::{
    EventKind, KeyedCall, KeyedSetup, WindowKind,
    records::{Field, Records, Value, write_json_object},
};

/// Such as `{"event":"close","key":{"user":"a"},"start":"...","end":"..."}`.
pub fn event_json(call: &KeyedCall, event: u32, input: &[Field], setup: &KeyedSetup) -> String {
    let event = &call.events[event as usize];
    let key = row_json(&call.keys, &setup.key, event.slot as usize);
    let row =
        (event.kind == EventKind::Row).then(|| row_json(&call.rows, input, event.operand as usize));
    let kind = match event.kind {
        EventKind::Row => "row",
        EventKind::Timer => "timer",
        EventKind::Merge => "merge",
        EventKind::Close => "close",
    };
    let mut members = vec![("event", Value::String(kind)), ("key", Value::Json(&key))];
    if matches!(event.kind, EventKind::Row | EventKind::Timer) {
        members.push(("time", Value::Timestamp(event.time)));
    }
    if setup.windows != WindowKind::None {
        members.push(("start", Value::Timestamp(event.start)));
        members.push(("end", Value::Timestamp(event.end)));
    }
    members.extend(row.iter().map(|it| ("row", Value::Json(it))));
    object(members.into_iter())
}

pub fn row_json(records: &Records, fields: &[Field], row: usize) -> String {
    let members = fields.iter().zip(records.columns());
    object(members.map(|(field, column)| (field.name.as_str(), column.value(row))))
}

fn object<'a>(members: impl Iterator<Item = (&'a str, Value<'a>)>) -> String {
    let mut json = Vec::new();
    write_json_object(members, &mut json);
    String::from_utf8_lossy(&json).into_owned()
}
