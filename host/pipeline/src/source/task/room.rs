//! How many messages the task may read, and when it has read enough.

use futures::future::OptionFuture;
use tokio::time::Instant;
use weir_manifest::Period;

use super::SourceTask;
use crate::{lifecycle::Event, source::rate_limiter::RateLimiter};

impl SourceTask<'_> {
    /// How many messages may be read while the step holds `messages` of `bytes` in all.
    pub(super) fn room(&self, messages: usize, bytes: usize) -> usize {
        let (messages, bytes, total_room) = match &self.buffering {
            None => (messages, bytes, usize::MAX),
            Some(buffering) => {
                let unrouted = buffering.unrouted();
                let active_bytes = unrouted.bytes + self.batcher.bytes();
                let total_room = match bytes.saturating_sub(active_bytes) < buffering.size {
                    true => buffering.prefetch.saturating_sub(messages),
                    false => 0,
                };
                (
                    unrouted.messages + self.batcher.count(),
                    active_bytes,
                    total_room,
                )
            }
        };
        let is_full = self.limits.held_bytes().is_some_and(|max| bytes >= max);
        let waits_for_state = self.commit.state.as_ref().is_some_and(|it| !it.may_read());
        if self.batches.is_none()
            || !self.has_run()
            || is_full
            || waits_for_state
            || self.has_source_ended
        {
            return 0;
        }
        let window = (self.window.size()).min(
            self.max_batch_size()
                .saturating_mul(self.limits.held_batches()),
        );
        let room = (window.saturating_sub(messages).min(total_room)).min(self.remaining());
        match (self.descriptor.transactional, self.batcher.count()) {
            (false, _) => room,
            (true, 0) if self.commit.tracker().batches() >= self.limits.held_batches() => 0,
            // Each transaction that waits for a commit of the state keeps its connection too.
            (true, 0) if self.commit.awaiting_commit() > 0 => 0,
            (true, 0) => room.min(self.limits.size).min(self.max_batch_size()),
            (true, batched) => room.min(self.batcher.size() - batched),
        }
    }

    /// Has the sinks that buffer roll once they have every batch before `awaited`, until those are
    /// settled. The future completes when they have got another batch, which makes room.
    pub(super) fn roll_sinks_for(
        &self,
        awaited: u64,
    ) -> OptionFuture<impl Future<Output = ()> + use<>> {
        let routed = self.buffering.as_ref().map(|buffering| {
            let is_waiting = self.commit.tracker().oldest_sequence() < awaited;
            let are_routed = buffering.unrouted().oldest.is_none_or(|it| it >= awaited);
            buffering.set_source_blocked(is_waiting && are_routed);
            buffering.next_routed()
        });
        routed.into()
    }

    /// The limit that a step's state and lookups set, whatever `batch.size` is.
    pub(super) fn max_batch_size(&self) -> usize {
        let for_state = self.commit.state.as_ref().map(|it| it.max_batch_size());
        let added = self.lookups.max_added_bytes();
        let for_lookups = self.limits.max_bytes.and_then(|it| it.checked_div(added));
        let limit = for_state.into_iter().chain(for_lookups).min();
        limit.map_or(usize::MAX, |it| it.max(1))
    }

    /// The part of `room` that `batch.rate` allows now, or else when it next allows a message.
    pub(super) fn limit_rate(&self, room: usize) -> (usize, Option<Instant>) {
        let limiter = self.rate_limiter.as_ref().filter(|_| room > 0);
        match limiter.map(RateLimiter::allowance) {
            None => (room, None),
            Some(Ok(allowed)) => (room.min(allowed), None),
            Some(Err(due)) => (0, Some(due)),
        }
    }

    /// The messages that are in batches, the open one included, and their bytes.
    pub(super) fn held(&self) -> (usize, usize) {
        let in_flight = self.commit.tracker();
        (
            in_flight.messages() + self.batcher.count() + self.commit.awaiting_commit(),
            in_flight.bytes() + self.batcher.bytes(),
        )
    }

    /// How many more messages `stop.messages` allows.
    pub(super) fn remaining(&self) -> usize {
        self.stop.messages.nonzero().unwrap_or(usize::MAX) - self.taken
    }

    /// Waits until all are settled, because a lost connection would redeliver the others.
    pub(super) fn check_message_limit(&self) {
        if self.remaining() == 0 && self.commit.unsettled() == 0 {
            let reason = format!("it took {} messages", self.taken);
            self.lifecycle.send(Event::Exhausted(reason));
        }
    }

    pub(super) fn idle_limit(&self) -> Option<Period> {
        let first = self.stop.first_message.filter(|_| !self.has_read);
        Some(first.unwrap_or(self.stop.idle)).filter(|limit| limit.nonzero().is_some())
    }
}
