//! The operator's commands: `status`, `logs`, `tap`, `deploy`, `pause`, `resume` and `cancel`.

use std::{
    io::{self, IsTerminal},
    time::Duration,
};

use anyhow::anyhow;
use clap::{Args, Subcommand};
use reqwest::Method;
use serde_json::json;
use tokio::time::{Instant, sleep};
use weir_runtime::LogFields;
use weir_server::status::{LogEntry, Status, StepStatus, TappedRecord};

use super::deploy::DeployArgs;
use crate::{
    client::{Client, RemoteArgs},
    exit::{Exit, UsageError},
    output::{LogFormat, log_line, print, sanitize, tables, try_print},
};

const REFRESH: Duration = Duration::from_secs(1);
const LOG_POLL: Duration = Duration::from_millis(300);
const TAP_SAMPLE: usize = 1000;
const CLEAR_SCREEN: &str = "\x1b[H\x1b[2J";

#[derive(Subcommand)]
pub enum Command {
    /// Show a host's tenants and steps, or all about one step
    Status(StatusArgs),
    /// Print the recent log of a step, or of a tenant
    Logs(LogsArgs),
    /// Print a sample of a step's records as they pass
    Tap(TapArgs),
    /// Check a step on a host, and start it or swap it in
    Deploy(DeployArgs),
    /// Have a step finish its in-flight batches, and read no more until it is resumed
    Pause(RemoteStepArgs),
    /// Start a step that is not running
    Resume(RemoteStepArgs),
    /// End a step until it is deployed or resumed
    Cancel {
        #[command(flatten)]
        step: RemoteStepArgs,
        /// Also remove its manifest, its checkpoint, its stored state and its replication slot
        #[arg(long)]
        remove: bool,
    },
}

#[derive(Args)]
pub struct RemoteStepArgs {
    /// A step's name, or TENANT/STEP
    #[arg(value_parser = clap::builder::NonEmptyStringValueParser::new())]
    step: String,
    #[command(flatten)]
    remote: RemoteArgs,
}

#[derive(Args)]
pub struct StatusArgs {
    /// A step's name, or TENANT/STEP
    step: Option<String>,
    /// Show it again every second
    #[arg(long)]
    watch: bool,
    /// Print the API's response, on one line
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    remote: RemoteArgs,
}

#[derive(Args)]
pub struct LogsArgs {
    /// A step's name, or TENANT/STEP [default: all of the tenant's]
    step: Option<String>,
    /// Keep printing new entries
    #[arg(long, short)]
    follow: bool,
    /// Only the last this many entries
    #[arg(long, short = 'n')]
    count: Option<usize>,
    /// Print each entry as a JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    remote: RemoteArgs,
}

#[derive(Args)]
pub struct TapArgs {
    #[command(flatten)]
    step: RemoteStepArgs,
    /// Only this output
    #[arg(long, value_name = "OUTPUT")]
    from: Option<String>,
    /// Sample the child's input instead of the outputs
    #[arg(long, conflicts_with = "from")]
    input: bool,
    /// End after this many records
    #[arg(long, short = 'n')]
    count: Option<usize>,
    /// End after this long
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
    duration: Option<Duration>,
}

impl Command {
    pub async fn run(self) -> anyhow::Result<Exit> {
        match self {
            Self::Status(status) => status.run().await,
            Self::Logs(logs) => logs.run().await,
            Self::Tap(tap) => tap.run().await,
            Self::Deploy(deploy) => deploy.run().await,
            Self::Pause(step) => step.act(Method::POST, "pause").await,
            Self::Resume(step) => step.act(Method::POST, "resume").await,
            Self::Cancel {
                step,
                remove: false,
            } => step.act(Method::POST, "cancel").await,
            Self::Cancel { step, remove: true } => step.act(Method::DELETE, "").await,
        }
    }
}

