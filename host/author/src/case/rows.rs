//! Converts between records and the JSON rows of a test case.

use std::slice;

use anyhow::{Context, Result, bail};
use indexmap::IndexMap;
use serde_json::value::RawValue;
use weir_core::records::{
    ColumnBuilder, Field, Records,
    literal::{expected_form, push, to_text},
};
use weir_manifest::suggest;

use crate::json::{canonical, object};

/// The values stay unparsed, so that a decimal or a JSON value keeps every digit.
pub(crate) type Row = IndexMap<String, Box<RawValue>>;

/// A field that a row leaves out is null.
pub(crate) fn read(rows: &[Row], fields: &[Field]) -> Result<Records> {
    read_with(rows, fields, |index| format!("row {index}"))
}

/// Like [`read`], for a row that an error calls `what`.
pub(crate) fn read_one(row: &Row, fields: &[Field], what: &str) -> Result<Records> {
    read_with(slice::from_ref(row), fields, |_| what.to_owned())
}

fn read_with(rows: &[Row], fields: &[Field], what: impl Fn(usize) -> String) -> Result<Records> {
    let mut columns: IndexMap<&str, _> = (fields.iter())
        .map(|it| {
            (
                it.name.as_str(),
                (it.kind, ColumnBuilder::new(it.kind, rows.len())),
            )
        })
        .collect();
    for (index, row) in rows.iter().enumerate() {
        if let Some(name) = row.keys().find(|name| !columns.contains_key(name.as_str())) {
            let fix = suggest(name, columns.keys());
            bail!(
                "{} has `{name}`, which is not one of the fields; {fix}",
                what(index)
            );
        }
        for (name, (kind, column)) in &mut columns {
            let text = row.get(*name).map_or("null", |it| it.get());
            push(text, *kind, column).with_context(|| {
                format!(
                    "`{name}` of {} must be {}",
                    what(index),
                    expected_form(*kind)
                )
            })?;
        }
    }
    let columns = columns.into_values().map(|(_, column)| column.finish());
    Ok(Records::new(rows.len(), columns.collect()))
}

/// Writes each row on one line, canonically and without nulls, so that equal rows have equal text.
pub(crate) fn write(records: &Records, fields: &[Field]) -> Vec<String> {
    write_with(records, fields, canonical)
}

/// Like [`write`], but keeps the text of JSON values, because a child may depend on it.
pub(crate) fn write_exactly(records: &Records, fields: &[Field]) -> Vec<String> {
    write_with(records, fields, |text| text.trim().to_owned())
}

/// The canonical text of each value of a row.
pub(crate) fn values(records: &Records, row: usize) -> impl Iterator<Item = String> {
    (records.columns().iter()).map(move |it| to_text(it.value(row), canonical))
}

fn write_with(records: &Records, fields: &[Field], json: fn(&str) -> String) -> Vec<String> {
    let row = |row: usize| {
        let values = (0..fields.len()).map(|column| to_text(records.value(column, row), json));
        object(fields.iter().map(|it| it.name.as_str()).zip(values))
    };
    (0..records.rows()).map(row).collect()
}
