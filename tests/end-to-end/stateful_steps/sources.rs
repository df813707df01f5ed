//! Each kind of source counts exactly, or does not start.

use std::collections::{BTreeMap, BTreeSet};

use weir_tests::{
    Project, Signal,
    servers::{postgres::Database, rabbitmq::Rabbit},
    systems::{IN, Queues, System},
};

use super::{BY_MINUTE, click, step, time, totals};
use crate::{TO_STDOUT, lines, project};

const CLICKS: usize = 6000;
const FILE: &str = "type = 'file'\npath = 'in'";

fn counting(source: &str, more: &str) -> Project {
    step(
        source,
        "type = 'file'\npath = 'out'",
        &format!("component = 'visits.wasm'\n{BY_MINUTE}{more}"),
    )
}

fn clicks() -> impl Iterator<Item = (usize, String, usize)> {
    (0..CLICKS).map(|id| (id, format!("user {}", id * id % 17), id / 4))
}

fn expected() -> BTreeSet<(String, String, u64)> {
    let mut counts = BTreeMap::new();
    for (_, user, second) in clicks() {
        *counts.entry((user, time(second / 60 * 60))).or_default() += 1;
    }
    (counts
        .into_iter()
        .map(|((user, start), count)| (user, start, count)))
    .collect()
}

/// Kills the step each time that it has closed some more windows.
fn kill_repeatedly(step: &Project, mut meanwhile: impl FnMut()) {
    for round in 1..=4 {
        let mut weir = step.start();
        let has_closed = |count| totals(&step.read("out")).len() >= count;
        weir.until("windows close", |_| has_closed(round * 40));
        meanwhile();
        weir.until("more close", |_| has_closed(round * 40 + 15));
        weir.end_with(Signal::KILL);
    }
}

const SLOWLY: &str = "[batch]\nsize = 50\nrate = 1500\nduration = '20ms'\n";

#[test]
fn a_file_is_counted_exactly_through_kills() {
    let input = Vec::from_iter(clicks().map(|(id, user, second)| click(id, &user, second)));
    let step = counting(FILE, SLOWLY).with("in", lines(&input));
    kill_repeatedly(&step, || {});
    step.run().exits(0).says("going on after line");
    assert_eq!(totals(&step.read("out")), expected());
}

#[test]
fn a_queue_with_dedupe_is_counted_exactly_through_kills_and_cut_connections() {
    let queues = Queues::new(Rabbit::shared());
    let last = (CLICKS, "last".to_owned(), 2 * CLICKS);
    let bodies = clicks()
        .chain([last])
        .map(|(id, user, second)| click(id, &user, second).into_bytes());
    queues.put(IN, &Vec::from_iter(bodies));
    let step = counting(
        &queues.source(),
        &format!("{SLOWLY}[dedupe]\nkey = 'id'\nwithin = '1h'"),
    );
    kill_repeatedly(&step, || queues.proxies().unwrap()[0].cut());
    let mut weir = step.start();
    weir.until("all are closed", |_| {
        totals(&step.read("out")).len() >= expected().len()
    });
    weir.end_with(Signal::TERM).exits(0);
    assert_eq!(
        (totals(&step.read("out")), queues.count(IN)),
        (expected(), 0)
    );
}

#[test]
fn a_queue_is_not_read_without_a_place_for_the_state() {
    let queues = Queues::new(Rabbit::shared());
    let manifest = counting(&queues.source(), "").read("step.toml");
    project(&manifest)
        .run()
        .exits(2)
        .says("would be lost")
        .says("--state");
}

#[test]
fn a_pipe_that_ends_closes_its_windows_and_one_that_is_stopped_keeps_them() {
    let step = step(
        "type = 'file'\npath = '-'",
        TO_STDOUT,
        &format!("component = 'visits.wasm'\n{BY_MINUTE}"),
    );
    let mut weir = step.start();
    weir.feed(&lines(&[click(1, "a", 0), click(2, "a", 70)]));
    weir.until("the first closes", |it| it.stdout().contains('\n'));
    assert_eq!(
        totals(&weir.end_with(Signal::TERM).exits(0).stdout),
        [("a".into(), time(0), 1)].into()
    );

    let mut weir = step.start();
    weir.feed(&lines(&[click(3, "a", 80)]));
    assert_eq!(
        totals(&weir.finish().exits(0).stdout),
        [("a".into(), time(60), 2)].into()
    );
}

#[test]
fn the_pause_between_two_polls_of_a_table_is_not_idleness() {
    let insert = format!("INSERT INTO t (\"user\", at) VALUES ('a', '{}');", time(59));
    let database = Database::with(&format!(
        "CREATE TABLE t (id bigserial PRIMARY KEY, \"user\" text, at timestamptz); {insert}"
    ));
    let source = format!(
        "{}\ntable = 't'\ncursor = 'id'\npoll = '1h'",
        database.keys()
    );
    let step = counting(
        &source,
        "lateness = 0\nidle = '100ms'\n[stop]\nidle = '2s'\n[batch]\nduration = '10ms'",
    );
    step.run().exits(0).says("read 1, emitted 0");

    database.run(&insert);
    step.edit("step.toml", "'1h'", "'50ms'");
    step.edit("step.toml", "idle = '2s'", "idle = 0");
    let mut weir = step.start();
    weir.until("empty polls let time go on", |_| {
        step.read("out").contains('\n')
    });
    assert_eq!(totals(&step.read("out")), [("a".into(), time(0), 2)].into());
}

#[test]
fn without_a_time_windows_follow_the_clock() {
    let child = "component = 'visits.wasm'\n[child.state]\nkey = 'user'\nlateness = 0\nwindow = { size = '200ms' }";
    let step = step("type = 'file'\npath = '-'", TO_STDOUT, child);
    let (mut weir, before) = (
        step.start(),
        jiff::Timestamp::now() - jiff::SignedDuration::from_secs(1),
    );
    weir.feed(&lines(&[click(1, "a", 0)]));
    weir.until("the window closes", |it| it.stdout().contains('\n'));
    let (_, start, clicks) = totals(&weir.stdout()).pop_first().unwrap();
    assert!(
        clicks == 1 && start.parse::<jiff::Timestamp>().unwrap() > before,
        "{start}"
    );
}

#[test]
fn a_counted_line_that_has_grown_since_is_not_counted_again() {
    let child = "component = 'probe.wasm'\n[dedupe]\nkey = 'message'\nwithin = '1h'";
    let step = step(FILE, TO_STDOUT, child);
    let write_finished = |content: &str| {
        step.write("in", content);
        let file = std::fs::File::open(step.path("in")).unwrap();
        file.set_modified(std::time::UNIX_EPOCH).unwrap();
    };
    write_finished("1\n2");
    step.run().exits(0).prints("1\n2\n");
    write_finished("1\n23\n");
    let refused = step.run().exits(1).prints("");
    refused
        .says("line 2 was cut short")
        .says("weir state reset");
}

#[test]
fn another_file_needs_a_reset() {
    let step = counting(FILE, "").with("in", lines(&[click(1, "a", 0)]));
    step.run().exits(0);
    step.copy("in", "copy");
    step.edit("step.toml", "'in'", "'copy'");
    step.run()
        .exits(1)
        .says("another than before")
        .says("weir state reset");
}
