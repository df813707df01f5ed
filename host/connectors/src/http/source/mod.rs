//! The server whose requests are messages.
//!
//! The [`listener`] serves connections, and gives each request to the [`handler`]. That checks its
//! [`access`], its [`signature`] and the other [`rules`], reads its [`payload`], and puts it in the
//! [`queue`]. The [`reader`] hands its messages to the pipeline as [`fields`], and sends the [`answer`]
//! once all are settled.

mod access;
mod answer;
mod connect;
mod fields;
mod handler;
mod listener;
mod payload;
mod queue;
mod reader;
mod rules;
mod signature;

pub(super) use access::is_loopback;
pub(super) use connect::HttpSource;
pub(super) use fields::source_fields;
