//! The AMQP source. It always acknowledges by hand: the automatic mode has no limit on prefetch.

use std::{
    collections::VecDeque,
    iter::repeat_n,
    sync::Arc,
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use async_trait::async_trait;
use futures::{FutureExt, StreamExt};
use lapin::{
    Channel, Connection, Consumer,
    message::Delivery,
    options::{BasicAckOptions, BasicNackOptions},
    types::ShortString,
};
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;
use weir_manifest::{
    Key, Period, Problem,
    amqp::{AmqpSink, AmqpSource, Property},
};
use weir_pipeline::{
    Demand, Fault, Lag, Messages, Offer, RowFailure, Source, Subscription, Verdict,
    records::{ColumnBuilder, Field, FieldType, Records, Value},
};

use super::{
    broker::{Broker, REPLY_SUCCESS, fault},
    columns::{self, Columns},
    envelope, properties,
    topology::{Topology, passive},
    window::Window,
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
    Ok(Box::new(Queue {
        offer: offer(&broker, &topology),
        broker,
        topology,
        binary: config.binary,
        max_wait: config.max_wait.and_then(Period::limit),
        is_redrive: false,
    }))
}

pub(crate) fn dead_letters(
    config: &AmqpSink,
    key: &Key,
    context: Context<'_>,
) -> Result<Box<dyn Source>, Problem> {
    let broker = Broker::plan(&config.address(), key, context)?;
    let topology = Topology::plan(&config.topology(), false, key)?;
    if topology.named_queue().is_none() {
        let problem = key.problem("a redrive needs the queue that the dead letters reach");
        return Err(problem.fix("add `queue`"));
    }
    Ok(Box::new(Queue {
        offer: offer(&broker, &topology),
        broker,
        topology,
        binary: false,
        max_wait: None,
        is_redrive: true,
    }))
}

fn offer(broker: &Broker, topology: &Topology) -> Offer {
    let queue = topology.named_queue();
    let forwarded = properties::ALL.iter().filter(|it| it.0 != Property::UserId);
    Offer {
        description: match queue {
            Some(queue) => format!("queue `{queue}` on {}", broker.address()),
            None => format!("a temporary queue on {}", broker.address()),
        },
        native: vec![properties::native()],
        original: columns::original(),
        groups: vec![(
            "properties".to_owned(),
            forwarded.map(|it| it.1.to_owned()).collect(),
        )],
        position: "message",
        max_unsettled: Some(u16::MAX.into()),
        rejects: true,
        unsettled: match queue {
            Some(_) => "stays in the queue, and is delivered again",
            None => "is lost, because a temporary queue goes with its connection",
        },
        volatile: queue.is_none(),
        ..fields_on_offer()
    }
}

pub(crate) fn fields_on_offer() -> Offer {
    Offer::of_messages(columns::fields())
}

struct Queue {
    offer: Offer,
    broker: Broker,
    topology: Topology,
    binary: bool,
    max_wait: Option<Duration>,
    /// It ends with the messages that are there when it connects.
    is_redrive: bool,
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
            let window = Window::new(demand, self.topology.outlasts_consumers());
            let depth = Arc::new(Depth {
                channel: channel.clone(),
                queue: queue.clone(),
            });
            let left = match self.is_redrive {
                true => depth.ready().await? as usize,
                false => usize::MAX,
            };
            Ok(Consumption {
                consumer: consume(&channel, queue.clone(), window.width)
                    .await
                    .map_err(fault)?,
                window,
                successor: None,
                channel,
                connection,
                depth,
                columns: Columns::new(&demand.fields, queue.into(), self.binary),
                max_wait: self.max_wait,
                unsettled: VecDeque::new(),
                left,
                ended: None,
            })
        };
        Ok(Box::new(self.broker.in_time(subscribe).await?))
    }

    fn revive(&self, original: &Records, fields: &[Field]) -> (Records, Vec<RowFailure>) {
        let picked = self.offer.pick(original, fields);
        let mut columns = picked.columns().to_vec();
        let mut defects = Vec::new();
        if let Some(at) = fields.iter().position(|it| it.name == "envelope") {
            let mut column = ColumnBuilder::new(FieldType::Json, original.rows());
            for row in 0..original.rows() {
                let place = |name: &str| self.offer.original.iter().position(|it| it.name == name);
                let value =
                    |name: &str| place(name).map_or(Value::Null, |at| original.value(at, row));
                let delivery =
                    columns::delivery(value).ok_or("needs metadata that it lacks".to_owned());
                let json = delivery.and_then(|it| envelope::json(&it, self.binary));
                column.push(json.as_deref().map_or(Value::Null, Value::Json));
                defects.extend(
                    json.err()
                        .map(|it| RowFailure::new(row, format!("`envelope` {it}"))),
                );
            }
            columns[at] = column.finish();
        }
        (Records::new(original.rows(), columns), defects)
    }
}

