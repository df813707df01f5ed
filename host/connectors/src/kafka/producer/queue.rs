//! Hands encoded records to librdkafka, with as few calls as their content allows.

use rdkafka::{
    error::RDKafkaErrorCode as Code,
    producer::{BaseRecord, Producer, ProducerContext, ThreadedProducer},
};

use super::record::OutgoingRecord;
use crate::kafka::client::ffi::{self, PlainRecord};

/// Queues the records in order, and returns the result for each. It stops at the first that finds
/// the queue full, so there may be fewer results than records.
pub(super) fn enqueue<C: ProducerContext<DeliveryOpaque = usize>>(
    producer: &ThreadedProducer<C>,
    records: &mut [OutgoingRecord<'_>],
) -> Vec<Result<(), Code>> {
    let mut results = Vec::with_capacity(records.len());
    for run in records.chunk_by_mut(|a, b| is_plain(a) && is_plain(b) && a.topic == b.topic) {
        let start = results.len();
        match run {
            [record] => results.push(enqueue_one(producer, record)),
            _ => results.extend(ffi::produce(
                producer.client(),
                &run[0].topic,
                None,
                run.iter().map(plain),
            )),
        }
        if let Some(full) = results[start..]
            .iter()
            .position(|it| *it == Err(Code::QueueFull))
        {
            results.truncate(start + full + 1);
            break;
        }
    }
    results
}

/// librdkafka's call for many records takes no headers and no timestamps. It also leaks a record
/// whose partition does not exist, after which no flush would ever end.
fn is_plain(record: &OutgoingRecord<'_>) -> bool {
    record.headers.is_none() && record.timestamp.is_none() && record.partition.is_none()
}

fn plain<'a>(record: &'a OutgoingRecord<'_>) -> PlainRecord<'a> {
    PlainRecord {
        key: record.key.as_deref(),
        body: record.body.as_deref(),
        opaque: record.row,
    }
}

fn enqueue_one<C: ProducerContext<DeliveryOpaque = usize>>(
    producer: &ThreadedProducer<C>,
    record: &mut OutgoingRecord<'_>,
) -> Result<(), Code> {
    let outgoing = BaseRecord::<[u8], [u8], usize> {
        topic: &record.topic,
        partition: record.partition,
        payload: record.body.as_deref(),
        key: record.key.as_deref(),
        timestamp: record.timestamp,
        headers: record.headers.take(),
        delivery_opaque: record.row,
    };
    (producer.send(outgoing)).map_err(|(error, _)| error.rdkafka_error_code().unwrap_or(Code::Fail))
}
