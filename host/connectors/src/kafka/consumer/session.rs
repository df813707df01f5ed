//! The life of one consumer, on the poll thread: it joins its group, runs the poller and the commit
//! thread, and leaves.

use std::{
    collections::{HashMap, HashSet},
    sync::{Arc, Mutex, mpsc::sync_channel},
    thread,
    time::{Duration, Instant},
};

use rdkafka::{
    TopicPartitionList, consumer::Consumer, error::RDKafkaErrorCode as Code, metadata::Metadata,
};
use tokio::{
    runtime::Handle,
    sync::{mpsc::Sender, oneshot},
};
use tokio_util::sync::CancellationToken;
use tracing::Span;
use weir_core::{ConnectorError, GapReporter, ReadOptions, lock};

use super::{
    assignments::Uncommitted,
    commit::{CLOSING_REBALANCE_TIMEOUT, commit_on_close, commit_periodically},
    context::{GroupContext, KafkaConsumer},
    exactly_once::OffsetHome,
    offset_store::OffsetStore,
    poller::{POLL_TIMEOUT, PollResult, Poller},
    selection::TopicSelection,
    subscription::Subscription,
};
use crate::kafka::{
    client::{
        cluster::{Cluster, REQUEST_TIMEOUT},
        errors::transient,
        ffi::{self, AclOperation},
        topic::{check_topic, topic_error},
    },
    login::LoggedIn,
    start::Start,
};

/// Limits the wait for an assignment under `group.protocol = "consumer"`, where a member that gets
/// no partition may never be told.
pub(crate) const JOIN_TIMEOUT: Duration = Duration::from_secs(60);

/// The group to join, and what to consume in it.
#[derive(Clone)]
pub(crate) struct ConsumerGroup {
    pub cluster: Cluster,
    pub name: String,
    pub selection: TopicSelection,
    pub start: Start,
    /// False with `group.protocol = "consumer"`.
    pub is_classic: bool,
    pub is_redrive: bool,
    pub keeps_state: bool,
    pub carry_over: Arc<Mutex<CarryOver>>,
}

/// What one connection of a source passes to the next. A poll thread locks it for its whole life,
/// so connections never overlap.
#[derive(Default)]
pub(crate) struct CarryOver {
    instance_id: Option<String>,
    uncommitted: Uncommitted,
    subscribed: Vec<String>,
    /// Topics that did not exist at an earlier attempt. All their records are newer than the step,
    /// so `start` does not apply to them.
    missing_topics: HashSet<String>,
}

/// The poll thread's end of its channels to the reader.
pub(crate) struct ReaderLink {
    pub options: ReadOptions,
    pub runtime: Handle,
    pub closed: CancellationToken,
    /// Gets the result of joining the group.
    pub joined: oneshot::Sender<Result<Arc<GroupContext>, ConnectorError>>,
    pub chunks: Sender<PollResult>,
    /// Gets the result of the last commit.
    pub committed: oneshot::Sender<Result<(), ConnectorError>>,
}

impl ConsumerGroup {
    /// The body of the poll thread. Returns once the reader is gone and the consumer has left.
    pub fn run(mut self, link: ReaderLink) {
        let carry_over = self.carry_over.clone();
        let mut carry_over = lock(&carry_over);
        // Use static membership. librdkafka gives up its partitions when no coordinator answers for
        // a session timeout, although the next coordinator still reserves them. A static member
        // gets them back without a rebalance.
        let has_own_id = self.is_classic && self.cluster.config.get("group.instance.id").is_none();
        if has_own_id {
            let random = || format!("weir-{:032x}", fastrand::u128(..));
            let id = carry_over.instance_id.get_or_insert_with(random);
            self.cluster.config.set("group.instance.id", &*id);
        }
        let consumer = match self.create(link.options.gaps.clone(), link.closed.clone()) {
            Ok(consumer) => Arc::new(consumer),
            Err(error) => return drop(link.joined.send(Err(error))),
        };
        let uncommitted = std::mem::take(&mut carry_over.uncommitted);
        match &link.options.transactions {
            Some(transactions) => OffsetHome::attach(&consumer, transactions, &link.runtime),
            None => consumer.context().state().uncommitted = uncommitted,
        }
        let is_transactional = link.options.transactions.is_some();
        self.consume(&consumer, link, &mut carry_over);
        if let Ok(topics) = consumer.subscription() {
            let names = topics
                .elements()
                .into_iter()
                .map(|it| it.topic().to_owned());
            carry_over.subscribed = names.collect();
        }
        // A consumer with offsets that it could not commit stays in the group, so that the next
        // connection gets the same partitions.
        if has_own_id && (is_transactional || !consumer.context().state().has_orphaned_offsets()) {
            leave(&consumer);
        }
        let mut state = consumer.context().state();
        state.release(true);
        carry_over.uncommitted = std::mem::take(&mut state.uncommitted);
    }

