//! The replay file: one failing batch. Users keep these, so every version must stay readable.

use std::{
    borrow::Cow,
    path::{Path, PathBuf},
};

use anyhow::{Context, bail, ensure};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value as Json};
use weir_core::{Folder, Outcome, records::Field};
use weir_manifest::{Child, DirGrant, HttpGrant, Origin, Period, Size};

use super::{
    recording::Recording,
    saved_call::SavedCall,
    saved_rows::{SavedFields, SavedRows, load_fields, load_rows, save_fields, save_rows},
};
use crate::call_data::{CallInput, CallResult};

/// A plain child's files keep the first version, so that earlier releases can run them.
const PLAIN_VERSION: u64 = 1;
const KEYED_VERSION: u64 = 2;

#[derive(Clone, Serialize, Deserialize)]
pub struct ReplayFile {
    weir_replay: u64,
    pub step: String,
    pub child: String,
    pub digest: String,
    pub time: jiff::Timestamp,
    /// The result of [`failure_text`].
    pub failure: String,
    /// Each row that was refused, or the event of a keyed call, and why.
    #[serde(default)]
    pub refused: Vec<(u32, String)>,
    /// Whether the instance had run other batches before this one.
    pub reused: bool,
    pub parameters: Map<String, Json>,
    limits: SavedLimits,
    allow: SavedGrants,
    fields: SavedFields,
    pub(super) rows: SavedRows,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub keyed: Option<SavedCall>,
    #[serde(rename = "tape")]
    pub recording: Recording,
}

#[derive(Clone, Serialize, Deserialize)]
struct SavedLimits {
    timeout: Period,
    memory: usize,
    max_result: usize,
    max_http: usize,
}

#[derive(Clone, Serialize, Deserialize)]
struct SavedGrants {
    dirs: Vec<DirGrant>,
    http: Vec<Origin>,
    /// Only the names: the values are often secrets.
    env: Vec<String>,
}

/// What went wrong with a batch, in the words of the log, or `None` if nothing did.
pub fn failure_text(input: &CallInput, result: &CallResult) -> Option<String> {
    let refused = match result {
        Ok(it) => &it.outcome.refused,
        Err(failure) => return Some(failure.to_string()),
    };
    let first = refused.iter().min_by_key(|it| it.row)?;
    let others = match refused.len() - 1 {
        0 => String::new(),
        more => format!(" and {more} more"),
    };
    let what = input.keyed().map_or("row", |_| "event");
    Some(format!(
        "refused {what} {}{others}: {}",
        first.row, first.reason
    ))
}

/// Each refused row and its reason, in row order.
pub fn sorted_refusals(outcome: &Outcome) -> Vec<(u32, String)> {
    let mut refused: Vec<_> = outcome
        .refused
        .iter()
        .map(|it| (it.row, it.reason.clone()))
        .collect();
    refused.sort();
    refused
}

/// The path of the copy of a component that is kept beside its replay files.
pub fn component_path(folder: &Path, digest: &str) -> PathBuf {
    let name = digest.replace(|c: char| !c.is_ascii_alphanumeric(), "-");
    folder.join(format!("{name}.wasm"))
}

fn version(keyed: Option<&SavedCall>) -> u64 {
    keyed.map_or(PLAIN_VERSION, |_| KEYED_VERSION)
}

impl ReplayFile {
    /// A file with only the parts that are the same for every batch of a child.
    pub(crate) fn template(
        step: &str,
        config: &Child,
        folder: &Folder,
        digest: &str,
        fields: &[Field],
        keyed: Option<SavedCall>,
    ) -> Self {
        let absolute_grant = |grant: &DirGrant| {
            let path = folder.name(&grant.path);
            DirGrant {
                path: std::path::absolute(&path).unwrap_or(path),
                alias: Some(grant.inside().into()),
                write: grant.write,
            }
        };
        Self {
            weir_replay: version(keyed.as_ref()),
            step: step.to_owned(),
            child: config.name(),
            digest: digest.to_owned(),
            time: jiff::Timestamp::UNIX_EPOCH,
            failure: String::new(),
            refused: Vec::new(),
            reused: false,
            parameters: config.parameters_json(),
            limits: SavedLimits {
                timeout: config.timeout,
                memory: config.memory.0,
                max_result: config.max_result.0,
                max_http: config.max_http.0,
            },
            allow: SavedGrants {
                dirs: config
                    .allow
                    .dirs
                    .iter()
                    .map(|it| absolute_grant(it))
                    .collect(),
                http: config
                    .allow
                    .http
                    .iter()
                    .map(|it| it.origin.clone())
                    .collect(),
                env: config.allow.env.keys().cloned().collect(),
            },
            fields: save_fields(fields),
            rows: Vec::new(),
            keyed,
            recording: Recording::default(),
        }
    }

    pub(super) fn set_input(&mut self, input: &CallInput) {
        self.rows = save_rows(input.rows());
        if let Some((saved, call)) = self.keyed.as_mut().zip(input.keyed()) {
            saved.set_call(call);
        }
    }

    pub fn parse(text: &str) -> anyhow::Result<Self> {
        #[derive(Deserialize)]
        struct Header {
            weir_replay: u64,
        }

        let header: Header =
            serde_json::from_str(text).context("it is not a replay file of Weir's")?;
        if header.weir_replay > KEYED_VERSION {
            bail!(
                "it is a replay file of version {}, from a newer Weir",
                header.weir_replay
            );
        }
        let file: Self = serde_json::from_str(text).context("it is damaged")?;
        ensure!(
            file.weir_replay == version(file.keyed.as_ref()),
            "it is damaged: its members are not those of version {}",
            file.weir_replay
        );
        Ok(file)
    }

    pub fn fields(&self) -> Vec<Field> {
        load_fields(&self.fields)
    }

    pub fn input(&self) -> anyhow::Result<CallInput<'static>> {
        let rows = load_rows(&self.rows, &self.fields, ["rows", "fields"])?;
        if let Some(keyed) = &self.keyed {
            return Ok(CallInput::Keyed(Cow::Owned(keyed.call(rows)?)));
        }
        ensure!(rows.rows() > 0, "it has no `rows`");
        Ok(CallInput::Batch(Cow::Owned(rows)))
    }

    /// Rebuilds the child's limits and grants. `variable` supplies the value of each environment
    /// variable, since only the names are saved.
    pub fn config(&self, component: PathBuf, mut variable: impl FnMut(&str) -> String) -> Child {
        let mut config = Child::new(component);
        config.name = Some(self.child.clone());
        config.timeout = self.limits.timeout;
        config.memory = Size(self.limits.memory);
        config.max_result = Size(self.limits.max_result);
        config.max_http = Size(self.limits.max_http);
        let SavedGrants { dirs, http, env } = self.allow.clone();
        config.allow.dirs = dirs.into_iter().map(Into::into).collect();
        config.allow.http = (http.into_iter().map(|it| HttpGrant::from(it).into())).collect();
        config.allow.env = (env.iter().map(|it| (it.clone(), variable(it).into()))).collect();
        config
    }
}
