//! Raises an alert when a sensor has sent no reading for `minutes`.

use std::time::Duration;

use serde::Deserialize;
use weir::{Context, Record, Timestamp};

#[derive(Record)]
struct Reading<'a> {
    sensor: &'a str,
    at: Timestamp,
}

#[derive(Deserialize)]
struct Patience {
    minutes: u64,
}

#[derive(Record)]
struct Alert {
    sensor: String,
    last_seen: Option<Timestamp>,
}

#[derive(Default, Record)]
struct Silence {
    last_seen: Option<Timestamp>,
}

#[weir::keyed]
impl Silence {
    fn on_row(&mut self, _reading: Reading, ctx: &mut Context, patience: &Patience) {
        // A reading that comes out of order must not move the timer back.
        if self.last_seen < Some(ctx.time) {
            self.last_seen = Some(ctx.time);
            ctx.set_timer(ctx.time + Duration::from_mins(patience.minutes));
        }
    }

    fn on_timer(&mut self, ctx: &mut Context) -> Alert {
        ctx.clear();
        Alert {
            sensor: ctx.key.to_owned(),
            last_seen: self.last_seen,
        }
    }
}

#[test]
fn the_timer_follows_the_latest_reading() {
    let minute = |it| Timestamp(0) + Duration::from_mins(it);
    let (mut silence, mut ctx) = (Silence::default(), Context::new("boiler"));
    for at in [minute(3), minute(1)] {
        ctx.time = at;
        let sensor = "boiler";
        silence.on_row(Reading { sensor, at }, &mut ctx, &Patience { minutes: 5 });
    }
    assert_eq!(ctx.timer(), Some(minute(8)));
    assert_eq!(silence.on_timer(&mut ctx).last_seen, Some(minute(3)));
    assert!(ctx.is_cleared());
}
