//! A child that counts rows and sums their ids. Without `state` it copies its rows.
//!
//! Its records are `KIND|KEY|START|END|COUNT|SUM`, with times in seconds, and then a timestamp and an
//! id for a further child. Without windows, each row sets a timer and is a record too.

use async_trait::async_trait;
use tokio::time::sleep;
use weir_core::{records::*, *};
use weir_manifest::{self as manifest, Period};

use super::world::{SECOND, World};
use crate::harness::millis;

/// In seconds. A timer fires this long after the last row, and once more if the count is odd.
pub const SILENCE: i64 = 15;

/// Without `state`, it leaves out the key, so that a further child must `keep` that.
const COPIED: usize = 3;

pub struct Counter {
    world: World,
    timeout: Period,
    input: Vec<Field>,
    outputs: Vec<Output>,
    state: Option<StateDeclaration>,
}

#[derive(Clone, Copy, Default)]
struct Tally {
    count: i64,
    sum: i64,
    timer: Option<i64>,
    is_huge: bool,
}

fn integer(value: Value<'_>) -> i64 {
    match value {
        Value::Integer(number) | Value::Timestamp(number) => number,
        other => panic!("{other:?}"),
    }
}

fn text(value: Value<'_>) -> String {
    String::from_utf8(value.to_bytes().into()).unwrap()
}

impl Counter {
    /// A state field `bonus` is 100 by default, and is added to the sum. `padding` is text.
    pub fn new(
        world: &World,
        config: &manifest::Child,
        input: &[Field],
        keyed: Option<&KeyedSetup>,
        state: &[&str],
    ) -> Self {
        let kind = |name| {
            if name == "padding" {
                FieldType::String
            } else {
                FieldType::Integer
            }
        };
        let fields = Vec::from_iter(state.iter().map(|&name| Field::new(name, kind(name))));
        let defaults = fields.iter().map(|it| match &*it.name {
            "bonus" => ColumnBuilder::collect(it.kind, [Value::Integer(100)]),
            _ => ColumnBuilder::collect(it.kind, [Value::Null]),
        });
        let state = keyed.map(|setup| StateDeclaration {
            defaults: Records::new(1, defaults.collect()),
            fields: fields.clone(),
            has_timers: setup.windows == WindowKind::None,
        });
        let own = [
            ("line", FieldType::String),
            ("at", FieldType::Timestamp),
            ("id", FieldType::Integer),
        ];
        let fields = keyed.map_or(input[..COPIED].to_vec(), |_| {
            own.map(|(name, kind)| Field::new(name, kind)).into()
        });
        Self {
            world: world.clone(),
            timeout: config.timeout,
            input: input.to_vec(),
            outputs: vec![Output {
                name: "out".to_owned(),
                fields,
            }],
            state,
        }
    }

    fn field<'a>(&self, rows: &'a Records, name: &str, row: u32) -> Value<'a> {
        let column = self.input.iter().position(|it| it.name == name);
        column.map_or(Value::Null, |column| rows.value(column, row as usize))
    }

    fn read_states(&self, call: &KeyedCall) -> Vec<Option<Tally>> {
        let mut slots = vec![None; call.keys.rows()];
        for (row, &slot) in call.states.slots.iter().enumerate() {
            let tally: &mut Tally = slots[slot as usize].insert(Tally::default());
            tally.timer = call.states.timers[row];
            for (field, column) in self.state().fields.iter().zip(call.states.values.columns()) {
                match &*field.name {
                    "count" => tally.count = integer(column.value(row)),
                    "sum" | "bonus" => tally.sum += integer(column.value(row)),
                    _ => {}
                }
            }
        }
        slots
    }

    fn write_states(&self, slots: &[Option<Tally>]) -> States {
        let (live, huge) = (|| slots.iter().flatten(), || "x".repeat(1 << 20));
        let columns = self.state().fields.iter().map(|field| {
            let mut column = ColumnBuilder::new(field.kind, 0);
            live().for_each(|it| match &*field.name {
                "count" => column.push(Value::Integer(it.count)),
                "sum" => column.push(Value::Integer(it.sum)),
                "padding" if it.is_huge => column.push(Value::String(&huge())),
                "padding" => column.push(Value::Null),
                _ => column.push(Value::Integer(0)),
            });
            column.finish()
        });
        States {
            slots: (0..)
                .zip(slots)
                .filter(|it| it.1.is_some())
                .map(|it| it.0)
                .collect(),
            values: Records::new(live().count(), columns.collect()),
            timers: live().map(|it| it.timer).collect(),
        }
    }

    /// Takes the time that the rows' orders ask for.
    async fn work(
        &self,
        input: &Records,
        rows: impl Iterator<Item = u32>,
    ) -> Result<(), ChildFailure> {
        let took = rows.map(|row| match &*text(self.field(input, "order", row)) {
            "slow" => 3,
            "hang" => 1_000_000,
            _ => 0,
        });
        let took = millis(took.sum());
        {
            let mut state = self.world.state();
            state.largest_call = state.largest_call.max(input.rows());
            let (now, most) = &mut state.calls_at_once;
            (*now, *most) = (*now + 1, (*now + 1).max(*most));
        }
        sleep(took.min(self.timeout.0)).await;
        self.world.state().calls_at_once.0 -= 1;
        match took > self.timeout.0 {
            true => Err(ChildFailure::TimedOut(self.timeout)),
            false => Ok(()),
        }
    }
}

