//! The admin API, the page and the metrics. `routes.rs` lists every route.

mod access;
mod handlers;
mod listener;
mod login;
mod metrics;
mod openapi;
mod route;
mod router;
mod routes;
mod state;
mod upload;

pub(crate) use listener::{Listener, tls_acceptor};
pub use metrics::serve_metrics;
pub(crate) use router::router;
