//! What can be seen of a step's keyed state.

use std::collections::BTreeMap;

use weir_core::ShardId;

/// Of the shards that this host owns, as of the latest batch.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct StateStats {
    /// A key counts once for each of its open fixed windows.
    pub keys: u64,
    pub bytes: u64,
    /// The earliest of any child and shard, in microseconds since 1970.
    pub watermark: Option<i64>,
    /// Rows that were late, whether they failed or were skipped.
    pub late: u64,
    /// Rows that `[dedupe]` dropped.
    pub duplicates: u64,
    /// The shards that are being restored from a changelog.
    pub restores: BTreeMap<ShardId, RestoreProgress>,
}

/// In changes of the changelog.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct RestoreProgress {
    pub done: u64,
    pub remaining: u64,
}
