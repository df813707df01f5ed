//! How far a step has come in a source that cannot remember that itself. Users store these, so
//! every version must stay readable.

use std::{
    io::{self, ErrorKind},
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::Value as Json;
use sha2::{Digest, Sha256};

use crate::Folder;

const VERSION: u64 = 1;

#[derive(Clone, Debug)]
pub struct Checkpoint {
    path: PathBuf,
}

#[derive(Serialize, Deserialize)]
struct Stored {
    weir_checkpoint: u64,
    #[serde(default)]
    source: String,
    #[serde(default)]
    position: Json,
}

impl Checkpoint {
    pub fn new(state: &Path, step: &str) -> Self {
        // A step's name may be no file's name, and the hash keeps two such apart.
        let plain = step.replace(|c: char| !c.is_ascii_alphanumeric() && c != '-', "_");
        let name = format!("{plain:.64}-{:.8x}.json", Sha256::digest(step));
        let path = state.join("checkpoints").join(name);
        Self { path }
    }

    /// `None` if there is none, or it is of another `source`.
    pub fn load<T: DeserializeOwned>(&self, source: &str) -> Result<Option<T>, String> {
        let load = || {
            let stored: Stored = match std::fs::read(&self.path) {
                Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
                bytes => serde_json::from_slice(&bytes?)?,
            };
            match stored.weir_checkpoint {
                VERSION if stored.source != source => Ok(None),
                VERSION => Ok(Some(serde_json::from_value(stored.position)?)),
                other => Err(io::Error::other(format!(
                    "it is of version {other}, from a newer Weir"
                ))),
            }
        };
        load().map_err(|error| {
            let path = self.path.display();
            format!("the checkpoint `{path}` cannot be read: {error}; remove it to start from the beginning")
        })
    }

    /// Blocks.
    pub fn save(&self, source: &str, position: &impl Serialize) -> Result<(), String> {
        let save = || {
            let stored = Stored {
                weir_checkpoint: VERSION,
                source: source.to_owned(),
                position: serde_json::to_value(position)?,
            };
            Folder::open("").replace(&self.path, &serde_json::to_vec(&stored)?[..])
        };
        save().map_err(|error| {
            format!(
                "the checkpoint `{}` cannot be saved: {error}",
                self.path.display()
            )
        })
    }

    pub fn remove(&self) {
        std::fs::remove_file(&self.path).ok();
    }
}
