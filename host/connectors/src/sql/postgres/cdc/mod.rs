//! `type = "postgres-cdc"`: a snapshot of tables, and then their changes from a logical replication slot.
//!
//! The stored position has a place in the log and, until the snapshot is complete, the key of the last
//! row read. The rows up to that key are delivered as they were at that place, and later rows are not
//! delivered at all. A snapshot lasts only as long as its connection, so `follower.rs` resumes thus:
//!
//! 1. It takes a new snapshot, which PostgreSQL ties to an exact place in the log.
//! 2. It delivers the changes up to that place, but only those to rows that were already read.
//! 3. It reads the remaining rows from the new snapshot, and then delivers every later change.
//!
//! The slot is confirmed only up to a position that is durable, so the step can always resume.

mod backlog;
mod change;
mod decoder;
mod fields;
mod follower;
mod literal;
mod lookup;
mod page;
mod pgoutput;
mod position;
mod publication;
mod reader;
mod restore;
mod shape;
mod slot;
mod snapshot;
mod source;
mod table;
mod wire;
