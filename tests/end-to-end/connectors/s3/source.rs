use std::fs;

use serde_json::{Value, json};
use weir_tests::{Finished, Project, Proxy, Signal, repository, systems::Bucket};

use super::{piped, reader};
use crate::lines;

fn from(bucket: &Bucket, keys: &str, more: &str) -> Project {
    reader(&format!("{}\n{keys}", bucket.keys()), more)
}

fn resume(step: &Project) -> Finished {
    step.command("run --state state").exits(0)
}

/// `one\ntwo\n`, compressed by the `zstd` program.
const ZSTD: &[u8] = b"\x28\xb5\x2f\xfd\x00\x58\x41\x00\x00one\ntwo\n";

#[test]
fn more_objects_than_a_page_lists_are_each_read_once() {
    let (bucket, keys) = (
        Bucket::default(),
        Vec::from_iter((0..1100).map(|it| format!("{it:04}"))),
    );
    bucket.upload_many(&keys);
    let step = from(&bucket, "", "[stop]\nmessages = 1050");
    resume(&step).prints(&lines(&keys[..1050]));
    resume(&step).prints(&lines(&keys[1050..]));
    resume(&step).prints("");
}

#[test]
fn an_object_is_new_by_its_key_and_content_and_not_by_its_position_or_time() {
    let bucket = Bucket::default();
    let step = from(&bucket, "", "");
    bucket.upload("m", "1");
    resume(&step).prints("1\n");
    bucket.upload("a", "2");
    bucket.upload("m", "3");
    resume(&step).prints("2\n3\n");
    bucket.upload("m", "3");
    bucket.delete("a");
    resume(&step).prints("");
    bucket.upload("a", "2");
    resume(&step).prints("2\n");
}

#[test]
fn a_bucket_that_is_recreated_with_the_same_objects_is_read_from_its_start() {
    let bucket = Bucket::default();
    let step = from(&bucket, "", "");
    for _ in 0..2 {
        bucket.upload("a", "1");
        bucket.upload("b", "2");
        resume(&step).prints("1\n2\n");
        resume(&step).prints("");
        bucket.recreate();
    }
}

#[test]
fn a_bucket_that_is_recreated_is_not_counted_again() {
    let bucket = Bucket::default();
    let step = from(&bucket, "", "[dedupe]\nkey = 'key'\nwithin = '1h'");
    bucket.upload("a", "1");
    resume(&step).prints("1\n");
    bucket.recreate();
    bucket.upload("a", "1");
    let refused = step.command("run --state state").exits(1);
    refused.says("filled again").says("`weir state reset`");
}

#[test]
fn an_object_that_is_deleted_half_read_is_a_gap() {
    let bucket = Bucket::default();
    let step = from(&bucket, "format = 'lines'", "[stop]\nmessages = 2");
    bucket.upload("a", "1\n2\n3\n");
    resume(&step).prints("1\n2\n");
    bucket.delete("a");
    resume(&step).says("has a gap: an object that was read up to line 2");
    resume(&step).never_says("has a gap");
}

#[test]
fn several_objects_are_each_resumed_at_their_own_line() {
    let bucket = Bucket::default();
    let step = from(&bucket, "format = 'lines'", "[stop]\nmessages = 2");
    bucket.upload("m", piped(b"m1\r\n\r\nm2\r\nm3", "gzip"));
    resume(&step).prints("m1\nm2\n");
    bucket.upload("a", "\u{feff}a1\na2\na3\n");
    resume(&step).prints("a1\na2\n");
    resume(&step).prints("a3\nm3\n");
    resume(&step).prints("");
}

#[test]
fn prefix_delimiter_suffix_and_skip_empty_choose_the_objects() {
    let bucket = Bucket::default();
    for (key, body) in [
        ("a/1.log", "x"),
        ("a/2.txt", "x"),
        ("a/b/3.log", "x"),
        ("a/empty", ""),
        ("a/folder/", ""),
        ("z", "x"),
    ] {
        bucket.upload(key, body);
    }
    for (keys, chosen) in [
        ("", "a/1.log\na/2.txt\na/b/3.log\na/empty\n"),
        ("delimiter = '/'", "a/1.log\na/2.txt\na/empty\n"),
        ("suffix = '.log'", "a/1.log\na/b/3.log\n"),
        ("skip_empty = true", "a/1.log\na/2.txt\na/b/3.log\n"),
    ] {
        let step = from(
            &bucket,
            &format!("prefix = 'a/'\n{keys}"),
            "[fields]\nmessage = { from = 'key' }",
        );
        step.run().exits(0).prints(chosen);
    }
}

#[test]
fn any_key_stays_text_and_comes_with_its_metadata() {
    let (bucket, key) = (Bucket::default(), "a b+c&d=é/<?#%41*'\">");
    bucket.upload_with(
        key,
        &[("content-type", "text/x"), ("x-amz-meta-site", "north")],
        "hello",
    );
    let fields = "[fields]\ntext = { from = 'message' }\nkey = 'string'\netag = 'string'\nsize = 'integer'\n\
                  content_type = 'string'\nsite = { header = 'site' }\nlast_modified = { required = true }";
    let done = from(&bucket, "prefix = 'a b+c&d=é/'", fields)
        .run()
        .exits(0);
    let mut record: Value = done.stdout.parse().unwrap();
    assert!(
        record["last_modified"]
            .take()
            .as_str()
            .unwrap()
            .starts_with("20")
    );
    let expected = json!({
        "text": "hello", "key": key, "etag": "5d41402abc4b2a76b9719d911017c592", "size": 5,
        "content_type": "text/x", "site": "north", "last_modified": null,
    });
    assert_eq!(record, expected);
}

