//! Cuts a stream of messages into batches by size, bytes and duration.

use tokio::time::Instant;

use crate::{Limits, Messages};

pub(crate) struct Batcher {
    limits: Limits,
    parts: Vec<Messages>,
    count: usize,
    bytes: usize,
    deadline: Option<Instant>,
}

impl Batcher {
    pub fn new(limits: Limits) -> Self {
        Self {
            limits,
            parts: Vec::new(),
            count: 0,
            bytes: 0,
            deadline: None,
        }
    }

    pub fn count(&self) -> usize {
        self.count
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// When the open batch is due to be flushed.
    pub fn deadline(&self) -> Option<Instant> {
        self.deadline
    }

    /// Returns the batches that `messages` filled.
    pub fn push(&mut self, messages: &Messages) -> Vec<Messages> {
        let mut closed = Vec::new();
        let mut start = 0;
        while start < messages.count() {
            let waiting = messages.count() - start;
            let count = self.fitting(messages, start);
            if count > 0 {
                self.add(messages.slice(start, count));
                start += count;
            }
            let full = self.count == self.limits.size
                || self.limits.max_bytes.is_some_and(|max| self.bytes >= max);
            if full || count < waiting {
                closed.extend(self.flush());
            }
        }
        closed
    }

    pub fn flush(&mut self) -> Option<Messages> {
        (self.count, self.bytes, self.deadline) = (0, 0, None);
        let mut parts = std::mem::take(&mut self.parts);
        match parts.len() {
            0 | 1 => parts.pop(),
            _ => Some(Messages::concat(parts)),
        }
    }

    fn add(&mut self, part: Messages) {
        if self.parts.is_empty() {
            self.deadline = self.limits.duration.map(|wait| Instant::now() + wait);
        }
        self.count += part.count();
        self.bytes += part.records.bytes();
        self.parts.push(part);
    }

    /// How many messages from `start` on the open batch takes. An empty one takes at least one.
    fn fitting(&self, messages: &Messages, start: usize) -> usize {
        let by_size = (self.limits.size - self.count).min(messages.count() - start);
        let Some(max_bytes) = self.limits.max_bytes else {
            return by_size;
        };
        let before = messages.records.bytes_of_first(start);
        let fits = |count: usize| {
            self.bytes + messages.records.bytes_of_first(start + count) - before <= max_bytes
        };
        if fits(by_size) {
            return by_size;
        }
        let (mut fitting, mut too_many) = (0, by_size);
        while too_many - fitting > 1 {
            let middle = fitting.midpoint(too_many);
            *(if fits(middle) {
                &mut fitting
            } else {
                &mut too_many
            }) = middle;
        }
        fitting.max(usize::from(self.count == 0))
    }
}
