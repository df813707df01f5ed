//! Checks the parts of a tree's files that `lsm-tree` uses without checking them. It does check a
//! table's blocks, as it reads them.

use std::{
    fs::{self, File},
    io::{self, Read},
    os::unix::fs::FileExt,
    path::Path,
};

use xxhash_rust::xxh3::xxh3_128;

use super::error::Error;

/// A table ends with the checksum, the offset and the length of its table of contents.
const TRAILER_BYTES: u64 = 32;
const MAX_CONTENTS_BYTES: u64 = 4096;

/// Without this, a damaged list of tables would have the tables that it lacks deleted, a missing
/// list would give an empty tree, and a damaged table of contents could abort the process.
pub(super) fn verify(tree: &Path) -> Result<(), Error> {
    let mismatch = || Error::damaged("one of its files has a wrong checksum");
    let mut current = File::open(tree.join("current"))?;
    let list = tree.join(format!("v{}", u64::from_le_bytes(read(&mut current)?)));
    if read(&mut current)? != xxh3_128(&fs::read(&list)?).to_le_bytes() {
        return Err(mismatch());
    }
    for id in table_ids(&list)? {
        if !has_sound_contents(&tree.join(format!("tables/{id}")))? {
            return Err(mismatch());
        }
    }
    Ok(())
}

/// The list has levels, which have runs, which have tables.
fn table_ids(list: &Path) -> lsm_tree::Result<Vec<u64>> {
    let archive = sfa::Reader::new(list)?;
    let section = archive.toc().section(b"tables");
    let mut section = (section.ok_or(lsm_tree::Error::Unrecoverable)?).buf_reader(list)?;
    let mut ids = Vec::new();
    for _level in 0..u8::from_le_bytes(read(&mut section)?) {
        for _run in 0..u8::from_le_bytes(read(&mut section)?) {
            for _table in 0..u32::from_le_bytes(read(&mut section)?) {
                ids.push(u64::from_le_bytes(read(&mut section)?));
                let _checksum_and_sequence: [u8; 25] = read(&mut section)?;
            }
        }
    }
    Ok(ids)
}

fn has_sound_contents(table: &Path) -> io::Result<bool> {
    let (file, mut trailer) = (File::open(table)?, [0; TRAILER_BYTES as usize]);
    let at = file.metadata()?.len().saturating_sub(TRAILER_BYTES);
    file.read_exact_at(&mut trailer, at)?;
    let mut trailer = &trailer[..];
    let checksum = u128::from_le_bytes(read(&mut trailer)?);
    let offset = u64::from_le_bytes(read(&mut trailer)?);
    let length = u64::from_le_bytes(read(&mut trailer)?);
    let mut contents = vec![0; length.min(MAX_CONTENTS_BYTES) as usize];
    file.read_exact_at(&mut contents, offset)?;
    Ok(xxh3_128(&contents) == checksum)
}

fn read<const N: usize>(from: &mut impl Read) -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    from.read_exact(&mut bytes).map(|()| bytes)
}
