//! Decides which listed file each cursor is in, and which files are new.
//!
//! A cursor stays with its inode while that has its content. Otherwise it moves to a file that has the
//! content and could have been made from its own: a copy, an archive, or a replacement of the same name.
//! Each file has one cursor, so two files with the same content are both read.

use std::{
    collections::{HashMap, HashSet},
    io::{self, ErrorKind},
    sync::Arc,
    time::Duration,
};

use super::{
    content::Content,
    digest::is_rewritten,
    files::Files,
    fingerprint::{Sample, WINDOW},
    listing::{FileId, Listed, Role},
    position::{Cursor, FilesPosition},
    rotation,
};

/// How much of a file's time a copy or an archive may lose, in microseconds.
const TIME_PRECISION: i64 = 2_000_000;

/// How long finishing a copy may take after its last byte was read, likewise.
const COPY_END: i64 = 100_000;

/// How long a finished copy may wait for its original to be truncated.
const COPY_PAUSE: Duration = Duration::from_secs(5);

/// A cursor, and the index of its file.
pub(super) struct Claim {
    pub key: u64,
    pub cursor: Arc<Cursor>,
    pub file: usize,
    /// The file is a copy that ends before what has been read.
    pub is_short: bool,
}

#[derive(Default)]
pub(super) struct Matches {
    pub claims: Vec<Claim>,
    /// The cursors whose content is in no file.
    pub lost: Vec<u64>,
    /// The files without a cursor, apart from copies.
    pub new: Vec<usize>,
    /// The files that could not be examined.
    pub failures: Vec<(usize, io::Error)>,
}

struct Matcher<'a> {
    files: &'a Files,
    listed: &'a [Listed],
    horizon: i64,
    /// Claimed, or not to be claimed.
    is_taken: Vec<bool>,
    matches: Matches,
}

pub(super) fn match_files(files: &Files, listed: &[Listed], position: &FilesPosition) -> Matches {
    let mut matcher = Matcher {
        files,
        listed,
        horizon: position.horizon.unwrap_or(i64::MIN),
        is_taken: vec![false; listed.len()],
        matches: Matches::default(),
    };
    let mut by_id: HashMap<FileId, Vec<usize>> = HashMap::with_capacity(listed.len());
    for (index, file) in listed.iter().enumerate() {
        by_id.entry(file.stat.id).or_default().push(index);
    }
    let same_id = |cursor: &Cursor| by_id.get(&cursor.id).into_iter().flatten().copied();
    let mut open = Vec::from_iter(position.files.iter().map(|it| (*it.0, it.1)));
    open.retain(|&(key, cursor)| {
        let is_idle = |it: &usize| !matcher.is_taken[*it] && cursor.is_done_with(&listed[*it]);
        let idle = same_id(cursor).find(is_idle);
        idle.map(|it| matcher.claim(key, cursor.clone(), it, false))
            .is_none()
    });
    // Copies are found first. If an original were checked first and truncated next, its copy would
    // pass for a new file.
    let copies = matcher.find_copies();
    open.retain(|&(key, cursor)| !same_id(cursor).any(|it| matcher.try_whole(key, cursor, it)));
    if !open.is_empty() {
        matcher.follow_content(&mut open, &copies);
    }
    let is_new = |it: &usize| !matcher.is_taken[*it] && !copies.contains(it);
    let new = (0..listed.len()).filter(is_new);
    Matches {
        lost: open.into_iter().map(|it| it.0).collect(),
        new: new.filter(|it| matcher.is_wanted(&listed[*it])).collect(),
        ..matcher.matches
    }
}

