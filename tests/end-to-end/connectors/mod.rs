//! Each connector against its server. `conformance` is the suite that all of them pass.

pub mod amqp;
mod conformance;
mod elasticsearch;
mod examples;
mod failover;
mod file;
mod http;
mod ibm_mq;
mod jms;
mod kafka;
mod logins;
mod rocketmq;
mod s3;
mod socket;
mod sql;
