//! The state that the reader, the poll thread and the commit thread share, and how polling and
//! settling advance it. `commit.rs` and `rebalance.rs` add further methods.

use std::{
    collections::HashMap,
    sync::{Condvar, Mutex, MutexGuard, OnceLock},
    time::Duration,
};

use async_trait::async_trait;
use rdkafka::{
    ClientContext, Statistics,
    consumer::{BaseConsumer, Consumer},
    error::KafkaError,
};
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;
use weir_core::{ConnectorError, GapReporter, SourceBacklog, lock};

use super::{
    assignments::{AssignedPartition, Assignment, GroupState, MessageOffset},
    exactly_once::OffsetHome,
    offset_store::OffsetStore,
    partition::Gap,
};
use crate::kafka::client::{
    cluster::Cluster,
    errors::ClientErrors,
    ffi::{self, EpochOffset, TopicDescription},
};

pub(crate) type KafkaConsumer = BaseConsumer<GroupContext>;

/// librdkafka's callback context, and the state that the reader and both threads share.
pub(crate) struct GroupContext {
    pub errors: ClientErrors,
    pub gaps: GapReporter,
    /// Set once the cluster has answered.
    pub offset_store: OnceLock<OffsetStore>,
    /// Set if transactions commit the offsets.
    pub offset_home: OnceLock<OffsetHome>,
    /// Cancelled when the reader is closed or dropped. Nothing is settled after that.
    pub closed: CancellationToken,
    /// How long this consumer may keep a rebalance waiting.
    pub rebalance_timeout: Duration,
    /// Wakes a rebalance that waits for messages to be settled.
    pub settled: Condvar,
    /// Makes the reader return `SourceEvent::Revoking`, because a rebalance waits for messages that
    /// may be in a batch that is still filling.
    pub revoking: Notify,
    state: Mutex<GroupState>,
    /// Held during a commit, so that commits stay in order and none outlives its assignment.
    pub commit_lock: Mutex<()>,
    /// The consumer is the fetcher of `state/`. It joins no group, and never goes back in a log.
    pub keeps_state: bool,
    /// Why such a consumer cannot go on from its offsets.
    pub discontinuity: OnceLock<String>,
}

impl GroupContext {
    pub fn new(
        cluster: &Cluster,
        rebalance_timeout: Duration,
        gaps: GapReporter,
        closed: CancellationToken,
        keeps_state: bool,
    ) -> Self {
        Self {
            errors: cluster.errors("the source"),
            gaps,
            offset_store: OnceLock::new(),
            offset_home: OnceLock::new(),
            closed,
            rebalance_timeout,
            settled: Condvar::new(),
            revoking: Notify::new(),
            state: Mutex::default(),
            commit_lock: Mutex::default(),
            keeps_state,
            discontinuity: OnceLock::new(),
        }
    }

