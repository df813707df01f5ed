//! A Kafka cluster, and a blocking client for it.

use std::{
    collections::HashSet,
    env,
    path::{Path, PathBuf},
    sync::{LazyLock, Mutex},
    thread::sleep,
    time::{Duration, Instant},
};

use rdkafka::{
    ClientConfig, ClientContext, Offset, TopicPartitionList,
    admin::{AdminClient, AdminOptions, NewPartitions, NewTopic, TopicReplication},
    client::DefaultClientContext,
    consumer::{BaseConsumer, CommitMode, Consumer},
    error::{KafkaError, KafkaResult, RDKafkaErrorCode},
    message::{BorrowedMessage, OwnedMessage},
    producer::{BaseProducer, BaseRecord, DeliveryResult, Producer, ProducerContext},
};

use super::nodes::{Listener, Nodes, Tuning};
use crate::{Signal, WAIT_LIMIT, block_on, eventually, fresh_name};

/// After this long a request is retried, because its broker may have been killed.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(5);

pub struct Kafka {
    pub brokers: String,
    observer: BaseConsumer,
    /// `None` for external brokers.
    nodes: Option<Nodes>,
}

impl Kafka {
    /// The brokers in `WEIR_TEST_KAFKA_BROKERS`, or else [`Self::local`].
    pub fn shared() -> &'static Self {
        Self::external().unwrap_or_else(Self::local)
    }

    /// One local broker with every [`Listener`]. Unlike external brokers, it can be put behind a
    /// proxy.
    pub fn local() -> &'static Self {
        static LOCAL: LazyLock<Kafka> = LazyLock::new(|| Kafka::cluster(1));
        &LOCAL
    }

    /// Like [`Self::shared`], but a local broker is tuned for throughput rather than a quick start.
    pub fn for_benchmark() -> &'static Self {
        static FAST: LazyLock<Kafka> =
            LazyLock::new(|| Kafka::from_nodes(Nodes::new(1, Tuning::Throughput)));
        Self::external().unwrap_or_else(|| &FAST)
    }

    /// For a test that stops brokers. Every partition has a replica on each of them.
    pub fn cluster(brokers: usize) -> Self {
        Self::from_nodes(Nodes::new(brokers, Tuning::QuickStart))
    }

    fn external() -> Option<&'static Self> {
        static EXTERNAL: LazyLock<Option<Kafka>> = LazyLock::new(|| {
            let brokers = env::var("WEIR_TEST_KAFKA_BROKERS").ok();
            brokers.map(|brokers| Kafka::connect(brokers, None))
        });
        EXTERNAL.as_ref()
    }

    fn from_nodes(nodes: Nodes) -> Self {
        let kafka = Self::connect(addresses(&nodes.ports(Listener::Plain)), Some(nodes));
        // Kafka creates its offsets topic on first use. Trigger that now, so that no test waits for
        // it.
        let topic = fresh_name();
        kafka.create(&topic, 1);
        kafka.committed(&topic, &topic);
        kafka
    }

    fn connect(brokers: String, nodes: Option<Nodes>) -> Self {
        let mut config = ClientConfig::new();
        config.set("bootstrap.servers", &brokers);
        config.set("reconnect.backoff.max.ms", "500");
        Self {
            brokers,
            observer: config.create().unwrap(),
            nodes,
        }
    }

    fn nodes(&self) -> &Nodes {
        self.nodes.as_ref().expect("the brokers are local")
    }

    /// The first broker's process, unless the brokers are external.
    pub fn process_id(&self) -> Option<u32> {
        self.nodes.as_ref().map(|it| it.process_id(0))
    }

    pub fn port(&self) -> u16 {
        self.ports()[0]
    }

    pub fn ports(&self) -> Vec<u16> {
        self.nodes().ports(Listener::Plain)
    }

    pub fn brokers_at(&self, listener: Listener) -> String {
        addresses(&self.nodes().ports(listener))
    }

    pub fn certificates(&self) -> &Path {
        self.nodes().certificates()
    }

    /// The first log segment of a topic's first partition on this broker.
    pub fn segment(&self, broker: usize, topic: &str) -> PathBuf {
        (self.nodes().data(broker)).join(format!("{topic}-0/{:020}.log", 0))
    }

    pub fn stop(&self, broker: usize, signal: Signal) {
        self.nodes().stop(broker, signal);
    }

    /// Returns once every replica of every partition is in sync again.
    pub fn start(&self, broker: usize) {
        self.nodes().start(broker);
        eventually("all replicas are in sync", || {
            sleep(Duration::from_millis(100));
            let all = retry(|| self.observer.fetch_metadata(None, REQUEST_TIMEOUT));
            let mut partitions = all.topics().iter().flat_map(|it| it.partitions());
            all.brokers().len() == self.ports().len()
                && partitions.all(|it| it.leader() >= 0 && it.isr().len() == it.replicas().len())
        });
    }

    /// The broker that leads a topic's first partition, if one does.
    pub fn leader(&self, topic: &str) -> Option<usize> {
        let metadata = retry(|| self.observer.fetch_metadata(Some(topic), REQUEST_TIMEOUT));
        let first = metadata.topics()[0].partitions().first()?;
        first.leader().try_into().ok()
    }

    /// Kills the leader of a topic's first partition, and starts it again once another has taken over.
    pub fn fail_over(&self, topic: &str) {
        let leader = self.leader(topic).expect("the partition has a leader");
        self.stop(leader, Signal::KILL);
        eventually("another broker leads", || {
            sleep(Duration::from_millis(100));
            self.leader(topic).is_some_and(|it| it != leader)
        });
        self.start(leader);
    }

    pub fn rolling_restart(&self) {
        for broker in 0..self.ports().len() {
            self.stop(broker, Signal::TERM);
            self.start(broker);
        }
    }

    pub fn config(&self) -> ClientConfig {
        let mut config = ClientConfig::new();
        config.set("bootstrap.servers", &self.brokers);
        config
    }

    fn admin(&self) -> (AdminClient<DefaultClientContext>, AdminOptions) {
        let options = AdminOptions::new().request_timeout(Some(WAIT_LIMIT));
        let options = options.operation_timeout(Some(WAIT_LIMIT));
        (self.config().create().unwrap(), options)
    }

    pub fn create(&self, name: &str, partitions: i32) {
        self.create_with(name, partitions, &[]);
    }

    pub fn create_with(&self, name: &str, partitions: i32, settings: &[(&str, &str)]) {
        let mut topic = NewTopic::new(name, partitions, TopicReplication::Fixed(-1));
        topic.config = settings.to_vec();
        let (admin, options) = self.admin();
        let created = block_on(admin.create_topics([&topic], &options)).unwrap();
        assert!(created.iter().all(Result::is_ok), "{created:?}");
        self.until_partition_count(name, partitions);
    }

    pub fn grow(&self, name: &str, partitions: i32) {
        let (admin, options) = self.admin();
        let more = NewPartitions::new(name, partitions as usize);
        let grown = block_on(admin.create_partitions([&more], &options)).unwrap();
        assert!(grown.iter().all(Result::is_ok), "{grown:?}");
        self.until_partition_count(name, partitions);
    }

    pub fn delete(&self, name: &str) {
        let (admin, options) = self.admin();
        block_on(admin.delete_topics(&[name], &options)).unwrap();
        self.until_partition_count(name, 0);
    }

    fn until_partition_count(&self, name: &str, partitions: i32) {
        eventually("the change is known", || {
            self.partitions(name) == partitions
        });
        // A leader answers only once it has opened its log.
        self.count(name);
    }

    /// Removes the records before `offset` from each partition, as retention does.
    pub fn expire(&self, topic: &str, offset: i64) {
        let (admin, options) = self.admin();
        let mut all = self.partition_list(topic);
        all.set_all_offsets(Offset::Offset(offset)).unwrap();
        let starts = block_on(admin.delete_records(&all, &options)).unwrap();
        (starts.elements().iter()).for_each(|it| it.error().unwrap());
    }

    pub fn produce<'a>(&self, records: impl IntoIterator<Item = BaseRecord<'a, [u8], [u8]>>) {
        let mut config = self.config();
        config.set("enable.idempotence", "true");
        config.set("message.max.bytes", "1048576");
        config.set("queue.buffering.max.messages", "0");
        config.set("queue.buffering.max.kbytes", "65536");
        let producer: BaseProducer<LastError> =
            config.create_with_context(LastError::default()).unwrap();
        for mut record in records {
            while let Err((error, unsent)) = producer.send(record) {
                let is_full = error.rdkafka_error_code() == Some(RDKafkaErrorCode::QueueFull);
                assert!(is_full, "{error}");
                producer.poll(Duration::from_millis(10));
                record = unsent;
            }
        }
        producer.flush(WAIT_LIMIT).unwrap();
        assert_eq!(*producer.context().0.lock().unwrap(), None);
    }

    /// Produces the bodies to the partitions round-robin.
    pub fn fill(&self, topic: &str, bodies: &[impl AsRef<[u8]>]) {
        let assigned = bodies.iter().zip((0..self.partitions(topic)).cycle());
        self.produce(
            assigned.map(|(it, to)| BaseRecord::to(topic).payload(it.as_ref()).partition(to)),
        );
    }

    fn partitions(&self, topic: &str) -> i32 {
        let metadata = retry(|| self.observer.fetch_metadata(Some(topic), REQUEST_TIMEOUT));
        metadata.topics()[0].partitions().len() as i32
    }

    pub fn count(&self, topic: &str) -> usize {
        // Each attempt asks for the partitions again, and so learns of new leaders.
        let end = |partition| {
            Ok(self
                .observer
                .fetch_watermarks(topic, partition, REQUEST_TIMEOUT)?
                .1)
        };
        retry(|| {
            (0..self.partitions(topic))
                .map(end)
                .sum::<KafkaResult<i64>>()
        }) as usize
    }

    /// Like [`Self::count`], but cheap enough for the broker to be asked during a timed run.
    pub fn count_in_one_request(&self, topic: &str, partitions: i32) -> usize {
        let mut all = TopicPartitionList::new();
        all.add_partition_range(topic, 0, partitions - 1);
        all.set_all_offsets(Offset::End).unwrap();
        retry(|| {
            let ends = (self.observer).offsets_for_times(all.clone(), REQUEST_TIMEOUT)?;
            let ends = ends.elements();
            (ends.iter())
                .map(|it| it.error().map(|()| it.offset().to_raw().unwrap()))
                .sum::<KafkaResult<i64>>()
        }) as usize
    }

    fn partition_list(&self, topic: &str) -> TopicPartitionList {
        let mut all = TopicPartitionList::new();
        all.add_partition_range(topic, 0, self.partitions(topic) - 1);
        all
    }

    pub fn read(&self, topic: &str) -> Vec<OwnedMessage> {
        let mut records = Vec::new();
        self.for_each(topic, |record| records.push(record.detach()));
        records
    }

    /// Reads a topic to its end, without keeping its records.
    pub fn for_each(&self, topic: &str, mut visit: impl FnMut(&BorrowedMessage<'_>)) {
        let mut config = self.config();
        config.set("group.id", fresh_name());
        config.set("enable.partition.eof", "true");
        config.set("enable.auto.commit", "false");
        config.set("fetch.wait.max.ms", "10");
        config.set("fetch.queue.backoff.ms", "10");
        let consumer: BaseConsumer = config.create().unwrap();
        let mut all = self.partition_list(topic);
        all.set_all_offsets(Offset::Beginning).unwrap();
        consumer.assign(&all).unwrap();
        let mut ended = HashSet::new();
        let start = Instant::now();
        while ended.len() < all.count() {
            match consumer.poll(Duration::from_secs(1)) {
                Some(Ok(record)) => visit(&record),
                Some(Err(KafkaError::PartitionEOF(partition))) => drop(ended.insert(partition)),
                other => assert!(start.elapsed() < WAIT_LIMIT, "{other:?}"),
            }
        }
    }

    fn group_client(&self, group: &str) -> BaseConsumer {
        self.config().set("group.id", group).create().unwrap()
    }

    /// The group's committed offset in each partition, or 0 where it has none.
    pub fn committed(&self, group: &str, topic: &str) -> Vec<i64> {
        let consumer = self.group_client(group);
        let committed =
            retry(|| consumer.committed_offsets(self.partition_list(topic), REQUEST_TIMEOUT));
        let offsets = committed
            .elements()
            .into_iter()
            .map(|it| it.offset().to_raw());
        offsets.map(|offset| offset.unwrap().max(0)).collect()
    }

    /// Sets the offset of a group that has no members, for a topic's first partition.
    pub fn commit(&self, group: &str, topic: &str, offset: i64, metadata: &str) {
        let mut offsets = TopicPartitionList::new();
        let mut first = offsets.add_partition(topic, 0);
        first.set_offset(Offset::Offset(offset)).unwrap();
        first.set_metadata(metadata);
        let consumer = self.group_client(group);
        retry(|| consumer.commit(&offsets, CommitMode::Sync));
    }

    /// Deletes a group once it is empty, as Kafka does when its offsets expire.
    pub fn delete_group(&self, group: &str) {
        let (admin, options) = self.admin();
        eventually("the group is deleted", || {
            let deleted = block_on(admin.delete_groups(&[group], &options)).unwrap();
            deleted.iter().all(Result::is_ok)
        });
    }

    pub fn members(&self, group: &str) -> usize {
        let found = retry(|| self.observer.fetch_group_list(Some(group), REQUEST_TIMEOUT));
        found.groups().iter().map(|it| it.members().len()).sum()
    }
}

pub(crate) fn addresses(ports: &[u16]) -> String {
    let each: Vec<_> = (ports.iter().map(|port| format!("127.0.0.1:{port}"))).collect();
    each.join(",")
}

#[track_caller]
fn retry<T>(mut request: impl FnMut() -> KafkaResult<T>) -> T {
    let start = Instant::now();
    loop {
        match request() {
            Ok(answer) => return answer,
            Err(error) => assert!(start.elapsed() < WAIT_LIMIT, "{error}"),
        }
        sleep(Duration::from_millis(50));
    }
}

/// The last delivery error.
#[derive(Default)]
struct LastError(Mutex<Option<KafkaError>>);

impl ClientContext for LastError {}

impl ProducerContext for LastError {
    type DeliveryOpaque = ();

    fn delivery(&self, result: &DeliveryResult<'_>, (): ()) {
        if let Err((error, _)) = result {
            *self.0.lock().unwrap() = Some(error.clone());
        }
    }
}
