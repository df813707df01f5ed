//! A step's counters.

use std::{
    fmt,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
};

#[derive(Debug, Default)]
pub struct Stats {
    read: AtomicU64,
    emitted: AtomicU64,
    filtered: AtomicU64,
    failed: AtomicU64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Totals {
    /// Messages taken from the source.
    pub read: u64,
    /// Records delivered, each counted once however many sinks it went to.
    pub emitted: u64,
    /// Messages from which no record came.
    pub filtered: u64,
    /// Messages that could not be decoded, transformed or delivered.
    pub failed: u64,
}

impl Stats {
    pub fn totals(&self) -> Totals {
        Totals {
            read: self.read.load(Relaxed),
            emitted: self.emitted.load(Relaxed),
            filtered: self.filtered.load(Relaxed),
            failed: self.failed.load(Relaxed),
        }
    }

    pub(crate) fn add(&self, more: Totals) {
        self.read.fetch_add(more.read, Relaxed);
        self.emitted.fetch_add(more.emitted, Relaxed);
        self.filtered.fetch_add(more.filtered, Relaxed);
        self.failed.fetch_add(more.failed, Relaxed);
    }
}

impl fmt::Display for Totals {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "read {}, emitted {}, filtered {}, failed {}",
            self.read, self.emitted, self.filtered, self.failed
        )
    }
}
