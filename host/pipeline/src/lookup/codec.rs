//! The bytes of a table's keys and values. They never leave memory, so they are trusted.

use std::io::Write;

use weir_core::records::{Column, ColumnBuilder, FieldType, Value};

/// Every integer of smaller magnitude fits an `i64`.
const TWO_TO_THE_63: f64 = 9_223_372_036_854_775_808.0;

// The first byte of a numeric key.
const WHOLE: u8 = 0;
const DIGITS: u8 = 1;

#[inline]
pub(super) fn write_varint(mut number: u64, out: &mut Vec<u8>) {
    while number >= 0x80 {
        out.push(number as u8 | 0x80);
        number >>= 7;
    }
    out.push(number as u8);
}

/// Writes bytes after their length.
#[inline]
pub(super) fn write_bytes(bytes: &[u8], out: &mut Vec<u8>) {
    write_varint(bytes.len() as u64, out);
    out.extend_from_slice(bytes);
}

#[inline]
fn write_integer(number: i64, out: &mut Vec<u8>) {
    write_varint(((number << 1) ^ (number >> 63)) as u64, out);
}

/// Reads what the functions of this module wrote.
pub(super) struct Reader<'a>(pub &'a [u8]);

impl<'a> Reader<'a> {
    #[inline]
    pub fn byte(&mut self) -> u8 {
        self.take(1)[0]
    }

    #[inline]
    pub fn bytes(&mut self) -> &'a [u8] {
        let length = self.varint();
        self.take(length as usize)
    }

    #[inline]
    pub fn text(&mut self) -> &'a str {
        str::from_utf8(self.bytes()).expect("it was written as text")
    }

    #[inline]
    fn take(&mut self, length: usize) -> &'a [u8] {
        let (taken, rest) = self.0.split_at(length);
        self.0 = rest;
        taken
    }

    #[inline]
    fn varint(&mut self) -> u64 {
        let (mut number, mut shift) = (0, 0);
        loop {
            let byte = self.byte();
            number |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return number;
            }
            shift += 7;
        }
    }

    #[inline]
    fn integer(&mut self) -> i64 {
        let zigzag = self.varint();
        (zigzag >> 1) as i64 ^ -((zigzag & 1) as i64)
    }

    /// Appends a value that [`write_value`] wrote for a column of type `kind`.
    #[inline]
    pub fn value_into(&mut self, kind: FieldType, column: &mut ColumnBuilder) {
        if self.byte() == 0 {
            return column.push(Value::Null);
        }
        match kind {
            FieldType::Boolean => column.push(Value::Boolean(self.byte() != 0)),
            FieldType::Integer | FieldType::Timestamp => {
                column.push(Value::Integer(self.integer()))
            }
            FieldType::Number => {
                let bytes = self.take(size_of::<f64>()).try_into();
                column.push(Value::Number(f64::from_ne_bytes(
                    bytes.expect("it is sized"),
                )));
            }
            FieldType::Decimal | FieldType::String | FieldType::Json => {
                column.push(Value::String(self.text()));
            }
            FieldType::Binary => column.push(Value::Binary(self.bytes())),
            FieldType::Pairs => {
                let count = self.varint();
                let pair = |_| (self.text(), (self.byte() != 0).then(|| self.bytes()));
                column.push_pairs((0..count).map(pair));
            }
        }
    }
}

#[inline]
pub(super) fn write_value(value: Value<'_>, out: &mut Vec<u8>) {
    out.push((value != Value::Null).into());
    match value {
        Value::Null => {}
        Value::Boolean(flag) => out.push(flag.into()),
        Value::Integer(number) | Value::Timestamp(number) => write_integer(number, out),
        Value::Number(number) => out.extend(number.to_ne_bytes()),
        Value::Decimal(text) | Value::String(text) | Value::Json(text) => {
            write_bytes(text.as_bytes(), out);
        }
        Value::Binary(bytes) => write_bytes(bytes, out),
        Value::Pairs(pairs) => {
            write_varint(pairs.iter().count() as u64, out);
            for (name, value) in pairs.iter() {
                write_bytes(name.as_bytes(), out);
                write_value(value.map_or(Value::Null, Value::Binary), out);
            }
        }
    }
}

/// Replaces `out` with the key of `row`. Equal numbers get equal bytes whatever their types. Fails
/// with the index of a column that is null there.
#[inline]
pub(super) fn write_key(columns: &[Column], row: usize, out: &mut Vec<u8>) -> Result<(), usize> {
    out.clear();
    for (index, column) in columns.iter().enumerate() {
        match column.value(row) {
            Value::Null => return Err(index),
            Value::Integer(number) => write_whole(number, out),
            Value::Number(number) if number.fract() == 0.0 && number.abs() < TWO_TO_THE_63 => {
                write_whole(number as i64, out);
            }
            Value::Number(number) => write_digits(number, out),
            Value::Decimal(text) => write_decimal(text, out),
            Value::String(text) => write_bytes(text.as_bytes(), out),
            Value::Binary(bytes) => write_bytes(bytes, out),
            other => write_value(other, out),
        }
    }
    Ok(())
}

