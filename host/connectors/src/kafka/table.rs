//! A compacted topic as the table of a lookup.
//!
//! Every reader assigns itself all partitions from their beginning. It joins no group and commits
//! no offset, so hosts do not affect each other.

use std::{
    collections::HashSet,
    thread,
    time::{Duration, Instant},
};

use async_trait::async_trait;
use futures::executor::block_on;
use rdkafka::{
    ClientContext, Message, Offset, Statistics, TopicPartitionList,
    admin::{AdminClient, AdminOptions, ResourceSpecifier},
    config::RDKafkaLogLevel,
    consumer::{BaseConsumer, Consumer, ConsumerContext},
    error::{KafkaError, RDKafkaErrorCode as Code},
};
use tokio::{
    sync::{mpsc, oneshot},
    time::sleep,
};
use tokio_util::sync::{CancellationToken, DropGuard};
use weir_core::{
    Compaction, ConnectorError, SourceDescriptor, TableEvent, TableInfo, TableReader, TableSource,
    records::{Field, FieldType},
};
use weir_manifest::{Key, Problem};

use super::{
    client::{
        cluster::{Cluster, REQUEST_TIMEOUT},
        errors::{ClientErrors, denied, transient},
        ffi::{self, AclOperation, TopicId},
        topic::{check_topic, topic_error},
    },
    config::KafkaSourceConfig,
    consumer::{Assignment, ChunkBuilder, POLL_TIMEOUT, TopicSelection, partition_name},
    fields,
    login::LoggedIn,
    start::Start,
};
use crate::common::BuildContext;

const CHUNK_MESSAGES: usize = 4096;
const CHUNK_BYTES: usize = 1 << 20;

/// How often the topic is checked for new partitions, and for having been replaced.
const CHECK_INTERVAL: Duration = Duration::from_secs(2);

/// After so long without an answer the topic is read again, as tombstones may expire meanwhile.
const OUTAGE_TIMEOUT: Duration = Duration::from_secs(20);

/// The wait after a permanent error, such as a missing right.
const RETRY_AFTER: Duration = Duration::from_secs(30);

const DEFAULTS: [(&str, &str); 3] = [
    ("check.crcs", "true"),
    ("queued.max.messages.kbytes", "8192"),
    ("fetch.queue.backoff.ms", "10"),
];

pub(super) struct TopicTable {
    descriptor: SourceDescriptor,
    cluster: Cluster,
    topic: String,
}

impl TopicTable {
    pub fn plan(
        config: &KafkaSourceConfig,
        key: &Key,
        context: BuildContext<'_>,
    ) -> Result<Self, Problem> {
        let unused = [
            ("group", config.group.is_some()),
            ("start", config.start != Start::Earliest),
        ];
        if let Some((name, _)) = unused.iter().find(|it| it.1) {
            let problem = "a lookup reads its whole topic on every host, and joins no group";
            return Err((key.join(name).problem(problem)).fix(format!("remove `{name}`")));
        }
        let selection = TopicSelection::plan(config, key)?;
        let topic = match &selection {
            TopicSelection::Topics(names) if names.len() == 1 => String::from_iter(names.clone()),
            _ => {
                let name = if selection.is_pattern() {
                    "pattern"
                } else {
                    "topics"
                };
                let problem = key.join(name).problem("a lookup reads one topic");
                return Err(problem.fix("name just one in `topics`"));
            }
        };
        let isolation = match config.read_committed {
            true => "read_committed",
            false => "read_uncommitted",
        };
        let fixed = [
            // librdkafka assigns partitions only to a consumer that names a group.
            ("group.id", &*format!("{}.weir-lookup", context.full_name())),
            ("isolation.level", isolation),
            ("enable.auto.commit", "false"),
            ("enable.auto.offset.store", "false"),
            ("auto.offset.reset", "error"),
            ("enable.partition.eof", "true"),
        ];
        let cluster = Cluster::plan(&config.shared(), &DEFAULTS, &fixed, key, context)?;
        let descriptor = SourceDescriptor {
            description: format!("{selection} on {}", cluster.brokers),
            position_unit: "offset",
            hint: Some("for the members of a JSON value, add `decode = { format = \"json\" }`"),
            ..fields::descriptor()
        };
        Ok(Self {
            descriptor,
            cluster,
            topic,
        })
    }
}

#[async_trait]
impl TableSource for TopicTable {
    fn descriptor(&self) -> &SourceDescriptor {
        &self.descriptor
    }

    fn info(&self) -> TableInfo {
        TableInfo {
            refresh: "followed record by record, tombstones included".to_owned(),
            is_log: true,
            compaction: Some(Compaction {
                key: Field::new("key", FieldType::Binary),
                body: Field::new("message", FieldType::Binary),
            }),
        }
    }

