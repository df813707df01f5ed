//! Runs a step, and restarts it with a backoff when it fails.

use std::{
    future,
    sync::Arc,
    time::{Duration, Instant},
};

use futures::FutureExt;
use jiff::Timestamp;
use tokio::{task::JoinError, time::sleep};
use tokio_util::sync::CancellationToken;
use tracing::Instrument;
use weir_pipeline::{CommitPoint, MAX_LOGIN_BACKOFF, Restart, StateHome, StepOutcome};
use weir_runtime::PlannedStep;
use weir_state::StateMemory;

use super::{
    chain::chain,
    step_supervisor::{LiveRun, RunHandle, StepSupervisor},
    version::Version,
};
use crate::{
    backoff::{HEALTHY_AFTER, restart_backoff},
    error::ApiError,
    status::StepState,
    text::truncate,
};

/// Leaves room in a log line for the advice that follows the reason.
const MAX_REASON_BYTES: usize = 3500;

/// Appended to the cause of a failure, to say what happens next.
const HALTED: &str = "; the step is halted until it is resumed or deployed";
const LOGIN_REFUSED: &str = "; the step waits minutes between logins, so that no account is locked, \
                             unless it is resumed or deployed";

impl StepSupervisor {
    /// Starts the step, unless it is paused, cancelled, halted or without a version.
    pub fn start(self: &Arc<Self>, planned: Option<PlannedStep>) -> Option<RunHandle> {
        let (desired, halt) = (
            self.tenant.desired.get(&self.name),
            self.tenant.halts.get(&self.name),
        );
        if halt.is_none() {
            self.tenant.log.trim_last_error(&self.name, HALTED);
        }
        let (state, lacks_chain) = self.update(|inner| {
            if desired == Some(StepState::Cancelled) {
                (inner.version, inner.is_verified, inner.status.problem) = (None, false, None);
            }
            let status = &mut inner.status;
            (status.state, status.reason) = match (desired, &inner.version, halt) {
                (Some(desired), ..) => (desired, None),
                (None, None, _) => (StepState::Invalid, None),
                (None, Some(_), Some(cause)) => (StepState::Failed, Some(cause + HALTED)),
                (None, Some(_), None) => (StepState::Starting, None),
            };
            status.halted = status.state == StepState::Failed;
            if let Some(planned) = &planned {
                status.chain = chain(planned);
            }
            (status.state, status.chain.is_empty())
        });
        let (supervisor, stop) = (self.clone(), self.tenant.closing.child_token());
        let work = match state {
            StepState::Starting => supervisor.supervise(planned, stop.clone()).boxed(),
            _ if lacks_chain => supervisor.load_chain(stop.clone()).boxed(),
            _ => return None,
        };
        Some((stop, tokio::spawn(work.instrument(self.span.clone()))))
    }

    /// Plans a step that will not run, only to show its chain in the status.
    async fn load_chain(self: Arc<Self>, stop: CancellationToken) {
        if let Some(version) = self.version()
            && let Some(Ok(planned)) = stop.run_until_cancelled(version.plan(&self.tenant)).await
        {
            self.update(|inner| inner.status.chain = chain(&planned));
        }
    }

    /// Runs the step, and restarts it after each failure.
    async fn supervise(self: Arc<Self>, mut planned: Option<PlannedStep>, stop: CancellationToken) {
        let (mut delays, mut login_delay) = (restart_backoff(), Duration::ZERO);
        while let Some(version) = self.version() {
            let started = Instant::now();
            // In its own task, so that a panic counts as an ordinary failure.
            let running = self.clone().run_once(version, planned.take(), stop.clone());
            let ended = tokio::spawn(running.in_current_span()).await;
            let failed = |panic: JoinError| StepOutcome::Failed {
                cause: panic.to_string(),
                restart: Restart::Soon,
            };
            let (cause, restart) = match ended.unwrap_or_else(failed) {
                StepOutcome::Failed { cause, restart } => {
                    (truncate(&cause, MAX_REASON_BYTES), restart)
                }
                StepOutcome::Clean(reason) => {
                    self.end_run(
                        StepState::Finished,
                        &truncate(&reason, MAX_REASON_BYTES),
                        None,
                        &stop,
                    );
                    return tracing::info!("ended: {reason}");
                }
            };
            if started.elapsed() > HEALTHY_AFTER {
                (delays, login_delay) = (restart_backoff(), Duration::ZERO);
            }
            let (advice, delay) = match restart {
                Restart::Soon => ("", delays.next()),
                Restart::After(least) => {
                    login_delay = (login_delay * 2).min(MAX_LOGIN_BACKOFF).max(least);
                    (LOGIN_REFUSED, Some(login_delay))
                }
                Restart::Never => {
                    self.save_halt(Some(cause.clone()));
                    (HALTED, None)
                }
            };
            let reason = format!("{cause}{advice}");
            self.end_run(StepState::Failed, &reason, delay, &stop);
            let Some(delay) = delay.filter(|_| !stop.is_cancelled()) else {
                let advice = if restart == Restart::Never {
                    advice
                } else {
                    ""
                };
                return tracing::error!("failed: {cause}{advice}");
            };
            let suffix = format!("{advice}; starting again in {delay:?}");
            tracing::error!("failed: {cause}{suffix}");
            stop.run_until_cancelled(sleep(delay)).await;
            self.tenant.log.trim_last_error(&self.name, &suffix);
            self.update(|inner| inner.status.restart_at = None);
            if stop.is_cancelled() {
                return;
            }
            self.update(|inner| inner.status.restarts += 1);
        }
    }

