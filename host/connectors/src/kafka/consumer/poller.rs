//! The poll loop. It never stops polling, or the group would evict the consumer. When the pipeline
//! has no room, it pauses the partitions instead.

use std::{
    collections::{BTreeSet, HashMap, VecDeque},
    sync::mpsc::SyncSender,
    time::{Duration, Instant},
};

use rdkafka::{
    TopicPartitionList,
    consumer::Consumer,
    error::{KafkaError, RDKafkaErrorCode},
};
use tokio::{runtime::Handle, sync::mpsc::Sender, time::timeout};
use weir_core::{ConnectorError, records::Field};

use super::{
    assignments::{Assignment, MessageOffset},
    chunk::{Chunk, ChunkBuilder},
    context::{GroupContext, KafkaConsumer},
    subscription::Subscription,
};
use crate::kafka::client::{errors::transient, fetch_queue::FetchQueue, fetched::Fetched, ffi};

const CHUNK_MESSAGES: usize = 1000;
const CHUNK_BYTES: usize = 1 << 20;
pub(crate) const POLL_TIMEOUT: Duration = Duration::from_millis(100);
const REFRESH_INTERVAL: Duration = Duration::from_millis(500);

/// Pausing discards the prefetched records, so first wait this long for room in the channel.
const WAIT_BEFORE_PAUSE: Duration = Duration::from_millis(500);

/// How often to warn of a slow join. It is longer than a killed member can delay the group.
pub(crate) const JOIN_WARNING_INTERVAL: Duration = Duration::from_secs(20);

/// What the poller sends to the reader. `None` is the end of a redrive.
pub(crate) type PollResult = Result<Option<Chunk>, ConnectorError>;

/// Whether the partitions are paused. It holds only until the next rebalance: a returning partition
/// keeps its old state, and a new one is not paused.
#[derive(Clone, Copy, PartialEq)]
struct PauseState {
    generation: u64,
    is_paused: bool,
}

pub(crate) struct Poller<'a> {
    consumer: &'a KafkaConsumer,
    /// Where the records come, if not from polls.
    queue: Option<FetchQueue<'a, GroupContext>>,
    subscription: Subscription,
    fields: Vec<Field>,
    /// In a redrive: the offset to stop at, for each partition that has not reached it yet.
    end_offsets: Option<HashMap<i32, i64>>,
    /// A copy of the assignments by topic and partition, so that no record needs the lock.
    assignments: HashMap<String, HashMap<i32, Assignment>>,
    /// The one among them that had the latest record.
    latest: Option<Assignment>,
    /// The group state's generation when that copy was made.
    generation: u64,
    /// Results that the channel to the reader has had no room for yet.
    unsent: VecDeque<PollResult>,
}

impl<'a> Poller<'a> {
    pub fn new(
        consumer: &'a KafkaConsumer,
        subscription: Subscription,
        fields: Vec<Field>,
        end_offsets: Option<HashMap<i32, i64>>,
    ) -> Self {
        Self {
            consumer,
            queue: None,
            subscription,
            fields,
            end_offsets,
            assignments: HashMap::new(),
            latest: None,
            generation: 0,
            unsent: VecDeque::new(),
        }
    }

    /// For a consumer that is in no group, which can take its records in a quicker way.
    pub fn without_group(self) -> Self {
        let queue = Some(FetchQueue::new(self.consumer.client()));
        Self { queue, ..self }
    }

    /// Polls until the group has assigned partitions, so that the step does not count as running
    /// before then.
    pub fn join(&mut self, wait: Duration) -> Result<(), ConnectorError> {
        let (shared, start) = (self.consumer.context(), Instant::now());
        let mut last_warning = start;
        while shared.state().is_joining && !shared.closed.is_cancelled() {
            if start.elapsed() >= wait {
                shared.state().is_joining = false;
            } else if last_warning.elapsed() >= JOIN_WARNING_INTERVAL {
                last_warning = Instant::now();
                let group = &shared.offset_store().group;
                tracing::warn!("the source: still waiting for group `{group}` to rebalance");
            }
            self.poll_chunk(POLL_TIMEOUT)?;
            self.refresh_subscription()?;
        }
        Ok(())
    }

