//! Runs some rows, or some due entries, through the children. It leaves the state as it is.

use weir_core::{
    ChildFailure, Emitted, RowFailure,
    records::{Column, Records, Value},
};
use weir_state::{Cause, Deduplicated, Due, Plan, RowTime, Staged};

use super::run::{BatchRun, NO_MESSAGE};
use crate::{
    failure::{Failure, Failures},
    transform::{node::Edge, record_id::RecordOrigin, state_config::KeyedNode},
};

/// An origin here is a decoded row or, counting on from the last of those, an index into `causes`.
#[derive(Default)]
pub(super) struct Attempt {
    /// The work can be divided, so a failure need not be explained yet.
    pub may_split: bool,
    /// For each child so far, the records of each output.
    pub outputs: Vec<Vec<Emitted>>,
    /// Once every child has run, the records for each leaf.
    leaves: Vec<Emitted>,
    /// Why each record of a keyed child was made. Its `row` is a decoded row.
    causes: Vec<Cause>,
    pub dedupe: Option<Deduplicated>,
    pub staged: Vec<Staged>,
    /// The failures that the state has no part in, and that another attempt would only repeat.
    pub certain: Failures,
    /// Those that hold only if all earlier messages have their final outcome.
    pub uncertain: Failures,
    /// The messages that a keyed child has taken a row of. One may be listed several times.
    pub counted: Vec<usize>,
    /// The message of each late row.
    pub late: Vec<usize>,
    pub stop: Option<String>,
}

/// Why an attempt is of no use.
pub(super) enum Halt {
    /// This fails the step.
    Fatal(String),
    /// A keyed child has refused a row of `message`, or else a timer or the end of a window.
    Refused {
        node: usize,
        message: Option<usize>,
        retry: bool,
        what: String,
    },
    /// A keyed child has failed, and no event is known to be the cause.
    Crashed {
        node: usize,
        what: String,
        is_timer: bool,
        failure: Option<ChildFailure>,
    },
    /// It has too much state for one call.
    TooLarge,
    /// A row has overtaken a timer, which must fire by itself first.
    Overdue { node: usize, due: Due },
}

impl From<String> for Halt {
    fn from(cause: String) -> Self {
        Self::Fatal(cause)
    }
}

