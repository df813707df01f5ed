//! Runs a keyed child on state in memory, for `weir test`.

use std::sync::Arc;

use weir_core::{
    CallKind, Child, ChildFailure, Emitted, KeyedFailure, Outcome, Refusal,
    records::{Field, Records},
};

use crate::{
    entry::StateEntry,
    live::LiveState,
    memory::StateMemory,
    metadata::Metadata,
    operator::{Operator, RowTime},
    pending::PendingChanges,
    plan::{Finished, Plan},
    shard::Shard,
    store::{MemoryStore, Store},
    time::{BatchTime, Partition},
};

/// So far ahead that no row is ahead of the clock.
const NOW: i64 = i64::MAX / 2;

pub struct OfflineState<'a> {
    child: &'a dyn Child,
    operator: Operator,
    input: &'a [Field],
    store: Arc<MemoryStore>,
    state: LiveState,
    time: BatchTime,
    /// The records of each output so far.
    outputs: Vec<Vec<Records>>,
    outcome: Outcome,
}

/// Where event time goes after the rows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TimeMove {
    /// As far as the rows have taken it.
    None,
    To(i64),
    EndOfSource,
}

/// An event that the child refused, or why the run cannot go on.
enum Stopped {
    Refused(Refusal),
    Failed(ChildFailure),
}

impl<'a> OfflineState<'a> {
    /// `child` is keyed, and has the input fields `input`.
    pub fn new(
        child: &'a dyn Child,
        operator: Operator,
        input: &'a [Field],
    ) -> Result<Self, String> {
        let (store, mut wanted) = (Arc::<MemoryStore>::default(), Metadata::default());
        (wanted.children).insert(operator.name.clone(), operator.metadata());
        let mut state = LiveState::new(StateMemory(usize::MAX));
        state
            .shards
            .insert(0, Shard::open(store.clone(), 0, &wanted)?);
        Ok(Self {
            child,
            operator,
            input,
            store,
            state,
            time: BatchTime {
                now: NOW,
                partitions: vec![Partition::default()],
                ..BatchTime::default()
            },
            outputs: vec![Vec::new(); child.outputs().len()],
            outcome: Outcome::default(),
        })
    }

    /// Its state has the child's fields, in the child's order.
    pub fn insert(&mut self, entry: &StateEntry) -> Result<(), String> {
        self.state
            .shard(0)?
            .insert_entry(&self.operator.name, entry)
    }

    /// Runs `rows`, which have the key fields `keys` and the event times `times`, and then moves time.
    /// The records have no origins. A late row counts as refused, unless late rows are skipped.
    pub async fn run(
        &mut self,
        rows: &Records,
        keys: &Records,
        times: &[Option<i64>],
        then: TimeMove,
    ) -> Result<Outcome, ChildFailure> {
        let mut left = Vec::from_iter(0..rows.rows() as u32);
        while !left.is_empty() {
            match self.run_rows(rows, keys, times, &left).await {
                Ok(()) => break,
                Err(Stopped::Refused(refusal)) => {
                    left.retain(|&row| row != refusal.row);
                    self.outcome.refused.push(refusal);
                }
                Err(Stopped::Failed(failure)) => return Err(failure),
            }
        }
        if let Err(Stopped::Failed(failure)) = self.move_time(then).await {
            return Err(failure);
        }
        let outputs = self.outputs.iter_mut().map(|parts| Emitted {
            records: Records::concat(&std::mem::take(parts)),
            origins: None,
        });
        self.outcome.outputs = outputs.collect();
        Ok(std::mem::take(&mut self.outcome))
    }

    /// Every entry that has a state.
    pub fn entries(&mut self) -> Result<Vec<StateEntry>, String> {
        let mut changes = PendingChanges::default();
        changes.add(self.state.finish());
        self.store.write(&changes.take())?;
        let (name, metadata) = (&self.operator.name, self.operator.metadata());
        let table = metadata.windows.table(name);
        let (mut entries, mut from) = (Vec::new(), table.start().to_vec());
        while let Some((key, value)) = self.store.scan(0, &from, &table.end(), 1)?.pop() {
            entries.extend(metadata.read_entry(name, &key, &value)?);
            from = [&key, &[0][..]].concat();
        }
        entries.retain(|it| it.state.is_some());
        Ok(entries)
    }

