//! The state of a running step: the shards that this host owns, within one memory limit.

use std::collections::BTreeMap;

use weir_core::{Bytes, ShardId};

use crate::{pending::Write, shard::Shard};

pub struct LiveState {
    pub shards: BTreeMap<ShardId, Shard>,
    max_cached_bytes: usize,
    /// The last committed batch as of the last eviction. Another frees little until more is committed.
    evicted_through: u64,
}

/// A change that has been worked out, and may yet be discarded.
pub(crate) type Put = (ShardId, Bytes, Option<Bytes>);

impl LiveState {
    pub fn new(max_cached_bytes: usize) -> Self {
        Self {
            shards: BTreeMap::new(),
            max_cached_bytes,
            evicted_through: 0,
        }
    }

    /// Starts batch number `batch`, counted from 1. The store has every change up to batch
    /// `committed`.
    pub fn begin(&mut self, batch: u64, committed: u64) {
        (self.shards.values_mut()).for_each(|it| it.begin(batch, committed));
        let bytes: usize = self.shards.values().map(Shard::cached_bytes).sum();
        if bytes > self.max_cached_bytes
            && (committed > self.evicted_through || committed + 1 == batch)
        {
            self.evicted_through = committed;
            self.shards.values_mut().for_each(|it| it.evict(committed));
        }
    }

    /// Ends the batch, and returns its changes in order.
    pub fn finish(&mut self) -> Vec<Write> {
        self.shards.values_mut().flat_map(Shard::finish).collect()
    }

    pub fn shard(&mut self, id: ShardId) -> Result<&mut Shard, String> {
        let missing = || format!("this host does not own shard {id} of the state");
        self.shards.get_mut(&id).ok_or_else(missing)
    }

    pub(crate) fn put_all(&mut self, puts: Vec<Put>) -> Result<(), String> {
        for (shard, key, value) in puts {
            self.shard(shard)?.put(key, value);
        }
        Ok(())
    }
}
