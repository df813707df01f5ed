//! Swaps and shadows.

use std::{collections::BTreeSet, fs, thread};

use serde_json::{Value, json};
use weir_tests::{
    Signal, eventually,
    host::Host,
    mocks::web::WebServer,
    servers::{kafka::Kafka, rabbitmq::Rabbit},
    systems::{IN, OUT, System, Topics, step},
};

use super::{broker_keys, file_manifest, queue_manifest, relaying, two_tenants};
use crate::{bodies, lines, numbered, typed};

/// The probe, with a section that changes nothing but its digest.
fn probe_build(host: &Host, number: u8) -> Vec<u8> {
    let probe = fs::read(host.project.path("probe.wasm")).unwrap();
    [&probe[..], &[0, 3, 1, b'n', number]].concat()
}

/// Changes `acme/relay` in every way that there is: its component, parameters and batches, by
/// deploying and on disk. Each is waited for.
fn swap_often(host: &Host, manifest: &str, times: u8) {
    let (mut build, mut millis, mut size) = (0, 0, 100);
    for turn in 1..=times {
        match turn % 5 {
            0 => build = turn,
            1 | 3 => millis = 1 - millis,
            _ => size += 1,
        }
        let manifest = manifest.replace("[batch]", &format!("[batch]\nsize = {size}"))
            + &format!("log_rate = 0\nparameters = {{ does = 'sleep', millis = {millis} }}\n");
        let is_on_disk = turn % 7 == 0;
        let folder = if is_on_disk { "acme" } else { "sent" };
        if turn % 5 == 0 || !is_on_disk {
            host.project
                .write(&format!("{folder}/probe.wasm"), probe_build(host, build));
        }
        host.project
            .write(&format!("{folder}/relay.toml"), manifest);
        match is_on_disk {
            true if turn % 2 == 0 => host.running.signal(Signal::HUP),
            true => {}
            false => drop(host.command("deploy sent --tenant acme").exits(0)),
        }
        host.until("acme/relay", "swaps", turn);
    }
}

/// How many numbers `under_load` puts at a time.
pub(super) const ROUND: usize = 20;

/// Calls `put` with one range of numbers after another while `work` runs, and gives their count.
pub(super) fn under_load(
    put: impl Fn(std::ops::Range<usize>),
    work: impl FnOnce() + Send,
) -> usize {
    thread::scope(|scope| {
        let (working, mut count) = (scope.spawn(work), 0);
        while !working.is_finished() {
            put(count..count + ROUND);
            count += ROUND;
            thread::sleep(std::time::Duration::from_millis(50));
        }
        count
    })
}

#[test]
fn fifty_swaps_under_load_lose_and_duplicate_nothing() {
    let (host, client) = relaying("serve.swap", "");
    host.project.write("acme/probe.wasm", probe_build(&host, 0));
    host.until("acme/relay", "swaps", 1);
    let host = host.restart(Signal::TERM);
    host.until("acme/relay", "state", "running");
    let manifest = queue_manifest("serve.swap", "");
    let count = under_load(
        |range| client.fill("serve.swap", &bodies(range)),
        || swap_often(&host, &manifest, 50),
    );
    assert_eq!(host.until("acme/relay", "processed", count)["restarts"], 0);
    assert!(client.drain_texts("serve.swap.out") == numbered(0..count));
    let kept = host
        .project
        .path("state/tenants/acme/compiled")
        .read_dir()
        .unwrap()
        .count();
    assert!(kept <= 4, "the code of {kept} old versions is kept");
}

#[test]
fn swaps_of_a_kafka_step_lose_and_duplicate_nothing() {
    let topics = Topics::new(1);
    let manifest = format!(
        "name = 'relay'\n[batch]\nduration = '20ms'\n{}",
        step(&topics, "")
    );
    let project = two_tenants(&format!("connect = ['{}']", Kafka::shared().brokers));
    project.write(
        "acme/probe.wasm",
        [
            fs::read(project.path("probe.wasm")).unwrap(),
            vec![0, 3, 1, b'n', 0],
        ]
        .concat(),
    );
    let host = Host::start(project.with("acme/relay.toml", &manifest));
    host.until("acme/relay", "state", "running");
    let count = under_load(
        |range| topics.put(IN, &bodies(range)),
        || swap_often(&host, &manifest, 5),
    );
    host.until("acme/relay", "processed", count);
    assert!(topics.received(OUT) == bodies(0..count));
}

