//! Brings a local copy of a shard up to its last commit. All of this blocks the thread.

use std::{
    thread::sleep,
    time::{Duration, Instant},
};

use jiff::Timestamp;
use rdkafka::{
    Message, Offset, TopicPartitionList,
    consumer::Consumer,
    error::{KafkaError, RDKafkaErrorCode as Code},
};
use tokio::sync::mpsc::{Sender, channel};
use tokio_util::sync::CancellationToken;
use weir_core::{
    Change, ChangelogAccess, ChangelogPosition, ConnectorError, Restored, ShardId, lock,
};

use super::{
    connection::Connection,
    format::{CommitRecord, Position, Record},
    ownership::{Partition, Progress},
    starts::{self, GroupOffset},
    writer,
};
use crate::kafka::{
    client::{
        cluster::REQUEST_TIMEOUT,
        errors::{denied, transient},
        ffi,
        threads::{RETRY_INTERVAL, RETRY_TIMEOUT, closed, retry, spawn},
    },
    consumer::{KafkaConsumer, POLL_TIMEOUT},
};

const PART_CHANGES: usize = 20_000;
const PART_BYTES: usize = 2 << 20;

/// A transaction looks open for a moment after its commit, and its writer may have other shards
/// that fencing would interrupt.
const WAIT_BEFORE_FENCING: Duration = Duration::from_millis(500);

pub(super) struct Restore<'a> {
    connection: &'a Connection,
    shard: ShardId,
    parts: Sender<Restored>,
    cancelled: &'a CancellationToken,
    position: Position,
}

impl<'a> Restore<'a> {
    /// Returns `None` if the changelog is only read.
    pub fn run(
        connection: &'a Connection,
        shard: ShardId,
        cached: Option<ChangelogPosition>,
        parts: Sender<Restored>,
        cancelled: &'a CancellationToken,
    ) -> Result<Option<Progress>, ConnectorError> {
        let (topic, now) = (connection.topic, Timestamp::now().as_millisecond());
        let range = retry(cancelled, || connection.member.changelog_range(shard))?;
        // Leave a tenth for the restore itself, and for the clocks of hosts to differ.
        let tombstones_since = now.saturating_sub(topic.delete_retention / 10 * 9);
        let usable = (cached.as_ref().and_then(Position::decode))
            .filter(|it| it.is_usable(topic.id, range, tombstones_since));
        if usable.is_none() {
            parts.blocking_send(Restored::Clear).map_err(|_| closed())?;
        }
        let mut restore = Self {
            connection,
            shard,
            parts,
            cancelled,
            position: usable.unwrap_or_else(|| Position::start(topic.id, range.0, now)),
        };
        restore.catch_up(range.1, now)?;
        match connection.access {
            Some(ChangelogAccess::Read) => Ok(None),
            _ => restore.find_starts().map(Some),
        }
    }

    /// Finds where a shard goes on whose state and `last` commit are in the sinks.
    pub fn resume(
        connection: &'a Connection,
        shard: ShardId,
        last: Option<CommitRecord>,
        cancelled: &'a CancellationToken,
    ) -> Result<Progress, ConnectorError> {
        let mut position = Position::start(None, 0, 0);
        position.commit = last;
        let restore = Self {
            connection,
            shard,
            parts: channel(1).0,
            cancelled,
            position,
        };
        restore.find_starts()
    }

    fn check(&self) -> Result<(), ConnectorError> {
        match self.cancelled.is_cancelled() {
            true => Err(closed()),
            false => self.connection.ownership.check(),
        }
    }

    fn send(&self, changes: Vec<Change>, end: i64) -> Result<(), ConnectorError> {
        let part = Restored::Changes {
            changes,
            position: self.position.encode(),
            remaining: (end - self.position.offset).max(0) as u64,
        };
        self.parts.blocking_send(part).map_err(|_| closed())
    }

    /// Sends all that is committed before `end`, which was the end of the log after `time`.
    fn catch_up(&mut self, end: i64, time: i64) -> Result<(), ConnectorError> {
        let stable = self.stable_end()?;
        if stable < end {
            // The last commit says whose transaction is open.
            self.read(stable)?;
            self.wait_for_transaction(end)?;
        }
        self.read(end)?;
        self.position.offset = self.position.offset.max(end);
        self.position.time = time;
        self.send(Vec::new(), end)
    }

