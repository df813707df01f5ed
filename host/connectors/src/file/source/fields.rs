//! The source's fields, and how a redrive restores them from dead letters.

use std::{collections::HashSet, iter::repeat_n};

use weir_core::{
    OtherNames, RowFailure, SourceDescriptor,
    records::{Column, ColumnBuilder, Field, FieldType, Records, Value},
};
use weir_formats::{
    Charset,
    csv::Header,
    framing::{LINE_NUMBER, MESSAGE, defect_fields, not_text},
};

use super::{config::FileSourceFormat as Format, format::ReadFormat};
use crate::common::restore::rewrite_bodies;

/// The file's path below the folder, or below the part of a glob that has no wildcard.
pub(super) const FILE_NAME: &str = "file_name";

/// Adds [`FILE_NAME`], unless a column has that name. Returns whether it did.
pub(super) fn add_file_name(descriptor: &mut SourceDescriptor) -> bool {
    let is_free = descriptor.fields.iter().all(|it| it.name != FILE_NAME);
    let field = is_free.then(|| Field::new(FILE_NAME, FieldType::String));
    descriptor.fields.extend(field.clone());
    descriptor.dead_letter_fields.extend(field);
    is_free
}

pub(super) fn file_names(name: &str, rows: usize) -> Column {
    ColumnBuilder::collect(FieldType::String, repeat_n(Value::String(name), rows))
}

/// `header` is a CSV file's, if that has been read. Otherwise the columns are those that the
/// manifest names.
pub(super) fn descriptor(format: &ReadFormat, header: Option<&Header>) -> SourceDescriptor {
    let line_number = Field::new(LINE_NUMBER, FieldType::Integer);
    let (fields, defects) = if format.kind == Format::Csv {
        let names = column_names(&format.options.wanted, header);
        let built_in = [Field::new(MESSAGE, FieldType::String), line_number];
        let built_in = built_in.into_iter().filter(|it| !names.contains(&it.name));
        let columns = names.iter().map(|it| Field::new(it, FieldType::String));
        (columns.chain(built_in).collect(), vec![unreadable_row()])
    } else {
        let message = Field::new(MESSAGE, FieldType::Binary);
        (vec![message, line_number], defect_fields().into())
    };
    SourceDescriptor {
        dead_letter_fields: [fields.clone(), defects].concat(),
        fields,
        defaults: header.map_or(vec![MESSAGE.to_owned()], |it| it.names.clone()),
        other_names: match format.kind {
            Format::Jsonl => OtherNames::JsonMembers,
            _ => OtherNames::Unknown,
        },
        hint: match format.kind {
            Format::Lines => {
                Some("for the parts of a line, set the source's `format` to \"csv\" or \"jsonl\"")
            }
            Format::Whole => Some("for the parts of the file, add `[decode]`"),
            Format::Jsonl | Format::Csv | Format::Parquet => None,
        },
        position_unit: match format.kind {
            Format::Whole => "message",
            _ => "line",
        },
        ..SourceDescriptor::default()
    }
}

/// The header's names, and the manifest's spelling of a name where that differs in case.
fn column_names(wanted: &[String], header: Option<&Header>) -> Vec<String> {
    let Some(header) = header else {
        return wanted.to_vec();
    };
    let exact: HashSet<&String> = header.names.iter().collect();
    let is_alias = |name: &&String| !exact.contains(name) && header.column(name) != Ok(None);
    let aliases = wanted.iter().filter(is_alias);
    aliases.chain(&header.names).cloned().collect()
}

/// In a dead letter, the text of a CSV row that could not be split into its columns.
fn unreadable_row() -> Field {
    Field::new("unreadable_row", FieldType::Binary)
}

/// Restores CSV rows. One that was unreadable fails again.
pub(super) fn restore_rows(
    descriptor: &SourceDescriptor,
    stored: &Records,
    fields: &[Field],
) -> (Records, Vec<RowFailure>) {
    let unreadable = descriptor.pick(stored, &[unreadable_row()]);
    let rows = (0..stored.rows()).filter(|&row| unreadable.value(0, row) != Value::Null);
    let reason = "it was not a readable row; correct it, and run it as a file of its own";
    let defects = rows.map(|row| RowFailure::new(row, reason));
    (descriptor.pick(stored, fields), defects.collect())
}

/// Restores lines or whole files. A body that was not valid text is now decoded as `charset`.
pub(super) fn restore_bodies(
    descriptor: &SourceDescriptor,
    stored: &Records,
    fields: &[Field],
    charset: Charset,
) -> (Records, Vec<RowFailure>) {
    let flags = descriptor.pick(stored, &defect_fields());
    let (columns, defects) = rewrite_bodies(stored, 0, |row, body| {
        let [is_undecoded, is_truncated] =
            [0, 1].map(|flag| flags.value(flag, row) == Value::Boolean(true));
        if is_truncated {
            return Err("only a part of it was read".to_owned());
        }
        let text = is_undecoded.then(|| charset.text(body).map_err(not_text));
        Ok(text.transpose()?.map(|it| it.as_bytes().into()))
    });
    let stored = Records::new(stored.rows(), columns);
    (descriptor.pick(&stored, fields), defects)
}
