//! The topics and the consumer group of one run, and what can be seen of the run from outside.

use std::{
    thread::{panicking, sleep},
    time::{Duration, Instant},
};

use rdkafka::{
    Offset, TopicPartitionList,
    consumer::{BaseConsumer, Consumer},
    error::RDKafkaErrorCode,
    producer::{BaseRecord, DefaultProducerContext, Producer, ThreadedProducer},
};
use weir_tests::{Running, fresh_name, servers::kafka::Kafka};

use super::clicks::Click;
use crate::backlog::PARTITIONS;

/// Each poll costs the broker time.
const POLL_INTERVAL: Duration = Duration::from_millis(20);
const REQUEST_WAIT: Duration = Duration::from_secs(60);
const RUN_WAIT: Duration = Duration::from_secs(1800);

/// The sink's name is also the group's.
pub struct Topics {
    pub kafka: &'static Kafka,
    pub from: String,
    pub to: String,
    /// Reads the group's offsets, and never joins it.
    observer: BaseConsumer,
}

/// Clicks that the broker has stored in an open transaction, so that no program can read them yet.
pub struct HeldClicks(ThreadedProducer<DefaultProducerContext>);

impl HeldClicks {
    pub fn release(&self) {
        self.0.commit_transaction(REQUEST_WAIT).unwrap();
    }
}

impl Topics {
    pub fn new() -> Self {
        let kafka = Kafka::for_benchmark();
        let [from, to] = [fresh_name(), fresh_name()];
        for name in [&from, &to] {
            kafka.create(name, PARTITIONS as i32);
        }
        let observer = kafka.config().set("group.id", &to).create().unwrap();
        Self {
            kafka,
            from,
            to,
            observer,
        }
    }

    /// The last arguments of a peer.
    pub fn route(&self) -> [&str; 4] {
        [&self.kafka.brokers, &self.from, &self.to, &self.to]
    }

    pub fn send(&self, clicks: impl Iterator<Item = Click>) {
        self.hold(clicks).release();
    }

    pub fn hold(&self, clicks: impl Iterator<Item = Click>) -> HeldClicks {
        let mut config = self.kafka.config();
        config.set("transactional.id", fresh_name());
        // The most that a broker allows by default.
        config.set("transaction.timeout.ms", "900000");
        config.set("linger.ms", "50");
        let producer: ThreadedProducer<_> = config.create().unwrap();
        producer.init_transactions(REQUEST_WAIT).unwrap();
        producer.begin_transaction().unwrap();
        for click in clicks {
            let (key, json) = (click.key(), click.json());
            let record = BaseRecord::to(&self.from).key(&key).payload(&json);
            let mut record = record.partition((click.user % PARTITIONS) as i32);
            while let Err((error, unsent)) = producer.send(record) {
                let is_full = error.rdkafka_error_code() == Some(RDKafkaErrorCode::QueueFull);
                assert!(is_full, "{error}");
                sleep(Duration::from_millis(5));
                record = unsent;
            }
        }
        // A record that fails makes the commit fail.
        producer.flush(REQUEST_WAIT).unwrap();
        HeldClicks(producer)
    }

    pub fn until_results(&self, running: &mut Running, wanted: usize) {
        let results = || self.kafka.count_in_one_request(&self.to, PARTITIONS as i32);
        let what = format!("there are {wanted} results");
        poll(running, &what, || results() >= wanted);
    }

    /// The offset after each partition's last click. The marker of its transaction has that offset.
    pub fn ends(&self) -> Vec<i64> {
        let end = |partition| {
            let found = (self.observer).fetch_watermarks(&self.from, partition, REQUEST_WAIT);
            found.unwrap().1 - 1
        };
        (0..PARTITIONS as i32).map(end).collect()
    }

    pub fn until_committed(&self, running: &mut Running, ends: &[i64]) {
        let mut all = TopicPartitionList::new();
        all.add_partition_range(&self.from, 0, PARTITIONS as i32 - 1);
        poll(running, "all is committed", || {
            let committed = self.observer.committed_offsets(all.clone(), REQUEST_WAIT);
            let committed = committed.unwrap();
            let mut pairs = committed.elements().into_iter().zip(ends);
            pairs.all(|(it, end)| matches!(it.offset(), Offset::Offset(at) if at >= *end))
        });
    }

    /// Waits until the group has given a member its partitions.
    pub fn until_assigned(&self, running: &mut Running) {
        poll(running, "it has its partitions", || {
            let found = self.observer.fetch_group_list(Some(&self.to), REQUEST_WAIT);
            (found.unwrap().groups().iter()).any(|it| it.state() == "Stable")
        });
    }
}

/// Polls at a fixed interval, because `Running::until` backs off and would overshoot.
fn poll(running: &mut Running, what: &str, is_met: impl Fn() -> bool) {
    let deadline = Instant::now() + RUN_WAIT;
    while !is_met() {
        let runs = running.process.try_wait().unwrap().is_none();
        assert!(runs, "it ended before {what}");
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        sleep(POLL_INTERVAL);
    }
}

impl Drop for Topics {
    /// Also deletes the changelogs, which are named after the group, or the broker would compact
    /// them during the next run.
    fn drop(&mut self) {
        if panicking() {
            return;
        }
        let all = self.observer.fetch_metadata(None, REQUEST_WAIT).unwrap();
        for name in all.topics().iter().map(|it| it.name()) {
            if name == self.from || name.contains(&self.to) {
                self.kafka.delete(name);
            }
        }
    }
}
