//! Reads and settles the deliveries of one queue, on one connection.

use std::{
    collections::VecDeque,
    iter::repeat_n,
    sync::Arc,
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use async_trait::async_trait;
use futures::{FutureExt, StreamExt};
use lapin::{
    Channel, Consumer,
    message::Delivery,
    options::{BasicAckOptions, BasicNackOptions},
    types::ShortString,
};
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;
use weir_core::{
    Closed, ConnectorError, Disposition, Messages, Position, SourceBacklog, SourceEvent,
    SourceReader, records::Records,
};

use super::{
    connection::{BrokerConnection, consume},
    error::{REPLY_SUCCESS, classify, close_reason},
    fields::{ColumnSet, Received},
    headers,
    monitor::QueueMonitor,
    prefetch::PrefetchWindow,
    redelivery::RedeliveryGuard,
    stream::StreamCursor,
};
use crate::common::spawn;

/// A read stops at about this many bytes, so that the step's byte limit holds.
const READ_BYTES: usize = 1 << 20;

pub(super) struct QueueReader {
    pub connection: BrokerConnection,
    pub channel: Channel,
    pub queue: ShortString,
    pub window: PrefetchWindow,
    pub monitor: Arc<QueueMonitor>,
    pub columns: ColumnSet,
    pub redeliveries: RedeliveryGuard,
    /// Set only for a stream.
    pub cursor: Option<StreamCursor>,
    pub max_wait: Option<Duration>,
    pub batch_duration: Option<Duration>,
    /// How many more messages to read. Only a redrive has a limit.
    pub remaining: usize,
    pub state: ReaderState,
}

#[derive(Default)]
pub(super) struct ReaderState {
    /// Started by the first read. Otherwise a step whose sink never connects would add to each
    /// message's delivery count.
    consumer: Option<Consumer>,
    /// A consumer's prefetch count is fixed, so a larger window needs a new consumer.
    pending_consumer: Option<AbortOnDropHandle<lapin::Result<Consumer>>>,
    deletion_watch: Option<AbortOnDropHandle<()>>,
    /// Delivery tags, oldest first. They are valid only on this channel.
    unsettled: VecDeque<u64>,
    /// Held back until the deliveries that came before it have been returned.
    pending_error: Option<ConnectorError>,
}

impl QueueReader {
    /// Starts a consumer with the window's size, replacing any current one.
    fn subscribe(&mut self) {
        let (channel, queue, size) = (self.channel.clone(), self.queue.clone(), self.window.size);
        let previous = self.state.consumer.as_ref().map(Consumer::tag);
        let arguments = self.cursor.as_ref().map(|it| it.arguments.clone());
        self.state.pending_consumer = Some(spawn(async move {
            if let Some(tag) = previous {
                channel.basic_cancel(tag, Default::default()).await?;
            }
            consume(&channel, queue, size, arguments.unwrap_or_default()).await
        }));
    }

    /// Waits for a pending consumer. Call it before settling, or the broker sends the old consumer
    /// more messages.
    async fn finish_subscribing(&mut self) -> Result<(), ConnectorError> {
        if let Some(pending_consumer) = &mut self.state.pending_consumer {
            let consumer = pending_consumer.await;
            self.state.pending_consumer = None;
            let consumer = consumer.map_err(|it| ConnectorError::Transient(it.to_string()))?;
            self.state.consumer = Some(consumer.map_err(classify)?);
            let watch = self
                .monitor
                .clone()
                .watch_for_deletion(self.cursor.is_none());
            self.state.deletion_watch = Some(spawn(watch));
        }
        Ok(())
    }

    async fn next(&mut self) -> Option<lapin::Result<Delivery>> {
        self.state.consumer.as_mut()?.next().await
    }

    fn track(
        &mut self,
        next: Option<lapin::Result<Delivery>>,
    ) -> Result<(Received, Position), ConnectorError> {
        let cancelled = "the broker ended the subscription, as it does when the queue is deleted";
        let delivery = next.ok_or_else(|| ConnectorError::Transient(cancelled.to_owned()))?;
        let delivery = delivery.map_err(|it| self.classify(it))?;
        // On a first delivery, this header can only have been forwarded by a publisher.
        let redeliveries = delivery
            .redelivered
            .then(|| headers::get_u64(&delivery.properties, "x-delivery-count"));
        self.redeliveries
            .track(redeliveries.flatten().unwrap_or(0))?;
        let tag = delivery.delivery_tag;
        let offset = self.cursor.as_mut().map(|it| it.track(&delivery));
        let position = offset.transpose()?.unwrap_or(tag).into();
        self.state.unsettled.push_back(tag);
        let unreadable = self.connection.take_unreadable(self.channel.id(), tag);
        Ok(((delivery, unreadable), position))
    }

    /// A consumer timeout is permanent if a batch may stay open for that long, because the batch
    /// would be redelivered for ever.
    fn classify(&self, error: lapin::Error) -> ConnectorError {
        let consumer_timeout = close_reason(&error).and_then(|(_, text)| {
            let (millis, _) = text
                .split_once("Timeout value used: ")?
                .1
                .split_once(" ms")?;
            millis.parse().ok().map(Duration::from_millis)
        });
        match consumer_timeout {
            Some(consumer_timeout)
                if self.batch_duration.is_none_or(|it| it >= consumer_timeout) =>
            {
                ConnectorError::Permanent(format!(
                    "the broker takes back a message that is held for {consumer_timeout:?}; set \
                     `batch.duration` below that"
                ))
            }
            _ => classify(error),
        }
    }
}

#[async_trait]
impl SourceReader for QueueReader {
    async fn read(&mut self, max: usize) -> Result<SourceEvent, ConnectorError> {
        if self.remaining == 0 {
            return Ok(SourceEvent::End);
        }
        if self.state.consumer.is_none() && self.state.pending_consumer.is_none() {
            self.subscribe();
        }
        self.finish_subscribing().await?;
        if let Some(error) = self.state.pending_error.take() {
            return Err(error);
        }
        let (max, deleted) = (max.min(self.remaining), self.monitor.deleted.clone());
        let first = deleted.run_until_cancelled(self.next()).await.flatten();
        let (first, position) = self.track(first)?;
        let mut bytes = first.0.data.len();
        let (mut deliveries, mut positions) = (vec![first], vec![position]);
        while deliveries.len() < max && bytes < READ_BYTES && self.state.pending_error.is_none() {
            let Some(next) = self.next().now_or_never() else {
                break;
            };
            match self.track(next) {
                Ok((delivery, position)) => {
                    bytes += delivery.0.data.len();
                    deliveries.push(delivery);
                    positions.push(position);
                }
                Err(error) => self.state.pending_error = Some(error),
            }
        }
        self.remaining -= deliveries.len();
        let mut defects = Vec::new();
        let columns = self.columns.build(&deliveries, &mut defects);
        let records = Records::new(deliveries.len(), columns);
        // Measure bytes as the batcher does, or a full window might not fill a batch.
        let sizes = repeat_n(records.bytes() / records.rows(), records.rows());
        if self.state.pending_error.is_none() && self.window.track(sizes) {
            self.subscribe();
        }
        let deadlines = |limit| deliveries.iter().map(|it| deadline(&it.0, limit)).collect();
        Ok(SourceEvent::Messages(Messages {
            records,
            positions,
            deadlines: self.max_wait.map(deadlines).unwrap_or_default(),
            defects,
        }))
    }

    fn awaits_settlement(&self) -> bool {
        self.window.is_full()
    }

    async fn settle(
        &mut self,
        count: usize,
        disposition: Disposition,
    ) -> Result<(), ConnectorError> {
        if let Some(cursor) = &mut self.cursor {
            if disposition != Disposition::Acknowledge {
                let cause = "a stream cannot take a message back; use another `errors.then`";
                return Err(ConnectorError::Permanent(cause.to_owned()));
            }
            cursor.settle(count);
        }
        self.finish_subscribing().await?;
        self.window.settle(count);
        self.redeliveries.settle(count);
        let Some(last) = self.state.unsettled.drain(..count).next_back() else {
            return Ok(());
        };
        let (channel, multiple, requeue) =
            (&self.channel, true, disposition == Disposition::Requeue);
        let sent = match disposition {
            Disposition::Acknowledge => channel.basic_ack(last, BasicAckOptions { multiple }).await,
            _ => (channel.basic_nack(last, BasicNackOptions { multiple, requeue })).await,
        };
        sent.map_err(classify)
    }

    async fn close(mut self: Box<Self>) -> Result<Closed, ConnectorError> {
        let closing = async {
            self.finish_subscribing().await?;
            // The broker answers each of these calls only after it has handled all earlier frames.
            if let Some(consumer) = &self.state.consumer {
                let cancel = self
                    .channel
                    .basic_cancel(consumer.tag(), Default::default());
                cancel.await.map_err(classify)?;
            }
            (self.channel.close(REPLY_SUCCESS, "".into()).await).map_err(classify)?;
            self.connection.close(REPLY_SUCCESS, "".into()).await.ok();
            Ok(())
        };
        let closed = closing.await;
        self.redeliveries.on_close(closed)
    }

    /// A stream has no lag to report: its message count includes those already read.
    fn backlog(&self) -> Option<Arc<dyn SourceBacklog>> {
        self.cursor.is_none().then(|| self.monitor.clone() as _)
    }
}

fn deadline(delivery: &Delivery, max_wait: Duration) -> Instant {
    // A timestamp is truncated to seconds, so the message may be up to a second younger.
    let age = delivery.properties.timestamp().and_then(|seconds| {
        let now = SystemTime::now().duration_since(UNIX_EPOCH).ok()?;
        now.checked_sub(Duration::from_secs(seconds.checked_add(1)?))
    });
    Instant::now() + max_wait.saturating_sub(age.unwrap_or_default())
}
