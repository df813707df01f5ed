//! `weir state`, on a manifest or on a step of a host.

use std::{
    fs::File,
    io::{self, BufReader, BufWriter, ErrorKind, Write},
    os::fd::AsFd,
    path::{Path, PathBuf},
};

use anyhow::{Context, anyhow, bail};
use clap::{Args, Subcommand};
use reqwest::{Body, Method};
use tokio_util::io::ReaderStream;
use weir_core::Checkpoint;
use weir_runtime::StateFinder;
use weir_server::status::StateReplaced;
use weir_state::admin::{AdminError, StateQuery};

use crate::{
    args::{CacheArgs, StepArgs},
    client::RemoteArgs,
    exit::{Exit, UsageError},
    local::{PlanFor, load_and_report, plan_all},
    output::{Console, print, sanitize},
};

#[derive(Subcommand)]
pub enum Command {
    /// Print the entries of one key as JSON lines
    Get {
        #[command(flatten)]
        step: StateArgs,
        /// The value of the key's only field, or a JSON object with its fields
        #[arg(allow_negative_numbers = true)]
        key: String,
        /// Only the entries of this further child
        #[arg(long, value_name = "NAME")]
        child: Option<String>,
    },
    /// Print entries as JSON lines
    List {
        #[command(flatten)]
        step: StateArgs,
        /// Only the entries of this further child
        #[arg(long, value_name = "NAME")]
        child: Option<String>,
        /// Only the first this many entries
        #[arg(long, short = 'n')]
        count: Option<usize>,
    },
    /// Print all of the state, with its event time, in the form that `import` takes
    Export(StateArgs),
    /// Replace a stopped step's state with an export
    Import {
        #[command(flatten)]
        step: StateArgs,
        /// The export, or `-` for standard input
        file: PathBuf,
    },
    /// Delete a stopped step's state, and leave its position in the source
    Reset(StateArgs),
}

#[derive(Args)]
pub struct StateArgs {
    /// A manifest (*.toml), or else a step of a host: its name, or TENANT/STEP
    #[arg(value_parser = clap::builder::NonEmptyStringValueParser::new())]
    step: String,
    /// The folder that the manifest was run with
    #[arg(long, value_name = "DIR", env = "WEIR_STATE_DIR")]
    state: Option<PathBuf>,
    #[command(flatten)]
    cache: CacheArgs,
    #[command(flatten)]
    remote: RemoteArgs,
}

enum Action {
    Read(StateQuery),
    Import(File),
    Reset,
}

enum Done {
    Read { is_empty: bool },
    Replaced { step: String, sizes: StateReplaced },
}

impl Command {
    pub async fn run(self, console: &Console) -> anyhow::Result<Exit> {
        let entries = |key, child, count| Action::Read(StateQuery::Entries { key, child, count });
        let (is_get, is_reset) = (
            matches!(self, Self::Get { .. }),
            matches!(self, Self::Reset(_)),
        );
        let (args, action) = match self {
            Self::Get { step, key, child } => (step, entries(Some(key), child, None)),
            Self::List { step, child, count } => (step, entries(None, child, count)),
            Self::Export(step) => (step, Action::Read(StateQuery::Export)),
            Self::Import { step, file } => (step, Action::Import(open(&file)?)),
            Self::Reset(step) => (step, Action::Reset),
        };
        let done = match args.step.ends_with(".toml") {
            true => args.run_locally(action, console).await,
            false => args.run_on_host(action).await,
        };
        match done {
            Ok(Done::Read { is_empty: true }) if is_get => bail!("that key has no state"),
            Ok(Done::Read { .. }) => Ok(Exit::Clean),
            Ok(Done::Replaced { step, sizes }) => Ok(print(describe(&step, &sizes, is_reset))),
            Err(error) if is_broken_pipe(&error) => Ok(Exit::Clean),
            Err(error) => Err(error),
        }
    }
}

