//! Measures the disk space that a tenant's folder and state use.

use std::{
    collections::HashMap,
    fs,
    io::ErrorKind,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    sync::Mutex,
    time::{Duration, Instant},
};

use tokio::{sync::watch, task::spawn_blocking};
use walkdir::{WalkDir, os::unix::MetadataExt as _};
use weir_core::lock;
use weir_manifest::Size;

use crate::protocol::TenantConfig;

const BLOCK_BYTES: u64 = 512;

/// The usage of a folder with a path too long to measure. It exceeds any budget.
const UNMEASURABLE: u64 = i64::MAX as u64;

/// The pause after a measurement is this many times its duration, which bounds the cost.
const PAUSE_FACTOR: u32 = 20;
const MIN_PAUSE: Duration = Duration::from_millis(500);

pub(super) struct DiskUsage {
    folders: [PathBuf; 2],
    limit: u64,
    used: watch::Sender<u64>,
    next_due: Mutex<Instant>,
}

impl DiskUsage {
    pub fn new(config: &TenantConfig) -> Self {
        Self {
            folders: [config.dir.clone(), config.state.clone()],
            limit: config.disk as u64,
            used: watch::Sender::new(0),
            next_due: Mutex::new(Instant::now()),
        }
    }

    pub fn used(&self) -> u64 {
        *self.used.borrow()
    }

    /// Measures, unless the last measurement is recent.
    pub async fn refresh(&self) {
        if *lock(&self.next_due) <= Instant::now() {
            self.measure().await;
        }
    }

    pub async fn measure(&self) {
        let (folders, started) = (self.folders.clone(), Instant::now());
        if let Ok(used) = spawn_blocking(move || bytes_used(&folders)).await {
            self.used.send_replace(used);
        }
        *lock(&self.next_due) = Instant::now() + (started.elapsed() * PAUSE_FACTOR).max(MIN_PAUSE);
    }

    pub fn check(&self) -> Result<(), String> {
        match self.used() > self.limit {
            true => Err(self.excess_message()),
            false => Ok(()),
        }
    }

    pub async fn check_room_for_copy(&self, folder: &Path) -> Result<(), String> {
        self.measure().await;
        let folder = folder.to_owned();
        let copy = spawn_blocking(move || blocks_in(&[folder]).saturating_mul(BLOCK_BYTES));
        let copy = copy.await.unwrap_or(0);
        match self.used().saturating_add(copy) <= self.limit {
            true => Ok(()),
            false => Err(format!(
                "there is no room for a temporary copy of {}: {}",
                Size(copy as usize),
                self.excess_message()
            )),
        }
    }

    pub async fn until_full(&self) {
        self.used
            .subscribe()
            .wait_for(|used| *used > self.limit)
            .await
            .ok();
    }

    pub fn excess_message(&self) -> String {
        if self.used() == UNMEASURABLE {
            return "a path in the tenant's folder is too long for its `disk` to be measured; remove it".to_owned();
        }
        let [used, limit] = [self.used(), self.limit].map(|it| Size(it as usize));
        format!(
            "the tenant's files take {used}, and its `disk` is {limit}; remove some, or have the operator raise that"
        )
    }
}

fn bytes_used(folders: &[PathBuf]) -> u64 {
    let blocks = blocks_in(folders).saturating_add(deleted_open_blocks(folders));
    blocks.saturating_mul(BLOCK_BYTES).min(UNMEASURABLE)
}

fn blocks_in(folders: &[PathBuf]) -> u64 {
    let mut blocks = 0;
    for entry in folders.iter().flat_map(WalkDir::new) {
        match entry.and_then(|it| it.metadata()) {
            // An empty file counts as one block.
            Ok(metadata) => blocks += metadata.blocks().max(1),
            Err(error)
                if error
                    .io_error()
                    .is_some_and(|it| it.kind() == ErrorKind::InvalidFilename) =>
            {
                return UNMEASURABLE;
            }
            Err(_) => {}
        }
    }
    blocks
}

/// The blocks of files that were deleted but that this process still has open.
fn deleted_open_blocks(folders: &[PathBuf]) -> u64 {
    let devices = Vec::from_iter(folders.iter().flat_map(fs::metadata).map(|it| it.dev()));
    let open = fs::read_dir("/proc/self/fd")
        .into_iter()
        .flatten()
        .flatten();
    let files = open.flat_map(|it| fs::metadata(it.path()));
    let removed = files.filter(|it| it.nlink() == 0 && devices.contains(&it.dev()));
    let by_inode: HashMap<_, _> = removed
        .map(|it| ((it.dev(), it.ino()), it.blocks()))
        .collect();
    by_inode.values().sum()
}
