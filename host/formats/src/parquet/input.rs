//! Serves the library's many small reads from a few large ones, each of which may be a request.

use std::{
    collections::VecDeque,
    fs::File,
    io::{self, Read},
    ops::Range,
    os::unix::fs::FileExt,
    sync::{Arc, Mutex},
};

use bytes::Bytes;
use parquet::{
    errors::Result,
    file::reader::{ChunkReader, Length},
};
use weir_core::lock;

const READ_AHEAD: u64 = 1 << 20;

/// Each column is read at a place of its own, so this many can take turns without a second read.
const CACHED_RANGES: usize = 64;

/// The bytes of a file or an object.
pub trait ReadAt: Send + 'static {
    /// Blocks for the whole of `range`, which is not empty and lies within the size.
    fn read_range(&mut self, range: Range<u64>) -> io::Result<Bytes>;
}

impl ReadAt for File {
    fn read_range(&mut self, range: Range<u64>) -> io::Result<Bytes> {
        let mut bytes = vec![0; (range.end - range.start) as usize];
        self.read_exact_at(&mut bytes, range.start)?;
        Ok(bytes.into())
    }
}

impl ReadAt for Bytes {
    fn read_range(&mut self, range: Range<u64>) -> io::Result<Bytes> {
        let is_within = range.end <= self.len() as u64;
        let bytes = is_within.then(|| self.slice(range.start as usize..range.end as usize));
        bytes.ok_or(io::ErrorKind::UnexpectedEof.into())
    }
}

#[derive(Clone)]
pub(super) struct Input {
    size: u64,
    cache: Arc<Mutex<Cache>>,
}

struct Cache {
    source: Box<dyn ReadAt>,
    /// Each with its offset, the oldest first.
    ranges: VecDeque<(u64, Bytes)>,
}

impl Input {
    pub fn new(source: impl ReadAt, size: u64) -> Self {
        let (source, ranges) = (Box::new(source), VecDeque::new());
        let cache = Arc::new(Mutex::new(Cache { source, ranges }));
        Self { size, cache }
    }

    /// The last bytes. One read takes most footers, and all of a small file.
    pub fn tail(&self, length: u64) -> io::Result<Bytes> {
        let fetched = length.max(READ_AHEAD).min(self.size);
        let bytes = self.at_least(self.size - fetched, fetched)?;
        Ok(bytes.slice(fetched.saturating_sub(length) as usize..))
    }

    fn at_least(&self, start: u64, length: u64) -> io::Result<Bytes> {
        let end = start.checked_add(length).filter(|it| *it <= self.size);
        let end = end.ok_or(io::ErrorKind::UnexpectedEof)?;
        if length == 0 {
            return Ok(Bytes::new());
        }
        let mut cache = lock(&self.cache);
        let covers = |(at, bytes): &&(u64, Bytes)| *at <= start && end <= at + bytes.len() as u64;
        if let Some((at, bytes)) = cache.ranges.iter().find(covers) {
            return Ok(bytes.slice((start - at) as usize..));
        }
        let bytes = (cache.source).read_range(start..self.size.min(end + READ_AHEAD))?;
        if cache.ranges.len() == CACHED_RANGES {
            cache.ranges.pop_front();
        }
        // A page may be very large, and is not read twice, so only what follows it is kept.
        cache.ranges.push_back(match length > READ_AHEAD {
            true => (end, Bytes::copy_from_slice(&bytes[length as usize..])),
            false => (start, bytes.clone()),
        });
        Ok(bytes)
    }
}

impl Length for Input {
    fn len(&self) -> u64 {
        self.size
    }
}

impl ChunkReader for Input {
    type T = Cursor;

    fn get_read(&self, start: u64) -> Result<Cursor> {
        let (input, ahead) = (self.clone(), Bytes::new());
        Ok(Cursor {
            input,
            offset: start,
            ahead,
        })
    }

    fn get_bytes(&self, start: u64, length: usize) -> Result<Bytes> {
        Ok(self.at_least(start, length as u64)?.slice(..length))
    }
}

pub(super) struct Cursor {
    input: Input,
    offset: u64,
    ahead: Bytes,
}

impl Read for Cursor {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        if self.ahead.is_empty() && self.offset < self.input.size {
            self.ahead = self.input.at_least(self.offset, 1)?;
        }
        let count = into.len().min(self.ahead.len());
        into[..count].copy_from_slice(&self.ahead.split_to(count));
        self.offset += count as u64;
        Ok(count)
    }
}
