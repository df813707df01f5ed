//! Counts each user's clicks in each window.

use weir::{Context, Record, Timestamp};

/// The fields that the child reads, which include the step's `key` and `time`.
#[derive(Record)]
struct Click<'a> {
    user: &'a str,
    at: Timestamp,
}

/// A record of the output, which is named after the state.
#[derive(Record)]
struct Total {
    user: String,
    start: Timestamp,
    end: Timestamp,
    clicks: i64,
}

/// The state. The host keeps one for each window of each key.
#[derive(Default, Record)]
struct Visits {
    clicks: i64,
}

#[weir::keyed]
impl Visits {
    fn on_row(&mut self, _click: Click, _ctx: &mut Context) {
        self.clicks += 1;
    }

    fn on_close(self, ctx: &Context) -> Total {
        Total {
            user: ctx.key.to_owned(),
            start: ctx.start,
            end: ctx.end,
            clicks: self.clicks,
        }
    }

    /// Only sessions need this, when a row joins two of them.
    fn merge(&mut self, other: Self) {
        self.clicks += other.clicks;
    }
}

#[test]
fn a_window_ends_with_its_count() {
    let (user, at) = ("ada", Timestamp(0));
    let mut ctx = Context::new(user);
    let mut visits = Visits::default();
    visits.on_row(Click { user, at }, &mut ctx);
    visits.on_row(Click { user, at }, &mut ctx);
    assert_eq!(visits.on_close(&ctx).clicks, 2);
}
