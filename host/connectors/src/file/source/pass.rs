//! Reads one file from its cursor, and sends its messages.

use std::{
    io::{self, ErrorKind},
    iter::from_fn,
    sync::{Arc, Mutex},
};

use weir_core::{ConnectorError, Messages, PositionStore, lock, records::Field};
use weir_formats::framing::{ByteSource, Input, InputEnd, MessageReader, unreadable};

use super::{
    config::FileSourceFormat as Format,
    content::Content,
    digest,
    files::Files,
    fingerprint::Sample,
    listing::Stat,
    outbox::{Outbox, partition},
    parquet,
    position::{Cursor, Mark},
    progress::{Progress, SharedProgress, Watched},
    regular_file::{Ending, REWRITTEN, RegularFile},
};

/// How much of one followed file is read before the others have their turn.
const TURN_BYTES: u64 = 8 << 20;

pub(super) enum Passed {
    Done,
    /// Its turn is over.
    More,
    /// It ends in a message that is still being written.
    Unfinished,
}

pub(super) enum PassError {
    /// The file is being replaced, truncated or written anew, so the next listing must decide.
    Moved,
    /// A sentence about "it".
    Unreadable(String),
    Fatal(ConnectorError),
}

impl From<io::Error> for PassError {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            ErrorKind::NotFound => Self::Moved,
            _ => Self::Unreadable(unreadable(error)),
        }
    }
}

impl From<String> for PassError {
    fn from(cause: String) -> Self {
        Self::Unreadable(cause)
    }
}

pub(super) struct Pass<'a> {
    pub files: &'a Files,
    pub content: &'a Content,
    pub positions: &'a PositionStore,
    pub out: Outbox<'a>,
}

