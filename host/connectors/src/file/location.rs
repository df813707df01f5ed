//! What the `path` key names: a file, or standard input or output.

use std::{
    fs::File,
    io,
    os::fd::AsFd,
    path::{Path, PathBuf},
};

use weir_core::{Folder, Metadata, OpenOptions};
use weir_manifest::{Key, Problem};

use crate::common::BuildContext;

#[derive(Clone)]
pub(super) enum Location {
    /// Standard input or output.
    Standard,
    Path(Folder, PathBuf),
}

pub(super) fn is_standard(path: &Path) -> bool {
    path == Path::new("-")
}

impl Location {
    /// `key` is the connector's section.
    pub fn new(path: &Path, key: &Key, context: BuildContext<'_>) -> Result<Self, Problem> {
        let (key, folder) = (key.join("path"), context.folder);
        match is_standard(path) {
            true if context.is_tenant() => Err(key
                .problem("standard input and output are not a tenant's")
                .fix("name a file; `weir tap` shows a step's records")),
            true => Ok(Self::Standard),
            false => {
                (folder.admit(path, &key)).map(|()| Self::Path(folder.clone(), path.to_owned()))
            }
        }
    }

    pub fn open_to_read(&self) -> io::Result<File> {
        match self {
            Self::Standard => io::stdin().as_fd().try_clone_to_owned().map(File::from),
            Self::Path(folder, path) => folder.nonblocking(path, OpenOptions::new().read(true)),
        }
    }

    /// `direction` is "input" or "output".
    pub fn describe(&self, direction: &str) -> String {
        match self {
            Self::Standard => format!("standard {direction}"),
            Self::Path(folder, path) => format!("file `{}`", folder.name(path).display()),
        }
    }

    /// Whether it is anything but a regular file. Fails for a folder or a missing file.
    pub fn is_pipe(&self, key: &Key) -> Result<bool, Problem> {
        let Self::Path(folder, path) = self else {
            return Ok(true);
        };
        match existing(folder, path, key)? {
            found if found.is_dir() => {
                let problem = format!("`{}` is a folder", folder.name(path).display());
                Err(key.join("path").problem(problem).fix("name a file"))
            }
            found => Ok(!found.is_file()),
        }
    }
}

/// Fails with advice if nothing is at `path`. `key` is the connector's section.
pub(super) fn existing(folder: &Folder, path: &Path, key: &Key) -> Result<Metadata, Problem> {
    folder.metadata(path).map_err(|error| {
        let problem = format!("`{}` cannot be read: {error}", folder.name(path).display());
        let fix = match folder.is_confined() {
            true => {
                "put it in the tenant's folder on the host; `weir deploy` sends only the manifest, \
                 its components and its descriptor set"
            }
            false => "the path is relative to the manifest; `-` is standard input",
        };
        key.join("path").problem(problem).fix(fix)
    })
}
