//! Binary formats in steps without a child.

use serde_json::json;
use weir_tests::Project;

use super::{reading_schema, whole};
use crate::{TO_STDOUT, project};

const TO_AVRO: &str = "type = 'file'\npath = 'out.avro'";

fn step(source: &str, sink: &str) -> String {
    format!("[source]\n{source}\n[[downstream]]\n{sink}")
}

/// Writes `in` to `out.avro`, as readings with an optional `n` and optional bytes `raw`.
fn writing(format: &str, input: &str, keys: &str) -> Project {
    let more = [
        json!({"name": "n", "type": ["null", "long"]}),
        json!({"name": "raw", "type": ["null", "bytes"]}),
    ];
    let source = format!("type = 'file'\npath = 'in'\nformat = '{format}'");
    let manifest = step(
        &source,
        &format!("{TO_AVRO}\nschema = 'reading.avsc'\n{keys}"),
    );
    project(&manifest)
        .with("reading.avsc", reading_schema(&more).to_string())
        .with("in", input)
}

#[test]
fn an_empty_cell_is_null_and_members_keep_their_types_without_a_readers_schema() {
    let project = writing("csv", "sensor,n\n,7\nb,\n", "");
    project.run().exits(0);
    let container = whole("out.avro", "format = 'avro'");
    project.write(
        "step.toml",
        step(
            &container,
            &format!("{TO_STDOUT}\nselect = {{ s = 'sensor', n = 'n' }}"),
        ),
    );
    project
        .run()
        .exits(0)
        .prints("{\"s\":\"\",\"n\":7}\n{\"s\":\"b\",\"n\":null}\n");
    project.write(
        "step.toml",
        step(&container, &TO_AVRO.replace("out", "copy")),
    );
    project.run().exits(2).says("name one in `schema`");
}

#[test]
fn text_inside_json_is_not_taken_for_bytes() {
    let run = |raw: &str, keys| {
        writing(
            "jsonl",
            &format!("{{\"sensor\":\"a\",\"raw\":{raw}}}\n"),
            keys,
        )
        .run()
    };
    run("\"AP8=\"", "body = 'message'")
        .exits(1)
        .says("is text inside JSON");
    run("{\"base64\":\"AP8=\"}", "body = 'message'").exits(0);
    run("null", "").exits(2).says("set `body = \"message\"`");
}

#[test]
fn a_case_says_what_it_cannot_decode() {
    let test = |keys: &str| {
        let project = writing(
            "lines",
            "",
            &format!("[decode]\nformat = 'avro'\nschema = 'reading.avsc'\n{keys}"),
        );
        project
            .with("tests/a.json", r#"{"messages": [{"sensor": "a"}]}"#)
            .command("test")
            .exits(1)
    };
    test("").shows("needs its Avro in `message`");
    test("registry = 'http://127.0.0.1:1'").shows("asks no registry");
}
