//! What a connector implements for `delivery = "exactly-once"`, where all sinks of a step share one
//! transaction with its state and its source's positions.
//!
//! 1. The pipeline connects the sinks, and then the source, which gets them in its
//!    [`ReadOptions`](crate::ReadOptions). Whoever reads a partition first calls
//!    [`Transactions::claim`] for its position.
//! 2. The pipeline calls [`Transactions::write`] with the records of some batches. If any record is
//!    refused, it leaves out what must not be delivered, and writes again.
//! 3. It calls [`Transactions::commit`] with the changes and positions of those batches.
//!
//! After any error it drops both connections, because the commit may or may not have happened. The
//! next ones start at step 1, from whatever was committed.

use std::{any::Any, collections::BTreeMap, sync::Arc};

use async_trait::async_trait;
use serde_json::Value as Json;
use tokio::sync::mpsc;

use crate::{
    ChangelogAccess, ChangelogPosition, Committed, ConnectorError, Restored, RowFailure,
    ShardChanges, ShardId, records::Records,
};

/// Where reading goes on, by the name of a partition. Users store both, so every release must read
/// those of earlier ones. Null is no position.
pub type Positions = BTreeMap<String, Json>;

/// All sinks of a step, in the manifest's order and with that of dead letters last.
pub enum TransactionalSinks {
    /// They are on the source's own server, and commit its offsets and its changelog.
    OfSource(Box<dyn TransactionalServer>),
    /// Their server stores the positions and the state.
    OfDatabase(Box<dyn TransactionalServer>),
    /// The step's embedded store holds the positions, the state, and where each file ends.
    Files(Box<dyn OutputFiles>),
}

#[async_trait]
pub trait TransactionalServer: Send + Sync {
    /// For logs and errors, such as "the database 127.0.0.1:5432/shop".
    fn description(&self) -> String;

    /// Makes one attempt to connect. `access` is `None` for a running step.
    async fn connect(
        &self,
        access: Option<ChangelogAccess>,
    ) -> Result<Arc<dyn Transactions>, ConnectorError>;
}

/// One connection to all sinks of a step. Dropping it rolls back its open transaction.
#[async_trait]
pub trait Transactions: Any + Send + Sync {
    /// Begins a transaction with the records of each sink, of which some may have no rows and then no
    /// columns. Unless the result is [`Written::All`], it is rolled back.
    async fn write(&self, records: Vec<Records>) -> Result<Written, ConnectorError>;

    /// Commits what was written, if anything, with `changes` and `positions`. It fails if another
    /// connection has claimed one of those partitions, or restored one of those shards, since this one.
    async fn commit(
        &self,
        changes: Arc<Vec<ShardChanges>>,
        positions: Positions,
    ) -> Result<Committed, ConnectorError>;

    /// Between transactions: finishes the rolled files that are due, or all if the step `is_ending`.
    async fn roll_files(&self, _is_ending: bool) -> Result<(), ConnectorError> {
        Ok(())
    }

    /// Takes partitions from whichever connection had them, and returns those that have a position.
    async fn claim(&self, _partitions: &[String]) -> Result<Positions, ConnectorError> {
        Ok(Positions::new())
    }

    /// As [`Changelog::restore`](crate::Changelog::restore), if the sinks' server stores the state.
    async fn restore(
        &self,
        _shard: ShardId,
        _cached: Option<ChangelogPosition>,
        _parts: mpsc::Sender<Restored>,
    ) -> Result<(), ConnectorError> {
        Ok(())
    }

    /// Drops the position of every partition.
    async fn forget_positions(&self) -> Result<(), ConnectorError> {
        Ok(())
    }
}

#[derive(Debug)]
pub enum Written {
    All,
    /// Nothing is written. Without any refusal, the same records are to be written again.
    RolledBack(Vec<SinkRefusal>),
}

impl From<Vec<SinkRefusal>> for Written {
    fn from(refusals: Vec<SinkRefusal>) -> Self {
        match refusals.is_empty() {
            true => Self::All,
            false => Self::RolledBack(refusals),
        }
    }
}

#[derive(Debug)]
pub struct SinkRefusal {
    pub sink: usize,
    pub failure: RowFailure,
    /// The record collides with another, as in a unique index, and might be accepted without that one.
    pub is_conflict: bool,
}

impl SinkRefusal {
    pub fn all(sink: usize, failures: Vec<RowFailure>) -> impl Iterator<Item = Self> {
        failures.into_iter().map(move |failure| Self {
            sink,
            failure,
            is_conflict: false,
        })
    }
}

/// Files that a step appends to. Each method blocks the thread. The pipeline stores the JSON that they
/// return before it calls the next.
pub trait OutputFiles: Send + Sync {
    /// Opens the files, and cuts off what was appended after the last commit. `stored` is the latest
    /// JSON, or null. It describes the files as they are then, and fails if another program has changed one.
    fn recover(&mut self, stored: &Json) -> Result<Json, ConnectorError>;

    /// Encodes the records of each file, and keeps them in place of any earlier ones.
    fn encode(&mut self, records: &[Records]) -> Result<Written, ConnectorError>;

    /// Describes the files and what is about to be appended, so that [`Self::recover`] can tell that
    /// from another program's bytes. `None` if there is nothing to append.
    fn prepare(&mut self) -> Result<Option<Json>, ConnectorError>;

    /// Appends and syncs what was prepared, and describes the files as they are then.
    fn append(&mut self) -> Result<Json, ConnectorError>;

    /// As [`Transactions::roll_files`]. All that was appended is committed, and the stored JSON stays valid.
    fn roll(&mut self, is_ending: bool) -> Result<(), ConnectorError>;
}
