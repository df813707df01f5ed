//! Which queues have an event time of their own in a step with state, and which are caught up.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
};

use tokio::time::Instant;
use weir_core::{PartitionStatus, lock};

use crate::rocketmq::client::{cluster::RETRY_PREFIX, route::Queue};

/// Every queue that has been this member's, by name.
#[derive(Default)]
pub(crate) struct Partitions(Mutex<BTreeMap<Arc<str>, Arc<Mutex<Partition>>>>);

/// What is known about one queue, through all its assignments.
#[derive(Default)]
pub(crate) struct Partition {
    is_own: bool,
    is_retry: bool,
    /// It has delivered a message.
    pub has_messages: bool,
    /// Its messages in the inbox. Briefly negative if the reader counts one before the puller does.
    pub unread: isize,
    /// The broker had nothing more at the last pull, and that answer holds until this time.
    pub empty_until: Option<Instant>,
}

impl Partition {
    pub fn is_empty_at(&self, now: Instant) -> bool {
        self.empty_until.is_some_and(|it| now < it)
    }
}

impl Partitions {
    pub fn get(&self, queue: &Queue) -> Arc<Mutex<Partition>> {
        let mut all = lock(&self.0);
        all.entry(queue.name().into()).or_default().clone()
    }

    /// `own` includes the queues whose broker is down, so that time waits for their messages.
    pub fn set_own(&self, own: &[Queue]) {
        let own = BTreeMap::from_iter(own.iter().map(|it| (Arc::<str>::from(it.name()), it)));
        let mut all = lock(&self.0);
        for (name, queue) in &own {
            let mut partition = lock(all.entry(name.clone()).or_default());
            partition.is_retry = queue.topic.starts_with(RETRY_PREFIX);
            if !queue.is_up() || !partition.is_own {
                partition.empty_until = None;
            }
        }
        for (name, partition) in &*all {
            lock(partition).is_own = own.contains_key(name);
        }
    }

    /// A retry queue is listed only from its first message on. Most stay empty, and would hold
    /// every window open until they count as idle. A queue that has moved to another member stays
    /// listed, because the inbox may still have its messages.
    pub fn list(&self) -> Vec<PartitionStatus> {
        let (all, now) = (lock(&self.0), Instant::now());
        let statuses = all.iter().filter_map(|(name, partition)| {
            let it = lock(partition);
            (it.has_messages || it.is_own && !it.is_retry).then(|| PartitionStatus {
                name: name.clone(),
                shard: 0,
                is_caught_up: it.unread == 0 && (!it.is_own || it.is_empty_at(now)),
            })
        });
        statuses.collect()
    }
}
