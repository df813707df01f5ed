//! Writes to one sink, in order, through any number of outages and full queues.

use std::{sync::Arc, time::Duration};

use tokio::{
    sync::{
        mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel},
        oneshot,
    },
    time::{Instant, sleep},
};
use weir_core::{
    Backpressure, ConnectorError, Deferred, RowFailure, Sink, SinkWriter, records::Records,
};

use crate::{
    reconnect::{Backoff, Reconnect, backoff},
    stats::StallDetector,
};

const FULL_QUEUE_WAIT: Duration = Duration::from_millis(250);

pub(super) struct WriteRequest {
    pub records: Records,
    /// Gets the records that the sink refused, once all the others are stored.
    pub reply: oneshot::Sender<Vec<RowFailure>>,
}

pub(crate) struct SinkHandle(UnboundedSender<WriteRequest>);

impl SinkHandle {
    /// Queues the records at once. The future gives those that the sink refused, or `None` if the
    /// sink has given up and failed the step.
    pub fn write(&self, records: Records) -> impl Future<Output = Option<Vec<RowFailure>>> + use<> {
        let (reply, refused) = oneshot::channel();
        self.0.send(WriteRequest { records, reply }).ok();
        async { refused.await.ok() }
    }
}

pub(super) struct SinkTask {
    pub sink: Box<dyn Sink>,
    /// How logs and errors name the sink.
    pub name: Arc<str>,
    pub reconnect: Reconnect,
    pub requests: UnboundedReceiver<WriteRequest>,
}

impl SinkTask {
    pub fn new(sink: Box<dyn Sink>) -> (Self, SinkHandle) {
        let name = format!("the sink ({})", sink.description());
        let (handle, requests) = unbounded_channel();
        let task = Self {
            sink,
            name: name.as_str().into(),
            reconnect: Reconnect::new(name, None),
            requests,
        };
        (task, SinkHandle(handle))
    }

    /// Runs until the handle is dropped, and returns the open connection. An error is the reason
    /// for giving up.
    pub async fn run(
        mut self,
        mut writer: Box<dyn SinkWriter>,
        stalls: &StallDetector,
    ) -> Result<Box<dyn SinkWriter>, ConnectorError> {
        // Requests that queue up during one write share the next, and so its round trip or fsync.
        let mut group = Vec::new();
        while self.requests.recv_many(&mut group, usize::MAX).await > 0 {
            let records = Records::concat(group.iter().map(|request| &request.records));
            let _wait = stalls.begin(self.name.clone(), Instant::now());
            let mut refused;
            (writer, refused) = self.write(writer, records).await?;
            self.reconnect.reset_backoff();
            self.name_sink_in(&mut refused);
            reply(group.drain(..), refused);
        }
        Ok(writer)
    }

    /// Writes until every record is stored or refused. Returns the connection, which may be a new
    /// one, and the refused rows.
    async fn write(
        &mut self,
        mut writer: Box<dyn SinkWriter>,
        mut records: Records,
    ) -> Result<(Box<dyn SinkWriter>, Vec<RowFailure>), ConnectorError> {
        let (mut refused, mut waits) = (Vec::new(), backoff());
        // Once some records are deferred, `records` holds only these rows of the original.
        let mut subset: Option<Vec<usize>> = None;
        loop {
            let outcome = match writer.write(&records).await {
                Ok(outcome) => outcome,
                Err(error) => {
                    drop(writer);
                    self.reconnect.connection_lost(error).await?;
                    writer = self.connect().await?;
                    continue;
                }
            };
            let original = |row: usize| subset.as_ref().map_or(row, |rows| rows[row]);
            let newly_refused = outcome.refused.into_iter();
            refused.extend(newly_refused.map(|it| RowFailure::new(original(it.row), it.reason)));
            let Some(Deferred { rows, cause }) = outcome.deferred else {
                return Ok((writer, refused));
            };
            let wait = match cause {
                Backpressure::QueueFull if subset.is_some() => FULL_QUEUE_WAIT,
                _ => self.announce_wait(cause, &mut waits),
            };
            records = records.take(&Vec::from_iter(rows.iter().map(|&row| row as u32)));
            subset = Some(rows.into_iter().map(original).collect());
            sleep(wait).await;
        }
    }

    /// Logs why the sink is held back, and returns for how long.
    pub fn announce_wait(&self, cause: Backpressure, waits: &mut Backoff) -> Duration {
        let (cause, at_least) = match cause {
            Backpressure::QueueFull => {
                let name = &self.name;
                tracing::warn!("{name} turns messages away, as when a queue is full; waiting");
                return FULL_QUEUE_WAIT;
            }
            Backpressure::Overloaded(cause) => (cause, Duration::ZERO),
            Backpressure::RetryAfter(cause, wait) => (cause, wait),
        };
        let wait = waits.next().unwrap_or_default().max(at_least);
        tracing::warn!("{cause}; trying again in {wait:.1?}");
        wait
    }

    pub fn name_sink_in(&self, refused: &mut [RowFailure]) {
        for failure in refused {
            failure.reason += &format!(" ({})", self.sink.description());
        }
    }

    pub async fn connect(&mut self) -> Result<Box<dyn SinkWriter>, ConnectorError> {
        loop {
            match self.sink.connect().await {
                Ok(writer) => {
                    self.reconnect.connected();
                    return Ok(writer);
                }
                Err(error) => self.reconnect.connect_failed(error).await?,
            }
        }
    }
}

/// Gives each request of a shared write its own part of `refused`.
fn reply(group: impl Iterator<Item = WriteRequest>, mut refused: Vec<RowFailure>) {
    refused.sort_by_key(|failure| failure.row);
    let mut refused = refused.into_iter().peekable();
    let mut start = 0;
    for request in group {
        let end = start + request.records.rows();
        let own = std::iter::from_fn(|| refused.next_if(|failure| failure.row < end))
            .map(|failure| RowFailure::new(failure.row - start, failure.reason));
        request.reply.send(own.collect()).ok();
        start = end;
    }
}
