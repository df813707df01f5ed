//! What a file holds: its bytes after decompression, without the hole that truncation can leave.
//! Every offset of the source counts these bytes.

use std::{
    fs::File,
    io::{self, BufRead, BufReader, Read},
    os::unix::fs::FileExt,
    sync::Arc,
};

use rustix::fs::{SeekFrom, seek};
use tokio_util::sync::CancellationToken;
use weir_formats::framing::{ByteSource, Chunk, InputEnd};

use super::format::ReadFormat;
use crate::common::compression::{Compression, decompress, detect};

#[derive(Clone)]
pub(super) struct Content {
    pub file: Arc<File>,
    compression: Compression,
    /// How many NUL bytes precede the content. A writer without `O_APPEND` leaves them when its file is
    /// truncated.
    pub hole: u64,
    /// Ends a long read once the step has ended.
    cancelled: CancellationToken,
}

impl Content {
    pub fn new(
        file: Arc<File>,
        format: &ReadFormat,
        cancelled: &CancellationToken,
    ) -> io::Result<Self> {
        let mut content = Self {
            file,
            compression: Compression::None,
            hole: 0,
            cancelled: cancelled.clone(),
        };
        content.compression = detect(&content.bytes(0, 4)?, format.compression);
        if format.skips_holes {
            let unit = format.charset.and_then(|it| it.line_feed());
            let unit = unit.map_or(1, <[u8]>::len) as u64;
            content.hole = content.measure_hole()? / unit * unit;
        }
        Ok(content)
    }

    fn measure_hole(&self) -> io::Result<u64> {
        let mut hole = match self.is_packed() {
            true => 0,
            false => seek(&*self.file, SeekFrom::Data(0)).unwrap_or(0),
        };
        let mut reader = BufReader::new(self.reader(hole)?);
        loop {
            let bytes = reader.fill_buf()?;
            match bytes.iter().take_while(|it| **it == 0).count() {
                0 => return Ok(hole),
                count => {
                    hole += count as u64;
                    reader.consume(count);
                }
            }
        }
    }

    pub fn is_packed(&self) -> bool {
        self.compression != Compression::None
    }

    pub fn reader(&self, offset: u64) -> io::Result<Box<dyn Read + Send>> {
        let (content, offset) = (self.clone(), self.hole.saturating_add(offset));
        if !self.is_packed() {
            return Ok(Box::new(Raw { content, offset }));
        }
        let mut reader = decompress(Raw { content, offset: 0 }, Some(self.compression))?;
        io::copy(&mut reader.by_ref().take(offset), &mut io::sink())?;
        Ok(reader)
    }

    /// Returns fewer bytes if the content ends before.
    pub fn bytes(&self, offset: u64, count: u64) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::with_capacity(count.min(1 << 16) as usize);
        self.reader(offset)?.take(count).read_to_end(&mut bytes)?;
        Ok(bytes)
    }

    pub fn length(&self) -> io::Result<u64> {
        match self.is_packed() {
            true => io::copy(&mut self.reader(0)?, &mut io::sink()),
            false => Ok(self.file.metadata()?.len().saturating_sub(self.hole)),
        }
    }

    /// The bytes from `from` up to `to`, followed by `end`.
    pub fn range(&self, from: u64, to: u64, end: InputEnd) -> io::Result<Box<dyn ByteSource>> {
        let reader = self.reader(from)?.take(to.saturating_sub(from));
        Ok(Box::new(Range(reader, end)))
    }
}

/// The file's own bytes from an offset.
struct Raw {
    content: Content,
    offset: u64,
}

impl Read for Raw {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        if self.content.cancelled.is_cancelled() {
            return Err(io::Error::other("the step has ended"));
        }
        let count = self.content.file.read_at(into, self.offset)?;
        self.offset += count as u64;
        Ok(count)
    }
}

struct Range<R>(R, InputEnd);

impl<R: Read + Send> ByteSource for Range<R> {
    fn read(&mut self, into: &mut [u8], _: bool) -> io::Result<Chunk> {
        Ok(match self.0.read(into)? {
            0 => Chunk::End(self.1),
            count => Chunk::Bytes(count),
        })
    }
}