    async fn open(&mut self, fields: &[Field]) -> Result<Box<dyn TableReader>, ConnectorError> {
        let ((sender, events), (on_open, opened)) = (mpsc::channel(2), oneshot::channel());
        let closed = CancellationToken::new();
        let close_on_drop = closed.clone().drop_guard();
        let (cluster, topic, fields) = (self.cluster.clone(), self.topic.clone(), fields.to_vec());
        let span = tracing::Span::current();
        // Only this thread owns the consumer, because dropping one blocks while its broker is down.
        let work = move || {
            let _span = span.enter();
            match TopicPoller::open(&cluster, topic, fields, closed) {
                Ok(mut poller) => {
                    on_open.send(Ok(())).ok();
                    if let Err(error) = poller.run(&sender) {
                        sender.blocking_send(Err(error)).ok();
                    }
                }
                Err(error) => drop(on_open.send(Err(error))),
            }
        };
        let thread = thread::Builder::new()
            .name("weir-lookup".into())
            .spawn(work);
        thread.map_err(|it| ConnectorError::Transient(format!("cannot start a thread: {it}")))?;
        opened.await.map_err(|_| thread_ended())??;
        Ok(Box::new(TopicRows {
            events,
            _close_on_drop: close_on_drop,
        }))
    }

    async fn changed(&mut self) {
        sleep(RETRY_AFTER).await;
    }
}

type EventResult = Result<TableEvent, ConnectorError>;

struct TopicRows {
    events: mpsc::Receiver<EventResult>,
    _close_on_drop: DropGuard,
}

#[async_trait]
impl TableReader for TopicRows {
    async fn next(&mut self) -> EventResult {
        self.events.recv().await.ok_or_else(thread_ended)?
    }
}

fn thread_ended() -> ConnectorError {
    ConnectorError::Transient("the consumer's thread has ended".to_owned())
}

struct TableContext(ClientErrors);

impl ConsumerContext for TableContext {}

impl ClientContext for TableContext {
    fn error(&self, error: KafkaError, reason: &str) {
        self.0.report(&error, reason);
    }

    fn stats(&self, statistics: Statistics) {
        self.0.check_brokers(&statistics);
    }
}

struct TopicPoller {
    consumer: LoggedIn<BaseConsumer<TableContext>>,
    topic: String,
    id: Option<TopicId>,
    fields: Vec<Field>,
    /// By number, each partition and the offset at which it ended when the reader was opened.
    partitions: Vec<(Assignment, i64)>,
    /// The partitions that have not been read that far.
    loading: HashSet<i32>,
    closed: CancellationToken,
}

impl TopicPoller {
    fn open(
        cluster: &Cluster,
        topic: String,
        fields: Vec<Field>,
        closed: CancellationToken,
    ) -> Result<Self, ConnectorError> {
        let context = TableContext(cluster.errors("a lookup"));
        let consumer = cluster.create::<_, BaseConsumer<_>>(context, &closed)?;
        let (client, errors) = (consumer.client(), &consumer.context().0);
        let poll_errors = || {
            while consumer.poll(Duration::ZERO).is_some() || !ffi::is_drained(client) {}
        };
        let metadata = cluster.metadata(client, Some(&topic), errors, &closed, poll_errors)?;
        check_topic(&topic, topic_error(&metadata, &topic), AclOperation::Read)?;
        let (id, count) = describe(&consumer, &topic)?;
        if let Some(policy) = cleanup_policy(cluster, &topic).filter(|it| it != "compact") {
            tracing::warn!(
                "topic `{topic}` has `cleanup.policy={policy}`, so a lookup will miss the rows that \
                 retention deletes; set it to `compact`"
            );
        }

        let (mut assigned, mut partitions) = (TopicPartitionList::new(), Vec::new());
        for partition in (0..count as i32).take_while(|_| !closed.is_cancelled()) {
            let watermarks = consumer.fetch_watermarks(&topic, partition, REQUEST_TIMEOUT);
            let assignment = Assignment {
                id: 0,
                topic: topic.clone(),
                partition,
                name: partition_name(&topic, partition),
            };
            partitions.push((assignment, watermarks.map_err(transient)?.1));
            (assigned.add_partition_offset(&topic, partition, Offset::Beginning))
                .map_err(transient)?;
        }
        consumer.assign(&assigned).map_err(transient)?;
        Ok(Self {
            loading: (0..count as i32).collect(),
            consumer,
            topic,
            id,
            fields,
            partitions,
            closed,
        })
    }

