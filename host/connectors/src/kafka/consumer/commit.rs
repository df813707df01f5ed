//! Commits the settled offsets: at intervals on the commit thread, and once more at the end.

use std::{
    sync::{
        MutexGuard,
        mpsc::{Receiver, RecvTimeoutError},
    },
    time::{Duration, Instant},
};

use rdkafka::{
    consumer::Consumer,
    error::{KafkaError, RDKafkaErrorCode as Code},
};
use weir_core::{ConnectorError, lock};

use super::{
    assignments::AssignedPartition,
    context::{GroupContext, KafkaConsumer},
    exactly_once::OffsetHome,
    offset_store::OffsetCommit,
    poller::POLL_TIMEOUT,
};
use crate::kafka::client::errors::transient;

/// How long a closing consumer waits for a rebalance, which must end before it can commit or leave.
/// It is longer than a killed member can delay one.
pub(crate) const CLOSING_REBALANCE_TIMEOUT: Duration = Duration::from_secs(15);

/// The body of the commit thread. It commits at each `interval`, and when the poller asks, until
/// the poller drops its end of `requests`.
pub(crate) fn commit_periodically(
    consumer: &KafkaConsumer,
    interval: Duration,
    requests: &Receiver<()>,
) {
    while requests.recv_timeout(interval) != Err(RecvTimeoutError::Disconnected) {
        consumer.context().commit_or_report(consumer);
    }
}

/// Makes the last commit of a connection. The group refuses commits during a cooperative rebalance,
/// so this polls until that has ended.
pub(crate) fn commit_on_close(consumer: &KafkaConsumer) -> Result<(), ConnectorError> {
    let (shared, start) = (consumer.context(), Instant::now());
    loop {
        match shared.commit(consumer) {
            Err(error) if is_rebalancing(&error) && start.elapsed() < CLOSING_REBALANCE_TIMEOUT => {
                consumer.poll(POLL_TIMEOUT);
            }
            Err(error) => return Err(shared.offset_store().classify(error)),
            Ok(()) => break,
        }
    }
    match shared.state().has_orphaned_offsets() && shared.offset_home.get().is_none() {
        true => Err(ConnectorError::Transient(
            "the consumer is out of its group, and cannot commit".to_owned(),
        )),
        false => Ok(()),
    }
}

impl GroupContext {
    /// Waits for a commit in progress, and keeps another from starting.
    pub fn lock_commits(&self) -> MutexGuard<'_, ()> {
        lock(&self.commit_lock)
    }

    /// Commits each partition's `settled` offset, if it has changed. This blocks the thread.
    fn commit(&self, consumer: &KafkaConsumer) -> Result<(), KafkaError> {
        self.commit_locked(consumer, &self.lock_commits())
    }

    pub fn commit_locked(
        &self,
        consumer: &KafkaConsumer,
        _: &MutexGuard<()>,
    ) -> Result<(), KafkaError> {
        // It could overtake a transaction, and take the offsets back.
        if let Some(OffsetHome::Group) = self.offset_home.get() {
            return Ok(());
        }
        let state = self.state();
        let due = |assigned: &AssignedPartition| {
            let commit = OffsetCommit {
                offset: assigned.offsets.uncommitted()?,
                topic: assigned.assignment.topic.clone(),
                topic_id: state.topic_id(&assigned.assignment.topic),
                partition: assigned.assignment.partition,
            };
            Some((assigned.assignment.id, commit))
        };
        let (ids, commits): (Vec<_>, Vec<_>) = state.assigned.values().filter_map(due).unzip();
        drop(state);
        // Lost partitions may already belong to another member.
        if !commits.is_empty() && consumer.assignment_lost() {
            return Err(KafkaError::ConsumerCommit(Code::AssignmentLost));
        }
        self.offset_store().commit(consumer, &commits)?;
        let mut state = self.state();
        for (id, commit) in ids.iter().zip(commits) {
            if let Some(assigned) = state.assigned.get_mut(id) {
                assigned.offsets.committed = Some(commit.offset);
            }
        }
        Ok(())
    }

    /// After a transient error, the next commit covers these offsets. Any other error stops the
    /// poller.
    fn commit_or_report(&self, consumer: &KafkaConsumer) {
        let Err(error) = self.commit(consumer) else {
            return;
        };
        match self.offset_store().classify(error.clone()) {
            _ if is_rebalancing(&error) => {}
            ConnectorError::Transient(_) => {
                let cause = transient(error.clone()).context("cannot commit");
                self.errors.report(&error, &cause.to_string());
            }
            fatal => drop(self.state().failure.get_or_insert(fatal)),
        }
    }
}

/// Whether a commit failed only because the group is changing.
fn is_rebalancing(error: &KafkaError) -> bool {
    use Code::{AssignmentLost, IllegalGeneration, RebalanceInProgress, StaleMemberEpoch};
    matches!(
        error.rdkafka_error_code(),
        Some(AssignmentLost | IllegalGeneration | RebalanceInProgress | StaleMemberEpoch)
    )
}