    /// Polls and sends chunks until the reader is gone. `commit` wakes the commit thread early.
    /// `after_poll` may change the assignments. If it fails, no further chunk is sent.
    pub fn run(
        mut self,
        reader: &Sender<PollResult>,
        commit: SyncSender<()>,
        runtime: &Handle,
        after_poll: impl Fn() -> Result<(), ConnectorError>,
    ) {
        let _timers = runtime.enter();
        let mut applied = PauseState {
            generation: self.generation,
            is_paused: false,
        };
        let mut has_ended = false;
        let mut last_refresh = Instant::now();
        while !reader.is_closed() {
            if has_ended {
                self.consumer.poll(POLL_TIMEOUT);
                self.refresh_assignments().ok();
            } else {
                let wait = self.unsent.is_empty().then_some(POLL_TIMEOUT);
                let polled = self.poll_chunk(wait.unwrap_or(Duration::ZERO));
                let mut result = polled.map(|has_gap| {
                    if has_gap {
                        commit.try_send(()).ok();
                    }
                });
                let is_at_end = self.end_offsets.as_ref().is_some_and(HashMap::is_empty);
                if result.is_ok() && (is_at_end || last_refresh.elapsed() >= REFRESH_INTERVAL) {
                    result = self.refresh(applied.is_paused);
                    last_refresh = Instant::now();
                }
                let checked = after_poll().inspect_err(|_| self.unsent.clear());
                let result = checked.and(result).and(self.refresh_assignments());
                if is_at_end || result.is_err() {
                    has_ended = true;
                    self.unsent.push_back(result.map(|()| None));
                }
            }
            while !self.unsent.is_empty() {
                let Ok(Ok(permit)) = runtime.block_on(timeout(WAIT_BEFORE_PAUSE, reader.reserve()))
                else {
                    break;
                };
                permit.send(self.unsent.pop_front().expect("it is not empty"));
            }
            let wanted = PauseState {
                generation: self.generation,
                is_paused: has_ended || !self.unsent.is_empty(),
            };
            if wanted != applied && self.set_paused(wanted.is_paused).is_ok() {
                applied = wanted;
            }
        }
        if !has_ended && self.end_offsets.is_none() {
            self.consumer.context().sync_positions(self.consumer);
        }
    }

    fn set_paused(&self, paused: bool) -> Result<(), KafkaError> {
        let partitions = self.consumer.assignment()?;
        if paused {
            return self.consumer.pause(&partitions);
        }
        let (mut held, mut free) = (TopicPartitionList::new(), TopicPartitionList::new());
        for it in self.consumer.context().state().assigned.values() {
            if it.is_held_back {
                held.add_partition(&it.assignment.topic, it.assignment.partition);
            }
        }
        for it in partitions.elements() {
            if held.find_partition(it.topic(), it.partition()).is_none() {
                free.add_partition(it.topic(), it.partition());
            }
        }
        self.consumer.pause(&held).and(self.consumer.resume(&free))
    }

    /// Waits up to `wait` for a record, and adds it to `unsent` in one chunk with those that are
    /// ready behind it. Returns true if a gap was reported.
    fn poll_chunk(&mut self, mut wait: Duration) -> Result<bool, ConnectorError> {
        let consumer = self.consumer;
        let mut builder = ChunkBuilder::new(&self.fields);
        let mut polled = Ok(());
        let uses_queue = self.queue.is_some() && !self.assignments.is_empty();
        let queue_wait = uses_queue.then(|| std::mem::take(&mut wait));
        while polled.is_ok() && has_room(&builder) {
            polled = match consumer.poll(std::mem::take(&mut wait)) {
                Some(Ok(record)) => self.add_record((&record).into(), &mut builder),
                Some(Err(error)) => self.handle_error(error),
                // A poll that ran a rebalance returns nothing. Stop, to refresh the assignments.
                None if consumer.context().state().generation != self.generation => break,
                // Other events also return nothing, and an outage causes many of them.
                None if !ffi::is_drained(consumer.client()) => Ok(()),
                None => {
                    polled = queue_wait.map_or(Ok(()), |it| self.take_queued(&mut builder, it));
                    break;
                }
            };
        }
        let mut has_gap = false;
        if builder.count() > 0 {
            let chunk = builder.finish();
            self.check_topics(&chunk)?;
            has_gap = consumer.context().track_polled(consumer, &chunk.offsets);
            self.unsent.push_back(Ok(Some(chunk)));
        }
        polled.and(self.refresh_assignments())?;
        consumer.context().errors.check().map(|()| has_gap)
    }

    /// Fills the chunk from the queue. Polls must have been drained, since their records are older.
    fn take_queued(
        &mut self,
        builder: &mut ChunkBuilder,
        wait: Duration,
    ) -> Result<(), ConnectorError> {
        while let Some(queue) = self.queue.as_ref().filter(|_| has_room(builder)) {
            let wait = if builder.count() == 0 {
                wait
            } else {
                Duration::ZERO
            };
            let taken = queue.take(CHUNK_MESSAGES - builder.count(), wait);
            let before = builder.count();
            for record in taken.iter() {
                match record {
                    Ok(record) => self.add_record(record, builder)?,
                    Err(error) => self.handle_error(error)?,
                }
            }
            if builder.count() == before {
                break;
            }
        }
        Ok(())
    }

    fn subscribe_queue(&self) {
        if let Some(queue) = &self.queue {
            let assignments = self.assignments.values().flat_map(HashMap::values);
            assignments.for_each(|it| queue.subscribe(&it.topic, it.partition));
        }
    }

