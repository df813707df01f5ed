//! Resumes a regular file after the last line that an earlier run settled.

use std::{
    collections::VecDeque,
    fs::File,
    io,
    ops::Range,
    os::unix::fs::FileExt,
    path::Path,
    sync::{Arc, Mutex},
};

use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use tokio_util::sync::CancellationToken;
use weir_core::{
    Closed, ConnectorError, Disposition, Messages, PositionStore, ReadOptions, SourceEvent,
    SourceReader, StoredPosition, blocking, lock, records::Field,
};
use weir_formats::framing::{ByteSource, CHUNK_BYTES, Chunk, InputEnd, unreadable};

use super::{
    config::FileSourceFormat,
    format::ReadFormat,
    reader::ThreadReader,
    regular_file::{BytesRead, RegularFile},
};
use crate::file::file_io::has_bytes_at;

pub(super) struct ResumableFile {
    /// Identifies the source in its checkpoint.
    identity: String,
    /// It is opened once, because another file could take its name while the step runs.
    file: Arc<File>,
    bytes_read: Arc<Mutex<BytesRead>>,
    format: ReadFormat,
}

/// The checkpoint's content. It is valid while the file's first `length` bytes have this hash.
#[derive(Clone, Serialize, Deserialize)]
struct FilePosition {
    line: u64,
    length: u64,
    sha256: String,
}

/// The last line that an earlier run settled.
#[derive(Default)]
struct ResumePoint {
    line: u64,
    /// That line's message as the earlier run read it, if the line may have grown since.
    message: Option<Messages>,
}

impl ResumableFile {
    pub fn new(path: &Path, format: ReadFormat, file: File) -> Self {
        let kind = match format.kind {
            FileSourceFormat::Whole => "whole-file",
            _ => "file",
        };
        Self {
            identity: format!("{kind}:{}", path.display()),
            file: Arc::new(file),
            bytes_read: Arc::default(),
            format,
        }
    }

    pub fn bytes(&self) -> RegularFile {
        RegularFile::new(self.file.clone(), Some(self.bytes_read.clone()))
    }

    /// `reader` must read [`Self::bytes`].
    pub async fn resume(
        self,
        reader: ThreadReader,
        options: &ReadOptions,
    ) -> Result<ResumedReader, ConnectorError> {
        let position = options.positions.open(&self.identity).await?;
        let bytes_read = self.bytes_read.clone();
        let mut resume_point = ResumePoint::default();
        if let Some(saved) = position.get() {
            let (is_whole, fields) = (self.is_whole(), options.fields.clone());
            let cancelled = CancellationToken::new();
            let _guard = cancelled.clone().drop_guard();
            let found = blocking(move || self.resume_point(&saved, &fields, &cancelled)).await?;
            match &found {
                None => {
                    let cause = "the file has changed since its checkpoint";
                    options.positions.start_over(cause)?;
                    tracing::info!("{cause}, and is read from its start");
                }
                Some(_) if is_whole => tracing::info!(
                    "the file has not changed since its checkpoint, and is passed over"
                ),
                Some(point) => tracing::info!("going on after line {}", point.line),
            }
            resume_point = found.unwrap_or_default();
        }
        Ok(ResumedReader {
            reader,
            position,
            positions: options.positions.clone(),
            bytes_read,
            resume_point,
            unsettled: VecDeque::new(),
        })
    }

    fn is_whole(&self) -> bool {
        self.format.kind == FileSourceFormat::Whole
    }

