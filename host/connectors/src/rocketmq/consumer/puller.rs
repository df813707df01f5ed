//! Runs one task that pulls each of a member's queues, and starts and stops those as the group
//! rebalances.

use std::{
    collections::{BTreeSet, HashMap},
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use tokio::{
    task::JoinSet,
    time::{Instant, sleep},
};
use tracing::Instrument;
use weir_core::{ConnectorError, exponential_backoff, lock};

use super::{
    member::GroupMember,
    message::ReceivedMessage,
    position::{Assignment, QueuePosition},
    subscription::parse_tags,
};
use crate::{
    common::{inbox::InboxSender, message::Message},
    rocketmq::client::route::Queue,
};

const LONG_POLL: Duration = Duration::from_secs(15);

/// How long a queue counts as empty after the broker has said so. It covers the next long poll,
/// which a broker may answer five seconds late.
const EMPTY_FOR: Duration = LONG_POLL.saturating_add(Duration::from_secs(7));

/// A backlog is pulled up to this many times, or up to this size, for each validation of the
/// position.
const PULLS_PER_FETCH: usize = 8;
const BYTES_PER_FETCH: usize = 256 << 10;

/// The pause after an empty pull, in case a broker answers a long poll at once.
const EMPTY_PAUSE: Duration = Duration::from_millis(50);

/// The backoff for a broker that fails while others work.
const MIN_BACKOFF: Duration = Duration::from_millis(100);
const MAX_BACKOFF: Duration = Duration::from_secs(5);

/// How often to rebalance unasked. Brokers announce a new member, but not a new queue.
const REBALANCE_INTERVAL: Duration = Duration::from_secs(10);

pub(crate) struct Pullers {
    member: Arc<GroupMember>,
    inbox: InboxSender<ReceivedMessage>,
    /// Each queue is read only up to its present end.
    is_redrive: bool,
    tasks: JoinSet<Result<(), ConnectorError>>,
    queues: HashMap<Queue, tokio::task::AbortHandle>,
}

impl Pullers {
    pub async fn start(
        member: Arc<GroupMember>,
        inbox: InboxSender<ReceivedMessage>,
        is_redrive: bool,
    ) -> Result<Self, ConnectorError> {
        let own = member.join().await?;
        let (tasks, queues) = Default::default();
        let mut pullers = Self {
            member,
            inbox,
            is_redrive,
            tasks,
            queues,
        };
        pullers.assign(own);
        Ok(pullers)
    }

    pub async fn run(mut self) -> Result<(), ConnectorError> {
        let members_changed = self.member.client.members_changed.clone();
        while !(self.is_redrive && self.tasks.is_empty()) {
            tokio::select! {
                Some(ended) = self.tasks.join_next() => {
                    ended.unwrap_or(Ok(()))?;
                    continue;
                }
                () = members_changed.notified() => {}
                () = sleep(REBALANCE_INTERVAL) => {}
            }
            let own = self.member.rebalance().await?;
            self.assign(own);
        }
        Ok(())
    }

    fn assign(&mut self, own: BTreeSet<Queue>) {
        for (queue, task) in self.queues.extract_if(|it, _| !own.contains(it)) {
            task.abort();
            lock(&self.member.queues).remove(&queue);
        }
        for queue in own {
            if !self.queues.contains_key(&queue) {
                lock(&self.member.queues).insert(queue.clone(), None);
                let puller = Puller {
                    member: self.member.clone(),
                    queue: queue.clone(),
                    inbox: self.inbox.clone(),
                    end: (!self.is_redrive).then_some(i64::MAX),
                    cursor: None,
                    has_changed: false,
                };
                let task = self.tasks.spawn(puller.run().in_current_span());
                self.queues.insert(queue, task);
            }
        }
    }
}

struct Puller {
    member: Arc<GroupMember>,
    queue: Queue,
    inbox: InboxSender<ReceivedMessage>,
    /// The offset to stop at. A redrive has `None` until it has asked for the queue's end.
    end: Option<i64>,
    cursor: Option<Cursor>,
    /// The previous assignment ended because the queue lost messages that had been read.
    has_changed: bool,
}

#[derive(Clone)]
struct Cursor {
    assignment: Arc<Assignment>,
    position: QueuePosition,
    /// The settled offset once every message that was sent to the reader is settled.
    delivered: i64,
}

struct Fetched {
    messages: Vec<ReceivedMessage>,
    /// The position after the messages, and after any that follow them with other tags.
    position: QueuePosition,
    /// Offsets whose messages the broker no longer has.
    gaps: Vec<std::ops::Range<i64>>,
    /// Set if the queue ended at `position`.
    empty_until: Option<Instant>,
}

impl Puller {
    async fn run(mut self) -> Result<(), ConnectorError> {
        let mut backoff = exponential_backoff(MIN_BACKOFF, MAX_BACKOFF);
        loop {
            match self.pull_once().await {
                Ok(false) => return Ok(()),
                Ok(true) => {
                    self.member.mark_up(&self.queue.address);
                    backoff = exponential_backoff(MIN_BACKOFF, MAX_BACKOFF);
                }
                Err(error) => {
                    self.member.mark_down(&self.queue.address, error)?;
                    // The broker may restart without the latest commits, so send the offset again.
                    if let Some(cursor) = &self.cursor {
                        lock(&cursor.assignment.partition).empty_until = None;
                        *cursor.assignment.committed.lock().await = None;
                    }
                    sleep(backoff.next().unwrap_or(MAX_BACKOFF)).await;
                }
            }
        }
    }

    /// Starts an assignment, or fetches once. Returns false when there is no more to read.
    async fn pull_once(&mut self) -> Result<bool, ConnectorError> {
        let (member, queue) = (&*self.member, &self.queue);
        let end = match self.end {
            Some(end) => end,
            None => *self.end.insert(member.end_offset(queue).await?),
        };
        let Some(mut cursor) = self.cursor.clone() else {
            let position = member.resume(queue, self.has_changed).await?;
            let delivered = position.next;
            self.cursor = (member.assign(queue, position)).map(|assignment| Cursor {
                assignment,
                position,
                delivered,
            });
            return Ok(self.cursor.is_some());
        };
        // Commit even before the first message, or a member with `start = "latest"` could take the
        // queue over and skip its backlog.
        member.commit(&cursor.assignment).await?;
        cursor.assignment.is_slow.store(false, Relaxed);
        if cursor.position.next >= end {
            return Ok(false);
        }
        let fetched = self.fetch(&cursor, end).await?;
        let is_reset = lock(&member.resets).contains_key(queue);
        self.has_changed = fetched.is_none() && !is_reset;
        let Some(fetched) = fetched.filter(|_| !is_reset) else {
            lock(&cursor.assignment.partition).empty_until = None;
            self.cursor = None;
            return Ok(true);
        };
        if fetched.position.next == cursor.position.next {
            sleep(EMPTY_PAUSE).await;
        }
        self.deliver(fetched, &mut cursor).await;
        self.cursor = Some(cursor);
        Ok(true)
    }

    /// `None` if the queue is no longer the one that was being read.
    async fn fetch(&self, cursor: &Cursor, end: i64) -> Result<Option<Fetched>, ConnectorError> {
        let (member, queue) = (&*self.member, &self.queue);
        let limit = member.client.cluster.config.max_message_size;
        let (mut messages, mut gaps, mut bytes) = (Vec::new(), Vec::new(), 0);
        let (mut next, mut empty_until) = (cursor.position.next, None);
        // A long poll would not tell that the queue is empty until it ends.
        let is_empty = lock(&cursor.assignment.partition).is_empty_at(Instant::now());
        let mut wait = if is_empty { LONG_POLL } else { Duration::ZERO };
        for _ in 0..PULLS_PER_FETCH {
            let mut pulled = member.pull(queue, next, wait).await?;
            if pulled.is_reset || pulled.offsets.end < next {
                return Ok(None);
            }
            let start = next;
            next = pulled.next.min(end).max(start);
            match pulled.offsets.start.min(next) {
                _ if pulled.is_damaged && next > start => gaps.push(start..next),
                first if first > start => gaps.push(start..first),
                _ => {}
            }
            while let Some(entry) = pulled.take(queue)? {
                let all = entry.messages(&cursor.assignment, limit);
                bytes += all.iter().map(Message::size).sum::<usize>();
                let wanted = |it: &ReceivedMessage| (start..end).contains(&it.offset);
                messages.extend(all.into_iter().filter(wanted));
            }
            empty_until = (next >= pulled.offsets.end).then(|| Instant::now() + EMPTY_FOR);
            let has_more = next > start && next < pulled.offsets.end.min(end);
            // Without a fingerprint to validate, a change between two pulls would go unnoticed.
            if !has_more || bytes >= BYTES_PER_FETCH || cursor.position.last.is_none() {
                break;
            }
            wait = Duration::ZERO;
        }
        let position = match messages.last() {
            Some(last) if last.after.next == next => Some(last.after),
            _ if next == cursor.position.next => Some(cursor.position),
            _ => member.position_at(queue, next).await?,
        };
        // Validate last, so that the check covers every pull above.
        let is_valid = member.is_valid(queue, cursor.position).await?;
        Ok((position.filter(|_| is_valid)).map(|position| Fetched {
            messages,
            position,
            gaps,
            empty_until,
        }))
    }

    async fn deliver(&self, mut fetched: Fetched, cursor: &mut Cursor) {
        let (member, queue) = (&*self.member, &self.queue);
        let tags = parse_tags(&member.expression(&queue.topic));
        for gap in fetched.gaps {
            let what = format!(
                "{} dropped offsets {} to {} before they were read",
                queue.name(),
                gap.start,
                gap.end - 1
            );
            // It is unknown how many of the lost messages had one of the tags.
            let missed = tags.is_empty().then_some(gap.end.abs_diff(gap.start));
            member.gaps.report(missed, &what);
        }
        // The broker filters only by a tag's hash, which may collide.
        let is_wanted = |it: &ReceivedMessage| it.tag().is_some_and(|it| tags.contains(it));
        (fetched.messages).retain(|it| tags.is_empty() || is_wanted(it));
        if let Some(last) = fetched.messages.last_mut() {
            (last.after, cursor.delivered) = (fetched.position, fetched.position.next);
        } else if member.settled_offset(queue) == Some(cursor.delivered) {
            // Otherwise messages with other tags would count as lag until one with a wanted tag
            // came.
            member.advance(&cursor.assignment, fetched.position);
            cursor.delivered = fetched.position.next;
        }
        cursor.position = fetched.position;
        let partition = &cursor.assignment.partition;
        if !fetched.messages.is_empty() {
            let mut partition = lock(partition);
            (partition.has_messages, partition.empty_until) = (true, None);
        }
        for message in fetched.messages {
            self.inbox.send(message).await;
            // Counted afterwards, because a rebalance may cancel the wait above.
            lock(partition).unread += 1;
        }
        lock(partition).empty_until = fetched.empty_until;
    }
}
