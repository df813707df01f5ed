//! Tracks the position in a RabbitMQ stream, which retains its messages and stores no consumer
//! offsets.

use std::{
    collections::VecDeque,
    sync::Arc,
    time::{Duration, SystemTime},
};

use futures::StreamExt;
use lapin::{
    Connection,
    message::Delivery,
    types::{AMQPValue, FieldTable, ShortString},
};
use serde::{Deserialize, Serialize};
use tokio::{
    sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel},
    time::{sleep, timeout},
};
use tokio_util::task::AbortOnDropHandle;
use weir_core::{ConnectorError, GapReporter, ReadOptions, StoredPosition};
use weir_manifest::Start;

use super::{
    connection::{BrokerConnection, consume},
    error::{REPLY_SUCCESS, classify, close_reason},
    headers,
};
use crate::common::spawn;

/// The name of both the consumer's argument and each delivery's header.
const OFFSET: &str = "x-stream-offset";

/// The first RabbitMQ version with streams.
const STREAMS_SINCE: [u32; 2] = [3, 9];

/// A responsive broker that sends no message for twice this long has none to send.
const PEEK_WAIT: Duration = Duration::from_secs(2);

/// The stored position. Its JSON form is in users' checkpoints.
#[derive(Clone, Default, Serialize, Deserialize)]
struct StreamPosition {
    /// When a step with `start = "latest"` first connected, in seconds since 1970. Zero means the
    /// start of the stream.
    since: Option<u64>,
    /// The last message that was settled.
    last: Option<MessageMarker>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
struct MessageMarker {
    offset: u64,
    /// Distinguishes the message from one at the same offset in a recreated stream.
    checksum: u32,
}

impl MessageMarker {
    fn of(delivery: &Delivery) -> Result<Self, ConnectorError> {
        let (properties, mut checksum) = (&delivery.properties, flate2::Crc::new());
        checksum.update(&delivery.data);
        checksum.update(
            properties
                .message_id()
                .as_ref()
                .map_or("", |it| it.as_str())
                .as_bytes(),
        );
        checksum.update(&properties.timestamp().unwrap_or(0).to_be_bytes());
        let offset = headers::get_u64(properties, OFFSET).ok_or_else(|| {
            ConnectorError::Permanent(format!("a message of the stream came with no `{OFFSET}`"))
        })?;
        let checksum = checksum.sum();
        Ok(Self { offset, checksum })
    }
}

fn starting_at(offset: AMQPValue) -> FieldTable {
    let mut arguments = FieldTable::default();
    arguments.insert(OFFSET.into(), offset);
    arguments
}

fn named_offset(name: &str) -> AMQPValue {
    AMQPValue::LongString(name.into())
}

/// AMQP cannot query a queue's type, so this tries a subscription that every queue refuses. A
/// stream objects to its lack of a prefetch count, and any other queue to its offset.
pub(super) async fn is_stream(
    connection: &BrokerConnection,
    queue: &ShortString,
) -> Result<bool, ConnectorError> {
    if connection
        .rabbitmq_version()
        .is_none_or(|version| version < STREAMS_SINCE)
    {
        return Ok(false);
    }
    let channel = connection.create_channel().await.map_err(classify)?;
    let error = match consume(
        &channel,
        queue.clone(),
        0,
        starting_at(named_offset("next")),
    )
    .await
    {
        Ok(_consumer) => {
            let closed = channel.close(REPLY_SUCCESS, "".into()).await;
            return closed.map(|()| true).map_err(classify);
        }
        Err(error) => error,
    };
    let is_stream = close_reason(&error).map(|(_, text)| text.contains("prefetch count"));
    is_stream.ok_or_else(|| classify(error))
}

/// The first message at `offset` or after it.
async fn peek(
    connection: &Connection,
    queue: &ShortString,
    offset: AMQPValue,
) -> Result<Option<MessageMarker>, ConnectorError> {
    let peeking = async {
        let channel = connection.create_channel().await?;
        let mut consumer = consume(&channel, queue.clone(), 1, starting_at(offset)).await?;
        let mut first = timeout(PEEK_WAIT, consumer.next()).await;
        if first.is_err() {
            // A round trip proves that the broker is not merely stalled.
            channel.basic_qos(1, Default::default()).await?;
            first = timeout(PEEK_WAIT, consumer.next()).await;
        }
        channel.close(REPLY_SUCCESS, "".into()).await?;
        first.ok().flatten().transpose()
    };
    let first = peeking.await.map_err(classify)?;
    first.as_ref().map(MessageMarker::of).transpose()
}

/// One connection's progress through a stream.
pub(super) struct StreamCursor {
    /// The consumer arguments that select the starting offset.
    pub arguments: FieldTable,
    position: StoredPosition<StreamPosition>,
    unsettled: VecDeque<MessageMarker>,
    /// The offset that should come next, once that is known.
    expected: Option<u64>,
    /// Skipped ranges of offsets, for [`report_expired`].
    jumps: UnboundedSender<(u64, u64)>,
    _reporter: AbortOnDropHandle<()>,
}

impl StreamCursor {
    /// Works out where to resume. `identity` names the stream in the checkpoint.
    pub async fn open(
        connection: &BrokerConnection,
        queue: &ShortString,
        identity: &str,
        start: Start,
        options: &ReadOptions,
    ) -> Result<Self, ConnectorError> {
        let (position, gaps) = (
            options.positions.open::<StreamPosition>(identity).await?,
            &options.gaps,
        );
        let stored = position.get().unwrap_or_default();
        let mut expected = None;
        let offset = match (stored.last, stored.since, start) {
            (Some(last), ..) => {
                let found = peek(
                    connection,
                    queue,
                    AMQPValue::LongLongInt(last.offset as i64),
                )
                .await?;
                if let Some(found) = found.filter(|it| *it == last || it.offset > last.offset) {
                    let next = found.offset.max(last.offset + 1);
                    if next > last.offset + 1 {
                        report_gap(gaps, queue, last.offset + 1, next);
                    }
                    expected = Some(next);
                    AMQPValue::LongLongInt(next as i64)
                } else {
                    let cause = format!(
                        "stream `{queue}` no longer has the message that was read at offset {}, so \
                         it has been made again",
                        last.offset
                    );
                    options.positions.start_over(&cause)?;
                    tracing::warn!("{cause}; reading it from its start");
                    let since = Some(0);
                    position.set(StreamPosition { since, last: None });
                    options.positions.save().await?;
                    named_offset("first")
                }
            }
            (None, _, Start::Earliest) | (None, Some(0), _) => named_offset("first"),
            (None, Some(since), Start::Latest) => AMQPValue::Timestamp(since),
            (None, None, Start::Latest) => {
                let since = Some(
                    SystemTime::UNIX_EPOCH
                        .elapsed()
                        .map_or(0, |it| it.as_secs()),
                );
                position.set(StreamPosition { since, last: None });
                options.positions.save().await?;
                named_offset("next")
            }
        };
        let (jumps, receiver) = unbounded_channel();
        let reporter = report_expired(connection.shared(), queue.clone(), receiver, gaps.clone());
        Ok(Self {
            arguments: starting_at(offset),
            position,
            unsettled: VecDeque::new(),
            expected,
            jumps,
            _reporter: spawn(reporter),
        })
    }

