//! One batch on its way into a transaction. It holds exactly what is to be written, and takes out
//! more as the sinks refuse records.
//!
//! Without state, a refused record fails its message, and all of that message's records go. With state
//! only the record goes, and becomes a dead letter of its own.

use std::{collections::BTreeSet, sync::Arc};

use tokio::runtime::Handle;
use tracing::Instrument;
use weir_core::{Emitted, RowFailure, records::Records};
use weir_manifest::Then;

use super::{
    delivery::{Delivered, Delivery},
    error_policy::ErrorPolicy,
    refused::{self, RefusedOutput},
};
use crate::{
    dead_letter::to_records,
    failure::{Failure, Failures},
    stats::Stats,
    transform::NO_MESSAGE,
};

pub(crate) struct StagedBatch {
    delivery: Delivery,
    policy: Arc<ErrorPolicy>,
    leaves: Vec<Emitted>,
    /// The failed messages that get a dead letter, and those whose letter was refused.
    lettered: Vec<usize>,
    unstored: BTreeSet<usize>,
    /// With state: the refused records that get a dead letter, and those that do not.
    lettered_records: Vec<RefusedOutput>,
    unstored_records: Vec<RefusedOutput>,
    /// The refusals since the last write.
    refused: Vec<(Origin, String)>,
}

/// What a record in a write was.
#[derive(Clone, Copy)]
pub(crate) enum Origin {
    Record {
        leaf: usize,
        row: usize,
        message: Option<usize>,
    },
    /// The dead letter of this message.
    Letter(usize),
    /// The dead letter of this one of the refused records.
    RecordLetter(usize),
}

impl Origin {
    pub fn message(self) -> Option<usize> {
        match self {
            Self::Record { message, .. } => message,
            Self::Letter(message) => Some(message),
            Self::RecordLetter(_) => None,
        }
    }
}

impl StagedBatch {
    pub(super) fn new(delivery: Delivery, leaves: Vec<Emitted>, policy: Arc<ErrorPolicy>) -> Self {
        let mut batch = Self {
            delivery,
            policy,
            leaves,
            lettered: Vec::new(),
            unstored: BTreeSet::new(),
            lettered_records: Vec::new(),
            unstored_records: Vec::new(),
            refused: Vec::new(),
        };
        batch.trim();
        batch
    }

    pub fn count(&self) -> usize {
        self.delivery.messages.count()
    }

    pub fn bytes(&self) -> usize {
        self.delivery.output_bytes + self.delivery.messages.records.bytes()
    }

    pub fn fails_step(&self) -> bool {
        self.delivery.abort.is_some() || self.stop_row().is_some()
    }

    pub fn records(&self, leaf: usize) -> Records {
        self.leaves[leaf].records.clone()
    }

    /// Those of messages, and then those of records.
    pub fn dead_letters(&self) -> Records {
        let Delivery {
            graph,
            messages,
            failures,
            ..
        } = &self.delivery;
        let Some(encoder) = &self.policy.dead_letter else {
            return Records::default();
        };
        let lettered = self.lettered.iter().map(|it| (*it, failures.0[it].clone()));
        let of_messages = encoder.encode(messages, &Failures(lettered.collect()), &graph.nodes);
        let of_records = self.lettered_records.iter();
        let of_records = of_records.filter_map(|it| it.letter(messages, graph, &self.policy));
        Records::concat([&of_messages, &to_records(of_records)])
    }

    /// Of `row` in [`Self::records`], or without a leaf in [`Self::dead_letters`].
    pub fn origin(&self, leaf: Option<usize>, row: usize) -> Origin {
        let Some(leaf) = leaf else {
            return match self.lettered.get(row) {
                Some(&message) => Origin::Letter(message),
                None => Origin::RecordLetter(row - self.lettered.len()),
            };
        };
        let origin = self.leaves[leaf].origins.as_ref().map(|it| it[row]);
        let message = origin.filter(|&it| it != NO_MESSAGE).map(|it| it as usize);
        Origin::Record { leaf, row, message }
    }

    /// Whether a refusal may take other records out than the one that is refused.
    pub fn withdraws_others(&self) -> bool {
        let mut has_record = vec![false; self.count()];
        let mut origins = self
            .leaves
            .iter()
            .flat_map(|it| it.origins.iter().flatten());
        let is_second = |&it: &u32| std::mem::replace(&mut has_record[it as usize], true);
        !self.has_state() && (self.has_aggregate() || origins.any(is_second))
    }

    /// It takes effect in [`Self::drop_failed`].
    pub fn refuse(&mut self, origin: Origin, reason: String) {
        self.refused.push((origin, reason));
    }

    /// Takes out all that the refusals rule out.
    pub async fn drop_failed(&mut self, workers: &Handle, stats: &Arc<Stats>) {
        let (refused, failed) = (std::mem::take(&mut self.refused), self.failed_count());
        let (mut withdrawn, mut unstored) = (BTreeSet::new(), BTreeSet::new());
        for (origin, reason) in refused {
            let also = format!("; and as a dead letter, {reason}");
            match origin {
                Origin::Record { leaf, row, message } if self.has_state() => {
                    withdrawn.insert((leaf, row));
                    self.keep_as_letter(RefusedOutput {
                        leaf,
                        record: self.leaves[leaf].records.slice(row, 1),
                        message,
                        reason,
                    });
                }
                Origin::Record { leaf, row, .. } => {
                    let (origins, count) = (self.leaves[leaf].origins.as_deref(), self.count());
                    let failure = [Failure::once(RowFailure::new(row, reason))].into_iter();
                    self.delivery
                        .failures
                        .add_by_origin(failure, origins, count);
                }
                Origin::Letter(message) => {
                    self.unstored.insert(message);
                    let failure = self.delivery.failures.0.entry(message);
                    failure.and_modify(|it| it.reason += &also);
                }
                Origin::RecordLetter(index) => {
                    unstored.insert(index);
                    self.lettered_records[index].reason += &also;
                }
            }
        }
        let unstored = (unstored.into_iter().rev()).map(|it| self.lettered_records.remove(it));
        self.unstored_records.extend(unstored);
        if !withdrawn.is_empty() {
            self.withdraw(&withdrawn);
        }
        if self.failed_count() > failed && self.has_aggregate() {
            self.run_again(workers, stats).await;
        }
        self.trim();
    }

