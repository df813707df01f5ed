//! Reads files.
//!
//! A `pipe` is read once, on a thread (`reader`), and split by the source's `format`.
//!
//! Regular files are polled, even a single one that is read once. The `position` has a cursor in each
//! file, which knows the file's `content` by a `fingerprint`. Each of the `rounds` makes a
//! `listing` of what the `pattern` names, finds by `matching` where each cursor's content is now, and
//! has the `tracker` add and drop cursors. A `pass` then reads each changed file from its cursor.

mod build;
mod config;
mod connector;
mod content;
mod digest;
mod failures;
mod fields;
mod files;
mod fingerprint;
mod format;
mod handles;
mod hashed;
mod listing;
mod matching;
mod outbox;
mod parquet;
mod pass;
mod pattern;
mod pipe;
mod poller;
mod position;
mod progress;
mod reader;
mod regular_file;
mod rotation;
mod rounds;
mod table;
mod tracker;
mod unsettled;
mod waits;
mod writers;

pub(crate) use config::FileSourceConfig;
pub(super) use reader::ThreadReader;
