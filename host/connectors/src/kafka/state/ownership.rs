//! Which shards this host owns, and how far each has got. Lock this before the fetcher's state.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError},
    time::{Duration, Instant},
};

use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;
use weir_core::{ConnectorError, ShardId, SourceEvent, lock};

use super::format::{CommitRecord, Position};
use crate::kafka::{
    client::{
        ffi::{EpochOffset, TopicId},
        threads::{RETRY_INTERVAL, closed},
    },
    consumer::{OffsetCommit, partition_name},
};

pub(super) struct Ownership {
    state: Mutex<Owned>,
    /// There is a new event or a failure, or the member has joined.
    pub changed: Notify,
    released: Condvar,
    /// Makes the member leave its group.
    pub closed: CancellationToken,
}

#[derive(Default)]
pub(super) struct Owned {
    /// The shards that the pipeline has been told of.
    pub shards: BTreeMap<ShardId, Shard>,
    /// Every partition of the source, whoever owns it.
    pub partitions: Vec<Partition>,
    pub has_joined: bool,
    /// The shards that the group has assigned, which `shards` follows through `events`.
    pub assigned: BTreeSet<ShardId>,
    /// The member's id when it got those.
    pub member_id: String,
    events: VecDeque<SourceEvent>,
    is_rebalance_waiting: bool,
    /// Ends the connection. Nothing is committed after it.
    failure: Option<ConnectorError>,
}

#[derive(Default)]
pub(super) struct Shard {
    pub phase: Phase,
    /// `None` until the shard is restored.
    pub progress: Option<Progress>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Phase {
    #[default]
    Restoring,
    Reading,
    Releasing,
}

pub(super) struct Progress {
    pub position: Position,
    /// The offsets of the last commit, or else those at which reading starts.
    pub commit: CommitRecord,
    /// The next commit must include the shard, even if nothing has changed.
    pub is_due: bool,
}

#[derive(Clone)]
pub(super) struct Partition {
    pub topic: String,
    pub topic_id: Option<TopicId>,
    pub number: i32,
    pub name: Arc<str>,
    pub shard: ShardId,
    /// The id of the fetcher's assignment, while there is one.
    pub assignment: Option<u32>,
    /// The high watermark, and when it was asked for.
    pub end: Option<(i64, Instant)>,
}

impl Partition {
    pub fn new(topic: &str, topic_id: Option<TopicId>, number: u32, shard: ShardId) -> Self {
        Self {
            topic: topic.to_owned(),
            topic_id,
            number: number as i32,
            name: partition_name(topic, number as i32),
            shard,
            assignment: None,
            end: None,
        }
    }

    pub fn commit_at(&self, offset: EpochOffset) -> OffsetCommit {
        OffsetCommit {
            topic: self.topic.clone(),
            topic_id: self.topic_id,
            partition: self.number,
            offset,
        }
    }
}

impl Owned {
    pub fn check(&self) -> Result<(), ConnectorError> {
        self.failure.clone().map_or(Ok(()), Err)
    }

    pub fn partitions_of(&self, shard: ShardId) -> impl Iterator<Item = &Partition> {
        self.partitions.iter().filter(move |it| it.shard == shard)
    }

    pub fn owned_partitions(&self) -> impl Iterator<Item = &Partition> {
        (self.partitions.iter()).filter(|it| self.shards.contains_key(&it.shard))
    }

    /// Takes the next `Assigned` or `Releasing`.
    pub fn next_event(&mut self) -> Option<SourceEvent> {
        let event = self.events.pop_front()?;
        match &event {
            SourceEvent::Assigned(shards) => {
                (self.shards).extend(shards.iter().map(|&it| (it, Shard::default())));
            }
            SourceEvent::Releasing(shards) => {
                for (_, shard) in self.shards.iter_mut().filter(|it| shards.contains(it.0)) {
                    shard.phase = Phase::Releasing;
                }
            }
            _ => {}
        }
        Some(event)
    }
}

impl Ownership {
    pub fn new(partitions: Vec<Partition>) -> Self {
        Self {
            state: Mutex::new(Owned {
                partitions,
                ..Owned::default()
            }),
            changed: Notify::new(),
            released: Condvar::new(),
            closed: CancellationToken::new(),
        }
    }

    pub fn state(&self) -> MutexGuard<'_, Owned> {
        lock(&self.state)
    }

    /// Fails once the connection has failed or is closed.
    pub fn check(&self) -> Result<(), ConnectorError> {
        self.state().check()?;
        match self.closed.is_cancelled() {
            true => Err(closed()),
            false => Ok(()),
        }
    }

    pub fn fail(&self, error: ConnectorError) {
        self.state().failure.get_or_insert(error);
        self.changed.notify_one();
    }

    pub fn assign(&self, shards: Vec<ShardId>, member_id: String) {
        let mut state = self.state();
        // Otherwise a new id means that the group has expelled the member, which `member.rs` checks.
        if state.assigned.is_empty() {
            state.member_id = member_id;
        }
        state.has_joined = true;
        state.assigned.extend(&shards);
        if !shards.is_empty() {
            state.events.push_back(SourceEvent::Assigned(shards));
        }
        self.changed.notify_one();
    }

    /// Asks the pipeline for the shards, and blocks the thread until it has released them.
    pub fn revoke(
        &self,
        mut shards: Vec<ShardId>,
        timeout: Duration,
    ) -> Result<(), ConnectorError> {
        let (mut state, start) = (self.state(), Instant::now());
        state.assigned.retain(|it| !shards.contains(it));
        // A pipeline that waits for its sinks takes no event, and has nothing to finish.
        state.events.retain_mut(|event| match event {
            SourceEvent::Assigned(unseen) => {
                unseen.retain(|it| !shards.contains(it));
                !unseen.is_empty()
            }
            _ => true,
        });
        shards.retain(|it| state.shards.contains_key(it));
        if shards.is_empty() {
            return Ok(());
        }
        state.events.push_back(SourceEvent::Releasing(shards));
        state.is_rebalance_waiting = true;
        self.changed.notify_one();
        while state.is_rebalance_waiting && state.failure.is_none() && !self.closed.is_cancelled() {
            if start.elapsed() >= timeout {
                return Err(ConnectorError::Transient(format!(
                    "a rebalance has waited {timeout:?} for unfinished batches, so their records \
                     are read again; raise `max.poll.interval.ms` to wait longer"
                )));
            }
            let waited = self.released.wait_timeout(state, RETRY_INTERVAL);
            state = waited.unwrap_or_else(PoisonError::into_inner).0;
        }
        Ok(())
    }

    pub fn release(&self) {
        let state = &mut *self.state();
        let released = state
            .shards
            .extract_if(.., |_, it| it.phase == Phase::Releasing);
        let released = BTreeSet::from_iter(released.map(|it| it.0));
        for partition in (state.partitions.iter_mut()).filter(|it| released.contains(&it.shard)) {
            (partition.assignment, partition.end) = (None, None);
        }
        state.is_rebalance_waiting &= released.is_empty();
        self.released.notify_one();
    }
}

#[test]
fn a_rebalance_does_not_wait_for_shards_that_the_pipeline_has_not_taken() {
    let ownership = Ownership::new(Vec::new());
    ownership.assign(vec![0, 1], "member".to_owned());
    assert!(ownership.revoke(vec![0], Duration::ZERO).is_ok());
    let event = ownership.state().next_event();
    assert!(matches!(event, Some(SourceEvent::Assigned(shards)) if shards == [1]));
    assert!(ownership.revoke(vec![1], Duration::ZERO).is_err());
}
