//! A store's folder: its lock, its version, and the replacement of its data as a whole.
//!
//! The data is in `data`. Other data is built in `new`, and takes its place by way of `old`.

use std::{
    env,
    fs::{self, DirBuilder, File, Permissions, TryLockError},
    io::{self, ErrorKind, Write},
    os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt},
    path::{Path, PathBuf},
    thread::sleep,
    time::{Duration, Instant},
};

use tempfile::TempDir;

use super::{error::Error, journal::Journal, tree};

/// Version 1 holds a tree in format 3 of `lsm-tree`.
const VERSION: u64 = 1;

/// A step that is being replaced takes a moment to release its lock.
const LOCK_TIMEOUT: Duration = Duration::from_secs(2);

/// An empty file, which tells a store that has lost its data from a new one.
const CREATED: &str = "created";

const OWNER_ONLY: u32 = 0o700;
const TEMPORARY_PREFIX: &str = "weir-temporary-store-";

/// Locked against other processes for as long as it exists.
pub(super) struct Folder {
    pub path: PathBuf,
    /// The data is a copy of a changelog.
    pub is_cache: bool,
    temporary: Option<TempDir>,
    _lock: File,
}

impl Folder {
    pub fn claim(path: &Path) -> Result<Self, Error> {
        // A missing file is no sign of damage here.
        let lock = open_lock(path).map_err(Error::Io)?;
        let give_up = Instant::now() + LOCK_TIMEOUT;
        loop {
            match lock.try_lock() {
                Ok(()) => break,
                Err(TryLockError::Error(error)) => return Err(Error::Io(error)),
                Err(_) if Instant::now() < give_up => sleep(LOCK_TIMEOUT / 40),
                Err(_) => return Err(Error::Locked),
            }
        }
        let folder = Self {
            path: path.to_owned(),
            is_cache: false,
            temporary: None,
            _lock: lock,
        };
        folder.tidy()?;
        Ok(folder)
    }

    pub fn temporary() -> Result<Self, Error> {
        let temporary = tempfile::Builder::new()
            .prefix(TEMPORARY_PREFIX)
            .permissions(Permissions::from_mode(OWNER_ONLY))
            .tempdir()
            .map_err(Error::Io)?;
        let mut folder = Self::claim(temporary.path())?;
        remove_abandoned(temporary.path().metadata()?.uid());
        folder.temporary = Some(temporary);
        Ok(folder)
    }

    pub fn is_temporary(&self) -> bool {
        self.temporary.is_some()
    }

    /// The folder with the data, which is created if there is none.
    pub fn data(&self) -> Result<PathBuf, Error> {
        let data = self.path.join("data");
        if !data.try_exists()? {
            if self.path.join(CREATED).try_exists()? {
                return Err(Error::damaged("its folder `data` is missing"));
            }
            self.create_new()?;
            self.install_new()?;
        }
        let version = fs::read_to_string(data.join("version"))?;
        match version.trim().parse() {
            Ok(VERSION) => Ok(data),
            Ok(version) if version > VERSION => Err(Error::Newer(version)),
            _ => Err(Error::damaged("its version is unreadable")),
        }
    }

    /// Creates empty data, which is not yet the store's.
    pub fn create_new(&self) -> Result<PathBuf, Error> {
        let new = self.path.join("new");
        fs::create_dir(&new)?;
        tree::create(&new.join("tree"))?;
        Journal::create(&new.join("journal"))?;
        let mut version = File::create_new(new.join("version"))?;
        writeln!(version, "{VERSION}")?;
        version.sync_all()?;
        File::open(&new)?.sync_all()?;
        Ok(new)
    }

    pub fn install_new(&self) -> Result<(), Error> {
        let [data, new, old] = ["data", "new", "old"].map(|it| self.path.join(it));
        unless_missing(fs::rename(&data, old))?;
        fs::rename(new, data)?;
        File::open(&self.path)?.sync_all()?;
        // The folder itself may be new, and its parent too. Those above may be unreadable.
        let above = ["..", "../.."].map(|it| File::open(self.path.join(it)));
        (above.iter().flatten()).try_for_each(File::sync_all)?;
        File::create(self.path.join(CREATED))?;
        self.tidy()
    }

    /// Undoes a replacement that did not finish, and removes what any left behind.
    pub fn tidy(&self) -> Result<(), Error> {
        let [data, new, old] = ["data", "new", "old"].map(|it| self.path.join(it));
        if !data.try_exists()? {
            unless_missing(fs::rename(&old, data))?;
        }
        unless_missing(fs::remove_dir_all(new))?;
        Ok(unless_missing(fs::remove_dir_all(old))?)
    }
}

fn open_lock(folder: &Path) -> io::Result<File> {
    folder.parent().map_or(Ok(()), fs::create_dir_all)?;
    (DirBuilder::new().recursive(true).mode(OWNER_ONLY)).create(folder)?;
    File::create(folder.join("lock"))
}

fn unless_missing(result: io::Result<()>) -> io::Result<()> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        other => other,
    }
}

/// Removes the temporary stores that killed processes of this user left.
fn remove_abandoned(user: u32) {
    let entries = fs::read_dir(env::temp_dir()).into_iter().flatten();
    for entry in entries.flatten() {
        let path = entry.path();
        // A store is locked before it gets its data.
        if (entry.file_name().to_string_lossy()).starts_with(TEMPORARY_PREFIX)
            && (entry.metadata()).is_ok_and(|it| it.is_dir() && it.uid() == user)
            && path.join("data").exists()
            && let Ok(lock) = File::open(path.join("lock"))
            && lock.try_lock().is_ok()
        {
            fs::remove_dir_all(path).ok();
        }
    }
}