    /// The group evicts a member that delays a rebalance for its whole poll interval.
    pub fn rebalance_timeout(&self) -> Result<Duration, ConnectorError> {
        Ok(self.cluster.duration("max.poll.interval.ms")? * 4 / 5)
    }

    pub fn create(
        &self,
        gaps: GapReporter,
        closed: CancellationToken,
    ) -> Result<LoggedIn<KafkaConsumer>, ConnectorError> {
        let timeout = self.rebalance_timeout()?;
        let shared = GroupContext::new(
            &self.cluster,
            timeout,
            gaps,
            closed.clone(),
            self.keeps_state,
        );
        self.cluster.create(shared, &closed)
    }

    /// Joins the group, polls until the reader is gone, and makes the last commit.
    fn consume(&self, consumer: &KafkaConsumer, link: ReaderLink, carry_over: &mut CarryOver) {
        let joined = (self.cluster.duration("auto.commit.interval.ms"))
            .and_then(|interval| Ok((interval, self.join(consumer, &link.options, carry_over)?)));
        let (interval, poller) = match joined {
            Ok(joined) => joined,
            Err(error) => return drop(link.joined.send(Err(error))),
        };
        let (request_commit, commit_requests) = sync_channel(1);
        let span = Span::current();
        // Commits get their own thread: one blocks while the coordinator is down, and polling must
        // continue.
        let commits =
            move || span.in_scope(|| commit_periodically(consumer, interval, &commit_requests));
        thread::scope(|scope| {
            let builder = thread::Builder::new().name("weir-commits".into());
            if let Err(error) = builder.spawn_scoped(scope, commits) {
                let error = ConnectorError::Transient(format!("cannot start a thread: {error}"));
                return drop(link.joined.send(Err(error)));
            }
            link.joined.send(Ok(consumer.context().clone())).ok();
            poller.run(&link.chunks, request_commit, &link.runtime, || Ok(()));
            link.committed.send(commit_on_close(consumer)).ok();
        });
    }

