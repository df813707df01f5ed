//! Opens the changelog for `weir state`.
//!
//! To write, it joins the step's group and must get every shard. It gives none up, so a host that
//! starts meanwhile waits until the command has ended.

use std::{
    sync::{Arc, Mutex, mpsc::Receiver},
    thread::sleep,
    time::{Duration, Instant},
};

use async_trait::async_trait;
use rdkafka::consumer::Consumer;
use tokio::{sync::mpsc::Sender, time::timeout};
use tokio_util::sync::CancellationToken;
use weir_core::{
    Changelog, ChangelogAccess, ChangelogPosition, CommitFuture, ConnectorError, OpenChangelog,
    Restored, ShardChanges, ShardId, lock,
};

use super::{
    connection::{Connection, TopicChangelog},
    settings::StatefulGroup,
};
use crate::kafka::{
    client::{cluster::REQUEST_TIMEOUT, errors::transient, threads::run_blocking},
    consumer::{JOIN_TIMEOUT, KafkaConsumer, LEAVE_TIMEOUT},
};

/// An import may be one large transaction.
const TRANSACTION_TIMEOUT_MS: &str = "300000";

pub(crate) async fn open_changelog(
    settings: &StatefulGroup,
    access: ChangelogAccess,
) -> Result<OpenChangelog, ConnectorError> {
    let (mut settings, name) = (settings.clone(), &settings.group.name);
    settings.writer = fastrand::u64(..);
    let config = &mut settings.group.cluster.config;
    // A static id would fence the host that has it.
    config.remove("group.instance.id");
    if config.get("transaction.timeout.ms").is_none() {
        config.set("transaction.timeout.ms", TRANSACTION_TIMEOUT_MS);
    }
    let opened = run_blocking(move |cancelled| {
        let wait = |consumer: &KafkaConsumer| match access {
            ChangelogAccess::Read => Ok(()),
            _ => wait_for_empty_group(&settings, consumer, cancelled),
        };
        Connection::open(settings.clone(), Some(access), None, wait, cancelled)
    });
    let Some(connection) = opened.await?.map(Arc::new) else {
        return Ok(OpenChangelog {
            changelog: Arc::new(Missing),
            shards: Vec::new(),
        });
    };
    let count = match access {
        ChangelogAccess::Write => connection.shards,
        ChangelogAccess::Read | ChangelogAccess::Reset => connection.topic.partitions,
    };
    let changelog = TopicChangelog(connection.clone());
    let changelog: Arc<dyn Changelog> = match access {
        ChangelogAccess::Read => Arc::new(changelog),
        _ => {
            let leaving = Mutex::new(connection.join()?);
            let exclusive = Arc::new(Exclusive { changelog, leaving });
            let has_all = timeout(JOIN_TIMEOUT, gets_shards(&connection, count)).await;
            if !has_all.unwrap_or(Ok(false))? {
                return Err(is_running(name));
            }
            exclusive
        }
    };
    let shards = (0..count).collect();
    Ok(OpenChangelog { changelog, shards })
}

fn is_running(group: &str) -> ConnectorError {
    ConnectorError::Permanent(format!(
        "group `{group}` has a member, so the step is running; stop it on every host first"
    ))
}

/// Joining would take shards from a running step. A killed host stays a member until its session
/// times out, so this waits for that long, and blocks the thread.
fn wait_for_empty_group(
    settings: &StatefulGroup,
    consumer: &KafkaConsumer,
    cancelled: &CancellationToken,
) -> Result<(), ConnectorError> {
    let (group, start) = (&settings.group, Instant::now());
    let wait = group
        .cluster
        .duration("session.timeout.ms")?
        .min(JOIN_TIMEOUT);
    loop {
        let is_last = start.elapsed() > wait + Duration::from_secs(1) || cancelled.is_cancelled();
        let found = consumer.fetch_group_list(Some(&group.name), REQUEST_TIMEOUT);
        let found = found.map_err(transient)?;
        if (found.groups().iter()).all(|it| matches!(it.state(), "Empty" | "Dead" | "")) {
            return Ok(());
        } else if is_last {
            return Err(is_running(&group.name));
        }
        sleep(Duration::from_millis(200));
    }
}

/// Waits for the member's first shards, and returns whether those are all `count` of them.
async fn gets_shards(connection: &Connection, count: u32) -> Result<bool, ConnectorError> {
    let ownership = &connection.ownership;
    loop {
        ownership.check()?;
        {
            let mut owned = ownership.state();
            if owned.next_event().is_some() {
                return Ok(owned.shards.len() == count as usize);
            }
            // Under the newer protocol, a member's first assignment may be empty.
            if owned.has_joined && connection.settings.group.is_classic {
                return Ok(false);
            }
        }
        ownership.changed.notified().await;
    }
}

/// A changelog whose member holds every shard until this is dropped.
struct Exclusive {
    changelog: TopicChangelog,
    leaving: Mutex<Receiver<()>>,
}

impl Drop for Exclusive {
    /// Waits, because a command that exits without leaving delays the step's next start.
    fn drop(&mut self) {
        self.changelog.0.ownership.closed.cancel();
        lock(&self.leaving).recv_timeout(LEAVE_TIMEOUT).ok();
    }
}

#[async_trait]
impl Changelog for Exclusive {
    async fn restore(
        &self,
        shard: ShardId,
        cached: Option<ChangelogPosition>,
        parts: Sender<Restored>,
    ) -> Result<(), ConnectorError> {
        self.changelog.restore(shard, cached, parts).await
    }

    fn resume(&self, _: ShardId) {}

    fn commit(&self, changes: Arc<Vec<ShardChanges>>) -> CommitFuture {
        self.changelog.commit(changes)
    }

    fn release(&self) {}
}

/// The changelog of a step that has never run, which has no shards.
struct Missing;

#[async_trait]
impl Changelog for Missing {
    async fn restore(
        &self,
        _: ShardId,
        _: Option<ChangelogPosition>,
        _: Sender<Restored>,
    ) -> Result<(), ConnectorError> {
        Ok(())
    }

    fn resume(&self, _: ShardId) {}

    fn commit(&self, _: Arc<Vec<ShardChanges>>) -> CommitFuture {
        let cause = "the state was opened only to be read".to_owned();
        Box::pin(async { Err(ConnectorError::Permanent(cause)) })
    }

    fn release(&self) {}
}
