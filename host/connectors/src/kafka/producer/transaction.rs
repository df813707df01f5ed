//! A producer that commits records together with a consumer group's offsets. All of this blocks the thread.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
    thread::sleep,
    time::{Duration, Instant},
};

use rdkafka::{
    TopicPartitionList, consumer::ConsumerGroupMetadata, error::RDKafkaErrorCode as Code,
    producer::Producer,
};
use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;
use weir_core::{ConnectorError, SinkRefusal, Written, lock, records::Records};

use super::{
    reports::{self, KafkaProducer, code},
    settings::ProducerSettings,
    writer::TopicWriter,
};
use crate::kafka::client::{
    cluster::{Cluster, REQUEST_TIMEOUT},
    errors::{ClientErrors, denied},
    ffi::{self, PlainRecord},
    threads::{Detached, RETRY_INTERVAL, retry, spawn},
};

/// The most records that are queued in one call.
const RUN: usize = 4096;

/// How long one blocking call lasts, before the producer checks for errors and calls again.
const CALL_TIMEOUT: Duration = Duration::from_millis(500);

pub(crate) struct TransactionalProducer {
    producer: Arc<Detached<KafkaProducer>>,
    /// The name of the step's changelog, whether it has one or not. Its transactional ids start with that.
    topic: String,
    /// Completes this one's transactional id.
    pub number: u64,
    /// A transaction's.
    pub timeout: Duration,
    sinks: Mutex<Sinks>,
}

#[derive(Default)]
struct Sinks {
    /// Each with the runtime that it runs on.
    writers: Vec<(TopicWriter, Handle)>,
    /// What the open transaction has for each writer. `None` if none is open.
    written: Option<Vec<Records>>,
}

/// What a transaction gets beside the records of the sinks.
pub(crate) struct Commit<'a> {
    pub group: &'a str,
    pub offsets: &'a TopicPartitionList,
    /// Gives the group's metadata, or fails if the partitions may have moved.
    pub proof: &'a dyn Fn() -> Result<ConsumerGroupMetadata, ConnectorError>,
    /// Queues the records of the changelog, by the given deadline.
    pub add_changes: &'a dyn Fn(Instant) -> Result<(), ConnectorError>,
}

impl TransactionalProducer {
    /// Connects with the transactional id of `topic` and `number`. That fences any other producer with
    /// this id, and ends its open transaction.
    pub fn open(
        mut cluster: Cluster,
        (topic, number): (&str, u64),
        sinks: &[Arc<ProducerSettings>],
        cancelled: &CancellationToken,
    ) -> Result<Self, ConnectorError> {
        let config = &mut cluster.config;
        config.set("transactional.id", format!("{topic}.{number:016x}"));
        // librdkafka derives it from the transaction's timeout.
        config.remove("socket.timeout.ms");
        // A transaction is refused until the markers of the one before are written.
        config.set("retry.backoff.ms", "5");
        // Once librdkafka has forgotten the broker that coordinates the group, it sends no offsets
        // until some connection opens or closes, whatever the call's timeout. It forgets every
        // broker when it bootstraps again, and any that leaves the cluster.
        config.set("metadata.recovery.strategy", "none");
        config.set("connections.max.idle.ms", "10000");
        let this = Self {
            producer: Arc::new(Detached::new(reports::create(
                &cluster, "the sink", cancelled,
            )?)),
            topic: topic.to_owned(),
            number,
            timeout: cluster.duration("transaction.timeout.ms")?,
            sinks: Mutex::default(),
        };
        let (client, errors) = (this.producer.client(), this.errors());
        errors.silence();
        if sinks.is_empty() {
            cluster.metadata(client, Some(topic), errors, cancelled, || {})?;
        }
        for settings in sinks {
            let writer = TopicWriter::on(this.producer.clone(), settings.clone(), cancelled)?;
            (lock(&this.sinks).writers).push((writer.in_transactions(), Handle::current()));
        }
        retry(cancelled, || {
            errors.check()?;
            let started = this.producer.init_transactions(REQUEST_TIMEOUT);
            started.map_err(|error| this.classify(code(&error), "start a transaction"))
        })?;
        Ok(this)
    }

    pub fn errors(&self) -> &ClientErrors {
        &self.producer.context().errors
    }

    pub fn cluster_id(&self) -> Option<String> {
        self.producer.client().fetch_cluster_id(REQUEST_TIMEOUT)
    }

    /// As [`weir_core::Transactions::write`].
    pub fn write(&self, records: Vec<Records>) -> Result<Written, ConnectorError> {
        let mut sinks = lock(&self.sinks);
        let written = self.begin(&mut sinks.writers, &records);
        if matches!(written, Ok(Written::All)) {
            sinks.written = Some(records);
            return written;
        }
        let aborted = self.abort();
        written.and_then(|it| aborted.map(|()| it))
    }

