//! Reads a regular file, which other programs may be writing at the same time.

use std::{fs::File, io, os::unix::fs::FileExt, sync::Arc, thread::sleep, time::Duration};

use weir_formats::framing::{ByteSource, Chunk, InputEnd};

use super::{content::Content, fingerprint::Sample, writers::has_writer};
use crate::file::file_io::{age, has_bytes_at};

/// A file that nobody is expected to write to is complete once it is unchanged for this long.
pub(super) const QUIET_PERIOD: Duration = Duration::from_secs(1);

pub(super) const REWRITTEN: &str =
    "another program has emptied or rewritten it meanwhile; run the step again";

/// How many of the last bytes read are compared again, to detect that the file was rewritten.
const OVERLAP_BYTES: usize = 4096;

/// What becomes of a partial message at the end of the file.
#[derive(Clone, Copy)]
pub(super) enum Ending {
    /// The file is read once, so the reader waits a moment for the rest.
    Wait { has_checkpoint: bool },
    /// A later poll can read it. It is complete if the file still has this `size`, `is_old`, and has no
    /// writer.
    Leave {
        size: u64,
        is_old: bool,
        is_idle: bool,
    },
}

pub(super) struct RegularFile {
    file: Arc<File>,
    offset: u64,
    /// Bytes that the file is known to have had, and their offset.
    recent: (u64, Vec<u8>),
    ending: Ending,
    has_waited: bool,
}

impl RegularFile {
    /// Starts at `offset` of the content, and fails once the file no longer has `known`.
    pub fn new(content: &Content, offset: u64, known: Option<&Sample>, ending: Ending) -> Self {
        let recent = known.map(|it| {
            let bytes = &it.tail[it.tail.len().saturating_sub(OVERLAP_BYTES)..];
            (
                content.hole + it.length - bytes.len() as u64,
                bytes.to_vec(),
            )
        });
        Self {
            file: content.file.clone(),
            offset: content.hole.saturating_add(offset),
            recent: recent.unwrap_or_default(),
            ending,
            has_waited: false,
        }
    }

    /// Classifies a partial message at the end of the file. `None` if the file has grown meanwhile.
    fn classify_end(&mut self) -> io::Result<Option<InputEnd>> {
        Ok(Some(match self.ending {
            Ending::Wait { has_checkpoint } => return self.wait_for_rest(has_checkpoint),
            Ending::Leave { size, .. } if size != self.offset => InputEnd::Unfinished,
            Ending::Leave { is_old: true, .. } if !has_writer(&self.file) => InputEnd::Complete,
            Ending::Leave { is_idle: true, .. } => InputEnd::Idle,
            Ending::Leave { .. } => InputEnd::Unfinished,
        }))
    }

    fn wait_for_rest(&mut self, has_checkpoint: bool) -> io::Result<Option<InputEnd>> {
        let has_writer = has_writer(&self.file);
        if has_writer || has_checkpoint {
            sleep(QUIET_PERIOD.saturating_sub(age(&self.file)?));
        }
        if self.file.metadata()?.len() > self.offset {
            // A busy writer must not keep the step from ending.
            let has_waited = std::mem::replace(&mut self.has_waited, true);
            return Ok(has_waited.then_some(InputEnd::Unfinished));
        }
        if has_writer && has_checkpoint {
            return Ok(Some(InputEnd::Unfinished));
        }
        if has_writer {
            tracing::warn!(
                "another program has the file open for writing, so its last message may not be \
                 complete; with `--state`, it is left for the next run"
            );
        }
        Ok(Some(InputEnd::Complete))
    }
}

impl ByteSource for RegularFile {
    fn read(&mut self, into: &mut [u8], is_mid_message: bool) -> io::Result<Chunk> {
        let count = self.file.read_at(into, self.offset)?;
        if !has_bytes_at(&self.file, self.recent.0, &self.recent.1)? {
            return Err(io::Error::other(REWRITTEN));
        }
        if count == 0 {
            let end = if is_mid_message {
                self.classify_end()?
            } else {
                Some(InputEnd::Complete)
            };
            return end.map_or_else(|| self.read(into, is_mid_message), |it| Ok(Chunk::End(it)));
        }
        self.offset += count as u64;
        // Skip the comparison for files such as those in `/proc`, which have no length and may
        // differ on every read.
        if !self.recent.1.is_empty() || self.file.metadata()?.len() >= self.offset {
            let bytes = &into[count.saturating_sub(OVERLAP_BYTES)..count];
            self.recent = (self.offset - bytes.len() as u64, bytes.to_vec());
        }
        Ok(Chunk::Bytes(count))
    }
}
