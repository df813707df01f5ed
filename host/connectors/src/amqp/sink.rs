//! The AMQP sink. A record counts as delivered once the broker confirms it and has not returned it.

use std::{
    collections::HashMap,
    convert::Infallible,
    ops::Range,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    task::Poll,
    time::Duration,
};

use async_trait::async_trait;
use futures::{future::maybe_done, poll};
use lapin::{Channel, message::Delivery, options::BasicPublishOptions};
use tokio::time::sleep;
use weir_core::{
    Backpressure, ConnectorError, Deferred, Layout, RowFailure, Sink, SinkWriter, WriteOutcome,
    records::{Field, Records},
};
use weir_formats::body::Body;
use weir_manifest::{Key, Problem, Size};

use super::{
    config::AmqpSinkConfig,
    connection::{Broker, BrokerConnection},
    encode::{MessageEncoder, OutgoingMessage},
    error::{PRECONDITION_FAILED, REPLY_SUCCESS, classify, close_reason},
    properties,
    topology::Topology,
};
use crate::common::BuildContext;

/// How many messages may wait for their confirms at once.
const MAX_UNCONFIRMED: usize = 4096;

/// The bytes of a content header frame besides the properties.
const HEADER_FRAME_OVERHEAD: usize = 20;

/// How often a waiting write checks whether the broker has blocked the connection.
const BLOCKED_CHECK_INTERVAL: Duration = Duration::from_secs(5);

struct Settings {
    broker: Broker,
    topology: Topology,
    encoder: MessageEncoder,
    mandatory: bool,
    /// Lowered to the broker's own limit once a message has exceeded that.
    max_message_size: AtomicUsize,
}

pub(super) struct AmqpSink(Arc<Settings>);

impl AmqpSink {
    /// `plan_body` gets the columns that are sent beside the body.
    pub fn plan(
        config: &AmqpSinkConfig,
        key: &Key,
        layout: &Layout,
        context: BuildContext<'_>,
        plan_body: impl FnOnce(&[usize]) -> Result<Body, Problem>,
    ) -> Result<Self, Problem> {
        let shared = config.shared();
        let broker = Broker::plan(&shared, key, context)?;
        let topology = Topology::plan(&shared, false, key)?;
        Ok(Self(Arc::new(Settings {
            encoder: MessageEncoder::plan(
                config,
                &topology,
                layout,
                key,
                context.manifest,
                plan_body,
            )?,
            broker,
            topology,
            mandatory: config.mandatory,
            max_message_size: config
                .max_message_size
                .nonzero()
                .unwrap_or(usize::MAX)
                .into(),
        })))
    }
}

#[async_trait]
impl Sink for AmqpSink {
    fn description(&self) -> String {
        let (topology, address) = (&self.0.topology, self.0.broker.address());
        match (topology.exchange(), topology.named_queue()) {
            (Some(exchange), _) => format!("exchange `{exchange}` on {address}"),
            (None, Some(queue)) => format!("queue `{queue}` on {address}"),
            (None, None) => format!("the default exchange on {address}"),
        }
    }

    fn native_fields(&self) -> Vec<Field> {
        Vec::from_iter(self.0.encoder.native.map(|_| properties::native()))
    }

    /// Each sink has its own connection, because a memory alarm blocks every frame on a connection
    /// that publishes.
    async fn connect(&mut self) -> Result<Box<dyn SinkWriter>, ConnectorError> {
        self.0.encoder.body.prepare().await?;
        let settings = &self.0;
        let open = |connection: BrokerConnection| async move {
            settings.topology.prepare(&connection).await?;
            let channel = connection.create_channel().await.map_err(classify)?;
            (channel.confirm_select(Default::default()).await).map_err(classify)?;
            Ok(Publisher {
                settings: settings.clone(),
                channel,
                connection,
            })
        };
        Ok(Box::new(settings.broker.open(open).await?))
    }
}

struct Publisher {
    settings: Arc<Settings>,
    connection: BrokerConnection,
    channel: Channel,
}

