//! The group's offset in each queue: where a member starts, and what it commits.

use std::{sync::Arc, time::Duration};

use futures::future::{join_all, try_join_all};
use weir_core::{ConnectorError, lock};

use super::{
    member::GroupMember,
    position::{Assignment, QueuePosition, QueueProgress, SettledOffset},
};
use crate::rocketmq::client::{frame::Frame, route::Queue, rpc::SUCCESS};

const QUERY_OFFSET: i32 = 14;
const UPDATE_OFFSET: i32 = 15;

const NO_OFFSET: i32 = 22;

/// What a source with `start = "latest"` finds in one queue.
struct QueueStatus {
    /// The group's position, or else the queue's end.
    position: Option<QueuePosition>,
    is_committed: bool,
    /// The group has consumed here before.
    has_consumed: bool,
}

impl GroupMember {
    /// For `start = "latest"`: commits the end of each queue, so that neither a restart nor another
    /// member picks a later end. If the group has consumed before, a queue without an offset was
    /// added since, and is read whole.
    pub async fn skip_backlog(&self) -> Result<(), ConnectorError> {
        // A broker learns of a new group from its heartbeat.
        self.join().await?;
        let route = self.client.topic_route().await?;
        let queues = Vec::from_iter(route.readable.iter().filter(|it| it.is_up()));
        let statuses = queues
            .iter()
            .map(|it| self.limit_if_down(&it.address, self.queue_status(it)));
        let statuses = join_all(Vec::from_iter(statuses)).await;
        let answered = || statuses.iter().flatten();
        let is_new = lock(&self.progress).settled.is_empty()
            && answered().any(|it| !it.is_committed)
            && !answered().any(|it| it.has_consumed);
        // Every broker must answer, or the backlog of one that is down would be read when it
        // returns.
        if is_new && let Some(Err(error)) = statuses.iter().find(|it| it.is_err()) {
            return Err(error.clone());
        }
        let mut updates = Vec::new();
        for (queue, status) in queues.into_iter().zip(statuses) {
            let (Ok(status), progress) = (status, &mut *lock(&self.progress)) else {
                continue;
            };
            if let Some(position) = status.position.filter(|_| is_new || status.is_committed) {
                let settled = progress.settled.entry(queue.key());
                settled.or_insert(SettledOffset::Position(position));
            }
            // An earlier attempt may have chosen the offset, and failed before committing it.
            if let Some(settled) = progress
                .settled
                .get(&queue.key())
                .filter(|_| !status.is_committed)
            {
                updates.push(self.update_offset(queue, settled.next()));
            }
        }
        try_join_all(updates).await.map(drop)
    }

    async fn queue_status(&self, queue: &Queue) -> Result<QueueStatus, ConnectorError> {
        // Fetch the end first, so that it cannot be past where another member has started
        // meanwhile.
        let end = self.end_offset(queue).await?;
        let committed = self.committed_offset(queue).await?;
        Ok(QueueStatus {
            position: self.position_at(queue, committed.unwrap_or(end)).await?,
            is_committed: committed.is_some(),
            // A 4.9 broker may give 0 for a group that it has never seen.
            has_consumed: committed > Some(0)
                || queue.id == 0 && self.has_read_retries(queue).await?,
        })
    }

    /// Shows whether the group existed before its topic was created again. A broker deletes a
    /// topic's offsets with the topic, but keeps the offset of the group's retry topic.
    async fn has_read_retries(&self, beside: &Queue) -> Result<bool, ConnectorError> {
        let retries = Queue {
            topic: self.retry_topic(),
            ..beside.clone()
        };
        let response = self.query_offset(&retries).await?;
        Ok(self.is_clustering() && response.code == SUCCESS && response.is_from_version_5())
    }

