//! `type = "file"`: lines, JSON Lines and CSV, in files or on standard input and output.
//!
//! To read, a thread (`reader`) takes bytes from a `regular_file` or a `pipe`, and splits them by
//! the source's `format`. Acknowledging a message changes nothing in the file. With a checkpoint,
//! `resume` stores the last settled line, and the next run skips up to it.
//!
//! To write, `sink` encodes each batch. It hands the bytes to `appender`, which syncs a regular
//! file and uses a `journal` to repair a torn write, or to `stream` for anything else. With
//! exactly-once delivery, `transactional` appends instead.

mod appender;
mod config;
mod connector;
mod dead_letter;
mod encoder;
mod fields;
mod file_io;
mod format;
mod journal;
mod location;
mod pipe;
mod reader;
mod regular_file;
mod resume;
mod sink;
mod source;
mod stream;
mod table;
mod transactional;

pub(crate) use config::{FileSinkConfig, FileSourceConfig};
