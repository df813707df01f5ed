//! What several connectors share.
//!
//! | To | Use |
//! |---|---|
//! | make a source or a sink from manifest keys | [`SourceConfig`], [`SinkConfig`] (`connector.rs`) |
//! | learn the step's name, its folder, or whether it is a tenant's | [`BuildContext`] (`context.rs`) |
//! | read the keys of another section of the manifest | [`source_keys`], [`sink_keys`] (`registered.rs`) |
//! | declare keys that the source and the sink both have | [`keys`] |
//! | connect to a `url` or an address, over TCP or TLS | [`net`] |
//! | try several addresses of one broker | [`failover`] |
//! | call an HTTP server | [`http`] |
//! | get OAuth 2 tokens, or AWS credentials | [`oauth`], [`aws`] |
//! | check an address that a client library connects to | [`confine`] |
//! | give TLS settings to a client library or a listener | [`tls`] |
//! | run a task for as long as a connection lasts | [`spawn`] (`task.rs`) |
//! | pass messages from such a task to the reader | [`inbox`] |
//! | turn received messages into columns | [`message`] |
//! | read or write gzip and zstd | [`compression`] |
//! | poll a table, a bucket or an index, and store the position | [`poll`] |
//! | drain a subscription whose messages are lost when it ends | [`volatile`] |
//! | take a sink's setting or headers from a constant or a field | [`setting`] |
//! | write a body in its `format`, with a `schema` or a `registry` | [`encoding`] |
//! | write files or objects by partition, size and age | [`rolling`] |
//! | tell a broker's metadata from data, or refuse a record | [`outgoing`] |
//! | redrive from a table, a bucket or an index | [`dead_letter_store`] |
//! | redrive from a queue that cannot say how many it holds | [`until_quiet`] |
//! | convert the bodies of dead letters again in a redrive | [`restore`] |
//! | read or write a broker's decimals or XML | [`decimal`], [`xml`] |

#[cfg(any(feature = "kafka", feature = "s3"))]
pub(crate) mod aws;
#[cfg(any(feature = "file", feature = "s3"))]
pub(crate) mod compression;
pub(crate) mod confine;
mod connector;
mod context;
#[cfg(any(feature = "elasticsearch", feature = "postgres", feature = "s3"))]
pub(crate) mod dead_letter_store;
pub(crate) mod decimal;
pub(crate) mod encoding;
pub(crate) mod failover;
pub(crate) mod http;
pub(crate) mod inbox;
pub(crate) mod keys;
pub(crate) mod message;
pub(crate) mod net;
pub(crate) mod oauth;
pub(crate) mod outgoing;
pub(crate) mod poll;
mod registered;
pub(crate) mod restore;
#[cfg(any(feature = "file", feature = "s3"))]
pub(crate) mod rolling;
pub(crate) mod setting;
mod task;
pub(crate) mod tls;
pub(crate) mod until_quiet;
pub(crate) mod volatile;
pub(crate) mod xml;

#[cfg(any(feature = "kafka", feature = "postgres"))]
pub(crate) use connector::own_sinks;
pub(crate) use connector::{Release, SinkConfig, SourceConfig};
pub use context::BuildContext;
pub(crate) use registered::{Registered, sink_keys, source_keys};
pub use registered::{reads_stdin, release_source, writes_files};
pub(crate) use task::spawn;
