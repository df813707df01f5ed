//! Which steps are paused or cancelled. Users store this file, so every version must stay readable.

use std::{
    collections::BTreeMap,
    fs,
    io::ErrorKind,
    path::{Path, PathBuf},
    sync::Mutex,
};

use anyhow::{Context, ensure};
use serde::{Deserialize, Serialize};
use weir_pipeline::Folder;

use crate::{link::Refusal, lock, status::State};

const VERSION: u64 = 1;

pub(super) struct Marks {
    path: PathBuf,
    steps: Mutex<BTreeMap<String, State>>,
}

#[derive(Serialize, Deserialize)]
struct Stored<T> {
    weir_steps: u64,
    #[serde(default)]
    steps: T,
}

impl Marks {
    /// A file that cannot be read starts no step, as one of them may be meant not to run.
    pub fn load(state: &Path) -> anyhow::Result<Self> {
        let path = state.join("steps.json");
        let load = || {
            let stored: Stored<serde_json::Value> = match fs::read(&path) {
                Err(error) if error.kind() == ErrorKind::NotFound => return Ok(BTreeMap::new()),
                bytes => serde_json::from_slice(&bytes?)?,
            };
            let version = stored.weir_steps;
            ensure!(
                version == VERSION,
                "it is of version {version}, from a newer Weir"
            );
            Ok(serde_json::from_value(stored.steps)?)
        };
        let steps = load().context(
            "`steps.json` in the tenant's state cannot be read; remove it to run every step",
        )?;
        let steps = Mutex::new(steps);
        Ok(Self { path, steps })
    }

    pub fn get(&self, step: &str) -> Option<State> {
        lock(&self.steps).get(step).copied()
    }

    /// It changes nothing unless it is stored.
    pub fn set(&self, step: &str, mark: Option<State>) -> Result<(), Refusal> {
        let mut current = lock(&self.steps);
        let mut steps = current.clone();
        steps.remove(step);
        steps.extend(mark.map(|mark| (step.to_owned(), mark)));
        if steps != *current {
            let stored = Stored {
                weir_steps: VERSION,
                steps: &steps,
            };
            let text = serde_json::to_vec_pretty(&stored).unwrap_or_default();
            (Folder::open("").replace(&self.path, &text[..])).map_err(|error| {
                Refusal::unavailable(format!("the tenant's state cannot be saved: {error}"))
            })?;
            *current = steps;
        }
        Ok(())
    }
}
