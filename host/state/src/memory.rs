//! Divides the memory of a step's state among its cache and its buffers.

/// The size of the cache. The buffers are sized by it, and together take about as much again.
#[derive(Clone, Copy, Debug)]
pub struct StateMemory(pub usize);

/// The cache's offsets have 32 bits.
const MAX_CACHE_BYTES: usize = 2 << 30;

/// The buffers of a smaller cache are as for this one, so that the largest entry still fits them.
const SMALLEST: usize = 12 << 20;

impl StateMemory {
    /// Enough for the windows of a million keys. A larger cache gets no larger buffers.
    pub const DEFAULT: Self = Self(160 << 20);

    /// For `weir state`, which may run beside a tenant's steps.
    pub const ADMIN: Self = Self(48 << 20);

    pub(crate) fn cache(self) -> usize {
        self.0.min(MAX_CACHE_BYTES)
    }

    /// A run of a child is split if its entries take more.
    pub(crate) fn run(self) -> usize {
        self.share(12)
    }

    /// Batches get smaller if their changes take more.
    pub fn batch_changes(self) -> usize {
        self.share(24)
    }

    /// Changes of this size are committed at once.
    pub fn commit(self) -> usize {
        self.share(6)
    }

    /// With this much waiting for the running commit to end, reading pauses.
    pub fn uncommitted(self) -> usize {
        self.share(4)
    }

    /// For blocks of the store's files. They take about twice as much as the store counts.
    pub(crate) fn block_cache(self) -> usize {
        self.share(12)
    }

    /// For the store's writes that are only in its journal.
    pub(crate) fn unflushed(self) -> usize {
        self.share(12)
    }

    fn share(self, divisor: usize) -> usize {
        self.0.clamp(SMALLEST, Self::DEFAULT.0) / divisor
    }
}
