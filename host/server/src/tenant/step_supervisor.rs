//! Supervises one step: holds its current version and status, and rolls out new versions.
//!
//! `step_runs.rs` has the other half of [`StepSupervisor`], which runs and restarts the step.

use std::{
    path::PathBuf,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use tokio::{sync::MutexGuard, task::JoinHandle};
use tokio_util::sync::CancellationToken;
use tracing::{Instrument, Span};
use weir_core::{Checkpoint, Child, lock};
use weir_pipeline::{Restart, Stats};
use weir_runtime::{ChildSet, PlannedStep, StartedChild};
use weir_state::Metadata;

use super::{
    context::TenantContext, state_access::StateAccess, version::Version,
    version_error::VersionError,
};
use crate::status::{StepState, StepStatus};

const SLOW_CHECK: Duration = Duration::from_secs(1);

/// The task that runs a step, and the token that stops it.
pub(super) type RunHandle = (CancellationToken, JoinHandle<()>);

pub(super) struct StepSupervisor {
    pub name: String,
    /// The step's manifest, relative to the tenant's folder.
    pub file: PathBuf,
    pub span: Span,
    pub stats: Arc<Stats>,
    pub tenant: Arc<TenantContext>,
    pub state_access: Arc<StateAccess>,
    inner: Mutex<Inner>,
    /// Locked while the step is being stopped or started.
    run: tokio::sync::Mutex<Option<RunHandle>>,
}

#[derive(Default)]
pub(super) struct Inner {
    pub version: Option<Arc<Version>>,
    /// The version has passed its check, so only another that passes may replace it.
    pub is_verified: bool,
    last_check_was_costly: bool,
    pub live: Option<LiveRun>,
    pub status: StepStatus,
}

#[derive(Clone)]
pub(super) struct LiveRun {
    pub children: ChildSet,
    pub is_volatile: bool,
    /// The shape of its keyed state.
    pub state: Option<Metadata>,
}

/// How a new version replaces the current one.
pub(super) enum Rollout {
    /// The new children replace those of this run, which stays connected.
    InPlace(ChildSet, Vec<StartedChild>),
    /// The current run stops, and this planned step starts instead.
    Restart(Box<PlannedStep>),
    /// The version is installed without being planned first, because the step has no working
    /// version to protect. If planning then fails, it is retried like any failed run.
    Unchecked,
}

impl StepSupervisor {
    pub fn new(name: String, file: PathBuf, tenant: &Arc<TenantContext>) -> Arc<Self> {
        let mut inner = Inner::default();
        inner.status.state = tenant.desired.get(&name).unwrap_or(StepState::Invalid);
        Arc::new(Self {
            span: tracing::info_span!(parent: None, "step", step = %name),
            stats: Arc::new(Stats::new(tenant.changed.clone())),
            state_access: StateAccess::new(
                Checkpoint::new(&tenant.config.state, &name).store_path(),
            ),
            name,
            file,
            tenant: tenant.clone(),
            inner: Mutex::new(inner),
            run: Default::default(),
        })
    }

    pub fn state(&self) -> StepState {
        lock(&self.inner).status.state
    }

    pub fn version(&self) -> Option<Arc<Version>> {
        lock(&self.inner).version.clone()
    }

    pub fn is_verified(&self) -> bool {
        lock(&self.inner).is_verified
    }

    pub fn has_problem(&self) -> bool {
        lock(&self.inner).status.problem.is_some()
    }

    /// Whether the last check failed slowly, or with a refused login. If so, the failed version is
    /// not checked again at every change in the folder.
    pub fn last_check_was_costly(&self) -> bool {
        lock(&self.inner).last_check_was_costly
    }

    /// `None` unless the step is running.
    pub fn children(&self) -> Option<ChildSet> {
        Some(lock(&self.inner).live.as_ref()?.children.clone())
    }

    pub fn status(&self) -> StepStatus {
        let inner = lock(&self.inner);
        let live = inner.live.as_ref();
        let (last_error_at, last_error) = self.tenant.log.last_error(&self.name).unzip();
        let status = StepStatus {
            name: self.name.clone(),
            memory_bytes: live.map_or(0, |it| it.children.memory_bytes()),
            last_error,
            last_error_at,
            ..inner.status.clone()
        };
        let mut status = status.with_stats(&self.stats);
        // The figures would be those of an earlier version.
        if (inner.version.as_ref()).is_some_and(|it| !it.manifest.has_state()) {
            status.keyed_state = None;
        }
        status
    }

    pub async fn refresh_lag(&self) {
        let lag = self.stats.lag().await;
        lock(&self.inner).status.lag = lag;
    }

    /// Changes the state, and prompts a report to the host.
    pub fn update<T>(&self, change: impl FnOnce(&mut Inner) -> T) -> T {
        self.tenant.changed.notify_one();
        change(&mut lock(&self.inner))
    }

    /// Makes the step count towards the tenant's `steps` while its first version loads.
    pub fn reserve_slot(&self) {
        self.update(|inner| {
            if inner.status.state == StepState::Invalid {
                inner.status.state = StepState::Starting;
            }
        });
    }

    /// Records why the step's files cannot be used. The current version keeps running.
    pub fn reject(&self, error: VersionError) {
        let (earlier, has_version) = self.update(|inner| {
            if inner.version.is_none() {
                inner.status.state = self
                    .tenant
                    .desired
                    .get(&self.name)
                    .unwrap_or(StepState::Invalid);
            }
            (
                inner.status.problem.replace(error.report.clone()),
                inner.version.is_some(),
            )
        });
        if earlier != Some(error.report) {
            let consequence = if has_version {
                "was not applied"
            } else {
                "cannot be used"
            };
            let (file, cause) = (self.file.display(), error.line);
            self.span
                .in_scope(|| tracing::error!("`{file}` {consequence}: {cause}"));
        }
    }

    pub fn clear_problem(&self) {
        self.update(|inner| inner.status.problem = None);
    }

    /// Checks a new version without disturbing the running one.
    pub async fn check(&self, version: &Arc<Version>) -> Result<Rollout, VersionError> {
        let started = Instant::now();
        let rollout = self.choose_rollout(version).await;
        let is_costly =
            |error: &VersionError| started.elapsed() > SLOW_CHECK || error.restart != Restart::Soon;
        lock(&self.inner).last_check_was_costly = rollout.as_ref().is_err_and(is_costly);
        rollout
    }

    async fn choose_rollout(&self, version: &Arc<Version>) -> Result<Rollout, VersionError> {
        let (current, live) = self.update(|inner| (inner.version.clone(), inner.live.clone()));
        if let Some(live) = &live
            && current.is_some_and(|it| it.can_swap_in_place(version))
        {
            let starting = version.start_replacements(&self.tenant, live.children.clone());
            // With several children, a later one may need a field that an earlier one has only in
            // the new version. A full plan then decides.
            match starting.instrument(self.span.clone()).await {
                Ok(Some(children)) if live.children.fits(&children) => {
                    return Ok(Rollout::InPlace(live.children.clone(), children));
                }
                Err(error) if live.children.len() == 1 => return Err(error),
                _ => {}
            }
        }
        let planned = version
            .plan(&self.tenant)
            .instrument(self.span.clone())
            .await?;
        if let Some(mut stored) = live.as_ref().and_then(|it| it.state.clone())
            && let Some(wanted) = planned.step.state_plan()
            && let Err(misfit) = stored.adapt_to(&wanted.metadata)
        {
            let fix = "to import or reset, pause the step and deploy this version first";
            return Err(VersionError::plain(format!("{misfit}; {fix}")));
        }
        match live.is_some_and(|it| it.is_volatile) {
            true => Err(VersionError::plain(
                "this change needs a new connection, and the source would lose messages meanwhile; \
                 pause the step first"
                    .to_owned(),
            )),
            false => Ok(Rollout::Restart(Box::new(planned))),
        }
    }

    pub async fn roll_out(self: &Arc<Self>, version: Arc<Version>, rollout: Rollout) {
        let mut run = self.run.lock().await;
        let is_checked = !matches!(rollout, Rollout::Unchecked);
        let install = |inner: &mut Inner| {
            if inner.version.replace(version.clone()).is_some() {
                inner.status.swaps += 1;
                self.span
                    .in_scope(|| tracing::info!("swapped in a new version"));
            }
            (inner.is_verified, inner.status.problem) = (is_checked, None);
        };
        let planned = match rollout {
            Rollout::InPlace(checked_against, children) => {
                let swapped = self.update(|inner| {
                    let live = inner
                        .live
                        .as_mut()
                        .filter(|it| it.children.is_same_run(&checked_against))?;
                    live.children.swap(children).then_some(())?;
                    let nodes = inner.status.chain.iter_mut().skip(1);
                    for (node, started) in nodes.zip(live.children.iter()) {
                        node.digest = Some(started.child.digest());
                    }
                    install(inner);
                    Some(())
                });
                match swapped {
                    Some(()) => return,
                    None => None,
                }
            }
            Rollout::Restart(planned) => Some(*planned),
            Rollout::Unchecked => None,
        };
        stop(run.take()).await;
        // Changing the step's files clears a halt, as a deployment does.
        if self.version().is_some() {
            self.save_halt(None);
        }
        self.update(|inner| {
            install(inner);
            inner.status.chain.clear();
        });
        *run = self.start(planned);
    }

    /// Stops or starts the step, to match its desired state.
    pub async fn apply_desired_state(self: &Arc<Self>) {
        let mut run = self.run.lock().await;
        if self.tenant.desired.get(&self.name).is_some() || self.state() != StepState::Running {
            stop(run.take()).await;
            *run = self.start(None);
        }
    }

    /// The step does not start while the guard is held. `None` if it is running, or will restart.
    pub async fn keep_stopped(&self) -> Option<MutexGuard<'_, Option<RunHandle>>> {
        let run = self.run.lock().await;
        let (state, is_halted) = self.update(|inner| (inner.status.state, inner.status.halted));
        if state.is_active() || (state == StepState::Failed && !is_halted) {
            return None;
        }
        Some(run)
    }

    /// Stops the step, and drops its version.
    pub async fn retire(&self) {
        let mut run = self.run.lock().await;
        stop(run.take()).await;
        self.update(|inner| inner.version = None);
    }

    /// Stops the step because the tenant's process is exiting.
    pub async fn close(&self) {
        self.retire().await;
        self.update(|inner| {
            if inner.status.state.is_active() {
                inner.status.state = StepState::Stopped;
            }
        });
    }
}

/// Returns once the in-flight batches are finished.
async fn stop(run: Option<RunHandle>) {
    if let Some((stop, task)) = run {
        stop.cancel();
        task.await.ok();
    }
}
