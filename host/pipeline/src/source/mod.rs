//! Reads the source within the step's limits, and cuts its messages into batches.

mod batcher;
mod budget;
mod rate_limiter;
mod task;
mod window;

pub use budget::MemoryBudget;
pub(crate) use task::{Batch, SourceTask};
