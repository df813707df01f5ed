//! Validates and skips the JSON values of one document in a batch.
//!
//! Each method takes the offset where something starts, and returns the offset after it. `None`
//! means that the JSON is invalid, or nested more deeply than is worth following here.

use std::cell::Cell;

use super::special::SpecialByteBitmap;

/// Keeps the recursion shallow.
const MAX_DEPTH: usize = 32;

pub(super) struct Syntax<'a> {
    /// The batch's text, up to the end of the document.
    pub bytes: &'a [u8],
    special: &'a SpecialByteBitmap,
    /// How many escapes the skipped strings have had.
    pub escapes: Cell<usize>,
}

impl<'a> Syntax<'a> {
    pub fn new(bytes: &'a [u8], special: &'a SpecialByteBitmap) -> Self {
        let escapes = Cell::new(0);
        Self {
            bytes,
            special,
            escapes,
        }
    }

    #[inline]
    pub fn byte(&self, at: usize) -> Option<u8> {
        self.bytes.get(at).copied()
    }

    #[inline]
    pub fn space(&self, mut at: usize) -> usize {
        while let Some(byte @ ..=b' ') = self.byte(at)
            && matches!(byte, b' ' | b'\t' | b'\n' | b'\r')
        {
            at += 1;
        }
        at
    }

    /// Skips `mark`, and the white space on both sides of it.
    #[inline]
    pub fn punctuation(&self, at: usize, mark: u8) -> Option<usize> {
        let at = self.space(at);
        (self.byte(at)? == mark).then(|| self.space(at + 1))
    }

    #[inline(always)]
    pub fn value(&self, at: usize, depth: usize) -> Option<usize> {
        match self.byte(at)? {
            b'"' => self.string(at),
            b'0'..=b'9' => self.unsigned(at),
            b'-' => self.unsigned(at + 1),
            b'{' | b'[' => self.container(at, depth + 1),
            b't' => self.word(at, b"true"),
            b'f' => self.word(at, b"false"),
            _ => self.word(at, b"null"),
        }
    }

    #[inline(always)]
    pub fn string(&self, at: usize) -> Option<usize> {
        if self.byte(at)? != b'"' {
            return None;
        }
        let mut at = at + 1;
        loop {
            at = self.special.next(at);
            match self.byte(at)? {
                b'"' => return Some(at + 1),
                b'\\' => at = self.escape(at)?,
                _ => return None,
            }
        }
    }

    fn escape(&self, at: usize) -> Option<usize> {
        self.escapes.set(self.escapes.get() + 1);
        match self.byte(at + 1)? {
            b'"' | b'\\' | b'/' | b'b' | b'f' | b'n' | b'r' | b't' => Some(at + 2),
            b'u' => {
                let digits = self.bytes.get(at + 2..at + 6)?;
                digits.iter().all(u8::is_ascii_hexdigit).then_some(at + 6)
            }
            _ => None,
        }
    }

    #[inline(always)]
    fn unsigned(&self, at: usize) -> Option<usize> {
        let mut at = match self.byte(at)? {
            b'0' => at + 1,
            _ => self.digits(at)?,
        };
        if self.byte(at) == Some(b'.') {
            at = self.digits(at + 1)?;
        }
        if let Some(b'e' | b'E') = self.byte(at) {
            let is_signed = matches!(self.byte(at + 1), Some(b'+' | b'-'));
            at = self.digits(at + 1 + usize::from(is_signed))?;
        }
        Some(at)
    }

    /// At least one.
    #[inline(always)]
    fn digits(&self, at: usize) -> Option<usize> {
        let mut end = at;
        while let Some(&word) = self.bytes.get(end..)?.first_chunk() {
            let count = leading_digits(word);
            end += count;
            if count < word.len() {
                return (end > at).then_some(end);
            }
        }
        end += self.bytes[end..]
            .iter()
            .take_while(|it| it.is_ascii_digit())
            .count();
        (end > at).then_some(end)
    }

    #[inline]
    fn word<const N: usize>(&self, at: usize, word: &[u8; N]) -> Option<usize> {
        (self.bytes.get(at..at + N)? == word).then_some(at + N)
    }

    fn container(&self, at: usize, depth: usize) -> Option<usize> {
        if depth > MAX_DEPTH {
            return None;
        }
        let is_object = self.byte(at)? == b'{';
        let close = if is_object { b'}' } else { b']' };
        let mut at = self.space(at + 1);
        if self.byte(at)? == close {
            return Some(at + 1);
        }
        loop {
            if is_object {
                at = self.punctuation(self.string(at)?, b':')?;
            }
            at = self.space(self.value(at, depth)?);
            match self.byte(at)? {
                b',' => at = self.space(at + 1),
                byte => return (byte == close).then_some(at + 1),
            }
        }
    }
}

/// Counts the digits that eight bytes start with, without a branch for each.
#[inline(always)]
fn leading_digits(bytes: [u8; 8]) -> usize {
    const EACH: u64 = u64::from_le_bytes([1; 8]);
    // A digit becomes 0 to 9, and stays below 128 when 118 is added. A carry affects only later bytes.
    let values = u64::from_le_bytes(bytes) ^ (EACH * u64::from(b'0'));
    let others = (values | values.wrapping_add(EACH * 118)) & (EACH * 128);
    others.trailing_zeros() as usize / 8
}
