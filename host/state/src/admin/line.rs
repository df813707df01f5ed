//! The lines of an export. Users store and edit these files, so [`VERSION`] covers them.
//!
//! A line names no types. An import takes them from the build that is to use the state.

use std::collections::BTreeMap;

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use weir_core::{
    ShardId,
    records::{
        Column, ColumnBuilder, FieldType, Records, Value,
        literal::{self, Time},
        lossless,
    },
};
use weir_manifest::suggest;

use crate::metadata::{EventTime, StoredField};

pub(super) const VERSION: u64 = 1;

/// The values stay unparsed, so that a decimal or a JSON value keeps every digit.
pub(super) type Row = IndexMap<String, Box<RawValue>>;

/// Which members a line has decides what it is.
#[derive(Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a JSON object")]
pub(super) struct Line {
    /// The first line, with the version.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub weir_state_export: Option<u64>,
    /// The last line, without which a file that was cut short would be taken for whole.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub end_of_export: Option<bool>,

    /// Only if there are several.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub shard: Option<ShardId>,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub child: String,

    /// A child's event time.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub time: Option<Times>,

    /// A child's entry, as in [`crate::StateEntry`].
    #[serde(skip_serializing_if = "Option::is_none")]
    pub key: Option<Row>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub start: Option<Time>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub end: Option<Time>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub state: Option<Row>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timer: Option<Time>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub touched: Option<Time>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub closed_until: Option<Time>,

    /// A key of `[dedupe]`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dedupe: Option<Row>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub seen: Option<Time>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Times {
    watermark: Option<Time>,
    latest: Option<Time>,
    #[serde(default)]
    partitions: BTreeMap<String, Time>,
}

impl Line {
    /// With its line break.
    pub fn to_text(&self) -> String {
        serde_json::to_string(self).expect("all its keys are text") + "\n"
    }
}

impl From<EventTime> for Times {
    fn from(time: EventTime) -> Self {
        Self {
            watermark: time.watermark.map(Time),
            latest: time.latest.map(Time),
            partitions: (time.partitions.into_iter().map(|(of, it)| (of, Time(it)))).collect(),
        }
    }
}

impl From<Times> for EventTime {
    fn from(time: Times) -> Self {
        Self {
            watermark: time.watermark.map(|it| it.0),
            latest: time.latest.map(|it| it.0),
            partitions: (time.partitions.into_iter().map(|(of, it)| (of, it.0))).collect(),
        }
    }
}

pub(super) fn write_key(fields: &[StoredField], key: &Records) -> Result<Row, String> {
    // Two keys differ even in their white space, so JSON goes in quotes.
    write_row(fields, key, |json| {
        lossless::to_json(Value::Json(json)).to_string()
    })
}

pub(super) fn write_state(fields: &[StoredField], state: &Records) -> Result<Row, String> {
    write_row(fields, state, |json| json.replace(['\n', '\r'], " "))
}

fn write_row(
    fields: &[StoredField],
    row: &Records,
    json: fn(&str) -> String,
) -> Result<Row, String> {
    let member = |(field, column): (&StoredField, &Column)| {
        let value = RawValue::from_string(literal::to_text(column.value(0), json));
        let value = value.map_err(|_| format!("a stored `{}` is not JSON", field.name))?;
        Ok((field.name.clone(), value))
    };
    fields.iter().zip(row.columns()).map(member).collect()
}

pub(super) fn read_key(fields: &[StoredField], row: &Row) -> Result<Records, String> {
    check_names(fields, row, "key")?;
    let columns = fields.iter().map(|field| {
        let text = row.get(&field.name).map_or("null", |it| it.get());
        match serde_json::from_str::<String>(text) {
            Ok(quoted) if field.kind == FieldType::Json => {
                let is_json = lossless::is_json(&quoted);
                let json = if is_json { &quoted } else { text };
                Ok(ColumnBuilder::collect(field.kind, [Value::Json(json)]))
            }
            _ => read_value(field, text),
        }
    });
    Ok(Records::new(1, columns.collect::<Result<_, _>>()?))
}

/// A field that `row` leaves out has its default.
pub(super) fn read_state(
    fields: &[StoredField],
    defaults: &Records,
    row: &Row,
) -> Result<Records, String> {
    check_names(fields, row, "state")?;
    let columns = fields.iter().zip(defaults.columns());
    let columns = columns.map(|(field, default)| match row.get(&field.name) {
        Some(value) => read_value(field, value.get()),
        None => Ok(default.clone()),
    });
    Ok(Records::new(1, columns.collect::<Result<_, _>>()?))
}

fn check_names(fields: &[StoredField], row: &Row, what: &str) -> Result<(), String> {
    let names = || fields.iter().map(|it| &it.name);
    match row.keys().find(|name| !names().any(|it| it == *name)) {
        Some(name) => Err(format!(
            "the {what} has no field `{name:.100}`; {}",
            suggest(&format!("{name:.100}"), names())
        )),
        None => Ok(()),
    }
}

fn read_value(StoredField { name, kind }: &StoredField, text: &str) -> Result<Column, String> {
    let mut column = ColumnBuilder::new(*kind, 1);
    match literal::push(text, *kind, &mut column) {
        Some(()) => Ok(column.finish()),
        None => Err(format!(
            "`{name}` must be {}",
            literal::expected_form(*kind)
        )),
    }
}
