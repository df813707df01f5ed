//! A step's started children, and replacing them while the step runs.

use std::{ops::Deref, sync::Arc};

use weir_core::{Child, SourceDescriptor, records::Field};
use weir_formats::input_fields;
use weir_manifest::{Key, Manifest, Problem};
use weir_pipeline::{ActiveGraph, Step};
use weir_sandbox::WasmChild;

#[derive(Clone)]
pub struct StartedChild {
    pub child: Arc<WasmChild>,
    pub name: String,
    pub input: Vec<Field>,
    pub(crate) warning: Option<Problem>,
    /// The child's section of the manifest.
    pub(crate) key: Key,
}

/// The children of one run of a step, in the manifest's order.
#[derive(Clone)]
pub struct ChildSet {
    graph: Arc<ActiveGraph>,
    source: Arc<SourceDescriptor>,
    children: Vec<StartedChild>,
}

impl ChildSet {
    pub(crate) fn new(step: &Step, children: Vec<StartedChild>) -> Self {
        Self {
            graph: step.graph.clone(),
            source: Arc::new(step.descriptor().clone()),
            children,
        }
    }

    /// Whether a new plan would give a child with this declaration the fields that this run decodes.
    pub(crate) fn has_input_for(&self, manifest: &Manifest, declared: Option<&[Field]>) -> bool {
        input_fields(manifest, &self.source, declared).is_ok_and(|it| it == self[0].input)
    }

    pub fn memory_bytes(&self) -> u64 {
        self.iter().map(|it| it.child.memory_bytes() as u64).sum()
    }

    pub fn is_same_run(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.graph, &other.graph)
    }

    pub fn has_same_components(&self, new: &[StartedChild]) -> bool {
        let mut pairs = self.iter().zip(new);
        pairs.all(|(old, new)| old.child.digest() == new.child.digest())
    }

    /// Whether the `new` children have the same outputs, and so can be swapped in.
    pub fn fits(&self, new: &[StartedChild]) -> bool {
        self.graph.fits(&as_dyn(new))
    }

    /// Has the step use the `new` children from its next batch, if they fit. Returns whether they do.
    #[must_use]
    pub fn swap(&mut self, new: Vec<StartedChild>) -> bool {
        let fits = self.graph.swap(&as_dyn(&new));
        if fits {
            self.children = new;
        }
        fits
    }
}

impl Deref for ChildSet {
    type Target = [StartedChild];

    fn deref(&self) -> &[StartedChild] {
        &self.children
    }
}

fn as_dyn(children: &[StartedChild]) -> Vec<Arc<dyn Child>> {
    children.iter().map(|it| it.child.clone() as _).collect()
}
