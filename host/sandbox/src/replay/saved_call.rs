//! The member `keyed` of a replay file: a keyed child's setup, and its call without the rows.

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};
use weir_core::{
    EventKind, KeyedCall, KeyedEvent, KeyedSetup, StateDeclaration, States, WindowKind,
    records::{Field, Records},
};

use super::saved_rows::{SavedFields, SavedRows, load_fields, load_rows, save_fields, save_rows};

#[derive(Clone, Serialize, Deserialize)]
pub struct SavedCall {
    windows: WindowKind,
    pub has_timers: bool,
    key_fields: SavedFields,
    state_fields: SavedFields,
    keys: SavedRows,
    slots: Vec<u32>,
    states: SavedRows,
    timers: Vec<Option<i64>>,
    events: Vec<KeyedEvent>,
}

impl SavedCall {
    /// Has only the parts that are the same for every call of a child.
    pub(crate) fn template(setup: &KeyedSetup, state: &StateDeclaration) -> Self {
        Self {
            windows: setup.windows,
            has_timers: state.has_timers,
            key_fields: save_fields(&setup.key),
            state_fields: save_fields(&state.fields),
            keys: Vec::new(),
            slots: Vec::new(),
            states: Vec::new(),
            timers: Vec::new(),
            events: Vec::new(),
        }
    }

    pub fn setup(&self) -> KeyedSetup {
        KeyedSetup {
            key: load_fields(&self.key_fields),
            windows: self.windows,
        }
    }

    pub fn state_fields(&self) -> Vec<Field> {
        load_fields(&self.state_fields)
    }

    pub(super) fn set_call(&mut self, call: &KeyedCall) {
        self.keys = save_rows(&call.keys);
        self.slots.clone_from(&call.states.slots);
        self.states = save_rows(&call.states.values);
        self.timers.clone_from(&call.states.timers);
        self.events.clone_from(&call.events);
    }

    /// Checks every index, because users edit these files.
    pub(super) fn call(&self, rows: Records) -> Result<KeyedCall> {
        let is_slot = |slot: u32| (slot as usize) < self.keys.len();
        ensure!(
            self.slots.is_sorted_by(|a, b| a < b) && self.slots.iter().copied().all(is_slot),
            "its `slots` must ascend, and be rows of its `keys`"
        );
        ensure!(
            [self.states.len(), self.timers.len()] == [self.slots.len(); 2],
            "its `states` and `timers` need one item for each of its `slots`"
        );
        ensure!(!self.events.is_empty(), "it has no `events`");
        for (index, event) in self.events.iter().enumerate() {
            let has_operand = match event.kind {
                EventKind::Row => (event.operand as usize) < rows.rows(),
                EventKind::Merge => is_slot(event.operand),
                EventKind::Timer | EventKind::Close => true,
            };
            ensure!(
                is_slot(event.slot) && has_operand,
                "event {index} names a slot or a row that it does not have"
            );
        }
        Ok(KeyedCall {
            rows,
            keys: load_rows(&self.keys, &self.key_fields, ["keys", "key_fields"])?,
            states: States {
                slots: self.slots.clone(),
                values: load_rows(&self.states, &self.state_fields, ["states", "state_fields"])?,
                timers: self.timers.clone(),
            },
            events: self.events.clone(),
        })
    }
}
