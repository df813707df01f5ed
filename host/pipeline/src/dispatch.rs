//! Runs batches side by side, hands their results to the sinks in order, and returns receipts.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use futures::{
    StreamExt,
    future::BoxFuture,
    stream::{FuturesOrdered, FuturesUnordered},
};
use tokio::{
    runtime::Handle,
    sync::{
        mpsc::{UnboundedReceiver, UnboundedSender},
        oneshot,
    },
    task::JoinSet,
};
use tracing::Instrument;
use weir_manifest::{Abort, Then};

use crate::{
    Ending, Stats, Totals, Verdict,
    intake::Batch,
    ledger::{Receipt, Run, Settlement},
    outlet::Shipment,
    step::Control,
    tree::{Failures, Results, Tree},
};

/// No batch is started while this much of the results waits for a sink.
const MAX_UNDELIVERED_BYTES: usize = 32 << 20;

/// Each batch logs this many of its failed messages, and counts the rest.
const LOGGED_FAILURES: usize = 10;

/// A downstream that is not a child.
pub(crate) enum Leaf<S = UnboundedSender<Shipment>> {
    Sink(S),
    Abort { config: Abort, reached: usize },
    Discard,
}

pub(crate) struct Dispatch<'a> {
    pub control: &'a Control,
    pub stats: &'a Stats,
    pub tree: Arc<Tree>,
    pub leaves: Vec<Leaf>,
    pub workers: Handle,
    pub settlements: UnboundedSender<Settlement>,
    pub concurrency: usize,
    pub ordered: bool,
    /// Batches in hand cannot go back to the source, so a clean stop must finish them.
    pub finishes_all: bool,
    /// What the source's positions count.
    pub position: &'static str,
    pub progress: Progress,
}

#[derive(Default)]
pub(crate) struct Progress {
    working: JoinSet<Worked>,
    /// Finished work that waits for an earlier batch.
    waiting: BTreeMap<u64, Worked>,
    delivering: FuturesUnordered<BoxFuture<'static, Option<Delivered>>>,
    /// Batches started and not settled.
    open: BTreeSet<u64>,
    /// One past the latest batch handed to the sinks.
    released: u64,
    /// The last batch to deliver, once the step is ending early.
    last: Option<u64>,
    undelivered_bytes: usize,
}

struct Worked {
    receipt: Receipt,
    positions: Vec<u64>,
    results: Result<Results, String>,
    bytes: usize,
}

struct Delivered {
    receipt: Receipt,
    positions: Vec<u64>,
    failures: Failures,
    /// Whether any record came of each message.
    fruitful: Vec<bool>,
    emitted: usize,
    bytes: usize,
    abort: Option<String>,
}

