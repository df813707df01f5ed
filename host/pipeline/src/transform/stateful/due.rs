//! Moves time after a batch's rows: closes windows, fires timers, and drops what has expired.

use std::time::Duration;

use weir_core::ChildFailure;
use weir_state::{Completed, Deduplicator, Due};

use super::{
    attempt::{Attempt, Halt},
    rows::{Tries, stuck},
    run::BatchRun,
};
use crate::transform::state_config::KeyedNode;

/// A batch takes this many due entries for each child, or twice as many as it has run events, so that
/// they cannot pile up.
const MIN_DUE_PER_BATCH: usize = 2000;

/// Batches without messages take the rest. Each waits until the one before is delivered.
const DUE_PER_EMPTY_BATCH: usize = 8000;

impl BatchRun<'_> {
    /// Returns whether more is due than the batch could take.
    pub async fn run_due(&mut self) -> Result<bool, String> {
        let least = match self.partitions.is_empty() {
            true => DUE_PER_EMPTY_BATCH,
            false => MIN_DUE_PER_BATCH,
        };
        let limit = |events: usize| least.max(2 * events);
        let none = Deduplicator::new(Vec::new(), Duration::ZERO);
        let dedupe = self
            .config
            .dedupe
            .as_ref()
            .map_or(&none, |it| &it.deduplicator);
        let mut has_more = dedupe.expire(
            self.state,
            self.time.now,
            limit(self.decoded.records.rows()),
        )?;
        let mut completed = vec![Completed::default(); self.graph.nodes.len()];
        for (index, node) in self.graph.nodes.iter().enumerate() {
            let Some(keyed) = &node.keyed else { continue };
            let upstream = keyed.upstream.map(|it| &completed[it]);
            let operator = &keyed.operator;
            operator.advance(self.state, self.time, upstream)?;
            let due = operator.take_due(self.state, self.time, limit(self.events[index]))?;
            self.run_entries(index, keyed, &due).await?;
            completed[index] = operator.completed(self.state, self.time, upstream)?;
            has_more |= completed[index].has_more();
        }
        Ok(has_more)
    }

    pub async fn run_entries(
        &mut self,
        index: usize,
        keyed: &KeyedNode,
        mut entries: &[Due],
    ) -> Result<(), String> {
        let (mut size, mut tries) = (entries.len(), Tries::default());
        while !entries.is_empty() {
            let (part, rest) = entries.split_at(size.clamp(1, entries.len()));
            let mut attempt = Attempt::default();
            attempt.may_split = part.len() > 1;
            match self.attempt_due(&mut attempt, index, keyed, part).await {
                Ok(()) => {
                    self.apply(&mut attempt)?;
                    self.late += attempt.late.len() as u64;
                    (entries, size, tries) = (rest, part.len() * 2, Tries::default());
                }
                Err(Halt::Fatal(cause)) => return Err(cause),
                Err(Halt::Refused { retry, what, .. }) => {
                    if !self.retries(retry, &what, &mut tries).await {
                        return Err(stuck(&what));
                    }
                }
                Err(Halt::Crashed { what, failure, .. }) if part.len() == 1 => {
                    tries.crashes += 1;
                    if tries.crashes > 1 || !matches!(failure, Some(ChildFailure::Crash(_))) {
                        return Err(stuck(&what));
                    }
                }
                Err(Halt::Crashed { .. } | Halt::TooLarge | Halt::Overdue { .. }) => {
                    size = part.len() / 2
                }
            }
        }
        Ok(())
    }
}
