//! The `weir` binary, run as users run it, with real components and real brokers.

mod cases;
mod checkpoints;
mod commands;
mod component_cache;
mod connectors;
mod dead_letters;
mod declared_fields;
mod decoding;
mod docs;
mod exactly_once;
mod expressions;
mod formats;
mod grants;
mod keyed_children;
mod languages;
mod lookups;
mod projects;
mod record_ids;
mod replay;
mod sandbox;
mod sdk;
mod serve;
mod state_commands;
mod state_guide;
mod stateful_steps;
mod watch;

use serde_json::Value;
use weir_tests::{Project, servers::rabbitmq::Rabbit};

fn project(manifest: &str) -> Project {
    Project::new(env!("CARGO_BIN_EXE_weir"), manifest)
}

fn empty_folder() -> Project {
    Project::empty(env!("CARGO_BIN_EXE_weir"))
}

/// A step from the file `in` to standard output. Each argument adds keys, and then sections.
fn file_step(source: &str, child: &str) -> Project {
    project(&format!(
        "[[downstream]]\ntype = 'file'\npath = '-'\n\
         [source]\ntype = 'file'\npath = 'in'\n{source}\n\
         [child]\n{child}"
    ))
}

/// Gives `rows` to the child `typed`, which obeys each one's `order`. `more` extends `[child]`.
fn typed(rows: &[Value], more: &str) -> Project {
    let manifest = format!(
        "[source]\ntype = 'file'\npath = 'in'\nformat = 'jsonl'
        [fields]
        order = 'string'
        flag = 'boolean'
        count = 'integer'
        ratio = 'number'
        at = 'timestamp'
        price = 'decimal'
        'full name' = 'string'
        bytes = 'binary'
        extra = 'json'
        tags = 'pairs'
        [[downstream]]\nfrom = 'rows'\ntype = 'file'\npath = 'rows'
        [[downstream]]\nfrom = 'side_numbers'\ntype = 'file'\npath = '-'\nkeep = ['line_number']
        [child]\ncomponent = 'typed.wasm'\nparameters = {{ copies = 3 }}
        {more}"
    );
    let input: String = rows.iter().map(|row| format!("{row}\n")).collect();
    project(&manifest).with("in", input)
}

/// What `typed` emitted to `rows`.
fn rows(step: &Project) -> Vec<Value> {
    step.read("rows")
        .lines()
        .map(|line| line.parse().unwrap())
        .collect()
}

const PROBE: &str = "component = 'probe.wasm'";

/// A step from RabbitMQ through the probe to `sink`, which may end with further sections.
fn amqp_step(rabbit: &Rabbit, source: &str, parameters: &str, sink: &str) -> Project {
    project(&format!(
        "[source]\ntype = 'amqp'\nuri = '${{URI}}'\n{source}\n\
         [child]\n{PROBE}\ntimeout = '10m'\nparameters = {{ {parameters} }}\n\
         [[downstream]]\n{sink}"
    ))
    .variable("URI", rabbit.uri())
}

const TO_STDOUT: &str = "type = 'file'\npath = '-'";
const TO_AMQP: &str = "type = 'amqp'\nuri = '${URI}'";

/// The code blocks of a page of the manual that are in this language, joined.
fn blocks(page: &str, language: &str) -> String {
    let page = std::fs::read_to_string(weir_tests::repository().join("docs").join(page)).unwrap();
    let blocks = page.split("```").skip(1).step_by(2);
    blocks
        .filter_map(|it| it.strip_prefix(language)?.strip_prefix('\n'))
        .collect()
}

fn numbered(range: std::ops::Range<usize>) -> Vec<String> {
    range.map(|number| format!("<{number}>")).collect()
}

fn bodies(range: std::ops::Range<usize>) -> Vec<Vec<u8>> {
    numbered(range).into_iter().map(Vec::from).collect()
}

fn lines(texts: &[String]) -> String {
    texts.iter().map(|text| format!("{text}\n")).collect()
}

fn table<const N: usize>(
    entries: [(&str, lapin::types::AMQPValue); N],
) -> lapin::types::FieldTable {
    let entries = entries.map(|(name, value)| (name.into(), value));
    std::collections::BTreeMap::from(entries).into()
}

fn text(text: &str) -> lapin::types::AMQPValue {
    lapin::types::AMQPValue::LongString(text.into())
}
