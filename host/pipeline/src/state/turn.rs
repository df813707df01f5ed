//! Hands the state from each batch to the next.

use std::{
    collections::BTreeMap,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Acquire},
    },
};

use tokio::sync::oneshot;
use weir_core::ShardId;
use weir_state::{BatchTime, LiveState, Shard, Write};

/// One batch's right to the state, once the batch before it is done with that.
pub(crate) struct Turn {
    /// Counted from 1.
    pub number: u64,
    pub time: BatchTime,
    pub(super) previous: oneshot::Receiver<LiveState>,
    pub(super) next: oneshot::Sender<LiveState>,
    /// The shards that this host has given up, and got, since the previous batch.
    pub(super) closed: Vec<ShardId>,
    pub(super) opened: Vec<Shard>,
    /// The last batch whose changes the store has.
    pub(super) committed: Arc<AtomicU64>,
}

impl Turn {
    /// `None` if an earlier batch has failed.
    pub async fn begin(&mut self) -> Option<LiveState> {
        let mut state = (&mut self.previous).await.ok()?;
        state.shards.retain(|id, _| !self.closed.contains(id));
        (state.shards).extend(self.opened.drain(..).map(|it| (it.id(), it)));
        state.begin(self.number, self.committed.load(Acquire));
        Some(state)
    }

    pub fn pass_on(self, state: LiveState) {
        self.next.send(state).ok();
    }
}

/// What one batch did to the state.
#[derive(Debug)]
pub(crate) struct StateChanges {
    /// [`Turn::number`].
    pub batch: u64,
    pub messages: usize,
    pub writes: Vec<Write>,
    /// About how much memory `writes` take.
    pub bytes: usize,
    /// [`LiveState::shared_times`].
    pub shared_times: BTreeMap<String, i64>,
    /// More windows, timers or keys are due than the batch could take.
    pub has_more: bool,
    /// The batch knew that the source had ended.
    pub has_source_ended: bool,
}
