//! Records that the broker or the client refuses, and the records around them.

use weir_tests::{
    Finished,
    systems::{OUT, System, Topics},
};

use super::sink::produce;

const DEAD_LETTERS: &str = "[dead_letter]\ntype = 'file'\npath = 'dead'";

/// Sends `lines` to a one-partition topic with `settings`, and asserts that all except the `bad`
/// ones are stored, once and in order.
fn send(settings: &[(&str, &str)], keys: &str, lines: &[String], bad: &[usize]) -> Finished {
    let topics = Topics::new(1);
    topics.kafka.create_with(&topics.name("own"), 1, settings);
    let sink = format!("{}\n{keys}\n{DEAD_LETTERS}", topics.sink("own"));
    let step = produce(&lines.join("\n"), &sink);
    let done = step.run().exits(0);
    let good = lines.iter().enumerate().filter(|it| !bad.contains(&it.0));
    let good: Vec<&[u8]> = good.map(|it| it.1.as_bytes()).collect();
    assert!(topics.received("own") == good, "{}", done.log);
    assert_eq!(step.read("dead").lines().count(), bad.len());
    // The log names only the first few failures of a batch.
    bad.iter().take(5).fold(done, |done, row| {
        done.says(&format!("line {}: its record cannot be sent", row + 1))
    })
}

#[test]
fn keyless_records_for_a_compacted_topic_are_bad_and_the_rest_stored_once_in_order() {
    let bad = [0, 624, 625, 4000];
    let line = |row| match bad.contains(&row) {
        true => format!(r#"{{"n":{row}}}"#),
        false => format!(r#"{{"n":{row},"id":"{}"}}"#, row % 7),
    };
    let lines: Vec<String> = (0..5000).map(line).collect();
    let compacted = [
        ("cleanup.policy", "compact"),
        ("min.compaction.lag.ms", "3600000"),
    ];
    // Small batches, so that the client could have several in flight at once.
    let keys = "key = { field = 'id' }\nproperties.batch.size = 5000\n\
                [fields]\nmessage = {}\nid = 'string'";
    send(&compacted, keys, &lines, &bad).says("a compacted one needs a key");
    send(&compacted, "", &lines[..20], &Vec::from_iter(0..20));
}

#[test]
fn a_batch_over_the_topics_limit_is_split_and_keeps_its_order() {
    let line = |row| {
        format!(
            "{row} {}",
            "x".repeat(if row == 700 { 30_000 } else { 100 })
        )
    };
    let lines: Vec<String> = (0..1500).map(line).collect();
    // Only the batch with the large record is too large, and others follow it.
    let keys = "key = 'one'\nproperties.batch.num.messages = 60";
    send(&[("max.message.bytes", "20000")], keys, &lines, &[700]).says("it is larger");
}

#[test]
fn a_topic_that_takes_smaller_batches_than_the_client_makes_gets_every_record_in_order() {
    // The first batches are ten times the limit, although each record is far below it.
    let lines = Vec::from_iter((0..5000).map(|row| format!("{row} {}", "x".repeat(1000))));
    let keys = "compression = 'none'";
    send(&[("max.message.bytes", "100000")], keys, &lines, &[]);
}

#[test]
fn a_record_over_the_size_limit_is_dead_lettered_and_its_neighbours_delivered() {
    let lines = ["a".to_owned(), "x".repeat(2 << 20), "b".to_owned()];
    send(&[], "", &lines, &[1]).says("it is larger");
}

#[test]
fn a_timestamp_that_would_be_refused_or_replaced_makes_its_message_bad() {
    let times = [1, 0, 2, 9_000_000_000_000_i64, 3];
    let lines = times.map(|at| format!(r#"{{"at":{at}}}"#));
    let keys = "timestamp = { field = 'at' }\n[fields]\nmessage = {}\nat = 'integer'";
    let settings = [
        ("message.timestamp.after.max.ms", "60000"),
        ("retention.ms", "-1"),
    ];
    send(&settings, keys, &lines, &[1, 3]);
}

#[test]
fn a_topic_from_a_field_that_does_not_exist_fails_its_messages_alone() {
    let topics = Topics::new(1);
    let sink = (topics.sink(OUT)).replace("topic = ", "topic = { field = 'message' }\n# ");
    let [good, bad] = [OUT, "none"].map(|it| topics.name(it));
    let step = produce(
        &[&*good, &bad, &bad, &good].join("\n"),
        &format!("{sink}\n{DEAD_LETTERS}"),
    );
    step.run()
        .exits(0)
        .says("line 3: its record cannot be sent: its topic does not exist");
    assert_eq!(topics.count(OUT), 2);
}
