//! Runs planned steps side by side, and logs a summary of each.

use std::time::Instant;

use futures::{FutureExt, future::join_all};
use tokio::runtime::{Builder, Handle, Runtime};
use tokio_util::sync::CancellationToken;
use tracing::Instrument;
use weir_pipeline::{StepOutcome, Totals};

use super::{metrics::MetricsRegistry, plan::LocalStep};
use crate::{
    exit::Exit,
    output::{Console, LogFormat},
};

const PURGE_DELAY_MILLIS: std::ffi::c_long = 10;

/// The threads that run children. Dropping this does not wait for them, because a child may be
/// sleeping.
struct Workers(Option<Runtime>);

impl Drop for Workers {
    fn drop(&mut self) {
        self.0
            .take()
            .into_iter()
            .for_each(Runtime::shutdown_background);
    }
}

/// The buffers of a large state come and go. Huge pages, and the second for which freed memory is kept
/// by default, would each make them take much more.
fn allocate_for_state() {
    rustix::thread::disable_transparent_huge_pages(true).ok();
    #[expect(unsafe_code, reason = "the allocator is a C library")]
    // SAFETY: it stores one integer, whose old and new values are both valid.
    unsafe {
        libmimalloc_sys::mi_option_set(libmimalloc_sys::mi_option_purge_delay, PURGE_DELAY_MILLIS);
    }
}

pub async fn run_all(
    steps: Vec<LocalStep>,
    metrics: &MetricsRegistry,
    shutdown: &CancellationToken,
    console: &Console,
) -> anyhow::Result<Exit> {
    if steps.iter().any(|it| it.step.state_plan().is_some()) {
        allocate_for_state();
    }
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let batches: usize = steps.iter().map(|it| it.step.limits.concurrency).sum();
    let runtime = Builder::new_multi_thread()
        .worker_threads(batches.clamp(1, cores))
        .thread_name("weir-worker")
        .enable_all()
        .build()?;
    let workers = runtime.handle().clone();
    let _workers = Workers(Some(runtime));

    metrics.register(&steps);
    let running = steps.into_iter().map(|planned| {
        let (metrics, name, span) = (
            metrics.clone(),
            planned.handle.name.clone(),
            planned.handle.span.clone(),
        );
        let running = run_step(planned, workers.clone(), shutdown.clone(), console.clone());
        tokio::spawn(
            running
                .inspect(move |outcome| metrics.mark_ended(&name, outcome))
                .instrument(span),
        )
    });
    let outcomes = join_all(running).await;
    let all_clean = outcomes
        .iter()
        .all(|it| matches!(it, Ok(StepOutcome::Clean(_))));
    Ok(if all_clean { Exit::Clean } else { Exit::Failed })
}

async fn run_step(
    LocalStep { step, handle }: LocalStep,
    workers: Handle,
    shutdown: CancellationToken,
    console: Console,
) -> StepOutcome {
    let (stats, started) = (step.stats.clone(), Instant::now());
    tracing::info!("reading {}", step.descriptor().description);
    let running = step.run(workers, shutdown);
    let outcome = console
        .with_progress(&handle.name, stats.clone(), running)
        .await;
    summarize(&outcome, stats.totals(), started, console.format);
    outcome
}

fn summarize(outcome: &StepOutcome, totals: Totals, started: Instant, format: LogFormat) {
    let elapsed = started.elapsed();
    let (outcome, reason) = match (outcome, format) {
        (StepOutcome::Clean(reason), LogFormat::Plain) => {
            return tracing::info!("ended after {elapsed:.2?} ({totals}): {reason}");
        }
        (StepOutcome::Failed { cause, .. }, LogFormat::Plain) => {
            return tracing::error!("failed after {elapsed:.2?} ({totals}): {cause}");
        }
        (StepOutcome::Clean(reason), LogFormat::Json) => ("clean", reason),
        (StepOutcome::Failed { cause, .. }, LogFormat::Json) => {
            tracing::error!("{cause}");
            ("failed", cause)
        }
    };
    tracing::info!(
        outcome,
        reason,
        read = totals.read,
        emitted = totals.emitted,
        filtered = totals.filtered,
        failed = totals.failed,
        seconds = elapsed.as_secs_f64(),
        "summary"
    );
}
