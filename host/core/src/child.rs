//! The child transformation as the pipeline sees it. Mirrors `wit/child.wit`.

use async_trait::async_trait;
use weir_manifest::Period;

use crate::{
    KeyedChild,
    records::{Field, Records},
};

/// A transformation that has been started with its parameters and its input fields.
#[async_trait]
pub trait Child: Send + Sync {
    /// They never change.
    fn outputs(&self) -> &[Output];

    /// Identifies the component, such as `sha256:9f86...`.
    fn digest(&self) -> String;

    /// Runs one batch of at least one row. Calls may overlap, and may be cancelled at any await.
    ///
    /// The pipeline trusts the outcome, so an implementation must validate it: it matches
    /// [`Self::outputs`], its origins and refusals are rows of `input`, no row is refused twice, and
    /// no record comes from a refused row.
    async fn transform(&self, input: &Records, kind: CallKind) -> Result<Outcome, ChildFailure>;

    /// A child that was started with a [`crate::KeyedSetup`] is run through this, and never through
    /// [`Self::transform`].
    fn keyed(&self) -> Option<&dyn KeyedChild> {
        None
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CallKind {
    /// The results go to the sinks.
    Live,
    /// To find the rows that crash the child. The run must leave no state behind, and is not logged.
    Trial,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Output {
    pub name: String,
    pub fields: Vec<Field>,
}

#[derive(Clone, Debug, Default)]
pub struct Outcome {
    /// One for each of [`Child::outputs`].
    pub outputs: Vec<Emitted>,
    pub refused: Vec<Refusal>,
    /// The child asks the step to end cleanly after this batch, for this reason.
    pub stop: Option<String>,
}

impl Outcome {
    /// The input was the subset `rows` of a batch. Renumbers origins and refusals as rows of that batch.
    pub fn map_origins(mut self, rows: &[u32]) -> Self {
        (self.refused.iter_mut()).for_each(|it| it.row = rows[it.row as usize]);
        let outputs = self.outputs.into_iter();
        self.outputs = outputs.map(|it| it.map_origins(Some(rows))).collect();
        self
    }
}

/// Rows and where each came from: one output of a child, or the input of a further child.
#[derive(Clone, Debug, Default)]
pub struct Emitted {
    pub records: Records,
    /// The input row of each record; `None` when they derive from the whole batch.
    pub origins: Option<Vec<u32>>,
}

impl Emitted {
    /// Joins the records of several runs, in the order of their origins.
    pub fn merge(mut parts: Vec<Self>) -> Self {
        parts.retain(|part| part.records.rows() > 0);
        if parts.len() <= 1 {
            return parts.pop().unwrap_or_default();
        }
        let Self { records, origins } = Self::concat(parts);
        let Some(mut origins) = origins else {
            return Self { records, origins };
        };
        let mut order: Vec<u32> = (0..origins.len() as u32).collect();
        order.sort_by_key(|&index| origins[index as usize]);
        origins.sort_unstable();
        Self {
            records: records.take(&order),
            origins: Some(origins),
        }
    }

    /// Joins the records of several runs, one run after the other.
    pub fn concat(mut parts: Vec<Self>) -> Self {
        parts.retain(|part| part.records.rows() > 0);
        if parts.len() <= 1 {
            return parts.pop().unwrap_or_default();
        }
        let records = Records::concat(parts.iter().map(|part| &part.records));
        let origins: Option<Vec<Vec<u32>>> = parts.into_iter().map(|part| part.origins).collect();
        let origins = origins.map(|origins| origins.concat());
        Self { records, origins }
    }

    pub fn is_aggregate(&self) -> bool {
        self.origins.is_none() && self.records.rows() > 0
    }

    /// Keeps the records whose origin `is_kept`, and all of an aggregate.
    pub fn retain(&mut self, is_kept: impl Fn(u32) -> bool) {
        let Some(origins) = &mut self.origins else {
            return;
        };
        let kept = (0..)
            .zip(origins.iter())
            .filter(|(_, origin)| is_kept(**origin));
        let (records, kept): (Vec<u32>, Vec<u32>) = kept.unzip();
        self.records = self.records.take(&records);
        *origins = kept;
    }

    /// Maps each origin through the origins of the input, one step further back.
    pub fn map_origins(self, input_origins: Option<&[u32]>) -> Self {
        let origins = self.origins.zip(input_origins).map(|(mut rows, earlier)| {
            rows.iter_mut()
                .for_each(|row| *row = earlier[*row as usize]);
            rows
        });
        Self { origins, ..self }
    }
}

/// An input row that the child failed, or wants to get again if `retry` is set.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Refusal {
    pub row: u32,
    pub retry: bool,
    pub reason: String,
}

/// Why a whole run failed. The text follows "child `NAME` ".
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ChildFailure {
    #[error("asked for a retry: {0}")]
    Retry(String),
    #[error("found its input invalid: {0}")]
    Invalid(String),
    #[error("aborted: {0}")]
    Abort(String),
    /// A trap, a limit passed, or a malformed result.
    #[error("crashed: {0}")]
    Crash(String),
    #[error("crashed: it ran longer than its `timeout` ({0}); raise that, or make batches smaller")]
    TimedOut(Period),
}
