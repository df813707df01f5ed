//! Runs a call's events through the author's methods.

use super::{
    Context, Key,
    call::{CLOSE, Call, MERGE, ROW, TIMER},
    slots::{Slots, State, batch},
};
use crate::{
    Error, Result, Timestamp,
    bindings::keyed::contract::{Emitted, Failure, Outcome},
    digits,
    input::FromRow,
    results::{Gathered, Results},
};

pub type Ended = Result<Outcome, Failure>;

/// Each closure calls the method of its name, and emits its records as those of the given event.
pub fn run<'a, S: State, R: FromRow<'a>, K: Key<'a>>(
    call: &Call<'a>,
    on_row: impl Fn(&mut S, R, &mut Context<'a, K>, u32, &mut Results) -> Result<()>,
    on_timer: impl Fn(&mut S, &mut Context<'a, K>, u32, &mut Results) -> Result<()>,
    on_close: impl Fn(S, &mut Context<'a, K>, u32, &mut Results) -> Result<()>,
    merge: impl Fn(&mut S, S) -> Result<()>,
) -> Ended {
    let events = call.events;
    run_each(call, |event, slots, results| {
        let (slot, operand) = (
            events.slots[event] as usize,
            events.operands[event] as usize,
        );
        let time = Timestamp(events.times[event]);
        match events.kinds[event] {
            ROW => {
                let row = R::read(&call.rows, operand)?;
                let mut ctx = context(call, event, time, *slots.timer(slot))?;
                on_row(slots.state(slot)?, row, &mut ctx, event as u32, results)?;
                apply(call, &ctx, slot, slots)?;
            }
            TIMER => {
                while let Some(due) = slots.timer(slot).take_if(|at| *at <= time) {
                    let mut ctx = context(call, event, due, None)?;
                    on_timer(slots.state(slot)?, &mut ctx, event as u32, results)?;
                    if ctx.timer().is_some_and(|next| next <= due) {
                        let reason =
                            "a timer that `on_timer` sets must be later than the one that fired";
                        return Err(Error::refuse(reason));
                    }
                    apply(call, &ctx, slot, slots)?;
                }
            }
            MERGE => match (slots.take(slot)?, slots.take(operand)?) {
                (Some(mut state), Some(later)) => {
                    merge(&mut state, later)?;
                    slots.put(slot, Some(state));
                }
                (state, later) => slots.put(slot, state.or(later)),
            },
            CLOSE => {
                if let Some(state) = slots.take(slot)? {
                    let mut ctx = context(call, event, time, None)?;
                    on_close(state, &mut ctx, event as u32, results)?;
                    apply(call, &ctx, slot, slots)?;
                }
            }
            kind => return Err(Error::abort(format!("it knows no event of kind {kind}"))),
        }
        Ok(())
    })
}

fn run_each<'c, 'a, S: State>(
    call: &'c Call<'a>,
    handle: impl Fn(usize, &mut Slots<'c, 'a, S>, &mut Results) -> Result<()>,
) -> Ended {
    let mut writes_each = false;
    loop {
        let mut slots = Slots::new(call);
        let mut results = Results::new(call.layout.outputs.clone());
        digits::forget();
        digits::enter(Some(0));
        for (event, &slot) in call.events.slots.iter().enumerate() {
            let mut done = handle(event, &mut slots, &mut results);
            // The digits of long JSON numbers belong to one event, so the state must take them now.
            if writes_each || digits::are_noted() {
                done = done.and_then(|()| slots.write(slot as usize));
                digits::forget();
            }
            done.map_err(|error| call.failure(event, &error))?;
        }
        match slots.finish() {
            Ok(states) => {
                return Ok(Outcome {
                    outputs: results.outputs.into_iter().map(emitted).collect(),
                    states,
                    stop: results.stop,
                });
            }
            Err(error) if writes_each => return Err(Failure::Abort(error.to_string())),
            // A state cannot be stored. Run again to find the event that made it so.
            Err(_) => writes_each = true,
        }
    }
}

#[inline]
fn context<'a, K: Key<'a>>(
    call: &Call<'a>,
    event: usize,
    time: Timestamp,
    timer: Option<Timestamp>,
) -> Result<Context<'a, K>> {
    let events = call.events;
    let bound = |all: &[i64]| all.get(event).map_or(time, |&it| Timestamp(it));
    let mut ctx = Context::new(K::read(&call.keys, events.slots[event] as usize)?);
    (ctx.time, ctx.start, ctx.end) = (time, bound(&events.starts), bound(&events.ends));
    ctx.timer = timer;
    Ok(ctx)
}

/// Does what a method asked of its context.
#[inline]
fn apply<S: State, K>(
    call: &Call<'_>,
    ctx: &Context<'_, K>,
    slot: usize,
    slots: &mut Slots<'_, '_, S>,
) -> Result<()> {
    let Some(called) = ctx.called else {
        return Ok(());
    };
    if call.layout.has_windows {
        return Err(Error::refuse(format_args!(
            "`{called}` cannot be used with windows, whose state ends with them"
        )));
    }
    if ctx.timer().is_some() && !call.layout.has_timers {
        return Err(Error::refuse("`set_timer` needs a method `on_timer`"));
    }
    if ctx.is_cleared() {
        slots.put(slot, ctx.timer().map(|_| S::default()));
    }
    *slots.timer(slot) = ctx.timer();
    Ok(())
}

fn emitted(output: Gathered) -> Emitted {
    Emitted {
        records: batch(output.origins.len(), output.columns),
        origins: output.origins.into_iter().flatten().collect(),
    }
}
