//! The rows of a lookup table, which its follower writes and the batches read.

use std::sync::{
    Arc, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

use weir_state::ByteMap;

use super::codec::{Reader, write_bytes};

/// One copy of a table. It maps each key to a [`Row`].
pub(super) type Rows = Arc<RwLock<ByteMap>>;

pub(super) fn read(rows: &Rows) -> RwLockReadGuard<'_, ByteMap> {
    rows.read().unwrap_or_else(PoisonError::into_inner)
}

pub(super) fn write(rows: &Rows) -> RwLockWriteGuard<'_, ByteMap> {
    rows.write().unwrap_or_else(PoisonError::into_inner)
}

/// The copy that is in use.
#[derive(Default)]
pub(super) struct Table {
    current: std::sync::Mutex<Rows>,
    /// Kept apart, so that a status request never waits for a writer.
    size: AtomicUsize,
    longest_row: AtomicUsize,
}

impl Table {
    pub fn current(&self) -> Rows {
        weir_core::lock(&self.current).clone()
    }

    /// Batches that have begun keep the previous copy.
    pub fn replace(&self, rows: Rows) {
        let _previous = std::mem::replace(&mut *weir_core::lock(&self.current), rows);
    }

    pub fn size(&self) -> usize {
        self.size.load(Relaxed)
    }

    pub fn longest_row(&self) -> usize {
        self.longest_row.load(Relaxed)
    }

    pub fn set_sizes(&self, size: usize, longest_row: usize) {
        self.longest_row.store(longest_row, Relaxed);
        self.size.store(size, Relaxed);
    }
}

pub(super) struct Row<'a> {
    /// The key of the topic's message that gave the row, if that is not the row's own key.
    pub owner: &'a [u8],
    /// The values of the lookup's fields, or why they could not be read.
    pub values: Result<Reader<'a>, &'a str>,
}

impl<'a> Row<'a> {
    #[inline]
    pub fn parse(bytes: &'a [u8]) -> Self {
        let mut reader = Reader(bytes);
        let owner = reader.bytes();
        let values = match reader.text() {
            "" => Ok(reader),
            reason => Err(reason),
        };
        Self { owner, values }
    }

    /// Replaces `out` with the start of a row. Unless it has a `defect`, its values must follow.
    pub fn begin(owner: &[u8], defect: Option<&str>, out: &mut Vec<u8>) {
        out.clear();
        write_bytes(owner, out);
        write_bytes(defect.unwrap_or_default().as_bytes(), out);
    }
}
