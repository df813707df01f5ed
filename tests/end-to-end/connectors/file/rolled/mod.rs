//! A file sink that writes a series of files, by partition, size and age.

mod conformance;
mod paths;
mod recovery;

use std::{collections::BTreeMap, fs, ops::Range, path::Path};

use serde_json::{Value, json};
use walkdir::WalkDir;
use weir_tests::{Daemon, Project, Signal, repository};

use crate::{connectors::examples::example, project};

const BY_DAY_AND_SITE: &str = "path = 'out/dt={at:%Y-%m-%d}/site={site}/'\nformat = 'parquet'";
const ONCE: &str = "delivery = 'exactly-once'\n";

pub const FIELDS: &str = "[fields]\nid = 'integer'\nsite = 'string'\nat = 'timestamp'";

/// From the JSON Lines file `in` to a file sink with these keys, which may end with further sections.
fn manifest(sink: &str) -> String {
    format!(
        "[source]\ntype = 'file'\npath = 'in'\nformat = 'jsonl'\n{FIELDS}\n[[downstream]]\ntype = 'file'\n{sink}\n"
    )
}

fn step(sink: &str) -> Project {
    project(&manifest(sink))
}

/// The same from standard input, so that it runs until it is stopped.
fn piped(sink: &str) -> Project {
    project(&(manifest(sink).replace("'in'", "'-'") + "[batch]\nduration = '10ms'"))
}

fn day(id: usize) -> String {
    format!("2025-01-0{}", 1 + id % 2)
}

/// They alternate between two days and three sites.
pub fn readings(ids: Range<usize>) -> String {
    let reading = |id| {
        format!(
            "{{\"id\":{id},\"site\":\"s{}\",\"at\":\"{}T12:00:00Z\"}}\n",
            id % 3,
            day(id)
        )
    };
    ids.map(reading).collect()
}

/// The `id`, `dt` and `site` of [`readings`].
pub fn expected(ids: Range<usize>) -> Value {
    ids.map(|id| json!([id, day(id), format!("s{}", id % 3)]))
        .collect()
}

/// Those columns of the Parquet files below `folder`, as both pyarrow and DuckDB read them.
#[track_caller]
pub fn dataset(step: &Project, folder: &str, columns: &[&str]) -> Value {
    let python = Daemon::installed("WEIR_TEST_FORMATS").join("bin/python");
    let script = repository().join("tests/formats/partitions.py");
    let arguments = [&["-B", script.to_str().unwrap(), folder], columns].concat();
    step.program(&python, &arguments)
        .finish()
        .exits(0)
        .stdout
        .parse()
        .unwrap()
}

/// The finished files below `folder`, by their paths from there.
fn finished(folder: &Path) -> BTreeMap<String, Vec<u8>> {
    let entries = WalkDir::new(folder)
        .into_iter()
        .filter_entry(|it| it.file_name() != ".unfinished");
    let files = entries.flatten().filter(|it| it.file_type().is_file());
    let name = |path: &Path| {
        path.strip_prefix(folder)
            .unwrap()
            .to_str()
            .unwrap()
            .to_owned()
    };
    files
        .map(|it| (name(it.path()), fs::read(it.path()).unwrap()))
        .collect()
}

/// The text of all finished files below `folder`, in the order of their paths.
fn text(step: &Project, folder: &str) -> String {
    String::from_utf8(
        finished(&step.path(folder))
            .into_values()
            .flatten()
            .collect(),
    )
    .unwrap()
}

/// The names in the hidden folder of `out`.
fn unfinished(step: &Project) -> Vec<String> {
    let entries = fs::read_dir(step.path("out/.unfinished"))
        .into_iter()
        .flatten()
        .flatten();
    entries
        .map(|it| it.file_name().into_string().unwrap())
        .collect()
}

/// Whether a spool in `out` has this text.
fn is_spooled(step: &Project, text: &str) -> bool {
    (unfinished(step).iter()).any(|it| step.read(&format!("out/.unfinished/{it}")).contains(text))
}

#[test]
fn the_example_writes_one_file_for_each_partition_whatever_the_batches_are() {
    let step = example("partitions").with("readings.jsonl", readings(0..3000));
    step.edit("step.toml", "[fields]", "[batch]\nsize = 50\n[fields]");
    step.command("run step.toml --state state").exits(0);
    assert_eq!(
        dataset(&step, "out", &["id", "dt", "site"]),
        expected(0..3000)
    );
    assert_eq!(
        (finished(&step.path("out")).len(), unfinished(&step).len()),
        (6, 0)
    );
}

#[test]
fn every_type_reaches_parquet() {
    let fields = "flag = 'boolean'\nratio = 'number'\nprice = 'decimal'\nbytes = 'binary'\nextra = 'json'\ntags = 'pairs'";
    let full = json!({"id": 1, "site": "blå", "flag": true, "ratio": 0.5, "price": "1.25", "bytes": "x", "extra": "a", "tags": {"k": "v"}});
    let step =
        step("path = 'out/all.parquet'\nscale = 2").with("in", format!("{full}\n{{\"id\":2}}"));
    step.edit("step.toml", "[fields]", &format!("[fields]\n{fields}"));
    step.run().exits(0);
    let found = dataset(
        &step,
        "out",
        &[
            "id", "site", "flag", "ratio", "price", "bytes", "extra", "tags",
        ],
    );
    let tags = json!([{"name": "k", "value": "b'v'"}]);
    let nulls = json!([2, null, null, null, null, null, null, null]);
    assert_eq!(
        found,
        json!([[1, "blå", true, 0.5, "1.25", "b'x'", "\"a\"", tags], nulls])
    );
    let names = Vec::from_iter(finished(&step.path("out")).into_keys());
    assert!(
        matches!(&names[..], [it] if it.starts_with("all-20") && it.ends_with(".parquet")),
        "{names:?}"
    );
}

