//! Generates users' clicks, in the order of their times.

use std::env;

/// A window's size and a session's gap, in milliseconds. The peers have the same.
pub const MINUTE: i64 = 60_000;

/// 2025-01-01. Weir refuses times that are far ahead of the clock.
const START: i64 = 1_735_689_600_000;

/// A jump in time that closes every window. Quix Streams closes a session only after two gaps.
const PAUSE: i64 = 3 * MINUTE;

/// The users who click after a pause, which moves time in every partition.
pub const CLOSING_USERS: usize = 1_000;

/// A prime, so that its multiples visit every user once.
const STRIDE: usize = 2_654_435_761;

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Windows,
    Sessions,
}

#[derive(Clone, Copy)]
pub struct Click {
    pub user: usize,
    /// Milliseconds since 1970.
    pub at: i64,
}

#[derive(Clone, Copy)]
pub struct Workload {
    pub kind: Kind,
    pub keys: usize,
    /// The clicks in a minute of event time.
    per_minute: usize,
    /// The number of timed clicks.
    pub count: usize,
}

/// Consecutive clicks of a workload, which start with a window.
#[derive(Clone, Copy)]
pub struct Part {
    workload: Workload,
    start: i64,
}

impl Kind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Windows => "windows",
            Self::Sessions => "sessions",
        }
    }
}

impl Click {
    pub fn key(self) -> String {
        format!("user-{}", self.user)
    }

    pub fn json(self) -> String {
        format!(r#"{{"user":"user-{}","at":{}}}"#, self.user, self.at)
    }
}

impl Workload {
    /// `WEIR_BENCH_SHRINK` divides the sizes, for a quick trial of the cases themselves.
    pub fn new(kind: Kind, keys: usize, count: usize) -> Self {
        let shrink: usize = env::var("WEIR_BENCH_SHRINK").map_or(1, |it| it.parse().unwrap());
        // At two clicks a minute, most users have an open window, and a session still ends soon.
        let is_busy = kind == Kind::Windows && keys == CLOSING_USERS;
        let keys = (keys / shrink).max(CLOSING_USERS);
        Self {
            kind,
            keys,
            per_minute: keys * if is_busy { 60 } else { 2 },
            count: count / shrink,
        }
    }

    pub fn first_part(self, count: usize) -> Part {
        Part {
            workload: Self { count, ..self },
            start: START,
        }
    }
}

impl Part {
    /// Every user clicks once, in a scattered order, and then users click at random.
    pub fn clicks(self) -> impl Iterator<Item = Click> {
        let Workload { keys, count, .. } = self.workload;
        let mut random = fastrand::Rng::with_seed(self.start as u64);
        (0..count).map(move |index| Click {
            user: match index < keys {
                true => index * STRIDE % keys,
                false => random.usize(..keys),
            },
            at: self.time_of(index),
        })
    }

    /// Clicks that close all windows of this part.
    pub fn closing_clicks(self) -> impl Iterator<Item = Click> {
        let at = self.closing_time();
        (0..CLOSING_USERS).map(move |user| Click { user, at })
    }

    /// The part that follows this one's closing clicks.
    pub fn next(self, count: usize) -> Self {
        Self {
            workload: Workload {
                count,
                ..self.workload
            },
            start: (self.closing_time() + PAUSE) / MINUTE * MINUTE,
        }
    }

    /// The time of the last click.
    pub fn end(self) -> i64 {
        self.time_of(self.workload.count - 1)
    }

    fn closing_time(self) -> i64 {
        self.end() + PAUSE
    }

    /// Times are whole seconds, because each distinct end of a session slows every lookup in the
    /// in-memory store of Kafka Streams.
    fn time_of(self, index: usize) -> i64 {
        self.start + (index * 60 / self.workload.per_minute) as i64 * 1000
    }
}
