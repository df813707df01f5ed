//! From Kafka to Kafka.

use std::time::Duration;

use rdkafka::producer::BaseRecord;
use weir_tests::{
    Signal,
    counting::{self, Clicks},
    servers::{
        PASSWORD,
        kafka::{Kafka, LIMITED_USER, Listener, Resource, Right},
    },
    systems::{self, DEAD, Files, IN, OUT, System, Topics},
};

use super::{between, put, sorted, step, survives_chaos};
use crate::bodies;

#[test]
fn a_topic_reaches_another_once_through_chaos() {
    let topics = Topics::behind_proxies(3, &Default::default()).with_one_address();
    survives_chaos(&topics, &topics, true);
}

#[test]
fn a_record_that_one_topic_refuses_leaves_nothing_in_the_other_and_a_redrive_adds_it_once() {
    let topics = Topics::new(1);
    // A compacted topic needs a key.
    (topics.kafka).create_with(&topics.name("keyed"), 1, &[("cleanup.policy", "compact")]);
    let more = format!(
        "[[downstream]]\n{}\nkeep = ['key']\n[stop]\nmessages = 3",
        topics.sink("keyed")
    );
    let (step, name) = (between(&topics, &topics, &more), topics.name(IN));
    let keyless = |body: &'static str| BaseRecord::to(&name).payload(body.as_bytes());
    let keyed = |body| keyless(body).key(&b"k"[..]);
    topics.kafka.produce([keyed("a"), keyless("b"), keyed("c")]);
    step.run()
        .exits(0)
        .says("dead-lettered offset 1")
        .says("a compacted one needs a key");
    assert_eq!(
        [OUT, "keyed"].map(|it| sorted(&topics, it)),
        [["a", "c"]; 2]
    );
    assert_eq!(
        (topics.received(DEAD).len(), topics.committed()),
        (1, vec![3])
    );
    step.edit("step.toml", "keep = ['key']", "key = 'k'");
    for _ in 0..2 {
        step.command("redrive step.toml").exits(0);
        assert_eq!(
            [OUT, "keyed"].map(|it| sorted(&topics, it)),
            [["a", "b", "c"]; 2]
        );
    }
}

#[test]
fn a_topic_that_takes_only_small_batches_gets_every_record_once() {
    let topics = Topics::new(1);
    (topics.kafka).create_with(&topics.name("small"), 1, &[("max.message.bytes", "20000")]);
    let step = between(&topics, &topics, "[stop]\nmessages = 41");
    step.edit("step.toml", &topics.name(OUT), &topics.name("small"));
    let texts = Vec::from_iter(
        (0..41).map(|it| format!("{it:02}").repeat(if it == 20 { 15_000 } else { 1500 })),
    );
    put(&topics, &Vec::from_iter(texts.iter().map(String::as_str)));
    step.run().exits(0).says("dead-lettered offset 20");
    assert_eq!(
        sorted(&topics, "small"),
        [&texts[..20], &texts[21..]].concat()
    );
}

#[test]
fn a_group_beyond_the_end_of_its_log_goes_back_once() {
    for to_files in [false, true] {
        let (topics, files) = (Topics::new(1), Files::default());
        let sink: &dyn System = if to_files { &files } else { &topics };
        put(&topics, &["a", "b"]);
        (topics.kafka).commit(&topics.prefix, &topics.name(IN), 500, "");
        let step = between(&topics, sink, "[stop]\nmessages = 2");
        let done = step.run().exits(0);
        assert_eq!(done.log.matches("has a gap").count(), 1, "{}", done.log);
        assert_eq!(sorted(sink, OUT), ["a", "b"]);
    }
}

