//! A member of a consumer group. `member.rs` declares `GroupMember`, and the files that make its
//! requests each add methods to it.

mod consistency;
mod member;
mod message;
mod offsets;
mod partitions;
mod position;
mod pull;
mod puller;
mod reader;
mod rebalance;
mod send_back;
mod subscription;
mod validation;

pub(super) use self::{
    member::GroupMember,
    message::{ReceivedMessage, decompress},
    position::QueueProgress,
    reader::GroupReader,
    subscription::{ALL_TAGS, Subscription, parse_tags},
};
