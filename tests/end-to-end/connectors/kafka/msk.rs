//! Amazon MSK's IAM login, against a mock of that login in front of the broker.

use std::sync::{Arc, Mutex};

use jiff::{SignedDuration, Timestamp};
use serde_json::json;
use weir_tests::{
    Project, Signal,
    mocks::{
        scripted::{Reply, ScriptedServer},
        token_gate::{Login, TokenGate, msk_url},
    },
    servers::kafka::Kafka,
    systems::{IN, OUT, System, Topics, step},
};

use super::{
    print,
    security::{PEM, filled_topics},
};
use crate::{
    bodies,
    connectors::{
        examples::{converts, example, reading},
        s3::access::start_with,
    },
    project,
};

fn access_key(login: &Login) -> String {
    let url = msk_url(login);
    let credential = url.split_once("X-Amz-Credential=").unwrap().1;
    credential.split_once("%2F").unwrap().0.to_owned()
}

/// Like MSK, it refuses a connection's new login if that is of another principal.
fn msk() -> TokenGate {
    TokenGate::start(|logins| match access_key(logins.last().unwrap()) {
        key if key == "stranger" => Err("Access denied"),
        key if key != access_key(&logins[0]) => {
            Err("Cannot change principals during re-authentication")
        }
        _ => Ok(()),
    })
}

/// Points each Kafka connector of `manifest` at `gate`, and adds `keys` to it.
fn via(gate: &TokenGate, keys: &str, manifest: &str) -> Project {
    let kafka = Kafka::local();
    let secured = format!("{}'\n{PEM}\n{keys}", gate.brokers);
    project(&manifest.replace(&format!("{}'", kafka.brokers), &secured))
        .variable("AT", kafka.certificates().display())
}

#[test]
fn the_example_signs_with_the_machines_credentials_and_region() {
    let (topics, gate) = (Topics::on(Kafka::local(), 1), msk());
    topics.kafka.fill(&topics.name(IN), &[reading(1)]);
    let step = example("kafka-msk")
        .variable("AT", topics.kafka.certificates().display())
        .variable("KAFKA_BROKERS", &gate.brokers)
        .variable("TOPIC", topics.name(IN));
    let variables = "AWS_REGION=eu-west-1 AWS_ACCESS_KEY_ID=machine AWS_SECRET_ACCESS_KEY=hunter2";
    // With no `tls` it still speaks TLS, and the system does not trust the mock.
    let untrusted = start_with(&step, variables, "run step.toml").finish();
    untrusted.exits(1).says("check `tls`");
    step.edit(
        "step.toml",
        "sasl =",
        &format!("group = '{}'\n{PEM}\nsasl =", topics.prefix),
    );
    converts(start_with(&step, variables, "run step.toml"), 1);
    let url = msk_url(&gate.logins()[0]);
    assert!(
        url.starts_with("https://kafka.eu-west-1.amazonaws.com/?"),
        "{url}"
    );
    assert!(
        url.contains("=machine%2F") && !url.contains("hunter2"),
        "{url}"
    );
}

#[test]
fn keys_in_the_manifest_sign_and_a_refusal_names_the_policy() {
    let (topics, gate) = (filled_topics(), msk());
    let run = |key: &str| {
        let keys = format!(
            "aws = {{ region = 'eu-north-1', access_key_id = '{key}', \
             secret_access_key = 'hunter2', session_token = 'session' }}"
        );
        via(&gate, &keys, &step(&topics, "[stop]\nmessages = 5")).run()
    };
    run("stranger")
        .exits(1)
        .says("the login was refused")
        .says("Access denied")
        .says("`kafka-cluster:Connect`")
        .never_says("hunter2");
    run("own").exits(0);
    assert_eq!(topics.received(OUT), bodies(0..5));
    assert!(msk_url(&gate.logins()[0]).contains("&X-Amz-Security-Token=session&"));
}

#[test]
fn a_role_whose_credentials_expire_and_change_principal_loses_nothing() {
    let (topics, gate) = (Topics::on(Kafka::local(), 1), msk());
    let session = Arc::new(Mutex::new("first"));
    let current = session.clone();
    let role = ScriptedServer::start(move |_| {
        let expiration = (Timestamp::now() + SignedDuration::from_secs(8)).to_string();
        let key = *current.lock().unwrap();
        let credentials = json!({ "AccessKeyId": key, "SecretAccessKey": "s", "Token": "t", "Expiration": expiration });
        Reply::new(200, credentials)
    });
    let manifest = step(&topics, "[batch]\nduration = '20ms'");
    let step = via(&gate, "aws.region = 'eu-north-1'", &manifest);
    let variables = format!("AWS_CONTAINER_CREDENTIALS_FULL_URI={}", role.url());
    let mut weir = start_with(&step, &variables, "run step.toml");
    topics.put(IN, &bodies(0..1));
    weir.until("one is committed", |_| topics.committed() == [1]);
    *session.lock().unwrap() = "second";
    weir.until_logged("Cannot change principals");
    topics.put(IN, &bodies(1..3));
    weir.until("all are committed", |_| topics.committed() == [3]);
    weir.end_with(Signal::TERM)
        .exits(0)
        .never_says("was refused");
    let mut received = topics.received(OUT);
    received.sort();
    received.dedup();
    assert_eq!(received, bodies(0..3));
}

#[test]
fn a_missing_region_or_half_a_key_is_refused() {
    for (keys, cause) in [
        ("sasl = 'aws-msk-iam'", "set `aws.region`"),
        ("aws.region = 'a/b'", "set `aws.region`"),
        (
            "aws = { region = 'r', access_key_id = 'a' }",
            "set both `access_key_id`",
        ),
    ] {
        let source = format!("type = 'kafka'\nbrokers = 'b'\ntopics = 't'\n{keys}");
        let done = start_with(&print(&source, ""), "", "check step.toml").finish();
        done.exits(2).says(cause);
    }
}
