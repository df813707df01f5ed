//! Batches with state run one after the other, so a slow child gets its concurrency from lanes: parts
//! of one batch that run side by side.

use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use futures::future::try_join_all;
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;
use weir_core::Emitted;

use super::run::BatchRun;
use crate::transform::{
    node::Health,
    retry::{NodeOutput, run_with_retries},
};

/// A lane gets at least about this much work, which outweighs its own instance.
const MIN_LANE_TIME: Duration = Duration::from_millis(1);

impl Health {
    /// How long the child would take for this many rows or events, going by its last run.
    pub(super) fn expected_time(&self, items: usize) -> Duration {
        Duration::from_nanos(
            self.nanos_per_item
                .load(Relaxed)
                .saturating_mul(items as u64),
        )
    }

    pub(super) fn note_time(&self, items: usize, took: Duration) {
        (self.nanos_per_item).store(took.as_nanos() as u64 / items.max(1) as u64, Relaxed);
    }
}

impl BatchRun<'_> {
    pub fn lanes_for(&self, expected: Duration) -> usize {
        (expected.div_duration_f32(MIN_LANE_TIME) as usize).clamp(1, self.config.max_lanes)
    }

    /// Returns the lanes' results in order, and the sum of their times.
    pub async fn side_by_side<T: Send + 'static>(
        &self,
        lanes: Vec<impl Future<Output = T> + Send + 'static>,
    ) -> Result<(Vec<T>, Duration), String> {
        let mut lanes = lanes.into_iter().map(measured);
        let first = lanes.next();
        let others = Vec::from_iter(lanes.map(|lane| {
            let stats = self.stats.clone();
            let counted = async move { stats.timed(lane).await };
            AbortOnDropHandle::new(tokio::spawn(counted.in_current_span()))
        }));
        // Another worker can take the last lane that was spawned only once this task has yielded.
        if !others.is_empty() {
            tokio::task::yield_now().await;
        }
        let mut results = Vec::new();
        if let Some(first) = first {
            results.push(first.await);
        }
        results.extend(
            try_join_all(others)
                .await
                .map_err(|panic| panic.to_string())?,
        );
        let took = results.iter().map(|it| it.1).sum();
        Ok((results.into_iter().map(|it| it.0).collect(), took))
    }

    /// Runs a child without state. One that makes aggregates gets all rows together.
    pub async fn run_in_lanes(&self, index: usize, input: &Emitted) -> Result<NodeOutput, String> {
        let (health, rows) = (&self.graph.nodes[index].health, input.records.rows());
        loop {
            let lanes = match health.makes_aggregates.load(Relaxed) {
                true => 1,
                false => self.lanes_for(health.expected_time(rows)),
            };
            let size = rows.div_ceil(lanes);
            let starts = (0..rows).step_by(size);
            let parts = starts
                .clone()
                .map(|start| self.run_part(index, input, start, size.min(rows - start)));
            let (results, took) = self.side_by_side(parts.collect()).await?;
            let results = results.into_iter().collect::<Result<Vec<_>, _>>()?;
            health.note_time(rows, took);
            let mut outputs = results.iter().flat_map(|it| &it.outputs);
            if outputs.any(Emitted::is_aggregate) {
                health.makes_aggregates.store(true, Relaxed);
                if results.len() > 1 {
                    continue;
                }
            }
            return Ok(join(starts.zip(results)));
        }
    }

    fn run_part(
        &self,
        index: usize,
        input: &Emitted,
        start: usize,
        rows: usize,
    ) -> impl Future<Output = Result<NodeOutput, String>> + use<> {
        let part = Emitted {
            records: input.records.slice(start, rows),
            origins: input
                .origins
                .as_ref()
                .map(|it| it[start..start + rows].to_vec()),
        };
        let (graph, count) = (Arc::clone(self.graph), self.partitions.len());
        async move { run_with_retries(index, &graph.nodes[index], &part, count, &graph.errors).await }
    }
}

async fn measured<T>(work: impl Future<Output = T>) -> (T, Duration) {
    let started = Instant::now();
    (work.await, started.elapsed())
}

/// Each part comes with the first of its rows.
fn join(parts: impl Iterator<Item = (usize, NodeOutput)>) -> NodeOutput {
    let (mut outputs, mut failures, mut stop) = (Vec::new(), Vec::new(), None);
    for (start, part) in parts {
        outputs.resize(part.outputs.len(), Vec::new());
        for (all, mut output) in outputs.iter_mut().zip(part.outputs) {
            output
                .origins
                .iter_mut()
                .flatten()
                .for_each(|row| *row += start as u32);
            all.push(output);
        }
        failures.extend(part.failures.into_iter().map(|(row, it)| (start + row, it)));
        stop = stop.or(part.stop);
    }
    let outputs = outputs.into_iter().map(Emitted::concat).collect();
    NodeOutput {
        outputs,
        failures,
        stop,
    }
}
