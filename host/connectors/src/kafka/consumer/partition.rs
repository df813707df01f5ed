//! One partition's polled, settled and committed offsets, and the gaps between its records.

use std::ops::Range;

use crate::kafka::client::ffi::EpochOffset;

pub(crate) enum Gap {
    /// These offsets were deleted before they were read.
    Expired(Range<i64>),
    /// These offsets had been read, but the log was then truncated to before them.
    Truncated(Range<i64>),
}

impl Gap {
    pub fn missed(&self) -> Option<u64> {
        match self {
            Self::Expired(offsets) => Some(offsets.end.abs_diff(offsets.start)),
            Self::Truncated(_) => None,
        }
    }

    pub fn describe(&self, partition: &str) -> String {
        match self {
            Self::Expired(Range { start, end }) => format!(
                "offsets {start} to {} of {partition} were deleted before they were read; check the \
                 topic's retention",
                end - 1
            ),
            Self::Truncated(Range { start, end }) => format!(
                "the group was at offset {end} of {partition}, but the log has been cut or replaced; \
                 reading goes on from offset {start}"
            ),
        }
    }
}

pub(crate) struct PartitionOffsets {
    /// The offset after the last polled record. `None` until the partition's first offset is known.
    polled: Option<EpochOffset>,
    /// Every record before this offset is settled, so this is the offset to commit.
    pub settled: Option<EpochOffset>,
    /// The group's committed offset, as far as this consumer knows.
    pub committed: Option<EpochOffset>,
    /// How many records are polled but not settled.
    polled_unsettled: usize,
    /// How many of the oldest unsettled records predate a truncation. Settling those moves no offset.
    stale: usize,
}

impl PartitionOffsets {
    pub fn new(start: Option<EpochOffset>, committed: Option<EpochOffset>) -> Self {
        Self {
            polled: start,
            settled: start,
            committed,
            polled_unsettled: 0,
            stale: 0,
        }
    }

    pub fn polled_offset(&self) -> Option<i64> {
        self.polled.map(|it| it.offset)
    }

    pub fn unsettled(&self) -> usize {
        self.polled_unsettled
    }

    pub fn is_settled(&self) -> bool {
        self.polled_unsettled == 0
    }

    /// The offset to commit, unless the group already has it.
    pub fn uncommitted(&self) -> Option<EpochOffset> {
        self.settled.filter(|_| self.settled != self.committed)
    }

    /// Where to resume a partition that is assigned again, given the group's present offset. That
    /// offset wins only if another member has moved it past `settled`.
    pub fn resume(&self, committed: Option<EpochOffset>) -> Option<EpochOffset> {
        let offset = |position: Option<EpochOffset>| position.map(|it| it.offset);
        let has_moved = offset(committed) != offset(self.committed);
        match has_moved && offset(committed) > offset(self.settled) {
            true => committed,
            false => self.settled,
        }
    }

    /// Counts a polled record. `next` is the offset after it, and `low` returns the partition's
    /// first offset.
    pub fn track_polled(&mut self, next: EpochOffset, low: impl FnOnce() -> i64) -> Option<Gap> {
        let gap = self.skip_to(EpochOffset::at(next.offset - 1), low);
        self.polled = Some(next);
        self.polled_unsettled += 1;
        gap
    }

    /// Moves `polled` to `position`, with no record in between. Transactions and compaction skip
    /// offsets too, so only the offsets below the partition's first one count as a gap.
    pub fn skip_to(&mut self, position: EpochOffset, low: impl FnOnce() -> i64) -> Option<Gap> {
        let gap = match self.polled_offset() {
            None => None,
            Some(next) if next == position.offset => return None,
            Some(next) if next < position.offset => {
                let end = low().min(position.offset);
                (end > next).then_some(Gap::Expired(next..end))
            }
            Some(next) => {
                self.stale = self.polled_unsettled;
                Some(Gap::Truncated(position.offset..next))
            }
        };
        self.polled = Some(position);
        if self.polled_unsettled == self.stale {
            self.settled = self.polled;
        }
        gap
    }

    /// Settles the `count` oldest unsettled records. `next` is the offset after the last of them.
    pub fn settle(&mut self, count: usize, next: EpochOffset) {
        let stale = self.stale.min(count);
        self.stale -= stale;
        self.polled_unsettled -= count;
        if self.polled_unsettled == 0 {
            self.settled = self.polled;
        } else if count > stale {
            self.settled = Some(next);
        }
    }
}
