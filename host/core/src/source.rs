//! What a connector implements to be a source.
//!
//! The pipeline calls [`Source::connect`], and then the reader's methods, one at a time:
//!
//! | While the step is | it calls |
//! |---|---|
//! | running | `read` while there is room, and `settle` as batches finish |
//! | draining | `stop_reading` and `read` if the source is volatile or a listener, then `settle` |
//! | ending | `close` |
//!
//! After an error the pipeline drops the reader, and connects again if [`ConnectorError`] says so.
//! It first settles what it can and calls `close` in two cases: after an error from `read` that
//! fails the step, and if the source [`settles_after_error`](SourceDescriptor::settles_after_error).
//!
//! A source returns a transient error instead of retrying, unless its client fails over between the
//! servers of a cluster. It never settles a message unasked.

use std::sync::Arc;

use async_trait::async_trait;
use tokio::time::Instant;
use weir_manifest::Problem;

use crate::{
    Changelog, ChangelogAccess, ChangelogInfo, ConnectorError, GapReporter, Messages,
    OpenChangelog, PartitionStatus, Position, PositionStore, Positions, RowFailure, ShardId,
    SourceDescriptor, Transactions,
    records::{Field, Records},
};

/// A configured source. It lives for one run of a step, through any number of connections.
#[async_trait]
pub trait Source: Send {
    fn descriptor(&self) -> &SourceDescriptor;

    /// Completes the descriptor with fields that only the server knows, such as a table's columns.
    /// It is called while the step is planned, again after a transient error, and consumes nothing.
    async fn discover_fields(&mut self) -> Result<(), DiscoveryError> {
        Ok(())
    }

    /// Makes one attempt to connect. The reader starts at the first message that is not settled.
    ///
    /// The pipeline sets no time limit, so the source must. The future may be dropped at any await,
    /// and must then leave no task, connection or consumer behind.
    async fn connect(
        &mut self,
        options: &ReadOptions,
    ) -> Result<Box<dyn SourceReader>, ConnectorError>;

    /// For a redrive: rebuilds `fields` from the columns that dead letters stored, which are
    /// [`SourceDescriptor::dead_letter_fields`]. Also returns the rows that are still unreadable.
    /// The source is not connected.
    fn restore_fields(&self, stored: &Records, fields: &[Field]) -> (Records, Vec<RowFailure>) {
        (self.descriptor().pick(stored, fields), Vec::new())
    }

    /// Asks the source to keep the step's state in a [`Changelog`], before it is connected. `None` if
    /// it has none. `follows_key` says that messages with different values of the source's field
    /// `key` never share state.
    fn keep_state(&mut self, _follows_key: bool) -> Result<Option<ChangelogInfo>, Problem> {
        Ok(None)
    }

    /// Opens the changelog of [`Self::keep_state`] without reading messages.
    async fn open_changelog(
        &mut self,
        _access: ChangelogAccess,
    ) -> Result<Option<OpenChangelog>, ConnectorError> {
        Ok(None)
    }
}

/// One connection to a source. Dropping it returns every unsettled message to the source.
///
/// `settle` and `end_transaction` must answer within ten seconds, and `close` within twenty. A later
/// answer counts as a transient error.
#[async_trait]
pub trait SourceReader: Send {
    /// Waits for the next event, which has at most `max` messages.
    ///
    /// It must be cancel-safe: the pipeline often drops the future, and that must lose no message.
    async fn read(&mut self, max: usize) -> Result<SourceEvent, ConnectorError>;

    /// Gives the final outcome of the `count` oldest unsettled messages. Messages are settled in
    /// the order in which they were read, and each once.
    ///
    /// The reader acknowledges them to its broker, or advances its [`crate::StoredPosition`] past
    /// them. It may do so in the background, until `close`.
    async fn settle(
        &mut self,
        count: usize,
        disposition: Disposition,
    ) -> Result<(), ConnectorError>;

    /// Whether the server sends nothing more until messages are settled, although fewer than
    /// [`ReadOptions::prefetch`] are unsettled.
    fn awaits_settlement(&self) -> bool {
        false
    }

    /// Tells a [listener](SourceDescriptor::is_listener) which messages have failed, before it is asked
    /// to settle them. They may be of an earlier connection, and one may be listed twice.
    fn report_failures(&mut self, _failures: Vec<FailedMessage>) {}

    /// Ends the open transaction of a [transactional](SourceDescriptor::transactional) source, at
    /// the end of each batch. Any other source may be called too, and does nothing.
    ///
    /// Returns the messages that a cancelled `read` had already added to the transaction.
    async fn end_transaction(&mut self) -> Result<Option<Messages>, ConnectorError> {
        Ok(None)
    }

    /// Tells a [volatile](SourceDescriptor::volatile) source or a listener to accept no new input.
    /// `read` then returns what it can no longer turn away, followed by [`SourceEvent::End`].
    fn stop_reading(&mut self) {}

