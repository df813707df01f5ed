//! The embedded store: a log-structured merge tree, and a journal of its latest writes.
//!
//! The tree is that of the fjall database. Fjall's own journal is not used, because it drops
//! whatever follows a damaged record without an error, and replays up to 64 MB at each start.

mod error;
mod folder;
mod journal;
mod snapshot;
#[cfg(test)]
mod tests;
mod tree;
mod verify;
mod writer;

use std::{
    collections::BTreeMap,
    env,
    path::Path,
    sync::{Arc, Mutex},
};

use lsm_tree::{AbstractTree, AnyTree, Guard, KvPair};
use weir_core::{Bytes, Change, ShardChanges, ShardId, lock};

use self::{error::Error, folder::Folder, tree::LATEST, writer::Writer};
use super::{Entry, MAX_SCAN_BYTES, Store};
use crate::memory::StateMemory;

/// In the tree, a shard's keys start with this byte and the shard's number.
const SHARD_TAG: u8 = 1;
const PREFIX_BYTES: usize = 5;

const MAX_KEY_BYTES: usize = 32 << 10;
const MAX_VALUE_BYTES: usize = 64 << 20;
const TOO_LARGE: &str = "an entry is too large for the state store, which takes keys of up to 32 KiB \
    and values of up to 64 MiB";

/// A read that runs beside a write may see a part of it. A write that fails may still have been
/// applied, as a whole, and all later ones fail too until the store is opened again.
pub struct DiskStore {
    writer: Mutex<Writer>,
    tree: AnyTree,
    /// Last, so that it is unlocked last.
    folder: Arc<Folder>,
}

impl DiskStore {
    /// Creates the store if there is none, and locks it against other processes.
    pub fn open(path: &Path, memory: StateMemory) -> Result<Self, String> {
        let store = Folder::claim(path).and_then(|it| Self::open_in(&Arc::new(it), memory));
        store.map_err(|it| it.explain(path))
    }

    /// Like [`Self::open`], for a copy of a changelog. One that cannot be read is emptied.
    pub fn open_cache(path: &Path, memory: StateMemory) -> Result<Self, String> {
        let open = || {
            let mut folder = Folder::claim(path)?;
            folder.is_cache = true;
            let folder = Arc::new(folder);
            match Self::open_in(&folder, memory) {
                Err(Error::Damaged(_) | Error::Newer(_)) => {
                    let path = path.display();
                    tracing::warn!("`{path}` cannot be read, so it is restored from the changelog");
                    folder.create_new()?;
                    folder.install_new()?;
                    Self::open_in(&folder, memory)
                }
                opened => opened,
            }
        };
        open().map_err(|it| it.explain(path))
    }

    /// A store that is removed when it is dropped. After a kill, the next such store removes it.
    pub fn temporary(memory: StateMemory) -> Result<Self, String> {
        let store = Folder::temporary().and_then(|it| Self::open_in(&Arc::new(it), memory));
        store.map_err(|it| it.explain(&env::temp_dir()))
    }

    /// Replaces all of a store's entries with those that `fill` writes, or changes nothing. `fill`
    /// gets the present store, or why that cannot be opened, and an empty one. It must keep neither.
    pub fn replace<T, E: From<String>>(
        path: &Path,
        fill: impl FnOnce(Result<&Arc<dyn Store>, &String>, &Arc<dyn Store>) -> Result<T, E>,
    ) -> Result<T, E> {
        let explain = |error: Error| error.explain(path);
        let shared = |store| Arc::new(store) as Arc<dyn Store>;
        let folder = Arc::new(Folder::claim(path).map_err(explain)?);
        let build = || -> Result<T, E> {
            let memory = StateMemory::ADMIN;
            let old = Self::open_in(&folder, memory).map(shared).map_err(explain);
            let new =
                (folder.create_new()).and_then(|data| Self::open_data(&folder, &data, memory));
            let new = new.map(shared).map_err(explain)?;
            let filled = fill(old.as_ref(), &new)?;
            new.sync()?;
            drop((old, new));
            folder.install_new().map_err(explain)?;
            Ok(filled)
        };
        build().inspect_err(|_| drop(folder.tidy()))
    }

    fn open_in(folder: &Arc<Folder>, memory: StateMemory) -> Result<Self, Error> {
        Self::open_data(folder, &folder.data()?, memory)
    }

