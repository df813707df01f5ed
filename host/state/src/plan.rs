//! One run of a keyed child: its calls, and the changes that their results would make.

use std::{
    collections::{BTreeMap, btree_map::Entry},
    hash::BuildHasher,
};

use foldhash::fast::FixedState;
use weir_core::{
    Bytes, Emitted, EventKind, KeyedCall, KeyedOutcome, ShardId, States,
    records::{ColumnBuilder, Records},
};

use crate::{
    encoding::{Reader, damaged, write_value},
    key::{decode_keys, describe_key},
    layout::MAX_VALUE_BYTES,
    live::{LiveState, Put},
    operator::Operator,
    schedule::{Cause, Schedule},
    time::{BatchTime, Clock, Progress},
    windows::{Due, Windowing},
};

pub struct Plan {
    /// The rows that fail before they reach the child, each with the reason.
    pub rejected: Vec<(u32, String)>,
    /// The late rows, whether they fail or are skipped.
    pub late: Vec<u32>,
    pub(crate) schedule: Schedule,
    pub(crate) windowing: Box<dyn Windowing>,
    pub(crate) clocks: BTreeMap<ShardId, Clock>,
    /// For each shard, the column of the child's state that each stored field is in.
    columns: BTreeMap<ShardId, Vec<usize>>,
}

/// The part of a plan that is one call. No two lanes share a key, so they can run side by side.
#[derive(Default)]
pub struct Lane {
    /// The plan's number of each of the call's events.
    pub events: Vec<u32>,
    slots: Vec<u32>,
}

/// The result of a plan whose calls have all worked.
pub struct Finished {
    /// One for each output of the child, with origins that are indexes into `causes`.
    pub outputs: Vec<Emitted>,
    pub causes: Vec<Cause>,
    pub stop: Option<String>,
    pub staged: Staged,
}

/// Changes that have no effect until they are applied.
#[derive(Default)]
pub struct Staged {
    pub(crate) puts: Vec<Put>,
    pub(crate) clocks: Option<(String, BTreeMap<ShardId, Clock>)>,
}

impl Staged {
    pub fn apply(self, state: &mut LiveState, time: &BatchTime) -> Result<(), String> {
        if let Some((child, clocks)) = self.clocks {
            for (id, clock) in clocks {
                let shard = state.shard(id)?;
                let stored = shard
                    .metadata
                    .children
                    .get_mut(&child)
                    .ok_or_else(damaged)?;
                clock.save(time, &mut stored.time);
                shard.is_changed = true;
            }
        }
        state.put_all(self.puts)
    }
}

impl Plan {
    pub(crate) fn new(windowing: Box<dyn Windowing>) -> Self {
        Self {
            rejected: Vec::new(),
            late: Vec::new(),
            schedule: Schedule::default(),
            windowing,
            clocks: BTreeMap::new(),
            columns: BTreeMap::new(),
        }
    }

    pub fn event_count(&self) -> usize {
        self.schedule.events.len()
    }

    /// The input row that an event is for. `None` for a timer or the end of a window.
    pub fn row_of(&self, event: u32) -> Option<u32> {
        self.schedule.events[event as usize].1.row
    }

    /// Such as `the timer of the key {"sensor":"a"}`.
    pub fn describe(&self, operator: &Operator, event: u32) -> String {
        let event = self.schedule.events[event as usize].0;
        let entry = &self.schedule.entries[self.schedule.slots[event.slot as usize].entry];
        let key = describe_key(&operator.key, entry.key_fields());
        match event.kind {
            EventKind::Row | EventKind::Merge => key,
            EventKind::Timer => format!("the timer of {key}"),
            EventKind::Close => format!("the end of a window of {key}"),
        }
    }

    /// The key of a timer event that has made a record, unless that event is known to be one firing.
    pub fn inexact_timer(&self, results: &[(Lane, KeyedOutcome)]) -> Option<Due> {
        let mut events = results.iter().flat_map(|(lane, outcome)| {
            let origins = outcome
                .outputs
                .iter()
                .flat_map(|it| it.origins.iter().flatten());
            origins.map(|&it| self.schedule.events[lane.events[it as usize] as usize])
        });
        let (event, cause) = events.find(|(event, cause)| {
            event.kind == EventKind::Timer && cause.progress == Progress::NONE
        })?;
        let entry = &self.schedule.entries[self.schedule.slots[event.slot as usize].entry];
        Some(Due {
            shard: entry.shard,
            partition: cause.partition,
            watermark: event.time,
            time: event.time,
            key: entry.key_fields().into(),
        })
    }

    /// Keeps only the timers before the first row, to find out whether those are what fails. Returns
    /// false if there are none. The plan must not be finished afterwards.
    pub fn keep_leading_timers(&mut self) -> bool {
        let events = &mut self.schedule.events;
        events.truncate(events.iter().take_while(|it| it.1.row.is_none()).count());
        !events.is_empty()
    }

