//! The contract's columns, read and written one value at a time.

use crate::bindings::records::{self as wit, FieldType, Packed, Values};

/// A value as it is stored.
#[derive(Clone, Copy)]
pub enum Cell<'a> {
    Null,
    Bit(bool),
    Integer(i64),
    Number(f64),
    Text(&'a str),
    Bytes(&'a [u8]),
    Pairs(&'a wit::Pairs, usize),
}

pub struct Reader<'a> {
    column: &'a wit::Column,
    /// The whole column's text, checked once rather than for each value.
    text: Option<&'a str>,
}

impl<'a> Reader<'a> {
    pub fn new(column: &'a wit::Column, kind: FieldType) -> Self {
        let text = match (&column.values, kind) {
            (Values::Packed(_), FieldType::Binary) => None,
            (Values::Packed(packed), _) => simdutf8::basic::from_utf8(&packed.data).ok(),
            _ => None,
        };
        Self { column, text }
    }

    #[inline]
    pub fn get(&self, row: usize) -> Cell<'a> {
        if !is_present(&self.column.present, row) {
            return Cell::Null;
        }
        match (&self.column.values, self.text) {
            (Values::Bits(bits), _) => Cell::Bit(bit(bits, row)),
            (Values::Integers(all), _) => Cell::Integer(all[row]),
            (Values::Numbers(all), _) => Cell::Number(all[row]),
            (Values::Packed(all), Some(text)) => Cell::Text(&text[span(&all.offsets, row)]),
            (Values::Packed(all), None) => Cell::Bytes(item(all, row)),
            (Values::Pairs(all), _) => Cell::Pairs(all, row),
        }
    }
}

pub fn entries(all: &wit::Pairs, row: usize) -> impl Iterator<Item = (&[u8], Option<&[u8]>)> {
    span(&all.offsets, row).map(|entry| {
        let value = is_present(&all.present, entry).then(|| item(&all.values, entry));
        (item(&all.names, entry), value)
    })
}

fn item(all: &Packed, index: usize) -> &[u8] {
    &all.data[span(&all.offsets, index)]
}

fn span(offsets: &[u32], index: usize) -> std::ops::Range<usize> {
    offsets[index] as usize..offsets[index + 1] as usize
}

fn is_present(present: &Option<Vec<u8>>, index: usize) -> bool {
    present.as_ref().is_none_or(|bits| bit(bits, index))
}

fn bit(bits: &[u8], index: usize) -> bool {
    bits[index / 8] & (1 << (index % 8)) != 0
}

pub struct Writer {
    pub column: wit::Column,
    rows: usize,
}

impl Writer {
    pub fn new(kind: FieldType) -> Self {
        let packed = || Packed {
            offsets: vec![0],
            data: Vec::new(),
        };
        let values = match kind {
            FieldType::Boolean => Values::Bits(Vec::new()),
            FieldType::Integer | FieldType::Timestamp => Values::Integers(Vec::new()),
            FieldType::Number => Values::Numbers(Vec::new()),
            FieldType::Pairs => Values::Pairs(wit::Pairs {
                offsets: vec![0],
                names: packed(),
                values: packed(),
                present: None,
            }),
            _ => Values::Packed(packed()),
        };
        let present = None;
        Self {
            column: wit::Column { values, present },
            rows: 0,
        }
    }

    /// A cell of another kind than the column's is stored as null.
    #[inline]
    pub fn push(&mut self, cell: Cell<'_>) {
        match (&mut self.column.values, cell) {
            (Values::Bits(bits), Cell::Bit(flag)) => push_bit(bits, self.rows, flag),
            (Values::Integers(all), Cell::Integer(one)) => all.push(one),
            (Values::Numbers(all), Cell::Number(one)) => all.push(one),
            (Values::Packed(all), Cell::Text(one)) => push_item(all, one.as_bytes()),
            (Values::Packed(all), Cell::Bytes(one)) => push_item(all, one),
            (Values::Pairs(_), Cell::Pairs(all, row)) => return self.push_pairs(entries(all, row)),
            _ => return self.push_null(),
        }
        self.count(true);
    }

    /// Lets a value write its bytes in place. Pushes nothing if that fails.
    #[inline]
    pub fn push_with<E>(
        &mut self,
        write: impl FnOnce(&mut Vec<u8>) -> Result<(), E>,
    ) -> Result<(), E> {
        let Values::Packed(all) = &mut self.column.values else {
            unreachable!("the column has the type that its field declared");
        };
        let start = all.data.len();
        write(&mut all.data).inspect_err(|_| all.data.truncate(start))?;
        push_item(all, &[]);
        self.count(true);
        Ok(())
    }

    pub fn push_pairs<'a>(&mut self, pairs: impl Iterator<Item = (&'a [u8], Option<&'a [u8]>)>) {
        let Values::Pairs(all) = &mut self.column.values else {
            unreachable!("the column has the type that its field declared");
        };
        for (name, value) in pairs {
            push_presence(
                &mut all.present,
                all.names.offsets.len() - 1,
                value.is_some(),
            );
            push_item(&mut all.names, name);
            push_item(&mut all.values, value.unwrap_or_default());
        }
        all.offsets.push(all.names.offsets.len() as u32 - 1);
        self.count(true);
    }

    fn push_null(&mut self) {
        match &mut self.column.values {
            Values::Bits(bits) => push_bit(bits, self.rows, false),
            Values::Integers(all) => all.push(0),
            Values::Numbers(all) => all.push(0.0),
            Values::Packed(all) => push_item(all, &[]),
            Values::Pairs(all) => all.offsets.push(all.names.offsets.len() as u32 - 1),
        }
        self.count(false);
    }

    #[inline]
    fn count(&mut self, is_present: bool) {
        push_presence(&mut self.column.present, self.rows, is_present);
        self.rows += 1;
    }
}

#[inline]
fn push_item(all: &mut Packed, bytes: &[u8]) {
    all.data.extend_from_slice(bytes);
    all.offsets.push(all.data.len() as u32);
}

/// There is no bitmap until the first null.
#[inline]
fn push_presence(present: &mut Option<Vec<u8>>, index: usize, flag: bool) {
    if present.is_some() || !flag {
        let bits = present.get_or_insert_with(|| vec![u8::MAX; index.div_ceil(8)]);
        push_bit(bits, index, flag);
    }
}

fn push_bit(bits: &mut Vec<u8>, index: usize, flag: bool) {
    bits.resize(index / 8 + 1, 0);
    let (byte, shift) = (&mut bits[index / 8], index % 8);
    *byte = *byte & !(1 << shift) | u8::from(flag) << shift;
}
