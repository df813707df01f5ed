//! The admin API's responses. Their names and doc comments appear in the OpenAPI document.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use strum::{Display, VariantArray};
use weir_pipeline::{LATENCY_BOUNDS, Stall, StateStats, Stats};
use weir_state::admin::Replaced;

use crate::text::truncate;

/// The limit on the description of a source or a sink.
pub(crate) const MAX_LABEL_BYTES: usize = 200;

#[derive(JsonSchema)]
#[schemars(extend("format" = "date-time"))]
#[expect(dead_code, reason = "it stands for a timestamp in the schema")]
struct Time(String);

/// Every tenant and step that the caller's token may access.
#[derive(Default, Serialize, Deserialize, JsonSchema)]
pub struct Status {
    pub tenants: Vec<TenantStatus>,
    pub steps: Vec<StepStatus>,
    /// The host has been told to stop.
    pub stopping: bool,
    /// Lines of the host's own log that could not be written to standard error.
    pub log_lines_dropped: u64,
}

#[derive(Clone, Default, Serialize, Deserialize, JsonSchema)]
pub struct TenantStatus {
    pub name: String,
    /// The tenant's process is running and responding.
    pub up: bool,
    pub state: TenantState,
    /// Why the tenant is stalled or down, or by how much it exceeds its `disk`.
    pub reason: Option<String>,
    /// How much of the tenant's confinement the kernel enforces. Null until its process reports
    /// that.
    pub landlock: Option<Landlock>,
    pub cpu_share: f64,
    /// CPU time since the tenant's process started, including compilation.
    pub cpu_seconds: f64,
    /// The private memory of its process.
    pub memory_bytes: u64,
    pub memory_limit_bytes: u64,
    pub disk_bytes: u64,
    pub disk_limit_bytes: u64,
    /// The steps that count towards `steps_limit`.
    pub steps: u64,
    pub steps_limit: u64,
    pub log_lines_dropped: u64,
    /// Restarts of the tenant's process.
    pub restarts: u64,
    /// Why its process last ended, or the last error that concerned all of its steps.
    pub last_error: Option<String>,
    #[schemars(with = "Option<Time>")]
    pub last_error_at: Option<Timestamp>,
}

