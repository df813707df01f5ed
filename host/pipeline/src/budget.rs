//! The bytes of messages that several steps may hold between them.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::SeqCst},
};

use tokio::sync::{Notify, futures::Notified};

use crate::Stats;

pub struct Budget {
    limit: usize,
    held: AtomicUsize,
    freed: Notify,
}

impl Budget {
    pub fn new(limit: usize) -> Self {
        Self {
            limit,
            held: AtomicUsize::new(0),
            freed: Notify::new(),
        }
    }

    /// Completes when any step has given some back since this call.
    pub(crate) fn freed(&self) -> Notified<'_> {
        self.freed.notified()
    }
}

/// One step's part of a budget, which it gives back when it is dropped.
pub(crate) struct Holding {
    budget: Arc<Budget>,
    stats: Arc<Stats>,
    bytes: usize,
}

impl Holding {
    pub fn new(budget: Arc<Budget>, stats: Arc<Stats>) -> Self {
        let bytes = 0;
        Self {
            budget,
            stats,
            bytes,
        }
    }

    pub fn set(&mut self, messages: usize, bytes: usize) {
        let earlier = std::mem::replace(&mut self.bytes, bytes);
        self.budget
            .held
            .fetch_add(bytes.wrapping_sub(earlier), SeqCst);
        if bytes < earlier {
            self.budget.freed.notify_waiters();
        }
        self.stats.hold(messages, bytes);
    }

    /// A step may hold as much as is left, so that one whose sink is down leaves room for others.
    pub fn may_grow(&self) -> bool {
        self.bytes
            < self
                .budget
                .limit
                .saturating_sub(self.budget.held.load(SeqCst))
    }
}

impl Drop for Holding {
    fn drop(&mut self) {
        self.set(0, 0);
    }
}
