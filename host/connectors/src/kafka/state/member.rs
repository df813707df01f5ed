//! The member of the consumer group, which gets the shards and proves that it still has them.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use rdkafka::{
    ClientContext, Offset, Statistics, TopicPartitionList,
    consumer::{BaseConsumer, CommitMode, Consumer, ConsumerContext, ConsumerGroupMetadata},
    error::{KafkaError, RDKafkaErrorCode as Code},
    types::RDKafkaRespErr,
};
use tokio_util::sync::CancellationToken;
use weir_core::{ConnectorError, ShardId};

use super::{
    ownership::Ownership,
    settings::{MEMBER_PREFIX, StatefulGroup},
};
use crate::kafka::{
    client::{
        cluster::REQUEST_TIMEOUT,
        errors::{ClientErrors, denied, transient},
        ffi,
        threads::Detached,
    },
    consumer::{CLOSING_REBALANCE_TIMEOUT, POLL_TIMEOUT},
    login::LoggedIn,
};

/// How often the member asks where the source's partitions end.
const ENDS_INTERVAL: Duration = Duration::from_millis(500);

/// Short, because a rebalance waits meanwhile.
const ENDS_TIMEOUT: Duration = Duration::from_secs(2);

pub(super) struct Member {
    consumer: Detached<LoggedIn<BaseConsumer<MemberContext>>>,
    topic: String,
}

struct MemberContext {
    errors: ClientErrors,
    ownership: Arc<Ownership>,
    group: String,
    /// [`StatefulGroup::member_name`].
    name: String,
    /// Further partitions of the changelog are unused.
    shards: u32,
    rebalance_timeout: Duration,
}

impl Member {
    /// Connects, without joining the group yet. This blocks the thread.
    pub fn open(
        settings: &StatefulGroup,
        shards: u32,
        ownership: Arc<Ownership>,
        cancelled: &CancellationToken,
    ) -> Result<Self, ConnectorError> {
        let (cluster, topic) = (settings.member(), settings.topic.clone());
        let context = MemberContext {
            errors: cluster.errors("the source"),
            ownership,
            group: settings.group.name.clone(),
            name: settings.member_name(),
            shards,
            rebalance_timeout: settings.group.rebalance_timeout()?,
        };
        let consumer = cluster.create::<_, BaseConsumer<_>>(context, cancelled)?;
        let poll_errors = || while consumer.poll(Duration::from_millis(10)).is_some() {};
        let (client, errors) = (consumer.client(), &consumer.context().errors);
        errors.silence();
        cluster.metadata(client, Some(&topic), errors, cancelled, poll_errors)?;
        let consumer = Detached::new(consumer);
        Ok(Self { consumer, topic })
    }

    /// The body of the member's thread, which stays in the group until the connection is closed.
    /// `tick` is called between polls.
    pub fn run(&self, tick: impl Fn() -> Result<(), ConnectorError>) {
        let (consumer, context) = (&self.consumer, self.consumer.context());
        let ownership = &context.ownership;
        if let Err(error) = consumer.subscribe(&[&self.topic]) {
            return ownership.fail(transient(error));
        }
        let mut last_asked = Instant::now();
        while !ownership.closed.is_cancelled() {
            if let Err(error) = self.poll().and_then(|()| tick()) {
                ownership.fail(error);
            }
            if last_asked.elapsed() >= ENDS_INTERVAL {
                self.ask_for_ends();
                last_asked = Instant::now();
            }
        }
        // A member that closes while it is joining stays until its session times out.
        let start = Instant::now();
        let is_joining = || !ownership.state().has_joined && context.errors.may_join();
        while is_joining() && start.elapsed() < CLOSING_REBALANCE_TIMEOUT {
            consumer.poll(POLL_TIMEOUT);
        }
        if consumer.close_queue().is_ok() {
            while !consumer.closed() {
                consumer.poll(Duration::from_millis(10));
            }
        }
    }

    fn poll(&self) -> Result<(), ConnectorError> {
        let context = self.consumer.context();
        match self.consumer.poll(POLL_TIMEOUT).and_then(Result::err) {
            Some(KafkaError::MessageConsumption(Code::GroupAuthorizationFailed)) => {
                Err(denied("Read", "group", &[&context.group]))
            }
            Some(KafkaError::MessageConsumption(Code::InconsistentGroupProtocol)) => {
                Err(ConnectorError::Transient(format!(
                    "group `{}` has members that keep no state; stop them",
                    context.group
                )))
            }
            Some(error @ KafkaError::MessageConsumptionFatal(_)) => Err(transient(error)),
            _ => context.errors.check(),
        }
    }

