//! A step's started children, and replacing them while the step runs.

use std::{ops::Deref, sync::Arc};

use weir_core::{Child, KeyedSetup, SourceDescriptor, records::Field};
use weir_formats::input_fields;
use weir_manifest::{self as manifest, Key, Manifest, Problem};
use weir_pipeline::{ActiveGraph, Step};
use weir_sandbox::WasmChild;

#[derive(Clone)]
pub struct StartedChild {
    pub child: Arc<WasmChild>,
    pub name: String,
    pub input: Vec<Field>,
    pub keyed: Option<KeyedSetup>,
    pub(crate) warning: Option<Problem>,
    /// The child's section of the manifest.
    pub(crate) key: Key,
}

impl StartedChild {
    /// Whether it is the step's `[child]`, and not a further child.
    pub fn is_own(&self) -> bool {
        self.key == Key::new("child")
    }

    /// A shadow gets this child's calls, so it must be keyed exactly if this one is.
    pub(crate) fn admit_shadow(&self, config: &manifest::Child) -> Result<(), Problem> {
        if config.state.is_some() == self.keyed.is_some() {
            return Ok(());
        }
        let name = &self.name;
        let problem = format!("only one of the live child `{name}` and its shadow has `state`");
        Err((self.key.problem(problem)).fix("run this version as a step of its own"))
    }
}

/// The children of one run of a step, in the manifest's order.
#[derive(Clone)]
pub struct ChildSet {
    graph: Arc<ActiveGraph>,
    source: Arc<SourceDescriptor>,
    looked_up: Vec<Field>,
    children: Vec<StartedChild>,
}

impl ChildSet {
    pub(crate) fn new(step: &Step, children: Vec<StartedChild>) -> Self {
        Self {
            graph: step.graph.clone(),
            source: Arc::new(step.descriptor().clone()),
            looked_up: step.lookups.fields(),
            children,
        }
    }

    /// Whether a new plan would give a child with this declaration the fields that this run decodes.
    pub(crate) fn has_input_for(&self, manifest: &Manifest, declared: Option<&[Field]>) -> bool {
        let input = input_fields(manifest, &self.source, declared, &self.looked_up);
        (self.own()).is_none_or(|own| input.is_ok_and(|it| it == own.input))
    }

    pub fn own(&self) -> Option<&StartedChild> {
        self.first().filter(|it| it.is_own())
    }

    /// The name of every output, as `from` takes it.
    pub fn output_names(&self) -> Vec<String> {
        self.graph.output_names()
    }

    /// The memory of the instances, and of the lookup tables.
    pub fn memory_bytes(&self) -> u64 {
        let instances: usize = self.iter().map(|it| it.child.memory_bytes()).sum();
        (instances + self.graph.lookup_bytes()) as u64
    }

    pub fn is_same_run(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.graph, &other.graph)
    }

    pub fn has_same_components(&self, new: &[StartedChild]) -> bool {
        let mut pairs = self.iter().zip(new);
        pairs.all(|(old, new)| old.child.digest() == new.child.digest())
    }

    /// Whether the `new` children have the same outputs and state, and so can be swapped in.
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