#[test]
fn a_topic_from_a_field_that_the_login_may_not_write_fails_its_message_alone() {
    let topics = Topics::on(Kafka::local(), 1);
    let [source, open, hidden] = [IN, OUT, "hidden"].map(|it| topics.name(it));
    for (right, resource, name) in [
        (Right::Read, Resource::Topic, &source),
        (Right::Read, Resource::Group, &topics.prefix),
        (Right::Write, Resource::Topic, &open),
        (
            Right::Write,
            Resource::TransactionalIdPrefix,
            &topics.name(".weir-state"),
        ),
    ] {
        topics.kafka.allow(LIMITED_USER, right, resource, name);
    }
    put(&topics, &[&open, &hidden, &source, &open]);
    let login = format!(
        "brokers = '{}'\nusername = '{LIMITED_USER}'\npassword = '{PASSWORD}'\n#",
        topics.kafka.brokers_at(Listener::Sasl)
    );
    let manifest = systems::step(&topics, "[errors]\nthen = 'skip'\n[stop]\nmessages = 4");
    let manifest = manifest.replace("topic = ", "topic = { field = 'message' }\n# ");
    let done = step(&manifest.replace("brokers =", &login)).run();
    done.exits(0).says("emitted 2, filtered 0, failed 2");
    assert_eq!(sorted(&topics, OUT), [&*open; 2]);
}

#[test]
fn hosts_that_join_and_leave_repeat_nothing() {
    for strategy in ["range", "cooperative-sticky"] {
        let topics = Topics::new(4);
        let step = between(&topics, &topics, "[batch]\nrate = 400\nduration = '20ms'");
        let property = format!("properties.partition.assignment.strategy = '{strategy}'\ngroup =");
        step.edit("step.toml", "group =", &property);
        topics.put(IN, &bodies(0..4000));
        let mut first = step.start();
        first.until("some are delivered", |_| topics.count(OUT) > 100);
        let mut second = step.start();
        second.until("both are members", |_| {
            topics.kafka.members(&topics.prefix) == 2
        });
        std::thread::sleep(Duration::from_secs(2));
        first.end_with(Signal::TERM).exits(0);
        second.until("all are committed", |_| topics.committed() == [1000; 4]);
        let mut found = sorted(&topics, OUT);
        assert_eq!(found.len(), 4000);
        found.dedup();
        assert_eq!(found.len(), 4000);
    }
}

#[test]
fn totals_commit_with_their_state_and_a_frozen_host_is_fenced() {
    let topics = Topics::new(3);
    let (manifest, mut clicks) = (counting::manifest(&topics), Clicks::new(&topics, 3));
    let [first, second] = [(); 2].map(|()| step(&format!("{manifest}[batch]\nduration = '2s'")));
    clicks.in_minute(0);
    let mut frozen = first.start();
    frozen.until("they are committed", |_| clicks.are_committed());
    // These close the first windows, and are in an open batch when the host freezes.
    clicks.in_minute(1);
    std::thread::sleep(Duration::from_millis(500));
    frozen.signal(Signal::STOP);
    let mut successor = second.start();
    successor.until("it has taken over", |_| clicks.are_committed());
    frozen.signal(Signal::CONT);
    frozen.until_logged("trying again");
    clicks.close_windows();
    successor.until("all are closed", |_| {
        clicks.are_committed() && clicks.tally().missing == 0
    });
    drop([frozen, successor].map(|it| it.end_with(Signal::TERM).exits(0)));
    let tally = clicks.tally();
    assert!(tally.is_exact() && tally.duplicated == 0, "{tally}");
}

#[test]
fn the_example_runs() {
    let topics = Topics::new(1);
    let name = topics.name(IN);
    for suffix in ["fahrenheit", "dead"] {
        topics.kafka.create(&format!("{name}.{suffix}"), 1);
    }
    put(
        &topics,
        &[
            r#"{"id":1,"sensor":"s","celsius":20,"site":"a","ts":5}"#,
            "not JSON",
        ],
    );
    let example = crate::project("").with_copy_of("guests/examples/workload");
    let example = example
        .variable("KAFKA_BROKERS", &topics.kafka.brokers)
        .variable("TOPIC", &name);
    let mut weir = example.weir(&["run", "exactly-once.toml"]);
    weir.until("both have arrived", |_| {
        ["in.fahrenheit", "in.dead"].map(|it| topics.received(it).len()) == [1, 1]
    });
    weir.end_with(Signal::TERM).exits(0);
}