    /// Adds a record to the chunk, unless it is past a redrive's end or has no assignment.
    fn add_record(
        &mut self,
        record: Fetched<'_>,
        builder: &mut ChunkBuilder,
    ) -> Result<(), ConnectorError> {
        let (partition, offset) = (record.partition(), record.offset());
        if let Some(end_offsets) = &mut self.end_offsets {
            let end = end_offsets.get(&partition).copied().unwrap_or(0);
            if offset + 1 >= end {
                end_offsets.remove(&partition);
            }
            if offset >= end {
                return Ok(());
            }
        }
        // Records come in runs from one partition.
        let topic = record.topic();
        if !(self.latest.as_ref())
            .is_some_and(|it| it.partition == partition && it.topic.as_bytes() == topic)
        {
            let of_topic = str::from_utf8(topic)
                .ok()
                .and_then(|it| self.assignments.get(it));
            self.latest = of_topic.and_then(|it| it.get(&partition)).cloned();
        }
        (self.latest.as_ref()).map_or(Ok(()), |assignment| builder.push(record, assignment))
    }

    /// Checks that the chunk's topics have not been deleted and created again.
    fn check_topics(&mut self, chunk: &Chunk) -> Result<(), ConnectorError> {
        let state = self.consumer.context().state();
        let runs = chunk.offsets.chunk_by(MessageOffset::same_assignment);
        let assigned = runs.filter_map(|run| state.assigned.get(&run[0].assignment));
        let known = assigned.filter_map(|it| self.assignments.get_key_value(&it.assignment.topic));
        let names: BTreeSet<&str> = known.map(|(name, _)| name.as_str()).collect();
        drop(state);
        self.subscription.check_if_due(self.consumer, names)
    }

    /// Catches up with changes that no record reveals: skipped offsets, moved logs and new topics.
    fn refresh(&mut self, is_paused: bool) -> Result<(), ConnectorError> {
        let (consumer, shared) = (self.consumer, self.consumer.context());
        // A redrive drops the records past its end, and must not commit their offsets.
        if self.end_offsets.is_none() {
            shared.sync_positions(consumer);
        }
        self.subscribe_queue();
        let out_of_range = shared.out_of_range(consumer);
        let has_queued = self.queue.as_ref().is_some_and(|it| !it.is_empty());
        if !out_of_range.is_empty() && !is_paused && !has_queued {
            self.subscription.check_all(consumer)?;
            shared.reset_offsets(&out_of_range)?;
        }
        self.refresh_subscription()
    }

    fn refresh_subscription(&mut self) -> Result<(), ConnectorError> {
        self.subscription.refresh(self.consumer)?;
        self.consumer.context().state().is_joining &= !self.subscription.is_empty();
        Ok(())
    }

    /// Decides whether an error from a poll ends the connection. librdkafka recovers from the rest.
    fn handle_error(&mut self, error: KafkaError) -> Result<(), ConnectorError> {
        use RDKafkaErrorCode::{
            BadCompression, BadMessage, FencedInstanceId, GroupAuthorizationFailed, NotImplemented,
            TopicAuthorizationFailed,
        };
        let shared = self.consumer.context();
        match error {
            // Transaction markers and compaction may leave no record at the last offset.
            KafkaError::PartitionEOF(partition) => {
                self.end_offsets.as_mut().map(|it| it.remove(&partition));
                Ok(())
            }
            // This follows a commit that was waiting for the coordinator when the session ended.
            KafkaError::MessageConsumptionFatal(FencedInstanceId) if shared.state().is_joining => {
                Err(ConnectorError::Transient(
                    "its session in the group has ended".to_owned(),
                ))
            }
            KafkaError::MessageConsumptionFatal(_) => Err(transient(error)),
            KafkaError::MessageConsumption(TopicAuthorizationFailed) => {
                Err(self.subscription.read_denied(self.consumer))
            }
            KafkaError::MessageConsumption(GroupAuthorizationFailed) => {
                Err(shared.offset_store().classify(error))
            }
            // librdkafka would skip these records.
            KafkaError::MessageConsumption(
                code @ (BadCompression | NotImplemented | BadMessage),
            ) => {
                let cause = shared
                    .errors
                    .last()
                    .map_or(code.to_string(), |it| it.to_string());
                Err(ConnectorError::Permanent(format!(
                    "records cannot be read: {cause}"
                )))
            }
            _ => Ok(()),
        }
    }

    /// Copies the assignments after a rebalance. Returns any error from a rebalance or a commit.
    fn refresh_assignments(&mut self) -> Result<(), ConnectorError> {
        let state = self.consumer.context().state();
        let has_changed = state.generation != self.generation;
        if has_changed {
            self.generation = state.generation;
            self.assignments.clear();
            self.latest = None;
            for it in state.assigned.values().map(|it| &it.assignment) {
                let of_topic = self.assignments.entry(it.topic.clone()).or_default();
                of_topic.insert(it.partition, it.clone());
            }
        }
        let failure = state.failure.clone();
        drop(state);
        if has_changed {
            self.subscribe_queue();
        }
        failure.map_or(Ok(()), Err)
    }
}

fn has_room(chunk: &ChunkBuilder) -> bool {
    chunk.count() < CHUNK_MESSAGES && chunk.bytes < CHUNK_BYTES
}
