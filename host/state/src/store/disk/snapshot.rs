//! A store's entries as of one write, for readers beside a running step.

use std::sync::Arc;

use lsm_tree::{AbstractTree, Tree};
use weir_core::{Bytes, ShardChanges, ShardId, lock};

use super::{DiskStore, tree_key};
use crate::store::{Entry, Store};

const READ_ONLY: &str = "a snapshot of the state cannot be changed";

/// Holds a closure, because `lsm-tree` does not export the type of a version of its tree.
struct Snapshot<Scan>(Scan);

impl DiskStore {
    /// Later writes do not show in it. The files that they make obsolete stay until it is dropped.
    pub fn snapshot(self: Arc<Self>) -> Arc<dyn Store> {
        let writer = lock(&self.writer);
        let version = self.tree.get_version_history_lock().latest_version();
        let next_write = writer.journal.written() + 1;
        drop(writer);
        // In this order, so that the files are released while the folder is still locked.
        let held = (version, self);
        Arc::new(Snapshot(move |from: Bytes, to: Bytes, limit: usize| {
            let ((version, store), range) = (&held, from..to);
            let values = Tree::create_internal_range(version.clone(), &range, next_write, None);
            let pairs = values.map(|it| it.map(|it| (it.key.user_key, it.value)));
            store.page(pairs.take(limit))
        }))
    }
}

impl<Scan> Store for Snapshot<Scan>
where
    Scan: Fn(Bytes, Bytes, usize) -> Result<Vec<Entry>, String> + Send + Sync,
{
    fn get(&self, shard: ShardId, key: &[u8]) -> Result<Option<Bytes>, String> {
        let mut found = self.scan(shard, key, &[key, &[0]].concat(), 1)?;
        Ok(found.pop().map(|(_, value)| value))
    }

    fn scan(
        &self,
        shard: ShardId,
        from: &[u8],
        to: &[u8],
        limit: usize,
    ) -> Result<Vec<Entry>, String> {
        match from < to {
            true => self.0(tree_key(shard, from), tree_key(shard, to), limit),
            false => Ok(Vec::new()),
        }
    }

    fn write(&self, _: &[ShardChanges]) -> Result<(), String> {
        Err(READ_ONLY.to_owned())
    }

    fn sync(&self) -> Result<(), String> {
        Ok(())
    }

    fn clear(&self, _: ShardId) -> Result<(), String> {
        Err(READ_ONLY.to_owned())
    }
}
