//! The log-structured merge tree: its settings, and its compaction in the background.

use std::{
    path::Path,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    thread::{self, JoinHandle},
};

use lsm_tree::{
    AbstractTree, AnyTree, Cache, Config, SeqNo, SequenceNumberCounter,
    compaction::Leveled,
    config::{
        BloomConstructionPolicy::BitsPerKey, CompressionPolicy, FilterPolicy,
        FilterPolicyEntry::Bloom, PartitioningPolicy, PinningPolicy,
    },
};

use super::{error::Error, verify::verify};
use crate::memory::StateMemory;

/// Reads see every write, and compaction keeps only the last value of a key.
pub(super) const LATEST: SeqNo = SeqNo::MAX;

const TABLE_BYTES: u64 = 8 << 20;

/// Flushed tables are merged once there are this many. With more, writes cost less and reads more.
const FLUSHED_TABLES: u8 = 12;

/// With this many flushed tables, writes wait for compaction.
const MAX_FLUSHED_TABLES: usize = 36;

pub(super) fn create(path: &Path) -> Result<(), Error> {
    config(path, StateMemory::ADMIN).open()?;
    Ok(())
}

pub(super) fn open(path: &Path, memory: StateMemory) -> Result<AnyTree, Error> {
    verify(path)?;
    Ok(config(path, memory).open()?)
}

fn config(path: &Path, memory: StateMemory) -> Config {
    let counter = SequenceNumberCounter::default;
    // A read tries every flushed table, so their filters must be the more exact.
    let filters = [Bloom(BitsPerKey(16.0)), Bloom(BitsPerKey(10.0))];
    let cache = Cache::with_capacity_bytes(memory.block_cache() as u64);
    Config::new(path, counter(), counter())
        .use_cache(Arc::new(cache))
        .data_block_compression_policy(CompressionPolicy::disabled())
        .filter_policy(FilterPolicy::new(filters))
        // Whole filters and indexes are too large for the cache. Those of the larger levels are
        // partitioned, and so are read through it.
        .filter_block_pinning_policy(PinningPolicy::all(true))
        .index_block_pinning_policy(PinningPolicy::all(true))
        .filter_block_partitioning_policy(PartitioningPolicy::new([false, false, false, true]))
        .index_block_partitioning_policy(PartitioningPolicy::new([false, false, true]))
}

/// Merges tables on a thread that exists only while there is such work.
#[derive(Default)]
pub(super) struct Compactor {
    thread: Option<JoinHandle<lsm_tree::Result<()>>>,
    stop: Arc<AtomicBool>,
}

impl Compactor {
    /// Call it after each flush. It returns the error of an earlier compaction.
    pub fn start(&mut self, tree: &AnyTree) -> Result<(), Error> {
        let is_busy = self.thread.as_ref().is_some_and(|it| !it.is_finished());
        if is_busy && tree.l0_run_count() < MAX_FLUSHED_TABLES {
            return Ok(());
        }
        if let Some(thread) = self.thread.take() {
            let panicked = |_| Error::damaged("its tables cannot be merged");
            thread.join().map_err(panicked)??;
        }
        let (tree, stop) = (tree.clone(), self.stop.clone());
        let thread = thread::Builder::new().name("weir-compact".to_owned());
        self.thread = Some(thread.spawn(move || compact(&tree, &stop))?);
        Ok(())
    }
}

impl Drop for Compactor {
    /// Waits for the current merge, so that nothing writes to the folder once it is unlocked.
    fn drop(&mut self) {
        self.stop.store(true, Relaxed);
        self.thread.take().map(JoinHandle::join);
    }
}

pub(super) fn compact(tree: &AnyTree, stop: &AtomicBool) -> lsm_tree::Result<()> {
    let strategy = Leveled::default()
        .with_l0_threshold(FLUSHED_TABLES)
        .with_table_target_size(TABLE_BYTES);
    let strategy = Arc::new(strategy);
    let tables_by_level = || Vec::from_iter((0..).map_while(|it| tree.level_table_count(it)));
    while !stop.load(Relaxed) {
        let before = tables_by_level();
        tree.compact(strategy.clone(), LATEST)?;
        if tables_by_level() == before {
            return drop_deletions(tree);
        }
    }
    Ok(())
}

/// The keys of closed windows are never written again, so no usual merge would reach their deletions.
fn drop_deletions(tree: &AnyTree) -> lsm_tree::Result<()> {
    let is_mostly_deletions = 2 * tree.tombstone_count() > tree.approximate_len() as u64;
    match is_mostly_deletions && tree.disk_space() > TABLE_BYTES {
        true => tree.major_compact(TABLE_BYTES, LATEST),
        false => Ok(()),
    }
}
