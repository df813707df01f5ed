//! Generates the messages, and prepares the steps.

use std::{
    collections::HashMap,
    env,
    fs::File,
    io::{BufWriter, Write},
    iter,
};

use serde_json::value::RawValue;
use weir_tests::Project;

pub const WEIR: &str = env!("CARGO_BIN_EXE_weir");

// The workload's children. A typed one gets rows and returns records, and the host parses and writes
// the JSON. The others have the JSON in the child.
pub const RUST_TYPED: &str = "workload";
pub const RUST_JSON: &str = "json";
pub const PYTHON_TYPED: &str = "python-typed";
pub const PYTHON_JSON: &str = "python-json";
pub const JS_TYPED: &str = "js-typed";
pub const JS_JSON: &str = "js-json";

pub const EXACTLY_ONCE: &str = "delivery = 'exactly-once'";

pub fn rounds() -> usize {
    env::var("WEIR_BENCH_ROUNDS").map_or(5, |it| it.parse().unwrap())
}

/// The path of an older `weir` to compare with.
pub fn older_weir() -> Option<String> {
    let path = env::var("WEIR_BENCH_BASELINE").ok()?;
    // A timed run finds the program by this name, in the folder that the project puts on the `PATH`.
    let is_usable = path.starts_with('/') && path.ends_with("/weir");
    assert!(is_usable, "give the absolute path of a file called `weir`");
    Some(path)
}

pub fn message(id: usize) -> String {
    message_with_note(id, "routine reading, no operator action needed")
}

pub fn message_with_note(id: usize, note: &str) -> String {
    let (sensor, hundredths, site) = (id % 977, 37 * id % 5000, id % 7);
    format!(
        r#"{{"id":{id},"sensor":"sensor-{sensor:04}","celsius":{}.{:02},"site":"plant-{site}","ts":{},"firmware":"4.2.1","note":"{note}","tags":["a","b","c"]}}"#,
        hundredths / 100,
        hundredths % 100,
        1_700_000_000_000 + id,
    )
}

pub fn messages(count: usize) -> impl Iterator<Item = String> {
    (0..count).map(message)
}

/// The same messages as CSV, below a header. The note and the tags need quotes.
pub fn csv_lines(count: usize) -> impl Iterator<Item = String> {
    let header = "id,sensor,celsius,site,ts,firmware,note,tags";
    let rows = messages(count).map(move |json| {
        let members: HashMap<&str, &RawValue> = serde_json::from_str(&json).unwrap();
        let cells = header.split(',').map(|name| {
            let text = members[name].get().replace(['"', '[', ']'], "");
            match text.contains(',') {
                true => format!("\"{text}\""),
                false => text,
            }
        });
        Vec::from_iter(cells).join(",")
    });
    iter::once(header.to_owned()).chain(rows)
}

/// Syncs the file, so that writing it back does not disturb a timed run.
pub fn write_lines(project: &Project, name: &str, lines: impl Iterator<Item = String>) {
    let mut file = BufWriter::new(File::create(project.path(name)).unwrap());
    lines.for_each(|line| writeln!(file, "{line}").unwrap());
    file.into_inner().unwrap().sync_all().unwrap();
}

/// Builds a child in `tests/bench/children` with the program `weir`, and copies it to the project.
pub fn add_child(project: &Project, weir: &str, child: &str) {
    let source = Project::empty(weir).with_copy_of(&format!("tests/bench/children/{child}"));
    source.command("build").exits(0);
    let name = format!("{child}.wasm");
    project.write(&name, std::fs::read(source.path(&name)).unwrap());
}

/// Writes `step.toml` and checks it, so that no timed run compiles the child.
pub fn prepare(project: &Project, source: &str, child: &str, sink: &str, batch: &str) {
    prepare_with(project, "", source, child, sink, batch);
}

/// Likewise, with `keys` before the first section.
pub fn prepare_with(
    project: &Project,
    keys: &str,
    source: &str,
    child: &str,
    sink: &str,
    batch: &str,
) {
    let manifest = format!(
        "{keys}\n[source]\n{source}\n[child]\ncomponent = '{child}.wasm'\n[[downstream]]\n{sink}\n[batch]\n{batch}"
    );
    project.write("step.toml", manifest);
    project.command("check step.toml").exits(0);
}
