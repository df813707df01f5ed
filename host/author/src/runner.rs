//! Runs one child offline in the real sandbox, without a source or sinks.

use std::{path::PathBuf, sync::Arc};

use anyhow::{Result, bail};
use serde_json::{Map, Value as Json};
use weir_core::{
    CallKind, Child, Folder, KeyedSetup, Outcome, Output,
    records::{Field, FieldType},
};
use weir_manifest::{self as manifest, Key};
use weir_sandbox::{
    CallInput, ChildEnvironment, CompiledComponent, OfflineRun, Recording, StartError,
    StartOptions, WasmChild, failure_text,
};
use weir_state::Operator;

/// A compiled child, with the settings and input fields that its step gives it.
pub struct ChildUnderTest {
    pub compiled: CompiledComponent,
    pub config: manifest::Child,
    /// The folder that the paths in `config` are relative to.
    pub folder: PathBuf,
    pub step: String,
    pub fields: Vec<Field>,
    /// The types that the source gives the fields of the state's key, where it is known offline.
    pub source_key: Vec<Field>,
}

/// Everything that the child sees beside its calls.
pub(crate) struct RunSetup {
    pub parameters: Map<String, Json>,
    pub fields: Vec<Field>,
    pub keyed: Option<KeyedSetup>,
    pub recording: Recording,
}

/// The result of running one batch.
#[derive(Default)]
pub(crate) struct RunResult {
    pub outputs: Vec<Output>,
    pub outcome: Outcome,
    /// Why the child failed to start, or failed the whole batch.
    pub failure: Option<String>,
    /// `failure` or, if there is none, a summary of the refused rows.
    pub failure_summary: Option<String>,
    pub log: Vec<String>,
}

impl RunResult {
    pub async fn of_call(child: &WasmChild, input: &CallInput<'_>) -> Self {
        let result = child.call(input, CallKind::Live).await;
        let failure_summary = failure_text(input, &result);
        match result {
            Ok(returned) => Self {
                outcome: returned.outcome,
                failure_summary,
                ..Self::default()
            },
            Err(failure) => Self::failed(failure.to_string()),
        }
    }

    pub fn failed(cause: String) -> Self {
        Self {
            failure_summary: Some(cause.clone()),
            failure: Some(cause),
            ..Self::default()
        }
    }
}

impl ChildUnderTest {
    /// A key field that is neither among `input` nor known from the source is text.
    pub(crate) fn keyed_setup(&self, state: &manifest::State, input: &[Field]) -> KeyedSetup {
        let field = |name: &str| {
            let known = input
                .iter()
                .chain(&self.source_key)
                .find(|it| it.name == name);
            Field::new(name, known.map_or(FieldType::String, |it| it.kind))
        };
        Operator::setup(state, state.key_fields().into_iter().map(field).collect())
    }

    /// The outer error is a setting that does not fit. The inner one is a failure of `init`.
    pub(crate) async fn start(
        &self,
        setup: &RunSetup,
    ) -> Result<(Result<WasmChild, String>, Arc<OfflineRun>)> {
        let offline = OfflineRun::new(setup.recording.clone());
        let options = StartOptions {
            config: &self.config,
            key: &Key::new("child"),
            folder: &Folder::unconfined(&self.folder),
            step: &self.step,
            parameters: setup.parameters.clone(),
            input: &setup.fields,
            keyed: setup.keyed.as_ref(),
            environment: ChildEnvironment::Offline(offline.clone()),
        };
        let child = match WasmChild::start(&self.compiled, options).await {
            Ok(child) => Ok(child),
            Err(StartError::Init(cause)) => Err(format!("cannot start: {cause}")),
            Err(StartError::Config(problem)) => bail!(problem),
        };
        Ok((child, offline))
    }

    /// Starts the child and has `work` run it. Adds the outputs and the log to the result.
    pub(crate) async fn run(
        &self,
        setup: &RunSetup,
        work: impl AsyncFnOnce(&WasmChild) -> Result<RunResult>,
    ) -> Result<RunResult> {
        let (child, offline) = self.start(setup).await?;
        let mut result = match child {
            Ok(child) => {
                // The instance for the batch runs `init` again, and would duplicate its output.
                offline.clear_child_output();
                RunResult {
                    outputs: child.outputs().to_vec(),
                    ..work(&child).await?
                }
            }
            Err(cause) => RunResult::failed(cause),
        };
        result.log = offline.log();
        Ok(result)
    }
}