#[test]
fn a_file_is_not_read_again_for_a_swap() {
    let input = lines(&numbered(0..300));
    let slow = |size| {
        file_manifest(&format!(
            "parameters = {{ does = 'sleep', millis = 100 }}\n[batch]\nsize = {size}\nprefetch = {size}"
        ))
    };
    let host = Host::start(
        two_tenants("")
            .with("acme/in", &input)
            .with("acme/slow.toml", slow(1)),
    );
    eventually("it is under way", || {
        host.step("acme/slow")["processed"].as_u64() > Some(0)
    });
    host.project.write("slow.toml", slow(100));
    host.command("deploy slow.toml --tenant acme").exits(0);
    host.until("acme/slow", "state", "finished");
    assert_eq!(host.project.read("acme/out"), input);
}

#[test]
fn a_change_that_fails_its_check_leaves_the_old_version_running() {
    let (host, client) = relaying("serve.check", "");
    let (good, started) = (
        queue_manifest("serve.check", ""),
        host.step("acme/relay")["started_at"].take(),
    );
    for (bad, cause) in [
        (format!("{good}tmeout = '1s'"), "did you mean `timeout`?"),
        (
            format!("{good}parameters = {{ does = 'panic', in_init = true }}"),
            "the probe gave up",
        ),
        (
            good.replace("[batch]", "from = 'nothing'\n[batch]"),
            "there is no output `nothing`",
        ),
    ] {
        host.project.write("relay.toml", &bad);
        host.command("deploy relay.toml --tenant acme")
            .exits(2)
            .says(cause);
        assert_eq!(host.project.read("acme/relay.toml"), good);
        host.project.write("acme/relay.toml", &bad);
        assert_eq!(
            host.until("acme/relay", "problem", cause)["state"],
            "running"
        );
        host.project.write("acme/relay.toml", &good);
        host.running.signal(Signal::HUP);
        host.until("acme/relay", "problem", Value::Null);
    }
    host.project.write("acme/probe.wasm", "half a file");
    host.until("acme/relay", "problem", "is not a WebAssembly binary");
    client.fill("serve.check", &bodies(0..3));
    let status = host.until("acme/relay", "processed", 3);
    assert_eq!(
        (&status["started_at"], &status["swaps"]),
        (&started, &0.into())
    );

    fs::remove_file(host.project.path("acme/relay.toml")).unwrap();
    eventually("it is gone", || {
        client.counts("serve.check") == Some((0, 0))
    });
}

#[test]
fn a_temporary_queue_keeps_its_connection_or_refuses_the_change() {
    let manifest = |more| {
        queue_manifest("serve.volatile", more).replace(
            "queue = 'serve.volatile'",
            "exchange = { name = 'serve.volatile', type = 'fanout' }",
        )
    };
    let host = Host::start(two_tenants(&broker_keys()).with("acme/relay.toml", manifest("")));
    let started = host.until("acme/relay", "state", "running")["started_at"].take();
    host.project.write("relay.toml", manifest("timeout = '5s'"));
    host.command("deploy relay.toml --tenant acme").exits(0);
    host.project
        .write("relay.toml", manifest("[errors]\nattempts = 1"));
    host.command("deploy relay.toml --tenant acme")
        .exits(2)
        .says("pause the step first");
    assert_eq!(host.step("acme/relay")["started_at"], started);

    host.project.copy("relay.toml", "acme/relay.toml");
    host.until("acme/relay", "problem", "pause the step first");
    host.command("pause relay").exits(0);
    host.command("resume relay").exits(0);
    assert_eq!(host.step("acme/relay")["swaps"], 2);
}

