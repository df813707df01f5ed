//! `type = "s3"`: the objects in a bucket of AWS, or of any server that speaks its protocol.
//!
//! [`connector`] turns the keys in [`config`] into a [`bucket`], whose requests [`signer`] signs.
//! What the manifest leaves out comes from the host, through [`crate::common::aws`].
//!
//! The [`source`] is polled. [`poller`] takes a [`listing`] of the [`selection`] and starts a
//! [`download`] of each new object, which [`object_reader`] or [`parquet`] splits into messages. A message is
//! acknowledged by recording its object or line in the [`position`]. On the way out, [`encode`]
//! turns records into an object, and [`sink`] uploads it.

mod bucket;
mod config;
mod connector;
mod dead_letter;
mod download;
mod encode;
mod error_response;
mod fields;
mod listing;
mod object_reader;
mod parquet;
mod poller;
mod position;
mod selection;
mod signer;
mod sink;
mod source;

pub(crate) use config::{S3SinkConfig, S3SourceConfig};