    pub fn state(&self) -> MutexGuard<'_, GroupState> {
        lock(&self.state)
    }

    pub fn offset_store(&self) -> &OffsetStore {
        self.offset_store
            .get()
            .expect("it is set before the consumer subscribes")
    }

    /// Advances `polled` past `records`. Returns true if it reported a gap.
    pub fn track_polled(&self, consumer: &KafkaConsumer, records: &[MessageOffset]) -> bool {
        let (mut state, mut has_gap) = (self.state(), false);
        for run in records.chunk_by(MessageOffset::same_assignment) {
            let Some(it) = state.assigned.get_mut(&run[0].assignment) else {
                continue;
            };
            let (assignment, offsets) = (&it.assignment, &mut it.offsets);
            let low = || watermarks(consumer, assignment).map_or(0, |(low, _)| low);
            for record in run {
                has_gap |= self.report(offsets.track_polled(record.next, low), assignment);
            }
        }
        has_gap
    }

    /// Advances `settled` past `records`, which are the oldest unsettled messages.
    pub fn settle(&self, records: &[MessageOffset]) {
        let mut state = self.state();
        for run in records.chunk_by(MessageOffset::same_assignment) {
            let last = run[run.len() - 1];
            if let Some(assigned) = state.assigned.get_mut(&last.assignment) {
                assigned.read_unsettled -= run.len();
                assigned.offsets.settle(run.len(), last.next);
            }
        }
        self.settled.notify_all();
    }

    /// Advances past the aborted records and transaction markers that librdkafka has skipped. Every
    /// polled record must have gone through [`Self::track_polled`] first.
    pub fn sync_positions(&self, consumer: &KafkaConsumer) {
        let Ok(positions) = consumer.position() else {
            return;
        };
        let elements = positions.elements();
        let partitions = elements.iter().map(|it| (it.topic(), it.partition()));
        let by_partition: HashMap<_, _> = partitions.zip(ffi::offsets(&positions)).collect();
        for it in self.state().assigned.values_mut() {
            let (assignment, offsets) = (&it.assignment, &mut it.offsets);
            if let Some(&Some(position)) =
                by_partition.get(&(&*assignment.topic, assignment.partition))
                && offsets.polled_offset() < Some(position.offset)
            {
                let low = || watermarks(consumer, assignment).map_or(0, |(low, _)| low);
                self.report(offsets.skip_to(position, low), assignment);
            }
        }
    }

    /// Finds the assignments whose next offset is no longer within the log, where no record has
    /// revealed that. Returns their ids, and the offsets at which librdkafka resumes.
    pub fn out_of_range(&self, consumer: &KafkaConsumer) -> Vec<(u32, i64)> {
        let check = |assigned: &AssignedPartition| {
            let (low, high) = watermarks(consumer, &assigned.assignment)?;
            let offset = match assigned.offsets.polled_offset() {
                // A new leader's high watermark may lag briefly, and librdkafka then keeps its
                // position.
                Some(next) if next > high => assigned.fetching.filter(|&at| at <= high)?,
                Some(next) if next >= low => return None,
                _ => low,
            };
            Some((assigned.assignment.id, offset))
        };
        let all = self.state().assigned.values().filter_map(check).collect();
        // Fetched records that are not polled yet will show the gap more exactly.
        match ffi::is_drained(consumer.client()) {
            true => all,
            false => Vec::new(),
        }
    }

    /// Moves to the offsets that [`Self::out_of_range`] returned, and reports the gaps.
    pub fn reset_offsets(&self, out_of_range: &[(u32, i64)]) -> Result<(), ConnectorError> {
        let (mut state, mut result) = (self.state(), Ok(()));
        for (id, offset) in out_of_range {
            let Some(it) = state.assigned.get_mut(id) else {
                continue;
            };
            let gap = it.offsets.skip_to(EpochOffset::at(*offset), || *offset);
            // Reconnect, because librdkafka's position keeps the old offset until a record comes.
            if matches!(gap, Some(Gap::Truncated(_))) {
                let cause = format!("{} was truncated", it.assignment.name);
                result = Err(ConnectorError::Transient(cause));
            }
            self.report(gap, &it.assignment);
        }
        result
    }

    fn report(&self, gap: Option<Gap>, assignment: &Assignment) -> bool {
        let name = &assignment.name;
        if let (Some(Gap::Truncated(offsets)), true) = (&gap, self.keeps_state) {
            let cause = format!(
                "the state holds the records before offset {} of {name}, but that log has been cut \
                 or replaced, and the group's offset must be moved back",
                offsets.end
            );
            return self.discontinuity.set(cause).is_ok();
        }
        (gap.map(|gap| self.gaps.report(gap.missed(), &gap.describe(name)))).is_some()
    }

    /// Remembers the topics' ids. Fails if one has changed, because librdkafka would keep the
    /// offsets and leader epochs of the deleted topic.
    pub fn check_topic_ids(&self, topics: &[TopicDescription]) -> Result<(), ConnectorError> {
        let (mut state, mut result) = (self.state(), Ok(()));
        for topic in topics.iter().filter(|it| it.error.is_none()) {
            let TopicDescription { name, id, .. } = topic;
            let count = state.partition_counts.entry(name.clone()).or_default();
            *count = topic.partitions.max(*count);
            let known = state.topic_ids.entry(name.clone()).or_default();
            if id.is_some_and(|id| *known.get_or_insert(id) != id) {
                state.assigned.retain(|_, it| it.assignment.topic != *name);
                self.report_replaced(name);
                result = Err(ConnectorError::Transient(format!(
                    "topic `{name}` was deleted and created again"
                )));
            }
        }
        result
    }

    pub fn report_replaced(&self, topic: &str) {
        if self.keeps_state {
            let cause = format!("topic `{topic}` was deleted and created again");
            return drop(self.discontinuity.set(cause));
        }
        let what = format!(
            "topic `{topic}` was deleted, with any records not yet read, and created again; the new \
             one is read from its start"
        );
        self.gaps.report(None, &what);
    }
}

fn watermarks(consumer: &KafkaConsumer, assignment: &Assignment) -> Option<(i64, i64)> {
    ffi::watermarks(consumer.client(), &assignment.topic, assignment.partition)
}

impl ClientContext for GroupContext {
    fn error(&self, error: KafkaError, reason: &str) {
        self.errors.report(&error, reason);
    }

    fn stats(&self, statistics: Statistics) {
        self.errors.check_brokers(&statistics);
        let mut state = self.state();
        let is_idle = state.assigned.values().all(|it| it.offsets.is_settled());
        let lag = |assigned: &mut AssignedPartition| {
            let topic = statistics.topics.get(&assigned.assignment.topic)?;
            let it = topic.partitions.get(&assigned.assignment.partition)?;
            assigned.fetching =
                Some(it.next_offset).filter(|&at| at >= 0 && it.fetch_state == "active");
            let settled = match assigned.fetching {
                // Compaction may have removed every record up to the high watermark.
                Some(at) if is_idle && it.fetchq_cnt == 0 => at,
                _ => assigned.offsets.settled.map_or(0, |it| it.offset),
            };
            (it.hi_offset >= 0).then(|| (it.hi_offset - settled.max(it.lo_offset)).max(0) as u64)
        };
        let total = (state.assigned.values_mut().filter_map(lag)).reduce(u64::saturating_add);
        state.lag = total;
    }
}

#[async_trait]
impl SourceBacklog for GroupContext {
    async fn lag(&self) -> Option<u64> {
        self.state().lag
    }

    fn is_caught_up(&self) -> bool {
        !self.state().is_joining
    }
}
