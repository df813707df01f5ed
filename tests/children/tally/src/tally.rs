//! Runs the events of a call as the contract asks.

use std::collections::BTreeMap;

use crate::{
    EXTRA_DEFAULT, Parameters, columns,
    exports::weir::keyed::keyed_transformation::{Call, Emitted, Outcome, States},
    weir::child::records::Batch,
};

const ROW: u8 = 0;
const TIMER: u8 = 1;
const MERGE: u8 = 2;

#[derive(Default)]
struct Tally {
    count: i64,
    extra: i64,
    timer: Option<i64>,
}

struct Total {
    event: u32,
    at: i64,
    count: i64,
}

pub fn run(call: &Call, parameters: &Parameters) -> Outcome {
    let (events, mut tallies, mut totals) = (&call.events, read(&call.states), Vec::new());
    for (event, (&kind, &slot)) in events.kinds.iter().zip(&events.slots).enumerate() {
        let time = events.times[event];
        let mut emit = |at, tally: Tally| {
            let (event, count) = (event as u32, tally.count + tally.extra);
            totals.push(Total { event, at, count });
        };
        match kind {
            ROW => {
                let tally = tallies.entry(slot).or_insert_with(|| Tally {
                    extra: parameters.extra.as_ref().map_or(0, |_| EXTRA_DEFAULT),
                    ..Tally::default()
                });
                tally.count += 1 + parameters.bonus;
                tally.timer = parameters.timer.map(|seconds| time + seconds * 1_000_000);
            }
            TIMER => {
                let timer = tallies.get(&slot).and_then(|it| it.timer);
                if let Some(at) = timer.filter(|at| *at <= time) {
                    emit(at, tallies.remove(&slot).unwrap());
                }
            }
            MERGE => {
                let later = tallies.remove(&events.operands[event]).unwrap_or_default();
                tallies.entry(slot).or_default().count += later.count;
            }
            _ => {
                if let Some(tally) = tallies.remove(&slot) {
                    emit(events.ends[event], tally);
                }
            }
        }
    }
    Outcome {
        outputs: vec![emitted(&totals, call)],
        states: write(&tallies, parameters.extra.is_some()),
        stop: None,
    }
}

fn read(states: &States) -> BTreeMap<u32, Tally> {
    let value = |column: usize, row| columns::integer(states.values.columns.get(column)?, row);
    let tally = |row| Tally {
        count: value(0, row).unwrap(),
        extra: value(1, row).unwrap_or(0),
        timer: columns::integer(&states.timers, row),
    };
    let slots = states.slots.iter().enumerate();
    slots.map(|(row, slot)| (*slot, tally(row))).collect()
}

fn write(tallies: &BTreeMap<u32, Tally>, has_extra: bool) -> States {
    let column = |of: fn(&Tally) -> i64| columns::integers(tallies.values().map(of).collect());
    let mut columns = vec![column(|it| it.count)];
    columns.extend(has_extra.then(|| column(|it| it.extra)));
    let timers: Vec<_> = tallies.values().map(|it| it.timer).collect();
    States {
        slots: tallies.keys().copied().collect(),
        values: Batch {
            rows: tallies.len() as u32,
            columns,
        },
        timers: columns::optional_integers(&timers),
    }
}

fn emitted(totals: &[Total], call: &Call) -> Emitted {
    let key = |it: &Total| columns::key(&call.keys, call.events.slots[it.event as usize]);
    Emitted {
        records: Batch {
            rows: totals.len() as u32,
            columns: vec![
                columns::texts(totals.iter().map(key)),
                columns::integers(totals.iter().map(|it| it.at).collect()),
                columns::integers(totals.iter().map(|it| it.count).collect()),
            ],
        },
        origins: totals.iter().map(|it| it.event).collect(),
    }
}
