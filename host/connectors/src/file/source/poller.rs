//! Decides which files to read in each poll, and in what order.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    io::ErrorKind,
    path::{Path, PathBuf},
    sync::{Arc, Mutex},
    time::Duration,
};

use async_trait::async_trait;
use tokio::time::Instant;
use tokio_util::sync::{CancellationToken, DropGuard};
use weir_core::{ConnectorError, blocking, lock, records::Field};
use weir_formats::framing::unreadable;

use super::{
    config::FileSourceFormat as Format,
    files::Files,
    handles::Handles,
    listing::{Listed, Role},
    pass::{Pass, PassError, Passed, partition},
    position::FilesPosition,
    regular_file::{Ending, QUIET_PERIOD},
    tracker::Tracker,
    writers::has_writer,
};
use crate::common::poll::{
    PageSender, PartitionUpdate, PollOptions, PollOutcome, Pollable, Poller, fingerprint, pin_since,
};

/// How long a followed file's last line may wait for its line break, if the file has no writer.
const LINE_TIMEOUT: Duration = Duration::from_secs(60);

/// How often an unchanged file is tried again, if it has a writer or could not be read.
const RETRY_INTERVAL: Duration = Duration::from_secs(5);

pub(super) struct PolledFiles {
    pub files: Files,
    /// In microseconds since 1970.
    pub since: Option<i64>,
    pub starts_at_end: bool,
}

#[async_trait]
impl Pollable for PolledFiles {
    type Position = FilesPosition;

    fn init_position(&self, position: &mut FilesPosition) -> bool {
        pin_since(&mut position.since, &self.since)
    }

    async fn open(
        &self,
        options: PollOptions<FilesPosition>,
    ) -> Result<Box<dyn Poller<FilesPosition>>, ConnectorError> {
        let (mut files, cancelled) = (self.files.clone(), CancellationToken::new());
        files.cancelled = cancelled.clone();
        let rounds = Rounds {
            is_resuming: !options.position.files.is_empty() || options.position.hashed.is_some(),
            tracker: Tracker {
                files,
                sent: options.position,
                positions: options.positions,
                gaps: options.gaps,
                handles: Handles::default(),
                starts_at_end: self.starts_at_end,
            },
            fields: options.fields,
            waiting: HashMap::new(),
            finished: HashSet::new(),
            failures: BTreeMap::new(),
        };
        Ok(Box::new(FilePoller {
            rounds: Arc::new(Mutex::new(rounds)),
            _cancel: cancelled.drop_guard(),
        }))
    }
}

struct FilePoller {
    rounds: Arc<Mutex<Rounds>>,
    _cancel: DropGuard,
}

impl FilePoller {
    async fn on_thread<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Rounds) -> Result<T, ConnectorError> + Send + 'static,
    ) -> Result<T, ConnectorError> {
        let (rounds, span) = (self.rounds.clone(), tracing::Span::current());
        blocking(move || Ok(span.in_scope(|| work(&mut lock(&rounds))))).await?
    }
}

#[async_trait]
impl Poller<FilesPosition> for FilePoller {
    async fn change_token(&mut self) -> Result<u64, ConnectorError> {
        let listing = self.on_thread(|it| it.tracker.list()).await?;
        let stamps = listing
            .files
            .iter()
            .map(|it| it.stat.stamp(false).to_le_bytes());
        Ok(fingerprint(stamps))
    }

    async fn poll(
        &mut self,
        pages: &PageSender<FilesPosition>,
    ) -> Result<PollOutcome, ConnectorError> {
        loop {
            let pages = pages.clone();
            match self.on_thread(move |it| it.round(&pages)).await? {
                Left::Nothing => return Ok(PollOutcome::CaughtUp),
                Left::Soon => return Ok(PollOutcome::HeldBack),
                Left::Now => {}
            }
        }
    }
}

/// When more can be read.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Left {
    Nothing,
    Soon,
    Now,
}

/// A file that is not worth reading again before `due`, unless it changes.
struct Waiting {
    stamp: u64,
    /// When that stamp was first seen. The file's own time may be in the future.
    since: Instant,
    due: Instant,
    left: Left,
}

