//! `weir checkpoint`.

use std::path::PathBuf;

use anyhow::anyhow;
use clap::{Args, Subcommand};
use serde_json::Value as Json;
use weir_connectors::{BuildContext, release_source};
use weir_core::{Checkpoint, Folder};
use weir_pipeline::CommitPoint;
use weir_runtime::StateFinder;
use weir_state::admin::{AdminError, StateQuery};

use crate::{
    args::{CacheArgs, StepArgs},
    exit::{Exit, UsageError},
    local::{PlanFor, load_and_report, plan_all},
    output::{Console, print},
};

/// Longer values are cut off, because a position may hold thousands of fingerprints.
const MAX_VALUE_CHARS: usize = 200;

const STARTS_ANEW: &str = "will start from the beginning";

#[derive(Subcommand)]
pub enum Command {
    /// Print steps' saved positions
    Show(CheckpointArgs),
    /// Make stopped steps start from the beginning next time, and drop their replication slots
    Reset(CheckpointArgs),
}

#[derive(Args)]
pub struct CheckpointArgs {
    /// Step manifests, or folders of them
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// Where the checkpoints are kept
    #[arg(long, value_name = "DIR", env = "WEIR_STATE_DIR")]
    state: Option<PathBuf>,
    #[command(flatten)]
    cache: CacheArgs,
}

impl Command {
    pub async fn run(self, console: &Console) -> anyhow::Result<Exit> {
        let is_reset = matches!(self, Self::Reset(_));
        let (Self::Show(args) | Self::Reset(args)) = self;
        let (manifests, true) = load_and_report(&args.paths, console) else {
            return Ok(Exit::BadUsage);
        };
        let mut steps = StepArgs {
            paths: Vec::new(),
            state: args.state,
            cache: args.cache,
        };
        for (document, manifest) in manifests {
            let name = document.step_name();
            let checkpoint = (steps.state.as_ref()).map(|it| Checkpoint::new(it, &name));
            let folder = Folder::unconfined(document.folder());
            let context = BuildContext::new(&name, &folder, &manifest);
            let summary = match (&checkpoint, is_reset) {
                (_, true) if manifest.is_exactly_once() => {
                    steps.paths = vec![document.path().to_owned()];
                    reset_exactly_once(&steps, context, checkpoint, console)
                        .await
                        .map(Some)
                }
                (Some(checkpoint), true) => reset(context, checkpoint).await,
                (Some(checkpoint), false) => describe(checkpoint),
                (None, _) => {
                    let cause = anyhow!(
                        "step `{name}` keeps its checkpoint in the folder of `--state`; pass that"
                    );
                    return Err(UsageError::from(cause).into());
                }
            };
            let summary = summary.map_err(|cause| anyhow!("step `{name}`: {cause}"))?;
            let folder = steps.state.clone().unwrap_or_default();
            let none = || format!("has no checkpoint in `{}`", folder.display());
            print(format!("step `{name}` {}\n", summary.unwrap_or_else(none)));
        }
        Ok(Exit::Clean)
    }
}

async fn reset(
    context: BuildContext<'_>,
    checkpoint: &Checkpoint,
) -> Result<Option<String>, String> {
    if checkpoint.path().exists() {
        checkpoint.claim()?;
    }
    // This comes first, so that a reset that cannot reach the server can be repeated.
    let dropped = release_source(context, Some(checkpoint)).await?;
    let had_any = checkpoint.reset()? || dropped.is_some();
    Ok(had_any.then(|| starts_anew(dropped)))
}

fn starts_anew(dropped: Option<String>) -> String {
    match dropped {
        Some(it) => format!("{STARTS_ANEW}, and {it} is dropped"),
        None => STARTS_ANEW.to_owned(),
    }
}

/// Such a step commits its position with its records, and the checkpoint is only a copy.
async fn reset_exactly_once(
    steps: &StepArgs,
    context: BuildContext<'_>,
    checkpoint: Option<Checkpoint>,
    console: &Console,
) -> Result<String, String> {
    let plan = async || {
        let planned = plan_all(steps, PlanFor::State, console).await;
        let planned = planned
            .map_err(|error| format!("{error:#}"))?
            .and_then(|mut it| it.pop());
        planned.ok_or_else(|| "its position cannot be reached until the step is valid".to_owned())
    };
    let step = plan().await?.step;
    if step
        .transaction_plan()
        .is_some_and(|it| it.point == CommitPoint::Source)
    {
        return Ok("has no checkpoint, because it goes on from its group's offsets".to_owned());
    }
    if step.state_plan().is_some() {
        let state = || StateFinder {
            checkpoint: checkpoint.clone(),
            is_exactly_once: true,
            store: None,
            plan: async { Ok(plan().await?.into()) },
        };
        let (key, child, count) = (None, None, Some(1));
        let explain = |(AdminError::Invalid(cause) | AdminError::Failed(cause))| cause;
        let entries = state()
            .read(StateQuery::Entries { key, child, count })
            .await;
        if entries.map_err(explain)?.next().is_some() {
            return Err(
                "its state would count messages twice; run `weir state reset` first".into(),
            );
        }
        // Its event time would make every row late.
        state().reset().await.map_err(explain)?;
    }
    let has_offsets = step.descriptor().has_offsets;
    step.forget_positions().await.map_err(|it| it.to_string())?;
    let dropped = release_source(context, checkpoint.as_ref()).await?;
    checkpoint.iter().try_for_each(|it| it.reset().map(drop))?;
    Ok(match has_offsets {
        true => "will go on from its group's offsets".to_owned(),
        false => starts_anew(dropped),
    })
}

fn describe(checkpoint: &Checkpoint) -> Result<Option<String>, String> {
    let Some((source, position)) = checkpoint.read()? else {
        return Ok(None);
    };
    let mut text = format!("has the checkpoint `{}`", checkpoint.path().display());
    text += &format!(
        "\n  {:<10} {}",
        "source",
        source.replace(char::is_control, " ")
    );
    let members = match position {
        Json::Object(members) => Vec::from_iter(members),
        other => vec![("position".to_owned(), other)],
    };
    for (name, value) in members {
        let value = value.to_string();
        let more = if value.chars().count() > MAX_VALUE_CHARS {
            "..."
        } else {
            ""
        };
        text += &format!("\n  {name:<10} {value:.MAX_VALUE_CHARS$}{more}");
    }
    Ok(Some(text))
}
