//! One shard as a running step sees it: its store, behind a cache with the uncommitted changes.

use std::{collections::VecDeque, sync::Arc};

use weir_core::{Bytes, ShardId};

use crate::{
    byte_map::PREFETCHED_KEYS,
    cache::Cache,
    due_queue::DueQueue,
    layout::{METADATA_KEY, Table, is_state},
    metadata::Metadata,
    pending::Write,
    store::{MAX_SCAN_BYTES, Store},
};

/// About what a key costs in the list of deleted keys.
const DELETED_KEY_BYTES: usize = 80;

pub struct Shard {
    id: ShardId,
    store: Arc<dyn Store>,
    pub metadata: Metadata,
    /// Whether the metadata must be written even if no entry is.
    pub(crate) is_changed: bool,
    cache: Cache,
    queues: Vec<DueQueue>,
    /// The deleted keys of each uncommitted batch, oldest first.
    deleted: VecDeque<(u64, Bytes)>,
    /// The number of the current batch, from 1.
    batch: u64,
    writes: Vec<Write>,
}

impl Shard {
    /// Fails if the stored state does not fit the step that `wanted` describes.
    pub fn open(store: Arc<dyn Store>, id: ShardId, wanted: &Metadata) -> Result<Self, String> {
        let mut metadata = Metadata::load(&*store, id)?.unwrap_or_default();
        metadata.adapt_to(wanted)?;
        Ok(Self {
            id,
            store,
            metadata,
            is_changed: false,
            cache: Cache::default(),
            queues: Vec::new(),
            deleted: VecDeque::new(),
            batch: 1,
            writes: Vec::new(),
        })
    }

    pub fn id(&self) -> ShardId {
        self.id
    }

    pub fn get(&mut self, key: &[u8]) -> Result<Option<Bytes>, String> {
        if let Some(value) = self.cache.get(key) {
            return Ok(value.map(Bytes::new));
        }
        // Every new window is looked up, and the store would take long to find nothing.
        let has_key = |it: &&DueQueue| Table::timed_of(key) == Some(it.table.start());
        if (self.queues.iter().find(has_key)).is_some_and(DueQueue::is_cached) {
            return Ok(None);
        }
        let value = self.store.get(self.id, key)?;
        if let Some(value) = &value {
            self.cache.fill(key, value);
        }
        Ok(value)
    }

    /// Makes it quicker to get or put these keys next.
    pub(crate) fn prefetch<K: AsRef<[u8]>>(&self, keys: impl Iterator<Item = K>) {
        self.cache.prefetch(keys);
    }

    /// `None` deletes. An entry that may exist must have been read since the batch began, unless it
    /// is an index's and is being deleted.
    pub fn put(&mut self, key: Bytes, value: Option<Bytes>) {
        let old = self.cache.put(&key, value.as_deref(), self.batch);
        let existed = old.map_or(value.is_none(), |it| it.is_some());
        if is_state(&key) {
            let (metadata, old) = (&mut self.metadata, old.flatten());
            let size = |length: usize| (key.len() + length) as u64;
            metadata.keys += u64::from(value.is_some());
            metadata.keys = metadata.keys.saturating_sub(old.is_some().into());
            metadata.bytes += value.as_ref().map_or(0, |it| size(it.len()));
            metadata.bytes = metadata.bytes.saturating_sub(old.map_or(0, size));
        }
        match (&value, Table::timed_of(&key)) {
            (None, _) => self.deleted.push_back((self.batch, key.clone())),
            (Some(_), Some(table)) if !existed => queue(&mut self.queues, table).push(&key),
            _ => {}
        }
        let shard = self.id;
        self.writes.push(Write {
            shard,
            key,
            value,
            existed,
        });
    }

    /// The earliest time in `table`. It may be that of a deleted entry.
    pub(crate) fn first_time(&mut self, table: &Table) -> Result<Option<i64>, String> {
        Ok(self.scanned_queue(table)?.first_time())
    }

    /// The first keys of `table` whose time is `until` or earlier. Each is returned once, so the
    /// caller must delete them all before it asks again.
    pub(crate) fn take_due(
        &mut self,
        table: &Table,
        until: i64,
        limit: usize,
    ) -> Result<Vec<Bytes>, String> {
        let (mut due, mut bytes, mut popped) = (Vec::new(), 0, 0);
        while due.len() < limit && bytes < MAX_SCAN_BYTES {
            let Some(key) = self.scanned_queue(table)?.pop(until) else {
                break;
            };
            if popped % PREFETCHED_KEYS == 0 {
                let upcoming = queue(&mut self.queues, table.start()).upcoming();
                self.cache.prefetch(upcoming.take(PREFETCHED_KEYS));
            }
            popped += 1;
            if let Some(value) = self.get(&key)?.filter(|_| due.last() != Some(&key)) {
                bytes += key.len() + value.len();
                due.push(key);
            }
        }
        Ok(due)
    }

    /// Starts batch number `batch`. The store has every change up to batch `committed`.
    pub(crate) fn begin(&mut self, batch: u64, committed: u64) {
        self.batch = batch;
        let mut left = self.deleted.partition_point(|it| it.0 <= committed);
        while left > 0 {
            let count = left.min(PREFETCHED_KEYS);
            (self.cache).prefetch(self.deleted.range(..count).map(|it| &it.1));
            for (_, key) in self.deleted.drain(..count) {
                self.cache.forget_deleted(&key, committed);
            }
            left -= count;
        }
    }

    /// Ends the batch, and returns its changes in order.
    pub fn finish(&mut self) -> Vec<Write> {
        if std::mem::take(&mut self.is_changed) || !self.writes.is_empty() {
            self.writes.push(Write {
                shard: self.id,
                key: METADATA_KEY.into(),
                value: Some(self.metadata.to_bytes()[..].into()),
                existed: true,
            });
        }
        std::mem::take(&mut self.writes)
    }

    pub(crate) fn cached_bytes(&self) -> usize {
        let queued: usize = self.queues.iter().map(|it| it.bytes).sum();
        self.cache.bytes() + queued + self.deleted.len() * DELETED_KEY_BYTES
    }

    /// Drops all that the store has.
    pub(crate) fn evict(&mut self, committed: u64) {
        self.cache.evict(committed);
        for queue in &mut self.queues {
            queue.evict(|key| self.cache.get(key).is_some());
        }
    }

    fn scanned_queue(&mut self, table: &Table) -> Result<&mut DueQueue, String> {
        let queue = queue(&mut self.queues, table.start());
        queue.scan(&*self.store, self.id, &mut self.cache)?;
        Ok(queue)
    }
}

fn queue<'a>(queues: &'a mut Vec<DueQueue>, prefix: &[u8]) -> &'a mut DueQueue {
    let known = queues.iter().position(|it| it.table.start() == prefix);
    let index = known.unwrap_or_else(|| {
        queues.push(DueQueue::new(Table::from_prefix(prefix)));
        queues.len() - 1
    });
    &mut queues[index]
}
