//! Saves a step's failing batches in its `replay.dir`, up to `replay.max_size`.

use std::{
    fs, io,
    path::PathBuf,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use sha2::{Digest, Sha256};
use weir_core::{Folder, lock};
use weir_manifest::Size;

use super::{
    file::{ReplayFile, component_path, failure_text, sorted_refusals},
    recording::Recording,
};
use crate::call_data::{CallInput, CallResult};

/// How long saving pauses after it fails. A failing step may produce many batches to save.
const PAUSE_AFTER_ERROR: Duration = Duration::from_secs(10);

/// The replay folder, which all children of a step share.
pub struct ReplayStore {
    base: Folder,
    folder: PathBuf,
    max_size: Size,
    state: Mutex<StoreState>,
}

#[derive(Default)]
struct StoreState {
    /// The folder's size. It is measured again after a failure, so that removing files makes room.
    bytes: Option<usize>,
    failed_at: Option<Instant>,
}

impl ReplayStore {
    /// `base` is the manifest's folder.
    pub fn new(config: &weir_manifest::Replay, base: &Folder) -> Self {
        Self {
            base: base.clone(),
            folder: config.dir.clone(),
            max_size: config.max_size,
            state: Mutex::default(),
        }
    }

    /// Blocks. An error is only logged, because it must not fail the step.
    fn save(&self, mut replay: ReplayFile, input: &CallInput, component: &ComponentSource) {
        let mut state = lock(&self.state);
        if state
            .failed_at
            .is_some_and(|time| time.elapsed() < PAUSE_AFTER_ERROR)
        {
            return;
        }
        replay.set_input(input);
        match self.write(&mut state, &replay, component) {
            Ok(None) => {}
            Ok(Some(path)) => {
                state.failed_at = None;
                tracing::info!(
                    "saved a failing batch; run `weir replay {}`",
                    self.base.name(&path).display()
                );
            }
            Err(error) => {
                if state.failed_at.is_none() {
                    tracing::warn!(
                        "failing batches are not saved in `{}`: {error}",
                        self.base.name(&self.folder).display()
                    );
                }
                *state = StoreState {
                    bytes: None,
                    failed_at: Some(Instant::now()),
                };
            }
        }
    }

    /// Returns the new file's path, or `None` if this batch was already saved.
    fn write(
        &self,
        state: &mut StoreState,
        replay: &ReplayFile,
        component: &ComponentSource,
    ) -> io::Result<Option<PathBuf>> {
        let identity = (
            &replay.step,
            &replay.digest,
            &replay.parameters,
            &replay.rows,
        );
        let mut hasher = Sha256::new_with_prefix(serde_json::to_vec(&identity)?);
        if let Some(keyed) = &replay.keyed {
            hasher.update(serde_json::to_vec(keyed)?);
        }
        let name = format!("{:.16x}.json", hasher.finalize());
        let path = self.folder.join(name);
        let exists = |path: &PathBuf| self.base.metadata(path).is_ok();
        if exists(&path) {
            return Ok(None);
        }
        let text = serde_json::to_vec(replay)?;
        let copy = component_path(&self.folder, &replay.digest);
        let component = (!exists(&copy)).then(|| component.bytes()).transpose()?;
        let component = component.as_deref().map(|bytes| (&copy, bytes));
        let missing: Vec<_> = component.into_iter().chain([(&path, &text[..])]).collect();
        let used = state.bytes.map_or_else(|| self.folder_size(), Ok)?;
        let bytes = used + missing.iter().map(|(_, bytes)| bytes.len()).sum::<usize>();
        if bytes > self.max_size.0 {
            return Err(io::Error::other(format!(
                "it would hold more than `replay.max_size` ({}); remove files, or raise that",
                self.max_size
            )));
        }
        for (path, bytes) in missing {
            self.base.replace(path, bytes)?;
        }
        state.bytes = Some(bytes);
        Ok(Some(path))
    }

    fn folder_size(&self) -> io::Result<usize> {
        let entries = self.base.create_dir(&self.folder)?.entries()?;
        let files = entries.flatten().flat_map(|it| it.metadata());
        Ok(files.map(|it| it.len() as usize).sum())
    }
}

/// Where to read a component's bytes, to copy them beside its replay files.
#[derive(Clone)]
pub(crate) enum ComponentSource {
    Memory(Arc<[u8]>),
    File(PathBuf),
}

impl ComponentSource {
    fn bytes(&self) -> io::Result<Arc<[u8]>> {
        match self {
            Self::Memory(bytes) => Ok(bytes.clone()),
            Self::File(path) => fs::read(path).map(Arc::from),
        }
    }
}

/// Saves the failing batches of one child.
pub(crate) struct ReplayWriter {
    pub store: Arc<ReplayStore>,
    pub template: ReplayFile,
    pub component: ComponentSource,
}

impl ReplayWriter {
    /// Does nothing if the batch succeeded.
    pub async fn save_if_failed(
        &self,
        result: &CallResult,
        input: &CallInput<'_>,
        recording: Recording,
        reused: bool,
    ) {
        let Some(failure) = failure_text(input, result) else {
            return;
        };
        let mut replay = self.template.clone();
        (replay.time, replay.failure) = (jiff::Timestamp::now(), failure);
        replay.refused =
            (result.as_ref().map(|it| sorted_refusals(&it.outcome))).unwrap_or_default();
        (replay.recording, replay.reused) = (recording, reused);
        let (store, input, component) = (
            self.store.clone(),
            input.to_static(),
            self.component.clone(),
        );
        let span = tracing::Span::current();
        let save = move || span.in_scope(|| store.save(replay, &input, &component));
        tokio::task::spawn_blocking(save).await.ok();
    }
}
