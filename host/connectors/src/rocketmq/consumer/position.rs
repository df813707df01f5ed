//! Positions in queues, and the assignments under which they are read.
//!
//! RocketMQ gives a topic no ID. A topic that is created again, or a broker that loses the end of
//! its log, reuses offsets for other messages. So a position also identifies the message before it.

use std::{
    collections::{BTreeMap, HashSet},
    sync::{Arc, Mutex, atomic::AtomicBool},
};

use serde::{Deserialize, Serialize};

use super::partitions::Partition;
use crate::rocketmq::client::route::Queue;

/// Distinguishes a stored message from every other. Checkpoints store it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Fingerprint {
    /// The message's offset in the broker's commit log, which all its queues share.
    pub log_offset: i64,
    /// In milliseconds, by the broker's clock.
    pub stored_at: i64,
    /// A checksum of the address of the broker that first stored it.
    pub broker: u32,
}

impl Fingerprint {
    pub fn is_no_later_than(self, other: Self) -> bool {
        self.broker == other.broker
            && self.log_offset <= other.log_offset
            && self.stored_at <= other.stored_at
    }
}

/// Where to resume a queue. Checkpoints store it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct QueuePosition {
    pub next: i64,
    /// The fingerprint of the message before `next`, if the queue had that message.
    pub last: Option<Fingerprint>,
}

/// The offset below which every message of a queue is settled. A broadcast's checkpoint stores it.
#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(untagged)]
pub(crate) enum SettledOffset {
    /// A bare offset, as a broker stores it.
    Offset(i64),
    Position(QueuePosition),
}

impl SettledOffset {
    pub fn next(self) -> i64 {
        match self {
            Self::Offset(next) | Self::Position(QueuePosition { next, .. }) => next,
        }
    }
}

/// A source's offsets, by [`Queue::key`]. They outlive connections, because a broker saves offsets
/// only every few seconds, and loses the newer ones when it is killed.
#[derive(Default)]
pub(crate) struct QueueProgress {
    pub settled: BTreeMap<String, SettledOffset>,
    /// Queues that another member has owned since, so that the broker's offset takes precedence.
    pub revoked: HashSet<String>,
}

/// One unbroken period of reading a queue. Offsets from an earlier assignment are never committed:
/// the queue has gone to another member, or those offsets now belong to other messages.
pub(crate) struct Assignment {
    pub queue: Queue,
    /// For logs and positions.
    pub name: Arc<str>,
    pub partition: Arc<Mutex<Partition>>,
    /// The offset that the broker is known to have. The lock keeps commits in order.
    pub committed: tokio::sync::Mutex<Option<i64>>,
    /// The last commit timed out.
    pub is_slow: AtomicBool,
}
