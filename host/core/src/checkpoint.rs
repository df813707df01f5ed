//! The file that holds a source's position between runs. Users store these files, so every version
//! must stay readable.

use std::{
    fmt::Display,
    fs::{self, File, TryLockError},
    io::{self, ErrorKind},
    path::{Path, PathBuf},
    sync::{Arc, OnceLock},
    thread::sleep,
    time::{Duration, Instant},
};

use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::Value as Json;
use sha2::{Digest, Sha256};

use crate::Folder;

const VERSION: u64 = 1;

/// A step that is being replaced takes a moment to release its lock.
const LOCK_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Clone, Debug)]
pub struct Checkpoint {
    path: PathBuf,
    /// Held until the last clone is dropped.
    lock: Arc<OnceLock<File>>,
}

#[derive(Serialize, Deserialize)]
struct Stored {
    weir_checkpoint: u64,
    #[serde(default)]
    source: String,
    #[serde(default)]
    position: Json,
    /// It only copies a position that was committed with the step's state or records.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    is_copy: bool,
}

impl Checkpoint {
    pub fn new(state: &Path, step: &str) -> Self {
        // The hash keeps apart two names that differ only in the characters that are replaced.
        let plain = step.replace(|c: char| !c.is_ascii_alphanumeric() && c != '-', "_");
        let name = format!("{plain:.64}-{:.8x}.json", Sha256::digest(step));
        let path = state.join("checkpoints").join(name);
        let lock = Arc::default();
        Self { path, lock }
    }

    /// Locks it against other processes. This blocks the thread.
    pub fn claim(&self) -> Result<(), String> {
        let claim = || {
            self.path.parent().map_or(Ok(()), fs::create_dir_all)?;
            let file = File::create(self.path.with_extension("lock"))?;
            let give_up = Instant::now() + LOCK_TIMEOUT;
            loop {
                match file.try_lock() {
                    Ok(()) => return Ok(file),
                    Err(TryLockError::Error(error)) => return Err(error),
                    Err(_) if Instant::now() < give_up => sleep(LOCK_TIMEOUT / 40),
                    Err(_) => {
                        return Err(io::Error::other(
                            "another Weir runs this step; stop it, or give each its own `--state`",
                        ));
                    }
                }
            }
        };
        if self.lock.get().is_none() {
            let path = self.path.display();
            let file =
                claim().map_err(|it| format!("the checkpoint `{path}` cannot be locked: {it}"))?;
            self.lock.set(file).ok();
        }
        Ok(())
    }

    /// `None` if there is no checkpoint, or it belongs to another `source`.
    pub fn load<T: DeserializeOwned>(&self, source: &str) -> Result<Option<T>, String> {
        let own = self.read()?.filter(|it| it.0 == source);
        let position = own.map(|it| serde_json::from_value(it.1)).transpose();
        position.map_err(|error| self.unreadable(error))
    }

    /// The source's identity, and its position.
    pub fn read(&self) -> Result<Option<(String, Json)>, String> {
        Ok(self.stored()?.map(|it| (it.source, it.position)))
    }

    /// Whether it was saved by [`Self::save_copy`].
    pub fn is_copy(&self) -> Result<bool, String> {
        Ok(self.stored()?.is_some_and(|it| it.is_copy))
    }

    /// Makes a copy a checkpoint of its own, which a step may resume from without the original.
    pub fn detach(&self) -> Result<(), String> {
        let copy = self.stored()?.filter(|it| it.is_copy);
        copy.map_or(Ok(()), |it| self.save(&it.source, &it.position))
    }

    fn stored(&self) -> Result<Option<Stored>, String> {
        let read = || {
            let stored: Stored = match fs::read(&self.path) {
                Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
                bytes => serde_json::from_slice(&bytes?)?,
            };
            match stored.weir_checkpoint {
                VERSION => Ok(Some(stored)),
                other => Err(io::Error::other(format!(
                    "it is of version {other}, from a newer Weir"
                ))),
            }
        };
        read().map_err(|error| self.unreadable(error))
    }

    fn unreadable(&self, cause: impl Display) -> String {
        let path = self.path.display();
        format!(
            "the checkpoint `{path}` cannot be read: {cause}; remove it to start from the beginning"
        )
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Where the step's keyed state is stored, if it has any.
    pub fn store_path(&self) -> PathBuf {
        let state = self.path.ancestors().nth(2).unwrap_or(&self.path);
        (state.join("stores")).join(self.path.file_stem().unwrap_or_default())
    }

    /// Deletes the checkpoint, unless its step is running. Returns false if there was none.
    pub fn reset(&self) -> Result<bool, String> {
        if !self.path.exists() {
            return Ok(false);
        }
        self.claim()?;
        let (removed, path) = (fs::remove_file(&self.path), self.path.display());
        removed
            .map(|()| true)
            .map_err(|it| format!("the checkpoint `{path}` cannot be removed: {it}"))
    }

    /// Replaces it atomically. This blocks the thread.
    pub fn save(&self, source: &str, position: &impl Serialize) -> Result<(), String> {
        self.write(source, position, false)
    }

    /// Like [`Self::save`], for a position that was committed with the step's state or records.
    pub fn save_copy(&self, source: &str, position: &Json) -> Result<(), String> {
        self.write(source, position, true)
    }

    fn write(&self, source: &str, position: &impl Serialize, is_copy: bool) -> Result<(), String> {
        let save = || {
            let stored = Stored {
                weir_checkpoint: VERSION,
                source: source.to_owned(),
                position: serde_json::to_value(position)?,
                is_copy,
            };
            Folder::current_dir().replace(&self.path, &serde_json::to_vec(&stored)?[..])
        };
        save().map_err(|error| {
            format!(
                "the checkpoint `{}` cannot be saved: {error}",
                self.path.display()
            )
        })
    }

    /// Deletes the checkpoint of a step that is itself being deleted, and has ended. Unlike
    /// [`Self::reset`] it takes no lock, and a file that cannot be removed is left.
    pub fn remove(&self) {
        fs::remove_file(&self.path).ok();
    }
}
