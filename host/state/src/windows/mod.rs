//! Turns rows and due entries into events, in one way for each kind of window.

mod fixed;
mod sessions;
mod unwindowed;

use std::{fmt, time::Duration};

use serde::{Deserialize, Serialize};
use weir_core::{Bytes, ShardId, WindowKind};
use weir_manifest::{Period, Window};

pub(crate) use self::{
    fixed::FixedWindows,
    sessions::{SessionWindows, StoredSession, StoredSessions},
    unwindowed::{StoredKey, Unwindowed},
};
use crate::{
    layout::{Table, TableKind},
    live::Put,
    schedule::{Cause, Schedule},
    shard::Shard,
    time::micros,
};

/// Lengths are in microseconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Windows {
    None,
    Fixed { size: i64, every: i64 },
    Sessions { gap: i64 },
}

impl Windows {
    /// `window` has been validated.
    pub fn new(window: Option<Window>) -> Self {
        match window {
            Some(Window { gap: Some(gap), .. }) => Self::Sessions { gap: micros(gap.0) },
            Some(Window {
                size: Some(size),
                every,
                ..
            }) => Self::Fixed {
                size: micros(size.0),
                every: micros(every.unwrap_or(size).0),
            },
            _ => Self::None,
        }
    }

    pub fn kind(self) -> WindowKind {
        match self {
            Self::None => WindowKind::None,
            Self::Fixed { .. } => WindowKind::Fixed,
            Self::Sessions { .. } => WindowKind::Sessions,
        }
    }

    /// The most windows that one row is in.
    pub fn per_row(self) -> usize {
        match self {
            Self::Fixed { size, every } => {
                size.unsigned_abs().div_ceil(every.unsigned_abs()) as usize
            }
            _ => 1,
        }
    }

    /// The table with the state of `child`.
    pub fn table(self, child: &str) -> Table {
        let kind = match self {
            Self::None => TableKind::Keys,
            Self::Fixed { .. } => TableKind::Windows,
            Self::Sessions { .. } => TableKind::Sessions,
        };
        Table::new(kind, child)
    }

    /// The end of the last window that a row at `time` is in.
    pub(crate) fn last_end(self, time: i64) -> i64 {
        match self {
            Self::None => time,
            Self::Fixed { size, every } => (time - time.rem_euclid(every)).saturating_add(size),
            Self::Sessions { gap } => time.saturating_add(gap),
        }
    }
}

impl fmt::Display for Windows {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let period = |micros: i64| Period(Duration::from_micros(micros.unsigned_abs()));
        match *self {
            Self::None => f.write_str("no windows"),
            Self::Fixed { size, every } if size == every => {
                write!(f, "windows of {}", period(size))
            }
            Self::Fixed { size, every } => {
                write!(f, "windows of {} every {}", period(size), period(every))
            }
            Self::Sessions { gap } => write!(f, "sessions with a gap of {}", period(gap)),
        }
    }
}

/// The entries of one run of a child.
pub(crate) trait Windowing: Send {
    /// Writes the key of the first entry that a row with these key fields needs.
    fn entry_key(&self, key: &[u8], time: i64, out: &mut Vec<u8>);

    /// Returns false if the row is late, and then adds no event.
    fn add_row(
        &mut self,
        schedule: &mut Schedule,
        shard: &mut Shard,
        key: &[u8],
        cause: Cause,
    ) -> Result<bool, String>;

    fn add_due(
        &mut self,
        schedule: &mut Schedule,
        shard: &mut Shard,
        due: &Due,
    ) -> Result<(), String>;

    /// The new value of an entry, once the child has run. It adds the changes of indexes to `puts`.
    fn value(&self, schedule: &Schedule, entry: usize, puts: &mut Vec<Put>) -> Option<Bytes>;
}

/// A key whose window has ended, or whose timer or expiry may have come.
#[derive(Clone, Debug)]
pub struct Due {
    pub(crate) shard: ShardId,
    pub(crate) partition: u32,
    pub(crate) watermark: i64,
    /// The time in the key of the table that listed it.
    pub(crate) time: i64,
    pub(crate) key: Bytes,
}

/// Moves a key's entry in `index` from the time `old` to the time `new`.
pub(crate) fn move_in_index(
    index: &Table,
    (shard, key): (ShardId, &[u8]),
    [old, new]: [Option<i64>; 2],
    puts: &mut Vec<Put>,
) {
    if old != new {
        puts.extend(old.map(|time| (shard, index.timed_key(time, key), None)));
        puts.extend(new.map(|time| (shard, index.timed_key(time, key), Some(Bytes::default()))));
    }
}

/// Where a key that is due at `due` belongs in an index. An earlier place is left as it is until
/// its time comes, since most rows push their key's time back.
fn place_in_index(due: Option<i64>, old: Option<i64>, has_come: bool) -> Option<i64> {
    due.map(|due| old.filter(|_| !has_come).map_or(due, |old| old.min(due)))
}