    fn open_data(folder: &Arc<Folder>, data: &Path, memory: StateMemory) -> Result<Self, Error> {
        let tree = tree::open(&data.join("tree"), memory)?;
        let writer = Writer::open(&data.join("journal"), tree.clone(), memory)?;
        Ok(Self {
            writer: Mutex::new(writer),
            tree,
            folder: folder.clone(),
        })
    }

    fn explain(&self, error: impl Into<Error>) -> String {
        let error = match error.into() {
            Error::Damaged(cause) if self.folder.is_cache => Error::DamagedCache(cause),
            error => error,
        };
        error.explain(&self.folder.path)
    }

    /// As many of the tree's `pairs` as one scan may return.
    fn page(
        &self,
        pairs: impl Iterator<Item = lsm_tree::Result<KvPair>>,
    ) -> Result<Vec<Entry>, String> {
        let (mut entries, mut bytes) = (Vec::new(), 0);
        for pair in pairs {
            let (key, value) = pair.map_err(|it| self.explain(it))?;
            let key = &key[PREFIX_BYTES..];
            entries.push((key.into(), value[..].into()));
            bytes += key.len() + value.len();
            if bytes >= MAX_SCAN_BYTES {
                break;
            }
        }
        Ok(entries)
    }

    fn with_writer(
        &self,
        change: impl FnOnce(&mut Writer) -> Result<(), Error>,
    ) -> Result<(), String> {
        let mut writer = lock(&self.writer);
        if writer.failure.is_none() {
            writer.failure = change(&mut writer).err().map(|it| self.explain(it));
        }
        writer.failure.clone().map_or(Ok(()), Err)
    }
}

impl Store for DiskStore {
    fn get(&self, shard: ShardId, key: &[u8]) -> Result<Option<Bytes>, String> {
        let value = self.tree.get(tree_key(shard, key), LATEST);
        // A copy, because a slice would keep its whole block in memory.
        Ok((value.map_err(|it| self.explain(it))?).map(|it| it[..].into()))
    }

    fn scan(
        &self,
        shard: ShardId,
        from: &[u8],
        to: &[u8],
        limit: usize,
    ) -> Result<Vec<Entry>, String> {
        if from >= to {
            return Ok(Vec::new());
        }
        let range = tree_key(shard, from)..tree_key(shard, to);
        let pairs = self.tree.range(range, LATEST, None).map(Guard::into_inner);
        self.page(pairs.take(limit))
    }

    fn write(&self, changes: &[ShardChanges]) -> Result<(), String> {
        let mut shards = BTreeMap::<ShardId, Vec<_>>::new();
        let (mut count, mut bytes) = (0, 0);
        // Backwards, so that the last change to a key is the one that `dedup_by_key` keeps.
        for ShardChanges { shard, changes } in changes.iter().rev() {
            let own = shards.entry(*shard).or_default();
            for Change { key, value } in changes.iter().rev() {
                let length = value.as_ref().map_or(0, |it| it.len());
                if key.len() > MAX_KEY_BYTES || length > MAX_VALUE_BYTES {
                    return Err(TOO_LARGE.to_owned());
                }
                (count, bytes) = (count + 1, bytes + key.len() + length);
                own.push((&key[..], value));
            }
        }
        if count == 0 {
            return Ok(());
        }
        for changes in shards.values_mut() {
            changes.sort_by_key(|it| it.0);
            changes.dedup_by_key(|it| it.0);
        }
        let sorted = shards.into_iter().flat_map(|(shard, changes)| {
            changes.into_iter().map(move |(key, value)| Change {
                key: tree_key(shard, key),
                value: value.clone(),
            })
        });
        self.with_writer(|writer| match writer.is_large(count, bytes) {
            true => writer.write_table(sorted),
            false => writer.write(sorted.collect()),
        })
    }

    fn sync(&self) -> Result<(), String> {
        self.with_writer(|writer| match self.folder.is_temporary() {
            true => Ok(()),
            false => writer.journal.sync(),
        })
    }

    fn clear(&self, shard: ShardId) -> Result<(), String> {
        self.with_writer(|writer| writer.clear(shard))
    }
}

fn tree_key(shard: ShardId, key: &[u8]) -> Bytes {
    let mut prefix = [SHARD_TAG; PREFIX_BYTES];
    prefix[1..].copy_from_slice(&shard.to_be_bytes());
    Bytes::fused(&prefix, key)
}
