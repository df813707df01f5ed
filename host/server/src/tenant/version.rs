//! One version of a step: its manifest and its compiled components.

use std::{sync::Arc, time::Duration};

use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;
use weir_connectors::{BuildContext, release_source, writes_files};
use weir_core::Checkpoint;
use weir_manifest::{Document, Key, Manifest, Problem, Target};
use weir_runtime::{ChildSet, Components, PlannedStep, StartedChild, Wiring};
use weir_sandbox::{CompiledComponent, OfflineRun};

use super::{context::TenantContext, version_error::VersionError};

/// Limits a check, which the tenant's other changes wait for. The tenant chooses a child's own
/// `timeout`, so that is no limit.
const CHECK_TIMEOUT: Duration = Duration::from_secs(60);

/// Keys of a child that can change while its step stays connected.
const SWAPPED_IN_PLACE: [&str; 7] = [
    "allow",
    "instance",
    "log_rate",
    "max_http",
    "memory",
    "parameters",
    "timeout",
];

pub(super) struct Version {
    pub document: Document,
    pub manifest: Manifest,
    pub compiled: Vec<Arc<CompiledComponent>>,
}

impl Version {
    pub fn is_same(&self, other: &Self) -> bool {
        let digests = |it: &Self| {
            it.compiled
                .iter()
                .map(|it| it.digest.clone())
                .collect::<Vec<_>>()
        };
        self.document.text() == other.document.text()
            && digests(self) == digests(other)
            && self.schemas() == other.schemas()
    }

    fn schemas(&self) -> Vec<&[u8]> {
        let files = self.manifest.schema_files().into_iter();
        files.map(|(_, it)| it.content()).collect()
    }

    /// Whether the versions differ only in their components and in the keys of `SWAPPED_IN_PLACE`.
    pub fn can_swap_in_place(&self, other: &Self) -> bool {
        self.schemas() == other.schemas()
            && self
                .fixed_keys()
                .is_some_and(|fixed_keys| Some(fixed_keys) == other.fixed_keys())
    }

    /// The manifest without the keys of `SWAPPED_IN_PLACE`.
    fn fixed_keys(&self) -> Option<toml::Table> {
        let mut fixed_keys: toml::Table = self.document.text().parse().ok()?;
        let strip =
            |child: &mut toml::Table| child.retain(|key, _| !SWAPPED_IN_PLACE.contains(&key));
        if let Some(child) = fixed_keys.get_mut("child") {
            strip(child.as_table_mut()?);
        }
        let tables = fixed_keys.get_mut("downstream")?.as_array_mut()?.iter_mut();
        for (table, to) in tables.zip(&self.manifest.downstream) {
            if let Target::Child(_) = to.target {
                strip(table.as_table_mut()?);
            }
        }
        Some(fixed_keys)
    }

    pub fn writes_files(&self) -> bool {
        let mut folders = self.manifest.children().flat_map(|it| &it.allow.dirs);
        self.manifest.has_state()
            || self.manifest.replay.is_some()
            || writes_files(&self.manifest)
            || folders.any(|it| it.write)
    }

    /// Consumes nothing, and connects only to ask a database for its columns.
    pub async fn plan(
        self: &Arc<Self>,
        tenant: &Arc<TenantContext>,
    ) -> Result<PlannedStep, VersionError> {
        let (version, shared) = (self.clone(), tenant.clone());
        let planning = async move {
            let name = version.document.step_name();
            let checkpoint = Checkpoint::new(&shared.config.state, &name);
            let wiring = version.wiring(&name, &shared);
            wiring.with_checkpoint(Some(checkpoint)).plan().await
        };
        self.run_check(tenant, planning).await
    }

    /// See [`Wiring::start_replacements`].
    pub async fn start_replacements(
        self: &Arc<Self>,
        tenant: &Arc<TenantContext>,
        current: ChildSet,
    ) -> Result<Option<Vec<StartedChild>>, VersionError> {
        let (version, shared) = (self.clone(), tenant.clone());
        let starting = async move {
            let name = version.document.step_name();
            let wiring = version.wiring(&name, &shared);
            wiring.start_replacements(&current).await
        };
        self.run_check(tenant, starting).await
    }

    /// Starts this version's children, to run `offline` beside `live`.
    pub async fn start_shadows(
        self: &Arc<Self>,
        tenant: &Arc<TenantContext>,
        live: ChildSet,
        offline: Arc<OfflineRun>,
    ) -> Result<Vec<StartedChild>, VersionError> {
        let (version, shared) = (self.clone(), tenant.clone());
        let starting = async move {
            let name = version.document.step_name();
            let mut wiring = version.wiring(&name, &shared);
            wiring.offline = Some(offline);
            wiring.start_shadows(&live).await
        };
        self.run_check(tenant, starting).await
    }

    /// For a step that is being removed. See [`release_source`].
    pub async fn release_source(&self, tenant: &TenantContext, checkpoint: &Checkpoint) {
        let name = self.document.step_name();
        match release_source(self.context(&name, tenant), Some(checkpoint)).await {
            Ok(Some(dropped)) => tracing::info!("dropped {dropped}"),
            Ok(None) => {}
            Err(cause) => tracing::error!("{cause}"),
        }
    }

    fn wiring<'a>(&'a self, name: &'a str, tenant: &'a TenantContext) -> Wiring<'a> {
        Wiring::new(
            self.context(name, tenant),
            Components::Precompiled(&self.compiled),
        )
    }

    fn context<'a>(&'a self, name: &'a str, tenant: &'a TenantContext) -> BuildContext<'a> {
        BuildContext {
            tenant: Some(&tenant.config.name),
            connect: Some(&tenant.config.connect),
            listen: Some(&tenant.config.listen),
            ..BuildContext::new(name, &tenant.folder, &self.manifest)
        }
    }

    /// Runs `work` on the worker threads, because it calls the children's `init`.
    async fn run_check<T: Send + 'static>(
        &self,
        tenant: &TenantContext,
        work: impl Future<Output = Result<T, Problem>> + Send + 'static,
    ) -> Result<T, VersionError> {
        let task = AbortOnDropHandle::new(tenant.workers.spawn(work.in_current_span()));
        let problem = match timeout(CHECK_TIMEOUT, task).await {
            Ok(Ok(Ok(checked))) => return Ok(checked),
            Ok(Ok(Err(problem))) => problem,
            Ok(Err(panic)) => Key::default().problem(panic.to_string()),
            Err(_) => Key::new("child")
                .problem(format!("the step did not start within {CHECK_TIMEOUT:?}")),
        };
        Err(VersionError::new(&self.document, &problem))
    }
}
