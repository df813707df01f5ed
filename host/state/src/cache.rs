//! The entries of one shard that are in memory, each with the batch that wrote it.

use crate::byte_map::ByteMap;

const BATCH_BYTES: usize = size_of::<u64>();

/// The batch of an entry that was read from the store.
const STORED: u64 = 0;

/// A deleted entry has no value, and hides the one that the store may still have.
#[derive(Default)]
pub(crate) struct Cache {
    /// The batch and then, unless the entry is deleted, one byte and its value.
    entries: ByteMap,
    scratch: Vec<u8>,
}

impl Cache {
    /// `None` if only the store can tell.
    pub fn get(&self, key: &[u8]) -> Option<Option<&[u8]>> {
        self.entries.get(key).map(value_of)
    }

    pub fn prefetch<K: AsRef<[u8]>>(&self, keys: impl Iterator<Item = K>) {
        self.entries.prefetch(keys);
    }

    /// Returns the replaced value's length: `Some(None)` if it was deleted, `None` if not cached.
    pub fn put(&mut self, key: &[u8], value: Option<&[u8]>, batch: u64) -> Option<Option<usize>> {
        self.scratch.clear();
        self.scratch.extend(batch.to_ne_bytes());
        if let Some(value) = value {
            self.scratch.push(0);
            self.scratch.extend_from_slice(value);
        }
        let replaced = self.entries.insert(key, &self.scratch)?;
        Some(replaced.checked_sub(BATCH_BYTES + 1))
    }

    /// Adds an entry of the store, unless the cache has a newer value or a deletion.
    pub fn fill(&mut self, key: &[u8], value: &[u8]) {
        if self.entries.get(key).is_none() {
            self.put(key, Some(value), STORED);
        }
    }

    /// Drops a deleted entry if the store, which has all up to batch `committed`, has dropped it.
    pub fn forget_deleted(&mut self, key: &[u8], committed: u64) {
        let entry = self.entries.get(key);
        if entry.is_some_and(|it| value_of(it).is_none() && batch_of(it) <= committed) {
            self.entries.remove(key);
        }
    }

    /// Drops all that the store has.
    pub fn evict(&mut self, committed: u64) {
        let all = std::mem::take(&mut self.entries);
        for (key, entry) in all.iter().filter(|it| batch_of(it.1) > committed) {
            self.entries.insert(key, entry);
        }
    }

    pub fn bytes(&self) -> usize {
        self.entries.allocated()
    }
}

fn batch_of(entry: &[u8]) -> u64 {
    (entry.first_chunk()).map_or(STORED, |it| u64::from_ne_bytes(*it))
}

fn value_of(entry: &[u8]) -> Option<&[u8]> {
    entry.get(BATCH_BYTES + 1..)
}
