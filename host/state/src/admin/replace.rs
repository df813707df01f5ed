//! `weir state import` and `reset`. Both keep the tickets of dead letters.

use std::{io::BufRead, path::Path, sync::Arc};

use tokio::{runtime::Handle, task::spawn_blocking};
use weir_core::{Bytes, Change, Changelog, OpenChangelog, ShardChanges, ShardId};

use super::{AdminError, CommittedState, StateShape, import::import, scan::entries};
use crate::{
    layout::{METADATA_KEY, POSITION_KEY, Table, TableKind},
    memory::StateMemory,
    metadata::Metadata,
    position::{SourcePosition, StorePosition},
    store::{DiskStore, Store},
};

/// A commit to a changelog is held in memory, so a larger replacement takes several.
const MAX_COMMIT_BYTES: usize = if cfg!(test) { 4 << 10 } else { 64 << 20 };

/// About what a change costs in memory beside its key and value.
const CHANGE_OVERHEAD: usize = 100;

/// The metadata between the first and the last of several commits. No step starts on it.
const UNFINISHED: &[u8] = b"{}";

pub enum Replacement {
    Reset,
    Import(Box<dyn BufRead + Send>, StateShape),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct StateSize {
    pub keys: u64,
    pub bytes: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Replaced {
    /// `None` if the former state could not be read.
    pub old: Option<StateSize>,
    pub new: StateSize,
}

impl Replacement {
    /// Replaces the state in the store at `path`, atomically. This blocks the thread.
    ///
    /// A reset leaves the position to the checkpoint. That copy could be too old for a step that delivers
    /// exactly once, which gives its `transactional_shards`. It loses only the shards' own offsets,
    /// which may be what no longer fits the source.
    pub fn apply_to_store(
        self,
        path: &Path,
        transactional_shards: Option<&[ShardId]>,
    ) -> Result<Replaced, AdminError> {
        DiskStore::replace(path, |old, new| {
            let (is_reset, shards) = (
                matches!(self, Self::Reset),
                transactional_shards.unwrap_or(&[0]),
            );
            let size = self.fill(new, shards)?;
            let stored = old.ok().and_then(|it| StorePosition::load(&**it, 0).ok()?);
            let mut position = match stored {
                Some(StorePosition::Source(it)) if !is_reset || transactional_shards.is_some() => {
                    Some(it)
                }
                _ => transactional_shards.map(|_| SourcePosition::default()),
            };
            if let Some(it) = &mut position {
                (it.partitions).retain(|name, _| !is_reset || name.parse::<ShardId>().is_err());
                it.last_shard = shards.iter().copied().max().unwrap_or(0);
            }
            let position = position.map(|it| StorePosition::Source(it).to_change());
            position
                .into_iter()
                .try_for_each(|it| write(&**new, 0, it))?;
            let Ok(old) = old else {
                return Ok(Replaced {
                    old: None,
                    new: size,
                });
            };
            (shards.iter()).try_for_each(|&it| copy_tickets(&**old, &**new, it))?;
            Ok(Replaced {
                old: size_of(&**old, shards).ok(),
                new: size,
            })
        })
    }

    /// Nothing is committed unless the whole export is valid.
    pub async fn apply_to_changelog(self, open: OpenChangelog) -> Result<Replaced, AdminError> {
        let (old, runtime) = (
            CommittedState::of_changelog(&open).await?,
            Handle::current(),
        );
        let replacing = spawn_blocking(move || {
            let new: Arc<dyn Store> = Arc::new(DiskStore::temporary(StateMemory::ADMIN)?);
            let size = self.fill(&new, &open.shards)?;
            let mut commits = Commits::new(&open, runtime);
            for &shard in &open.shards {
                commits.add_difference(shard, &*old.store, &*new)?;
            }
            commits.commit(|shard| new.get(shard, METADATA_KEY))?;
            Ok(Replaced {
                old: size_of(&*old.store, &open.shards).ok(),
                new: size,
            })
        });
        replacing.await.map_err(|panic| panic.to_string())?
    }

    fn fill(self, store: &Arc<dyn Store>, shards: &[ShardId]) -> Result<StateSize, AdminError> {
        if let Self::Import(file, shape) = self {
            import(file, &shape, store, shards)?;
        }
        Ok(size_of(&**store, shards)?)
    }
}

fn size_of(store: &dyn Store, shards: &[ShardId]) -> Result<StateSize, String> {
    let mut size = StateSize::default();
    for &shard in shards {
        let metadata = Metadata::load(store, shard)?.unwrap_or_default();
        size.keys += metadata.keys;
        size.bytes += metadata.bytes;
    }
    Ok(size)
}

fn write(store: &dyn Store, shard: ShardId, change: Change) -> Result<(), String> {
    let changes = vec![change];
    store.write(&[ShardChanges { shard, changes }])
}

/// The first entry is the issuer's number. It is copied only if all tickets can be read, because
/// with it a redrive would take a missing ticket for a used one, and drop its message.
fn copy_tickets(old: &dyn Store, new: &dyn Store, shard: ShardId) -> Result<(), String> {
    let (table, mut issuer) = (Table::new(TableKind::Tickets, ""), None);
    for entry in entries(old, shard, table.start().into(), table.end()) {
        let Ok((key, value)) = entry else {
            return Ok(());
        };
        let value = Some(value);
        match *key == *table.start() {
            true => issuer = Some(Change { key, value }),
            false => write(new, shard, Change { key, value })?,
        }
    }
    issuer.map_or(Ok(()), |it| write(new, shard, it))
}

/// Gathers changes to every shard of a changelog.
struct Commits<'a> {
    changelog: &'a dyn Changelog,
    runtime: Handle,
    pending: Vec<ShardChanges>,
    bytes: usize,
}

impl<'a> Commits<'a> {
    fn new(open: &'a OpenChangelog, runtime: Handle) -> Self {
        let pending = open.shards.iter().map(|&shard| ShardChanges {
            shard,
            changes: Vec::new(),
        });
        Self {
            changelog: &*open.changelog,
            runtime,
            pending: pending.collect(),
            bytes: 0,
        }
    }

