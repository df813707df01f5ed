//! Runs batches side by side on the worker threads, and puts their results back in order.

use std::{collections::BTreeMap, sync::Arc};

use tokio::{runtime::Handle, task::JoinSet};
use tracing::Instrument;
use weir_core::Messages;

use super::{
    active_graph::ActiveGraph,
    concurrency::{ConcurrencyLimiter, Permit},
    graph::{GraphOutput, TransformGraph},
    stateful,
};
use crate::{commit::Receipt, failure::Failures, state::Turn, stats::Stats};

pub(crate) struct TransformStage {
    graph: Arc<ActiveGraph>,
    stats: Arc<Stats>,
    workers: Handle,
    limiter: ConcurrencyLimiter,
    running: JoinSet<TransformEvent>,
    is_ordered: bool,
    /// Finished batches that wait for an earlier one.
    out_of_order: BTreeMap<u64, Transformed>,
    next_in_order: u64,
}

pub(crate) enum TransformEvent {
    /// A batch that may end the step still has its permit. Keep it until that is decided, so that
    /// the next batch does not start.
    Finished(Box<Transformed>, Option<Permit>),
    /// The batch with this sequence number never started.
    Cancelled(u64),
    Panicked(String),
}

/// A batch that the children are done with.
pub(crate) struct Transformed {
    pub messages: Messages,
    pub receipt: Receipt,
    /// The children that it ran on.
    pub graph: Arc<TransformGraph>,
    /// An error fails the step.
    pub output: Result<GraphOutput, String>,
    pub output_bytes: usize,
}

impl TransformStage {
    pub fn new(
        graph: Arc<ActiveGraph>,
        stats: Arc<Stats>,
        workers: Handle,
        concurrency: usize,
        is_ordered: bool,
    ) -> Self {
        Self {
            graph,
            stats,
            workers,
            limiter: ConcurrencyLimiter::new(concurrency),
            running: JoinSet::new(),
            is_ordered,
            out_of_order: BTreeMap::new(),
            next_in_order: 0,
        }
    }

    pub fn has_room(&self) -> bool {
        self.running.len() < self.limiter.capacity
    }

    pub fn start(&mut self, messages: Messages, receipt: Receipt, turn: Option<Turn>) {
        let (graph, stats) = (self.graph.clone(), self.stats.clone());
        let permit = self.limiter.acquire(receipt.sequence());
        let work = async move {
            let Some(permit) = permit.await else {
                return TransformEvent::Cancelled(receipt.sequence());
            };
            let graph = graph.current();
            let output = match graph.stateful.as_deref().zip(turn) {
                Some((config, turn)) => {
                    let processing = stateful::process(&graph, config, &messages, turn, &stats);
                    stats.timed(Box::pin(processing)).await
                }
                None => {
                    stats
                        .timed(graph.process(&messages, Failures::default(), &stats))
                        .await
                }
            };
            let is_plain = |it: &GraphOutput| it.stop.is_none() && it.failures.0.is_empty();
            let permit = (!output.as_ref().is_ok_and(is_plain)).then_some(permit);
            let leaves = output.iter().flat_map(|it| &it.leaves);
            let changes = output
                .iter()
                .flat_map(|it| &it.state)
                .map(|it| it.changes.bytes);
            let batch = Transformed {
                output_bytes: leaves.map(|leaf| leaf.records.bytes()).chain(changes).sum(),
                messages,
                receipt,
                graph,
                output,
            };
            TransformEvent::Finished(Box::new(batch), permit)
        };
        self.running.spawn_on(work.in_current_span(), &self.workers);
    }

    /// `None` if no batch is running. Cancel-safe.
    pub async fn next(&mut self) -> Option<TransformEvent> {
        let joined = self.running.join_next().await?;
        Some(joined.unwrap_or_else(|panic| TransformEvent::Panicked(panic.to_string())))
    }

    /// Takes a finished batch, and returns those that may now go to the sinks.
    pub fn reorder(&mut self, batch: Transformed) -> Vec<Transformed> {
        if !self.is_ordered {
            return vec![batch];
        }
        self.out_of_order.insert(batch.receipt.sequence(), batch);
        let mut ready = Vec::new();
        while let Some(next) = self.out_of_order.remove(&self.next_in_order) {
            ready.push(next);
            self.next_in_order += 1;
        }
        ready
    }

    /// Batches that have not started will end as [`TransformEvent::Cancelled`].
    pub fn cancel_waiting(&self) {
        self.limiter.close();
    }
}
