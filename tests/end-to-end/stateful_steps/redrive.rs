//! A redrive counts each failed message once, and only sends a refused record again.

use rdkafka::producer::BaseRecord;
use serde_json::Value;
use weir_tests::{
    Project, Signal,
    servers::postgres::Database,
    systems::{IN, System, Topics},
};

use super::{BY_MINUTE, click, step, time};
use crate::{TO_STDOUT, lines};

const DEAD: &str = "[dead_letter]\ntype = 'file'\npath = 'dead'\n";
const REFUSING: &str = "component = 'tally.wasm'\nparameters = { does = 'refuse', on = 'b' }\n";

fn redrive(step: &Project) -> weir_tests::Finished {
    step.command("redrive step.toml")
}

/// The key and the count of each of the child `tally`'s totals, sorted.
fn counts(output: &str) -> Vec<String> {
    let totals = output.lines().map(|it| it.parse::<Value>().unwrap());
    let mut counts =
        Vec::from_iter(totals.map(|it| format!("{} {}", it["key"].as_str().unwrap(), it["count"])));
    counts.sort();
    counts
}

/// Has read three rows, of which the two of `b` are dead letters. Its window is open.
fn with_two_letters() -> Project {
    let child = format!("{REFUSING}{BY_MINUTE}{DEAD}[stop]\nmessages = 3");
    let input = lines(&[click(1, "a", 1), click(2, "b", 2), click(3, "b", 3)]);
    let step = step("type = 'file'\npath = 'in'", TO_STDOUT, &child).with("in", input);
    step.run().exits(0).prints("");
    step
}

#[test]
fn a_letter_is_counted_once_however_often_it_is_redriven() {
    let step = with_two_letters();
    redrive(&step).exits(0).says("failed 2");
    let letters = step.read("dead");
    step.edit("step.toml", "'refuse'", "''");
    step.write("dead", letters.repeat(2));
    redrive(&step)
        .exits(0)
        .says("read 4, emitted 0, filtered 2, failed 0");
    // As after a kill between the commit and the removal of the letters.
    step.write("dead", letters);
    redrive(&step)
        .exits(0)
        .says("read 2, emitted 0, filtered 2, failed 0");
    assert_eq!(counts(&step.run().exits(0).stdout), ["a 1", "b 2"]);
}

#[test]
fn a_letter_stays_if_it_is_redriven_into_other_state() {
    let step = with_two_letters();
    step.edit("step.toml", "'refuse'", "''");
    step.command("redrive step.toml --state other")
        .exits(0)
        .says("written for other state");
    assert_eq!(step.read("dead").lines().count(), 2);
    step.shell("env -u WEIR_STATE_DIR weir redrive step.toml")
        .finish()
        .exits(2)
        .says("--state");
    redrive(&step).exits(0).says("failed 0");
    assert_eq!(counts(&step.run().exits(0).stdout), ["a 1", "b 2"]);
}

#[test]
fn a_refused_record_is_sent_again_without_its_child() {
    let database = Database::with(
        "CREATE TABLE t (key text CONSTRAINT no_b CHECK (key <> 'b'), at timestamptz, count int)",
    );
    let sink = format!("{}\ntable = 't'", database.keys());
    let input = lines(&[click(1, "a", 1), click(2, "b", 2), click(3, "b", 3)]);
    let step = step(
        "type = 'file'\npath = 'in'",
        &sink,
        &format!("component = 'tally.wasm'\n{BY_MINUTE}{DEAD}"),
    )
    .with("in", input);
    step.run()
        .exits(0)
        .says("read 3, emitted 1, filtered 0, failed 1");
    redrive(&step)
        .exits(0)
        .says("read 1, emitted 0, filtered 0, failed 1");
    database.run("ALTER TABLE t DROP CONSTRAINT no_b");
    redrive(&step)
        .exits(0)
        .says("read 1, emitted 1, filtered 0, failed 0");
    let stored = database.run(&format!(
        "SELECT key || count FROM t WHERE at = '{}' ORDER BY key",
        time(60)
    ));
    assert_eq!(
        (stored, step.read("dead")),
        (vec!["a1".to_owned(), "b2".to_owned()], String::new())
    );
}

#[test]
fn on_kafka_a_redrive_adds_to_the_changelog_and_is_never_a_second_writer() {
    let topics = Topics::new(2);
    let topic = topics.name(IN);
    let send = |partition: i32, user: &str, second: usize| {
        let body = click(0, user, second);
        let record = BaseRecord::to(&topic)
            .partition(partition)
            .key(user.as_bytes());
        topics.kafka.produce([record.payload(body.as_bytes())]);
    };
    let child = format!(
        "{REFUSING}{}{DEAD}[batch]\nduration = '10ms'",
        BY_MINUTE.replace("'user'", "'key'")
    );
    let step = step(&topics.source(), TO_STDOUT, &child);
    send(0, "a", 1);
    send(1, "b", 2);
    let mut weir = step.start();
    weir.until("both are committed", |_| topics.committed() == [1, 1]);
    step.edit("step.toml", "'refuse'", "''");
    step.command("redrive step.toml --state second")
        .exits(1)
        .says("stop");
    weir.end_with(Signal::TERM).exits(0);

    step.command("redrive step.toml --state second")
        .exits(0)
        .says("read 1, emitted 0, filtered 0, failed 0");
    send(1, "b", 3);
    (0..2).for_each(|partition| send(partition, "z", 600));
    let mut weir = step.start();
    weir.until("the windows close", |it| {
        it.stdout().matches('\n').count() == 2
    });
    assert_eq!(counts(&weir.stdout()), ["a 1", "b 2"]);
}
