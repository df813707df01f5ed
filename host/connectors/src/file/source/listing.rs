//! Finds the source's files, and their rotations.

use std::{
    collections::HashSet,
    fs::File,
    io::{self, ErrorKind},
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, SystemTime},
};

use rustix::fs::DirEntryExt;
use serde::{Deserialize, Serialize};
use weir_core::{Folder, Metadata, MetadataExt, OpenOptions};
use xxhash_rust::xxh3::xxh3_64;

use super::{pattern::Pattern, rotation};

/// Limits the checkpoint, which has an entry for each file.
pub(super) const MAX_FILES: usize = 100_000;

/// A file's inode, and when it was created, which tells a reused inode. That time is 0 on a file system
/// that has none. The device is left out, since its number can change at a reboot.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) struct FileId(pub u64, pub i64);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Role {
    /// `path` matches it.
    Selected,
    /// It has the name of a rotation of such a file.
    Rotated,
    /// It has neither, but is a file that has been read.
    Renamed,
}

#[derive(Clone)]
pub(super) struct Listed {
    pub path: PathBuf,
    /// Its path below the pattern's base.
    pub name: String,
    pub role: Role,
    pub stat: Stat,
    /// For a file that has been deleted or moved away, but is still open.
    pub handle: Option<Arc<File>>,
}

/// Times are in microseconds since 1970.
#[derive(Clone, Copy)]
pub(super) struct Stat {
    pub id: FileId,
    device: u64,
    pub size: u64,
    pub modified: i64,
    changed: i64,
}

fn micros(seconds: i64, nanos: i64) -> i64 {
    (seconds.saturating_mul(1_000_000)).saturating_add(nanos / 1000)
}

fn since_1970(time: SystemTime) -> i64 {
    time.duration_since(SystemTime::UNIX_EPOCH)
        .map_or(0, |it| it.as_micros() as i64)
}

impl Stat {
    fn new(it: &Metadata) -> Self {
        let created = it.created().map_or(0, |it| since_1970(it.into_std()));
        Self {
            id: FileId(it.ino(), created),
            device: it.dev(),
            size: it.len(),
            modified: micros(it.mtime(), it.mtime_nsec()),
            changed: micros(it.ctime(), it.ctime_nsec()),
        }
    }

    pub fn of(file: &File) -> io::Result<Self> {
        Ok(Self::new(&Metadata::from_file(file)?))
    }

    /// Differs after any change. An archive's survives a rename, as checking its content takes long.
    pub fn stamp(&self, is_packed: bool) -> u64 {
        let changed = if is_packed { 0 } else { self.changed };
        let parts = [self.size as i64, self.modified, changed].map(i64::to_le_bytes);
        xxh3_64(parts.as_flattened())
    }

    pub fn age(&self) -> Duration {
        let age = since_1970(SystemTime::now()).saturating_sub(self.modified);
        Duration::from_micros(age.max(0) as u64)
    }
}

impl Listed {
    /// Fails with `NotFound` if another file has taken its name.
    pub fn open(&self, folder: &Folder) -> io::Result<Arc<File>> {
        if let Some(handle) = &self.handle {
            return Ok(handle.clone());
        }
        let file = folder.nonblocking(&self.path, OpenOptions::new().read(true))?;
        match Stat::of(&file)?.id.0 == self.stat.id.0 && file.metadata()?.is_file() {
            true => Ok(file.into()),
            false => Err(ErrorKind::NotFound.into()),
        }
    }

    pub fn family(&self) -> &str {
        rotation::family(&self.name)
    }

    /// The order of reading: by name, but a file's rotations come before it, oldest first.
    pub fn order(&self) -> impl Ord + use<> {
        let is_current = self.role == Role::Selected && *self.name == *self.family();
        let generation = std::cmp::Reverse(rotation::generation(&self.name));
        let (family, name) = (self.family().to_owned(), self.name.clone());
        (family, is_current, self.stat.modified, generation, name)
    }
}

#[derive(Default)]
pub(super) struct Listing {
    pub files: Vec<Listed>,
    /// The folders and files that could not be examined.
    pub failures: Vec<(PathBuf, io::Error)>,
}

