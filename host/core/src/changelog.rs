//! What a source implements to keep a step's state beside its offsets, so that both move between
//! hosts together.
//!
//! State is a map from bytes to bytes, divided into shards. One host owns a shard at a time.
//!
//! 1. The reader returns [`SourceEvent::Assigned`](crate::SourceEvent::Assigned), and holds back
//!    the messages of those shards.
//! 2. The pipeline calls [`Changelog::restore`] for each, and then [`Changelog::resume`].
//! 3. As batches finish it calls the reader's `settle`, which commits nothing by itself, and from
//!    time to time [`Changelog::commit`].
//! 4. The reader returns [`SourceEvent::Releasing`](crate::SourceEvent::Releasing). The pipeline
//!    finishes and commits all that is in flight, and calls [`Changelog::release`].
//!
//! After any error the pipeline drops the reader and all uncommitted state. The next connection
//! starts at step 1, from the last commit.

use std::sync::Arc;

use async_trait::async_trait;
/// Cheap to clone, and inline when short.
pub use byteview::ByteView as Bytes;
use tokio::sync::mpsc;

use crate::ConnectorError;

pub type ShardId = u32;

/// One entry's new value. `None` deletes the entry.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Change {
    pub key: Bytes,
    pub value: Option<Bytes>,
}

/// Changes to distinct keys of one shard.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ShardChanges {
    pub shard: ShardId,
    pub changes: Vec<Change>,
}

/// How far a local copy of a shard has followed its changelog. Only the source can read it. It is
/// stored with that copy, so it needs a version of its own.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ChangelogPosition(pub Vec<u8>);

pub type CommitFuture =
    std::pin::Pin<Box<dyn Future<Output = Result<Committed, ConnectorError>> + Send>>;

/// The new position of each shard that a commit wrote to.
pub type Committed = Vec<(ShardId, ChangelogPosition)>;

/// The changelog of one connection.
#[async_trait]
pub trait Changelog: Send + Sync {
    /// Sends what the local copy at `cached` lacks of the shard's last commit. It first waits for
    /// any transaction of a former owner. The future may be dropped at any await.
    ///
    /// It fails for good if the source's offsets or partitions no longer match the state, and then
    /// says that `weir state reset` is needed.
    async fn restore(
        &self,
        shard: ShardId,
        cached: Option<ChangelogPosition>,
        parts: mpsc::Sender<Restored>,
    ) -> Result<(), ConnectorError>;

    /// Lets the reader return the messages of a restored shard.
    fn resume(&self, shard: ShardId);

    /// Commits `changes` atomically with the offsets that are settled when this is called, not when
    /// the future runs. It fails if a shard has another owner by then. One commit runs at a time.
    fn commit(&self, changes: Arc<Vec<ShardChanges>>) -> CommitFuture;

    /// Lets the shards of the last `Releasing` go to another host.
    fn release(&self);
}

/// One part of a restore.
#[derive(Debug)]
pub enum Restored {
    /// The local copy is of no use, and must be emptied first.
    Clear,
    Changes {
        /// In the changelog's order, so a key may repeat. There may be none.
        changes: Vec<Change>,
        /// The position after them.
        position: ChangelogPosition,
        /// About how many changes are still to come.
        remaining: u64,
    },
}

/// How a source keeps a step's state. See [`crate::Source::keep_state`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ChangelogInfo {
    /// Such as "topic `visits.weir-state`".
    pub description: String,
    /// Each partition is a shard. Otherwise there is only shard 0, and one host reads everything.
    pub is_partitioned: bool,
}

/// Why a changelog is opened without reading the source's messages.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ChangelogAccess {
    /// Only to restore. The step may be running.
    Read,
    /// To commit too, which leaves the offsets as they are. No host may be running the step.
    Write,
    /// Like `Write`, but a restore accepts offsets and partitions that no longer match, and the
    /// next commit records them as matching.
    Reset,
}

/// A changelog that was opened without reading messages.
pub struct OpenChangelog {
    pub changelog: Arc<dyn Changelog>,
    /// Every shard.
    pub shards: Vec<ShardId>,
}

/// A partition that a reader owns. Each has an event time of its own.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PartitionStatus {
    /// As in [`crate::Position::partition`]. State stores it, so it must never change.
    pub name: Arc<str>,
    pub shard: ShardId,
    /// The server has lately confirmed that it holds nothing that `read` has not returned.
    pub is_caught_up: bool,
}
