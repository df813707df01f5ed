//! Validates what a keyed child returns: all that [`weir_core::KeyedChild::run`] promises.

use anyhow::{Context, Result, bail, ensure};
use arrow_array::{cast::AsArray, types::Int64Type};
use weir_core::{
    Emitted, EventKind, KeyedCall, Outcome, Output, Refusal, StateDeclaration, States,
    records::FieldType,
};
use weir_manifest::Size;

use super::{
    bindings::keyed,
    declared::Declaration,
    outcome::{check_count, check_output_count, check_size, column, records},
    text::printable,
};
use crate::call_data::CallOutcome;

/// What the events of a call allow a slot to hold afterwards.
#[derive(Clone, Copy)]
enum Allowed {
    Nothing,
    State,
    /// A state with no timer up to this time. The host would fire such a timer again without end.
    StateDueAfter(i64),
}

pub(super) fn refusal(refusal: keyed::Refusal, call: &KeyedCall) -> Result<CallOutcome> {
    let (event, events) = (refusal.event, call.events.len());
    ensure!(
        (event as usize) < events,
        "it refuses event {event} of a call with {events}"
    );
    let refused = vec![Refusal {
        row: event,
        retry: refusal.retry,
        reason: printable(&refusal.reason),
    }];
    Ok(CallOutcome::from(Outcome {
        refused,
        ..Outcome::default()
    }))
}

pub(super) fn outcome(
    outcome: keyed::Outcome,
    declared: &Declaration,
    call: &KeyedCall,
    has_windows: bool,
    max_result: Size,
) -> Result<CallOutcome> {
    let state = declared.state.as_ref().context("it declared no state")?;
    check_output_count(outcome.outputs.len(), &declared.outputs)?;
    let of_outputs = outcome.outputs.iter().zip(&declared.outputs);
    let of_outputs = of_outputs.map(|(it, output)| (it.records.rows, output.fields.len()));
    // A state's timer counts as one more field.
    let of_states = (outcome.states.values.rows, state.fields.len() + 1);
    check_size(of_outputs.chain([of_states]), max_result)?;

    let outputs = outcome.outputs.into_iter().zip(&declared.outputs);
    let outputs = outputs.map(|(it, output)| {
        emitted(it, output, call.events.len()).with_context(|| format!("output `{}`", output.name))
    });
    Ok(CallOutcome {
        outcome: Outcome {
            outputs: outputs.collect::<Result<_>>()?,
            refused: Vec::new(),
            stop: outcome.stop.as_deref().map(printable),
        },
        states: states(outcome.states, state, call, has_windows).context("the state")?,
    })
}

fn emitted(emitted: keyed::Emitted, output: &Output, events: usize) -> Result<Emitted> {
    let origins = emitted.origins;
    check_count(origins.len(), emitted.records.rows as usize, "origins")?;
    if let Some(event) = origins.iter().find(|it| **it as usize >= events) {
        bail!("an origin is event {event} of a call with {events}");
    }
    Ok(Emitted {
        records: records(emitted.records, &output.fields)?,
        origins: Some(origins),
    })
}

fn states(
    states: keyed::States,
    declared: &StateDeclaration,
    call: &KeyedCall,
    has_windows: bool,
) -> Result<States> {
    let slots = states.slots;
    ensure!(slots.is_sorted_by(|a, b| a < b), "its slots do not ascend");
    check_count(states.values.rows as usize, slots.len(), "rows")?;
    let values = records(states.values, &declared.fields)?;
    let timers = column(states.timers, FieldType::Timestamp, slots.len()).context("its timers")?;
    let timers: Vec<_> = timers.array().as_primitive::<Int64Type>().iter().collect();

    let allowed = allowed(call);
    for (&slot, &timer) in slots.iter().zip(&timers) {
        match (allowed.get(slot as usize), timer) {
            (None, _) => bail!("it has slot {slot} of a call with {}", allowed.len()),
            (Some(Allowed::Nothing), _) => {
                bail!("it has slot {slot}, which the events leave empty")
            }
            (_, Some(_)) if has_windows => bail!("it has a timer, which a window cannot have"),
            (_, Some(_)) if !declared.has_timers => bail!("it has a timer, and none was declared"),
            (Some(&Allowed::StateDueAfter(time)), Some(timer)) if timer <= time => {
                bail!("the timer of slot {slot} was due, and is still set")
            }
            _ => {}
        }
    }
    Ok(States {
        slots,
        values,
        timers,
    })
}

fn allowed(call: &KeyedCall) -> Vec<Allowed> {
    let mut allowed = vec![Allowed::Nothing; call.keys.rows()];
    for &slot in &call.states.slots {
        allowed[slot as usize] = Allowed::State;
    }
    for event in &call.events {
        let slot = &mut allowed[event.slot as usize];
        *slot = match (event.kind, *slot) {
            (EventKind::Row | EventKind::Merge, _) => Allowed::State,
            (EventKind::Close, _) | (EventKind::Timer, Allowed::Nothing) => Allowed::Nothing,
            (EventKind::Timer, _) => Allowed::StateDueAfter(event.time),
        };
        if event.kind == EventKind::Merge {
            allowed[event.operand as usize] = Allowed::Nothing;
        }
    }
    allowed
}
