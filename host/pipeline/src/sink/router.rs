//! Sends each output of a transformed batch to its `[[downstream]]`.

use std::{collections::HashMap, sync::Arc};

use futures::{StreamExt, future::BoxFuture, stream::FuturesUnordered};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use weir_core::Layout;
use weir_manifest::Abort;

use super::{
    delivery::{Delivered, Delivery, SinkGaveUp},
    error_policy::ErrorPolicy,
    staged::StagedBatch,
    task::SinkHandle,
};
use crate::transform::Transformed;

/// Describes a `[[downstream]]`, for `weir check` and the status page.
#[derive(Clone, Debug)]
pub struct RouteInfo {
    pub layout: Layout,
    /// The description of its destination.
    pub to: String,
    /// What it comes from: 0 for the step's own child or its source, and from 1 a further child.
    pub from: usize,
    /// It has a `where`.
    pub has_filter: bool,
    /// The members of the body that its expressions read.
    pub members: Vec<String>,
}

/// A `[[downstream]]` that is not a child.
pub(crate) enum Destination<S> {
    Sink(S),
    Abort { config: Abort, received: usize },
    Discard,
}

impl<S> Destination<S> {
    pub fn sink(&self) -> Option<&S> {
        match self {
            Self::Sink(sink) => Some(sink),
            _ => None,
        }
    }

    pub fn map<T>(self, change: impl FnOnce(S) -> T) -> Destination<T> {
        match self {
            Self::Sink(sink) => Destination::Sink(change(sink)),
            Self::Abort { config, received } => Destination::Abort { config, received },
            Self::Discard => Destination::Discard,
        }
    }
}

pub(crate) struct Router {
    /// One for each leaf of the graph. A sink that is written in a transaction has no handle.
    destinations: Vec<Destination<Option<SinkHandle>>>,
    policy: Arc<ErrorPolicy>,
    deliveries: FuturesUnordered<BoxFuture<'static, Result<Delivered, SinkGaveUp>>>,
    /// With exactly-once delivery: to the transaction stage, and back.
    staging: Option<(UnboundedSender<StagedBatch>, UnboundedReceiver<Delivered>)>,
    /// The number of records that each staged batch has at each leaf, by its sequence number.
    staged_rows: HashMap<u64, Vec<usize>>,
}

/// What a batch means for the batches after it.
pub(crate) struct Routed {
    /// A child or an `abort` asks for a clean stop, for this reason.
    pub stop: Option<String>,
    /// The step will fail once this batch is delivered.
    pub will_fail: bool,
}

impl Router {
    pub fn new(destinations: Vec<Destination<Option<SinkHandle>>>, policy: ErrorPolicy) -> Self {
        Self {
            destinations,
            policy: Arc::new(policy),
            deliveries: FuturesUnordered::new(),
            staging: None,
            staged_rows: HashMap::new(),
        }
    }

    /// Makes it hand on its batches unwritten. Returns where they arrive, and where their outcomes go.
    pub fn stage(&mut self) -> (UnboundedReceiver<StagedBatch>, UnboundedSender<Delivered>) {
        let (batches, batch_receiver) = unbounded_channel();
        let (outcomes, outcome_receiver) = unbounded_channel();
        self.staging = Some((batches, outcome_receiver));
        (batch_receiver, outcomes)
    }

    /// Queues the batch's records at their sinks. An earlier run has counted its first
    /// `already_counted` messages as failed. An error says why the whole batch failed.
    pub fn route(&mut self, batch: Transformed, already_counted: usize) -> Result<Routed, String> {
        let (graph, messages, sequence) = (batch.graph, batch.messages, batch.receipt.sequence());
        let output = (batch.output)
            .map_err(|cause| format!("{}: {cause}", self.policy.name_batch(&messages)))?;
        let mut routed = Routed {
            stop: output.stop,
            will_fail: graph.stops_at_failure && !output.failures.0.is_empty(),
        };
        let mut delivery = Delivery::new(
            graph.clone(),
            messages,
            batch.receipt,
            output.failures,
            batch.output_bytes,
            already_counted,
        );
        delivery.state = output.state;
        for (destination, emitted) in self.destinations.iter_mut().zip(&output.leaves) {
            let rows = emitted.records.rows();
            if let (Destination::Abort { config, received }, 1..) = (destination, rows) {
                *received += rows;
                if *received < config.after.0 {
                    continue;
                }
                let default = || format!("{received} records reached `abort`");
                let reason = config.message.clone().unwrap_or_else(default);
                if config.error {
                    delivery.abort = Some(format!("aborted: {reason}"));
                    routed.will_fail = true;
                } else {
                    routed.stop.get_or_insert(reason);
                }
            }
        }
        let policy = self.policy.clone();
        if let Some((batches, _)) = &self.staging {
            let rows = output.leaves.iter().map(|it| it.records.rows());
            self.staged_rows.insert(sequence, rows.collect());
            (batches.send(StagedBatch::new(delivery, output.leaves, policy))).ok();
            return Ok(routed);
        }
        let leaves = output.leaves.into_iter().enumerate();
        for (leaf, emitted) in leaves.filter(|it| it.1.records.rows() > 0) {
            let sink = match &self.destinations[leaf] {
                Destination::Sink(sink) => sink.as_ref(),
                _ => None,
            };
            delivery.add(leaf, emitted, sink);
        }
        let finishing = async move { delivery.finish(&policy).await };
        self.deliveries.push(Box::pin(finishing));
        Ok(routed)
    }

    /// Waits for a batch to be delivered. `None` if there is none on its way. Cancel-safe.
    pub async fn next(&mut self) -> Option<Result<Delivered, SinkGaveUp>> {
        let Some((_, outcomes)) = &mut self.staging else {
            return self.deliveries.next().await;
        };
        let Some(delivered) = outcomes.recv().await else {
            return Some(Err(SinkGaveUp));
        };
        let staged = self.staged_rows.remove(&delivered.sequence);
        let undone = staged.filter(|_| delivered.is_undone).unwrap_or_default();
        for (destination, rows) in self.destinations.iter_mut().zip(undone) {
            if let Destination::Abort { received, .. } = destination {
                *received -= rows;
            }
        }
        Some(Ok(delivered))
    }
}
