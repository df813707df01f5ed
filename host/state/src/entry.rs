//! A child's stored entries as typed values, for `weir state` and `weir test`.

use weir_core::{
    Bytes,
    records::{ColumnBuilder, Records, Value},
};

use crate::{
    encoding::{Reader, damaged, write_value},
    key::{decode_keys, encode_key},
    layout::{MAX_VALUE_BYTES, Table, TableKind},
    metadata::{ChildMetadata, StoredField},
    shard::Shard,
    windows::{StoredKey, StoredSession, StoredSessions, Windows, move_in_index},
};

/// The state of one key, or of one window of a key.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct StateEntry {
    /// One row, with the fields of [`ChildMetadata::key`].
    pub key: Records,
    /// The start and the end.
    pub window: Option<(i64, i64)>,
    /// One row, with the first fields of [`ChildMetadata::state`]. Those that it lacks have their
    /// defaults. `None` for a key that has only `closed_until`.
    pub state: Option<Records>,
    pub timer: Option<i64>,
    /// Without windows, the event time at the key's last row, from which `ttl` counts.
    pub touched: Option<i64>,
    /// With sessions, the end of the key's last closed session.
    pub closed_until: Option<i64>,
}

impl ChildMetadata {
    /// Reads one entry of the table `self.windows.table(child)`. A key may have several sessions.
    pub fn read_entry(
        &self,
        child: &str,
        key: &[u8],
        value: &[u8],
    ) -> Result<Vec<StateEntry>, String> {
        let table = self.windows.table(child);
        let of_key = |fields: &[u8]| {
            let key = decode_keys(&StoredField::to_fields(&self.key), [fields].into_iter());
            key.map(|key| StateEntry {
                key,
                ..StateEntry::default()
            })
        };
        Ok(match self.windows {
            Windows::Fixed { size, .. } => {
                let (end, fields) = table.split(key);
                vec![StateEntry {
                    window: Some((end.saturating_sub(size), end)),
                    state: Some(self.decode_state(value)?),
                    ..of_key(fields)?
                }]
            }
            Windows::None => {
                let stored = StoredKey::parse(value).ok_or_else(damaged)?;
                vec![StateEntry {
                    state: Some(self.decode_state(&stored.state)?),
                    timer: stored.timer,
                    touched: Some(stored.touched),
                    ..of_key(table.rest(key))?
                }]
            }
            Windows::Sessions { .. } => {
                let stored = StoredSessions::parse(value).ok_or_else(damaged)?;
                let closed_until = stored.closed_until;
                let bare = StateEntry {
                    closed_until,
                    ..of_key(table.rest(key))?
                };
                let sessions = stored.sessions.iter().map(|it| {
                    let (window, state) = (Some((it.start, it.end)), self.decode_state(&it.state)?);
                    Ok(StateEntry {
                        window,
                        state: Some(state),
                        ..bare.clone()
                    })
                });
                let sessions = sessions.collect::<Result<Vec<_>, String>>()?;
                if sessions.is_empty() {
                    vec![bare]
                } else {
                    sessions
                }
            }
        })
    }

    fn decode_state(&self, bytes: &[u8]) -> Result<Records, String> {
        let (mut reader, mut columns) = (Reader(bytes), Vec::new());
        for field in &self.state {
            if !reader.is_empty() {
                let mut column = ColumnBuilder::new(field.kind, 1);
                reader
                    .push_value(field.kind, &mut column)
                    .ok_or_else(damaged)?;
                columns.push(column.finish());
            }
        }
        Ok(Records::new(1, columns))
    }
}

