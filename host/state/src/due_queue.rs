//! The keys of one table that is ordered by time, earliest first, in bounded memory.
//!
//! It merges the keys that were added lately with those in the store. It may list keys whose
//! entries have been deleted since.

use std::collections::{BTreeMap, VecDeque};

use weir_core::{Bytes, ShardId};

use crate::{layout::Table, store::Store};

const KEYS_PER_SCAN: usize = 4096;

pub(crate) struct DueQueue {
    pub table: Table,
    added: BTreeMap<i64, Bucket>,
    /// The next keys of the store.
    scanned: VecDeque<Bytes>,
    /// Where the next scan starts. `None` once `added` has every key that `scanned` lacks.
    scan_from: Option<Vec<u8>>,
}

/// The keys with one time. They are sorted only when that time has come.
#[derive(Default)]
struct Bucket {
    keys: Vec<Bytes>,
    is_descending: bool,
}

impl DueQueue {
    pub fn new(table: Table) -> Self {
        Self {
            scan_from: Some(table.start().to_vec()),
            table,
            added: BTreeMap::new(),
            scanned: VecDeque::new(),
        }
    }

    pub fn push(&mut self, key: Bytes) {
        let bucket = self.added.entry(self.table.split(&key).0).or_default();
        bucket.keys.push(key);
        bucket.is_descending = false;
    }

    pub fn first_time(&mut self, store: &dyn Store, shard: ShardId) -> Result<Option<i64>, String> {
        if let Some(from) = self.scan_from.as_ref().filter(|_| self.scanned.is_empty()) {
            let entries = store.scan(shard, from, &self.table.end(), KEYS_PER_SCAN)?;
            self.scan_from = entries.last().map(|(key, _)| [key, &[0][..]].concat());
            self.scanned = entries.into_iter().map(|(key, _)| key).collect();
        }
        Ok(self.known_first_time())
    }

    /// Removes the first key, if its time is `until` or earlier.
    pub fn pop(
        &mut self,
        store: &dyn Store,
        shard: ShardId,
        until: i64,
    ) -> Result<Option<Bytes>, String> {
        let Some(time) = self.first_time(store, shard)?.filter(|&it| it <= until) else {
            return Ok(None);
        };
        let Some(mut entry) = self.added.first_entry().filter(|it| *it.key() == time) else {
            return Ok(self.scanned.pop_front());
        };
        let bucket = entry.get_mut();
        if !std::mem::replace(&mut bucket.is_descending, true) {
            bucket.keys.sort_unstable_by(|a, b| b[..].cmp(a));
        }
        let is_earlier = |key: &mut Bytes| bucket.keys.last().is_some_and(|it| key[..] < it[..]);
        let key = (self.scanned.pop_front_if(is_earlier)).or_else(|| bucket.keys.pop());
        if bucket.keys.is_empty() {
            entry.remove();
        }
        Ok(key)
    }

    /// Forgets the keys that the store has, to scan for them later.
    pub fn evict(&mut self, is_uncommitted: impl Fn(&Bytes) -> bool) {
        if let Some(time) = self.known_first_time() {
            let first = self.table.timed_key(time, &[]).to_vec();
            self.scan_from = self.scan_from.take().into_iter().chain([first]).min();
        }
        self.scanned.clear();
        self.added.retain(|_, bucket| {
            bucket.keys.retain(&is_uncommitted);
            bucket.keys.shrink_to_fit();
            !bucket.keys.is_empty()
        });
    }

    fn known_first_time(&self) -> Option<i64> {
        let scanned = self.scanned.front().map(|key| self.table.split(key).0);
        scanned
            .into_iter()
            .chain(self.added.keys().next().copied())
            .min()
    }
}
