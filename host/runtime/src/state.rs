//! Finds a step's state, in its store or in its source's changelog, for `weir state`.
//!
//! A step is planned only if its store does not settle the matter. So state can be read and reset
//! while the step's source is gone or its child is broken.

use std::{collections::BTreeMap, io::BufRead, path::PathBuf, sync::Arc};

use tokio::task::spawn_blocking;
use weir_core::{ChangelogAccess, Checkpoint, Child, OpenChangelog};
use weir_pipeline::{StateHome, StatePlan};
use weir_state::{
    DiskStore, StateMemory,
    admin::{AdminError, CommittedState, Lines, Replaced, Replacement, StateQuery, StateShape},
};

use crate::wiring::PlannedStep;

pub struct StateFinder<Plan> {
    /// It has the folder of the step's store, and neither need exist. `None` without `--state`.
    pub checkpoint: Option<Checkpoint>,
    /// The manifest has `delivery = "exactly-once"`, so a reset needs the step's plan.
    pub is_exactly_once: bool,
    /// The store, if this process has it open.
    pub store: Option<Arc<DiskStore>>,
    pub plan: Plan,
}

impl<Plan: Future<Output = Result<PlannedStep, AdminError>>> StateFinder<Plan> {
    pub async fn read(self, query: StateQuery) -> Result<Lines, AdminError> {
        let store_path = self.store_path();
        let state = match stored(store_path.clone(), self.store).await {
            Ok(Some(state)) => state,
            stored => {
                let mut planned = self.plan.await?;
                shape(&planned)?;
                match open(&mut planned, &store_path, ChangelogAccess::Read).await? {
                    Opened::Changelog(open) => CommittedState::of_changelog(&open).await?,
                    Opened::Store(..) => stored?.unwrap_or_else(CommittedState::empty),
                }
            }
        };
        unblocked(move || state.read(&query)).await
    }

    /// The step must not be running.
    pub async fn import(self, file: Box<dyn BufRead + Send>) -> Result<Replaced, AdminError> {
        let store_path = self.store_path();
        let mut planned = self.plan.await?;
        let replacement = Replacement::Import(file, shape(&planned)?);
        let opened = open(&mut planned, &store_path, ChangelogAccess::Write).await?;
        replace(replacement, opened, self.checkpoint, self.is_exactly_once).await
    }

    /// The step must not be running.
    pub async fn reset(self) -> Result<Replaced, AdminError> {
        let store_path = self.store_path();
        let opened = match (stored(store_path.clone(), None).await, &store_path) {
            (Ok(Some(_)), Some(path)) if !self.is_exactly_once => Opened::Store(path.clone(), None),
            _ => {
                let mut planned = self.plan.await?;
                if !store_path.as_ref().is_some_and(|it| it.exists()) {
                    shape(&planned)?;
                }
                open(&mut planned, &store_path, ChangelogAccess::Reset).await?
            }
        };
        replace(
            Replacement::Reset,
            opened,
            self.checkpoint,
            self.is_exactly_once,
        )
        .await
    }

    fn store_path(&self) -> Option<PathBuf> {
        self.checkpoint.as_ref().map(Checkpoint::store_path)
    }
}

/// The home of a step's state.
enum Opened {
    Changelog(OpenChangelog),
    /// With the source's changelog, if that only divides the shards and is to be told of a change.
    Store(PathBuf, Option<OpenChangelog>),
}

/// The state, if the store is its home.
async fn stored(
    path: Option<PathBuf>,
    open: Option<Arc<DiskStore>>,
) -> Result<Option<CommittedState>, AdminError> {
    unblocked(move || {
        let store = match (open, path.filter(|it| it.exists())) {
            (Some(store), _) => store,
            (None, Some(path)) => Arc::new(DiskStore::open(&path, StateMemory::ADMIN)?),
            (None, None) => return Ok(None),
        };
        Ok(CommittedState::of_store(store.snapshot())?)
    })
    .await
}

fn shape(PlannedStep { step, children }: &PlannedStep) -> Result<StateShape, AdminError> {
    let none = || "the step has neither `state` nor `[dedupe]`".to_owned();
    let plan = (step.state_plan()).ok_or_else(|| AdminError::Invalid(none()))?;
    let mut defaults = BTreeMap::new();
    for started in children.iter() {
        // The state of the step's own child is stored under the empty name.
        let name = if started.is_own() { "" } else { &started.name };
        let state = started.child.keyed().map(|it| it.state());
        defaults.extend(state.map(|it| (name.to_owned(), it.defaults.clone())));
    }
    let metadata = plan.metadata.clone();
    Ok(StateShape { metadata, defaults })
}

async fn open(
    PlannedStep { step, .. }: &mut PlannedStep,
    store_path: &Option<PathBuf>,
    access: ChangelogAccess,
) -> Result<Opened, AdminError> {
    let is_cache =
        |it: &StatePlan| matches!(it.home, StateHome::Changelog(_) | StateHome::Database(_));
    let is_cache = step.state_plan().is_some_and(is_cache);
    let mut changelog = None;
    if step.state_plan().is_some() && (is_cache || access != ChangelogAccess::Read) {
        changelog = step.open_changelog(access).await?;
    }
    match (changelog, store_path) {
        (Some(changelog), _) if is_cache => Ok(Opened::Changelog(changelog)),
        (changelog, Some(path)) => {
            // A mistyped `--state` would otherwise pass for empty state.
            if !path.exists() {
                tracing::info!("there was no store at `{}`", path.display());
            }
            Ok(Opened::Store(path.clone(), changelog))
        }
        (_, None) => Err(AdminError::Invalid(
            "the step keeps its state only in the folder of `--state`; pass that".to_owned(),
        )),
    }
}

async fn replace(
    replacement: Replacement,
    opened: Opened,
    checkpoint: Option<Checkpoint>,
    is_exactly_once: bool,
) -> Result<Replaced, AdminError> {
    // An exactly-once step still has the position that its checkpoint copies.
    let mut has_position = is_exactly_once;
    let replaced = match opened {
        Opened::Store(path, of_source) => {
            let shards = of_source.as_ref().map_or(vec![0], |it| it.shards.clone());
            let shards = is_exactly_once.then_some(shards);
            let replacing = move || replacement.apply_to_store(&path, shards.as_deref());
            let replaced = unblocked(replacing).await?;
            if let Some(open) = of_source {
                open.changelog.commit(Arc::default()).await?;
            }
            replaced
        }
        Opened::Changelog(changelog) => {
            let replaced = replacement.apply_to_changelog(changelog).await?;
            // The local copy may be damaged, or be the state of a former source.
            let cache = checkpoint.as_ref().map(Checkpoint::store_path);
            if let Some(path) = cache.filter(|it| it.exists()) {
                has_position &= !matches!(stored(Some(path.clone()), None).await, Ok(Some(_)));
                unblocked(move || DiskStore::replace(&path, |_, _| Ok(()))).await?;
            }
            replaced
        }
    };
    let checkpoint = checkpoint.filter(|_| !has_position);
    unblocked(move || Ok(checkpoint.iter().try_for_each(Checkpoint::detach)?)).await?;
    Ok(replaced)
}

async fn unblocked<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, AdminError> + Send + 'static,
) -> Result<T, AdminError> {
    spawn_blocking(work).await.map_err(|it| it.to_string())?
}
