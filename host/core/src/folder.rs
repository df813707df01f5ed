//! The folder that a manifest's paths are relative to. Every file it names is opened through this.

use std::{
    fs::File,
    io::{self, ErrorKind, Read},
    os::fd::AsRawFd,
    path::{Component, Path, PathBuf},
    sync::Arc,
};

pub use cap_std::fs::{Dir, Metadata, MetadataExt, OpenOptions};
use cap_std::{ambient_authority, fs::OpenOptionsExt};
use rustix::fs::OFlags;
use weir_manifest::{Key, Problem};

const PRIVATE: u32 = 0o600;

const OUTSIDE: &str = "it leads out of the tenant's folder";

#[derive(Clone, Debug)]
pub struct Folder {
    /// Empty for a tenant's folder, so that errors do not reveal the host's paths.
    path: PathBuf,
    /// If set, no path can leave this folder, whether by `..`, a root or a symbolic link.
    root: Option<Arc<Dir>>,
}

impl Folder {
    /// A folder that does not confine paths.
    pub fn unconfined(path: impl Into<PathBuf>) -> Self {
        let (path, root) = (path.into(), None);
        Self { path, root }
    }

    /// The process's working directory, unconfined.
    pub fn current_dir() -> Self {
        Self::unconfined("")
    }

    pub fn confined(path: &Path) -> io::Result<Self> {
        Ok(Self {
            path: PathBuf::new(),
            root: Some(Arc::new(Dir::open_ambient_dir(path, ambient_authority())?)),
        })
    }

    pub fn is_confined(&self) -> bool {
        self.root.is_some()
    }

    /// How errors and logs show `path`.
    pub fn name(&self, path: &Path) -> PathBuf {
        self.path.join(path)
    }

    /// Refuses an escaping path early, for a clear error. Each later use is confined in any case.
    pub fn admit(&self, path: &Path, key: &Key) -> Result<(), Problem> {
        let mut depth = Some(0_usize);
        for part in path.components() {
            depth = depth.and_then(|depth| match part {
                Component::Normal(_) => Some(depth + 1),
                Component::CurDir => Some(depth),
                Component::ParentDir => depth.checked_sub(1),
                _ => None,
            });
        }
        let escapes = |root: &Arc<Dir>| {
            depth.is_none() || root.metadata(path).is_err_and(|it| is_escape(&it))
        };
        match self.root.as_ref().is_some_and(escapes) {
            true => Err(key
                .problem(format!("`{}` cannot be used: {OUTSIDE}", path.display()))
                .fix("name a path inside it, with no link to the outside")),
            false => Ok(()),
        }
    }

    pub fn open_file(&self, path: &Path) -> io::Result<File> {
        self.file(path, OpenOptions::new().read(true))
    }

    pub fn file(&self, path: &Path, options: &OpenOptions) -> io::Result<File> {
        let file = match &self.root {
            Some(root) => root.open_with(path, options).map_err(explain),
            None => {
                cap_std::fs::File::open_ambient_with(self.name(path), options, ambient_authority())
            }
        };
        file.map(cap_std::fs::File::into_std)
    }

    /// Like [`Self::file`], but only its owner may read a file that this creates.
    pub fn private_file(&self, path: &Path, options: &OpenOptions) -> io::Result<File> {
        self.file(path, options.clone().mode(PRIVATE))
    }

    /// Opens a named pipe without waiting for its other end. Reads and writes do not wait either.
    pub fn nonblocking(&self, path: &Path, options: &OpenOptions) -> io::Result<File> {
        let flags = OFlags::NONBLOCK.bits().cast_signed();
        self.file(path, options.clone().custom_flags(flags))
    }

    pub fn remove(&self, path: &Path) -> io::Result<()> {
        match &self.root {
            Some(root) => root.remove_file(path).map_err(explain),
            None => std::fs::remove_file(self.name(path)),
        }
    }

    /// An `O_PATH` handle, for what cannot be opened, such as a socket. See [`Self::alias`].
    pub fn handle(&self, path: &Path) -> io::Result<File> {
        let flags = OFlags::PATH.bits().cast_signed();
        self.file(path, OpenOptions::new().read(true).custom_flags(flags))
    }

    /// The `/proc` path of an open handle, for a system call that only takes paths.
    pub fn alias(open: &impl AsRawFd) -> PathBuf {
        format!("/proc/self/fd/{}", open.as_raw_fd()).into()
    }

    pub fn metadata(&self, path: &Path) -> io::Result<Metadata> {
        match &self.root {
            Some(root) => root.metadata(path).map_err(explain),
            None => self.name(path).metadata().map(Metadata::from_just_metadata),
        }
    }

    pub fn dir(&self, path: &Path) -> io::Result<Dir> {
        let path = Path::new(".").join(self.name(path));
        match &self.root {
            Some(root) => root.open_dir(path).map_err(explain),
            None => Dir::open_ambient_dir(path, ambient_authority()),
        }
    }

    /// Opens a folder, and first creates it and its parents if they are missing.
    pub fn create_dir(&self, path: &Path) -> io::Result<Dir> {
        match &self.root {
            Some(root) => root.create_dir_all(path).map_err(explain)?,
            None => std::fs::create_dir_all(self.name(path))?,
        }
        self.dir(path)
    }

    /// Makes new and renamed entries of `folder` durable. Errors are ignored, because some file
    /// systems cannot sync a folder.
    pub fn sync(folder: &Dir) {
        folder.open(".").and_then(|it| it.sync_all()).ok();
    }

    /// Replaces a file atomically. Only its owner may read the new file.
    pub fn replace(&self, path: &Path, mut content: impl Read) -> io::Result<()> {
        let name = path.file_name().ok_or(ErrorKind::InvalidFilename)?;
        let folder = self.create_dir(path.parent().unwrap_or(path))?;
        let draft = format!(".{:016x}.part", fastrand::u64(..));
        let mut file = folder.open_with(
            &draft,
            OpenOptions::new()
                .write(true)
                .create_new(true)
                .mode(PRIVATE),
        )?;
        let written = io::copy(&mut content, &mut file)
            .and_then(|_| file.sync_data())
            .and_then(|()| folder.rename(&draft, &folder, name));
        match written {
            Ok(()) => Self::sync(&folder),
            Err(_) => drop(folder.remove_file(&draft)),
        }
        written
    }
}

/// The system's own permission errors have an OS code, and cap-std's refusal of a path has none.
fn is_escape(error: &io::Error) -> bool {
    error.kind() == ErrorKind::PermissionDenied && error.raw_os_error().is_none()
}

fn explain(error: io::Error) -> io::Error {
    match is_escape(&error) {
        true => io::Error::new(ErrorKind::PermissionDenied, OUTSIDE),
        false => error,
    }
}
