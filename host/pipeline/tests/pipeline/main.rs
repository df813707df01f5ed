//! Whole steps on paused time, between a make-believe source, children and sinks.

mod failures;
mod fields;
mod flow;
mod isolation;
mod obedient;
mod queue;
mod routing;
mod simulation;
mod stopping;
mod world;
