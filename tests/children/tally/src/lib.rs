//! Counts the rows of each key, using the keyed contract and no SDK. When a window closes or a timer
//! fires, it emits the `key`, that time as `at`, and the `count` to the output `totals`. It performs
//! the action `does` in each call with the key `on`, or in every call if `on` is unset.
#![cfg(target_arch = "wasm32")]

mod columns;
mod malformed;
mod tally;

use std::{
    hint::black_box,
    sync::{
        OnceLock,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::UNIX_EPOCH,
};

use exports::weir::keyed::keyed_transformation::{
    Call, Declaration, Failure, Guest, Outcome, Output, Refusal, Setup,
};
use serde::Deserialize;
use weir::child::records::{Batch, Field, FieldType};

wit_bindgen::generate!({
    path: ["../../../wit", "../../../wit/keyed"],
    world: "weir:keyed/keyed-child",
    generate_all,
});

#[derive(Default, Deserialize)]
#[serde(default)]
struct Parameters {
    does: String,
    on: Option<String>,
    /// What a row adds to the count beyond 1.
    bonus: i64,
    /// Sets the timer to this many seconds after each row.
    timer: Option<i64>,
    /// The name of a second state field. It is 100 at first, and is added to each total.
    extra: Option<String>,
}

const EXTRA_DEFAULT: i64 = 100;

static PARAMETERS: OnceLock<Parameters> = OnceLock::new();
static CALLS: AtomicUsize = AtomicUsize::new(0);

struct Child;

export!(Child);

impl Guest for Child {
    fn init(setup: Setup) -> Result<Declaration, String> {
        let parameters = serde_json::from_str(&setup.parameters).map_err(|it| it.to_string())?;
        let parameters = PARAMETERS.get_or_init(|| parameters);
        let field = |name: &str, type_| Field {
            name: name.to_owned(),
            type_,
        };
        let mut state = vec![field("count", FieldType::Integer)];
        let mut defaults = vec![columns::integers(vec![0])];
        if let Some(name) = &parameters.extra {
            state.push(field(name, FieldType::Integer));
            defaults.push(columns::integers(vec![EXTRA_DEFAULT]));
        }
        let mut declaration = Declaration {
            outputs: vec![Output {
                name: "totals".to_owned(),
                fields: vec![
                    field("key", FieldType::String),
                    field("at", FieldType::Timestamp),
                    field("count", FieldType::Integer),
                ],
            }],
            state,
            defaults: Batch {
                rows: 1,
                columns: defaults,
            },
            has_timers: parameters.timer.is_some(),
        };
        let now = UNIX_EPOCH.elapsed().unwrap().as_nanos() as i64;
        malformed::spoil_declaration(&parameters.does, now, &mut declaration);
        Ok(declaration)
    }

    fn transform(call: Call) -> Result<Outcome, Failure> {
        let parameters = PARAMETERS.get().unwrap();
        let mut outcome = tally::run(&call, parameters);
        let is_due = |slot: &u32| {
            (parameters.on.as_ref()).is_none_or(|key| columns::key(&call.keys, *slot) == *key)
        };
        if let Some(event) = call.events.slots.iter().position(is_due) {
            act(&parameters.does, event as u32)?;
            malformed::spoil(&parameters.does, &call, &mut outcome);
        }
        Ok(outcome)
    }
}

fn act(action: &str, event: u32) -> Result<(), Failure> {
    let reason = "it was told to".to_owned();
    let refusal = |event, retry| {
        let reason = reason.clone();
        Err(Failure::Refused(Refusal {
            event,
            retry,
            reason,
        }))
    };
    match action {
        "refuse" => return refusal(event, false),
        "retry" => return refusal(event, true),
        "far-refusal" => return refusal(99, false),
        "abort" => return Err(Failure::Abort(reason)),
        "panic" => panic!("the tally gave up"),
        "spin" => loop {
            black_box(());
        },
        "count" => println!("call {} of this instance", CALLS.fetch_add(1, Relaxed) + 1),
        _ => {}
    }
    Ok(())
}
