//! The write-ahead log, which holds the writes that are not yet in the tree's files.
//!
//! Writes are numbered from 1. The file starts with the number of the last write that was synced,
//! which tells a tail that a crash tore from damage to writes that were confirmed.
//!
//! ```text
//! journal = synced:u64 checksum:u64 record*
//! record  = checksum:u64 length:u64 number:u64 change*
//! change  = key_length:u16 key (value_length:u32 value | 0xFFFFFFFF)
//! ```
//!
//! Numbers are little-endian. A checksum is the XXH3 of the rest of its header or record, and
//! `length` counts the bytes after it.

use std::{fs::File, io::Read, os::unix::fs::FileExt, path::Path};

use weir_core::Change;
use xxhash_rust::xxh3::xxh3_64;

use super::error::Error;

const HEADER_BYTES: usize = 16;
const DELETED: u32 = u32::MAX;

pub(super) struct Journal {
    file: File,
    length: u64,
    /// The number of the last write.
    written: u64,
    synced: u64,
}

impl Journal {
    pub fn create(path: &Path) -> Result<(), Error> {
        let file = File::create_new(path)?;
        file.write_all_at(&header(0), 0)?;
        Ok(file.sync_all()?)
    }

    /// Calls `replay` with the number and changes of each write after `flushed`. A damaged file is
    /// left as it is.
    pub fn open(
        path: &Path,
        flushed: u64,
        mut replay: impl FnMut(u64, Vec<Change>),
    ) -> Result<Self, Error> {
        let mut file = File::options().read(true).write(true).open(path)?;
        let mut bytes = Vec::new();
        file.read_to_end(&mut bytes)?;
        let synced = take(&mut &bytes[..]).map(u64::from_le_bytes);
        let Some(synced) = synced.filter(|it| bytes.starts_with(&header(*it))) else {
            return Err(Error::damaged("its journal has a wrong checksum"));
        };

        let (mut rest, mut written) = (&bytes[HEADER_BYTES..], flushed);
        while let Some((number, changes, after)) = record(rest).filter(|it| it.0 <= written + 1) {
            if number > written {
                replay(number, changes);
                written = number;
            }
            rest = after;
        }
        if written < synced {
            return Err(Error::damaged(format!(
                "only {written} of its {synced} commits can be read"
            )));
        }
        let length = (bytes.len() - rest.len()) as u64;
        if !rest.is_empty() {
            // Or a shorter record could be followed by one from before the crash.
            file.set_len(length)?;
            file.sync_all()?;
        }
        Ok(Self {
            file,
            length,
            written,
            synced,
        })
    }

    pub fn written(&self) -> u64 {
        self.written
    }

    /// Returns the write's number. The caller has checked the lengths of keys and values.
    pub fn append(&mut self, changes: &[Change]) -> Result<u64, Error> {
        let number = self.written + 1;
        let mut record = vec![0; 16];
        record.extend(number.to_le_bytes());
        for Change { key, value } in changes {
            record.extend((key.len() as u16).to_le_bytes());
            record.extend_from_slice(key);
            record.extend((value.as_ref().map_or(DELETED, |it| it.len() as u32)).to_le_bytes());
            record.extend_from_slice(value.as_deref().unwrap_or_default());
        }
        let length = record.len() as u64;
        record[8..16].copy_from_slice(&(length - 16).to_le_bytes());
        let checksum = xxh3_64(&record[8..]);
        record[..8].copy_from_slice(&checksum.to_le_bytes());

        self.file.write_all_at(&record, self.length)?;
        self.length += length;
        self.written = number;
        Ok(number)
    }

    /// Gives a number to a write that goes straight to the tree's files.
    pub fn skip(&mut self) -> u64 {
        self.written += 1;
        self.written
    }

    pub fn sync(&mut self) -> Result<(), Error> {
        if self.synced < self.written {
            self.file.sync_data()?;
            // Only afterwards, so that the header never claims more than the disk holds.
            self.file.write_all_at(&header(self.written), 0)?;
            self.synced = self.written;
        }
        Ok(())
    }

    /// Drops the records, once the tree's files hold them. If a crash brings some back, their
    /// numbers show that they are old.
    pub fn truncate(&mut self) -> Result<(), Error> {
        self.length = HEADER_BYTES as u64;
        Ok(self.file.set_len(self.length)?)
    }
}

fn header(synced: u64) -> Vec<u8> {
    let synced = synced.to_le_bytes();
    [synced, xxh3_64(&synced).to_le_bytes()].concat()
}

/// The number and changes of the record that `bytes` start with, if it is whole, and what follows.
fn record(mut bytes: &[u8]) -> Option<(u64, Vec<Change>, &[u8])> {
    let checksum = u64::from_le_bytes(take(&mut bytes)?);
    let checked = bytes;
    let length = usize::try_from(u64::from_le_bytes(take(&mut bytes)?)).ok()?;
    let mut body = bytes.split_off(..length)?;
    if xxh3_64(&checked[..8 + length]) != checksum {
        return None;
    }
    let number = u64::from_le_bytes(take(&mut body)?);
    let mut changes = Vec::new();
    while !body.is_empty() {
        let length = u16::from_le_bytes(take(&mut body)?);
        let key = body.split_off(..usize::from(length))?.into();
        let value = match u32::from_le_bytes(take(&mut body)?) {
            DELETED => None,
            length => Some(body.split_off(..length as usize)?.into()),
        };
        changes.push(Change { key, value });
    }
    Some((number, changes, bytes))
}

fn take<const N: usize>(bytes: &mut &[u8]) -> Option<[u8; N]> {
    bytes.split_off(..N)?.try_into().ok()
}
