//! Encodes a sink's records, and produces them.

mod queue;
mod record;
mod round;
mod writer;

pub(super) use self::{
    record::RecordEncoder,
    writer::{ProducerSettings, TopicWriter},
};
