//! Files in binary formats, which the sink appends to.

use weir_tests::{Project, Signal};

use super::{bytes_of, json_lines, manifest, printing, python, step, whole};
use crate::{TO_STDOUT, project};

fn ids(range: std::ops::Range<usize>) -> String {
    range.map(|id| format!("{{\"id\":{id}}}\n")).collect()
}

fn writing(keys: &str) -> Project {
    step(
        &json_lines("id = 'integer'"),
        &format!("type = 'file'\npath = 'out'\n{keys}"),
    )
}

fn read_back(step: &Project, decode: &str) -> String {
    let reader =
        printing(&format!("{decode}\n[fields]\nid = 'integer'")).with("in", bytes_of(step, "out"));
    reader.run().exits(0).stdout
}

#[test]
fn pythons_libraries_read_messagepack_and_protobuf() {
    let fields =
        "at = 'timestamp'\nprice = 'decimal'\nraw = 'binary'\nextra = 'json'\ntags = 'pairs'";
    let step = step(
        &json_lines(fields),
        "type = 'file'\npath = 'out'\nformat = 'msgpack'",
    );
    let extra = r#"[0.1,18446744073709551615,12345678901234567890.12,{"base64":"/w=="},null]"#;
    let first = format!(
        r#"{{"at":"2024-01-31T13:05:00.5Z","price":9.50,"raw":"r","extra":{extra},"tags":{{"a":"b"}}}}"#
    );
    step.write(
        "in",
        format!("{first}\n{{\"at\":\"1969-12-31T23:59:59.75Z\"}}\n"),
    );
    step.run().exits(0);
    python(&step, "unpack.py", &["out"]).prints(
        "{'at': Timestamp(seconds=1706706300, nanoseconds=500000000), 'price': '9.50', 'raw': b'r', \
         'extra': [0.1, 18446744073709551615, '12345678901234567890.12', b'\\xff', None], 'tags': {'a': 'b'}}\n\
         {'at': Timestamp(seconds=-1, nanoseconds=750000000), 'price': None, 'raw': None, 'extra': None, 'tags': None}\n",
    );

    let step = writing("format = 'protobuf'\nschema = 'key.proto'").with("in", ids(0..3));
    step.write(
        "key.proto",
        "\u{feff}syntax = 'proto3';\r\nmessage Key { int64 id = 1; }\r\n",
    );
    step.run().exits(0);
    python(&step, "serialisers.py", &["show_delimited", "out"]).prints("[0, 1, 2]\n");
}

#[test]
fn a_write_that_a_kill_or_a_power_cut_tore_is_taken_back() {
    for (format, decode, end) in [
        ("avro", "", &[][..]),
        ("msgpack", "delimited = true", &[0, 0]),
    ] {
        let step = writing(&format!("format = '{format}'")).with("in", ids(0..2));
        step.run().exits(0);
        let before = bytes_of(&step, "out");
        step.write("in", ids(2..4));
        step.run().exits(0);
        let after = bytes_of(&step, "out");
        let head = format!("weir-write 1 {}\n", before.len());
        step.write(
            ".out.writing",
            [head.as_bytes(), &after[before.len()..]].concat(),
        );
        step.write("out", [&after[..after.len() - 2], end].concat());
        step.run().exits(0).says("took back");
        assert_eq!(
            read_back(&step, &format!("format = '{format}'\n{decode}")),
            ids(0..4)
        );
    }
}

#[test]
fn nothing_is_added_to_a_file_that_it_would_spoil() {
    let step = writing("format = 'avro'").with("in", ids(0..2));
    step.run().exits(0);
    let container = bytes_of(&step, "out");
    let refuses = |content: &[u8], cause: &str| {
        step.write("out", content);
        step.run().exits(1).says(cause);
        assert_eq!(bytes_of(&step, "out"), content);
    };
    refuses(
        &container[..container.len() - 1],
        "ends with an unfinished block",
    );
    refuses(b"some text\n", "not an uncompressed Avro container");
    step.edit("step.toml", "'integer'", "'string'");
    refuses(&container, "with this sink's schema");
}

#[test]
fn a_container_has_each_record_once_through_kills() {
    let source = format!(
        "{}\n[batch]\nsize = 50\nrate = 3000",
        json_lines("id = 'integer'")
    );
    let manifest = manifest(&source, "type = 'file'\npath = 'out'\nformat = 'avro'");
    let step = project(&format!("delivery = 'exactly-once'\n{manifest}"))
        .variable("WEIR_STATE_DIR", "state");
    step.write("in", ids(0..3000));
    for round in 1..=2 {
        let mut weir = step.start();
        weir.until("more is written", |_| {
            step.read("out").len() >= round * 1500
        });
        weir.end_with(Signal::KILL);
    }
    step.run().exits(0);
    assert_eq!(read_back(&step, "format = 'avro'"), ids(0..3000));
}

#[test]
fn a_container_is_written_to_a_pipe() {
    let source = json_lines("id = 'integer'");
    let step = step(&source, &format!("{TO_STDOUT}\nformat = 'avro'")).with("in", ids(0..2));
    step.write(
        "read.toml",
        manifest(&whole("-", "format = 'avro'"), TO_STDOUT),
    );
    let piped = step.shell("weir run step.toml | weir run read.toml");
    piped.finish().exits(0).prints(&ids(0..2));
}
