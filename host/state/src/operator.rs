//! One child's `state`: plans what the child must run for some rows. `due` adds the passing of time.

use std::{collections::btree_map::Entry, time::Duration};

use weir_core::{
    Bytes, KeyedSetup, ShardId, StateDeclaration,
    records::{Field, Records, timestamp::Rfc3339},
};
use weir_manifest::{self as manifest, Late};

use crate::{
    byte_map::PREFETCHED_KEYS,
    encoding::damaged,
    key::encode_key,
    layout::{Table, TableKind},
    live::LiveState,
    metadata::{ChildMetadata, EventTime, StoredField},
    plan::Plan,
    schedule::Cause,
    shard::Shard,
    time::{BatchTime, Clock, Progress, micros},
    windows::{FixedWindows, SessionWindows, Unwindowed, Windowing, Windows},
};

/// A row further ahead of the clock fails, so that one wrong time cannot close every window.
const MAX_AHEAD: Duration = Duration::from_secs(60 * 60);

/// The start of year 0. A bound keeps the arithmetic on windows from overflowing.
const MIN_TIME: i64 = -62_167_219_200_000_000;

#[derive(Clone, Debug)]
pub struct Operator {
    /// Empty for the step's own child.
    pub name: String,
    pub key: Vec<Field>,
    pub windows: Windows,
    pub state: StateDeclaration,
    /// A row's time is when it was read, so event time goes on without rows.
    pub follows_clock: bool,
    /// Another keyed child needs the time of each timer, so those fire one by one.
    pub feeds_keyed_child: bool,
    pub(crate) lateness: i64,
    late: Late,
    pub(crate) idle: Option<Duration>,
    pub(crate) ttl: Option<i64>,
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
            feeds_keyed_child: false,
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
        plan.schedule.events.reserve(rows.len());
        let mut prefetched = 0;
        for (row, about) in (0..).zip(rows) {
            if row as usize >= prefetched {
                prefetched = self.prefetch(&plan, state, time, keys, rows, row as usize)?;
            }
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
                owner: 0,
            };
            if plan
                .windowing
                .add_row(&mut plan.schedule, shard, &key, cause)?
            {
                clock.latest = clock.latest.max(Some(row_time));
            } else {
                plan.late.push(row);
                if self.late == Late::Fail {
                    plan.rejected.push((row, late(&cause, clock.latest)));
                }
            }
            if may_split && plan.schedule.loaded_bytes > state.memory.run() {
                return Ok(None);
            }
        }
        Ok(Some(plan))
    }

    /// Prefetches the entries of some rows from `first` on, and returns where those rows end.
    fn prefetch(
        &self,
        plan: &Plan,
        state: &mut LiveState,
        time: &BatchTime,
        keys: &Records,
        rows: &[RowTime],
        first: usize,
    ) -> Result<usize, String> {
        let (partition, next) = (
            rows[first].partition,
            rows[first..].iter().take(PREFETCHED_KEYS),
        );
        let end = first + next.take_while(|it| it.partition == partition).count();
        let (mut fields, mut key) = (Vec::new(), Vec::new());
        let entry_keys = (first..end).filter_map(|row| {
            encode_key(&self.key, keys, row, &mut fields).ok()?;
            plan.windowing.entry_key(&fields, rows[row].time?, &mut key);
            Some(Bytes::new(&key))
        });
        (state.shard(time.partitions[partition as usize].shard)?).prefetch(entry_keys);
        Ok(end)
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

    pub(crate) fn clock(&self, shard: &mut Shard, time: &BatchTime) -> Result<Clock, String> {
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

    pub(crate) fn windowing(&self) -> Box<dyn Windowing> {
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
                fires_singly: self.feeds_keyed_child,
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

/// `latest` is the time of the latest row so far.
fn late(cause: &Cause, latest: Option<i64>) -> String {
    let (time, now) = (Rfc3339(cause.time), cause.progress.partition);
    match latest.is_some_and(|it| it < now) {
        true => format!(
            "it is late: its time is {time}, and its window was closed when the source ended or \
             was idle; set `late = \"skip\"` to drop such rows"
        ),
        false => format!(
            "it is late: its time is {time}, and its window had ended when event time reached {}; \
             raise `lateness`, or set `late = \"skip\"`",
            Rfc3339(now)
        ),
    }
}
