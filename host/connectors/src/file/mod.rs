//! `type = "file"`: files, and standard input and output.

mod dead_letter;
mod file_io;
mod location;
mod sink;
mod source;

pub(crate) use sink::FileSinkConfig;
pub(crate) use source::FileSourceConfig;
