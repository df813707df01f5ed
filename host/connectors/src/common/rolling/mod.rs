//! What the file sink and the S3 sink share to write a series of files.
//!
//! A [`PathTemplate`] gives each record its partition, which is how its file's path starts. A
//! [`ChunkEncoder`] turns each write into chunks, each the bytes of some records of one partition. The
//! sink keeps those, on disk or in memory, and [`Partitions`] sorts them into files. When the sink
//! rolls, a [`Container`] joins the chunks of each file. So only one file is ever being written,
//! however many partitions there are.

mod chunks;
mod config;
mod escape;
mod format;
mod partitions;
mod rows;
mod template;

pub(crate) use chunks::{Chunk, ChunkEncoder};
pub(crate) use config::{
    Roll, RollLimits, RollRange, Scale, refuse_for_dead_letters, refuse_scale,
};
pub(crate) use escape::partition_values;
#[cfg(feature = "file")]
pub(crate) use format::Container;
pub(crate) use format::Format;
use jiff::Timestamp;
pub(crate) use partitions::Partitions;
pub(crate) use template::{PathTemplate, has_placeholder};

/// Starts a file's name, so that names sort by time.
pub(crate) fn sortable_time(time: Timestamp) -> String {
    time.strftime("%Y%m%dT%H%M%S%.6fZ").to_string()
}

/// The random part prevents collisions between hosts and sinks that share a folder.
pub(crate) fn unique_name(time: Timestamp) -> String {
    format!("{}-{:016x}", sortable_time(time), fastrand::u64(..))
}
