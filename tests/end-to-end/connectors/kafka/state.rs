//! State in a changelog topic: how it is kept, and how it moves between hosts.

use std::{fs, ops::Range, time::Duration};

use rdkafka::{
    Message,
    producer::{BaseProducer, BaseRecord, Producer},
};
use serde_json::Value;
use weir_tests::{
    Project, Running, Signal,
    counting::{self, Click, Clicks, Plan, manifest},
    eventually,
    host::{ADMIN_TOKEN, Host},
    repository,
    servers::kafka::Kafka,
    systems::{IN, OUT, System, Topics, step},
};

use super::serve;
use crate::{bodies, project};

pub(super) const DEDUPE: &str = "[dedupe]\nkey = 'message'\nwithin = '1h'";
pub(super) const FIT: [(&str, &str); 2] = [
    ("cleanup.policy", "compact"),
    ("max.message.bytes", "1114112"),
];

pub(super) fn host(manifest: &str) -> Project {
    counting::host(env!("CARGO_BIN_EXE_weir"), manifest)
}

pub(super) fn changelog(topics: &Topics) -> String {
    topics.name(".weir-state")
}

fn with_source_keys(manifest: &str, keys: &str) -> String {
    manifest.replace("group =", &format!("{keys}\ngroup ="))
}

/// Takes the user from the body, so the state does not follow the records' keys.
pub(super) fn undivided(manifest: &str) -> String {
    manifest.replace("from = 'key'", "from = 'message'")
}

#[track_caller]
pub(super) fn until_counted(weir: &mut Running, clicks: &Clicks) {
    weir.until("all clicks are committed", |_| clicks.are_committed());
}

/// Runs a host until it has counted what was sent.
#[track_caller]
pub(super) fn count(host: &Project, clicks: &Clicks) -> String {
    let mut weir = host.start();
    until_counted(&mut weir, clicks);
    weir.end_with(Signal::TERM).exits(0).log
}

/// Closes the windows, and asserts that each has had exactly one record, with the right count.
#[track_caller]
pub(super) fn assert_exact(mut weir: Running, clicks: &mut Clicks) -> String {
    clicks.close_windows();
    until_counted(&mut weir, clicks);
    weir.until("the windows have closed", |_| {
        let tally = clicks.tally();
        tally.missing <= tally.wrong
    });
    let log = weir.end_with(Signal::TERM).exits(0).log;
    let tally = clicks.tally();
    assert!(tally.is_exact() && tally.duplicated == 0, "{tally}\n{log}");
    log
}

pub(super) fn transactional_producer(kafka: &Kafka, id: &str) -> BaseProducer {
    let mut config = kafka.config();
    config.set("transactional.id", id);
    // Longer than any test waits.
    config.set("transaction.timeout.ms", "900000");
    let producer: BaseProducer = config.create().unwrap();
    producer.init_transactions(None).unwrap();
    producer.begin_transaction().unwrap();
    producer
}

/// The hosts that have committed to each shard.
fn writers(topics: &Topics) -> Vec<(i32, u64)> {
    let records = topics.kafka.read(&changelog(topics)).into_iter();
    let commits = records.filter(|it| it.key() == Some(b"#commit"));
    let mut writers = Vec::from_iter(commits.map(|it| {
        let commit: Value = serde_json::from_slice(it.payload().unwrap()).unwrap();
        (it.partition(), commit["writer"].as_u64().unwrap())
    }));
    writers.sort();
    writers.dedup();
    writers
}

fn follows_partitions(edit: impl Fn(String) -> String) {
    let topics = Topics::new(4);
    let (manifest, mut clicks) = (edit(manifest(&topics)), Clicks::new(&topics, 4));
    let (first, second) = (host(&manifest), host(&manifest));
    let mut first = first.start();
    clicks.in_minute(0);
    until_counted(&mut first, &clicks);
    let mut second = second.start();
    second.until("it has counted in two partitions", |_| {
        clicks.in_minute(0);
        writers(&topics).len() == 6
    });
    clicks.in_minute(1);
    until_counted(&mut first, &clicks);
    first.end_with(Signal::TERM).exits(0).never_says("warn");
    clicks.in_minute(1);
    assert!(!assert_exact(second, &mut clicks).contains("warn"));
}

#[test]
fn state_follows_partitions_between_hosts() {
    follows_partitions(|it| it);
}

#[test]
#[ignore = "run by make test-full"]
fn full_state_follows_partitions_under_the_consumer_protocol() {
    let keys = "group.protocol = 'consumer'";
    follows_partitions(|it| it.replace("session.timeout.ms = 6000", keys));
}

