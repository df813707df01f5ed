//! Turns a spool into finished files, so that each appears whole and once, wherever a kill falls.
//!
//! 1. Every file is written and synced beside the spool, as `NAME.N.part`.
//! 2. `NAME.spool` becomes `NAME.staged`. From now on no part is written again, so a file that another
//!    program has already taken away does not come back.
//! 3. Each part that is still there is renamed into its partition.
//! 4. `NAME.staged` is removed.
//!
//! Whoever writes or finishes a spool holds its lock. A spool without one is left from a crash.

use std::{
    collections::BTreeSet,
    fs::{File, TryLockError},
    io::{self, BufWriter, ErrorKind, Write},
    ops::Range,
    os::unix::fs::{FileExt, MetadataExt as _},
    path::{Path, PathBuf},
};

use weir_core::{Dir, Folder, MetadataExt, OpenOptions};

use super::frames::{Header, scan};

/// Readers of datasets skip a folder that starts with a dot.
const HIDDEN: &str = ".unfinished";

/// In the name of a spool whose end may not be committed, between its own name and its step's tag.
pub(super) const ONCE: &str = "+";

/// The folder that a sink's partitions and spools are below.
pub(super) struct SpoolFolder {
    pub folder: Folder,
    pub path: PathBuf,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Stage {
    Spool,
    Staged,
}

impl Stage {
    pub fn path(self, name: &str) -> String {
        match self {
            Self::Spool => format!("{HIDDEN}/{name}.spool"),
            Self::Staged => format!("{HIDDEN}/{name}.staged"),
        }
    }
}

impl SpoolFolder {
    pub fn new(folder: &Folder, path: &Path) -> Self {
        let path = if path.as_os_str().is_empty() {
            Path::new(".")
        } else {
            path
        };
        Self {
            folder: folder.clone(),
            path: path.to_owned(),
        }
    }

    /// It is opened for each use, since another program may remove it. No path can leave the result.
    pub fn create(&self) -> io::Result<Dir> {
        if let Ok(root) = self.folder.dir(&self.path)
            && root.is_dir(HIDDEN)
        {
            return Ok(root);
        }
        let root = self.folder.create_dir(&self.path)?;
        root.create_dir_all(HIDDEN)?;
        let above = self
            .path
            .ancestors()
            .filter_map(|it| self.folder.dir(it).ok());
        above.for_each(|it| Folder::sync(&it));
        Ok(root)
    }

    pub fn create_spool(&self, name: &str) -> io::Result<File> {
        let (root, mut options) = (self.create()?, OpenOptions::new());
        options.read(true).write(true).create_new(true);
        let file = root
            .open_with(Stage::Spool.path(name), &options)?
            .into_std();
        // Not every file system has locks.
        file.lock().ok();
        sync(&root, HIDDEN);
        Ok(file)
    }

    pub fn has(&self, name: &str, stage: Stage, file: &File) -> bool {
        let found = self.folder.metadata(&self.path.join(stage.path(name)));
        let both = found.ok().zip(file.metadata().ok());
        both.is_some_and(|(found, own)| (found.dev(), found.ino()) == (own.dev(), own.ino()))
    }

    /// Finishes the spools that no process holds. Of those of exactly-once steps, it finishes only
    /// those with `step_tag`, and returns the others' paths.
    pub fn finish_leftovers(&self, step_tag: Option<&str>) -> io::Result<Vec<PathBuf>> {
        let (mut names, mut others) = (BTreeSet::new(), Vec::new());
        for entry in self.create()?.read_dir(HIDDEN)? {
            let name = entry?.file_name().into_string().unwrap_or_default();
            names.extend(
                name.strip_suffix(".spool")
                    .or(name.strip_suffix(".staged"))
                    .map(str::to_owned),
            );
        }
        for name in names {
            let Some((file, stage)) = self.take(&name, false)? else {
                continue;
            };
            let is_others = name
                .split_once(ONCE)
                .is_some_and(|it| Some(it.1) != step_tag);
            match stage {
                Stage::Spool if is_others => others.push(self.show(&stage.path(&name))),
                _ => match self.publish(&name, stage, &file, None) {
                    Err(error) if error.kind() == ErrorKind::Unsupported => {
                        tracing::warn!("{error}")
                    }
                    published => published?,
                },
            }
        }
        Ok(others)
    }

    /// Locks the spool. `None` if it is gone, or is held and this may not `wait`.
    pub fn take(&self, name: &str, wait: bool) -> io::Result<Option<(File, Stage)>> {
        let root = match self.folder.dir(&self.path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            opened => opened?,
        };
        for stage in [Stage::Spool, Stage::Staged] {
            let file =
                match root.open_with(stage.path(name), OpenOptions::new().read(true).write(true)) {
                    Err(error) if error.kind() == ErrorKind::NotFound => continue,
                    // It is another user's.
                    Err(error) if error.kind() == ErrorKind::PermissionDenied && !wait => continue,
                    opened => opened?.into_std(),
                };
            match file.try_lock() {
                Err(TryLockError::WouldBlock) if wait => file.lock()?,
                Err(TryLockError::WouldBlock) => return Ok(None),
                _ => {}
            }
            if file.metadata()?.is_file() && self.has(name, stage, &file) {
                return Ok(Some((file, stage)));
            }
        }
        Ok(None)
    }

