//! Builds one copy of a table from the messages of one reader, and then applies its changes.
//!
//! A bad row never becomes a null. A table that is read whole is refused because of it. In a log of
//! changes a later row may correct it, so it is kept under its key, and fails the messages that
//! look it up.

use std::{collections::BTreeMap, ops::Range, sync::Arc};

use weir_core::{
    Messages,
    records::{Column, Field, Value},
};
use weir_formats::FieldDecoder;
use weir_manifest::Size;
use weir_state::ByteMap;

use super::{
    codec::{Reader, write_bytes, write_key, write_value},
    displaced::DisplacedRows,
    join::{KeyColumn, key_columns},
    table::{self, Row, Rows},
};
use crate::failure::{Failure, Failures};

/// How a table's messages become rows.
pub(super) struct TableLayout {
    /// Its first columns are `fields`.
    pub decoder: FieldDecoder,
    pub fields: Vec<Field>,
    pub key: Vec<KeyColumn>,
    pub position_unit: &'static str,
    pub max_size: Size,
    /// See [`weir_core::TableInfo::is_log`].
    pub is_log: bool,
    pub compaction: Option<CompactionColumns>,
}

/// The source's columns for a [`weir_core::Compaction`].
#[derive(Clone, Copy)]
pub(super) struct CompactionColumns {
    pub key: usize,
    pub body: usize,
    /// The lookup's key is the message's, so a tombstone itself says which row it deletes.
    pub is_lookup_key: bool,
}

/// Why a copy cannot be used.
#[derive(Debug)]
pub(super) enum Refusal {
    BadRow(String),
    TooLarge(String),
}

pub(super) struct Loader {
    layout: Arc<TableLayout>,
    pub rows: Rows,
    /// For each message key of a topic, the keys of the rows that it gave, if those are others.
    owned: ByteMap,
    /// For each message key of a topic, the defect of a message whose lookup key is unreadable.
    keyless: ByteMap,
    displaced: DisplacedRows,
    /// The memory of all of those.
    pub size: usize,
    /// The bytes of the longest row that the copy has had.
    pub longest_row: usize,
    /// Whether each field has had a value.
    has_value: Vec<bool>,
    key: Vec<u8>,
    row: Vec<u8>,
    owned_keys: Vec<u8>,
}

/// A decoded batch of a table's messages.
struct Batch<'a> {
    messages: &'a Messages,
    values: &'a [Column],
    keys: Vec<Column>,
    failures: BTreeMap<usize, Failure>,
}

impl Loader {
    pub fn new(layout: Arc<TableLayout>) -> Self {
        Self {
            has_value: vec![false; layout.fields.len()],
            layout,
            rows: Rows::default(),
            owned: ByteMap::default(),
            keyless: ByteMap::default(),
            displaced: DisplacedRows::default(),
            size: 0,
            longest_row: 0,
            key: Vec::new(),
            row: Vec::new(),
            owned_keys: Vec::new(),
        }
    }

    /// Returns the defects of a log's bad messages.
    pub fn apply(&mut self, messages: &Messages) -> Result<Vec<String>, Refusal> {
        let (layout, rows) = (self.layout.clone(), self.rows.clone());
        let (decoded, mut undecodable) = layout.decoder.decode(&messages.records);
        let keys = key_columns(&layout.key, &decoded, &mut undecodable);
        let mut failures = Failures::default();
        let invalid = messages.defects.iter().cloned().chain(undecodable);
        failures.add(invalid.map(Failure::once));
        let batch = Batch {
            messages,
            values: &decoded.records.columns()[..layout.fields.len()],
            keys,
            failures: failures.0,
        };
        for (has_value, column) in self.has_value.iter_mut().zip(batch.values) {
            *has_value |= column.array().null_count() < column.rows();
        }

        let (mut map, mut defects, mut start) = (table::write(&rows), Vec::new(), 0);
        for message in 0..messages.count() {
            let end = match &decoded.message_of_row {
                Some(owners) => owners.partition_point(|&it| it as usize <= message),
                None => message + 1,
            };
            defects.extend(self.apply_message(&mut map, &batch, message, start..end)?);
            self.check_size(&map, 0)?;
            start = end;
        }
        Ok(defects)
    }

    /// The defect of a row that no message can look up, because its key is unreadable.
    pub fn keyless_defect(&self) -> Option<String> {
        let (_, defect) = self.keyless.iter().next()?;
        Some(String::from_utf8_lossy(defect).into_owned())
    }

    /// The fields that are null in every row so far.
    pub fn empty_fields(&self) -> impl Iterator<Item = &Field> {
        let fields = self.layout.fields.iter().zip(&self.has_value);
        fields.filter(|it| !it.1).map(|it| it.0)
    }

