//! Makes finished work final: acknowledges messages, and saves the source's position.
//!
//! The stage is not a task of its own: the source task calls it. It settles messages with their
//! source, which then does whatever its server needs, such as committing a Kafka offset.

mod checkpoint;
mod stage;
mod tracker;

pub(crate) use checkpoint::save_periodically;
pub(crate) use stage::{CommitEvent, CommitStage};
pub(crate) use tracker::{DispositionRun, Receipt, Settlement};
