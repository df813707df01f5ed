//! Reads files.
//!
//! A thread (`reader`) takes bytes from a `regular_file` or a `pipe`, and splits them by the source's
//! `format`. Acknowledging a message changes nothing in the file. With a checkpoint, `resume` stores
//! the last settled line, and the next run skips up to it.

mod build;
mod config;
mod connector;
mod fields;
mod format;
mod pipe;
mod reader;
mod regular_file;
mod resume;
mod table;

pub(crate) use config::FileSourceConfig;
pub(super) use reader::ThreadReader;
