//! The dead-letter format. Users store it, so every version must stay readable.

use std::{
    collections::{HashMap, HashSet},
    sync::OnceLock,
};

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value as Json};
use weir_core::records::{ColumnBuilder, Field, lossless::push};

const VERSION: u64 = 1;

/// Of a letter with a `ticket` or a `record`, which a Weir that knows neither must not redrive.
const STATEFUL_VERSION: u64 = 2;

#[derive(Default, Serialize, Deserialize)]
pub struct DeadLetter {
    weir_dead_letter: u64,
    pub step: String,
    time: String,
    pub source: String,
    pub position: String,
    pub reason: String,
    pub attempts: usize,
    pub child: String,
    pub digest: String,
    /// The message's fields that are not null.
    pub fields: Map<String, Json>,
    /// In a step with state: lets a redrive count the message only once.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ticket: Option<String>,
    /// In a step with state: a record that a sink refused, in place of `fields`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub record: Option<RefusedRecord>,
    /// The names in `fields`, keyed by their lower-case form.
    #[serde(skip)]
    spellings: OnceLock<HashMap<String, String>>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct RefusedRecord {
    pub output: String,
    /// The description of the sink that refused it.
    pub sink: String,
    /// Its fields that are not null.
    pub fields: Map<String, Json>,
}

impl DeadLetter {
    /// A dead letter of `step`, dated now, for the caller to fill in.
    pub fn new(step: &str) -> Self {
        Self {
            weir_dead_letter: VERSION,
            step: step.to_owned(),
            time: format!("{:.3}", jiff::Timestamp::now()),
            ..Self::default()
        }
    }

    /// One line of JSON, without its line break.
    pub fn into_bytes(mut self) -> Vec<u8> {
        if self.ticket.is_some() || self.record.is_some() {
            self.weir_dead_letter = STATEFUL_VERSION;
        }
        serde_json::to_vec(&self).expect("all its keys are text")
    }

    /// An error completes the sentence "it ...".
    pub fn parse(bytes: &[u8]) -> Result<Self, String> {
        let not_one = || "is not a dead letter of Weir's".to_owned();
        let json: Json = serde_json::from_slice(bytes).map_err(|_| not_one())?;
        match json["weir_dead_letter"].as_u64() {
            Some(VERSION | STATEFUL_VERSION) => serde_json::from_value(json).map_err(|_| not_one()),
            Some(other) => Err(format!(
                "is a dead letter of version {other}, from a newer Weir"
            )),
            None => Err(not_one()),
        }
    }

    /// Appends the stored value of `field` to `column`. On an error it appends nothing.
    pub fn push_field(&self, field: &Field, column: &mut ColumnBuilder) -> Result<(), String> {
        push(
            self.field(&field.name).unwrap_or(&Json::Null),
            field.kind,
            column,
        )
        .ok_or_else(|| format!("has a `{}` that is not {}", field.name, field.kind))
    }

    /// A missing field is normally null. Fails if the dead letter also has a field that is not
    /// `known`, since that may be the missing one under another name.
    pub fn check_names(&self, wanted: &[Field], known: &[Field]) -> Result<(), String> {
        let names: HashSet<String> = known.iter().map(|it| it.name.to_lowercase()).collect();
        let known: HashSet<&Field> = known.iter().collect();
        let is_unknown = |name: &&String| !names.contains(&name.to_lowercase());
        let is_missing = |it: &&Field| known.contains(*it) && self.field(&it.name).is_none();
        match (
            self.fields.keys().find(is_unknown),
            wanted.iter().find(is_missing),
        ) {
            (Some(unknown), Some(Field { name, .. })) => Err(format!(
                "has no `{name}`, and a `{unknown}` that the step does not know; make the letter \
                 and `[fields]` agree"
            )),
            _ => Ok(()),
        }
    }

    /// Ignores case, as the lookup of a CSV column does.
    fn field(&self, name: &str) -> Option<&Json> {
        self.fields.get(name).or_else(|| {
            let spellings = self.spellings.get_or_init(|| {
                let names = self.fields.keys().rev();
                names.map(|it| (it.to_lowercase(), it.clone())).collect()
            });
            self.fields.get(spellings.get(&name.to_lowercase())?)
        })
    }
}

/// When the dead letter was written. `None` if `bytes` are not a dead letter.
pub fn dead_letter_time(bytes: &[u8]) -> Option<jiff::Timestamp> {
    DeadLetter::parse(bytes).ok()?.time.parse().ok()
}
