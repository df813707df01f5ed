//! The AMQP source. It always acknowledges by hand: the automatic mode has no limit on prefetch.

use std::{
    collections::VecDeque,
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use async_trait::async_trait;
use futures::{FutureExt, StreamExt};
use lapin::{
    Channel, Connection, Consumer,
    message::Delivery,
    options::{BasicAckOptions, BasicNackOptions},
};
use tokio::time::Instant;
use weir_manifest::{
    Key, Period, Problem,
    amqp::{AmqpSource, Property},
};
use weir_pipeline::{
    Demand, Fault, Messages, Offer, Source, Subscription, Verdict,
    records::{Field, FieldType, Records},
};

use super::{
    broker::{Broker, REPLY_SUCCESS, fault},
    columns::{self, Columns},
    headers, properties,
    topology::Topology,
};
use crate::Context;

/// One read takes no more than about this, so that the step's limit on bytes holds.
const READ_BYTES: usize = 1 << 20;

pub(crate) fn source(
    config: &AmqpSource,
    key: &Key,
    context: Context<'_>,
) -> Result<Box<dyn Source>, Problem> {
    let broker = Broker::plan(&config.address(), key, context)?;
    let topology = Topology::plan(&config.topology(), true, key)?;
    let queue = topology.named_queue();
    let forwarded = properties::ALL.iter().filter(|it| it.0 != Property::UserId);
    let offer = Offer {
        description: match queue {
            Some(queue) => format!("queue `{queue}` on {}", broker.address()),
            None => format!("a temporary queue on {}", broker.address()),
        },
        fields: columns::fields(),
        native: vec![Field::new(headers::NATIVE, FieldType::Binary)],
        groups: vec![(
            "properties".to_owned(),
            forwarded.map(|it| it.1.to_owned()).collect(),
        )],
        defaults: vec!["message".to_owned()],
        members: false,
        hint: Some("for a part of a JSON message use `pointer`, and for a header `header`"),
        position: "message",
        max_unsettled: Some(u16::MAX.into()),
        rejects: true,
        unsettled: match queue {
            Some(_) => "stays in the queue, and is delivered again",
            None => "is lost, because a temporary queue goes with its connection",
        },
        volatile: queue.is_none(),
    };
    Ok(Box::new(Queue {
        offer,
        broker,
        topology,
        binary: config.binary,
        max_wait: config.max_wait.and_then(Period::limit),
    }))
}

struct Queue {
    offer: Offer,
    broker: Broker,
    topology: Topology,
    binary: bool,
    max_wait: Option<Duration>,
}

#[async_trait]
impl Source for Queue {
    fn offer(&self) -> &Offer {
        &self.offer
    }

    async fn connect(&mut self, demand: &Demand) -> Result<Box<dyn Subscription>, Fault> {
        let subscribe = async {
            let connection = self.broker.connect().await?;
            let queue = self.topology.prepare(&connection).await?;
            let channel = connection.create_channel().await.map_err(fault)?;
            let prefetch = demand.prefetch.try_into().unwrap_or(u16::MAX);
            (channel.basic_qos(prefetch, Default::default()).await).map_err(fault)?;
            let (options, arguments) = Default::default();
            let consumer = channel.basic_consume(queue.clone(), "".into(), options, arguments);
            Ok(Consumption {
                consumer: consumer.await.map_err(fault)?,
                channel,
                connection,
                columns: Columns::new(&demand.fields, queue.into(), self.binary),
                max_wait: self.max_wait,
                unsettled: VecDeque::new(),
                ended: None,
            })
        };
        Ok(Box::new(self.broker.in_time(subscribe).await?))
    }
}

struct Consumption {
    consumer: Consumer,
    channel: Channel,
    connection: Connection,
    columns: Columns,
    max_wait: Option<Duration>,
    /// Delivery tags, oldest first. They die with the channel, as this does.
    unsettled: VecDeque<u64>,
    /// Reported after the deliveries that came before it.
    ended: Option<Fault>,
}

#[async_trait]
impl Subscription for Consumption {
    async fn read(&mut self, most: usize) -> Result<Option<Messages>, Fault> {
        if let Some(fault) = self.ended.take() {
            return Err(fault);
        }
        let mut deliveries = vec![delivered(self.consumer.next().await)?];
        let mut bytes = deliveries[0].data.len();
        while deliveries.len() < most && bytes < READ_BYTES && self.ended.is_none() {
            match self.consumer.next().now_or_never().map(delivered) {
                Some(Ok(delivery)) => {
                    bytes += delivery.data.len();
                    deliveries.push(delivery);
                }
                Some(Err(fault)) => self.ended = Some(fault),
                None => break,
            }
        }
        let positions: Vec<u64> = deliveries.iter().map(|it| it.delivery_tag).collect();
        self.unsettled.extend(&positions);
        let mut defects = Vec::new();
        let columns = self.columns.build(&deliveries, &mut defects);
        let deadlines = |limit| deliveries.iter().map(|it| deadline(it, limit)).collect();
        Ok(Some(Messages {
            records: Records::new(deliveries.len(), columns),
            positions,
            deadlines: self.max_wait.map(deadlines).unwrap_or_default(),
            defects,
        }))
    }

    async fn settle(&mut self, count: usize, verdict: Verdict) -> Result<(), Fault> {
        let Some(last) = self.unsettled.drain(..count).next_back() else {
            return Ok(());
        };
        let (multiple, requeue) = (true, verdict == Verdict::Requeue);
        let sent = match verdict {
            Verdict::Acknowledge => {
                (self.channel.basic_ack(last, BasicAckOptions { multiple })).await
            }
            _ => {
                (self
                    .channel
                    .basic_nack(last, BasicNackOptions { multiple, requeue }))
                .await
            }
        };
        sent.map_err(fault)
    }

    async fn close(self: Box<Self>) -> Result<(), Fault> {
        // The broker answers each of these only after all that was sent before it.
        let cancel = self
            .channel
            .basic_cancel(self.consumer.tag(), Default::default());
        cancel.await.map_err(fault)?;
        (self.channel.close(REPLY_SUCCESS, "".into()).await).map_err(fault)?;
        self.connection.close(REPLY_SUCCESS, "".into()).await.ok();
        Ok(())
    }
}

fn delivered(next: Option<lapin::Result<Delivery>>) -> Result<Delivery, Fault> {
    let cancelled = "the broker ended the subscription, as it does when the queue is deleted";
    next.ok_or_else(|| Fault::Passing(cancelled.to_owned()))?
        .map_err(fault)
}

fn deadline(delivery: &Delivery, max_wait: Duration) -> Instant {
    // A timestamp is cut to whole seconds, so the message may be that much younger.
    let age = delivery.properties.timestamp().and_then(|seconds| {
        let now = SystemTime::now().duration_since(UNIX_EPOCH).ok()?;
        now.checked_sub(Duration::from_secs(seconds.checked_add(1)?))
    });
    Instant::now() + max_wait.saturating_sub(age.unwrap_or_default())
}
