//! Tells whether a file is still being written.

use std::{
    collections::HashSet,
    fs::{self, File},
    os::unix::fs::PermissionsExt,
    path::PathBuf,
    sync::Mutex,
    time::{Duration, Instant},
};

use weir_core::{Folder, lock};

use crate::file::file_io::age;

const MAX_AGE: Duration = Duration::from_secs(1);

/// The files that were open for writing, and when. Finding them takes too long to do it for each file.
static WRITTEN: Mutex<Option<(Instant, HashSet<PathBuf>)>> = Mutex::new(None);

/// Whether any process that is visible in `/proc` has the file open for writing.
pub(super) fn has_writer(file: &File) -> bool {
    let Ok(path) = fs::read_link(Folder::alias(file)) else {
        return false;
    };
    // A list from before the file's last change could lack its writer.
    let max_age = MAX_AGE.min(age(file).unwrap_or_default());
    let mut written = lock(&WRITTEN);
    written.take_if(|it| it.0.elapsed() >= max_age);
    let (_, paths) = written.get_or_insert_with(|| (Instant::now(), written_files()));
    paths.contains(&path)
}

fn written_files() -> HashSet<PathBuf> {
    let processes = fs::read_dir("/proc").into_iter().flatten().flatten();
    let folders = processes.flat_map(|it| fs::read_dir(it.path().join("fd")));
    // The permissions of a link in `fd` show the mode in which its file was opened.
    let links = (folders.flatten().flatten())
        .filter(|link| (link.metadata()).is_ok_and(|it| it.permissions().mode() & 0o200 != 0));
    links.flat_map(|it| fs::read_link(it.path())).collect()
}
