//! The types and traits that every other part of the host shares.
//!
//! A connector implements [`Source`] and [`Sink`], the sandbox implements [`Child`], and the
//! pipeline moves [`records::Records`] between them. Nothing here decides policy.

mod backoff;
mod changelog;
mod checkpoint;
mod child;
mod descriptor;
mod error;
mod folder;
mod gaps;
mod keyed;
mod messages;
mod position;
pub mod records;
mod sink;
mod source;
mod sync;
mod table;
mod time;
mod transaction;

pub use backoff::{STALL_AFTER, exponential_backoff};
pub use changelog::{
    Bytes, Change, Changelog, ChangelogAccess, ChangelogInfo, ChangelogPosition, CommitFuture,
    Committed, OpenChangelog, PartitionStatus, Restored, ShardChanges, ShardId,
};
pub use checkpoint::Checkpoint;
pub use child::{CallKind, Child, ChildFailure, Emitted, Outcome, Output, Refusal};
pub use descriptor::{Identity, OtherNames, SourceDescriptor};
pub use error::{ConnectorError, RowFailure};
pub use folder::{Dir, Folder, Metadata, MetadataExt, OpenOptions};
pub use gaps::GapReporter;
pub use keyed::{
    EventKind, KeyedCall, KeyedChild, KeyedEvent, KeyedFailure, KeyedOutcome, KeyedSetup,
    StateDeclaration, States, WindowKind,
};
pub use messages::{Messages, Position};
pub use position::{PositionSnapshot, PositionStore, StoredPosition};
pub use sink::{
    Backpressure, Deferred, Layout, Requests, Sink, SinkWriter, SourceOverlap, WriteOutcome,
};
pub use source::{
    Closed, DiscoveryError, Disposition, FailedMessage, Fate, ReadOptions, Source, SourceBacklog,
    SourceEvent, SourceReader,
};
pub use sync::{THREAD_KEEP_ALIVE, blocking, lock};
pub use table::{Compaction, TableEvent, TableInfo, TableReader, TableSource};
pub use time::{EPOCH, time_zone};
pub use transaction::{
    OutputFiles, Positions, SinkRefusal, TransactionalServer, TransactionalSinks, Transactions,
    Written,
};
