//! What the consumer does when its group assigns or revokes partitions. librdkafka calls this from
//! within a poll, so it runs on the poll thread.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    sync::{MutexGuard, PoisonError},
    thread::sleep,
    time::{Duration, Instant},
};

use rdkafka::{
    TopicPartitionList,
    consumer::{Consumer, ConsumerContext, RebalanceProtocol},
    error::{KafkaError, RDKafkaErrorCode as Code},
    types::RDKafkaRespErr,
};
use weir_core::ConnectorError;

use super::{
    context::{GroupContext, KafkaConsumer},
    partition::PartitionOffsets,
};
use crate::kafka::client::{
    cluster::REQUEST_TIMEOUT,
    errors::transient,
    ffi::{self, AclOperation, TopicDescription},
    topic::check_topic,
};

const RETRY_INTERVAL: Duration = Duration::from_millis(100);

impl ConsumerContext for GroupContext {
    fn rebalance(
        &self,
        consumer: &KafkaConsumer,
        event: RDKafkaRespErr,
        partitions: &mut TopicPartitionList,
    ) {
        let is_incremental = matches!(
            consumer.rebalance_protocol(),
            RebalanceProtocol::Cooperative
        );
        let result = if event == RDKafkaRespErr::RD_KAFKA_RESP_ERR__ASSIGN_PARTITIONS {
            self.assign(consumer, partitions, is_incremental)
        } else {
            self.revoke(consumer, partitions, is_incremental)
        };
        let mut state = self.state();
        state.failure = state.failure.take().or(result.err());
        state.generation += 1;
    }
}

impl GroupContext {
    fn assign(
        &self,
        consumer: &KafkaConsumer,
        partitions: &TopicPartitionList,
        is_incremental: bool,
    ) -> Result<(), ConnectorError> {
        // librdkafka starts no partition during a commit, and the seek below would then fail.
        let _commit_lock = self.lock_commits();
        self.note_member_id(consumer);
        let starts = self.add_assignments(consumer, partitions);
        // librdkafka needs an assignment even after an error. The poller drops the records of
        // partitions that have no `Assignment`.
        let list = starts.as_ref().unwrap_or(partitions);
        let assigned = match is_incremental {
            true => consumer.incremental_assign(list),
            false => consumer.assign(list),
        };
        self.state().is_joining = false;
        assigned.map_err(transient)?;
        validate_epochs(consumer, &starts?);
        Ok(())
    }

    /// A new id means that the group had expelled the member, and others may have had its partitions.
    fn note_member_id(&self, consumer: &KafkaConsumer) {
        let (id, mut state) = (ffi::member_id(consumer.client()), self.state());
        if state.assigned.is_empty() {
            state.member_id = id;
        } else if id != state.member_id && self.offset_home.get().is_some() {
            state.failure.get_or_insert(self.lost());
        }
    }

    /// Creates an `Assignment` for each partition. Returns the partitions with their start offsets.
    fn add_assignments(
        &self,
        consumer: &KafkaConsumer,
        partitions: &TopicPartitionList,
    ) -> Result<TopicPartitionList, ConnectorError> {
        if partitions.count() == 0 {
            return Ok(TopicPartitionList::new());
        }
        let (topics, mut list) = self.fetch_offsets(consumer, partitions)?;
        (topics.iter()).try_for_each(|it| check_topic(&it.name, it.error, AclOperation::Read))?;
        self.check_topic_ids(&topics)?;
        let claimed = self.claim(&list)?;
        let claimed: HashMap<_, _> =
            (claimed.iter().map(|it| ((&*it.topic, it.partition), it))).collect();
        let (mut state, mut starts, mut replaced) = (self.state(), Vec::new(), BTreeSet::new());
        for (it, mut committed) in list.elements().iter().zip(ffi::offsets(&list)) {
            let (topic, partition) = (it.topic(), it.partition());
            let ids = self
                .offset_store()
                .topic_id(it.metadata())
                .zip(state.topic_id(topic));
            if ids.is_some_and(|(then, now)| then != now) {
                replaced.insert(topic.to_owned());
                committed = None;
            }
            let start = match state.uncommitted.remove(&(topic.to_owned(), partition)) {
                _ if let Some(claimed) = claimed.get(&(topic, partition)) => {
                    let ids = claimed.topic_id.zip(state.topic_id(topic));
                    let is_replaced = ids.is_some_and(|(then, now)| then != now);
                    replaced.extend(is_replaced.then(|| topic.to_owned()));
                    let start = (!is_replaced).then_some(claimed.offset);
                    check_copy(topic, partition, start, committed)?;
                    start
                }
                _ if self.offset_home.get().is_some() => committed,
                Some((id, earlier)) if id == state.topic_id(topic) => earlier.resume(committed),
                _ => committed,
            };
            state.add(topic, partition, PartitionOffsets::new(start, committed));
            starts.push(start);
        }
        replaced.iter().for_each(|it| self.report_replaced(it));
        for (index, start) in starts.into_iter().enumerate() {
            ffi::set_offset(&mut list, index, start);
        }
        Ok(list)
    }