#[test]
fn a_killed_host_goes_on_from_a_cache_that_is_current_or_behind() {
    let topics = Topics::new(2);
    let (manifest, mut clicks) = (manifest(&topics), Clicks::new(&topics, 2));
    let (own, other) = (host(&manifest), host(&manifest));
    clicks.in_minute(0);
    let mut weir = own.start();
    until_counted(&mut weir, &clicks);
    weir.end_with(Signal::KILL);
    for host in [&own, &other] {
        clicks.in_minute(0);
        count(host, &clicks);
    }
    clicks.in_minute(0);
    assert_exact(own.start(), &mut clicks);
}

#[test]
fn a_former_owners_open_transaction_is_fenced_and_leaves_no_trace() {
    let topics = Topics::new(1);
    let (manifest, mut clicks) = (manifest(&topics), Clicks::new(&topics, 1));
    clicks.in_minute(0);
    count(&host(&manifest), &clicks);
    let (topic, writer) = (changelog(&topics), writers(&topics)[0].1);
    let former = transactional_producer(topics.kafka, &format!("{topic}.{writer:016x}"));
    for record in topics.kafka.read(&topic) {
        let tombstone = BaseRecord::<_, [u8]>::to(&topic).key(record.key().unwrap());
        former.send(tombstone).unwrap();
    }
    former.flush(None).unwrap();
    clicks.in_minute(0);
    assert_exact(host(&manifest).start(), &mut clicks);
    assert!(former.commit_transaction(None).is_err());
}

#[test]
fn a_frozen_owner_that_wakes_with_only_time_to_commit_is_fenced() {
    let topics = Topics::new(1);
    // An idle partition's time goes on, so the owner keeps committing without any message.
    let manifest = manifest(&topics).replace("idle = '0'", "idle = '200ms'\nlateness = '1h'");
    let (first, second) = (host(&manifest), host(&manifest));
    let (mut frozen, mut clicks) = (first.start(), Clicks::new(&topics, 1));
    clicks.in_minute(0);
    until_counted(&mut frozen, &clicks);
    let records = topics.kafka.count(&changelog(&topics));
    frozen.until("it commits while idle", |_| {
        topics.kafka.count(&changelog(&topics)) > records
    });
    frozen.signal(Signal::STOP);
    let mut next = second.start();
    clicks.in_minute(0);
    until_counted(&mut next, &clicks);
    frozen.signal(Signal::CONT);
    frozen.until_logged("warn");
    next.end_with(Signal::TERM).exits(0);
    clicks.in_minute(0);
    assert_exact(frozen, &mut clicks);
}

#[test]
fn commits_go_on_after_the_connections_were_cut() {
    let topics = Topics::behind_proxies(1, &Default::default());
    let (step, mut clicks) = (host(&manifest(&topics)), Clicks::new(&topics, 1));
    let mut weir = step.start();
    for _ in 0..3 {
        clicks.in_minute(0);
        until_counted(&mut weir, &clicks);
        topics.proxies().unwrap()[0].cut();
    }
    assert_exact(weir, &mut clicks);
}

#[test]
#[ignore = "run by make test-full"]
fn full_counts_are_exact_when_coordinators_and_leaders_are_killed() {
    let cluster = Kafka::cluster(3);
    let topics = Topics::on(&cluster, 2);
    let (step, mut clicks) = (host(&manifest(&topics)), Clicks::new(&topics, 2));
    let mut weir = step.start();
    for topic in [
        "__consumer_offsets",
        "__transaction_state",
        &changelog(&topics),
    ] {
        clicks.in_minute(0);
        until_counted(&mut weir, &clicks);
        let leader = cluster.leader(topic).unwrap();
        cluster.stop(leader, Signal::KILL);
        clicks.in_minute(0);
        until_counted(&mut weir, &clicks);
        cluster.start(leader);
    }
    assert_exact(weir, &mut clicks);
}

#[test]
fn with_another_key_one_host_reads_every_partition_and_another_stands_by() {
    let topics = Topics::new(2);
    let (manifest, mut clicks) = (undivided(&manifest(&topics)), Clicks::new(&topics, 2));
    let (first, second) = (host(&manifest), host(&manifest));
    let mut active = first.start();
    clicks.in_minute(0);
    until_counted(&mut active, &clicks);
    let mut standby = second.start();
    standby.until("it has joined", |_| {
        topics.kafka.members(&topics.prefix) == 2
    });
    // This moves users to other partitions, which is harmless here.
    topics.kafka.grow(&topics.name(IN), 3);
    clicks.partitions = 3;
    clicks.in_minute(0);
    until_counted(&mut active, &clicks);
    active
        .end_with(Signal::TERM)
        .exits(0)
        .says("read 24,")
        .never_says("warn");
    clicks.in_minute(0);
    assert!(assert_exact(standby, &mut clicks).contains("read 24,"));
}

