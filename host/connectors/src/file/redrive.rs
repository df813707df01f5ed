//! Reads a file of dead letters so that each is removed once it is settled.
//!
//! The letters move to `NAME.redrive`, which leaves the file free for those that fail again and for
//! a step that still runs. `NAME.redriven` counts the lines that are done. Whenever a kill comes,
//! every letter that is not done is in one of the two files.

use std::{
    collections::VecDeque,
    fs::{self, File, TryLockError},
    io::{self, BufRead, BufReader, ErrorKind},
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
};

use async_trait::async_trait;
use weir_manifest::{Key, Problem, Size, file::FileSink};
use weir_pipeline::{
    Demand, Fault, Messages, Offer, Source, Subscription, Verdict,
    records::{Field, FieldType},
};

use super::{
    Place, end_line,
    input::Input,
    lines::Lines,
    source::{MESSAGE, subscribe},
};
use crate::Context;

/// Six times the largest message, since JSON may need that to escape it.
const LONGEST_LETTER: Size = Size::mebibytes(6 * 1024);

pub(crate) fn dead_letters(
    config: &FileSink,
    key: &Key,
    context: Context<'_>,
) -> Result<Box<dyn Source>, Problem> {
    let place = Place::new(&config.path, context.folder, key)?;
    let path = match &place {
        // It moves files by their paths, which nothing would confine.
        Place::Path(folder, path)
            if !folder.is_confined() && !folder.metadata(path).is_ok_and(|it| !it.is_file()) =>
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
    let offer = Offer {
        description: place.describe("output"),
        fields: vec![Field::new(MESSAGE, FieldType::Binary)],
        position: "line",
        unsettled: "stays a dead letter",
        ..Offer::default()
    };
    Ok(Box::new(Letters { offer, path }))
}

struct Letters {
    offer: Offer,
    path: PathBuf,
}

#[async_trait]
impl Source for Letters {
    fn offer(&self) -> &Offer {
        &self.offer
    }

    async fn connect(&mut self, demand: &Demand) -> Result<Box<dyn Subscription>, Fault> {
        let path = self.path.clone();
        let claimed = tokio::task::spawn_blocking(move || Claim::take(path)).await;
        let claim = claimed
            .map_err(io::Error::other)
            .flatten()
            .map_err(unusable)?;
        let taken = File::open(beside(&claim.path, "redrive"));
        let open = move || {
            Ok(Some(
                Box::new(Lines::new(Input::open(taken, None)?, true, LONGEST_LETTER)) as _,
            ))
        };
        Ok(Box::new(Reading {
            lines: subscribe(Box::new(open), demand, &self.offer)?,
            claim,
            unsettled: VecDeque::new(),
        }))
    }
}

fn beside(path: &Path, suffix: &str) -> PathBuf {
    path.with_added_extension(suffix)
}

fn unusable(error: io::Error) -> Fault {
    Fault::Permanent(format!("the dead letters cannot be moved: {error}"))
}

struct Claim {
    path: PathBuf,
    /// Locked, so that there is one redrive at a time.
    progress: File,
}

impl Claim {
    fn take(path: PathBuf) -> io::Result<Self> {
        let options = File::options().read(true).write(true).create(true).clone();
        let progress = options.open(beside(&path, "redriven"))?;
        progress.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => io::Error::other("another redrive has them"),
            TryLockError::Error(error) => error,
        })?;
        let claim = Self { path, progress };
        let letters = options.open(&claim.path)?;
        letters.lock()?;
        let gathering = beside(&claim.path, "gathering");
        let mut gathered = options.clone().truncate(true).open(&gathering)?;
        gathered.set_permissions(letters.metadata()?.permissions())?;
        claim.copy_undone(&mut gathered)?;
        io::copy(&mut &letters, &mut gathered)?;
        gathered.sync_all()?;
        claim.mark_done(0)?;
        claim.progress.sync_all()?;
        fs::rename(gathering, beside(&claim.path, "redrive"))?;
        File::open(std::path::absolute(&claim.path)?.with_file_name("."))?.sync_all()?;
        letters.set_len(0)?;
        Ok(claim)
    }

    fn mark_done(&self, lines: u64) -> io::Result<()> {
        self.progress
            .write_all_at(format!("{lines:020}\n").as_bytes(), 0)
    }

    /// Ends what it copies with a line break.
    fn copy_undone(&self, to: &mut File) -> io::Result<()> {
        let mut taken = match File::open(beside(&self.path, "redrive")) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
            opened => BufReader::new(opened?),
        };
        let done = fs::read_to_string(beside(&self.path, "redriven"))?;
        for _ in 0..done.trim().parse().unwrap_or(0_u64) {
            if taken.skip_until(b'\n')? == 0 {
                break;
            }
        }
        if io::copy(&mut taken, to)? > 0 {
            end_line(to)?;
        }
        Ok(())
    }

    /// Gives back the letters that are not done.
    fn release(self) -> io::Result<()> {
        let mut letters = File::options()
            .read(true)
            .append(true)
            .create(true)
            .open(&self.path)?;
        letters.lock()?;
        end_line(&letters)?;
        self.copy_undone(&mut letters)?;
        letters.sync_all()?;
        fs::remove_file(beside(&self.path, "redrive"))?;
        fs::remove_file(beside(&self.path, "redriven"))
    }
}

struct Reading {
    lines: Box<dyn Subscription>,
    claim: Claim,
    /// Line numbers.
    unsettled: VecDeque<u64>,
}

#[async_trait]
impl Subscription for Reading {
    async fn read(&mut self, most: usize) -> Result<Option<Messages>, Fault> {
        let messages = self.lines.read(most).await?;
        let positions = messages.iter().flat_map(|it| &it.positions);
        self.unsettled.extend(positions.map(|it| it.number));
        Ok(messages)
    }

    async fn settle(&mut self, count: usize, _: Verdict) -> Result<(), Fault> {
        let last = self.unsettled.drain(..count).next_back();
        last.map_or(Ok(()), |line| self.claim.mark_done(line))
            .map_err(unusable)
    }

    async fn close(self: Box<Self>) -> Result<(), Fault> {
        let released = tokio::task::spawn_blocking(move || self.claim.release()).await;
        released
            .map_err(io::Error::other)
            .flatten()
            .map_err(unusable)
    }
}
