//! Lets a sink gather many batches into one object, without ever holding the step up.
//!
//! The messages of a buffered write are not acknowledged, so they stay in flight. They count against
//! limits of their own, and only the batches that have not reached the sinks count against the usual
//! ones. Whichever stage cannot go on until messages are settled says so here, and the sinks roll.

use std::collections::BTreeMap;

use tokio::sync::watch;
use weir_core::Messages;

use crate::lifecycle::{Lifecycle, Phase};

#[derive(Clone)]
pub(crate) struct Buffering {
    /// The most bytes of messages that wait for the sinks.
    pub size: usize,
    /// The most messages in flight, those included.
    pub prefetch: usize,
    /// The messages and bytes of each batch that has not reached the sinks, by its sequence number.
    unrouted: watch::Sender<BTreeMap<u64, (usize, usize)>>,
    blocked: watch::Sender<Blocked>,
}

#[derive(Default)]
struct Blocked {
    source: bool,
    dispatcher: bool,
}

pub(crate) struct Unrouted {
    /// The lowest sequence number.
    pub oldest: Option<u64>,
    pub messages: usize,
    pub bytes: usize,
}

impl Buffering {
    /// `None` without a `size`. Any sink then rolls as soon as it has no other write to make.
    pub fn new(size: Option<usize>, prefetch: usize) -> Option<Self> {
        Some(Self {
            size: size?,
            prefetch,
            unrouted: watch::Sender::default(),
            blocked: watch::Sender::default(),
        })
    }

    pub fn dispatched(&self, sequence: u64, batch: &Messages) {
        let size = (batch.count(), batch.records.bytes());
        self.unrouted
            .send_modify(|all| _ = all.insert(sequence, size));
    }

    pub fn routed(&self, sequence: u64) {
        self.unrouted.send_modify(|all| _ = all.remove(&sequence));
    }

    pub fn unrouted(&self) -> Unrouted {
        let all = self.unrouted.borrow();
        Unrouted {
            oldest: all.keys().next().copied(),
            messages: all.values().map(|it| it.0).sum(),
            bytes: all.values().map(|it| it.1).sum(),
        }
    }

    /// Completes when a batch has reached the sinks since this call.
    pub fn next_routed(&self) -> impl Future<Output = ()> + use<> {
        let mut changes = self.unrouted.subscribe();
        async move { _ = changes.changed().await }
    }

    pub fn set_source_blocked(&self, is_blocked: bool) {
        (self.blocked)
            .send_if_modified(|it| std::mem::replace(&mut it.source, is_blocked) != is_blocked);
    }

    pub fn set_dispatcher_blocked(&self, is_blocked: bool) {
        (self.blocked)
            .send_if_modified(|it| std::mem::replace(&mut it.dispatcher, is_blocked) != is_blocked);
    }
}

/// Completes while the sinks must not keep a write buffered.
pub(super) async fn roll_wanted(buffering: Option<&Buffering>, lifecycle: &Lifecycle) {
    let Some(buffering) = buffering else { return };
    let mut blocked = buffering.blocked.subscribe();
    let blocking = async { drop(blocked.wait_for(|it| it.source || it.dispatcher).await) };
    // A stop must not wait for a stuck child before it stores what the other batches gave.
    lifecycle.run_until(Phase::Cancelling, blocking).await;
}
