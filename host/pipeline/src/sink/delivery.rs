//! One batch, from when its records go to the sinks until each message has its disposition.

use std::sync::Arc;

use futures::future::BoxFuture;
use tokio::time::sleep;
use weir_core::{
    Disposition, Emitted, FailedMessage, Fate, Messages, RowFailure, records::Records,
};
use weir_manifest::Then;

use super::{
    error_policy::ErrorPolicy,
    refused::{self, RefusedOutput},
    task::SinkHandle,
};
use crate::{
    commit::{DispositionRun, Receipt, Settlement},
    failure::{Failure, Failures},
    stats::Totals,
    transform::{NO_MESSAGE, StateOutput, TransformGraph},
};

/// Each batch logs this many of its failed messages, and counts the rest.
pub(super) const LOGGED_FAILURES: usize = 10;

/// A sink has failed the step, so the batch stays in the source.
pub(crate) struct SinkGaveUp;

pub(super) struct Delivery {
    pub graph: Arc<TransformGraph>,
    pub messages: Messages,
    receipt: Receipt,
    pub failures: Failures,
    /// Whether each message has an output record.
    has_output: Vec<bool>,
    emitted: usize,
    pub output_bytes: usize,
    writes: Vec<PendingWrite>,
    /// For metrics only: an earlier run has counted this many of the first messages as failed.
    already_counted: usize,
    /// An `abort` fails the step with this cause, and the whole batch stays in the source.
    pub abort: Option<String>,
    pub state: Option<StateOutput>,
    /// The number of records that sinks refused in a step with state.
    pub refused_records: usize,
    /// The failures that a listener is told of.
    reports: Vec<FailedMessage>,
}

struct PendingWrite {
    refused: BoxFuture<'static, Option<Vec<RowFailure>>>,
    leaf: usize,
    /// Only in a step with state.
    records: Option<Records>,
    origins: Option<Vec<u32>>,
    counts_as_emitted: bool,
}

/// A batch that the sinks are done with.
pub(crate) struct Delivered {
    pub sequence: u64,
    /// `None` if the commit stage has it already.
    pub settlement: Option<Settlement>,
    pub output_bytes: usize,
    pub totals: Totals,
    /// Messages that are settled and did not fail.
    pub processed: usize,
    /// Messages that count as failed and stay in the source.
    pub failed_and_left: usize,
    /// Why the step fails.
    pub failure: Option<String>,
    /// Its transaction was not committed, so its messages come again.
    pub is_undone: bool,
}

impl Delivered {
    /// The outcome if its transaction is not committed.
    pub fn undone(self) -> Self {
        Self {
            totals: Totals::default(),
            processed: 0,
            failed_and_left: 0,
            is_undone: true,
            ..self
        }
    }
}

impl Delivery {
    pub fn new(
        graph: Arc<TransformGraph>,
        messages: Messages,
        receipt: Receipt,
        failures: Failures,
        output_bytes: usize,
        already_counted: usize,
    ) -> Self {
        Self {
            graph,
            has_output: vec![false; messages.count()],
            messages,
            receipt,
            failures,
            emitted: 0,
            output_bytes,
            writes: Vec::new(),
            already_counted,
            abort: None,
            state: None,
            refused_records: 0,
            reports: Vec::new(),
        }
    }

    /// Queues the records at `sink` at once, which keeps the batches in order.
    pub fn add(&mut self, leaf: usize, emitted: Emitted, sink: Option<&SinkHandle>) {
        let counts_as_emitted = self.graph.counts_as_emitted(leaf);
        let Emitted { records, origins } = emitted;
        match &origins {
            Some(rows) => (rows.iter().filter(|&&row| row != NO_MESSAGE))
                .for_each(|&row| self.has_output[row as usize] = true),
            None => self.has_output.fill(true),
        }
        self.emitted += if counts_as_emitted { records.rows() } else { 0 };
        self.writes.extend(sink.map(|sink| PendingWrite {
            leaf,
            records: self.state.is_some().then(|| records.clone()),
            refused: Box::pin(sink.write(records)),
            origins,
            counts_as_emitted,
        }));
    }

