//! The files that cannot be read. One among many does not hold up the others: it keeps its cursor, and is
//! tried again.

use std::{
    collections::{BTreeMap, HashSet},
    io::{self, ErrorKind},
    path::{Path, PathBuf},
};

use weir_core::ConnectorError;
use weir_formats::framing::unreadable;

use super::{
    files::Files,
    waits::{Left, RETRY_INTERVAL},
};

/// What has been logged about each.
#[derive(Default)]
pub(super) struct Failures(BTreeMap<PathBuf, String>);

impl Failures {
    /// Fails for the only file that `path` names.
    pub fn add(&mut self, files: &Files, path: &Path, cause: &str) -> Result<(), ConnectorError> {
        let (failure, pattern) = (format!("{}: {cause}", files.describe(path)), &files.pattern);
        if pattern
            .only_name()
            .is_some_and(|it| path == pattern.base.join(it))
        {
            return Err(ConnectorError::Permanent(failure));
        }
        if self.0.get(path) != Some(&failure) && !files.cancelled.is_cancelled() {
            tracing::error!("{failure}; the step goes on with the other files");
            self.0.insert(path.to_owned(), failure);
        }
        Ok(())
    }

    /// For an error in listing or matching, which may only mean that the file is changing.
    pub fn add_unless_passing(
        &mut self,
        files: &Files,
        path: &Path,
        error: io::Error,
    ) -> Result<Left, ConnectorError> {
        let is_fresh = || {
            let modified = files.folder.metadata(path).and_then(|it| it.modified());
            modified.is_ok_and(|it| it.into_std().elapsed().unwrap_or_default() < RETRY_INTERVAL)
        };
        match error.kind() {
            ErrorKind::NotFound if path != files.pattern.base => return Ok(Left::Soon),
            ErrorKind::NotFound if files.follows => {}
            // An archive that is being written.
            ErrorKind::UnexpectedEof if files.follows && is_fresh() => {}
            _ => self.add(files, path, &unreadable(error))?,
        }
        Ok(Left::Nothing)
    }

    pub fn remove(&mut self, path: &Path) {
        self.0.remove(path);
    }

    pub fn retain(&mut self, present: &HashSet<PathBuf>) {
        self.0.retain(|it, _| present.contains(it));
    }

    /// A run without `poll` ends with this.
    pub fn check(&self) -> Result<(), ConnectorError> {
        let failure = self.0.values().next().map(|first| match self.0.len() {
            1 => first.clone(),
            count => format!("{count} files cannot be read, such as {first}"),
        });
        failure.map_or(Ok(()), |it| Err(ConnectorError::Permanent(it)))
    }
}
