//! What librdkafka tells a producer in the background.

use std::{
    collections::HashMap,
    sync::{Mutex, atomic::AtomicBool},
};

use rdkafka::{
    ClientContext, Message, Statistics,
    error::{KafkaError, RDKafkaErrorCode as Code},
    producer::{DeliveryResult, ProducerContext, ThreadedProducer},
};
use tokio_util::sync::CancellationToken;
use weir_core::{ConnectorError, lock};

use crate::kafka::{
    client::{cluster::Cluster, errors::ClientErrors},
    login::LoggedIn,
};

pub(crate) type KafkaProducer = LoggedIn<ThreadedProducer<DeliveryReports>>;

/// In place of a row: a record whose offset is wanted.
pub(crate) const WANTS_OFFSET: usize = usize::MAX;

pub(crate) struct DeliveryReports {
    pub errors: ClientErrors,
    pub(super) failed: Mutex<Vec<DeliveryFailure>>,
    /// By partition, the offset of the last record that [`WANTS_OFFSET`].
    pub(super) offsets: Mutex<HashMap<i32, i64>>,
    /// A refused batch has left a gap in its partition's sequence numbers. librdkafka repairs that only
    /// once it has cost the next transaction on that partition.
    pub(super) has_sequence_gap: AtomicBool,
}

pub(super) struct DeliveryFailure {
    pub row: usize,
    pub code: Code,
    /// Its batch's topic and partition. `None` if librdkafka refused the record before batching it.
    pub batch: Option<(String, i32)>,
}

/// `role` names the producer in warnings. This blocks the thread.
pub(super) fn create(
    cluster: &Cluster,
    role: &'static str,
    cancelled: &CancellationToken,
) -> Result<KafkaProducer, ConnectorError> {
    let reports = DeliveryReports {
        errors: cluster.errors(role),
        failed: Mutex::default(),
        offsets: Mutex::default(),
        has_sequence_gap: AtomicBool::new(false),
    };
    cluster.create(reports, cancelled)
}

pub(super) fn code(error: &KafkaError) -> Code {
    error.rdkafka_error_code().unwrap_or(Code::Fail)
}

impl ClientContext for DeliveryReports {
    fn error(&self, error: KafkaError, reason: &str) {
        self.errors.report(&error, reason);
    }

    fn stats(&self, statistics: Statistics) {
        self.errors.check_brokers(&statistics);
    }
}

impl ProducerContext for DeliveryReports {
    /// The record's row.
    type DeliveryOpaque = usize;

    fn delivery(&self, result: &DeliveryResult<'_>, row: usize) {
        match result {
            // A record that was sent twice may have no offset.
            Ok(record) if row == WANTS_OFFSET && record.offset() >= 0 => {
                lock(&self.offsets).insert(record.partition(), record.offset());
            }
            Ok(_) => {}
            Err((error, record)) => lock(&self.failed).push(DeliveryFailure {
                row,
                code: code(error),
                batch: Some((record.topic().to_owned(), record.partition())),
            }),
        }
    }
}
