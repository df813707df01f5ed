//! A compacted topic as the table.

use rdkafka::producer::BaseRecord;
use weir_tests::{Project, Proxy, ProxyOptions, fresh_name, servers::kafka::Kafka};

use super::{Tiers, run_example, tiers};

const COMPACT: [(&str, &str); 1] = [("cleanup.policy", "compact")];

struct Topic {
    kafka: &'static Kafka,
    name: String,
}

impl Topic {
    fn on(kafka: &'static Kafka, partitions: i32) -> Self {
        let name = fresh_name();
        kafka.create_with(&name, partitions, &COMPACT);
        Self { kafka, name }
    }

    /// Each record is a partition, a key and a value. An empty value is a tombstone.
    fn put(&self, records: &[(i32, &str, &str)]) {
        self.kafka
            .produce(records.iter().map(|&(partition, key, value)| {
                let mut record = BaseRecord::to(&self.name)
                    .partition(partition)
                    .key(key.as_bytes());
                record.payload = Some(value.as_bytes()).filter(|it| !it.is_empty());
                record
            }));
    }

    /// `key` is the table's field in `on`.
    fn project(&self, brokers: &str, key: &str) -> Project {
        let name = &self.name;
        let source = format!("{{ type = 'kafka', brokers = '{brokers}', topics = '{name}' }}");
        let lookup = tiers(&source, "decode = { format = 'json' }\nmax_size = '8KiB'");
        Tiers::project(&lookup.replace("'id'", &format!("'{key}'")))
    }

    fn start(&self, key: &str) -> Tiers {
        Tiers::start(self.project(&self.kafka.brokers, key))
    }
}

fn row(id: i64, tier: &str) -> String {
    serde_json::json!({ "id": id, "tier": tier }).to_string()
}

#[test]
fn the_guides_example_runs() {
    let topic = Topic::on(Kafka::shared(), 2);
    topic.put(&[
        (
            0,
            "boiler",
            r#"{"site": "Oslo", "contact": "ops-north@example.com"}"#,
        ),
        (
            1,
            "turbine",
            r#"{"site": "Bergen", "contact": "ops-west@example.com"}"#,
        ),
    ]);
    let variables = [("BROKERS", &*topic.kafka.brokers), ("TOPIC", &topic.name)];
    run_example("sites/kafka.toml", &variables);
}

#[test]
fn every_host_has_all_partitions_and_follows_changes_and_tombstones_without_a_group() {
    let topic = Topic::on(Kafka::shared(), 4);
    topic.put(&[
        (0, "1", &row(1, "old")),
        (0, "1", &row(1, "gold")),
        (1, "2", &row(2, "iron")),
        (2, "3", &row(3, "gone")),
        (2, "3", ""),
    ]);
    let mut hosts = ["key", "id"].map(|key| topic.start(key));
    for tiers in &mut hosts {
        assert_eq!([1, 2, 3].map(|id| tiers.of(id)), ["gold", "iron", "null"]);
    }
    topic.put(&[(3, "4", &row(4, "new")), (1, "2", "")]);
    for mut tiers in hosts {
        tiers.until(4, "new");
        tiers.until(2, "null");
        tiers.weir.finish().exits(0).never_says("warn");
    }
    assert_eq!(
        topic.kafka.committed("step.weir-lookup", &topic.name),
        [0; 4]
    );
}

#[test]
fn a_record_replaces_the_row_that_its_key_gave_before_and_no_other() {
    let topic = Topic::on(Kafka::shared(), 1);
    topic.put(&[
        (0, "a", &row(1, "moved")),
        (0, "a", &row(2, "moved")),
        (0, "b", &row(3, "first")),
        (0, "c", &row(3, "second")),
        (0, "b", ""),
        (0, "d", &row(4, "hidden")),
        (0, "e", &row(4, "gone")),
        (0, "f", &row(4, "passing")),
        (0, "e", ""),
        (0, "f", &row(5, "passed")),
    ]);
    let mut tiers = topic.start("id");
    assert_eq!(
        [1, 2, 3, 4].map(|id| tiers.of(id)),
        ["null", "moved", "second", "hidden"]
    );
}

#[test]
fn a_bad_record_fails_the_messages_that_need_it_until_it_is_corrected() {
    for key in ["key", "id"] {
        let topic = Topic::on(Kafka::shared(), 1);
        topic.put(&[
            (0, "1", "{"),
            (0, "1", &row(1, "gold")),
            (0, "2", &row(2, "iron")),
        ]);
        let mut tiers = topic.start(key);
        assert_eq!(tiers.of(1), "gold");
        topic.put(&[(0, "1", "{")]);
        tiers.until(1, "has a bad row for it: offset 3 of");
        assert_eq!(tiers.of(2), "iron");
        topic.put(&[(0, "1", &row(1, "lead"))]);
        tiers.until(1, "lead");
    }
}

#[test]
fn a_record_whose_key_is_unreadable_fails_the_start_until_it_is_deleted() {
    let topic = Topic::on(Kafka::shared(), 1);
    topic.put(&[(0, "1", &row(1, "gold")), (0, "one", &row(1, "gold"))]);
    let failed = topic.start("key").weir.finish().exits(1);
    failed.says("correct or delete that row");
    topic.put(&[(0, "one", "")]);
    assert_eq!(topic.start("key").of(1), "gold");
}

#[test]
fn new_partitions_and_a_new_topic_of_the_same_name_are_read() {
    let topic = Topic::on(Kafka::shared(), 1);
    let mut tiers = topic.start("key");
    assert_eq!(tiers.of(1), "null");
    topic.kafka.grow(&topic.name, 2);
    topic.put(&[(1, "1", &row(1, "gold"))]);
    tiers.until(1, "gold");

    topic.kafka.delete(&topic.name);
    assert_eq!(tiers.of(1), "gold");
    topic.kafka.create(&topic.name, 2);
    topic.put(&[(0, "2", &row(2, "iron"))]);
    tiers.until(2, "iron");
    tiers.until(1, "null");
    tiers.weir.until_logged("has `cleanup.policy=delete`");
}

#[test]
fn an_outage_keeps_the_last_values_and_outgrowing_max_size_fails_the_step() {
    let topic = Topic::on(Kafka::local(), 1);
    topic.put(&[(0, "1", &row(1, "gold"))]);
    let proxy = Proxy::for_cluster(&topic.kafka.ports(), Some(ProxyOptions::default()));
    let mut tiers = Tiers::start(topic.project(&format!("127.0.0.1:{}", proxy.ports[0]), "key"));
    assert_eq!(tiers.of(1), "gold");
    proxy.set_down(true);
    tiers.weir.until_logged("trying again");
    topic.put(&[(0, "1", &row(1, "lead"))]);
    assert_eq!(tiers.of(1), "gold");
    proxy.set_down(false);
    tiers.until(1, "lead");

    topic.put(&[(0, "2", &row(2, &"x".repeat(9000)))]);
    tiers.weir.wait().exits(1).says("more than its `max_size`");
}
