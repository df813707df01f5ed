//! Gathers the changes of many batches into one commit, with only the last change of each entry.

use std::collections::{BTreeMap, hash_map::Entry};

use foldhash::HashMap;
use weir_core::{Bytes, Change, ShardChanges, ShardId};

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

#[derive(Default)]
pub struct PendingChanges {
    /// Each entry's value, and whether it may have existed at the last commit.
    shards: BTreeMap<ShardId, HashMap<Bytes, (Option<Bytes>, bool)>>,
    bytes: usize,
}

impl PendingChanges {
    pub fn add(&mut self, writes: Vec<Write>) {
        let length = |value: &Option<Bytes>| value.as_ref().map_or(0, |it| it.len());
        for Write {
            shard,
            key,
            value,
            existed,
        } in writes
        {
            let cost = CHANGE_OVERHEAD + key.len();
            self.bytes += cost + length(&value);
            match self.shards.entry(shard).or_default().entry(key) {
                Entry::Vacant(entry) => drop(entry.insert((value, existed))),
                // An entry that came and went between two commits needs no change at all.
                Entry::Occupied(entry) if value.is_none() && !entry.get().1 => {
                    self.bytes -= 2 * cost + length(&entry.remove().0);
                }
                Entry::Occupied(mut entry) => {
                    self.bytes -= cost + length(&std::mem::replace(&mut entry.get_mut().0, value));
                }
            }
        }
    }

    /// About how much memory the changes take.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn take(&mut self) -> Vec<ShardChanges> {
        let shards = std::mem::take(self).shards.into_iter();
        let change = |(key, (value, _))| Change { key, value };
        let shards = shards.map(|(shard, changes)| ShardChanges {
            shard,
            changes: changes.into_iter().map(change).collect(),
        });
        shards.collect()
    }
}
