//! The keys of one table that is ordered by time, earliest first, in bounded memory.
//!
//! It merges the keys that were added lately with those in the store. It may list keys whose
//! entries have been deleted since.

use std::collections::{BTreeMap, VecDeque};

use weir_core::{Bytes, ShardId};

use crate::{
    cache::Cache,
    encoding::{bytes_at, write_bytes},
    layout::Table,
    store::Store,
};

/// A scan reads about this much, going by the size of the entries that the last one found.
const BYTES_PER_SCAN: usize = 128 << 10;
const KEYS_IN_FIRST_SCAN: usize = 4;

/// About what a bucket costs in memory beside its keys.
const BUCKET_OVERHEAD: usize = 150;

pub(crate) struct DueQueue {
    pub table: Table,
    added: BTreeMap<i64, Bucket>,
    /// The memory of `added`.
    pub bytes: usize,
    /// The next keys of the store.
    scanned: VecDeque<Bytes>,
    /// Where the next scan starts. `None` once `added` has every key that `scanned` lacks.
    scan_from: Option<Vec<u8>>,
    keys_per_scan: usize,
}

/// The keys with one time. They are sorted only when that time has come.
#[derive(Default)]
struct Bucket {
    /// The keys, each with its length before it.
    keys: Vec<u8>,
    /// Where the keys that are left start.
    offsets: Vec<u32>,
    is_descending: bool,
}

impl Bucket {
    fn iter(&self) -> impl DoubleEndedIterator<Item = &[u8]> {
        (self.offsets.iter()).map(|&at| bytes_at(&self.keys, at).0)
    }

    fn sort(&mut self) {
        if !std::mem::replace(&mut self.is_descending, true) {
            let keys = &self.keys;
            (self.offsets).sort_unstable_by_key(|&at| std::cmp::Reverse(bytes_at(keys, at).0));
        }
    }

    fn bytes(&self) -> usize {
        BUCKET_OVERHEAD + self.keys.capacity() + self.offsets.capacity() * size_of::<u32>()
    }
}

impl DueQueue {
    pub fn new(table: Table) -> Self {
        Self {
            scan_from: Some(table.start().to_vec()),
            table,
            added: BTreeMap::new(),
            bytes: 0,
            scanned: VecDeque::new(),
            keys_per_scan: KEYS_IN_FIRST_SCAN,
        }
    }

    /// Whether the cache has every entry of the table, because each was put or scanned into it.
    pub fn is_cached(&self) -> bool {
        self.scan_from.is_none()
    }

    pub fn push(&mut self, key: &[u8]) {
        let bucket = self.added.entry(self.table.split(key).0).or_default();
        if !bucket.offsets.is_empty() {
            self.bytes -= bucket.bytes();
        }
        bucket.offsets.push(bucket.keys.len() as u32);
        write_bytes(key, &mut bucket.keys);
        bucket.is_descending = false;
        self.bytes += bucket.bytes();
    }

    /// Reads the store's next entries into `cache`, if the queue needs their keys. Call it before
    /// [`Self::first_time`] and [`Self::pop`].
    pub fn scan(
        &mut self,
        store: &dyn Store,
        shard: ShardId,
        cache: &mut Cache,
    ) -> Result<(), String> {
        let Some(from) = self.scan_from.as_ref().filter(|_| self.scanned.is_empty()) else {
            return Ok(());
        };
        let entries = store.scan(shard, from, &self.table.end(), self.keys_per_scan)?;
        self.scan_from = entries.last().map(|(key, _)| [key, &[0][..]].concat());
        let bytes: usize = entries.iter().map(|it| it.0.len() + it.1.len()).sum();
        if let Some(fitting) = (BYTES_PER_SCAN * entries.len()).checked_div(bytes) {
            self.keys_per_scan = fitting.max(1);
        }
        for (key, value) in entries {
            cache.fill(&key, &value);
            self.scanned.push_back(key);
        }
        Ok(())
    }

    pub fn first_time(&self) -> Option<i64> {
        let scanned = self.scanned.front().map(|key| self.table.split(key).0);
        scanned
            .into_iter()
            .chain(self.added.keys().next().copied())
            .min()
    }

    /// Keys that [`Self::pop`] is likely to give next.
    pub fn upcoming(&self) -> impl Iterator<Item = &[u8]> {
        let first = self.added.values().take(1);
        first.flat_map(|it| it.iter().rev())
    }

    /// Removes the first key, if its time is `until` or earlier.
    pub fn pop(&mut self, until: i64) -> Option<Bytes> {
        let time = self.first_time().filter(|&it| it <= until)?;
        let Some(mut entry) = self.added.first_entry().filter(|it| *it.key() == time) else {
            return self.scanned.pop_front();
        };
        let bucket = entry.get_mut();
        bucket.sort();
        let first = bucket.iter().next_back()?;
        if let Some(earlier) = self.scanned.pop_front_if(|key| key[..] < *first) {
            return Some(earlier);
        }
        let key = Bytes::new(first);
        bucket.offsets.pop();
        if bucket.offsets.is_empty() {
            self.bytes -= entry.remove().bytes();
        }
        Some(key)
    }

    /// Forgets the keys that the store has, to scan for them later.
    pub fn evict(&mut self, is_uncommitted: impl Fn(&[u8]) -> bool) {
        let added = std::mem::take(&mut self.added);
        // From the very key, or each scan would first pass all that were deleted before it.
        let first = added.values().next().and_then(|it| it.iter().min());
        let known = first
            .into_iter()
            .chain(self.scanned.front().map(|it| &**it));
        self.scan_from = known.map(Vec::from).chain(self.scan_from.take()).min();
        self.scanned.clear();
        self.bytes = 0;
        let keys = added.values().flat_map(Bucket::iter);
        (keys.filter(|it| is_uncommitted(it))).for_each(|it| self.push(it));
    }
}
