//! What a polled connector implements.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::Relaxed},
};

use async_trait::async_trait;
use serde::{Serialize, de::DeserializeOwned};
use tokio::{sync::mpsc, time::Instant};
use weir_core::{ConnectorError, GapReporter, Messages, PositionStore, records::Field};

/// A configured table, bucket, index or set of files.
#[async_trait]
pub(crate) trait Pollable: Send + Sync + 'static {
    /// The stored position. Users keep it in checkpoints, so every release must read earlier forms.
    type Position: Clone + Default + Serialize + DeserializeOwned + Send + 'static;

    /// Records what the first run decides for all later ones, such as the time that `since = "24h"`
    /// means. Returns true if it changed `position`, which is then saved at once.
    fn init_position(&self, _position: &mut Self::Position) -> bool {
        false
    }

    /// Like [`Self::init_position`], for what only the server can tell.
    async fn init_from_server(
        &self,
        _options: &mut PollOptions<Self::Position>,
    ) -> Result<bool, ConnectorError> {
        Ok(false)
    }

    /// Makes one attempt to connect.
    async fn open(
        &self,
        options: PollOptions<Self::Position>,
    ) -> Result<Box<dyn Poller<Self::Position>>, ConnectorError>;
}

pub(crate) struct PollOptions<P> {
    /// The columns of every page.
    pub fields: Vec<Field>,
    /// Where to resume.
    pub position: P,
    /// No later poll or run will look for late arrivals, so nothing needs to be held back.
    pub is_only_poll: bool,
    pub gaps: GapReporter,
    /// Only for [`PositionStore::start_over`] and [`PositionStore::is_exactly_once`].
    pub positions: PositionStore,
}

/// One connection. It reads ahead of the stored position, so it tracks what it has sent by itself.
#[async_trait]
pub(crate) trait Poller<P>: Send {
    /// A value that differs from the previous call's if the source has changed.
    async fn change_token(&mut self) -> Result<u64, ConnectorError>;

    /// Sends everything that it has not sent before.
    async fn poll(&mut self, pages: &PageSender<P>) -> Result<PollOutcome, ConnectorError>;
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum PollOutcome {
    CaughtUp,
    /// More messages exist, but they must wait until the watermark has passed them.
    HeldBack,
}

/// Advances a position past a page's first `n` messages. It is called with a growing `n`, and last
/// with the page's length.
pub(super) type Advance<P> = Box<dyn FnMut(usize, &mut P) + Send>;

pub(super) enum Sent<P> {
    Page(Messages, Advance<P>),
    Partitions(PartitionUpdate),
}

/// For a source that [lists its partitions](weir_core::SourceDescriptor::lists_partitions). It takes
/// effect once the pages before it have been read.
pub(crate) enum PartitionUpdate {
    /// Every partition as of that time, and whether it is caught up.
    All(Instant, Vec<(Arc<str>, bool)>),
    CaughtUp(Arc<str>),
}

#[derive(Clone)]
pub(crate) struct PageSender<P> {
    pub(super) channel: mpsc::Sender<Result<Sent<P>, ConnectorError>>,
    /// Whether a page since the start of the poll had a message.
    pub(super) has_sent: Arc<AtomicBool>,
}

impl<P> PageSender<P> {
    /// Waits for room. An empty page advances the position once all earlier pages are settled.
    pub async fn send(
        &self,
        messages: Messages,
        advance: impl FnMut(usize, &mut P) + Send + 'static,
    ) {
        let page = self.page(messages, Box::new(advance));
        self.channel.send(Ok(page)).await.ok();
    }

    /// Like [`Self::send`], on a thread that may block.
    pub fn blocking_send(
        &self,
        messages: Messages,
        advance: impl FnMut(usize, &mut P) + Send + 'static,
    ) {
        let page = self.page(messages, Box::new(advance));
        self.channel.blocking_send(Ok(page)).ok();
    }

    /// This blocks the thread.
    pub fn update_partitions(&self, update: PartitionUpdate) {
        (self.channel.blocking_send(Ok(Sent::Partitions(update)))).ok();
    }

    fn page(&self, messages: Messages, advance: Advance<P>) -> Sent<P> {
        self.has_sent.fetch_or(messages.count() > 0, Relaxed);
        Sent::Page(messages, advance)
    }

    /// Applies `update` to the poller's own record, `sent`, now, and to the stored position once all
    /// earlier pages are settled. This is how a source makes progress without messages.
    pub async fn update(&self, sent: &mut P, update: impl Fn(&mut P) + Send + 'static) {
        update(sent);
        self.send(Messages::default(), move |_, position| update(position))
            .await;
    }
}