impl StateArgs {
    async fn run_locally(self, action: Action, console: &Console) -> anyhow::Result<Done> {
        let steps = StepArgs {
            paths: vec![self.step.into()],
            state: self.state,
            cache: self.cache,
        };
        let unusable = || "the state cannot be reached until the step is valid".to_owned();
        let [(document, manifest)] = &load_and_report(&steps.paths, console).0[..] else {
            return Err(UsageError::from(anyhow!(unusable())).into());
        };
        let step = document.step_name();
        let plan = async {
            let planned = plan_all(&steps, PlanFor::State, console).await;
            let planned = planned.map_err(|error| format!("{error:#}"))?;
            let planned = planned.and_then(|mut it| it.pop());
            (planned.map(Into::into)).ok_or_else(|| AdminError::Invalid(unusable()))
        };
        let state = StateFinder {
            checkpoint: (steps.state.as_ref()).map(|it| Checkpoint::new(it, &step)),
            is_exactly_once: manifest.is_exactly_once(),
            store: None,
            plan,
        };
        let explain = |error| match error {
            AdminError::Invalid(cause) => UsageError::from(anyhow!(sanitize(&cause))).into(),
            AdminError::Failed(cause) => anyhow!("step `{step}`: {cause}"),
        };
        let replaced = match action {
            Action::Read(query) => {
                let lines = state.read(query).await.map_err(explain)?;
                let (mut out, mut is_empty) = (BufWriter::new(io::stdout()), true);
                for line in lines {
                    out.write_all(line.map_err(|it| explain(it.into()))?.as_bytes())?;
                    is_empty = false;
                }
                out.flush()?;
                return Ok(Done::Read { is_empty });
            }
            Action::Import(file) => state.import(Box::new(BufReader::new(file))).await,
            Action::Reset => state.reset().await,
        };
        let sizes = replaced.map_err(explain)?.into();
        Ok(Done::Replaced { step, sizes })
    }

    async fn run_on_host(self, action: Action) -> anyhow::Result<Done> {
        let client = self.remote.connect().map_err(|UsageError(report)| {
            UsageError(report + "; or name the step's manifest, which ends in `.toml`")
        })?;
        let path = client.find(&self.step, false).await?;
        if path.step.is_empty() {
            return Err(UsageError::from(anyhow!("name a step")).into());
        }
        let request = match action {
            Action::Read(query) => {
                let request = match query {
                    StateQuery::Export => client.request(Method::GET, &path, "state/export"),
                    StateQuery::Entries { key, child, count } => {
                        let request = client.request(Method::GET, &path, "state");
                        (request.query(&[("key", key), ("child", child)]))
                            .query(&[("count", count)])
                    }
                };
                let (mut response, mut is_empty) = (client.send(request).await?, true);
                let cut = |_| anyhow!("the host's answer was cut short; `weir logs` may say why");
                while let Some(chunk) = response.chunk().await.map_err(cut)? {
                    io::stdout().write_all(&chunk)?;
                    is_empty &= chunk.is_empty();
                }
                return Ok(Done::Read { is_empty });
            }
            Action::Import(file) => {
                let body = Body::wrap_stream(ReaderStream::new(tokio::fs::File::from_std(file)));
                client.request(Method::PUT, &path, "state").body(body)
            }
            Action::Reset => client.request(Method::DELETE, &path, "state"),
        };
        Ok(Done::Replaced {
            step: sanitize(&format!("{}/{}", path.tenant, path.step)),
            sizes: client.call(request).await?,
        })
    }
}

fn open(path: &Path) -> Result<File, UsageError> {
    let file = match path.to_str() {
        Some("-") => io::stdin().as_fd().try_clone_to_owned().map(File::from),
        _ => File::open(path),
    };
    Ok(file.with_context(|| format!("cannot read `{}`", path.display()))?)
}

fn is_broken_pipe(error: &anyhow::Error) -> bool {
    (error.downcast_ref::<io::Error>()).is_some_and(|it| it.kind() == ErrorKind::BrokenPipe)
}

fn describe(step: &str, sizes: &StateReplaced, is_reset: bool) -> String {
    let keys = |count: u64| format!("{count} key{}", if count == 1 { "" } else { "s" });
    let old = (sizes.former_keys).map_or("state that could not be read".to_owned(), keys);
    let change = match is_reset {
        true => format!("deleted {old}, and its event time"),
        false => format!("imported {} in place of {old}", keys(sizes.keys)),
    };
    format!("step `{step}`: {change}; its position in the source is unchanged\n")
}
