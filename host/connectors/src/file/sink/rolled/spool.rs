//! The hidden file that holds a sink's records until their files are finished.

use std::{
    fs::File,
    io::{self, ErrorKind},
    os::unix::fs::FileExt,
    sync::Arc,
};

use jiff::Timestamp;
use tokio::time::Instant;

use super::{
    RolledFiles,
    frames::{self, Header, VERSION},
    publish::{ONCE, Stage},
};
use crate::common::rolling::{Chunk, Partitions, unique_name};

/// How many times `roll.size` a spool may hold in all partitions together, and the least that it may.
const SPOOLED_FILES: usize = 8;
const MIN_SPOOL_BYTES: usize = 64 << 20;

pub(super) struct Spool {
    files: Arc<RolledFiles>,
    pub name: String,
    /// Created by the first append, and locked.
    file: Option<File>,
    /// The bytes that are synced.
    pub length: u64,
    sizes: Partitions<()>,
    /// When it is to be finished.
    pub due: Instant,
}

impl Spool {
    pub fn new(files: &Arc<RolledFiles>, is_exactly_once: bool) -> Self {
        let (mut name, size) = (unique_name(Timestamp::now()), files.encoder.file_size);
        if is_exactly_once {
            name.extend([ONCE, &files.step_tag]);
        }
        Self {
            files: files.clone(),
            name,
            file: None,
            length: 0,
            sizes: Partitions::new(size, (SPOOLED_FILES * size).max(MIN_SPOOL_BYTES)),
            due: Instant::now() + files.age,
        }
    }

    pub fn has_room_for(&self, chunks: &[Chunk]) -> bool {
        self.sizes.has_room_for(chunks) && !self.is_removed()
    }

    /// Whether another program has moved or removed it.
    pub fn is_removed(&self) -> bool {
        (self.file.as_ref()).is_some_and(|it| !self.files.root.has(&self.name, Stage::Spool, it))
    }

    /// Returns once the chunks are synced. After an error they do not count as a part of the spool.
    pub fn append(&mut self, chunks: Vec<Chunk>) -> io::Result<()> {
        let mut bytes = Vec::new();
        if self.length == 0 {
            let header = Header {
                version: VERSION,
                extension: self.files.extension.clone(),
                file_size: self.files.encoder.file_size,
                container: self.files.encoder.container().clone(),
            };
            frames::put("", &serde_json::to_vec(&header)?, &mut bytes);
        }
        chunks
            .iter()
            .for_each(|it| frames::put(&it.partition, &it.bytes, &mut bytes));
        let file = match &self.file {
            Some(file) => file,
            None => self.file.insert(self.files.root.create_spool(&self.name)?),
        };
        let written = (file.write_all_at(&bytes, self.length)).and_then(|()| file.sync_data());
        written.inspect_err(|_| drop(file.set_len(self.length)))?;
        if self.is_removed() {
            let cause = "another program has removed the file of unfinished records";
            return Err(io::Error::new(ErrorKind::ResourceBusy, cause));
        }
        self.length += bytes.len() as u64;
        for Chunk { partition, bytes } in chunks {
            self.sizes.push(partition, bytes.len(), ());
        }
        if self.sizes.is_full() {
            self.due = Instant::now();
        }
        Ok(())
    }

    /// Finishes the files of its first `length` bytes. After an error it can be called again.
    pub fn finish(&self) -> io::Result<()> {
        let (Some(file), root) = (&self.file, &self.files.root) else {
            return Ok(());
        };
        let stage = match root.has(&self.name, Stage::Staged, file) {
            true => Stage::Staged,
            false => Stage::Spool,
        };
        root.publish(&self.name, stage, file, Some(self.length))
    }
}

/// Finishes the spool, if there is one, and forgets it once that has succeeded.
pub(super) fn finish(spool: &mut Option<Spool>) -> io::Result<()> {
    spool.as_ref().map_or(Ok(()), Spool::finish)?;
    *spool = None;
    Ok(())
}