impl Shard {
    /// Adds an entry of `child`, with its indexes. An error says what is wrong with the entry.
    pub fn insert_entry(&mut self, child: &str, entry: &StateEntry) -> Result<(), String> {
        let metadata = self.metadata.children.get(child).ok_or_else(damaged)?;
        let (windows, time) = (metadata.windows, metadata.time.clone());
        let mut fields = Vec::new();
        encode_key(
            &StoredField::to_fields(&metadata.key),
            &entry.key,
            0,
            &mut fields,
        )?;
        let state = entry.state.as_ref().map(encode_state);
        let (table, mut puts) = (windows.table(child), Vec::new());
        let key = match (windows, entry.window) {
            (Windows::Fixed { .. }, Some((_, end))) => table.timed_key(end, &fields),
            _ => table.key(&fields),
        };
        let (old, owner) = (self.get(&key)?, (self.id(), &fields[..]));
        let mut index =
            |kind, times| move_in_index(&Table::new(kind, child), owner, times, &mut puts);
        // The earliest time of a row that can have made the entry, so that the source's end closes it.
        let (value, row_time) = match (windows, entry.window, state) {
            (Windows::Fixed { .. } | Windows::Sessions { .. }, ..) if entry.timer.is_some() => {
                return Err("a window has no timer".to_owned());
            }
            (Windows::Fixed { .. } | Windows::None, ..) if old.is_some() => {
                return Err("an earlier entry is for the same key and window".to_owned());
            }
            (Windows::Fixed { size, every }, Some((start, end)), Some(state))
                if end.checked_sub(start) == Some(size) && start.checked_rem(every) == Some(0) =>
            {
                (state, Some(start))
            }
            (Windows::None, None, Some(state)) => {
                let touched = entry
                    .touched
                    .or(time.latest)
                    .or(time.watermark)
                    .unwrap_or_default();
                index(TableKind::Timers, [None, entry.timer]);
                index(TableKind::Expiry, [None, Some(touched)]);
                let stored = StoredKey {
                    timer: entry.timer,
                    timer_indexed_at: entry.timer,
                    touched,
                    touched_indexed_at: touched,
                    state,
                };
                (stored.to_bytes(), None)
            }
            (Windows::Sessions { gap }, window, state) if window.is_some() == state.is_some() => {
                let stored = old.map(|it| StoredSessions::parse(&it).ok_or_else(damaged));
                let mut stored = stored.transpose()?.unwrap_or_default();
                stored.closed_until = stored.closed_until.max(entry.closed_until);
                if let Some(((start, end), state)) = window.zip(state) {
                    add_session(&mut stored.sessions, StoredSession { start, end, state })?;
                }
                let due = stored.due(gap);
                index(
                    TableKind::Timers,
                    [std::mem::replace(&mut stored.indexed_at, due), due],
                );
                (stored.to_bytes(), window.map(|it| it.1.saturating_sub(gap)))
            }
            _ => {
                return Err(format!(
                    "its `start`, `end` and `state` do not fit {windows}"
                ));
            }
        };
        if value.len() > MAX_VALUE_BYTES {
            return Err(format!(
                "its state is larger than {} MiB",
                MAX_VALUE_BYTES >> 20
            ));
        }
        if let Some(metadata) = self.metadata.children.get_mut(child) {
            metadata.time.latest = time.latest.max(row_time);
        }
        self.put(key, Some(value));
        puts.into_iter()
            .for_each(|(_, key, value)| self.put(key, value));
        Ok(())
    }
}

fn encode_state(state: &Records) -> Bytes {
    let mut bytes = Vec::new();
    let values = state.columns().iter().map(|it| it.value(0));
    values.for_each(|value: Value<'_>| write_value(value, &mut bytes));
    bytes[..].into()
}

fn add_session(
    sessions: &mut Vec<StoredSession<Bytes>>,
    new: StoredSession<Bytes>,
) -> Result<(), String> {
    let at = sessions.partition_point(|it| it.end <= new.start);
    if new.end <= new.start || sessions.get(at).is_some_and(|it| it.start < new.end) {
        return Err("its session is empty, or overlaps another of the same key".to_owned());
    }
    sessions.insert(at, new);
    Ok(())
}
