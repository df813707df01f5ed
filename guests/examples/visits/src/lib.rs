//! Counts each user's clicks in each window or session.

use weir::{Context, Record, Timestamp};

#[derive(Record)]
struct Click<'a> {
    user: &'a str,
    at: Timestamp,
}

#[derive(Record)]
struct Total<'a> {
    user: &'a str,
    start: Timestamp,
    end: Timestamp,
    clicks: i64,
}

#[derive(Default, Record)]
struct Visits {
    clicks: i64,
}

#[weir::keyed]
impl Visits {
    fn on_row(&mut self, _click: Click, _ctx: &mut Context) {
        self.clicks += 1;
    }

    fn on_close<'a>(self, ctx: &Context<'a>) -> Total<'a> {
        Total {
            user: ctx.key,
            start: ctx.start,
            end: ctx.end,
            clicks: self.clicks,
        }
    }

    fn merge(&mut self, other: Self) {
        self.clicks += other.clicks;
    }
}

#[test]
fn a_merged_session_has_the_clicks_of_both() {
    let (user, at) = ("ada", Timestamp(0));
    let mut ctx = Context::new(user);
    let mut visits = Visits::default();
    visits.on_row(Click { user, at }, &mut ctx);
    visits.merge(Visits { clicks: 2 });
    let total = visits.on_close(&ctx);
    assert_eq!((total.user, total.clicks), ("ada", 3));
}
