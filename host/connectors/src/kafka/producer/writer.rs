//! One producer. A record counts as stored once every in-sync replica has it, which is when a flush
//! ends without a report of its failure.
//!
//! A broker refuses a whole batch for one bad record, and may then store the partition's next
//! batch. To keep their order, records are therefore sent in rounds of at most one batch for each
//! partition, and the good records of a refused batch are sent again before any later ones.

use std::{
    collections::{HashMap, HashSet, VecDeque},
    sync::{Arc, atomic::Ordering::Relaxed},
    time::{Duration, Instant},
};

use async_trait::async_trait;
use rdkafka::{client::Client, error::RDKafkaErrorCode as Code, producer::Producer};
use tokio_util::sync::CancellationToken;
use weir_core::{
    ConnectorError, RowFailure, SinkWriter, WriteOutcome, blocking, lock, records::Records,
};

use super::{
    queue,
    record::{OutgoingRecord, RecordEncoder},
    reports::{self, DeliveryFailure, DeliveryReports, KafkaProducer},
    round::RoundLimits,
    settings::ProducerSettings,
};
use crate::{
    common::outgoing::unsendable,
    kafka::client::{
        cluster::REQUEST_TIMEOUT,
        errors::{denied, transient},
        ffi::{self, AclOperation, TopicDescription, TopicId},
        threads::Detached,
        topic::{check_topic, topic_error},
    },
};

/// How long one blocking flush lasts, before the writer checks for errors and flushes again.
const FLUSH_TIMEOUT: Duration = Duration::from_millis(500);
const WARNING_INTERVAL: Duration = Duration::from_secs(5);

/// An upper bound on a request's own bytes, with the longest topic name.
const REQUEST_OVERHEAD: usize = 1024;

const INVALID_RECORD: &str =
    "the topic does not accept it; a compacted one needs a key, and any may limit timestamps";

const DENIED: &str = "the login lacks the right Write on its topic, or that does not exist";

pub(crate) struct TopicWriter {
    settings: Arc<ProducerSettings>,
    producer: Arc<Detached<KafkaProducer>>,
    is_transactional: bool,
    /// The topic is known to refuse records without a key. Finding each through a refusal would cost a
    /// transaction.
    needs_keys: bool,
    /// The topics that the client has looked up, each with its id at that time.
    known_topics: HashMap<String, Option<TopicId>>,
    denied_topics: HashSet<String>,
    limits: RoundLimits,
}

impl TopicWriter {
    /// Creates a producer, and checks that it can write to a fixed topic. This blocks the thread.
    pub fn open(
        settings: Arc<ProducerSettings>,
        cancelled: &CancellationToken,
    ) -> Result<Self, ConnectorError> {
        let producer = Detached::new(reports::create(&settings.cluster, "the sink", cancelled)?);
        Self::on(Arc::new(producer), settings, cancelled)
    }

    /// Likewise, on a producer that other writers may share.
    pub(super) fn on(
        producer: Arc<Detached<KafkaProducer>>,
        settings: Arc<ProducerSettings>,
        cancelled: &CancellationToken,
    ) -> Result<Self, ConnectorError> {
        let cluster = &settings.cluster;
        let (client, errors) = (producer.client(), &producer.context().errors);
        let topic = settings.encoder.fixed_topic.as_deref();
        let metadata = cluster.metadata(client, topic, errors, cancelled, || {})?;
        let mut known_topics = HashMap::new();
        if let Some(name) = topic {
            check_topic(name, topic_error(&metadata, name), AclOperation::Write)?;
            let described = ffi::describe(client, &[name], true, REQUEST_TIMEOUT);
            let described = described.unwrap_or_default();
            if described.iter().any(|it| it.denies(AclOperation::Write)) {
                return Err(denied("Write", "topic", &[name]));
            }
            known_topics.insert(name.to_owned(), described.first().and_then(|it| it.id));
        }
        let batch_bytes = (cluster.number("batch.size")?).min(cluster.number("message.max.bytes")?);
        let batch_records = cluster.number("batch.num.messages")?;
        Ok(Self {
            producer,
            is_transactional: false,
            needs_keys: false,
            known_topics,
            denied_topics: HashSet::new(),
            limits: RoundLimits::new(batch_bytes as usize, batch_records as usize),
            settings,
        })
    }

    /// Makes it write in the producer's open transaction.
    pub(super) fn in_transactions(self) -> Self {
        Self {
            is_transactional: true,
            ..self
        }
    }

