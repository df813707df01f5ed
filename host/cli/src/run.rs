//! `weir run` and `weir redrive`.

use std::time::Instant;

use futures::future::join_all;
use tokio::{
    runtime::{Builder, Handle},
    signal::unix::{SignalKind, signal},
};
use tokio_util::sync::CancellationToken;
use tracing::Instrument;
use weir_pipeline::{Ending, Totals};

use crate::{
    Exit, Steps,
    console::{Console, LogFormat},
    load::{Planned, plan_all},
};

pub async fn run(steps: &Steps, is_redrive: bool, console: &Console) -> anyhow::Result<Exit> {
    let Some(steps) = plan_all(steps, is_redrive, console).await? else {
        return Ok(Exit::BadUsage);
    };
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    let mut next_signal = async || {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    };
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let batches = steps.iter().map(|it| it.step.limits.concurrency);
    let workers = Builder::new_multi_thread()
        .worker_threads(cores.min(batches.sum()))
        .thread_name("weir-worker")
        .enable_all()
        .build()?;

    let shutdown = CancellationToken::new();
    let running = steps.into_iter().map(|planned| {
        let span = planned.span.clone();
        let (workers, shutdown) = (workers.handle().clone(), shutdown.clone());
        tokio::spawn(run_step(planned, workers, shutdown, console.clone()).instrument(span))
    });
    let running = join_all(running);
    let two_signals = async {
        next_signal().await;
        tracing::info!("finishing the work in hand; signal again to leave at once");
        shutdown.cancel();
        next_signal().await;
        tracing::error!("left at once; what was not acknowledged stays in its source");
    };
    let all_clean = tokio::select! {
        endings = running => endings.iter().all(|it| matches!(it, Ok(Ending::Clean(_)))),
        () = two_signals => false,
    };
    workers.shutdown_background();
    Ok(if all_clean { Exit::Clean } else { Exit::Failed })
}

async fn run_step(
    Planned { name, step, .. }: Planned,
    workers: Handle,
    shutdown: CancellationToken,
    console: Console,
) -> Ending {
    let (stats, started) = (step.stats.clone(), Instant::now());
    tracing::info!("reading {}", step.offer().description);
    let progress = console.follow(&name, stats.clone());
    let ending = step.run(workers, shutdown).await;
    progress.finish_and_clear();
    summarize(&ending, stats.totals(), started, console.format);
    ending
}

fn summarize(ending: &Ending, totals: Totals, started: Instant, format: LogFormat) {
    let elapsed = started.elapsed();
    let (outcome, reason) = match (ending, format) {
        (Ending::Clean(reason), LogFormat::Plain) => {
            return tracing::info!("ended after {elapsed:.2?} ({totals}): {reason}");
        }
        (Ending::Failed(cause), LogFormat::Plain) => {
            return tracing::error!("failed after {elapsed:.2?} ({totals}): {cause}");
        }
        (Ending::Clean(reason), LogFormat::Json) => ("clean", reason),
        (Ending::Failed(cause), LogFormat::Json) => {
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