    /// The fetcher's own high watermarks would not do, because an outage leaves them as they were.
    fn ask_for_ends(&self) {
        let ownership = &self.consumer.context().ownership;
        let (mut list, asked) = (TopicPartitionList::new(), Instant::now());
        for it in ownership.state().owned_partitions() {
            list.add_partition(&it.topic, it.number);
        }
        if list.count() == 0 || list.set_all_offsets(Offset::End).is_err() {
            return;
        }
        let Ok(ends) = self.consumer.offsets_for_times(list, ENDS_TIMEOUT) else {
            return;
        };
        for it in &mut ownership.state().partitions {
            if let Some(found) = ends.find_partition(&it.topic, it.number)
                && let (Ok(()), Offset::Offset(end)) = (found.error(), found.offset())
            {
                it.end = Some((end, asked));
            }
        }
    }

    /// A shard's first offset and its end, open transactions included. This blocks the thread.
    pub fn changelog_range(&self, shard: ShardId) -> Result<(i64, i64), ConnectorError> {
        (self
            .consumer
            .fetch_watermarks(&self.topic, shard as i32, REQUEST_TIMEOUT))
        .map_err(transient)
    }

    /// Commits offsets outside any transaction.
    pub fn commit(
        &self,
        offsets: &TopicPartitionList,
        mode: CommitMode,
    ) -> Result<(), ConnectorError> {
        match offsets.count() {
            0 => Ok(()),
            _ => self.consumer.commit(offsets, mode).map_err(transient),
        }
    }

    /// What the coordinator needs to refuse a commit if the shards have moved by then.
    pub fn proof(&self) -> Result<ConsumerGroupMetadata, ConnectorError> {
        let (consumer, context) = (&self.consumer, self.consumer.context());
        context.ownership.check()?;
        // The checks come second, so that they also cover the moment of the snapshot. librdkafka
        // reports no loss that happens during a rebalance, but the member then gets a new id.
        let metadata = consumer.group_metadata();
        let is_lost = consumer.assignment_lost();
        let id = ffi::member_id(consumer.client());
        let is_same = !id.is_empty() && id == context.ownership.state().member_id;
        context.ownership.check()?;
        (metadata.filter(|_| is_same && !is_lost)).ok_or_else(|| context.lost())
    }
}

impl MemberContext {
    /// Two steps in one group would divide the shards, and each read only some of its partitions.
    fn check_members(&self, consumer: &BaseConsumer<Self>) -> Result<(), ConnectorError> {
        let Ok(found) = consumer.fetch_group_list(Some(&self.group), REQUEST_TIMEOUT) else {
            return Ok(());
        };
        let members = found.groups().iter().flat_map(|it| it.members());
        let mut names = members.map(|it| it.client_id());
        match names.any(|it| it.starts_with(MEMBER_PREFIX) && it != self.name) {
            true => Err(ConnectorError::Permanent(format!(
                "another step with state is running in group `{}`; give each its own `group`, or if \
                 this step's topics or key have changed, stop it on every host first",
                self.group
            ))),
            false => Ok(()),
        }
    }

    fn lost(&self) -> ConnectorError {
        ConnectorError::Transient(format!(
            "its session in group `{}` was lost, so its partitions may have moved",
            self.group
        ))
    }
}

impl ClientContext for MemberContext {
    fn error(&self, error: KafkaError, reason: &str) {
        self.errors.report(&error, reason);
    }

    fn stats(&self, statistics: Statistics) {
        self.errors.check_brokers(&statistics);
    }
}

impl ConsumerContext for MemberContext {
    fn rebalance(
        &self,
        consumer: &BaseConsumer<Self>,
        event: RDKafkaRespErr,
        partitions: &mut TopicPartitionList,
    ) {
        let elements = partitions.elements();
        let shards = elements.iter().map(|it| it.partition() as ShardId);
        let shards = Vec::from_iter(shards.filter(|&it| it < self.shards));
        // librdkafka tracks the group's assignment apart from the partitions that it fetches.
        let (none, ownership) = (TopicPartitionList::new(), &self.ownership);
        let answered = if event == RDKafkaRespErr::RD_KAFKA_RESP_ERR__ASSIGN_PARTITIONS {
            if !ownership.state().has_joined {
                (self.check_members(consumer)).unwrap_or_else(|error| ownership.fail(error));
            }
            let id = ffi::member_id(consumer.client());
            ownership.assign(shards, id.clone());
            if id != ownership.state().member_id {
                ownership.fail(self.lost());
            }
            consumer.incremental_assign(&none)
        } else {
            let released = match () {
                () if shards.is_empty() => Ok(()),
                () if consumer.assignment_lost() => Err(self.lost()),
                () => ownership.revoke(shards, self.rebalance_timeout),
            };
            // This must come before the member rejoins, and could commit in a new generation.
            released.unwrap_or_else(|error| ownership.fail(error));
            consumer.incremental_unassign(&none)
        };
        answered.unwrap_or_else(|error| ownership.fail(transient(error)));
    }
}
