//! TLS, logins and ACLs, on the broker's own listeners.

use weir_tests::{
    PKCS12_PASSWORD, Project,
    servers::{
        PASSWORD, USER,
        kafka::{Kafka, LIMITED_USER, Listener, READING_USER, Resource, Right},
    },
    systems::{IN, OUT, System, Topics, step},
};

use super::{print, sink::produce};
use crate::{bodies, project};

pub(super) const PEM: &str =
    "tls = { ca = '${AT}/ca.pem', certificate = '${AT}/client.pem', key = '${AT}/client.key' }";

pub(super) fn filled_topics() -> Topics<'static> {
    let topics = Topics::on(Kafka::local(), 1);
    topics.put(IN, &bodies(0..5));
    topics
}

/// Points each Kafka connector of `manifest` at `listener`, and adds `keys` to it.
pub(super) fn via_listener(listener: Listener, keys: &str, manifest: &str) -> Project {
    let kafka = Kafka::local();
    let secured = format!("brokers = '{}'\n{keys}", kafka.brokers_at(listener));
    project(&manifest.replace(&format!("brokers = '{}'", kafka.brokers), &secured))
        .variable("AT", kafka.certificates().display())
        .variable("PASSWORD", PASSWORD)
        .variable("STORE_PASSWORD", PKCS12_PASSWORD)
}

pub(super) fn relay_one(topics: &Topics, listener: Listener, keys: &str) -> Project {
    via_listener(listener, keys, &step(topics, "[stop]\nmessages = 1"))
}

#[test]
fn tls_works_with_pem_and_with_pkcs12_and_refuses_an_untrusted_certificate() {
    let topics = filled_topics();
    let run = |keys: &str| relay_one(&topics, Listener::Tls, keys).run();
    run(&PEM.replace("ca.pem", "stranger.pem"))
        .exits(1)
        .says("check `tls`");
    run(PEM).exits(0);
    let stores = "tls = { ca = '${AT}/trust.p12', ca_password = '${STORE_PASSWORD}', \
                  pkcs12 = '${AT}/client.p12', password = '${STORE_PASSWORD}' }";
    run(stores).exits(0);
    assert_eq!(topics.received(OUT), bodies(0..2));
}

#[test]
fn each_sasl_mechanism_logs_in_and_a_wrong_password_is_named() {
    let topics = filled_topics();
    for (sasl, listener, tls) in [
        ("plain", Listener::Sasl, ""),
        ("scram-sha-256", Listener::Sasl, ""),
        ("SCRAM-SHA-512", Listener::SaslTls, PEM),
    ] {
        let login = |password: &str| {
            let keys =
                format!("{tls}\nsasl = '{sasl}'\nusername = '{USER}'\npassword = '{password}'");
            relay_one(&topics, listener, &keys).run()
        };
        login("wrong-secret")
            .exits(1)
            .says("the login was refused")
            .never_says("wrong-secret");
        login("${PASSWORD}").exits(0);
    }
    assert_eq!(topics.received(OUT), bodies(0..3));
}

fn as_user(user: &str, step: &Project) -> Project {
    let keys = format!("username = '{user}'\npassword = '${{PASSWORD}}'");
    via_listener(Listener::Sasl, &keys, &step.read("step.toml")).with("in", step.read("in"))
}

#[test]
fn a_source_names_each_permission_that_it_lacks_and_needs_no_others() {
    let topics = filled_topics();
    let (kafka, topic, group) = (topics.kafka, topics.name(IN), &topics.prefix);
    let run = || {
        as_user(
            READING_USER,
            &print(&topics.source(), "[stop]\nmessages = 1"),
        )
        .run()
    };
    let no_topic = format!("lacks the right Read on topic `{topic}`");
    run().exits(1).says(&no_topic);
    kafka.allow(READING_USER, Right::Describe, Resource::Topic, &topic);
    run()
        .exits(1)
        .says(&format!("lacks the right Read on group `{group}`"));
    kafka.allow(READING_USER, Right::Read, Resource::Group, group);
    run().exits(1).says(&no_topic);
    kafka.allow(READING_USER, Right::Read, Resource::Topic, &topic);
    run().exits(0).prints("<0>\n");
}

#[test]
fn a_new_group_that_starts_at_the_end_needs_no_further_permission() {
    let topics = filled_topics();
    let (kafka, group) = (topics.kafka, &topics.prefix);
    kafka.allow(READING_USER, Right::Read, Resource::Topic, &topics.name(IN));
    let step = print(
        &(topics.source() + "\nstart = 'latest'"),
        "[stop]\nidle = '1ms'",
    );
    let run = || as_user(READING_USER, &step).run();
    run()
        .exits(1)
        .says(&format!("lacks the right Read on group `{group}`"));
    kafka.allow(READING_USER, Right::Read, Resource::Group, group);
    run().exits(0);
    assert_eq!(topics.committed(), [5]);
}

#[test]
fn a_sink_that_may_not_write_fails_and_names_the_permission_and_the_topic() {
    let topics = Topics::on(Kafka::local(), 1);
    let topic = topics.name(OUT);
    (topics.kafka).allow(READING_USER, Right::Describe, Resource::Topic, &topic);
    let from_field = (topics.sink(OUT)).replace("topic = ", "topic = { field = 'message' }\n# ");
    for sink in [topics.sink(OUT), from_field] {
        let step = produce(&topic, &format!("{sink}\n[errors]\nthen = 'skip'"));
        let done = as_user(READING_USER, &step).run().exits(1);
        done.says(&format!("lacks the right Write on topic `{topic}`"));
    }
}

#[test]
fn a_topic_from_a_field_that_acls_deny_the_sink_fails_its_messages_alone() {
    let topics = Topics::on(Kafka::local(), 1);
    let [open, seen, hidden] = [OUT, IN, "hidden"].map(|it| topics.name(it));
    (topics.kafka).allow(LIMITED_USER, Right::Write, Resource::Topic, &open);
    (topics.kafka).allow(LIMITED_USER, Right::Describe, Resource::Topic, &seen);
    let sink = (topics.sink(OUT)).replace("topic = ", "topic = { field = 'message' }\n# ");
    let input = [&*open, &hidden, &seen, &seen, &open].join("\n");
    let step = produce(&input, &format!("{sink}\n[errors]\nthen = 'skip'"));
    let done = as_user(LIMITED_USER, &step).run().exits(0);
    done.says("emitted 2, filtered 0, failed 3")
        .says("line 2: its record cannot be sent: the login lacks the right Write");
    assert_eq!(topics.count(OUT), 2);
}
