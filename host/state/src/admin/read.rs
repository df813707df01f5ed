//! `weir state get`, `list` and `export`.

use std::{collections::BTreeSet, iter, sync::Arc};

use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};
use weir_core::{
    ShardId,
    records::{FieldType, literal::Time},
};
use weir_manifest::suggest;

use super::{
    AdminError, CommittedState,
    line::{Line, Row, VERSION, read_key, write_key, write_state},
    scan::entries,
};
use crate::{
    dedupe::Deduplicator,
    key::{decode_keys, encode_key},
    layout::{Table, TableKind},
    metadata::{ChildMetadata, EventTime, Metadata, StoredField},
    store::{Entry, Store},
    windows::Windows,
};

/// Each has its line break. Reading them blocks the thread.
pub type Lines = Box<dyn Iterator<Item = Result<String, String>> + Send>;

type Entries = Box<dyn Iterator<Item = Result<Entry, String>> + Send>;

#[derive(Clone, Serialize, Deserialize)]
pub enum StateQuery {
    Entries {
        /// A JSON object with the key's fields, or the value of its only field.
        key: Option<String>,
        /// The name of a further child.
        child: Option<String>,
        count: Option<usize>,
    },
    Export,
}

/// One shard's entries of one child, or of `[dedupe]`.
struct Part {
    shard: ShardId,
    /// Whether its lines name the shard.
    is_sharded: bool,
    owner: Owner,
}

enum Owner {
    Child(String, ChildMetadata),
    Dedupe(Vec<StoredField>),
}

impl CommittedState {
    pub fn read(self, query: &StateQuery) -> Result<Lines, AdminError> {
        let mut parts = self.parts()?;
        let StateQuery::Entries { key, child, count } = query else {
            return Ok(export(self.store, parts));
        };
        if let Some(child) = child.as_ref().filter(|_| !parts.is_empty()) {
            keep_child(&mut parts, child)?;
        }
        let (mut chosen, mut refusal) = (Vec::new(), None);
        for part in parts {
            match key.as_ref().map(|it| parse_key(part.key(), it)).transpose() {
                Ok(key) => chosen.push((part, key)),
                Err(cause) => refusal = refusal.or(Some(cause)),
            }
        }
        if let Some(cause) = refusal.filter(|_| chosen.is_empty()) {
            return Err(AdminError::Invalid(cause));
        }
        let lines = (chosen.into_iter()).flat_map(move |(it, key)| it.lines(&self.store, key));
        Ok(Box::new(lines.take(count.unwrap_or(usize::MAX))))
    }

    fn parts(&self) -> Result<Vec<Part>, String> {
        let (mut parts, is_sharded) = (Vec::new(), self.shards.len() > 1);
        for &shard in &self.shards {
            let metadata = Metadata::load(&*self.store, shard)?.unwrap_or_default();
            let children = metadata.children.into_iter();
            let owners = children.map(|(name, it)| Owner::Child(name, it));
            let owners = owners.chain(metadata.dedupe.map(Owner::Dedupe));
            parts.extend(owners.map(|owner| Part {
                shard,
                is_sharded,
                owner,
            }));
        }
        Ok(parts)
    }
}

fn export(store: Arc<dyn Store>, parts: Vec<Part>) -> Lines {
    let first = Line {
        weir_state_export: Some(VERSION),
        ..Line::default()
    };
    let last = Line {
        end_of_export: Some(true),
        ..Line::default()
    };
    let times = parts.iter().filter_map(Part::time_line);
    let head = Vec::from_iter(iter::once(first).chain(times).map(|it| Ok(it.to_text())));
    let entries = parts.into_iter().flat_map(move |it| it.lines(&store, None));
    Box::new(head.into_iter().chain(entries).chain([Ok(last.to_text())]))
}

fn keep_child(parts: &mut Vec<Part>, child: &str) -> Result<(), AdminError> {
    let names = parts.iter().map(Part::child).filter(|it| !it.is_empty());
    let fix = suggest(child, BTreeSet::from_iter(names));
    parts.retain(|it| matches!(&it.owner, Owner::Child(name, _) if name == child));
    match parts.is_empty() {
        true => Err(AdminError::Invalid(format!(
            "no further child `{child}` has state; {fix}"
        ))),
        false => Ok(()),
    }
}