#[async_trait]
impl KeyedChild for Counter {
    fn state(&self) -> &StateDeclaration {
        self.state.as_ref().unwrap()
    }

    async fn run(&self, call: &KeyedCall, _: CallKind) -> Result<KeyedOutcome, KeyedFailure> {
        let rows = call.events.iter().filter(|it| it.kind == EventKind::Row);
        let working = self.work(&call.rows, rows.map(|it| it.operand));
        working.await.map_err(KeyedFailure::Failed)?;
        let (mut slots, mut records) = (self.read_states(call), Vec::new());
        let crash = || KeyedFailure::Failed(ChildFailure::Crash("as ordered".to_owned()));
        for (number, event) in (0..).zip(&call.events) {
            let key = call
                .keys
                .columns()
                .first()
                .map_or(String::new(), |it| text(it.value(event.slot as usize)));
            let mut emit = |kind: &str, start: i64, end: i64, it: Tally| {
                let line = format!(
                    "{kind}|{key}|{}|{}|{}|{}",
                    start / SECOND,
                    end / SECOND,
                    it.count,
                    it.sum
                );
                records.push((number, line, start, it.count));
            };
            let refuse = |retry| KeyedFailure::Refused {
                event: number,
                retry,
                reason: "as ordered".to_owned(),
            };
            let merged = (event.kind == EventKind::Merge)
                .then(|| slots[event.operand as usize].take().unwrap());
            let slot = &mut slots[event.slot as usize];
            match event.kind {
                EventKind::Row => {
                    let tally = slot.get_or_insert_default();
                    tally.count += 1;
                    tally.sum += integer(self.field(&call.rows, "id", event.operand));
                    match &*text(self.field(&call.rows, "order", event.operand)) {
                        "refuse" => return Err(refuse(false)),
                        "retry" => return Err(refuse(true)),
                        "crash" => return Err(crash()),
                        order => tally.is_huge = order == "huge",
                    }
                    if self.state().has_timers {
                        tally.timer = Some(event.time + SILENCE * SECOND);
                        emit("row", event.time, 0, *tally);
                    }
                }
                EventKind::Timer => {
                    while let Some(tally) = slot.as_mut()
                        && let Some(time) = tally.timer.take_if(|it| *it <= event.time)
                    {
                        if key == "cursed" {
                            return Err(crash());
                        }
                        emit("timer", time, 0, *tally);
                        tally.timer = (tally.count % 2 == 1).then_some(time + SILENCE * SECOND);
                        tally.count += tally.count % 2;
                        slot.take_if(|it| it.count == 4 && it.timer.is_none());
                    }
                }
                EventKind::Merge => {
                    let (tally, other) = (slot.as_mut().unwrap(), merged.unwrap());
                    (tally.count, tally.sum) = (tally.count + other.count, tally.sum + other.sum);
                }
                EventKind::Close => emit("close", event.start, event.end, slot.take().unwrap()),
            }
        }
        let columns = vec![
            ColumnBuilder::collect(
                FieldType::String,
                records.iter().map(|it| Value::String(&it.1)),
            ),
            ColumnBuilder::collect(
                FieldType::Timestamp,
                records.iter().map(|it| Value::Timestamp(it.2)),
            ),
            ColumnBuilder::collect(
                FieldType::Integer,
                records.iter().map(|it| Value::Integer(it.3)),
            ),
        ];
        let origins = Some(records.iter().map(|it| it.0).collect());
        Ok(KeyedOutcome {
            outputs: vec![Emitted {
                records: Records::new(records.len(), columns),
                origins,
            }],
            states: self.write_states(&slots),
            stop: None,
        })
    }
}

#[async_trait]
impl Child for Counter {
    fn outputs(&self) -> &[Output] {
        &self.outputs
    }

    fn digest(&self) -> String {
        String::new()
    }

    /// Refuses a row with the order `unfit`.
    async fn transform(&self, input: &Records, _: CallKind) -> Result<Outcome, ChildFailure> {
        let rows = 0..input.rows() as u32;
        self.work(input, rows.clone()).await?;
        let (unfit, fit): (Vec<_>, Vec<_>) =
            rows.partition(|&row| text(self.field(input, "order", row)) == "unfit");
        let refusal = |row| Refusal {
            row,
            retry: false,
            reason: "as ordered".to_owned(),
        };
        Ok(Outcome {
            outputs: vec![Emitted {
                records: Records::new(input.rows(), input.columns()[..COPIED].to_vec()).take(&fit),
                origins: Some(fit),
            }],
            refused: unfit.into_iter().map(refusal).collect(),
            stop: None,
        })
    }

    fn keyed(&self) -> Option<&dyn KeyedChild> {
        self.state.as_ref().map(|_| self as _)
    }
}

/// The part of each record that [`Counter`] describes.
pub fn lines(records: Vec<String>) -> Vec<String> {
    (records
        .iter()
        .map(|it| it.rsplitn(3, '|').last().unwrap().to_owned()))
    .collect()
}
