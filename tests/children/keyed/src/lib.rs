//! Keeps every type of field in its state, and answers each row as its `order` says. The orders are
//! in tests/sdks/keyed/README.md.

use std::time::Duration;

use serde::Deserialize;
use serde_json::Value;
use weir::{Decimal, Error, Flow, Json, Outputs, Pairs, Record, Result, Timestamp};

/// Takes any key.
type Context<'a> = weir::Context<'a, Vec<Value>>;

#[derive(Deserialize)]
struct Parameters {
    step: i64,
}

/// A record of these fields, and then one nullable field of each type.
macro_rules! with_values {
    ($(#[$more:meta])? $name:ident { $($field:ident: $type:ty),* }) => {
        #[derive(Record)]
        $(#[$more])?
        struct $name {
            $($field: $type,)*
            flag: Option<bool>,
            count: Option<i64>,
            ratio: Option<f64>,
            when: Option<Timestamp>,
            price: Option<Decimal>,
            #[weir(rename = "full name")]
            name: Option<String>,
            bytes: Option<Vec<u8>>,
            extra: Option<Json<Value>>,
            tags: Option<Pairs>,
        }
    };
}

macro_rules! copy_values {
    ($from:expr, $to:expr) => {
        copy_values!($from, $to, flag count ratio when price name bytes extra tags)
    };
    ($from:expr, $to:expr, $($field:ident)*) => {{ $($to.$field.clone_from(&$from.$field);)* }};
}

with_values!(Row {
    user: Option<String>,
    site: Option<i64>,
    at: Option<Timestamp>,
    order: Option<String>,
    mark: Option<String>
});
with_values!(
    #[derive(Default)]
    Values {}
);
with_values!(Keyed { clicks: i64, trail: String, every: Option<i64> });

impl Default for Keyed {
    fn default() -> Self {
        Self {
            clicks: 0,
            trail: ">".to_owned(),
            every: None,
            flag: None,
            count: None,
            ratio: None,
            when: None,
            price: None,
            name: None,
            bytes: None,
            extra: None,
            tags: None,
        }
    }
}

#[derive(Record)]
struct Note {
    event: String,
    key: String,
    time: Timestamp,
    start: Option<Timestamp>,
    end: Option<Timestamp>,
    clicks: i64,
    trail: String,
}

#[derive(Outputs)]
enum Output {
    Notes(Note),
    Values(Values),
}

#[weir::keyed]
impl Keyed {
    fn on_row(
        &mut self,
        row: Row,
        ctx: &mut Context,
        parameters: &Parameters,
    ) -> Result<Flow<Vec<Output>>> {
        self.clicks += parameters.step;
        self.trail += row.mark.as_deref().unwrap_or_default();
        let when = || row.when.ok_or_else(|| Error::refuse("it has no `when`"));
        let mut records = Vec::new();
        match row.order.as_deref().unwrap_or_default() {
            "note" => records.push(self.note("row", ctx, false)),
            "window" => records.push(self.note("row", ctx, true)),
            "keep" => copy_values!(row, self),
            "show" => {
                let mut values = Values::default();
                copy_values!(self, values);
                records.extend([self.note("row", ctx, false), Output::Values(values)]);
            }
            "timer" => {
                self.every = row.count;
                ctx.set_timer(when()?);
            }
            "cancel" => ctx.cancel_timer(),
            "clear" => {
                ctx.clear();
                records.push(self.note("row", ctx, false));
            }
            "restart" => {
                ctx.clear();
                ctx.set_timer(when()?);
            }
            "refuse" => return Err(Error::refuse("it was told to")),
            "retry" => return Err(Error::retry("not yet")),
            "abort" => return Err(Error::abort("it was told to")),
            "stop" => {
                records.push(self.note("row", ctx, false));
                return Ok(Flow::Stop(records, "enough".to_owned()));
            }
            _ => {}
        }
        Ok(Flow::Continue(records))
    }

    fn on_timer(&mut self, ctx: &mut Context) -> Output {
        match self.every.map(u64::try_from) {
            Some(Ok(seconds)) => ctx.set_timer(ctx.time + Duration::from_secs(seconds)),
            Some(Err(_)) => ctx.clear(),
            None => {}
        }
        self.note("timer", ctx, false)
    }

    fn on_close(self, ctx: &Context) -> Output {
        self.note("close", ctx, true)
    }

    fn merge(&mut self, other: Self) {
        self.clicks += other.clicks;
        self.trail += &other.trail;
    }

    fn note(&self, event: &str, ctx: &Context, with_window: bool) -> Output {
        let text = |it: &Value| it.as_str().map_or_else(|| it.to_string(), str::to_owned);
        Output::Notes(Note {
            event: event.to_owned(),
            key: Vec::from_iter(ctx.key.iter().map(text)).join("/"),
            time: ctx.time,
            start: with_window.then_some(ctx.start),
            end: with_window.then_some(ctx.end),
            clicks: self.clicks,
            trail: self.trail.clone(),
        })
    }
}
