//! Apache Kafka on loopback, and a client for it.

mod acl;
mod cluster;
mod nodes;

pub use acl::{Resource, Right};
pub use cluster::Kafka;
pub(crate) use cluster::addresses;
pub use nodes::{LIMITED_USER, Listener, READING_USER, STATEFUL_USER};