    /// Tracks a delivery, and returns its offset.
    pub fn track(&mut self, delivery: &Delivery) -> Result<u64, ConnectorError> {
        let marker = MessageMarker::of(delivery)?;
        let expected = self.expected.replace(marker.offset + 1);
        if let Some(expected) = expected.filter(|&it| it < marker.offset) {
            self.jumps.send((expected, marker.offset)).ok();
        }
        self.unsettled.push_back(marker);
        Ok(marker.offset)
    }

    pub fn settle(&mut self, count: usize) {
        if let Some(last) = self.unsettled.drain(..count).next_back() {
            let (since, last) = (None, Some(last));
            self.position.set(StreamPosition { since, last });
        }
    }
}

/// Reports as gaps the jumps in offset that retention caused. A stream also uses offsets to track
/// other consumers. After such a jump it still has the earlier messages, which tells the two apart.
async fn report_expired(
    connection: Arc<Connection>,
    queue: ShortString,
    mut receiver: UnboundedReceiver<(u64, u64)>,
    gaps: GapReporter,
) {
    let mut jumps = Vec::new();
    while receiver.recv_many(&mut jumps, usize::MAX).await > 0 {
        let Ok(first) = peek(&connection, &queue, named_offset("first")).await else {
            return;
        };
        let has_expired = |jump: &(u64, u64)| first.is_none_or(|it| it.offset >= jump.1);
        for (from, to) in jumps.drain(..).filter(has_expired) {
            report_gap(&gaps, &queue, from, to);
        }
        sleep(PEEK_WAIT).await;
    }
}

fn report_gap(gaps: &GapReporter, queue: &ShortString, from: u64, to: u64) {
    let last = to - 1;
    let what =
        format!("offsets {from} to {last} of stream `{queue}` expired before they were read");
    // Not every offset is a message, so the number of lost messages is unknown.
    gaps.report(None, &what);
}
