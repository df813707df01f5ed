//! `type = "http"` and `type = "reply"`: a server whose requests are messages, and a client that sends
//! records.
//!
//! [`connector`] makes each of the three from its keys in [`config`]. The [`source`] answers a request
//! when its messages are settled, with any records that a [`reply`] has left in [`replies`]. The
//! [`sink`] makes one request for each write. Replies and requests get their [`headers`] alike.

mod config;
mod connector;
mod headers;
mod replies;
mod reply;
mod sink;
mod source;

pub(crate) use config::{HttpSinkConfig, HttpSourceConfig, ReplyConfig};