    /// Waits for every sink, and applies `policy` to the failed messages.
    pub async fn finish(mut self, policy: &ErrorPolicy) -> Result<Delivered, SinkGaveUp> {
        let refused = self.await_writes().await?;
        self.refused_records = refused.len();
        if self.abort.is_none() {
            let (stored, unstored) =
                refused::store(refused, &self.messages, &self.graph, policy).await?;
            self.abort = refused::step_failure(&unstored, &self.messages, policy);
            let skipped = if self.abort.is_none() {
                &unstored[..]
            } else {
                &[]
            };
            self.note_refused(&stored, skipped, policy);
        }
        let failed = match self.abort {
            Some(_) => Vec::new(),
            None => self.send_dead_letters(policy).await?,
        };
        if policy.errors.then == Then::Requeue && !failed.is_empty() {
            // Without a wait, the broker would redeliver the message in a tight loop.
            sleep(policy.errors.backoff.0).await;
        }
        Ok(self.conclude(&failed, policy))
    }

    /// Applies `errors.then` to the `failed` rows that have no stored dead letter.
    pub fn conclude(mut self, failed: &[usize], policy: &ErrorPolicy) -> Delivered {
        if let Some(cause) = self.abort.take() {
            self.state = None;
            return self.fail_at(0, cause);
        }
        let (disposition, verb) = match (policy.errors.then, failed.first()) {
            (_, None) | (Then::Skip, _) => (Disposition::Acknowledge, "skipped"),
            (Then::Reject, _) => (Disposition::Reject, "rejected"),
            (Then::Requeue, _) => (Disposition::Requeue, "requeued"),
            (Then::Stop, Some(&row)) => {
                let cause = self.step_failure(row, policy);
                let is_undone = policy.is_transactional && self.state.take().is_some();
                return self.fail_at(if is_undone { 0 } else { row }, cause);
            }
        };
        self.log(verb, failed, policy);
        if policy.is_listener {
            self.report_failed(failed);
        }
        let count = self.messages.count();
        self.into_delivered(count, failed, disposition)
    }

    /// Logs what became of the records that sinks refused in a step with state.
    pub fn note_refused(
        &mut self,
        stored: &[RefusedOutput],
        skipped: &[RefusedOutput],
        policy: &ErrorPolicy,
    ) {
        refused::log("dead-lettered", stored, &self.messages, policy);
        refused::log("skipped", skipped, &self.messages, policy);
        if policy.is_listener {
            for (records, fate) in [(stored, Fate::DeadLettered), (skipped, Fate::Dropped)] {
                let reports = records
                    .iter()
                    .filter_map(|it| it.report(&self.messages, fate));
                self.reports.extend(reports);
            }
        }
    }

    /// `unstored` are the failed rows that have no dead letter, in ascending order.
    fn report_failed(&mut self, unstored: &[usize]) {
        for (row, failure) in &self.failures.0 {
            self.reports.push(FailedMessage {
                position: self.messages.positions[*row].clone(),
                reason: failure.reason.clone(),
                fate: match unstored.binary_search(row) {
                    Err(_) => Fate::DeadLettered,
                    Ok(_) if failure.is_retryable => Fate::Retryable,
                    Ok(_) => Fate::Dropped,
                },
            });
        }
    }

    /// For a batch of a connection that is gone, which nothing is delivered of.
    pub fn abandon(mut self) -> Delivered {
        (self.state, self.failures) = Default::default();
        let count = self.messages.count();
        (self.into_delivered(count, &[], Disposition::Acknowledge)).undone()
    }

    /// Why the step fails at the failed message `row`.
    pub fn step_failure(&self, row: usize, policy: &ErrorPolicy) -> String {
        let fix = match policy.dead_letter {
            Some(_) => "fix the cause, or set `errors.then`",
            None => "fix the cause, or add `[dead_letter]` or `errors.then`",
        };
        let (name, reason) = (
            policy.name(&self.messages, row),
            &self.failures.0[&row].reason,
        );
        format!("{name}: {reason}; {fix} to go on past such messages")
    }

