//! Avro without a registry, against Apache's own library.

use serde_json::{Value, json};
use weir_tests::Project;

use super::{
    DEAD_LETTERS, bytes_of, json_lines, manifest, printing, python, reading_schema, step, whole,
};
use crate::TO_STDOUT;

const USUAL: &str = r#"{"flag":true,"small":7,"large":9007199254740993,"ratio":0.5,"celsius":91.1,"raw":{"base64":"AP8="},"sensor":"blå \"🌊\"\n","state":"ON","digest":{"base64":"/gE="},"price":12345678901234567890.1230,"cents":-0.05,"id":"123e4567-e89b-42d3-a456-426614174000","day":"2024-02-29","opens":"08:05:00.123","closes":"23:59:59.999999","sent":"2024-01-31T13:05:00.123Z","taken":"2024-01-31T13:05:00.123456Z","ticked":"2024-01-31T13:05:00.123456789Z","note":null,"either":"12","counts":{ "base64":1},"parts":[{"code":{"base64":"gA=="},"inner":{"code":{"base64":""},"inner":null}}]}"#;

/// The type of each field of `everything.avsc`, as `weir check` lists them.
const TYPES: &str = "flag: boolean, small: integer, large: integer, ratio: number, celsius: number, raw: binary, \
    sensor: string, state: string, digest: binary, price: decimal, cents: decimal, id: string, day: timestamp, \
    opens: string, closes: string, sent: timestamp, taken: timestamp, ticked: string, note: string, either: json, \
    counts: json, parts: json";

const WITH_SCHEMA: &str = "format = 'avro'\nschema = 'everything.avsc'";

fn with_samples() -> Project {
    let step = printing("");
    python(&step, "apache.py", &["samples"]);
    step
}

fn rewrite(step: &Project, source: &str, sink: &str) {
    step.write("step.toml", manifest(source, sink));
}

#[test]
fn each_record_of_a_container_is_a_row_with_every_digit() {
    let step = with_samples();
    for codec in ["null", "deflate", "snappy", "zstandard"] {
        rewrite(
            &step,
            &whole(&format!("{codec}.avro"), "format = 'avro'"),
            TO_STDOUT,
        );
        let printed = step.run().exits(0).stdout;
        let [usual, extreme] = Vec::from_iter(printed.lines()).try_into().unwrap();
        assert_eq!(usual, USUAL, "{codec}");
        for part in [
            r#""price":-0.0001,"#,
            r#""day":"0001-01-01""#,
            r#""ticked":"1969-12-31T23:59:59.999999999Z""#,
        ] {
            assert!(extreme.contains(part), "{extreme}");
        }
    }
    rewrite(&step, &whole("bzip2.avro", "format = 'avro'"), TO_STDOUT);
    step.run()
        .exits(1)
        .says("a codec other than deflate, snappy and zstandard");

    // One value is no container, and needs its schema.
    rewrite(&step, &whole("datum", "format = 'avro'"), TO_STDOUT);
    step.run()
        .exits(1)
        .says("set `decode.schema` or `decode.registry`");
    rewrite(&step, &whole("datum", WITH_SCHEMA), TO_STDOUT);
    step.run().exits(0).prints(&format!("{USUAL}\n"));

    let whole_file = bytes_of(&step, "null.avro");
    step.write("cut", &whole_file[..whole_file.len() - 20]);
    rewrite(&step, &whole("cut", "format = 'avro'"), TO_STDOUT);
    step.run().exits(1).says("it ends too soon").prints("");

    rewrite(
        &step,
        &whole(
            "null.avro",
            "format = 'avro'\neach = '/parts'\n[fields]\ncode = 'binary'",
        ),
        TO_STDOUT,
    );
    step.run().exits(0).prints("{\"code\":\"gA==\"}\n");
}

