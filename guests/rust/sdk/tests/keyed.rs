//! What only the Rust SDK does with keyed state. tests/sdks/keyed has what all SDKs share.

use weir::{
    Context, Error, Flow, Json, Record, Result, Timestamp,
    bindings::{
        keyed::contract::{Call, Events, Failure, Guest, Outcome, Setup, States, WindowKind},
        records::{Batch, Column, Field, FieldType, Packed, Values},
    },
    glue::{NoParameters, SourceLocation, keyed},
};

/// Its `total` can leave the range of a field.
#[derive(Default, Record)]
struct Sum {
    total: i128,
}

/// Written out, because what the macro generates has no name.
impl keyed::KeyedChild for Sum {
    type State = Self;
    type Parameters = NoParameters;

    const LOCATION: SourceLocation = SourceLocation { file: "", line: 0 };

    fn signature() -> keyed::Signature {
        keyed::Signature::of(|_: &str, _: &mut Context| {})
    }

    fn run(call: &keyed::Call<'_>, _: &NoParameters) -> keyed::Ended {
        let on_row = |sum: &mut Self, row: &str, ctx: &mut Context, _, _: &mut _| {
            match row {
                "timer" => ctx.set_timer(Timestamp(1)),
                "quote" => Err(std::io::Error::other(format!("{} {}", ctx.key, "0001")))?,
                number => sum.total += number.parse::<i128>()?,
            }
            Ok(())
        };
        let (on_timer, on_close) = (
            |_: &mut _, _: &mut _, _, _: &mut _| Ok(()),
            |_, _: &mut _, _, _: &mut _| Ok(()),
        );
        keyed::run(call, on_row, on_timer, on_close, |_, _| Ok(()))
    }
}

fn batch(rows: usize, values: Values) -> Batch {
    let present = None;
    Batch {
        rows: rows as u32,
        columns: vec![Column { values, present }],
    }
}

fn texts(all: &[&str]) -> Batch {
    let offsets = (0..=all.len()).map(|count| all[..count].concat().len() as u32);
    let packed = Packed {
        offsets: offsets.collect(),
        data: all.concat().into(),
    };
    batch(all.len(), Values::Packed(packed))
}

/// Gives `rows` to the key `secret`. The key `other` has a stored state with a timer, and no event.
fn run(rows: &[&str]) -> Result<Outcome, Failure> {
    let text = |name: &str| Field {
        name: name.to_owned(),
        type_: FieldType::String,
    };
    keyed::Component::<Sum>::init(Setup {
        step: String::new(),
        parameters: "{}".to_owned(),
        input: vec![text("message")],
        key: vec![text("user")],
        windows: WindowKind::None,
    })
    .unwrap();
    let stored = batch(1, Values::Integers(vec![7]));
    keyed::Component::<Sum>::transform(Call {
        rows: texts(rows),
        keys: texts(&["secret", "other"]),
        states: States {
            slots: vec![1],
            timers: stored.columns[0].clone(),
            values: stored,
        },
        events: Events {
            kinds: vec![0; rows.len()],
            slots: vec![0; rows.len()],
            operands: (0..rows.len() as u32).collect(),
            times: vec![0; rows.len()],
            starts: Vec::new(),
            ends: Vec::new(),
        },
    })
}

fn refusal(rows: &[&str]) -> (u32, String) {
    match run(rows) {
        Err(Failure::Refused(refusal)) => (refusal.event, refusal.reason),
        other => panic!("{other:?}"),
    }
}

#[test]
fn a_slot_without_events_keeps_its_state_but_no_timer_that_cannot_fire() {
    let states = run(&["1", "2"]).unwrap().states;
    assert_eq!(states.slots, [0, 1]);
    let totals = &states.values.columns[0].values;
    assert!(matches!(totals, Values::Integers(all) if *all == [3, 7]));
    assert_eq!(states.timers.present, Some(vec![0]));
}

#[test]
fn a_state_that_cannot_be_stored_refuses_the_event_that_made_it_so() {
    let reason = "its state cannot be stored: field `total`: it does not fit in `i64`";
    let rows = ["1", &i64::MAX.to_string(), "1"];
    assert_eq!(refusal(&rows), (1, reason.to_owned()));
}

#[test]
fn a_timer_needs_its_method() {
    let reason = "`set_timer` needs a method `on_timer`";
    assert_eq!(refusal(&["1", "timer"]), (1, reason.to_owned()));
}

#[test]
fn a_reason_quotes_neither_the_key_nor_its_earlier_rows() {
    let (_, reason) = refusal(&["0001", "quote"]);
    assert!(reason.starts_with("<key> <message> ("), "{reason}");
}

/// Has the less usual forms of each method, which the macro must accept.
#[derive(Default, Record)]
struct Names {
    all: Json<Vec<String>>,
}

#[derive(serde::Deserialize)]
struct Limit {
    most: usize,
}

#[weir::keyed]
impl Names {
    fn on_row(&mut self, name: &str, _: &Context<(String, u8)>) -> Result<Flow<()>> {
        self.all.0.push(name.to_owned());
        Ok(Flow::Continue(()))
    }

    fn on_timer(&mut self, _: &mut Context<(String, u8)>) -> Option<&str> {
        self.all.0.first().map(String::as_str)
    }

    fn on_close(&self, _: &Context<(String, u8)>, limit: &Limit) -> Vec<&str> {
        Vec::from_iter(self.all.0.iter().take(limit.most).map(String::as_str))
    }

    fn merge(&mut self, mut later: Self, limit: &Limit) -> Result<()> {
        self.all.0.append(&mut later.all.0);
        match self.all.0.len() > limit.most {
            true => Err(Error::refuse("too many")),
            false => Ok(()),
        }
    }
}

#[test]
fn the_methods_stay_ordinary_and_records_may_borrow_from_the_state() {
    let (mut names, ctx) = (Names::default(), Context::new((String::new(), 0)));
    names.on_row("ada", &ctx).unwrap();
    assert_eq!(names.on_close(&ctx, &Limit { most: 1 }), ["ada"]);
}
