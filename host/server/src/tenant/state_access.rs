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
use weir_state::{DiskStore, StateMemory, admin::Lines};

use crate::{error::ApiError, protocol::StateChunk};

/// A chunk ends with the line that passes this size.
const CHUNK_BYTES: usize = 256 << 10;

/// A read keeps obsolete files on disk, so it ends if its client takes nothing for this long.
const READ_TIMEOUT: Duration = Duration::from_secs(300);

pub(super) struct StateAccess {
    pub path: PathBuf,
    store: Mutex<Weak<DiskStore>>,
    reads: Mutex<HashMap<u64, OpenRead>>,
    reads_begun: AtomicU64,
}

struct OpenRead {
    lines: Arc<Mutex<Lines>>,
    /// The task that ends the read after [`READ_TIMEOUT`].
    expiry: AbortOnDropHandle<()>,
}

impl StateAccess {
    pub fn new(path: PathBuf) -> Arc<Self> {
        Arc::new(Self {
            path,
            store: Mutex::default(),
            reads: Mutex::default(),
            reads_begun: AtomicU64::new(0),
        })
    }

    /// Opens the store, unless a run or a read has it open.
    pub async fn open(
        self: &Arc<Self>,
        is_cache: bool,
        memory: StateMemory,
    ) -> Result<Arc<DiskStore>, String> {
        let access = self.clone();
        let opening = spawn_blocking(move || {
            let mut shared = lock(&access.store);
            let store = match (shared.upgrade(), is_cache) {
                (Some(store), _) => store,
                (None, true) => Arc::new(DiskStore::open_cache(&access.path, memory)?),
                (None, false) => Arc::new(DiskStore::open(&access.path, memory)?),
            };
            *shared = Arc::downgrade(&store);
            Ok(store)
        });
        opening.await.map_err(|panic| panic.to_string())?
    }

    /// Returns the first chunk of `lines`, and keeps the rest for [`Self::resume_read`].
    pub async fn read(self: &Arc<Self>, lines: Lines) -> Result<StateChunk, ApiError> {
        let id = self.reads_begun.fetch_add(1, Relaxed);
        let (lines, expiry) = (Arc::new(Mutex::new(lines)), self.expiry(id));
        lock(&self.reads).insert(id, OpenRead { lines, expiry });
        self.resume_read(id).await
    }

    pub async fn resume_read(self: &Arc<Self>, id: u64) -> Result<StateChunk, ApiError> {
        let lines = lock(&self.reads).get_mut(&id).map(|read| {
            read.expiry = self.expiry(id);
            read.lines.clone()
        });
        let ended = "the state was replaced meanwhile, or the client paused for too long";
        let lines = lines.ok_or_else(|| ApiError::conflict(ended.to_owned()))?;
        let reading = spawn_blocking(move || next_chunk(&mut lock(&lines)));
        let text = reading.await.map_err(|panic| panic.to_string()).flatten();
        let read = (text.as_ref().is_ok_and(|it| it.len() >= CHUNK_BYTES)).then_some(id);
        if read.is_none() {
            self.end_read(id);
        }
        let text = text.map_err(ApiError::conflict)?;
        Ok(StateChunk { text, read })
    }

    fn expiry(self: &Arc<Self>, id: u64) -> AbortOnDropHandle<()> {
        let access = self.clone();
        AbortOnDropHandle::new(tokio::spawn(async move {
            sleep(READ_TIMEOUT).await;
            access.end_read(id);
        }))
    }

    pub fn end_read(&self, id: u64) {
        let read = lock(&self.reads).remove(&id);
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

/// Only the last one is shorter than [`CHUNK_BYTES`].
fn next_chunk(lines: &mut Lines) -> Result<String, String> {
    let mut text = String::new();
    while text.len() < CHUNK_BYTES
        && let Some(line) = lines.next()
    {
        text += &line?;
    }
    Ok(text)
}