    /// Sends events until the reader is gone.
    fn run(&mut self, events: &mpsc::Sender<EventResult>) -> Result<(), ConnectorError> {
        let (mut checked, mut answered) = (Instant::now(), Instant::now());
        let mut is_loaded = false;
        while !self.closed.is_cancelled() {
            let chunk = self.poll_chunk()?;
            if chunk.count() > 0 {
                let rows = TableEvent::Rows(chunk.finish().messages);
                events.blocking_send(Ok(rows)).ok();
            }
            if !is_loaded && self.loading.is_empty() {
                is_loaded = true;
                events.blocking_send(Ok(TableEvent::Loaded)).ok();
            }
            self.consumer.context().0.check()?;
            if checked.elapsed() >= CHECK_INTERVAL {
                match describe(&self.consumer, &self.topic) {
                    Ok(now) if now == (self.id, self.partitions.len()) => answered = Instant::now(),
                    Ok(_) => {
                        let cause = "the topic has new partitions, or was created again";
                        return Err(ConnectorError::Transient(cause.to_owned()));
                    }
                    Err(error) if answered.elapsed() >= OUTAGE_TIMEOUT => return Err(error),
                    Err(_) => {}
                }
                checked = Instant::now();
            }
        }
        Ok(())
    }

    fn poll_chunk(&mut self) -> Result<ChunkBuilder, ConnectorError> {
        let (mut chunk, mut wait) = (ChunkBuilder::new(&self.fields), POLL_TIMEOUT);
        while chunk.count() < CHUNK_MESSAGES && chunk.bytes < CHUNK_BYTES {
            match self.consumer.poll(std::mem::take(&mut wait)) {
                Some(Ok(record)) => {
                    let (assignment, end) = &self.partitions[record.partition() as usize];
                    chunk.push((&record).into(), assignment)?;
                    // A busy partition may never be at its end.
                    if record.offset() + 1 >= *end {
                        self.loading.remove(&assignment.partition);
                    }
                }
                // Transaction markers and compaction may leave no record at the last offset.
                Some(Err(KafkaError::PartitionEOF(partition))) => {
                    self.loading.remove(&partition);
                }
                Some(Err(error)) => self.check_error(error)?,
                None => break,
            }
        }
        Ok(chunk)
    }

    /// Decides whether an error from a poll ends the reader. librdkafka recovers from the rest.
    fn check_error(&self, error: KafkaError) -> Result<(), ConnectorError> {
        use Code::{
            AutoOffsetReset, BadCompression, BadMessage, NotImplemented, TopicAuthorizationFailed,
        };
        match error {
            KafkaError::MessageConsumptionFatal(_) => Err(transient(error)),
            KafkaError::MessageConsumption(AutoOffsetReset) => Err(ConnectorError::Transient(
                "the topic no longer has the offset that was to be read next".to_owned(),
            )),
            KafkaError::MessageConsumption(TopicAuthorizationFailed) => {
                Err(denied("Read", "topic", &[&self.topic]))
            }
            // librdkafka would skip these records.
            KafkaError::MessageConsumption(
                code @ (BadCompression | NotImplemented | BadMessage),
            ) => Err(ConnectorError::Permanent(format!(
                "records cannot be read: {code}"
            ))),
            _ => Ok(()),
        }
    }
}

/// `None` if the cluster does not tell, as when the login lacks the right DescribeConfigs.
fn cleanup_policy(cluster: &Cluster, topic: &str) -> Option<String> {
    let (mut cluster, never) = (cluster.clone(), CancellationToken::new());
    // librdkafka would log each of a consumer's properties as unused.
    cluster.config.set_log_level(RDKafkaLogLevel::Error);
    let context = TableContext(cluster.errors("a lookup"));
    let admin = cluster.create::<_, AdminClient<_>>(context, &never).ok()?;
    let options = AdminOptions::new().request_timeout(Some(REQUEST_TIMEOUT));
    let found = block_on(admin.describe_configs([&ResourceSpecifier::Topic(topic)], &options));
    found
        .ok()?
        .pop()?
        .ok()?
        .get("cleanup.policy")?
        .value
        .clone()
}

/// The topic's id, and how many partitions it has.
fn describe(
    consumer: &BaseConsumer<TableContext>,
    topic: &str,
) -> Result<(Option<TopicId>, usize), ConnectorError> {
    let no_answer = |code| ConnectorError::Transient(format!("no broker answers: {code}"));
    let topics = ffi::describe(consumer.client(), &[topic], false, REQUEST_TIMEOUT);
    let described = topics.map_err(no_answer)?.pop();
    let described = described.ok_or_else(|| no_answer(Code::UnknownTopicOrPartition))?;
    check_topic(topic, described.error, AclOperation::Read)?;
    Ok((described.id, described.partitions as usize))
}
