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

use std::{
    env, io,
    path::Path,
    sync::{Arc, Mutex},
};

use lsm_tree::{AbstractTree, AnyTree, Guard, KvPair};
use weir_core::{Bytes, Change, ShardChanges, ShardId, lock};

use self::{
    error::Error,
    folder::Folder,
    journal::Journal,
    tree::{Compactor, LATEST},
};
use super::{Entry, MAX_SCAN_BYTES, Store};

/// In the tree, a shard's keys start with this byte and the shard's number.
const SHARD_TAG: u8 = 1;
const PREFIX_BYTES: usize = 5;

/// Holds the number of the last write that the tree's files have.
const FLUSHED_KEY: &[u8] = b"\0flushed";

/// Holds the shard that is being cleared, so that the next start can finish that.
const CLEARING_KEY: &[u8] = b"\0clearing";
const CLEARED_PER_WRITE: usize = 10_000;

const MAX_KEY_BYTES: usize = 32 << 10;
const MAX_VALUE_BYTES: usize = 64 << 20;

/// Writes are flushed from memory once they take as much as the tree's files, within these bounds.
/// So a small store takes little memory, and a large one is merged less often.
const MIN_UNFLUSHED_BYTES: u64 = 1 << 20;
const MAX_UNFLUSHED_BYTES: u64 = 16 << 20;

/// A read that runs beside a write may see a part of it. A write that fails may still have been
/// applied, as a whole, and all later ones fail too until the store is opened again.
pub struct DiskStore {
    writer: Mutex<Writer>,
    tree: AnyTree,
    /// Last, so that it is unlocked last.
    folder: Arc<Folder>,
}

struct Writer {
    journal: Journal,
    compactor: Compactor,
    failure: Option<String>,
}

impl DiskStore {
    /// Creates the store if there is none, and locks it against other processes.
    pub fn open(path: &Path) -> Result<Self, String> {
        let store = Folder::claim(path).and_then(|it| Self::open_in(&Arc::new(it)));
        store.map_err(|it| it.explain(path))
    }

    /// Like [`Self::open`], for a copy of a changelog. One that cannot be read is emptied.
    pub fn open_cache(path: &Path) -> Result<Self, String> {
        let open = || {
            let mut folder = Folder::claim(path)?;
            folder.is_cache = true;
            let folder = Arc::new(folder);
            match Self::open_in(&folder) {
                Err(Error::Damaged(_) | Error::Newer(_)) => {
                    let path = path.display();
                    tracing::warn!("`{path}` cannot be read, so it is restored from the changelog");
                    folder.create_new()?;
                    folder.install_new()?;
                    Self::open_in(&folder)
                }
                opened => opened,
            }
        };
        open().map_err(|it| it.explain(path))
    }

    /// A store that is removed when it is dropped. After a kill, the next such store removes it.
    pub fn temporary() -> Result<Self, String> {
        let store = Folder::temporary().and_then(|it| Self::open_in(&Arc::new(it)));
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
            let old = Self::open_in(&folder).map(shared).map_err(explain);
            let new = (folder.create_new()).and_then(|data| Self::open_data(&folder, &data));
            let new = new.map(shared).map_err(explain)?;
            let filled = fill(old.as_ref(), &new)?;
            new.sync()?;
            drop((old, new));
            folder.install_new().map_err(explain)?;
            Ok(filled)
        };
        build().inspect_err(|_| drop(folder.tidy()))
    }

    fn open_in(folder: &Arc<Folder>) -> Result<Self, Error> {
        Self::open_data(folder, &folder.data()?)
    }

    fn open_data(folder: &Arc<Folder>, data: &Path) -> Result<Self, Error> {
        let tree = tree::open(&data.join("tree"))?;
        let flushed = own_value(&tree, FLUSHED_KEY)?.map_or(0, u64::from_be_bytes);
        let replay = |number, changes| apply(&tree, number, changes);
        let mut writer = Writer {
            journal: Journal::open(&data.join("journal"), flushed, replay)?,
            compactor: Compactor::default(),
            failure: None,
        };
        if let Some(shard) = own_value(&tree, CLEARING_KEY)? {
            writer.finish_clearing(&tree, ShardId::from_be_bytes(shard))?;
        }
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
        let mut sorted = Vec::with_capacity(changes.iter().map(|it| it.changes.len()).sum());
        // Backwards, so that the last change to a key is the one that `dedup_by` keeps.
        for ShardChanges { shard, changes } in changes.iter().rev() {
            for Change { key, value } in changes.iter().rev() {
                if key.len() > MAX_KEY_BYTES
                    || value.as_ref().is_some_and(|it| it.len() > MAX_VALUE_BYTES)
                {
                    return Err(
                        "an entry is too large for the state store, which takes keys of \
                                up to 32 KiB and values of up to 64 MiB"
                            .to_owned(),
                    );
                }
                let (key, value) = (tree_key(*shard, key), value.clone());
                sorted.push(Change { key, value });
            }
        }
        if sorted.is_empty() {
            return Ok(());
        }
        // The tree takes sorted keys faster than the sort costs.
        sorted.sort_by(|a, b| a.key[..].cmp(&b.key[..]));
        sorted.dedup_by(|a, b| a.key == b.key);
        self.with_writer(|writer| writer.write(&self.tree, sorted))
    }

    fn sync(&self) -> Result<(), String> {
        self.with_writer(|writer| match self.folder.is_temporary() {
            true => Ok(()),
            false => writer.journal.sync(),
        })
    }

    fn clear(&self, shard: ShardId) -> Result<(), String> {
        self.with_writer(|writer| {
            let (key, value) = (CLEARING_KEY.into(), Some(shard.to_be_bytes().into()));
            writer.write(&self.tree, vec![Change { key, value }])?;
            writer.journal.sync()?;
            writer.finish_clearing(&self.tree, shard)
        })
    }
}

