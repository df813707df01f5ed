//! The events that a child is to run, the slots that they run on, and the entries behind those.

use std::collections::BTreeMap;

use foldhash::HashMap;
use weir_core::{Bytes, EventKind, KeyedEvent, ShardId};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::{layout::Table, shard::Shard, time::Progress};

/// About what an entry costs with its slot and an event, beside its key and value.
const ENTRY_OVERHEAD: usize = 300;

#[derive(Default)]
pub(crate) struct Schedule {
    pub entries: Vec<LoadedEntry>,
    pub slots: Vec<Slot>,
    pub events: Vec<(KeyedEvent, Cause)>,
    /// About how much memory the entries take.
    pub loaded_bytes: usize,
    index: BTreeMap<ShardId, HashMap<Bytes, usize>>,
    scratch: Vec<u8>,
}

/// A stored entry that the events may change. It need not exist yet.
pub(crate) struct LoadedEntry {
    pub shard: ShardId,
    pub key: Bytes,
    /// The length of the key's end that holds the key fields.
    fields_length: usize,
    pub value: Option<Bytes>,
}

impl LoadedEntry {
    pub fn key_fields(&self) -> &[u8] {
        &self.key[self.key.len() - self.fields_length..]
    }
}

/// One state. It holds the stored state until the child has run, and then the child's.
pub(crate) struct Slot {
    pub entry: usize,
    pub state: Option<Bytes>,
    pub timer: Option<i64>,
}

/// Why an event ran, and so where its records come from.
#[derive(Clone, Copy, Debug)]
pub struct Cause {
    /// `None` for a timer or the end of a window.
    pub row: Option<u32>,
    /// An index into [`crate::BatchTime::partitions`], which also gives the shard.
    pub partition: u32,
    pub time: i64,
    pub progress: Progress,
    /// Without a row: a digest of the shard, the key and the window. With `time` it names the event.
    pub owner: u64,
}

impl Schedule {
    /// The index of an entry in `entries`, and whether this call added it.
    pub fn load(
        &mut self,
        shard: &mut Shard,
        table: &Table,
        time: Option<i64>,
        key_fields: &[u8],
    ) -> Result<(usize, bool), String> {
        table.write_key(time, key_fields, &mut self.scratch);
        let index = self.index.entry(shard.id()).or_default();
        if let Some(&known) = index.get(&self.scratch[..]) {
            return Ok((known, false));
        }
        let key = Bytes::new(&self.scratch);
        let value = shard.get(&key)?;
        self.loaded_bytes += ENTRY_OVERHEAD + key.len() + value.as_ref().map_or(0, |it| it.len());
        index.insert(key.clone(), self.entries.len());
        self.entries.push(LoadedEntry {
            shard: shard.id(),
            key,
            fields_length: key_fields.len(),
            value,
        });
        Ok((self.entries.len() - 1, true))
    }

    pub fn add_slot(&mut self, entry: usize, state: Option<Bytes>, timer: Option<i64>) -> u32 {
        self.slots.push(Slot {
            entry,
            state,
            timer,
        });
        self.slots.len() as u32 - 1
    }

    pub fn add_row(&mut self, slot: u32, window: (i64, i64), cause: Cause) {
        let row = cause.row.unwrap_or_default();
        self.add_event(EventKind::Row, slot, row, window, cause);
    }

    pub fn add_close(&mut self, slot: u32, window: (i64, i64), partition: u32) {
        let cause = Cause {
            row: None,
            partition,
            time: window.1,
            progress: Progress::at(window.1.saturating_sub(1)),
            owner: 0,
        };
        self.add_event(EventKind::Close, slot, 0, window, cause);
    }

    pub fn add_event(
        &mut self,
        kind: EventKind,
        slot: u32,
        operand: u32,
        (start, end): (i64, i64),
        mut cause: Cause,
    ) {
        if cause.row.is_none() {
            let entry = &self.entries[self.slots[slot as usize].entry];
            let of_key = xxh3_64_with_seed(entry.key_fields(), entry.shard.into());
            cause.owner = xxh3_64_with_seed(&start.to_be_bytes(), of_key);
        }
        let time = cause.time;
        let event = KeyedEvent {
            kind,
            slot,
            operand,
            time,
            start,
            end,
        };
        self.events.push((event, cause));
    }
}