#[derive(
    Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema, Display, VariantArray,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum TenantState {
    #[default]
    Starting,
    Up,
    /// The process is running, but the tenant's files exceed its `disk`.
    DiskFull,
    /// The process has stopped responding, and is about to be restarted.
    Stalled,
    /// The process has failed, and restarts after a delay.
    Down,
    Stopping,
    /// The process has exited cleanly.
    Stopped,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema, Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Landlock {
    Enforced,
    /// The kernel is too old for some of the rules.
    Partial,
    Missing,
}

#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    Serialize,
    Deserialize,
    JsonSchema,
    Display,
    VariantArray,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
#[schemars(rename = "State")]
pub enum StepState {
    /// The step is being compiled and checked.
    #[default]
    Starting,
    Running,
    /// The step has been waiting a long time for its source, a sink or its tenant's process.
    Stalled,
    /// A tenant's step restarts after a delay, unless it is `halted`.
    Failed,
    Paused,
    Cancelled,
    /// The step has ended cleanly.
    Finished,
    /// The manifest or a component cannot be used. The step waits for its files to change.
    Invalid,
    /// The tenant's process was told to stop. The step starts again with the next process.
    Stopped,
}

impl StepState {
    /// Whether the step is starting or running, stalled or not.
    pub(crate) fn is_active(self) -> bool {
        matches!(self, Self::Starting | Self::Running | Self::Stalled)
    }

    /// Whether the step counts towards the tenant's `steps`.
    pub(crate) fn counts_towards_limit(self) -> bool {
        !matches!(self, Self::Cancelled | Self::Invalid)
    }
}

/// Counters start with the tenant's process, and continue across the step's restarts and swaps.
#[derive(Clone, Default, Serialize, Deserialize, JsonSchema)]
pub struct StepStatus {
    pub tenant: String,
    pub name: String,
    pub state: StepState,
    /// Why the step has finished, failed or stalled.
    pub reason: Option<String>,
    /// What a stalled step is waiting for.
    pub stalled_on: Option<String>,
    pub stalled_seconds: Option<f64>,
    /// When a failed step will restart.
    #[schemars(with = "Option<Time>")]
    pub restart_at: Option<Timestamp>,
    /// The step has failed, and only an operator may restart it.
    pub halted: bool,
    /// The error report, if the step's files failed their check. An earlier version may be running.
    pub problem: Option<String>,
    #[schemars(with = "Option<Time>")]
    pub started_at: Option<Timestamp>,
    #[schemars(with = "Option<Time>")]
    pub ended_at: Option<Timestamp>,
    #[schemars(with = "Option<Time>")]
    pub first_message_at: Option<Timestamp>,
    #[schemars(with = "Option<Time>")]
    pub last_message_at: Option<Timestamp>,
    /// Messages taken from the source.
    pub read: u64,
    /// Messages that were finished and did not fail.
    pub processed: u64,
    /// Messages that could not be decoded, transformed or delivered.
    pub failed: u64,
    /// Messages that produced no record.
    pub filtered: u64,
    /// Records delivered.
    pub emitted: u64,
    /// Times that the source had lost messages before they were read.
    pub gaps: u64,
    /// The messages in those gaps, as far as the source can count them.
    pub missed: u64,
    /// The last warning or error that Weir logged for the step.
    pub last_error: Option<String>,
    #[schemars(with = "Option<Time>")]
    pub last_error_at: Option<Timestamp>,
    /// Messages processed a second, over the last few seconds.
    pub rate: f64,
    /// Messages read and not yet settled.
    pub in_flight: u64,
    /// Messages waiting in the source, if the source can tell.
    pub lag: Option<u64>,
    /// Bytes of a database's log that the step has not confirmed, if its source reads one.
    pub lag_bytes: Option<u64>,
    /// CPU time spent on decoding and in the step's children.
    pub cpu_seconds: f64,
    /// Memory of the step's instances and its messages in flight.
    pub memory_bytes: u64,
    /// Restarts after a failure.
    pub restarts: u64,
    /// New versions that were swapped in.
    pub swaps: u64,
    /// Null for a step without `state` or `[dedupe]`, and until it has started.
    pub keyed_state: Option<KeyedState>,
    pub latency: Latency,
    pub chain: Vec<ChainNode>,
}

impl StepStatus {
    pub(crate) fn with_stats(self, stats: &Stats) -> Self {
        let (snapshot, is_running) = (stats.snapshot(), self.state == StepState::Running);
        let mut status = Self {
            rate: if is_running { stats.rate() } else { 0.0 },
            lag_bytes: stats.lag_bytes().filter(|_| is_running),
            gaps: snapshot.gaps,
            missed: snapshot.missed,
            first_message_at: snapshot.first_message,
            last_message_at: snapshot.last_message,
            read: snapshot.totals.read,
            processed: snapshot.processed,
            failed: snapshot.totals.failed,
            filtered: snapshot.totals.filtered,
            emitted: snapshot.totals.emitted,
            in_flight: snapshot.held_messages as u64,
            cpu_seconds: snapshot.cpu.as_secs_f64(),
            memory_bytes: self.memory_bytes + snapshot.held_bytes as u64,
            keyed_state: snapshot.state.map(KeyedState::from),
            latency: Latency {
                bounds_seconds: LATENCY_BOUNDS.into(),
                batches: snapshot.latency.into(),
                sum_seconds: snapshot.latency_sum.as_secs_f64(),
            },
            ..self
        };
        if let Some(stall) = stats.stall().filter(|_| is_running) {
            status.set_stalled(&stall);
        }
        status
    }

    pub(crate) fn set_stalled(&mut self, Stall { on, lasted }: &Stall) {
        let (on, seconds) = (truncate(on, MAX_LABEL_BYTES), lasted.as_secs());
        self.state = StepState::Stalled;
        self.reason = Some(format!("{on} has made no progress for {seconds}s"));
        (self.stalled_on, self.stalled_seconds) = (Some(on), Some(lasted.as_secs_f64()));
    }
}

/// The part of a step's keyed state that this host owns, as of its latest batch.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct KeyedState {
    /// A key counts once for each of its open fixed windows. Those of `[dedupe]` count too.
    pub keys: u64,
    /// The size of the keys and their state.
    pub bytes: u64,
    /// The event time up to which windows are closed and timers have fired.
    #[schemars(with = "Option<Time>")]
    pub watermark: Option<Timestamp>,
    /// How far the watermark is behind the clock.
    pub watermark_lag_seconds: Option<f64>,
    /// Rows that were late, whether they failed or were skipped.
    pub late: u64,
    /// Rows that `[dedupe]` dropped.
    pub duplicates: u64,
    /// Null unless state is being restored from a changelog.
    pub restore: Option<Restore>,
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct Restore {
    /// The changelog's partitions that are being read.
    pub partitions: u64,
    /// The changes that have been read from those.
    pub done: u64,
    /// About how many are still to come.
    pub remaining: u64,
}

impl From<StateStats> for KeyedState {
    fn from(stats: StateStats) -> Self {
        let watermark = (stats.watermark).and_then(|it| Timestamp::from_microsecond(it).ok());
        let lag = |it| Timestamp::now().duration_since(it).as_secs_f64().max(0.0);
        let restores = || stats.restores.values();
        Self {
            keys: stats.keys,
            bytes: stats.bytes,
            watermark,
            watermark_lag_seconds: watermark.map(lag),
            late: stats.late,
            duplicates: stats.duplicates,
            restore: (!stats.restores.is_empty()).then(|| Restore {
                partitions: restores().len() as u64,
                done: restores().map(|it| it.done).sum(),
                remaining: restores().map(|it| it.remaining).sum(),
            }),
        }
    }
}

/// The result of an import or a reset.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct StateReplaced {
    pub keys: u64,
    /// Null if the former state could not be read.
    pub former_keys: Option<u64>,
}

