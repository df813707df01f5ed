//! One child's `state`: plans what the child must run for some rows, or as time goes on.

use std::{
    collections::{BTreeMap, btree_map::Entry},
    time::Duration,
};

use weir_core::{
    KeyedSetup, ShardId, StateDeclaration,
    records::{Field, Records, timestamp::Rfc3339},
};
use weir_manifest::{self as manifest, Late};

use crate::{
    encoding::damaged,
    key::encode_key,
    layout::{Table, TableKind},
    live::LiveState,
    metadata::{ChildMetadata, EventTime, StoredField},
    plan::Plan,
    schedule::Cause,
    shard::Shard,
    time::{BatchTime, Clock, Completed, Progress, ShardCompleted, micros},
    windows::{Due, FixedWindows, SessionWindows, Unwindowed, Windowing, Windows},
};

/// A row further ahead of the clock fails, so that one wrong time cannot close every window.
const MAX_AHEAD: Duration = Duration::from_secs(60 * 60);

/// The start of year 0. A bound keeps the arithmetic on windows from overflowing.
const MIN_TIME: i64 = -62_167_219_200_000_000;

/// A run with more stored state than this is split.
const MAX_LOADED_BYTES: usize = 16 << 20;

#[derive(Clone, Debug)]
pub struct Operator {
    /// Empty for the step's own child.
    pub name: String,
    pub key: Vec<Field>,
    pub windows: Windows,
    pub state: StateDeclaration,
    /// A row's time is when it was read, so event time goes on without rows.
    pub follows_clock: bool,
    lateness: i64,
    late: Late,
    idle: Option<Duration>,
    ttl: Option<i64>,
}

/// What an operator needs to know of a row, beside its key.
#[derive(Clone, Copy, Debug)]
pub struct RowTime {
    pub time: Option<i64>,
    /// An index into [`BatchTime::partitions`].
    pub partition: u32,
    /// For the record of another keyed child, that child's progress when it made the record.
    pub upstream: Option<Progress>,
}

/// The entries that are due as of one batch.
pub struct DueEntries {
    pub entries: Vec<Due>,
    /// As of when the entries have run.
    pub completed: Completed,
    /// More are due than were taken.
    pub has_more: bool,
}

impl Operator {
    pub fn setup(config: &manifest::State, key: Vec<Field>) -> KeyedSetup {
        let windows = Windows::new(config.window).kind();
        KeyedSetup { key, windows }
    }

    pub fn new(
        name: &str,
        config: &manifest::State,
        key: Vec<Field>,
        state: StateDeclaration,
    ) -> Self {
        Self {
            name: name.to_owned(),
            key,
            windows: Windows::new(config.window),
            state,
            follows_clock: false,
            lateness: micros(config.lateness.0),
            late: config.late,
            idle: config.idle.nonzero(),
            ttl: config.ttl.nonzero().map(micros),
        }
    }

    /// The metadata of a shard that is new.
    pub fn metadata(&self) -> ChildMetadata {
        ChildMetadata {
            key: StoredField::from_fields(&self.key),
            windows: self.windows,
            state: StoredField::from_fields(&self.state.fields),
            time: EventTime::default(),
        }
    }

    /// Plans `rows`, whose key fields are `keys`, and changes nothing. `None` if `may_split` and
    /// their state is too large for one run.
    pub fn plan_rows(
        &self,
        state: &mut LiveState,
        time: &BatchTime,
        keys: &Records,
        rows: &[RowTime],
        may_split: bool,
    ) -> Result<Option<Plan>, String> {
        let (mut plan, mut key) = (Plan::new(self.windowing()), Vec::new());
        for (row, about) in (0..).zip(rows) {
            let checked = encode_key(&self.key, keys, row as usize, &mut key);
            let row_time = match checked.and_then(|()| check_time(about.time, time.now)) {
                Ok(row_time) => row_time,
                Err(reason) => {
                    plan.rejected.push((row, reason));
                    continue;
                }
            };
            let shard = state.shard(time.partitions[about.partition as usize].shard)?;
            let clock = match plan.clocks.entry(shard.id()) {
                Entry::Occupied(clock) => clock.into_mut(),
                Entry::Vacant(place) => place.insert(self.clock(shard, time)?),
            };
            let cause = Cause {
                row: Some(row),
                partition: about.partition,
                time: row_time,
                progress: self.observe(clock, about, row_time, time.is_redrive),
            };
            if plan
                .windowing
                .add_row(&mut plan.schedule, shard, &key, cause)?
            {
                clock.latest = clock.latest.max(Some(row_time));
            } else {
                plan.late.push(row);
                if self.late == Late::Fail {
                    plan.rejected.push((row, late(&cause)));
                }
            }
            if may_split && plan.schedule.loaded_bytes > MAX_LOADED_BYTES {
                return Ok(None);
            }
        }
        Ok(Some(plan))
    }

    /// Moves the watermarks, and takes up to about `limit` entries that are due. Each must then be
    /// planned and applied. `upstream` is given if another keyed child feeds this one.
    pub fn advance(
        &self,
        state: &mut LiveState,
        time: &BatchTime,
        upstream: Option<&Completed>,
        limit: usize,
    ) -> Result<DueEntries, String> {
        let (mut entries, mut completed, mut has_more) = (Vec::new(), BTreeMap::new(), false);
        let share = limit.div_ceil(state.shards.len().max(1));
        for shard in state.shards.values_mut() {
            let mut clock = self.clock(shard, time)?;
            let before = clock.watermark;
            let upstream = upstream.and_then(|it| it.0.get(&shard.id()));
            let has_ended = upstream.map_or(time.has_source_ended, |it| it.is_final);
            self.move_watermark(&mut clock, time, upstream, has_ended);
            clock.save(time, self.event_time(shard)?);
            let next = self.take_due(shard, &clock, share, &mut entries)?;
            // Time that passes while nothing waits for it is not worth a commit.
            shard.is_changed |= clock.watermark > before && (next.is_some() || has_ended);
            let behind = next.filter(|&it| it <= clock.watermark);
            has_more |= behind.is_some();
            let done = ShardCompleted {
                watermark: behind.map_or(clock.watermark, |it| it.saturating_sub(1)),
                is_final: has_ended && behind.is_none(),
            };
            completed.insert(shard.id(), done);
        }
        let completed = Completed(completed);
        Ok(DueEntries {
            entries,
            completed,
            has_more,
        })
    }

