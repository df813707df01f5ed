//! Runs a keyed child's case through the host's own windows and timers, on state in memory.

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde::Deserialize;
use weir_core::{
    Child, KeyedSetup,
    records::{Field, FieldType, Records, Value, timestamp},
};
use weir_manifest::{self as manifest, Key};
use weir_sandbox::WasmChild;
use weir_state::{
    Operator, StateEntry,
    offline::{OfflineState, TimeMove},
};

use super::{
    entries::{Entry, EntryFields},
    rows::{self, Row},
};
use crate::runner::{RunResult, RunSetup};

/// The keys of a case that give a keyed child something.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct KeyedGiven {
    pub keyed: Option<manifest::State>,
    state: Vec<Entry>,
    time: Option<String>,
}

/// A case's rows, split into what the child and the host read.
pub(crate) struct KeyedInput<'a> {
    config: &'a manifest::State,
    key_fields: Vec<Field>,
    state: &'a [Entry],
    rows: Records,
    keys: Records,
    times: Vec<Option<i64>>,
    then: TimeMove,
}

/// A keyed child's state after its case.
pub(crate) struct FinalState {
    pub fields: EntryFields,
    /// `None` if the child failed.
    pub entries: Option<Vec<StateEntry>>,
}

impl KeyedGiven {
    pub fn is_empty(&self) -> bool {
        self.keyed.is_none() && self.state.is_empty() && self.time.is_none()
    }

    pub fn input<'a>(
        &'a self,
        rows: &[Row],
        config: &'a manifest::State,
        (setup, keyed): (&RunSetup, &KeyedSetup),
    ) -> Result<KeyedInput<'a>> {
        (config.validate(&Key::default())).context("its `keyed` is not valid")?;
        // The rows also have the key and the time, whether or not the child reads those.
        let mut fields = setup.fields.clone();
        let mut column_of = |field: Field| {
            let known = fields.iter().position(|it| it.name == field.name);
            known.unwrap_or_else(|| {
                fields.push(field);
                fields.len() - 1
            })
        };
        let key_columns: Vec<usize> = keyed.key.iter().cloned().map(&mut column_of).collect();
        let time_column =
            (config.time.as_ref()).map(|it| column_of(Field::new(it, FieldType::Timestamp)));
        if let Some(Field { name, kind }) = time_column.map(|at| &fields[at]) {
            ensure!(
                *kind == FieldType::Timestamp,
                "the event time `{name}` is {kind}; make it a timestamp"
            );
        }
        let all = rows::read(rows, &fields).context("cannot use its `input`")?;
        let select = |columns: &[usize]| {
            let columns = columns.iter().map(|&at| all.columns()[at].clone());
            Records::new(all.rows(), columns.collect())
        };
        let time = |row| match time_column.map(|at| all.value(at, row)) {
            None => Some(setup.recording.start_time().as_microsecond()),
            Some(Value::Timestamp(time)) => Some(time),
            Some(_) => None,
        };
        Ok(KeyedInput {
            config,
            key_fields: keyed.key.clone(),
            state: &self.state,
            rows: select(&Vec::from_iter(0..setup.fields.len())),
            keys: select(&key_columns),
            times: (0..all.rows()).map(time).collect(),
            then: self.time_move()?,
        })
    }

    fn time_move(&self) -> Result<TimeMove> {
        Ok(match self.time.as_deref() {
            None => TimeMove::None,
            Some("end") => TimeMove::EndOfSource,
            Some(text) => match timestamp::parse(text) {
                Some(time) => TimeMove::To(time),
                None => {
                    bail!(r#"its `time` must be "end", or a time such as "2025-01-31T12:00:00Z""#)
                }
            },
        })
    }
}

impl KeyedInput<'_> {
    /// `input` has the child's input fields.
    pub async fn run(&self, child: &WasmChild, input: &[Field]) -> Result<(RunResult, FinalState)> {
        let fields = EntryFields {
            key: self.key_fields.clone(),
            state: child
                .keyed()
                .context("the child keeps no state")?
                .state()
                .clone(),
        };
        let operator = Operator::new("", self.config, fields.key.clone(), fields.state.clone());
        let mut offline = OfflineState::new(child, operator, input).map_err(anyhow::Error::msg)?;
        for (index, entry) in self.state.iter().enumerate() {
            let inserted = fields.read(entry).and_then(|mut entry| {
                entry.touched = entry.touched.or(self.start_time());
                offline.insert(&entry).map_err(|cause| anyhow!(cause))
            });
            inserted.with_context(|| format!("cannot use entry {index} of its `state`"))?;
        }
        let (result, entries) =
            match (offline.run(&self.rows, &self.keys, &self.times, self.then)).await {
                Ok(outcome) => {
                    let result = RunResult {
                        outcome,
                        ..RunResult::default()
                    };
                    (result, Some(offline.entries().map_err(anyhow::Error::msg)?))
                }
                Err(failure) => (RunResult::failed(failure.to_string()), None),
            };
        Ok((result, FinalState { fields, entries }))
    }

    /// The given state is as of this time, so that a `ttl` does not end it before the first row.
    fn start_time(&self) -> Option<i64> {
        let moved_to = match self.then {
            TimeMove::To(time) => Some(time),
            TimeMove::None | TimeMove::EndOfSource => None,
        };
        self.times.iter().find_map(|it| *it).or(moved_to)
    }
}
