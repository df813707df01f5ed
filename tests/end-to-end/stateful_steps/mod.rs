//! Steps with state on real sources and stores. The pipeline's own tests have the rules of time.

mod redrive;
mod rocketmq;
mod sources;
mod stored;

use std::collections::BTreeSet;

use serde_json::{Value, json};
use weir_tests::Project;

use crate::project;

const BY_MINUTE: &str = "[child.state]\nkey = 'user'\ntime = 'at'\nwindow = { size = '1m' }\n";

/// Runs with `--state`. `child` extends `[child]`, and may end with further sections.
fn step(source: &str, sink: &str, child: &str) -> Project {
    let manifest = format!("[source]\n{source}\n[[downstream]]\n{sink}\n[child]\n{child}");
    project(&manifest).variable("WEIR_STATE_DIR", "state")
}

/// This many seconds after noon.
fn time(second: usize) -> String {
    let noon: jiff::Timestamp = "2025-01-31T12:00:00Z".parse().unwrap();
    (noon + jiff::SignedDuration::from_secs(second as i64)).to_string()
}

fn click(id: usize, user: &str, second: usize) -> String {
    json!({ "id": id, "user": user, "at": time(second) }).to_string()
}

/// The distinct totals of the child `visits`, as each one's user, start and clicks.
fn totals(output: &str) -> BTreeSet<(String, String, u64)> {
    let lines = output.split_inclusive('\n').filter(|it| it.ends_with('\n'));
    let total = |it: Value| {
        let [user, start] = ["user", "start"].map(|name| it[name].as_str().unwrap().to_owned());
        (user, start, it["clicks"].as_u64().unwrap())
    };
    lines.map(|it| total(it.parse().unwrap())).collect()
}