    /// Where to start reading the queue. `has_changed` says that it has lost messages that were
    /// read.
    pub async fn resume(
        &self,
        queue: &Queue,
        has_changed: bool,
    ) -> Result<QueuePosition, ConnectorError> {
        let committed = self.committed_offset(queue).await?;
        let known = {
            let (progress, key) = (lock(&self.progress), queue.key());
            let is_own = committed.is_none() || !progress.revoked.contains(&key);
            progress.settled.get(&key).copied().filter(|_| is_own)
        };
        let (next, has_changed) = match known {
            Some(SettledOffset::Position(known)) if !self.is_valid(queue, known).await? => (
                Some(self.first_offset_after(queue, known.last).await?),
                true,
            ),
            Some(known) if has_changed => (Some(known.next()), true),
            _ => (known.map(SettledOffset::next).max(committed), false),
        };
        let reset = lock(&self.resets).get(queue).copied();
        let position = match reset.or(next) {
            Some(next) => self.position_at(queue, next).await?,
            None => None,
        };
        let is_beyond_end = position.is_none() && reset.or(next).is_some();
        let position = match position {
            Some(position) => position,
            None => QueuePosition {
                next: self.first_offset_after(queue, None).await?,
                last: None,
            },
        };
        let (name, start) = (queue.name(), position.next);
        let cause = match reset.or(next).filter(|_| is_beyond_end) {
            Some(offset) => Some(format!(
                "{name} ends before offset {offset}, so it has lost messages"
            )),
            None if reset.is_some() => {
                Some(format!("the group's offset in {name} was reset to {start}"))
            }
            None => has_changed.then(|| {
                format!("{name} has lost its newest messages, or its topic was created again")
            }),
        };
        if let Some(cause) = cause {
            // Only a broadcast stores its position with the step's state.
            if !self.is_clustering() {
                self.positions.start_over(&cause)?;
            }
            if reset.is_some() && !is_beyond_end {
                tracing::info!("{cause}");
            } else {
                let what = format!("{cause}; going on from {start}");
                self.gaps.report(None, &what);
            }
        }
        if reset.is_some() {
            lock(&self.resets).remove(queue);
        }
        Ok(position)
    }

    /// Starts a new assignment of the queue, which ends any earlier one. `None` if the queue is no
    /// longer this member's.
    pub fn assign(&self, queue: &Queue, start: QueuePosition) -> Option<Arc<Assignment>> {
        let assignment = Arc::new(Assignment {
            queue: queue.clone(),
            name: queue.name().into(),
            partition: self.partitions.get(queue),
            committed: Default::default(),
            is_slow: false.into(),
        });
        *lock(&self.queues).get_mut(queue)? = Some(assignment.clone());
        lock(&self.progress).revoked.remove(&queue.key());
        self.advance(&assignment, start);
        Some(assignment)
    }

    pub fn assignments(&self) -> Vec<Arc<Assignment>> {
        lock(&self.queues).values().flatten().cloned().collect()
    }

    /// Runs `work` unless the assignment has ended, and keeps it from ending meanwhile.
    fn if_current<T>(
        &self,
        assignment: &Assignment,
        work: impl FnOnce(&mut QueueProgress) -> T,
    ) -> Option<T> {
        let queues = lock(&self.queues);
        let current = queues.get(&assignment.queue)?.as_deref()?;
        std::ptr::eq(current, assignment).then(|| work(&mut lock(&self.progress)))
    }

    /// Marks every message before `position` as settled.
    pub fn advance(&self, assignment: &Assignment, position: QueuePosition) {
        let settled = SettledOffset::Position(position);
        self.if_current(assignment, |it| {
            it.settled.insert(assignment.queue.key(), settled)
        });
    }

    /// Sends the settled offset to the broker, unless it already has it.
    pub async fn commit(&self, assignment: &Assignment) -> Result<(), ConnectorError> {
        let (queue, mut committed) = (&assignment.queue, assignment.committed.lock().await);
        let settled = self.if_current(assignment, |it| it.settled.get(&queue.key()).copied());
        let Some(Some(SettledOffset::Position(settled))) = settled.filter(|_| self.is_clustering())
        else {
            return Ok(());
        };
        // A topic that was created again must not get an offset from the deleted one.
        if *committed != Some(settled.next)
            && self.is_valid(queue, settled).await?
            && !lock(&self.resets).contains_key(queue)
        {
            self.update_offset(queue, settled.next).await?;
            *committed = Some(settled.next);
        }
        Ok(())
    }

    async fn update_offset(&self, queue: &Queue, next: i64) -> Result<(), ConnectorError> {
        if self.is_clustering() {
            let request = (queue.request(UPDATE_OFFSET))
                .with("consumerGroup", &self.subscription.group)
                .with("commitOffset", next);
            self.client.call(&queue.address, request).await?;
        }
        Ok(())
    }

    async fn committed_offset(&self, queue: &Queue) -> Result<Option<i64>, ConnectorError> {
        if !self.is_clustering() {
            return Ok(self.settled_offset(queue));
        }
        let response = self.query_offset(queue).await?;
        let offset = response.number("offset");
        Ok(offset.filter(|&it| response.code == SUCCESS && it >= 0))
    }

    async fn query_offset(&self, queue: &Queue) -> Result<Frame, ConnectorError> {
        let request = (queue.request(QUERY_OFFSET))
            .with("consumerGroup", &self.subscription.group)
            .with("setZeroIfNotFound", false);
        let call =
            (self.client).call_expecting(&queue.address, request, &[NO_OFFSET], Duration::ZERO);
        call.await
    }
}
