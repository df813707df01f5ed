//! Decides which files to read, and in what order.

use std::collections::HashSet;

use tokio::time::Instant;
use weir_core::{ConnectorError, records::Field};

use super::{
    config::FileSourceFormat as Format,
    failures::Failures,
    files::Files,
    listing::{Listed, Role},
    outbox::{Outbox, partition},
    pass::{Pass, PassError, Passed},
    position::{Cursor, FilesPosition},
    regular_file::{Ending, QUIET_PERIOD},
    tracker::Tracker,
    waits::{Left, Quiet, RETRY_INTERVAL, Waits},
    writers::has_writer,
};
use crate::common::poll::{PageSender, PartitionUpdate};

pub(super) struct Rounds {
    pub tracker: Tracker,
    fields: Vec<Field>,
    is_first: bool,
    waits: Waits,
    /// Without `poll`: the cursors that this run is done with.
    finished: HashSet<u64>,
    failures: Failures,
}

impl Rounds {
    pub fn new(tracker: Tracker, fields: Vec<Field>) -> Self {
        Self {
            tracker,
            fields,
            is_first: true,
            waits: Waits::default(),
            finished: HashSet::new(),
            failures: Failures::default(),
        }
    }

    /// Gives each changed file one turn.
    pub fn round(&mut self, pages: &PageSender<FilesPosition>) -> Result<Left, ConnectorError> {
        let began = Instant::now();
        let tracked = self.tracker.refresh(pages)?;
        if std::mem::take(&mut self.is_first) {
            self.log_start();
        }
        let Tracker {
            files,
            sent,
            handles,
            ..
        } = &mut self.tracker;
        let mut left = if tracked.is_partial {
            Left::Soon
        } else {
            Left::Nothing
        };
        let (mut present, mut changed, mut partitions) = (HashSet::new(), Vec::new(), Vec::new());
        for (path, error) in tracked.failures {
            left = left.max(self.failures.add_unless_passing(files, &path, error)?);
            present.insert(path);
        }
        for (key, file) in tracked.files {
            let cursor = &sent.files[&key];
            let is_done = cursor.is_done_with(&file) || self.finished.contains(&key);
            if files.lists_partitions {
                let is_caught_up = is_done || self.waits.is_stuck(key, &file.stat);
                partitions.push((partition(cursor), is_caught_up));
            }
            if !is_done {
                present.insert(file.path.clone());
                changed.push((key, file));
            } else if files.keeps_handles()
                && !cursor.is_packed
                && handles.has_room_for(key)
                && let Ok(content) = files.open(&file)
            {
                handles.keep(key, &content);
            }
        }
        if files.lists_partitions {
            pages.update_partitions(PartitionUpdate::All(began, partitions));
        }
        let follows = files.follows;
        if follows {
            self.failures.retain(&present);
        }
        self.waits.retain(&changed.iter().map(|it| it.0).collect());
        changed.sort_by_cached_key(|it| it.1.order());
        for family in changed.chunk_by(|a, b| a.1.family() == b.1.family()) {
            left = left.max(self.read_family(family, pages)?);
        }
        if !follows && left == Left::Nothing {
            self.failures.check()?;
        }
        Ok(left)
    }

    /// Reads a file's rotations, and then the file itself.
    fn read_family(
        &mut self,
        family: &[(u64, Listed)],
        pages: &PageSender<FilesPosition>,
    ) -> Result<Left, ConnectorError> {
        let mut left = Left::Nothing;
        for (key, file) in family {
            if self.tracker.files.cancelled.is_cancelled() {
                break;
            }
            let pending = self.waits.pending(*key, &file.stat);
            match pending.map_or_else(|| self.read(*key, file, pages), Ok) {
                Ok(Left::Now) => return Ok(Left::Now),
                Ok(later) => left = left.max(later),
                Err(PassError::Moved) => return Ok(Left::Soon),
                Err(PassError::Fatal(error)) => return Err(error),
                Err(PassError::Unreadable(cause)) => {
                    (self.failures).add(&self.tracker.files, &file.path, &cause)?;
                    self.waits.defer(*key, (RETRY_INTERVAL, Left::Nothing));
                }
            }
            if !self.tracker.files.follows {
                self.finished.insert(*key);
            }
        }
        Ok(left)
    }

    fn read(
        &mut self,
        key: u64,
        file: &Listed,
        pages: &PageSender<FilesPosition>,
    ) -> Result<Left, PassError> {
        let (tracker, age) = (&mut self.tracker, self.waits.attempt(key, &file.stat));
        let (files, fields) = (&tracker.files, &self.fields[..]);
        let content = &files.open(file)?;
        let is_plain_text = files.format.is_text() && !content.is_packed();
        if files.follows && !is_plain_text && age < QUIET_PERIOD {
            return Err(PassError::Moved);
        }
        if files.follows && !is_plain_text && has_writer(&content.file) {
            return Ok(self.waits.defer(key, (QUIET_PERIOD, Left::Nothing)));
        }
        if files.keeps_handles() {
            tracker.handles.keep(key, content);
        }
        let cursor = tracker.sent.files.get_mut(&key).ok_or(PassError::Moved)?;
        let is_current = file.role == Role::Selected && cursor.first_name.is_none();
        let quiet = Quiet {
            age,
            may_grow: is_plain_text && is_current,
            record_timeout: files.format.multiline.as_ref().map(|it| it.1),
        };
        let has_checkpoint = files.has_checkpoint;
        let ending = match files.follows {
            true => quiet.ending(file.stat.size),
            false => Ending::Wait { has_checkpoint },
        };
        let mut pass = Pass {
            files,
            content,
            positions: &tracker.positions,
            out: Outbox {
                files,
                fields,
                pages,
                key,
                cursor,
            },
        };
        let passed = pass.run(ending)?;
        self.failures.remove(&file.path);
        match passed {
            Passed::Done => {}
            Passed::More => return Ok(Left::Now),
            Passed::Unfinished if files.follows => {
                return Ok(self.waits.defer(key, quiet.next_attempt()));
            }
            Passed::Unfinished => warn_unfinished(files, file, cursor),
        }
        if is_current && files.lists_partitions {
            pages.update_partitions(PartitionUpdate::CaughtUp(partition(cursor)));
        }
        Ok(Left::Nothing)
    }

    fn log_start(&self) {
        let Tracker { files, sent, .. } = &self.tracker;
        let mut begun = sent.files.values().filter(|it| it.line > 0);
        match files.pattern.only_name() {
            _ if sent.files.is_empty() => tracing::info!("no file has anything to read yet"),
            None => match begun.count() {
                0 => {}
                count => tracing::info!("going on in {count} of {} files", sent.files.len()),
            },
            Some(name) => match begun.find(|it| it.name == name) {
                Some(_) if files.format.kind == Format::Whole => tracing::info!(
                    "the file has not changed since its checkpoint, and is passed over"
                ),
                Some(cursor) => tracing::info!("going on after line {}", cursor.line),
                None => {}
            },
        }
    }
}

fn warn_unfinished(files: &Files, file: &Listed, cursor: &Cursor) {
    let line = cursor.start.1.max(cursor.line) + 1;
    let what = match (files.format.is_text(), files.is_single()) {
        (true, true) => format!("line {line}"),
        (true, false) => format!("line {line} of `{}`", file.name),
        (false, _) => files.describe(&file.path),
    };
    tracing::warn!("{what} is still being written, and is left for the next run");
}
