//! Sends each output of a transformed batch to its `[[downstream]]`.

use std::sync::Arc;

use futures::{StreamExt, future::BoxFuture, stream::FuturesUnordered};
use weir_core::Layout;
use weir_manifest::Abort;

use super::{
    delivery::{Delivered, Delivery, SinkGaveUp},
    error_policy::ErrorPolicy,
    task::SinkHandle,
};
use crate::transform::Transformed;

/// Describes a `[[downstream]]`, for `weir check` and the status page.
#[derive(Clone, Debug)]
pub struct RouteInfo {
    pub layout: Layout,
    /// The description of its destination.
    pub to: String,
    /// The index of the child that it comes from, in the manifest's order.
    pub from: usize,
}

/// A `[[downstream]]` that is not a child.
pub(crate) enum Destination<S> {
    Sink(S),
    Abort { config: Abort, received: usize },
    Discard,
}

impl<S> Destination<S> {
    pub fn map<T>(self, change: impl FnOnce(S) -> T) -> Destination<T> {
        match self {
            Self::Sink(sink) => Destination::Sink(change(sink)),
            Self::Abort { config, received } => Destination::Abort { config, received },
            Self::Discard => Destination::Discard,
        }
    }
}

pub(crate) struct Router {
    /// One for each leaf of the graph.
    destinations: Vec<Destination<SinkHandle>>,
    policy: Arc<ErrorPolicy>,
    deliveries: FuturesUnordered<BoxFuture<'static, Result<Delivered, SinkGaveUp>>>,
}

/// What a batch means for the batches after it.
pub(crate) struct Routed {
    /// A child or an `abort` asks for a clean stop, for this reason.
    pub stop: Option<String>,
    /// The step will fail once this batch is delivered.
    pub will_fail: bool,
}

impl Router {
    pub fn new(destinations: Vec<Destination<SinkHandle>>, policy: ErrorPolicy) -> Self {
        Self {
            destinations,
            policy: Arc::new(policy),
            deliveries: FuturesUnordered::new(),
        }
    }

    /// Queues the batch's records at their sinks. An earlier run has counted its first
    /// `already_counted` messages as failed. An error says why the whole batch failed.
    pub fn route(&mut self, batch: Transformed, already_counted: usize) -> Result<Routed, String> {
        let (graph, messages) = (batch.graph, batch.messages);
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
        for (leaf, emitted) in output.leaves.into_iter().enumerate() {
            let rows = emitted.records.rows();
            if rows == 0 {
                continue;
            }
            let sink = match &mut self.destinations[leaf] {
                Destination::Sink(sink) => Some(&*sink),
                Destination::Discard => None,
                Destination::Abort { config, received } => {
                    *received += rows;
                    if *received >= config.after.0 {
                        let default = || format!("{received} records reached `abort`");
                        let reason = config.message.clone().unwrap_or_else(default);
                        if config.error {
                            delivery.abort = Some(format!("aborted: {reason}"));
                            routed.will_fail = true;
                        } else {
                            routed.stop.get_or_insert(reason);
                        }
                    }
                    None
                }
            };
            delivery.add(leaf, emitted, sink);
        }
        let policy = self.policy.clone();
        let finishing = async move { delivery.finish(&policy).await };
        self.deliveries.push(Box::pin(finishing));
        Ok(routed)
    }

    /// Waits for a batch to be delivered. `None` if there is none on its way. Cancel-safe.
    pub async fn next(&mut self) -> Option<Result<Delivered, SinkGaveUp>> {
        self.deliveries.next().await
    }
}
