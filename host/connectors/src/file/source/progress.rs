//! Watches the bytes that a reader takes, so that its line numbers can be turned into byte offsets in any
//! charset.

use std::{
    collections::VecDeque,
    io,
    sync::{Arc, Mutex},
};

use weir_core::lock;
use weir_formats::framing::{ByteSource, Chunk, InputEnd};

use super::{fingerprint::Sample, position::Mark};

/// Bounds memory in a file that has many lines and no place to resume.
const MAX_LINE_ENDS: usize = 1 << 20;

pub(super) struct Progress {
    pub sample: Sample,
    pub offset: u64,
    pub end: Option<InputEnd>,
    /// `None` if lines are not tracked.
    line_feed: Option<&'static [u8]>,
    /// The offsets at which the lines after `lines` end.
    line_ends: VecDeque<u64>,
    lines: u64,
    last_byte: u8,
}

impl Progress {
    pub fn new(sample: Sample, start: Mark, line_feed: Option<&'static [u8]>) -> Self {
        Self {
            sample,
            offset: start.0,
            end: None,
            line_feed,
            line_ends: VecDeque::new(),
            lines: start.1,
            last_byte: 0,
        }
    }

    /// The mark after this many lines, if that is a new one and its last line has ended.
    pub fn mark(&mut self, lines: u64) -> Option<Mark> {
        let count = lines.checked_sub(self.lines)? as usize;
        let offset = *self.line_ends.get(count.checked_sub(1)?)?;
        self.forget(count);
        Some(Mark(offset, lines))
    }

    fn forget(&mut self, count: usize) {
        self.line_ends.drain(..count);
        self.lines += count as u64;
    }

    fn add(&mut self, bytes: &[u8]) {
        self.forget(self.line_ends.len().saturating_sub(MAX_LINE_ENDS));
        let (offset, last_byte) = (self.offset, self.last_byte);
        let end = |at: usize| offset + at as u64 + 1;
        match self.line_feed {
            Some(&[only]) => (self.line_ends).extend(memchr::memchr_iter(only, bytes).map(end)),
            Some(&[first, second]) => {
                let before = |at: usize| at.checked_sub(1).map_or(last_byte, |it| bytes[it]);
                let ends = (0..bytes.len())
                    .filter(|&at| end(at) % 2 == 0 && (before(at), bytes[at]) == (first, second));
                self.line_ends.extend(ends.map(end));
            }
            _ => {}
        }
        self.sample.extend(offset, bytes);
        self.offset += bytes.len() as u64;
        self.last_byte = bytes.last().copied().unwrap_or(last_byte);
    }
}

pub(super) type SharedProgress = Arc<Mutex<Progress>>;

pub(super) struct Watched(pub Box<dyn ByteSource>, pub SharedProgress);

impl ByteSource for Watched {
    fn read(&mut self, into: &mut [u8], is_mid_message: bool) -> io::Result<Chunk> {
        let chunk = self.0.read(into, is_mid_message)?;
        match chunk {
            Chunk::Bytes(count) => lock(&self.1).add(&into[..count]),
            Chunk::End(end) => lock(&self.1).end = Some(end),
        }
        Ok(chunk)
    }
}
