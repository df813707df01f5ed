//! Checks that a manifest's source, children and sinks fit together, and joins them into a step.

mod discovery;
mod factory;
mod graph_builder;
mod planner;
mod projection;
mod redrive;
mod state;

pub(crate) use discovery::Discovery;
pub use factory::StepFactory;
