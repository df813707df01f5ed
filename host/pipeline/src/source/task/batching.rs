//! Takes what the task has read into batches, and hands those to the dispatcher.

use tokio::time::Instant;
use weir_core::{ConnectorError, Messages, SourceReader};

use super::{Batch, SourceTask};
use crate::{stats::Totals, timeouts::with_source_timeout};

impl SourceTask<'_> {
    pub(super) async fn accept(
        &mut self,
        reader: &mut dyn SourceReader,
        messages: Messages,
    ) -> Result<(), ConnectorError> {
        let total = self.batcher.count() + messages.count();
        self.add_to_batch(reader, messages).await?;
        let has_filled_batch = self.batcher.count() < total;
        match self.remaining() == 0 || (has_filled_batch && self.descriptor.transactional) {
            true => self.end_batch(reader).await,
            false => Ok(()),
        }
    }

    async fn add_to_batch(
        &mut self,
        reader: &mut dyn SourceReader,
        messages: Messages,
    ) -> Result<(), ConnectorError> {
        let (count, now) = (messages.count(), Instant::now());
        self.stats.add(Totals {
            read: count as u64,
            ..Totals::default()
        });
        if let Some(rate_limiter) = &mut self.rate_limiter {
            rate_limiter.consume(count);
        }
        self.has_read = true;
        self.taken += count;
        if self.batcher.count() == 0 {
            self.opened = now;
            self.batcher
                .limit_size(self.limits.size.min(self.max_batch_size()));
        }
        for batch in self.batcher.push(messages) {
            self.dispatch(batch);
            self.opened = now;
        }
        self.commit.received(reader, count).await?;
        self.check_message_limit();
        Ok(())
    }

    /// Whether senders wait for the open batch although it could run now. Under load it goes on
    /// filling until an earlier one has finished.
    pub(super) fn keeps_senders_waiting(&self) -> bool {
        self.descriptor.answers_senders()
            && self.batcher.count() > 0
            && self.commit.tracker().batches() < self.limits.concurrency
    }

    pub(super) async fn end_batch(
        &mut self,
        reader: &mut dyn SourceReader,
    ) -> Result<(), ConnectorError> {
        if let Some(last) = with_source_timeout(reader.end_transaction()).await? {
            self.add_to_batch(reader, last).await?;
        }
        self.flush();
        Ok(())
    }

    pub(super) async fn end_reading(
        &mut self,
        reader: &mut dyn SourceReader,
    ) -> Result<(), ConnectorError> {
        self.end_batch(reader).await?;
        self.batches = None;
        Ok(())
    }

    pub(super) fn flush(&mut self) {
        if let Some(messages) = self.batcher.flush() {
            self.dispatch(messages);
        }
    }

    pub(super) fn dispatch(&mut self, messages: Messages) {
        let batch = Batch {
            receipt: self.commit.track(&messages),
            opened: (messages.count() > 0).then_some(self.opened),
            turn: self.commit.state.as_mut().map(|it| it.next_turn()),
            messages,
        };
        if let Some(buffering) = &self.buffering {
            buffering.dispatched(batch.receipt.sequence(), &batch.messages);
        }
        // If the dispatcher has ended, the receipt is dropped and the batch stays in the source.
        if let Some(batches) = &self.batches {
            batches.send(batch).ok();
        }
    }
}
