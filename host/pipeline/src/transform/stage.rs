//! Runs batches side by side on the worker threads, and puts their results back in order.

use std::{collections::BTreeMap, sync::Arc};

use tokio::{runtime::Handle, sync::Mutex, task::JoinSet, time::Instant};
use tracing::Instrument;
use weir_core::Messages;
use weir_formats::schemas::HeldSchemas;

use super::{
    active_graph::ActiveGraph,
    concurrency::{ConcurrencyLimiter, Permit},
    graph::{GraphOutput, TransformGraph},
    stateful,
};
use crate::{commit::Receipt, failure::Failures, reconnect::Reconnect, state::Turn, stats::Stats};

/// How logs and errors name the registry of `[decode]`.
const REGISTRY: &str = "the schema registry";

pub(crate) struct TransformStage {
    graph: Arc<ActiveGraph>,
    stats: Arc<Stats>,
    /// One batch at a time asks the registry, and the others then find its schemas.
    registry: Arc<Mutex<Reconnect>>,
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
            registry: Arc::new(Reconnect::new(REGISTRY.to_owned(), None).into()),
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
        let registry = self.registry.clone();
        let permit = self.limiter.acquire(receipt.sequence());
        let work = async move {
            let Some(permit) = permit.await else {
                return TransformEvent::Cancelled(receipt.sequence());
            };
            let graph = graph.current();
            let schemas = fetch_schemas(&graph, &messages, &registry, &stats).await;
            let output = match (&schemas, graph.stateful.as_deref().zip(turn)) {
                (Err(cause), _) => Err(cause.clone()),
                (Ok(_), Some((config, turn))) => {
                    let processing = stateful::process(&graph, config, &messages, turn, &stats);
                    stats.timed(Box::pin(processing)).await
                }
                (Ok(_), None) => {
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

/// Waits until the schemas that a batch names are at hand, however long the registry is down. An
/// error fails the step, and leaves the batch in the source.
async fn fetch_schemas(
    graph: &TransformGraph,
    messages: &Messages,
    registry: &Mutex<Reconnect>,
    stats: &Stats,
) -> Result<HeldSchemas, String> {
    if let Some(schemas) = graph.decoder.cached_schemas(&messages.records) {
        return Ok(schemas);
    }
    let _wait = stats.stalls.begin(REGISTRY.into(), Instant::now());
    let mut reconnect = registry.lock().await;
    loop {
        match graph.decoder.fetch_schemas(&messages.records).await {
            Ok(schemas) => {
                reconnect.connected();
                reconnect.reset_backoff();
                return Ok(schemas);
            }
            Err(error) => (reconnect.connect_failed(error).await).map_err(|it| it.to_string())?,
        }
    }
}
