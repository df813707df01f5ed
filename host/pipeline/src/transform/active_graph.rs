//! A running step's children, which a host can replace between batches.

use std::sync::{Arc, PoisonError, RwLock};

use weir_core::Child;

use super::graph::TransformGraph;

pub struct ActiveGraph(RwLock<Arc<TransformGraph>>);

impl ActiveGraph {
    pub(crate) fn new(graph: TransformGraph) -> Self {
        Self(RwLock::new(Arc::new(graph)))
    }

    /// A batch keeps the graph that it started on.
    pub(crate) fn current(&self) -> Arc<TransformGraph> {
        self.0
            .read()
            .unwrap_or_else(PoisonError::into_inner)
            .clone()
    }

    /// The memory of the lookup tables that are in use.
    pub fn lookup_bytes(&self) -> usize {
        self.current().joins.iter().map(|it| it.size()).sum()
    }

    /// The name of every output, as `from` takes it.
    pub fn output_names(&self) -> Vec<String> {
        self.current().outputs().map(|it| it.0).collect()
    }

    /// Whether `children`, in the manifest's order, have the same outputs, state fields and use of
    /// timers as the current ones.
    pub fn fits(&self, children: &[Arc<dyn Child>]) -> bool {
        let graph = self.current();
        let nodes = &graph.nodes[graph.first_child()..];
        let is_alike = nodes.iter().zip(children).all(|(node, new)| {
            let [old, new] = [&node.child, new].map(|child| {
                let state = child.keyed().map(|it| it.state());
                (child.outputs(), state.map(|it| (&it.fields, it.has_timers)))
            });
            old == new
        });
        is_alike && nodes.len() == children.len()
    }

    /// Replaces the children if the new ones fit. Returns whether they did.
    #[must_use]
    pub fn swap(&self, children: &[Arc<dyn Child>]) -> bool {
        let fits = self.fits(children);
        if fits {
            let mut graph = TransformGraph::clone(&self.current());
            let first = graph.first_child();
            for (node, child) in graph.nodes[first..].iter_mut().zip(children) {
                (node.child, node.health) = (child.clone(), Arc::default());
            }
            *self.0.write().unwrap_or_else(PoisonError::into_inner) = Arc::new(graph);
        }
        fits
    }
}
