//! The workload with no host and no sandbox around it.

#[path = "../../guests/examples/workload/src/lib.rs"]
mod workload;

use std::{
    fs::File,
    hint::black_box,
    io::{BufRead, BufReader},
};

use futures::{StreamExt, future::join_all};
use lapin::{
    BasicProperties, Channel,
    message::Delivery,
    options::{BasicAckOptions, BasicPublishOptions},
};
use weir::Json;
use weir_tests::{Client, block_on};

// As Weir's defaults on two cores.
const BATCH: usize = 1000;
const BATCHES_HELD: usize = 4;

fn convert_into(message: &[u8], out: &mut Vec<u8>) -> Option<()> {
    let reading = serde_json::from_str(str::from_utf8(message).unwrap()).unwrap();
    let Json(converted) = workload::readings(Json(reading))?;
    serde_json::to_writer(out, &converted).ok()
}

pub fn convert(message: &[u8]) -> Option<Vec<u8>> {
    let mut out = Vec::with_capacity(128);
    convert_into(message, &mut out).map(|()| out)
}

pub fn file(path: &str) {
    let mut file = BufReader::with_capacity(256 << 10, File::open(path).unwrap());
    let (mut line, mut out) = (Vec::new(), Vec::new());
    while file.read_until(b'\n', &mut line).unwrap() > 0 {
        convert_into(&line, &mut out);
        black_box(&out);
        line.clear();
        out.clear();
    }
}

/// Publishes a batch while earlier ones wait for their confirms, and acknowledges each at once.
pub fn amqp(uri: &str, count: usize) {
    let [source, sink] = [(); 2].map(|()| Client::try_connect(uri).unwrap());
    block_on(async {
        let prefetch = (BATCH * BATCHES_HELD) as u16;
        let channel = &source.channel;
        channel
            .basic_qos(prefetch, Default::default())
            .await
            .unwrap();
        let (options, arguments) = Default::default();
        let consumer = channel.basic_consume("in".into(), "".into(), options, arguments);
        let deliveries = consumer.await.unwrap().take(count).map(Result::unwrap);
        let batches = deliveries.chunks(BATCH).map(|it| relay(it, &sink.channel));
        let mut finished = batches.buffered(BATCHES_HELD);
        while let Some(tag) = finished.next().await {
            let all = BasicAckOptions { multiple: true };
            channel.basic_ack(tag, all).await.unwrap();
        }
        channel.close(200, "".into()).await.unwrap();
    });
}

async fn relay(batch: Vec<Delivery>, sink: &Channel) -> u64 {
    let bodies: Vec<Vec<u8>> = batch.iter().filter_map(|it| convert(&it.data)).collect();
    let options = BasicPublishOptions {
        mandatory: true,
        immediate: false,
    };
    let properties = BasicProperties::default().with_delivery_mode(2);
    let properties = properties.with_content_type("application/json".into());
    let publish =
        |body| sink.basic_publish("".into(), "out".into(), options, body, properties.clone());
    for confirm in join_all(bodies.iter().map(|body| publish(body))).await {
        let confirmation = confirm.unwrap().await.unwrap();
        assert!(confirmation.is_ack() && confirmation.take_message().is_none());
    }
    batch.last().unwrap().delivery_tag
}
