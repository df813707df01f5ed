//! Reads a test case, runs it, and compares or updates its expected result.

use std::{
    borrow::Cow,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use indexmap::IndexMap;
use serde::Deserialize;
use serde_json::{Map, Value as Json, value::RawValue};
use similar::TextDiff;
use weir_core::records::{Field, FieldType, Records};
use weir_manifest::suggest;
use weir_sandbox::{CallInput, Recording};

use super::{
    expected::{self, Expected},
    keyed::{FinalState, KeyedGiven, KeyedInput},
    messages::StepGiven,
    rows::{self, Row},
};
use crate::{
    files,
    json::{self, Members},
    runner::{ChildUnderTest, RunResult, RunSetup},
    step::StepUnderTest,
};

/// The keys of a case that its author writes, and that `--accept` leaves alone.
const GIVEN_KEYS: [&str; 13] = [
    "about",
    "parameters",
    "fields",
    "keyed",
    "state",
    "tables",
    "input",
    "messages",
    "time",
    "http",
    "clock",
    "monotonic",
    "random",
];

/// A diff that takes longer is still correct, but may not be minimal.
const DIFF_TIMEOUT: Duration = Duration::from_secs(2);
const SHOWN_LOG_LINES: usize = 20;

pub struct TestCase {
    pub path: PathBuf,
    given: Given,
    keyed: KeyedGiven,
    step: StepGiven,
    recording: Recording,
    expected: Expected,
    /// The members under [`GIVEN_KEYS`], exactly as written.
    given_members: Members,
}

#[derive(Deserialize)]
struct Given {
    parameters: Option<Map<String, Json>>,
    fields: Option<IndexMap<String, FieldType>>,
    #[serde(default)]
    input: Vec<Row>,
}

pub(crate) enum CaseInput<'a> {
    Batch(Records),
    Keyed(KeyedInput<'a>),
}

pub enum CaseResult {
    Passed,
    /// Holds the diff and the start of the log.
    Failed(String),
    /// The file was rewritten. Holds the diff.
    Accepted(String),
}

impl TestCase {
    /// The `*.json` files directly in the folder `at`, sorted, or `at` itself if it is a file.
    pub fn paths(at: &Path) -> Result<Vec<PathBuf>> {
        if at.is_file() {
            return Ok(vec![at.to_owned()]);
        }
        let is_case = |path: &PathBuf| {
            let name = path
                .file_name()
                .unwrap_or_default()
                .to_string_lossy()
                .to_lowercase();
            name.ends_with(".json") && !name.starts_with('.')
        };
        let entries = at.read_dir().into_iter().flatten().flatten();
        let mut paths: Vec<PathBuf> = entries.map(|it| it.path()).filter(is_case).collect();
        paths.sort();
        ensure!(
            !paths.is_empty(),
            "there is no case in `{}`; write a `.json` file there such as {{\"input\": [{{\"message\": \"hello\"}}]}}, and run `weir test --accept`",
            at.display()
        );
        Ok(paths)
    }

    pub fn read(path: &Path) -> Result<Self> {
        let text = files::read(path)?;
        Self::parse(path, &text).with_context(|| format!("`{}` is not a case", path.display()))
    }

    fn parse(path: &Path, text: &str) -> Result<Self> {
        let members: IndexMap<String, &RawValue> = serde_json::from_str(text)?;
        let known = [&GIVEN_KEYS[..], &expected::KEYS, &[expected::STATE_KEY]].concat();
        if let Some(key) = members.keys().find(|key| !known.contains(&key.as_str())) {
            bail!("unknown key `{key}`; {}", suggest(key, known));
        }
        let given_members = members
            .into_iter()
            .filter(|(key, _)| GIVEN_KEYS.contains(&key.as_str()));
        Ok(Self {
            path: path.to_owned(),
            given: serde_json::from_str(text)?,
            keyed: serde_json::from_str(text)?,
            step: serde_json::from_str(text)?,
            recording: serde_json::from_str(text)?,
            expected: serde_json::from_str(text)?,
            given_members: given_members
                .map(|(key, it)| (key, it.get().replace('\r', "")))
                .collect(),
        })
    }

    pub(crate) fn prepare<'a>(
        &'a self,
        under_test: &'a ChildUnderTest,
    ) -> Result<(RunSetup, CaseInput<'a>)> {
        ensure!(
            !self.is_for_step() && self.step.tables.is_empty(),
            "`{}` is for the whole step, and this needs a case with the child's `input`",
            self.path.display()
        );
        let fields: Vec<Field> = match &self.given.fields {
            Some(declared) => declared
                .iter()
                .map(|(name, kind)| Field::new(name, *kind))
                .collect(),
            None => under_test.fields.clone(),
        };
        let state = self
            .keyed
            .keyed
            .as_ref()
            .or(under_test.config.state.as_ref());
        let parameters = self.given.parameters.clone();
        let setup = RunSetup {
            parameters: parameters.unwrap_or_else(|| under_test.config.parameters_json()),
            keyed: state.map(|it| under_test.keyed_setup(it, &fields)),
            fields,
            recording: self.recording.clone(),
        };
        let input = match state.zip(setup.keyed.as_ref()) {
            Some(_) if self.expected.has_origins() => Err(anyhow!(
                "a keyed child's records have no `origins`; remove that key"
            )),
            Some((state, keyed)) => {
                (self.keyed.input(&self.given.input, state, (&setup, keyed))).map(CaseInput::Keyed)
            }
            None => self.batch(&setup.fields).map(CaseInput::Batch),
        };
        Ok((setup, input.with_context(|| self.cannot_run())?))
    }

    fn batch(&self, fields: &[Field]) -> Result<Records> {
        ensure!(
            self.keyed.is_empty() && !self.expected.has_state(),
            "`state`, `time` and `expect_state` are for a keyed child; add `[child.state]` to the \
             manifest, or `keyed` to the case"
        );
        ensure!(
            !self.given.input.is_empty(),
            "its `input` needs at least one row"
        );
        rows::read(&self.given.input, fields).context("cannot use its `input`")
    }

    fn cannot_run(&self) -> String {
        format!("cannot run `{}`", self.path.display())
    }

    /// Whether it runs the whole step, and not its own child alone.
    pub fn is_for_step(&self) -> bool {
        self.step.messages.is_some()
    }

    /// Like [`Self::run`], for a case that [is for the step](Self::is_for_step).
    pub async fn run_step(&self, step: &StepUnderTest, accept: bool) -> Result<CaseResult> {
        let running = async {
            let is_of_child = self.keyed.keyed.is_some()
                || !self.keyed.is_empty()
                || !self.given.input.is_empty()
                || self.given.parameters.is_some()
                || self.expected.has_state()
                || self.expected.has_origins();
            ensure!(
                !is_of_child,
                "a case with `messages` takes no `input`, `parameters`, `keyed`, `state`, `time`, \
                 `origins` or `expect_state`"
            );
            step.run(&self.step.input(step, &self.recording)?).await
        };
        self.compare(
            &running.await.with_context(|| self.cannot_run())?,
            None,
            accept,
        )
    }

    /// With `accept`, a failing case is rewritten to expect the actual result.
    pub async fn run(&self, under_test: &ChildUnderTest, accept: bool) -> Result<CaseResult> {
        let (setup, input) = self.prepare(under_test)?;
        let mut state = None;
        let running = under_test.run(&setup, async |child| match &input {
            CaseInput::Batch(rows) => {
                Ok(RunResult::of_call(child, &CallInput::Batch(Cow::Borrowed(rows))).await)
            }
            CaseInput::Keyed(keyed) => {
                let (result, left) = keyed.run(child, &setup.fields).await?;
                state = Some(left);
                Ok(result)
            }
        });
        let result = running.await.with_context(|| self.cannot_run())?;
        self.compare(&result, state.as_ref(), accept)
    }

    fn compare(
        &self,
        result: &RunResult,
        state: Option<&FinalState>,
        accept: bool,
    ) -> Result<CaseResult> {
        let actual_state = expected::render_actual_state(state);
        let mut expected = self.expected.render(&result.outputs);
        let mut found = self.expected.render_actual(result, |reason| reason);
        // A new case expects nothing yet, and would pass although its rows have only changed state.
        if self.expected.has_state() || (expected.is_empty() && actual_state.is_some()) {
            expected.push(self.expected.render_state(state));
            found.extend(actual_state.clone());
        }
        let [expected, found] = [expected, found].map(|it| json::document(&it));
        if expected == found {
            return Ok(CaseResult::Passed);
        }
        // Trailing commas would show as changes on lines that are otherwise equal.
        let [expected, found] = [expected, found].map(|text| text.replace(",\n", "\n"));
        let diff = TextDiff::configure()
            .timeout(DIFF_TIMEOUT)
            .diff_lines(&expected, &found);
        let mut report = "--- expected\n+++ found\n".to_owned();
        for (index, hunk) in diff.unified_diff().iter_hunks().enumerate() {
            report += if index > 0 { "...\n" } else { "" };
            report.extend(
                hunk.iter_changes()
                    .map(|line| format!("{}{}", line.tag(), line.value())),
            );
        }
        if accept {
            let mut actual = self
                .expected
                .render_actual(result, expected::without_location);
            actual.extend(actual_state);
            files::write(
                &self.path,
                &json::document(&[self.given_members.clone(), actual].concat()),
            )?;
            return Ok(CaseResult::Accepted(report));
        }
        let log = result.log.iter().take(SHOWN_LOG_LINES);
        report.extend(log.map(|line| format!("log: {line}\n")));
        Ok(CaseResult::Failed(report))
    }
}
