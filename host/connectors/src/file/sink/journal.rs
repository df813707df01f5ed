//! A copy of the write in progress, kept beside its file. After a crash, the next writer uses it to
//! tell Weir's own torn record from a line that another program left unfinished.
//!
//! `.NAME.writing` holds the line `weir-write 1 OFFSET`, and then the bytes that are being appended
//! at that offset. The bytes are dropped once they are written, and the journal once they are
//! synced. It is used only while the file itself is locked.

use std::{
    fs::File,
    io::{self, ErrorKind, Read, Seek, SeekFrom, Write},
    ops::Range,
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
};

use weir_core::{Folder, OpenOptions};

use crate::file::file_io::blank_out;

const FORMAT: &str = "weir-write 1 ";

/// A write that a kill or a file size limit interrupts ends at a multiple of this offset.
const BLOCK_BYTES: u64 = 1024;

pub(super) struct Journal {
    folder: Folder,
    path: PathBuf,
    /// In CSV, a line break inside a quoted cell does not end a record.
    is_csv: bool,
}

/// One journalled write. Dropping it removes the journal.
pub(super) struct Entry<'a> {
    journal: &'a Journal,
    file: File,
    head: String,
    is_kept: bool,
}

impl Journal {
    pub fn new(folder: &Folder, target: &Path, is_csv: bool) -> Self {
        let mut name = std::ffi::OsString::from(".");
        name.extend([target.file_name().unwrap_or_default(), ".writing".as_ref()]);
        Self {
            folder: folder.clone(),
            path: target.with_file_name(name),
            is_csv,
        }
    }

    /// `None` if no file can be created in the folder.
    pub fn begin(&self, offset: u64, bytes: &[u8]) -> io::Result<Option<Entry<'_>>> {
        let options = OpenOptions::new().write(true).create_new(true).clone();
        let file = match self.folder.private_file(&self.path, &options) {
            Err(it) if matches!(it.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded) => {
                return Err(it);
            }
            Err(_) => return Ok(None),
            Ok(file) => file,
        };
        let mut entry = Entry {
            journal: self,
            file,
            head: format!("{FORMAT}{offset}\n"),
            is_kept: false,
        };
        entry.file.write_all(entry.head.as_bytes())?;
        entry.file.write_all(bytes)?;
        Ok(Some(entry))
    }

    /// Repairs `file` after an interrupted write. Returns false if the journal does not show what
    /// that write left behind.
    pub fn recover(&self, file: &File) -> io::Result<bool> {
        let text = match self.read() {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(true),
            Err(_) => return Ok(false),
            Ok(text) => text,
        };
        // The journal of a text file is never synced, so it may be empty after a power cut.
        let Some((offset, bytes)) = parse(&text) else {
            return Ok(false);
        };
        let (mut found, mut reader) = (Vec::new(), file);
        reader.seek(SeekFrom::Start(offset))?;
        reader.take(bytes.len() as u64).read_to_end(&mut found)?;
        let matching = found.iter().zip(bytes).take_while(|(a, b)| a == b).count();
        if matching == bytes.len() {
            return Ok(true);
        }
        let (record, end) = (self.record_at(bytes, matching), offset + matching as u64);
        if file.metadata()?.len() == end {
            if record.start < matching {
                { file }.write_all(&bytes[matching..record.end])?;
                tracing::info!("completed the record that an earlier run had written half of");
            }
            return Ok(true);
        }
        // Another program has appended since. Its first bytes may match the missing ones by chance,
        // so only the bytes up to a block boundary are certainly Weir's.
        let torn = offset + record.start as u64..end - end % BLOCK_BYTES;
        if torn.is_empty() {
            return Ok(false);
        }
        blank_out(file, torn)?;
        tracing::warn!("an earlier run had written half a record, which is now empty lines");
        Ok(true)
    }

    /// Cuts an interrupted write off the end of a binary `file`. Its records are written again,
    /// since they were never acknowledged.
    pub fn take_back(&self, file: &File) -> io::Result<()> {
        let text = self.read().unwrap_or_default();
        let Some((offset, bytes)) = parse(&text) else {
            return Ok(());
        };
        let written = file.metadata()?.len().saturating_sub(offset) as usize;
        if !(1..=bytes.len()).contains(&written) {
            return Ok(());
        }
        let mut found = vec![0; written];
        file.read_exact_at(&mut found, offset)?;
        // A power cut may leave zeros in place of what was not synced.
        let is_own = found.iter().zip(bytes).all(|(a, b)| a == b || *a == 0);
        if is_own && found != bytes {
            file.set_len(offset)?;
            tracing::info!("took back the records that an earlier run had written half of");
        }
        Ok(())
    }

    fn read(&self) -> io::Result<Vec<u8>> {
        let (mut text, options) = (Vec::new(), OpenOptions::new().read(true).clone());
        (self.folder.nonblocking(&self.path, &options)?).read_to_end(&mut text)?;
        Ok(text)
    }

    pub fn remove(&self) {
        self.folder.remove(&self.path).ok();
    }

    /// The range of the record that contains the byte `at`.
    fn record_at(&self, bytes: &[u8], at: usize) -> Range<usize> {
        let (mut start, mut is_quoted) = (0, false);
        for index in memchr::memchr2_iter(b'\n', b'"', bytes) {
            match bytes[index] {
                b'"' => is_quoted ^= self.is_csv,
                _ if is_quoted => {}
                _ if index < at => start = index + 1,
                _ => return start..index + 1,
            }
        }
        start..bytes.len()
    }
}

fn parse(text: &[u8]) -> Option<(u64, &[u8])> {
    let text = text.strip_prefix(FORMAT.as_bytes())?;
    let (offset, bytes) = text.split_at(memchr::memchr(b'\n', text)? + 1);
    let offset: i64 = str::from_utf8(offset).ok()?.trim_end().parse().ok()?;
    Some((offset.try_into().ok()?, bytes))
}

impl Entry<'_> {
    /// Leaves the journal for the next writer to recover from.
    pub fn keep(mut self) {
        self.is_kept = true;
    }

    /// Makes the journal outlast a power cut.
    pub fn sync(&self) -> io::Result<()> {
        let Journal { folder, path, .. } = self.journal;
        Folder::sync(&folder.dir(path.parent().unwrap_or(path))?);
        self.file.sync_data()
    }

    /// Drops the copy. From now on, a difference in the file is an edit and not a torn write.
    pub fn mark_written(&self) -> io::Result<()> {
        self.file.set_len(self.head.len() as u64)
    }
}

impl Drop for Entry<'_> {
    fn drop(&mut self) {
        if !self.is_kept {
            self.journal.remove();
        }
    }
}
