//! Keeps a step's state in a compacted topic, the changelog. Partition n of that topic is shard n.
//!
//! One connection (`connection.rs`) has four clients:
//!
//! | Client | In | Does |
//! |---|---|---|
//! | The member | `member.rs` | Joins the group. It subscribes to the changelog, so the group assigns shards, and it fetches nothing. |
//! | The fetcher | `fetcher.rs` | Reads the source partitions of restored shards, with the poller of `consumer/`. It commits nothing, and is the one that warns of outages. |
//! | The restorer | `restore.rs` | Reads the changelog. |
//! | The writer | `writer.rs` | Commits changes and offsets in one transaction. |
//!
//! `ownership.rs` holds what they share, and `format.rs` what is stored.
//!
//! With exactly-once delivery to Kafka, the writer's producer is that of the sinks. With such delivery to
//! anything else, the sinks keep the state and each shard's commit record. The topic then stays empty and
//! only divides the shards, there is no writer, and a commit only copies the offsets to the group.
//!
//! # Why a shard has one writer
//!
//! A transaction first stores all its records, and then sends its offsets with the member's id and
//! generation, which the group's coordinator refuses from a former owner. So any transaction that
//! can still commit was already in the log when the shard moved. The new owner waits until the log
//! has no open transaction up to that point, and shortens the wait by fencing the last writer.

mod admin;
mod connection;
mod fetcher;
mod format;
mod member;
mod ownership;
mod reader;
mod restore;
mod settings;
mod starts;
mod topic;
mod writer;

pub(super) use self::{
    admin::open_changelog,
    reader::StateReader,
    settings::{MAX_RECORD_BYTES, StatefulGroup, changelog_name},
};
