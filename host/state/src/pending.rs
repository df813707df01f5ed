//! Gathers the changes of many batches into one commit, with only the last change of each entry.

use std::collections::BTreeMap;

use weir_core::{Bytes, Change, ShardChanges, ShardId};

use crate::byte_map::{ByteMap, PREFETCHED_KEYS};

/// About what a change costs in memory beside its key and value.
const CHANGE_OVERHEAD: usize = 100;

/// One change that a batch made.
#[derive(Debug)]
pub struct Write {
    pub(crate) shard: ShardId,
    pub(crate) key: Bytes,
    pub(crate) value: Option<Bytes>,
    /// Whether the entry may have existed just before.
    pub(crate) existed: bool,
}

impl Write {
    /// About how much memory it takes until it is committed.
    pub fn bytes(&self) -> usize {
        CHANGE_OVERHEAD + self.key.len() + self.value.as_ref().map_or(0, |it| it.len())
    }
}

// The first byte of a pending change.
/// The entry has the value that follows, and did not exist at the last commit.
const ADDED: u8 = 0;
const REPLACED: u8 = 1;
const DELETED: u8 = 2;

#[derive(Default)]
pub struct PendingChanges {
    shards: BTreeMap<ShardId, ByteMap>,
    bytes: usize,
}

impl PendingChanges {
    pub fn add(&mut self, writes: Vec<Write>) {
        let mut scratch = Vec::new();
        for of_shard in writes.chunk_by(|a, b| a.shard == b.shard) {
            let changes = self.shards.entry(of_shard[0].shard).or_default();
            for writes in of_shard.chunks(PREFETCHED_KEYS) {
                changes.prefetch(writes.iter().map(|it| &it.key));
                writes
                    .iter()
                    .for_each(|it| merge(it, changes, &mut scratch));
            }
        }
        let bytes = |it: &ByteMap| it.size() + it.count() * CHANGE_OVERHEAD;
        self.bytes = self.shards.values().map(bytes).sum();
    }

    /// About how much memory the changes take while they are committed.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn take(&mut self) -> Vec<ShardChanges> {
        let shards = std::mem::take(self).shards.into_iter();
        let change = |(key, change): (Bytes, Bytes)| Change {
            key,
            value: (change[0] != DELETED).then(|| change.slice(1..)),
        };
        let shards = shards.map(|(shard, changes)| ShardChanges {
            shard,
            changes: changes.into_entries().map(change).collect(),
        });
        shards.collect()
    }
}

fn merge(write: &Write, changes: &mut ByteMap, scratch: &mut Vec<u8>) {
    let earlier = changes.get(&write.key);
    let is_new = earlier.map_or(!write.existed, |it| it.starts_with(&[ADDED]));
    scratch.clear();
    match (&write.value, is_new) {
        // An entry that came and went between two commits needs no change at all.
        (None, true) => return changes.remove(&write.key),
        (None, false) => scratch.push(DELETED),
        (Some(value), _) => {
            scratch.push(if is_new { ADDED } else { REPLACED });
            scratch.extend_from_slice(value);
        }
    }
    changes.insert(&write.key, scratch);
}
