//! Recognises a file's content under any name or inode, from both ends of what has been read of it.

use std::io;

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::{config::FileSourceFormat as Format, content::Content, digest::add_blocks};

/// How many bytes are hashed at each end. Checkpoints depend on it.
pub(super) const WINDOW: u64 = 16 << 10;

/// Hashes of the first `length` bytes of some content.
#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "(u64, u32, u64, u64)", into = "(u64, u32, u64, u64)")]
pub(super) struct Fingerprint {
    pub length: u64,
    first_line: u32,
    head: u64,
    tail: u64,
}

impl From<(u64, u32, u64, u64)> for Fingerprint {
    fn from((length, first_line, head, tail): (u64, u32, u64, u64)) -> Self {
        Self {
            length,
            first_line,
            head,
            tail,
        }
    }
}

impl From<Fingerprint> for (u64, u32, u64, u64) {
    fn from(it: Fingerprint) -> Self {
        (it.length, it.first_line, it.head, it.tail)
    }
}

impl Fingerprint {
    /// Returns the sample that this was made of, if `content` starts with the same bytes.
    pub fn find_in(&self, content: &Content, format: Format) -> io::Result<Option<Sample>> {
        if self.length == 0 {
            return Sample::read(content, 0, format).map(Some);
        }
        // This spares unpacking most other archives to their end.
        if xxh3_64(&content.bytes(0, self.length.min(WINDOW))?) != self.head {
            return Ok(None);
        }
        let sample = Sample::read(content, self.length, format)?;
        Ok((sample.fingerprint() == *self).then_some(sample))
    }

    /// Whether `shorter` could be of the start of the same content.
    pub fn could_start_with(&self, shorter: &Self) -> bool {
        match shorter.length {
            length if length >= self.length => false,
            WINDOW.. => shorter.head == self.head,
            _ => shorter.first_line == self.first_line,
        }
    }
}

/// The bytes at both ends of the first `length` bytes of some content.
pub(super) struct Sample {
    pub length: u64,
    pub head: Vec<u8>,
    pub tail: Vec<u8>,
    /// Of all the bytes. It is kept up once it is set.
    pub digest: Option<u64>,
    /// The most that `tail` holds.
    window: u64,
}

impl Sample {
    /// It is shorter than `length` if the content is.
    pub fn read(content: &Content, length: u64, format: Format) -> io::Result<Self> {
        // Any change makes a whole file a new message.
        let window = match format {
            Format::Whole => u64::MAX,
            _ => WINDOW,
        };
        let from = length.saturating_sub(window);
        let tail = content.bytes(from, length - from)?;
        let head = match from {
            0 => tail[..tail.len().min(WINDOW as usize)].to_vec(),
            _ => content.bytes(0, WINDOW)?,
        };
        Ok(Self {
            length: from + tail.len() as u64,
            head,
            tail,
            digest: None,
            window,
        })
    }

    /// Adds the part of `bytes`, which are at `offset`, that lies beyond the sample.
    pub fn extend(&mut self, offset: u64, bytes: &[u8]) {
        let known = self.length.checked_sub(offset);
        let Some(bytes) = known.and_then(|it| bytes.get(it as usize..)) else {
            return;
        };
        self.digest = self.digest.map(|digest| {
            let open = (self.length % WINDOW) as usize;
            let (first, rest) = bytes.split_at(bytes.len().min(WINDOW as usize - open));
            let block = [&self.tail[self.tail.len().saturating_sub(open)..], first].concat();
            add_blocks(add_blocks(digest, &block), rest)
        });
        let excess = |length: usize| (length as u64).saturating_sub(self.window) as usize;
        let room = WINDOW as usize - self.head.len();
        (self.head).extend_from_slice(&bytes[..room.min(bytes.len())]);
        self.tail.extend_from_slice(&bytes[excess(bytes.len())..]);
        self.tail.drain(..excess(self.tail.len()));
        self.length += bytes.len() as u64;
    }

    pub fn fingerprint(&self) -> Fingerprint {
        let first_line = self.head.split(|&it| it == b'\n').next();
        Fingerprint {
            length: self.length,
            first_line: xxh3_64(first_line.unwrap_or_default()) as u32,
            head: xxh3_64(&self.head),
            tail: xxh3_64(&self.tail),
        }
    }
}
