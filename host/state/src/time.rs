//! Event time: how rows, idleness and the end of a source move it.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use weir_core::ShardId;

use crate::metadata::EventTime;

/// What is known about the source as one batch is cut.
#[derive(Clone, Debug, Default)]
pub struct BatchTime {
    /// The wall clock, in microseconds since 1970.
    pub now: i64,
    /// Every partition of the shards that this host owns.
    pub partitions: Vec<Partition>,
    pub has_source_ended: bool,
    /// The rows are old ones from dead letters, and must not move time.
    pub is_redrive: bool,
}

#[derive(Clone, Debug, Default)]
pub struct Partition {
    /// Empty for a source that is one sequence.
    pub name: Arc<str>,
    pub shard: ShardId,
    /// How long it has been caught up and without a message.
    pub quiet: Duration,
    /// How much of that had passed at the previous batch.
    pub quiet_before: Duration,
}

/// How far event time had come at some event, with `lateness` subtracted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Progress {
    /// In the event's own partition. It decides whether a row is late.
    pub partition: i64,
    /// In the slowest partition of its shard. It decides whether a timer is due.
    pub watermark: i64,
}

impl Progress {
    pub(crate) const NONE: Self = Self::at(i64::MIN);

    pub(crate) const fn at(time: i64) -> Self {
        let (partition, watermark) = (time, time);
        Self {
            partition,
            watermark,
        }
    }
}

/// One child's event time in one shard, as a batch moves it.
pub(crate) struct Clock {
    partitions: Vec<PartitionTime>,
    lateness: i64,
    pub latest: Option<i64>,
    /// The stored watermark, or the earliest time if there is none.
    pub watermark: i64,
}

struct PartitionTime {
    /// Its index in [`BatchTime::partitions`].
    index: u32,
    latest: Option<i64>,
    is_idle: bool,
}

impl Clock {
    /// `idle` is `None` if partitions never count as idle.
    pub fn new(
        stored: &EventTime,
        shard: ShardId,
        time: &BatchTime,
        lateness: i64,
        idle: Option<Duration>,
    ) -> Self {
        let own = (0..).zip(&time.partitions).filter(|it| it.1.shard == shard);
        let partitions = own.map(|(index, it)| PartitionTime {
            index,
            latest: stored.partitions.get(&*it.name).copied(),
            is_idle: idle.is_some_and(|idle| it.quiet >= idle),
        });
        Self {
            partitions: partitions.collect(),
            lateness,
            latest: stored.latest,
            watermark: stored.watermark.unwrap_or(i64::MIN),
        }
    }

    /// Moves a partition's time for one row, and returns that time.
    pub fn observe(&mut self, partition: u32, time: i64) -> i64 {
        let Ok(at) = (self.partitions).binary_search_by_key(&partition, |it| it.index) else {
            return i64::MIN;
        };
        let latest = self.partitions[at].latest.get_or_insert(time);
        *latest = time.max(*latest);
        latest.saturating_sub(self.lateness)
    }

    pub fn observe_everywhere(&mut self, time: i64) {
        (self.partitions.iter_mut()).for_each(|it| it.latest = it.latest.max(Some(time)));
    }

    /// Lets the time of idle partitions go on with the clock. Call it once for each batch.
    pub fn pass_idle_time(&mut self, time: &BatchTime, idle: Duration) {
        for own in self.partitions.iter_mut().filter(|it| it.is_idle) {
            let Partition {
                quiet,
                quiet_before,
                ..
            } = time.partitions[own.index as usize];
            let counted = if quiet_before >= idle {
                quiet_before
            } else {
                Duration::ZERO
            };
            let passed = micros(quiet.saturating_sub(counted));
            own.latest = own.latest.map(|it| it.saturating_add(passed));
        }
    }

    /// The time of the slowest partition that is not idle, or else of the furthest.
    pub fn slowest(&self) -> i64 {
        let active = self.partitions.iter().filter(|it| !it.is_idle);
        let furthest = || self.partitions.iter().map(|it| it.latest).max();
        let latest = active.map(|it| it.latest).min().or_else(furthest).flatten();
        latest.map_or(i64::MIN, |it| it.saturating_sub(self.lateness))
    }

    /// Any partition of the shard.
    pub fn partition(&self) -> u32 {
        self.partitions.first().map_or(0, |it| it.index)
    }

    pub fn save(&self, time: &BatchTime, stored: &mut EventTime) {
        for own in &self.partitions {
            let name = &time.partitions[own.index as usize].name;
            match (own.latest, stored.partitions.get_mut(&**name)) {
                (Some(latest), Some(old)) => *old = latest,
                (Some(latest), None) => drop(stored.partitions.insert(name.to_string(), latest)),
                (None, _) => {}
            }
        }
        stored.latest = self.latest;
        stored.watermark = (self.watermark > i64::MIN).then_some(self.watermark);
    }
}

/// How far a child has closed its windows and fired its timers, in each shard. That is the event
/// time of the keyed children that it feeds.
#[derive(Clone, Debug, Default)]
pub struct Completed(pub(crate) BTreeMap<ShardId, ShardCompleted>);

impl Completed {
    /// Whether more entries are due.
    pub fn has_more(&self) -> bool {
        self.0.values().any(|it| it.has_more)
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct ShardCompleted {
    pub watermark: i64,
    pub has_more: bool,
    /// The source has ended, and nothing more is due.
    pub is_final: bool,
}

pub(crate) fn micros(duration: Duration) -> i64 {
    duration.as_micros().try_into().unwrap_or(i64::MAX)
}
