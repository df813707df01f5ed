//! Keyed state: how it is stored, and what a child must run as rows come and time goes on.
//!
//! | Layer | Modules |
//! |---|---|
//! | Committed entries | `store`, in the form that `layout`, `encoding` and `metadata` give |
//! | Uncommitted entries | `shard` and `live` keep them in a `cache`, and `pending` gathers them for a commit |
//! | Event time and windows | `operator` and `due` turn rows and due entries into a `plan` of events |
//!
//! A plan changes nothing until its result is applied, so a run that fails leaves no trace. The
//! pipeline decides what is run and when it is committed.

pub mod admin;
mod byte_map;
mod cache;
mod changelog;
mod dedupe;
mod due;
mod due_queue;
mod encoding;
mod entry;
mod key;
pub mod layout;
mod live;
mod memory;
mod metadata;
pub mod offline;
mod operator;
mod pending;
mod plan;
mod position;
mod schedule;
mod shard;
mod store;
mod ticket;
mod time;
mod windows;

pub use byte_map::ByteMap;
pub use changelog::{OF_OTHER_SOURCE, commit_to_changelog, restore};
pub use dedupe::{Deduplicated, Deduplicator};
pub use entry::StateEntry;
pub use key::{decode_keys, encode_key};
pub use live::LiveState;
pub use memory::StateMemory;
pub use metadata::{ChildMetadata, EventTime, Metadata, StoredField};
pub use operator::{Operator, RowTime};
pub use pending::{PendingChanges, Write};
pub use plan::{Finished, Lane, Plan, Staged};
pub use position::{SourcePosition, StorePosition};
pub use schedule::Cause;
pub use shard::Shard;
pub use store::{DiskStore, Entry, MemoryStore, Store};
pub use ticket::{Ticket, TicketStatus};
pub use time::{BatchTime, Completed, Partition, Progress};
pub use windows::{Due, Windows};
