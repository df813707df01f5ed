//! Avro, schema registries, and sinks that write binary formats.

mod avro;
mod confluent;
mod files;
mod parquet_objects;
mod registry;
mod selected;
mod sinks;
mod tenants;

use std::fs;

use serde_json::{Value, json};
use weir_tests::{Daemon, Finished, Project, repository};

use crate::{PROBE, TO_STDOUT, project};

/// A step through the probe, with the schemas of `tests/formats` beside it. Each argument has a
/// section's keys, and may end with further sections.
fn step(source: &str, sink: &str) -> Project {
    project(&manifest(source, sink)).with_copy_of("tests/formats/schemas")
}

fn manifest(source: &str, sink: &str) -> String {
    format!("[child]\n{PROBE}\n[source]\n{source}\n[[downstream]]\n{sink}\n")
}

/// Reads the whole file `in`, and prints its records. `decode` may end with further sections.
fn printing(decode: &str) -> Project {
    step(&whole("in", decode), TO_STDOUT)
}

fn whole(path: &str, decode: &str) -> String {
    format!("type = 'file'\npath = '{path}'\nformat = 'whole'\n[decode]\n{decode}")
}

/// The source of a step that reads JSON Lines from `in`, with these `[fields]`.
fn json_lines(fields: &str) -> String {
    format!("type = 'file'\npath = 'in'\nformat = 'jsonl'\n[fields]\n{fields}")
}

const DEAD_LETTERS: &str = "[dead_letter]\ntype = 'file'\npath = 'dead'";

/// Runs a script of `tests/formats` in the project's folder, and asserts that it succeeds.
#[track_caller]
fn python(project: &Project, script: &str, arguments: &[&str]) -> Finished {
    let python = Daemon::installed("WEIR_TEST_FORMATS").join("bin/python");
    let script = repository().join("tests/formats").join(script);
    let arguments = [&["-B", script.to_str().unwrap()], arguments].concat();
    project.program(&python, &arguments).finish().exits(0)
}

fn bytes_of(project: &Project, name: &str) -> Vec<u8> {
    fs::read(project.path(name)).unwrap()
}

/// An Avro record `plant.Reading` of a `sensor`, and of `more` fields.
fn reading_schema(more: &[Value]) -> Value {
    let fields = [&[json!({"name": "sensor", "type": "string"})], more].concat();
    json!({"type": "record", "name": "Reading", "namespace": "plant", "fields": fields})
}

/// A short text as Avro.
fn avro_text(text: &str) -> Vec<u8> {
    [&[2 * text.len() as u8], text.as_bytes()].concat()
}
