//! The JMS sink.

use std::sync::Arc;

use async_trait::async_trait;
use weir_core::{ConnectorError, Sink, SinkWriter, records::Field};

use super::{
    destination::Destination, fields, outgoing::MessageEncoder, protocol,
    settings::ProducerSettings,
};

pub(super) struct JmsSink(Arc<ProducerSettings>);

impl JmsSink {
    pub fn new(destination: Destination, encoder: MessageEncoder) -> Self {
        Self(Arc::new(ProducerSettings {
            destination,
            encoder: encoder.into(),
        }))
    }
}

#[async_trait]
impl Sink for JmsSink {
    fn description(&self) -> String {
        self.0.destination.describe()
    }

    fn native_fields(&self) -> Vec<Field> {
        Vec::from_iter(self.0.encoder.types.map(|_| fields::native()))
    }

    async fn connect(&mut self) -> Result<Box<dyn SinkWriter>, ConnectorError> {
        self.0.encoder.body.prepare().await?;
        let open = |destination| {
            protocol::open_writer(Arc::new(ProducerSettings {
                destination,
                encoder: self.0.encoder.clone(),
            }))
        };
        self.0.destination.connect(open).await
    }
}
