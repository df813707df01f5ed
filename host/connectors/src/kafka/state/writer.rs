//! The transactional producer. All of this blocks the thread.

use std::{
    collections::HashMap,
    sync::Mutex,
    thread::sleep,
    time::{Duration, Instant},
};

use rdkafka::{
    ClientContext, Message, Statistics, TopicPartitionList,
    consumer::ConsumerGroupMetadata,
    error::{KafkaError, RDKafkaErrorCode as Code},
    producer::{DeliveryResult, Producer, ProducerContext, ThreadedProducer},
};
use tokio_util::sync::CancellationToken;
use weir_core::{ConnectorError, ShardChanges, ShardId, lock};

use super::{
    format::COMMIT_KEY,
    settings::StatefulGroup,
    util::{Detached, RETRY_INTERVAL, retry},
};
use crate::kafka::client::{
    cluster::REQUEST_TIMEOUT,
    errors::{ClientErrors, denied, invalid_config},
    ffi::{self, PlainRecord},
};

/// The most records that are queued in one call.
const RUN: usize = 4096;

/// How long one blocking call lasts, before the writer checks for errors and calls again.
const CALL_TIMEOUT: Duration = Duration::from_millis(500);

/// The opaque values of records.
const ENTRY: usize = 0;
const COMMIT: usize = 1;

/// What one transaction stores.
pub(super) struct Transaction<'a> {
    pub changes: &'a [ShardChanges],
    /// An encoded commit record for each shard.
    pub commits: Vec<(ShardId, Vec<u8>)>,
    pub offsets: &'a TopicPartitionList,
}

pub(super) struct Writer {
    producer: Detached<ThreadedProducer<Reports>>,
    topic: String,
    group: String,
    /// The transaction's.
    pub timeout: Duration,
}

struct Reports {
    errors: ClientErrors,
    /// Why the transaction's first record failed.
    failure: Mutex<Option<Code>>,
    /// The offset of each shard's commit record.
    offsets: Mutex<HashMap<ShardId, i64>>,
}

impl ClientContext for Reports {
    fn error(&self, error: KafkaError, reason: &str) {
        self.errors.report(&error, reason);
    }

    fn stats(&self, statistics: Statistics) {
        self.errors.check_brokers(&statistics);
    }
}

impl ProducerContext for Reports {
    type DeliveryOpaque = usize;

    fn delivery(&self, result: &DeliveryResult<'_>, kind: usize) {
        match result {
            // A record that was sent twice may have no offset.
            Ok(record) if kind == COMMIT && record.offset() >= 0 => {
                lock(&self.offsets).insert(record.partition() as ShardId, record.offset());
            }
            Ok(_) => {}
            Err((error, _)) => drop(lock(&self.failure).get_or_insert(code(error))),
        }
    }
}

fn code(error: &KafkaError) -> Code {
    error.rdkafka_error_code().unwrap_or(Code::Fail)
}

