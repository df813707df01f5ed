//! Records that wait for their Parquet file, which cannot be appended to.
//!
//! Rows follow each other with nothing around them, so a chunk of one record costs no more than its
//! values. Spools store this form. Each value is a byte 0 for null, or a byte 1 and then:
//!
//! | Type | Bytes, with numbers in little-endian order |
//! |---|---|
//! | boolean | 1 |
//! | integer, timestamp, number | 8 |
//! | string, decimal, JSON, binary | A length of 4, and the content |
//! | pairs | A count of 4, and then each name as a string and each value as a binary value |

use std::io::{self, ErrorKind};

use arrow_array::cast::AsArray;
use weir_core::{
    RowFailure,
    records::{Column, ColumnBuilder, FieldType, Records, Value},
};
use weir_formats::{Encoder, ParquetEncoder};

pub(super) struct RowEncoder {
    /// Those of the records' columns that `parquet` has.
    pub columns: Vec<usize>,
    pub parquet: ParquetEncoder,
}

impl Encoder for RowEncoder {
    fn encode(&self, records: &Records, out: &mut Vec<u8>) -> io::Result<Vec<RowFailure>> {
        let columns = self.columns.iter().map(|&at| records.columns()[at].clone());
        let (records, mut refused) = (Records::new(records.rows(), columns.collect()), Vec::new());
        for row in 0..records.rows() {
            match self.parquet.refusal(&records, row) {
                Some(reason) => refused.push(RowFailure::new(row, reason)),
                None => (records.columns().iter()).try_for_each(|it| put(stored(it, row), out))?,
            }
        }
        Ok(refused)
    }
}

/// A JSON column may give its strings without their quotes, and Parquet needs the JSON.
fn stored(column: &Column, row: usize) -> Value<'_> {
    match (column.kind(), column.value(row)) {
        (FieldType::Json, Value::String(_)) => {
            Value::Json(column.array().as_string::<i64>().value(row))
        }
        (_, value) => value,
    }
}

fn put(value: Value<'_>, out: &mut Vec<u8>) -> io::Result<()> {
    out.push((value != Value::Null).into());
    match value {
        Value::Null => {}
        Value::Boolean(flag) => out.push(flag.into()),
        Value::Integer(number) | Value::Timestamp(number) => out.extend(number.to_le_bytes()),
        Value::Number(number) => out.extend(number.to_le_bytes()),
        Value::Decimal(_) | Value::String(_) | Value::Json(_) | Value::Binary(_) => {
            let bytes = value.to_bytes();
            put_length(bytes.len(), out)?;
            out.extend_from_slice(&bytes);
        }
        Value::Pairs(pairs) => {
            put_length(pairs.iter().count(), out)?;
            for (name, value) in pairs.iter() {
                put(Value::String(name), out)?;
                put(value.map_or(Value::Null, Value::Binary), out)?;
            }
        }
    }
    Ok(())
}

fn put_length(length: usize, out: &mut Vec<u8>) -> io::Result<()> {
    let length =
        u32::try_from(length).map_err(|_| io::Error::other("a value is larger than 4 GiB"))?;
    out.extend(length.to_le_bytes());
    Ok(())
}

pub(super) fn decode(bytes: &[u8], kinds: &[FieldType]) -> io::Result<Records> {
    let invalid = || {
        io::Error::new(
            ErrorKind::InvalidData,
            "its records do not fit their columns",
        )
    };
    let mut columns = Vec::from_iter(kinds.iter().map(|&it| ColumnBuilder::new(it, 0)));
    let (mut input, mut rows) = (Input(bytes), 0);
    while !input.0.is_empty() && !kinds.is_empty() {
        for (column, &kind) in columns.iter_mut().zip(kinds) {
            input.read_into(column, kind).ok_or_else(invalid)?;
        }
        rows += 1;
    }
    Ok(Records::new(
        rows,
        columns.into_iter().map(ColumnBuilder::finish).collect(),
    ))
}

/// Each method returns `None` for bytes that [`put`] cannot have written.
struct Input<'a>(&'a [u8]);

impl<'a> Input<'a> {
    fn read_into(&mut self, column: &mut ColumnBuilder, kind: FieldType) -> Option<()> {
        let value = match kind {
            _ if !self.flag()? => Value::Null,
            FieldType::Boolean => Value::Boolean(self.flag()?),
            FieldType::Integer | FieldType::Timestamp => {
                Value::Integer(i64::from_le_bytes(self.array()?))
            }
            FieldType::Number => Value::Number(f64::from_le_bytes(self.array()?)),
            FieldType::Decimal | FieldType::String | FieldType::Json => Value::String(self.text()?),
            FieldType::Binary => Value::Binary(self.bytes()?),
            FieldType::Pairs => {
                let pairs = (0..u32::from_le_bytes(self.array()?)).map(|_| self.pair());
                column.push_pairs(pairs.collect::<Option<Vec<_>>>()?);
                return Some(());
            }
        };
        column.push(value);
        Some(())
    }

    fn pair(&mut self) -> Option<(&'a str, Option<&'a [u8]>)> {
        let name = self.flag()?.then(|| self.text())??;
        match self.flag()? {
            true => Some((name, Some(self.bytes()?))),
            false => Some((name, None)),
        }
    }

    fn array<const N: usize>(&mut self) -> Option<[u8; N]> {
        self.0.split_off(..N)?.try_into().ok()
    }

    fn flag(&mut self) -> Option<bool> {
        self.array().map(|[byte]| byte != 0)
    }

    fn bytes(&mut self) -> Option<&'a [u8]> {
        let length = u32::from_le_bytes(self.array()?);
        self.0.split_off(..length as usize)
    }

    fn text(&mut self) -> Option<&'a str> {
        str::from_utf8(self.bytes()?).ok()
    }
}
