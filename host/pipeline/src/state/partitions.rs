//! Measures how long each partition has been quiet, and pauses those that are far ahead.
//!
//! Only time in which the source is known to have nothing counts. Back-pressure, an outage and a
//! restore do not.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use foldhash::HashMap;
use tokio::time::Instant;
use weir_core::{Messages, PartitionStatus, ShardId, SourceReader};
use weir_state::Partition;

/// After this long without a look at the source, as when the process was frozen, nothing is known.
const MAX_UNWATCHED: Duration = Duration::from_secs(4);

/// A partition that is this many microseconds ahead of its shard's slowest only opens more windows.
const MAX_LEAD: i64 = 60 * 60 * 1_000_000;

/// A pause discards the records that were fetched ahead, so pauses change no more often than this.
const ALIGN_INTERVAL: Duration = Duration::from_secs(1);

/// How often a listing is looked at again. Otherwise each of many small files would cost a look at all.
const RELIST_INTERVAL: Duration = Duration::from_millis(100);

pub(super) struct Partitions {
    /// The reader lists its partitions. Otherwise each shard is one sequence.
    are_listed: bool,
    shards: BTreeSet<ShardId>,
    all: Vec<Tracked>,
    indices: HashMap<Arc<str>, usize>,
    refreshed: Instant,
    /// When the reader found the partitions, as of the last refresh.
    found_at: Option<Instant>,
    /// [`weir_state::LiveState::shared_times`], as of the last batch that was settled.
    pub times: BTreeMap<String, i64>,
    aligned: Instant,
}

struct Tracked {
    partition: Partition,
    quiet_since: Option<Instant>,
    is_behind: bool,
}

impl Partitions {
    pub fn new(are_listed: bool) -> Self {
        Self {
            are_listed,
            shards: BTreeSet::new(),
            all: Vec::new(),
            indices: HashMap::default(),
            refreshed: Instant::now(),
            found_at: None,
            times: BTreeMap::new(),
            aligned: Instant::now(),
        }
    }

    pub fn has_shards(&self) -> bool {
        !self.shards.is_empty()
    }

    pub fn next_refresh(&self) -> Instant {
        self.refreshed + MAX_UNWATCHED / 2
    }

    pub fn add_shard(&mut self, shard: ShardId) {
        self.shards.insert(shard);
        if !self.are_listed {
            self.add(Arc::default(), shard);
        }
    }

    pub fn remove_shards(&mut self, shards: &[ShardId]) {
        self.shards.retain(|it| !shards.contains(it));
        self.all.retain(|it| !shards.contains(&it.partition.shard));
        let names = self.all.iter().map(|it| it.partition.name.clone());
        self.indices = names.zip(0..).collect();
    }

    /// `ready_since` is when the pipeline began to wait for a message, if it is waiting.
    pub fn refresh(&mut self, reader: &dyn SourceReader, ready_since: Option<Instant>) {
        let (now, found_at) = (Instant::now(), reader.partitions_found_at());
        // Within one listing partitions only catch up, which is safe to learn late.
        let is_known = found_at.is_some() && found_at == self.found_at;
        if is_known && now - self.refreshed < RELIST_INTERVAL {
            return;
        }
        if now - std::mem::replace(&mut self.refreshed, now) > MAX_UNWATCHED {
            self.all.iter_mut().for_each(Tracked::reset);
        }
        if self.are_listed {
            self.found_at = found_at.filter(|_| self.has_shards());
            return self.refresh_listed(reader.partitions(), found_at.unwrap_or(now), now);
        }
        let caught_up_at =
            ready_since.and_then(|_| reader.backlog().map_or(Some(now), |it| it.caught_up_at()));
        for tracked in &mut self.all {
            if tracked.quiet_since < ready_since || caught_up_at.is_none() {
                tracked.reset();
            }
            caught_up_at
                .into_iter()
                .for_each(|at| tracked.quiet_until(at, now));
        }
    }

    pub fn note_messages(&mut self, messages: &Messages) {
        if !self.are_listed {
            return self.all.iter_mut().for_each(Tracked::reset);
        }
        let mut names = messages
            .positions
            .iter()
            .flat_map(|it| &it.partition)
            .peekable();
        while let Some(name) = names.next() {
            while names.next_if(|it| Arc::ptr_eq(it, name)).is_some() {}
            if let Some(&index) = self.indices.get(name) {
                self.all[index].reset();
            }
        }
    }

    /// Only a partition with a backlog holds others back, so the reader always has one to read.
    pub fn align(&mut self, reader: &dyn SourceReader) {
        if self.aligned.elapsed() < ALIGN_INTERVAL {
            return;
        }
        self.aligned = Instant::now();
        let behind = || {
            let behind = self.all.iter().filter(|it| it.is_behind);
            behind.filter_map(|it| Some((&it.partition, *self.times.get(&*it.partition.name)?)))
        };
        let mut slowest = BTreeMap::new();
        for (partition, time) in behind() {
            let least = slowest.entry(partition.shard).or_insert(time);
            *least = time.min(*least);
        }
        let ahead =
            behind().filter(|(it, time)| time.saturating_sub(slowest[&it.shard]) > MAX_LEAD);
        reader.hold_back(&Vec::from_iter(ahead.map(|it| it.0.name.clone())));
    }

    /// What the next batch is told.
    pub fn report(&mut self) -> Vec<Partition> {
        let report = |Tracked { partition, .. }: &mut Tracked| {
            let reported = partition.clone();
            partition.quiet_before = partition.quiet;
            reported
        };
        self.all.iter_mut().map(report).collect()
    }

    fn refresh_listed(&mut self, listed: Vec<PartitionStatus>, found_at: Instant, now: Instant) {
        // A partition that is no longer listed, as that of a deleted topic, has nothing more.
        let mut is_behind = vec![false; self.all.len()];
        for status in listed {
            match self.indices.get(&status.name) {
                Some(&index) => is_behind[index] = !status.is_caught_up,
                None if self.shards.contains(&status.shard) => {
                    is_behind.push(!status.is_caught_up);
                    self.add(status.name, status.shard);
                }
                None => {}
            }
        }
        for (tracked, is_behind) in self.all.iter_mut().zip(is_behind) {
            tracked.is_behind = is_behind;
            match is_behind {
                true => tracked.reset(),
                false => tracked.quiet_until(found_at, now),
            }
        }
    }

    fn add(&mut self, name: Arc<str>, shard: ShardId) {
        self.indices.insert(name.clone(), self.all.len());
        self.all.push(Tracked {
            partition: Partition {
                name,
                shard,
                ..Partition::default()
            },
            quiet_since: None,
            is_behind: false,
        });
    }
}

impl Tracked {
    fn reset(&mut self) {
        self.quiet_since = None;
        (self.partition.quiet, self.partition.quiet_before) = (Duration::ZERO, Duration::ZERO);
    }

    fn quiet_until(&mut self, caught_up_at: Instant, now: Instant) {
        let since = *self.quiet_since.get_or_insert(now);
        self.partition.quiet = caught_up_at.saturating_duration_since(since);
    }
}
