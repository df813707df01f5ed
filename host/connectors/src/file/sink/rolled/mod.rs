//! A series of files, by partition, size and age, each of which appears whole.
//!
//! Every write is appended to one hidden `spool` and synced, whatever its partitions are, and is then
//! delivered. A roll has `publish` turn the spool into files. `frames` is the spool's stored format. The
//! `sink` does this by itself, and an exactly-once step does it for a `committed` spool.

mod committed;
mod files;
mod frames;
mod overlap;
mod publish;
mod sink;
mod spool;

pub(super) use committed::{CommittedSpool, SpoolEnd};
pub(super) use files::RolledFiles;
pub(super) use sink::RolledSink;
