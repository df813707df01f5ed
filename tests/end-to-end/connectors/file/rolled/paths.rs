//! Fields and times in a path.

use std::os::unix::fs::symlink;

use serde_json::{Value, json};
use weir_tests::{Project, host::Host};

use super::{dataset, finished, manifest, readings, step, text};
use crate::project;

const DEAD_LETTERS: &str = "[dead_letter]\ntype = 'file'\npath = 'dead'";

fn sites(values: &[Value]) -> String {
    let rows = values.iter().enumerate();
    rows.map(|(id, site)| format!("{}\n", json!({"id": id, "site": site})))
        .collect()
}

/// The folder of each finished file in `out`.
fn folders(step: &Project) -> Vec<String> {
    let paths = finished(&step.path("out")).into_keys();
    paths
        .map(|it| it.rsplit_once('/').unwrap().0.to_owned())
        .collect()
}

#[test]
fn any_value_has_a_folder_of_its_own_that_readers_find() {
    let values = json!([
        "..",
        ".",
        "/",
        "../../up",
        "/top",
        "a/b",
        "a%2Fb",
        "a\\b",
        "",
        null,
        "null",
        "NULL",
        "(null)",
        "(empty)",
        "a\0b",
        "a\nb",
        ".hidden",
        ".unfinished",
        "_under",
        "a b",
        "a+b",
        "a=b",
        "*",
        "blå",
        "🌊"
    ]);
    let values = values.as_array().unwrap();
    let expected: Value = values.iter().enumerate().map(|it| json!(it)).collect();
    for path in ["out/site={site}", "out/{site}/"] {
        let step = step(&format!("path = '{path}'\nformat = 'parquet'")).with("in", sites(values));
        step.run().exits(0);
        assert_eq!(dataset(&step, "out", &["id", "site"]), expected);
        let mut folders = folders(&step);
        folders.dedup();
        assert!(
            folders.len() == values.len() && !folders.concat().contains('/'),
            "{folders:?}"
        );
    }
}

#[test]
fn two_fields_in_one_name_do_not_run_together() {
    let step = step("path = 'out/{site}-{id}/'").with(
        "in",
        "{\"site\":\"a-\",\"id\":1}\n{\"site\":\"a\",\"id\":-1}",
    );
    step.run().exits(0);
    assert_eq!(folders(&step), ["a%2D-1", "a--1"]);
}

#[test]
fn a_value_that_cannot_name_a_folder_fails_alone_and_is_redriven() {
    let values = [
        json!("x".repeat(256)),
        json!("/".repeat(5000)),
        json!("taken"),
        json!("link"),
        json!("y".repeat(255)),
    ];
    let step = step(&format!("path = 'out/{{site}}/'\n{DEAD_LETTERS}"));
    let step = step
        .with("in", sites(&values))
        .with("out/taken", "")
        .with("elsewhere/file", "");
    symlink("../elsewhere", step.path("out/link")).unwrap();
    let done = step.run().exits(0).says("emitted 1, filtered 0, failed 4");
    done.says("longer than 255 bytes")
        .says("longer than 960 bytes")
        .says("a file has the name")
        .says("a link out of");
    assert_eq!(finished(&step.path("elsewhere")).len(), 1);
    step.edit("step.toml", "{site}", "{id}");
    step.command("redrive step.toml").exits(0);
    assert_eq!(text(&step, "out").lines().count(), 5);
}

#[test]
fn times_are_in_utc_or_in_the_sinks_zone_whatever_the_hosts_is() {
    let times = [
        json!("2025-01-31T23:30:00Z"),
        json!("2025-07-01T22:30:00Z"),
        json!("9999-12-31T00:00:00Z"),
        Value::Null,
    ];
    let input: String = times
        .iter()
        .map(|at| format!("{}\n", json!({"at": at})))
        .collect();
    for (zone, days) in [
        ("", ["2025/01-31", "2025/07-01"]),
        ("timezone = 'Europe/Oslo'", ["2025/02-01", "2025/07-02"]),
    ] {
        let step = step(&format!("path = 'out/{{at:%Y/%m-%d}}/'\n{zone}")).with("in", &input);
        let step = step.variable("TZ", "Asia/Tokyo");
        step.run().exits(0);
        assert_eq!(folders(&step), ["(null)", days[0], days[1], "9999/12-31"]);
    }
    let now = step("path = 'out/century={:%C}/'").with("in", input);
    now.run().exits(0);
    assert_eq!(folders(&now), ["century=20"]);
}