    /// `delay` is the time until the next run. If the step was told to stop, the caller that
    /// stopped it sets the state instead.
    fn end_run(
        &self,
        state: StepState,
        reason: &str,
        delay: Option<Duration>,
        stop: &CancellationToken,
    ) {
        self.update(|inner| {
            let status = &mut inner.status;
            (inner.live, status.ended_at, status.lag) = (None, Some(Timestamp::now()), None);
            if !stop.is_cancelled() {
                (status.state, status.reason) = (state, Some(reason.to_owned()));
                status.restart_at = delay.map(|it| Timestamp::now() + it);
                status.halted = state == StepState::Failed && delay.is_none();
            }
        });
    }

    pub(super) fn save_halt(&self, cause: Option<String>) {
        if let Err(ApiError(_, error)) = self.tenant.halts.set(&self.name, cause) {
            self.span.in_scope(|| tracing::error!("{error}"));
        }
    }

    async fn run_once(
        self: Arc<Self>,
        version: Arc<Version>,
        planned: Option<PlannedStep>,
        stop: CancellationToken,
    ) -> StepOutcome {
        let tenant = &self.tenant;
        let planning = async {
            if version.writes_files() {
                tenant.disk.refresh().await;
                tenant
                    .disk
                    .check()
                    .map_err(|cause| (cause, Restart::Soon))?;
            }
            match planned {
                Some(planned) => Ok(planned),
                None => (version.plan(tenant).await).map_err(|error| (error.line, error.restart)),
            }
        };
        let planned = match stop.run_until_cancelled(planning).await {
            Some(Ok(planned)) => planned,
            Some(Err((cause, restart))) => return StepOutcome::Failed { cause, restart },
            None => return StepOutcome::Clean("it was told to stop".to_owned()),
        };
        let nodes = chain(&planned);
        planned.warnings().for_each(|it| tracing::info!("{it}"));
        let PlannedStep { mut step, children } = planned;
        (step.stats, step.budget) = (self.stats.clone(), tenant.message_budget.clone());
        step.lookups.budget = tenant.lookup_budget.clone();
        let mut _stateful_run = None;
        if step.state_plan().is_some() {
            _stateful_run = Some(tenant.stateful_runs.clone());
            let runs = Arc::strong_count(&tenant.stateful_runs) - 1;
            step.state_memory = StateMemory(tenant.config.memory_for_state() / runs);
        }
        let has_files = (step.transaction_plan()).is_some_and(|it| it.point == CommitPoint::Store);
        let is_cache = step.state_plan().map(|it| it.home != StateHome::Store);
        if let Some(is_cache) = is_cache.or(has_files.then_some(false)) {
            match self.state_access.open(is_cache, step.state_memory).await {
                Ok(store) => step.store = Some(store),
                Err(cause) => {
                    let restart = Restart::Soon;
                    return StepOutcome::Failed { cause, restart };
                }
            }
        }
        tracing::info!("reading {}", step.descriptor().description);
        self.update(|inner| {
            let status = &mut inner.status;
            (status.state, status.reason, status.chain) = (StepState::Running, None, nodes);
            (status.started_at, status.ended_at) = (Some(Timestamp::now()), None);
            inner.is_verified = true;
            inner.live = Some(LiveRun {
                is_volatile: step.descriptor().volatile,
                state: step.state_plan().map(|it| it.metadata.clone()),
                children,
            });
        });
        drop(version);

        let stop_run = stop.child_token();
        let stop_when_disk_full = async {
            tenant.disk.until_full().await;
            // Poll, because a version that writes files may be swapped in while the disk is still
            // full.
            while !self.version().is_some_and(|it| it.writes_files()) || tenant.disk.check().is_ok()
            {
                sleep(Duration::from_secs(1)).await;
            }
            stop_run.cancel();
            future::pending().await
        };
        let outcome = tokio::select! {
            outcome = step.run(tenant.workers.clone(), stop_run.clone()) => outcome,
            never = stop_when_disk_full => never,
        };
        if stop.is_cancelled() || !stop_run.is_cancelled() {
            return outcome;
        }
        // The full disk stopped the run. If the run also failed, its restart policy still applies.
        let restart = match outcome {
            StepOutcome::Failed { restart, .. } => restart,
            StepOutcome::Clean(_) => Restart::Soon,
        };
        let cause = tenant.disk.excess_message();
        StepOutcome::Failed { cause, restart }
    }
}
