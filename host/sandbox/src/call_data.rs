//! The input and the result of one call, in a form that covers plain and keyed children.

use std::borrow::Cow;

use weir_core::{
    ChildFailure, KeyedCall, KeyedEvent, KeyedFailure, KeyedOutcome, Outcome, Refusal, States,
    records::Records,
};

#[derive(Clone)]
pub enum CallInput<'a> {
    Batch(Cow<'a, Records>),
    Keyed(Cow<'a, KeyedCall>),
}

/// In a keyed call, origins and refusals name events instead of rows. If it refuses an event, it has
/// that one refusal and nothing else.
#[derive(Clone, Debug, Default)]
pub struct CallOutcome {
    pub outcome: Outcome,
    /// Empty for a plain child.
    pub states: States,
}

pub type CallResult = Result<CallOutcome, ChildFailure>;

impl CallInput<'_> {
    pub fn rows(&self) -> &Records {
        match self {
            Self::Batch(rows) => rows,
            Self::Keyed(call) => &call.rows,
        }
    }

    pub fn keyed(&self) -> Option<&KeyedCall> {
        match self {
            Self::Batch(_) => None,
            Self::Keyed(call) => Some(call),
        }
    }

    pub(crate) fn bytes(&self) -> usize {
        let keyed = self.keyed().map_or(0, |call| {
            let events = call.events.len() * size_of::<KeyedEvent>();
            call.keys.bytes() + call.states.values.bytes() + events
        });
        self.rows().bytes() + keyed
    }

    pub(crate) fn to_static(&self) -> CallInput<'static> {
        match self {
            Self::Batch(rows) => CallInput::Batch(Cow::Owned(Records::clone(rows))),
            Self::Keyed(call) => CallInput::Keyed(Cow::Owned(KeyedCall::clone(call))),
        }
    }
}

impl CallOutcome {
    pub(crate) fn into_keyed(self) -> Result<KeyedOutcome, KeyedFailure> {
        let Self { outcome, states } = self;
        match outcome.refused.into_iter().next() {
            Some(Refusal { row, retry, reason }) => Err(KeyedFailure::Refused {
                event: row,
                retry,
                reason,
            }),
            None => Ok(KeyedOutcome {
                outputs: outcome.outputs,
                states,
                stop: outcome.stop,
            }),
        }
    }
}

impl From<Outcome> for CallOutcome {
    fn from(outcome: Outcome) -> Self {
        let states = States::default();
        Self { outcome, states }
    }
}
