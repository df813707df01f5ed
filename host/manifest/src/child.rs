//! `[child]`, and a `[[downstream]]` of type `child`.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Allow, Count, Period, Size, State};

/// A WebAssembly component and the limits of its sandbox.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Child {
    /// The child's name in logs and routes: a further child's outputs are `NAME.OUTPUT`. Default:
    /// the component's file name without `.wasm`.
    pub name: Option<String>,
    /// The `.wasm` file.
    pub component: PathBuf,
    /// Passed to the child as one JSON object.
    #[serde(default)]
    #[schemars(with = "serde_json::Map<String, serde_json::Value>")]
    pub parameters: toml::Table,
    /// Wall-clock time for one batch, including start-up, `init` and sleep.
    #[serde(default = "Child::default_timeout")]
    pub timeout: Period,
    /// All memories and tables of one instance together, up to 4 GiB.
    #[serde(default = "Child::default_memory")]
    pub memory: Size,
    /// The size of one batch's result, up to 1 GiB.
    #[serde(default = "Child::default_max_result")]
    pub max_result: Size,
    /// Bytes sent and received over HTTP in one batch, including headers, up to 1 GiB.
    #[serde(default = "Child::default_max_http")]
    pub max_http: Size,
    /// Printed lines a second that reach the log; 0 silences the child.
    #[serde(default = "Child::default_log_rate")]
    pub log_rate: Count,
    #[serde(default)]
    pub instance: Instance,
    #[serde(default)]
    pub allow: Allow,
    pub state: Option<State>,
}

impl Child {
    /// With every default.
    pub fn new(component: PathBuf) -> Self {
        Self {
            name: None,
            component,
            parameters: toml::Table::new(),
            timeout: Self::default_timeout(),
            memory: Self::default_memory(),
            max_result: Self::default_max_result(),
            max_http: Self::default_max_http(),
            log_rate: Self::default_log_rate(),
            instance: Instance::default(),
            allow: Allow::default(),
            state: None,
        }
    }

    pub fn name(&self) -> String {
        let stem = self.component.file_stem().unwrap_or_default();
        self.name
            .clone()
            .unwrap_or_else(|| stem.to_string_lossy().into_owned())
    }

    pub fn parameters_json(&self) -> serde_json::Map<String, serde_json::Value> {
        fn convert(value: &toml::Value) -> serde_json::Value {
            match value {
                toml::Value::String(text) => text.as_str().into(),
                toml::Value::Integer(number) => (*number).into(),
                toml::Value::Float(number) => (*number).into(),
                toml::Value::Boolean(flag) => (*flag).into(),
                toml::Value::Datetime(time) => time.to_string().into(),
                toml::Value::Array(items) => items.iter().map(convert).collect(),
                toml::Value::Table(table) => table
                    .iter()
                    .map(|(name, item)| (name.clone(), convert(item)))
                    .collect(),
            }
        }
        let parameters = self.parameters.iter();
        (parameters.map(|(name, it)| (name.clone(), convert(it)))).collect()
    }

    fn default_timeout() -> Period {
        Period::seconds(10)
    }

    fn default_memory() -> Size {
        Size::mebibytes(256)
    }

    fn default_max_result() -> Size {
        Size::mebibytes(64)
    }

    fn default_max_http() -> Size {
        Size::mebibytes(64)
    }

    fn default_log_rate() -> Count {
        Count(100)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Instance {
    /// Every batch gets a new instance.
    #[default]
    Fresh,
    /// Up to `batch.concurrency` instances are kept, each until it fails.
    Reuse,
}
