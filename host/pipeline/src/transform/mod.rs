//! Decodes batches and runs the children on them, several batches at a time.
//!
//! `stage` runs a batch through the `graph` of children. For each child, `retry` repeats the rows
//! that it asks to get again, and `invoke` calls it and finds the rows that crash it. A step
//! with state runs its graph through `stateful`.

mod active_graph;
mod concurrency;
mod graph;
mod invoke;
mod node;
mod record_id;
mod retry;
mod sizing;
mod stage;
mod state_config;
mod stateful;

pub use active_graph::ActiveGraph;
pub(crate) use graph::{StateOutput, TransformGraph};
pub(crate) use node::{Edge, Node};
pub(crate) use record_id::{MessageIdentity, RecordIds};
pub(crate) use stage::{TransformEvent, TransformStage, Transformed};
pub(crate) use state_config::{DedupeNode, KeyedNode, StateColumns, Stateful};
pub(crate) use stateful::NO_MESSAGE;
