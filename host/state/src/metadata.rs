//! What a shard stores about itself: the shape of its entries, their number, and event time.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use weir_core::{
    ShardId,
    records::{Field, FieldType},
};

use crate::{encoding::damaged, layout::METADATA_KEY, store::Store, windows::Windows};

/// The version of this JSON, of the keys in `layout` and of the values in `encoding`.
const VERSION: u64 = 1;

const FIX: &str = "undo that change, or carry the state over with `weir state export` and \
                   `weir state import`, or drop it with `weir state reset`";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Metadata {
    weir_state: u64,
    /// A key counts once for each of its open fixed windows.
    pub keys: u64,
    pub bytes: u64,
    /// The key of `[dedupe]`.
    pub dedupe: Option<Vec<StoredField>>,
    /// The step's own child has the empty name.
    pub children: BTreeMap<String, ChildMetadata>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ChildMetadata {
    pub key: Vec<StoredField>,
    pub windows: Windows,
    /// In the order of the stored values. New fields are added at the end.
    pub state: Vec<StoredField>,
    #[serde(default)]
    pub time: EventTime,
}

/// All times are microseconds since 1970.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct EventTime {
    /// The latest time of each partition, before `lateness` is subtracted.
    pub partitions: BTreeMap<String, i64>,
    /// The latest time of any row.
    pub latest: Option<i64>,
    /// Windows that end by this time are closed, and timers up to it are due. It never goes back.
    pub watermark: Option<i64>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StoredField {
    pub name: String,
    #[serde(rename = "type")]
    pub kind: FieldType,
}

impl StoredField {
    pub fn from_fields(fields: &[Field]) -> Vec<Self> {
        let stored = fields.iter().cloned();
        (stored.map(|Field { name, kind }| Self { name, kind })).collect()
    }

    pub fn to_fields(stored: &[Self]) -> Vec<Field> {
        (stored.iter().map(|it| Field::new(&it.name, it.kind))).collect()
    }
}

impl Default for Metadata {
    fn default() -> Self {
        Self {
            weir_state: VERSION,
            keys: 0,
            bytes: 0,
            dedupe: None,
            children: BTreeMap::new(),
        }
    }
}

impl Metadata {
    /// `None` if nothing has been committed to the shard.
    pub fn load(store: &dyn Store, shard: ShardId) -> Result<Option<Self>, String> {
        let bytes = store.get(shard, METADATA_KEY)?;
        bytes.map(|it| Self::parse(&it)).transpose()
    }

    pub fn parse(bytes: &[u8]) -> Result<Self, String> {
        let json: serde_json::Value = serde_json::from_slice(bytes).map_err(|_| damaged())?;
        match json["weir_state"].as_u64() {
            Some(VERSION) => serde_json::from_value(json).map_err(|_| damaged()),
            Some(other) => Err(format!(
                "the stored state is of version {other}, from a newer Weir; run the step with that"
            )),
            None => Err(damaged()),
        }
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        serde_json::to_vec(self).expect("all its keys are text")
    }

    /// Makes stored metadata describe a step that `wanted` describes, or says why the stored entries
    /// do not fit that step.
    pub fn adapt_to(&mut self, wanted: &Self) -> Result<(), String> {
        let misfit = |cause: String| format!("{cause}; {FIX}");
        match (&self.dedupe, &wanted.dedupe) {
            (Some(old), Some(new)) if old != new => {
                return Err(misfit(changed("the stored key of `[dedupe]`", old, new)));
            }
            (None, new) => self.dedupe.clone_from(new),
            // Without `[dedupe]`, the old keys expire.
            (Some(_), _) => {}
        }
        for (name, old) in &mut self.children {
            let child = match name.as_str() {
                "" => "the child".to_owned(),
                name => format!("child `{name}`"),
            };
            let gone = || {
                misfit(format!(
                    "{child} has stored state, but no longer has `state`"
                ))
            };
            let new = wanted.children.get(name).ok_or_else(gone)?;
            (old.adapt_to(new))
                .map_err(|cause| misfit(format!("{child} does not fit what is stored: {cause}")))?;
        }
        for (name, new) in &wanted.children {
            (self.children.entry(name.clone())).or_insert_with(|| new.clone());
        }
        Ok(())
    }
}

impl ChildMetadata {
    fn adapt_to(&mut self, new: &Self) -> Result<(), String> {
        if self.key != new.key {
            return Err(changed("the key", &self.key, &new.key));
        }
        if self.windows != new.windows {
            return Err(format!(
                "it had {}, and now has {}",
                self.windows, new.windows
            ));
        }
        for StoredField { name, kind } in &self.state {
            match new.state.iter().find(|it| it.name == *name) {
                Some(field) if field.kind == *kind => {}
                Some(field) => {
                    return Err(format!(
                        "the field `{name}` was {kind}, and is now {}",
                        field.kind
                    ));
                }
                None => return Err(format!("the field `{name}` is gone")),
            }
        }
        let added = new.state.iter().filter(|it| !self.state.contains(it));
        self.state.extend(Vec::from_iter(added.cloned()));
        Ok(())
    }
}

fn changed(what: &str, old: &[StoredField], new: &[StoredField]) -> String {
    let [old, new] = [old, new].map(|it| Field::list(&StoredField::to_fields(it)));
    format!("{what} was ({old}), and is now ({new})")
}
