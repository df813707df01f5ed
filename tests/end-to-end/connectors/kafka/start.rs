//! `start` at a time.

use jiff::{SignedDuration, Timestamp};
use rdkafka::producer::BaseRecord;
use weir_tests::{
    Signal,
    systems::{IN, System, Topics},
};

use super::{print, state::DEDUPE};
use crate::connectors::examples::{converts, example, reading};

const TIME: &str = "2025-01-31T08:00:00Z";

/// Each record is a partition, its milliseconds after `time`, and its body.
fn put(topics: &Topics, time: Timestamp, records: &[(i32, i64, &str)]) {
    let name = topics.name(IN);
    (topics.kafka).produce(records.iter().map(|&(partition, after, body)| {
        let record = BaseRecord::to(&name).partition(partition);
        (record.timestamp(time.as_millisecond() + after)).payload(body.as_bytes())
    }));
}

fn starts_at_a_time(more: &str) {
    let (topics, time) = (Topics::new(4), TIME.parse().unwrap());
    let records = [
        (0, -1, "before"),
        (0, 0, "at"),
        (0, -5, "behind"),
        (1, -9, "old"),
        (1, -8, "older"),
        (2, 7, "after"),
    ];
    put(&topics, time, &records);
    let source = format!("{}\nstart = '{TIME}'", topics.source());
    let step = print(&source, &format!("{more}\n[stop]\nmessages = 3"));
    let step = step.variable("WEIR_STATE_DIR", "state");
    let sorted = |text: String| {
        let mut lines = Vec::from_iter(text.lines());
        lines.sort();
        lines.join(" ")
    };
    assert_eq!(sorted(step.run().exits(0).stdout), "after at behind");
    assert_eq!(topics.committed(), [3, 2, 1, 0]);

    // The group exists now, so no time moves it either way.
    put(&topics, time, &[(1, -3, "a"), (3, -2, "b"), (0, 9, "c")]);
    let done = step.run().exits(0);
    assert!(!more.is_empty() || done.log.contains("`start` does not apply"));
    assert_eq!(sorted(done.stdout), "a b c");
}

#[test]
fn each_partition_starts_at_its_first_record_from_that_time_or_else_at_its_end() {
    starts_at_a_time("");
}

#[test]
fn a_step_with_state_starts_there_too() {
    starts_at_a_time(DEDUPE);
}

#[test]
fn a_duration_is_resolved_once_so_that_a_kill_skips_nothing() {
    let (topics, hour_ago) = (
        Topics::new(1),
        Timestamp::now() - SignedDuration::from_hours(1),
    );
    put(&topics, hour_ago, &[(0, -1, "before")]);
    let step = print(
        &(topics.source() + "\nstart = '1h'"),
        "[stop]\nmessages = 1",
    );
    let mut weir = step.start();
    weir.until("it has committed", |_| topics.committed() == [1]);
    weir.end_with(Signal::KILL).prints("");
    put(&topics, hour_ago, &[(0, -1, "late")]);
    step.run().exits(0).prints("late\n");
}

#[test]
fn a_start_that_is_no_past_time_is_refused() {
    for (start, cause) in [
        ("'2999-01-01'", "in the future"),
        ("'2025-01-31T08:00:00'", "a time with its offset"),
        (TIME, "in quotes"),
    ] {
        let source = format!("type = 'kafka'\nbrokers = 'b'\ntopics = 't'\nstart = {start}");
        let done = print(&source, "").command("check step.toml");
        done.exits(2).says(cause).says("step.toml:5:");
    }
}

#[test]
fn the_example_replays_from_its_time() {
    let topics = Topics::new(1);
    let records = [(0, -1, &*reading(1)), (0, 0, &*reading(2))];
    put(&topics, TIME.parse().unwrap(), &records);
    let step = example("kafka-start")
        .variable("KAFKA_BROKERS", &topics.kafka.brokers)
        .variable("TOPIC", topics.name(IN));
    converts(step.start(), 2);
}
