//! Records the topic and selector that a durable subscription was created with.
//!
//! If a client subscribes with different ones, the broker discards the backlog or keeps the old
//! ones. STOMP cannot query them, so they are stored as the only message of a queue on the same
//! broker.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use weir_core::{
    ConnectorError, Disposition, ReadOptions, SinkWriter, SourceEvent,
    records::{ColumnBuilder, Field, FieldType, Records, Value},
};
use weir_manifest::Size;

use super::{
    amqp,
    destination::Destination,
    outgoing::MessageEncoder,
    protocol,
    settings::{ConsumerSettings, ProducerSettings},
    stomp,
};

const MAX_MESSAGE_SIZE: Size = Size(1 << 20);

/// Each killed start may have left a message or two in the queue.
const PREFETCH: usize = 1000;

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Definition {
    weir_subscription: u64,
    topic: String,
    selector: Option<String>,
}

/// A definition that is not in its queue yet.
pub(super) struct UnrecordedDefinition {
    writer: Box<dyn SinkWriter>,
    definition: Definition,
}

/// Fails if the subscription `name` is recorded with a different definition.
pub(super) async fn check(
    settings: &ConsumerSettings,
    name: &str,
    options: &ReadOptions,
) -> Result<Option<UnrecordedDefinition>, ConnectorError> {
    let topic = &settings.destination;
    let queue = Destination {
        name: queue_name(&topic.client_id, name),
        is_topic: false,
        max_message_size: MAX_MESSAGE_SIZE,
        ..topic.clone()
    };
    match queue.is_stomp() {
        true => stomp::require_durable_subscriptions(&queue).await?,
        false => amqp::create_queue(&queue).await?,
    }
    let location = format!("queue `{}`", queue.name);
    let (writer, recorded) =
        read_definition(queue, options)
            .await
            .map_err(|error| match error {
                ConnectorError::LoginRefused(_) => error,
                _ => error.context(format!(
                    "{location}, which records the subscription's topic and selector"
                )),
            })?;
    let definition = Definition {
        weir_subscription: 1,
        topic: topic.name.clone(),
        selector: settings.selector.clone(),
    };
    let Some(recorded) = recorded else {
        return Ok(Some(UnrecordedDefinition { writer, definition }));
    };
    writer.close().await;
    if recorded == definition {
        return Ok(None);
    }
    let selector = (recorded.selector).map_or("no selector".to_owned(), |it| {
        format!("the selector `{it}`")
    });
    Err(ConnectorError::Permanent(format!(
        "subscription `{name}` is to topic `{}` with {selector}, and a change would cost its \
         backlog; put those back, or choose a new `subscription`, or delete the subscription and \
         {location} on the broker",
        recorded.topic
    )))
}

impl UnrecordedDefinition {
    /// Call it once the broker has accepted the subscription, so that a mistyped one is not
    /// recorded.
    pub async fn record(mut self) -> Result<(), ConnectorError> {
        send(&mut *self.writer, &self.definition).await?;
        self.writer.close().await;
        Ok(())
    }
}

/// Replaces the characters that brokers treat specially. The hash keeps the resulting names
/// distinct.
fn queue_name(client_id: &str, subscription: &str) -> String {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || c == '-';
    let plain = format!("{client_id}-{subscription}").replace(|c| !is_plain(c), "_");
    let hash = Sha256::digest(format!("{client_id}\n{subscription}"));
    format!(
        "weir.subscriptions.{plain:.100}-{}",
        hex::encode(&hash[..4])
    )
}

/// Neither protocol reports that a queue is empty, so this sends a marker and reads up to it. The
/// definition is then sent again, because leaving it unacknowledged would count towards its
/// delivery limit.
async fn read_definition(
    queue: Destination,
    options: &ReadOptions,
) -> Result<(Box<dyn SinkWriter>, Option<Definition>), ConnectorError> {
    let settings = Arc::new(ProducerSettings {
        destination: queue.clone(),
        encoder: MessageEncoder::text(MAX_MESSAGE_SIZE).into(),
    });
    let mut writer = protocol::open_writer(settings).await?;
    let end_marker = fastrand::u64(..);
    send(&mut *writer, &end_marker).await?;

    let settings = Arc::new(ConsumerSettings::text_only(queue));
    let options = ReadOptions {
        fields: vec![Field::new("message", FieldType::Binary)],
        prefetch: PREFETCH,
        ..options.clone()
    };
    let mut reader = protocol::open_reader(settings, &options).await?;
    let (mut recorded, mut count) = (None::<Definition>, 0);
    while let SourceEvent::Messages(message) = reader.read(1).await? {
        count += 1;
        let body = message.records.value(0, 0).to_bytes();
        if *body == *end_marker.to_string().as_bytes() {
            break;
        }
        recorded = recorded.or_else(|| serde_json::from_slice(&body).ok());
    }
    if let Some(definition) = &recorded {
        send(&mut *writer, definition).await?;
    }
    reader.settle(count, Disposition::Acknowledge).await?;
    reader.close().await?;
    Ok((writer, recorded))
}

async fn send(
    writer: &mut dyn SinkWriter,
    body: &(impl Serialize + Sync),
) -> Result<(), ConnectorError> {
    let json = serde_json::to_string(body).expect("its keys are text");
    let column = ColumnBuilder::collect(FieldType::String, [Value::String(&json)]);
    let mut outcome = writer.write(&Records::new(1, vec![column])).await?;
    if outcome.deferred.is_some() {
        let cause = "the broker turns messages away, as when a queue is full";
        return Err(ConnectorError::Transient(cause.to_owned()));
    }
    match outcome.refused.pop() {
        Some(refused) => Err(ConnectorError::Permanent(refused.reason)),
        None => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_definition_of_version_1_is_found_and_read() {
        assert_eq!(
            queue_name("acme.step", "all"),
            "weir.subscriptions.acme_step-all-13e8f061"
        );
        let stored = include_str!("../../../../tests/fixtures/jms-subscription-v1.json");
        let expected = Definition {
            weir_subscription: 1,
            topic: "readings".to_owned(),
            selector: Some("weight > 1".to_owned()),
        };
        assert_eq!(
            serde_json::from_str::<Definition>(stored).unwrap(),
            expected
        );
    }
}
