//! Whole steps on paused time, between a make-believe source, children and sinks.

mod failures;
mod fields;
mod flow;
mod routing;
mod stopping;
mod world;
