//! The child transformation as the pipeline sees it. Mirrors `wit/child.wit`.

use async_trait::async_trait;

use crate::records::{Field, Records};

#[async_trait]
pub trait Child: Send + Sync {
    fn outputs(&self) -> &[Output];

    /// `input` has at least one row. The outcome is valid: it matches [`Self::outputs`], its
    /// origins and refusals are rows of `input`, and no row is both or is refused twice.
    async fn transform(&self, input: &Records) -> Result<Outcome, ChildFailure>;
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Output {
    pub name: String,
    pub fields: Vec<Field>,
}

#[derive(Clone, Debug, Default)]
pub struct Outcome {
    pub outputs: Vec<Emitted>,
    pub refused: Vec<Refusal>,
    pub stop: Option<String>,
}

#[derive(Clone, Debug, Default)]
pub struct Emitted {
    pub records: Records,
    /// The input row of each record; `None` when they derive from the whole batch.
    pub origins: Option<Vec<u32>>,
}

impl Emitted {
    /// Restates the origins in terms of the rows that the input's rows came from.
    pub(crate) fn traced(self, input_origins: Option<&[u32]>) -> Self {
        let origins = self.origins.zip(input_origins).map(|(mut rows, earlier)| {
            rows.iter_mut()
                .for_each(|row| *row = earlier[*row as usize]);
            rows
        });
        Self { origins, ..self }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Refusal {
    pub row: u32,
    pub retry: bool,
    pub reason: String,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ChildFailure {
    #[error("asked for a retry: {0}")]
    Retry(String),
    #[error("found the batch invalid: {0}")]
    Invalid(String),
    #[error("aborted: {0}")]
    Abort(String),
    /// A trap, a limit passed, or a malformed result.
    #[error("crashed: {0}")]
    Crash(String),
}
