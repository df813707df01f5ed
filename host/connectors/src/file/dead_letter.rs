//! Reads a file of dead letters for a redrive, and removes each once it is settled.
//!
//! The dead letters move to `NAME.redrive`, which frees the file for those that fail again and for
//! a step that is still running. `NAME.redriven` counts the settled lines. If the process is killed
//! at any point, every unsettled dead letter is still in `NAME` or `NAME.redrive`.

use std::{
    collections::{HashMap, VecDeque},
    fs::{self, File, TryLockError},
    io::{self, BufRead, BufReader, BufWriter, ErrorKind, Read, Seek, Write},
    os::unix::fs::{FileExt, OpenOptionsExt},
    path::{Path, PathBuf},
};

use async_trait::async_trait;
use weir_core::{
    Closed, ConnectorError, Disposition, Folder, ReadOptions, Source, SourceDescriptor,
    SourceEvent, SourceReader, blocking,
    records::{Field, FieldType},
};
use weir_formats::framing::{Input, LineReader, MESSAGE};
use weir_manifest::{Key, Problem, Size};
use xxhash_rust::xxh3::xxh3_128;

use super::{location::Location, sink::Appender, source::ThreadReader};
use crate::common::BuildContext;

/// Six times the largest message, because JSON may escape one byte as six.
const MAX_DEAD_LETTER_SIZE: Size = Size::mebibytes(6 * 1024);

const COPY_BYTES: u64 = 8 << 20;

pub(super) fn source(
    path: &Path,
    key: &Key,
    context: BuildContext<'_>,
) -> Result<Box<dyn Source>, Problem> {
    let location = Location::new(path, key, context)?;
    let path = match &location {
        // Not for a tenant: a redrive renames files by path, which bypasses the confined folder.
        Location::Path(folder, path)
            if !context.is_tenant() && !folder.metadata(path).is_ok_and(|it| !it.is_file()) =>
        {
            folder.name(path)
        }
        _ => {
            return Err(key
                .join("path")
                .problem("these dead letters cannot be read back")
                .fix("name a file"));
        }
    };
    let descriptor = SourceDescriptor {
        description: location.describe("output"),
        fields: vec![Field::new(MESSAGE, FieldType::Binary)],
        position_unit: "line",
        unsettled_note: "stays a dead letter",
        stores_only_body: true,
        ..SourceDescriptor::default()
    };
    Ok(Box::new(DeadLetterSource { descriptor, path }))
}

struct DeadLetterSource {
    descriptor: SourceDescriptor,
    path: PathBuf,
}

#[async_trait]
impl Source for DeadLetterSource {
    fn descriptor(&self) -> &SourceDescriptor {
        &self.descriptor
    }

    async fn connect(
        &mut self,
        options: &ReadOptions,
    ) -> Result<Box<dyn SourceReader>, ConnectorError> {
        let path = self.path.clone();
        let claim = blocking(move || Ok(Claim::take(path))).await?;
        let claim = claim.map_err(cannot_move)?;
        let claimed = File::open(sibling(&claim.path, "redrive"));
        let opener = move || {
            let lines = LineReader::new(Input::open(claimed, None)?, true, MAX_DEAD_LETTER_SIZE);
            Ok(Some(Box::new(lines) as _))
        };
        Ok(Box::new(DeadLetterReader {
            reader: ThreadReader::new(Box::new(opener), options, &self.descriptor, None),
            claim,
            unsettled: VecDeque::new(),
        }))
    }
}

fn sibling(path: &Path, suffix: &str) -> PathBuf {
    path.with_added_extension(suffix)
}

fn cannot_move(error: io::Error) -> ConnectorError {
    ConnectorError::Permanent(format!("the dead letters cannot be moved: {error}"))
}

/// One redrive's exclusive hold on the dead letters.
struct Claim {
    path: PathBuf,
    /// `NAME.redriven`. It is locked, so that only one redrive runs at a time.
    progress: File,
    is_held: bool,
}

impl Drop for Claim {
    /// If this fails, the dead letters stay where the next redrive finds them.
    fn drop(&mut self) {
        self.release().ok();
    }
}