    /// The offset of the first open transaction, or else the end of the log.
    fn stable_end(&self) -> Result<i64, ConnectorError> {
        let (topic, partition) = (&self.connection.settings.topic, self.shard as i32);
        retry(self.cancelled, || {
            let consumer = lock(&self.connection.restorer);
            let found = consumer.fetch_watermarks(topic, partition, REQUEST_TIMEOUT);
            Ok(found.map_err(transient)?.1)
        })
    }

    /// The broker aborts a transaction after its timeout, or at once if its writer is fenced.
    fn wait_for_transaction(&self, end: i64) -> Result<(), ConnectorError> {
        let settings = &self.connection.settings;
        let may_fence = self.connection.access != Some(ChangelogAccess::Read);
        let last_writer = self.position.commit.as_ref().map(|it| it.writer);
        let mut to_fence = last_writer.filter(|&it| may_fence && it != settings.writer);
        let (start, mut last_warning) = (Instant::now(), Instant::now());
        while self.stable_end()? < end {
            self.check()?;
            if let Some(writer) = to_fence.take_if(|_| start.elapsed() >= WAIT_BEFORE_FENCING) {
                self.connection.member.proof()?;
                let (settings, closed) =
                    (settings.clone(), self.connection.ownership.closed.clone());
                spawn("weir-fence", move || {
                    drop(writer::open(&settings, writer, &closed))
                })?;
            }
            if last_warning.elapsed() >= RETRY_TIMEOUT {
                last_warning = Instant::now();
                tracing::warn!(
                    "the source: still waiting for a transaction in `{}` partition {} to end",
                    settings.topic,
                    self.shard
                );
            }
            sleep(RETRY_INTERVAL);
        }
        Ok(())
    }

    /// Sends the committed records up to at least `end`, before which no transaction is open.
    fn read(&mut self, end: i64) -> Result<(), ConnectorError> {
        if self.position.has_reached(end) {
            return Ok(());
        }
        let connection = self.connection;
        let (consumer, mut list) = (lock(&connection.restorer), TopicPartitionList::new());
        let start = Offset::Offset(self.position.offset);
        (list.add_partition_offset(&connection.settings.topic, self.shard as i32, start))
            .and_then(|()| consumer.assign(&list))
            .map_err(transient)?;
        let read = self.read_assigned(&consumer, end);
        read.and(consumer.unassign().map_err(transient))
    }

    fn read_assigned(&mut self, consumer: &KafkaConsumer, end: i64) -> Result<(), ConnectorError> {
        let (topic, shard) = (&self.connection.settings.topic, self.shard);
        let (mut changes, mut bytes) = (Vec::new(), 0);
        let mut last_progress = (self.position.offset, Instant::now());
        // A new leader shows its last records only once its followers have them.
        let has_end = || {
            let known = ffi::watermarks(consumer.client(), topic, shard as i32);
            known.is_none_or(|(_, high)| high >= end)
        };
        loop {
            let record = match consumer.poll(POLL_TIMEOUT) {
                Some(Ok(record)) => record,
                Some(Err(KafkaError::PartitionEOF(at))) if at == shard as i32 && has_end() => break,
                other => {
                    self.check_poll(consumer, other.and_then(Result::err))?;
                    if last_progress.0 != self.position.offset {
                        last_progress = (self.position.offset, Instant::now());
                    } else if last_progress.1.elapsed() >= RETRY_TIMEOUT {
                        let cause = format!("topic `{topic}` gave no record for {RETRY_TIMEOUT:?}");
                        return Err(ConnectorError::Transient(cause));
                    }
                    continue;
                }
            };
            let decoded = Record::decode(record.key(), record.payload()).map_err(|cause| {
                ConnectorError::Permanent(format!(
                    "offset {} of `{topic}` partition {shard} {cause}; upgrade Weir, or to go on \
                     without the state, delete that topic and run `weir state reset`",
                    record.offset()
                ))
            })?;
            self.position.offset = record.offset() + 1;
            match decoded {
                Record::Entry(change) => changes.push(change),
                Record::Commit(commit) => {
                    self.position.commit = Some(commit);
                    // A running step may never let the reader reach the end of the log.
                    if self.position.offset >= end {
                        break;
                    }
                }
            }
            bytes += record.key_len() + record.payload_len();
            if changes.len() >= PART_CHANGES || bytes >= PART_BYTES {
                self.check_poll(consumer, None)?;
                self.send(std::mem::take(&mut changes), end)?;
                bytes = 0;
            }
        }
        self.send(changes, end)
    }

