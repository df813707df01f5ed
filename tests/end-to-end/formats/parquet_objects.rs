//! Parquet objects that pyarrow and DuckDB have written, as a source.

use std::{
    fs::File,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    time::{Duration, UNIX_EPOCH},
};

use weir_tests::{
    Project,
    mocks::scripted::{Reply, ScriptedServer},
    systems::Bucket,
};

use super::{DEAD_LETTERS, bytes_of, python};
use crate::{TO_STDOUT, empty_folder, lines, project};

fn written(set: &str) -> Project {
    let folder = empty_folder();
    python(&folder, "write_parquet.py", &[set]);
    folder
}

/// A step without a child. `more` has keys of the source, and may end with further sections.
fn reading(source: &str, more: &str) -> Project {
    project(&format!(
        "[[downstream]]\n{TO_STDOUT}\nformat = 'jsonl'\n[source]\n{source}\nformat = 'parquet'\n{more}"
    ))
}

fn bucket_with(folder: &Project, names: &[&str]) -> Bucket {
    let bucket = Bucket::default();
    for (at, name) in names.iter().enumerate() {
        let bytes = bytes_of(folder, &format!("{name}.parquet"));
        bucket.upload(&format!("{at}-{name}"), bytes);
    }
    bucket
}

#[test]
fn every_type_and_compression_is_read() {
    let folder = written("types");
    let codecs = ["none", "snappy", "gzip", "zstd", "lz4", "brotli"];
    let bucket = bucket_with(&folder, &codecs);
    bucket.upload("_SUCCESS", "");
    bucket.upload("_temporary/0/part", "half");
    let values = concat!(
        r#"{"flag":true,"small":-7,"huge":18446744073709551615,"single":0.1,"price":-0.050,"#,
        r#""wide":1111111111111111111111111111111111111111,"name":"Åse","raw":"/w==","#,
        r#""at":"2024-01-31T13:05:00Z","nanos":"1969-12-31T23:59:59.999999Z","day":"1969-12-31","#,
        r#""clock":"08:30:00.5","list":[1,null],"map":{"1":["a"]},"struct":{"b":"/w==","n":null},"#,
        r#""nothing":null}"#
    );
    let mut nulls: serde_json::Map<_, _> = serde_json::from_str(values).unwrap();
    nulls.values_mut().for_each(|it| *it = ().into());
    let rows = format!("{values}\n{}\n", serde_json::Value::from(nulls));
    let read = reading(&bucket.keys(), "").run().exits(0);
    read.prints(&rows.repeat(codecs.len()));

    let read = |name, more| reading(&bucket_with(&folder, &[name]).keys(), more).run();
    (read("int96", "").exits(0)).prints("{\"until\":\"9999-12-31T00:00:00Z\"}\n");
    read("duckdb", "").exits(0).prints(
        "{\"id\":\"00112233-4455-6677-8899-aabbccddeeff\",\"doc\":{\"a\": [1]},\"kind\":\"x\",\"last\":\"24:00:00\"}\n",
    );
    (read("interval", "").exits(2)).says("`term` has the type INTERVAL");
    (read("interval", "[fields]\nid = {}").exits(0)).prints("{\"id\":1}\n");
}

#[test]
fn columns_may_come_go_and_change_between_objects() {
    let folder = written("versions");
    let bucket = bucket_with(&folder, &["old", "new"]);
    let fields = "[fields]\nid = {}\nold = {}\nkey = {}\nweir_key = {}\nline_number = {}";
    let step = reading(&bucket.keys(), &format!("{fields}\n{DEAD_LETTERS}"));
    step.run().exits(0).says("failed 1").prints(&lines(
        &[
            r#"{"id":1,"old":"a","key":null,"weir_key":"0-old","line_number":1}"#,
            r#"{"id":3,"old":null,"key":"k","weir_key":"1-new","line_number":1}"#,
        ]
        .map(String::from),
    ));
    let unfit = r#""weir_unfit":"{\"ID\":\"x\",\"old\":\"b\"}""#;
    assert!(step.read("dead").contains(unfit), "{}", step.read("dead"));
    let redrive = || step.command("redrive step.toml").exits(0);
    redrive().prints("").says("failed 1");
    step.edit("dead", unfit, "\"id\":2");
    redrive()
        .prints("{\"id\":2,\"old\":\"b\",\"key\":null,\"weir_key\":\"0-old\",\"line_number\":2}\n");
}

