//! Decodes MessagePack as JSON.

use jiff::{SignedDuration, civil::DateTime};
use rmpv::{ValueRef, decode::read_value_ref};
use weir_core::{
    EPOCH,
    records::{FieldType, Value},
};

use crate::{
    decoder::{DecodeOptions, Decoder, Document, Unwrapper},
    json::{BYTES_PREFIX, quote, unwrap_bytes},
    limits::Limits,
};

/// The extension type of a timestamp.
pub(super) const TIMESTAMP: i8 = -1;

pub(crate) struct MsgpackDecoder {
    /// A body has any number of values.
    pub is_delimited: bool,
}

impl Decoder for MsgpackDecoder {
    fn decode<'a>(
        &self,
        body: &'a [u8],
        _: &DecodeOptions,
        limits: &mut Limits,
    ) -> Result<Option<Document<'a>>, String> {
        let mut converter = Converter {
            rest: body,
            json: String::new(),
            limits,
        };
        let mut ends = Vec::new();
        while !converter.rest.is_empty() || (ends.is_empty() && !self.is_delimited) {
            if !(ends.is_empty() || self.is_delimited) {
                return Err(invalid("more follows its first value"));
            }
            converter.value(1)?;
            ends.push(converter.json.len());
        }
        let json = converter.json;
        limits.spend(json.len())?;
        Ok(Some(match self.is_delimited {
            true => Document::sequence(json, ends),
            false => Document::new(json),
        }))
    }

    fn unwrapper(&self, _: bool, _: Option<FieldType>) -> Option<Unwrapper> {
        Some(unwrap_bytes)
    }
}

fn invalid(why: &str) -> String {
    format!("is not valid MessagePack ({why})")
}

fn truncated<E>(_: E) -> String {
    invalid("it ends too soon")
}

/// Walks lists and maps itself, because `rmpv`'s tree of them takes forty times their size.
struct Converter<'a> {
    rest: &'a [u8],
    json: String,
    limits: &'a Limits,
}

impl Converter<'_> {
    fn value(&mut self, depth: usize) -> Result<(), String> {
        let Some((is_map, count)) = self.container()? else {
            let scalar = self.scalar()?;
            self.json += &scalar;
            return Ok(());
        };
        self.limits.check_depth(depth)?;
        self.json.push(if is_map { '{' } else { '[' });
        for index in 0..count {
            self.json += if index > 0 { "," } else { "" };
            if is_map {
                if self.container()?.is_some() {
                    return Err("has a list or a map as a key".to_owned());
                }
                let key = self.scalar()?;
                // The space distinguishes this map from a binary value.
                self.json += if key == "\"base64\"" { " " } else { "" };
                self.json += &if key.starts_with('"') {
                    key
                } else {
                    quote(&key)
                };
                self.json.push(':');
            }
            self.value(depth + 1)?;
        }
        self.json.push(if is_map { '}' } else { ']' });
        Ok(())
    }

    /// Consumes the header of a map or a list, if one is next. Returns whether it is a map, and its
    /// length.
    fn container(&mut self) -> Result<Option<(bool, u32)>, String> {
        let (is_map, count, rest) = match *self.rest {
            [marker @ 0x80..=0x9f, ref rest @ ..] => (marker < 0x90, [0, 0, 0, marker & 0xf], rest),
            [marker @ (0xdc | 0xde), a, b, ref rest @ ..] => (marker == 0xde, [0, 0, a, b], rest),
            [marker @ (0xdd | 0xdf), a, b, c, d, ref rest @ ..] => {
                (marker == 0xdf, [a, b, c, d], rest)
            }
            [0xdc..=0xdf, ..] => return Err(truncated(())),
            [0xc1, ..] => return Err(invalid("it has the unused byte 0xc1")),
            _ => return Ok(None),
        };
        self.rest = rest;
        Ok(Some((is_map, u32::from_be_bytes(count))))
    }

    fn scalar(&mut self) -> Result<String, String> {
        let base64 = |bytes| quote(&Value::base64(bytes));
        Ok(match read_value_ref(&mut self.rest).map_err(truncated)? {
            ValueRef::Boolean(flag) => flag.to_string(),
            ValueRef::Integer(number) => number.to_string(),
            // Not widened to a double, which would print 0.1 with seventeen digits.
            ValueRef::F32(number) => float(number.is_finite(), format!("{number:?}")),
            ValueRef::F64(number) => float(number.is_finite(), format!("{number:?}")),
            ValueRef::String(text) => match text.into_str() {
                Some(text) => quote(text),
                None => return Err(invalid("a string is not UTF-8")),
            },
            ValueRef::Binary(bytes) => format!("{BYTES_PREFIX}{}}}", base64(bytes)),
            ValueRef::Ext(TIMESTAMP, bytes) => match timestamp(bytes) {
                Some(time) => format!("\"{time}Z\""),
                None => return Err(invalid("a timestamp is out of range")),
            },
            ValueRef::Ext(kind, bytes) => {
                format!("{{\"ext\":{kind},\"base64\":{}}}", base64(bytes))
            }
            ValueRef::Nil | ValueRef::Array(_) | ValueRef::Map(_) => "null".to_owned(),
        })
    }
}

fn float(is_finite: bool, text: String) -> String {
    if is_finite { text } else { quote(&text) }
}

/// Reads the timestamp extension, as a time in UTC.
fn timestamp(bytes: &[u8]) -> Option<DateTime> {
    let number = |bytes: &[u8]| bytes.iter().fold(0, |all, &it| all << 8 | u64::from(it));
    let (seconds, nanos) = match bytes.len() {
        4 => (number(bytes), 0),
        8 => (number(bytes) & ((1 << 34) - 1), number(bytes) >> 34),
        12 => (number(&bytes[4..]), number(&bytes[..4])),
        _ => return None,
    };
    let nanos = i64::try_from(nanos).ok().filter(|&it| it < 1_000_000_000)?;
    let since = SignedDuration::from_secs(seconds.cast_signed());
    let since = since.checked_add(SignedDuration::from_nanos(nanos))?;
    EPOCH.checked_add(since).ok()
}
