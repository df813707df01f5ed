//! `[[downstream]]`: where the records of an output go, and which of them.

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::{Child, ConnectorConfig, Count};

/// The name in `keep` for a record's own id.
pub const RECORD_ID: &str = "weir_record_id";

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[schemars(deny_unknown_fields)]
pub struct Downstream<T = Target> {
    /// An output of the child, or `NAME.OUTPUT` of a further child. Optional when the child has
    /// only one. A step without `[child]` has the output `source`.
    pub from: Option<String>,
    /// Fields of the source, or of `[fields]`, to add to each message's records without passing
    /// through the child. They are null in an aggregate's records. `weir_record_id` adds an id that
    /// is the same each time the record is delivered.
    #[serde(default)]
    pub keep: Vec<String>,
    /// An SQL condition, such as `celsius > 90`. Only the records for which it is true go here.
    #[serde(rename = "where")]
    pub filter: Option<String>,
    /// Up to 4,096 fields to send in place of the output's own, each with an SQL expression.
    pub select: Option<IndexMap<String, String>>,
    #[schemars(flatten)]
    pub target: T,
}

/// Where the records of a `[[downstream]]` go.
#[derive(Clone, Debug)]
pub enum Target {
    Sink(ConnectorConfig),
    Child(Box<Child>),
    Abort(Abort),
    Discard(Discard),
}

impl Target {
    pub fn sink(&self) -> Option<&ConnectorConfig> {
        match self {
            Self::Sink(config) => Some(config),
            _ => None,
        }
    }
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Discard {}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Abort {
    /// End the step with the batch in which this many records have arrived here.
    pub after: Count,
    /// End with exit code 1, and leave that batch in the source even though other sinks got it.
    pub error: bool,
    /// What the closing summary gives as the reason.
    pub message: Option<String>,
}

impl Default for Abort {
    fn default() -> Self {
        Self {
            after: Count(1),
            error: false,
            message: None,
        }
    }
}
