//! Turns a position of version 1, which hashes all that was read, into a cursor.

use std::{
    cmp::Reverse,
    io::{self, Read},
    sync::Arc,
};

use sha2::{Digest, Sha256};
use weir_core::ConnectorError;
use weir_formats::framing::unreadable;

use super::{
    config::FileSourceFormat as Format,
    files::Files,
    fingerprint::Sample,
    listing::{Listed, Role},
    position::{Cursor, HashedPosition},
};

/// Looks in the file itself, and then in its rotations.
pub(super) fn find<'a>(
    listed: &'a [Listed],
    saved: &HashedPosition,
    files: &Files,
) -> Result<Option<(&'a Listed, Arc<Cursor>)>, ConnectorError> {
    let mut listed = Vec::from_iter(listed);
    listed.sort_by_cached_key(|it| Reverse(it.order()));
    for file in listed {
        match cursor_in(file, saved, files) {
            Ok(Some(cursor)) => return Ok(Some((file, cursor.into()))),
            Err(error) if file.role == Role::Selected => {
                let cause = format!("{}: {}", files.describe(&file.path), unreadable(error));
                return Err(ConnectorError::Permanent(cause));
            }
            _ => {}
        }
    }
    Ok(None)
}

/// `None` if `saved` is a position in other content.
fn cursor_in(file: &Listed, saved: &HashedPosition, files: &Files) -> io::Result<Option<Cursor>> {
    let content = files.open(file)?;
    let mut with_hole = content.clone();
    with_hole.hole = 0;
    let mut hash = Sha256::new();
    io::copy(&mut with_hole.reader(0)?.take(saved.length), &mut hash)?;
    let kind = files.format.kind;
    if format!("{:x}", hash.finalize()) != saved.sha256
        || (kind == Format::Whole && content.length()? > saved.length)
    {
        return Ok(None);
    }
    let length = saved.length.saturating_sub(content.hole);
    Ok(Some(Cursor {
        line: saved.line,
        read: Sample::read(&content, length, kind)?.fingerprint(),
        ..files.new_cursor(file, &content)
    }))
}
