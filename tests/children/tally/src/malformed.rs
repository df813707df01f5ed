//! Ways to break the keyed contract.

use crate::{
    columns,
    exports::weir::keyed::keyed_transformation::{Call, Declaration, Outcome},
};

/// `now` differs from one `init` to the next.
pub fn spoil_declaration(way: &str, now: i64, declaration: &mut Declaration) {
    let Declaration {
        state, defaults, ..
    } = declaration;
    match way {
        "twin-fields" => state.push(state[0].clone()),
        "no-defaults" => defaults.rows = 0,
        "wrong-defaults" => defaults.columns[0] = columns::texts([String::new()].into_iter()),
        "changing-fields" => state[0].name = now.to_string(),
        // The contract allows this one.
        "changing-defaults" => defaults.columns[0] = columns::integers(vec![now]),
        _ => {}
    }
}

pub fn spoil(way: &str, call: &Call, outcome: &mut Outcome) {
    let (output, states) = (&mut outcome.outputs[0], &mut outcome.states);
    let count = states.slots.len();
    match way {
        "no-outputs" => outcome.outputs.clear(),
        "no-columns" => output.records.columns.clear(),
        "many-origins" => output.origins.push(0),
        "far-origin" => output.origins.fill(99),
        "backward-slots" => states.slots.reverse(),
        "twin-slots" => states.slots.fill(0),
        "far-slot" => states.slots[count - 1] = 99,
        "few-states" => states.values.rows -= 1,
        "endless-states" => states.values.rows = u32::MAX,
        "no-state-columns" => states.values.columns.clear(),
        "huge-state" => states.values.columns[0] = columns::integers(vec![0; 1 << 19]),
        "few-timers" => states.timers = columns::integers(Vec::new()),
        "text-timers" => states.timers = columns::texts(vec![String::new(); count].into_iter()),
        "timers" => states.timers = columns::integers(vec![i64::MAX; count]),
        "unchanged" => *states = call.states.clone(),
        "stop" => outcome.stop = Some("enough".to_owned()),
        _ => {}
    }
}