    /// Decides whether the restore can go on. librdkafka recovers from most errors.
    fn check_poll(
        &self,
        consumer: &KafkaConsumer,
        error: Option<KafkaError>,
    ) -> Result<(), ConnectorError> {
        let topic = &self.connection.settings.topic;
        match error.as_ref().and_then(KafkaError::rdkafka_error_code) {
            Some(Code::TopicAuthorizationFailed) => Err(denied("Read", "topic", &[topic])),
            // librdkafka would skip these records.
            Some(code @ (Code::BadCompression | Code::NotImplemented | Code::BadMessage)) => Err(
                ConnectorError::Permanent(format!("topic `{topic}` cannot be read: {code}")),
            ),
            Some(Code::AutoOffsetReset) => Err(ConnectorError::Transient(format!(
                "topic `{topic}` was truncated while it was read"
            ))),
            _ => self.check().and(consumer.context().errors.check()),
        }
    }

    /// Finds the offsets that belong to the restored state.
    fn find_starts(mut self) -> Result<Progress, ConnectorError> {
        let connection = self.connection;
        let (settings, restorer) = (&connection.settings, &connection.restorer);
        let all = connection.ownership.state().partitions.clone();
        let own = Vec::from_iter(all.iter().filter(|it| it.shard == self.shard).cloned());
        let is_reset = connection.access == Some(ChangelogAccess::Reset);
        let (name, shards) = (&settings.group.name, connection.shards);
        let changelog = connection.topic.id.filter(|_| !settings.is_external);
        let mut commit = CommitRecord::new(name, changelog, shards, settings.writer);
        let group = self.checked_offsets(&commit, &own, is_reset)?;
        if let Some(last) = self.position.commit.as_ref().filter(|_| !is_reset) {
            // Keep the offsets of a topic that has left the manifest, in case it comes back.
            let selection = &settings.group.selection;
            let is_deleted = |it: &str| selection.matches(it) && !all.iter().any(|p| p.topic == it);
            commit.topics = last.topics.clone();
            commit.topics.retain(|name, _| !is_deleted(name));
        }
        let mut is_due = is_reset;
        for (it, group) in own.iter().zip(group) {
            match (commit.offset(&it.topic, it.number), group) {
                (Some(_), Some(_)) => {}
                (Some(start), None) => {
                    is_due = true;
                    tracing::warn!(
                        "the source: group `{name}` has no offset for {} any more; reading goes on \
                         from offset {}, where the state ends",
                        it.name,
                        start.offset
                    );
                }
                (None, _) => {
                    // The group's offset may expire while the partition is quiet.
                    is_due |= settings.is_external;
                    let first = || starts::first_offset(&lock(restorer), it, group);
                    let start = retry(self.cancelled, first)?;
                    commit.set_offset(&it.topic, it.topic_id, it.number, start);
                }
            }
        }
        Ok(Progress {
            position: self.position,
            commit,
            is_due,
        })
    }

    fn checked_offsets(
        &mut self,
        present: &CommitRecord,
        partitions: &[Partition],
        is_reset: bool,
    ) -> Result<Vec<Option<GroupOffset>>, ConnectorError> {
        let (connection, cancelled) = (self.connection, self.cancelled);
        let (name, count) = (&connection.settings.topic, connection.topic.partitions);
        let selection = &connection.settings.group.selection;
        loop {
            let fetch = || starts::group_offsets(&lock(&connection.restorer), partitions);
            let group = retry(cancelled, fetch)?;
            let last = self.position.commit.clone();
            let checked = match &last {
                Some(last) if last.group != present.group => {
                    Err(starts::of_other_group(name, &last.group))
                }
                _ if is_reset => Ok(()),
                Some(last) if last.is_of_other_topics(selection) => {
                    Err(starts::of_other_topics(name))
                }
                last if connection.settings.is_external => {
                    starts::check_external(name, last.as_ref(), present, partitions, &group)
                }
                // Only a reset leaves partitions unused, and it commits to every shard.
                None if count != present.shards => {
                    Err(starts::changed_shards(name, count, present.shards))
                }
                last => starts::check(name, last.as_ref(), present, partitions, &group),
            };
            let Err(mismatch) = checked else {
                return Ok(group);
            };
            if connection.settings.is_external {
                return Err(mismatch);
            }
            // If this host was frozen after it read the log, another may have committed since.
            let now = Timestamp::now().as_millisecond();
            let (_, end) = retry(cancelled, || connection.member.changelog_range(self.shard))?;
            self.catch_up(end, now)?;
            if self.position.commit == last {
                return Err(mismatch);
            }
        }
    }
}
