//! Opens the clients of one connection, and implements [`Changelog`] with them.

use std::{
    sync::{Arc, Mutex, OnceLock, mpsc::Receiver},
    time::Duration,
};

use async_trait::async_trait;
use jiff::Timestamp;
use rdkafka::{
    TopicPartitionList,
    consumer::{CommitMode, Consumer},
};
use tokio::{
    sync::{Semaphore, mpsc},
    time::timeout,
};
use tokio_util::sync::CancellationToken;
use weir_core::{
    Changelog, ChangelogAccess, ChangelogPosition, CommitFuture, Committed, ConnectorError,
    GapReporter, Positions, Restored, ShardChanges, ShardId, Transactions, lock,
};

use super::{
    format::CommitRecord,
    member::Member,
    ownership::{Ownership, Partition, Phase},
    restore::Restore,
    settings::StatefulGroup,
    starts,
    topic::{ChangelogTopic, TopicAdmin},
    writer,
};
use crate::kafka::{
    client::{
        cluster::REQUEST_TIMEOUT,
        errors::transient,
        ffi::{self, AclOperation, EpochOffset},
        threads::{Detached, closed, retry, run_blocking, spawn},
        topic::check_topic,
    },
    consumer::{GroupContext, KafkaConsumer, OffsetCommit, OffsetHome, explain_denial},
    login::LoggedIn,
    producer::{Commit, TransactionalProducer},
    start::Start,
    transactions::ClusterTransactions,
};

/// Each restore occupies one of the runtime's blocking threads, which the store needs too.
const MAX_RESTORES: usize = 8;

pub(super) struct Connection {
    pub settings: StatefulGroup,
    /// `None` for a running step.
    pub access: Option<ChangelogAccess>,
    pub topic: ChangelogTopic,
    /// How many shards the step uses. After a reset the changelog may have more partitions.
    pub shards: u32,
    pub ownership: Arc<Ownership>,
    pub member: Member,
    /// It reads one shard at a time.
    pub restorer: Mutex<Detached<LoggedIn<KafkaConsumer>>>,
    restores: Semaphore,
    /// The restorer's context, which can be used without its lock.
    context: Arc<GroupContext>,
    /// `None` if the changelog is only read, or the sinks keep the state.
    writer: Option<Arc<TransactionalProducer>>,
    /// The sinks of a running step, if they keep the state.
    sinks: Option<Arc<dyn Transactions>>,
    /// The fetcher's context, which has the settled offsets.
    pub fetcher: OnceLock<Arc<GroupContext>>,
}

/// A commit, as of the moment when the pipeline asked for it.
struct Snapshot {
    commits: Vec<(ShardId, CommitRecord)>,
    offsets: TopicPartitionList,
}

