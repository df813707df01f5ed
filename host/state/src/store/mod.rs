//! Where committed state is kept: an ordered map from bytes to bytes for each shard.

mod disk;
mod memory;

pub use disk::DiskStore;
pub use memory::MemoryStore;
use weir_core::{Bytes, ShardChanges, ShardId};

/// A key and its value.
pub type Entry = (Bytes, Bytes);

/// A scan ends once its entries have this many bytes.
pub(crate) const MAX_SCAN_BYTES: usize = 4 << 20;

/// Every method may block its thread. An error names the cause and the fix.
pub trait Store: Send + Sync {
    fn get(&self, shard: ShardId, key: &[u8]) -> Result<Option<Bytes>, String>;

    /// The first entries from `from` up to but not including `to`, in order: at most `limit`, and no
    /// more once they have [`MAX_SCAN_BYTES`]. Only an empty result means that there are no more.
    fn scan(
        &self,
        shard: ShardId,
        from: &[u8],
        to: &[u8],
        limit: usize,
    ) -> Result<Vec<Entry>, String>;

    /// Applies all of the changes or none. A crash may undo the latest writes, each as a whole,
    /// until [`Self::sync`] has returned.
    fn write(&self, changes: &[ShardChanges]) -> Result<(), String>;

    fn sync(&self) -> Result<(), String>;

    /// Deletes all of a shard's entries, or none.
    fn clear(&self, shard: ShardId) -> Result<(), String>;
}
