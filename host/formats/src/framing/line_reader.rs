//! Splits a stream into lines.

use arrow_array::builder::LargeBinaryBuilder;
use weir_core::{Messages, records::Field};
use weir_manifest::Size;

use super::{
    builder::{Defect, MessageBuilder},
    input::{Input, InputEnd},
    reader::{CHUNK_ROWS, MessageReader, too_long},
};

pub struct LineReader {
    input: Input,
    skip_blank: bool,
    max_size: Size,
    /// The number of the line at the start of the buffer.
    line: u64,
}

impl LineReader {
    pub fn new(input: Input, skip_blank: bool, max_size: Size) -> Self {
        Self {
            input,
            skip_blank,
            max_size,
            line: 1,
        }
    }

    /// For an input that starts after this many lines.
    pub fn after(self, lines: u64) -> Self {
        let line = lines + 1;
        Self { line, ..self }
    }

    /// Returns false at the end of the input.
    fn wait_for_line(&mut self) -> Result<bool, String> {
        let mut searched = 0;
        while memchr::memchr(b'\n', &self.input.buffer[searched..]).is_none() {
            searched = self.input.buffer.len();
            if searched > self.max_size.0 + "\r".len() {
                return Err(too_long(self.line, self.max_size));
            }
            if self.input.end.is_some() {
                return Ok(false);
            }
            self.input.fill()?;
            if let Some(end) = self.input.end {
                if self.line == 1 && !end.may_grow() {
                    self.split_at_carriage_returns();
                }
                self.input.end_last_line();
                searched = 0;
            }
        }
        Ok(true)
    }

    /// For a file without line feeds, as classic Mac OS programs write it.
    fn split_at_carriage_returns(&mut self) {
        let returns = self.input.buffer.iter_mut().filter(|it| **it == b'\r');
        returns.for_each(|it| *it = b'\n');
    }

    /// Handles a partial line at the end of the input.
    fn remainder(&mut self, fields: &[Field]) -> Option<Messages> {
        let remainder = std::mem::take(&mut self.input.buffer);
        match self.input.end {
            _ if remainder.is_empty() => None,
            Some(InputEnd::Truncated) => Some(MessageBuilder::one(
                &remainder,
                self.line,
                Some(Defect::Truncated),
                fields,
            )),
            _ => None,
        }
    }
}

impl MessageReader for LineReader {
    fn next(&mut self, fields: &[Field]) -> Result<Option<Messages>, String> {
        if !self.wait_for_line()? {
            return Ok(self.remainder(fields));
        }
        let Input {
            buffer, transcoder, ..
        } = &mut self.input;
        let mut lines = MessageBuilder::new(LargeBinaryBuilder::with_capacity(1024, buffer.len()));
        let mut start = 0;
        for end in memchr::memchr_iter(b'\n', buffer).take(CHUNK_ROWS) {
            let line = &buffer[start..end];
            let line = line.strip_suffix(b"\r").unwrap_or(line);
            if line.len() > self.max_size.0 {
                // Return the earlier lines first. The next call reports the error.
                match start {
                    0 => return Err(too_long(self.line, self.max_size)),
                    _ => break,
                }
            }
            if let Some(original) = transcoder.original_if_invalid(line) {
                let defect = Defect::Undecoded(transcoder.charset().name());
                lines.push(&original, self.line, Some(defect));
            } else if !(self.skip_blank && line.iter().all(u8::is_ascii_whitespace)) {
                lines.push(line, self.line, None);
            }
            self.line += 1;
            start = end + 1;
        }
        buffer.drain(..start);
        Ok(Some(lines.finish(fields)))
    }

    fn lines_done(&self) -> Option<u64> {
        Some(self.line - 1)
    }
}
