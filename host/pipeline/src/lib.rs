//! Everything between a source and its sinks. It depends on no broker client and no compiler.
//!
//! The folders follow a message:
//!
//! 1. `plan` checks a manifest against its source, children and sinks, and makes a [`Step`].
//! 2. `source` reads messages and cuts them into batches.
//! 3. `transform` decodes each batch, adds the values from `lookup`, and runs the children on it.
//! 4. `sink` delivers the output records, and sends failed messages to `dead_letter`.
//! 5. `commit` acknowledges the finished messages, and saves the source's position. In a step with
//!    keyed state, `state` commits the two together. With exactly-once delivery, `transaction` writes
//!    the records and commits them with both.
//!
//! [`Step::run`] starts these stages, `dispatcher` passes batches between them, and `lifecycle` is
//! the state machine that they all follow.

mod commit;
mod dead_letter;
mod dispatcher;
mod failure;
mod lifecycle;
mod limits;
mod lookup;
mod plan;
mod reconnect;
mod sink;
mod source;
mod state;
mod stats;
mod step;
#[cfg(test)]
mod testing;
mod timeouts;
mod transaction;
mod transform;

pub use lifecycle::{SOURCE_ENDED, StepOutcome};
pub use limits::BatchLimits;
pub use lookup::{LookupBudget, LookupInfo, Lookups};
pub use plan::StepFactory;
pub use reconnect::{LOGIN_BACKOFF, MAX_LOGIN_BACKOFF, Restart};
pub use sink::RouteInfo;
pub use source::MemoryBudget;
pub use state::{StateHome, StatePlan};
pub use stats::{
    LATENCY_BOUNDS, RestoreProgress, Sample, Stall, StateStats, Stats, StatsSnapshot, TapSample,
    Totals,
};
pub use step::Step;
pub use transaction::{CommitPoint, TransactionPlan};
pub use transform::ActiveGraph;
