//! Encodes a sink's records, and produces them.

mod queue;
mod record;
mod reports;
mod round;
mod settings;
mod transaction;
mod writer;

pub(super) use self::{
    record::{RecordEncoder, plan_body},
    reports::WANTS_OFFSET,
    settings::ProducerSettings,
    transaction::{Commit, TransactionalProducer},
    writer::TopicWriter,
};
