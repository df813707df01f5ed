//! Keeps the most active files open, so that their last lines can be read even if they are deleted or
//! moved out of sight.

use std::{
    collections::HashMap,
    fs::File,
    sync::Arc,
    time::{Duration, Instant},
};

use super::{
    content::Content,
    digest::is_rewritten,
    files::Files,
    listing::{Listed, Role, Stat},
    position::{Cursor, FilesPosition},
    writers::has_writer,
};

const MAX_OPEN: usize = 64;

/// How long a file that is gone stays open after its last change, for a writer that Weir cannot see.
const LINGER: Duration = Duration::from_secs(5);

/// By the keys of their cursors.
#[derive(Default)]
pub(super) struct Handles(HashMap<u64, Handle>);

struct Handle {
    file: Arc<File>,
    read_at: Instant,
}

/// A file that is in no listing.
pub(super) enum Orphan {
    Open(Listed),
    Finished,
}

impl Handles {
    pub fn has_room_for(&self, key: u64) -> bool {
        self.0.len() < MAX_OPEN && !self.0.contains_key(&key)
    }

    pub fn keep(&mut self, key: u64, content: &Content) {
        if content.is_packed() {
            self.0.remove(&key);
            return;
        }
        let (file, read_at) = (content.file.clone(), Instant::now());
        self.0.insert(key, Handle { file, read_at });
        if self.0.len() > MAX_OPEN
            && let Some((&idlest, _)) = self.0.iter().min_by_key(|it| it.1.read_at)
        {
            self.0.remove(&idlest);
        }
    }

    pub fn retain(&mut self, position: &FilesPosition) {
        self.0.retain(|key, _| position.files.contains_key(key));
    }

    /// `None` unless the cursor's file is open, and still has its content.
    pub fn orphan(&self, key: u64, cursor: &Cursor, files: &Files) -> Option<Orphan> {
        let Handle { file, read_at } = self.0.get(&key)?;
        let listed = Listed {
            path: files.pattern.base.join(&*cursor.name),
            name: cursor.name.clone(),
            role: Role::Renamed,
            stat: Stat::of(file).ok()?,
            handle: Some(file.clone()),
        };
        let content = files.open(&listed).ok()?;
        cursor.read.find_in(&content, files.format.kind).ok()??;
        if is_rewritten(cursor, &listed, &content, files).ok()? {
            return None;
        }
        let is_finished =
            cursor.is_done_with(&listed) && read_at.elapsed() >= LINGER && !has_writer(file);
        Some(if is_finished {
            Orphan::Finished
        } else {
            Orphan::Open(listed)
        })
    }
}