impl BatchRun<'_> {
    /// `rows` are decoded rows, in order.
    pub async fn attempt_rows(
        &mut self,
        attempt: &mut Attempt,
        mut rows: Vec<u32>,
    ) -> Result<(), Halt> {
        if let Some(dedupe) = &self.config.dedupe {
            let keys = select(&self.decoded.records, &dedupe.columns);
            let shard_of =
                |row| self.time.partitions[self.partitions[self.message_of(row)] as usize].shard;
            let placed = Vec::from_iter(rows.iter().map(|&row| (row, shard_of(row))));
            let mut checked = (dedupe.deduplicator).check(
                self.state,
                &keys,
                placed.into_iter(),
                self.time.now,
            )?;
            for (row, reason) in std::mem::take(&mut checked.rejected) {
                let failure = self.decoded.blame(RowFailure::new(row as usize, reason));
                attempt.certain.add([Failure::once(failure)]);
            }
            rows = std::mem::take(&mut checked.fresh);
            rows.retain(|&row| self.survives(attempt, self.message_of(row)));
            attempt.dedupe = Some(checked);
        }
        let graph = self.graph;
        self.stats
            .send_to_taps(|| vec![graph.tap_input(&self.decoded.records, &rows)]);
        let outputs = self
            .run_node(attempt, 0, graph.first_input(&self.decoded.records, &rows))
            .await?;
        attempt.outputs.push(outputs);
        self.run_further_nodes(attempt).await
    }

    pub async fn attempt_due(
        &mut self,
        attempt: &mut Attempt,
        node: usize,
        keyed: &KeyedNode,
        due: &[Due],
    ) -> Result<(), Halt> {
        let plan = keyed
            .operator
            .plan_due(self.state, due)?
            .ok_or(Halt::TooLarge)?;
        attempt
            .outputs
            .extend((0..node).map(|it| self.no_outputs(it)));
        let input = Emitted {
            records: keyed.no_rows.clone(),
            origins: Some(Vec::new()),
        };
        let outputs = self.run_plan(attempt, node, keyed, plan, &input).await?;
        attempt.outputs.push(outputs);
        self.run_further_nodes(attempt).await
    }

    /// Whether the message's rows may go on to a child or a sink.
    pub fn survives(&self, attempt: &Attempt, message: usize) -> bool {
        [&attempt.certain, &attempt.uncertain]
            .iter()
            .all(|failures| match self.graph.stops_at_failure {
                true => failures.first_row().is_none_or(|first| message < first),
                false => !failures.0.contains_key(&message),
            })
    }

    /// The records for each leaf, without those of failed messages, and with messages as origins.
    pub fn take_leaves(&self, attempt: &mut Attempt) -> Vec<Emitted> {
        let mut leaves = std::mem::take(&mut attempt.leaves);
        for leaf in &mut leaves {
            self.drop_failed(attempt, leaf);
            for origin in leaf.origins.iter_mut().flatten() {
                *origin = self
                    .message_at(attempt, *origin)
                    .map_or(NO_MESSAGE, |it| it as u32);
            }
        }
        leaves
    }

    /// The message that a record comes from, if any.
    pub fn message_at(&self, attempt: &Attempt, origin: u32) -> Option<usize> {
        self.row_at(attempt, origin).map(|row| self.message_of(row))
    }

    /// Gives the records of a keyed child origins of this attempt. `input` is what it ran on.
    pub fn adopt(
        &self,
        attempt: &mut Attempt,
        output: &mut Emitted,
        causes: &[Cause],
        input: &[u32],
    ) {
        for origin in output.origins.iter_mut().flatten() {
            let mut cause = causes[*origin as usize];
            if let Some(row) = cause.row {
                let upstream = self.cause_at(attempt, input[row as usize]);
                cause.row = self.row_at(attempt, input[row as usize]);
                cause.owner = upstream.map_or(0, |it| it.owner.wrapping_add_signed(it.time));
            }
            *origin = (self.decoded.records.rows() + attempt.causes.len()) as u32;
            attempt.causes.push(cause);
        }
    }

    async fn run_further_nodes(&mut self, attempt: &mut Attempt) -> Result<(), Halt> {
        for (index, node) in self
            .graph
            .nodes
            .iter()
            .enumerate()
            .skip(attempt.outputs.len())
        {
            let input = node
                .edge
                .as_ref()
                .map(|edge| self.along(attempt, edge))
                .transpose()?;
            let outputs = self
                .run_node(attempt, index, input.unwrap_or_default())
                .await?;
            attempt.outputs.push(outputs);
        }
        let leaves = self
            .graph
            .leaves
            .iter()
            .map(|edge| self.along(attempt, edge));
        attempt.leaves = leaves.collect::<Result<_, _>>()?;
        Ok(())
    }

    async fn run_node(
        &mut self,
        attempt: &mut Attempt,
        index: usize,
        input: Emitted,
    ) -> Result<Vec<Emitted>, Halt> {
        match &self.graph.nodes[index].keyed {
            _ if input.records.rows() == 0 => Ok(self.no_outputs(index)),
            Some(keyed) => {
                let plan = self.plan_rows(attempt, index, keyed, &input)?;
                self.run_plan(attempt, index, keyed, plan, &input).await
            }
            None => self.run_stateless(attempt, index, input).await,
        }
    }

    async fn run_stateless(
        &mut self,
        attempt: &mut Attempt,
        index: usize,
        input: Emitted,
    ) -> Result<Vec<Emitted>, Halt> {
        let (node, origins) = (&self.graph.nodes[index], input.origins.as_deref());
        let message = |&origin: &u32| {
            self.message_at(attempt, origin)
                .map_or(NO_MESSAGE, |it| it as u32)
        };
        let by_message = Emitted {
            records: input.records.clone(),
            origins: origins.map(|it| it.iter().map(message).collect()),
        };
        let outcome = self.run_in_lanes(index, &by_message).await?;
        self.fail_records(attempt, origins, outcome.failures)?;
        let stopped = |reason: String| format!("child `{}` stopped it: {reason}", node.name);
        attempt.stop = attempt.stop.take().or(outcome.stop.map(stopped));
        Ok(outcome
            .outputs
            .into_iter()
            .map(|it| it.map_origins(origins))
            .collect())
    }

    fn plan_rows(
        &mut self,
        attempt: &mut Attempt,
        index: usize,
        keyed: &KeyedNode,
        input: &Emitted,
    ) -> Result<Plan, Halt> {
        let name = &self.graph.nodes[index].name;
        let origins = input.origins.as_deref().ok_or_else(|| {
            format!(
                "child `{name}` keeps state, and got an aggregate of a whole batch, which would make \
                 its state depend on the size of batches; give it records of single rows"
            )
        })?;
        // The step's own child may have a key and a time that are not among its fields.
        let columns_of =
            |columns: &[usize]| match (index, origins.len() == self.decoded.records.rows()) {
                (0, true) => select(&self.decoded.records, columns),
                (0, false) => select(&self.decoded.records, columns).take(origins),
                _ => select(&input.records, columns),
            };
        let (keys, times) = (
            columns_of(&keyed.columns.key),
            columns_of(keyed.columns.time.as_slice()),
        );
        let rows = origins.iter().enumerate().map(|(row, &origin)| {
            let cause = self.cause_at(attempt, origin);
            let own_time = || self.default_time(keyed, self.row_at(attempt, origin), cause);
            RowTime {
                time: times
                    .columns()
                    .first()
                    .map_or_else(|| Some(own_time()), |it| timestamp(it, row)),
                partition: cause.map_or_else(
                    || self.partitions[self.message_of(origin)],
                    |it| it.partition,
                ),
                upstream: cause.map(|it| it.progress),
            }
        });
        let rows = Vec::from_iter(rows);
        let plan =
            keyed
                .operator
                .plan_rows(self.state, self.time, &keys, &rows, attempt.may_split)?;
        let mut plan = plan.ok_or(Halt::TooLarge)?;
        let mut is_taken = vec![true; origins.len()];
        for &row in &plan.late {
            is_taken[row as usize] = false;
            let message = self.message_at(attempt, origins[row as usize]);
            attempt.late.push(message.unwrap_or(NO_MESSAGE as usize));
        }
        for (row, reason) in std::mem::take(&mut plan.rejected) {
            is_taken[row as usize] = false;
            let failure = Failure::of_child(index, format!("for child `{name}`, {reason}"), 1);
            self.fail(attempt, origins[row as usize], failure)?;
        }
        let taken = origins.iter().zip(is_taken).filter(|it| it.1);
        let taken =
            Vec::from_iter(taken.filter_map(|(&origin, _)| self.message_at(attempt, origin)));
        attempt.counted.extend(taken);
        Ok(plan)
    }

    /// The message's own time, or else when it was read. A record without a message has the last
    /// moment before its timer, or the last of its window.
    fn default_time(&self, keyed: &KeyedNode, row: Option<u32>, cause: Option<Cause>) -> i64 {
        match (row, cause) {
            (None, Some(cause)) => cause.time.saturating_sub(1),
            _ => (keyed.columns.message_time.zip(row))
                .and_then(|(column, row)| {
                    timestamp(&self.decoded.records.columns()[column], row as usize)
                })
                .unwrap_or(self.time.now),
        }
    }

    fn fail(&self, attempt: &mut Attempt, origin: u32, mut failure: Failure) -> Result<(), Halt> {
        let Some(row) = self.row_at(attempt, origin) else {
            return Err(Halt::Fatal(format!(
                "a record from a timer or the end of a window has failed: {}; no message is to \
                 blame, so it stays in the state until the cause is fixed",
                failure.reason
            )));
        };
        let blamed = self
            .decoded
            .blame(RowFailure::new(row as usize, failure.reason));
        failure.reason = blamed.reason;
        let failures = match self.graph.last_keyed(failure.node) {
            Some(_) => &mut attempt.uncertain,
            None => &mut attempt.certain,
        };
        failures.add([(blamed.row, failure)]);
        Ok(())
    }

    /// The records along `edge`, without those of messages that failed before.
    fn along(&self, attempt: &mut Attempt, edge: &Edge) -> Result<Emitted, Halt> {
        let mut output = attempt.outputs[edge.node][edge.output].clone();
        self.drop_failed(attempt, &mut output);
        let row_of = |origin| self.row_at(attempt, origin);
        let source_of = |origin| {
            Some(match self.cause_at(attempt, origin) {
                Some(cause) if cause.row.is_none() => RecordOrigin::Event(cause.owner, cause.time),
                _ => RecordOrigin::Row(row_of(origin)?),
            })
        };
        let (emitted, failed) =
            (self.graph).along(edge, &output, self.decoded, row_of, source_of)?;
        let failed =
            (failed.into_iter()).map(|it| (it.row, Failure::of_child(edge.node, it.reason, 1)));
        self.fail_records(attempt, output.origins.as_deref(), failed)?;
        Ok(emitted)
    }

    fn drop_failed(&self, attempt: &Attempt, emitted: &mut Emitted) {
        if !attempt.certain.0.is_empty() || !attempt.uncertain.0.is_empty() {
            emitted.retain(|origin| {
                self.message_at(attempt, origin)
                    .is_none_or(|it| self.survives(attempt, it))
            });
        }
    }

    fn fail_records(
        &self,
        attempt: &mut Attempt,
        origins: Option<&[u32]>,
        failures: impl IntoIterator<Item = (usize, Failure)>,
    ) -> Result<(), Halt> {
        failures
            .into_iter()
            .try_for_each(|(row, failure)| match origins {
                Some(origins) => self.fail(attempt, origins[row], failure),
                // An aggregate comes from every row of the attempt.
                None => Err(Halt::Crashed {
                    node: failure.node,
                    what: failure.reason,
                    is_timer: false,
                    failure: None,
                }),
            })
    }

    fn cause_at(&self, attempt: &Attempt, origin: u32) -> Option<Cause> {
        let index = (origin as usize).checked_sub(self.decoded.records.rows())?;
        Some(attempt.causes[index])
    }

    fn row_at(&self, attempt: &Attempt, origin: u32) -> Option<u32> {
        self.cause_at(attempt, origin)
            .map_or(Some(origin), |it| it.row)
    }

    fn no_outputs(&self, node: usize) -> Vec<Emitted> {
        vec![Emitted::default(); self.graph.nodes[node].child.outputs().len()]
    }
}

fn select(records: &Records, columns: &[usize]) -> Records {
    let columns = columns.iter().map(|&it| records.columns()[it].clone());
    Records::new(records.rows(), columns.collect())
}

fn timestamp(column: &Column, row: usize) -> Option<i64> {
    match column.value(row) {
        Value::Timestamp(time) => Some(time),
        _ => None,
    }
}
