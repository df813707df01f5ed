//! Tumbling and hopping windows. Each has an entry and a slot, with the same index.

use weir_core::Bytes;

use super::{Due, Windowing};
use crate::{
    layout::Table,
    live::Put,
    schedule::{Cause, Schedule},
    shard::Shard,
};

pub(crate) struct FixedWindows {
    pub table: Table,
    pub size: i64,
    pub every: i64,
}

impl FixedWindows {
    fn slot(
        &self,
        schedule: &mut Schedule,
        shard: &mut Shard,
        end: i64,
        key: &[u8],
    ) -> Result<u32, String> {
        let (entry, is_new) = schedule.load(shard, &self.table, Some(end), key)?;
        if is_new {
            schedule.add_slot(entry, schedule.entries[entry].value.clone(), None);
        }
        Ok(entry as u32)
    }
}

impl Windowing for FixedWindows {
    fn entry_key(&self, key: &[u8], time: i64, out: &mut Vec<u8>) {
        let start = time.saturating_sub(time.rem_euclid(self.every));
        (self.table).write_key(Some(start.saturating_add(self.size)), key, out);
    }

    fn add_row(
        &mut self,
        schedule: &mut Schedule,
        shard: &mut Shard,
        key: &[u8],
        cause: Cause,
    ) -> Result<bool, String> {
        // The first window that holds the row and has not ended starts after this.
        let after = cause.time.max(cause.progress.partition) - self.size;
        let mut start = (after - after.rem_euclid(self.every)).saturating_add(self.every);
        let is_on_time = start <= cause.time;
        while start <= cause.time {
            let end = start + self.size;
            let slot = self.slot(schedule, shard, end, key)?;
            schedule.add_row(slot, (start, end), cause);
            start += self.every;
        }
        Ok(is_on_time)
    }

    fn add_due(
        &mut self,
        schedule: &mut Schedule,
        shard: &mut Shard,
        due: &Due,
    ) -> Result<(), String> {
        let slot = self.slot(schedule, shard, due.time, &due.key)?;
        let window = (due.time.saturating_sub(self.size), due.time);
        schedule.add_close(slot, window, due.partition);
        Ok(())
    }

    fn value(&self, schedule: &Schedule, entry: usize, _: &mut Vec<Put>) -> Option<Bytes> {
        schedule.slots[entry].state.clone()
    }
}
