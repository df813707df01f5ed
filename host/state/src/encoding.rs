//! How keys and state are stored as bytes.
//!
//! A row is its values in order. Each is the byte 0 for a null, or else the byte 1 and the value.
//! A row may end early: the fields that were added since it was stored then have their defaults.

use weir_core::records::{ColumnBuilder, FieldType, Value};

use crate::layout::{from_ordered_bytes, ordered_bytes};

/// The error for an entry that cannot be read.
pub(crate) fn damaged() -> String {
    "an entry of the stored state is damaged; restore an export with `weir state import`, or start \
     anew with `weir state reset`"
        .to_owned()
}

pub(crate) fn write_value(value: Value<'_>, out: &mut Vec<u8>) {
    out.push(u8::from(!matches!(value, Value::Null)));
    match value {
        Value::Null => {}
        Value::Boolean(flag) => out.push(flag.into()),
        Value::Integer(number) | Value::Timestamp(number) => write_integer(number, out),
        Value::Number(number) => out.extend(number.to_be_bytes()),
        Value::Decimal(text) | Value::String(text) | Value::Json(text) => {
            write_bytes(text.as_bytes(), out);
        }
        Value::Binary(bytes) => write_bytes(bytes, out),
        Value::Pairs(pairs) => {
            write_length(pairs.iter().count(), out);
            for (name, value) in pairs.iter() {
                write_bytes(name.as_bytes(), out);
                write_value(value.map_or(Value::Null, Value::Binary), out);
            }
        }
    }
}

pub(crate) fn write_integer(number: i64, out: &mut Vec<u8>) {
    out.extend(ordered_bytes(number));
}

pub(crate) fn write_optional(number: Option<i64>, out: &mut Vec<u8>) {
    write_value(number.map_or(Value::Null, Value::Integer), out);
}

pub(crate) fn write_bytes(bytes: &[u8], out: &mut Vec<u8>) {
    write_length(bytes.len(), out);
    out.extend_from_slice(bytes);
}

/// What [`write_bytes`] wrote at `offset` of a buffer that never leaves memory, and where it ends.
#[inline]
pub(crate) fn bytes_at(buffer: &[u8], offset: u32) -> (&[u8], u32) {
    let mut reader = Reader(&buffer[offset as usize..]);
    let bytes = reader.bytes().expect("the offset is that of a length");
    (bytes, (buffer.len() - reader.0.len()) as u32)
}

/// One byte, or the byte 255 and four more.
fn write_length(length: usize, out: &mut Vec<u8>) {
    match u8::try_from(length) {
        Ok(short) if short < u8::MAX => out.push(short),
        _ => {
            out.push(u8::MAX);
            out.extend((length as u32).to_be_bytes());
        }
    }
}

/// Reads what the functions above write. Each method gives `None` if the bytes are damaged.
pub(crate) struct Reader<'a>(pub &'a [u8]);

impl<'a> Reader<'a> {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn push_value(&mut self, kind: FieldType, column: &mut ColumnBuilder) -> Option<()> {
        use FieldType::{
            Binary, Boolean, Decimal, Integer, Json, Number, Pairs, String, Timestamp,
        };
        match kind {
            _ if !self.flag()? => column.push(Value::Null),
            Boolean => column.push(Value::Boolean(self.flag()?)),
            Integer | Timestamp => column.push(Value::Integer(self.integer()?)),
            Number => column.push(Value::Number(f64::from_be_bytes(self.array()?))),
            Decimal | String | Json => column.push(Value::String(self.text()?)),
            Binary => column.push(Value::Binary(self.bytes()?)),
            Pairs => {
                let pairs = (0..self.length()?).map(|_| match (self.text()?, self.flag()?) {
                    (name, true) => Some((name, Some(self.bytes()?))),
                    (name, false) => Some((name, None)),
                });
                column.push_pairs(pairs.collect::<Option<Vec<_>>>()?);
            }
        }
        Some(())
    }

    pub fn integer(&mut self) -> Option<i64> {
        self.array().map(from_ordered_bytes)
    }

    pub fn optional(&mut self) -> Option<Option<i64>> {
        match self.flag()? {
            true => self.integer().map(Some),
            false => Some(None),
        }
    }

    #[inline]
    pub fn bytes(&mut self) -> Option<&'a [u8]> {
        let length = self.length()?;
        self.0.split_off(..length)
    }

    fn text(&mut self) -> Option<&'a str> {
        str::from_utf8(self.bytes()?).ok()
    }

    fn flag(&mut self) -> Option<bool> {
        self.array().map(|[byte]| byte != 0)
    }

    #[inline]
    fn length(&mut self) -> Option<usize> {
        match self.array()? {
            [u8::MAX] => Some(u32::from_be_bytes(self.array()?) as usize),
            [short] => Some(short.into()),
        }
    }

    fn array<const N: usize>(&mut self) -> Option<[u8; N]> {
        self.0.split_off(..N)?.try_into().ok()
    }
}