    /// Returns the refused records, and whether the transaction was lost. A broker's refusal ends it,
    /// and the search for others goes on in new ones, which must not be committed.
    pub(super) async fn write_all(
        &mut self,
        records: &Records,
    ) -> Result<(Vec<RowFailure>, bool), ConnectorError> {
        self.producer.context().errors.check()?;
        let mut rows: VecDeque<usize> = (0..records.rows()).collect();
        let (settings, mut refused, mut is_lost) = (self.settings.clone(), Vec::new(), false);
        self.limits.start_write();
        // The right may have been granted since.
        for topic in self.denied_topics.drain() {
            self.known_topics.remove(&topic);
        }
        while !rows.is_empty() {
            let mut round = self.encode_round(&settings.encoder, records, &mut rows, &mut refused);
            self.look_up_topics(&round).await?;
            let denied = round.extract_if(.., |it| self.denied_topics.contains(&*it.topic));
            refused.extend(denied.map(|it| unsendable(it.row, DENIED)));
            let bytes = round.iter().map(|it| it.size).sum();
            let sent = self.enqueue(round, &mut rows);
            let (mut failed, mut purged) = (self.flush().await?, Vec::new());
            if self.is_transactional && failed.iter().any(|it| it.batch.is_some()) {
                purged.extend(failed.extract_if(.., |it| is_purged(it.code)));
                is_lost = true;
            }
            if failed.iter().any(|it| is_about_destination(it.code)) {
                self.check_fixed_topic().await?;
            }
            let (mut resend, is_unexplained) = self.triage(&failed, &mut refused)?;
            if is_lost && failed.len() + purged.len() > 0 {
                self.begin_again(&failed).await?;
            }
            if is_lost && failed.iter().any(|it| is_too_large(it.code)) {
                self.limits.stay_below(bytes);
            }
            resend.extend(purged.iter().map(|it| it.row));
            resend.sort_unstable();
            (resend.into_iter().rev()).for_each(|row| rows.push_front(row));
            if is_unexplained {
                (self.limits).refused(sent, failed.iter().all(|it| is_too_large(it.code)));
            } else if failed.is_empty() && purged.is_empty() {
                self.limits.stored();
            }
        }
        Ok((refused, is_lost))
    }

    /// Aborts a transaction that has ended with these failures, and begins another.
    async fn begin_again(&mut self, failed: &[DeliveryFailure]) -> Result<(), ConnectorError> {
        let gap = &self.producer.context().has_sequence_gap;
        // With no cause of either kind, it has timed out or was fenced.
        if !gap.swap(!failed.is_empty(), Relaxed) && failed.is_empty() {
            let cause = "its transaction was aborted";
            return Err(ConnectorError::Transient(cause.to_owned()));
        }
        if !self.needs_keys && failed.iter().any(|it| it.code == Code::InvalidRecord) {
            let settings = self.settings.clone();
            self.needs_keys = blocking(move || Ok(settings.has_compacted_topic())).await??;
        }
        let producer = self.producer.clone();
        let begin = move || {
            let aborted = producer.abort_transaction(REQUEST_TIMEOUT);
            Ok(aborted.and_then(|()| producer.begin_transaction()))
        };
        blocking(begin).await?.map_err(transient)
    }

