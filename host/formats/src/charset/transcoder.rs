//! Converts a stream of bytes to UTF-8.

use encoding_rs::{
    Decoder, DecoderResult, Encoding, UTF_8, UTF_16BE, UTF_16LE, mem::decode_latin1,
};

use super::encoding::Charset;

/// An invalid input byte is written as this marker and its two nibbles. UTF-8 never contains it.
const INVALID: u8 = 0xff;

/// The longest invalid sequence, including what a decoder reads past it.
const MAX_INVALID_BYTES: usize = 8;

/// The streaming form of [`Charset::text`]. An invalid byte is escaped as invalid UTF-8, so that
/// only its own line fails.
pub(crate) struct Transcoder {
    charset: Charset,
    /// The first bytes, while they could still be a byte order mark.
    start: Option<Vec<u8>>,
    decoder: Option<Decoder>,
    /// The last bytes that `decoder` has read.
    recent: Vec<u8>,
}

impl Transcoder {
    pub fn new(charset: Charset) -> Self {
        Self {
            charset,
            start: Some(Vec::new()),
            decoder: None,
            recent: Vec::new(),
        }
    }

    pub fn without_bom(charset: Charset) -> Self {
        Self {
            start: None,
            ..Self::new(charset)
        }
    }

    pub fn charset(&self) -> Charset {
        self.charset
    }

    pub fn push(&mut self, bytes: &[u8], is_last: bool, out: &mut Vec<u8>) {
        let Some(mut start) = self.start.take() else {
            return self.convert(bytes, is_last, out);
        };
        start.extend_from_slice(bytes);
        if !is_last && matches!(start[..], [] | [0xef | 0xfe | 0xff] | [0xef, 0xbb]) {
            self.start = Some(start);
            return;
        }
        let rest;
        (self.charset, rest) = self.charset.strip_bom(&start);
        self.convert(rest, is_last, out);
    }

    /// Recovers the input bytes of a part of the output, if it has escaped bytes. Always `None` for
    /// UTF-8 input, which is passed through unchecked.
    #[inline]
    pub fn original_if_invalid(&self, output: &[u8]) -> Option<Vec<u8>> {
        (self.charset != Charset::UTF_8 && memchr::memchr(INVALID, output).is_some())
            .then(|| self.original(output))
    }

    fn original(&self, output: &[u8]) -> Vec<u8> {
        let mut original = Vec::new();
        for (index, piece) in output.split(|&it| it == INVALID).enumerate() {
            let text = match piece {
                [high, low, text @ ..] if index > 0 => {
                    original.push((high << 4) | (low & 0x0f));
                    text
                }
                text => text,
            };
            encode(
                self.charset,
                str::from_utf8(text).unwrap_or_default(),
                &mut original,
            );
        }
        original
    }

    fn convert(&mut self, bytes: &[u8], is_last: bool, out: &mut Vec<u8>) {
        match self.charset {
            Charset::Ascii => bytes.iter().for_each(|&byte| match byte.is_ascii() {
                true => out.push(byte),
                false => out.extend(invalid(byte)),
            }),
            Charset::Latin1 => out.extend_from_slice(decode_latin1(bytes).as_bytes()),
            Charset::Other(encoding) if encoding == UTF_8 => out.extend_from_slice(bytes),
            Charset::Other(encoding) => self.decode(encoding, bytes, is_last, out),
        }
    }

    fn decode(&mut self, from: &'static Encoding, bytes: &[u8], is_last: bool, out: &mut Vec<u8>) {
        let decoder = (self.decoder).get_or_insert_with(|| from.new_decoder_without_bom_handling());
        let (input, mut text) = (&mut self.recent, [0; 4096]);
        let mut at = input.len();
        input.extend_from_slice(bytes);
        loop {
            let (result, read, written) =
                decoder.decode_to_utf8_without_replacement(&input[at..], &mut text, is_last);
            at += read;
            out.extend_from_slice(&text[..written]);
            match result {
                DecoderResult::InputEmpty => break,
                DecoderResult::OutputFull => {}
                DecoderResult::Malformed(length, after) => {
                    let end = at.saturating_sub(after.into());
                    let malformed = &input[end.saturating_sub(length.into())..end];
                    out.extend(malformed.iter().flat_map(|&it| invalid(it)));
                }
            }
        }
        input.drain(..at.saturating_sub(MAX_INVALID_BYTES));
    }
}

fn invalid(byte: u8) -> [u8; 3] {
    [INVALID, 0x80 | (byte >> 4), 0x80 | (byte & 0x0f)]
}

fn encode(charset: Charset, text: &str, out: &mut Vec<u8>) {
    let units = text.encode_utf16();
    match charset {
        Charset::Ascii | Charset::Latin1 => out.extend(units.map(|it| it as u8)),
        Charset::Other(it) if it == UTF_16LE => out.extend(units.flat_map(u16::to_le_bytes)),
        Charset::Other(it) if it == UTF_16BE => out.extend(units.flat_map(u16::to_be_bytes)),
        Charset::Other(it) => out.extend_from_slice(&it.encode(text).0),
    }
}
