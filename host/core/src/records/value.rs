//! One value of a column, and how it is written as text and as JSON.

use std::{borrow::Cow, fmt::Display, io::Write};

use arrow_array::{Array, LargeBinaryArray, LargeStringArray};
use base64::{Engine, display::Base64Display, prelude::BASE64_STANDARD};
use serde::Serialize;

use super::timestamp::Rfc3339;

// With a tag of one byte, values are copied from odd addresses, which stalls the processor.
#[repr(u64)]
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Value<'a> {
    Null,
    Boolean(bool),
    Integer(i64),
    Number(f64),
    /// Microseconds since 1970-01-01 UTC.
    Timestamp(i64),
    Decimal(&'a str),
    String(&'a str),
    Binary(&'a [u8]),
    Json(&'a str),
    Pairs(Pairs<'a>),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Pairs<'a> {
    pub(super) names: &'a LargeStringArray,
    pub(super) values: &'a LargeBinaryArray,
    pub(super) start: usize,
    pub(super) end: usize,
}

impl<'a> Pairs<'a> {
    pub fn iter(self) -> impl Iterator<Item = (&'a str, Option<&'a [u8]>)> {
        (self.start..self.end).map(move |entry| {
            let value = self
                .values
                .is_valid(entry)
                .then(|| self.values.value(entry));
            (self.names.value(entry), value)
        })
    }
}

impl<'a> Value<'a> {
    /// How bytes are written where only text can go.
    pub fn base64(bytes: &[u8]) -> String {
        BASE64_STANDARD.encode(bytes)
    }

    /// The value as a message body or a header: bytes stay bytes, and null is empty.
    #[inline]
    pub fn to_bytes(self) -> Cow<'a, [u8]> {
        match self {
            Self::Binary(bytes) => bytes.into(),
            Self::Decimal(text) | Self::String(text) | Self::Json(text) => text.as_bytes().into(),
            _ => {
                let mut out = Vec::new();
                self.write_bytes(&mut out);
                out.into()
            }
        }
    }

    /// Appends what [`Self::to_bytes`] gives.
    pub fn write_bytes(self, out: &mut Vec<u8>) {
        match self {
            Self::Null => {}
            Self::Binary(bytes) => out.extend_from_slice(bytes),
            Self::Decimal(text) | Self::String(text) | Self::Json(text) => {
                out.extend_from_slice(text.as_bytes());
            }
            Self::Timestamp(micros) => display(Rfc3339(micros), out),
            Self::Number(number) if !number.is_finite() => display(number, out),
            _ => self.write_json(out),
        }
    }

    /// Writes the value as JSON, on one line.
    #[inline(always)]
    pub fn write_json(self, out: &mut Vec<u8>) {
        match self {
            Self::Null => out.extend(b"null"),
            Self::Boolean(flag) => serialize(flag, out),
            Self::Integer(number) => append(itoa::Buffer::new().format(number).as_bytes(), out),
            Self::Number(number) if number.is_finite() => serialize(number, out),
            Self::Number(_) | Self::Timestamp(_) => {
                out.push(b'"');
                self.write_bytes(out);
                out.push(b'"');
            }
            Self::Decimal(text) => write_decimal(text, out),
            Self::String(text) => write_string(text, out),
            Self::Binary(bytes) => write_base64(bytes, out),
            Self::Json(text) => write_on_one_line(text, out),
            Self::Pairs(pairs) => write_object(pairs.iter(), out, write_pair_value),
        }
    }
}

pub fn write_json_object<'a>(
    members: impl Iterator<Item = (&'a str, Value<'a>)>,
    out: &mut Vec<u8>,
) {
    write_object(members, out, Value::write_json);
}

/// Whether `text` is a number in plain decimal notation.
pub fn is_decimal(text: &str) -> bool {
    let digits = |part: &str| !part.is_empty() && part.bytes().all(|b| b.is_ascii_digit());
    let unsigned = text.strip_prefix('-').unwrap_or(text);
    match unsigned.split_once('.') {
        Some((whole, fraction)) => digits(whole) && digits(fraction),
        None => digits(unsigned),
    }
}

fn write_object<'a, T>(
    members: impl Iterator<Item = (&'a str, T)>,
    out: &mut Vec<u8>,
    write_value: impl Fn(T, &mut Vec<u8>),
) {
    out.push(b'{');
    for (index, (name, value)) in members.enumerate() {
        if index > 0 {
            out.push(b',');
        }
        serialize(name, out);
        out.push(b':');
        write_value(value, out);
    }
    out.push(b'}');
}

fn write_pair_value(value: Option<&[u8]>, out: &mut Vec<u8>) {
    let Some(bytes) = value else {
        return Value::Null.write_json(out);
    };
    match str::from_utf8(bytes) {
        Ok(text) => serialize(text, out),
        Err(_) => write_json_object([("base64", Value::Binary(bytes))].into_iter(), out),
    }
}

/// Like `extend_from_slice`, but a few bytes are copied as two overlapping words. That costs less than
/// a call to `memcpy`, and most names and values are that short.
#[inline(always)]
pub fn append(bytes: &[u8], out: &mut Vec<u8>) {
    #[inline(always)]
    fn overlapping<const N: usize>(bytes: &[u8], out: &mut Vec<u8>) {
        let last = bytes.len() - N;
        let start = out.len();
        out.extend_from_slice(&bytes[..N]);
        out.truncate(start + last);
        out.extend_from_slice(&bytes[last..][..N]);
    }
    match bytes.len() {
        4..8 => overlapping::<4>(bytes, out),
        8..=16 => overlapping::<8>(bytes, out),
        _ => out.extend_from_slice(bytes),
    }
}

#[inline]
fn write_string(text: &str, out: &mut Vec<u8>) {
    // Without an early exit, the compiler can check many bytes at once.
    let needs_escape = |byte: u8| (byte < b' ') | (byte == b'"') | (byte == b'\\');
    if text
        .bytes()
        .fold(false, |any, byte| any | needs_escape(byte))
    {
        return serialize(text, out);
    }
    out.push(b'"');
    append(text.as_bytes(), out);
    out.push(b'"');
}

/// In valid JSON a raw line break can only be white space.
fn write_on_one_line(json: &str, out: &mut Vec<u8>) {
    let (json, mut start) = (json.as_bytes(), 0);
    for end in memchr::memchr2_iter(b'\n', b'\r', json).chain([json.len()]) {
        out.extend_from_slice(&json[start..end]);
        start = end + 1;
    }
}

/// JSON forbids leading zeros.
fn write_decimal(text: &str, out: &mut Vec<u8>) {
    let unsigned = text.strip_prefix('-').unwrap_or(text);
    let digits = unsigned.trim_start_matches('0');
    out.extend(text[..text.len() - unsigned.len()].bytes());
    if digits.is_empty() || digits.starts_with('.') {
        out.push(b'0');
    }
    out.extend(digits.bytes());
}

fn write_base64(bytes: &[u8], out: &mut Vec<u8>) {
    let encoded = Base64Display::new(bytes, &BASE64_STANDARD);
    display(format_args!("\"{encoded}\""), out);
}

fn display(value: impl Display, out: &mut Vec<u8>) {
    write!(out, "{value}").expect("a Vec takes any write");
}

fn serialize(value: impl Serialize, out: &mut Vec<u8>) {
    serde_json::to_writer(out, &value).expect("a Vec takes any write");
}