/// The rows that did not reach a queue.
#[derive(Default)]
struct Undelivered {
    nacked: Vec<usize>,
    returned: Vec<usize>,
}

#[async_trait]
impl SinkWriter for Publisher {
    async fn write(&mut self, records: &Records) -> Result<WriteOutcome, ConnectorError> {
        let mut refused = Vec::new();
        for start in (0..records.rows()).step_by(MAX_UNCONFIRMED) {
            let end = records.rows().min(start + MAX_UNCONFIRMED);
            let mut rows = tokio::select! {
                nacked = self.deliver(records, start..end, &mut refused) => nacked?,
                never = self.report_blocking() => match never {},
            };
            if !rows.is_empty() {
                // Confirmed rows are not sent again: a queue that is smaller than the batch could
                // never take them all at once.
                rows.extend(end..records.rows());
                let cause = Backpressure::QueueFull;
                let deferred = Some(Deferred { rows, cause });
                return Ok(WriteOutcome { refused, deferred });
            }
        }
        Ok(refused.into())
    }

    async fn close(self: Box<Self>) {
        self.connection.close(REPLY_SUCCESS, "".into()).await.ok();
    }
}

impl Publisher {
    /// Publishes `rows`, and returns those that the broker nacked, in ascending order.
    async fn deliver(
        &self,
        records: &Records,
        rows: Range<usize>,
        refused: &mut Vec<RowFailure>,
    ) -> Result<Vec<usize>, ConnectorError> {
        let topology = &self.settings.topology;
        let first = self.publish(records, &Vec::from_iter(rows), refused).await;
        let Undelivered {
            mut nacked,
            mut returned,
        } = first.map_err(|it| self.classify(it))?;
        if !returned.is_empty() && topology.declare && topology.named_queue().is_some() {
            // The queue may just have been deleted, so declare it and try once more.
            let prepared = topology.prepare(&self.connection).await;
            prepared.map_err(|error| ConnectorError::Transient(error.to_string()))?;
            let second = self.publish(records, &returned, refused).await;
            let second = second.map_err(|it| self.classify(it))?;
            returned = second.returned;
            nacked.extend(second.nacked);
            nacked.sort_unstable();
        }
        let reason = "no queue takes its record, so the broker returned it; bind one, or check the \
                      sink's `routing_key`";
        refused.extend(returned.into_iter().map(|row| RowFailure::new(row, reason)));
        Ok(nacked)
    }

    async fn publish(
        &self,
        records: &Records,
        rows: &[usize],
        refused: &mut Vec<RowFailure>,
    ) -> lapin::Result<Undelivered> {
        let mut messages = Vec::with_capacity(rows.len());
        for &row in rows {
            let message = self.settings.encoder.encode(records, row);
            match message.and_then(|it| self.validate(it)) {
                Ok(message) => messages.push((row, message)),
                Err(cause) => {
                    let reason = format!("its record cannot be published: {cause}");
                    refused.push(RowFailure::new(row, reason));
                }
            }
        }
        let exchange = self
            .settings
            .topology
            .exchange()
            .cloned()
            .unwrap_or_default();
        let options = BasicPublishOptions {
            mandatory: self.settings.mandatory,
            immediate: false,
        };
        // A publish is queued when it is first polled, and done once it is written. Queueing all
        // before waiting for any keeps their order, and lets them share writes.
        let mut sending = Vec::with_capacity(messages.len());
        for (_, it) in &messages {
            let (key, properties) = (it.routing_key.clone(), it.properties.clone());
            let publish =
                (self.channel).basic_publish(exchange.clone(), key, options, &it.body, properties);
            let mut publish = Box::pin(maybe_done(publish));
            let _: Poll<()> = poll!(publish.as_mut());
            sending.push(publish);
        }
        let mut undelivered = Undelivered::default();
        let mut returns = Vec::new();
        // Await the last one first, so that the task wakes once and not for each message.
        for (mut publish, (row, _)) in sending.into_iter().zip(&messages).rev() {
            publish.as_mut().await;
            let confirm = publish.as_mut().take_output().expect("it was awaited")?;
            let confirmation = confirm.await?;
            if !confirmation.is_ack() {
                undelivered.nacked.push(*row);
            }
            returns.extend(confirmation.take_message().map(|it| it.delivery));
        }
        undelivered.nacked.reverse();
        undelivered.returned = returned_rows(&returns, &messages);
        (undelivered.nacked).retain(|row| undelivered.returned.binary_search(row).is_err());
        Ok(undelivered)
    }

