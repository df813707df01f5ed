//! A file that an exactly-once step appends to. It can tell its own uncommitted bytes from another
//! program's.

use std::{
    fs::File,
    io::{self, ErrorKind, Write},
    os::unix::fs::FileExt,
    path::PathBuf,
    sync::Arc,
};

use serde::{Deserialize, Serialize};
use weir_core::{ConnectorError, Folder};
use xxhash_rust::xxh3::xxh3_64;

use super::{
    appender::{Appender, is_line_start, unfinished},
    encoder::FileEncoder,
    writer::classify,
};

/// A kill interrupts a write only at a multiple of this offset, so each such block has a digest.
const BLOCK_BYTES: u64 = 4096;

pub(super) struct CommittedFile {
    pub folder: Folder,
    pub path: PathBuf,
    pub encoder: Arc<FileEncoder>,
    /// A redrive takes letters out of it, so it may change between commits.
    pub has_dead_letters: bool,
    pub end: FileEnd,
    /// The bytes of the open transaction, and the locked file once those are prepared.
    pub pending: Vec<u8>,
    pub prepared: Option<File>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct FileEnd {
    /// As of the last commit.
    length: u64,
    /// Of the last [`BLOCK_BYTES`] before `length`.
    digest: u32,
    /// Of each block of the bytes that are being appended.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    appending: Vec<u32>,
}

impl CommittedFile {
    fn appender(&self) -> io::Result<Appender> {
        Appender::of(
            &self.folder,
            &self.path,
            &self.encoder,
            self.has_dead_letters,
        )
    }

    fn end_of(&self, file: &File) -> Result<FileEnd, ConnectorError> {
        let end = match *self.encoder {
            FileEncoder::Text(_) => FileEnd::of(file),
            FileEncoder::Binary(_) => file.metadata().and_then(|it| FileEnd::at(file, it.len())),
        };
        end.map_err(classify)
    }

    pub fn open(&self) -> Result<File, ConnectorError> {
        let file = self.appender().and_then(|it| it.open()).map_err(classify)?;
        // Not every file system has locks.
        file.lock().ok();
        Ok(file)
    }

    pub fn recover(&mut self, stored: Option<FileEnd>) -> Result<(), ConnectorError> {
        if let Some(end) = stored.filter(|it| !self.has_dead_letters || !it.appending.is_empty()) {
            let file = self.open()?;
            if !end.cut_back(&file).map_err(classify)? {
                return Err(self.changed());
            }
        }
        // This creates the file, and writes or checks its header.
        (self.appender().and_then(|mut it| it.append(&[]))).map_err(classify)?;
        self.end = self.end_of(&self.open()?)?;
        Ok(())
    }

    pub fn prepare(&mut self) -> Result<(), ConnectorError> {
        let file = self.open()?;
        let found = self.end_of(&file)?;
        if !self.has_dead_letters
            && (found.length, found.digest) != (self.end.length, self.end.digest)
        {
            return Err(self.changed());
        }
        if let FileEncoder::Binary(stream) = &*self.encoder {
            self.pending = stream.continuing(&file, &self.pending).map_err(classify)?;
        }
        let appending = blocks(found.length, &self.pending).map(digest).collect();
        (self.end, self.prepared) = (FileEnd { appending, ..found }, Some(file));
        Ok(())
    }

    pub fn append(&mut self) -> io::Result<()> {
        let Some(mut file) = self.prepared.take() else {
            return Ok(());
        };
        let written = file.write_all(&self.pending);
        // A full disk may have ended it within a block, which no digest covers.
        written.inspect_err(|_| drop(file.set_len(self.end.length)))?;
        file.sync_data()?;
        self.end = FileEnd::at(&file, self.end.length + self.pending.len() as u64)?;
        self.pending.clear();
        Ok(())
    }

    fn changed(&self) -> ConnectorError {
        ConnectorError::NeedsOperator(format!(
            "another program has changed, moved or deleted `{}`, so it no longer has each record once; \
             put it back, or set another `path` to go on in a new file, or run `weir checkpoint reset` \
             to start anew",
            self.folder.name(&self.path).display()
        ))
    }
}

impl FileEnd {
    /// The file's present end, which must be that of a line.
    fn of(file: &File) -> io::Result<Self> {
        let length = file.metadata()?.len();
        match is_line_start(file, length)? {
            true => Self::at(file, length),
            false => Err(unfinished("which another program has left")),
        }
    }

    fn at(file: &File, length: u64) -> io::Result<Self> {
        let mut last = vec![0; length.min(BLOCK_BYTES) as usize];
        let start = length - last.len() as u64;
        file.read_exact_at(&mut last, start)?;
        Ok(Self {
            length,
            digest: digest(&last),
            appending: Vec::new(),
        })
    }

    /// Removes what was being appended. Returns false, and changes nothing, if the file has anything else.
    fn cut_back(&self, file: &File) -> io::Result<bool> {
        let found = match Self::at(file, self.length) {
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => return Ok(false),
            found => found?,
        };
        let excess = file.metadata()?.len() - self.length;
        if found.digest != self.digest || excess > self.appending.len() as u64 * BLOCK_BYTES {
            return Ok(false);
        }
        let mut tail = vec![0; excess as usize];
        file.read_exact_at(&mut tail, self.length)?;
        // A power cut may leave zeros in place of blocks that were not synced.
        let is_own = |(index, block): (usize, &[u8])| {
            self.appending.get(index) == Some(&digest(block)) || block.iter().all(|&it| it == 0)
        };
        if !blocks(self.length, &tail).enumerate().all(is_own) {
            return Ok(false);
        }
        if excess > 0 {
            file.set_len(self.length)?;
            file.sync_data()?;
            tracing::info!("took back {excess} bytes that were written and not committed");
        }
        Ok(true)
    }
}

/// Splits bytes that are at `offset` in a file at the ends of its blocks.
fn blocks(offset: u64, bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
    let first = (BLOCK_BYTES - offset % BLOCK_BYTES) as usize;
    let (first, rest) = bytes.split_at(first.min(bytes.len()));
    (first.chunks(BLOCK_BYTES as usize)).chain(rest.chunks(BLOCK_BYTES as usize))
}

fn digest(bytes: &[u8]) -> u32 {
    xxh3_64(bytes) as u32
}

#[test]
fn only_its_own_uncommitted_bytes_are_cut_off() {
    let (committed, appended) = (b"a line\n".repeat(700), b"more\n".repeat(2000));
    let cut_back = |content: &[&[u8]]| {
        let mut file = tempfile::tempfile().unwrap();
        file.write_all(&committed).unwrap();
        let mut end = FileEnd::of(&file).unwrap();
        end.appending = blocks(end.length, &appended).map(digest).collect();
        file.set_len(0).unwrap();
        file.write_all_at(&content.concat(), 0).unwrap();
        let is_own = end.cut_back(&file).unwrap();
        let expected = if is_own { &[&committed[..]] } else { content };
        assert_eq!(
            file.metadata().unwrap().len(),
            expected.concat().len() as u64
        );
        is_own
    };
    let torn = &appended[..8192 - committed.len()];
    for own in [&[][..], &appended, torn, &[0; 5000]] {
        assert!(cut_back(&[&committed, own]), "{}", own.len());
    }
    for foreign in [
        &[&committed, &appended, &b"x\n"[..]][..],
        &[&committed, torn, b"x\n"],
        &[&committed, b"x\n"],
        &[&committed[7..]],
        &[&committed[7..], b"b line\n"],
        &[],
    ] {
        assert!(!cut_back(foreign), "{}", foreign.concat().len());
    }
}
