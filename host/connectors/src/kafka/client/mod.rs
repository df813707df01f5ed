//! What the consumer and the producer share: librdkafka's settings, errors and raw calls.

pub(super) mod cluster;
mod confine;
pub(super) mod errors;
pub(super) mod fetch_queue;
pub(super) mod fetched;
pub(super) mod ffi;
mod pem;
pub(super) mod threads;
pub(super) mod topic;
