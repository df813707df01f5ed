//! The RocketMQ sink.

use std::sync::Arc;

use async_trait::async_trait;
use weir_core::{ConnectorError, Sink, SinkWriter};

use super::producer::{ProducerSettings, TopicWriter};

pub(super) struct RocketmqSink(pub Arc<ProducerSettings>);

#[async_trait]
impl Sink for RocketmqSink {
    fn description(&self) -> String {
        self.0.cluster.describe()
    }

    async fn connect(&mut self) -> Result<Box<dyn SinkWriter>, ConnectorError> {
        self.0.body.prepare().await?;
        Ok(Box::new(TopicWriter::connect(self.0.clone()).await?))
    }
}
