//! What a graph with state has, beside what any graph has.

use weir_core::records::Records;
use weir_state::{Deduplicator, Operator};

use crate::dead_letter::RecordTarget;

pub(crate) struct Stateful {
    pub step: String,
    pub dedupe: Option<DedupeNode>,
    /// One for each leaf. `None` for one that is not a sink.
    pub targets: Vec<Option<RecordTarget>>,
    /// Failed messages become dead letters, which need tickets.
    pub has_dead_letters: bool,
    pub is_volatile: bool,
    /// In a redrive: the source's column with each message's dead letter.
    pub letter_column: Option<usize>,
    pub max_lanes: usize,
}

pub(crate) struct DedupeNode {
    pub deduplicator: Deduplicator,
    /// Of the decoded messages.
    pub columns: Vec<usize>,
    pub follows_key: bool,
}

pub(crate) struct KeyedNode {
    pub operator: Operator,
    pub columns: StateColumns,
    /// The nearest keyed child that feeds this one. Its time is this one's.
    pub upstream: Option<usize>,
    /// The child's input for a call that has only timers or the ends of windows.
    pub no_rows: Records,
}

/// For the step's own child these are columns of the decoded messages, and else of the child's input.
pub(crate) struct StateColumns {
    pub key: Vec<usize>,
    pub time: Option<usize>,
    /// Without `time`: the decoded column with each message's own time, if the source has one.
    pub message_time: Option<usize>,
    /// The key includes the source's field `key`.
    pub follows_key: bool,
}
