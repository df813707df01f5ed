//! Splits a stream into records of several lines.

use std::sync::Arc;

use arrow_array::builder::LargeBinaryBuilder;
use weir_core::{Messages, records::Field};
use weir_manifest::Size;

use super::{
    builder::{Defect, MessageBuilder},
    input::{Input, InputEnd},
    reader::{CHUNK_ROWS, MessageReader},
};

/// Whether a line is the first of a record.
pub type RecordStart = Arc<dyn Fn(&[u8]) -> bool + Send + Sync>;

pub struct MultilineReader {
    input: Input,
    is_start: RecordStart,
    skip_blank: bool,
    max_size: Size,
    /// The lines before the open record.
    lines_done: u64,
    /// Where the open record starts in the buffer. It stays there until it is complete.
    start: usize,
    /// Where its lines so far end, and how many they are.
    end: usize,
    lines: u64,
    /// No line feed is between `end` and this offset.
    searched: usize,
}

fn without_return(line: &[u8]) -> &[u8] {
    line.strip_suffix(b"\r").unwrap_or(line)
}

impl MultilineReader {
    /// The input starts after `lines_done` lines.
    pub fn new(
        input: Input,
        is_start: RecordStart,
        skip_blank: bool,
        max_size: Size,
        lines_done: u64,
    ) -> Self {
        Self {
            input,
            is_start,
            skip_blank,
            max_size,
            lines_done,
            start: 0,
            end: 0,
            lines: 0,
            searched: 0,
        }
    }

    /// Adds the buffered lines to the open record. Returns true if that is complete.
    fn extend(&mut self) -> Result<bool, String> {
        let buffer = &self.input.buffer;
        while let Some(at) = memchr::memchr(b'\n', &buffer[self.searched..]) {
            let line = without_return(&buffer[self.end..self.searched + at]);
            if self.lines > 0 && (self.is_start)(line) {
                return Ok(true);
            }
            self.check_size(self.end - self.start + line.len())?;
            self.searched += at + 1;
            (self.end, self.lines) = (self.searched, self.lines + 1);
        }
        self.searched = buffer.len();
        self.check_size(without_return(&buffer[self.end..]).len())?;
        let has_ended = self.input.end.is_some_and(|it| it != InputEnd::Unfinished);
        Ok(has_ended && self.lines > 0 && self.end == buffer.len())
    }

    fn check_size(&self, size: usize) -> Result<(), String> {
        match size <= self.max_size.0 {
            true => Ok(()),
            false => Err(format!(
                "the record at line {} is longer than `max_message_size` ({}); raise that, or check \
                 `multiline.start`",
                self.lines_done + 1,
                self.max_size
            )),
        }
    }

    fn take(&mut self, records: &mut MessageBuilder) {
        let text = &self.input.buffer[self.start..self.end - 1];
        let mut lines = Vec::from_iter(text.split(|&it| it == b'\n').map(without_return));
        let is_skipped = |it: &mut &[u8]| self.skip_blank && it.trim_ascii().is_empty();
        while lines.pop_if(is_skipped).is_some() {}
        let (body, transcoder) = (lines.join(&b'\n'), &self.input.transcoder);
        if let Some(original) = transcoder.original_if_invalid(&body) {
            let defect = Defect::Undecoded(transcoder.charset().name());
            records.push(&original, self.lines_done + 1, Some(defect));
        } else if !lines.is_empty() {
            records.push(&body, self.lines_done + 1, None);
        }
        self.lines_done += std::mem::take(&mut self.lines);
        self.start = self.end;
    }
}

impl MessageReader for MultilineReader {
    fn next(&mut self, fields: &[Field]) -> Result<Option<Messages>, String> {
        while !self.extend()? {
            if self.input.end.is_some() {
                return Ok(None);
            }
            self.input.buffer.drain(..self.start);
            self.end -= self.start;
            self.searched -= std::mem::take(&mut self.start);
            self.input.fill()?;
            self.input.end_last_line();
        }
        let mut records = MessageBuilder::new(LargeBinaryBuilder::new());
        for _ in 0..CHUNK_ROWS {
            self.take(&mut records);
            // The next call reports an error, after the earlier records.
            if self.extend() != Ok(true) {
                break;
            }
        }
        Ok(Some(records.finish(fields)))
    }

    fn lines_done(&self) -> Option<u64> {
        Some(self.lines_done)
    }
}
