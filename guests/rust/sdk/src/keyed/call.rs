//! One call from the host, with readers for its rows, keys and states.

use std::collections::BTreeSet;

use crate::{
    Error, ErrorKind,
    bindings::{
        contract::Output,
        keyed::contract::{self, Events, Failure, Refusal, States},
    },
    error::SourceLocation,
    input::{Found, Input},
    mask::Mask,
};

/// The contract's kinds of event.
pub(super) const ROW: u8 = 0;
pub(super) const TIMER: u8 = 1;
pub(super) const MERGE: u8 = 2;
pub(super) const CLOSE: u8 = 3;

/// What `init` found out, which holds for every call.
pub(super) struct Layout {
    pub rows: Vec<Found>,
    pub keys: Vec<Found>,
    pub state: Vec<Found>,
    pub outputs: Vec<Output>,
    pub has_windows: bool,
    pub has_timers: bool,
    pub location: SourceLocation,
}

pub struct Call<'a> {
    pub(super) layout: &'a Layout,
    pub(super) rows: Input<'a>,
    pub(super) keys: Input<'a>,
    pub(super) states: &'a States,
    /// Reads `states.values`.
    pub(super) stored: Input<'a>,
    pub(super) events: &'a Events,
}

impl<'a> Call<'a> {
    pub(super) fn new(call: &'a contract::Call, layout: &'a Layout) -> Self {
        Self {
            layout,
            rows: Input::new(&call.rows, &layout.rows, layout.location),
            keys: Input::new(&call.keys, &layout.keys, layout.location),
            states: &call.states,
            stored: Input::new(&call.states.values, &layout.state, layout.location),
            events: &call.events,
        }
    }

    #[cold]
    pub(super) fn failure(&self, event: usize, error: &Error) -> Failure {
        let reason = match error.caught_at() {
            None => error.to_string(),
            Some(location) => {
                let masked = self.masked(event, error.reason());
                format!("{masked} ({})", location.or(self.layout.location))
            }
        };
        match error.kind() {
            ErrorKind::Abort => Failure::Abort(reason),
            kind => Failure::Refused(Refusal {
                event: event as u32,
                retry: kind == ErrorKind::Retry,
                reason,
            }),
        }
    }

    /// Hides all that the event's state may hold: its key, its stored values and its rows so far.
    fn masked(&self, event: usize, text: &str) -> String {
        let events = self.events;
        let mut mask = Mask::over(text);
        let mut slots = BTreeSet::from([events.slots[event]]);
        for earlier in (0..=event).rev() {
            let operand = events.operands[earlier];
            match events.kinds[earlier] {
                _ if !slots.contains(&events.slots[earlier]) => {}
                ROW => self.rows.hide(operand as usize, &mut mask),
                MERGE => drop(slots.insert(operand)),
                _ => {}
            }
        }
        for slot in slots {
            self.keys.hide(slot as usize, &mut mask);
            if let Ok(row) = self.states.slots.binary_search(&slot) {
                self.stored.hide(row, &mut mask);
            }
        }
        mask.finish()
    }
}
