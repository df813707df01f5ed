//! All of a tenant's steps: lookup, reports, and the operator's actions on them.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::SystemTime,
};

use futures::future::join_all;
use tracing::Instrument;
use weir_core::{Checkpoint, MetadataExt, lock};
use weir_manifest::{Document, suggest};

use super::{
    context::TenantContext,
    events::send_event,
    parsed_version::{ParsedVersion, is_same_path},
    step_supervisor::StepSupervisor,
    version::Version,
    version_error::VersionError,
};
use crate::{
    error::ApiError,
    protocol::{StepAction, TenantEvent, TenantReport},
    status::StepState,
};

/// How many manifests beyond the tenant's `steps` are still listed, as cancelled or invalid.
pub(super) const SPARE_MANIFESTS: usize = 100;

/// Files, each with its modification time, length and inode.
pub(super) type FileStamps = Vec<(PathBuf, Option<(SystemTime, u64, u64)>)>;

pub(super) struct StepSet {
    pub tenant: Arc<TenantContext>,
    /// Keyed by manifest, with the stamps of the step's files when they were last read.
    pub supervisors: Mutex<BTreeMap<PathBuf, (Arc<StepSupervisor>, FileStamps)>>,
    /// Allows one rescan or deployment at a time.
    pub changing: tokio::sync::Mutex<()>,
    /// The last report had a stalled step.
    reported_stall: AtomicBool,
}

impl StepSet {
    pub fn new(tenant: TenantContext) -> Self {
        Self {
            tenant: Arc::new(tenant),
            supervisors: Mutex::default(),
            changing: Default::default(),
            reported_stall: AtomicBool::new(false),
        }
    }

    pub fn all(&self) -> Vec<Arc<StepSupervisor>> {
        lock(&self.supervisors)
            .values()
            .map(|(it, _)| it.clone())
            .collect()
    }

    pub fn find(&self, name: &str) -> Result<Arc<StepSupervisor>, ApiError> {
        let all = self.all();
        all.iter()
            .find(|it| it.name == name)
            .cloned()
            .ok_or_else(|| {
                let fix = suggest(name, all.iter().map(|it| &it.name));
                ApiError::not_found(format!("there is no step `{name}`; {fix}"))
            })
    }

    pub fn find_by_file(&self, file: &Path) -> Option<Arc<StepSupervisor>> {
        lock(&self.supervisors).get(file).map(|(it, _)| it.clone())
    }

    /// The name of a step that uses `component`, other than the step whose manifest is `file`.
    pub fn other_step_using(&self, component: &Path, file: &Path) -> Option<String> {
        let uses_it = |stamps: &FileStamps| stamps.iter().any(|it| is_same_path(&it.0, component));
        let supervisors = lock(&self.supervisors);
        let mut others = supervisors.values().filter(|(it, _)| it.file != file);
        others.find(|it| uses_it(&it.1)).map(|it| it.0.name.clone())
    }

    /// Take the `stamps` before reading the files, so that no change is missed.
    pub fn register(&self, supervisor: &Arc<StepSupervisor>, stamps: FileStamps) {
        lock(&self.supervisors).insert(supervisor.file.clone(), (supervisor.clone(), stamps));
    }

