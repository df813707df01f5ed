//! Why messages of a batch failed.

use std::collections::BTreeMap;

use weir_core::RowFailure;
use weir_state::Ticket;

#[derive(Clone, Debug)]
pub(crate) struct Failure {
    pub reason: String,
    pub attempts: usize,
    /// The graph node of the child that failed it. For any other failure 0, the step's own child.
    pub node: usize,
    /// The child asked to get it again, and its attempts ran out.
    pub is_retryable: bool,
    /// For its dead letter, in a step with state.
    pub ticket: Option<Ticket>,
}

impl Failure {
    /// A failure outside any child, which is never retried.
    pub fn once(RowFailure { row, reason }: RowFailure) -> (usize, Self) {
        (row, Self::of_child(0, reason, 1))
    }

    pub fn of_child(node: usize, reason: String, attempts: usize) -> Self {
        Self {
            reason,
            attempts,
            node,
            is_retryable: false,
            ticket: None,
        }
    }

    pub fn retryable_if(self, is_retryable: bool) -> Self {
        Self {
            is_retryable,
            ..self
        }
    }
}

/// The first failure of each failed message, by row.
#[derive(Debug, Default)]
pub(crate) struct Failures(pub BTreeMap<usize, Failure>);

impl Failures {
    pub fn add(&mut self, failures: impl IntoIterator<Item = (usize, Failure)>) {
        for (row, failure) in failures {
            self.0.entry(row).or_insert(failure);
        }
    }

    /// Fails the message that each failed record came from. A record without an origin is an
    /// aggregate, and fails all `count` messages.
    pub fn add_by_origin(
        &mut self,
        mut records: impl Iterator<Item = (usize, Failure)>,
        origins: Option<&[u32]>,
        count: usize,
    ) {
        if let Some(origins) = origins {
            self.add(records.map(|(row, failure)| (origins[row] as usize, failure)));
        } else if let Some((_, failure)) = records.next() {
            self.add((0..count).map(|row| (row, failure.clone())));
        }
    }

    pub fn first_row(&self) -> Option<usize> {
        self.0.keys().next().copied()
    }
}