impl Writer {
    fn write(&mut self, tree: &AnyTree, changes: Vec<Change>) -> Result<(), Error> {
        apply(tree, self.journal.append(&changes)?, changes);
        // At once, because every read searches the unflushed writes first, and that is slow.
        let limit = (tree.disk_space()).clamp(MIN_UNFLUSHED_BYTES, MAX_UNFLUSHED_BYTES);
        match tree.active_memtable().size() >= limit {
            true => self.flush(tree),
            false => Ok(()),
        }
    }

    fn flush(&mut self, tree: &AnyTree) -> Result<(), Error> {
        let written = self.journal.written();
        tree.insert(FLUSHED_KEY, written.to_be_bytes(), written);
        let flushing = tree.get_flush_lock();
        tree.rotate_memtable();
        tree.flush(&flushing, LATEST)?;
        self.journal.truncate()?;
        self.compactor.start(tree)
    }

    fn finish_clearing(&mut self, tree: &AnyTree, shard: ShardId) -> Result<(), Error> {
        let mut from = tree_key(shard, &[]);
        let end = tree_key(shard, &[u8::MAX; MAX_KEY_BYTES + 1]);
        // This drops the tables that hold nothing else. The remaining keys are deleted one by one.
        tree.drop_range(from.clone()..end.clone())?;
        loop {
            let keys = tree.range(from..end.clone(), LATEST, None).map(Guard::key);
            let deletions = keys.map(|key| key.map(|it| deletion(&it)));
            let deletions: Vec<_> =
                (deletions.take(CLEARED_PER_WRITE)).collect::<Result<_, _>>()?;
            let Some(last) = deletions.last() else {
                return self.write(tree, vec![deletion(CLEARING_KEY)]);
            };
            from = last.key.clone();
            self.write(tree, deletions)?;
        }
    }
}

fn apply(tree: &AnyTree, number: u64, changes: Vec<Change>) {
    for Change { key, value } in changes {
        match value {
            Some(value) => tree.insert(key, value, number),
            None => tree.remove(key, number),
        };
    }
}

fn deletion(key: &[u8]) -> Change {
    let (key, value) = (key.into(), None);
    Change { key, value }
}

fn tree_key(shard: ShardId, key: &[u8]) -> Bytes {
    let mut prefix = [SHARD_TAG; PREFIX_BYTES];
    prefix[1..].copy_from_slice(&shard.to_be_bytes());
    Bytes::fused(&prefix, key)
}

fn own_value<const N: usize>(tree: &AnyTree, key: &[u8]) -> Result<Option<[u8; N]>, Error> {
    let value = tree.get(key, LATEST)?.map(|it| it[..].try_into());
    Ok((value.transpose()).map_err(|_| io::Error::from(io::ErrorKind::InvalidData))?)
}
