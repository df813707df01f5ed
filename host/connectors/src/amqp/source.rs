//! The AMQP source: its descriptor, and how it sets up a connection.

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use weir_core::{
    ConnectorError, Identity, ReadOptions, RowFailure, Source, SourceDescriptor, SourceReader,
    records::{Field, Records},
};
use weir_manifest::{Key, Period, Problem, Start};

use super::{
    config::{AmqpSourceConfig, Property},
    connection::{Broker, BrokerConnection},
    error::classify,
    fields::{self, ColumnSet},
    monitor::QueueMonitor,
    prefetch::PrefetchWindow,
    properties,
    reader::QueueReader,
    redelivery::RedeliveryGuard,
    restore::restore_fields,
    stream::{self, StreamCursor},
    topology::{PreparedQueue, Topology},
};
use crate::common::{BuildContext, volatile::VolatileSource};

fn descriptor(broker: &Broker, topology: &Topology) -> SourceDescriptor {
    let (queue, is_stream) = (topology.named_queue(), topology.has_type("stream"));
    let forwarded = properties::ALL.iter().filter(|it| it.0 != Property::UserId);
    SourceDescriptor {
        description: match queue {
            Some(queue) => format!("queue `{queue}` on {}", broker.address()),
            None => format!("a temporary queue on {}", broker.address()),
        },
        native: vec![properties::native()],
        dead_letter_fields: fields::dead_letter_fields(),
        groups: vec![(
            "properties".to_owned(),
            forwarded.map(|it| it.1.to_owned()).collect(),
        )],
        position_unit: "message",
        max_unsettled: Some(u16::MAX.into()),
        can_reject: !is_stream,
        unsettled_note: match queue {
            Some(_) if is_stream => "stays in the stream, which is read on from the checkpoint",
            Some(_) => "stays in the queue, and is delivered again",
            None => "is lost, because a temporary queue goes with its connection",
        },
        volatile: queue.is_none(),
        stores_position: is_stream,
        // A stream's headers have the message's offset.
        identity: match is_stream {
            true => Identity::Fields(&["headers", "message"]),
            false => Identity::MessageId,
        },
        ..fields::descriptor()
    }
}

fn uses_timestamp(context: BuildContext<'_>) -> bool {
    let mut kept = context.manifest.downstream.iter().flat_map(|it| &it.keep);
    context.input_origins().any(|it| it == "timestamp")
        || kept.any(|it| it == "timestamp" || it == "properties")
}

pub(super) struct AmqpSource {
    descriptor: SourceDescriptor,
    broker: Broker,
    topology: Topology,
    binary: bool,
    uses_timestamp: bool,
    max_wait: Option<Duration>,
    batch_duration: Option<Duration>,
    /// Used only for a stream.
    start: Start,

    /// Set only for a temporary queue.
    volatile: Option<VolatileSource>,
    /// The step has keyed state, whose commits were planned for a stream or else for a queue.
    commits_position: bool,
    /// Read only as many messages as the queue holds on connecting.
    is_redrive: bool,
}

impl AmqpSource {
    pub fn plan(
        config: &AmqpSourceConfig,
        key: &Key,
        context: BuildContext<'_>,
    ) -> Result<Self, Problem> {
        let shared = config.shared();
        let broker = Broker::plan(&shared, key, context)?;
        let topology = Topology::plan(&shared, true, key)?;
        if config.start.is_some() && topology.declare && !topology.has_type("stream") {
            let problem = key
                .join("start")
                .problem("only a stream has a place to start at");
            return Err(problem.fix("remove it, or set `queue_type = \"stream\"`"));
        }
        Ok(Self {
            binary: config.binary,
            max_wait: config.max_wait.and_then(Period::nonzero),
            start: config.start.unwrap_or_default(),
            ..Self::new(broker, topology, context)
        })
    }

    pub fn for_redrive(broker: Broker, topology: Topology, context: BuildContext<'_>) -> Self {
        Self {
            is_redrive: true,
            ..Self::new(broker, topology, context)
        }
    }

    fn new(broker: Broker, topology: Topology, context: BuildContext<'_>) -> Self {
        let descriptor = descriptor(&broker, &topology);

        Self {
            binary: false,
            uses_timestamp: uses_timestamp(context),
            max_wait: None,
            batch_duration: context.manifest.batch.duration.nonzero(),
            start: Start::default(),

            volatile: descriptor.volatile.then(|| VolatileSource::new(context)),
            commits_position: context.manifest.has_state() || context.manifest.is_exactly_once(),
            is_redrive: false,
            descriptor,
            broker,
            topology,
        }
    }

    async fn open_reader(
        &self,
        connection: BrokerConnection,
        options: &ReadOptions,
    ) -> Result<QueueReader, ConnectorError> {
        let PreparedQueue {
            queue,
            delivery_limit,
        } = self.topology.prepare(&connection).await?;
        let is_stream = match self.topology.declare {
            true => self.topology.has_type("stream"),
            false => stream::is_stream(&connection, &queue).await?,
        };
        if self.commits_position && !self.is_redrive && is_stream != self.descriptor.stores_position
        {
            let (kind, fix) = match is_stream {
                true => ("a stream", "set"),
                false => ("not a stream", "remove"),
            };
            return Err(ConnectorError::Permanent(format!(
                "queue `{queue}` is {kind}, which a step with state or exactly-once delivery must know \
                 before it connects; {fix} `queue_type = \"stream\"`"
            )));
        }
        let cursor = match (is_stream, self.is_redrive) {
            (false, _) => None,
            (true, false) => {
                // Checkpoints store this text, so it must not change.
                let identity = format!(
                    "{} in vhost `{}`",
                    self.descriptor.description,
                    self.broker.vhost()
                );
                Some(StreamCursor::open(&connection, &queue, &identity, self.start, options).await?)
            }
            (true, true) => {
                let cause = "a redrive cannot take letters out of a stream; send them to a queue";
                return Err(ConnectorError::Permanent(cause.to_owned()));
            }
        };
        let monitor = Arc::new(QueueMonitor::open(&connection, &queue).await?);
        let remaining = match self.is_redrive {
            true => monitor.query().await.map_err(classify)?.message_count() as usize,
            false => usize::MAX,
        };
        Ok(QueueReader {
            channel: connection.create_channel().await.map_err(classify)?,
            connection,
            window: PrefetchWindow::new(options, self.topology.allows_resubscribing()),
            monitor,
            columns: ColumnSet::new(
                &options.fields,
                queue.to_string(),
                self.binary,
                self.uses_timestamp,
            ),
            queue,
            redeliveries: RedeliveryGuard::new(delivery_limit),
            cursor,
            max_wait: self.max_wait,
            batch_duration: self.batch_duration,
            remaining,
            state: Default::default(),
        })
    }
}

#[async_trait]
impl Source for AmqpSource {
    fn descriptor(&self) -> &SourceDescriptor {
        &self.descriptor
    }

    async fn connect(
        &mut self,
        options: &ReadOptions,
    ) -> Result<Box<dyn SourceReader>, ConnectorError> {
        let open = |connection| self.open_reader(connection, options);
        let reader = Box::new(self.broker.open(open).await?);
        Ok(match &mut self.volatile {
            Some(volatile) => volatile.wrap(reader, options),
            None => reader,
        })
    }

    fn restore_fields(&self, stored: &Records, fields: &[Field]) -> (Records, Vec<RowFailure>) {
        restore_fields(&self.descriptor, stored, fields, self.binary)
    }
}