    async fn run_rows(
        &mut self,
        rows: &Records,
        keys: &Records,
        times: &[Option<i64>],
        chosen: &[u32],
    ) -> Result<(), Stopped> {
        let about = Vec::from_iter(chosen.iter().map(|&row| RowTime {
            time: times[row as usize],
            partition: 0,
            upstream: None,
        }));
        let plan = (self.operator).plan_rows(
            &mut self.state,
            &self.time,
            &keys.take(chosen),
            &about,
            false,
        );
        let Some(mut plan) = plan.map_err(host_failure)? else {
            return Ok(());
        };
        let rejected = std::mem::take(&mut plan.rejected);
        self.run_plan(plan, &rows.take(chosen), chosen).await?;
        self.outcome
            .refused
            .extend(rejected.into_iter().map(|(row, reason)| Refusal {
                row: chosen[row as usize],
                retry: false,
                reason,
            }));
        Ok(())
    }

    async fn move_time(&mut self, then: TimeMove) -> Result<(), Stopped> {
        self.time.has_source_ended = then == TimeMove::EndOfSource;
        if let TimeMove::To(time) = then {
            let shard = self.state.shard(0).map_err(host_failure)?;
            let stored = self.operator.event_time(shard).map_err(host_failure)?;
            stored.watermark = stored.watermark.max(Some(time));
        }
        let no_rows = Records::empty(self.input);
        let advanced = self.operator.advance(&mut self.state, &self.time, None);
        advanced.map_err(host_failure)?;
        loop {
            let due = self.operator.take_due(&mut self.state, &self.time, 1000);
            let due = due.map_err(host_failure)?;
            if due.is_empty() {
                return Ok(());
            }
            let mut parts = vec![&due[..]];
            while let Some(part) = parts.pop() {
                match self
                    .operator
                    .plan_due(&mut self.state, part)
                    .map_err(host_failure)?
                {
                    Some(plan) => self.run_plan(plan, &no_rows, &[]).await?,
                    None => parts.extend(part.chunks(1).rev()),
                }
            }
        }
    }

    /// `numbers` has the case's number of each of `rows`.
    async fn run_plan(
        &mut self,
        mut plan: Plan,
        rows: &Records,
        numbers: &[u32],
    ) -> Result<(), Stopped> {
        let not_keyed = || host_failure("it keeps no state".to_owned());
        let (child, operator) = (self.child.keyed().ok_or_else(not_keyed)?, &self.operator);
        let mut results = Vec::new();
        for (lane, call) in plan
            .calls(operator, &mut self.state, rows, 1)
            .map_err(host_failure)?
        {
            match child.run(&call, CallKind::Live).await {
                Ok(outcome) => results.push((lane, outcome)),
                Err(KeyedFailure::Failed(failure)) => return Err(Stopped::Failed(failure)),
                Err(KeyedFailure::Refused {
                    event,
                    retry,
                    reason,
                }) => {
                    let Some(row) = plan.row_of(event) else {
                        let event = plan.describe(operator, event);
                        return Err(host_failure(format!("it refused {event}: {reason}")));
                    };
                    let row = numbers[row as usize];
                    return Err(Stopped::Refused(Refusal { row, retry, reason }));
                }
            }
        }
        let finished = plan.finish(operator, self.outputs.len(), results);
        let Finished {
            outputs,
            stop,
            staged,
            ..
        } = finished.map_err(|cause| host_failure(format!("it {cause}")))?;
        staged
            .apply(&mut self.state, &self.time)
            .map_err(host_failure)?;
        self.outcome.stop = self.outcome.stop.take().or(stop);
        for (parts, part) in self.outputs.iter_mut().zip(outputs) {
            parts.extend(Some(part.records).filter(|it| it.rows() > 0));
        }
        Ok(())
    }
}

fn host_failure(cause: String) -> Stopped {
    Stopped::Failed(ChildFailure::Abort(cause))
}
