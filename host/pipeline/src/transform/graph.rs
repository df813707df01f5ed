//! Turns one batch into the records for each sink: decodes it, then runs every child.
//!
//! Nothing is delivered until all children are done, so a batch that fails here leaves no trace.

use std::sync::Arc;

use tokio::time::Instant;
use weir_core::{Emitted, Messages, Output, RowFailure, records::Records};
use weir_formats::{Decoded, FieldDecoder};
use weir_manifest::Errors;

use super::{
    node::{Edge, Node},
    record_id::{MessageIdentity, RecordOrigin},
    retry::run_with_retries,
    state_config::Stateful,
};
use crate::{
    failure::{Failure, Failures},
    lookup::Join,
    state::StateChanges,
    stats::{Stats, TapSample},
};

#[derive(Clone)]
pub(crate) struct TransformGraph {
    /// Its first `input_width` columns are the input of the step's own child. The rest are for `keep`.
    pub decoder: FieldDecoder,
    pub input_width: usize,
    /// One for each `[[lookup]]`, in order.
    pub joins: Vec<Join>,
    /// If not, the first node only passes the decoded fields on.
    pub has_own_child: bool,
    /// The step's own child first. Each node comes after the one that feeds it.
    pub nodes: Vec<Node>,
    /// One for each downstream that is not a child.
    pub leaves: Vec<Edge>,
    pub errors: Errors,
    /// A failed message ends the step, so no later message may be delivered.
    pub stops_at_failure: bool,
    pub stateful: Option<Arc<Stateful>>,
    /// Only if some downstream keeps `weir_record_id`.
    pub identity: Option<MessageIdentity>,
}

#[derive(Debug, Default)]
pub(crate) struct GraphOutput {
    /// For each leaf, its records, with origins that are rows of the batch.
    pub leaves: Vec<Emitted>,
    pub failures: Failures,
    pub stop: Option<String>,
    pub state: Option<StateOutput>,
}

/// What a batch of a step with state has, beside its records.
#[derive(Debug)]
pub(crate) struct StateOutput {
    pub changes: StateChanges,
    /// The changes are those of this many messages, from the first.
    pub covered: usize,
    /// Whether a keyed child has taken each message.
    pub is_counted: Vec<bool>,
}

impl TransformGraph {
    /// Decodes a batch and adds the lookups' values. Also returns the messages that have failed.
    pub fn decode(&self, messages: &Messages) -> (Decoded, Failures) {
        let (mut decoded, mut undecodable) = self.decoder.decode(&messages.records);
        for join in &self.joins {
            join.apply(&mut decoded, &mut undecodable);
        }
        undecodable.extend(self.identity.iter().flat_map(|it| it.failures(&decoded)));
        let mut failures = Failures::default();
        let invalid = messages.defects.iter().cloned().chain(undecodable);
        failures.add(
            invalid
                .chain(expired(&messages.deadlines))
                .map(Failure::once),
        );
        (decoded, failures)
    }

    /// `failures` are the messages that are known to fail. An error fails the step and leaves the whole
    /// batch in the source.
    pub async fn process(
        &self,
        messages: &Messages,
        mut failures: Failures,
        stats: &Stats,
    ) -> Result<GraphOutput, String> {
        let (decoded, undecodable) = self.decode(messages);
        failures.add(undecodable.0);
        loop {
            let rows = self.rows_to_run(&decoded, &failures);
            stats.send_to_taps(|| vec![self.tap_input(&decoded.records, &rows)]);
            let count = messages.count();
            let (mut leaves, stop) = self
                .run(&decoded, count, &rows, &mut failures, stats)
                .await?;
            // No delivered record may derive from a failed message. If an aggregate might, run
            // the batch again without the failed messages.
            let allowed = self.rows_to_run(&decoded, &failures);
            if allowed.len() < rows.len() {
                if self.may_aggregate_failed_rows(&decoded, &leaves) {
                    continue;
                }
                leaves
                    .iter_mut()
                    .for_each(|leaf| leaf.retain(|row| allowed.binary_search(&row).is_ok()));
            }
            if let Some(message_of_row) = decoded.message_of_row.as_deref() {
                leaves = leaves
                    .into_iter()
                    .map(|it| it.map_origins(Some(message_of_row)))
                    .collect();
            }
            return Ok(GraphOutput {
                leaves,
                failures,
                stop,
                state: None,
            });
        }
    }

