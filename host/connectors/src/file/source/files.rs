//! The files of a configured source, and how they are read.

use std::{collections::HashSet, io, path::Path};

use tokio_util::sync::CancellationToken;
use weir_core::Folder;
use weir_formats::parquet::is_data_file;

use super::{
    config::FileSourceFormat as Format,
    content::Content,
    format::ReadFormat,
    listing::{Listed, Lister, Listing, Role},
    pattern::Pattern,
    position::Cursor,
    rotation,
};

#[derive(Clone)]
pub(super) struct Files {
    pub folder: Folder,
    pub pattern: Pattern,
    pub format: ReadFormat,
    pub follows: bool,
    pub has_checkpoint: bool,
    /// Whether the source has the field `file_name`.
    pub has_file_name: bool,
    /// Whether each file has its own event time.
    pub lists_partitions: bool,
    /// Cancelled when the connection ends.
    pub cancelled: CancellationToken,
}

impl Files {
    /// Whether this is one file that is read once.
    pub fn is_single(&self) -> bool {
        !self.follows && self.pattern.only_name().is_some()
    }

    /// Whether nothing will ever resume from the position.
    pub fn is_one_off(&self) -> bool {
        self.is_single() && !self.has_checkpoint
    }

    /// Whether a file may get more lines after it has been deleted.
    pub fn keeps_handles(&self) -> bool {
        self.follows && self.format.is_text()
    }

    /// `known` are the inodes of the files that have been read.
    pub fn list(&self, known: &HashSet<u64>) -> Result<Listing, String> {
        let lister = Lister {
            folder: &self.folder,
            pattern: &self.pattern,
            // A single file that is replaced often leaves a backup, which must not take its cursor.
            known: if self.is_single() {
                &HashSet::new()
            } else {
                known
            },
        };
        let mut listing = match self.is_one_off() {
            true => lister.without_rotations(),
            false => lister.list()?,
        };
        if self.format.kind == Format::Parquet && self.pattern.only_name().is_none() {
            listing.files.retain(|it| is_data_file(&it.name));
        }
        Ok(listing)
    }

    pub fn open(&self, file: &Listed) -> io::Result<Content> {
        Content::new(file.open(&self.folder)?, &self.format, &self.cancelled)
    }

    pub fn describe(&self, path: &Path) -> String {
        format!("file `{}`", self.folder.name(path).display())
    }

    /// At the start of `file`. A rotation that `path` does not match goes by the name that it had.
    pub fn new_cursor(&self, file: &Listed, content: &Content) -> Cursor {
        let original = rotation::originals(&file.name).find(|it| self.pattern.matches(it));
        Cursor {
            name: file.name.clone(),
            first_name: (original.filter(|_| file.role == Role::Rotated)).map(str::to_owned),
            id: file.stat.id,
            modified: file.stat.modified,
            is_packed: content.is_packed(),
            ..Cursor::default()
        }
    }
}
