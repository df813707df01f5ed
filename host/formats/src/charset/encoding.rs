//! The charsets that a manifest can name.

use std::borrow::Cow;

use encoding_rs::{Encoding, ISO_2022_JP, UTF_8, UTF_16BE, UTF_16LE, mem::decode_latin1};
use weir_manifest::{Key, Problem};

// The Encoding Standard, and so `encoding_rs`, treats all these labels as windows-1252.
const ASCII_LABELS: [&str; 3] = ["ascii", "usascii", "ansix341968"];
const LATIN1_LABELS: [&str; 8] = [
    "iso88591",
    "iso885911987",
    "latin1",
    "l1",
    "cp819",
    "ibm819",
    "isoir100",
    "csisolatin1",
];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Charset {
    Ascii,
    Latin1,
    Other(&'static Encoding),
}

impl Charset {
    pub const UTF_8: Self = Self::Other(UTF_8);

    pub fn named(label: &str, key: &Key) -> Result<Self, Problem> {
        let plain = (label.to_lowercase()).replace(|c: char| !c.is_alphanumeric(), "");
        if ASCII_LABELS.contains(&plain.as_str()) {
            return Ok(Self::Ascii);
        }
        if LATIN1_LABELS.contains(&plain.as_str()) {
            return Ok(Self::Latin1);
        }
        match Encoding::for_label_no_replacement(label.as_bytes()) {
            Some(encoding) => Ok(Self::Other(encoding)),
            None => Err(key
                .problem("unknown charset")
                .fix("use a name such as `utf-16le`, `iso-8859-1`, `windows-1252` or `shift_jis`")),
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Ascii => "US-ASCII",
            Self::Latin1 => "ISO-8859-1",
            Self::Other(encoding) => encoding.name(),
        }
    }

    /// Decodes `bytes`. A byte order mark overrides this charset. The error names the charset in
    /// which the bytes are invalid.
    pub fn text(self, bytes: &[u8]) -> Result<Cow<'_, str>, &'static str> {
        let (charset, bytes) = self.strip_bom(bytes);
        let text = match charset {
            Self::Ascii if !bytes.is_ascii() => None,
            Self::Ascii | Self::Latin1 => Some(decode_latin1(bytes)),
            Self::Other(it) => it.decode_without_bom_handling_and_without_replacement(bytes),
        };
        text.ok_or(charset.name())
    }

    /// The bytes of a line feed, which are aligned to their own length. `None` if decoding cannot start
    /// after one, because it depends on earlier lines.
    pub fn line_feed(self) -> Option<&'static [u8]> {
        match self {
            Self::Other(it) if it == UTF_16LE => Some(b"\n\0"),
            Self::Other(it) if it == UTF_16BE => Some(b"\0\n"),
            Self::Other(it) if it == ISO_2022_JP => None,
            _ => Some(b"\n"),
        }
    }

    /// Returns the charset of the byte order mark, or else this one, and the bytes after the mark.
    pub fn strip_bom(self, bytes: &[u8]) -> (Self, &[u8]) {
        match Encoding::for_bom(bytes) {
            Some((encoding, length)) => (Self::Other(encoding), &bytes[length..]),
            None => (self, bytes),
        }
    }
}
