//! Loads and plans the steps that the command line names.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use tracing::{Instrument, Span};
use weir_connectors::BuildContext;
use weir_core::{Checkpoint, Folder};
use weir_manifest::{Document, Manifest, Problem, Severity};
use weir_pipeline::Step;
use weir_runtime::{ChildSet, Components, PlannedStep, Wiring, load_manifests};
use weir_sandbox::Sandbox;

use crate::{args::StepArgs, output::Console};

/// A planned step that will run in this process.
pub struct LocalStep {
    pub step: Step,
    pub handle: StepHandle,
}

impl From<LocalStep> for PlannedStep {
    fn from(LocalStep { step, handle }: LocalStep) -> Self {
        let children = handle.children;
        Self { step, children }
    }
}

/// What is kept of a step while it runs: its children, and all that is needed to reload them.
#[derive(Clone)]
pub struct StepHandle {
    pub name: String,
    pub span: Span,
    pub children: ChildSet,
    folder: Folder,
    manifest: Manifest,
    sandbox: Arc<Sandbox>,
}

impl StepHandle {
    /// Reloads the components from disk, and swaps them in. Returns `false` if their input or
    /// outputs have changed, so that the step must restart.
    pub async fn reload(&mut self) -> Result<bool, Problem> {
        let context = BuildContext::new(&self.name, &self.folder, &self.manifest);
        let wiring = Wiring::new(context, Components::Files(&self.sandbox));
        let starting = wiring.start_replacements(&self.children);
        let Some(new) = starting.instrument(self.span.clone()).await? else {
            return Ok(false);
        };
        if self.children.has_same_components(&new) {
            return Ok(true);
        }
        let fits = self.children.swap(new);
        if fits {
            self.span
                .in_scope(|| tracing::info!("swapped in the new build"));
        }
        Ok(fits)
    }
}

/// Only a run and a redrive wait for a server that is asked for its fields.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum PlanFor {
    /// Assumes `--state` for a step with keyed state or exactly-once delivery.
    Check,
    State,
    Watch,
    Run,
    Redrive {
        overwrite: bool,
    },
}

/// Reports the problems of every step, and returns `None` if there was an error.
pub async fn plan_all(
    steps: &StepArgs,
    plan_for: PlanFor,
    console: &Console,
) -> anyhow::Result<Option<Vec<LocalStep>>> {
    let is_redrive = matches!(plan_for, PlanFor::Redrive { .. });
    let (manifests, mut all_ok) = load_and_report(&steps.paths, console);
    let instances = manifests.iter().map(|(_, manifest)| {
        manifest.batch.concurrency() as u32 * manifest.children().count() as u32
    });
    // One extra instance, so that a new build can start beside the old one.
    let sandbox = steps.cache.sandbox(instances.sum::<u32>() + 1)?;

    let mut planned = Vec::new();
    for (document, manifest) in manifests {
        let name = document.step_name();
        let span = tracing::info_span!("step", step = %name);
        let folder = Folder::unconfined(document.folder());
        let assumed = (plan_for == PlanFor::Check
            && (manifest.has_state() || manifest.is_exactly_once()))
        .then(|| Path::new("DIR"));
        let state = steps.state.as_deref().or(assumed);
        let checkpoint = state.map(|state| Checkpoint::new(state, &name));
        let context = BuildContext {
            will_read_source: !is_redrive,
            may_overwrite: plan_for != PlanFor::Redrive { overwrite: false },
            ..BuildContext::new(&name, &folder, &manifest)
        };
        let mut wiring =
            Wiring::new(context, Components::Files(&sandbox)).with_checkpoint(checkpoint);
        wiring.waits_for_source = is_redrive || plan_for == PlanFor::Run;
        let report = |severity, problem: &Problem| {
            console.report(severity, &document.report(severity, problem));
        };
        let planning = async {
            match is_redrive {
                true => wiring.plan_redrive().await,
                false => wiring.plan().await,
            }
        };
        match planning.instrument(span.clone()).await {
            Ok(plan) => {
                plan.warnings().for_each(|it| report(Severity::Warning, it));
                let PlannedStep { step, children } = plan;
                let handle = StepHandle {
                    name,
                    span,
                    children,
                    folder,
                    manifest,
                    sandbox: sandbox.clone(),
                };
                planned.push(LocalStep { step, handle });
            }
            Err(problem) => {
                report(Severity::Error, &problem);
                all_ok = false;
            }
        }
    }
    Ok(all_ok.then_some(planned))
}

/// Reports each invalid manifest. Returns the valid ones, and whether all were valid.
pub fn load_and_report(paths: &[PathBuf], console: &Console) -> (Vec<(Document, Manifest)>, bool) {
    let (manifests, errors) = load_manifests(paths);
    for report in &errors {
        console.report(Severity::Error, report);
    }
    (manifests, errors.is_empty())
}
