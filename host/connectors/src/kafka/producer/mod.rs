//! Encodes a sink's records, and produces them.

mod queue;
mod record;
mod reports;
mod round;
mod transaction;
mod writer;

pub(super) use self::{
    record::RecordEncoder,
    reports::WANTS_OFFSET,
    transaction::{Commit, TransactionalProducer},
    writer::{ProducerSettings, TopicWriter},
};
