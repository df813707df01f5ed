//! The steps that `weir run --metrics` reports on.

use std::{
    net::SocketAddr,
    sync::{Arc, Mutex, MutexGuard},
};

use weir_core::lock;
use weir_pipeline::{Stats, StepOutcome};
use weir_runtime::ChildSet;
use weir_server::status::{StepState, StepStatus};

use super::plan::{LocalStep, StepHandle};
use crate::output::dropped_lines;

#[derive(Clone, Default)]
pub struct MetricsRegistry(Arc<Mutex<Vec<RegisteredStep>>>);

struct RegisteredStep {
    name: String,
    state: StepState,
    stats: Arc<Stats>,
    /// `None` once the step has ended.
    children: Option<ChildSet>,
}

impl MetricsRegistry {
    pub async fn serve(&self, address: SocketAddr) -> anyhow::Result<()> {
        let metrics = self.clone();
        let steps = move || metrics.steps().iter().map(RegisteredStep::status).collect();
        weir_server::serve_metrics(address, steps, dropped_lines).await
    }

    pub fn register(&self, steps: &[LocalStep]) {
        let registered = steps
            .iter()
            .map(|LocalStep { step, handle }| RegisteredStep {
                name: handle.name.clone(),
                state: StepState::Running,
                stats: step.stats.clone(),
                children: Some(handle.children.clone()),
            });
        *self.steps() = registered.collect();
    }

    /// Call this after a swap, or the old children stay alive and are reported.
    pub fn update_children(&self, handle: &StepHandle) {
        let is_running = |it: &&mut RegisteredStep| it.state == StepState::Running;
        let mut steps = self.steps();
        for step in (steps.iter_mut().filter(is_running)).filter(|it| it.name == handle.name) {
            step.children = Some(handle.children.clone());
        }
    }

    pub fn mark_ended(&self, name: &str, outcome: &StepOutcome) {
        for step in self.steps().iter_mut().filter(|it| it.name == name) {
            step.children = None;
            step.state = match outcome {
                StepOutcome::Clean(_) => StepState::Finished,
                StepOutcome::Failed { .. } => StepState::Failed,
            };
        }
    }

    fn steps(&self) -> MutexGuard<'_, Vec<RegisteredStep>> {
        lock(&self.0)
    }
}

impl RegisteredStep {
    fn status(&self) -> (StepStatus, Arc<Stats>) {
        let status = StepStatus {
            name: self.name.clone(),
            state: self.state,
            memory_bytes: self.children.as_ref().map_or(0, ChildSet::memory_bytes),
            ..StepStatus::default()
        };
        (status, self.stats.clone())
    }
}
