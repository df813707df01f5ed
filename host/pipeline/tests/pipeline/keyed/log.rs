//! A source with partitions and a changelog, whose shards move between hosts.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    sync::{Arc, Mutex},
};

use async_trait::async_trait;
use tokio::{sync::mpsc, time::sleep};
use weir_core::{records::*, *};
use weir_pipeline::CommitPoint;

use super::{host::Host, transactions::Sinks, world::to_messages};
use crate::harness::millis;

pub struct LogReader {
    connection: Arc<Connection>,
    fields: Vec<Field>,
    /// The partition of each unsettled message.
    unsettled: VecDeque<usize>,
}

struct Connection {
    id: u64,
    host: Host,
    is_partitioned: bool,
    transactions: Option<Arc<dyn Transactions>>,
    /// The sinks keep the state and the offsets.
    is_external: bool,
    /// The shards that it believes it owns.
    shards: Mutex<BTreeMap<usize, ShardStatus>>,
    resumed: Mutex<BTreeSet<usize>>,
    /// For each of their partitions, the next message to read and the next to settle.
    offsets: Mutex<BTreeMap<usize, (usize, usize)>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum ShardStatus {
    Restoring,
    Reading,
    Releasing,
}

fn transient(cause: &str) -> ConnectorError {
    ConnectorError::Transient(cause.to_owned())
}

fn name(partition: usize) -> Arc<str> {
    format!("partition {partition}").into()
}

impl LogReader {
    pub fn new(host: Host, options: &ReadOptions, is_partitioned: bool) -> Self {
        let mut state = host.world.state();
        state.connections += 1;
        let id = state.connections;
        let is_external = state
            .commit_point
            .is_some_and(|it| it != CommitPoint::Source);
        drop(state);
        let (shards, offsets) = Default::default();
        let connection = Arc::new(Connection {
            id,
            host,
            is_partitioned,
            transactions: options.transactions.clone(),
            is_external,
            shards,
            resumed: Mutex::default(),
            offsets,
        });
        Self {
            connection,
            fields: options.fields.clone(),
            unsettled: VecDeque::new(),
        }
    }

    fn next_messages(&mut self, most: usize) -> Option<Messages> {
        let connection = &self.connection;
        let (shards, mut offsets) = (lock(&connection.shards), lock(&connection.offsets));
        let mut partitions = Vec::from_iter(offsets.iter_mut());
        connection
            .host
            .world
            .state()
            .random
            .shuffle(&mut partitions);
        partitions.into_iter().find_map(|(&partition, (next, _))| {
            let events = connection.host.world.arrived(partition, *next, most);
            if events.is_empty() || shards[&connection.shard_of(partition)] != ShardStatus::Reading
            {
                return None;
            }
            let position = |offset| Position {
                partition: Some(name(partition)),
                offset,
            };
            let positions = (*next as u64..).take(events.len()).map(position).collect();
            *next += events.len();
            self.unsettled.extend(events.iter().map(|_| partition));
            Some(to_messages(&events, &self.fields, positions))
        })
    }
}

impl Connection {
    fn shard_of(&self, partition: usize) -> usize {
        if self.is_partitioned { partition } else { 0 }
    }

    /// A connection notices only now and then that it has lost a shard, as a frozen one would.
    fn rebalance(&self) -> Result<Option<SourceEvent>, ConnectorError> {
        let (mut shards, mut offsets) = (lock(&self.shards), lock(&self.offsets));
        let mut state = self.host.world.state();
        for shard in 0..=self.shard_of(state.partitions.len() - 1) {
            let (owner, wanted) = state.owners[shard];
            let is_wanted = wanted == self.host.number;
            match shards.get(&shard) {
                Some(_) if owner != Some(self.id) && state.random.u8(..20) == 0 => {
                    return Err(transient("lost"));
                }
                Some(ShardStatus::Restoring | ShardStatus::Reading)
                    if !is_wanted && owner == Some(self.id) =>
                {
                    shards.insert(shard, ShardStatus::Releasing);
                    return Ok(Some(SourceEvent::Releasing(vec![shard as ShardId])));
                }
                None if is_wanted && owner.is_none() => {
                    state.owners[shard].0 = Some(self.id);
                    shards.insert(shard, ShardStatus::Restoring);
                    let own = state
                        .offsets
                        .iter()
                        .enumerate()
                        .filter(|it| self.shard_of(it.0) == shard);
                    offsets.extend(own.map(|(partition, &offset)| (partition, (offset, offset))));
                    return Ok(Some(SourceEvent::Assigned(vec![shard as ShardId])));
                }
                _ => {}
            }
        }
        Ok(None)
    }

    /// The next message to settle in each partition of the restored shards.
    fn settled(&self) -> BTreeMap<usize, usize> {
        let offsets = lock(&self.offsets);
        let restored =
            (offsets.iter()).filter(|it| lock(&self.resumed).contains(&self.shard_of(*it.0)));
        restored.map(|(&partition, it)| (partition, it.1)).collect()
    }