    /// Like [`Self::plan_rows`], for entries from [`Self::advance`].
    pub fn plan_due(&self, state: &mut LiveState, entries: &[Due]) -> Result<Option<Plan>, String> {
        let mut plan = Plan::new(self.windowing());
        for due in entries {
            (plan.windowing).add_due(&mut plan.schedule, state.shard(due.shard)?, due)?;
            if entries.len() > 1 && plan.schedule.loaded_bytes > MAX_LOADED_BYTES {
                return Ok(None);
            }
        }
        plan.schedule.events.sort_by_key(|(event, _)| event.end);
        Ok(Some(plan))
    }

    pub(crate) fn stored<'a>(&self, shard: &'a mut Shard) -> Result<&'a mut ChildMetadata, String> {
        shard
            .metadata
            .children
            .get_mut(&self.name)
            .ok_or_else(damaged)
    }

    pub(crate) fn event_time<'a>(&self, shard: &'a mut Shard) -> Result<&'a mut EventTime, String> {
        self.stored(shard).map(|it| &mut it.time)
    }

    fn clock(&self, shard: &mut Shard, time: &BatchTime) -> Result<Clock, String> {
        let id: ShardId = shard.id();
        Ok(Clock::new(
            self.event_time(shard)?,
            id,
            time,
            self.lateness,
            self.idle,
        ))
    }

    /// Moves time for one row. The row's own time counts, so that a timer which it has overtaken
    /// fires before it.
    fn observe(&self, clock: &mut Clock, row: &RowTime, time: i64, is_redrive: bool) -> Progress {
        let (partition, watermark) = match row.upstream {
            _ if is_redrive => (i64::MIN, i64::MIN),
            Some(it) => [it.partition, it.watermark]
                .map(|it| it.saturating_sub(self.lateness))
                .into(),
            None => (clock.observe(row.partition, time), clock.slowest()),
        };
        Progress {
            partition: partition.max(clock.watermark),
            watermark: watermark.max(clock.watermark),
        }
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
        let last_end = clock
            .latest
            .filter(|_| has_ended)
            .map(|it| self.windows.last_end(it));
        clock.watermark = clock
            .watermark
            .max(reached)
            .max(last_end.unwrap_or(i64::MIN));
    }

    /// Adds a shard's due entries to `entries`, and returns when the next one is due.
    fn take_due(
        &self,
        shard: &mut Shard,
        clock: &Clock,
        limit: usize,
        entries: &mut Vec<Due>,
    ) -> Result<Option<i64>, String> {
        let main = match self.windows {
            Windows::Fixed { .. } => TableKind::Windows,
            _ => TableKind::Timers,
        };
        let mut next = None;
        for (kind, delay) in [(main, 0)]
            .into_iter()
            .chain(self.ttl.map(|it| (TableKind::Expiry, it)))
        {
            let table = Table::new(kind, &self.name);
            for key in shard.take_due(&table, clock.watermark.saturating_sub(delay), limit)? {
                let (time, fields) = table.split(&key);
                entries.push(Due {
                    shard: shard.id(),
                    partition: clock.partition(),
                    watermark: clock.watermark,
                    time,
                    key: fields.into(),
                });
            }
            let first = shard.first_time(&table)?.map(|it| it.saturating_add(delay));
            next = next.into_iter().chain(first).min();
        }
        Ok(next)
    }

    fn windowing(&self) -> Box<dyn Windowing> {
        let (table, index) = (self.windows.table(&self.name), |kind| {
            Table::new(kind, &self.name)
        });
        match self.windows {
            Windows::Fixed { size, every } => Box::new(FixedWindows { table, size, every }),
            Windows::Sessions { gap } => {
                Box::new(SessionWindows::new(table, index(TableKind::Timers), gap))
            }
            Windows::None => Box::new(Unwindowed {
                table,
                timers: index(TableKind::Timers),
                expiry: index(TableKind::Expiry),
                lateness: self.lateness,
                ttl: self.ttl,
                has_timers: self.state.has_timers,
                keys: Vec::new(),
            }),
        }
    }
}

/// An error is the reason why the row fails.
fn check_time(time: Option<i64>, now: i64) -> Result<i64, String> {
    match time {
        None => Err("its event time is missing or null".to_owned()),
        Some(..MIN_TIME) => Err("its event time is before year 0".to_owned()),
        Some(time) if time > now.saturating_add(micros(MAX_AHEAD)) => Err(format!(
            "its event time, {}, is more than an hour ahead of the clock; check the field's \
             `timezone` and `format`",
            Rfc3339(time)
        )),
        Some(time) => Ok(time),
    }
}

fn late(cause: &Cause) -> String {
    format!(
        "it is late: its time is {}, and its window had ended when event time reached {}; raise \
         `lateness`, or set `late = \"skip\"`",
        Rfc3339(cause.time),
        Rfc3339(cause.progress.partition)
    )
}
