//! Decodes batches and runs the children on them, several batches at a time.
//!
//! `stage` runs a batch through the `graph` of children. For each child, `retry` repeats the rows
//! that it asks to get again, and `invoke` calls it and finds the rows that crash it. `edge` adds
//! the kept fields to an output, and applies its `projection`. A step with state runs
//! its graph through `stateful`.

mod active_graph;
mod concurrency;
mod edge;
mod graph;
mod invoke;
mod node;
mod passthrough;
mod projection;
mod record_id;
mod retry;
mod sizing;
mod stage;
mod state_config;
mod stateful;

pub use active_graph::ActiveGraph;
pub(crate) use graph::{StateOutput, TransformGraph};
pub(crate) use node::{Edge, Node};
pub(crate) use passthrough::Passthrough;
pub(crate) use projection::EdgeProjection;
pub(crate) use record_id::{MessageIdentity, RecordIds};
pub(crate) use stage::{TransformEvent, TransformStage, Transformed};
pub(crate) use state_config::{DedupeNode, KeyedNode, StateColumns, Stateful};
pub(crate) use stateful::NO_MESSAGE;