    /// `length` is how much of the locked `spool` is delivered, if that is known.
    pub fn publish(
        &self,
        name: &str,
        stage: Stage,
        spool: &File,
        length: Option<u64>,
    ) -> io::Result<()> {
        self.try_publish(name, stage, spool, length)
            .map_err(|error| {
                let path = self.show(&stage.path(name));
                io::Error::new(
                    error.kind(),
                    format!(
                        "the records in `{}` cannot go to their files: {error}",
                        path.display()
                    ),
                )
            })
    }

    fn try_publish(
        &self,
        name: &str,
        stage: Stage,
        spool: &File,
        length: Option<u64>,
    ) -> io::Result<()> {
        if let Some(length) = length.filter(|&it| spool.metadata().is_ok_and(|own| own.len() > it))
        {
            spool.set_len(length)?;
            spool.sync_data()?;
        }
        let (root, mut contents) = (self.create()?, scan(spool)?);
        if length.is_some_and(|it| it != contents.length) {
            let cause = "it is damaged; put back a whole copy, or move it away to go on without its records";
            return Err(io::Error::new(ErrorKind::InvalidData, cause));
        }
        let staged = Stage::Staged.path(name);
        let mut parts = Vec::new();
        if let Some((header, partitions)) = &mut contents.chunks {
            let own_name = name.split(ONCE).next().unwrap_or(name);
            for (partition, files) in partitions.files_mut() {
                for (index, chunks) in files.iter().enumerate() {
                    parts.push(Part {
                        path: format!("{HIDDEN}/{name}.{}.part", parts.len()),
                        target: format!("{partition}{own_name}-{index:05}{}", header.extension),
                        header,
                        chunks,
                    });
                }
            }
        }
        if stage == Stage::Spool {
            let written = parts.iter().try_for_each(|it| it.write(&root, spool));
            // The parts may be what has filled the disk.
            written
                .inspect_err(|_| parts.iter().for_each(|it| drop(root.remove_file(&it.path))))?;
            sync(&root, HIDDEN);
            unless_missing(root.rename(stage.path(name), &root, &staged))?;
            sync(&root, HIDDEN);
        }
        move_into_place(&root, &parts)?;
        if !contents.is_damaged {
            return unless_missing(root.remove_file(&staged));
        }
        let kept = format!("{HIDDEN}/{name}.damaged");
        tracing::error!(
            "`{}` cannot be read past byte {}, so any later records in it are in no file; after a power cut \
             those were not acknowledged, and it can be removed",
            self.show(&kept).display(),
            contents.length
        );
        unless_missing(root.rename(&staged, &root, &kept))
    }

    fn show(&self, path: &str) -> PathBuf {
        self.folder.name(&self.path.join(path))
    }
}

/// One finished file. Both paths are relative to the root.
struct Part<'a> {
    path: String,
    target: String,
    header: &'a Header,
    chunks: &'a [Range<u64>],
}

impl Part<'_> {
    fn write(&self, root: &Dir, spool: &File) -> io::Result<()> {
        let read = |chunk: &Range<u64>| {
            let mut bytes = vec![0; (chunk.end - chunk.start) as usize];
            spool.read_exact_at(&mut bytes, chunk.start).map(|()| bytes)
        };
        let mut out = BufWriter::new(root.create(&self.path)?.into_std());
        self.header
            .container
            .write(self.chunks.iter().map(read), &mut out)?;
        out.flush()?;
        out.get_ref().sync_data()
    }
}

/// One partition that cannot be written does not keep the others back.
fn move_into_place(root: &Dir, parts: &[Part<'_>]) -> io::Result<()> {
    let (mut folders, mut result) = (BTreeSet::new(), Ok(()));
    for part in parts {
        let folder = Path::new(&part.target).parent().unwrap_or(Path::new(""));
        folders.extend(folder.ancestors());
        let moved = match root.try_exists(&part.path) {
            Ok(true) => (root.create_dir_all(folder))
                .and_then(|()| root.rename(&part.path, root, &part.target)),
            found => found.map(drop),
        };
        result = result.and(moved);
    }
    folders.into_iter().for_each(|it| sync(root, it));
    result
}

fn sync(root: &Dir, folder: impl AsRef<Path>) {
    if let Ok(folder) = root.open_dir(Path::new(".").join(folder)) {
        Folder::sync(&folder);
    }
}

/// A spool that another program has removed is still open, and is finished all the same.
fn unless_missing(result: io::Result<()>) -> io::Result<()> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        result => result,
    }
}
