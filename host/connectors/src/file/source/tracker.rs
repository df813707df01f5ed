//! Keeps the cursors in step with the files: it moves them, adds one for each new file, and drops those
//! whose file is gone.

use std::{collections::HashSet, io, path::PathBuf, sync::Arc};

use weir_core::{ConnectorError, GapReporter, Messages, PositionStore};

use super::{
    config::FileSourceFormat as Format,
    files::Files,
    fingerprint::{Sample, WINDOW},
    handles::{Handles, Orphan},
    hashed,
    listing::{Listed, Listing, Role},
    matching::{Matches, match_files},
    position::{Cursor, FilesPosition},
    rotation::{families, family, unpacked},
    unsettled::Unsettled,
};
use crate::common::poll::PageSender;

pub(super) struct Tracker {
    pub files: Files,
    /// As far as pages have been sent.
    pub sent: FilesPosition,
    pub positions: PositionStore,
    pub gaps: GapReporter,
    pub handles: Handles,
    /// `since` is `"start"`.
    pub starts_at_end: bool,
}

#[derive(Default)]
pub(super) struct Tracked {
    /// Each file with its cursor's key.
    pub files: Vec<(u64, Listed)>,
    pub failures: Vec<(PathBuf, io::Error)>,
    /// Files were being rotated, and are left for the next round.
    pub is_partial: bool,
}

/// The cursors that a round sets or removes.
type Changes = Vec<(u64, Option<Arc<Cursor>>)>;

impl Tracker {
    pub fn list(&self) -> Result<Listing, ConnectorError> {
        let known = self.sent.files.values().map(|it| it.id.0).collect();
        self.files.list(&known).map_err(ConnectorError::Permanent)
    }

    /// Lists the files, and sends what that changes in the position as one step.
    pub fn refresh(
        &mut self,
        pages: &PageSender<FilesPosition>,
    ) -> Result<Tracked, ConnectorError> {
        let Listing {
            files: listed,
            failures,
        } = self.list()?;
        if self.files.is_single() && listed.is_empty() && failures.is_empty() {
            let cause = "the file no longer exists".to_owned();
            return Err(ConnectorError::Permanent(cause));
        }
        let (is_first, mut changes) = (self.sent.horizon.is_none(), Changes::new());
        let skips_all = is_first && self.starts_at_end;
        if is_first {
            self.begin(&listed, &mut changes)?;
        }
        let mut matches = match_files(&self.files, &listed, &self.sent);
        self.drop_unwanted(&listed, &mut matches);
        let has_moved = |key: &u64, file: usize| self.sent.files[key].id != listed[file].stat.id;
        let is_eventful = !matches.new.is_empty()
            || !matches.lost.is_empty()
            || matches.claims.iter().any(|it| has_moved(&it.key, it.file));
        let unsettled = match is_eventful {
            true => Unsettled::between(&listed, &self.list()?.files, &self.sent),
            false => Unsettled::default(),
        };
        let is_settled = |file: &Listed| !unsettled.has(&file.name, file.stat.id.0);
        let mut tracked = Tracked {
            failures,
            ..Tracked::default()
        };
        for (index, error) in matches.failures {
            tracked.failures.push((listed[index].path.clone(), error));
        }
        for claim in matches.claims {
            let (file, before) = (&listed[claim.file], &self.sent.files[&claim.key]);
            if !is_settled(file) {
                tracked.is_partial = true;
                continue;
            }
            if claim.is_short && before.done.is_none() {
                self.report_gap(
                    before,
                    "was truncated, and its copy lacks what was written last",
                );
            }
            if !Arc::ptr_eq(before, &claim.cursor) {
                changes.push((claim.key, Some(claim.cursor)));
            }
            tracked.files.push((claim.key, file.clone()));
        }
        if !matches.lost.is_empty() {
            self.drop_lost(
                &matches.lost,
                &listed,
                &unsettled,
                &mut tracked,
                &mut changes,
            )?;
        }
        let mut key = self.sent.files.last_key_value().map_or(0, |it| *it.0);
        for file in matches.new.into_iter().map(|it| &listed[it]) {
            match is_settled(file).then(|| self.new_cursor(file, skips_all)) {
                None => tracked.is_partial = true,
                Some(Err(error)) => tracked.failures.push((file.path.clone(), error)),
                Some(Ok(cursor)) => {
                    key += 1;
                    changes.push((key, Some(cursor.into())));
                    tracked.files.push((key, file.clone()));
                }
            }
        }
        if is_first || !changes.is_empty() {
            let horizon = self.sent.horizon;
            let apply = move |position: &mut FilesPosition| {
                (position.horizon, position.hashed) = (horizon, None);
                for (key, cursor) in changes.iter().cloned() {
                    match cursor {
                        Some(cursor) => position.files.insert(key, cursor),
                        None => position.files.remove(&key),
                    };
                }
            };
            apply(&mut self.sent);
            pages.blocking_send(Messages::default(), move |_, position| apply(position));
        }
        self.handles.retain(&self.sent);
        Ok(tracked)
    }

