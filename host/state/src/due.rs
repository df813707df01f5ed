//! What an operator does as time goes on: moves its watermarks, and finds the entries that are due.

use std::collections::BTreeMap;

use crate::{
    layout::{Table, TableKind},
    live::LiveState,
    operator::Operator,
    plan::Plan,
    shard::Shard,
    time::{BatchTime, Clock, Completed, ShardCompleted},
    windows::{Due, Windows},
};

impl Operator {
    /// Call this once for each batch, after its rows. `upstream` is given if another keyed child
    /// feeds this one.
    pub fn advance(
        &self,
        state: &mut LiveState,
        time: &BatchTime,
        upstream: Option<&Completed>,
    ) -> Result<(), String> {
        for shard in state.shards.values_mut() {
            let mut clock = self.clock(shard, time)?;
            let before = clock.watermark;
            let upstream = upstream.and_then(|it| it.0.get(&shard.id()));
            let has_ended = upstream.map_or(time.has_source_ended, |it| it.is_final);
            self.move_watermark(&mut clock, time, upstream, has_ended);
            clock.save(time, self.event_time(shard)?);
            // Time that passes while nothing waits for it is not worth a commit.
            shard.is_changed |=
                clock.watermark > before && (has_ended || self.next_due(shard)?.is_some());
        }
        Ok(())
    }

    /// Takes up to about `limit` entries that are due, or fewer if they are large. Each must be planned
    /// and applied before the next call.
    pub fn take_due(
        &self,
        state: &mut LiveState,
        time: &BatchTime,
        limit: usize,
    ) -> Result<Vec<Due>, String> {
        let (mut entries, mut shards) = (Vec::new(), Vec::new());
        for shard in state.shards.values_mut() {
            let clock = self.clock(shard, time)?;
            if self
                .next_due(shard)?
                .is_some_and(|it| it <= clock.watermark)
            {
                shards.push((shard, clock));
            }
        }
        let count = shards.len();
        for (shard, clock) in shards {
            let mean_bytes = (shard.metadata.bytes / shard.metadata.keys.max(1)).max(1) as usize;
            let share = limit
                .min(state.memory.run() / mean_bytes)
                .max(1)
                .div_ceil(count);
            for (table, delay) in self.timed_tables() {
                for key in shard.take_due(&table, clock.watermark.saturating_sub(delay), share)? {
                    let (time, fields) = table.split(&key);
                    entries.push(Due {
                        shard: shard.id(),
                        partition: clock.partition(),
                        watermark: clock.watermark,
                        time,
                        key: fields.into(),
                    });
                }
            }
        }
        Ok(entries)
    }

    /// Like [`Self::plan_rows`], for entries from [`Self::take_due`].
    pub fn plan_due(&self, state: &mut LiveState, entries: &[Due]) -> Result<Option<Plan>, String> {
        let mut plan = Plan::new(self.windowing());
        for due in entries {
            (plan.windowing).add_due(&mut plan.schedule, state.shard(due.shard)?, due)?;
            if entries.len() > 1 && plan.schedule.loaded_bytes > state.memory.run() {
                return Ok(None);
            }
        }
        plan.schedule.events.sort_by_key(|(event, _)| event.time);
        Ok(Some(plan))
    }

    /// How far the due entries have run. `upstream` is as for [`Self::advance`].
    pub fn completed(
        &self,
        state: &mut LiveState,
        time: &BatchTime,
        upstream: Option<&Completed>,
    ) -> Result<Completed, String> {
        let mut completed = BTreeMap::new();
        for shard in state.shards.values_mut() {
            let watermark = self.event_time(shard)?.watermark.unwrap_or(i64::MIN);
            let behind = self.next_due(shard)?.filter(|&it| it <= watermark);
            let upstream = upstream.and_then(|it| it.0.get(&shard.id()));
            let done = ShardCompleted {
                watermark: behind.map_or(watermark, |it| it.saturating_sub(1)),
                has_more: behind.is_some(),
                is_final: behind.is_none()
                    && upstream.map_or(time.has_source_ended, |it| it.is_final),
            };
            completed.insert(shard.id(), done);
        }
        Ok(Completed(completed))
    }

    fn move_watermark(
        &self,
        clock: &mut Clock,
        time: &BatchTime,
        upstream: Option<&ShardCompleted>,
        has_ended: bool,
    ) {
        match self.idle {
            _ if self.follows_clock => clock.observe_everywhere(time.now),
            Some(idle) => clock.pass_idle_time(time, idle),
            None => {}
        }
        let reached = match upstream {
            Some(upstream) => upstream.watermark.saturating_sub(self.lateness),
            None => clock.slowest(),
        };
        let latest = clock.latest.filter(|_| has_ended);
        let last_end = latest.map_or(i64::MIN, |it| self.windows.last_end(it));
        clock.watermark = clock.watermark.max(reached).max(last_end);
    }

    fn next_due(&self, shard: &mut Shard) -> Result<Option<i64>, String> {
        let mut next = None;
        for (table, delay) in self.timed_tables() {
            let first = shard.first_time(&table)?.map(|it| it.saturating_add(delay));
            next = next.into_iter().chain(first).min();
        }
        Ok(next)
    }

    /// The tables that list due entries, each with how long after its time an entry is due.
    fn timed_tables(&self) -> impl Iterator<Item = (Table, i64)> {
        let main = match self.windows {
            Windows::Fixed { .. } => TableKind::Windows,
            _ => TableKind::Timers,
        };
        let expiry = self.ttl.map(|it| (TableKind::Expiry, it));
        let tables = [(main, 0)].into_iter().chain(expiry);
        tables.map(|(kind, delay)| (Table::new(kind, &self.name), delay))
    }
}