    /// Divides the events into at most `lanes` calls. `rows` are those that were planned.
    pub fn calls(
        &mut self,
        operator: &Operator,
        state: &mut LiveState,
        rows: &Records,
        lanes: usize,
    ) -> Result<Vec<(Lane, KeyedCall)>, String> {
        self.match_columns(operator, state)?;
        let Schedule {
            entries,
            slots,
            events,
            ..
        } = &self.schedule;
        let mut parts = Vec::from_iter((0..lanes).map(|_| (Lane::default(), Vec::new())));
        // Each slot's lane, and its number there.
        let mut places: Vec<Option<(usize, u32)>> = vec![None; slots.len()];
        for (number, &(mut event, _)) in (0..).zip(events) {
            let mut place = |slot: u32| {
                *places[slot as usize].get_or_insert_with(|| {
                    let key = entries[slots[slot as usize].entry].key_fields();
                    let lane = match lanes {
                        1 => 0,
                        _ => FixedState::default().hash_one(key) as usize % lanes,
                    };
                    let slots = &mut parts[lane].0.slots;
                    slots.push(slot);
                    (lane, slots.len() as u32 - 1)
                })
            };
            let lane;
            (lane, event.slot) = place(event.slot);
            if event.kind == EventKind::Merge {
                event.operand = place(event.operand).1;
            }
            parts[lane].0.events.push(number);
            parts[lane].1.push(event);
        }
        parts.retain(|(_, events)| !events.is_empty());
        let is_whole = parts.len() == 1;
        let calls = parts.into_iter().map(|(lane, mut events)| {
            let mut own_rows = Vec::new();
            for event in events
                .iter_mut()
                .filter(|it| !is_whole && it.kind == EventKind::Row)
            {
                if own_rows.last() != Some(&event.operand) {
                    own_rows.push(event.operand);
                }
                event.operand = own_rows.len() as u32 - 1;
            }
            let keys =
                (lane.slots.iter()).map(|&it| entries[slots[it as usize].entry].key_fields());
            let call = KeyedCall {
                rows: if is_whole {
                    rows.clone()
                } else {
                    rows.take(&own_rows)
                },
                keys: decode_keys(&operator.key, keys)?,
                states: self.decode_states(operator, &lane).ok_or_else(damaged)?,
                events,
            };
            Ok((lane, call))
        });
        calls.collect()
    }

    /// Takes the result of every call. An error completes "child `NAME` ".
    pub fn finish(
        mut self,
        operator: &Operator,
        output_count: usize,
        results: Vec<(Lane, KeyedOutcome)>,
    ) -> Result<Finished, String> {
        let (mut parts, mut stop) = (vec![Vec::new(); output_count], None);
        for (lane, outcome) in results {
            self.encode_states(&lane, &outcome.states);
            stop = stop.or(outcome.stop);
            for (parts, part) in parts.iter_mut().zip(outcome.outputs) {
                parts.push(part.map_origins(Some(&lane.events)));
            }
        }
        // A window that is closed must not close again, whatever the child has returned.
        for (event, _) in self
            .schedule
            .events
            .iter()
            .filter(|it| it.0.kind == EventKind::Close)
        {
            self.schedule.slots[event.slot as usize].state = None;
        }
        let mut puts = Vec::with_capacity(self.schedule.entries.len());
        for (index, entry) in self.schedule.entries.iter().enumerate() {
            let value = self.windowing.value(&self.schedule, index, &mut puts);
            if value.as_ref().is_some_and(|it| it.len() > MAX_VALUE_BYTES) {
                return Err(format!(
                    "made the state of {} larger than {} MiB; keep less for each key, or use a \
                     finer key",
                    describe_key(&operator.key, entry.key_fields()),
                    MAX_VALUE_BYTES >> 20
                ));
            }
            if value != entry.value {
                puts.push((entry.shard, entry.key.clone(), value));
            }
        }
        let clocks = Some((operator.name.clone(), self.clocks));
        Ok(Finished {
            outputs: parts.into_iter().map(Emitted::merge).collect(),
            causes: self.schedule.events.into_iter().map(|it| it.1).collect(),
            stop,
            staged: Staged { puts, clocks },
        })
    }

    fn match_columns(&mut self, operator: &Operator, state: &mut LiveState) -> Result<(), String> {
        for entry in &self.schedule.entries {
            if let Entry::Vacant(place) = self.columns.entry(entry.shard) {
                let stored = &operator.stored(state.shard(entry.shard)?)?.state;
                let fields = &operator.state.fields;
                let columns = stored
                    .iter()
                    .map(|it| fields.iter().position(|own| own.name == it.name));
                place.insert(columns.collect::<Option<_>>().ok_or_else(damaged)?);
            }
        }
        Ok(())
    }

    fn decode_states(&self, operator: &Operator, lane: &Lane) -> Option<States> {
        let (declared, mut states) = (&operator.state, States::default());
        let builders = declared
            .fields
            .iter()
            .map(|it| ColumnBuilder::new(it.kind, lane.slots.len()));
        let mut builders = Vec::from_iter(builders);
        for (number, &slot) in (0..).zip(&lane.slots) {
            let slot = &self.schedule.slots[slot as usize];
            let Some(state) = &slot.state else { continue };
            let mut reader = Reader(state);
            for &column in &self.columns[&self.schedule.entries[slot.entry].shard] {
                match reader.is_empty() {
                    true => builders[column].push(declared.defaults.value(column, 0)),
                    false => {
                        reader.push_value(declared.fields[column].kind, &mut builders[column])?
                    }
                }
            }
            states.slots.push(number);
            states.timers.push(slot.timer);
        }
        let columns = builders.into_iter().map(ColumnBuilder::finish);
        states.values = Records::new(states.slots.len(), columns.collect());
        Some(states)
    }

    fn encode_states(&mut self, lane: &Lane, states: &States) {
        let Schedule { entries, slots, .. } = &mut self.schedule;
        for &slot in &lane.slots {
            let slot = &mut slots[slot as usize];
            (slot.state, slot.timer) = (None, None);
        }
        let mut bytes = Vec::new();
        for (row, &number) in states.slots.iter().enumerate() {
            let slot = &mut slots[lane.slots[number as usize] as usize];
            bytes.clear();
            for &column in &self.columns[&entries[slot.entry].shard] {
                write_value(states.values.value(column, row), &mut bytes);
            }
            (slot.state, slot.timer) = (Some(Bytes::new(&bytes)), states.timers[row]);
        }
    }
}
