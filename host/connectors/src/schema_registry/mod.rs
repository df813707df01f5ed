//! Schema registries with Confluent's API.
//!
//! `client` makes the requests. `link` connects a `[decode]` to its registry, and a sink gets its
//! client from `common::encoding`.

mod client;
mod link;

pub(crate) use client::RegistryClient;
pub use link::LinkPlan;
