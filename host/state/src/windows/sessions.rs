//! Session windows. One entry holds all of a key's open sessions, and each of those has a slot.

use weir_core::{Bytes, EventKind};

use super::{Due, Windowing, move_in_index, place_in_index};
use crate::{
    encoding::{Reader, damaged, write_bytes, write_integer, write_optional},
    layout::Table,
    live::Put,
    schedule::{Cause, Schedule},
    shard::Shard,
};

/// The value of a key's entry.
#[derive(Default)]
pub(crate) struct StoredSessions {
    /// The time of its entry in the table of timers.
    pub indexed_at: Option<i64>,
    /// The end of its last closed session. It is kept for one more gap, because until then a row
    /// could start a second session over the same time.
    pub closed_until: Option<i64>,
    /// In order of time.
    pub sessions: Vec<StoredSession<Bytes>>,
}

pub(crate) struct StoredSession<S> {
    pub start: i64,
    pub end: i64,
    pub state: S,
}

impl StoredSessions {
    pub fn parse(value: &[u8]) -> Option<Self> {
        let mut reader = Reader(value);
        let mut stored = Self {
            indexed_at: reader.optional()?,
            closed_until: reader.optional()?,
            sessions: Vec::new(),
        };
        while !reader.is_empty() {
            let (start, end, state) =
                (reader.integer()?, reader.integer()?, reader.bytes()?.into());
            stored.sessions.push(StoredSession { start, end, state });
        }
        Some(stored)
    }

    pub fn to_bytes(&self) -> Bytes {
        let mut out = Vec::with_capacity(64);
        write_optional(self.indexed_at, &mut out);
        write_optional(self.closed_until, &mut out);
        for session in &self.sessions {
            write_integer(session.start, &mut out);
            write_integer(session.end, &mut out);
            write_bytes(&session.state, &mut out);
        }
        out[..].into()
    }

    /// When a session is to close, or else the entry is to be deleted.
    pub fn due(&self, gap: i64) -> Option<i64> {
        let forgotten = || self.closed_until.map(|it| it.saturating_add(gap));
        self.sessions.first().map(|it| it.end).or_else(forgotten)
    }
}

pub(crate) struct SessionWindows {
    table: Table,
    timers: Table,
    gap: i64,
    /// One for each entry of the schedule.
    keys: Vec<KeySessions>,
}

struct KeySessions {
    indexed_at: Option<i64>,
    is_due: bool,
    closed_until: Option<i64>,
    /// Each with its slot.
    sessions: Vec<StoredSession<u32>>,
}

impl SessionWindows {
    pub fn new(table: Table, timers: Table, gap: i64) -> Self {
        let keys = Vec::new();
        Self {
            table,
            timers,
            gap,
            keys,
        }
    }

    fn load(
        &mut self,
        schedule: &mut Schedule,
        shard: &mut Shard,
        key: &[u8],
    ) -> Result<usize, String> {
        let (entry, is_new) = schedule.load(shard, &self.table, None, key)?;
        if is_new {
            let stored = match &schedule.entries[entry].value {
                Some(value) => StoredSessions::parse(value).ok_or_else(damaged)?,
                None => StoredSessions::default(),
            };
            let sessions = stored.sessions.into_iter().map(|it| StoredSession {
                start: it.start,
                end: it.end,
                state: schedule.add_slot(entry, Some(it.state), None),
            });
            self.keys.push(KeySessions {
                indexed_at: stored.indexed_at,
                is_due: false,
                closed_until: stored.closed_until,
                sessions: sessions.collect(),
            });
        }
        Ok(entry)
    }
}

impl Windowing for SessionWindows {
    fn entry_key(&self, key: &[u8], _: i64, out: &mut Vec<u8>) {
        self.table.write_key(None, key, out);
    }

    fn add_row(
        &mut self,
        schedule: &mut Schedule,
        shard: &mut Shard,
        key: &[u8],
        cause: Cause,
    ) -> Result<bool, String> {
        let entry = self.load(schedule, shard, key)?;
        let KeySessions {
            closed_until,
            sessions,
            ..
        } = &mut self.keys[entry];
        let (now, mut start, mut end) =
            (cause.progress.partition, cause.time, cause.time + self.gap);
        let first = sessions.partition_point(|it| it.end <= start);
        let touched = first..sessions.partition_point(|it| it.start < end).max(first);
        let next = sessions.get(first);
        // A session that has ended takes no more rows, even if it is not closed yet.
        let is_before_ended = Some(start) < *closed_until || next.is_some_and(|it| it.end <= now);
        let is_inside_open = next.is_some_and(|it| it.start <= start);
        if is_before_ended || (end <= now && !is_inside_open) {
            return Ok(false);
        }
        let mut slot = None;
        for session in sessions.drain(touched) {
            (start, end) = (start.min(session.start), end.max(session.end));
            match slot {
                Some(slot) => {
                    schedule.add_event(EventKind::Merge, slot, session.state, (start, end), cause);
                }
                None => slot = Some(session.state),
            }
        }
        let state = slot.unwrap_or_else(|| schedule.add_slot(entry, None, None));
        sessions.insert(first, StoredSession { start, end, state });
        schedule.add_row(state, (start, end), cause);
        Ok(true)
    }

    fn add_due(
        &mut self,
        schedule: &mut Schedule,
        shard: &mut Shard,
        due: &Due,
    ) -> Result<(), String> {
        let entry = self.load(schedule, shard, &due.key)?;
        let key = &mut self.keys[entry];
        let ended = key.sessions.partition_point(|it| it.end <= due.watermark);
        for session in key.sessions.drain(..ended) {
            schedule.add_close(session.state, (session.start, session.end), due.partition);
            key.closed_until = Some(session.end);
        }
        (key.closed_until).take_if(|it| it.saturating_add(self.gap) <= due.watermark);
        key.is_due = true;
        Ok(())
    }

    fn value(&self, schedule: &Schedule, entry: usize, puts: &mut Vec<Put>) -> Option<Bytes> {
        let (key, loaded) = (&self.keys[entry], &schedule.entries[entry]);
        let sessions = key.sessions.iter().filter_map(|it| {
            let (start, end) = (it.start, it.end);
            let state = schedule.slots[it.state as usize].state.clone()?;
            Some(StoredSession { start, end, state })
        });
        let mut stored = StoredSessions {
            indexed_at: None,
            closed_until: key.closed_until,
            sessions: sessions.collect(),
        };
        stored.indexed_at = place_in_index(stored.due(self.gap), key.indexed_at, key.is_due);
        let owner = (loaded.shard, loaded.key_fields());
        move_in_index(
            &self.timers,
            owner,
            [key.indexed_at, stored.indexed_at],
            puts,
        );
        stored.indexed_at.map(|_| stored.to_bytes())
    }
}