    pub fn stamps<'a>(&self, files: impl IntoIterator<Item = &'a Path>) -> FileStamps {
        let stamp = |path| {
            let metadata = self.tenant.folder.metadata(path).ok()?;
            Some((
                metadata.modified().ok()?.into_std(),
                metadata.len(),
                metadata.ino(),
            ))
        };
        files
            .into_iter()
            .map(|it| (it.to_owned(), stamp(it)))
            .collect()
    }

    /// Checks that there is room for the step of `supervisor`, or for a new step if that is `None`.
    pub fn check_step_limit(
        &self,
        supervisor: Option<&Arc<StepSupervisor>>,
    ) -> Result<(), VersionError> {
        let (all, limit) = (self.all(), self.tenant.config.steps);
        let others = all
            .iter()
            .filter(|it| supervisor.is_none_or(|own| own.file != it.file));
        // A paused step with a problem does not count, since it may itself be waiting for room.
        let counted = others.filter(|it| {
            it.state().counts_towards_limit()
                && (it.state() != StepState::Paused || !it.has_problem())
        });
        let has_room = counted.count() < limit
            && (supervisor.is_some() || all.len() < limit + SPARE_MANIFESTS);
        match has_room || supervisor.is_some_and(|it| it.version().is_some()) {
            true => Ok(()),
            false => Err(VersionError::plain(format!(
                "the tenant may have {limit} steps; cancel or remove one, or have the operator raise its `steps`"
            ))),
        }
    }

    pub fn report(&self) {
        let steps: Vec<_> = self.all().iter().map(|it| it.status()).collect();
        let has_stall = steps.iter().any(|it| it.state == StepState::Stalled);
        self.reported_stall.store(has_stall, Relaxed);
        send_event(&TenantEvent::Report(TenantReport {
            steps,
            disk_excess: self.tenant.disk.check().err(),
            disk_bytes: self.tenant.disk.used(),
            log_lines_dropped: self.tenant.log.dropped(),
        }));
    }

    /// Other reports are prompted by moving messages, but a stall can begin and end without any.
    pub fn report_stalls(&self) {
        let has_stall = || self.all().iter().any(|it| it.stats.stall().is_some());
        if self.reported_stall.load(Relaxed) || has_stall() {
            self.report();
        }
    }

    pub fn send_samples(&self) {
        let sample =
            |it: &Arc<StepSupervisor>| Some((it.name.clone(), it.stats.take_sample()?.into()));
        send_event(&TenantEvent::Samples(
            self.all().iter().filter_map(sample).collect(),
        ));
    }

    /// Updates the figures that are measured only on request.
    pub async fn refresh_measurements(&self) {
        let all = self.all();
        tokio::join!(
            self.tenant.disk.refresh(),
            join_all(all.iter().map(|it| it.refresh_lag()))
        );
    }

    pub fn is_writing(&self) -> bool {
        let writes =
            |supervisor: &StepSupervisor| supervisor.version().is_some_and(|it| it.writes_files());
        self.all()
            .iter()
            .any(|it| it.stats.snapshot().held_messages > 0 && writes(it))
    }

    pub async fn act(&self, name: &str, action: StepAction) -> Result<(), ApiError> {
        let supervisor = self.find(name)?;
        let (desired, verb) = match action {
            StepAction::Pause if supervisor.state() == StepState::Cancelled => {
                return Err(ApiError::conflict(format!(
                    "step `{name}` is cancelled; resume it first"
                )));
            }
            StepAction::Pause => (Some(StepState::Paused), "paused"),
            StepAction::Cancel => (Some(StepState::Cancelled), "cancelled"),
            StepAction::Resume => (
                self.check_step_limit(Some(&supervisor)).map(|()| None)?,
                "resumed",
            ),
            StepAction::Remove => return self.remove(&supervisor).await,
        };
        // A change may have been waiting for the step to be paused.
        if desired.is_none() && supervisor.has_problem() {
            self.rescan(supervisor.last_check_was_costly()).await;
        }
        self.tenant.desired.set(name, desired)?;
        if desired.is_none() {
            self.tenant.halts.set(name, None)?;
        }
        supervisor.apply_desired_state().await;
        supervisor.span.in_scope(|| tracing::info!("{verb}"));
        // A resumed step may need loading, and a cancelled one may have made room for another.
        if supervisor.version().is_none() && !matches!(action, StepAction::Pause) {
            self.rescan(false).await;
        }
        Ok(())
    }

    async fn remove(&self, supervisor: &StepSupervisor) -> Result<(), ApiError> {
        let changing = self.changing.lock().await;
        let version = supervisor
            .version()
            .or_else(|| self.parse(&supervisor.file));
        let removed = self
            .tenant
            .folder
            .dir(Path::new(""))
            .and_then(|it| it.remove_file(&supervisor.file));
        removed.map_err(|error| {
            ApiError::conflict(format!(
                "`{}` cannot be removed: {error}",
                supervisor.file.display()
            ))
        })?;
        self.unregister(supervisor).await;
        let checkpoint = Checkpoint::new(&self.tenant.config.state, &supervisor.name);
        // Without a checkpoint, whatever the server has may belong to another host's step.
        if let Some(version) = version.filter(|_| checkpoint.path().exists()) {
            let releasing = version.release_source(&self.tenant, &checkpoint);
            releasing.instrument(supervisor.span.clone()).await;
        }
        checkpoint.remove();
        supervisor.state_access.remove().await;
        self.tenant.desired.set(&supervisor.name, None)?;
        self.tenant.halts.set(&supervisor.name, None)?;
        drop(changing);
        self.rescan(false).await;
        Ok(())
    }

    /// The manifest of a step that is not loaded, without its components.
    fn parse(&self, file: &Path) -> Option<Arc<Version>> {
        let content = self.tenant.folder.open_file(file).ok()?;
        let mut document = Document::read_from(content, file).ok()?;
        let manifest = ParsedVersion::parse(&mut document, &self.tenant)
            .ok()?
            .manifest;
        Some(Arc::new(Version {
            document,
            manifest,
            compiled: Vec::new(),
        }))
    }

    /// Keeps the step's desired state, checkpoint and store, because its manifest may soon be back.
    pub async fn unregister(&self, supervisor: &StepSupervisor) {
        supervisor.retire().await;
        supervisor.span.in_scope(|| tracing::info!("removed"));
        lock(&self.supervisors).remove(&supervisor.file);
        self.tenant.log.forget(&supervisor.name);
    }

    pub async fn close(&self) {
        // Every step begins to stop now, even while a change holds the lock.
        self.tenant.closing.cancel();
        let _changing = self.changing.lock().await;
        join_all(self.all().iter().map(|it| it.close())).await;
    }

    pub async fn unless_closing<T>(&self, work: impl Future<Output = T>) -> Result<T, ApiError> {
        let closing = || ApiError::unavailable("the tenant is being stopped".to_owned());
        self.tenant
            .closing
            .run_until_cancelled(work)
            .await
            .ok_or_else(closing)
    }
}
