//! Runs a step's keyed state beside its source: who owns it, when time moves, and when it commits.
//!
//! The `driver` gives each batch a `turn`, in which `transform/stateful` changes the state. The
//! changes travel with the batch, and reach the `committer` only once it and all earlier batches are
//! delivered. So a commit holds the state of exactly the messages before its position.

mod committer;
mod driver;
mod partitions;
mod plan;
mod turn;

pub(crate) use driver::{StateDriver, StateEvent};
pub use plan::{StateHome, StatePlan};
pub(crate) use turn::{StateChanges, Turn};

/// How logs and errors name the step's state.
pub(crate) const STATE: &str = "the state";