impl Connection {
    /// Connects, and creates the changelog if it is missing. Returns `None` if it is missing and is
    /// only to be read. This blocks the thread.
    pub fn open(
        mut settings: StatefulGroup,
        access: Option<ChangelogAccess>,
        transactions: Option<Arc<dyn Transactions>>,
        before_changes: impl FnOnce(&KafkaConsumer) -> Result<(), ConnectorError>,
        cancelled: &CancellationToken,
    ) -> Result<Option<Self>, ConnectorError> {
        let group = settings.restorer();
        let restorer = Detached::new(group.create(GapReporter::default(), cancelled.clone())?);
        restorer.context().errors.silence();
        let is_read = access == Some(ChangelogAccess::Read);
        let is_reset = access == Some(ChangelogAccess::Reset);
        let (names, for_start) = match is_read {
            true => group
                .metadata(&restorer, Some(&settings.topic))
                .map(|_| Default::default())?,
            false => group.find_topics(&restorer, &mut lock(&group.carry_over))?,
        };
        group.open_offsets(&restorer);
        let partitions = find_partitions(&restorer, &names, settings.is_partitioned)?;
        let shards = partitions.iter().map(|it| it.shard + 1).max().unwrap_or(1);
        before_changes(&restorer)?;
        OffsetHome::check(&restorer, transactions.as_ref())?;
        let shared = (transactions.as_ref())
            .and_then(|it| Some(ClusterTransactions::of(it)?.producer.clone()));
        settings.writer = shared.as_ref().map_or(settings.writer, |it| it.number);

        let (admin, name) = (TopicAdmin::open(&settings, cancelled)?, &settings.topic);
        let found = match admin.describe()? {
            None if is_read => return Ok(None),
            None => {
                let offsets = starts::group_offsets(&restorer, &partitions);
                let offsets = offsets.map_err(|error| explain_denial(&restorer, error))?;
                let had_state = offsets.iter().flatten().any(|it| it.has_state);
                // Look again, since another host may have created it and committed meanwhile.
                if had_state && !is_reset && !settings.is_external && admin.describe()?.is_none() {
                    return Err(starts::lost_changelog(name));
                }
                admin.create(shards)?
            }
            Some(it) if is_reset && it.partitions < shards => admin.grow(shards)?,
            Some(it) => it,
        };
        let topic = admin.check(&found, !is_read)?;
        if !is_read && topic.partitions < shards {
            return Err(starts::changed_shards(name, topic.partitions, shards));
        }
        // Where there is state, its offsets apply even after the group's have expired.
        let is_empty = || is_empty(&restorer, name, topic.partitions, cancelled);
        if group.start != Start::Earliest && !is_read && (is_reset || is_empty()?) {
            group.commit_start(&restorer, &names, &for_start)?;
        }

        let ownership = Arc::new(Ownership::new(partitions));
        let writer = match shared {
            None if is_read || settings.is_external => None,
            None => Some(Arc::new(writer::open(
                &settings,
                settings.writer,
                cancelled,
            )?)),
            shared => shared,
        };
        let in_use = if is_reset { topic.partitions } else { shards };
        Ok(Some(Self {
            access,
            topic,
            shards,
            writer,
            sinks: transactions.filter(|_| settings.is_external),
            member: Member::open(&settings, in_use, ownership.clone(), cancelled)?,
            ownership,
            context: restorer.context().clone(),
            restorer: Mutex::new(restorer),
            restores: Semaphore::new(MAX_RESTORES),
            fetcher: OnceLock::new(),
            settings,
        }))
    }

    /// Starts the member's thread. The receiver is disconnected once the member has left.
    pub fn join(self: &Arc<Self>) -> Result<Receiver<()>, ConnectorError> {
        let (this, (left, leaving)) = (self.clone(), std::sync::mpsc::channel());
        spawn("weir-member", move || {
            let _left = left;
            this.member.run(|| this.check_clients());
        })?;
        Ok(leaving)
    }

    fn check_clients(&self) -> Result<(), ConnectorError> {
        // Between restores nothing else takes the restorer's errors and statistics.
        if let Ok(restorer) = self.restorer.try_lock() {
            while !ffi::is_drained(restorer.client()) {
                restorer.poll(Duration::ZERO);
            }
        }
        self.context.errors.check()?;
        self.writer.iter().try_for_each(|it| it.errors().check())
    }

    /// The commit records and offsets of the shards that have changes, or new settled offsets.
    fn snapshot(&self, changes: &[ShardChanges]) -> Result<Snapshot, ConnectorError> {
        let owned = self.ownership.state();
        owned.check()?;
        let fetcher = self.fetcher.get().map(|it| (it, it.state()));
        if let Some((context, _)) = &fetcher {
            super::fetcher::check_continuity(context)?;
        }
        let (mut commits, mut offsets) = (Vec::new(), Vec::new());
        let is_changed = |id| {
            changes
                .iter()
                .any(|it| it.shard == id && !it.changes.is_empty())
        };
        for (&id, shard) in &owned.shards {
            let Some(progress) = &shard.progress else {
                continue;
            };
            let mut commit = progress.commit.clone();
            for it in owned.partitions_of(id) {
                let assignment = it.assignment.zip(fetcher.as_ref());
                let assigned = assignment.and_then(|(id, (_, state))| state.assigned.get(&id));
                if let Some(settled) = assigned.and_then(|it| it.offsets.settled) {
                    commit.set_offset(&it.topic, it.topic_id, it.number, settled);
                }
            }
            if progress.is_due || is_changed(id) || commit != progress.commit {
                let at = |it: &Partition| Some(it.commit_at(commit.offset(&it.topic, it.number)?));
                offsets.extend(owned.partitions_of(id).filter_map(at));
                commits.push((id, commit));
            }
        }
        let is_foreign = |id| is_changed(id) && !commits.iter().any(|it| it.0 == id);
        if let Some(shard) = changes.iter().map(|it| it.shard).find(|&it| is_foreign(it)) {
            let cause = format!("shard {shard} is not restored on this host, so it cannot commit");
            return Err(ConnectorError::Transient(cause));
        }
        // Only a commit with an offset is fenced, and a pattern may match no topic.
        if offsets.is_empty() {
            offsets.push(OffsetCommit {
                offset: EpochOffset::at(0),
                topic: self.settings.topic.clone(),
                topic_id: self.topic.id,
                partition: 0,
            });
        }
        let offsets = self.context.offset_store().to_list(&offsets, true);
        Ok(Snapshot { commits, offsets })
    }

