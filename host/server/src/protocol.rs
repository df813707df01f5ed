//! The protocol between the host and a tenant's process: lines of JSON on the tenant's standard
//! input and output. Both sides are always the same binary, so the protocol has no version.

use std::{collections::BTreeMap, path::PathBuf, time::Duration};

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use weir_manifest::{CompileLimits, Endpoint, HttpGrant};
use weir_state::admin::StateQuery;

use crate::{
    error::ApiError,
    status::{Landlock, LogEntry, Sample, StepStatus},
};

pub(crate) const MAX_LINE_BYTES: usize = 16 << 20;

/// Everything that the tenant may use. The host sends it as the first line.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct TenantConfig {
    pub name: String,
    pub dir: PathBuf,
    /// The device and inode of `dir`. A process keeps using the folder that it opened, even if that
    /// is moved, so a replaced folder needs a new process.
    pub dir_identity: Option<(u64, u64)>,
    /// This tenant's subfolder of the host's `state`.
    pub state: PathBuf,
    /// Paths inside the readable system folders that belong to the host or to a tenant.
    pub private_paths: Vec<PathBuf>,
    /// A folder of lock files. A tenant holds one of them while it compiles.
    pub compile_slots: PathBuf,
    pub compile: CompileLimits,
    pub cpu_share: f64,
    pub nice: i32,
    pub memory: usize,
    pub steps: usize,
    pub log_rate: usize,
    pub disk: usize,
    pub connect: Vec<Endpoint>,
    pub listen: Vec<Endpoint>,
    pub http: Vec<HttpGrant>,
    pub variables: BTreeMap<String, String>,
}

/// From the host to a tenant. Each is sent as the pair `(id, request)`.
#[derive(Serialize, Deserialize)]
pub(crate) enum TenantRequest {
    /// The reply shows that the process is not frozen.
    Ping,
    Report,
    /// With `force`, also reloads the files that look unchanged.
    Rescan {
        force: bool,
    },
    Act {
        step: String,
        action: StepAction,
    },
    Deploy(Upload),
    Shadow {
        upload: Upload,
        duration: Duration,
        batches: u64,
    },
    Tap {
        step: String,
        tap: TapRequest,
    },
    State {
        step: String,
        request: StateRequest,
    },
}

#[derive(Serialize, Deserialize)]
pub(crate) enum StateRequest {
    /// The reply is a [`StateChunk`].
    Read(StateQuery),
    ResumeRead(u64),
    EndRead(u64),
    /// With the uploaded export.
    Import(PathBuf),
    Reset,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct StateChunk {
    /// Whole lines.
    pub text: String,
    /// The number with which to resume or end the read. `None` after the last chunk.
    pub read: Option<u64>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) enum StepAction {
    Pause,
    Resume,
    Cancel,
    Remove,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Upload {
    pub step: String,
    pub manifest: PathBuf,
    /// For each uploaded component or descriptor set: its path in the manifest, and its temporary
    /// file.
    pub files: Vec<(PathBuf, PathBuf)>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct TapRequest {
    pub input: bool,
    pub from: Option<String>,
    pub count: usize,
    pub wait: Duration,
}

pub(crate) type Reply = Result<Box<RawValue>, ApiError>;

/// From a tenant to the host.
#[derive(Serialize, Deserialize)]
pub(crate) enum TenantEvent {
    /// Starts with the id of the request.
    Reply(u64, Reply),
    Report(TenantReport),
    /// Each sample comes with the name of its step.
    Samples(Vec<(String, Sample)>),
    Log(LogEntry),
    Confined(Landlock),
    /// Why the process is about to exit.
    Failed(String),
    /// The files that the host should poll. It requests a rescan when one changes.
    Watch(Vec<PathBuf>),
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct TenantReport {
    pub steps: Vec<StepStatus>,
    pub disk_bytes: u64,
    /// The error message, if `disk_bytes` exceeds the tenant's `disk`.
    pub disk_excess: Option<String>,
    pub log_lines_dropped: u64,
}

/// Encodes one line of the protocol.
pub(crate) fn json_line(value: &impl Serialize) -> Vec<u8> {
    let mut line = serde_json::to_vec(value).unwrap_or_default();
    line.push(b'\n');
    line
}
