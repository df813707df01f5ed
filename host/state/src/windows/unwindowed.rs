//! State outside windows, with its timer and its time to live.

use weir_core::{Bytes, EventKind};

use super::{Due, Windowing, move_in_index, place_in_index};
use crate::{
    encoding::{Reader, damaged, write_integer, write_optional},
    layout::Table,
    live::Put,
    schedule::{Cause, Schedule},
    shard::Shard,
    time::Progress,
};

/// The value of a key's entry.
pub(crate) struct StoredKey {
    pub timer: Option<i64>,
    /// The time of its entry in the table of timers.
    pub timer_indexed_at: Option<i64>,
    /// The event time at its last row. It is always kept, so that a `ttl` can be added later.
    pub touched: i64,
    /// The time of its entry in the table for expiry.
    pub touched_indexed_at: i64,
    pub state: Bytes,
}

impl StoredKey {
    pub fn parse(value: &[u8]) -> Option<Self> {
        let mut reader = Reader(value);
        Some(Self {
            timer: reader.optional()?,
            timer_indexed_at: reader.optional()?,
            touched: reader.integer()?,
            touched_indexed_at: reader.integer()?,
            state: reader.0.into(),
        })
    }

    pub fn to_bytes(&self) -> Bytes {
        let mut out = Vec::with_capacity(40 + self.state.len());
        write_optional(self.timer, &mut out);
        write_optional(self.timer_indexed_at, &mut out);
        write_integer(self.touched, &mut out);
        write_integer(self.touched_indexed_at, &mut out);
        out.extend_from_slice(&self.state);
        out[..].into()
    }
}

pub(crate) struct Unwindowed {
    pub table: Table,
    pub timers: Table,
    pub expiry: Table,
    pub lateness: i64,
    pub ttl: Option<i64>,
    pub has_timers: bool,
    pub fires_singly: bool,
    /// One for each entry of the schedule.
    pub keys: Vec<KeyState>,
}

pub(crate) struct KeyState {
    slot: u32,
    /// An earlier event has run on the slot, and may have set its timer.
    has_run: bool,
    is_due: bool,
    touched: Option<i64>,
    timer_indexed_at: Option<i64>,
    touched_indexed_at: Option<i64>,
}

impl Unwindowed {
    fn load(
        &mut self,
        schedule: &mut Schedule,
        shard: &mut Shard,
        key: &[u8],
    ) -> Result<usize, String> {
        let (entry, is_new) = schedule.load(shard, &self.table, None, key)?;
        if is_new {
            let value = schedule.entries[entry].value.as_ref();
            let stored = value.map(|it| StoredKey::parse(it).ok_or_else(damaged));
            let stored = stored.transpose()?;
            let stored = stored.as_ref();
            let timer = stored.and_then(|it| it.timer).filter(|_| self.has_timers);
            self.keys.push(KeyState {
                slot: schedule.add_slot(entry, stored.map(|it| it.state.clone()), timer),
                has_run: false,
                is_due: false,
                touched: stored.map(|it| it.touched),
                timer_indexed_at: stored.and_then(|it| it.timer_indexed_at),
                touched_indexed_at: stored.map(|it| it.touched_indexed_at),
            });
        }
        Ok(entry)
    }

    /// Fires the key's timers up to `watermark`, and drops its state if that has expired by then. With
    /// `singly`, it stops after one timer.
    fn advance(
        &mut self,
        schedule: &mut Schedule,
        entry: usize,
        (partition, watermark): (u32, i64),
        singly: bool,
    ) {
        let key = &mut self.keys[entry];
        let expiry = key
            .touched
            .zip(self.ttl)
            .map(|(at, ttl)| at.saturating_add(ttl));
        let expiry = expiry.filter(|&it| it <= watermark);
        let until = expiry.unwrap_or(watermark);
        let due = schedule.slots[key.slot as usize]
            .timer
            .filter(|&it| it <= until);
        let single = due.filter(|_| singly);
        if self.has_timers && (key.has_run || due.is_some()) {
            let cause = Cause {
                row: None,
                partition,
                time: single.unwrap_or(until),
                progress: single.map_or(Progress::NONE, |it| Progress::at(it.saturating_sub(1))),
                owner: 0,
            };
            schedule.add_event(EventKind::Timer, key.slot, 0, (0, 0), cause);
        }
        if expiry.is_some() && single.is_none() {
            key.slot = schedule.add_slot(entry, None, None);
            (key.has_run, key.touched) = (false, None);
        }
    }
}

impl Windowing for Unwindowed {
    fn entry_key(&self, key: &[u8], _: i64, out: &mut Vec<u8>) {
        self.table.write_key(None, key, out);
    }

    fn add_row(
        &mut self,
        schedule: &mut Schedule,
        shard: &mut Shard,
        key: &[u8],
        cause: Cause,
    ) -> Result<bool, String> {
        let entry = self.load(schedule, shard, key)?;
        self.advance(
            schedule,
            entry,
            (cause.partition, cause.progress.watermark),
            false,
        );
        let key = &mut self.keys[entry];
        let now = (cause.time).max(cause.progress.partition.saturating_add(self.lateness));
        (key.has_run, key.touched) = (true, key.touched.max(Some(now)));
        schedule.add_row(key.slot, (0, 0), cause);
        Ok(true)
    }

    fn add_due(
        &mut self,
        schedule: &mut Schedule,
        shard: &mut Shard,
        due: &Due,
    ) -> Result<(), String> {
        let entry = self.load(schedule, shard, &due.key)?;
        if !std::mem::replace(&mut self.keys[entry].is_due, true) {
            self.advance(
                schedule,
                entry,
                (due.partition, due.watermark),
                self.fires_singly,
            );
        }
        Ok(())
    }

    fn value(&self, schedule: &Schedule, entry: usize, puts: &mut Vec<Put>) -> Option<Bytes> {
        let (key, loaded) = (&self.keys[entry], &schedule.entries[entry]);
        let slot = &schedule.slots[key.slot as usize];
        let touched = key.touched.filter(|_| slot.state.is_some());
        let timer_at = place_in_index(slot.timer, key.timer_indexed_at, key.is_due);
        let touched_at = place_in_index(touched, key.touched_indexed_at, key.is_due);
        let owner = (loaded.shard, loaded.key_fields());
        for (index, old, new) in [
            (&self.timers, key.timer_indexed_at, timer_at),
            (&self.expiry, key.touched_indexed_at, touched_at),
        ] {
            // A key that was taken as due is listed anew, even for the same time.
            let kept = old.filter(|_| !key.is_due);
            move_in_index(index, owner, [old, kept], puts);
            move_in_index(index, owner, [kept, new], puts);
        }
        let stored = StoredKey {
            timer: slot.timer,
            timer_indexed_at: timer_at,
            touched: touched?,
            touched_indexed_at: touched_at?,
            state: slot.state.clone()?,
        };
        Some(stored.to_bytes())
    }
}
