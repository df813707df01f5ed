//! When a step with state in a changelog topic refuses to go on.

use std::time::Duration;

use rdkafka::producer::{BaseRecord, Producer};
use weir_tests::{
    counting::{Clicks, manifest},
    servers::{
        PASSWORD,
        kafka::{Kafka, Listener, Resource, Right, STATEFUL_USER},
    },
    systems::{DEAD, IN, System, Topics, step},
};

use super::state::{
    DEDUPE, FIT, assert_exact, changelog, count, host, transactional_producer, undivided,
    until_counted,
};
use crate::bodies;

const ASKS_FOR_RESET: &str = "weir state reset";
const RESET: &str = "state reset step.toml";

#[test]
fn a_step_does_not_join_the_group_of_another_that_has_no_state_yet() {
    let topics = Topics::new(1);
    let manifest = step(&topics, DEDUPE);
    let (first, other) = (
        host(&manifest),
        host(&manifest.replace(&topics.name(IN), &topics.name(DEAD))),
    );
    let mut running = first.start();
    running.until("it has joined", |_| {
        topics.kafka.members(&topics.prefix) == 1
    });
    other
        .run()
        .exits(1)
        .says("another step with state is running in group");
}

#[test]
fn a_step_does_not_take_over_the_state_of_another_that_has_its_group() {
    let topics = Topics::new(1);
    topics.put(IN, &bodies(0..2));
    let manifest = step(&topics, &format!("{DEDUPE}\n[stop]\nmessages = 2"));
    host(&manifest).run().exits(0);
    topics.put(DEAD, &bodies(0..2));
    let other = host(&manifest.replace(&topics.name(IN), &topics.name(DEAD)));
    other.run().exits(1).says("give each its own");
}

#[test]
fn a_reset_leaves_the_state_of_another_group_in_the_same_changelog() {
    let topics = Topics::new(1);
    let (topic, producer) = (
        changelog(&topics),
        transactional_producer(topics.kafka, &topics.prefix),
    );
    topics.kafka.create_with(&topic, 1, &FIT);
    let commit = r#"{"version":1,"group":"other","shards":1,"writer":1,"topics":{}}"#;
    let record = BaseRecord::to(&topic).key("#commit").payload(commit);
    producer.send(record).unwrap();
    (producer.commit_transaction(Duration::from_secs(60))).unwrap();
    let reset = host(&manifest(&topics)).command(RESET);
    reset.exits(1).says("holds the state of group `other`");
}

#[test]
fn offsets_that_were_moved_by_hand_need_a_reset() {
    let topics = Topics::new(1);
    let (step, mut clicks) = (host(&manifest(&topics)), Clicks::new(&topics, 1));
    clicks.in_minute(0);
    count(&step, &clicks);
    topics.kafka.commit(&topics.prefix, &topics.name(IN), 0, "");
    step.run()
        .exits(1)
        .says("has been moved to 0")
        .says(ASKS_FOR_RESET);
    step.command(RESET).exits(0);
    assert_eq!(topics.committed(), [0]);
    assert_exact(step.start(), &mut clicks);
}

#[test]
fn added_partitions_and_another_division_of_the_state_need_a_reset() {
    let topics = Topics::new(2);
    let (step, mut clicks) = (host(&manifest(&topics)), Clicks::new(&topics, 2));
    let mut weir = step.start();
    clicks.in_minute(0);
    until_counted(&mut weir, &clicks);
    topics.kafka.grow(&topics.name(IN), 3);
    clicks.partitions = 3;
    for done in [weir.wait(), step.run()] {
        done.exits(1).says("divided into 3").says(ASKS_FOR_RESET);
    }
    step.command(RESET).exits(0);
    clicks.in_minute(0);
    count(&step, &clicks);

    step.write("step.toml", undivided(&manifest(&topics)));
    step.run()
        .exits(1)
        .says("divided into 1")
        .says(ASKS_FOR_RESET);
    step.command(RESET).exits(0);
    clicks.forget();
    clicks.in_minute(0);
    assert_exact(step.start(), &mut clicks);
}

#[test]
fn a_deleted_changelog_needs_a_reset_after_which_no_old_cache_is_used() {
    let topics = Topics::new(1);
    let (manifest, mut clicks) = (manifest(&topics), Clicks::new(&topics, 1));
    let (old, other) = (host(&manifest), host(&manifest));
    clicks.in_minute(0);
    count(&old, &clicks);
    topics.kafka.delete(&changelog(&topics));
    old.run()
        .exits(1)
        .says("has been deleted")
        .says(ASKS_FOR_RESET);
    topics.kafka.create_with(&changelog(&topics), 1, &FIT);
    other
        .run()
        .exits(1)
        .says("has been deleted")
        .says(ASKS_FOR_RESET);
    other.command(RESET).exits(0);
    clicks.forget();
    // The new log grows past the old cache's position.
    clicks.in_minute(1);
    clicks.in_minute(1);
    count(&other, &clicks);
    assert_exact(old.start(), &mut clicks);
}

