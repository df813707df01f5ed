//! The system behind each connector, as a [`System`], so that one test serves all connectors.

mod amqp;
mod elasticsearch;
mod file;
mod http;
mod ibm_mq;
mod jms;
mod kafka;
mod rocketmq;
mod s3;
mod socket;
mod sql;
mod system;

pub use amqp::Queues;
pub use elasticsearch::Indices;
pub use file::Files;
pub use http::HttpPeers;
pub use ibm_mq::{ExternalQueues, MockQueues};
pub use jms::{JmsQueues, RabbitJmsQueues, strip_amqp_encoding};
pub use kafka::Topics;
pub use rocketmq::RocketTopics;
pub use s3::Bucket;
pub use socket::SocketPeers;
pub use sql::{ExternalMssql, ExternalOracle, SourceDatabase, Table, Tables};
pub use system::{DEAD, IN, OUT, System, step};