struct Rounds {
    tracker: Tracker,
    fields: Vec<Field>,
    is_resuming: bool,
    waiting: HashMap<u64, Waiting>,
    /// Without `poll`: the cursors that this run is done with.
    finished: HashSet<u64>,
    /// What has been logged about each file that cannot be read.
    failures: BTreeMap<PathBuf, String>,
}

impl Rounds {
    /// Gives each changed file one turn.
    fn round(&mut self, pages: &PageSender<FilesPosition>) -> Result<Left, ConnectorError> {
        let began = Instant::now();
        let tracked = self.tracker.refresh(pages)?;
        let files = self.tracker.files.clone();
        if std::mem::take(&mut self.is_resuming) {
            self.log_resuming();
        }
        let mut left = if tracked.is_partial {
            Left::Soon
        } else {
            Left::Nothing
        };
        let mut present = HashSet::new();
        for (path, error) in tracked.failures {
            match error.kind() {
                ErrorKind::NotFound if path == files.pattern.base && files.follows => {}
                ErrorKind::NotFound if path != files.pattern.base => left = Left::Soon,
                // An archive that is being written.
                ErrorKind::UnexpectedEof if files.follows && self.is_fresh(&path) => {}
                _ => self.fail(&path, &unreadable(error))?,
            }
            present.insert(path);
        }
        let (cursors, mut changed) = (&self.tracker.sent.files, Vec::new());
        let mut partitions = Vec::new();
        for (key, file) in tracked.files {
            let is_done = cursors[&key].is_done_with(&file) || self.finished.contains(&key);
            if files.pattern.only_name().is_none() {
                let is_stuck = self.waiting.get(&key).is_some_and(|it| {
                    it.left == Left::Nothing && it.stamp == file.stat.stamp(false)
                });
                partitions.push((partition(&cursors[&key]), is_done || is_stuck));
            }
            if !is_done {
                changed.push((key, file));
            } else if files.follows
                && files.format.is_text()
                && !cursors[&key].is_packed
                && self.tracker.handles.has_room_for(key)
                && let Ok(content) = files.open(&file)
            {
                self.tracker.handles.keep(key, &content);
            }
        }
        if files.pattern.only_name().is_none() {
            pages.update_partitions(PartitionUpdate::All(began, partitions));
        }
        self.waiting.retain(|key, _| cursors.contains_key(key));
        changed.sort_by_cached_key(|it| it.1.order());
        present.extend(changed.iter().map(|it| it.1.path.clone()));
        self.failures
            .retain(|it, _| !files.follows || present.contains(it));
        for family in changed.chunk_by(|a, b| a.1.family() == b.1.family()) {
            left = left.max(self.read_family(family, pages)?);
        }
        match self.failures.values().next() {
            Some(first) if !files.follows && left == Left::Nothing => {
                Err(ConnectorError::Permanent(match self.failures.len() {
                    1 => first.clone(),
                    count => format!("{count} files cannot be read, such as {first}"),
                }))
            }
            _ => Ok(left),
        }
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
            match self.read(*key, file, pages) {
                Ok(Left::Now) => return Ok(Left::Now),
                Ok(later) => left = left.max(later),
                Err(PassError::Moved) => return Ok(Left::Soon),
                Err(PassError::Fatal(error)) => return Err(error),
                Err(PassError::Unreadable(cause)) => {
                    self.fail(&file.path, &cause)?;
                    self.wait(*key, RETRY_INTERVAL, Left::Nothing);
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
        let (stamp, now) = (file.stat.stamp(false), Instant::now());
        let waiting = self.waiting.remove(&key).filter(|it| it.stamp == stamp);
        let Waiting {
            since, due, left, ..
        } = *self
            .waiting
            .entry(key)
            .or_insert(waiting.unwrap_or(Waiting {
                stamp,
                since: now,
                due: now,
                left: Left::Nothing,
            }));
        if now < due {
            return Ok(left);
        }
        let Tracker {
            files,
            sent,
            positions,
            handles,
            ..
        } = &mut self.tracker;
        let (content, age) = (files.open(file)?, file.stat.age().max(now - since));
        let can_grow = files.format.is_text() && !content.is_packed();
        if files.follows && !can_grow && age < QUIET_PERIOD {
            return Err(PassError::Moved);
        }
        if files.follows && !can_grow && has_writer(&content.file) {
            return Ok(self.wait(key, QUIET_PERIOD, Left::Nothing));
        }
        let cursor = sent.files.get_mut(&key).ok_or(PassError::Moved)?;
        let is_current = file.role == Role::Selected && cursor.first_name.is_none();
        let timeout = if can_grow && is_current {
            LINE_TIMEOUT
        } else {
            QUIET_PERIOD
        };
        let pause = files.format.multiline.as_ref().map(|it| it.1);
        let ending = match files.follows {
            true => Ending::Leave {
                size: file.stat.size,
                is_old: age >= timeout,
                is_idle: pause.is_some_and(|it| age >= it),
            },
            false => Ending::Wait {
                has_checkpoint: files.has_checkpoint,
            },
        };
        if files.follows && files.format.is_text() {
            handles.keep(key, &content);
        }
        let (fields, content) = (&self.fields, &content);
        let passed = Pass {
            files,
            fields,
            positions,
            pages,
            key,
            cursor,
            content,
        }
        .run(ending)?;
        self.failures.remove(&file.path);
        match passed {
            Passed::More => return Ok(Left::Now),
            Passed::Done => drop(self.waiting.remove(&key)),
            Passed::Unfinished if files.follows => {
                // Only a record that is sure to come soon keeps the step from being idle.
                let pause = pause.map(|it| it.min(timeout).saturating_sub(age));
                return Ok(match (pause, timeout.saturating_sub(age)) {
                    (Some(pause), _) if !pause.is_zero() => self.wait(key, pause, Left::Soon),
                    (_, Duration::ZERO) => self.wait(key, RETRY_INTERVAL, Left::Nothing),
                    (_, rest) if !is_current => self.wait(key, rest, Left::Soon),
                    (_, rest) => self.wait(key, rest.min(RETRY_INTERVAL), Left::Nothing),
                });
            }
            Passed::Unfinished => {
                let what = match (files.format.is_text(), files.is_single()) {
                    (true, true) => format!("line {}", cursor.start.1 + 1),
                    (true, false) => format!("line {} of `{}`", cursor.start.1 + 1, file.name),
                    (false, _) => files.describe(&file.path),
                };
                tracing::warn!("{what} is still being written, and is left for the next run");
            }
        }
        if is_current && files.pattern.only_name().is_none() {
            pages.update_partitions(PartitionUpdate::CaughtUp(partition(cursor)));
        }
        Ok(Left::Nothing)
    }

    fn wait(&mut self, key: u64, pause: Duration, left: Left) -> Left {
        if let Some(waiting) = self.waiting.get_mut(&key) {
            (waiting.due, waiting.left) = (Instant::now() + pause, left);
        }
        left
    }

    fn is_fresh(&self, path: &Path) -> bool {
        let modified = self
            .tracker
            .files
            .folder
            .metadata(path)
            .and_then(|it| it.modified());
        modified.is_ok_and(|it| it.into_std().elapsed().unwrap_or_default() < RETRY_INTERVAL)
    }

    /// One file among many does not hold up the others. It keeps its cursor, and is tried again.
    fn fail(&mut self, path: &Path, cause: &str) -> Result<(), ConnectorError> {
        let files = &self.tracker.files;
        let failure = format!("{}: {cause}", files.describe(path));
        if files
            .pattern
            .only_name()
            .is_some_and(|it| path == files.pattern.base.join(it))
        {
            return Err(ConnectorError::Permanent(failure));
        }
        let is_new = self.failures.get(path) != Some(&failure);
        if is_new && !files.cancelled.is_cancelled() {
            tracing::error!("{failure}; the step goes on with the other files");
            self.failures.insert(path.to_owned(), failure);
        }
        Ok(())
    }

    fn log_resuming(&self) {
        let Tracker { files, sent, .. } = &self.tracker;
        let begun = || sent.files.values().filter(|it| it.line > 0);
        let Some(name) = files.pattern.only_name() else {
            return tracing::info!("going on in {} file(s)", begun().count());
        };
        match begun().find(|it| *it.name == *name) {
            Some(_) if files.format.kind == Format::Whole => {
                tracing::info!("the file has not changed since its checkpoint, and is passed over");
            }
            Some(cursor) => tracing::info!("going on after line {}", cursor.line),
            None => {}
        }
    }
}