impl Dispatch<'_> {
    pub async fn run(mut self, mut batches: UnboundedReceiver<Batch>) {
        let mut more = true;
        loop {
            let progress = &mut self.progress;
            let starting = more && progress.last.is_none();
            let needed = |first: &u64| progress.last.is_none_or(|last| *first <= last);
            if !starting && !progress.open.first().is_some_and(needed) {
                return;
            }
            let has_room = progress.working.len() < self.concurrency
                && progress.undelivered_bytes < MAX_UNDELIVERED_BYTES;
            tokio::select! {
                biased;
                Some(worked) = progress.working.join_next() => match worked {
                    Ok(worked) => self.worked(worked),
                    Err(panic) => return self.control.end(Ending::Failed(panic.to_string())),
                },
                () = self.control.hurry.cancelled(), if starting && !self.finishes_all => {
                    more = false;
                }
                batch = batches.recv(), if starting && has_room => match batch {
                    Some(batch) => self.start(batch),
                    None => more = false,
                },
                Some(delivered) = progress.delivering.next() => match delivered {
                    Some(delivered) => self.settle(delivered),
                    // The sink has failed for good, and said so.
                    None => return,
                },
            }
        }
    }

    fn start(&mut self, Batch { messages, receipt }: Batch) {
        self.progress.open.insert(receipt.sequence());
        let tree = self.tree.clone();
        let work = async move {
            let results = tree.process(&messages).await;
            let leaves = results.iter().flat_map(|results| &results.leaves);
            Worked {
                bytes: leaves.map(|leaf| leaf.records.bytes()).sum(),
                receipt,
                positions: messages.positions,
                results,
            }
        };
        let working = &mut self.progress.working;
        working.spawn_on(work.in_current_span(), &self.workers);
    }

    fn worked(&mut self, worked: Worked) {
        self.progress.undelivered_bytes += worked.bytes;
        if !self.ordered {
            return self.release(worked);
        }
        let sequence = worked.receipt.sequence();
        self.progress.waiting.insert(sequence, worked);
        while let Some(next) = self.progress.waiting.remove(&self.progress.released) {
            self.release(next);
        }
    }

    fn release(&mut self, worked: Worked) {
        let sequence = worked.receipt.sequence();
        if self.progress.last.is_some_and(|last| sequence > last) {
            return;
        }
        self.progress.released = self.progress.released.max(sequence + 1);
        let results = match worked.results {
            Ok(results) => results,
            Err(cause) => {
                self.progress.open.remove(&sequence);
                self.stats.add(Totals {
                    failed: worked.positions.len() as u64,
                    ..Totals::default()
                });
                let batch = self.name_batch(&worked.positions);
                return self.fail(sequence, format!("{batch}: {cause}"));
            }
        };
        if let Some(reason) = results.stop {
            self.stop(reason);
        }

        let count = worked.positions.len();
        let mut delivered = Delivered {
            receipt: worked.receipt,
            positions: worked.positions,
            failures: results.failures,
            fruitful: vec![false; count],
            emitted: 0,
            bytes: worked.bytes,
            abort: None,
        };
        let mut confirms = FuturesOrdered::new();
        for (index, emitted) in results.leaves.into_iter().enumerate() {
            let rows = emitted.records.rows();
            if rows == 0 {
                continue;
            }
            match &emitted.origins {
                Some(rows) => rows
                    .iter()
                    .for_each(|&row| delivered.fruitful[row as usize] = true),
                None => delivered.fruitful.fill(true),
            }
            let counts = self.tree.is_first_leaf_of_its_output(index);
            delivered.emitted += if counts { rows } else { 0 };
            match &mut self.leaves[index] {
                Leaf::Discard => {}
                Leaf::Abort { config, reached } => {
                    *reached += rows;
                    if *reached >= config.after.0 {
                        let default = || format!("{reached} records reached `abort`");
                        let reason = config.message.clone().unwrap_or_else(default);
                        match config.error {
                            true => delivered.abort = Some(format!("aborted: {reason}")),
                            false => self.stop(reason),
                        }
                    }
                }
                Leaf::Sink(shipments) => {
                    let (confirm, confirmed) = oneshot::channel();
                    let records = emitted.records;
                    shipments.send(Shipment { records, confirm }).ok();
                    let origins = emitted.origins;
                    confirms.push_back(async move { (confirmed.await.ok(), origins, counts) });
                }
            }
        }
        if delivered.abort.is_some() || self.stops_at(&delivered.failures).is_some() {
            self.cut_off(sequence);
        }
        self.progress.delivering.push(Box::pin(async move {
            while let Some((refused, origins, counts)) = confirms.next().await {
                let refused = refused?;
                delivered.emitted -= if counts { refused.len() } else { 0 };
                let failures = &mut delivered.failures;
                failures.add_traced(refused, origins.as_deref(), count);
            }
            Some(delivered)
        }));
    }

    fn settle(&mut self, mut delivered: Delivered) {
        let sequence = delivered.receipt.sequence();
        self.progress.open.remove(&sequence);
        self.progress.undelivered_bytes -= delivered.bytes;
        let mut failed = delivered.failures.0.len();
        let mut done = delivered.positions.len();
        if let Some(row) = self.stops_at(&delivered.failures) {
            let reason = delivered.failures.0.remove(&row).unwrap_or_default();
            let message = format!("{} {}", self.position, delivered.positions[row]);
            let fix = "fix the cause, or set `errors.then` to go on past such messages";
            self.fail(sequence, format!("{message}: {reason}; {fix}"));
            delivered.failures.0.clear();
            (failed, done) = (1, row);
        }
        if let Some(reason) = delivered.abort.take() {
            self.fail(sequence, reason);
            delivered.failures.0.clear();
            done = 0;
        }
        let filtered = (0..done)
            .filter(|row| !delivered.fruitful[*row] && !delivered.failures.0.contains_key(row));
        self.stats.add(Totals {
            read: 0,
            emitted: delivered.emitted as u64,
            filtered: filtered.count() as u64,
            failed: failed as u64,
        });
        let runs = self.verdicts(&delivered, done);
        self.settlements.send(delivered.receipt.settle(runs)).ok();
    }

    /// The verdicts on the first `done` messages, logging those that failed.
    fn verdicts(&self, delivered: &Delivered, done: usize) -> Vec<Run> {
        let (verdict, fate) = match self.tree.errors.then {
            Then::Reject => (Verdict::Reject, "rejected"),
            Then::Requeue => (Verdict::Requeue, "requeued"),
            Then::Skip | Then::Stop => (Verdict::Acknowledge, "skipped"),
        };
        let failures = &delivered.failures.0;
        for (&row, reason) in failures.iter().take(LOGGED_FAILURES) {
            let position = delivered.positions[row];
            tracing::warn!("{fate} {} {position}: {reason}", self.position);
        }
        if failures.len() > LOGGED_FAILURES {
            tracing::warn!(
                "{fate} {} more of that batch",
                failures.len() - LOGGED_FAILURES
            );
        }
        let mut runs = Vec::new();
        let mut next = 0;
        for &row in failures.keys() {
            Run::append(&mut runs, row - next, Verdict::Acknowledge);
            Run::append(&mut runs, 1, verdict);
            next = row + 1;
        }
        Run::append(&mut runs, done - next, Verdict::Acknowledge);
        runs
    }

    fn stops_at(&self, failures: &Failures) -> Option<usize> {
        failures
            .first_row()
            .filter(|_| self.tree.errors.then == Then::Stop)
    }

    /// Every batch up to the latest one released is finished, so that all that was delivered can
    /// be acknowledged.
    fn stop(&mut self, reason: String) {
        self.control.end(Ending::Clean(reason));
        if !self.finishes_all {
            self.cut_off(self.progress.released - 1);
        }
    }

    fn fail(&mut self, sequence: u64, cause: String) {
        self.control.end(Ending::Failed(cause));
        self.cut_off(sequence);
    }

    fn cut_off(&mut self, sequence: u64) {
        let last = self.progress.last.get_or_insert(sequence);
        *last = sequence.min(*last);
    }

    fn name_batch(&self, positions: &[u64]) -> String {
        match positions {
            [first, .., last] => format!("{}s {first} to {last}", self.position),
            _ => format!("{} {}", self.position, positions[0]),
        }
    }
}
