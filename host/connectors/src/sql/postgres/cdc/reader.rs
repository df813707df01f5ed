//! Hands pages to the pipeline, and advances the position as their messages are settled.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use async_trait::async_trait;
use tokio::{sync::mpsc, time::Instant};
use tokio_util::task::AbortOnDropHandle;
use weir_core::{
    Closed, ConnectorError, Disposition, Messages, SourceBacklog, SourceEvent, SourceReader,
    StoredPosition, records::Column,
};

use super::{
    backlog::LogBacklog,
    position::{LogPosition, Mark},
};

/// How often the position follows a log in which only other tables change. Each time costs a save.
const QUIET_INTERVAL: Duration = Duration::from_millis(500);

/// The positions within a page.
pub(super) struct Progress {
    pub count: usize,
    pub places: Places,
    /// The position after the page.
    pub end: LogPosition,
}

pub(super) enum Places {
    /// The place after each change.
    Log(Vec<Mark>),
    /// The text of each row's key, by column.
    Keys(Vec<Column>),
}

impl Progress {
    /// The position after the first `settled` messages, of which there is at least one.
    fn after(&self, settled: usize) -> LogPosition {
        let mut position = self.end.clone();
        if settled < self.count {
            position.messages -= (self.count - settled) as u64;
            match (&self.places, &mut position.snapshot) {
                (Places::Log(marks), _) => position.mark = marks[settled - 1],
                (Places::Keys(keys), Some(snapshot)) => {
                    snapshot.after = Some(key_of(keys, settled - 1))
                }
                (Places::Keys(_), None) => {}
            }
        }
        position
    }
}

pub(super) fn key_of(keys: &[Column], row: usize) -> Vec<String> {
    let text = |it: &Column| String::from_utf8_lossy(&it.value(row).to_bytes()).into_owned();
    keys.iter().map(text).collect()
}

pub(super) struct LogReader {
    pages: mpsc::Receiver<(Messages, Progress)>,
    /// It ends only with an error.
    task: AbortOnDropHandle<ConnectorError>,
    failure: Option<ConnectorError>,
    position: StoredPosition<LogPosition>,
    advanced_at: Instant,
    backlog: Arc<LogBacklog>,
    /// The newest page, and how many of its messages have been read.
    page: (Messages, usize),
    /// Oldest first.
    unsettled: VecDeque<Progress>,
    /// How many messages of the oldest page are settled.
    settled: usize,
}

impl LogReader {
    pub fn new(
        pages: mpsc::Receiver<(Messages, Progress)>,
        task: AbortOnDropHandle<ConnectorError>,
        position: StoredPosition<LogPosition>,
        backlog: Arc<LogBacklog>,
    ) -> Self {
        Self {
            pages,
            task,
            failure: None,
            position,
            advanced_at: Instant::now(),
            backlog,
            page: Default::default(),
            unsettled: VecDeque::new(),
            settled: 0,
        }
    }

    /// Advances the position past `count` messages, and past any empty pages that follow them.
    fn advance(&mut self, count: usize) {
        self.settled += count;
        let mut passed = None;
        while let Some(page) = self.unsettled.pop_front_if(|it| it.count <= self.settled) {
            self.settled -= page.count;
            passed = Some(page.end);
        }
        let partial = self.unsettled.front().filter(|_| self.settled > 0);
        let Some(position) = partial.map(|it| it.after(self.settled)).or(passed) else {
            return;
        };
        let is_needless = |old: LogPosition| {
            let is_recent =
                old.mark == position.mark || self.advanced_at.elapsed() < QUIET_INTERVAL;
            is_recent
                && LogPosition {
                    mark: position.mark,
                    ..old
                } == position
        };
        if !self.position.get().is_some_and(is_needless) {
            self.position.set(position);
            self.advanced_at = Instant::now();
        }
    }

    async fn failure(&mut self) -> ConnectorError {
        let error = match self.failure.clone() {
            Some(error) => error,
            None => (&mut self.task)
                .await
                .unwrap_or_else(|panic| ConnectorError::Permanent(panic.to_string())),
        };
        self.failure.insert(error).clone()
    }
}

#[async_trait]
impl SourceReader for LogReader {
    async fn read(&mut self, max: usize) -> Result<SourceEvent, ConnectorError> {
        while self.page.1 >= self.page.0.count() {
            let Some((messages, progress)) = self.pages.recv().await else {
                return Err(self.failure().await);
            };
            if progress.count == 0 {
                if progress.end.snapshot.is_none() {
                    self.backlog.set_read(progress.end.mark.lsn);
                }
                // Empty pages must not pile up behind a message that is stuck.
                self.unsettled.pop_back_if(|it| it.count == 0);
            }
            self.unsettled.push_back(progress);
            self.page = (messages, 0);
            self.advance(0);
        }
        let (page, start) = (&mut self.page.0, self.page.1);
        let count = max.min(page.count() - start);
        self.page.1 += count;
        Ok(SourceEvent::Messages(page.cut(start, count)))
    }

    async fn settle(&mut self, count: usize, _: Disposition) -> Result<(), ConnectorError> {
        self.advance(count);
        Ok(())
    }

    fn backlog(&self) -> Option<Arc<dyn SourceBacklog>> {
        Some(self.backlog.clone())
    }

    async fn close(self: Box<Self>) -> Result<Closed, ConnectorError> {
        Ok(Closed::Clean)
    }
}
