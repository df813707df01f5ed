//! A member of a consumer group. `kafka/mod.rs` follows a message through these files.

mod assignments;
mod chunk;
mod commit;
mod context;
mod exactly_once;
mod offset_store;
mod partition;
mod poller;
mod reader;
mod rebalance;
mod selection;
mod session;
mod subscription;

pub(super) use self::{
    assignments::{Assignment, partition_name},
    chunk::ChunkBuilder,
    commit::CLOSING_REBALANCE_TIMEOUT,
    context::{GroupContext, KafkaConsumer},
    exactly_once::{Membership, OffsetHome},
    offset_store::{OffsetCommit, OffsetStore},
    partition::PartitionOffsets,
    poller::{JOIN_WARNING_INTERVAL, POLL_TIMEOUT, Poller},
    reader::{GroupReader, LEAVE_TIMEOUT},
    rebalance::validate_epochs,
    selection::TopicSelection,
    session::{ConsumerGroup, JOIN_TIMEOUT, ReaderLink, explain_denial},
    subscription::Subscription,
};
