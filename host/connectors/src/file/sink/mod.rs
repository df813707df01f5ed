//! Writes files.
//!
//! `writer` encodes each batch. It hands the bytes to `appender`, which syncs a regular file and uses a
//! `journal` to repair a torn write, or to `stream` for anything else. With exactly-once delivery,
//! `transactional` appends to a `committed_file` instead.
//! A series of files, by partition, size and age, is `rolled`.

mod appender;
mod committed_file;
mod config;
mod connector;
mod encoder;
mod journal;
mod rolled;
mod stream;
mod transactional;
mod writer;

pub(super) use appender::Appender;
pub(crate) use config::FileSinkConfig;