impl Pass<'_> {
    pub fn run(&mut self, ending: Ending) -> Result<Passed, PassError> {
        let passed = match self.files.format.kind {
            Format::Parquet => self.read_parquet(),
            _ => self.read(ending),
        };
        match passed {
            Err(PassError::Unreadable(it))
                if it.ends_with(REWRITTEN) && !self.files.is_single() =>
            {
                Err(PassError::Moved)
            }
            Err(PassError::Unreadable(cause)) => {
                self.out.update(|it| it.done = None);
                Err(cause.into())
            }
            result => result,
        }
    }

    fn read(&mut self, ending: Ending) -> Result<Passed, PassError> {
        let (content, format) = (self.content, &self.files.format);
        let stat = Stat::of(&content.file)?;
        let stamp = Some(stat.stamp(content.is_packed()));
        let sample = self.out.cursor.read.find_in(content, format.kind)?;
        let mut sample = sample.ok_or(PassError::Moved)?;
        sample.digest = self.digest(sample.length)?;
        let fields = Vec::from_iter(
            self.out
                .fields
                .iter()
                .filter(|it| !self.out.is_file_name(it))
                .cloned(),
        );
        if self.out.cursor.is_skipped {
            self.count_skipped(&fields)?;
        }
        let mut earlier = self.unterminated_message(&sample, &fields)?;
        let start = self.out.cursor.start;
        let bytes = match content.is_packed() {
            true => content.range(start.0, u64::MAX, InputEnd::Complete)?,
            false => Box::new(RegularFile::new(content, start.0, Some(&sample), ending)),
        };
        let (bytes, progress) = self.watch(bytes, sample)?;
        let mut reader = self.open(bytes)?;
        let has_turns = self.files.follows && format.is_text() && !content.is_packed();
        while let Some(reader) = &mut reader
            && let Some(messages) = reader.next(&fields)?
        {
            if self.files.cancelled.is_cancelled() {
                return Ok(Passed::More);
            }
            let messages = self.unsent(messages, &mut earlier)?;
            let mut progress = lock(&progress);
            let mark = reader.lines_done().and_then(|it| progress.mark(it));
            let at_end = match mark {
                Some(mark) => !content.is_packed() && content.hole + mark.0 == stat.size,
                None => format.kind == Format::Whole,
            };
            let after = Cursor {
                start: mark.unwrap_or(self.out.cursor.start),
                read: progress.sample.fingerprint(),
                digest: progress.sample.digest,
                modified: Stat::of(&content.file)?.modified,
                done: stamp.filter(|_| at_end),
                is_packed: content.is_packed(),
                ..Cursor::clone(self.out.cursor)
            };
            self.out.send(messages, after);
            if has_turns && self.out.cursor.start.0 - start.0 >= TURN_BYTES {
                return Ok(Passed::More);
            }
        }
        let (progress, modified) = (lock(&progress), Stat::of(&content.file)?.modified);
        let is_done = progress.end == Some(InputEnd::Complete)
            || (progress.offset == self.out.cursor.start.0 && progress.end.is_some());
        self.out.update(|it| {
            (it.done, it.modified) = (stamp.filter(|_| is_done), modified);
            it.is_packed = content.is_packed();
            if format.is_text() {
                (it.read, it.digest) = (progress.sample.fingerprint(), progress.sample.digest);
            }
        });
        Ok(if is_done {
            Passed::Done
        } else {
            Passed::Unfinished
        })
    }

    /// The cursor's `line` counts rows.
    fn read_parquet(&mut self) -> Result<Passed, PassError> {
        let (content, format) = (self.content, &self.files.format);
        let stat = Stat::of(&content.file)?;
        (self.out.cursor.read.find_in(content, format.kind)?).ok_or(PassError::Moved)?;
        let read = Sample::read(content, stat.size, format.kind)?.fingerprint();
        let digest = self.digest(read.length)?;
        let (name, skip) = (self.out.cursor.file_name(), self.out.cursor.line);
        let path = self.files.pattern.base.join(name);
        let mut rows =
            parquet::Rows::open(&content.file, &path, name, format, self.out.fields, skip)?;
        while let Some(messages) = rows.next(self.out.fields)? {
            if self.files.cancelled.is_cancelled() {
                return Ok(Passed::More);
            }
            if Stat::of(&content.file)?.modified != stat.modified {
                return Err(REWRITTEN.to_owned().into());
            }
            self.out.send(
                messages,
                Cursor {
                    read,
                    digest,
                    modified: stat.modified,
                    ..Cursor::clone(self.out.cursor)
                },
            );
        }
        self.out.update(|it| it.done = Some(stat.stamp(false)));
        Ok(Passed::Done)
    }

    /// The digest of the first `length` bytes, unless nothing needs it.
    fn digest(&self, length: u64) -> io::Result<Option<u64>> {
        let Cursor { read, digest, .. } = **self.out.cursor;
        if self.files.is_one_off() || self.files.format.kind == Format::Whole {
            return Ok(None);
        }
        let known = digest.filter(|_| read.length == length);
        known
            .map_or_else(|| digest::of(self.content, length), Ok)
            .map(Some)
    }

    fn watch(
        &self,
        bytes: Box<dyn ByteSource>,
        sample: Sample,
    ) -> io::Result<(Box<dyn ByteSource>, SharedProgress)> {
        let format = &self.files.format;
        let line_feed = format.charset_of(&self.content.bytes(0, 3)?).line_feed();
        let line_feed = line_feed.filter(|_| format.is_text() && !self.files.is_one_off());
        let progress = Arc::new(Mutex::new(Progress::new(
            sample,
            self.out.cursor.start,
            line_feed,
        )));
        Ok((Box::new(Watched(bytes, progress.clone())), progress))
    }

    /// `bytes` start at the cursor's mark.
    fn open(
        &self,
        bytes: Box<dyn ByteSource>,
    ) -> Result<Option<Box<dyn MessageReader>>, PassError> {
        let (format, Mark(offset, lines)) = (self.files.format.clone(), self.out.cursor.start);
        if offset == 0 {
            return Ok(format.open(bytes)?);
        }
        let input = Input::continuing(bytes, format.charset_of(&self.content.bytes(0, 3)?));
        if format.kind != Format::Csv {
            return Ok(Some(format.open_lines(input, lines)));
        }
        let top = self.content.range(0, u64::MAX, InputEnd::Complete)?;
        let reader = format.open_csv(top)?.ok_or(PassError::Moved)?;
        Ok(Some(Box::new(reader.jump(input, lines))))
    }

    /// Moves the cursor past the messages that predate `since`.
    fn count_skipped(&mut self, fields: &[Field]) -> Result<(), PassError> {
        let bytes = (self.content).range(0, self.out.cursor.read.length, InputEnd::Idle)?;
        let sample = Sample::read(self.content, 0, self.files.format.kind)?;
        let (bytes, progress) = self.watch(bytes, sample)?;
        let (mut reader, mut start, mut line) = (self.open(bytes)?, Mark::default(), 0);
        while let Some(reader) = &mut reader
            && let Some(messages) = reader.next(fields)?
        {
            let mark = reader.lines_done().and_then(|it| lock(&progress).mark(it));
            start = mark.unwrap_or(start);
            line = messages.positions.last().map_or(line, |it| it.offset);
        }
        self.out
            .update(|it| (it.start, it.line, it.is_skipped) = (start, line, false));
        Ok(())
    }

    /// The last message that was sent, as it was then, if it had no line break and the file has grown.
    fn unterminated_message(
        &self,
        sample: &Sample,
        fields: &[Field],
    ) -> io::Result<Option<Messages>> {
        let Cursor { start, line, .. } = **self.out.cursor;
        if line <= start.1
            || !self.files.format.is_text()
            || sample.tail.ends_with(b"\n")
            || self.content.bytes(sample.length, 1)?.is_empty()
        {
            return Ok(None);
        }
        let bytes = (self.content).range(start.0, sample.length, InputEnd::Complete)?;
        let Ok(Some(mut reader)) = self.open(bytes) else {
            return Ok(None);
        };
        // The bytes may end anywhere in a later line, so an error only ends the search.
        Ok(from_fn(|| reader.next(fields).ok()?).find_map(|it| message_at(&it, line)))
    }

    /// Drops the messages up to the cursor's line, unless that is no longer `earlier`.
    fn unsent(
        &self,
        mut messages: Messages,
        earlier: &mut Option<Messages>,
    ) -> Result<Messages, PassError> {
        let line = self.out.cursor.line;
        let mut skipped = (messages.positions).partition_point(|it| it.offset <= line);
        if let Some(now) = earlier.as_ref().and_then(|_| message_at(&messages, line))
            && let Some(then) = earlier.take()
            && (&now.records, &now.defects) != (&then.records, &then.defects)
        {
            let cause = match self.files.is_single() {
                true => format!("line {line} was cut short when an earlier run read it"),
                false => format!(
                    "line {line} of {} was cut short",
                    partition(self.out.cursor)
                ),
            };
            if self.files.is_single() {
                (self.positions.start_over(&cause)).map_err(PassError::Fatal)?;
            }
            tracing::warn!("{cause}, and is now delivered whole");
            skipped -= 1;
        }
        Ok(messages.cut(skipped, messages.count() - skipped))
    }
}

fn message_at(messages: &Messages, line: u64) -> Option<Messages> {
    let row = (messages.positions).binary_search_by_key(&line, |it| it.offset);
    row.ok().map(|row| messages.slice(row, 1))
}
