//! The examples of docs/guide/state.md print what it shows.

use std::fs;

use weir_tests::{Project, repository};

use crate::{blocks, empty_folder};

/// A copy of a Rust example, with its component.
fn example(name: &str) -> Project {
    let (folder, component) = (format!("guests/examples/{name}"), format!("{name}.wasm"));
    let built = fs::read(repository().join(&folder).join(&component));
    (empty_folder().with_copy_of(&folder)).with(&component, built.expect("run `make children`"))
}

#[test]
fn the_examples_print_what_the_guide_shows() {
    let (visits, silence) = (example("visits"), example("silence"));
    let deduplicated = visits.command("run dedupe.toml").exits(0).stdout;
    let printed = [
        visits.run().exits(0).stdout,
        visits.command("run sessions.toml").exits(0).stdout,
        silence.run().exits(0).stdout,
        deduplicated.split_inclusive('\n').take(1).collect(),
    ];
    assert_eq!(printed.concat(), blocks("guide/state.md", "text"));
    silence.command("test").exits(0).shows("1 passed");
}

#[test]
fn a_step_that_does_not_fit_a_rust_child_says_what_to_change() {
    let run = |name: &str, old: &str, new: &str| {
        let step = example(name);
        step.edit("step.toml", old, new);
        step.run().exits(2)
    };
    run("visits", "window = { size = \"1m\" }", "").says("add a `window` to its `state`");
    run("visits", "key = \"user\"", "key = \"at\"").says("take a `Context<Timestamp>`");
    run("silence", "time = \"at\"", "window = { size = \"1m\" }")
        .says("its `on_timer` would never run with windows");
}
