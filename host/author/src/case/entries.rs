//! Converts between a keyed child's state and the entries of a test case.

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use serde_json::json;
use weir_core::{
    StateDeclaration,
    records::{Field, Records, literal::Time},
};
use weir_state::StateEntry;

use super::rows::{self, Row};
use crate::json::{object, object_with_nulls};

/// The state of one key, or of one window of a key, as a case writes it.
#[derive(Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Entry {
    #[serde(default)]
    key: Row,
    start: Option<Time>,
    end: Option<Time>,
    #[serde(default)]
    state: Row,
    timer: Option<Time>,
    /// When the key's last row came, which matters only for `ttl`. It is never compared.
    touched: Option<Time>,
}

/// The fields of a child's entries.
pub(crate) struct EntryFields {
    pub key: Vec<Field>,
    pub state: StateDeclaration,
}

impl EntryFields {
    /// A state field that the entry leaves out has its default.
    pub fn read(&self, entry: &Entry) -> Result<StateEntry> {
        let StateDeclaration {
            fields, defaults, ..
        } = &self.state;
        let key = rows::read_one(&entry.key, &self.key, "its `key`")?;
        let given = rows::read_one(&entry.state, fields, "its `state`")?;
        let columns = fields.iter().enumerate().map(|(at, field)| {
            let is_given = entry.state.contains_key(&field.name);
            if is_given { &given } else { defaults }.columns()[at].clone()
        });
        let window = match (entry.start, entry.end) {
            (None, None) => None,
            (start, end) => Some(
                start
                    .zip(end)
                    .context("it has only one of `start` and `end`")?,
            ),
        };
        Ok(StateEntry {
            key,
            window: window.map(|(start, end)| (start.0, end.0)),
            state: Some(Records::new(1, columns.collect())),
            timer: entry.timer.map(|it| it.0),
            touched: entry.touched.map(|it| it.0),
            closed_until: None,
        })
    }

    /// Writes each entry on one line, and sorts the lines, so that equal states have equal text.
    pub fn write(&self, entries: &[StateEntry]) -> Vec<String> {
        sorted(entries.iter().map(|it| self.write_one(it)))
    }

    /// Like [`Self::write`]. An entry that does not fit stays as written, so that it cannot match.
    pub fn write_expected(fields: Option<&Self>, entries: &[Entry]) -> Vec<String> {
        sorted(entries.iter().map(|entry| {
            let canonical = fields.and_then(|it| Some(it.write_one(&it.read(entry).ok()?)));
            canonical.unwrap_or_else(|| serde_json::to_string(entry).unwrap_or_default())
        }))
    }

    fn write_one(&self, entry: &StateEntry) -> String {
        let time = |it: Option<i64>| json!(it.map(Time)).to_string();
        let key = rows::write(&entry.key, &self.key).concat();
        let state = entry.state.as_ref().unwrap_or(&self.state.defaults);
        let members = [
            ("key", key),
            ("start", time(entry.window.map(|it| it.0))),
            ("end", time(entry.window.map(|it| it.1))),
            ("state", self.write_state(state)),
            ("timer", time(entry.timer)),
        ];
        object(members.into_iter())
    }

    /// Leaves out a null only where that is the default, which is what the omission means.
    fn write_state(&self, state: &Records) -> String {
        let [values, defaults] = [state, &self.state.defaults].map(|it| rows::values(it, 0));
        let members = self.state.fields.iter().zip(values).zip(defaults);
        let members = members.filter(|((_, value), default)| value != "null" || default != "null");
        object_with_nulls(members.map(|((field, value), _)| (field.name.as_str(), value)))
    }
}

fn sorted(lines: impl Iterator<Item = String>) -> Vec<String> {
    let mut lines: Vec<String> = lines.collect();
    lines.sort();
    lines
}
