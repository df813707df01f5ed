//! Imitations of servers that cannot be installed, or cannot be made to fail on demand.

pub mod ibm_mq;
pub mod issuer;
pub mod mssql;
pub mod rocketmq;
pub mod schema_registry;
pub mod scripted;
pub mod service;
pub mod token_gate;
pub mod web;