#[inline]
fn write_whole(number: i64, out: &mut Vec<u8>) {
    out.push(WHOLE);
    write_integer(number, out);
}

fn write_digits(digits: impl std::fmt::Display, out: &mut Vec<u8>) {
    out.push(DIGITS);
    write!(out, "{digits};").expect("a Vec takes any write");
}

/// Leaves out the zeros that do not change the value, as a float's `Display` does.
fn write_decimal(text: &str, out: &mut Vec<u8>) {
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    let fraction = fraction.trim_end_matches('0');
    if let ("", Ok(number)) = (fraction, whole.parse()) {
        return write_whole(number, out);
    }
    let sign = if whole.starts_with('-') { "-" } else { "" };
    let whole = whole.trim_start_matches(['-', '0']);
    let point = if fraction.is_empty() { "" } else { "." };
    write_digits(format_args!("{sign}{whole:0>1}{point}{fraction}"), out);
}

#[cfg(test)]
mod tests {
    use super::*;
    use FieldType as Type;
    use Value::*;

    fn key(values: &[(Type, Value<'_>)]) -> Result<Vec<u8>, usize> {
        let column = |&(kind, value): &(Type, Value<'_>)| ColumnBuilder::collect(kind, [value]);
        let mut out = vec![9];
        write_key(&Vec::from_iter(values.iter().map(column)), 0, &mut out).map(|()| out)
    }

    #[test]
    fn numbers_have_the_same_key_only_if_they_are_equal() {
        let integer = |it| (Type::Integer, Integer(it));
        let number = |it| (Type::Number, Number(it));
        let decimal = |it| (Type::Decimal, Decimal(it));
        let groups = [
            vec![integer(70), number(70.0), decimal("70"), decimal("070.00")],
            vec![integer(7), decimal("7.0")],
            vec![integer(0), number(-0.0), decimal("-0.0")],
            vec![number(0.5), decimal("00.50")],
            vec![number(-0.5), decimal("-0.5")],
            vec![number(1e20), decimal("100000000000000000000.0")],
            vec![integer(i64::MAX), decimal("9223372036854775807")],
            vec![integer(9_007_199_254_740_993)],
            vec![number(9_007_199_254_740_992.0)],
        ];
        let all = || {
            (0..)
                .zip(&groups)
                .flat_map(|(at, all)| all.iter().map(move |it| (at, *it)))
        };
        for ((a_group, a), (b_group, b)) in all().flat_map(|a| all().map(move |b| (a, b))) {
            assert_eq!(key(&[a]) == key(&[b]), a_group == b_group, "{a:?} {b:?}");
        }
    }

    #[test]
    fn the_parts_of_a_key_stay_apart_and_none_may_be_null() {
        let text = |it| (Type::String, String(it));
        assert_ne!(key(&[text("ab"), text("c")]), key(&[text("a"), text("bc")]));
        assert_eq!(key(&[text("a"), (Type::String, Null)]), Err(1));
    }

    #[test]
    fn values_of_every_type_come_back_unchanged() {
        let mut pairs = ColumnBuilder::new(Type::Pairs, 2);
        pairs.push_pairs([("a", Some(b"\xff")), ("b", None)]);
        pairs.push(Null);
        let long = "é".repeat(200);
        let columns = [
            pairs.finish(),
            ColumnBuilder::collect(Type::Boolean, [Boolean(false), Boolean(true), Null]),
            ColumnBuilder::collect(Type::Integer, [i64::MIN, -1, 0, 64, i64::MAX].map(Integer)),
            ColumnBuilder::collect(Type::Timestamp, [Timestamp(-5), Null]),
            ColumnBuilder::collect(Type::Number, [Number(0.1), Null]),
            ColumnBuilder::collect(Type::Decimal, [Decimal("1.50")]),
            ColumnBuilder::collect(Type::String, [String(""), Null, String(&long)]),
            ColumnBuilder::collect(Type::Json, [Json("{}")]),
            ColumnBuilder::collect(Type::Binary, [Binary(b"\0\xff")]),
        ];
        for column in columns {
            let mut bytes = Vec::new();
            (0..column.rows()).for_each(|row| write_value(column.value(row), &mut bytes));
            let (mut reader, mut read) = (Reader(&bytes), ColumnBuilder::new(column.kind(), 0));
            (0..column.rows()).for_each(|_| reader.value_into(column.kind(), &mut read));
            assert_eq!((read.finish(), reader.0), (column, &[][..]));
        }
    }
}
