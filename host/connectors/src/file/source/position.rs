//! The source's stored position: a cursor in each file.

use std::{collections::BTreeMap, sync::Arc};

use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error};

use super::{
    fingerprint::Fingerprint,
    listing::{FileId, Listed},
};

const VERSION: u64 = 2;

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct FilesPosition {
    #[serde(default = "current_version", deserialize_with = "known_version")]
    version: u64,
    /// What `since` meant at the first start, in microseconds since 1970.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub since: Option<i64>,
    /// When the newest rotation that predates the step was last modified. Those up to it are not read.
    /// `None` before the first poll.
    #[serde(default)]
    pub horizon: Option<i64>,
    /// By a number that stays with the content, whatever happens to its file.
    #[serde(
        default,
        serialize_with = "write_cursors",
        deserialize_with = "read_cursors"
    )]
    pub files: Cursors,
    /// A position of version 1, until the first poll has found its file.
    #[serde(flatten)]
    pub hashed: Option<HashedPosition>,
}

/// Shared, because the position is copied for each save.
type Cursors = BTreeMap<u64, Arc<Cursor>>;

fn write_cursors<S: Serializer>(cursors: &Cursors, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_map(cursors.iter().map(|(key, it)| (key, &**it)))
}

fn read_cursors<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Cursors, D::Error> {
    let cursors = BTreeMap::<u64, Cursor>::deserialize(deserializer)?;
    Ok(cursors
        .into_iter()
        .map(|(key, it)| (key, it.into()))
        .collect())
}

fn current_version() -> u64 {
    VERSION
}

fn known_version<'de, D: Deserializer<'de>>(deserializer: D) -> Result<u64, D::Error> {
    match u64::deserialize(deserializer)? {
        VERSION => Ok(VERSION),
        other => Err(D::Error::custom(format!(
            "its position is of version {other}, from a newer Weir"
        ))),
    }
}

impl Default for FilesPosition {
    fn default() -> Self {
        Self {
            version: VERSION,
            since: None,
            horizon: None,
            files: BTreeMap::new(),
            hashed: None,
        }
    }
}

/// The last settled line of the file whose first `length` bytes have this hash.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct HashedPosition {
    pub line: u64,
    pub length: u64,
    pub sha256: String,
}

/// A place where reading can start: a byte offset, and the number of lines before it.
#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Mark(pub u64, pub u64);

#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Cursor {
    /// The file's path below the pattern's base, when it was last seen.
    pub name: String,
    /// The field `file_name`, if the file has another name now.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub first_name: Option<String>,
    pub id: FileId,
    /// Reading resumes here, and passes over the messages up to `line`.
    pub start: Mark,
    pub line: u64,
    /// Of what has been read, which may be more than is settled.
    pub read: Fingerprint,
    /// Of all that `read` spans, once that is known.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub digest: Option<u64>,
    pub modified: i64,
    /// The file's stamp, if it held nothing more when it had that.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub done: Option<u64>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_packed: bool,
    /// What `read` covers predates `since`, and its lines have not been counted yet.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_skipped: bool,
}

impl Cursor {
    pub fn file_name(&self) -> &String {
        self.first_name.as_ref().unwrap_or(&self.name)
    }

    pub fn is_done_with(&self, file: &Listed) -> bool {
        self.id == file.stat.id && self.done == Some(file.stat.stamp(self.is_packed))
    }

    /// The same place in the same content, which is now in `file`.
    pub fn moved_to(&self, file: &Listed) -> Self {
        Self {
            name: file.name.clone(),
            first_name: Some(self.file_name().clone()).filter(|it| *it != file.name),
            id: file.stat.id,
            ..self.clone()
        }
    }
}