    async fn with_client<T: Send + 'static>(
        &self,
        call: impl FnOnce(&Client<DeliveryReports>) -> T + Send + 'static,
    ) -> Result<T, ConnectorError> {
        let producer = self.producer.clone();
        blocking(move || Ok(call(producer.client()))).await
    }

    /// Encodes as many rows from the front of `rows` as one round allows.
    fn encode_round<'a>(
        &self,
        encoder: &'a RecordEncoder,
        records: &'a Records,
        rows: &mut VecDeque<usize>,
        refused: &mut Vec<RowFailure>,
    ) -> Vec<OutgoingRecord<'a>> {
        let max = self.limits.records;
        let (mut round, mut bytes) = (Vec::with_capacity(rows.len().min(max)), REQUEST_OVERHEAD);
        while round.len() < max
            && let Some(row) = rows.pop_front()
        {
            let record = match encoder.encode(records, row) {
                Ok(record) => record,
                Err(cause) => {
                    refused.push(unsendable(row, &cause));
                    continue;
                }
            };
            if self.needs_keys && record.key.is_none() {
                refused.push(unsendable(row, INVALID_RECORD));
                continue;
            }
            // The producer has the limit of the sink that allows most.
            if self.is_transactional && record.size > self.settings.max_message_size.0 {
                refused.push(unsendable(row, &self.too_large()));
                continue;
            }
            bytes += record.size;
            if !round.is_empty() && bytes >= self.limits.bytes {
                rows.push_front(row);
                break;
            }
            round.push(record);
        }
        round
    }

    /// Fetches the metadata of new topics, or the records that wait for it could be split into
    /// several batches.
    async fn look_up_topics(&mut self, round: &[OutgoingRecord<'_>]) -> Result<(), ConnectorError> {
        if self.settings.encoder.fixed_topic.is_some() {
            return Ok(());
        }
        for record in round {
            if !self.known_topics.contains_key(&*record.topic) {
                let name = record.topic.to_string();
                let found = self.with_client(move |it| look_up(it, &name)).await?;
                // In a transaction a denial names no record, and only ends the transaction.
                if self.is_transactional
                    && found
                        .as_ref()
                        .is_some_and(|it| it.denies(AclOperation::Write))
                {
                    self.denied_topics.insert(record.topic.to_string());
                }
                (self.known_topics).insert(record.topic.to_string(), found.and_then(|it| it.id));
            }
        }
        Ok(())
    }

    /// Returns how many records were queued. Those that found no room go back to `rows`.
    fn enqueue(&self, mut round: Vec<OutgoingRecord<'_>>, rows: &mut VecDeque<usize>) -> usize {
        let (mut count, mut tried) = (0, 0);
        for (result, record) in queue::enqueue(&self.producer, &mut round)
            .into_iter()
            .zip(&round)
        {
            match result {
                Ok(()) => count += 1,
                Err(Code::QueueFull) if count > 0 => break,
                Err(code) => {
                    let (row, batch) = (record.row, None);
                    lock(&self.producer.context().failed).push(DeliveryFailure {
                        row,
                        code,
                        batch,
                    });
                }
            }
            tried += 1;
        }
        round[tried..]
            .iter()
            .rev()
            .for_each(|it| rows.push_front(it.row));
        count
    }

    /// Sends the queued records and waits for their reports. Returns the failures, ordered by row.
    async fn flush(&self) -> Result<Vec<DeliveryFailure>, ConnectorError> {
        let reports = self.producer.context();
        let mut last_warning = Instant::now();
        while !self.with_client(|it| ffi::flush(it, FLUSH_TIMEOUT)).await? {
            reports.errors.check()?;
            if last_warning.elapsed() >= WARNING_INTERVAL {
                (reports.errors).warn("the brokers have not confirmed its records yet");
                self.describe(FLUSH_TIMEOUT).await?.ok();
                last_warning = Instant::now();
            }
        }
        let mut failed = std::mem::take(&mut *lock(&reports.failed));
        failed.sort_by_key(|it| it.row);
        Ok(failed)
    }

    /// Describes the known topics. Fails if one was deleted and created again, because this client
    /// would ignore the new topic's leaders.
    async fn describe(
        &self,
        timeout: Duration,
    ) -> Result<Result<Vec<TopicDescription>, Code>, ConnectorError> {
        let names = Vec::from_iter(self.known_topics.keys().cloned());
        let topics =
            (self.with_client(move |it| ffi::describe(it, &names, false, timeout))).await?;
        let is_new = |it: &&TopicDescription| {
            let then = self.known_topics.get(&it.name).copied().flatten();
            it.id.zip(then).is_some_and(|(now, then)| now != then)
        };
        match topics.iter().flatten().find(is_new) {
            Some(TopicDescription { name, .. }) => Err(ConnectorError::Transient(format!(
                "topic `{name}` was deleted and created again"
            ))),
            None => Ok(topics),
        }
    }

    /// Fails if the sink's fixed topic is gone, since no record is at fault for that.
    async fn check_fixed_topic(&self) -> Result<(), ConnectorError> {
        if self.settings.encoder.fixed_topic.is_none() {
            return Ok(());
        }
        let topics = self.describe(REQUEST_TIMEOUT).await?;
        let topics = topics.map_err(|code| ConnectorError::Transient(code.to_string()))?;
        (topics.iter()).try_for_each(|it| check_topic(&it.name, it.error, AclOperation::Write))
    }

    /// Adds the rows that are at fault to `refused`, and returns those to send again. The flag says
    /// that a batch failed without the broker naming a record, so smaller batches must find it.
    fn triage(
        &self,
        failed: &[DeliveryFailure],
        refused: &mut Vec<RowFailure>,
    ) -> Result<(Vec<usize>, bool), ConnectorError> {
        let is_collateral = |it: &DeliveryFailure| it.code == Code::InvalidDifferentRecord;
        // For each batch: its records, and how many of them failed only because of another record.
        let mut batches: HashMap<_, (usize, usize)> = HashMap::new();
        for it in failed {
            let (records, collateral) = batches.entry(&it.batch).or_default();
            *records += 1;
            *collateral += usize::from(is_collateral(it));
        }
        let (mut resend, mut is_unexplained) = (Vec::new(), false);
        for it in failed {
            let (records, collateral) = batches[&it.batch];
            let names_culprit = collateral > 0 && collateral < records;
            if names_culprit && is_collateral(it) {
                resend.push(it.row);
                continue;
            }
            let cause = self.refusal_cause(it.code)?;
            if names_culprit || records == 1 || it.batch.is_none() || is_about_destination(it.code)
            {
                refused.push(unsendable(it.row, &cause));
            } else {
                resend.push(it.row);
                is_unexplained = true;
            }
        }
        Ok((resend, is_unexplained))
    }

    fn too_large(&self) -> String {
        let limit = self.settings.max_message_size;
        format!("it is larger than `max_message_size` ({limit}) or the topic's `max.message.bytes`")
    }

    /// Why the record is refused. Returns an error if the fault lies with the sink instead.
    fn refusal_cause(&self, code: Code) -> Result<String, ConnectorError> {
        let encoder = &self.settings.encoder;
        // A login that may write to no topic gets no producer id, which is fatal to the client.
        let fatal = self.producer.client().fatal_error().map(|it| it.0);
        let cause = match (fatal.unwrap_or(code), &encoder.fixed_topic) {
            (Code::ClusterAuthorizationFailed | Code::TopicAuthorizationFailed, Some(name)) => {
                return Err(denied("Write", "topic", &[name]));
            }
            (Code::ClusterAuthorizationFailed, None) => {
                return Err(denied(
                    "Write",
                    "topic",
                    &Vec::from_iter(self.known_topics.keys()),
                ));
            }
            (code, _) if fatal.is_some() => {
                return Err(ConnectorError::Transient(code.to_string()));
            }
            (code, _) if is_too_large(code) => &self.too_large(),
            (Code::InvalidRecord | Code::InvalidDifferentRecord | Code::InvalidMessage, _) => {
                INVALID_RECORD
            }
            (Code::InvalidTimestamp, _) => "the topic does not accept its timestamp",
            (Code::UnknownPartition, _) if encoder.has_fixed_partition() => {
                let cause = "the topic has no such partition; check `partition`";
                return Err(ConnectorError::Permanent(cause.to_owned()));
            }
            (Code::UnknownPartition, _) => "its partition does not exist",
            (Code::UnknownTopic | Code::UnknownTopicOrPartition | Code::InvalidTopic, None) => {
                "its topic does not exist"
            }
            (Code::TopicAuthorizationFailed, None) => DENIED,
            (code, _) => return Err(ConnectorError::Transient(code.to_string())),
        };
        Ok(cause.to_owned())
    }
}