impl Claim {
    fn take(path: PathBuf) -> io::Result<Self> {
        let progress = private_options().open(sibling(&path, "redriven"))?;
        progress.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => io::Error::other("another redrive has them"),
            TryLockError::Error(error) => error,
        })?;
        let mut claim = Self {
            path,
            progress,
            is_held: false,
        };
        claim
            .appender()
            .with_lock(|_, letters| claim.move_in(letters))?;
        claim.is_held = true;
        Ok(claim)
    }

    fn appender(&self) -> Appender {
        Appender::new(&Folder::current_dir(), &self.path, None, true)
    }

    /// Moves `letters` to `NAME.redrive`, after any that an interrupted redrive left there.
    fn move_in(&self, mut letters: &File) -> io::Result<Option<()>> {
        let (temporary, claimed) = (
            sibling(&self.path, "gathering"),
            sibling(&self.path, "redrive"),
        );
        // The temporary file is whole once the file that it replaces is gone.
        if temporary.exists() && !claimed.exists() {
            self.replace_claimed()?;
        }
        fs::remove_file(&temporary).ok();
        let mut copy = private_options().create_new(true).open(&temporary)?;
        let mut left: HashMap<u128, usize> = HashMap::new();
        self.copy_unsettled(|lines| {
            for line in lines.split_inclusive(|&it| it == b'\n') {
                *left.entry(xxh3_128(line)).or_default() += 1;
            }
            copy.write_all(lines)
        })?;
        copy.sync_all()?;
        fs::remove_file(&claimed).ok();
        self.replace_claimed()?;
        letters.rewind()?;
        // A program that takes no lock may append while the copy is synced.
        while copy_others(letters, &copy, &mut left)? {
            copy.sync_all()?;
        }
        letters.set_len(0)?;
        letters.sync_all().map(Some)
    }

    /// Call this when there is no `NAME.redrive`, to which the count of settled lines could apply.
    fn replace_claimed(&self) -> io::Result<()> {
        let folder = File::open(std::path::absolute(&self.path)?.with_file_name("."))?;
        folder.sync_all()?;
        mark_settled(&self.progress, 0)?;
        fs::rename(
            sibling(&self.path, "gathering"),
            sibling(&self.path, "redrive"),
        )?;
        folder.sync_all()
    }

    /// Passes the unsettled part of `NAME.redrive` to `write`, in chunks of whole lines.
    fn copy_unsettled(&self, mut write: impl FnMut(&[u8]) -> io::Result<()>) -> io::Result<()> {
        let mut claimed = match File::open(sibling(&self.path, "redrive")) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
            opened => BufReader::new(opened?),
        };
        let settled = fs::read_to_string(sibling(&self.path, "redriven"))?;
        for _ in 0..settled.trim().parse().unwrap_or(0_u64) {
            if claimed.skip_until(b'\n')? == 0 {
                break;
            }
        }
        let mut lines = Vec::new();
        while (&mut claimed).take(COPY_BYTES).read_to_end(&mut lines)? > 0 {
            claimed.read_until(b'\n', &mut lines)?;
            if !lines.ends_with(b"\n") {
                lines.push(b'\n');
            }
            write(&lines)?;
            lines.clear();
        }
        Ok(())
    }

    /// Appends the unsettled dead letters to their original file, and removes the redrive's files.
    fn release(&mut self) -> io::Result<()> {
        if !std::mem::take(&mut self.is_held) {
            return Ok(());
        }
        let mut letters = self.appender();
        self.copy_unsettled(|lines| letters.append(lines))?;
        fs::remove_file(sibling(&self.path, "redrive"))?;
        fs::remove_file(sibling(&self.path, "redriven"))
    }
}

fn mark_settled(progress: &File, lines: u64) -> io::Result<()> {
    progress.write_all_at(format!("{lines:020}\n").as_bytes(), 0)?;
    progress.sync_data()
}

/// Copies the rest of `letters`, except those that `left` counts by their digests: a kill during a move
/// leaves them in both files. Returns false if there was no rest.
fn copy_others(letters: &File, copy: &File, left: &mut HashMap<u128, usize>) -> io::Result<bool> {
    let (mut letters, mut copy) = (BufReader::new(letters), BufWriter::new(copy));
    let (has_rest, mut line) = (!letters.fill_buf()?.is_empty(), Vec::new());
    while letters.read_until(b'\n', &mut line)? > 0 {
        match left.get_mut(&xxh3_128(&line)) {
            Some(count @ 1..) => *count -= 1,
            _ => copy.write_all(&line)?,
        }
        line.clear();
    }
    copy.flush().map(|()| has_rest)
}

fn private_options() -> fs::OpenOptions {
    let mut options = File::options();
    options.read(true).write(true).create(true).mode(0o600);
    options
}

struct DeadLetterReader {
    reader: ThreadReader,
    claim: Claim,
    /// Line numbers.
    unsettled: VecDeque<u64>,
}

#[async_trait]
impl SourceReader for DeadLetterReader {
    async fn read(&mut self, max: usize) -> Result<SourceEvent, ConnectorError> {
        let event = self.reader.read(max).await?;
        if let SourceEvent::Messages(messages) = &event {
            (self.unsettled).extend(messages.positions.iter().map(|it| it.offset));
        }
        Ok(event)
    }

    async fn settle(&mut self, count: usize, _: Disposition) -> Result<(), ConnectorError> {
        let Some(line) = self.unsettled.drain(..count).next_back() else {
            return Ok(());
        };
        let progress = self.claim.progress.try_clone().map_err(cannot_move)?;
        let marked = blocking(move || Ok(mark_settled(&progress, line))).await?;
        marked.map_err(cannot_move)
    }

    async fn close(mut self: Box<Self>) -> Result<Closed, ConnectorError> {
        let released = blocking(move || Ok(self.claim.release())).await?;
        released.map(|()| Closed::Clean).map_err(cannot_move)
    }
}
