//! One shard as a running step sees it: its store, behind a cache with the uncommitted changes.

use std::{collections::VecDeque, sync::Arc};

use foldhash::HashMap;
use weir_core::{Bytes, ShardId};

use crate::{
    due_queue::DueQueue,
    layout::{METADATA_KEY, Table, is_state},
    metadata::Metadata,
    pending::Write,
    store::{MAX_SCAN_BYTES, Store},
};

/// About what an entry costs beside its key and value, in the cache and in a queue.
const ENTRY_OVERHEAD: usize = 140;

pub struct Shard {
    id: ShardId,
    store: Arc<dyn Store>,
    pub metadata: Metadata,
    /// Whether the metadata must be written even if no entry is.
    pub(crate) is_changed: bool,
    cache: HashMap<Bytes, Cached>,
    cached_bytes: usize,
    queues: Vec<DueQueue>,
    /// The deleted keys of each uncommitted batch, oldest first.
    deleted: VecDeque<(u64, Bytes)>,
    /// The number of the current batch, from 1.
    batch: u64,
    writes: Vec<Write>,
}

struct Cached {
    /// `None` hides an entry that the store may still have.
    value: Option<Bytes>,
    /// The batch that wrote it, or 0 if it was read from the store.
    batch: u64,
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
            cache: HashMap::default(),
            cached_bytes: 0,
            queues: Vec::new(),
            deleted: VecDeque::new(),
            batch: 1,
            writes: Vec::new(),
        })
    }

    pub fn id(&self) -> ShardId {
        self.id
    }

    pub fn get(&mut self, key: &Bytes) -> Result<Option<Bytes>, String> {
        if let Some(cached) = self.cache.get(key) {
            return Ok(cached.value.clone());
        }
        // Copy it, since a store's value may keep a whole block of its file in memory.
        let value = self.store.get(self.id, key)?.map(|it| Bytes::new(&it));
        if value.is_some() {
            self.insert(Bytes::new(key), value.clone(), 0);
        }
        Ok(value)
    }

    /// `None` deletes. An entry that may exist must have been read since the batch began, unless it
    /// is an index's and is being deleted.
    pub fn put(&mut self, key: Bytes, value: Option<Bytes>) {
        let old = self.insert(key.clone(), value.clone(), self.batch);
        let existed = old
            .as_ref()
            .map_or(value.is_none(), |it| it.value.is_some());
        if is_state(&key) {
            let (metadata, size) = (&mut self.metadata, |it: &Bytes| {
                (key.len() + it.len()) as u64
            });
            let old = old.and_then(|it| it.value);
            metadata.keys += u64::from(value.is_some());
            metadata.keys = metadata.keys.saturating_sub(old.is_some().into());
            metadata.bytes += value.as_ref().map_or(0, size);
            metadata.bytes = metadata.bytes.saturating_sub(old.as_ref().map_or(0, size));
        }
        match (&value, Table::timed_of(&key)) {
            (None, _) => self.deleted.push_back((self.batch, key.clone())),
            (Some(_), Some(table)) if !existed => queue(&mut self.queues, table).push(key.clone()),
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
        queue(&mut self.queues, table.start()).first_time(&*self.store, self.id)
    }

    /// The first keys of `table` whose time is `until` or earlier. Each is returned once, so the
    /// caller must delete them all before it asks again.
    pub(crate) fn take_due(
        &mut self,
        table: &Table,
        until: i64,
        limit: usize,
    ) -> Result<Vec<Bytes>, String> {
        let (mut due, mut bytes) = (Vec::new(), 0);
        while due.len() < limit && bytes < MAX_SCAN_BYTES {
            let queue = queue(&mut self.queues, table.start());
            let Some(key) = queue.pop(&*self.store, self.id, until)? else {
                break;
            };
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
        while let Some((_, key)) = self.deleted.pop_front_if(|it| it.0 <= committed) {
            if (self.cache.get(&key)).is_some_and(|it| it.value.is_none() && it.batch <= committed)
            {
                self.cache.remove(&key);
                self.cached_bytes -= cost(&key, None);
            }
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
        self.cached_bytes
    }

    /// Drops all that the store has.
    pub(crate) fn evict(&mut self, committed: u64) {
        self.cache.retain(|_, it| it.batch > committed);
        self.cache.shrink_to_fit();
        let costs = self
            .cache
            .iter()
            .map(|(key, it)| cost(key, it.value.as_ref()));
        self.cached_bytes = costs.sum();
        for queue in &mut self.queues {
            queue.evict(|key| self.cache.contains_key(key));
        }
    }

    fn insert(&mut self, key: Bytes, value: Option<Bytes>, batch: u64) -> Option<Cached> {
        let key_cost = cost(&key, None);
        self.cached_bytes += cost(&key, value.as_ref());
        let old = self.cache.insert(key, Cached { value, batch })?;
        self.cached_bytes -= key_cost + old.value.as_ref().map_or(0, |it| it.len());
        Some(old)
    }
}

fn cost(key: &Bytes, value: Option<&Bytes>) -> usize {
    ENTRY_OVERHEAD + key.len() + value.map_or(0, |it| it.len())
}

fn queue<'a>(queues: &'a mut Vec<DueQueue>, prefix: &[u8]) -> &'a mut DueQueue {
    let known = queues.iter().position(|it| it.table.start() == prefix);
    let index = known.unwrap_or_else(|| {
        queues.push(DueQueue::new(Table::from_prefix(prefix)));
        queues.len() - 1
    });
    &mut queues[index]
}