    /// Commits the open transaction, or else a new one. Returns the offset of the last record in each
    /// partition that [wants one](reports::WANTS_OFFSET), where that is known. After an error the
    /// transaction may or may not be committed.
    pub fn commit(&self, commit: &Commit<'_>) -> Result<HashMap<i32, i64>, ConnectorError> {
        let (producer, start, mut sinks) = (&self.producer, Instant::now(), lock(&self.sinks));
        let (mut is_open, records) = (sinks.written.is_some(), sinks.written.take());
        loop {
            let mut send = || {
                (commit.proof)()?;
                let records = records.as_deref().unwrap_or_default();
                if !is_open && !matches!(self.begin(&mut sinks.writers, records)?, Written::All) {
                    let cause = "records that the brokers had accepted are refused now";
                    return Err(ConnectorError::Transient(cause.to_owned()));
                }
                self.store_changes(commit)?;
                let (offsets, proof) = (commit.offsets, (commit.proof)()?);
                let sent = producer.send_offsets_to_transaction(offsets, &proof, self.timeout);
                Ok(sent.map_err(|error| code(&error)))
            };
            let error = match send() {
                Ok(Ok(())) => break,
                // A rebalance has overtaken the proof, and the partitions may well have stayed.
                Ok(Err(
                    Code::IllegalGeneration | Code::StaleMemberEpoch | Code::RebalanceInProgress,
                )) if start.elapsed() < self.timeout => None,
                Ok(Err(Code::GroupAuthorizationFailed)) => {
                    Some(denied("Read", "group", &[commit.group]))
                }
                Ok(Err(code)) => Some(self.classify(code, "commit")),
                Err(error) => Some(error),
            };
            // The partitions' next owner, and every reader, would have to wait for an open transaction.
            let aborted = self.abort();
            error.map_or(aborted, Err)?;
            is_open = false;
            sleep(RETRY_INTERVAL);
        }
        let committed = producer.commit_transaction(self.timeout);
        committed.map_err(|error| self.classify(code(&error), "confirm a commit"))?;
        Ok(std::mem::take(&mut *lock(&producer.context().offsets)))
    }

    /// Queues a record of the changelog for each of `items`.
    pub fn enqueue<T>(
        &self,
        partition: i32,
        mut items: &[T],
        deadline: Instant,
        record: impl Fn(&T) -> PlainRecord<'_>,
    ) -> Result<(), ConnectorError> {
        while !items.is_empty() {
            let run = items.iter().take(RUN).map(&record);
            let results = ffi::produce(self.producer.client(), &self.topic, Some(partition), run);
            items = &items[results.iter().take_while(|it| it.is_ok()).count()..];
            self.check(deadline)?;
            match results.into_iter().find_map(Result::err) {
                None => {}
                // librdkafka has then refused the rest of the run too.
                Some(Code::QueueFull) => sleep(Duration::from_millis(2)),
                Some(code) => return Err(self.classify(code, "commit")),
            }
        }
        Ok(())
    }

    /// Begins a transaction, and writes the records of each sink in it.
    fn begin(
        &self,
        writers: &mut [(TopicWriter, Handle)],
        records: &[Records],
    ) -> Result<Written, ConnectorError> {
        lock(&self.producer.context().offsets).clear();
        let begun = self.producer.begin_transaction();
        begun.map_err(|error| self.classify(code(&error), "begin a transaction"))?;
        let (mut refusals, mut is_lost) = (Vec::new(), false);
        for (sink, ((writer, runtime), records)) in writers.iter_mut().zip(records).enumerate() {
            let (refused, has_lost) = runtime.block_on(writer.write_all(records))?;
            refusals.extend(SinkRefusal::all(sink, refused));
            is_lost |= has_lost;
        }
        Ok(match is_lost {
            true => Written::RolledBack(refusals),
            false => refusals.into(),
        })
    }

    fn abort(&self) -> Result<(), ConnectorError> {
        let aborted = self.producer.abort_transaction(REQUEST_TIMEOUT);
        aborted.map_err(|error| self.classify(code(&error), "abort a transaction"))
    }

    /// Returns once the brokers have all the records of the changelog.
    fn store_changes(&self, commit: &Commit<'_>) -> Result<(), ConnectorError> {
        let deadline = Instant::now() + self.timeout;
        (commit.add_changes)(deadline)?;
        while !ffi::flush(self.producer.client(), CALL_TIMEOUT) {
            self.check(deadline)?;
        }
        self.check(deadline)
    }

    fn check(&self, deadline: Instant) -> Result<(), ConnectorError> {
        self.errors().check()?;
        let failure = (lock(&self.producer.context().failed).first()).map(|it| it.code);
        let late = (Instant::now() >= deadline).then_some(Code::OperationTimedOut);
        (failure.or(late)).map_or(Ok(()), |code| Err(self.classify(code, "commit")))
    }

    fn classify(&self, code: Code, action: &str) -> ConnectorError {
        let topic = &self.topic;
        match (self.producer.client().fatal_error()).map_or(code, |it| it.0) {
            Code::TransactionalIdAuthorizationFailed => {
                denied("Write", "the transactional ids with the prefix", &[topic])
            }
            Code::TopicAuthorizationFailed => denied("Write", "topic", &[topic]),
            Code::InvalidTransactionTimeout => ConnectorError::Permanent(
                "the cluster allows no transaction this long; lower `transaction.timeout.ms`"
                    .into(),
            ),
            Code::MessageSizeTooLarge | Code::MessageBatchTooLarge => {
                ConnectorError::Permanent(format!(
                    "topic `{topic}` refuses an entry as too large; raise its `max.message.bytes`"
                ))
            }
            code => ConnectorError::Transient(format!("cannot {action}: {code}")),
        }
    }
}

impl Drop for TransactionalProducer {
    /// Readers would otherwise wait for an open transaction until it times out.
    fn drop(&mut self) {
        if lock(&self.sinks).written.is_some() {
            let producer = self.producer.clone();
            let abort = move || drop(producer.abort_transaction(REQUEST_TIMEOUT));
            spawn("weir-abort", abort).ok();
        }
    }
}
