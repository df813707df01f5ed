//! The host's handle on one tenant: it sends requests to the tenant's process, and gives its
//! status.

use std::{
    collections::HashMap,
    hash::{DefaultHasher, Hash, Hasher},
    os::unix::fs::MetadataExt,
    path::PathBuf,
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

use rustix::process::{Pid, Signal, kill_process};
use tokio::{
    sync::{Semaphore, mpsc, oneshot},
    time::timeout,
};
use tokio_util::sync::CancellationToken;
use weir_core::lock;
use weir_manifest::Size;
use weir_pipeline::Stall;

use super::status_cache::StatusCache;
use crate::{
    error::ApiError,
    process::ProcessUsage,
    protocol::{Reply, TenantConfig, TenantRequest, json_line},
    status::{StepStatus, TenantState, TenantStatus},
};

pub(super) const UPLOADS_FOLDER: &str = "uploads";

/// Allowed on top of the tenant's `memory`, for the process itself, its connections and its client
/// libraries' buffers.
const MEMORY_ALLOWANCE: Size = Size::mebibytes(128);

/// A process that has not responded for this long is shown as stalled.
pub(super) const TENANT_SILENT_AFTER: Duration = Duration::from_secs(10);

pub(super) const MAX_REQUESTS: usize = 32;
const MAX_UPLOADS: usize = 4;

/// If a tenant takes longer than this to report, its last known status is used.
const REPORT_TIMEOUT: Duration = Duration::from_secs(1);

/// Lasts across restarts of the tenant's process, which `supervision.rs` starts.
pub(crate) struct TenantHandle {
    pub config: TenantConfig,
    pub request_permits: Arc<Semaphore>,
    pub upload_permits: Arc<Semaphore>,
    cache: Arc<Mutex<StatusCache>>,
    /// `None` while no process is running.
    pub(super) connection: Mutex<Option<Connection>>,
    /// The files to poll, and a hash of their metadata at the last rescan.
    pub(super) watched: Mutex<(Vec<PathBuf>, u64)>,
    pub(super) stop: CancellationToken,
}

/// The connection to a running process.
pub(super) struct Connection {
    pub process: Pid,
    pub has_responded: bool,
    /// How long the process has gone without responding.
    pub silence: Duration,
    pub requests: mpsc::Sender<Vec<u8>>,
    /// The requests that await a reply, by id.
    pub pending: HashMap<u64, oneshot::Sender<Reply>>,
    pub last_id: u64,
    pub usage: ProcessUsage,
    pub over_memory: CancellationToken,
}

impl TenantHandle {
    /// Keeps the log and the last status of the tenant that it replaces.
    pub fn new(
        config: TenantConfig,
        replaced: Option<&Self>,
        stop: CancellationToken,
    ) -> Arc<Self> {
        let cache = || Arc::new(Mutex::new(StatusCache::new(config.name.clone())));
        Arc::new(Self {
            cache: replaced.map_or_else(cache, |it| it.cache.clone()),
            config,
            request_permits: Arc::new(Semaphore::new(MAX_REQUESTS)),
            upload_permits: Arc::new(Semaphore::new(MAX_UPLOADS)),
            connection: Mutex::default(),
            watched: Mutex::default(),
            stop,
        })
    }

    pub fn cache(&self) -> MutexGuard<'_, StatusCache> {
        lock(&self.cache)
    }

    pub fn uploads_folder(&self) -> PathBuf {
        self.config.state.join(UPLOADS_FOLDER)
    }

    pub(super) fn has_reported(&self) -> bool {
        self.cache().has_reported
    }

    pub(super) fn stop(&self) {
        self.stop.cancel();
    }

    pub async fn call(&self, request: TenantRequest) -> Reply {
        let not_running = || {
            let cause =
                (self.cache().failure.clone()).unwrap_or("it is starting or stopping".to_owned());
            ApiError::unavailable(format!(
                "tenant `{}` is not running: {cause}",
                self.config.name
            ))
        };
        self.send(request)
            .ok_or_else(not_running)?
            .await
            .map_err(|_| not_running())?
    }

    pub(super) fn rescan(&self, force: bool) {
        self.send(TenantRequest::Rescan { force });
    }

    pub fn send(&self, request: TenantRequest) -> Option<oneshot::Receiver<Reply>> {
        let mut connection = lock(&self.connection);
        let connection = connection.as_mut()?;
        connection.last_id += 1;
        connection
            .requests
            .try_send(json_line(&(connection.last_id, request)))
            .ok()?;
        let (sender, reply) = oneshot::channel();
        connection.pending.retain(|_, it| !it.is_closed());
        connection.pending.insert(connection.last_id, sender);
        Some(reply)
    }

    /// The tenant's file sinks then reopen their files.
    pub(super) fn forward_hangup(&self) {
        // Until the process has responded, it has no handler for the signal and no file to reopen.
        if let Some(connection) = lock(&self.connection)
            .as_ref()
            .filter(|it| it.has_responded)
        {
            kill_process(connection.process, Signal::HUP).ok();
        }
    }

    pub(super) fn has_stall(&self) -> bool {
        self.process_state().0 == TenantState::Stalled || self.cache().has_stall()
    }

    /// The tenant's state, ignoring its disk usage, and how long the process has been silent.
    fn process_state(&self) -> (TenantState, Duration) {
        let connection = (lock(&self.connection).as_ref()).map(|it| (it.has_responded, it.silence));
        let has_failed = self.cache().failure.is_some();
        let state = match connection {
            None if has_failed => TenantState::Down,
            None => TenantState::Stopped,
            Some(_) if self.stop.is_cancelled() => TenantState::Stopping,
            Some((_, silence)) if silence >= TENANT_SILENT_AFTER => TenantState::Stalled,
            Some((false, _)) if has_failed => TenantState::Down,
            Some((false, _)) => TenantState::Starting,
            Some((true, _)) => TenantState::Up,
        };
        (state, connection.unwrap_or_default().1)
    }

    pub async fn fetch_status(&self) -> (TenantStatus, Vec<StepStatus>) {
        if !self.stop.is_cancelled() && self.process_state().0 != TenantState::Stalled {
            timeout(REPORT_TIMEOUT, self.call(TenantRequest::Report))
                .await
                .ok();
        }
        let usage = lock(&self.connection)
            .as_ref()
            .map(|it| (it.usage.cpu_seconds(), it.usage.memory_bytes()));
        let (state, silence) = self.process_state();
        let (cache, config) = (self.cache(), &self.config);
        let mut steps = cache.steps();
        let (state, reason) = match state {
            TenantState::Stalled => {
                let stall = Stall {
                    on: "the tenant's process".to_owned(),
                    lasted: silence,
                };
                for step in steps.iter_mut().filter(|it| it.state.is_active()) {
                    step.set_stalled(&stall);
                    step.rate = 0.0;
                }
                let reason = format!("its process has not answered for {silence:?}");
                (state, Some(reason))
            }
            TenantState::Down => (state, cache.failure.clone()),
            TenantState::Up if cache.disk_excess.is_some() => {
                (TenantState::DiskFull, cache.disk_excess.clone())
            }
            _ => (state, None),
        };
        let tenant = TenantStatus {
            up: usage.is_some() && !matches!(state, TenantState::Stalled | TenantState::Down),
            state,
            reason,
            cpu_share: config.cpu_share,
            cpu_seconds: usage.unwrap_or_default().0,
            memory_bytes: usage.unwrap_or_default().1 as u64,
            memory_limit_bytes: config.memory as u64,
            disk_limit_bytes: config.disk as u64,
            steps: steps
                .iter()
                .filter(|it| it.state.counts_towards_limit())
                .count() as u64,
            steps_limit: config.steps as u64,
            ..cache.tenant.clone()
        };
        (tenant, steps)
    }

    pub(super) fn check_memory(&self) {
        if let Some(connection) = &*lock(&self.connection)
            && connection.usage.memory_bytes() > self.config.memory + MEMORY_ALLOWANCE.0
        {
            connection.over_memory.cancel();
        }
    }

    /// Requests a rescan if a watched file has changed. Blocks.
    pub(super) fn check_files(&self) {
        let (files, earlier) = lock(&self.watched).clone();
        let mut hasher = DefaultHasher::new();
        for path in files.iter().chain([&self.config.dir]) {
            let stamp = path
                .metadata()
                .map(|it| (it.modified().ok(), it.len(), it.ino()));
            stamp.ok().hash(&mut hasher);
        }
        if hasher.finish() != earlier && self.send(TenantRequest::Rescan { force: false }).is_some()
        {
            lock(&self.watched).1 = hasher.finish();
        }
    }
}
