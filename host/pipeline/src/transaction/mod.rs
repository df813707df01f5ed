//! `delivery = "exactly-once"`: writes the records of finished batches in one transaction, and commits
//! that with their state and the source's positions.
//!
//! The router hands each batch to the `stage` as it is, and no sink has a task of its own. The stage
//! gathers batches, and has the `writer` write them until the sinks refuse nothing. The commit stage
//! then settles them, which yields their changes and positions, and the stage commits. Meanwhile the
//! next batches gather. Only then does the dispatcher learn that the batches are delivered.
//!
//! `weir_core::Transactions` says what the sinks do. For files, `store` does that with the embedded store.

mod changelog;
mod plan;
mod resume;
mod stage;
mod store;
mod writer;

pub(crate) use changelog::SinkChangelog;
pub use plan::{CommitPoint, TransactionPlan};
pub(crate) use stage::{TransactionEvent, TransactionStage};
pub(crate) use writer::BatchWriter;
