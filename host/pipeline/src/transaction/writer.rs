//! Writes the records of some batches until the sinks refuse none of them.

use std::sync::Arc;

use tokio::runtime::Handle;
use weir_core::{ConnectorError, SinkRefusal, Transactions, Written, records::Records};

use crate::{
    sink::{Delivered, Origin, StagedBatch},
    stats::Stats,
};

/// For this many attempts, conflicts are taken one message at a time. Each attempt writes everything
/// again, so later ones take all that are left.
const CAREFUL_ATTEMPTS: usize = 16;

pub(crate) struct BatchWriter {
    /// The description of each sink, and the leaf that it reads. The sink of dead letters reads none.
    pub sinks: Vec<(String, Option<usize>)>,
    pub stats: Arc<Stats>,
    pub workers: Handle,
}

/// A refusal, traced back to its batch.
struct Traced {
    batch: usize,
    origin: Origin,
    reason: String,
    is_conflict: bool,
}

impl BatchWriter {
    /// Returns the outcome of each batch that is written, and whether any had a record. The batches
    /// after one that fails the step stay in `batches`, as do all after an error.
    pub async fn write(
        &self,
        transactions: &dyn Transactions,
        batches: &mut Vec<StagedBatch>,
    ) -> Result<(Vec<Delivered>, bool), ConnectorError> {
        let mut attempts = 0;
        loop {
            let failing = batches.iter().position(StagedBatch::fails_step);
            let count = failing.map_or(batches.len(), |it| it + 1);
            let parts = self.parts(&batches[..count]);
            let records = Vec::from_iter(parts.iter().map(|it| join(it)));
            let has_records = records.iter().any(|it| it.rows() > 0);
            let written = match has_records {
                true => transactions.write(records).await?,
                false => Written::All,
            };
            let Written::RolledBack(refusals) = written else {
                let written = batches.drain(..count).map(StagedBatch::conclude);
                return Ok((written.collect(), has_records));
            };
            let mut refusals = self.trace(refusals, &parts, batches);
            attempts += 1;
            if attempts <= CAREFUL_ATTEMPTS {
                keep_certain(&mut refusals, batches);
            }
            for it in refusals {
                batches[it.batch].refuse(it.origin, it.reason);
            }
            for batch in &mut batches[..count] {
                batch.drop_failed(&self.workers, &self.stats).await;
            }
        }
    }

    /// For each sink, the records of each batch.
    fn parts(&self, batches: &[StagedBatch]) -> Vec<Vec<Records>> {
        let of_sink = |&(_, leaf): &(String, Option<usize>)| {
            let parts = batches.iter().map(|batch| match leaf {
                Some(leaf) => batch.records(leaf),
                None => batch.dead_letters(),
            });
            parts.collect()
        };
        self.sinks.iter().map(of_sink).collect()
    }

    /// Returns them in the order of their messages.
    fn trace(
        &self,
        refusals: Vec<SinkRefusal>,
        parts: &[Vec<Records>],
        batches: &[StagedBatch],
    ) -> Vec<Traced> {
        let ends = parts.iter().map(|parts| {
            let ends = parts.iter().scan(0, |end, it| {
                *end += it.rows();
                Some(*end)
            });
            ends.collect()
        });
        let ends: Vec<Vec<usize>> = ends.collect();
        let traced = refusals.into_iter().map(|it| {
            let ((sink, leaf), ends) = (&self.sinks[it.sink], &ends[it.sink]);
            let batch = ends.partition_point(|&end| end <= it.failure.row);
            let row = it.failure.row + parts[it.sink][batch].rows() - ends[batch];
            Traced {
                batch,
                origin: batches[batch].origin(*leaf, row),
                reason: format!("{} ({sink})", it.failure.reason),
                is_conflict: it.is_conflict,
            }
        });
        let mut traced = Vec::from_iter(traced);
        traced.sort_by_key(|it| (it.batch, it.origin.message()));
        traced
    }
}

fn join(parts: &[Records]) -> Records {
    Records::concat(parts.iter().filter(|it| it.rows() > 0))
}

/// Drops each conflict that may be with a record of an earlier message that fails too, since that
/// record is about to be left out.
fn keep_certain(refusals: &mut Vec<Traced>, batches: &[StagedBatch]) {
    let withdraws_others = Vec::from_iter(batches.iter().map(StagedBatch::withdraws_others));
    let mut first_to_withdraw = None;
    refusals.retain(|it| {
        let message = (it.batch, it.origin.message());
        let is_certain = !it.is_conflict || first_to_withdraw.is_none_or(|it| it == message);
        if first_to_withdraw.is_none() && withdraws_others[it.batch] {
            first_to_withdraw = Some(message);
        }
        is_certain
    });
}
