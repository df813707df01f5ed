//! When a followed file's last message counts as complete, and when to look at it again.

use std::{
    collections::{HashMap, HashSet},
    time::Duration,
};

use tokio::time::Instant;

use super::{
    listing::Stat,
    regular_file::{Ending, QUIET_PERIOD},
};

/// How long the last line of a file that may still grow waits for its line break.
const LINE_TIMEOUT: Duration = Duration::from_secs(60);

/// How often an unchanged file is tried again, if it has a writer or could not be read.
pub(super) const RETRY_INTERVAL: Duration = Duration::from_secs(5);

/// When more can be read.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Left {
    /// Not before something changes, or a long time has passed.
    #[default]
    Nothing,
    Soon,
    Now,
}

/// The files that are not done, by the keys of their cursors.
#[derive(Default)]
pub(super) struct Waits(HashMap<u64, Wait>);

struct Wait {
    stamp: u64,
    /// When that stamp was first seen. The file's own time may be in the future.
    since: Instant,
    due: Instant,
    left: Left,
}

impl Waits {
    /// What the file is waiting for, unless it has changed or is due.
    pub fn pending(&self, key: u64, stat: &Stat) -> Option<Left> {
        let wait = self
            .0
            .get(&key)
            .filter(|it| it.stamp == stat.stamp(false))?;
        (Instant::now() < wait.due).then_some(wait.left)
    }

    /// Whether the last attempt got all that the file can give for now.
    pub fn is_stuck(&self, key: u64, stat: &Stat) -> bool {
        let is_stuck = |it: &Wait| it.left == Left::Nothing && it.stamp == stat.stamp(false);
        self.0.get(&key).is_some_and(is_stuck)
    }

    /// Notes an attempt to read the file, and returns how long it has been unchanged.
    pub fn attempt(&mut self, key: u64, stat: &Stat) -> Duration {
        let (stamp, now) = (stat.stamp(false), Instant::now());
        let earlier = self.0.get(&key).filter(|it| it.stamp == stamp);
        let since = earlier.map_or(now, |it| it.since);
        let (due, left) = (now, Left::Now);
        self.0.insert(
            key,
            Wait {
                stamp,
                since,
                due,
                left,
            },
        );
        stat.age().max(now - since)
    }

    /// Puts off the next attempt, and returns `left`.
    pub fn defer(&mut self, key: u64, (pause, left): (Duration, Left)) -> Left {
        if let Some(wait) = self.0.get_mut(&key) {
            (wait.due, wait.left) = (Instant::now() + pause, left);
        }
        left
    }

    pub fn retain(&mut self, keys: &HashSet<u64>) {
        self.0.retain(|key, _| keys.contains(key));
    }
}

/// What is known of a followed file before it is read.
#[derive(Clone, Copy)]
pub(super) struct Quiet {
    pub age: Duration,
    /// It is plain text that has not been rotated.
    pub may_grow: bool,
    /// `multiline.timeout`.
    pub record_timeout: Option<Duration>,
}

impl Quiet {
    fn line_timeout(self) -> Duration {
        if self.may_grow {
            LINE_TIMEOUT
        } else {
            QUIET_PERIOD
        }
    }

    pub fn ending(self, size: u64) -> Ending {
        Ending::Leave {
            size,
            is_old: self.age >= self.line_timeout(),
            is_idle: self.record_timeout.is_some_and(|it| self.age >= it),
        }
    }

    /// When to try an unfinished message again. Only one that is likely to come soon keeps the step from
    /// being idle.
    pub fn next_attempt(self) -> (Duration, Left) {
        let for_line = self.line_timeout().saturating_sub(self.age);
        let for_record = self.record_timeout.unwrap_or_default();
        match (for_record.saturating_sub(self.age), for_line) {
            (Duration::ZERO, Duration::ZERO) => (RETRY_INTERVAL, Left::Nothing),
            (Duration::ZERO, _) if self.may_grow => (for_line, Left::Nothing),
            (Duration::ZERO, pause) | (pause, Duration::ZERO) => (pause, Left::Soon),
            (pause, _) => (pause.min(for_line), Left::Soon),
        }
    }
}
