//! `[[lookup]]`: further fields for the step's child, from a table that is held in memory.

use std::collections::HashSet;

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::{
    ConnectorConfig, Decode, FieldRule, FieldType, Key, Manifest, Problem, Shorthand, Size, Stop,
    defaults::mebibytes, within,
};

const MAX_LOOKUPS: usize = 16;
const MAX_KEY_FIELDS: usize = 16;
const MAX_FIELDS: usize = 256;

/// Adds the latest values of a table's matching row to each message's fields. They are null where
/// no row matches.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "Lookup")]
pub struct Lookup<S = ConnectorConfig> {
    /// The step's field, and the table's field that must equal it, for up to 16 pairs.
    pub on: IndexMap<String, String>,
    /// Up to 256 fields to add, written as in `[fields]`. A `required` one fails a message that
    /// gets no value for it.
    pub fields: IndexMap<String, Shorthand<FieldType, FieldRule>>,
    /// The table, with the keys of a `[source]` of type `file`, `kafka`, `postgres`, `mssql`,
    /// `oracle` or `trino`.
    pub source: S,
    /// The format of the bodies that hold the table's rows, with the keys of `[decode]`.
    pub decode: Option<Decode>,
    /// The memory that the table may take, up to 2 GiB. While it is read again, the previous
    /// version is held too.
    #[serde(default = "mebibytes::<256>")]
    pub max_size: Size,
}

impl<S: Into<ConnectorConfig>> Lookup<S> {
    pub(crate) fn erase_connector(self) -> Lookup {
        Lookup {
            on: self.on,
            fields: self.fields,
            source: self.source.into(),
            decode: self.decode,
            max_size: self.max_size,
        }
    }
}

impl Lookup {
    pub const MAX_SIZE: Size = Size::mebibytes(2048);

    /// The section of the lookup at `index`.
    pub fn key(index: usize) -> Key {
        Key::new("lookup").join(index)
    }

    /// A copy of `step` that reads this table, so that connectors and decoders treat the table as
    /// any other source. A problem with it belongs [`Problem::under`] the lookup's section.
    pub fn table_manifest(&self, step: &Manifest) -> Manifest {
        let optional = |rule: &FieldRule| FieldRule {
            required: false,
            ..rule.clone()
        };
        let fields = self.fields.iter();
        Manifest {
            source: self.source.clone(),
            decode: self.decode.clone(),
            fields: (fields.map(|(name, rule)| (name.clone(), optional(rule).into()))).collect(),
            lookup: Vec::new(),
            dedupe: None,
            child: None,
            downstream: Vec::new(),
            dead_letter: None,
            stop: Stop::default(),
            ..step.clone()
        }
    }

    fn validate(&self) -> Result<(), Problem> {
        let key = Key::default();
        within(&key, "on", self.on.len(), 1..=MAX_KEY_FIELDS).map_err(|it| {
            it.fix(format!(
                "write 1 to {MAX_KEY_FIELDS} pairs, such as `on = {{ customer_id = \"id\" }}`"
            ))
        })?;
        within(&key, "fields", self.fields.len(), 1..=MAX_FIELDS).map_err(|it| {
            it.fix(format!(
                "list 1 to {MAX_FIELDS} fields, such as `fields = {{ tier = \"string\" }}`"
            ))
        })?;
        within(&key, "max_size", self.max_size, Size(1024)..=Self::MAX_SIZE)?;
        self.decode.iter().try_for_each(Decode::validate)
    }
}

impl Manifest {
    /// Whether a `[[lookup]]` gives the field `name`.
    pub fn is_looked_up(&self, name: &str) -> bool {
        self.lookup.iter().any(|it| it.fields.contains_key(name))
    }

    /// The fields of a message that lookups, `[dedupe]` and the own child's state read by name,
    /// and that no section defines.
    pub fn key_fields(&self) -> impl Iterator<Item = &str> {
        let of_lookups = self.lookup.iter().flat_map(|it| it.on.keys());
        let of_dedupe = self.dedupe.iter().flat_map(|it| it.key.each());
        let of_state = (self.child.iter().flat_map(|it| &it.state))
            .flat_map(|it| it.key_fields().into_iter().chain(it.time.as_deref()));
        (of_lookups.map(String::as_str).chain(of_dedupe))
            .chain(of_state)
            .filter(|name| !self.fields.contains_key(*name) && !self.is_looked_up(name))
    }
}

pub(crate) fn validate(manifest: &Manifest) -> Result<(), Problem> {
    if manifest.lookup.len() > MAX_LOOKUPS {
        let problem = format!("a step has at most {MAX_LOOKUPS} lookups");
        return Err(Lookup::key(MAX_LOOKUPS).problem(problem));
    }
    let mut names: HashSet<&String> = manifest.fields.keys().collect();
    for (index, lookup) in manifest.lookup.iter().enumerate() {
        let key = Lookup::key(index);
        lookup.validate().map_err(|it| it.under(&key))?;
        let rename = |name: &str| format!("rename it, as in `other = {{ from = \"{name}\" }}`");
        if let Some(name) = lookup.fields.keys().find(|name| !names.insert(name)) {
            let problem = format!("the step already has a field `{name}`");
            return Err((key.join("fields").join(name).problem(problem)).fix(rename(name)));
        }
        let not_yet_run = &manifest.lookup[index..];
        let is_unknown =
            |name: &&String| not_yet_run.iter().any(|it| it.fields.contains_key(*name));
        if let Some(name) = lookup.on.keys().find(is_unknown) {
            let problem = format!("`{name}` is itself a field of this lookup, or of a later one");
            let fix = format!("put the lookup that gives it first, or {}", rename(name));
            return Err(key.join("on").join(name).problem(problem).fix(fix));
        }
    }
    Ok(())
}
