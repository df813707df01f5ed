//! The parts of `[errors]` and `[dead_letter]` that delivery needs.

use weir_core::Messages;
use weir_manifest::Errors;

use super::task::SinkHandle;
use crate::dead_letter::DeadLetterEncoder;

/// What a step does with a message that fails.
pub(crate) struct ErrorPolicy {
    pub dead_letter: Option<DeadLetterEncoder>,
    /// `None` too if dead letters are written in a transaction.
    pub dead_letter_sink: Option<SinkHandle>,
    pub errors: Errors,
    pub position_unit: &'static str,
    pub is_listener: bool,
    /// The source takes back the whole of a batch that is only partly settled.
    pub is_transactional: bool,
}

impl ErrorPolicy {
    pub(super) fn dead_letters(&self) -> Option<(&SinkHandle, &DeadLetterEncoder)> {
        self.dead_letter_sink
            .as_ref()
            .zip(self.dead_letter.as_ref())
    }

    /// Such as "lines 1 to 1000".
    pub fn name_batch(&self, messages: &Messages) -> String {
        match &messages.positions[..] {
            [first, .., last] => format!("{}s {first} to {last}", self.position_unit),
            [_] => self.name(messages, 0),
            [] => "as event time went on".to_owned(),
        }
    }

    pub(super) fn name(&self, messages: &Messages, row: usize) -> String {
        format!("{} {}", self.position_unit, messages.positions[row])
    }
}
