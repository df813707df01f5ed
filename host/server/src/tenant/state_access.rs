//! A step's store, which its runs share with the API's reads of its state.

use std::{
    collections::HashMap,
    fs,
    io::ErrorKind,
    path::PathBuf,
    sync::{
        Arc, Mutex, Weak,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use tokio::{task::spawn_blocking, time::sleep};
use tokio_util::task::AbortOnDropHandle;
use weir_core::lock;
use weir_state::{DiskStore, admin::Lines};

use crate::{error::ApiError, protocol::StateChunk};

/// A chunk ends with the line that passes this size.
const CHUNK_BYTES: usize = 256 << 10;

/// A read keeps obsolete files on disk, so it ends if its client takes nothing for this long.
const READ_TIMEOUT: Duration = Duration::from_secs(300);

pub(super) struct StateAccess {
    pub path: PathBuf,
    store: Mutex<Weak<DiskStore>>,
    /// Each unfinished read by the number of its next chunk, with the task that ends it.
    reads: Mutex<HashMap<u64, (Lines, AbortOnDropHandle<()>)>>,
    chunks: AtomicU64,
}

impl StateAccess {
    pub fn new(path: PathBuf) -> Arc<Self> {
        Arc::new(Self {
            path,
            store: Mutex::default(),
            reads: Mutex::default(),
            chunks: AtomicU64::new(0),
        })
    }

    /// Opens the store, unless a run or a read has it open.
    pub async fn open(self: &Arc<Self>, is_cache: bool) -> Result<Arc<DiskStore>, String> {
        let access = self.clone();
        let opening = spawn_blocking(move || {
            let mut shared = lock(&access.store);
            let store = match (shared.upgrade(), is_cache) {
                (Some(store), _) => store,
                (None, true) => Arc::new(DiskStore::open_cache(&access.path)?),
                (None, false) => Arc::new(DiskStore::open(&access.path)?),
            };
            *shared = Arc::downgrade(&store);
            Ok(store)
        });
        opening.await.map_err(|panic| panic.to_string())?
    }

    /// Takes the next chunk of `lines`, and keeps the rest for [`Self::resume_read`].
    pub async fn read(self: &Arc<Self>, mut lines: Lines) -> Result<StateChunk, ApiError> {
        let reading = spawn_blocking(move || {
            let mut text = String::new();
            while text.len() < CHUNK_BYTES {
                let Some(line) = lines.next() else {
                    return Ok((text, None));
                };
                text += &line?;
            }
            Ok((text, Some(lines)))
        });
        let read: Result<_, String> = reading.await.map_err(|it| it.to_string()).flatten();
        let (text, rest) = read.map_err(ApiError::conflict)?;
        let next = rest.map(|lines| {
            let (chunk, access) = (self.chunks.fetch_add(1, Relaxed), self.clone());
            let expiry = tokio::spawn(async move {
                sleep(READ_TIMEOUT).await;
                access.end_read(chunk);
            });
            lock(&self.reads).insert(chunk, (lines, AbortOnDropHandle::new(expiry)));
            chunk
        });
        Ok(StateChunk { text, next })
    }

    pub async fn resume_read(self: &Arc<Self>, chunk: u64) -> Result<StateChunk, ApiError> {
        let read = lock(&self.reads).remove(&chunk);
        let ended = "the state was replaced meanwhile, or the client paused for too long";
        let (lines, _) = read.ok_or_else(|| ApiError::conflict(ended.to_owned()))?;
        self.read(lines).await
    }

    pub fn end_read(&self, chunk: u64) {
        let read = lock(&self.reads).remove(&chunk);
        // Closing a store may wait for a compaction.
        spawn_blocking(move || drop(read));
    }

    pub async fn end_reads(&self) {
        let reads = std::mem::take(&mut *lock(&self.reads));
        spawn_blocking(move || drop(reads)).await.ok();
    }

    /// Deletes the store of a step that is itself being deleted, and has ended.
    pub async fn remove(&self) {
        self.end_reads().await;
        let path = self.path.clone();
        if let Ok(Err(error)) = spawn_blocking(move || fs::remove_dir_all(path)).await
            && error.kind() != ErrorKind::NotFound
        {
            tracing::warn!("`{}` cannot be removed: {error}", self.path.display());
        }
    }
}
