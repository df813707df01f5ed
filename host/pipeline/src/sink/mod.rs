//! Delivers a batch's output records, and works out the outcome of each of its messages.
//!
//! The `router` sends each output to its destinations. Each sink has a `task` that writes to it, or
//! that makes several `requests` at once, and a `delivery` waits for all of one batch's writes. With
//! exactly-once delivery the router writes nothing, and hands on each batch `staged` for a transaction.
//! `buffering` decides when a sink must store the writes that it has gathered.

mod buffering;
mod delivery;
mod error_policy;
mod refused;
mod requests;
mod router;
mod staged;
mod task;
mod task_set;

pub(crate) use buffering::Buffering;
pub(crate) use delivery::{Delivered, SinkGaveUp};
pub(crate) use error_policy::ErrorPolicy;
pub use router::RouteInfo;
pub(crate) use router::{Destination, Router};
pub(crate) use staged::{Origin, StagedBatch};
pub(crate) use task_set::SinkTasks;
