//! Sets up a tenant's process, and serves the host's requests.

use std::{
    fs::{self, File},
    io,
    sync::Arc,
    thread,
    time::Duration,
};

use anyhow::Context;
use serde::Serialize;
use serde_json::value::to_raw_value;
use tokio::{
    runtime::Builder,
    signal::unix::{SignalKind, signal},
    sync::{Notify, mpsc},
    time::sleep,
};
use tokio_util::sync::CancellationToken;
use weir_core::{Folder, THREAD_KEEP_ALIVE};
use weir_pipeline::{LookupBudget, MemoryBudget};
use weir_sandbox::Sandbox;

use super::{
    compiler::Compiler,
    confinement::{self, Confinement},
    context::TenantContext,
    disk::DiskUsage,
    events::send_event,
    log::TenantLog,
    shadow,
    step_set::StepSet,
    step_store::StepStore,
    tap,
};
use crate::{
    error::ApiError,
    process,
    protocol::{Reply, TenantConfig, TenantEvent, TenantRequest},
};

/// The limit on live instances; further batches wait. Each slot costs memory, even when idle.
const MAX_INSTANCES: u32 = 128;

const REPORT_INTERVAL: Duration = Duration::from_secs(1);

/// The entry point of a tenant's process. Runs until standard input ends.
pub fn run_tenant() -> anyhow::Result<()> {
    process::init_helper(c"weir-tenant");
    let mut line = String::new();
    io::stdin().read_line(&mut line)?;
    let config: TenantConfig =
        serde_json::from_str(&line).context("this command is for `weir serve` alone")?;
    let changed = Arc::new(Notify::new());
    let log = TenantLog::install(config.log_rate, changed.clone());
    if let Err(error) = serve(config, log, changed) {
        send_event(&TenantEvent::Failed(format!("{error:#}")));
        std::process::exit(1);
    }
    Ok(())
}

fn serve(config: TenantConfig, log: Arc<TenantLog>, changed: Arc<Notify>) -> anyhow::Result<()> {
    // An earlier process of this tenant may still be finishing its work.
    let _state_lock = File::create(config.state.join("lock"))
        .and_then(|file| file.lock().map(|()| file))
        .context("`lock` in the tenant's state cannot be used")?;
    let scratch = std::env::temp_dir();
    fs::remove_dir_all(&scratch).ok();
    fs::create_dir_all(&scratch).context("`tmp` in the tenant's state cannot be made")?;

    let cores = thread::available_parallelism().map_or(1, usize::from);
    let confinement = Confinement::enter(&config)?;
    send_event(&TenantEvent::Confined(confinement.landlock));
    let runtime = Builder::new_multi_thread()
        .worker_threads(cores.div_ceil(4))
        .thread_name("weir-io")
        .thread_keep_alive(THREAD_KEEP_ALIVE)
        .enable_all()
        .build()?;
    let workers = Builder::new_multi_thread()
        .worker_threads(cores)
        .thread_name("weir-worker")
        .on_thread_start(confinement::lower_priority)
        .enable_all()
        .build()?;
    let sandbox = Sandbox::with_limits(MAX_INSTANCES, cores as u32, config.memory_for_instances())?;
    let tenant = TenantContext {
        folder: Folder::confined(&config.dir).context("the tenant's folder cannot be opened")?,
        compiler: Compiler::new(sandbox, &config)
            .context("`compiled` in the tenant's state cannot be made")?,
        disk: DiskUsage::new(&config),
        desired: StepStore::load(&config.state, "steps.json")?,
        halts: StepStore::load(&config.state, "halts.json")?,
        workers: workers.handle().clone(),
        message_budget: Arc::new(MemoryBudget::new(config.memory_for_messages())),
        lookup_budget: Arc::new(LookupBudget::new(config.memory_for_lookups())),
        stateful_runs: Arc::default(),
        config,
        log,
        changed,
        closing: CancellationToken::new(),
    };
    let result = runtime.block_on(serve_requests(Arc::new(StepSet::new(tenant)), &confinement));
    // Do not wait for the threads, because a child may be sleeping.
    workers.shutdown_background();
    runtime.shutdown_background();
    result
}

async fn serve_requests(steps: Arc<StepSet>, confinement: &Confinement) -> anyhow::Result<()> {
    let mut terminate = signal(SignalKind::terminate())?;
    // SIGHUP asks file sinks to reopen their files, and must not end the process.
    let _hangup = signal(SignalKind::hangup())?;
    let (sender, mut requests) = mpsc::channel(1);
    thread::spawn(move || {
        (io::stdin().lines().map_while(Result::ok)).try_for_each(|it| sender.blocking_send(it))
    });
    tokio::spawn(report_changes(steps.clone()));
    loop {
        let line = tokio::select! {
            line = requests.recv() => line,
            _ = terminate.recv() => None,
        };
        let Some(line) = line else { break };
        let ((id, request), steps) = (serde_json::from_str(&line)?, steps.clone());
        if let TenantRequest::Ping = request
            && let Some(file) = confinement.replaced_file()
        {
            tracing::info!("`{file}` was replaced, and the tenant needs a new process to read it");
            break;
        }
        tokio::spawn(
            async move { send_event(&TenantEvent::Reply(id, handle(request, &steps).await)) },
        );
    }
    steps.close().await;
    steps.report();
    Ok(())
}

async fn handle(request: TenantRequest, steps: &StepSet) -> Reply {
    fn reply(value: impl Serialize) -> Reply {
        to_raw_value(&value).map_err(|error| ApiError::unavailable(error.to_string()))
    }
    match request {
        TenantRequest::Ping => {
            steps.report_stalls();
            return reply(());
        }
        TenantRequest::Report => steps.refresh_measurements().await,
        TenantRequest::Rescan { force } => steps.rescan(force).await,
        TenantRequest::Act { step, action } => steps.act(&step, action).await?,
        TenantRequest::Deploy(upload) => steps.deploy(&upload).await?,
        TenantRequest::Shadow {
            upload,
            duration,
            batches,
        } => {
            return reply(shadow::run(steps, &upload, duration, batches).await?);
        }
        TenantRequest::Tap { step, tap } => {
            return reply(tap::run(&*steps.find(&step)?, &tap).await?);
        }
        TenantRequest::State { step, request } => {
            return reply(steps.find(&step)?.serve_state(request).await?);
        }
    }
    steps.report();
    reply(())
}

/// An idle tenant sends no report.
async fn report_changes(steps: Arc<StepSet>) {
    loop {
        steps.tenant.changed.notified().await;
        // Keep measuring the disk while a step writes, since one batch can write without limit.
        while {
            steps.report();
            steps.send_samples();
            sleep(REPORT_INTERVAL).await;
            steps.is_writing()
        } {
            steps.tenant.disk.refresh().await;
        }
        steps.tenant.disk.refresh().await;
    }
}
