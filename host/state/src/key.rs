//! The key of a row: the values of its key fields.

use weir_core::records::{ColumnBuilder, Field, Records, Value, write_json_object};

use crate::{
    encoding::{Reader, damaged, write_value},
    layout::MAX_KEY_BYTES,
};

/// A key in a log line or an error is cut off here.
const MAX_SHOWN_CHARS: usize = 200;

/// Replaces `out` with the key in `row` of `keys`. An error is the reason why the row fails.
pub fn encode_key(
    fields: &[Field],
    keys: &Records,
    row: usize,
    out: &mut Vec<u8>,
) -> Result<(), String> {
    out.clear();
    for (field, column) in fields.iter().zip(keys.columns()) {
        match column.value(row) {
            Value::Null => return Err(format!("its key `{}` is missing or null", field.name)),
            value => write_value(value, out),
        }
    }
    match out.len() <= MAX_KEY_BYTES {
        true => Ok(()),
        false => Err(format!(
            "its key is longer than {} KiB",
            MAX_KEY_BYTES >> 10
        )),
    }
}

pub fn decode_keys<'a>(
    fields: &[Field],
    keys: impl ExactSizeIterator<Item = &'a [u8]>,
) -> Result<Records, String> {
    let rows = keys.len();
    let mut columns = Vec::from_iter(fields.iter().map(|it| ColumnBuilder::new(it.kind, rows)));
    for key in keys {
        let mut reader = Reader(key);
        for (field, column) in fields.iter().zip(&mut columns) {
            reader.push_value(field.kind, column).ok_or_else(damaged)?;
        }
    }
    let columns = columns.into_iter().map(ColumnBuilder::finish);
    Ok(Records::new(rows, columns.collect()))
}

/// Such as `the key {"user":"ada"}`, in the form that `weir state` shows.
pub(crate) fn describe_key(fields: &[Field], key: &[u8]) -> String {
    let mut json = Vec::new();
    if let Ok(keys) = decode_keys(fields, [key].into_iter()) {
        let values = keys.columns().iter().map(|it| it.value(0));
        write_json_object(fields.iter().map(|it| &*it.name).zip(values), &mut json);
    }
    let json = String::from_utf8_lossy(&json);
    format!("the key {json:.MAX_SHOWN_CHARS$}")
}
