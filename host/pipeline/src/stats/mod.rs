//! What can be seen of a step from outside while it runs.

mod counters;
mod meter;
mod repeated;
mod stall;
mod state;

pub use counters::{LATENCY_BOUNDS, Stats, StatsSnapshot, TapSample, Totals};
pub use meter::Sample;
pub use stall::Stall;
pub(crate) use stall::StallDetector;
pub use state::{RestoreProgress, StateStats};