#[test]
fn fields_get_their_types_from_the_schema_and_are_written_back_exactly() {
    let step = with_samples();
    let fields = TYPES
        .split(", ")
        .map(|it| format!("{} = {{}}\n", it.split_once(':').unwrap().0));
    let typed = format!("{WITH_SCHEMA}\n[fields]\n{}", String::from_iter(fields));
    let sink = "type = 'file'\npath = 'out.avro'\nschema = 'everything.avsc'";
    rewrite(&step, &whole("deflate.avro", &typed), sink);
    step.command("check").exits(0).shows(TYPES);
    step.run().exits(0);
    // This adds the records to the same file, now from their JSON.
    rewrite(&step, &whole("deflate.avro", "format = 'avro'"), sink);
    step.run().exits(0);
    python(&step, "apache.py", &["has_samples", "out.avro"]).prints("2\n");
}

#[test]
fn an_older_schema_is_resolved_as_apaches_library_does() {
    let state = |symbols: &[&str]| json!({"name": "state", "type": {"type": "enum", "name": "State", "symbols": symbols}});
    let old = reading_schema(&[
        json!({"name": "dropped", "type": {"type": "array", "items": {"type": "map", "values": "double"}}}),
        json!({"name": "count", "type": "int"}),
        json!({"name": "note", "type": "string"}),
        state(&["ON", "OFF"]),
    ]);
    let new = reading_schema(&[
        state(&["OFF", "IDLE", "ON"]),
        json!({"name": "note", "type": ["null", "string"]}),
        json!({"name": "count", "type": "long"}),
        json!({"name": "tags", "type": {"type": "array", "items": "string"}, "default": ["new"]}),
    ]);
    let step = printing("format = 'avro'\nschema = 'new.avsc'");
    let step = step
        .with("old.avsc", old.to_string())
        .with("new.avsc", new.to_string());
    let record =
        json!([{"sensor": "a", "dropped": [{"x": 1.5}], "count": 3, "note": "n", "state": "ON"}]);
    python(
        &step,
        "apache.py",
        &["write", "in", "old.avsc", &record.to_string()],
    );
    let expected: Value = python(&step, "apache.py", &["show", "in", "new.avsc"])
        .stdout
        .parse()
        .unwrap();
    assert_eq!(
        step.run().exits(0).stdout.parse::<Value>().unwrap(),
        expected[0]
    );

    step.edit("new.avsc", r#","default":["new"]"#, "");
    step.run()
        .exits(1)
        .says("written without `tags`, for which the reader's schema has no default");
}

#[test]
fn a_schema_is_derived_from_the_fields_and_a_value_that_does_not_fit_fails_alone() {
    let fields = "flag = 'boolean'\ncount = 'integer'\nratio = 'number'\nat = 'timestamp'\nprice = 'decimal'\n\
                  name = 'string'\nraw = 'binary'\nextra = 'json'\ntags = 'pairs'";
    let step = step(
        &json_lines(fields),
        &format!("type = 'file'\npath = 'out.avro'\n{DEAD_LETTERS}"),
    );
    let full = r#"{"flag":true,"count":1,"ratio":0.1,"at":"2024-01-31T13:05:00.000001Z","price":9.5,"name":"n","raw":"r","extra":"x","tags":{"a":"b"}}"#;
    step.write(
        "in",
        format!("{full}\n{{\"price\":0.1234567890123456789}}\n{{}}\n"),
    );
    step.run()
        .exits(0)
        .says("field `price` has more than 18 digits after the point");
    let shown: Value = python(&step, "apache.py", &["show", "out.avro"])
        .stdout
        .parse()
        .unwrap();
    let expected = json!({
        "flag": true, "count": 1, "ratio": 0.1, "at": "2024-01-31 13:05:00.000001+00:00",
        "price": "9.500000000000000000", "name": "n", "raw": "b'r'", "extra": "\"x\"", "tags": {"a": "b"},
    });
    assert_eq!(shown[0], expected);
    assert_eq!(
        (shown[1]["price"].clone(), shown.get(2)),
        (Value::Null, None)
    );
    assert_eq!(step.read("dead").lines().count(), 1);
}

#[test]
fn a_schema_file_is_read_as_editors_save_it() {
    let text = format!("{:#}\n", reading_schema(&[])).replace('\n', "\r\n");
    let utf16 = "\u{feff}"
        .encode_utf16()
        .chain(text.encode_utf16())
        .flat_map(u16::to_le_bytes);
    for content in [format!("\u{feff}{text}").into(), Vec::from_iter(utf16)] {
        let step = printing("format = 'avro'\nschema = 'saved.avsc'").with("saved.avsc", content);
        step.with("in", b"\x02a")
            .run()
            .exits(0)
            .prints("{\"sensor\":\"a\"}\n");
    }
}

#[test]
fn check_refuses_what_cannot_work_and_names_the_fix() {
    let step = printing("")
        .with("in", "")
        .with("broken.avsc", r#"{"type": "array", "items": "Site"}"#);
    step.write("huge.avsc", format!("\"int\"{}.", " ".repeat(4 << 20)));
    for (decode, expected) in [
        (
            format!("{WITH_SCHEMA}\n[fields]\ncelcius = {{}}"),
            "did you mean `celsius`?",
        ),
        (
            "format = 'avro'\n[fields]\ncelsius = {}".to_owned(),
            "no schema gives the type of `celsius`",
        ),
        (
            "format = 'avro'\nschema = 'broken.avsc'".to_owned(),
            "uses the type `Site`",
        ),
        (
            "format = 'avro'\nschema = 'huge.avsc'".to_owned(),
            "is larger than 4",
        ),
        (
            "format = 'avro'\nschema = 'none.avsc'".to_owned(),
            "`none.avsc` cannot be read",
        ),
        (
            "format = 'avro'\nschema = { subject = 's' }".to_owned(),
            "set `registry`",
        ),
        (
            "format = 'xml'\nschema = 'everything.avsc'".to_owned(),
            "does not apply to XML",
        ),
        (
            "format = 'protobuf'\nschema = 'visit.proto'".to_owned(),
            "imports `site.proto`",
        ),
    ] {
        rewrite(&step, &whole("in", &decode), TO_STDOUT);
        step.command("check").exits(2).says(expected);
    }
    step.write(
        "reading.avsc",
        reading_schema(&[json!({"name": "n", "type": "boolean"})]).to_string(),
    );
    let file = "type = 'file'\npath = 'out.avro'\nschema = 'reading.avsc'";
    let socket = "type = 'socket'\nconnect = '127.0.0.1:1'";
    for (fields, sink, expected) in [
        ("sensor = 'string'", file, "needs `n`"),
        (
            "n = 'boolean'\nsensor = 'string'\nsite = 'string'",
            file,
            "has no field `site`",
        ),
        (
            "sensor = 'string'\nn = 'number'",
            file,
            "`n` is number, which cannot be written as",
        ),
        (
            "'a b' = 'string'",
            "type = 'file'\npath = 'out.avro'",
            "cannot be the name of an Avro field",
        ),
        (
            "a = 'string'",
            "type = 'file'\npath = 'out'\nformat = 'protobuf'",
            "Protobuf needs a schema",
        ),
        (
            "a = 'string'",
            &format!("{socket}\nformat = 'msgpack'"),
            "framing = \"length\"",
        ),
        (
            "a = 'string'",
            &format!("{socket}\nregistry = 'http://127.0.0.1:1'"),
            "set `format`",
        ),
        (
            "a = 'string'",
            &format!("{socket}\nformat = 'avro'\nregistry = 'http://127.0.0.1:1'"),
            "needs a subject",
        ),
        (
            "a = 'string'",
            "type = 'elasticsearch'\nurl = 'http://127.0.0.1:1'\nindex = 'i'\nformat = 'avro'",
            "only text",
        ),
    ] {
        rewrite(&step, &json_lines(fields), sink);
        step.command("check").exits(2).says(expected);
    }
}
