//! `delivery = "exactly-once"` on real servers. The pipeline's simulation has the faults between the
//! stages of a commit.

mod check;
mod files;
mod kafka;
mod postgres;
mod stored;

use weir_tests::{Project, chaos::Plan, exactly_once::Route, systems::System};

use crate::project;

const ONCE: &str = "delivery = 'exactly-once'\n";

/// Runs with `--state`.
fn step(sections: &str) -> Project {
    project(&format!("{ONCE}{sections}")).variable("WEIR_STATE_DIR", "state")
}

/// A step between two systems, with dead letters. `child` extends `[child]`.
fn between(source: &dyn System, sink: &dyn System, child: &str) -> Project {
    let manifest = route(source, sink, true).manifest(child);
    project(&manifest).variable("WEIR_STATE_DIR", "state")
}

fn route<'a>(source: &'a dyn System, sink: &'a dyn System, has_successor: bool) -> Route<'a> {
    Route {
        source,
        sink,
        has_successor,
    }
}

/// Kills a host four times: after a cut, a freeze, a restart and an outage.
fn survives_chaos(source: &dyn System, sink: &dyn System, has_successor: bool) {
    let plan = Plan {
        messages: 12_000,
        poison_one_in: 1000,
        kills: 4,
    };
    let report = route(source, sink, has_successor).run(env!("CARGO_BIN_EXE_weir"), plan);
    assert!(
        report.passed() && (report.duplicated, report.dead_lettered) == (0, 12),
        "{report}"
    );
}

fn sorted(system: &dyn System, destination: &str) -> Vec<String> {
    let received = system.received(destination).into_iter();
    let mut texts = Vec::from_iter(received.map(|it| String::from_utf8(it).unwrap()));
    texts.sort();
    texts
}

fn put(system: &dyn System, texts: &[&str]) {
    system.put(
        weir_tests::systems::IN,
        &Vec::from_iter(texts.iter().map(|&it| it.into())),
    );
}
