//! One batch of a step with state, from its turn to its output.

use std::{collections::HashMap, ops::Range, sync::Arc};

use weir_core::{CallKind, Emitted, Messages};
use weir_formats::Decoded;
use weir_state::{BatchTime, LiveState, Ticket, Write};

use super::redrive;
use crate::{
    failure::Failures,
    state::{StateChanges, Turn},
    stats::Stats,
    transform::{
        graph::{GraphOutput, StateOutput, TransformGraph},
        state_config::Stateful,
    },
};

/// The origin of a record from a timer or the end of a window.
pub(crate) const NO_MESSAGE: u32 = u32::MAX;

pub(super) struct BatchRun<'a> {
    pub graph: &'a Arc<TransformGraph>,
    pub config: &'a Stateful,
    pub stats: &'a Arc<Stats>,
    pub state: &'a mut LiveState,
    pub time: &'a BatchTime,
    pub decoded: &'a Decoded,
    /// For each message, an index into `time.partitions`.
    pub partitions: Vec<u32>,
    /// The messages that are not to be run, although they have not failed.
    pub is_skipped: Vec<bool>,
    pub is_counted: Vec<bool>,
    pub failures: Failures,
    /// The records of each leaf so far, with origins that are messages.
    pub leaves: Vec<Vec<Emitted>>,
    pub stop: Option<String>,
    /// `Trial` once a call has failed, so that the child's output is logged only once.
    pub call_kind: CallKind,
    pub has_timed_out: bool,
    /// The events that each child has run.
    pub events: Vec<usize>,
    pub late: u64,
    pub duplicates: u64,
}

/// Like [`TransformGraph::process`]. It decodes the batch at once, and then waits for its turn.
pub(crate) async fn process(
    graph: &Arc<TransformGraph>,
    config: &Stateful,
    messages: &Messages,
    mut turn: Turn,
    stats: &Arc<Stats>,
) -> Result<GraphOutput, String> {
    let (decoded, failures) = graph.decode(messages);
    let mut state = turn.begin().await.ok_or("an earlier batch has failed")?;
    let count = messages.count();
    let mut run = BatchRun {
        graph,
        config,
        stats,
        state: &mut state,
        time: &turn.time,
        decoded: &decoded,
        partitions: find_partitions(messages, &turn.time)?,
        is_skipped: vec![false; count],
        is_counted: vec![false; count],
        failures,
        leaves: vec![Vec::new(); graph.leaves.len()],
        stop: None,
        call_kind: CallKind::Live,
        has_timed_out: false,
        events: vec![0; graph.nodes.len()],
        late: 0,
        duplicates: 0,
    };
    let has_more = match config.letter_column {
        Some(column) => redrive::run(&mut run, &messages.records.columns()[column])
            .await
            .map(|()| false)?,
        None => {
            run.run_rows().await?;
            run.issue_tickets()?;
            run.run_due().await?
        }
    };
    run.publish_stats();
    let covered = run.limit();
    let writes = run.state.finish();
    let shared_times = run.state.shared_times();
    let output = GraphOutput {
        leaves: run.leaves.into_iter().map(Emitted::concat).collect(),
        failures: run.failures,
        stop: run.stop,
        state: Some(StateOutput {
            covered,
            is_counted: run.is_counted,
            changes: StateChanges {
                batch: turn.number,
                messages: count,
                bytes: writes.iter().map(Write::bytes).sum(),
                writes,
                shared_times,
                has_more,
                has_source_ended: turn.time.has_source_ended,
            },
        }),
    };
    if covered == count {
        turn.pass_on(state);
    }
    Ok(output)
}

impl BatchRun<'_> {
    /// The end of the messages to run. A step that stops at a failed message runs none after it.
    pub fn limit(&self) -> usize {
        let first_failure = self
            .failures
            .first_row()
            .filter(|_| self.graph.stops_at_failure);
        first_failure.unwrap_or(self.partitions.len())
    }

    pub fn is_open(&self, message: usize) -> bool {
        !self.is_skipped[message] && !self.failures.0.contains_key(&message)
    }

    pub fn message_of(&self, row: u32) -> usize {
        let message_of_row = self.decoded.message_of_row.as_deref();
        message_of_row.map_or(row, |it| it[row as usize]) as usize
    }

    /// The decoded rows of those of `messages` that are still to be run.
    pub fn open_rows(&self, messages: Range<usize>) -> Vec<u32> {
        let first_row = |message: usize| match &self.decoded.message_of_row {
            Some(of_row) => of_row.partition_point(|&it| (it as usize) < message) as u32,
            None => message as u32,
        };
        let rows = first_row(messages.start)..first_row(messages.end);
        rows.filter(|&row| self.is_open(self.message_of(row)))
            .collect()
    }

    fn issue_tickets(&mut self) -> Result<(), String> {
        for (&message, failure) in self
            .failures
            .0
            .iter_mut()
            .filter(|_| self.config.has_dead_letters)
        {
            let shard = self.time.partitions[self.partitions[message] as usize].shard;
            failure.ticket = Some(Ticket::issue(
                self.state.shard(shard)?,
                self.config.is_volatile,
            )?);
        }
        Ok(())
    }

    fn publish_stats(&self) {
        let shards = || self.state.shards.values().map(|it| &it.metadata);
        let times = shards().flat_map(|it| it.children.values());
        self.stats.update_state(|stats| {
            stats.keys = shards().map(|it| it.keys).sum();
            stats.bytes = shards().map(|it| it.bytes).sum();
            stats.watermark = times.filter_map(|it| it.time.watermark).min();
            stats.late += self.late;
            stats.duplicates += self.duplicates;
        });
    }
}

fn find_partitions(messages: &Messages, time: &BatchTime) -> Result<Vec<u32>, String> {
    if time.partitions.first().is_some_and(|it| it.name.is_empty()) {
        return Ok(vec![0; messages.count()]);
    }
    let indices: HashMap<&str, u32> = time
        .partitions
        .iter()
        .map(|it| &*it.name)
        .zip(0..)
        .collect();
    let mut found = Vec::with_capacity(messages.count());
    // Comparing two references to one name takes no time.
    for run in messages
        .positions
        .chunk_by(|a, b| a.partition == b.partition)
    {
        let name = run[0].partition.as_deref().unwrap_or_default();
        let index = indices
            .get(name)
            .ok_or_else(|| format!("this host has no state for {name}"))?;
        found.resize(found.len() + run.len(), *index);
    }
    Ok(found)
}
