//! The workload with no host and no sandbox around it.

#[path = "../children/json/src/lib.rs"]
mod workload;

use std::{
    sync::atomic::{AtomicI64, Ordering::Relaxed},
    time::Duration,
};

use futures::{StreamExt, future::join_all};
use lapin::{
    BasicProperties, Channel,
    message::Delivery,
    options::{BasicAckOptions, BasicPublishOptions},
};
use rdkafka::{
    ClientConfig, ClientContext, Message,
    consumer::{BaseConsumer, Consumer},
    producer::{BaseRecord, DeliveryResult, Producer, ProducerContext, ThreadedProducer},
};
use weir::Json;
use weir_tests::{block_on, servers::rabbitmq::AmqpClient};

use crate::backlog::PARTITIONS;

// These equal Weir's defaults on two cores.
const BATCH: usize = 1000;
const PREFETCH: u16 = 4000;

fn convert_into(message: &[u8], out: &mut Vec<u8>) -> Option<()> {
    let reading = serde_json::from_str(str::from_utf8(message).unwrap()).unwrap();
    let Json(converted) = workload::readings(Json(reading))?;
    serde_json::to_writer(out, &converted).ok()
}

pub fn convert(message: &[u8]) -> Option<Vec<u8>> {
    let mut out = Vec::with_capacity(128);
    convert_into(message, &mut out).map(|()| out)
}

/// Publishes whatever has arrived while earlier messages wait for their confirms, and acknowledges
/// many at once.
pub fn amqp(uri: &str, from: &str, to: &str) {
    let [source, sink] = [(); 2].map(|()| AmqpClient::try_connect(uri).unwrap());
    block_on(async {
        let channel = &source.channel;
        channel
            .basic_qos(PREFETCH, Default::default())
            .await
            .unwrap();
        let (options, arguments) = Default::default();
        let consumer = channel.basic_consume(from.into(), "".into(), options, arguments);
        let deliveries = consumer.await.unwrap().map(Result::unwrap);
        let batches = deliveries
            .ready_chunks(BATCH)
            .map(|it| relay(it, &sink.channel, to));
        let mut finished = batches.buffered(PREFETCH.into()).ready_chunks(BATCH);
        while let Some(tags) = finished.next().await {
            let all = BasicAckOptions { multiple: true };
            channel.basic_ack(tags[tags.len() - 1], all).await.unwrap();
        }
    });
}

async fn relay(batch: Vec<Delivery>, sink: &Channel, to: &str) -> u64 {
    let last = batch[batch.len() - 1].delivery_tag;
    let bodies: Vec<Vec<u8>> = batch.iter().filter_map(|it| convert(&it.data)).collect();
    drop(batch);
    let options = BasicPublishOptions {
        mandatory: true,
        immediate: false,
    };
    let properties = BasicProperties::default().with_delivery_mode(2);
    let properties = properties.with_content_type("application/json".into());
    let publish =
        |body| sink.basic_publish("".into(), to.into(), options, body, properties.clone());
    for confirm in join_all(bodies.iter().map(|body| publish(body))).await {
        let confirmation = confirm.unwrap().await.unwrap();
        assert!(confirmation.is_ack() && confirmation.take_message().is_none());
    }
    last
}

/// For each partition, the source's offset after the last record that the broker has confirmed.
#[derive(Default)]
struct Confirmed([AtomicI64; PARTITIONS]);

impl ClientContext for Confirmed {}

impl ProducerContext for Confirmed {
    type DeliveryOpaque = usize;

    fn delivery(&self, result: &DeliveryResult<'_>, offset: usize) {
        let partition = result.as_ref().unwrap().partition();
        self.0[partition as usize].store(offset as i64 + 1, Relaxed);
    }
}

/// A partition's offsets after the last message that was read, and the last that had a result.
#[derive(Clone, Copy, Default)]
struct Position {
    read: i64,
    sent: i64,
}

/// Never waits for a delivery report, and commits on a timer. A result goes to the partition with
/// its source's number, so that the reports for a source partition arrive in order.
pub fn kafka(brokers: &str, from: &str, to: &str, group: &str) {
    let config = |properties: &[(&str, &str)]| {
        let mut config = ClientConfig::new();
        config.set("bootstrap.servers", brokers);
        config.extend(
            properties
                .iter()
                .map(|&(name, it)| (name.into(), it.into())),
        );
        config
    };
    let consumer = config(&[
        ("group.id", group),
        ("auto.offset.reset", "earliest"),
        ("enable.auto.offset.store", "false"),
        ("auto.commit.interval.ms", "500"),
        ("fetch.queue.backoff.ms", "10"),
    ]);
    let producer = config(&[
        ("enable.idempotence", "true"),
        ("acks", "all"),
        ("queue.buffering.max.messages", "0"),
        ("linger.ms", "20"),
    ]);
    let consumer: BaseConsumer = consumer.create().unwrap();
    let producer: ThreadedProducer<_> = producer.create_with_context(Confirmed::default()).unwrap();
    consumer.subscribe(&[from]).unwrap();
    let store = |positions: &[Position]| {
        for (partition, &Position { read, sent }) in positions.iter().enumerate() {
            let confirmed = producer.context().0[partition].load(Relaxed);
            // With no result in flight, the messages that were dropped since are finished too.
            let next = if confirmed == sent { read } else { confirmed };
            if next > 0 {
                consumer.store_offset(from, partition as i32, next - 1).ok();
            }
        }
    };
    let (mut body, mut positions) = (Vec::new(), [Position::default(); PARTITIONS]);
    loop {
        let Some(record) = consumer
            .poll(Duration::from_millis(100))
            .transpose()
            .unwrap()
        else {
            store(&positions);
            continue;
        };
        let (partition, offset) = (record.partition(), record.offset() as usize);
        let position = &mut positions[partition as usize];
        position.read = record.offset() + 1;
        body.clear();
        if convert_into(record.payload().unwrap(), &mut body).is_some() {
            let outgoing = BaseRecord::<(), _, _>::with_opaque_to(to, offset);
            let outgoing = outgoing.partition(partition).payload(&body);
            producer.send(outgoing).map_err(|it| it.0).unwrap();
            position.sent = position.read;
        }
        if offset.is_multiple_of(BATCH) {
            store(&positions);
        }
    }
}