#[test]
fn braces_that_name_no_field_stay_a_part_of_the_name() {
    let plain = step("path = 'out/{copy}.jsonl'").with("in", readings(0..2));
    plain.run().exits(0);
    assert_eq!(plain.read("out/{copy}.jsonl"), readings(0..2));
    let doubled = step("path = '${TOP}/{{{site}}}/'")
        .with("in", readings(0..1))
        .variable("TOP", "out");
    doubled.run().exits(0);
    assert_eq!(folders(&doubled), ["{s0}"]);
}

#[test]
fn a_path_that_cannot_work_is_refused_with_the_cause() {
    for (sink, cause) in [
        ("path = 'out/{stie}/'", "has no field `stie`"),
        ("path = 'out/{ta:%Y}.csv'", "has no field `ta`"),
        ("path = 'site={stie}.csv'", "has no field `stie`"),
        ("path = 'out/{site/'", "stray `{`"),
        ("path = 'out/{site:%Y}/'", "not a timestamp"),
        ("path = 'out/{at:YYYY}/'", "not the format of a time"),
        ("path = 'out/{at:%Y%}/'", "not the format of a time"),
        ("path = 'out/{site}/../'", "follows a field"),
        (
            "path = 'out/{at:%Y}/'\ntimezone = 'Oslo'",
            "unknown time zone",
        ),
        ("path = 'out/'\ntimezone = 'UTC'", "has no time"),
        (
            "path = 'out/at={at:%Y}/'\nformat = 'parquet'",
            "give the folder another name",
        ),
        (
            "path = 'id={id}/site={site}/at={at}/x.parquet'",
            "would have no column",
        ),
        (
            "path = 'out.parquet'\nbody = 'id'",
            "Parquet gets every field",
        ),
        ("path = 'out.csv'\nscale = 2", "only Parquet's decimals"),
        ("path = '-'\nformat = 'parquet'", "standard output cannot"),
        ("path = 'out/'\nroll.size = 10", "use 1 KiB to 4 GiB"),
        ("path = 'out/'\nroll.age = '0'", "`age` is out of range"),
        (
            "path = 'out/'\n[dead_letter]\ntype = 'file'\npath = 'dead-{:%Y}'",
            "where a redrive finds them",
        ),
        (
            "path = 'out/'\n[dead_letter]\ntype = 'file'\npath = 'dead'\nroll = {}",
            "where a redrive finds them",
        ),
    ] {
        step(sink)
            .with("in", "")
            .command("check step.toml")
            .exits(2)
            .says(cause);
    }
}

#[test]
fn files_that_the_source_would_read_are_refused() {
    for (source, sink, is_read) in [
        ("logs", "logs/old/{site}/", true),
        ("link/**/*.jsonl", "./logs/{site}/x.jsonl", true),
        ("logs/site=a/*", "logs/site={site}/", true),
        ("logs/*.log", "logs/", false),
        ("logs/*", "logs/{site}/", false),
    ] {
        let step = step(&format!("path = '{sink}'"))
            .with("logs/site=a/1.log", "")
            .with("logs/1.log", "");
        symlink("logs", step.path("link")).unwrap();
        step.edit("step.toml", "'in'", &format!("'{source}'"));
        let log = step.command("check step.toml").log;
        assert_eq!(
            log.contains("would read what it writes"),
            is_read,
            "{source}: {log}"
        );
    }
}

#[test]
fn a_tenant_writes_partitions_only_in_its_folder() {
    let tenants = project("")
        .with_tenants("", &[("acme", "")])
        .with("elsewhere/file", "");
    tenants.write("acme/in", sites(&[json!("../../elsewhere"), json!("link")]));
    tenants.write(
        "acme/good.toml",
        manifest(&format!("path = '{{site}}/x.jsonl'\n{DEAD_LETTERS}")),
    );
    tenants.write("acme/up.toml", manifest("path = '../elsewhere/{site}/'"));
    tenants.write("acme/linked.toml", manifest("path = 'link/{site}/'"));
    symlink("../elsewhere", tenants.path("acme/link")).unwrap();
    let host = Host::start(tenants);
    for step in ["acme/up", "acme/linked"] {
        host.until(step, "reason", "leads out of the tenant's folder");
    }
    assert_eq!(host.until("acme/good", "state", "finished")["failed"], 1);
    assert_eq!(
        text(&host.project, "acme/%2E.%2F..%2Felsewhere")
            .lines()
            .count(),
        1
    );
    assert_eq!(finished(&host.project.path("elsewhere")).len(), 1);
}