#[test]
fn a_step_that_passes_every_column_on_drops_no_new_one() {
    let folder = written("versions");
    let bucket = bucket_with(&folder, &["new"]);
    let more = format!("poll = '20ms'\n[batch]\nduration = '10ms'\n{DEAD_LETTERS}");
    let step = reading(&bucket.keys(), &more);
    let mut weir = step.weir(&["run", "step.toml", "--state", "state"]);
    weir.until("the first is read", |it| !it.stdout().is_empty());
    bucket.upload("later", bytes_of(&folder, "later.parquet"));
    weir.until("the second fails", |_| {
        step.read("dead").contains("it has the column `later`")
    });
    weir.end_with(weir_tests::Signal::TERM).exits(0);
    step.edit("step.toml", "poll = '20ms'", "");
    let again = step.command("run --state state").exits(0);
    again.prints("{\"id\":4,\"later\":true,\"key\":null}\n");
}

#[test]
fn an_empty_bucket_takes_its_columns_from_the_manifest() {
    let (folder, bucket) = (written("versions"), Bucket::default());
    let check = |more| reading(&bucket.keys(), more).command("check step.toml");
    check("").exits(2).says("no Parquet file yet");
    (check("[fields]\nid = {}").exits(2)).says("give the field a `type`");
    let more = "poll = '20ms'\n[fields]\nid = 'decimal'\n[stop]\nmessages = 1";
    let step = reading(&bucket.keys(), more);
    let mut weir = step.start();
    weir.until_logged("reading");
    bucket.upload("new", bytes_of(&folder, "new.parquet"));
    weir.finish().exits(0).prints("{\"id\":3}\n");
}

#[test]
fn an_object_that_is_not_parquet_fails_alone_and_is_not_redriven_as_nulls() {
    let folder = written("versions");
    let bucket = bucket_with(&folder, &["new"]);
    bucket.upload("cut", &bytes_of(&folder, "new.parquet")[..100]);
    bucket.upload("empty", "");
    let step = reading(&bucket.keys(), DEAD_LETTERS);
    let read = step.run().exits(0).says("failed 2");
    read.prints("{\"id\":3,\"key\":\"k\"}\n");
    assert_eq!(step.read("dead").matches("not a Parquet file").count(), 2);
    let redriven = step.command("redrive step.toml").exits(0);
    redriven.prints("").says("failed 2");
}

/// Steps that read these files of `versions`, the oldest first, from a folder and from a bucket.
fn from_both(names: &[&str], more: &str, check: impl Fn(&Project)) {
    let folder = written("versions");
    folder.write("text.parquet", "no rows");
    let step = reading("type = 'file'\npath = 'set'", more);
    let bucket = Bucket::default();
    for (at, name) in names.iter().enumerate() {
        let (path, bytes) = (
            format!("set/{at}"),
            bytes_of(&folder, &format!("{name}.parquet")),
        );
        step.write(&path, &bytes);
        let time = UNIX_EPOCH + Duration::from_secs(1000 + at as u64);
        File::open(step.path(&path))
            .unwrap()
            .set_modified(time)
            .unwrap();
        bucket.upload(&path, bytes);
    }
    check(&step);
    check(&reading(&bucket.keys(), more));
}

