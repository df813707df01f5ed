//! The Kafka source and sink.

mod conformance;
mod full_cluster;
mod group;
mod msk;
mod oauth;
mod offsets;
mod refusals;
mod security;
mod selection;
mod sink;
mod source;
mod start;
mod state;
mod state_refusals;

use weir_tests::{Project, host::Host, systems::Topics};

use crate::{PROBE, TO_STDOUT, project};

fn print(source: &str, more: &str) -> Project {
    project(&format!(
        "[source]\n{source}\n[child]\n{PROBE}\n[[downstream]]\n{TO_STDOUT}\n{more}"
    ))
}

/// Runs `manifest` as the step `acme/relay`.
fn serve(topics: &Topics, manifest: &str) -> Host {
    let brokers: Vec<&str> = topics.kafka.brokers.split(',').collect();
    let project = project("").with_tenants("", &[("acme", &format!("connect = {brokers:?}"))]);
    Host::start(project.with("acme/relay.toml", manifest))
}
