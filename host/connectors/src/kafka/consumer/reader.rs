//! The pipeline's side of a consumer. The pipeline settles messages in the order in which it read
//! them, so a committed offset never passes an unsettled message.

use std::{collections::VecDeque, sync::Arc, thread, time::Duration};

use async_trait::async_trait;
use tokio::{
    runtime::Handle,
    sync::{mpsc, oneshot},
    time::timeout,
};
use tokio_util::sync::{CancellationToken, DropGuard};
use weir_core::{
    Closed, ConnectorError, Disposition, Messages, Positions, ReadOptions, SourceBacklog,
    SourceEvent, SourceReader,
};

use super::{
    assignments::MessageOffset, chunk::Chunk, context::GroupContext, poller::PollResult,
    session::ReaderLink,
};

/// The capacity of the channel from the poll thread.
const CHUNKS_AHEAD: usize = 2;

/// How long `close` waits for the consumer to leave. Leaving only spares the other members a wait.
pub(crate) const LEAVE_TIMEOUT: Duration = Duration::from_secs(3);

pub(crate) struct GroupReader {
    shared: Arc<GroupContext>,
    chunks: mpsc::Receiver<PollResult>,
    /// The chunk being read, of which `taken` messages have been returned or dropped.
    chunk: Chunk,
    taken: usize,
    /// `read` has failed and the pipeline will reconnect. The next connection commits what this one
    /// cannot.
    is_interrupted: bool,
    /// The messages that are read but not settled, oldest first. Offsets are not contiguous, so a
    /// count would not do.
    to_settle: VecDeque<MessageOffset>,
    /// The result of the last commit.
    last_commit: oneshot::Receiver<Result<(), ConnectorError>>,
    /// Completes when the poll thread ends.
    leaving: oneshot::Receiver<()>,
    _close_on_drop: DropGuard,
}

impl GroupReader {
    /// Starts the poll thread with the body `run`, and waits until it has joined the group. Dropping
    /// the future or the reader makes the thread leave the group and end.
    pub async fn connect(
        options: &ReadOptions,
        run: impl FnOnce(ReaderLink) + Send + 'static,
    ) -> Result<Self, ConnectorError> {
        let (to_reader, chunks) = mpsc::channel(CHUNKS_AHEAD);
        let (joined, joining) = oneshot::channel();
        let (committed, last_commit) = oneshot::channel();
        let (left, leaving) = oneshot::channel::<()>();
        let closed = CancellationToken::new();
        let close_on_drop = closed.clone().drop_guard();
        let link = ReaderLink {
            options: options.clone(),
            runtime: Handle::current(),
            closed,
            joined,
            chunks: to_reader,
            committed,
        };
        let span = tracing::Span::current();
        // Only this thread owns the consumer, because dropping one blocks while its broker is down.
        let work = move || {
            let (_span, _left) = (span.enter(), left);
            run(link);
        };
        let thread = thread::Builder::new().name("weir-kafka".into()).spawn(work);
        thread.map_err(|error| {
            ConnectorError::Transient(format!("cannot start a thread: {error}"))
        })?;
        Ok(Self {
            shared: joining.await.map_err(|_| thread_ended())??,
            chunks,
            chunk: Chunk::default(),
            taken: 0,
            is_interrupted: false,
            to_settle: VecDeque::new(),
            last_commit,
            leaving,
            _close_on_drop: close_on_drop,
        })
    }

    /// Takes up to `max` consecutive messages from the chunk, after dropping any whose assignment
    /// is revoked.
    fn take(&mut self, max: usize) -> Option<Messages> {
        let mut state = self.shared.state();
        let (mut start, mut count) = (self.taken, 0);
        for run in self.chunk.offsets[self.taken..].chunk_by(MessageOffset::same_assignment) {
            let wanted = run.len().min(max - count);
            match (state.track_read(run[0].assignment, wanted), count) {
                (true, _) => count += wanted,
                (false, 0) => start += run.len(),
                (false, _) => break,
            }
            if count == max {
                break;
            }
        }
        drop(state);
        self.taken = start + count;
        self.to_settle
            .extend(&self.chunk.offsets[start..self.taken]);
        (count > 0).then(|| self.chunk.messages.cut(start, count))
    }
}

fn thread_ended() -> ConnectorError {
    ConnectorError::Transient("the consumer's thread has ended".to_owned())
}

#[async_trait]
impl SourceReader for GroupReader {
    async fn read(&mut self, max: usize) -> Result<SourceEvent, ConnectorError> {
        loop {
            if let Some(messages) = self.take(max) {
                return Ok(SourceEvent::Messages(messages));
            }
            let polled = tokio::select! {
                polled = self.chunks.recv() => polled,
                () = self.shared.revoking.notified() => return Ok(SourceEvent::Revoking),
            };
            let polled = polled.ok_or_else(thread_ended)?;
            self.is_interrupted = matches!(
                polled,
                Err(ConnectorError::Transient(_) | ConnectorError::LoginRefused(_))
            );
            match polled? {
                Some(chunk) => (self.chunk, self.taken) = (chunk, 0),
                None => return Ok(SourceEvent::End),
            }
        }
    }

    /// Only advances offsets in memory. `commit.rs` sends them to Kafka.
    async fn settle(&mut self, count: usize, _: Disposition) -> Result<(), ConnectorError> {
        self.shared
            .settle(&self.to_settle.make_contiguous()[..count]);
        self.to_settle.drain(..count);
        Ok(())
    }

    fn positions(&self, count: usize) -> Result<Positions, ConnectorError> {
        self.shared.positions(self.to_settle.range(..count))
    }

    async fn close(mut self: Box<Self>) -> Result<Closed, ConnectorError> {
        self.chunks.close();
        self.shared.closed.cancel();
        // After an error, the commit may block for as long as the outage lasts.
        if !self.is_interrupted {
            (&mut self.last_commit)
                .await
                .map_err(|_| thread_ended())??;
        }
        timeout(LEAVE_TIMEOUT, &mut self.leaving).await.ok();
        Ok(Closed::Clean)
    }

    fn backlog(&self) -> Option<Arc<dyn SourceBacklog>> {
        Some(self.shared.clone())
    }
}
