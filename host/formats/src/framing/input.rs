//! Buffers a stream of bytes, converted to UTF-8.

use std::io::{self, Read};

use crate::charset::{Charset, Transcoder};

/// The size of one read.
pub const CHUNK_BYTES: usize = 256 << 10;

/// A stream that can tell how it ended.
pub trait ByteSource: Send {
    /// Blocks until it has some bytes. `is_mid_message` says that the caller holds part of a
    /// message.
    fn read(&mut self, into: &mut [u8], is_mid_message: bool) -> io::Result<Chunk>;
}

pub enum Chunk {
    /// This many bytes were read.
    Bytes(usize),
    End(InputEnd),
}

/// What the bytes after the last line break are.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum InputEnd {
    /// A complete last message.
    Complete,
    /// The start of a message that is still being written. It stays in the file.
    Unfinished,
    /// Like `Unfinished`, but the writer has paused for so long that a record of several lines is
    /// complete if its last line is.
    Idle,
    /// The start of a message whose rest will not come.
    Truncated,
}

/// A stream that nobody is still writing.
struct CompleteInput<R>(R);

impl<R: Read + Send> ByteSource for CompleteInput<R> {
    fn read(&mut self, into: &mut [u8], _: bool) -> io::Result<Chunk> {
        Ok(match self.0.read(into)? {
            0 => Chunk::End(InputEnd::Complete),
            count => Chunk::Bytes(count),
        })
    }
}

impl InputEnd {
    pub(crate) fn may_grow(self) -> bool {
        matches!(self, Self::Unfinished | Self::Idle)
    }
}

pub struct Input {
    source: Box<dyn ByteSource>,
    pub(crate) transcoder: Transcoder,
    /// Bytes that have been read and not yet consumed.
    pub(crate) buffer: Vec<u8>,
    pub(crate) end: Option<InputEnd>,
    chunk: Box<[u8]>,
}

impl Input {
    /// For a stream that is known to be complete. The default charset is UTF-8.
    pub fn open(
        file: io::Result<impl Read + Send + 'static>,
        charset: Option<Charset>,
    ) -> Result<Self, String> {
        let source = CompleteInput(file.map_err(unreadable)?);
        Ok(Self::new(Box::new(source), charset))
    }

    pub fn new(source: Box<dyn ByteSource>, charset: Option<Charset>) -> Self {
        Self {
            source,
            transcoder: Transcoder::new(charset.unwrap_or(Charset::UTF_8)),
            buffer: Vec::new(),
            end: None,
            chunk: vec![0; CHUNK_BYTES].into(),
        }
    }

    /// For a stream that starts after a line feed in the middle of a file, where no byte order mark
    /// can be.
    pub fn continuing(source: Box<dyn ByteSource>, charset: Charset) -> Self {
        Self {
            transcoder: Transcoder::without_bom(charset),
            ..Self::new(source, None)
        }
    }

    /// Appends what has arrived, so that a slow pipe's lines are not held back. Call it only when
    /// `buffer` holds no whole message.
    pub(crate) fn fill(&mut self) -> Result<(), String> {
        let chunk = loop {
            match self.source.read(&mut self.chunk, !self.buffer.is_empty()) {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                result => break result.map_err(unreadable)?,
            }
        };
        let count = match chunk {
            Chunk::Bytes(count) => count,
            Chunk::End(end) => {
                self.end = Some(end);
                0
            }
        };
        (self.transcoder).push(&self.chunk[..count], self.end.is_some(), &mut self.buffer);
        Ok(())
    }

    /// Adds the missing line break to a complete last line.
    pub(crate) fn end_last_line(&mut self) {
        if self.end == Some(InputEnd::Complete) && self.buffer.last().is_some_and(|&it| it != b'\n')
        {
            self.buffer.push(b'\n');
        }
    }
}

pub fn unreadable(error: io::Error) -> String {
    format!("it cannot be read: {error}")
}
