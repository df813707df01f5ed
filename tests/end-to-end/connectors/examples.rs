//! Runs the connectors' examples that convert a reading and print it.

use std::fs;

use weir_tests::{Project, Running, Signal, repository};

use crate::project;

/// A reading that the examples' child converts.
pub fn reading(id: usize) -> String {
    format!(r#"{{"id":{id},"sensor":"s","celsius":20,"site":"n","ts":2}}"#)
}

/// The example as `step.toml`.
pub fn example(name: &str) -> Project {
    let path = repository().join(format!("guests/examples/connectors/{name}.toml"));
    project(
        &fs::read_to_string(path)
            .unwrap()
            .replace("../workload/", ""),
    )
}

/// Stops the step once it has printed something, and asserts that it was only the reading `id`.
#[track_caller]
pub fn converts(mut weir: Running, id: usize) {
    weir.until("it prints a reading", |it| !it.stdout().is_empty());
    let done = weir.end_with(Signal::TERM).exits(0);
    done.says("read 1, emitted 1")
        .shows(&format!(r#""id":{id},"#));
}
