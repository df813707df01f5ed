//! Sinks that share a commit: on the source's server, in a database, or as files. The host may die, and
//! the connection may break, before and after each step of a commit.

use std::{
    any::Any,
    sync::{Arc, Mutex},
};

use async_trait::async_trait;
use serde_json::{Value as Json, json};
use tokio::{sync::mpsc, time::sleep};
use weir_core::{records::*, *};
use weir_pipeline::CommitPoint;

use super::host::{Host, screen};
use crate::harness::millis;

pub fn sinks(host: &Host, names: Vec<String>) -> TransactionalSinks {
    let sinks = Box::new(Sinks {
        host: host.clone(),
        names,
        id: 0,
        open: Arc::default(),
    });
    match host.world.state().commit_point.unwrap() {
        CommitPoint::Source => TransactionalSinks::OfSource(sinks),
        CommitPoint::Database => TransactionalSinks::OfDatabase(sinks),
        CommitPoint::Store => TransactionalSinks::Files(sinks),
    }
}

#[derive(Clone)]
pub struct Sinks {
    host: Host,
    names: Vec<String>,
    /// Of the connection.
    id: u64,
    /// The records of the open transaction, each with its sink.
    open: Arc<Mutex<Vec<(String, String)>>>,
}

impl Sinks {
    /// For a commit of the source.
    pub fn take_written(transactions: &Arc<dyn Transactions>) -> Vec<(String, String)> {
        let sinks: &Self = (&**transactions as &dyn Any).downcast_ref().unwrap();
        std::mem::take(&mut lock(&sinks.open))
    }

    fn stage(&self, records: &[Records]) -> Written {
        let (mut open, mut refusals) = (lock(&self.open), Vec::new());
        assert!(open.is_empty(), "a transaction is open");
        for (sink, (name, records)) in self.names.iter().zip(records).enumerate() {
            let (accepted, refused) = screen(name, records);
            open.extend(accepted);
            refusals.extend(SinkRefusal::all(sink, refused));
        }
        open.retain(|_| refusals.is_empty());
        refusals.into()
    }

    fn lengths(&self) -> Json {
        json!(Vec::from_iter(
            self.names
                .iter()
                .map(|it| self.host.world.delivered(it).len())
        ))
    }

    async fn round_trip(&self) -> Result<(), ConnectorError> {
        let delay = self.host.world.state().random.u64(..30);
        sleep(millis(delay)).await;
        self.host.maybe_fail()
    }
}

fn version(entries: &[Change]) -> ChangelogPosition {
    ChangelogPosition(entries.len().to_be_bytes().into())
}

#[async_trait]
impl TransactionalServer for Sinks {
    fn description(&self) -> String {
        "the server".to_owned()
    }

    async fn connect(
        &self,
        _: Option<ChangelogAccess>,
    ) -> Result<Arc<dyn Transactions>, ConnectorError> {
        self.round_trip().await?;
        let mut state = self.host.world.state();
        state.connections += 1;
        Ok(Arc::new(Self {
            id: state.connections,
            open: Arc::default(),
            ..self.clone()
        }))
    }
}

#[async_trait]
impl Transactions for Sinks {
    async fn write(&self, records: Vec<Records>) -> Result<Written, ConnectorError> {
        let written = self.stage(&records);
        self.round_trip().await.map(|()| written)
    }

    async fn commit(
        &self,
        changes: Arc<Vec<ShardChanges>>,
        positions: Positions,
    ) -> Result<Committed, ConnectorError> {
        self.round_trip().await?;
        let mut committed = Committed::new();
        {
            let database = &mut self.host.world.state().database;
            let shards = changes.iter().map(|it| format!("state {}", it.shard));
            let mut names = positions.keys().cloned().chain(shards);
            if names.any(|it| database.partitions[&it].0 != self.id) {
                return Err(ConnectorError::Transient("fenced".to_owned()));
            }
            (database.partitions).extend(
                positions
                    .into_iter()
                    .map(|(name, it)| (name, (self.id, it))),
            );
            for ShardChanges { shard, changes } in changes.iter() {
                let entries = database.shards.entry(*shard).or_default();
                entries.extend(changes.iter().cloned());
                committed.push((*shard, version(entries)));
            }
        }
        self.host
            .world
            .deliver(std::mem::take(&mut lock(&self.open)));
        // The commit took effect, but its reply is lost.
        self.round_trip().await.map(|()| committed)
    }

    async fn claim(&self, partitions: &[String]) -> Result<Positions, ConnectorError> {
        self.round_trip().await?;
        let (database, mut found) = (&mut self.host.world.state().database, Positions::new());
        for name in partitions {
            let (owner, position) = database.partitions.entry(name.clone()).or_default();
            *owner = self.id;
            found.extend((!position.is_null()).then(|| (name.clone(), position.clone())));
        }
        Ok(found)
    }

    async fn restore(
        &self,
        shard: ShardId,
        cached: Option<ChangelogPosition>,
        parts: mpsc::Sender<Restored>,
    ) -> Result<(), ConnectorError> {
        self.claim(&[format!("state {shard}")]).await?;
        let entries = self.host.world.state().database.shards.get(&shard).cloned();
        let changes = entries.unwrap_or_default();
        let (position, remaining) = (version(&changes), 0);
        if cached.as_ref() != Some(&position) {
            parts.send(Restored::Clear).await.ok();
            let all = Restored::Changes {
                changes,
                position,
                remaining,
            };
            parts.send(all).await.ok();
        }
        Ok(())
    }
}

impl OutputFiles for Sinks {
    fn recover(&mut self, stored: &Json) -> Result<Json, ConnectorError> {
        lock(&self.open).clear();
        self.host.maybe_fail()?;
        for (index, name) in self.names.iter().enumerate() {
            let mut state = self.host.world.state();
            let file = state.delivered.entry(name.clone()).or_default();
            let length = stored["lengths"][index]
                .as_u64()
                .map_or(file.len(), |it| it as usize);
            assert!(
                file.len() == length || stored["is_appending"] == true,
                "{name} has changed"
            );
            file.truncate(length);
        }
        Ok(json!({ "lengths": self.lengths() }))
    }

    fn encode(&mut self, records: &[Records]) -> Result<Written, ConnectorError> {
        self.host.maybe_fail().map(|()| self.stage(records))
    }

    fn prepare(&mut self) -> Result<Option<Json>, ConnectorError> {
        self.host.maybe_fail()?;
        let has_records = !lock(&self.open).is_empty();
        Ok(has_records.then(|| json!({ "lengths": self.lengths(), "is_appending": true })))
    }

    fn append(&mut self) -> Result<Json, ConnectorError> {
        let mut records = std::mem::take(&mut *lock(&self.open));
        let second_half = records.split_off(records.len() / 2);
        for half in [records, second_half] {
            self.host.maybe_fail()?;
            self.host.world.deliver(half);
        }
        self.host.maybe_fail()?;
        Ok(json!({ "lengths": self.lengths() }))
    }

    fn roll(&mut self, _is_ending: bool) -> Result<(), ConnectorError> {
        Ok(())
    }
}
