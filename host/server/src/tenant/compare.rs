//! Finds where two versions of a child differ on one batch.

use std::collections::{BTreeMap, BTreeSet};

use weir_core::{
    Child, Emitted, Outcome, Output, States,
    records::{Field, Value},
};
use weir_runtime::StartedChild;
use weir_sandbox::{CallResult, RecordedBatch, event_json, row_json};

use crate::{
    status::{Difference, ShadowReport},
    text::truncate,
};

const MAX_PLACES: usize = 100;
const MAX_EXAMPLE_BYTES: usize = 1000;
const NO_FIELD: &str = "no such field";

pub(super) fn compare(
    batch: &RecordedBatch,
    (live, shadow): (&StartedChild, &StartedChild),
    result: &CallResult,
    report: &mut ShadowReport,
) {
    report.batches += 1;
    report.rows += batch.input.rows().rows() as u64;
    let mut comparison = Comparison {
        batch,
        live,
        report,
    };
    match (&batch.result, result) {
        (Ok(old), Ok(new)) => {
            let outcomes = [(live, &old.outcome), (shadow, &new.outcome)];
            let refused = comparison.refusals(outcomes.map(|(_, it)| it));
            // A keyed call that refuses an event returns nothing else.
            if live.keyed.is_none() || refused.is_empty() {
                comparison.outcomes(outcomes, &refused);
                comparison.states([(live, &old.states), (shadow, &new.states)]);
            }
        }
        (Err(old), Err(new)) if std::mem::discriminant(old) == std::mem::discriminant(new) => {}
        (old, new) => {
            let describe = |it: &CallResult| {
                it.as_ref()
                    .map_or_else(ToString::to_string, |_| "worked".to_owned())
            };
            comparison.add(
                "the whole batch".to_owned(),
                Subject::Batch,
                [describe(old), describe(new)],
            );
        }
    }
}

struct Comparison<'a> {
    batch: &'a RecordedBatch,
    live: &'a StartedChild,
    report: &'a mut ShadowReport,
}

/// What a difference is about.
#[derive(Clone, Copy)]
enum Subject {
    Batch,
    /// An input row, or an event of a keyed call.
    Origin(u32),
    Slot(u32),
}

impl Subject {
    fn json(self, batch: &RecordedBatch, live: &StartedChild) -> Option<String> {
        let keyed = batch.input.keyed().zip(live.keyed.as_ref());
        match (self, keyed) {
            (Self::Origin(row), None) => {
                Some(row_json(batch.input.rows(), &live.input, row as usize))
            }
            (Self::Origin(event), Some((call, setup))) => {
                Some(event_json(call, event, &live.input, setup))
            }
            (Self::Slot(slot), Some((call, setup))) => {
                Some(row_json(&call.keys, &setup.key, slot as usize))
            }
            (Self::Batch | Self::Slot(_), _) => None,
        }
    }
}

/// One version's records of one output, by their origin.
#[derive(Default)]
struct Side<'a> {
    output: Option<(&'a Output, &'a Emitted)>,
    rows: BTreeMap<Option<u32>, Vec<usize>>,
}

impl<'a> Side<'a> {
    fn new((started, outcome): (&'a StartedChild, &'a Outcome), name: &str) -> Self {
        let output = started
            .child
            .outputs()
            .iter()
            .zip(&outcome.outputs)
            .find(|(it, _)| it.name == name);
        let mut side = Self {
            output,
            ..Self::default()
        };
        if let Some((_, Emitted { records, origins })) = output {
            for row in 0..records.rows() {
                side.rows
                    .entry(origins.as_ref().map(|it| it[row]))
                    .or_default()
                    .push(row);
            }
        }
        side
    }

    fn records(&self, origin: Option<u32>) -> &[usize] {
        self.rows.get(&origin).map_or(&[], Vec::as_slice)
    }

    fn column(&self, field: &str) -> Option<usize> {
        self.output?.0.fields.iter().position(|it| it.name == field)
    }

    fn value(&self, column: Option<usize>, row: usize) -> String {
        let Some(((_, emitted), column)) = self.output.zip(column) else {
            return NO_FIELD.to_owned();
        };
        json(emitted.records.value(column, row))
    }
}

fn json(value: Value<'_>) -> String {
    let mut json = Vec::new();
    value.write_json(&mut json);
    String::from_utf8_lossy(&json).into_owned()
}

fn state_fields(started: &StartedChild) -> &[Field] {
    started.child.keyed().map_or(&[], |it| &it.state().fields)
}

