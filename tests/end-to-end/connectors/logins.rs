//! Every connector waits minutes before retrying a refused login, because servers lock accounts.

use jiff::{SignedDuration, Timestamp};
use weir_tests::{
    host::Host,
    mocks::ibm_mq,
    servers::{
        PASSWORD, USER,
        activemq::ActiveMq,
        kafka::{Kafka, Listener},
        minio, postgres,
        rabbitmq::Rabbit,
        rocketmq::SECRET_KEY,
    },
    systems::{
        Bucket, JmsQueues, MockQueues, Queues, RabbitJmsQueues, RocketTopics, System, Tables,
    },
};

use crate::{PROBE, project};

/// Replaces `secret` in `system`'s source with a wrong value, and asserts the long backoff.
fn assert_refused(system: &dyn System, secret: &str, more_ports: &[u16]) {
    let proxied = system.proxies().unwrap()[0].ports.iter().chain(more_ports);
    let addresses = proxied.map(|it| format!("127.0.0.1:{it}")).collect();
    let source = system.source().replace(secret, "wrong");
    assert_backoff(&source, addresses, system.variables());
}

/// `source` holds the keys of a source with a wrong password for the broker at `port`.
pub fn backs_off(source: &str, port: u16) {
    assert_backoff(source, vec![format!("127.0.0.1:{port}")], Vec::new());
}

fn assert_backoff(source: &str, addresses: Vec<String>, variables: Vec<(String, String)>) {
    let manifest =
        format!("[child]\n{PROBE}\n[[downstream]]\ntype = 'discard'\n[source]\n{source}");
    let tenants = project("")
        .variables(variables)
        .with_tenants("", &[("acme", &format!("connect = {addresses:?}"))]);
    let host = Host::start(tenants.with("acme/relay.toml", manifest));
    let status = host.until("acme/relay", "state", "failed");
    let time = |key: &str| status[key].as_str().unwrap().parse::<Timestamp>().unwrap();
    let wait = time("restart_at").duration_since(time("ended_at"));
    assert!(wait >= SignedDuration::from_mins(2), "{status}");
    let left = time("restart_at").duration_since(Timestamp::now());
    assert!(left > SignedDuration::from_secs(90), "{status}");
}

#[test]
fn rabbitmq() {
    assert_refused(&Queues::new(Rabbit::shared()), PASSWORD, &[]);
}

#[test]
fn jms_over_amqp() {
    assert_refused(
        &RabbitJmsQueues(Queues::new(Rabbit::shared())),
        PASSWORD,
        &[],
    );
}

#[test]
fn jms_over_stomp() {
    assert_refused(&JmsQueues::new(ActiveMq::shared(), "stomp"), PASSWORD, &[]);
}

#[test]
fn kafka() {
    let brokers = Kafka::local().brokers_at(Listener::Sasl);
    let source = format!(
        "type = 'kafka'\nbrokers = '{brokers}'\ntopics = ['any']\n\
         sasl = 'plain'\nusername = '{USER}'\npassword = 'wrong'"
    );
    assert_backoff(&source, vec![brokers], Vec::new());
}

#[test]
fn rocketmq() {
    let rocket = RocketTopics::mock(1);
    assert_refused(&rocket, SECRET_KEY, &[rocket.name_server_proxies[0].port]);
}

#[test]
fn ibm_mq() {
    assert_refused(&MockQueues::behind_proxies(), ibm_mq::PASSWORD, &[]);
}

#[test]
fn postgres() {
    assert_refused(&Tables::default(), postgres::PASSWORD, &[]);
    assert_refused(&Tables::with_changes(), postgres::PASSWORD, &[]);
}

#[test]
fn s3() {
    assert_refused(&Bucket::default(), minio::SECRET, &[]);
}
