//! Cuts a stream of messages into batches by size, bytes and duration.

use tokio::time::Instant;
use weir_core::Messages;

use crate::limits::BatchLimits;

pub(crate) struct Batcher {
    limits: BatchLimits,
    parts: Vec<Messages>,
    count: usize,
    bytes: usize,
    deadline: Option<Instant>,
}

impl Batcher {
    pub fn new(limits: BatchLimits) -> Self {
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

    pub fn size(&self) -> usize {
        self.limits.size
    }

    /// No batch may be open.
    pub fn limit_size(&mut self, size: usize) {
        self.limits.size = size;
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// When the open batch is due to be flushed.
    pub fn deadline(&self) -> Option<Instant> {
        self.deadline
    }

    /// Returns the batches that `messages` filled.
    pub fn push(&mut self, mut messages: Messages) -> Vec<Messages> {
        let mut closed = Vec::new();
        let (mut start, total) = (0, messages.count());
        while start < total {
            let waiting = total - start;
            let count = self.fitting(&messages, start);
            if count > 0 {
                self.add(messages.cut(start, count));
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
        // Close the batch early, so that no message expires while it fills.
        if let Some(&expiry) = part.deadlines.iter().min() {
            let now = Instant::now();
            let halfway = now + expiry.saturating_duration_since(now) / 2;
            self.deadline = Some(self.deadline.map_or(halfway, |it| it.min(halfway)));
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

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use proptest::prelude::*;
    use weir_core::{
        RowFailure,
        records::{ColumnBuilder, FieldType, Records, Value},
    };

    use super::*;
    use crate::testing::{paused, seeded};

    /// Message `position` has `length` bytes, and every third is defective.
    fn messages(first: u64, lengths: &[usize]) -> Messages {
        let bodies: Vec<Vec<u8>> = lengths.iter().map(|&length| vec![0; length]).collect();
        let column =
            ColumnBuilder::collect(FieldType::Binary, bodies.iter().map(|it| Value::Binary(it)));
        let positions: Vec<u64> = (first..).take(lengths.len()).collect();
        Messages {
            records: Records::new(lengths.len(), vec![column]),
            defects: defects(&positions),
            positions: positions.into_iter().map(Into::into).collect(),
            deadlines: Vec::new(),
        }
    }

    fn defects(positions: &[u64]) -> Vec<RowFailure> {
        let rows = positions.iter().enumerate().filter(|(_, it)| *it % 3 == 0);
        rows.map(|(row, it)| RowFailure::new(row, it.to_string()))
            .collect()
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn batches_are_the_stream_cut_at_the_first_limit_reached(
            size in 1..20_usize,
            max_bytes in proptest::option::of(1..600_usize),
            duration in proptest::option::of(1..50_u64),
            arrivals in prop::collection::vec((0..30_u64, prop::collection::vec(0..200_usize, 1..25)), 0..20),
        ) {
            let duration = duration.map(Duration::from_millis);
            let defaults = BatchLimits::new(&Default::default(), &Default::default(), false, &mut Vec::new());
            let limits = BatchLimits { size, duration, max_bytes, ..defaults };
            let (mut batches, mut arrived, mut lengths) = (Vec::new(), Vec::new(), Vec::new());
            paused(async {
                let mut batcher = Batcher::new(limits);
                for (gap, chunk) in &arrivals {
                    let next = Instant::now() + Duration::from_millis(*gap);
                    if let Some(deadline) = batcher.deadline().filter(|it| *it <= next) {
                        tokio::time::sleep_until(deadline).await;
                        batches.push((batcher.flush().unwrap(), Instant::now()));
                    }
                    tokio::time::sleep_until(next).await;
                    let closed = batcher.push(messages(lengths.len() as u64, chunk));
                    batches.extend(closed.into_iter().map(|it| (it, next)));
                    lengths.extend(chunk);
                    arrived.resize(lengths.len(), next);
                }
                batches.extend(batcher.flush().map(|it| (it, Instant::now())));
            });

            let mut start = 0;
            for (batch, closed) in &batches {
                let end = start + batch.count();
                let expected = messages(start as u64, &lengths[start..end]);
                prop_assert_eq!(&batch.records, &expected.records);
                prop_assert_eq!(&batch.positions, &expected.positions);
                prop_assert_eq!(&batch.defects, &expected.defects);

                let (age, bytes) = (*closed - arrived[start], batch.records.bytes());
                prop_assert!((1..=size).contains(&batch.count()));
                prop_assert!(batch.count() == 1 || max_bytes.is_none_or(|most| bytes <= most));
                prop_assert!(duration.is_none_or(|longest| age <= longest));
                if let Some(next) = lengths.get(end..=end) {
                    let with_next = bytes + messages(0, next).records.bytes();
                    let is_full = batch.count() == size || max_bytes.is_some_and(|most| with_next > most);
                    prop_assert!(is_full || Some(age) == duration, "closed early");
                }
                start = end;
            }
            prop_assert_eq!(start, lengths.len());
        }
    }
}
