//! Tracks batches that finish in any order, and settles only the finished prefix.
//!
//! A broker's cumulative acknowledgement covers every earlier message, so nothing may be settled
//! behind a batch that is still open.

use std::collections::VecDeque;

use weir_core::{Disposition, FailedMessage};

use crate::state::StateChanges;

/// Travels with a batch. The batch's messages are acknowledged only if it comes back in a
/// [`Settlement`], so dropping it leaves them in the source.
#[derive(Debug)]
pub(crate) struct Receipt {
    sequence: u64,
}

impl Receipt {
    /// Batches are numbered from 0 in source order.
    pub fn sequence(&self) -> u64 {
        self.sequence
    }

    /// `runs` cover the batch from its start. If they end early, nothing after them is ever
    /// settled.
    pub fn into_settlement(self, runs: Vec<DispositionRun>) -> Settlement {
        Settlement {
            receipt: self,
            runs,
            changes: None,
            failures: Vec::new(),
            is_failed: false,
        }
    }
}

/// The outcome of each message of a finished batch.
#[derive(Debug)]
pub(crate) struct Settlement {
    receipt: Receipt,
    runs: Vec<DispositionRun>,
    /// What the messages in `runs` did to the step's state.
    pub changes: Option<StateChanges>,
    /// Only for a listener, which tells their senders.
    pub failures: Vec<FailedMessage>,
    /// The batch fails the step, so that even one without messages holds back those after it.
    pub is_failed: bool,
}

impl Settlement {
    pub fn sequence(&self) -> u64 {
        self.receipt.sequence
    }
}

/// Consecutive messages with the same disposition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct DispositionRun {
    pub count: usize,
    pub disposition: Disposition,
}

impl DispositionRun {
    pub fn append(runs: &mut Vec<Self>, count: usize, disposition: Disposition) {
        match runs.last_mut() {
            _ if count == 0 => {}
            Some(last) if last.disposition == disposition => last.count += count,
            _ => runs.push(Self { count, disposition }),
        }
    }
}

#[derive(Default)]
pub(crate) struct AckTracker {
    entries: VecDeque<Entry>,
    /// The sequence number of the first entry.
    first: u64,
    /// Batches before this one came from a connection that is gone.
    live_from: u64,
    messages: usize,
    bytes: usize,
}

struct Entry {
    /// Messages not yet settled.
    count: usize,
    bytes: usize,
    runs: Vec<DispositionRun>,
    changes: Option<StateChanges>,
    is_finished: bool,
}

/// The finished batches that have no unfinished one before them.
#[derive(Default)]
pub(crate) struct Prefix {
    /// Of those that were read on the current connection.
    pub runs: Vec<DispositionRun>,
    /// Of all of them, each with whether it was read on the current connection.
    pub changes: Vec<(StateChanges, bool)>,
}

impl AckTracker {
    pub fn messages(&self) -> usize {
        self.messages
    }

    pub fn batches(&self) -> usize {
        self.entries.len()
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn track(&mut self, count: usize, bytes: usize) -> Receipt {
        let sequence = self.next_sequence();
        self.entries.push_back(Entry {
            count,
            bytes,
            runs: Vec::new(),
            changes: None,
            is_finished: false,
        });
        self.messages += count;
        self.bytes += bytes;
        Receipt { sequence }
    }

    pub fn record(&mut self, settlement: Settlement) {
        let index = (settlement.receipt.sequence - self.first) as usize;
        let entry = &mut self.entries[index];
        (entry.runs, entry.changes) = (settlement.runs, settlement.changes);
        entry.is_finished = !settlement.is_failed;
    }

    pub fn take_finished_prefix(&mut self) -> Prefix {
        let mut prefix = Prefix::default();
        while let Some(entry) = self.entries.front_mut() {
            let is_live = self.first >= self.live_from;
            (prefix.changes).extend(entry.changes.take().map(|it| (it, is_live)));
            for run in entry.runs.drain(..) {
                entry.count -= run.count;
                self.messages -= run.count;
                if is_live {
                    DispositionRun::append(&mut prefix.runs, run.count, run.disposition);
                }
            }
            if entry.count > 0 || !entry.is_finished {
                break;
            }
            self.bytes -= entry.bytes;
            self.entries.pop_front();
            self.first += 1;
        }
        prefix
    }

    /// The batches tracked so far can no longer be settled, and the source will redeliver them.
    pub fn connection_lost(&mut self) {
        self.live_from = self.next_sequence();
    }

    /// The sequence number of the oldest batch that is not settled, or else of the next one.
    pub fn oldest_sequence(&self) -> u64 {
        self.first
    }

    pub fn next_sequence(&self) -> u64 {
        self.first + self.entries.len() as u64
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use futures::{StreamExt, stream::FuturesUnordered};
    use proptest::prelude::*;

    use super::*;
    use crate::testing::{paused, seeded};

    /// A batch's dispositions, how many of them it ever settles, and how long it takes.
    fn batch() -> impl Strategy<Value = (Vec<Disposition>, usize, u64)> {
        let disposition = prop_oneof![
            6 => Just(Disposition::Acknowledge),
            1 => Just(Disposition::Reject),
            1 => Just(Disposition::Requeue),
        ];
        let settled = prop_oneof![20 => Just(usize::MAX), 1 => 0..6_usize];
        (
            prop::collection::vec(disposition, 1..6),
            settled,
            0..100_u64,
        )
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn exactly_the_finished_prefix_of_the_live_connection_is_settled(
            batches in prop::collection::vec(batch(), 1..16),
            reconnect_before in 0..32_usize,
        ) {
            let mut tracker = AckTracker::default();
            let mut running = FuturesUnordered::new();
            let (mut dispositions, mut dead) = (Vec::new(), 0);
            for (index, (own, settled, millis)) in batches.iter().enumerate() {
                if index == reconnect_before {
                    tracker.connection_lost();
                    dead = dispositions.len();
                }
                let receipt = tracker.track(own.len(), 10);
                let mut runs = Vec::new();
                own.iter().take(*settled).for_each(|&it| DispositionRun::append(&mut runs, 1, it));
                let rows = dispositions.len()..dispositions.len() + own.len().min(*settled);
                dispositions.extend(own);
                running.push(async move {
                    tokio::time::sleep(Duration::from_millis(*millis)).await;
                    (receipt.into_settlement(runs), rows)
                });
            }

            let (mut finished, mut told) = (vec![false; dispositions.len()], Vec::<Disposition>::new());
            paused(async {
                while let Some((settlement, rows)) = running.next().await {
                    finished[rows].fill(true);
                    tracker.record(settlement);
                    for run in tracker.take_finished_prefix().runs {
                        told.extend(std::iter::repeat_n(run.disposition, run.count));
                    }
                    let prefix = finished.iter().take_while(|it| **it).count();
                    assert_eq!(told, dispositions[dead.min(prefix)..prefix]);
                    assert_eq!(tracker.messages(), dispositions.len() - prefix);
                    assert_eq!(tracker.bytes() == 0, prefix == dispositions.len());
                }
            });
        }
    }
}
