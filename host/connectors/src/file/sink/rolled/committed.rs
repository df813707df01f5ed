//! The spool of an exactly-once step. The step's store has its name and its committed length.
//!
//! It is finished only between transactions. The store may go on naming it, since a spool that is gone
//! has been finished. So other programs may do what they like with the finished files.

use std::{io, path::PathBuf, sync::Arc};

use serde::{Deserialize, Serialize};
use tokio::time::Instant;
use weir_core::{Folder, RowFailure, records::Records};

use super::{
    RolledFiles,
    publish::SpoolFolder,
    spool::{Spool, finish},
};
use crate::common::rolling::Chunk;

pub(in crate::file::sink) struct CommittedSpool {
    files: Arc<RolledFiles>,
    spool: Option<Spool>,
    /// The records of the open transaction.
    pub pending: Vec<Chunk>,
}

#[derive(Serialize, Deserialize)]
pub(in crate::file::sink) struct SpoolEnd {
    /// As in the manifest at the time, which may name another by now.
    root: PathBuf,
    name: String,
    length: u64,
}

impl SpoolEnd {
    /// Finishes what an earlier run committed, and drops what it wrote beyond that.
    pub fn finish(&self, folder: &Folder) -> io::Result<()> {
        let root = SpoolFolder::new(folder, &self.root);
        match root.take(&self.name, true)? {
            Some((file, stage)) => root.publish(&self.name, stage, &file, Some(self.length)),
            None => Ok(()),
        }
    }
}

impl CommittedSpool {
    pub fn new(files: Arc<RolledFiles>) -> Self {
        Self {
            files,
            spool: None,
            pending: Vec::new(),
        }
    }

    pub fn end(&self) -> Option<SpoolEnd> {
        self.spool.as_ref().map(|spool| SpoolEnd {
            root: self.files.root.path.clone(),
            name: spool.name.clone(),
            length: spool.length,
        })
    }

    /// Finishes this run's spool as far as it is committed.
    pub fn recover(&mut self, stored: &[SpoolEnd]) -> io::Result<()> {
        if let Some(spool) = &mut self.spool {
            spool.length =
                (stored.iter().find(|it| it.name == spool.name)).map_or(0, |it| it.length);
        }
        finish(&mut self.spool)
    }

    /// Creates the folder, and finishes what steps without transactions have left in it.
    pub fn open_folder(&self) -> io::Result<()> {
        for path in self.files.root.finish_leftovers(None)? {
            tracing::warn!(
                "`{}` has records of an exactly-once step that was killed; start that step, or if its \
                 store is gone, remove the `+` and the digits after it from that name",
                path.display()
            );
        }
        Ok(())
    }

    pub fn encode(&mut self, records: &Records) -> io::Result<Vec<RowFailure>> {
        let refused;
        (self.pending, refused) = self.files.encode(records)?;
        Ok(refused)
    }

    /// Makes room for the pending records. Returns true if that takes a new spool, which the store must
    /// know of before it exists.
    pub fn prepare(&mut self) -> io::Result<bool> {
        if (self.spool.as_ref()).is_some_and(|it| it.has_room_for(&self.pending)) {
            return Ok(false);
        }
        finish(&mut self.spool)?;
        self.spool = Some(Spool::new(&self.files, true));
        Ok(true)
    }

    pub fn append(&mut self) -> io::Result<()> {
        match &mut self.spool {
            Some(spool) if !self.pending.is_empty() => {
                spool.append(std::mem::take(&mut self.pending))
            }
            _ => Ok(()),
        }
    }

    pub fn roll(&mut self, is_ending: bool) -> io::Result<()> {
        match &self.spool {
            Some(spool) if is_ending || spool.due <= Instant::now() || spool.is_removed() => {
                finish(&mut self.spool)
            }
            _ => Ok(()),
        }
    }
}
