//! Reads a regular file, which other programs may be writing at the same time.

use std::{
    fs::{self, File},
    io,
    os::unix::fs::{FileExt, PermissionsExt},
    sync::{Arc, Mutex},
    thread::sleep,
    time::Duration,
};

use sha2::{Digest, Sha256};
use weir_core::{Folder, lock};
use weir_formats::framing::{ByteSource, Chunk, InputEnd};

use crate::file::file_io::{age, has_bytes_at};

/// A last line without a line break counts as complete once the file is unchanged for this long.
const QUIET_PERIOD: Duration = Duration::from_secs(1);

/// How many of the last bytes read are compared again, to detect that the file was rewritten.
const OVERLAP_BYTES: usize = 4096;

/// The length and hash of everything read so far, for the checkpoint.
#[derive(Clone, Default)]
pub(super) struct BytesRead {
    pub length: u64,
    pub hash: Sha256,
}

pub(super) struct RegularFile {
    file: Arc<File>,
    offset: u64,
    /// The last bytes before `offset`.
    recent: Vec<u8>,
    /// `None` without a checkpoint.
    bytes_read: Option<Arc<Mutex<BytesRead>>>,
    has_waited: bool,
}

impl RegularFile {
    pub fn new(file: Arc<File>, bytes_read: Option<Arc<Mutex<BytesRead>>>) -> Self {
        Self {
            file,
            offset: 0,
            recent: Vec::new(),
            bytes_read,
            has_waited: false,
        }
    }

    /// Classifies a partial message at the end of the file. `None` if the file has grown meanwhile.
    fn classify_end(&mut self) -> io::Result<Option<InputEnd>> {
        let (has_writer, has_checkpoint) = (has_writer(&self.file), self.bytes_read.is_some());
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
        let recent_at = self.offset - self.recent.len() as u64;
        if !has_bytes_at(&self.file, recent_at, &self.recent)? {
            return Err(io::Error::other(
                "another program has emptied or rewritten it meanwhile; run the step again",
            ));
        }
        if count == 0 {
            let end = if is_mid_message {
                self.classify_end()?
            } else {
                Some(InputEnd::Complete)
            };
            return end.map_or_else(|| self.read(into, is_mid_message), |it| Ok(Chunk::End(it)));
        }
        // Skip the comparison for files such as those in `/proc`, which have no length and may
        // differ on every read.
        if !self.recent.is_empty() || self.file.metadata()?.len() >= self.offset + count as u64 {
            self.recent = into[count.saturating_sub(OVERLAP_BYTES)..count].to_vec();
        }
        self.offset += count as u64;
        if let Some(bytes_read) = &self.bytes_read {
            let mut bytes_read = lock(bytes_read);
            bytes_read.length = self.offset;
            bytes_read.hash.update(&into[..count]);
        }
        Ok(Chunk::Bytes(count))
    }
}

/// Whether any process that is visible in `/proc` has the file open for writing.
fn has_writer(file: &File) -> bool {
    let Ok(path) = fs::read_link(Folder::alias(file)) else {
        return false;
    };
    let processes = fs::read_dir("/proc").into_iter().flatten().flatten();
    let folders = processes.flat_map(|it| fs::read_dir(it.path().join("fd")));
    // The permissions of a link in `fd` show the mode in which its file was opened.
    folders.flatten().flatten().any(|link| {
        fs::read_link(link.path()).is_ok_and(|it| it == path)
            && (link.metadata()).is_ok_and(|it| it.permissions().mode() & 0o200 != 0)
    })
}
