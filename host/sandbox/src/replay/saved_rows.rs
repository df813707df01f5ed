//! Fields and rows as a replay file stores them.

use anyhow::{Context, Result, ensure};
use serde_json::Value as Json;
use weir_core::records::{ColumnBuilder, Field, FieldType, Records, lossless};

pub(super) type SavedFields = Vec<(String, FieldType)>;
pub(super) type SavedRows = Vec<Vec<Json>>;

pub(super) fn save_fields(fields: &[Field]) -> SavedFields {
    fields.iter().map(|it| (it.name.clone(), it.kind)).collect()
}

pub(super) fn load_fields(saved: &SavedFields) -> Vec<Field> {
    (saved.iter().map(|(name, kind)| Field::new(name, *kind))).collect()
}

pub(super) fn save_rows(records: &Records) -> SavedRows {
    let row = |row| (records.columns().iter()).map(move |it| lossless::to_json(it.value(row)));
    (0..records.rows()).map(|at| row(at).collect()).collect()
}

/// `members` are the names of the rows and of the fields in the file.
pub(super) fn load_rows(
    rows: &SavedRows,
    fields: &SavedFields,
    members: [&str; 2],
) -> Result<Records> {
    let [rows_member, fields_member] = members;
    ensure!(
        rows.iter().all(|row| row.len() == fields.len()),
        "its `{rows_member}` do not fit its `{fields_member}`"
    );
    let columns = fields.iter().enumerate().map(|(at, (name, kind))| {
        let mut column = ColumnBuilder::new(*kind, rows.len());
        for (index, row) in rows.iter().enumerate() {
            lossless::push(&row[at], *kind, &mut column).with_context(|| {
                format!("`{name}` of row {index} of its `{rows_member}` is not {kind}")
            })?;
        }
        Ok(column.finish())
    });
    Ok(Records::new(rows.len(), columns.collect::<Result<_>>()?))
}