    /// The first poll decides which rotations predate the step.
    fn begin(&mut self, listed: &[Listed], changes: &mut Changes) -> Result<(), ConnectorError> {
        let is_old = |it: &&Listed| it.role == Role::Rotated && !it.stat.age().is_zero();
        let newest = listed
            .iter()
            .filter(is_old)
            .map(|it| it.stat.modified)
            .max();
        self.sent.horizon = newest.or(Some(0));
        let Some(saved) = self.sent.hashed.take() else {
            return Ok(());
        };
        let Some((file, cursor)) = hashed::find(listed, &saved, &self.files)? else {
            return self.start_over();
        };
        if file.role == Role::Rotated {
            self.sent.horizon = Some(file.stat.modified);
        }
        self.sent.files.insert(0, cursor.clone());
        changes.push((0, Some(cursor)));
        Ok(())
    }

    fn start_over(&self) -> Result<(), ConnectorError> {
        let cause = "the file has changed since its checkpoint";
        self.positions.start_over(cause)?;
        tracing::info!("{cause}, and is read from its start");
        Ok(())
    }

    fn drop_unwanted(&self, listed: &[Listed], matches: &mut Matches) {
        let (is_single, is_text) = (self.files.is_single(), self.files.format.is_text());
        // Beside a single file that has not been rotated, a name such as `in.1` is a coincidence.
        let takes_rotations = !is_single
            || (matches.claims.iter())
                .any(|it| listed[it.file].role != Role::Selected || it.cursor.read.length == 0);
        matches.new.retain(|&index| {
            let file = &listed[index];
            let is_old = self.sent.since.is_some_and(|it| file.stat.modified < it);
            let is_archive = unpacked(&file.name).is_some();
            // Fewer bytes do not show yet that a file is compressed.
            let is_empty = file.stat.size < if is_archive { 4 } else { 1 };
            let is_selected = file.role == Role::Selected;
            (!is_old || (is_text && !is_archive))
                && (!is_empty || (is_single && is_selected))
                && (is_selected || (takes_rotations && is_text))
        });
    }

    fn new_cursor(&self, file: &Listed, skips_all: bool) -> io::Result<Cursor> {
        let (content, format) = (self.files.open(file)?, &self.files.format);
        let is_old = self.sent.since.is_some_and(|it| file.stat.modified < it);
        let is_skipped = format.is_text() && (is_old || skips_all);
        let length = match is_skipped {
            true => content.length()?,
            false if format.is_text() && !self.files.is_single() => WINDOW,
            false => 0,
        };
        Ok(Cursor {
            read: Sample::read(&content, length, format.kind)?.fingerprint(),
            done: is_skipped.then(|| file.stat.stamp(content.is_packed())),
            is_skipped,
            ..self.files.new_cursor(file, &content)
        })
    }

    fn drop_lost(
        &mut self,
        lost: &[u64],
        listed: &[Listed],
        unsettled: &Unsettled,
        tracked: &mut Tracked,
        changes: &mut Changes,
    ) -> Result<(), ConnectorError> {
        let names: HashSet<&str> = listed.iter().map(|it| &*it.name).collect();
        let failed = tracked.failures.iter().map(|it| it.0.to_string_lossy());
        let failed: HashSet<PathBuf> = failed
            .flat_map(|it| families(&it))
            .map(PathBuf::from)
            .collect();
        for &key in lost {
            let cursor = self.sent.files[&key].clone();
            let mut paths = families(&cursor.name).map(|it| self.files.pattern.base.join(it));
            // Its content may be in what could not be examined.
            if paths.any(|path| path.ancestors().any(|it| failed.contains(it))) {
                continue;
            }
            if unsettled.has(&cursor.name, cursor.id.0) {
                tracked.is_partial = true;
                continue;
            }
            match self.handles.orphan(key, &cursor, &self.files) {
                Some(Orphan::Open(file)) => tracked.files.push((key, file)),
                Some(Orphan::Finished) => changes.push((key, None)),
                None => {
                    let is_current =
                        cursor.first_name.is_none() && *family(&cursor.name) == *cursor.name;
                    self.account_for(&cursor, is_current && names.contains(&*cursor.name))?;
                    changes.push((key, None));
                }
            }
        }
        Ok(())
    }

    /// Says what the loss of a cursor's file means.
    fn account_for(&self, cursor: &Cursor, is_replaced: bool) -> Result<(), ConnectorError> {
        let is_text = self.files.format.is_text();
        if self.files.is_single() && self.files.pattern.matches(&cursor.name) {
            return if cursor.line > 0 {
                self.start_over()
            } else {
                Ok(())
            };
        }
        let is_superseded = is_replaced && self.files.format.kind == Format::Whole;
        if cursor.done.is_none() && !is_superseded {
            self.report_gap(cursor, "was removed or truncated before all of it was read");
        } else if is_replaced && is_text && !cursor.is_packed {
            self.report_gap(
                cursor,
                "was replaced or truncated, and no rotation has its content",
            );
        }
        Ok(())
    }

    fn report_gap(&self, cursor: &Cursor, what: &str) {
        // Once the step has ended, every read fails, and nothing more is stored.
        if self.files.cancelled.is_cancelled() {
            return;
        }
        let (name, line) = (&cursor.name, cursor.line);
        let what = format!("`{name}` {what}; whatever it held after line {line} is lost");
        self.gaps.report(None, &what);
    }
}