#[test]
fn a_partition_that_is_far_ahead_waits_for_the_slowest_once_the_state_is_large() {
    let topics = Topics::new(2);
    let (topic, mut clicks) = (topics.name(IN), Clicks::new(&topics, 2));
    // Partition 0 stays at midnight, and has a backlog while this transaction is open.
    let (user, millis) = (0, 0);
    clicks.send(&[Click { user, millis }], Duration::ZERO);
    let open = transactional_producer(topics.kafka, &topics.prefix);
    (open.send(BaseRecord::<(), _>::to(&topic).payload("0").partition(0))).unwrap();
    open.flush(None).unwrap();
    let far_ahead = |users: Range<i32>| {
        let millis = 2 * 60 * 60 * 1000;
        Vec::from_iter(users.map(|it| Click {
            user: 2 * it + 1,
            millis,
        }))
    };
    clicks.send(&far_ahead(0..100_000), Duration::ZERO);
    let brokers = Vec::from_iter(topics.kafka.brokers.split(','));
    let keys = format!("connect = {brokers:?}\nmemory = '64MiB'");
    let project = project("").with_tenants("", &[("acme", &keys)]);
    project.copy("visits.wasm", "acme/visits.wasm");
    let manifest =
        undivided(&manifest(&topics)).replace("[child.state]", "memory = '16MiB'\n[child.state]");
    let host = Host::start(project.with("acme/relay.toml", manifest));
    let read = || host.step("acme/relay")["read"].as_u64().unwrap();

    let mut sent = 100_000;
    eventually("it reads no more", || {
        let before = read();
        clicks.send(&far_ahead(sent..sent + 2000), Duration::from_secs(3));
        sent += 2000;
        before > 50_000 && read() == before
    });
    open.abort_transaction(None).unwrap();
    eventually("it reads the rest", || read() == sent as u64 + 1);
}

#[test]
fn a_pattern_finds_new_topics_but_never_the_changelog() {
    let topics = Topics::new(1);
    let pattern = format!(
        "pattern = '{}(in|more|[.].*)'\nproperties.topic.metadata.refresh.interval.ms = 200\n#",
        topics.prefix
    );
    let manifest = step(&topics, DEDUPE);
    let step = host(&manifest.replace("topics =", &pattern));
    topics.put(IN, &bodies(0..10));
    let mut weir = step.start();
    weir.until("the first topic is read", |_| topics.committed() == [10]);
    let more = topics.name("more");
    topics.kafka.create(&more, 1);
    topics.kafka.fill(&more, &bodies(5..15));
    weir.until("the second is read", |_| {
        topics.kafka.committed(&topics.prefix, &more) == [10]
    });
    weir.end_with(Signal::TERM).exits(0).says("read 20,");
    assert_eq!(topics.received(OUT), bodies(0..15));
}

#[test]
fn a_step_is_idle_after_a_transactions_marker_but_not_while_it_is_open() {
    let topics = Topics::new(1);
    let (topic, producer) = (
        topics.name(IN),
        transactional_producer(topics.kafka, &topics.prefix),
    );
    topics.put(IN, &bodies(0..2));
    for body in bodies(1..3) {
        producer
            .send(BaseRecord::<(), _>::to(&topic).payload(&body))
            .unwrap();
    }
    producer.flush(None).unwrap();
    let more = "[dedupe]\nkey = 'message'\nwithin = '1h'\n[stop]\nidle = '1ms'";
    let step = host(&step(&topics, more));
    let mut weir = step.start();
    weir.until("it reaches the transaction", |_| topics.committed() == [2]);
    std::thread::sleep(Duration::from_secs(2));
    producer.commit_transaction(None).unwrap();
    weir.wait().exits(0).says("read 4,");
    assert_eq!(topics.received(OUT), bodies(0..3));
}

#[test]
fn a_marker_that_comes_after_the_last_commit_is_committed_too() {
    let topics = Topics::new(1);
    let producer = transactional_producer(topics.kafka, &topics.prefix);
    topics.put(IN, &bodies(0..2));
    let step = host(&step(&topics, DEDUPE));
    let mut weir = step.start();
    weir.until("the records are read", |_| topics.committed() == [2]);
    let topic = topics.name(IN);
    let record = BaseRecord::<(), _>::to(&topic).payload("aborted");
    producer.send(record).unwrap();
    producer.flush(None).unwrap();
    producer.abort_transaction(None).unwrap();
    weir.until("the group has no lag", |_| topics.committed() == [4]);
}