async fn consume(channel: &Channel, queue: ShortString, prefetch: u16) -> lapin::Result<Consumer> {
    channel.basic_qos(prefetch, Default::default()).await?;
    let (options, arguments) = Default::default();
    channel
        .basic_consume(queue, "".into(), options, arguments)
        .await
}

struct Depth {
    channel: Channel,
    queue: ShortString,
}

impl Depth {
    async fn ready(&self) -> Result<u32, Fault> {
        let found = (self.channel).queue_declare(self.queue.clone(), passive(), Default::default());
        Ok(found.await.map_err(fault)?.message_count())
    }
}

#[async_trait]
impl Lag for Depth {
    async fn messages(&self) -> Option<u64> {
        self.ready().await.ok().map(u64::from)
    }
}

struct Consumption {
    consumer: Consumer,
    window: Window,
    /// A consumer keeps the prefetch that it started with, so a wider window takes a new one.
    successor: Option<AbortOnDropHandle<lapin::Result<Consumer>>>,
    channel: Channel,
    connection: Connection,
    depth: Arc<Depth>,
    columns: Columns,
    max_wait: Option<Duration>,
    /// Delivery tags, oldest first. They die with the channel, as this does.
    unsettled: VecDeque<u64>,
    /// How many more it is to read.
    left: usize,
    /// Reported after the deliveries that came before it.
    ended: Option<Fault>,
}

impl Consumption {
    fn widen(&mut self) {
        let (channel, width) = (self.channel.clone(), self.window.width);
        let (tag, queue) = (self.consumer.tag(), self.consumer.queue());
        self.successor = Some(AbortOnDropHandle::new(tokio::spawn(async move {
            channel.basic_cancel(tag, Default::default()).await?;
            consume(&channel, queue, width).await
        })));
    }

    /// Nothing is settled before this, which would let the old consumer have more.
    async fn widened(&mut self) -> Result<(), Fault> {
        if let Some(successor) = &mut self.successor {
            let consumer = successor.await;
            self.successor = None;
            self.consumer = consumer
                .map_err(|it| Fault::Passing(it.to_string()))?
                .map_err(fault)?;
        }
        Ok(())
    }
}

#[async_trait]
impl Subscription for Consumption {
    async fn read(&mut self, most: usize) -> Result<Option<Messages>, Fault> {
        self.widened().await?;
        if let Some(fault) = self.ended.take() {
            return Err(fault);
        }
        if self.left == 0 {
            return Ok(None);
        }
        let most = most.min(self.left);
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
        let tags = deliveries.iter().map(|it| it.delivery_tag);
        self.unsettled.extend(tags.clone());
        self.left -= deliveries.len();
        let mut defects = Vec::new();
        let columns = self.columns.build(&deliveries, &mut defects);
        let records = Records::new(deliveries.len(), columns);
        // As the batches count them, or a full window might close none.
        let sizes = repeat_n(records.bytes() / records.rows(), records.rows());
        if self.ended.is_none() && self.window.admit(sizes) {
            self.widen();
        }
        let deadlines = |limit| deliveries.iter().map(|it| deadline(it, limit)).collect();
        Ok(Some(Messages {
            records,
            positions: tags.map(Into::into).collect(),
            deadlines: self.max_wait.map(deadlines).unwrap_or_default(),
            defects,
        }))
    }

    async fn settle(&mut self, count: usize, verdict: Verdict) -> Result<(), Fault> {
        self.widened().await?;
        self.window.settle(count);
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

    async fn close(mut self: Box<Self>) -> Result<(), Fault> {
        self.widened().await?;
        // The broker answers each of these only after all that was sent before it.
        let cancel = self
            .channel
            .basic_cancel(self.consumer.tag(), Default::default());
        cancel.await.map_err(fault)?;
        (self.channel.close(REPLY_SUCCESS, "".into()).await).map_err(fault)?;
        self.connection.close(REPLY_SUCCESS, "".into()).await.ok();
        Ok(())
    }

    fn lag(&self) -> Option<Arc<dyn Lag>> {
        Some(self.depth.clone())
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