    /// Applies the message whose decoded records are `records`, and returns its defect.
    fn apply_message(
        &mut self,
        map: &mut ByteMap,
        batch: &Batch<'_>,
        message: usize,
        records: Range<usize>,
    ) -> Result<Option<String>, Refusal> {
        let compaction = self.layout.compaction;
        let source_value = |column| batch.messages.records.value(column, message);
        let identity = compaction.map(|it| source_value(it.key).to_bytes());
        let identity = identity.as_deref().unwrap_or_default();
        let is_indirect = compaction.is_some_and(|it| !it.is_lookup_key);
        if let Some(compaction) = compaction {
            if source_value(compaction.key) == Value::Null {
                let cause = "it has no key, which every record of a compacted topic needs";
                let defect = self.defect(batch, message, cause);
                self.keyless.insert(identity, defect.as_bytes());
                return Ok(Some(defect));
            }
            self.keyless.remove(identity);
            if source_value(compaction.body) == Value::Null {
                if is_indirect {
                    self.replace_owned(map, identity, None);
                } else if write_key(&batch.keys, records.start, &mut self.key).is_ok() {
                    map.remove(&self.key);
                }
                return Ok(None);
            }
        }

        let failure = batch.failures.get(&message).map(|it| it.reason.clone());
        let missing = records.clone().find_map(|row| {
            let at = batch.keys.iter().position(|it| it.array().is_null(row))?;
            Some(format!(
                "its key `{}` is missing",
                self.layout.key[at].field.name
            ))
        });
        let is_keyless = missing.is_some() || (failure.is_some() && records.is_empty());
        let defect = failure.or(missing);
        let defect = defect.map(|cause| self.defect(batch, message, &cause));
        match &defect {
            Some(defect) if !self.layout.is_log => return Err(Refusal::BadRow(defect.clone())),
            Some(defect) if is_keyless => {
                self.keyless.insert(identity, defect.as_bytes());
                self.replace_owned(map, identity, Some(defect));
                return Ok(Some(defect.clone()));
            }
            _ => {}
        }

        let owner = if is_indirect { identity } else { &[] };
        if is_indirect {
            self.replace_owned(map, identity, None);
        }
        self.owned_keys.clear();
        for record in records {
            write_key(&batch.keys, record, &mut self.key).expect("no key is missing");
            Row::begin(owner, defect.as_deref(), &mut self.row);
            for column in batch.values {
                write_value(column.value(record), &mut self.row);
            }
            if !self.layout.is_log && map.get(&self.key).is_some_and(|it| it != self.row) {
                let cause = "an earlier row has the same key and other values; remove one of \
                             them, or add what tells them apart to `on`";
                return Err(Refusal::BadRow(self.defect(batch, message, cause)));
            }
            // Checked for each row, since one message may hold the whole table.
            self.check_size(map, self.key.len() + self.row.len())?;
            if is_indirect
                && let Some(other) = map.get(&self.key)
                && Row::parse(other).owner != owner
            {
                self.displaced.push(&self.key, other);
            }
            map.insert(&self.key, &self.row);
            self.longest_row = self.longest_row.max(self.row.len());
            if is_indirect {
                write_bytes(&self.key, &mut self.owned_keys);
            }
        }
        if is_indirect {
            self.owned.insert(identity, &self.owned_keys);
        }
        Ok(defect)
    }

    /// Removes the rows that the previous message with this key gave, or marks them as bad.
    fn replace_owned(&mut self, map: &mut ByteMap, owner: &[u8], defect: Option<&str>) {
        Row::begin(owner, defect, &mut self.row);
        let mut keys = Reader(self.owned.get(owner).unwrap_or_default());
        while !keys.0.is_empty() {
            let key = keys.bytes();
            // A message with another key may have given the same row since.
            if map.get(key).is_some_and(|it| Row::parse(it).owner == owner) {
                let bad_row = defect.map(|_| self.row.clone());
                match bad_row.or_else(|| self.displaced.pop(key)) {
                    Some(row) => drop(map.insert(key, &row)),
                    None => map.remove(key),
                }
            } else if self.displaced.remove(key, owner).is_some() && defect.is_some() {
                self.displaced.push(key, &self.row);
            }
        }
        if defect.is_none() {
            self.owned.remove(owner);
        }
    }

    fn defect(&self, batch: &Batch<'_>, message: usize, cause: &str) -> String {
        let (unit, position) = (
            self.layout.position_unit,
            &batch.messages.positions[message],
        );
        format!("{unit} {position}: {cause}")
    }

    /// Refuses a table that has no room for `more` bytes.
    fn check_size(&mut self, map: &ByteMap, more: usize) -> Result<(), Refusal> {
        self.size = map.size() + self.owned.size() + self.keyless.size() + self.displaced.size;
        let max_size = self.layout.max_size;
        match self.size + more <= max_size.0 {
            true => Ok(()),
            false => Err(Refusal::TooLarge(format!(
                "it needs more than its `max_size` ({max_size}) after {} rows; raise that, or \
                 take fewer rows or fields",
                map.count()
            ))),
        }
    }
}
