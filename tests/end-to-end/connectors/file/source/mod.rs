//! The source, with many files and with files that change.

mod conformance;
mod formats;
mod globs;
mod logrotate;
mod parquet;
mod rotation;

use std::{
    fs::File,
    io::Write,
    time::{Duration, SystemTime},
};

use weir_tests::{Finished, Project, Running, Signal};

use crate::{PROBE, project};

const POLL: &str = "poll = '10ms'";
const GAP: &str = "the source has a gap";

/// From `path` to standard output, with a checkpoint. `keys` extend the source, and may end with sections.
fn reading(path: &str, keys: &str) -> Project {
    let manifest = format!(
        "[[downstream]]\ntype = 'file'\npath = '-'\n[child]\n{PROBE}\n[batch]\nduration = '10ms'\n\
         [source]\ntype = 'file'\npath = '{path}'\n{keys}"
    );
    project(&manifest).variable("WEIR_STATE_DIR", "state")
}

fn append(step: &Project, name: &str, bytes: impl AsRef<[u8]>) {
    let mut options = File::options();
    let mut file = options
        .append(true)
        .create(true)
        .open(step.path(name))
        .unwrap();
    file.write_all(bytes.as_ref()).unwrap();
}

/// Makes it look as if the file was last written this many seconds ago.
fn age(step: &Project, name: &str, seconds: u64) {
    let then = SystemTime::now() - Duration::from_secs(seconds);
    File::open(step.path(name))
        .unwrap()
        .set_modified(then)
        .unwrap();
}

fn sh(step: &Project, script: &str) {
    step.shell(&format!("set -e; {script}")).finish().exits(0);
}

/// Waits until the step has printed as much as `all`, and asserts that it is that.
#[track_caller]
fn has_printed(weir: &mut Running, all: &str) {
    weir.until(&format!("it prints {all:.200?}"), |it| {
        it.stdout().len() >= all.len()
    });
    assert_eq!(weir.stdout(), all);
}

/// Runs a step that follows, until it has printed `all`.
#[track_caller]
fn catches_up(step: &Project, all: &str) -> Finished {
    let mut weir = step.start();
    has_printed(&mut weir, all);
    weir.end_with(Signal::TERM).exits(0).prints(all)
}
