//! The pipeline's side of a consumer. The pipeline settles messages in the order in which it read
//! them, so a committed offset never passes an unsettled message.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::{Arc, atomic::Ordering::Relaxed},
};

use async_trait::async_trait;
use futures::{
    StreamExt, TryStreamExt,
    future::{join_all, try_join_all},
    stream,
};
use tokio_util::task::AbortOnDropHandle;
use weir_core::{
    Closed, ConnectorError, Disposition, PartitionStatus, ReadOptions, SourceBacklog, SourceEvent,
    SourceReader, StoredPosition, lock, records::Field,
};

use super::{
    member::{GroupMember, SHORT_TIMEOUT},
    message::{ReceivedMessage, SendBackHandle},
    position::{Assignment, QueuePosition, SettledOffset},
    puller::Pullers,
};
use crate::common::{
    inbox::{self, Inbox},
    message::Message,
    net::with_timeout,
};

/// How many messages are sent back concurrently. Each needs its own request.
const CONCURRENT_SEND_BACKS: usize = 64;

/// The offsets of a broadcasting group, by queue.
type BroadcastPosition = StoredPosition<BTreeMap<String, SettledOffset>>;

pub(crate) struct GroupReader {
    member: Arc<GroupMember>,
    inbox: Inbox<ReceivedMessage>,
    fields: Vec<Field>,
    unsettled: VecDeque<UnsettledMessage>,
    max_reconsume: usize,
    position: Option<BroadcastPosition>,
    pulling: AbortOnDropHandle<()>,
}

struct UnsettledMessage {
    assignment: Arc<Assignment>,
    after: QueuePosition,
    handle: SendBackHandle,
}

impl GroupReader {
    /// Joins the group, and starts pulling this member's queues.
    pub async fn start(
        member: Arc<GroupMember>,
        options: &ReadOptions,
        position: Option<BroadcastPosition>,
        max_reconsume: usize,
        is_redrive: bool,
    ) -> Result<Self, ConnectorError> {
        let (sender, inbox) = inbox::channel();
        let pullers = Pullers::start(member.clone(), sender.clone(), is_redrive).await?;
        let reader = Self {
            member,
            inbox,
            fields: options.fields.clone(),
            unsettled: VecDeque::new(),
            max_reconsume,
            position,
            pulling: sender.spawn(pullers.run()),
        };
        reader.update_position();
        Ok(reader)
    }

    /// Copies a broadcast's offsets to the position that the pipeline saves.
    fn update_position(&self) {
        if let Some(position) = &self.position {
            let settled = lock(&self.member.progress).settled.clone();
            position.set(settled);
        }
    }

    async fn send_back(
        &self,
        messages: &[UnsettledMessage],
        disposition: Disposition,
    ) -> Result<(), ConnectorError> {
        self.member.check_retry_queues().await?;
        let mut sending = Vec::new();
        for it in messages {
            let queue = &it.assignment.queue;
            sending.push(
                self.member
                    .send_back(queue, &it.handle, disposition, self.max_reconsume),
            );
        }
        let sending = stream::iter(sending).buffer_unordered(CONCURRENT_SEND_BACKS);
        sending.try_collect().await
    }

    /// Commits with a short timeout, so that a slow broker does not delay the other brokers'
    /// queues. After a timeout, the queue's puller makes its commits.
    async fn commit(&self, assignment: &Assignment) -> Result<(), ConnectorError> {
        if assignment.is_slow.load(Relaxed) {
            return Ok(());
        }
        let commit = self.member.commit(assignment);
        match with_timeout(&assignment.queue.address, SHORT_TIMEOUT, commit).await {
            Err(ConnectorError::Transient(_)) => assignment.is_slow.store(true, Relaxed),
            other => other?,
        }
        Ok(())
    }
}

#[async_trait]
impl SourceReader for GroupReader {
    async fn read(&mut self, max: usize) -> Result<SourceEvent, ConnectorError> {
        let Some(messages) = self.inbox.recv(max).await? else {
            return Ok(SourceEvent::End);
        };
        for run in messages.chunk_by(|a, b| Arc::ptr_eq(&a.assignment, &b.assignment)) {
            lock(&run[0].assignment.partition).unread -= run.len() as isize;
        }
        self.unsettled
            .extend(messages.iter().map(|it| UnsettledMessage {
                assignment: it.assignment.clone(),
                after: it.after,
                handle: it.handle.clone(),
            }));
        Ok(SourceEvent::Messages(ReceivedMessage::columns(
            &messages,
            &self.fields,
        )))
    }

    async fn settle(
        &mut self,
        count: usize,
        disposition: Disposition,
    ) -> Result<(), ConnectorError> {
        let messages = Vec::from_iter(self.unsettled.drain(..count));
        if disposition != Disposition::Acknowledge {
            self.send_back(&messages, disposition).await?;
        }
        let mut assignments = BTreeMap::new();
        for run in messages.chunk_by(|a, b| Arc::ptr_eq(&a.assignment, &b.assignment)) {
            let UnsettledMessage {
                assignment, after, ..
            } = &run[run.len() - 1];
            self.member.advance(assignment, *after);
            assignments.insert(&assignment.queue, assignment);
        }
        let commits = Vec::from_iter(assignments.into_values().map(|it| self.commit(it)));
        try_join_all(commits).await?;
        self.update_position();
        Ok(())
    }

    async fn close(self: Box<Self>) -> Result<Closed, ConnectorError> {
        self.pulling.abort();
        self.update_position();
        let (member, assignments) = (&self.member, self.member.assignments());
        let commits = (assignments.iter())
            .map(|it| member.limit_if_down(&it.queue.address, member.commit(it)));
        let committed = join_all(Vec::from_iter(commits)).await;
        member.leave().await;
        committed.into_iter().collect::<Result<(), _>>()?;
        Ok(Closed::Clean)
    }

    fn backlog(&self) -> Option<Arc<dyn SourceBacklog>> {
        Some(self.member.clone())
    }

    fn partitions(&self) -> Vec<PartitionStatus> {
        self.member.partitions.list()
    }
}

#[async_trait]
impl SourceBacklog for GroupMember {
    async fn lag(&self) -> Option<u64> {
        let is_unknown = lock(&self.queues).values().any(Option::is_none);
        if is_unknown || self.has_broker_down() {
            return None;
        }
        let queues = Vec::from_iter(lock(&self.queues).keys().cloned());
        let ends = try_join_all(queues.iter().map(|it| self.end_offset(it)))
            .await
            .ok()?;
        let behind = queues.iter().zip(ends).filter_map(|(queue, end)| {
            u64::try_from(end.checked_sub(self.settled_offset(queue)?)?).ok()
        });
        Some(behind.fold(0, u64::saturating_add))
    }

    fn is_caught_up(&self) -> bool {
        !self.has_broker_down()
    }
}