    /// Once it is written.
    pub fn conclude(mut self) -> Delivered {
        let (failed, policy) = (self.failed_without_letter(), &self.policy);
        let delivery = &mut self.delivery;
        for (leaf, emitted) in self.leaves.into_iter().enumerate() {
            if emitted.records.rows() > 0 {
                delivery.add(leaf, emitted, None);
            }
        }
        if delivery.abort.is_none() {
            delivery.log("dead-lettered", &self.lettered, policy);
            delivery.note_refused(&self.lettered_records, &self.unstored_records, policy);
        }
        delivery.refused_records = self.lettered_records.len() + self.unstored_records.len();
        self.delivery.conclude(&failed, policy)
    }

    /// For a batch of a connection that is gone. One that would fail the step still does.
    pub fn abandon(mut self) -> Delivered {
        let stop = (self.stop_row()).map(|row| self.delivery.step_failure(row, &self.policy));
        self.delivery.abort = self.delivery.abort.take().or(stop);
        match self.delivery.abort {
            Some(_) => self.delivery.conclude(&[], &self.policy),
            None => self.delivery.abandon(),
        }
    }

    fn has_state(&self) -> bool {
        self.delivery.state.is_some()
    }

    fn has_aggregate(&self) -> bool {
        self.leaves.iter().any(Emitted::is_aggregate)
    }

    fn failed_count(&self) -> usize {
        self.delivery.failures.0.len()
    }

    fn failed_without_letter(&self) -> Vec<usize> {
        match self.policy.dead_letter {
            Some(_) => self.unstored.iter().copied().collect(),
            None => self.delivery.failures.0.keys().copied().collect(),
        }
    }

    /// The message that fails the step.
    fn stop_row(&self) -> Option<usize> {
        let first = self.failed_without_letter().first().copied();
        first.filter(|_| self.policy.errors.then == Then::Stop)
    }

    fn keep_as_letter(&mut self, record: RefusedOutput) {
        match self.policy.dead_letter {
            Some(_) => self.lettered_records.push(record),
            None => self.unstored_records.push(record),
        }
    }

    fn withdraw(&mut self, records: &BTreeSet<(usize, usize)>) {
        for (leaf, emitted) in self.leaves.iter_mut().enumerate() {
            let rows = 0..emitted.records.rows() as u32;
            let kept = Vec::from_iter(rows.filter(|&it| !records.contains(&(leaf, it as usize))));
            emitted.records = emitted.records.take(&kept);
            if let Some(origins) = &mut emitted.origins {
                *origins = kept.iter().map(|&it| origins[it as usize]).collect();
            }
        }
    }

    /// An aggregate must not count a failed message, which a redrive would count again.
    async fn run_again(&mut self, workers: &Handle, stats: &Arc<Stats>) {
        let (graph, messages) = (self.delivery.graph.clone(), self.delivery.messages.clone());
        let (failures, stats) = (Failures(self.delivery.failures.0.clone()), stats.clone());
        let running = async move { graph.process(&messages, failures, &stats).await };
        let output = workers.spawn(running.in_current_span()).await;
        match output.map_err(|panic| panic.to_string()).flatten() {
            Ok(output) => (self.leaves, self.delivery.failures) = (output.leaves, output.failures),
            Err(cause) => {
                let batch = self.policy.name_batch(&self.delivery.messages);
                self.delivery.abort = Some(format!("{batch}: {cause}"));
            }
        }
    }

    /// Leaves only the records and dead letters of the messages that are to be committed.
    fn trim(&mut self) {
        let (stop_row, has_aggregate) = (self.stop_row(), self.has_aggregate());
        let (delivery, policy) = (&mut self.delivery, &*self.policy);
        let can_end_at = |row: usize| match &delivery.state {
            Some(state) => state.covered == row && !policy.is_transactional,
            None => delivery.graph.stops_at_failure || !has_aggregate,
        };
        let whole_failure =
            refused::step_failure(&self.unstored_records, &delivery.messages, policy).or_else(
                || Some(delivery.step_failure(stop_row.filter(|&it| !can_end_at(it))?, policy)),
            );
        delivery.abort = delivery.abort.take().or(whole_failure);
        if delivery.abort.is_some() {
            self.leaves.fill(Emitted::default());
            (self.lettered, self.lettered_records) = Default::default();
            return;
        }
        let (end, failures) = (stop_row.unwrap_or(usize::MAX), &delivery.failures.0);
        let failed = failures.range(..end).map(|it| *it.0);
        let has_letter = |row: &usize| policy.dead_letter.is_some() && !self.unstored.contains(row);
        self.lettered = failed.filter(has_letter).collect();
        if delivery.state.is_none() && !failures.is_empty() {
            let is_kept =
                |row: u32| (row as usize) < end && !failures.contains_key(&(row as usize));
            self.leaves.iter_mut().for_each(|it| it.retain(is_kept));
        }
    }
}
