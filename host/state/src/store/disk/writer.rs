//! Changes the tree. A small write goes through the journal, and a large one straight to a table.

use std::{io, iter::once, path::Path};

use lsm_tree::{AbstractTree, AnyTree, Guard, InternalValue, ValueType};
use weir_core::{Change, ShardId};

use super::{
    MAX_KEY_BYTES,
    error::Error,
    journal::Journal,
    tree::{Compactor, LATEST},
    tree_key,
};
use crate::memory::StateMemory;

/// Holds the number of the last write that the tree's files have. It sorts before every shard's keys.
const FLUSHED_KEY: &[u8] = b"\0flushed";

/// Holds the shard that is being cleared, so that the next start can finish that.
pub(super) const CLEARING_KEY: &[u8] = b"\0clearing";
const CLEARED_PER_WRITE: usize = 10_000;

const MIN_UNFLUSHED_BYTES: u64 = 1 << 20;

/// What the tree counts for an unflushed change, beside its key and value.
const CHANGE_OVERHEAD: usize = 64;

pub(super) struct Writer {
    tree: AnyTree,
    pub journal: Journal,
    compactor: Compactor,
    max_unflushed_bytes: u64,
    pub failure: Option<String>,
}

impl Writer {
    /// Brings `tree` up to the last write in the journal.
    pub fn open(journal: &Path, tree: AnyTree, memory: StateMemory) -> Result<Self, Error> {
        let flushed = own_value(&tree, FLUSHED_KEY)?.map_or(0, u64::from_be_bytes);
        let replay = |number, changes| apply(&tree, number, changes);
        let mut writer = Self {
            journal: Journal::open(journal, flushed, replay)?,
            tree,
            compactor: Compactor::default(),
            max_unflushed_bytes: memory.unflushed() as u64,
            failure: None,
        };
        if let Some(shard) = own_value(&writer.tree, CLEARING_KEY)? {
            writer.finish_clearing(ShardId::from_be_bytes(shard))?;
        }
        Ok(writer)
    }

    /// Whether `count` changes with that many `bytes` are worth a table of their own.
    pub fn is_large(&self, count: usize, bytes: usize) -> bool {
        let size = (count * CHANGE_OVERHEAD + bytes) as u64;
        size >= MIN_UNFLUSHED_BYTES.max(self.unflushed_limit() / 4)
    }

    pub fn write(&mut self, changes: Vec<Change>) -> Result<(), Error> {
        apply(&self.tree, self.journal.append(&changes)?, changes);
        // At once, because every read searches the unflushed writes first, and that is slow.
        match self.tree.active_memtable().size() >= self.unflushed_limit() {
            true => self.flush(),
            false => Ok(()),
        }
    }

    /// `changes` must have only shards' keys, sorted and each once.
    pub fn write_table(&mut self, changes: impl Iterator<Item = Change>) -> Result<(), Error> {
        // Or the older, unflushed writes would hide these.
        if !self.tree.active_memtable().is_empty() {
            self.flush()?;
        }
        let number = self.journal.skip();
        let (key, value) = (FLUSHED_KEY.into(), Some(number.to_be_bytes().into()));
        let changes = once(Change { key, value }).chain(changes);
        let values = changes.map(|Change { key, value }| match value {
            Some(value) => InternalValue::from_components(key, value, number, ValueType::Value),
            None => InternalValue::new_tombstone(key, number),
        });
        if let Some((tables, _)) = self.tree.flush_to_tables(values.map(Ok))? {
            (self.tree).register_tables(&tables, None, None, &[], LATEST)?;
        }
        self.compactor.start(&self.tree)
    }

    pub fn flush(&mut self) -> Result<(), Error> {
        let (tree, written) = (&self.tree, self.journal.written());
        tree.insert(FLUSHED_KEY, written.to_be_bytes(), written);
        let flushing = tree.get_flush_lock();
        tree.rotate_memtable();
        tree.flush(&flushing, LATEST)?;
        self.journal.truncate()?;
        self.compactor.start(tree)
    }

    pub fn clear(&mut self, shard: ShardId) -> Result<(), Error> {
        let (key, value) = (CLEARING_KEY.into(), Some(shard.to_be_bytes().into()));
        self.write(vec![Change { key, value }])?;
        self.journal.sync()?;
        self.finish_clearing(shard)
    }

    /// As much as the tree's files take, within bounds. So a small store takes little memory, and a
    /// large one is merged less often.
    fn unflushed_limit(&self) -> u64 {
        (self.tree.disk_space()).clamp(MIN_UNFLUSHED_BYTES, self.max_unflushed_bytes)
    }

    fn finish_clearing(&mut self, shard: ShardId) -> Result<(), Error> {
        let mut from = tree_key(shard, &[]);
        let end = tree_key(shard, &[u8::MAX; MAX_KEY_BYTES + 1]);
        // This drops the tables that hold nothing else. The remaining keys are deleted one by one.
        self.tree.drop_range(from.clone()..end.clone())?;
        loop {
            let keys = self.tree.range(from..end.clone(), LATEST, None);
            let deletions = keys.map(|pair| Guard::key(pair).map(|it| deletion(&it)));
            let deletions: Vec<_> =
                (deletions.take(CLEARED_PER_WRITE)).collect::<Result<_, _>>()?;
            let Some(last) = deletions.last() else {
                return self.write(vec![deletion(CLEARING_KEY)]);
            };
            from = last.key.clone();
            self.write(deletions)?;
        }
    }
}

fn apply(tree: &AnyTree, number: u64, changes: Vec<Change>) {
    for Change { key, value } in changes {
        match value {
            Some(value) => tree.insert(key, value, number),
            None => tree.remove(key, number),
        };
    }
}

fn deletion(key: &[u8]) -> Change {
    let (key, value) = (key.into(), None);
    Change { key, value }
}

fn own_value<const N: usize>(tree: &AnyTree, key: &[u8]) -> Result<Option<[u8; N]>, Error> {
    let value = tree.get(key, LATEST)?.map(|it| it[..].try_into());
    Ok((value.transpose()).map_err(|_| io::Error::from(io::ErrorKind::InvalidData))?)
}