#[test]
fn a_source_topic_that_is_created_again_needs_a_reset() {
    let topics = Topics::new(1);
    let (step, mut clicks) = (host(&manifest(&topics)), Clicks::new(&topics, 1));
    let mut weir = step.start();
    clicks.in_minute(0);
    until_counted(&mut weir, &clicks);
    topics.kafka.delete(&topics.name(IN));
    topics.kafka.create(&topics.name(IN), 1);
    let mut clicks = Clicks::new(&topics, 1);
    clicks.in_minute(0);
    clicks.in_minute(0);
    for done in [weir.wait(), step.run()] {
        done.exits(1).says(ASKS_FOR_RESET).never_says("has a gap");
    }
    step.command(RESET).exits(0);
    assert_exact(step.start(), &mut clicks);
}

#[test]
fn a_running_steps_state_can_be_read_but_not_reset() {
    let topics = Topics::new(2);
    let (manifest, mut clicks) = (manifest(&topics), Clicks::new(&topics, 2));
    let (step, elsewhere) = (host(&manifest), host(&manifest));
    let mut weir = step.start();
    clicks.in_minute(0);
    until_counted(&mut weir, &clicks);
    let exported = elsewhere.command("state export step.toml").exits(0).stdout;
    assert_eq!(exported.matches(r#""clicks":1"#).count(), 12, "{exported}");
    elsewhere
        .command(RESET)
        .exits(1)
        .says("stop it on every host");
    assert!(!assert_exact(weir, &mut clicks).contains("warn"));
}

#[test]
fn an_unfit_or_newer_changelog_is_refused_with_the_fix() {
    let topics = Topics::new(1);
    let (step, topic, kafka) = (host(&manifest(&topics)), changelog(&topics), topics.kafka);
    for (partitions, settings, fix) in [
        (1, &FIT[1..], "--add-config cleanup.policy=compact"),
        (1, &FIT[..1], "--add-config max.message.bytes=1114112"),
        (2, &FIT[..], ASKS_FOR_RESET),
    ] {
        kafka.create_with(&topic, partitions, settings);
        step.run().exits(1).says(fix);
        kafka.delete(&topic);
    }
    kafka.create_with(&topic, 1, &FIT);
    let producer = transactional_producer(kafka, &topic);
    let newer = BaseRecord::to(&topic)
        .key("#commit")
        .payload(r#"{"version":2}"#);
    producer.send(newer).unwrap();
    producer
        .commit_transaction(Duration::from_secs(60))
        .unwrap();
    step.run()
        .exits(1)
        .says("format version 2, from a newer release");
}

#[test]
fn a_step_names_each_permission_that_its_changelog_lacks_and_needs_no_others() {
    let topics = Topics::on(Kafka::local(), 1);
    let (kafka, topic, mut clicks) = (topics.kafka, changelog(&topics), Clicks::new(&topics, 1));
    let login = format!(
        "brokers = '{}'\nusername = '{STATEFUL_USER}'\npassword = '{PASSWORD}'\n#",
        kafka.brokers_at(Listener::Sasl)
    );
    let step = host(&manifest(&topics).replacen("brokers =", &login, 1));
    kafka.allow(
        STATEFUL_USER,
        Right::Read,
        Resource::Topic,
        &topics.name(IN),
    );
    kafka.allow(STATEFUL_USER, Right::Read, Resource::Group, &topics.prefix);
    for (lacking, right) in [
        (
            "grant it Create, Read, Write and DescribeConfigs",
            Right::Read,
        ),
        ("or run `kafka-topics.sh --create", Right::Create),
        ("lacks the right DescribeConfigs", Right::DescribeConfigs),
        ("lacks the right Write on topic", Right::Write),
    ] {
        step.run().exits(1).says(lacking).says(&topic);
        kafka.allow(STATEFUL_USER, right, Resource::Topic, &topic);
    }
    step.run()
        .exits(1)
        .says(&format!("transactional ids with the prefix `{topic}`"));
    kafka.allow(
        STATEFUL_USER,
        Right::Write,
        Resource::TransactionalIdPrefix,
        &topic,
    );
    clicks.in_minute(0);
    assert_exact(step.start(), &mut clicks);
}
