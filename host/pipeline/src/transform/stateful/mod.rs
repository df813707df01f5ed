//! Runs the children of a step that keeps state.
//!
//! A batch runs in spans of consecutive messages, at first as one. An `attempt` runs a span through
//! every child, and its changes are applied only if no failed message has touched the state. Otherwise
//! `rows` tries shorter spans until the failure stands alone. So the result is that of running each
//! message by itself. Afterwards `due` closes windows and fires timers.

mod attempt;
mod call;
mod due;
mod lanes;
mod redrive;
mod rows;
mod run;

pub(crate) use run::{NO_MESSAGE, process};
