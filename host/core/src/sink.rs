//! What a connector implements to be a sink.
//!
//! The pipeline calls [`Sink::connect`] before the source is read, and then [`SinkWriter::write`],
//! one call at a time. When the step ends it calls `wait_for_arrival` and `close`. After an error
//! it drops the writer, and connects again if [`ConnectorError`] says so. A sink that gathers several
//! writes into one file or object also gets calls of [`SinkWriter::roll`].
//!
//! A sink leaves waiting for room to the pipeline. It returns a transient error instead of retrying,
//! unless its client fails over between the servers of a cluster. The pipeline sets no time limit on
//! `connect` or `write`, so the sink must notice a server that has gone silent.

use std::{any::Any, time::Duration};

use async_trait::async_trait;
use tokio::time::Instant;
use weir_manifest::{Key, Problem, suggest};

use crate::{
    ConnectorError, RowFailure,
    records::{Field, FieldType, Records},
};

/// A configured sink. It lives for one run of a step, through any number of connections.
#[async_trait]
pub trait Sink: Any + Send {
    /// For logs and errors, such as "file `totals.jsonl`".
    ///
    /// It must equal the description of a source that reads the same place. The pipeline compares
    /// the two, to refuse dead letters that would go back into the source.
    fn description(&self) -> String;

    /// Those of [`Layout::native`] that it wants as further columns, after [`Layout::fields`].
    fn native_fields(&self) -> Vec<Field> {
        Vec::new()
    }

    /// For a sink whose writes are independent requests. The pipeline then makes a writer for each
    /// request in flight, so every `connect` after the first success must return at once.
    fn requests(&self) -> Option<Requests> {
        None
    }

    /// For a sink that has [buffered writes](SinkWriter::buffered_writes): how many bytes of their
    /// messages the step is to hold before it has the sink roll.
    fn buffer_size(&self) -> Option<usize> {
        None
    }

    /// Makes one attempt to connect.
    ///
    /// The future may be dropped at any await, and must then leave no task or connection behind.
    async fn connect(&mut self) -> Result<Box<dyn SinkWriter>, ConnectorError>;
}

/// How the pipeline divides records among the writes of a sink that makes requests.
#[derive(Clone, Copy, Debug)]
pub struct Requests {
    /// The most writes at once. With more than one, records arrive out of order.
    pub concurrency: usize,
    /// Each write has one record. Otherwise it has the records of one batch.
    pub is_per_record: bool,
}

/// One connection to a sink.
#[async_trait]
pub trait SinkWriter: Send {
    /// Writes at least one record, in order. Returns once the server has safely stored every record
    /// that the outcome does not list, because their messages are acknowledged next. The exception is
    /// a write that [`Self::buffered_writes`] counts.
    ///
    /// The records may come from several batches, and the sink splits them if its server has a limit.
    /// After a transient error the same records are written again on a new connection.
    async fn write(&mut self, records: &Records) -> Result<WriteOutcome, ConnectorError>;

    /// How many of the latest writes are only in memory. Their messages are not acknowledged yet. The
    /// sink keeps them through an error, for its next connection to store.
    fn buffered_writes(&self) -> usize {
        0
    }

    /// When to call [`Self::roll`]. `None` if it has nothing to do. The pipeline calls it earlier when
    /// the step ends, or cannot go on until the buffered writes are stored.
    fn roll_at(&self) -> Option<Instant> {
        None
    }

    /// Completes the files or objects that earlier writes have begun, which leaves no write buffered.
    async fn roll(&mut self) -> Result<(), ConnectorError> {
        Ok(())
    }

    /// For a protocol without confirmations, whose `write` returns while records are in transit:
    /// waits up to `timeout` for them to arrive. An error says that some were lost, and fails the
    /// step.
    async fn wait_for_arrival(&mut self, _timeout: Duration) -> Result<(), String> {
        Ok(())
    }

    /// Disconnects politely. It is cancelled after a second, so no record may depend on it.
    async fn close(self: Box<Self>) {}
}

/// The records of one write that were not stored.
#[derive(Debug, Default)]
pub struct WriteOutcome {
    /// Records that the sink will never accept. Their messages fail.
    pub refused: Vec<RowFailure>,
    /// Records that it cannot accept yet. The pipeline waits, and then writes them again.
    pub deferred: Option<Deferred>,
}

impl From<Vec<RowFailure>> for WriteOutcome {
    fn from(refused: Vec<RowFailure>) -> Self {
        let deferred = None;
        Self { refused, deferred }
    }
}

#[derive(Debug)]
pub struct Deferred {
    /// At least one, in ascending order. To keep its order, a sink adds the rows it has not tried.
    pub rows: Vec<usize>,
    pub cause: Backpressure,
}

#[derive(Debug)]
pub enum Backpressure {
    /// A queue is full until its consumers make room. The pipeline tries again at short intervals.
    QueueFull,
    /// The server is overloaded, as the text says. The pipeline waits longer each time.
    Overloaded(String),
    /// Likewise, and the server wants no request for this long.
    RetryAfter(String, Duration),
}

/// A sink writes to a place that the step's own source reads.
#[derive(Debug)]
pub struct SourceOverlap {
    /// The error to show if the pipeline refuses the manifest for this.
    pub problem: Problem,
    /// Output records may go there, because the manifest asks for it in so many words or because
    /// they cannot go round for ever. Dead letters never may.
    pub allows_records: bool,
}

/// The fields of the records that a sink will get, known when the step is planned.
#[derive(Clone, Debug, Default)]
pub struct Layout {
    /// The name of the child's output that they come from.
    pub output: String,
    /// The output's own fields, then those in `keep`.
    pub fields: Vec<Field>,
    /// How many of `fields` are the output's own.
    pub own: usize,
    /// The source's [`crate::SourceDescriptor::native`] fields.
    pub native: Vec<Field>,
}

impl Layout {
    /// Dead letters have one field, `message`. It holds a line of JSON, to be sent unchanged.
    pub fn of_dead_letters() -> Self {
        Self {
            output: "dead_letter".to_owned(),
            fields: vec![Field::new("message", FieldType::Binary)],
            own: 1,
            native: Vec::new(),
        }
    }

    /// The column of the field `name`.
    pub fn column(&self, name: &str) -> Option<usize> {
        self.fields.iter().position(|field| field.name == name)
    }

    /// The column of the field `name`, if it comes from `keep`.
    pub fn kept(&self, name: &str) -> Option<usize> {
        self.column(name).filter(|&index| index >= self.own)
    }

    /// The column of the field that the manifest names at `key`.
    pub fn require(&self, name: &str, key: &Key) -> Result<usize, Problem> {
        self.column(name).ok_or_else(|| {
            key.problem(format!("output `{}` has no field `{name}`", self.output))
                .fix(suggest(name, self.fields.iter().map(|field| &field.name)))
        })
    }
}
