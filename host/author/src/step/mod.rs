//! Runs a whole step offline: the real pipeline and sandbox, between a source and sinks in memory.

mod connectors;
mod factory;
mod run;

pub use run::StepUnderTest;
pub(crate) use run::{GivenMessages, StepInput};