impl From<Replaced> for StateReplaced {
    fn from(Replaced { old, new }: Replaced) -> Self {
        Self {
            keys: new.keys,
            former_keys: old.map(|it| it.keys),
        }
    }
}

/// The time from reading a batch's first message to delivering all of it.
#[derive(Clone, Default, Serialize, Deserialize, JsonSchema)]
pub struct Latency {
    pub bounds_seconds: Vec<f64>,
    /// The number of batches in each bucket, not cumulative. The last bucket has no upper bound.
    pub batches: Vec<u64>,
    pub sum_seconds: f64,
}

/// The source, a child or a sink in a step's chain.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Link")]
pub struct ChainNode {
    pub kind: NodeKind,
    pub label: String,
    /// The index in the chain of the node that feeds this one.
    pub from: Option<usize>,
    /// The output of that node that this one reads.
    pub output: Option<String>,
    /// The digest of a child's component.
    pub digest: Option<String>,
}

#[derive(Clone, Copy, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(rename = "LinkKind")]
pub enum NodeKind {
    Source,
    Child,
    Sink,
    DeadLetter,
}

/// The work that a step finished in about one second. An idle second has no sample.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct Sample {
    /// The end of the sample's interval.
    #[schemars(with = "Time")]
    pub time: Timestamp,
    /// The length of the interval. A slow batch makes it longer than a second.
    pub seconds: f64,
    /// Messages processed a second.
    pub rate: f64,
    pub failure_rate: f64,
    /// The median batch latency, to within 1%. Null if messages failed and no batch finished.
    pub latency_p50_seconds: Option<f64>,
    pub latency_p99_seconds: Option<f64>,
}

impl From<weir_pipeline::Sample> for Sample {
    fn from(sample: weir_pipeline::Sample) -> Self {
        let latency = sample.latency.map(|both| both.map(|it| it.as_secs_f64()));
        Self {
            time: Timestamp::now() - sample.end.elapsed(),
            seconds: sample.span.as_secs_f64(),
            rate: sample.rate,
            failure_rate: sample.failure_rate,
            latency_p50_seconds: latency.map(|[p50, _]| p50),
            latency_p99_seconds: latency.map(|[_, p99]| p99),
        }
    }
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct LogEntry {
    /// Increases within a tenant's log, also across restarts.
    pub id: u64,
    #[schemars(with = "Time")]
    pub time: Timestamp,
    /// `info`, `warn` or `error`.
    pub level: String,
    pub step: Option<String>,
    /// The child that printed the message. Null if the message is Weir's.
    pub child: Option<String>,
    pub message: String,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct TappedRecord {
    /// Null for the child's input.
    pub output: Option<String>,
    /// An object, or null if the record is larger than 1 MiB.
    #[schemars(with = "serde_json::Value")]
    pub record: Box<RawValue>,
}

#[derive(Default, Serialize, Deserialize, JsonSchema)]
pub struct ShadowReport {
    /// The batches that both versions ran, counted once for each child.
    pub batches: u64,
    pub rows: u64,
    /// The first 100 places in which the versions differ.
    pub differences: Vec<Difference>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Difference {
    pub child: String,
    /// Such as "output `alerts`, field `over`".
    pub place: String,
    pub count: u64,
    /// The input row of the first such difference, if there is one. For a keyed child it is the
    /// event, or the key of the state.
    pub input: Option<String>,
    /// The live version's result. `shadow` has the new version's.
    pub live: String,
    pub shadow: String,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Failure")]
pub struct ErrorResponse {
    pub error: String,
}
