//! The partitions that the group has assigned to this consumer.
//!
//! Each time a partition is assigned it gets a new [`Assignment`], with a new id. A message that is
//! settled after its assignment has ended moves no offset, even if the partition has come back
//! since.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use weir_core::ConnectorError;

use super::partition::PartitionOffsets;
use crate::kafka::client::ffi::{EpochOffset, TopicId};

/// One period in which this consumer owns one partition.
#[derive(Clone)]
pub(crate) struct Assignment {
    pub id: u32,
    pub topic: String,
    pub partition: i32,
    /// For logs and positions, such as "`readings` partition 2".
    pub name: Arc<str>,
}

/// A step's state stores this name, so it must never change.
pub(crate) fn partition_name(topic: &str, partition: i32) -> Arc<str> {
    format!("`{topic}` partition {partition}").into()
}

/// The offset that one message lets its partition commit, once it is settled.
#[derive(Clone, Copy)]
pub(crate) struct MessageOffset {
    /// The id of the [`Assignment`] under which it was polled.
    pub assignment: u32,
    /// The offset after the message.
    pub next: EpochOffset,
}

impl MessageOffset {
    pub fn same_assignment(&self, other: &Self) -> bool {
        self.assignment == other.assignment
    }
}

/// By topic and partition, the offsets that were not committed when their assignment ended. They
/// are used if the partition is assigned again.
pub(crate) type Uncommitted = HashMap<(String, i32), (Option<TopicId>, PartitionOffsets)>;

#[derive(Default)]
pub(crate) struct GroupState {
    /// By assignment id.
    pub assigned: HashMap<u32, AssignedPartition>,
    next_id: u32,
    pub uncommitted: Uncommitted,
    /// The id that each topic had when this client first saw it.
    pub topic_ids: HashMap<String, Option<TopicId>>,
    /// The most partitions that each topic has been seen with.
    pub partition_counts: HashMap<String, u32>,
    /// Rises with each change to the assignments, or to which of them are held back.
    pub generation: u64,
    /// The member's id when it got its partitions.
    pub member_id: String,
    /// A partition was given up with messages in flight, which no transaction may commit now.
    pub has_lost_messages: bool,
    /// The consumer is waiting for the group to assign partitions.
    pub is_joining: bool,
    /// An error from a rebalance or a commit. The poller stops at it.
    pub failure: Option<ConnectorError>,
    /// The unsettled records in the assigned partitions, as of the last statistics.
    pub lag: Option<u64>,
}

pub(crate) struct AssignedPartition {
    pub assignment: Assignment,
    pub offsets: PartitionOffsets,
    /// How many messages the pipeline has read and not settled.
    pub read_unsettled: usize,
    pub is_revoking: bool,
    /// The offset that a transaction got last, or else that at which reading began.
    pub transacted: Option<EpochOffset>,
    /// A transaction has its offset although it has none of its messages, and a rebalance must wait for that.
    pub has_moved_in_transaction: bool,
    /// The pipeline wants it paused, although it has room.
    pub is_held_back: bool,
    /// The offset that librdkafka was fetching, as of the last statistics.
    pub fetching: Option<i64>,
}

impl AssignedPartition {
    /// Whether records have been polled that the pipeline has not read.
    pub fn has_unread(&self) -> bool {
        self.offsets.unsettled() > self.read_unsettled
    }
}

impl GroupState {
    /// Returns the id of the new assignment.
    pub fn add(&mut self, topic: &str, partition: i32, offsets: PartitionOffsets) -> u32 {
        let id = self.next_id;
        let assignment = Assignment {
            id,
            topic: topic.to_owned(),
            partition,
            name: partition_name(topic, partition),
        };
        let assigned = AssignedPartition {
            assignment,
            transacted: offsets.settled,
            has_moved_in_transaction: false,
            offsets,
            read_unsettled: 0,
            is_revoking: false,
            is_held_back: false,
            fetching: None,
        };
        self.assigned.insert(id, assigned);
        self.next_id = id.wrapping_add(1);
        id
    }

    /// Counts `count` more messages as read by the pipeline. Returns false, and counts nothing, if
    /// the assignment has ended or is being revoked.
    pub fn track_read(&mut self, id: u32, count: usize) -> bool {
        let assigned = self.assigned.get_mut(&id).filter(|it| !it.is_revoking);
        assigned.map(|it| it.read_unsettled += count).is_some()
    }

    pub fn hold_back(&mut self, names: &[Arc<str>]) {
        let names: HashSet<_> = names.iter().collect();
        for it in self.assigned.values_mut() {
            let is_held_back = names.contains(&it.assignment.name);
            self.generation += u64::from(it.is_held_back != is_held_back);
            it.is_held_back = is_held_back;
        }
    }

    /// Ends the assignments that are being revoked, or `all` of them, and keeps their uncommitted
    /// offsets.
    pub fn release(&mut self, all: bool) {
        let ended: Vec<_> = (self.assigned.extract_if(|_, it| all || it.is_revoking)).collect();
        for (_, it) in ended {
            if it.offsets.uncommitted().is_some() {
                let kept = (self.topic_id(&it.assignment.topic), it.offsets);
                (self.uncommitted).insert((it.assignment.topic, it.assignment.partition), kept);
            }
        }
    }

    /// Whether the consumer is out of its group, with settled offsets that it could not commit.
    pub fn has_orphaned_offsets(&self) -> bool {
        self.is_joining && !self.uncommitted.is_empty()
    }

    /// Whether a rebalance must still wait for the pipeline.
    pub fn has_unsettled_revoked(&self) -> bool {
        let mut revoked = self.assigned.values().filter(|it| it.is_revoking);
        revoked.any(|it| it.read_unsettled > 0 || it.has_moved_in_transaction)
    }

    pub fn topic_id(&self, topic: &str) -> Option<TopicId> {
        *self.topic_ids.get(topic)?
    }
}