/// Makes the client fetch a topic's partitions, and describes the topic. This blocks the thread.
fn look_up(client: &Client<DeliveryReports>, name: &str) -> Option<TopicDescription> {
    client.fetch_metadata(Some(name), REQUEST_TIMEOUT).ok()?;
    ffi::describe(client, &[name], true, REQUEST_TIMEOUT)
        .ok()?
        .pop()
}

/// Whether the record failed only because its transaction did.
fn is_purged(code: Code) -> bool {
    matches!(code, Code::PurgeQueue | Code::PurgeInflight | Code::State)
}

fn is_too_large(code: Code) -> bool {
    matches!(code, Code::MessageSizeTooLarge | Code::MessageBatchTooLarge)
}

/// Whether the error concerns the topic or partition, and so applies to every record in the batch.
fn is_about_destination(code: Code) -> bool {
    use Code::{
        InvalidTopic, TopicAuthorizationFailed, UnknownPartition, UnknownTopic,
        UnknownTopicOrPartition,
    };
    matches!(
        code,
        InvalidTopic
            | TopicAuthorizationFailed
            | UnknownPartition
            | UnknownTopic
            | UnknownTopicOrPartition
    )
}

#[async_trait]
impl SinkWriter for TopicWriter {
    async fn write(&mut self, records: &Records) -> Result<WriteOutcome, ConnectorError> {
        Ok(self.write_all(records).await?.0.into())
    }
}