    /// Fetches the partitions' topics and committed offsets. It retries through a coordinator's
    /// failover, to spare the group another rebalance.
    fn fetch_offsets(
        &self,
        consumer: &KafkaConsumer,
        partitions: &TopicPartitionList,
    ) -> Result<(Vec<TopicDescription>, TopicPartitionList), ConnectorError> {
        let elements = partitions.elements();
        let names = Vec::from_iter(BTreeSet::from_iter(elements.iter().map(|it| it.topic())));
        let start = Instant::now();
        while !self.closed.is_cancelled() {
            let found = ffi::describe(consumer.client(), &names, false, REQUEST_TIMEOUT)
                .map_err(|code| ConnectorError::Transient(code.to_string()))
                .and_then(|topics| Ok((topics, self.offset_store().fetch(consumer, partitions)?)));
            match found {
                Err(ConnectorError::Transient(cause))
                    if start.elapsed() < self.rebalance_timeout =>
                {
                    (self.errors).warn(&format!("cannot fetch the group's offsets: {cause}"));
                    sleep(RETRY_INTERVAL);
                }
                found => return found,
            }
        }
        Err(ConnectorError::Transient("the step has ended".to_owned()))
    }

    /// Lets the pipeline settle the partitions' messages, commits, and gives the partitions up.
    fn revoke(
        &self,
        consumer: &KafkaConsumer,
        partitions: &TopicPartitionList,
        is_incremental: bool,
    ) -> Result<(), ConnectorError> {
        let (is_lost, group) = (consumer.assignment_lost(), &self.offset_store().group);
        if is_lost && !self.closed.is_cancelled() {
            tracing::warn!(
                "the source: its session in group `{group}` was lost; it joins again, and goes on \
                 where it was with the partitions that come back"
            );
        }
        let elements = partitions.elements();
        let revoked: HashSet<_> =
            (elements.iter().map(|it| (it.topic(), it.partition()))).collect();
        let mut state = self.state();
        state.is_joining |= is_lost || !is_incremental;
        for assigned in state.assigned.values_mut() {
            assigned.is_revoking =
                revoked.contains(&(&*assigned.assignment.topic, assigned.assignment.partition));
        }
        if state.has_unsettled_revoked() {
            self.revoking.notify_one();
        }
        drop(state);
        let is_transactional = self.offset_home.get().is_some();
        if !(is_lost && is_transactional) {
            self.wait_for_batches();
        }
        let mut state = self.state();
        if is_transactional && state.has_unsettled_revoked() {
            state.has_lost_messages = true;
            state.failure.get_or_insert(self.lost());
        }
        drop(state);

        // Lost partitions cannot be committed. Do not wait for the lock then, because a commit in
        // progress may last as long as the outage.
        let commit_lock = (!is_lost).then(|| self.lock_commits());
        if let Some(commit_lock) = &commit_lock {
            self.commit_before_revoking(consumer, commit_lock);
        }
        self.state().release(false);
        match is_incremental {
            true => consumer.incremental_unassign(partitions).map_err(transient),
            false => consumer.unassign().map_err(transient),
        }
    }

    fn commit_before_revoking(&self, consumer: &KafkaConsumer, commit_lock: &MutexGuard<()>) {
        let mut committed = self.commit_locked(consumer, commit_lock);
        // Under `group.protocol = "consumer"`, the next heartbeat refreshes a stale epoch.
        let start = Instant::now();
        while committed == Err(KafkaError::ConsumerCommit(Code::StaleMemberEpoch))
            && start.elapsed() < REQUEST_TIMEOUT
        {
            sleep(RETRY_INTERVAL);
            committed = self.commit_locked(consumer, commit_lock);
        }
        if let Err(error) = committed {
            tracing::warn!(
                "the source: cannot commit before a rebalance ({}); another host may repeat records",
                transient(error)
            );
        }
    }

    /// Waits for the in-flight batches of the revoked partitions, which their next owner would
    /// otherwise repeat.
    fn wait_for_batches(&self) {
        let (mut state, start) = (self.state(), Instant::now());
        while !self.closed.is_cancelled() && state.has_unsettled_revoked() {
            if start.elapsed() >= self.rebalance_timeout {
                tracing::warn!(
                    "the source: a rebalance has waited {:?} for unfinished batches, so their \
                     records are read again; raise `max.poll.interval.ms` to wait longer",
                    self.rebalance_timeout
                );
                return;
            }
            let waited = self.settled.wait_timeout(state, RETRY_INTERVAL);
            state = waited.unwrap_or_else(PoisonError::into_inner).0;
        }
    }
}

/// Detects a truncated log. A seek, unlike an assignment, makes librdkafka ask each leader whether
/// its log still has the start offset's epoch, and rewind if it does not.
pub(crate) fn validate_epochs(consumer: &KafkaConsumer, starts: &TopicPartitionList) {
    let mut list = TopicPartitionList::new();
    for (it, offset) in starts.elements().iter().zip(ffi::offsets(starts)) {
        if offset.is_some_and(|it| it.has_epoch()) {
            let index = list.count();
            list.add_partition(it.topic(), it.partition());
            ffi::set_offset(&mut list, index, offset);
        }
    }
    if list.count() > 0 {
        consumer.seek_partitions(list, REQUEST_TIMEOUT).ok();
    }
}

/// The group's offset only copies the one that the sinks keep, and was read first, so it cannot be ahead.
fn check_copy(
    topic: &str,
    partition: i32,
    of_sinks: Option<ffi::EpochOffset>,
    of_group: Option<ffi::EpochOffset>,
) -> Result<(), ConnectorError> {
    match of_sinks.zip(of_group).map(|it| (it.0.offset, it.1.offset)) {
        Some((of_sinks, of_group)) if of_group > of_sinks => {
            Err(ConnectorError::NeedsOperator(format!(
                "the sinks have committed `{topic}` partition {partition} up to offset {of_sinks}, but the \
             group is at {of_group}, as after a run without `delivery`; run `weir checkpoint reset` to go \
             on from the group's offsets, or delete those to go on from the sinks'"
            )))
        }
        _ => Ok(()),
    }
}
