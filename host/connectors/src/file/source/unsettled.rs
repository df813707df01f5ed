//! What differs between two listings. Rotation renames many files, and a listing can miss any of them.

use std::collections::HashSet;

use super::{
    listing::Listed,
    position::FilesPosition,
    rotation::{families, unpacked},
};

#[derive(Default)]
pub(super) struct Unsettled {
    families: HashSet<String>,
    /// Without the ending of an archive.
    names: HashSet<String>,
    inodes: HashSet<u64>,
}

impl Unsettled {
    pub fn between(first: &[Listed], second: &[Listed], position: &FilesPosition) -> Self {
        let [first, second] = [first, second]
            .map(|all| HashSet::<_>::from_iter(all.iter().map(|it| (&*it.name, it.stat.id.0))));
        let names = first.union(&second).map(|it| it.0);
        let names: HashSet<&str> = names
            .chain(position.files.values().map(|it| &*it.name))
            .collect();
        let mut unsettled = Self::default();
        for &(name, inode) in first.symmetric_difference(&second) {
            unsettled.inodes.insert(inode);
            (unsettled.names).insert(unpacked(name).unwrap_or(name).to_owned());
            // Numbered files that are not rotations of any must not hold each other up.
            (unsettled.families).extend(families(name).filter(|it| names.contains(&**it)));
        }
        unsettled
    }

    pub fn has(&self, name: &str, inode: u64) -> bool {
        !self.inodes.is_empty()
            && (self.inodes.contains(&inode)
                || self.names.contains(name)
                || families(name).any(|it| self.families.contains(&it)))
    }
}
