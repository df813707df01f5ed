//! Whole steps on paused time, between a fake source, children and sinks.

mod backpressure;
mod child;
mod connectors;
mod decoding;
mod descriptors;
mod failures;
mod fields;
mod flow;
mod harness;
mod isolation;
mod keyed;
mod outages;
mod rate;
mod registry;
mod routing;
mod simulation;
mod splitting;
mod stopping;