    /// `None` if `saved` is a position in other content.
    fn resume_point(
        &self,
        saved: &FilePosition,
        fields: &[Field],
        cancelled: &CancellationToken,
    ) -> Result<Option<ResumePoint>, String> {
        let prefix = || Prefix {
            file: self.file.clone(),
            unread: 0..saved.length,
            cancelled: cancelled.clone(),
        };
        let has_grown = self.file.metadata().map_err(unreadable)?.len() > saved.length;
        // A whole file that has grown is a new message.
        if (self.is_whole() && has_grown) || prefix().sha256().map_err(unreadable)? != saved.sha256
        {
            return Ok(None);
        }
        let (line, mut message) = (saved.line, None);
        let last_byte = saved.length.saturating_sub(1);
        if has_grown
            && !has_bytes_at(&self.file, last_byte, b"\n").map_err(unreadable)?
            && let Ok(Some(mut reader)) = self.format.clone().open(Box::new(prefix()))
        {
            // The prefix may end anywhere in a later line, so an error only ends the search.
            let mut chunks = std::iter::from_fn(|| reader.next(fields).ok()?);
            message = chunks.find_map(|it| message_at(&it, line));
        }
        Ok(Some(ResumePoint { line, message }))
    }
}

fn message_at(messages: &Messages, line: u64) -> Option<Messages> {
    let row = (messages.positions).binary_search_by_key(&line, |it| it.offset);
    row.ok().map(|row| messages.slice(row, 1))
}

/// The part of the file that had been read when its checkpoint was saved.
struct Prefix {
    file: Arc<File>,
    unread: Range<u64>,
    cancelled: CancellationToken,
}

impl Prefix {
    fn sha256(mut self) -> io::Result<String> {
        let (mut hash, mut buffer) = (Sha256::new(), vec![0; CHUNK_BYTES]);
        while let Chunk::Bytes(count) = self.read(&mut buffer, false)? {
            hash.update(&buffer[..count]);
        }
        Ok(format!("{:x}", hash.finalize()))
    }
}

impl ByteSource for Prefix {
    fn read(&mut self, into: &mut [u8], _: bool) -> io::Result<Chunk> {
        if self.cancelled.is_cancelled() {
            return Err(io::Error::other("the step has ended"));
        }
        let max = (self.unread.end - self.unread.start).min(into.len() as u64) as usize;
        let count = self.file.read_at(&mut into[..max], self.unread.start)?;
        self.unread.start += count as u64;
        Ok(match count {
            0 => Chunk::End(InputEnd::Complete),
            _ => Chunk::Bytes(count),
        })
    }
}

/// Skips the lines up to the resume point, and advances the position as later lines are settled.
pub(super) struct ResumedReader {
    reader: ThreadReader,
    position: StoredPosition<FilePosition>,
    positions: PositionStore,
    bytes_read: Arc<Mutex<BytesRead>>,
    resume_point: ResumePoint,
    /// Line numbers.
    unsettled: VecDeque<u64>,
}

#[async_trait]
impl SourceReader for ResumedReader {
    async fn read(&mut self, max: usize) -> Result<SourceEvent, ConnectorError> {
        while let SourceEvent::Messages(mut messages) = self.reader.read(max).await? {
            let line = self.resume_point.line;
            let mut skipped = (messages.positions).partition_point(|it| it.offset <= line);
            if let Some(then) = &self.resume_point.message
                && let Some(now) = message_at(&messages, line)
                && (&now.records, &now.defects) != (&then.records, &then.defects)
            {
                let cause = format!("line {line} was cut short when an earlier run read it");
                self.positions.start_over(&cause)?;
                tracing::warn!("{cause}, and is now delivered whole");
                skipped -= 1;
            }
            if skipped > 0 {
                messages = messages.slice(skipped, messages.count() - skipped);
            }
            if messages.count() > 0 {
                (self.unsettled).extend(messages.positions.iter().map(|it| it.offset));
                return Ok(SourceEvent::Messages(messages));
            }
        }
        Ok(SourceEvent::End)
    }

    async fn settle(&mut self, count: usize, _: Disposition) -> Result<(), ConnectorError> {
        if let Some(line) = self.unsettled.drain(..count).next_back() {
            let BytesRead { length, hash } = lock(&self.bytes_read).clone();
            self.position.set(FilePosition {
                line,
                length,
                sha256: format!("{:x}", hash.finalize()),
            });
        }
        Ok(())
    }

    async fn close(self: Box<Self>) -> Result<Closed, ConnectorError> {
        Box::new(self.reader).close().await
    }
}