/// The stored form of a key that a user has typed.
fn parse_key(fields: &[StoredField], text: &str) -> Result<Vec<u8>, String> {
    let row = match (serde_json::from_str::<Row>(text), fields) {
        (Ok(row), [only]) if row.contains_key(&only.name) => row,
        (_, [only]) => {
            let is_text = matches!(
                only.kind,
                FieldType::String | FieldType::Binary | FieldType::Json
            );
            let literal = RawValue::from_string(text.to_owned()).ok();
            let value = (literal.filter(|_| !is_text)).map_or_else(|| to_raw_value(text), Ok);
            Row::from([(only.name.clone(), value.map_err(|it| it.to_string())?)])
        }
        (Ok(row), _) => row,
        (Err(_), _) => {
            let members = Vec::from_iter(fields.iter().map(|it| format!("{:?}: ...", it.name)));
            return Err(format!("write the key as {{{}}}", members.join(", ")));
        }
    };
    let (row, mut key) = (read_key(fields, &row)?, Vec::new());
    encode_key(&StoredField::to_fields(fields), &row, 0, &mut key).map(|()| key)
}

impl Part {
    fn key(&self) -> &[StoredField] {
        match &self.owner {
            Owner::Child(_, metadata) => &metadata.key,
            Owner::Dedupe(key) => key,
        }
    }

    fn child(&self) -> &str {
        match &self.owner {
            Owner::Child(name, _) => name,
            Owner::Dedupe(_) => "",
        }
    }

    fn table(&self) -> Table {
        match &self.owner {
            Owner::Child(name, metadata) => metadata.windows.table(name),
            Owner::Dedupe(_) => Table::new(TableKind::Seen, ""),
        }
    }

    fn blank_line(&self) -> Line {
        Line {
            shard: self.is_sharded.then_some(self.shard),
            child: self.child().to_owned(),
            ..Line::default()
        }
    }

    fn time_line(&self) -> Option<Line> {
        let Owner::Child(_, ChildMetadata { time, .. }) = &self.owner else {
            return None;
        };
        (*time != EventTime::default()).then(|| Line {
            time: Some(time.clone().into()),
            ..self.blank_line()
        })
    }

    /// Those of one key, or of all.
    fn lines(self, store: &Arc<dyn Store>, key: Option<Vec<u8>>) -> Lines {
        let (store, shard, table) = (store.clone(), self.shard, self.table());
        let entries: Entries = match (key, &self.owner) {
            (None, _) => Box::new(entries(store, shard, table.start().into(), table.end())),
            (Some(key), Owner::Child(_, it)) if matches!(it.windows, Windows::Fixed { .. }) => {
                windows_of_key(store, shard, table, key)
            }
            (Some(key), _) => {
                let key = table.key(&key);
                let value = store.get(shard, &key).transpose();
                Box::new(value.map(|it| it.map(|value| (key, value))).into_iter())
            }
        };
        Box::new(entries.flat_map(
            move |entry| match entry.and_then(|it| self.entry_lines(&it)) {
                Ok(lines) => Vec::from_iter(lines.iter().map(|it| Ok(it.to_text()))),
                Err(error) => vec![Err(error)],
            },
        ))
    }

    fn entry_lines(&self, (key, value): &Entry) -> Result<Vec<Line>, String> {
        let Owner::Child(name, metadata) = &self.owner else {
            let fields = StoredField::to_fields(self.key());
            let key = decode_keys(&fields, iter::once(self.table().rest(key)))?;
            return Ok(vec![Line {
                dedupe: Some(write_key(self.key(), &key)?),
                seen: Some(Time(Deduplicator::seen_at(value)?)),
                ..self.blank_line()
            }]);
        };
        let lines = metadata
            .read_entry(name, key, value)?
            .into_iter()
            .map(|it| {
                let state = it.state.map(|state| write_state(&metadata.state, &state));
                Ok(Line {
                    key: Some(write_key(&metadata.key, &it.key)?),
                    start: it.window.map(|(start, _)| Time(start)),
                    end: it.window.map(|(_, end)| Time(end)),
                    state: state.transpose()?,
                    timer: it.timer.map(Time),
                    touched: it.touched.map(Time),
                    closed_until: it.closed_until.map(Time),
                    ..self.blank_line()
                })
            });
        lines.collect()
    }
}

/// Fixed windows are ordered by their end, so this looks for the key under each end that there is.
fn windows_of_key(store: Arc<dyn Store>, shard: ShardId, table: Table, key: Vec<u8>) -> Entries {
    let mut from = Some(i64::MIN);
    let mut next = move || -> Result<Option<Entry>, String> {
        while let Some(time) = from.take()
            && let Some((first, _)) =
                (store.scan(shard, &table.timed_key(time, &[]), &table.end(), 1)?).pop()
        {
            let end = table.split(&first).0.max(time);
            let key = table.timed_key(end, &key);
            let value = store.get(shard, &key)?;
            from = end.checked_add(1);
            if let Some(value) = value {
                return Ok(Some((key, value)));
            }
        }
        Ok(None)
    };
    Box::new(iter::from_fn(move || next().transpose()))
}