#[test]
fn a_column_that_only_a_file_in_the_middle_has_can_be_listed() {
    let names = ["new", "later", "new"];
    from_both(&names, "[fields]\nlater = {}\nline_number = {}", |step| {
        let rows =
            ["null", "true", "null"].map(|it| format!(r#"{{"later":{it},"line_number":1}}"#));
        step.run().exits(0).prints(&lines(&rows));
    });
    from_both(&names, "[fields]\nlatter = 'boolean'", |step| {
        step.run().exits(2).says("has no field `latter`");
    });
}

#[test]
fn the_newest_file_does_not_narrow_a_columns_type() {
    from_both(
        &["fraction", "whole"],
        "[fields]\nratio = 'decimal'\ncount = {}",
        |step| {
            (step.run().exits(0))
                .prints("{\"ratio\":1.5,\"count\":7}\n{\"ratio\":2,\"count\":null}\n");
        },
    );
}

#[test]
fn a_source_with_only_unreadable_files_says_why() {
    from_both(&["text"], "", |step| {
        step.run()
            .exits(2)
            .says("set/0`: ")
            .says("not a Parquet file");
    });
}

#[test]
fn a_record_id_does_not_depend_on_other_files() {
    let folder = written("versions");
    let step = reading("type = 'file'\npath = 'set'", "");
    step.edit(
        "step.toml",
        "[source]",
        "keep = ['weir_record_id']\n[source]",
    );
    let ids = [("set/a", "new.parquet"), ("set/b", "later.parquet")].map(|(path, name)| {
        step.write(path, bytes_of(&folder, name));
        let read = step.run().exits(0);
        let rows = read
            .stdout
            .lines()
            .map(|it| it.parse::<serde_json::Value>().unwrap());
        Vec::from_iter(rows.map(|it| it["weir_record_id"].clone()))
    });
    assert_eq!(ids[0][0], ids[1][0]);
    assert_ne!(ids[1][0], ids[1][1]);
}

#[test]
fn the_fields_in_folder_names_are_read_back() {
    let sites = r#"["oslo", "a/b %å", "", null, "null", "007", "__HIVE_DEFAULT_PARTITION__"]"#;
    let sites: Vec<serde_json::Value> = serde_json::from_str(sites).unwrap();
    let rows = sites
        .iter()
        .enumerate()
        .map(|(id, it)| format!(r#"{{"n":1,"id":{id},"site":{it}}}"#));
    let (rows, bucket) = (lines(&Vec::from_iter(rows)), Bucket::default());
    let fields = "[fields]\nn = 'integer'\nid = 'integer'\nsite = 'string'";
    for place in [
        "type = 'file'\npath".to_owned(),
        format!("{}\nprefix", bucket.keys()),
    ] {
        let sink = format!("{place} = 'out/id={{id}}/site={{site}}/'\nformat = 'parquet'");
        let source = "type = 'file'\npath = 'in'\nformat = 'jsonl'";
        let step = project(&format!(
            "[source]\n{source}\n{fields}\n[[downstream]]\n{sink}"
        ));
        step.write("in", &rows);
        step.run().exits(0);
        let read = |path: &str, more: &str| {
            let reader = reading(&format!("{place} = '{path}'"), more);
            step.write("step.toml", reader.read("step.toml"));
            step.run().exits(0)
        };
        let mut found = Vec::from_iter(read("out/", fields).stdout.lines().map(str::to_owned));
        found.sort();
        assert_eq!(lines(&found), rows);
        read("out/id=0/", "").prints("{\"n\":1,\"id\":\"0\",\"site\":\"oslo\"}\n");
        read("out/id=0/", "[fields]\nsite = {}").prints("{\"site\":\"oslo\"}\n");
    }
}

fn ids(range: std::ops::RangeInclusive<usize>) -> String {
    range.map(|id| format!("{{\"id\":{id}}}\n")).collect()
}

#[test]
fn a_large_object_is_resumed_at_its_row() {
    let bucket = bucket_with(&written("large"), &["large"]);
    let step = reading(&bucket.keys(), "[fields]\nid = {}\n[stop]\nmessages = 1700");
    for rows in [ids(1..=1700), ids(1701..=3000), String::new()] {
        step.command("run --state state").exits(0).prints(&rows);
    }
}

#[test]
fn unused_columns_are_not_downloaded_and_an_outage_is_no_damage() {
    let bytes = bytes_of(&written("large"), "large.parquet");
    let (size, has_failed) = (bytes.len(), AtomicBool::new(false));
    let range = |header: &str| {
        let (first, last) = header["bytes=".len()..].split_once('-').unwrap();
        first.parse::<usize>().unwrap()..last.parse::<usize>().unwrap() + 1
    };
    let server = ScriptedServer::start(move |request| {
        let Some(range) = request.headers.get("range").map(|it| range(it)) else {
            let object =
                format!("<Contents><Key>a</Key><ETag>1</ETag><Size>{size}</Size></Contents>");
            return Reply::new(
                200,
                format!("<ListBucketResult>{object}</ListBucketResult>"),
            );
        };
        let is_in_the_middle = (size / 4..size / 2).contains(&range.start);
        Reply {
            withheld: usize::from(is_in_the_middle && !has_failed.swap(true, Relaxed)),
            body: bytes[range].to_vec(),
            ..Reply::new(206, "")
        }
    });
    let keys = format!(
        "type = 's3'\nbucket = 'b'\nregion = 'r'\nanonymous = true\nurl = '{}'",
        server.url()
    );
    let read = reading(&keys, "[fields]\nid = {}").run().exits(0);
    read.says("trying again").prints(&ids(1..=3000));
    let requests = server.requests("GET /b/a");
    let downloaded: usize = requests
        .iter()
        .map(|it| range(&it.headers["range"]).len())
        .sum();
    assert!(downloaded < size * 2 / 3, "{downloaded} of {size}");
}