impl Writer {
    /// Connects with the transactional id of `writer`. That fences any other producer with this id,
    /// and ends its open transaction.
    pub fn open(
        settings: &StatefulGroup,
        writer: u64,
        cancelled: &CancellationToken,
    ) -> Result<Self, ConnectorError> {
        let cluster = settings.writer(writer);
        let reports = Reports {
            errors: ClientErrors::new("the source", &cluster.allow_list),
            failure: Mutex::default(),
            offsets: Mutex::default(),
        };
        let producer = (cluster.config.create_with_context(reports)).map_err(invalid_config)?;
        let this = Self {
            producer: Detached::new(producer),
            topic: settings.topic.clone(),
            group: settings.group.name.clone(),
            timeout: cluster.duration("transaction.timeout.ms")?,
        };
        let (client, errors) = (this.producer.client(), this.errors());
        errors.silence();
        cluster.metadata(client, Some(&this.topic), errors, cancelled, || {})?;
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

    /// Returns the offset of each shard's commit record, where that is known. `proof` fails if the
    /// shards may have moved. After an error the transaction may or may not be committed.
    pub fn commit(
        &self,
        transaction: &Transaction<'_>,
        proof: impl Fn() -> Result<ConsumerGroupMetadata, ConnectorError>,
    ) -> Result<HashMap<ShardId, i64>, ConnectorError> {
        let (producer, start) = (&self.producer, Instant::now());
        loop {
            proof()?;
            let sent = self.produce(transaction).and_then(|()| {
                let (offsets, proof) = (transaction.offsets, proof()?);
                let sent = producer.send_offsets_to_transaction(offsets, &proof, self.timeout);
                Ok(sent.map_err(|error| code(&error)))
            });
            let error = match sent {
                Ok(Ok(())) => break,
                // A rebalance has overtaken the proof, and the shards may well have stayed.
                Ok(Err(
                    Code::IllegalGeneration | Code::StaleMemberEpoch | Code::RebalanceInProgress,
                )) if start.elapsed() < self.timeout => None,
                Ok(Err(code)) => Some(self.classify(code, "commit")),
                Err(error) => Some(error),
            };
            // The shards' next owner would have to wait for an open transaction.
            let aborted = producer.abort_transaction(REQUEST_TIMEOUT);
            error.map_or(Ok(()), Err)?;
            aborted.map_err(|error| self.classify(code(&error), "commit"))?;
            sleep(RETRY_INTERVAL);
        }
        let committed = producer.commit_transaction(self.timeout);
        committed.map_err(|error| self.classify(code(&error), "confirm a commit"))?;
        Ok(std::mem::take(&mut *lock(&producer.context().offsets)))
    }

    /// Begins a transaction, and returns once the brokers have all its records.
    fn produce(&self, transaction: &Transaction<'_>) -> Result<(), ConnectorError> {
        let (producer, deadline) = (&self.producer, Instant::now() + self.timeout);
        lock(&producer.context().offsets).clear();
        let begun = producer.begin_transaction();
        begun.map_err(|error| self.classify(code(&error), "commit"))?;
        for ShardChanges { shard, changes } in transaction.changes {
            self.enqueue(*shard, changes, deadline, |it| PlainRecord {
                key: Some(&it.key),
                body: it.value.as_deref(),
                opaque: ENTRY,
            })?;
        }
        for (shard, commit) in &transaction.commits {
            self.enqueue(*shard, &[commit], deadline, |it| PlainRecord {
                key: Some(COMMIT_KEY),
                body: Some(it),
                opaque: COMMIT,
            })?;
        }
        while !ffi::flush(producer.client(), CALL_TIMEOUT) {
            self.check(deadline)?;
        }
        self.check(deadline)
    }

    fn enqueue<T>(
        &self,
        shard: ShardId,
        mut items: &[T],
        deadline: Instant,
        record: impl Fn(&T) -> PlainRecord<'_>,
    ) -> Result<(), ConnectorError> {
        while !items.is_empty() {
            let run = items.iter().take(RUN).map(&record);
            let results =
                ffi::produce(self.producer.client(), &self.topic, Some(shard as i32), run);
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

    fn check(&self, deadline: Instant) -> Result<(), ConnectorError> {
        self.errors().check()?;
        let failure = *lock(&self.producer.context().failure);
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
            Code::GroupAuthorizationFailed => denied("Read", "group", &[&self.group]),
            Code::InvalidTransactionTimeout => ConnectorError::Permanent(
                "the cluster allows no transaction this long; lower `transaction.timeout.ms`"
                    .into(),
            ),
            Code::MessageSizeTooLarge | Code::MessageBatchTooLarge => {
                ConnectorError::Permanent(format!(
                    "topic `{topic}` refuses an entry as too large; raise its `max.message.bytes`"
                ))
            }
            code => {
                ConnectorError::Transient(format!("cannot {action} in topic `{topic}`: {code}"))
            }
        }
    }
}
