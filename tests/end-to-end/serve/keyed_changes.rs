//! Swaps and shadows of a keyed child.

use std::collections::BTreeSet;

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};
use weir_tests::{
    eventually,
    host::Host,
    servers::rabbitmq::{AmqpClient, Rabbit},
};

use super::{
    broker_keys,
    changes::{ROUND, under_load},
    queue_manifest, two_tenants,
};

/// `state` extends `[child.state]`.
fn manifest(queue: &str, parameters: &str, state: &str) -> String {
    let child = format!(
        "parameters = {{ {parameters} }}\n\
         [child.state]\nkey = 'user'\ntime = 'at'\nlateness = '0s'\nidle = '0s'\n{state}"
    );
    queue_manifest(queue, &child).replace("probe.wasm", "tally.wasm")
}

fn start(queue: &str, manifest: &str) -> (Host, AmqpClient) {
    let client = Rabbit::shared().client();
    client.declare(queue, Default::default());
    let project = two_tenants(&broker_keys()).with("acme/relay.toml", manifest);
    project.copy("tally.wasm", "acme/tally.wasm");
    let host = Host::start(project);
    host.until("acme/relay", "state", "running");
    (host, client)
}

fn click(second: usize) -> [String; 1] {
    let at = Timestamp::UNIX_EPOCH + SignedDuration::from_secs(second as i64);
    [json!({ "user": "a", "at": at.to_string() }).to_string()]
}

/// Waits for this many totals, and returns the count in each.
fn counts(client: &AmqpClient, queue: &str, totals: usize) -> Vec<i64> {
    let mut texts = Vec::new();
    eventually("the totals have come", || {
        texts.extend(client.drain_texts(&format!("{queue}.out")));
        texts.len() >= totals
    });
    let count = |text: &String| text.parse::<Value>().unwrap()["count"].as_i64().unwrap();
    texts.iter().map(count).collect()
}

#[test]
fn a_window_keeps_its_count_through_a_swap_and_through_a_restart_for_a_new_field() {
    let queue = "serve.keyed.swap";
    let version = |parameters| manifest(queue, parameters, "window = { size = '1m' }");
    let (host, client) = start(queue, &version(""));
    let send = |second| {
        client.fill(queue, &click(second));
        host.until("acme/relay", "processed", second)["started_at"].take()
    };
    let deploy = |parameters| {
        host.project.write("relay.toml", version(parameters));
        host.command("deploy relay.toml --tenant acme").exits(0);
    };
    let started = send(1);
    deploy("bonus = 10");
    assert_eq!(send(2), started);
    deploy("extra = 'offset'");
    assert_ne!(send(3), started);
    client.fill(queue, &click(60));
    // The three rows, and the new field's default.
    assert_eq!(counts(&client, queue, 1), [1 + 11 + 1 + 100]);
}

#[test]
fn a_shadow_compares_records_state_and_timers_and_leaves_the_live_state_alone() {
    let queue = "serve.keyed.shadow";
    let version = |parameters| manifest(queue, parameters, "");
    let (host, client) = start(queue, &version("timer = 5"));
    let shadow = |manifest: &str| {
        host.project.write("relay.toml", manifest);
        host.command("deploy relay.toml --tenant acme --shadow --batches 3 --duration 5m --json")
    };
    let differences = |parameters| {
        let report: Value = shadow(&version(parameters)).stdout.parse().unwrap();
        assert_eq!(report["batches"], 3);
        report["differences"].as_array().unwrap().clone()
    };
    let places = |parameters| {
        let place = |it: &Value| it["place"].as_str().unwrap().to_owned();
        BTreeSet::from_iter(differences(parameters).iter().map(place))
    };
    // Each row comes after the timer of the one before, which then emits a total of 1.
    let put = |range: std::ops::Range<usize>| client.fill(queue, &click(range.start));
    let rows = under_load(put, || {
        assert!(places("timer = 5").is_empty());
        assert!(places("timer = 5, bonus = 1").contains("state, field `count`"));
        assert!(places("timer = 5, does = 'stop'").contains("stopping the step"));
        assert!(places("timer = 5, does = 'abort'").contains("the whole batch"));
        assert!(places("timer = 6").contains("the timer"));
        let added = places("timer = 5, extra = 'offset'");
        let expected = ["output `totals`, field `count`", "state, field `offset`"];
        assert!(added.iter().eq(expected), "{added:?}");
        let [refusal] = &differences("timer = 5, does = 'refuse'")[..] else {
            panic!("a refused call has nothing else to compare")
        };
        assert_eq!(refusal["shadow"], "refused it: it was told to");
        assert!(refusal["input"].to_string().contains("user"), "{refusal}");
    }) / ROUND;
    shadow(&version("")).exits(1).says("no longer has timers");
    shadow(&queue_manifest(queue, "")).says("only one of the live child `tally` and its shadow");
    assert_eq!(counts(&client, queue, rows - 1), vec![1; rows - 1]);
    assert_eq!(host.step("acme/relay")["swaps"], 0);
}