    /// Fails the messages of refused records or, in a step with state, returns those records.
    async fn await_writes(&mut self) -> Result<Vec<RefusedOutput>, SinkGaveUp> {
        let mut outputs = Vec::new();
        for write in std::mem::take(&mut self.writes) {
            let refused = write.refused.await.ok_or(SinkGaveUp)?;
            if write.counts_as_emitted {
                self.emitted -= refused.len();
            }
            if let Some(records) = write.records {
                let origin = |row: usize| write.origins.as_ref().map(|it| it[row]);
                outputs.extend(refused.into_iter().map(|RowFailure { row, reason }| {
                    RefusedOutput {
                        leaf: write.leaf,
                        record: records.slice(row, 1),
                        message: origin(row)
                            .filter(|&it| it != NO_MESSAGE)
                            .map(|it| it as usize),
                        reason,
                    }
                }));
                continue;
            }
            let refused = refused.into_iter().map(Failure::once);
            (self.failures).add_by_origin(refused, write.origins.as_deref(), self.messages.count());
        }
        Ok(outputs)
    }

    /// Returns the failed rows that are left without a stored dead letter.
    async fn send_dead_letters(&mut self, policy: &ErrorPolicy) -> Result<Vec<usize>, SinkGaveUp> {
        let mut failed: Vec<usize> = self.failures.0.keys().copied().collect();
        let Some((sink, encoder)) = policy.dead_letters().filter(|_| !failed.is_empty()) else {
            return Ok(failed);
        };
        let letters = encoder.encode(&self.messages, &self.failures, &self.graph.nodes);
        let mut unstored = Vec::new();
        for refusal in sink.write(letters).await.ok_or(SinkGaveUp)? {
            let (row, reason) = (failed[refusal.row], refusal.reason);
            unstored.push(row);
            (self.failures.0.entry(row))
                .and_modify(|it| it.reason += &format!("; and as a dead letter, {reason}"));
        }
        failed.retain(|row| unstored.binary_search(row).is_err());
        self.log("dead-lettered", &failed, policy);
        Ok(unstored)
    }

    pub fn log(&self, verb: &str, rows: &[usize], policy: &ErrorPolicy) {
        for row in rows.iter().take(LOGGED_FAILURES) {
            let name = policy.name(&self.messages, *row);
            tracing::warn!("{verb} {name}: {}", self.failures.0[row].reason);
        }
        if rows.len() > LOGGED_FAILURES {
            tracing::info!("{verb} {} more of that batch", rows.len() - LOGGED_FAILURES);
        }
    }

    /// Acknowledges the messages before `row`, leaves the rest in the source, and fails the step.
    fn fail_at(mut self, mut row: usize, cause: String) -> Delivered {
        // The changes to the state cannot be divided.
        if self.state.take_if(|it| it.covered != row).is_some() {
            row = 0;
        }
        let mut delivered = self.into_delivered(row, &[], Disposition::Acknowledge);
        delivered.failure = Some(cause);
        (delivered.settlement.iter_mut()).for_each(|it| it.is_failed = true);
        delivered
    }

    /// Gives the first `done` messages their dispositions: `rows` get `disposition`, and the others
    /// are acknowledged.
    fn into_delivered(self, done: usize, rows: &[usize], disposition: Disposition) -> Delivered {
        let (mut runs, mut next) = (Vec::new(), 0);
        for &row in rows {
            DispositionRun::append(&mut runs, row - next, Disposition::Acknowledge);
            DispositionRun::append(&mut runs, 1, disposition);
            next = row + 1;
        }
        DispositionRun::append(&mut runs, done - next, Disposition::Acknowledge);

        let failures = &self.failures.0;
        let is_counted = |row: usize| self.state.as_ref().is_some_and(|it| it.is_counted[row]);
        let filtered = (0..done).filter(|&row| {
            !self.has_output[row] && !is_counted(row) && !failures.contains_key(&row)
        });
        // The message at `done` is the one that fails the step, and it counts as failed too.
        let failed = failures.range(..=done);
        let totals = Totals {
            read: 0,
            emitted: self.emitted as u64,
            filtered: filtered.count() as u64,
            failed: (failed
                .filter(|(row, _)| **row >= self.already_counted)
                .count()
                + self.refused_records) as u64,
        };
        let mut settlement = self.receipt.into_settlement(runs);
        settlement.changes = self.state.map(|it| it.changes);
        settlement.failures = self.reports;
        Delivered {
            sequence: settlement.sequence(),
            settlement: Some(settlement),
            output_bytes: self.output_bytes,
            totals,
            processed: done - failures.range(..done).count(),
            failed_and_left: (self.already_counted.saturating_sub(done))
                .max(failures.contains_key(&done).into()),
            failure: None,
            is_undone: false,
        }
    }
}
