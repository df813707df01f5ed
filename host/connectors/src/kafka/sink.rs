//! The Kafka sink: the producer's librdkafka properties.

use std::sync::Arc;

use async_trait::async_trait;
use tokio_util::sync::CancellationToken;
use weir_core::{ConnectorError, Layout, Sink, SinkWriter, blocking};
use weir_formats::body::Body;
use weir_manifest::{Key, Problem, Size};

use super::{
    client::cluster::Cluster,
    config::KafkaSinkConfig,
    producer::{ProducerSettings, RecordEncoder, TopicWriter},
};
use crate::common::BuildContext;

const DEFAULTS: [(&str, &str); 4] = [
    // A misspelt name must not become a topic that nobody reads.
    ("allow.auto.create.topics", "false"),
    // As in the Java client: a key is hashed, and records without one go to a random partition in
    // runs, which keeps the requests large.
    ("partitioner", "murmur2_random"),
    ("queue.buffering.max.kbytes", "1048576"),
    ("topic.metadata.propagation.max.ms", "5000"),
];

/// The longest `linger.ms` that librdkafka allows, so that batches are sent only when the writer
/// flushes.
const LINGER_MILLIS: &str = "900000";

pub(super) struct KafkaSink(pub Arc<ProducerSettings>);

impl KafkaSink {
    /// `plan_body` gets the columns that are sent beside the body.
    pub fn plan(
        config: &KafkaSinkConfig,
        key: &Key,
        layout: &Layout,
        context: BuildContext<'_>,
        plan_body: impl FnOnce(&[usize]) -> Result<Body, Problem>,
    ) -> Result<Self, Problem> {
        let limit = config.max_message_size;
        let sizes = Size(1000)..=Size::mebibytes(900);
        weir_manifest::within(key, "max_message_size", limit, sizes)?;
        let compression = format!("{:?}", config.compression).to_lowercase();
        let fixed = [
            ("enable.idempotence", "true"),
            ("acks", "all"),
            // librdkafka retries through an outage, because its idempotent retries make no duplicates.
            ("message.timeout.ms", "0"),
            ("compression.type", &compression),
            ("message.max.bytes", &limit.0.to_string()),
        ];
        let mut cluster = Cluster::plan(&config.shared(), &DEFAULTS, &fixed, key, context)?;
        (cluster.config.remove("queue.buffering.max.ms")).set("linger.ms", LINGER_MILLIS);
        // A flush ends once every record is confirmed or reported, so successes need no report.
        cluster.config.set("delivery.report.only.error", "true");
        let encoder = RecordEncoder::plan(config, layout, key, context, plan_body)?;
        Ok(Self(Arc::new(ProducerSettings {
            cluster,
            encoder,
            max_message_size: limit,
        })))
    }
}

#[async_trait]
impl Sink for KafkaSink {
    fn description(&self) -> String {
        let brokers = &self.0.cluster.brokers;
        match &self.0.encoder.fixed_topic {
            Some(topic) => format!("topic `{topic}` on {brokers}"),
            None => format!("each record's topic on {brokers}"),
        }
    }

    async fn connect(&mut self) -> Result<Box<dyn SinkWriter>, ConnectorError> {
        self.0.encoder.prepare().await?;
        let (settings, cancelled) = (self.0.clone(), CancellationToken::new());
        let _cancel_on_drop = cancelled.clone().drop_guard();
        let writer = blocking(move || Ok(TopicWriter::open(settings, &cancelled))).await??;
        Ok(Box::new(writer))
    }
}
