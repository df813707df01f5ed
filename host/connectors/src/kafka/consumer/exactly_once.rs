//! A consumer whose offsets are committed in a transaction, before its messages are settled.
//!
//! | The sinks are | The offsets go | A partition starts at | The group's offsets are |
//! |---|---|---|---|
//! | Kafka's | to the group, in the transaction | the group's offset | never committed otherwise |
//! | any other | to the sinks | the sinks' offset, or else the group's | a copy, committed as usual |
//!
//! A rebalance waits until the messages of a revoked partition are settled, and so until they are
//! committed. If it cannot wait, the connection fails before the consumer joins again.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
};

use rdkafka::{
    TopicPartitionList,
    consumer::{Consumer, ConsumerGroupMetadata},
};
use serde::{Deserialize, Serialize};
use serde_json::{Value as Json, json};
use tokio::runtime::Handle;
use weir_core::{ConnectorError, Positions, Transactions, lock};

use super::{
    assignments::{MessageOffset, partition_name},
    context::{GroupContext, KafkaConsumer},
    offset_store::OffsetCommit,
};
use crate::kafka::{
    client::{
        cluster::REQUEST_TIMEOUT,
        ffi::{self, EpochOffset, TopicId},
        threads::closed,
    },
    login::LoggedIn,
    transactions::ClusterTransactions,
};

/// Where the transactions put the offsets.
pub(crate) enum OffsetHome {
    Group,
    Sinks(Arc<dyn Transactions>, Handle),
}

/// One partition's position. Users store it.
#[derive(Serialize, Deserialize)]
struct StoredOffset {
    topic: String,
    /// In hexadecimal.
    topic_id: Option<String>,
    partition: i32,
    offset: i64,
    leader_epoch: i32,
}

/// What a transaction needs of the consumer whose offsets it commits.
#[derive(Clone)]
pub(crate) struct Membership {
    /// Only the poll thread keeps it alive.
    consumer: Weak<LoggedIn<KafkaConsumer>>,
    shared: Arc<GroupContext>,
}

impl OffsetHome {
    /// Call this before the consumer joins its group.
    pub(super) fn attach(
        consumer: &Arc<LoggedIn<KafkaConsumer>>,
        transactions: &Arc<dyn Transactions>,
        runtime: &Handle,
    ) {
        let shared = consumer.context();
        shared.offset_home.get_or_init(|| {
            let Some(own) = ClusterTransactions::of(transactions) else {
                return Self::Sinks(transactions.clone(), runtime.clone());
            };
            let (consumer, shared) = (Arc::downgrade(consumer), shared.clone());
            *lock(&own.member) = Some(Membership { consumer, shared });
            Self::Group
        });
    }

    /// Fails if a transaction could not hold this consumer's offsets. This blocks the thread.
    pub fn check(
        consumer: &KafkaConsumer,
        transactions: Option<&Arc<dyn Transactions>>,
    ) -> Result<(), ConnectorError> {
        let own = transactions.and_then(ClusterTransactions::of);
        own.map_or(Ok(()), |it| {
            it.check_cluster(consumer.client().fetch_cluster_id(REQUEST_TIMEOUT))
        })
    }
}

impl GroupContext {
    /// Takes the partitions from their former owner, if the sinks keep the offsets. Returns the offset of
    /// each that has one, with the topic that it was for. This blocks the thread.
    pub(super) fn claim(
        &self,
        partitions: &TopicPartitionList,
    ) -> Result<Vec<OffsetCommit>, ConnectorError> {
        let Some(OffsetHome::Sinks(transactions, runtime)) = self.offset_home.get() else {
            return Ok(Vec::new());
        };
        let elements = partitions.elements();
        let names =
            (elements.iter()).map(|it| partition_name(it.topic(), it.partition()).to_string());
        let names = Vec::from_iter(names);
        let claiming = self.closed.run_until_cancelled(transactions.claim(&names));
        let claimed = runtime.block_on(claiming).ok_or_else(closed)??;
        claimed.into_values().map(decode).collect()
    }

    /// The offset after the last of `messages` in each of their partitions, and that of each other
    /// partition that has moved with no message, as past a transaction's marker or back in a cut log.
    /// The transaction with the previous positions has been committed by now.
    pub(super) fn positions<'a>(
        &self,
        messages: impl DoubleEndedIterator<Item = &'a MessageOffset>,
    ) -> Result<Positions, ConnectorError> {
        let (mut ends, mut previous) = (HashMap::new(), None);
        for last in messages.rev() {
            if previous.replace(last.assignment) != Some(last.assignment) {
                ends.entry(last.assignment).or_insert(last.next);
            }
        }
        let (state, mut positions) = (&mut *self.state(), Positions::new());
        for (id, it) in &mut state.assigned {
            let is_quiet = it.offsets.is_settled() && !it.is_revoking;
            let moved = (it.offsets.settled).filter(|&at| is_quiet && Some(at) != it.transacted);
            it.has_moved_in_transaction = moved.is_some();
            let Some(next) = ends.remove(id).or(moved) else {
                continue;
            };
            it.transacted = Some(next);
            let topic_id = state.topic_ids.get(&it.assignment.topic).copied().flatten();
            let stored = StoredOffset {
                topic: it.assignment.topic.clone(),
                topic_id: topic_id.map(|it| format!("{it:032x}")),
                partition: it.assignment.partition,
                offset: next.offset,
                leader_epoch: next.epoch,
            };
            positions.insert(it.assignment.name.to_string(), json!(stored));
        }
        ends.is_empty()
            .then_some(positions)
            .ok_or_else(|| self.lost())
    }

    pub(super) fn lost(&self) -> ConnectorError {
        ConnectorError::Transient(format!(
            "its session in group `{}` was lost, so its partitions may have moved",
            self.offset_store().group
        ))
    }
}

impl Membership {
    pub fn group(&self) -> &str {
        &self.shared.offset_store().group
    }

    pub fn offsets(&self, positions: Positions) -> Result<TopicPartitionList, ConnectorError> {
        let offsets: Result<Vec<_>, _> = positions.into_values().map(decode).collect();
        Ok(self.shared.offset_store().to_list(&offsets?, false))
    }

    /// What the coordinator needs to refuse a commit if the partitions have moved by then.
    pub fn proof(&self) -> Result<ConsumerGroupMetadata, ConnectorError> {
        let consumer = self.consumer.upgrade().ok_or_else(closed)?;
        // The checks come second, so that they also cover the moment of the snapshot. librdkafka
        // reports no loss that happens during a rebalance, but the member then gets a new id.
        let metadata = consumer.group_metadata();
        let (is_lost, id) = (
            consumer.assignment_lost(),
            ffi::member_id(consumer.client()),
        );
        let state = self.shared.state();
        let is_sound = !is_lost && !state.has_lost_messages && !self.shared.closed.is_cancelled();
        let is_same = !id.is_empty() && id == state.member_id;
        (metadata.filter(|_| is_sound && is_same)).ok_or_else(|| self.shared.lost())
    }
}

fn decode(position: Json) -> Result<OffsetCommit, ConnectorError> {
    let stored = StoredOffset::deserialize(position).map_err(|_| {
        let cause = "a stored offset cannot be read; to go on from the group's, run `weir checkpoint reset`";
        ConnectorError::NeedsOperator(cause.to_owned())
    })?;
    Ok(OffsetCommit {
        topic: stored.topic,
        topic_id: (stored.topic_id).and_then(|it| TopicId::from_str_radix(&it, 16).ok()),
        partition: stored.partition,
        offset: EpochOffset {
            offset: stored.offset,
            epoch: stored.leader_epoch,
        },
    })
}