    fn join<'a>(
        &self,
        consumer: &'a KafkaConsumer,
        options: &ReadOptions,
        carry_over: &mut CarryOver,
    ) -> Result<Poller<'a>, ConnectorError> {
        let shared = consumer.context();
        let (names, partitions) = self.find_topics(consumer, carry_over)?;
        self.open_offsets(consumer);
        OffsetHome::check(consumer, options.transactions.as_ref())?;
        self.commit_start(consumer, &names, &partitions)?;
        let ends = (self.is_redrive.then(|| end_offsets(consumer, &partitions))).transpose()?;
        let mut subscription = self.subscription()?;
        if !shared.closed.is_cancelled() {
            subscription.subscribe(consumer, names)?;
        }
        let mut poller = Poller::new(consumer, subscription, options.fields.clone(), ends);
        poller.join(match self.is_classic {
            true => Duration::MAX,
            false => JOIN_TIMEOUT,
        })?;
        Ok(poller)
    }

    pub fn subscription(&self) -> Result<Subscription, ConnectorError> {
        let refresh = (self.cluster).duration("topic.metadata.refresh.interval.ms")?;
        Ok(Subscription::new(self.selection.clone(), refresh))
    }

    /// Sets the context's `offset_store`, once the cluster has answered.
    pub fn open_offsets(&self, consumer: &KafkaConsumer) {
        let cluster_id = consumer.client().fetch_cluster_id(REQUEST_TIMEOUT);
        let store = OffsetStore::new(&self.name, &cluster_id.unwrap_or_default());
        consumer.context().offset_store.get_or_init(|| store);
    }

    /// Gives a new group the offsets that `start` asks for.
    pub fn commit_start(
        &self,
        consumer: &KafkaConsumer,
        names: &[String],
        partitions: &TopicPartitionList,
    ) -> Result<(), ConnectorError> {
        if self.start == Start::Earliest || partitions.count() == 0 {
            return Ok(());
        }
        let shared = consumer.context();
        let topics = ffi::describe(consumer.client(), names, false, REQUEST_TIMEOUT);
        let topics = topics.map_err(|code| ConnectorError::Transient(code.to_string()))?;
        shared.check_topic_ids(&topics)?;
        let topic_id = |topic: &str| shared.state().topic_id(topic);
        (shared
            .offset_store()
            .commit_start(consumer, self.start, partitions, topic_id))
        .map_err(|error| explain_denial(consumer, error))
    }

    /// Fetches the metadata of one topic or of all, for a consumer that has no partitions.
    pub fn metadata(
        &self,
        consumer: &KafkaConsumer,
        topic: Option<&str>,
    ) -> Result<Metadata, ConnectorError> {
        let (client, shared) = (consumer.client(), consumer.context());
        let poll_errors = || while consumer.poll(Duration::from_millis(10)).is_some() {};
        (self.cluster).metadata(client, topic, &shared.errors, &shared.closed, poll_errors)
    }

    /// Returns the sorted names of the topics to subscribe to, and the partitions that `start`
    /// applies to.
    pub fn find_topics(
        &self,
        consumer: &KafkaConsumer,
        carry_over: &mut CarryOver,
    ) -> Result<(Vec<String>, TopicPartitionList), ConnectorError> {
        let metadata = |topic| self.metadata(consumer, topic);
        let mut partitions = TopicPartitionList::new();
        let mut add = |found: &Metadata, names: &[String]| {
            let is_read = |name: &str| names.binary_search_by(|it| it.as_str().cmp(name)).is_ok();
            for topic in found.topics().iter().filter(|it| is_read(it.name())) {
                for partition in topic.partitions() {
                    partitions.add_partition(topic.name(), partition.id());
                }
            }
        };
        let names = match &self.selection {
            TopicSelection::Pattern { .. } => {
                let all = metadata(None)?;
                let names = self.selection.matching_topics(&all, consumer)?;
                add(&all, &names);
                // A returning static member gets its old partitions, whatever it subscribes to. So
                // keep the old subscription, and let the pattern's next refresh add new topics.
                let earlier = carry_over
                    .subscribed
                    .iter()
                    .filter(|it| names.binary_search(it).is_ok());
                let mut earlier = Vec::from_iter(earlier.cloned());
                earlier.sort();
                if earlier.is_empty() { names } else { earlier }
            }
            TopicSelection::Topics(names) => {
                let mut usable = Ok(());
                for name in names {
                    let found = metadata(Some(name))?;
                    let (error, missing) =
                        (topic_error(&found, name), &mut carry_over.missing_topics);
                    if error == Some(Code::UnknownTopicOrPartition) {
                        missing.insert(name.clone());
                    }
                    usable = usable.and(check_topic(name, error, AclOperation::Read));
                    if self.start == Start::Earliest || !missing.contains(name) {
                        add(&found, std::slice::from_ref(name));
                    }
                }
                usable?;
                names.iter().cloned().collect()
            }
        };
        Ok((names, partitions))
    }
}

/// Each partition's high watermark, where a redrive stops.
fn end_offsets(
    consumer: &KafkaConsumer,
    partitions: &TopicPartitionList,
) -> Result<HashMap<i32, i64>, ConnectorError> {
    let mut end_offsets = HashMap::new();
    for it in partitions.elements() {
        let watermarks = consumer.fetch_watermarks(it.topic(), it.partition(), REQUEST_TIMEOUT);
        end_offsets.insert(it.partition(), watermarks.map_err(transient)?.1);
    }
    Ok(end_offsets)
}

/// A login without access to the group cannot even find its coordinator, so this polls for that
/// cause of `error`. The consumer must not have subscribed, so that it polls only errors.
pub(crate) fn explain_denial(consumer: &KafkaConsumer, error: ConnectorError) -> ConnectorError {
    let mut errors = std::iter::from_fn(|| consumer.poll(POLL_TIMEOUT)?.err());
    let denial = errors.find(|it| it.rdkafka_error_code() == Some(Code::GroupAuthorizationFailed));
    denial.map_or(error, |it| consumer.context().offset_store().classify(it))
}

/// Leaves the group explicitly. A static member that only closes keeps its partitions until its
/// session times out, and so does one that closes while it is joining.
fn leave(consumer: &KafkaConsumer) {
    let start = Instant::now();
    let poll_while = |condition: &dyn Fn() -> bool| {
        while condition() && start.elapsed() < CLOSING_REBALANCE_TIMEOUT {
            consumer.poll(Duration::from_millis(10));
        }
    };
    let shared = consumer.context();
    let may_join = || shared.errors.may_join() && consumer.client().fatal_error().is_none();
    poll_while(&|| shared.state().is_joining && may_join());
    consumer.unsubscribe();
    poll_while(&|| !ffi::member_id(consumer.client()).is_empty() && may_join());
}
