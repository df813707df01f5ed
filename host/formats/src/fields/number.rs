//! Parses numbers as people and spreadsheets write them. Ambiguous text is an error.

use std::borrow::Cow;

use weir_core::records::is_decimal;
use weir_manifest::DecimalSeparator::{self, Comma, Point};

/// Keeps `1e999999999` from becoming a gigabyte of zeros.
const MAX_EXPONENT: u32 = 400;

/// A double holds every whole number below this.
const EXACT: f64 = (1_u64 << 53) as f64;

/// The thousands separators, besides the point or the comma.
const GROUP_MARKS: [char; 5] = [' ', '\u{a0}', '\u{202f}', '\'', '\u{2019}'];

pub(super) fn float(text: &str, separator: Option<DecimalSeparator>) -> Result<f64, String> {
    let text = normalize(text, separator)?;
    let number: f64 = text.parse().map_err(|_| not_a_number())?;
    match is_representable(number, split_sign(&text).1) {
        true => Ok(number),
        false => Err("does not fit in a double; give it the type `decimal` or `string`".to_owned()),
    }
}

/// What [`float`] gives for text that has no marks but a decimal point. `None` for any other text.
#[inline]
pub(crate) fn plain_float(text: &str) -> Option<f64> {
    let number: f64 = text.parse().ok()?;
    let is_ordinary = number != 0.0 && number.abs() < EXACT;
    (is_ordinary || is_representable(number, split_sign(text).1)).then_some(number)
}

/// A fraction may be rounded to the nearest double. A whole number may not, and nothing may be
/// rounded to zero or infinity.
fn is_representable(number: f64, unsigned: &str) -> bool {
    let size = number.abs();
    if size == 0.0 || size.is_infinite() {
        let mantissa = unsigned.split(['e', 'E']).next().unwrap_or_default();
        return !mantissa.contains(|it| matches!(it, '1'..='9'));
    }
    // Programs write a large double with all its digits, or with the fewest that identify it.
    let whole = match unsigned.split_once('.') {
        Some((whole, fraction)) if fraction.bytes().all(|it| it == b'0') => whole,
        _ => unsigned,
    };
    let digits = whole.trim_start_matches('0');
    size < EXACT
        || !is_digits(digits)
        || digits == format!("{size:.0}")
        || digits == size.to_string()
}

pub(super) fn integer(text: &str, separator: Option<DecimalSeparator>) -> Result<i64, String> {
    if let Ok(number) = text.parse() {
        return Ok(number);
    }
    // As an integer, `1.000` could be a thousand or one.
    if separator.is_none() && is_ambiguous_mark(text, '.') {
        return Err(ambiguous());
    }
    let plain = decimal(text, separator)?;
    let (whole, fraction) = plain.split_once('.').unwrap_or((&plain, ""));
    if fraction.bytes().any(|digit| digit != b'0') {
        return Err("is not a whole number; give it the type `number`".to_owned());
    }
    whole
        .parse()
        .map_err(|_| "does not fit in 64 bits; give it the type `decimal`".to_owned())
}

/// The same number, digit for digit, in plain decimal notation.
pub(crate) fn decimal(
    text: &str,
    separator: Option<DecimalSeparator>,
) -> Result<Cow<'_, str>, String> {
    let text = normalize(text, separator)?;
    if is_decimal(&text) {
        return Ok(text);
    }
    let (sign, unsigned) = split_sign(&text);
    let (mantissa, exponent) = unsigned.split_once(['e', 'E']).unwrap_or((unsigned, "0"));
    let exponent: i32 = exponent.parse().map_err(|_| not_a_number())?;
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let digits = [whole, fraction].concat();
    if !is_digits(&digits) || exponent.unsigned_abs() > MAX_EXPONENT {
        return Err(not_a_number());
    }
    let point = whole.len() as isize + exponent as isize;
    let plain = match usize::try_from(point) {
        Ok(0) | Err(_) => format!("{sign}0.{}{digits}", "0".repeat(point.unsigned_abs())),
        Ok(point) if point >= digits.len() => {
            format!("{sign}{digits}{}", "0".repeat(point - digits.len()))
        }
        Ok(point) => format!("{sign}{}.{}", &digits[..point], &digits[point..]),
    };
    Ok(plain.into())
}

/// Rewrites the number with a decimal point and no thousands separators.
fn normalize(text: &str, separator: Option<DecimalSeparator>) -> Result<Cow<'_, str>, String> {
    let is_mark = |c: char| c == ',' || c == '\u{2212}' || GROUP_MARKS.contains(&c);
    if separator != Some(Comma) && !text.contains(is_mark) && text.matches('.').count() < 2 {
        return Ok(text.into());
    }
    let (point, group) = match separator.map_or_else(|| guess_separator(text), Ok)? {
        Point => ('.', ','),
        Comma => (',', '.'),
    };
    let (sign, unsigned) = split_sign(text);
    let (whole, fraction) = unsigned.split_once(point).unwrap_or((unsigned, ""));
    let groups: Vec<&str> = whole
        .split(|c| c == group || GROUP_MARKS.contains(&c))
        .collect();
    if let [first, middle @ .., last] = &groups[..] {
        // India groups by two above the thousands.
        let regular = (1..=3).contains(&first.len())
            && !first.starts_with('0')
            && middle.iter().all(|group| (2..=3).contains(&group.len()))
            && last.len() == 3;
        if !regular {
            return Err(not_a_number());
        }
    }
    let point = if fraction.is_empty() { "" } else { "." };
    Ok(format!("{sign}{}{point}{fraction}", groups.concat()).into())
}

fn guess_separator(text: &str) -> Result<DecimalSeparator, String> {
    let repeats = |mark: char| text.matches(mark).count() > 1;
    Ok(match (text.rfind(','), text.rfind('.')) {
        (Some(comma), Some(point)) if comma > point => Comma,
        (Some(_), None) if is_ambiguous_mark(text, ',') => return Err(ambiguous()),
        (Some(_), None) if !repeats(',') => Comma,
        (None, Some(_)) if repeats('.') => Comma,
        _ => Point,
    })
}

/// Whether `mark` could be either the decimal separator or a thousands separator.
fn is_ambiguous_mark(text: &str, mark: char) -> bool {
    split_sign(text).1.split_once(mark).is_some_and(|(a, b)| {
        is_digits(a) && a.len() <= 3 && !a.starts_with('0') && is_digits(b) && b.len() == 3
    })
}

fn split_sign(text: &str) -> (&'static str, &str) {
    match text.strip_prefix(['-', '\u{2212}']) {
        Some(unsigned) => ("-", unsigned),
        None => ("", text.strip_prefix('+').unwrap_or(text)),
    }
}

fn is_digits(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|b| b.is_ascii_digit())
}

fn not_a_number() -> String {
    "is not a number".to_owned()
}

fn ambiguous() -> String {
    "has a mark that could start a fraction or group thousands; set its `decimal_separator`"
        .to_owned()
}
