//! Writes to one sink, in order, through any number of outages and full queues.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use futures::future::OptionFuture;
use tokio::{
    sync::{
        Mutex,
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
    timeouts::reached,
};

const FULL_QUEUE_WAIT: Duration = Duration::from_millis(250);

pub(super) struct WriteRequest {
    pub records: Records,
    /// Gets the records that the sink refused, once all the others are stored.
    pub reply: oneshot::Sender<Vec<RowFailure>>,
}

type Reply = (oneshot::Sender<Vec<RowFailure>>, Vec<RowFailure>);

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
    /// Locked while the sink finishes files of acknowledged records, which an ending step waits for.
    pub finishing: Arc<Mutex<()>>,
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
            finishing: Arc::default(),
        };
        (task, SinkHandle(handle))
    }

    /// Runs until the handle is dropped, and returns the open connection. An error is the reason
    /// for giving up. `roll_wanted` completes while the step waits for buffered writes.
    pub async fn run<F: Future<Output = ()>>(
        mut self,
        mut writer: Box<dyn SinkWriter>,
        stalls: &StallDetector,
        roll_wanted: impl Fn() -> F,
    ) -> Result<Box<dyn SinkWriter>, ConnectorError> {
        // The replies to each write that is not stored yet, oldest first.
        let mut unstored: VecDeque<Vec<Reply>> = VecDeque::new();
        // Requests that queue up during one write share the next, and so its round trip or fsync.
        let mut group = Vec::new();
        loop {
            let must_roll = tokio::select! {
                biased;
                () = reached(writer.roll_at()) => true,
                count = self.requests.recv_many(&mut group, usize::MAX) => match count {
                    0 => break,
                    _ => false,
                },
                () = roll_wanted(), if !unstored.is_empty() => true,
            };
            let _wait = stalls.begin(self.name.clone(), Instant::now());
            if must_roll {
                while let Err(error) = self.roll(&mut *writer).await {
                    writer = self.replace(writer, error).await?;
                }
            } else {
                let records = Records::concat(group.iter().map(|request| &request.records));
                let mut refused;
                (writer, refused) = self.write(writer, records).await?;
                self.name_sink_in(&mut refused);
                unstored.push_back(replies(group.drain(..), refused));
            }
            self.reconnect.reset_backoff();
            let stored = unstored.len().saturating_sub(writer.buffered_writes());
            for (reply, refused) in unstored.drain(..stored).flatten() {
                reply.send(refused).ok();
            }
        }
        // Writes that are still buffered are of batches that stay in the source.
        if unstored.is_empty() && writer.roll_at().is_some() {
            let rolled = self.roll(&mut *writer).await;
            rolled.map_err(|error| error.context(&self.name))?;
        }
        Ok(writer)
    }

    async fn roll(&mut self, writer: &mut dyn SinkWriter) -> Result<(), ConnectorError> {
        let finishing = (writer.buffered_writes() == 0).then(|| self.finishing.lock());
        let _finishing = OptionFuture::from(finishing).await;
        writer.roll().await
    }

    /// Connects anew after `error`, if that may help.
    async fn replace(
        &mut self,
        writer: Box<dyn SinkWriter>,
        error: ConnectorError,
    ) -> Result<Box<dyn SinkWriter>, ConnectorError> {
        drop(writer);
        self.reconnect.connection_lost(error).await?;
        self.connect().await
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
                    writer = self.replace(writer, error).await?;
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
fn replies(group: impl Iterator<Item = WriteRequest>, mut refused: Vec<RowFailure>) -> Vec<Reply> {
    refused.sort_by_key(|failure| failure.row);
    let mut refused = refused.into_iter().peekable();
    let (mut replies, mut start) = (Vec::new(), 0);
    for request in group {
        let end = start + request.records.rows();
        let own = std::iter::from_fn(|| refused.next_if(|failure| failure.row < end))
            .map(|failure| RowFailure::new(failure.row - start, failure.reason));
        replies.push((request.reply, own.collect()));
        start = end;
    }
    replies
}
