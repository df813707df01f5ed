//! Polls the files, on a thread that may block.

use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use tokio_util::sync::{CancellationToken, DropGuard};
use weir_core::{ConnectorError, blocking, lock};

use super::{
    files::Files, handles::Handles, position::FilesPosition, rounds::Rounds, tracker::Tracker,
    waits::Left,
};
use crate::common::poll::{
    PageSender, PollOptions, PollOutcome, Pollable, Poller, fingerprint, pin_since,
};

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
        let tracker = Tracker {
            files,
            sent: options.position,
            positions: options.positions,
            gaps: options.gaps,
            handles: Handles::default(),
            starts_at_end: self.starts_at_end,
        };
        Ok(Box::new(FilePoller {
            rounds: Arc::new(Mutex::new(Rounds::new(tracker, options.fields))),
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
