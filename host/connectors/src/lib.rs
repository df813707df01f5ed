//! Weir's sources and sinks, with one folder for each system.
//!
//! A connector declares its manifest keys, moves messages, and classifies its errors. Batching,
//! reconnecting, waiting for room and deciding what is acknowledged belong to the pipeline.
//! `docs/development.md` lists what a new connector needs.

// A build with only some of the connectors uses only some of `common`.
#![cfg_attr(
    not(feature = "default"),
    allow(dead_code, unused_imports, unused_macros)
)]

#[cfg(feature = "amqp")]
mod amqp;
mod common;
#[cfg(feature = "elasticsearch")]
mod elasticsearch;
#[cfg(feature = "file")]
mod file;
#[cfg(feature = "http")]
mod http;
#[cfg(feature = "ibm-mq")]
mod ibm_mq;
#[cfg(feature = "jms")]
mod jms;
#[cfg(feature = "kafka")]
mod kafka;
mod registry;
#[cfg(feature = "rocketmq")]
mod rocketmq;
#[cfg(feature = "s3")]
mod s3;
mod schema_registry;
#[cfg(feature = "socket")]
mod socket;
#[cfg(any(
    feature = "postgres",
    feature = "mssql",
    feature = "oracle",
    feature = "trino"
))]
mod sql;

pub use common::{BuildContext, reads_stdin, release_source, writes_files};
pub use registry::Connectors;
pub use schema_registry::LinkPlan;
