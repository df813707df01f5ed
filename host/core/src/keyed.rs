//! A child with keyed state, as the host sees it. Mirrors `wit/keyed/keyed.wit`.

use async_trait::async_trait;
use serde::{Deserialize, Serialize};

use crate::{
    CallKind, ChildFailure, Emitted,
    records::{Field, Records},
};

/// A started child that keeps state. See [`crate::Child::keyed`].
#[async_trait]
pub trait KeyedChild: Send + Sync {
    /// It never changes.
    fn state(&self) -> &StateDeclaration;

    /// Runs at least one event. Calls may overlap, and may be cancelled at any await.
    ///
    /// The caller trusts the result, so an implementation must validate it: its records match the
    /// declared fields, its events and slots exist in `call`, its slots ascend, and it has no timers
    /// unless it declared them and has no windows.
    async fn run(&self, call: &KeyedCall, kind: CallKind) -> Result<KeyedOutcome, KeyedFailure>;
}

/// What a keyed child is told when it starts, beside its input fields.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct KeyedSetup {
    pub key: Vec<Field>,
    pub windows: WindowKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum WindowKind {
    None,
    Fixed,
    Sessions,
}

#[derive(Clone, Debug, PartialEq)]
pub struct StateDeclaration {
    pub fields: Vec<Field>,
    /// One row.
    pub defaults: Records,
    pub has_timers: bool,
}

#[derive(Clone, Debug, Default)]
pub struct KeyedCall {
    pub rows: Records,
    /// One row for each slot.
    pub keys: Records,
    pub states: States,
    pub events: Vec<KeyedEvent>,
}

/// The slots that hold a state, in ascending order, with a row of `values` and a timer for each.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct States {
    pub slots: Vec<u32>,
    pub values: Records,
    pub timers: Vec<Option<i64>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct KeyedEvent {
    pub kind: EventKind,
    pub slot: u32,
    /// The row of a row event, or the slot that a merge empties. Otherwise 0.
    pub operand: u32,
    pub time: i64,
    /// The window's bounds. Both are 0 without windows.
    pub start: i64,
    pub end: i64,
}

/// The numbers are those of the contract.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum EventKind {
    Row = 0,
    Timer = 1,
    Merge = 2,
    Close = 3,
}

#[derive(Clone, Debug, Default)]
pub struct KeyedOutcome {
    /// One for each of [`crate::Child::outputs`]. Each has origins, which are events.
    pub outputs: Vec<Emitted>,
    pub states: States,
    pub stop: Option<String>,
}

/// Nothing of a call that fails is kept.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum KeyedFailure {
    Refused {
        event: u32,
        retry: bool,
        reason: String,
    },
    /// An abort, a crash or a time-out.
    Failed(ChildFailure),
}