#[test]
fn a_shadow_reports_where_it_differs_and_has_no_effect() {
    let (web, client, queue) = (
        WebServer::plain(),
        Rabbit::shared().client(),
        "serve.shadow",
    );
    client.declare(queue, Default::default());
    let grants = format!(
        "allow = {{ http = ['{}'], dirs = [{{ path = 'notes', write = true }}], env = {{ WORD = 'old' }} }}",
        web.origin()
    );
    let manifest = (typed(&[], &format!("{grants}\n[batch]\nduration = '20ms'")).read("step.toml"))
        .replace(
            "type = 'file'\npath = 'in'\nformat = 'jsonl'",
            &format!("type = 'amqp'\nuri = '${{URI}}'\nqueue = '{queue}'"),
        )
        .replace("path = '-'\nkeep = ['line_number']", "path = 'numbers'");
    let pointed = |line: &str| match line.trim().split_once(" = ") {
        Some((name, kind))
            if manifest
                .split_once("[fields]")
                .unwrap()
                .1
                .split('[')
                .next()
                .unwrap()
                .contains(line) =>
        {
            format!(
                "{name} = {{ pointer = '/{}', type = {kind} }}\n",
                name.trim_matches('\'')
            )
        }
        _ => format!("{line}\n"),
    };
    let manifest: String = manifest.lines().map(pointed).collect();
    let project = two_tenants(&format!("{}\nhttp = ['{}']", broker_keys(), web.origin()));
    project.copy("typed.wasm", "acme/typed.wasm");
    let host = Host::start(
        project
            .with("acme/notes/old", "")
            .with("acme/step.toml", &manifest),
    );
    host.until("acme/step", "state", "running");

    let orders = [
        json!({ "order": "fan" }),
        json!({ "order": "now" }),
        json!({ "order": "env", "full name": "WORD" }),
        json!({ "order": "fetch", "full name": web.origin() }),
        json!({ "order": "write", "full name": "notes/live" }),
    ];
    let orders = orders.map(|it| it.to_string());
    let shadow = |manifest: &str, flags: &str| {
        host.project.write("step.toml", manifest);
        host.command(&format!("deploy step.toml --tenant acme --shadow {flags}"))
    };
    shadow(&manifest, "--duration 100ms")
        .exits(1)
        .shows("no batch came");
    let rounds = under_load(
        |_| client.fill(queue, &orders),
        || {
            shadow(&manifest, "--batches 3 --duration 5m")
                .exits(0)
                .shows("no difference in 3 batches");
            let changed = manifest
                .replace("copies = 3", "copies = 2")
                .replace("'old'", "'new'");
            let done = shadow(&changed, "--batches 3 --duration 5m").exits(1);
            done.shows("output `rows`, field `full name`")
                .shows("live    \"old\"")
                .shows("shadow  \"new\"");
            let report: Value = shadow(&changed, "--batches 3 --duration 5m --json")
                .stdout
                .parse()
                .unwrap();
            let places: BTreeSet<_> = report["differences"]
                .as_array()
                .unwrap()
                .iter()
                .map(|it| it["place"].as_str().unwrap())
                .collect();
            assert_eq!(
                places,
                [
                    "output `rows`, field `full name`",
                    "output `side_numbers`, the number of records"
                ]
                .into()
            );
        },
    ) / ROUND;
    assert_eq!(
        host.until("acme/step", "processed", rounds * orders.len())["swaps"],
        0
    );
    assert_eq!(web.requests().len(), rounds);
    assert_eq!(
        host.project.read("acme/numbers").lines().count(),
        rounds * 3
    );
    assert_eq!(host.project.read("acme/step.toml"), manifest);
    assert!(!host.project.read("acme/rows").contains("new"));
}

#[test]
fn a_deployment_does_not_replace_another_steps_component() {
    let project = two_tenants("")
        .with("acme/in", "a\n")
        .with("acme/first.toml", file_manifest(""));
    let host = Host::start(project.with("sent/second.toml", file_manifest("")));
    host.until("acme/first", "state", "finished");
    host.project.write("sent/probe.wasm", probe_build(&host, 1));
    host.command("deploy sent --tenant acme")
        .exits(1)
        .says("would replace a file of step `first`");
    host.project.copy("probe.wasm", "sent/probe.wasm");
    host.command("deploy sent --tenant acme").exits(0);
}

#[test]
fn a_swap_outlasts_its_grace_for_messages_that_are_acknowledged_already() {
    let manifest = |size| {
        file_manifest(&format!(
            "parameters = {{ does = 'sleep', millis = 500 }}\n[stop]\ngrace = '3s'\n\
             [batch]\nsize = {size}\nconcurrency = 1\nack = 'received'"
        ))
    };
    let project = two_tenants("").with("acme/in", lines(&numbered(0..16)));
    let host = Host::start(
        project
            .with("acme/slow.toml", manifest(1))
            .with("slow.toml", manifest(2)),
    );
    host.until("acme/slow", "read", 16);
    host.command("deploy slow.toml --tenant acme").exits(0);
    assert_eq!(host.project.read("acme/out"), lines(&numbered(0..16)));
}