#[test]
fn files_are_near_their_size_and_in_order_with_batches_of_any_size() {
    for batch in [3, 5000] {
        let sink = format!(
            "path = 'out/'\nformat = 'jsonl'\nroll.size = '8KiB'\n[batch]\nsize = {batch}\nprefetch = {batch}"
        );
        let step = step(&sink).with("in", readings(0..1000));
        step.run().exits(0);
        assert_eq!(text(&step, "out"), readings(0..1000));
        let mut sizes = Vec::from_iter(finished(&step.path("out")).values().map(Vec::len));
        sizes.pop();
        assert!(
            sizes.len() > 4 && sizes.iter().all(|it| (7 << 10..=8 << 10).contains(it)),
            "{sizes:?}"
        );
    }
}

#[test]
fn each_csv_or_avro_file_has_its_own_header() {
    let csv = step("path = 'out/{site}.csv'").with("in", readings(0..2));
    csv.run().exits(0);
    let rows = ["0,s0,2025-01-01T12:00:00Z", "1,s1,2025-01-02T12:00:00Z"];
    assert_eq!(
        text(&csv, "out"),
        rows.map(|it| format!("id,site,at\n{it}\n")).concat()
    );

    let avro = step("path = 'out/{site}.avro'\n[batch]\nsize = 1\nprefetch = 1")
        .with("in", readings(0..9));
    avro.run().exits(0);
    let files = finished(&avro.path("out"));
    let reader = "[source]\ntype = 'file'\npath = 'in'\nformat = 'whole'\n[decode]\nformat = 'avro'\n\
                  [fields]\nid = 'integer'\n[[downstream]]\ntype = 'file'\npath = '-'";
    let reader = project(reader).with("in", files.values().next().unwrap());
    reader
        .run()
        .exits(0)
        .prints("{\"id\":0}\n{\"id\":3}\n{\"id\":6}\n");
}

#[test]
fn a_file_is_finished_by_age_while_no_record_comes() {
    let step = piped("path = 'out/'\nformat = 'jsonl'\nroll.age = '100ms'");
    let mut weir = step.start();
    for count in 1..=2 {
        weir.feed(&readings(count - 1..count));
        weir.until("it is finished", |_| {
            text(&step, "out") == readings(0..count)
        });
    }
}

#[test]
fn readers_do_not_see_unfinished_records_and_a_stop_finishes_them() {
    let step = piped(BY_DAY_AND_SITE).with("in", readings(0..6));
    step.shell("weir run step.toml <in").finish().exits(0);
    let mut weir = step.start();
    weir.feed(&readings(6..7));
    weir.until("it is stored", |_| is_spooled(&step, "site=s0/"));
    assert_eq!(dataset(&step, "out", &["id", "dt", "site"]), expected(0..6));
    weir.end_with(Signal::TERM).exits(0);
    assert_eq!(dataset(&step, "out", &["id", "dt", "site"]), expected(0..7));
}

#[test]
fn interleaved_partitions_get_one_file_each_and_hold_none_open() {
    let input: String = (0..3000)
        .map(|id| format!("{}\n", json!({"id": id, "site": (id % 300).to_string()})))
        .collect();
    let step = step("path = 'out/{site}/'\n[batch]\nsize = 100").with("in", input);
    step.shell("ulimit -n 64; weir run step.toml")
        .finish()
        .exits(0);
    let files = finished(&step.path("out"));
    let lines = Vec::from_iter(
        files
            .values()
            .map(|it| it.iter().filter(|&&it| it == b'\n').count()),
    );
    assert_eq!(lines, [10; 300]);
}

#[test]
fn steps_that_share_a_folder_leave_each_others_records_alone() {
    let step = piped("path = 'out/'\nformat = 'jsonl'").with("in", readings(1..2));
    let mut first = step.start();
    first.feed(&readings(0..1));
    first.until("it is stored", |_| is_spooled(&step, "s0"));
    step.shell("weir run step.toml <in").finish().exits(0);
    assert_eq!(text(&step, "out"), readings(1..2));
    first.finish().exits(0);
    assert_eq!(text(&step, "out"), readings(0..2));
}

#[test]
fn windows_of_a_keyed_child_are_partitioned_by_their_start() {
    for delivery in ["", ONCE] {
        let step = project("").with_copy_of("guests/examples/visits");
        let sink = "path = 'out/minute={start:%H.%M}m/'\nformat = 'parquet'";
        step.write(
            "step.toml",
            delivery.to_owned() + &step.read("step.toml").replace("path = \"-\"", sink),
        );
        step.command("run step.toml --state state").exits(0);
        let totals = dataset(&step, "out", &["minute"]);
        assert_eq!(
            totals,
            json!([["12.00m"], ["12.00m"], ["12.01m"], ["13.00m"]])
        );
    }
}
