//! The client that sends records.
//!
//! The pipeline decides how many writes run at once, and when one is repeated. For each, the [`writer`]
//! has a [`request`] made, with its [`url`], and sends it to the [`service`] with the [`login`].

mod login;
mod request;
mod service;
mod url;
mod writer;

pub(super) use service::plan_server;
pub(super) use writer::HttpSink;
