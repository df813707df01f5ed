//! Passes each batch from the transform stage to the sinks, and from there to the commit stage.
//!
//! When a batch ends the step, this is also where the later batches are held back.

use std::collections::BTreeMap;

use tokio::{
    sync::mpsc::{UnboundedReceiver, UnboundedSender},
    time::Instant,
};

use crate::{
    commit::Settlement,
    lifecycle::{Event, Lifecycle, Phase},
    sink::{Buffering, Delivered, Router, SinkGaveUp},
    source::Batch,
    stats::{Stats, Totals},
    transform::{TransformEvent, TransformStage, Transformed},
};

/// No batch is started while this many bytes of output records wait for a sink.
const MAX_UNDELIVERED_BYTES: usize = 32 << 20;

const STOPPED_UNCOMMITTED: &str = "a connection broke between the request to stop and its commit; \
    run the step again, and it goes on from the last commit";

pub(crate) struct Dispatcher<'a> {
    lifecycle: &'a Lifecycle,
    stats: &'a Stats,
    transform: TransformStage,
    router: Router,
    settlements: UnboundedSender<Settlement>,
    /// In-flight batches cannot go back to the source, so even a stop must finish them all.
    must_finish_all: bool,
    /// The batches that have started and are not delivered, and when each got its first message, if any.
    undelivered: BTreeMap<u64, Option<Instant>>,
    /// The latest batch that was handed to the sinks.
    latest_routed: u64,
    /// The last batch to deliver, once the step is ending early.
    cutoff: Option<u64>,
    undelivered_bytes: usize,
    /// A batch has asked the step to stop, so it does not connect again.
    is_stop_requested: bool,
    buffering: Option<Buffering>,
}

impl<'a> Dispatcher<'a> {
    pub fn new(
        lifecycle: &'a Lifecycle,
        stats: &'a Stats,
        transform: TransformStage,
        router: Router,
        settlements: UnboundedSender<Settlement>,
        must_finish_all: bool,
        buffering: Option<Buffering>,
    ) -> Self {
        Self {
            lifecycle,
            stats,
            transform,
            router,
            settlements,
            must_finish_all,
            undelivered: BTreeMap::new(),
            latest_routed: 0,
            cutoff: None,
            undelivered_bytes: 0,
            is_stop_requested: false,
            buffering,
        }
    }

    /// Returns when no batch is left that is to be delivered. Any other stays in the source.
    pub async fn run(mut self, mut batches: UnboundedReceiver<Batch>) {
        let (mut expects_more, mut may_cancel) = (true, !self.must_finish_all);
        loop {
            let is_accepting = expects_more && self.cutoff.is_none();
            let oldest = self.undelivered.keys().next();
            if !is_accepting && oldest.is_none_or(|&it| self.is_cut_off(it)) {
                return;
            }
            let buffer_size = self.buffering.as_ref().map_or(0, |it| it.size);
            let is_full = self.undelivered_bytes >= MAX_UNDELIVERED_BYTES + buffer_size;
            if let Some(buffering) = &self.buffering {
                buffering.set_dispatcher_blocked(is_full || self.cutoff.is_some());
            }
            let has_room = self.transform.has_room() && !is_full;
            tokio::select! {
                biased;
                Some(event) = self.transform.next() => match event {
                    TransformEvent::Finished(batch, _permit) => self.transformed(*batch),
                    TransformEvent::Cancelled(sequence) => drop(self.undelivered.remove(&sequence)),
                    TransformEvent::Panicked(cause) => return self.lifecycle.send(Event::Failed(cause)),
                },
                () = self.lifecycle.reached(Phase::Cancelling), if may_cancel => {
                    (expects_more, may_cancel) = (false, false);
                    self.transform.cancel_waiting();
                }
                batch = batches.recv(), if is_accepting && has_room => match batch {
                    Some(batch) => {
                        self.undelivered.insert(batch.receipt.sequence(), batch.opened);
                        self.transform.start(batch.messages, batch.receipt, batch.turn);
                    }
                    None => expects_more = false,
                },
                Some(delivered) = self.router.next() => match delivered {
                    Ok(delivered) => self.delivered(delivered),
                    Err(SinkGaveUp) => return,
                },
            }
        }
    }

    fn transformed(&mut self, batch: Transformed) {
        self.undelivered_bytes += batch.output_bytes;
        for batch in self.transform.reorder(batch) {
            if !self.is_cut_off(batch.receipt.sequence()) {
                self.route(batch);
            }
        }
    }

    fn route(&mut self, batch: Transformed) {
        let (sequence, count) = (batch.receipt.sequence(), batch.messages.count());
        self.latest_routed = self.latest_routed.max(sequence);
        self.buffering.iter().for_each(|it| it.routed(sequence));
        let already_counted = self.stats.repeated_failures.take_counted(count);
        let routed = match self.router.route(batch, already_counted) {
            Ok(routed) => routed,
            Err(cause) => {
                self.undelivered.remove(&sequence);
                self.stats.repeated_failures.expect_again(count);
                self.stats.add(Totals {
                    failed: (count - already_counted) as u64,
                    ..Totals::default()
                });
                return self.fail(sequence, cause);
            }
        };
        if let Some(reason) = routed.stop {
            self.lifecycle.send(Event::StopRequested(reason));
            self.is_stop_requested = true;
            // Everything that has gone to the sinks is finished, so that it can be acknowledged.
            if !self.must_finish_all {
                self.cut_off_after(self.latest_routed);
            }
        }
        if routed.will_fail {
            self.cut_off_after(sequence);
        }
    }

    fn delivered(&mut self, batch: Delivered) {
        let sequence = batch.sequence;
        if let Some(Some(opened)) = self.undelivered.remove(&sequence) {
            self.stats.finish_batch(batch.processed, opened.elapsed());
        }
        self.undelivered_bytes -= batch.output_bytes;
        if let Some(cause) = batch.failure {
            self.fail(sequence, cause);
        } else if batch.is_undone && self.is_stop_requested {
            self.fail(sequence, STOPPED_UNCOMMITTED.to_owned());
        }
        self.stats
            .repeated_failures
            .expect_again(batch.failed_and_left);
        if batch.totals != Totals::default() {
            self.stats.add(batch.totals);
        }
        if let Some(settlement) = batch.settlement {
            self.settlements.send(settlement).ok();
        }
    }

    fn fail(&mut self, sequence: u64, cause: String) {
        self.lifecycle.send(Event::Failed(cause));
        self.cut_off_after(sequence);
    }

    fn cut_off_after(&mut self, sequence: u64) {
        self.transform.cancel_waiting();
        self.cutoff = Some(self.cutoff.map_or(sequence, |it| it.min(sequence)));
    }

    fn is_cut_off(&self, sequence: u64) -> bool {
        self.cutoff.is_some_and(|cutoff| sequence > cutoff)
    }
}
