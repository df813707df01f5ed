//! Runs `weir` and other processes, waits for them, and disturbs their connections.

pub mod certificates;
mod daemon;
pub mod host;
mod http;
mod precompiled;
mod process;
mod project;
mod proxy;
mod unique;
mod wait;

pub use certificates::PKCS12_PASSWORD;
pub use daemon::Daemon;
pub(crate) use http::http_client;
pub use http::send_request;
pub use process::{Finished, Running};
pub use project::{Project, repository, source_files};
pub use proxy::{Proxy, ProxyOptions};
pub use rustix::process::Signal;
pub use unique::{free_port, fresh_identifier, fresh_name};
pub(crate) use wait::WAIT_LIMIT;
pub use wait::{block_on, eventually};
