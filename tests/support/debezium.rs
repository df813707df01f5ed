//! Debezium's embedded engine, as `tests/bench/peers/debezium` runs it.

use std::path::Path;

use crate::{
    Daemon, Project, Running, repository,
    servers::postgres::{Database, PASSWORD},
};

fn class_path() -> String {
    format!(
        ".:{}/debezium/*",
        Daemon::installed("WEIR_BENCH_PEERS").display()
    )
}

pub fn compile(project: &Project) {
    let source = repository().join("tests/bench/peers/debezium/Changes.java");
    let arguments = ["-cp", &class_path(), "-d", ".", source.to_str().unwrap()];
    project
        .program(Path::new("javac"), &arguments)
        .finish()
        .exits(0);
}

/// Writes `count` changes from an existing slot to standard output as JSON lines, and ends. It logs
/// "first change" when that arrives.
pub fn read(
    project: &Project,
    database: &Database,
    slot: &str,
    publication: &str,
    count: usize,
) -> Running {
    let (port, count) = (database.port.to_string(), count.to_string());
    let java = [
        "-XX:+UseParallelGC",
        "-Xms1g",
        "-Xmx1g",
        "-cp",
        &class_path(),
        "Changes",
    ];
    let own = [&port, &database.name, PASSWORD, slot, publication, &count];
    project.program(Path::new("java"), &[java, own].concat())
}
