//! Reads and builds the few kinds of column that this child has.

use crate::weir::child::records::{Batch, Column, Packed, Values};

/// The first field of a slot's key, which must be text. The global key is empty.
pub fn key(keys: &Batch, slot: u32) -> String {
    let Some(Values::Packed(Packed { offsets, data })) = keys.columns.first().map(|it| &it.values)
    else {
        return String::new();
    };
    let [start, end] = [slot, slot + 1].map(|at| offsets[at as usize] as usize);
    String::from_utf8_lossy(&data[start..end]).into_owned()
}

pub fn integer(column: &Column, row: usize) -> Option<i64> {
    let Values::Integers(values) = &column.values else {
        panic!("a column does not hold integers");
    };
    let is_present = (column.present.as_ref()).is_none_or(|it| it[row / 8] >> (row % 8) & 1 == 1);
    is_present.then_some(values[row])
}

pub fn integers(values: Vec<i64>) -> Column {
    Column {
        values: Values::Integers(values),
        present: None,
    }
}

pub fn optional_integers(values: &[Option<i64>]) -> Column {
    let byte = |eight: &[Option<i64>]| {
        (eight.iter().rev()).fold(0, |byte, it| byte << 1 | u8::from(it.is_some()))
    };
    Column {
        values: Values::Integers(values.iter().map(|it| it.unwrap_or(0)).collect()),
        present: Some(values.chunks(8).map(byte).collect()),
    }
}

pub fn texts(texts: impl Iterator<Item = String>) -> Column {
    let (mut offsets, mut data) = (vec![0], Vec::new());
    for text in texts {
        data.extend(text.bytes());
        offsets.push(data.len() as u32);
    }
    Column {
        values: Values::Packed(Packed { offsets, data }),
        present: None,
    }
}
