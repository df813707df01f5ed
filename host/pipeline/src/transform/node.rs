//! One child of a step, and where its input comes from.

use std::sync::{
    Arc, Mutex,
    atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed},
};

use weir_core::Child;
use weir_manifest::{Period, Size};

use super::{
    projection::EdgeProjection, record_id::RecordIds, sizing::SizeLimit, state_config::KeyedNode,
};

#[derive(Clone)]
pub(crate) struct Node {
    pub name: String,
    pub child: Arc<dyn Child>,
    pub max_result: Size,
    pub timeout: Period,
    pub health: Arc<Health>,
    /// Its input. `None` for the step's own child, which gets the decoded messages.
    pub edge: Option<Edge>,
    pub keyed: Option<Arc<KeyedNode>>,
}

/// An output of a node, the decoded columns that `keep` appends to it, and what is then done to
/// its records.
#[derive(Clone)]
pub(crate) struct Edge {
    pub node: usize,
    pub output: usize,
    pub kept: Vec<usize>,
    pub ids: Option<RecordIds>,
    pub projection: Option<Arc<EdgeProjection>>,
}

/// A child's recent history. It tells a child that crashes on everything from one that meets a few
/// poison messages.
#[derive(Default)]
pub(crate) struct Health {
    pub(super) has_worked: AtomicBool,
    /// The messages that it has crashed on since it last worked.
    pub(super) crashes: AtomicUsize,
    pub(super) size: Mutex<SizeLimit>,
    /// In a step with state: how long it has lately taken for a row or an event.
    pub(super) nanos_per_item: AtomicU64,
    pub(super) makes_aggregates: AtomicBool,
}

impl Health {
    pub(super) fn worked(&self) {
        self.has_worked.store(true, Relaxed);
        self.crashes.store(0, Relaxed);
    }
}
