//! Keeps the digits of a JSON number that a double cannot hold.
//!
//! Such a number is recorded as its row is read. If the row's records then have the same double,
//! it is written with those digits. Serde's `arbitrary_precision` would do the same, but it breaks
//! tagged enums and `flatten` in the author's types.

use std::{
    cell::{Cell, RefCell},
    collections::BTreeMap,
    io::{self, Write},
};

use serde::Serialize;
use serde_json::ser::{CompactFormatter, Formatter, Serializer};

/// A double holds every number of fewer digits than this.
const LONG: usize = 16;

type Row = Option<u32>;

thread_local! {
    /// The row whose JSON is being read or written. `None` is the whole batch.
    static ROW: Cell<Row> = const { Cell::new(None) };
    static IS_COMPARING: Cell<bool> = const { Cell::new(false) };
    /// By a double's bits and a row. `None` if the row has several numbers with that double.
    static NOTED: RefCell<BTreeMap<(u64, Row), Option<String>>> = const { RefCell::new(BTreeMap::new()) };
}

/// Returns the previous current row.
#[inline]
pub(crate) fn enter(row: Row) -> Row {
    ROW.replace(row)
}

#[inline]
pub(crate) fn are_noted() -> bool {
    !NOTED.with_borrow(BTreeMap::is_empty)
}

pub(crate) fn forget() {
    NOTED.take();
}

/// An aggregate mixes rows, so a number with no recorded digits must not get another row's.
/// If any digits were recorded, `read_all` reads the rows again to find such numbers.
pub(crate) fn compare_rows(read_all: impl FnOnce()) {
    if are_noted() {
        IS_COMPARING.set(true);
        read_all();
        IS_COMPARING.set(false);
    }
}

/// `json` must be valid JSON.
#[inline]
pub(crate) fn note(json: &[u8]) {
    if has_long_run(json) || IS_COMPARING.get() {
        note_numbers(json);
    }
}

#[inline]
pub(crate) fn write(
    out: &mut Vec<u8>,
    value: &(impl Serialize + ?Sized),
) -> serde_json::Result<()> {
    match NOTED.with_borrow(BTreeMap::is_empty) {
        true => serde_json::to_writer(out, value),
        false => value.serialize(&mut Serializer::with_formatter(out, Noted)),
    }
}

/// Every run of `LONG` digits and points covers one of the bytes that this looks at.
fn has_long_run(json: &[u8]) -> bool {
    let is_part = |it: &&u8| it.is_ascii_digit() || **it == b'.';
    (0..json.len()).step_by(LONG).any(|at| {
        let after = json[at..].iter().take(LONG).take_while(is_part).count();
        let before = || {
            json[..at]
                .iter()
                .rev()
                .take(LONG)
                .take_while(is_part)
                .count()
        };
        after > 0 && after + before() >= LONG
    })
}

fn note_numbers(json: &[u8]) {
    // Serde reads these exactly, and so never as doubles.
    let is_integer = |it: &str| it.parse::<i64>().is_ok() || it.parse::<u64>().is_ok();
    let doubles = numbers(json).into_iter().filter(|it| !is_integer(it));
    let doubles = Vec::from_iter(doubles.filter_map(|it| Some((it, it.parse::<f64>().ok()?))));
    let is_rounded =
        |text: &str, double: f64| significant(text) != significant(&format!("{double:e}"));
    NOTED.with_borrow_mut(|noted| {
        for &(text, double) in &doubles {
            let bits = double.to_bits();
            let mut of_any_row = noted.range((bits, None)..=(bits, Some(u32::MAX)));
            if of_any_row.next().is_some() || is_rounded(text, double) {
                let key = (bits, ROW.get());
                noted.entry(key).or_insert_with(|| Some(text.to_owned()));
            }
        }
        for (text, double) in doubles {
            if let Some(digits) = noted.get_mut(&(double.to_bits(), ROW.get())) {
                digits.take_if(|it| significant(it) != significant(text));
            }
        }
    });
}

fn numbers(mut json: &[u8]) -> Vec<&str> {
    let (mut numbers, mut is_text) = (Vec::new(), false);
    while let Some(&first) = json.first() {
        let mut length = 1;
        match first {
            b'"' => is_text = !is_text,
            b'\\' => length = 2,
            b'-' | b'0'..=b'9' if !is_text => {
                let is_part = |it: &&u8| it.is_ascii_digit() || b"+-.eE".contains(it);
                length = json.iter().take_while(is_part).count();
                numbers.extend(str::from_utf8(&json[..length]));
            }
            _ => {}
        }
        json = json.get(length..).unwrap_or_default();
    }
    numbers
}

/// The digits before the exponent, without the zeros around them.
fn significant(number: &str) -> String {
    let mantissa = number.split(['e', 'E']).next().unwrap_or_default();
    mantissa
        .replace(['-', '.'], "")
        .trim_matches('0')
        .to_owned()
}

struct Noted;

impl Formatter for Noted {
    fn write_f64<W: ?Sized + Write>(&mut self, out: &mut W, double: f64) -> io::Result<()> {
        NOTED.with_borrow(|noted| {
            let (bits, row) = (double.to_bits(), ROW.get());
            let own = noted.get(&(bits, row)).or_else(|| noted.get(&(bits, None)));
            let mut of_any_row = noted
                .range((bits, None)..=(bits, Some(u32::MAX)))
                .map(|it| it.1);
            let found = match row {
                Some(_) => own,
                None => (of_any_row.next()).map(|first| match of_any_row.all(|it| it == first) {
                    true => first,
                    false => &None,
                }),
            };
            match found {
                None => CompactFormatter.write_f64(out, double),
                Some(Some(digits)) => out.write_all(digits.as_bytes()),
                Some(None) => Err(io::Error::other(
                    "two numbers of the input differ only in digits that an `f64` cannot hold; \
                     take them as `Box<serde_json::value::RawValue>`",
                )),
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::{compare_rows, enter, note, write};

    #[test]
    fn in_an_aggregate_no_number_gets_the_digits_of_another_row() {
        let read_all = || {
            for (row, json) in [(0, "0.3"), (1, "0.30000000000000000001")] {
                enter(Some(row));
                note(json.as_bytes());
            }
        };
        read_all();
        compare_rows(read_all);
        let written = |row: Option<u32>| {
            let mut out = Vec::new();
            enter(row);
            write(&mut out, &0.3_f64).ok()?;
            String::from_utf8(out).ok()
        };
        assert_eq!(written(Some(0)).as_deref(), Some("0.3"));
        assert_eq!(written(Some(1)).as_deref(), Some("0.30000000000000000001"));
        assert_eq!(written(None), None);
    }
}