    /// An output that goes to several sinks is counted at the first. `where` and `select` make
    /// records of their own.
    pub fn counts_as_emitted(&self, leaf: usize) -> bool {
        let output = |edge: &Edge| {
            edge.projection
                .is_none()
                .then_some((edge.node, edge.output))
        };
        let own = output(&self.leaves[leaf]);
        own.is_none() || !self.leaves[..leaf].iter().any(|edge| output(edge) == own)
    }

    /// The first node that is a real child.
    pub fn first_child(&self) -> usize {
        usize::from(!self.has_own_child)
    }

    /// A step that stops at a failed message runs only the messages before it.
    fn rows_to_run(&self, decoded: &Decoded, failures: &Failures) -> Vec<u32> {
        let rows = 0..decoded.records.rows() as u32;
        let message_of_row = decoded.message_of_row.as_deref();
        let message = |row: u32| message_of_row.map_or(row, |it| it[row as usize]) as usize;
        match (failures.first_row(), self.stops_at_failure) {
            (None, _) => rows.collect(),
            (Some(first), true) => rows.take_while(|&row| message(row) < first).collect(),
            (Some(_), _) => rows
                .filter(|&row| !failures.0.contains_key(&message(row)))
                .collect(),
        }
    }

    fn may_aggregate_failed_rows(&self, decoded: &Decoded, leaves: &[Emitted]) -> bool {
        !self.trusts_aggregates(decoded) && leaves.iter().any(Emitted::is_aggregate)
    }

    /// A child leaves the rows that it refuses out of its own aggregates. It cannot know about
    /// the failures of another child or an expression, or about other rows of the same message.
    pub(super) fn trusts_aggregates(&self, decoded: &Decoded) -> bool {
        self.nodes.len() == 1
            && self.leaves.iter().all(|it| it.projection.is_none())
            && !self.stops_at_failure
            && decoded.message_of_row.is_none()
    }

    /// The node itself if it is keyed, or else the nearest keyed one that feeds it.
    pub fn last_keyed(&self, node: usize) -> Option<usize> {
        let mut chain =
            std::iter::successors(Some(node), |&it| Some(self.nodes[it].edge.as_ref()?.node));
        chain.find(|&it| self.nodes[it].keyed.is_some())
    }

    /// Runs every child on `rows` of the batch, which was decoded from `count` messages. Returns
    /// the records of each leaf, and the reason if a child asks to stop.
    async fn run(
        &self,
        batch: &Decoded,
        count: usize,
        rows: &[u32],
        failures: &mut Failures,
        stats: &Stats,
    ) -> Result<(Vec<Emitted>, Option<String>), String> {
        let decoded = &batch.records;
        let mut outputs: Vec<Vec<Emitted>> = Vec::new();
        let mut stop = None;
        for (index, node) in self.nodes.iter().enumerate() {
            let input = match &node.edge {
                Some(edge) => self.records_along(edge, &outputs, batch, count, failures)?,
                None => self.first_input(decoded, rows),
            };
            if input.records.rows() == 0 {
                outputs.push(vec![Emitted::default(); node.child.outputs().len()]);
                continue;
            }
            // `max_crashes` counts messages, not decoded rows.
            let by_message =
                (batch.message_of_row.as_deref()).map(|it| input.clone().map_origins(Some(it)));
            let by_message = by_message.as_ref().unwrap_or(&input);
            let outcome = run_with_retries(index, node, by_message, count, &self.errors).await?;
            let origins = input.origins.as_deref();
            let failed = outcome.failures.into_iter().map(|(row, mut failure)| {
                if let Some(origins) = origins {
                    let record = RowFailure::new(origins[row] as usize, failure.reason);
                    failure.reason = batch.blame(record).reason;
                }
                (row, failure)
            });
            failures.add_by_origin(failed, by_message.origins.as_deref(), count);
            let stopped = |reason: String| format!("child `{}` stopped it: {reason}", node.name);
            stop = stop.or(outcome.stop.map(stopped));
            let emitted = outcome.outputs.into_iter();
            outputs.push(emitted.map(|output| output.map_origins(origins)).collect());
        }
        stats.send_to_taps(|| self.tap_outputs(&outputs));
        let leaves = self.leaves.iter();
        let leaves = leaves.map(|edge| self.records_along(edge, &outputs, batch, count, failures));
        Ok((leaves.collect::<Result<_, _>>()?, stop))
    }