    /// Refuses a message that would make the broker close the channel or the connection.
    fn validate<'a>(&self, it: OutgoingMessage<'a>) -> Result<OutgoingMessage<'a>, String> {
        let limit = Size(self.settings.max_message_size.load(Relaxed));
        if it.body.len() > limit.0 {
            return Err(format!("it is larger than `max_message_size` ({limit})"));
        }
        let user = it.properties.user_id().as_ref();
        if user.is_some_and(|user| user.as_str() != self.settings.broker.username()) {
            return Err("its `user_id` is not the sink's `username`".to_owned());
        }
        let reply_to = it.properties.reply_to().as_ref();
        if reply_to.is_some_and(|queue| queue.as_str() == "amq.rabbitmq.reply-to") {
            return Err(
                "its `reply_to` asks for a direct reply, which a sink cannot take".to_owned(),
            );
        }
        if it.properties.headers().is_some() {
            let frame = Size(self.connection.configuration().frame_max() as usize);
            let length = properties::encode(&it.properties).map_or(frame.0, |bytes| bytes.len());
            if length + HEADER_FRAME_OVERHEAD > frame.0 {
                return Err(format!(
                    "its headers do not fit in one AMQP frame ({frame})"
                ));
            }
        }
        Ok(it)
    }

    fn classify(&self, error: lapin::Error) -> ConnectorError {
        let Some((PRECONDITION_FAILED, text)) = close_reason(&error) else {
            return classify(error);
        };
        let limit = text.split_once("max size ");
        match limit.and_then(|(_, limit)| limit.trim().parse().ok()) {
            Some(limit) => {
                self.settings.max_message_size.store(limit, Relaxed);
                classify(error)
            }
            None => ConnectorError::Permanent(format!("the broker said: {text}")),
        }
    }

    /// Warns once if the broker blocks the connection.
    async fn report_blocking(&self) -> Infallible {
        while !self.connection.status().blocked() {
            sleep(BLOCKED_CHECK_INTERVAL).await;
        }
        tracing::warn!("the broker is short of memory or disk, and holds publishers back; waiting");
        std::future::pending().await
    }
}

/// Finds the rows of returned messages by their content. AMQP gives a return no sequence number,
/// and lapin attaches it to whichever confirm comes next.
fn returned_rows(returns: &[Delivery], messages: &[(usize, OutgoingMessage<'_>)]) -> Vec<usize> {
    if returns.is_empty() {
        return Vec::new();
    }
    let mut by_content: HashMap<(&str, &[u8]), Vec<&Delivery>> = HashMap::new();
    for it in returns {
        let content = (it.routing_key.as_str(), &it.data[..]);
        by_content.entry(content).or_default().push(it);
    }
    let was_returned = |it: &OutgoingMessage<'_>| {
        // A subset of the returned headers counts as a match. The broker may have added some, and a
        // message with fewer headers cannot match more bindings.
        let has_its_headers = |returned: &&Delivery| {
            let returned_headers = returned.properties.headers().as_ref();
            let mut own = it.properties.headers().iter().flatten();
            own.all(|(name, value)| {
                returned_headers.and_then(|all| all.inner().get(name)) == Some(value)
            })
        };
        let candidates = by_content.get(&(it.routing_key.as_str(), &it.body[..]));
        candidates.is_some_and(|candidates| candidates.iter().any(has_its_headers))
    };
    let all = messages.iter();
    let found: Vec<usize> = (all.clone().filter(|it| was_returned(&it.1)).map(|it| it.0)).collect();
    match found.len() < returns.len() {
        // An unmatched return could be any of the rows.
        true => all.map(|it| it.0).collect(),
        false => found,
    }
}
