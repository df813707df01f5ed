//! `weir run --watch`: rebuilds a child on each save, and swaps it into the running step.

use std::{
    env, future,
    path::{Path, PathBuf},
    pin::pin,
    time::{Duration, SystemTime},
};

use anyhow::anyhow;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;
use weir_author::Package;
use weir_connectors::Connectors;
use weir_manifest::{Document, Manifest};
use weir_runtime::find_manifests;

use super::author;
use crate::{
    args::StepArgs,
    exit::{Exit, UsageError},
    local::{MetricsRegistry, PlanFor, StepHandle, plan_all, run_all},
    output::Console,
};

/// Polling works on every file system, and however an editor saves.
const POLL: Duration = Duration::from_millis(200);

type Stamps = Vec<(PathBuf, Option<SystemTime>)>;

/// Ends only when `shutdown` is cancelled.
pub async fn watch(
    steps: &StepArgs,
    metrics: &MetricsRegistry,
    shutdown: &CancellationToken,
    console: &Console,
) -> anyhow::Result<Exit> {
    let manifests = steps.paths.iter().map(|path| {
        find_manifests(path).map_err(|error| anyhow!("cannot read `{}`: {error}", path.display()))
    });
    let manifests = manifests
        .collect::<Result<Vec<_>, _>>()
        .map_err(UsageError::from)?;
    let mut watcher = Watcher::new(manifests.concat(), console);
    if shutdown
        .run_until_cancelled(watcher.build())
        .await
        .is_none()
    {
        return Ok(Exit::Clean);
    }
    loop {
        let planned = plan_all(steps, PlanFor::Watch, console)
            .await?
            .unwrap_or_default();
        let mut handles: Vec<StepHandle> = planned.iter().map(|it| it.handle.clone()).collect();
        let stop = shutdown.child_token();
        let mut running = pin!(run_all(planned, metrics, &stop, console));
        let mut has_ended = false;
        let mut next_build = Box::pin(watcher.next_build());
        loop {
            let is_new_manifest = tokio::select! {
                exit = &mut running, if !has_ended => {
                    has_ended = true;
                    if shutdown.is_cancelled() {
                        return exit;
                    }
                    exit?;
                    tracing::info!("waiting for a change");
                    continue;
                }
                () = shutdown.cancelled(), if has_ended => return Ok(Exit::Clean),
                is_new_manifest = &mut next_build => is_new_manifest,
            };
            drop(next_build);
            // The step keeps running while the new child is compiled.
            let swapping = async {
                !has_ended && !is_new_manifest && swap(&mut handles, metrics, console).await
            };
            let outcome = async {
                if has_ended {
                    future::pending().await
                } else {
                    (&mut running).await
                }
            };
            tokio::select! {
                _ = outcome => has_ended = true,
                swapped = swapping => if swapped {
                    next_build = Box::pin(watcher.next_build());
                    continue;
                }
            }
            break;
        }
        stop.cancel();
        let exit = if has_ended {
            Exit::Clean
        } else {
            running.await?
        };
        if shutdown.is_cancelled() {
            return Ok(exit);
        }
        tracing::info!("starting again");
    }
}

/// Swaps in the new builds. Returns `false` if the steps must be restarted instead.
async fn swap(handles: &mut [StepHandle], metrics: &MetricsRegistry, console: &Console) -> bool {
    for handle in handles {
        match handle.reload().await {
            Ok(true) => metrics.update_children(handle),
            Ok(false) => return false,
            Err(problem) => console.warning(&format!("{problem}; the last build keeps running")),
        }
    }
    true
}

struct Watcher<'a> {
    manifests: Vec<PathBuf>,
    descriptors: Vec<PathBuf>,
    console: &'a Console,
    components: Vec<PathBuf>,
    /// The stamps of all watched files when the last build began.
    built: Stamps,
    /// The stamps of the manifests and descriptor sets when the steps were last planned.
    planned: Stamps,
}

impl<'a> Watcher<'a> {
    fn new(manifests: Vec<PathBuf>, console: &'a Console) -> Self {
        // A changed descriptor set needs a new plan, as a changed manifest does.
        let descriptors = manifests
            .iter()
            .flat_map(|it| files_named_by(it, |it| it.schema_paths().collect()));
        let descriptors: Vec<_> = descriptors.collect();
        Self {
            planned: manifests
                .iter()
                .chain(&descriptors)
                .map(|it| stamp(it))
                .collect(),
            descriptors,
            manifests,
            console,
            components: Vec::new(),
            built: Vec::new(),
        }
    }

    /// Stamps the manifests, the descriptor sets, and each component's sources. A component that
    /// has no project is stamped itself.
    fn stamps(&self) -> Stamps {
        let of_component = |component: &PathBuf| match Package::for_component(component) {
            Some(package) => (package
                .sources()
                .into_iter()
                .map(|(path, time)| (path, Some(time))))
            .collect(),
            None => vec![stamp(component)],
        };
        let manifests = self
            .manifests
            .iter()
            .chain(&self.descriptors)
            .map(|it| stamp(it));
        manifests
            .chain(self.components.iter().flat_map(of_component))
            .collect()
    }

    /// Rebuilds the changed projects. Returns whether every build succeeded.
    async fn build(&mut self) -> bool {
        self.components = self
            .manifests
            .iter()
            .flat_map(|it| {
                files_named_by(it, |it| it.children().map(|it| &*it.component).collect())
            })
            .collect();
        self.components.sort();
        self.components.dedup();
        let (stamps, mut all_ok) = (self.stamps(), true);
        for package in self
            .components
            .iter()
            .filter_map(|it| Package::for_component(it))
        {
            let is_new =
                |(path, time): (PathBuf, SystemTime)| !self.built.contains(&(path, Some(time)));
            let is_stale =
                !package.component().exists() || package.source_newer_than_build().is_some();
            let has_changed = !self.built.is_empty() && package.sources().into_iter().any(is_new);
            if (is_stale || has_changed)
                && let Err(error) = author::build(&package, self.console).await
            {
                self.console
                    .warning(&format!("{error:#}; waiting for a change"));
                all_ok = false;
            }
        }
        self.built = stamps;
        all_ok
    }

    /// Waits for a change that builds. Returns whether a manifest has changed.
    async fn next_build(&mut self) -> bool {
        let mut last = self.stamps();
        loop {
            sleep(POLL).await;
            let earlier = std::mem::replace(&mut last, self.stamps());
            // A save may touch several files, so wait until two polls agree.
            if last == earlier && last != self.built && self.build().await {
                let manifests = self.built[..self.planned.len()].to_vec();
                return std::mem::replace(&mut self.planned, manifests) != self.planned;
            }
        }
    }
}

fn stamp(path: &Path) -> (PathBuf, Option<SystemTime>) {
    (
        path.to_owned(),
        path.metadata().and_then(|it| it.modified()).ok(),
    )
}

/// The paths that `files` selects from a manifest. Ignores errors, because planning reports them.
fn files_named_by(manifest: &Path, files: fn(&Manifest) -> Vec<&Path>) -> Vec<PathBuf> {
    let Ok(mut document) = Document::read(manifest) else {
        return Vec::new();
    };
    let manifest = document.parse::<Connectors>(&|name| env::var(name).ok());
    let files = manifest.iter().flat_map(files);
    files.map(|it| document.folder().join(it)).collect()
}