impl Comparison<'_> {
    /// Returns what either version refused. The reasons are not compared, because they contain line
    /// numbers.
    fn refusals(&mut self, both: [&Outcome; 2]) -> BTreeSet<u32> {
        let refusals = both.map(|it| {
            it.refused
                .iter()
                .map(|it| (it.row, it))
                .collect::<BTreeMap<_, _>>()
        });
        let refused: BTreeSet<u32> = refusals.iter().flat_map(BTreeMap::keys).copied().collect();
        // A keyed child stops at its first refusal, so it may never have reached the other's.
        let compared = self.live.keyed.as_ref().map_or(refused.len(), |_| 1);
        for row in refused.iter().take(compared) {
            let [old, new] = refusals.each_ref().map(|it| it.get(row));
            if old.map(|it| it.retry) != new.map(|it| it.retry) {
                let descriptions = [old, new].map(|refusal| match refusal {
                    Some(it) if it.retry => format!("asked for a retry: {}", it.reason),
                    Some(it) => format!("refused it: {}", it.reason),
                    None => "took it".to_owned(),
                });
                self.add("refusals".to_owned(), Subject::Origin(*row), descriptions);
            }
        }
        refused
    }

    fn outcomes(&mut self, both: [(&StartedChild, &Outcome); 2], refused: &BTreeSet<u32>) {
        let stops = both.map(|(_, it)| {
            if it.stop.is_some() {
                "stopped"
            } else {
                "went on"
            }
        });
        if stops[0] != stops[1] {
            self.add(
                "stopping the step".to_owned(),
                Subject::Batch,
                stops.map(str::to_owned),
            );
        }
        let outputs = both.iter().flat_map(|(started, _)| started.child.outputs());
        for name in outputs.map(|it| &it.name).collect::<BTreeSet<_>>() {
            self.output(name, &both.map(|it| Side::new(it, name)), refused);
        }
    }

    fn output(&mut self, name: &str, sides: &[Side; 2], refused: &BTreeSet<u32>) {
        let fields = sides
            .iter()
            .flat_map(|it| it.output)
            .flat_map(|(it, _)| &it.fields);
        let fields: BTreeSet<&str> = fields.map(|it| it.name.as_str()).collect();
        let columns: Vec<_> = (fields.iter())
            .map(|field| sides.each_ref().map(|it| it.column(field)))
            .collect();
        let origins: BTreeSet<_> = sides
            .iter()
            .flat_map(|it| it.rows.keys())
            .copied()
            .collect();
        for origin in origins
            .into_iter()
            .filter(|it| !it.is_some_and(|row| refused.contains(&row)))
        {
            let [old, new] = sides.each_ref().map(|it| it.records(origin));
            let origin = origin.map_or(Subject::Batch, Subject::Origin);
            if old.len() != new.len() {
                let counts = [old, new].map(|it| it.len().to_string());
                self.add(
                    format!("output `{name}`, the number of records"),
                    origin,
                    counts,
                );
                continue;
            }
            for (old, new) in old.iter().zip(new) {
                for (field, [in_old, in_new]) in fields.iter().zip(&columns) {
                    let values = [sides[0].value(*in_old, *old), sides[1].value(*in_new, *new)];
                    if values[0] != values[1] {
                        self.add(format!("output `{name}`, field `{field}`"), origin, values);
                    }
                }
            }
        }
    }

    fn states(&mut self, both: [(&StartedChild, &States); 2]) {
        let fields = both.map(|(started, _)| state_fields(started));
        let states = both.map(|(_, it)| it);
        // The shadow has every field of the live version.
        let in_old = |field: &Field| fields[0].iter().position(|it| it == field);
        let old_columns: Vec<_> = fields[1].iter().map(in_old).collect();
        let slots: BTreeSet<u32> = states.iter().flat_map(|it| &it.slots).copied().collect();
        for slot in slots {
            let subject = Subject::Slot(slot);
            let rows = states.map(|it| it.slots.binary_search(&slot).ok());
            let [Some(old), Some(new)] = rows else {
                let descriptions = rows.map(|it| it.map_or("has none", |_| "has one").to_owned());
                self.add("whether there is state".to_owned(), subject, descriptions);
                continue;
            };
            for (column, (field, in_old)) in fields[1].iter().zip(&old_columns).enumerate() {
                let values = [
                    in_old.map_or(NO_FIELD.to_owned(), |at| {
                        json(states[0].values.value(at, old))
                    }),
                    json(states[1].values.value(column, new)),
                ];
                if values[0] != values[1] {
                    self.add(format!("state, field `{}`", field.name), subject, values);
                }
            }
            let timers = [states[0].timers[old], states[1].timers[new]];
            if timers[0] != timers[1] {
                let times = timers.map(|it| json(it.map_or(Value::Null, Value::Timestamp)));
                self.add("the timer".to_owned(), subject, times);
            }
        }
    }

    fn add(&mut self, place: String, subject: Subject, [live, shadow]: [String; 2]) {
        let (child, all) = (&self.live.name, &mut self.report.differences);
        let has_room = all.len() < MAX_PLACES;
        match all
            .iter_mut()
            .find(|it| it.child == *child && it.place == place)
        {
            Some(known) => known.count += 1,
            None if has_room => {
                let input = subject.json(self.batch, self.live);
                all.push(Difference {
                    child: child.clone(),
                    place,
                    count: 1,
                    input: input.map(|it| truncate(&it, MAX_EXAMPLE_BYTES)),
                    live: truncate(&live, MAX_EXAMPLE_BYTES),
                    shadow: truncate(&shadow, MAX_EXAMPLE_BYTES),
                });
            }
            None => {}
        }
    }
}