    fn give_up(&self, is_given_up: impl Fn(ShardStatus) -> bool) {
        let (mut shards, mut offsets) = (lock(&self.shards), lock(&self.offsets));
        for (shard, _) in shards.extract_if(.., |_, it| is_given_up(*it)) {
            self.host.world.state().owners[shard]
                .0
                .take_if(|it| *it == self.id);
            lock(&self.resumed).remove(&shard);
            offsets.retain(|&partition, _| self.shard_of(partition) != shard);
        }
    }
}

fn position(length: usize) -> ChangelogPosition {
    ChangelogPosition(length.to_be_bytes().into())
}

#[async_trait]
impl Changelog for Connection {
    async fn restore(
        &self,
        shard: ShardId,
        cached: Option<ChangelogPosition>,
        parts: mpsc::Sender<Restored>,
    ) -> Result<(), ConnectorError> {
        if let Some(sinks) = self.transactions.as_ref().filter(|_| self.is_external) {
            let claimed = sinks
                .claim(&[shard.to_string()])
                .await?
                .into_values()
                .next();
            let claimed: BTreeMap<usize, usize> =
                claimed.map_or(BTreeMap::new(), |it| serde_json::from_value(it).unwrap());
            for (partition, offsets) in lock(&self.offsets)
                .iter_mut()
                .filter(|it| self.shard_of(*it.0) == shard as usize)
            {
                *offsets = claimed.get(partition).map_or((0, 0), |&it| (it, it));
            }
            return Ok(());
        }
        let (log, is_stale) = {
            let mut state = self.host.world.state();
            if state.owners[shard as usize].0 != Some(self.id) {
                return Err(transient("lost"));
            }
            (
                state.changelogs[shard as usize].clone(),
                state.random.u8(..5) == 0,
            )
        };
        let mut next = cached.map_or(0, |it| usize::from_be_bytes(it.0.try_into().unwrap()));
        if is_stale {
            next = 0;
            parts.send(Restored::Clear).await.ok();
        }
        for changes in log[next..].chunks(40) {
            sleep(millis(5)).await;
            self.host.maybe_fail()?;
            next += changes.len();
            let (changes, remaining) = (changes.to_vec(), (log.len() - next) as u64);
            parts
                .send(Restored::Changes {
                    changes,
                    position: position(next),
                    remaining,
                })
                .await
                .ok();
        }
        Ok(())
    }

    fn resume(&self, shard: ShardId) {
        lock(&self.resumed).insert(shard as usize);
        let mut shards = lock(&self.shards);
        assert!(
            shards.insert(shard as usize, ShardStatus::Reading) == Some(ShardStatus::Restoring)
        );
    }

    fn commit(&self, changes: Arc<Vec<ShardChanges>>) -> CommitFuture {
        let (id, host) = (self.id, self.host.clone());
        let (shards, offsets) = (lock(&self.shards).clone(), lock(&self.offsets).clone());
        if self.is_external {
            let settled = self.settled();
            return Box::pin(async move {
                settled
                    .into_iter()
                    .for_each(|(partition, it)| host.world.state().offsets[partition] = it);
                Ok(Vec::new())
            });
        }
        let records = self.transactions.as_ref().map(Sinks::take_written);
        Box::pin(async move {
            sleep(millis(15)).await;
            host.maybe_fail()?;
            let mut committed = Vec::new();
            {
                let mut state = host.world.state();
                if shards
                    .keys()
                    .any(|&shard| state.owners[shard].0 != Some(id))
                {
                    return Err(transient("fenced"));
                }
                for ShardChanges { shard, changes } in changes.iter() {
                    assert!(
                        shards.contains_key(&(*shard as usize)),
                        "shard {shard} was released"
                    );
                    let log = &mut state.changelogs[*shard as usize];
                    log.extend(changes.iter().cloned());
                    committed.push((*shard, position(log.len())));
                }
                offsets
                    .iter()
                    .for_each(|(&partition, it)| state.offsets[partition] = it.1);
            }
            host.world.deliver(records.unwrap_or_default());
            // The commit took effect, but its reply is lost.
            host.maybe_fail().map(|()| committed)
        })
    }

    fn release(&self) {
        self.give_up(|it| it == ShardStatus::Releasing);
    }
}

#[async_trait]
impl SourceReader for LogReader {
    async fn read(&mut self, most: usize) -> Result<SourceEvent, ConnectorError> {
        loop {
            if let Some(event) = self.connection.rebalance()? {
                return Ok(event);
            }
            if let Some(messages) = self.next_messages(most) {
                return self
                    .connection
                    .host
                    .maybe_fail()
                    .map(|()| SourceEvent::Messages(messages));
            }
            sleep(millis(20)).await;
        }
    }

    async fn settle(&mut self, count: usize, _: Disposition) -> Result<(), ConnectorError> {
        for partition in self.unsettled.drain(..count) {
            lock(&self.connection.offsets)
                .get_mut(&partition)
                .unwrap()
                .1 += 1;
        }
        Ok(())
    }

    fn positions(&self, _: usize) -> Result<Positions, ConnectorError> {
        let mut positions = Positions::new();
        for (partition, offset) in self.connection.settled() {
            let shard = self.connection.shard_of(partition).to_string();
            positions.entry(shard).or_default()[partition.to_string()] = offset.into();
        }
        Ok(positions)
    }

    fn changelog(&self) -> Option<Arc<dyn Changelog>> {
        Some(self.connection.clone())
    }

    fn partitions(&self) -> Vec<PartitionStatus> {
        let (connection, world) = (&self.connection, &self.connection.host.world);
        let is_up = world.start.elapsed() >= world.state().down_until;
        let status = |(&partition, offsets): (&usize, &(usize, usize))| PartitionStatus {
            name: name(partition),
            shard: connection.shard_of(partition) as ShardId,
            is_caught_up: is_up && world.arrived(partition, offsets.0, 1).is_empty(),
        };
        lock(&connection.offsets).iter().map(status).collect()
    }

    async fn close(self: Box<Self>) -> Result<Closed, ConnectorError> {
        Ok(Closed::Clean)
    }
}

impl Drop for LogReader {
    fn drop(&mut self) {
        let mut state = self.connection.host.world.state();
        for (owner, _) in &mut state.owners {
            owner.take_if(|it| *it == self.connection.id);
        }
    }
}