    /// A view of the source's backlog, which other tasks consult while this connection lasts.
    fn backlog(&self) -> Option<Arc<dyn SourceBacklog>> {
        None
    }

    /// The changelog of a source that [keeps state](Source::keep_state).
    fn changelog(&self) -> Option<Arc<dyn Changelog>> {
        None
    }

    /// For [`ReadOptions::transactions`]: the positions that would change if the `count` oldest
    /// unsettled messages were settled. A reader with a changelog is asked once they are settled, with a
    /// `count` of 0. It fails if a partition may have moved to another host.
    fn positions(&self, _count: usize) -> Result<Positions, ConnectorError> {
        Ok(Positions::new())
    }

    /// Every partition of the assigned shards, for a reader with a changelog.
    fn partitions(&self) -> Vec<PartitionStatus> {
        Vec::new()
    }

    /// When [`Self::partitions`] was found, for a source that looks only now and then.
    fn partitions_found_at(&self) -> Option<Instant> {
        None
    }

    /// Pauses these of its [partitions](Self::partitions), and resumes the others. It may ignore this.
    fn hold_back(&self, _partitions: &[Arc<str>]) {}

    /// Disconnects, and returns once the server has every settlement. After `read` has failed it need
    /// not wait for that, since the server may be gone.
    async fn close(self: Box<Self>) -> Result<Closed, ConnectorError>;
}

#[derive(Debug, PartialEq, Eq)]
pub enum Closed {
    Clean,
    /// If the step has failed, restarting it would lose messages, for this reason.
    RestartUnsafe(String),
}

#[derive(Debug)]
pub enum SourceEvent {
    /// At least one message.
    Messages(Messages),
    /// Partitions are moving to another consumer, and the source waits until their messages are
    /// settled. The pipeline closes the open batch at once.
    Revoking,
    /// This host now owns these shards of the [`Changelog`].
    Assigned(Vec<ShardId>),
    /// These shards of the [`Changelog`] are moving to another host, and no more of their messages
    /// follow. It takes the place of `Revoking`.
    Releasing(Vec<ShardId>),
    /// There will be no more messages.
    End,
}

impl From<Option<Messages>> for SourceEvent {
    /// `None` is the end.
    fn from(messages: Option<Messages>) -> Self {
        messages.map_or(Self::End, Self::Messages)
    }
}

/// What a source knows about the messages that it has not handed out yet.
#[async_trait]
pub trait SourceBacklog: Send + Sync {
    /// How many messages are waiting, if the source can tell.
    async fn lag(&self) -> Option<u64> {
        None
    }

    /// How many bytes of its log the server keeps for the step, if the source reads a log.
    fn lag_bytes(&self) -> Option<u64> {
        None
    }

    /// False while silence does not mean that the source is empty, as during a rebalance. Such time
    /// does not end a step by `stop.idle`.
    fn is_caught_up(&self) -> bool {
        true
    }

    /// The latest moment at which the source is known to have had nothing more. Event time goes on
    /// with the clock only up to then.
    fn caught_up_at(&self) -> Option<Instant> {
        self.is_caught_up().then(Instant::now)
    }
}

/// The final outcome of a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Disposition {
    /// It is done with: delivered, filtered, dead-lettered or skipped.
    Acknowledge,
    /// It failed, and the broker is to dead-letter or drop it.
    Reject,
    /// It failed, and the broker is to deliver it again.
    Requeue,
}

/// A message that failed, or that has a record which a sink refused.
#[derive(Clone, Debug)]
pub struct FailedMessage {
    pub position: Position,
    pub reason: String,
    pub fate: Fate,
}

/// What became of a failed message. The variants are in order of rising harm.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fate {
    DeadLettered,
    /// It is not stored, and would fail again.
    Dropped,
    /// It is not stored, and the child asked to get it again later.
    Retryable,
}

/// What the pipeline asks of a source.
#[derive(Clone)]
pub struct ReadOptions {
    /// The columns of every [`Messages`], in order. Each is a field of the descriptor.
    pub fields: Vec<Field>,
    /// The most unsettled messages that the pipeline will hold.
    pub prefetch: usize,
    /// About how many bytes to fetch ahead at most. `None` if the manifest sets `prefetch` itself.
    pub prefetch_bytes: Option<usize>,
    pub gaps: GapReporter,
    /// Where a source resumes from, if its server does not remember that.
    pub positions: PositionStore,
    /// With `delivery = "exactly-once"`: the sinks that this connection commits with.
    pub transactions: Option<Arc<dyn Transactions>>,
}

#[derive(Debug, thiserror::Error)]
pub enum DiscoveryError {
    /// The server could not be asked.
    #[error(transparent)]
    Connector(#[from] ConnectorError),
    /// The manifest does not fit the server's answer.
    #[error(transparent)]
    Manifest(#[from] Problem),
}