/// Lists the files of a pattern.
pub(super) struct Lister<'a> {
    pub folder: &'a Folder,
    pub pattern: &'a Pattern,
    /// The inodes to look for under any name.
    pub known: &'a HashSet<u64>,
}

impl Lister<'_> {
    pub fn list(&self) -> Result<Listing, String> {
        let mut listing = Listing::default();
        let mut folders = vec![(self.pattern.base.clone(), String::new())];
        while let Some((path, prefix)) = folders.pop() {
            match self.list_folder(&path, &prefix, &mut listing, &mut folders) {
                Err(it) if it.kind() == ErrorKind::NotFound && !prefix.is_empty() => {}
                // A folder may allow its files to be opened, and not to be listed.
                Err(it)
                    if it.kind() != ErrorKind::NotFound && self.pattern.only_name().is_some() =>
                {
                    return Ok(self.without_rotations());
                }
                Err(error) => listing.failures.push((path, error)),
                Ok(()) => {}
            }
            if listing.files.len() > MAX_FILES {
                return Err(format!(
                    "it has more than {MAX_FILES} files to keep track of; narrow `path`, or move old \
                     files away"
                ));
            }
        }
        // A file with several names is read once.
        (listing.files).sort_unstable_by(|a, b| (a.role, &a.name).cmp(&(b.role, &b.name)));
        let mut seen = HashSet::with_capacity(listing.files.len());
        (listing.files).retain(|it| seen.insert((it.stat.device, it.stat.id.0)));
        Ok(listing)
    }

    /// For a pattern that is one file's name.
    pub fn without_rotations(&self) -> Listing {
        let name = self.pattern.only_name().unwrap_or_default();
        let (mut listing, path) = (Listing::default(), self.pattern.base.join(name));
        let metadata = self.folder.metadata(&path);
        listing.add(path, name, Role::Selected, metadata);
        listing
    }

    fn list_folder(
        &self,
        path: &Path,
        prefix: &str,
        listing: &mut Listing,
        folders: &mut Vec<(PathBuf, String)>,
    ) -> io::Result<()> {
        let depth = prefix.matches('/').count();
        for entry in self.folder.dir(path)?.entries()? {
            let entry = entry?;
            let own_name = entry.file_name();
            let text = own_name.to_string_lossy();
            if self.pattern.hides(&text) {
                continue;
            }
            let (name, kind) = (format!("{prefix}{text}"), entry.file_type()?);
            let role = self.role(&name, entry.ino());
            let may_enter = !kind.is_file() && self.pattern.enters(&text, depth, kind.is_symlink());
            if role.is_none() && !may_enter {
                continue;
            }
            let path = path.join(&own_name);
            let metadata = match kind.is_file() {
                true => entry.metadata(),
                false => self.folder.metadata(&path),
            };
            if may_enter && metadata.as_ref().is_ok_and(Metadata::is_dir) {
                folders.push((path, name + "/"));
            } else if self.pattern.only_name() == Some(&name)
                && metadata.as_ref().is_ok_and(Metadata::is_dir)
            {
                let error =
                    io::Error::other("it is a folder now; restart the step to read its files");
                listing.failures.push((path, error));
            } else if let Some(role) = role {
                listing.add(path, &name, role, metadata);
            }
            if listing.files.len() > MAX_FILES {
                break;
            }
        }
        Ok(())
    }

    fn role(&self, name: &str, inode: u64) -> Option<Role> {
        if self.pattern.matches(name) {
            Some(Role::Selected)
        } else if rotation::originals(name).any(|it| self.pattern.matches(it)) {
            Some(Role::Rotated)
        } else {
            self.known.contains(&inode).then_some(Role::Renamed)
        }
    }
}

impl Listing {
    fn add(&mut self, path: PathBuf, name: &str, role: Role, metadata: io::Result<Metadata>) {
        let is_loop =
            |it: &io::Error| it.raw_os_error() == Some(rustix::io::Errno::LOOP.raw_os_error());
        match metadata {
            Ok(metadata) if metadata.is_file() => self.files.push(Listed {
                path,
                name: name.into(),
                role,
                stat: Stat::new(&metadata),
                handle: None,
            }),
            Err(error) if error.kind() != ErrorKind::NotFound && !is_loop(&error) => {
                self.failures.push((path, error));
            }
            _ => {}
        }
    }
}
