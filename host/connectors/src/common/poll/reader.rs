//! Hands a poller's pages to the pipeline, and advances the position as messages are settled.

use std::{collections::VecDeque, sync::Arc};

use async_trait::async_trait;
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;
use weir_core::{
    Closed, ConnectorError, Disposition, Messages, SourceBacklog, SourceEvent, SourceReader,
    StoredPosition,
};

use super::{
    Schedule,
    poller::{Advance, Page, PageSender, Poller},
    schedule::PollBacklog,
};
use crate::common::spawn;

pub(super) struct PollingReader<P> {
    pages: mpsc::Receiver<Result<Page<P>, ConnectorError>>,
    task: AbortOnDropHandle<()>,
    position: StoredPosition<P>,
    backlog: Arc<PollBacklog>,
    /// The newest page.
    page: Messages,
    /// How many messages of `page` have been read.
    read: usize,
    /// Oldest first.
    unsettled: VecDeque<UnsettledPage<P>>,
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
                has_sent: false.into(),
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
            let Some((messages, advance)) = self.pages.recv().await.transpose()? else {
                // A panic also closes the channel, and must not pass for the end of the source.
                let ended = (&mut self.task).await.map(|()| SourceEvent::End);
                return ended.map_err(|panic| ConnectorError::Permanent(panic.to_string()));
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

    async fn close(self: Box<Self>) -> Result<Closed, ConnectorError> {
        Ok(Closed::Clean)
    }
}
