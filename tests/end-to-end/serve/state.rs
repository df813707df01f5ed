//! A tenant's keyed state: its API, its status and its budgets.

use serde_json::json;
use weir_tests::{
    Project, eventually,
    host::{ADMIN_TOKEN, Host},
    send_request,
    servers::rabbitmq::Rabbit,
    systems::{IN, System, Topics, step},
};

use super::{broker_keys, file_manifest, metric, queue_manifest, two_tenants};
use crate::bodies;

const STEP: &str = "/v1/tenants/acme/steps/step";
const DEDUPE: &str = "[dedupe]\nkey = 'message'\nwithin = '1h'";

fn click(id: u32, user: &str, time: &str) -> String {
    json!({ "id": id, "user": user, "at": format!("2025-01-31T{time}Z") }).to_string()
}

/// The step `acme/step` drops duplicates among `lines` different lines.
fn deduplicating(keys: &str, lines: usize) -> Project {
    let input = String::from_iter((0..lines).map(|it| format!("{it:0>200}\n")));
    let manifest = file_manifest(DEDUPE).replace("'file'\npath = 'out'", "'discard'");
    (two_tenants(keys).with("acme/in", input)).with("acme/step.toml", manifest)
}

#[test]
fn a_running_steps_state_is_shown_and_is_changed_only_once_the_step_is_paused() {
    let (queue, client) = ("serve.state", Rabbit::shared().client());
    client.declare(queue, Default::default());
    let keys = "[child.state]\nkey = 'user'\ntime = 'at'\nlate = 'skip'\nidle = '0s'\n\
                window = { size = '1m' }\n[dedupe]\nkey = 'id'\nwithin = '1h'";
    let manifest = queue_manifest(queue, keys).replace("probe.wasm", "visits.wasm");
    let project = two_tenants(&broker_keys()).with("acme/relay.toml", &manifest);
    project.copy("visits.wasm", "acme/visits.wasm");
    let host = Host::start(project);
    let on_time = click(1, "ada", "12:00:35");
    client.fill(queue, &[&on_time, &on_time, &click(2, "ada", "11:00:00")]);
    eventually("the window is committed", || {
        (host.command("state get relay ada").stdout).contains(r#""state":{"clicks":1}"#)
    });

    let status = host.until("acme/relay", "processed", 3)["keyed_state"].take();
    assert_eq!(status["watermark"], "2025-01-31T12:00:30Z");
    let metrics = host.get("/metrics", ADMIN_TOKEN).1;
    for (member, name, least) in [
        ("keys", "state_keys", 2.0),
        ("bytes", "state_bytes", 20.0),
        ("late", "rows_late_total", 1.0),
        ("duplicates", "rows_duplicate_total", 1.0),
        ("watermark_lag_seconds", "watermark_lag_seconds", 86_400.0),
    ] {
        let name = format!("weir_step_{name}{{tenant=\"acme\",step=\"relay\"}}");
        let value = status[member].as_f64().unwrap();
        assert!(value >= least && metric(&metrics, &name) >= value, "{name}");
    }
    (host.command("status relay").shows("late 1, duplicate 1")).shows("12:00:30.000Z, lag");

    let export = host.command("state export relay").exits(0).stdout;
    host.project.write("export", export);
    (host.project).write("relay.toml", manifest.replace("'1m'", "'2m'"));
    for refused in ["state reset relay", "state import relay export"] {
        host.command(refused).exits(1).says("pause it first");
    }
    let deploy = || host.command("deploy relay.toml --tenant acme");
    deploy().exits(2).says("it had windows of 1m, and now has");
    assert_eq!(host.step("acme/relay")["state"], "running");

    host.command("pause relay").exits(0);
    deploy().exits(0);
    (host.command("state import relay export").exits(2)).says("line 3: its `start`");
    host.project.edit("export", "12:01:00Z", "12:02:00Z");
    host.project.edit("export", "clicks\":1", "clicks\":41");
    host.command("state import relay export").shows("imported");
    host.command("resume relay").exits(0);
    let later = [click(3, "ada", "12:01:30"), click(4, "bob", "12:05:00")];
    client.fill(queue, &[&on_time, &later[0], &later[1]]);
    let mut totals = Vec::new();
    eventually("the window has closed", || {
        totals.extend(client.drain_texts(&format!("{queue}.out")));
        !totals.is_empty()
    });
    assert!(totals[0].ends_with(r#""clicks":42}"#), "{totals:?}");
}

#[test]
fn large_state_is_streamed_reset_and_removed_with_its_step() {
    const KEYS: usize = 5000;
    let host = Host::start(deduplicating("", KEYS));
    host.until("acme/step", "state", "finished");
    let export = host.command("state export step").exits(0).stdout;
    assert_eq!(export.lines().count(), KEYS + 2);
    // More than may be open at once, each left after its first line.
    for _ in 0..6 {
        eventually("a read is let in", || {
            let first = host.project.shell("weir state list step | head -n 1");
            first.finish().stdout.starts_with(r#"{"dedupe":"#)
        });
    }
    let ask = |method, body: &str| {
        let request = host.request(method, &format!("{STEP}/state"), ADMIN_TOKEN);
        send_request(request.body(body.to_owned()))
    };
    let answer = |keys, former| {
        (
            200,
            json!({ "keys": keys, "former_keys": former }).to_string(),
        )
    };
    assert_eq!(ask("delete", ""), answer(0, KEYS));
    assert_eq!(host.step("acme/step")["keyed_state"]["keys"], 0);
    assert_eq!(ask("put", &export[..export.len() / 2]).0, 422);
    assert_eq!(ask("put", &export), answer(KEYS, 0));
    host.command("state export step").prints(&export);
    assert_eq!(
        host.get(&format!("{STEP}/state?typo=1"), ADMIN_TOKEN).0,
        400
    );

    let stores = || host.project.path("state/tenants/acme/stores").read_dir();
    assert_eq!(stores().unwrap().count(), 1);
    host.command("cancel step --remove").exits(0);
    assert_eq!(stores().unwrap().count(), 0);
}

#[test]
fn state_counts_against_the_tenants_disk() {
    let project = deduplicating("disk = '8MiB'", 20_000);
    // Slow, so that the disk is measured before the file ends.
    project.edit(
        "acme/step.toml",
        "[dedupe]",
        "[batch]\nrate = 2000\n[dedupe]",
    );
    let host = Host::start(project);
    let failed = host.until("acme/step", "reason", "its `disk` is 8 MiB");
    assert!(failed["keyed_state"]["keys"].as_u64() > Some(0));
    host.command("pause step").exits(0);
    // The store's own size varies as it is flushed.
    host.project.write("acme/filler", vec![1; 8 << 20]);
    let path = format!("{STEP}/state");
    let request = host.request("put", &path, ADMIN_TOKEN);
    assert_eq!(send_request(request.body("")).0, 507);
    host.command("state reset step").exits(0);
    std::fs::remove_file(host.project.path("acme/filler")).unwrap();
    eventually("there is room again", || {
        host.tenant("acme")["state"] == "up"
    });
}

#[test]
fn a_tenants_changelog_is_read_while_its_step_runs_and_reset_once_that_is_paused() {
    let topics = Topics::new(1);
    topics.put(IN, &bodies(0..3));
    let brokers = Vec::from_iter(topics.kafka.brokers.split(','));
    let project = two_tenants(&format!("connect = {brokers:?}"));
    let host = Host::start(project.with("acme/relay.toml", step(&topics, DEDUPE)));
    eventually("all are committed", || topics.committed() == [3]);
    assert_eq!(
        host.command("state list relay")
            .exits(0)
            .stdout
            .lines()
            .count(),
        3
    );
    host.command("pause relay").exits(0);
    host.command("state reset relay").shows("deleted 3 keys");
    host.command("state list relay").exits(0).prints("");
}

#[test]
fn a_read_of_a_changelog_is_refused_if_its_copy_would_fill_the_tenants_disk() {
    let topics = Topics::new(1);
    let keys = Vec::from_iter((0..100).map(|it| format!("{it:0>4000}").into_bytes()));
    topics.put(IN, &keys);
    let brokers = Vec::from_iter(topics.kafka.brokers.split(','));
    let project = two_tenants(&format!("connect = {brokers:?}\ndisk = '16MiB'"));
    let host = Host::start(project.with("acme/relay.toml", step(&topics, DEDUPE)));
    eventually("all are committed", || topics.committed() == [100]);
    host.command("pause relay").exits(0);
    // This read measures the disk.
    host.command("state list relay --count 1").exits(0);
    let used = host.tenant("acme")["disk_bytes"].as_u64().unwrap() as usize;
    (host.project).write("acme/filler", vec![1; (16 << 20) - used - 200_000]);
    let refused = host.command("state list relay").exits(1);
    refused.says("no room for a temporary copy");
}