impl RemoteStepArgs {
    async fn act(self, method: Method, route: &str) -> anyhow::Result<Exit> {
        let client = self.remote.connect()?;
        let path = client.find(&self.step, false).await?;
        if path.step.is_empty() {
            return Err(UsageError::from(anyhow!("name a step")).into());
        }
        let status: Option<StepStatus> = client.call(client.request(method, &path, route)).await?;
        let state = status.map_or("removed".to_owned(), |it| it.state.to_string());
        Ok(print(
            sanitize(&format!("step `{}/{}` is {state}", path.tenant, path.step)) + "\n",
        ))
    }
}

impl StatusArgs {
    async fn run(self) -> anyhow::Result<Exit> {
        let client = self.remote.connect()?;
        let clears = self.watch && !self.json && io::stdout().is_terminal();
        loop {
            let text = match describe(&client, self.step.as_deref(), self.json).await {
                // Keep watching, because the host may only be restarting.
                Err(error) if self.watch && !error.is::<UsageError>() && !self.json => {
                    format!("error: {error:#}\n")
                }
                text => text?,
            };
            let printed = try_print(&(if clears { CLEAR_SCREEN } else { "" }.to_owned() + &text));
            if !self.watch || !printed {
                return Ok(Exit::Clean);
            }
            sleep(REFRESH).await;
        }
    }
}

async fn describe(client: &Client, step: Option<&str>, is_json: bool) -> anyhow::Result<String> {
    let status: Status = match step {
        None => client.status().await?,
        Some(name) => match client.find(name, false).await? {
            path if path.step.is_empty() => {
                client.call(client.request(Method::GET, &path, "")).await?
            }
            path => {
                let step: StepStatus = client.call(client.request(Method::GET, &path, "")).await?;
                return Ok(if is_json {
                    format!("{}\n", json!(step))
                } else {
                    tables::step(&step)
                });
            }
        },
    };
    Ok(if is_json {
        format!("{}\n", json!(status))
    } else {
        tables::overview(&status)
    })
}

impl LogsArgs {
    async fn run(self) -> anyhow::Result<Exit> {
        let client = self.remote.connect()?;
        let path = client.find(&self.step.unwrap_or_default(), false).await?;
        let format = if self.json {
            LogFormat::Json
        } else {
            LogFormat::Plain
        };
        let (mut after, mut count) = (0, self.count);
        loop {
            let request = client
                .request(Method::GET, &path, "logs")
                .query(&[("after", after)]);
            let entries: Vec<LogEntry> = client
                .call(request.query(&[("count", count.take())]))
                .await?;
            after = entries.last().map_or(after, |it| it.id);
            let lines = entries.iter().map(|entry| {
                let mut fields = json!(entry).as_object().cloned().unwrap_or_default();
                fields["time"] = format!("{:.3}", entry.time).into();
                log_line(LogFields(fields), format, true) + "\n"
            });
            if !try_print(&lines.collect::<String>()) || !self.follow {
                return Ok(Exit::Clean);
            }
            sleep(LOG_POLL).await;
        }
    }
}

impl TapArgs {
    async fn run(self) -> anyhow::Result<Exit> {
        let client = self.step.remote.connect()?;
        let path = client.find(&self.step.step, false).await?;
        let (mut left, started) = (self.count.unwrap_or(usize::MAX), Instant::now());
        while left > 0 && self.duration.is_none_or(|it| started.elapsed() < it) {
            let request = (client.request(Method::GET, &path, "tap"))
                .query(&[("count", left.min(TAP_SAMPLE))])
                .query(&[("input", self.input)])
                .query(&[("from", self.from.as_deref()), ("wait", Some("1s"))]);
            let records: Vec<TappedRecord> = client.call(request).await?;
            left = left.saturating_sub(records.len());
            let lines = records
                .iter()
                .map(|it| Ok(serde_json::to_string(it)? + "\n"));
            if !try_print(&lines.collect::<anyhow::Result<String>>()?) {
                break;
            }
        }
        Ok(Exit::Clean)
    }
}
