//! Hands a poller's pages to the pipeline, and advances the position as messages are settled.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
};

use async_trait::async_trait;
use tokio::{sync::mpsc, time::Instant};
use tokio_util::task::AbortOnDropHandle;
use weir_core::{
    Closed, ConnectorError, Disposition, Messages, PartitionStatus, SourceBacklog, SourceEvent,
    SourceReader, StoredPosition,
};

use super::{
    Schedule,
    poller::{Advance, PageSender, PartitionUpdate, Poller, Sent},
    schedule::PollBacklog,
};
use crate::common::spawn;

pub(super) struct PollingReader<P> {
    pages: mpsc::Receiver<Result<Sent<P>, ConnectorError>>,
    task: AbortOnDropHandle<()>,
    position: StoredPosition<P>,
    backlog: Arc<PollBacklog>,
    /// The newest page.
    page: Messages,
    /// How many messages of `page` have been read.
    read: usize,
    /// Oldest first.
    unsettled: VecDeque<UnsettledPage<P>>,
    /// Whether each is caught up.
    partitions: BTreeMap<Arc<str>, bool>,
    partitions_found_at: Option<Instant>,
}

struct UnsettledPage<P> {
    count: usize,
    settled: usize,
    advance: Advance<P>,
}

impl<P: Default + Send + 'static> PollingReader<P> {
    pub fn start(
        mut poller: Box<dyn Poller<P>>,
        schedule: Schedule,
        position: StoredPosition<P>,
    ) -> Self {
        let (sender, pages) = mpsc::channel(1);
        let backlog = Arc::<PollBacklog>::default();
        let found = backlog.clone();
        let task = spawn(async move {
            let pages = PageSender {
                channel: sender,
                has_sent: Arc::default(),
            };
            if let Err(error) = schedule.run(&mut *poller, &pages, &found).await {
                pages.channel.send(Err(error)).await.ok();
            }
        });
        Self {
            pages,
            task,
            position,
            backlog,
            page: Messages::default(),
            read: 0,
            unsettled: VecDeque::new(),
            partitions: BTreeMap::new(),
            partitions_found_at: None,
        }
    }

    fn update_partitions(&mut self, update: PartitionUpdate) {
        match update {
            PartitionUpdate::All(found_at, all) => {
                self.partitions_found_at = Some(found_at);
                self.partitions.clear();
                for (name, is_caught_up) in all {
                    *self.partitions.entry(name).or_insert(true) &= is_caught_up;
                }
            }
            PartitionUpdate::CaughtUp(name) => drop(self.partitions.insert(name, true)),
        }
    }

    /// Advances the position past `count` messages, and past any empty pages that follow them.
    fn advance(&mut self, mut count: usize) {
        while let Some(page) = self
            .unsettled
            .front_mut()
            .filter(|it| count > 0 || it.count == 0)
        {
            let in_page = count.min(page.count - page.settled);
            page.settled += in_page;
            count -= in_page;
            self.position
                .update(|position| (page.advance)(page.settled, position));
            self.unsettled.pop_front_if(|it| it.settled == it.count);
        }
    }
}

#[async_trait]
impl<P: Default + Send + 'static> SourceReader for PollingReader<P> {
    async fn read(&mut self, max: usize) -> Result<SourceEvent, ConnectorError> {
        while self.read >= self.page.count() {
            let Some(sent) = self.pages.recv().await.transpose()? else {
                // A panic also closes the channel, and must not pass for the end of the source.
                let ended = (&mut self.task).await.map(|()| SourceEvent::End);
                return ended.map_err(|panic| ConnectorError::Permanent(panic.to_string()));
            };
            let (messages, advance) = match sent {
                Sent::Page(messages, advance) => (messages, advance),
                Sent::Partitions(update) => {
                    self.update_partitions(update);
                    continue;
                }
            };
            self.unsettled.push_back(UnsettledPage {
                count: messages.count(),
                settled: 0,
                advance,
            });
            (self.page, self.read) = (messages, 0);
            self.advance(0);
        }
        let start = self.read;
        let count = max.min(self.page.count() - start);
        self.read += count;
        Ok(SourceEvent::Messages(self.page.cut(start, count)))
    }

    async fn settle(&mut self, count: usize, _: Disposition) -> Result<(), ConnectorError> {
        self.advance(count);
        Ok(())
    }

    fn backlog(&self) -> Option<Arc<dyn SourceBacklog>> {
        Some(self.backlog.clone())
    }

    fn partitions(&self) -> Vec<PartitionStatus> {
        let status = |(name, &is_caught_up): (&Arc<str>, _)| PartitionStatus {
            name: name.clone(),
            shard: 0,
            is_caught_up,
        };
        self.partitions.iter().map(status).collect()
    }

    fn partitions_found_at(&self) -> Option<Instant> {
        self.partitions_found_at
    }

    async fn close(self: Box<Self>) -> Result<Closed, ConnectorError> {
        Ok(Closed::Clean)
    }
}
