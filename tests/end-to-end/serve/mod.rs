//! `weir serve` and its clients.

mod access;
mod budgets;
mod changes;
mod confinement;
mod full_stalls;
mod keyed_changes;
mod landlock;
mod lifecycle;
mod logging;
mod no_child;
mod observing;
mod restarts;
mod state;

use weir_tests::{
    Project,
    host::Host,
    servers::rabbitmq::{AmqpClient, Rabbit},
};

use crate::project;

/// Tenants `acme`, with `keys`, and `other`.
fn two_tenants(keys: &str) -> Project {
    project("").with_tenants("", &[("acme", keys), ("other", "")])
}

/// From the file `in` through the probe to the file `out`. `more` extends `[child]`.
fn file_manifest(more: &str) -> String {
    format!(
        "[source]\ntype = 'file'\npath = 'in'\n[[downstream]]\ntype = 'file'\npath = 'out'\n\
         [child]\ncomponent = 'probe.wasm'\n{more}\n"
    )
}

/// From the queue `NAME` through the probe to the queue `NAME.out`. `more` extends `[child]`.
fn queue_manifest(name: &str, more: &str) -> String {
    format!(
        "name = 'relay'\n\
         [source]\ntype = 'amqp'\nuri = '${{URI}}'\nqueue = '{name}'\n\
         [[downstream]]\ntype = 'amqp'\nuri = '${{URI}}'\nqueue = '{name}.out'\n\
         [batch]\nduration = '20ms'\n\
         [child]\ncomponent = 'probe.wasm'\n{more}\n"
    )
}

/// The keys of a tenant that may use the shared broker.
fn broker_keys() -> String {
    let rabbit = Rabbit::shared();
    format!(
        "connect = ['127.0.0.1:{}']\nvariables = {{ URI = '{}' }}",
        rabbit.port,
        rabbit.uri()
    )
}

/// A host on which `acme/relay` runs, from the queue of this name.
fn relaying(queue: &str, more: &str) -> (Host, AmqpClient) {
    let client = Rabbit::shared().client();
    client.declare(queue, Default::default());
    let project = two_tenants(&broker_keys()).with("acme/relay.toml", queue_manifest(queue, more));
    let host = Host::start(project);
    host.until("acme/relay", "state", "running");
    (host, client)
}

/// `name` includes its labels.
#[track_caller]
pub fn metric(text: &str, name: &str) -> f64 {
    let value =
        (text.lines()).find_map(|it| it.strip_prefix(name)?.strip_prefix(' ')?.parse().ok());
    value.unwrap_or_else(|| panic!("no `{name}` in:\n{text}"))
}
