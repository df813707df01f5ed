//! Runs a step on the messages of a case, and gathers what its sinks get.

use std::sync::Arc;

use anyhow::{Context, Result, anyhow};
use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;
use weir_core::{
    Emitted, Outcome, Refusal, SourceDescriptor, lock,
    records::{Field, Records},
};
use weir_formats::dead_letter::DeadLetter;
use weir_manifest::{
    Batch, Count, Delivery, Document, Errors, Manifest, Period, Problem, Severity, Stop, Target,
    Then,
};
use weir_pipeline::{SOURCE_ENDED, Step, StepOutcome};
use weir_sandbox::{CompiledComponent, Recording};
use weir_state::MemoryStore;

use super::factory::TestFactory;
use crate::runner::RunResult;

/// A step's manifest and its compiled children.
pub struct StepUnderTest {
    pub document: Document,
    pub manifest: Manifest,
    /// In the manifest's order.
    pub compiled: Vec<CompiledComponent>,
    /// The fields that the step's own child says it reads.
    pub declared: Option<Vec<Field>>,
    /// What is known offline of the source, and of each lookup's table.
    pub source: Result<SourceDescriptor, Problem>,
    pub tables: Vec<Result<SourceDescriptor, Problem>>,
}

pub(crate) struct StepInput {
    pub messages: GivenMessages,
    /// One for each `[[lookup]]`.
    pub tables: Vec<GivenMessages>,
    pub recording: Recording,
}

/// The content of a source or a table.
#[derive(Clone)]
pub(crate) struct GivenMessages {
    pub(super) descriptor: SourceDescriptor,
    /// It has all of the descriptor's fields.
    pub(super) records: Records,
}

impl GivenMessages {
    /// It takes only the fields of `real`, and otherwise behaves as a file.
    pub fn new(real: SourceDescriptor, records: Records) -> Self {
        let descriptor = SourceDescriptor {
            description: "the case".to_owned(),
            dead_letter_fields: real.fields.clone(),
            fields: real.fields,
            defaults: real.defaults,
            groups: real.groups,
            is_typed: real.is_typed,
            other_names: real.other_names,
            identity: real.identity,
            hint: real.hint,
            position_unit: "message",
            stores_position: true,
            ..SourceDescriptor::default()
        };
        Self {
            descriptor,
            records,
        }
    }
}

impl StepUnderTest {
    pub(crate) async fn run(&self, input: &StepInput) -> Result<RunResult> {
        let factory = TestFactory::new(self, input);
        let planned = Step::plan(self.test_manifest(), &self.document.step_name(), &factory).await;
        let mut step = planned.map_err(|it| anyhow!(self.document.report(Severity::Error, &it)))?;
        step.store = Some(Arc::new(MemoryStore::default()));
        // The instance for a batch runs `init` again, and would duplicate its output.
        factory.offline.clear_child_output();
        let running = step.run(Handle::current(), CancellationToken::new());
        let (stop, failure) = match Box::pin(running).await {
            StepOutcome::Clean(reason) => (Some(reason).filter(|it| it != SOURCE_ENDED), None),
            StepOutcome::Failed { cause, .. } => (None, Some(cause)),
        };
        let (outputs, sinks): (Vec<_>, Vec<_>) = lock(&factory.sinks).iter().cloned().unzip();
        let emitted = sinks.iter().map(|it| Emitted {
            records: it.records(),
            origins: None,
        });
        let letters = factory.dead_letters.records();
        let refused = (0..letters.rows()).map(|row| refusal(&letters.value(0, row).to_bytes()));
        Ok(RunResult {
            outputs,
            outcome: Outcome {
                outputs: emitted.collect(),
                refused: refused.collect::<Result<_>>()?,
                stop,
            },
            failure_summary: failure.clone(),
            failure,
            log: factory.offline.log(),
        })
    }

    /// Leaves out all that depends on time or on a server, and makes each failure a dead letter.
    fn test_manifest(&self) -> Manifest {
        let real = self.manifest.clone();
        Manifest {
            delivery: Delivery::AtLeastOnce,
            batch: Batch {
                size: Some(Count(
                    real.batch
                        .size()
                        .nonzero()
                        .unwrap_or(Batch::default().size().0),
                )),
                duration: Period::default(),
                max_bytes: real.batch.max_bytes,
                concurrency: Some(Count(1)),
                ..Batch::default()
            },
            errors: Errors {
                backoff: Period::default(),
                then: Then::Stop,
                ..real.errors.clone()
            },
            // The factory reads no sink's keys, so any connector's will do.
            dead_letter: Some(Target::Sink(real.source.clone())),
            stop: Stop::default(),
            ..real
        }
    }
}

fn refusal(letter: &[u8]) -> Result<Refusal> {
    let letter = DeadLetter::parse(letter).map_err(anyhow::Error::msg)?;
    let row = letter
        .position
        .rsplit(' ')
        .next()
        .and_then(|it| it.parse().ok());
    Ok(Refusal {
        row: row.context("a dead letter names no message")?,
        retry: false,
        reason: letter.reason,
    })
}