impl Matcher<'_> {
    fn is_wanted(&self, file: &Listed) -> bool {
        match file.role {
            Role::Selected => true,
            Role::Rotated => file.stat.modified > self.horizon,
            Role::Renamed => false,
        }
    }

    fn claim(&mut self, key: u64, mut cursor: Arc<Cursor>, file: usize, is_short: bool) {
        let listed = &self.listed[file];
        if cursor.name != listed.name || cursor.id != listed.stat.id {
            cursor = cursor.moved_to(listed).into();
        }
        self.is_taken[file] = true;
        self.matches.claims.push(Claim {
            key,
            cursor,
            file,
            is_short,
        });
    }

    fn follow_content(&mut self, open: &mut Vec<(u64, &Arc<Cursor>)>, copies: &HashSet<usize>) {
        let listed = self.listed;
        let is_archive_in_progress =
            |it: &usize| copies.contains(it) && rotation::unpacked(&listed[*it].name).is_some();
        let mut free = Vec::from_iter((0..listed.len()).filter(|it| {
            !self.is_taken[*it] && !is_archive_in_progress(it) && listed[*it].role != Role::Renamed
        }));
        free.sort_by_cached_key(|it| listed[*it].order());
        let mut made_from: HashMap<String, Vec<usize>> = HashMap::new();
        for &index in &free {
            let name = &*listed[index].name;
            let originals = rotation::originals(name).chain([name]).map(str::to_owned);
            for original in originals.chain(rotation::distant_originals(name)) {
                made_from.entry(original).or_default().push(index);
            }
        }
        let made_from = |name: &str| made_from.get(name).into_iter().flatten().copied();
        // An archive may have another number, or a name such as `app-2027-01-01.log.gz`.
        free.retain(|it| rotation::unpacked(&listed[*it].name).is_some());
        free.sort_by_key(|it| &listed[*it].name);
        let names: HashSet<&str> = listed.iter().map(|it| &*it.name).collect();
        let archives = |cursor: &Cursor| {
            let stem = rotation::stem(&cursor.name);
            let from = free.partition_point(|it| *listed[*it].name < *stem);
            let count = free[from..].partition_point(|it| listed[*it].name.starts_with(stem));
            let mut archives = free[from..][..if cursor.is_packed { 0 } else { count }].to_vec();
            let is_archive = |it: &usize| rotation::unpacked(&listed[*it].name).is_some();
            let mut originals = rotation::distant_originals(&cursor.name);
            originals.retain(|it| names.contains(&**it));
            originals.extend(cursor.first_name.clone());
            let originals = originals.iter().filter(|_| !cursor.is_packed);
            archives.extend(originals.flat_map(|it| made_from(it)).filter(is_archive));
            archives.sort_by_key(|it| listed[*it].stat.modified);
            archives
        };
        open.retain(|&(key, cursor)| {
            let earliest = cursor.modified.saturating_sub(TIME_PRECISION);
            let mut try_whole = |index: usize| {
                let file = &listed[index];
                // A rotation from before the step may only begin alike.
                (self.is_wanted(file) || file.stat.modified >= earliest)
                    && self.try_whole(key, cursor, index)
            };
            cursor.read.length == 0
                || !(made_from(&cursor.name).any(&mut try_whole)
                    || archives(cursor).into_iter().any(try_whole))
        });
        open.retain(|&(key, cursor)| {
            !made_from(&cursor.name).any(|it| self.try_short(key, cursor, it))
        });
    }

    fn examine<T>(
        &mut self,
        index: usize,
        check: impl FnOnce(&Content) -> io::Result<Option<T>>,
    ) -> Option<T> {
        if self.is_taken[index] {
            return None;
        }
        let found = (self.files.open(&self.listed[index])).and_then(|it| check(&it));
        found.unwrap_or_else(|error| {
            self.is_taken[index] = true;
            self.matches.failures.push((index, error));
            None
        })
    }

    /// Claims the file if it has all that the cursor has read.
    fn try_whole(&mut self, key: u64, cursor: &Arc<Cursor>, index: usize) -> bool {
        let (files, file, format) = (self.files, &self.listed[index], &self.files.format);
        let found = self.examine(index, |content| {
            let sample = cursor.read.find_in(content, format.kind)?;
            if sample.is_some() && is_rewritten(cursor, file, content, files)? {
                return Ok(None);
            }
            // A file that is read as a whole is another once it has grown.
            let is_fixed = !format.is_text() && cursor.line > 0;
            let has_grown = is_fixed && !content.bytes(cursor.read.length, 1)?.is_empty();
            Ok(sample.filter(|_| !has_grown))
        });
        found
            .map(|_| self.claim(key, cursor.clone(), index, false))
            .is_some()
    }

    /// Claims a copy that lacks the last lines that were read, because they were written between the
    /// copying and the truncation.
    fn try_short(&mut self, key: u64, cursor: &Cursor, index: usize) -> bool {
        let (file, format) = (&self.listed[index], &self.files.format);
        let is_earlier = file.stat.modified <= cursor.modified.saturating_add(COPY_END);
        if !format.is_text() || !is_earlier || file.name == cursor.name || !self.is_wanted(file) {
            return false;
        }
        let found = self.examine(index, |content| {
            let read = Sample::read(content, content.length()?, format.kind)?.fingerprint();
            Ok(cursor.read.could_start_with(&read).then_some(read))
        });
        let shortened = found.map(|read| Cursor {
            read,
            digest: None,
            ..cursor.clone()
        });
        (shortened.map(|it| self.claim(key, it.into(), index, true))).is_some()
    }

    /// The rotations that only repeat a file which is still there, as while they are being written.
    fn find_copies(&self) -> HashSet<usize> {
        let listed = self.listed;
        let free = (0..listed.len()).filter(|it| !self.is_taken[*it]);
        let free = free.filter(|it| self.is_wanted(&listed[*it]));
        // Such a name may also be a file's own, so it is not held back for long.
        let distant = |file: &Listed| match self.files.follows && file.stat.age() < COPY_PAUSE {
            true => rotation::distant_originals(&file.name),
            false => Vec::new(),
        };
        let may_be_copy = |it: &Listed| *it.name != *it.family() || !distant(it).is_empty();
        let free = Vec::from_iter(free.filter(|it| may_be_copy(&listed[*it])));
        if free.is_empty() {
            return HashSet::new();
        }
        let by_name: HashMap<&str, &Listed> = listed.iter().map(|it| (&*it.name, it)).collect();
        let is_copy = |index: &usize| {
            let file = &listed[*index];
            let tried = rotation::unpacked(&file.name).map_or(usize::MAX, |_| 1);
            let originals = rotation::originals(&file.name).take(tried);
            let distant = if tried == 1 {
                Vec::new()
            } else {
                distant(file)
            };
            let originals = originals.chain(distant.iter().map(String::as_str));
            originals.filter_map(|it| by_name.get(it)).any(|original| {
                // A file that was rotated by renaming is older than its successor.
                let is_later = tried == 1 || file.stat.id.1 >= original.stat.id.1;
                let is_unsure = |it: io::Error| {
                    matches!(it.kind(), ErrorKind::NotFound | ErrorKind::UnexpectedEof)
                };
                is_later && self.repeats(file, original).unwrap_or_else(is_unsure)
            })
        };
        free.into_iter().filter(is_copy).collect()
    }

    fn repeats(&self, copy: &Listed, original: &Listed) -> io::Result<bool> {
        let (copy, original) = (self.files.open(copy)?, self.files.open(original)?);
        let length = match copy.is_packed() {
            true => WINDOW,
            false => copy.length()?,
        };
        let kind = self.files.format.kind;
        let fingerprint = Sample::read(&copy, length, kind)?.fingerprint();
        Ok(fingerprint.find_in(&original, kind)?.is_some())
    }
}