    fn add_difference(
        &mut self,
        shard: ShardId,
        old: &dyn Store,
        new: &dyn Store,
    ) -> Result<(), AdminError> {
        let tickets = Table::new(TableKind::Tickets, "");
        let is_replaced = |key: &[u8]| {
            key != METADATA_KEY && key != POSITION_KEY && !key.starts_with(tickets.start())
        };
        for entry in entries(old, shard, Vec::new(), vec![u8::MAX]) {
            let (key, _) = entry?;
            if is_replaced(&key) && new.get(shard, &key)?.is_none() {
                self.add(shard, key, None)?;
            }
        }
        for entry in entries(new, shard, Vec::new(), vec![u8::MAX]) {
            let (key, value) = entry?;
            if is_replaced(&key) && old.get(shard, &key)?.as_ref() != Some(&value) {
                self.add(shard, key, Some(value))?;
            }
        }
        Ok(())
    }

    fn add(&mut self, shard: ShardId, key: Bytes, value: Option<Bytes>) -> Result<(), AdminError> {
        if self.bytes >= MAX_COMMIT_BYTES {
            self.commit(|_| Ok(Some(UNFINISHED.into())))?;
        }
        self.bytes += CHANGE_OVERHEAD + key.len() + value.as_ref().map_or(0, |it| it.len());
        if let Some(own) = self.pending.iter_mut().find(|it| it.shard == shard) {
            own.changes.push(Change { key, value });
        }
        Ok(())
    }

    /// Commits the pending changes, with the `metadata` of each shard.
    fn commit(
        &mut self,
        metadata: impl Fn(ShardId) -> Result<Option<Bytes>, String>,
    ) -> Result<(), AdminError> {
        let mut all = Vec::new();
        for ShardChanges { shard, changes } in &mut self.pending {
            let (shard, mut changes) = (*shard, std::mem::take(changes));
            let (key, value) = (METADATA_KEY.into(), metadata(shard)?);
            changes.push(Change { key, value });
            all.push(ShardChanges { shard, changes });
        }
        self.bytes = 0;
        let committed = self.runtime.block_on(self.changelog.commit(Arc::new(all)));
        committed.map_err(|it| format!("{it}; the state may be partly replaced, so try again"))?;
        Ok(())
    }
}