    /// The commit record of each shard with new settled offsets.
    pub fn positions(&self) -> Result<Positions, ConnectorError> {
        let commits = self.snapshot(&[])?.commits.into_iter();
        Ok(commits
            .map(|(id, it)| (id.to_string(), it.to_position()))
            .collect())
    }

    /// For `weir state`, once it has replaced the state in the sinks: lets the step go on from the group's
    /// offsets, although those were committed with other state. This blocks the thread.
    fn detach_offsets(&self) -> Result<(), ConnectorError> {
        let partitions = self.ownership.state().partitions.clone();
        let found = starts::group_offsets(&lock(&self.restorer), &partitions)?;
        let offsets = partitions.iter().zip(found);
        let offsets = offsets.filter_map(|(it, found)| Some(it.commit_at(found?.offset)));
        let offsets = (self.context.offset_store()).to_list(&Vec::from_iter(offsets), false);
        self.member.commit(&offsets, CommitMode::Sync)
    }

    /// librdkafka waits without a limit while the group's coordinator is down.
    fn commit_timeout(&self) -> Duration {
        self.writer
            .as_ref()
            .map_or(REQUEST_TIMEOUT, |it| it.timeout * 2)
    }

    /// This blocks the thread.
    fn write(
        &self,
        changes: &[ShardChanges],
        Snapshot { commits, offsets }: Snapshot,
    ) -> Result<Committed, ConnectorError> {
        let time = Timestamp::now().as_millisecond();
        let written = match &self.writer {
            Some(producer) => producer.commit(&Commit {
                group: &self.settings.group.name,
                offsets: &offsets,
                proof: &|| self.member.proof(),
                add_changes: &|deadline| writer::enqueue(producer, changes, &commits, deadline),
            })?,
            // It is only a copy, and the next commit makes up for one that fails.
            None if self.sinks.is_some() => {
                self.member.commit(&offsets, CommitMode::Async).ok();
                Default::default()
            }
            None => {
                let cause = "the state was opened only to be read";
                return Err(ConnectorError::Permanent(cause.to_owned()));
            }
        };
        let (mut owned, mut committed) = (self.ownership.state(), Vec::new());
        for (id, commit) in commits {
            let shard = owned.shards.get_mut(&id);
            let progress = shard
                .and_then(|it| it.progress.as_mut())
                .ok_or_else(closed)?;
            // Without the offset, the next restore reads this commit again.
            if let Some(offset) = written.get(&(id as i32)) {
                let position = &mut progress.position;
                (position.offset, position.time) = (offset + 1, time);
                position.commit = Some(commit.clone());
            }
            (progress.commit, progress.is_due) = (commit, false);
            committed.push((id, progress.position.encode()));
        }
        Ok(committed)
    }
}

/// Every partition of the source's topics.
fn find_partitions(
    consumer: &KafkaConsumer,
    names: &[String],
    is_partitioned: bool,
) -> Result<Vec<Partition>, ConnectorError> {
    let topics = ffi::describe(consumer.client(), names, false, REQUEST_TIMEOUT);
    let mut partitions = Vec::new();
    for topic in topics.map_err(|code| ConnectorError::Transient(code.to_string()))? {
        check_topic(&topic.name, topic.error, AclOperation::Read)?;
        partitions.extend((0..topic.partitions).map(|number| {
            let shard = if is_partitioned { number } else { 0 };
            Partition::new(&topic.name, topic.id, number, shard)
        }));
    }
    Ok(partitions)
}

