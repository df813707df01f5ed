//! The JMS source: its descriptor, and how it sets up a connection.

use std::sync::Arc;

use async_trait::async_trait;
use weir_core::{
    ConnectorError, Identity, ReadOptions, RowFailure, Source, SourceDescriptor, SourceReader,
    records::{Field, Records},
};
use weir_formats::Charset;
use weir_manifest::{Endpoint, Key, Problem};

use super::{
    config::JmsSourceConfig,
    definition,
    destination::Destination,
    fields::{self, IncomingMessage},
    outgoing, protocol,
    settings::ConsumerSettings,
};
use crate::common::{BuildContext, message::Message, volatile::VolatileSource};

/// ActiveMQ's largest prefetch for a topic.
const MAX_PREFETCH: usize = 32_766;

pub(super) struct JmsSource {
    descriptor: SourceDescriptor,
    settings: ConsumerSettings,
    /// Set only for a topic without a durable subscription.
    volatile: Option<VolatileSource>,
    /// The addresses at which the durable subscription's definition has been checked.
    checked: Vec<Endpoint>,
}

impl JmsSource {
    pub fn plan(
        config: &JmsSourceConfig,
        key: &Key,
        context: BuildContext<'_>,
    ) -> Result<Self, Problem> {
        let mut destination = Destination::plan(&config.shared(), key, context)?;
        if config.subscription.is_some() && !destination.is_topic {
            let problem = key
                .join("subscription")
                .problem("a subscription is to a topic");
            return Err(problem.fix("remove it, as a queue keeps its messages anyway"));
        }
        if config.client_id.is_some() && config.subscription.is_none() {
            let problem = key
                .join("client_id")
                .problem("this goes with `subscription`");
            return Err(problem.fix("set that, or remove this"));
        }
        destination.client_id = config.client_id.clone().unwrap_or(destination.client_id);
        let charset = config.charset.as_ref();
        let settings = ConsumerSettings {
            destination,
            subscription: config.subscription.clone(),
            selector: config.selector.clone().filter(|it| !it.trim().is_empty()),
            charset: charset
                .map(|it| Charset::named(it, &key.join("charset")))
                .transpose()?,
            allow_empty: config.allow_empty,
            is_text_only: false,
            disconnects: Default::default(),
        };
        Ok(Self::new(settings, context))
    }

    pub fn new(settings: ConsumerSettings, context: BuildContext<'_>) -> Self {
        let destination = &settings.destination;
        let volatile = destination.is_topic && settings.subscription.is_none();
        let descriptor = SourceDescriptor {
            description: destination.describe(),
            native: vec![fields::native()],
            dead_letter_fields: IncomingMessage::fields(),
            groups: vec![(
                "jms_headers".to_owned(),
                outgoing::JMS_HEADERS.map(Into::into).into(),
            )],
            position_unit: "message",
            identity: Identity::MessageId,
            max_unsettled: Some(MAX_PREFETCH),
            // ActiveMQ drops a non-persistent message that a STOMP client rejects.
            can_reject: !destination.is_stomp(),
            unsettled_note: match volatile {
                true => "is lost, because only a `subscription` has a topic keep it",
                false => "stays in the broker, and is delivered again",
            },
            volatile,
            ..fields::descriptor()
        };
        Self {
            descriptor,
            volatile: volatile.then(|| VolatileSource::new(context)),
            checked: Vec::new(),
            settings,
        }
    }

    /// Subscribes at the address that `destination` has, and returns that too.
    async fn subscribe(
        &self,
        destination: Destination,
        options: &ReadOptions,
    ) -> Result<(Box<dyn SourceReader>, Endpoint), ConnectorError> {
        let address = destination.server.remote.endpoint.clone();
        let settings = Arc::new(ConsumerSettings {
            destination,
            ..self.settings.clone()
        });
        let unrecorded = match &settings.subscription {
            Some(name) if !self.checked.contains(&address) => {
                definition::check(&settings, name, options).await?
            }
            _ => None,
        };
        let reader = protocol::open_reader(settings, options).await?;
        if let Some(unrecorded) = unrecorded {
            unrecorded.record().await?;
        }
        Ok((reader, address))
    }
}

#[async_trait]
impl Source for JmsSource {
    fn descriptor(&self) -> &SourceDescriptor {
        &self.descriptor
    }

    async fn connect(
        &mut self,
        options: &ReadOptions,
    ) -> Result<Box<dyn SourceReader>, ConnectorError> {
        let destination = &self.settings.destination;
        let (reader, address) = (destination.connect(|it| self.subscribe(it, options))).await?;
        if !self.checked.contains(&address) {
            self.checked.push(address);
        }
        if destination.is_topic {
            tracing::info!("subscribed to {}", self.descriptor.description);
        }
        Ok(match &mut self.volatile {
            Some(volatile) => volatile.wrap(reader, options),
            None => reader,
        })
    }

    fn restore_fields(&self, stored: &Records, fields: &[Field]) -> (Records, Vec<RowFailure>) {
        let (stored, defects) = fields::restore_fields(stored, self.settings.charset);
        (self.descriptor.pick(&stored, fields), defects)
    }
}
