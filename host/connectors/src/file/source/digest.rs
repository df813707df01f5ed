//! Notices a file that was written anew with only its middle changed, which a fingerprint does not.

use std::io::{self, Read};

use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::{
    content::Content, files::Files, fingerprint::WINDOW, listing::Listed, position::Cursor,
};

const BLOCK: usize = WINDOW as usize;

/// A file that has grown in place was probably appended to, so it is checked only up to this size.
const MAX_CHECKED_GROWN: u64 = 64 << 20;

/// If it is followed, it is also checked only after a pause of this many microseconds.
const LONG_PAUSE: u64 = 3_600_000_000;

/// Adds each whole block of `bytes` to `digest`. The rest is within the fingerprint's tail.
pub(super) fn add_blocks(digest: u64, bytes: &[u8]) -> u64 {
    let (blocks, _) = bytes.as_chunks::<BLOCK>();
    (blocks.iter()).fold(digest, |digest, block| xxh3_64_with_seed(block, digest))
}

/// The digest of the first `length` bytes.
pub(super) fn of(content: &Content, length: u64) -> io::Result<u64> {
    let (mut reader, mut digest) = (content.reader(0)?.take(length), 0);
    let mut bytes = Vec::with_capacity(4 * BLOCK);
    while reader.by_ref().take(4 * WINDOW).read_to_end(&mut bytes)? > 0 {
        digest = add_blocks(digest, &bytes);
        bytes.clear();
    }
    Ok(digest)
}

/// Whether `file`, which has the cursor's fingerprint, differs in the middle of what was read.
pub(super) fn is_rewritten(
    cursor: &Cursor,
    file: &Listed,
    content: &Content,
    files: &Files,
) -> io::Result<bool> {
    let (length, pause) = (
        cursor.read.length,
        file.stat.modified.abs_diff(cursor.modified),
    );
    let is_suspect = if file.stat.id != cursor.id {
        file.name == cursor.name
    } else if content.is_packed() || file.stat.size == content.hole + length {
        pause > 0
    } else {
        let is_rare = !files.follows || pause >= LONG_PAUSE;
        pause > 0 && is_rare && length <= MAX_CHECKED_GROWN
    };
    match cursor.digest.filter(|_| is_suspect) {
        Some(digest) => Ok(of(content, length)? != digest),
        None => Ok(false),
    }
}
