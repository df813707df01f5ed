//! The state of a running step: the shards that this host owns, within one memory limit.

use std::{cmp::Reverse, collections::BTreeMap};

use weir_core::{Bytes, ShardId};

use crate::{byte_map::PREFETCHED_KEYS, memory::StateMemory, pending::Write, shard::Shard};

pub struct LiveState {
    pub shards: BTreeMap<ShardId, Shard>,
    pub(crate) memory: StateMemory,
    /// The last committed batch as of an eviction that freed too little. Another is useless until a
    /// later batch is committed.
    evicted_through: u64,
}

/// A change that has been worked out, and may yet be discarded.
pub(crate) type Put = (ShardId, Bytes, Option<Bytes>);

impl LiveState {
    pub fn new(memory: StateMemory) -> Self {
        Self {
            shards: BTreeMap::new(),
            memory,
            evicted_through: 0,
        }
    }

    /// Starts batch number `batch`, counted from 1. The store has every change up to batch
    /// `committed`.
    pub fn begin(&mut self, batch: u64, committed: u64) {
        (self.shards.values_mut()).for_each(|it| it.begin(batch, committed));
        if committed > self.evicted_through || committed + 1 == batch {
            self.evict(committed);
        }
    }

    /// Empties the largest shards' caches, until the rest fit.
    fn evict(&mut self, committed: u64) {
        // Once the state has outgrown the cache, the store needs more memory and hits are fewer.
        let limit = match self.memory.cache() as u64 / self.stored_bytes().max(1) {
            0 => self.memory.cache() / 5,
            1 => self.memory.cache() / 2,
            _ => self.memory.cache(),
        };
        let mut shards = Vec::from_iter(self.shards.values_mut());
        let mut bytes: usize = shards.iter().map(|it| it.cached_bytes()).sum();
        shards.sort_unstable_by_key(|it| Reverse(it.cached_bytes()));
        for shard in shards {
            if bytes <= limit {
                return;
            }
            bytes -= shard.cached_bytes();
            shard.evict(committed);
            bytes += shard.cached_bytes();
        }
        self.evicted_through = committed;
    }

    /// Ends the batch, and returns its changes in order.
    pub fn finish(&mut self) -> Vec<Write> {
        self.shards.values_mut().flat_map(Shard::finish).collect()
    }

    /// The event time of each partition that shares its shard with others. Empty while the state
    /// is small, when it does no harm if some partitions run ahead.
    pub fn shared_times(&self) -> BTreeMap<String, i64> {
        if self.stored_bytes() < self.memory.cache() as u64 / 4 {
            return BTreeMap::new();
        }
        let of_shard = self.shards.values().filter_map(|shard| {
            let mut times = shard
                .metadata
                .children
                .values()
                .map(|it| &it.time.partitions);
            times.find(|it| it.len() > 1).cloned()
        });
        of_shard.flatten().collect()
    }

    /// The state takes two to three times as much in the cache.
    fn stored_bytes(&self) -> u64 {
        self.shards.values().map(|it| it.metadata.bytes).sum()
    }

    pub fn shard(&mut self, id: ShardId) -> Result<&mut Shard, String> {
        let missing = || format!("this host does not own shard {id} of the state");
        self.shards.get_mut(&id).ok_or_else(missing)
    }

    pub(crate) fn put_all(&mut self, puts: Vec<Put>) -> Result<(), String> {
        let mut puts = puts.into_iter();
        while let Some(&(id, ..)) = puts.as_slice().first() {
            let next = puts.as_slice().iter().take(PREFETCHED_KEYS);
            let (shard, next) = (self.shard(id)?, next.take_while(|it| it.0 == id));
            let count = next.clone().count();
            shard.prefetch(next.map(|it| &it.1));
            (puts.by_ref().take(count)).for_each(|(_, key, value)| shard.put(key, value));
        }
        Ok(())
    }
}