    /// Every output of every child, with its name in the manifest, its node and its index there.
    pub fn outputs(&self) -> impl Iterator<Item = (String, usize, usize, &Output)> {
        self.nodes.iter().enumerate().flat_map(|(at, node)| {
            let outputs = node.child.outputs().iter().enumerate();
            outputs.map(move |(index, output)| match at {
                0 => (output.name.clone(), at, index, output),
                _ => (format!("{}.{}", node.name, output.name), at, index, output),
            })
        })
    }

    pub(super) fn tap_input(&self, decoded: &Records, rows: &[u32]) -> TapSample {
        TapSample {
            output: None,
            fields: self.decoder.fields()[..self.input_width].to_vec(),
            records: self.first_input(decoded, rows).records,
        }
    }

    pub(super) fn tap_outputs(&self, emitted: &[Vec<Emitted>]) -> Vec<TapSample> {
        let tapped = self.outputs().map(|(name, node, index, output)| TapSample {
            output: Some(name),
            fields: output.fields.clone(),
            records: emitted[node][index].records.clone(),
        });
        tapped.filter(|it| it.records.rows() > 0).collect()
    }

    pub(super) fn first_input(&self, decoded: &Records, rows: &[u32]) -> Emitted {
        let columns = decoded.columns()[..self.input_width].to_vec();
        let all = Records::new(decoded.rows(), columns);
        Emitted {
            records: if rows.len() == all.rows() {
                all
            } else {
                all.take(rows)
            },
            origins: Some(rows.to_vec()),
        }
    }

    /// Adds the messages whose records fail on the way to `failures`.
    fn records_along(
        &self,
        edge: &Edge,
        outputs: &[Vec<Emitted>],
        decoded: &Decoded,
        count: usize,
        failures: &mut Failures,
    ) -> Result<Emitted, String> {
        let output = &outputs[edge.node][edge.output];
        let (emitted, failed) = self.along(edge, output, decoded, Some, |it| {
            Some(RecordOrigin::Row(it))
        })?;
        let failure = |reason| Failure::of_child(edge.node, reason, 1);
        match &output.origins {
            Some(origins) => failures.add(failed.into_iter().map(|it| {
                let blamed = decoded.blame(RowFailure::new(origins[it.row] as usize, it.reason));
                (blamed.row, failure(blamed.reason))
            })),
            None => {
                let failed = failed.into_iter().map(|it| (it.row, failure(it.reason)));
                failures.add_by_origin(failed, None, count);
            }
        }
        Ok(emitted)
    }
}

fn expired(deadlines: &[Instant]) -> impl Iterator<Item = RowFailure> {
    let now = Instant::now();
    let rows = deadlines.iter().enumerate();
    rows.filter(move |(_, deadline)| **deadline <= now)
        .map(|(row, _)| RowFailure::new(row, "it waited longer than `max_wait`"))
}