fn is_empty(
    consumer: &KafkaConsumer,
    topic: &str,
    partitions: u32,
    cancelled: &CancellationToken,
) -> Result<bool, ConnectorError> {
    for partition in 0..partitions as i32 {
        let range = || consumer.fetch_watermarks(topic, partition, REQUEST_TIMEOUT);
        if retry(cancelled, || range().map_err(transient))?.1 > 0 {
            return Ok(false);
        }
    }
    Ok(true)
}

pub(super) struct TopicChangelog(pub Arc<Connection>);

impl TopicChangelog {
    /// Takes a shard's offsets from the sinks, which keep its state too.
    async fn claim(&self, shard: ShardId) -> Result<(), ConnectorError> {
        let Some(sinks) = &self.0.sinks else {
            return Ok(());
        };
        let name = [shard.to_string()];
        let claimed = sinks.claim(&name).await?;
        let last = claimed
            .values()
            .next()
            .map(CommitRecord::from_position)
            .transpose();
        let last =
            last.map_err(|it| starts::needs_reset(format!("the position of shard {shard} {it}")))?;
        let connection = self.0.clone();
        let progress =
            match run_blocking(move |stop| Restore::resume(&connection, shard, last, stop)).await {
                // If this host was frozen after its claim, another may have committed since.
                Err(ConnectorError::NeedsOperator(_)) if sinks.claim(&name).await? != claimed => {
                    return Err(ConnectorError::Transient(format!(
                        "shard {shard} has moved"
                    )));
                }
                progress => progress?,
            };
        if let Some(shard) = self.0.ownership.state().shards.get_mut(&shard) {
            shard.progress = Some(progress);
        }
        Ok(())
    }
}

#[async_trait]
impl Changelog for TopicChangelog {
    async fn restore(
        &self,
        shard: ShardId,
        cached: Option<ChangelogPosition>,
        parts: mpsc::Sender<Restored>,
    ) -> Result<(), ConnectorError> {
        let _permit = self.0.restores.acquire().await;
        if self.0.settings.is_external {
            return self.claim(shard).await;
        }
        // The thread has a channel of its own, so that no part follows once this future is dropped.
        let (connection, (sender, mut receiver)) = (self.0.clone(), mpsc::channel(1));
        let restore =
            run_blocking(move |stop| Restore::run(&connection, shard, cached, sender, stop));
        let forward = async move {
            while let Some(part) = receiver.recv().await {
                parts.send(part).await.map_err(|_| closed())?;
            }
            Ok(())
        };
        let (progress, forwarded) = tokio::join!(restore, forward);
        let progress = forwarded.and(progress)?;
        if let Some(shard) = self.0.ownership.state().shards.get_mut(&shard) {
            shard.progress = progress;
        }
        Ok(())
    }

    fn resume(&self, shard: ShardId) {
        if let Some(shard) = self.0.ownership.state().shards.get_mut(&shard)
            && shard.phase == Phase::Restoring
        {
            shard.phase = Phase::Reading;
        }
    }

    fn commit(&self, changes: Arc<Vec<ShardChanges>>) -> CommitFuture {
        if self.0.settings.is_external && self.0.access.is_some() {
            let connection = self.0.clone();
            return Box::pin(run_blocking(move |_| {
                connection.detach_offsets().map(|()| Vec::new())
            }));
        }
        let (connection, snapshot) = (self.0.clone(), self.0.snapshot(&changes));
        Box::pin(async move {
            if snapshot.as_ref().is_ok_and(|it| it.commits.is_empty()) {
                return Ok(Vec::new());
            }
            let (shared, limit) = (connection.clone(), connection.commit_timeout());
            let writing = run_blocking(move |_| shared.write(&changes, snapshot?));
            let written = timeout(limit, writing).await.unwrap_or_else(|_| {
                let cause = format!("a commit has had no answer for {limit:?}");
                Err(ConnectorError::Transient(cause))
            });
            // A later commit would move the offsets past the changes of one that failed.
            written.inspect_err(|error| connection.ownership.fail(error.clone()))
        })
    }

    fn release(&self) {
        self.0.ownership.release();
    }
}
