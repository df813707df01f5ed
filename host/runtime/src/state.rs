//! Finds a step's state, in its store or in its source's changelog, for `weir state`.
//!
//! A step is planned only if its store does not settle the matter. So state can be read and reset
//! while the step's source is gone or its child is broken.

use std::{collections::BTreeMap, io::BufRead, path::PathBuf, sync::Arc};

use tokio::task::spawn_blocking;
use weir_core::{ChangelogAccess, Child, OpenChangelog};
use weir_pipeline::StateHome;
use weir_state::{
    DiskStore, StateMemory,
    admin::{AdminError, CommittedState, Lines, Replaced, Replacement, StateQuery, StateShape},
};

use crate::wiring::PlannedStep;

pub struct StateFinder<Plan> {
    /// The folder of the step's store, which need not exist. `None` without `--state`.
    pub store_path: Option<PathBuf>,
    /// The store, if this process has it open.
    pub store: Option<Arc<DiskStore>>,
    pub plan: Plan,
}

impl<Plan: Future<Output = Result<PlannedStep, AdminError>>> StateFinder<Plan> {
    pub async fn read(self, query: StateQuery) -> Result<Lines, AdminError> {
        let state = match stored(self.store_path.clone(), self.store).await {
            Ok(Some(state)) => state,
            stored => {
                let mut planned = self.plan.await?;
                shape(&planned)?;
                match changelog(&mut planned, &self.store_path, ChangelogAccess::Read).await? {
                    Some(open) => CommittedState::of_changelog(&open).await?,
                    None => stored?.unwrap_or_else(CommittedState::empty),
                }
            }
        };
        unblocked(move || state.read(&query)).await
    }

    /// The step must not be running.
    pub async fn import(self, file: Box<dyn BufRead + Send>) -> Result<Replaced, AdminError> {
        let mut planned = self.plan.await?;
        let replacement = Replacement::Import(file, shape(&planned)?);
        let open = changelog(&mut planned, &self.store_path, ChangelogAccess::Write).await?;
        replace(replacement, open, self.store_path).await
    }

    /// The step must not be running.
    pub async fn reset(self) -> Result<Replaced, AdminError> {
        let is_stored = matches!(stored(self.store_path.clone(), None).await, Ok(Some(_)));
        let mut open = None;
        if !is_stored {
            let mut planned = self.plan.await?;
            if !self.store_path.as_ref().is_some_and(|it| it.exists()) {
                shape(&planned)?;
            }
            open = changelog(&mut planned, &self.store_path, ChangelogAccess::Reset).await?;
        }
        replace(Replacement::Reset, open, self.store_path).await
    }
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
    for (index, started) in children.iter().enumerate() {
        // The state of the step's own child is stored under the empty name.
        let name = if index == 0 { "" } else { &started.name };
        let state = started.child.keyed().map(|it| it.state());
        defaults.extend(state.map(|it| (name.to_owned(), it.defaults.clone())));
    }
    let metadata = plan.metadata.clone();
    Ok(StateShape { metadata, defaults })
}

/// `None` if the state's home is the store.
async fn changelog(
    PlannedStep { step, .. }: &mut PlannedStep,
    store_path: &Option<PathBuf>,
    access: ChangelogAccess,
) -> Result<Option<OpenChangelog>, AdminError> {
    let home = step.state_plan().map(|it| &it.home);
    match (matches!(home, Some(StateHome::Changelog(_))), store_path) {
        (true, _) => Ok(step.open_changelog(access).await?),
        (false, Some(path)) => {
            // A mistyped `--state` would otherwise pass for empty state.
            if !path.exists() {
                tracing::info!("there was no store at `{}`", path.display());
            }
            Ok(None)
        }
        (false, None) => Err(AdminError::Invalid(
            "the step keeps its state only in the folder of `--state`; pass that".to_owned(),
        )),
    }
}

async fn replace(
    replacement: Replacement,
    changelog: Option<OpenChangelog>,
    store_path: Option<PathBuf>,
) -> Result<Replaced, AdminError> {
    let Some(changelog) = changelog else {
        let path = store_path.ok_or_else(|| "the source has no changelog".to_owned())?;
        return unblocked(move || replacement.apply_to_store(&path)).await;
    };
    let replaced = replacement.apply_to_changelog(changelog).await?;
    // The local copy may be damaged, or be the state of a former source.
    if let Some(path) = store_path.filter(|it| it.exists()) {
        unblocked(move || DiskStore::replace(&path, |_, _| Ok(()))).await?;
    }
    Ok(replaced)
}

async fn unblocked<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, AdminError> + Send + 'static,
) -> Result<T, AdminError> {
    spawn_blocking(work).await.map_err(|it| it.to_string())?
}