#[test]
fn compressed_objects_are_detected_by_their_first_bytes_unless_that_is_turned_off() {
    let bucket = Bucket::default();
    bucket.upload("a", [piped(b"1\n", "gzip"), piped(b"2\n", "gzip")].concat());
    bucket.upload("b", ZSTD);
    bucket.upload("c.gz", "plain");
    from(&bucket, "format = 'lines'", "")
        .run()
        .exits(0)
        .prints("1\n2\none\ntwo\nplain\n");
    let raw = from(
        &bucket,
        "prefix = 'b'\ncompression = 'none'",
        "[fields]\nb = { from = 'message', type = 'binary' }",
    );
    raw.run()
        .exits(0)
        .prints("{\"b\":\"KLUv/QBYQQAAb25lCnR3bwo=\"}\n");
    from(&bucket, "prefix = 'c'\ncompression = 'gzip'", "")
        .run()
        .exits(1)
        .says("cannot be unpacked")
        .says("`c.gz`");
}

#[test]
fn an_object_that_is_too_large_or_damaged_fails_alone_and_is_not_redriven_as_empty() {
    let (bucket, packed) = (Bucket::default(), piped(b"early\nlate", "gzip"));
    bucket.upload("1-bomb", piped(&vec![b'x'; 4 << 20], "gzip"));
    bucket.upload("2-cut", &packed[..packed.len() - 4]);
    bucket.upload("3-fine", "fine");
    for (format, output, reason) in [
        ("whole", "fine\n", "it is larger than"),
        ("lines", "early\nfine\n", "line 1 is longer than"),
    ] {
        let keys = format!("format = '{format}'\nmax_message_size = '1KiB'");
        let step = from(
            &bucket,
            &keys,
            "[dead_letter]\ntype = 'file'\npath = 'dead'",
        );
        resume(&step).prints(output).says("failed 2");
        let dead = step.read("dead");
        assert!(
            dead.contains(reason) && dead.contains("\"key\":\"2-cut\""),
            "{dead}"
        );
        resume(&step).prints("");
        step.command("redrive step.toml")
            .exits(0)
            .prints("")
            .says("failed 2");
    }
}

#[test]
fn quiet_reads_nothing_before_its_time_and_poll_keeps_reading() {
    let bucket = Bucket::default();
    let step = from(&bucket, "quiet = '1h'", "");
    bucket.upload("b", "1");
    let mut weir = step.start();
    weir.until_logged("quiet for");
    weir.end_with(Signal::TERM).exits(0).prints("");
    from(&bucket, "quiet = '100ms'", "")
        .run()
        .exits(0)
        .prints("1\n");

    let step = from(&bucket, "poll = '20ms'", "[batch]\nduration = '10ms'");
    let mut weir = step.start();
    weir.until("the first is read", |it| it.stdout() == "1\n");
    bucket.upload("a", "2");
    weir.until("the second is read", |it| it.stdout() == "1\n2\n");
}

#[test]
fn a_checkpoint_of_version_1_is_honoured() {
    let bucket = Bucket::default();
    bucket.upload("done", "1\n2\n");
    bucket.upload("half", "3\n4\n");
    bucket.upload("new", "5\n");
    let fixture =
        fs::read_to_string(repository().join("tests/fixtures/checkpoint-s3-v1.json")).unwrap();
    let fixture = fixture.replace("plant", &bucket.name);
    let step =
        from(&bucket, "format = 'lines'", "").with("state/checkpoints/step-3e64cc41.json", fixture);
    resume(&step).prints("4\n5\n");
}

#[test]
fn since_leaves_out_older_objects_outside_utc_and_a_new_one_starts_over() {
    let bucket = Bucket::default();
    let since = |time: &str| {
        from(&bucket, &format!("since = '{time}'"), "").variable("TZ", "America/St_Johns")
    };
    bucket.upload("a", "1");
    since("1h").run().exits(0).prints("1\n");
    since("2999-01-01").run().exits(0).prints("");
    for time in ["soon", "2020-01-01T00:00[Nowhere/Town]"] {
        since(time).run().exits(2).says("this is not a time");
    }

    let step = since("2020-01-01T00:00:00+01:00");
    resume(&step).prints("1\n");
    bucket.upload("b", "2");
    resume(&step).prints("2\n");
    step.edit("step.toml", "2020", "2021");
    resume(&step).prints("1\n2\n");
}

#[test]
fn a_new_address_keeps_the_checkpoint() {
    let bucket = Bucket::default();
    let step = from(&bucket, "", "");
    bucket.upload("a", "1");
    resume(&step).prints("1\n");
    bucket.upload("b", "2");
    let (port, proxy) = (bucket.minio.port, Proxy::new(bucket.minio.port, None));
    step.edit(
        "step.toml",
        &format!(":{port}"),
        &format!(":{}", proxy.port),
    );
    resume(&step).prints("2\n");
}

#[test]
fn tables_as_spreadsheets_save_them_are_decoded_with_their_keys() {
    let bucket = Bucket::default();
    let wide = "\u{feff}NAME\tCount\r\nb\t2\r\n".encode_utf16();
    bucket.upload("1", "\u{feff}Name;Count\r\n\r\na;1\r\n;\r\n");
    bucket.upload(
        "2",
        piped(&Vec::from_iter(wide.flat_map(u16::to_le_bytes)), "gzip"),
    );
    let more =
        "[decode]\nformat = 'csv'\n[fields]\nname = 'string'\ncount = 'integer'\nkey = 'string'";
    let records =
        "{\"name\":\"a\",\"count\":1,\"key\":\"1\"}\n{\"name\":\"b\",\"count\":2,\"key\":\"2\"}\n";
    from(&bucket, "", more).run().exits(0).prints(records);
}
