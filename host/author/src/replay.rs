//! `weir replay`: runs a saved batch again, and can turn it into a test case.

use std::{
    env,
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde::Serialize;
use serde_json::{Map, Value as Json, json};
use weir_core::{Child, Folder};
use weir_manifest::Key;
use weir_sandbox::{
    CallInput, ReplayFile, Sandbox, SavedCall, StateMapping, WasmChild, component_path, event_json,
    row_json, sorted_refusals,
};

use crate::{
    case::{
        expected::{self, Expected},
        rows,
    },
    files,
    json::{self, Members},
    runner::{ChildUnderTest, RunResult, RunSetup},
};

const SHOWN_REFUSALS: usize = 20;

/// A saved batch that has been run again.
pub struct ReplayRun {
    /// The ways in which this run may differ from the original.
    pub warnings: Vec<String>,
    replay: ReplayFile,
    digest: String,
    setup: RunSetup,
    input: CallInput<'static>,
    result: RunResult,
}

impl ReplayRun {
    /// Runs the batch in `file` on `component`, or else on the build that was saved beside the file.
    pub async fn execute(
        file: &Path,
        component: Option<PathBuf>,
        sandbox: &Arc<Sandbox>,
    ) -> Result<Self> {
        let cannot_replay = || format!("cannot replay `{}`", file.display());
        let replay = ReplayFile::parse(&files::read(file)?).with_context(cannot_replay)?;
        let input = replay.input().with_context(cannot_replay)?;
        let setup = RunSetup {
            parameters: replay.parameters.clone(),
            fields: replay.fields(),
            keyed: replay.keyed.as_ref().map(SavedCall::setup),
            recording: replay.recording.clone(),
        };
        let saved = component_path(file.parent().unwrap_or(Path::new("")), &replay.digest);
        ensure!(
            component.is_some() || saved.exists(),
            "{}: `{}` is missing; copy it from where the batch was saved, or name a build with `--component`",
            cannot_replay(),
            saved.display()
        );

        let mut warnings = Vec::new();
        let mut config = replay.config(component.unwrap_or(saved), |name| {
            env::var(name).unwrap_or_else(|_| {
                warnings.push(format!(
                    "the value of `{name}` was not saved; set that variable if it matters"
                ));
                "unset".to_owned()
            })
        });
        config.allow.dirs.retain(|grant| {
            let is_usable = grant.write || grant.path.is_dir();
            let missing = || {
                format!(
                    "the granted folder `{}` is not here; edit its `path` in the file",
                    grant.path.display()
                )
            };
            warnings.extend((!is_usable).then(missing));
            is_usable
        });
        if replay.reused {
            warnings.push(
                "the instance had run other batches first, which a replay does not".to_owned(),
            );
        }
        let under_test = ChildUnderTest {
            compiled: sandbox
                .compile(&Folder::current_dir(), &config.component, &Key::default())
                .await?,
            config,
            folder: PathBuf::new(),
            step: replay.step.clone(),
            fields: replay.fields(),
            source_key: Vec::new(),
        };
        let (has_contract, kind) = match replay.keyed {
            Some(_) => (under_test.compiled.is_keyed(), "keyed"),
            None => (under_test.compiled.is_plain(), "plain"),
        };
        ensure!(
            has_contract,
            "{}: it is from a {kind} child, and this build is not one",
            cannot_replay()
        );
        let running = under_test.run(&setup, async |child| {
            let mapped = map_state(&replay, &input, child).with_context(cannot_replay)?;
            Ok(RunResult::of_call(child, mapped.as_ref().unwrap_or(&input)).await)
        });
        let result = running.await?;
        Ok(Self {
            warnings,
            result,
            digest: under_test.compiled.digest,
            replay,
            setup,
            input,
        })
    }

    pub fn fails(&self) -> bool {
        self.result.failure_summary.is_some()
    }

    pub fn report(&self) -> String {
        let ReplayFile {
            step,
            child,
            time,
            failure,
            digest,
            ..
        } = &self.replay;
        let rows = self.input.rows().rows();
        let events = self
            .input
            .keyed()
            .map(|it| format!(" and {} events", it.events.len()));
        let events = events.unwrap_or_default();
        let build = if *digest == self.digest {
            "the same build"
        } else {
            "another build"
        };
        let mut lines = vec![
            format!(
                "step `{step}`, child `{child}`: {rows} rows{events} from {time:.0}, on {build}"
            ),
            format!("then: {failure}"),
        ];
        lines.extend(self.result.log.iter().map(|line| format!("log:  {line}")));
        let emitted = self
            .result
            .outcome
            .outputs
            .iter()
            .map(|it| it.records.rows());
        lines.push(match &self.result.failure_summary {
            Some(now) if now == failure => {
                match sorted_refusals(&self.result.outcome) == self.replay.refused {
                    true => "now:  it fails in the same way".to_owned(),
                    false => {
                        "now:  it refuses as many rows, but others or for other reasons".to_owned()
                    }
                }
            }
            Some(now) => format!("now:  {now}"),
            None => format!(
                "now:  it works, and emits {} records",
                emitted.sum::<usize>()
            ),
        });
        for refusal in self.result.outcome.refused.iter().take(SHOWN_REFUSALS) {
            lines.extend(self.describe(refusal.row));
            lines.push(format!("  {}", refusal.reason));
        }
        lines
            .iter()
            .map(|line| line.replace(char::is_control, " ") + "\n")
            .collect()
    }

    /// Shows a refused row, or a refused event and the state that its slot had before the call.
    fn describe(&self, origin: u32) -> Vec<String> {
        let fields = &self.setup.fields;
        let Some((call, saved)) = self.input.keyed().zip(self.replay.keyed.as_ref()) else {
            let row = self.input.rows().slice(origin as usize, 1);
            return vec![format!(
                "row {origin}: {}",
                rows::write_exactly(&row, fields).concat()
            )];
        };
        let event = event_json(call, origin, fields, &saved.setup());
        let row = (call.states.slots).binary_search(&call.events[origin as usize].slot);
        let state = row.map(|row| row_json(&call.states.values, &saved.state_fields(), row));
        vec![
            format!("event {origin}: {event}"),
            format!(
                "  its state before the call: {}",
                state.as_deref().unwrap_or("none")
            ),
        ]
    }

    /// Writes the batch as a test case that expects the result of this run. If the run failed, the
    /// case gets no expected result, so that it fails too.
    pub fn save_case(&self, path: &Path) -> Result<()> {
        ensure!(
            !path.exists(),
            "`{}` exists already; name a new file",
            path.display()
        );
        let CallInput::Batch(records) = &self.input else {
            bail!(
                "a keyed call cannot be saved as a case, since the file lacks the step's windows \
                 and event time; keep the file to replay it, or write a case with the `state` and \
                 the rows that matter"
            );
        };
        let RunSetup {
            parameters,
            fields,
            recording,
            ..
        } = &self.setup;
        let types: Map<String, Json> = fields
            .iter()
            .map(|it| (it.name.clone(), json!(it.kind)))
            .collect();
        let mut members: Members = Vec::new();
        let mut add = |key: &str, text: String| members.push((key.to_owned(), text));
        add(
            "about",
            one_line(&format!("It once {}", self.replay.failure)),
        );
        add("parameters", one_line(parameters));
        add("fields", one_line(&types));
        add(
            "input",
            json::block('[', rows::write_exactly(records, fields), 1),
        );
        for (key, recorded) in json!(recording).as_object().into_iter().flatten() {
            if *recorded != json!([]) && *recorded != json!("") {
                add(key, one_line(recorded));
            }
        }
        if !self.fails() {
            members.extend(
                Expected::default().render_actual(&self.result, expected::without_location),
            );
        }
        files::write_private(path, &json::document(&members))
    }
}

/// The saved call with the state fields of the build that runs it. `None` for a plain child.
fn map_state(
    replay: &ReplayFile,
    input: &CallInput,
    child: &WasmChild,
) -> Result<Option<CallInput<'static>>> {
    let (Some(saved), Some(call), Some(keyed)) = (&replay.keyed, input.keyed(), child.keyed())
    else {
        return Ok(None);
    };
    let mapping = StateMapping::new(&saved.state_fields(), saved.has_timers, keyed.state());
    let mapping = mapping
        .map_err(|change| anyhow!("this build {change}; name one that only adds state fields"))?;
    Ok(Some(mapping.apply(call)))
}

fn one_line(value: &impl Serialize) -> String {
    json!(value).to_string()
}