#[test]
fn a_restore_shows_in_the_status_and_the_metrics_until_it_ends() {
    let topics = Topics::new(1);
    let topic = format!("acme.{}", changelog(&topics));
    topics.kafka.create_with(&topic, 1, &FIT);
    let open = transactional_producer(topics.kafka, &topics.prefix);
    open.send(BaseRecord::<_, [u8]>::to(&topic).key("k"))
        .unwrap();
    open.flush(None).unwrap();
    let host = serve(&topics, &step(&topics, DEDUPE));
    let restore = || host.step("acme/relay")["keyed_state"]["restore"].take();
    eventually("it is restoring", || restore()["partitions"] == 1);
    let metric = r#"weir_step_restoring_partitions{tenant="acme",step="relay"} 1"#;
    assert!(host.get("/metrics", ADMIN_TOKEN).1.contains(metric));
    host.command("status relay").shows("restoring");
    open.abort_transaction(None).unwrap();
    eventually("it is restored", || restore().is_null());
}

#[test]
fn state_that_is_added_to_a_group_starts_at_its_offsets_and_outlasts_them() {
    let topics = Topics::new(1);
    let mut clicks = Clicks::new(&topics, 1);
    clicks.in_minute(0);
    clicks.forget();
    topics
        .kafka
        .commit(&topics.prefix, &topics.name(IN), 12, "");
    let step = host(&with_source_keys(&manifest(&topics), "start = 'latest'"));
    clicks.in_minute(0);
    count(&step, &clicks);
    topics.kafka.delete_group(&topics.prefix);
    clicks.in_minute(0);
    assert!(assert_exact(step.start(), &mut clicks).contains("goes on from offset 24"));
}

#[test]
#[ignore = "run by make test-full"]
fn full_a_cache_that_is_older_than_the_tombstones_is_restored_again() {
    let topics = Topics::new(1);
    let eager = [
        ("delete.retention.ms", "100"),
        ("segment.ms", "100"),
        ("min.cleanable.dirty.ratio", "0"),
    ];
    (topics.kafka).create_with(&changelog(&topics), 1, &[&FIT[..], &eager].concat());
    let (manifest, mut clicks) = (manifest(&topics), Clicks::new(&topics, 1));
    let (stale, other) = (host(&manifest), host(&manifest));
    clicks.in_minute(0);
    count(&stale, &clicks);
    let mut weir = other.start();
    clicks.in_minute(0);
    clicks.in_minute(2);
    until_counted(&mut weir, &clicks);
    weir.until("the closed windows' tombstones are gone", |_| {
        // Only a segment that has a successor is compacted.
        let (user, millis) = (0, 130_000);
        clicks.send(&[Click { user, millis }], Duration::ZERO);
        let records = topics.kafka.read(&changelog(&topics));
        topics.count(OUT) == 12 && records.iter().all(|it| it.payload().is_some())
    });
    weir.end_with(Signal::TERM).exits(0);
    assert_exact(stale.start(), &mut clicks);
}

#[test]
fn a_tenants_changelog_carries_its_name_whatever_its_group() {
    let topics = Topics::new(1);
    topics.put(IN, &[bodies(0..5), bodies(0..5)].concat());
    let host = serve(&topics, &step(&topics, DEDUPE));
    eventually("all are committed", || topics.committed() == [10]);
    host.running.end_with(Signal::TERM).exits(0);
    assert_eq!(topics.received(OUT), bodies(0..5));
    assert!(topics.kafka.count(&format!("acme.{}", changelog(&topics))) > 5);
    assert_eq!(topics.kafka.count(&changelog(&topics)), 0);
}

#[test]
fn the_example_is_divided_by_partition() {
    let topics = Topics::new(2);
    let (topic, mut clicks) = (topics.name(IN), Clicks::new(&topics, 2));
    let totals = format!("{topic}.totals");
    topics.kafka.create(&totals, 1);
    let example = fs::read_to_string(repository().join("guests/examples/visits/kafka.toml"));
    let step = host(&example.unwrap().replace(
        "topics =",
        &format!("group = '{}'\ntopics =", topics.prefix),
    ))
    .variable("KAFKA_BROKERS", &topics.kafka.brokers)
    .variable("TOPIC", &topic);
    clicks.in_minute(0);
    clicks.close_windows();
    let mut weir = step.start();
    weir.until("the totals are delivered", |_| {
        topics.kafka.count(&totals) == 12
    });
    weir.end_with(Signal::TERM).exits(0);
    assert_eq!(writers(&topics).len(), 2);
}

#[test]
fn a_short_chaos_run_counts_every_window_exactly() {
    let plan = Plan {
        events: 30_000,
        rounds: 3,
    };
    let tally = plan.run(env!("CARGO_BIN_EXE_weir"), |_| {});
    assert!(tally.is_exact(), "{tally}");
}
