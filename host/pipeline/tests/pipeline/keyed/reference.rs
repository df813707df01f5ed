//! What the counting child must give for one partition, worked out row by row with no batches.

use std::collections::{BTreeMap, BTreeSet};

use super::{child::SILENCE, world::Event};

/// In seconds, like all times here.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Windows {
    None { ttl: Option<i64> },
    Fixed { size: i64, every: i64 },
    Sessions { gap: i64 },
}

#[derive(Clone, Debug)]
pub struct Job {
    pub windows: Windows,
    pub lateness: i64,
    pub skips_late: bool,
    pub dedupes: bool,
}

#[derive(Default)]
pub struct Expected {
    /// Each window's count and sum, by key, start and end.
    pub windows: BTreeMap<(String, i64, i64), (i64, i64)>,
    /// The records of rows and timers.
    pub lines: Vec<String>,
    /// The ids of the failed messages.
    pub failed: Vec<i64>,
    pub watermark: i64,
}

#[derive(Default)]
struct Key {
    count: i64,
    sum: i64,
    timer: Option<i64>,
    touched: i64,
}

impl Job {
    pub fn expected(&self, events: &[Event], source_ends: bool) -> Expected {
        let (mut result, mut seen, mut keys) =
            (Expected::default(), BTreeSet::new(), BTreeMap::new());
        let mut latest = i64::MIN / 2;
        for event in events {
            if self.dedupes && seen.contains(&event.id) {
                continue;
            }
            let Some(key) = event.key.clone().filter(|_| event.order != "unfit") else {
                result.failed.push(event.id);
                continue;
            };
            let windows = self.windows_of(&result, &key, event.at, latest - self.lateness);
            let is_late = windows.is_empty();
            if (is_late && !self.skips_late)
                || (!is_late && ["refuse", "retry", "crash"].contains(&event.order))
            {
                result.failed.push(event.id);
                continue;
            }
            seen.insert(event.id);
            latest = latest.max(event.at);
            if let Windows::None { ttl } = self.windows {
                fire(&mut keys, latest - self.lateness, ttl, &mut result.lines);
                let state: &mut Key = keys.entry(key.clone()).or_default();
                (state.count, state.sum) = (state.count + 1, state.sum + event.id);
                (state.timer, state.touched) = (Some(event.at + SILENCE), latest);
                result.lines.push(format!(
                    "row|{key}|{}|0|{}|{}",
                    event.at, state.count, state.sum
                ));
                fire(&mut keys, latest - self.lateness, ttl, &mut result.lines);
                continue;
            }
            for (start, end) in windows {
                let is_session = matches!(self.windows, Windows::Sessions { .. });
                let is_part = |it: &(String, i64, i64)| {
                    it.0 == key
                        && ((it.1, it.2) == (start, end)
                            || (is_session && start <= it.1 && it.2 <= end))
                };
                let parts = result.windows.extract_if(.., |window, _| is_part(window));
                let total = parts.fold((1, event.id), |sum, (_, it)| (sum.0 + it.0, sum.1 + it.1));
                result.windows.insert((key.clone(), start, end), total);
            }
        }
        if let (Windows::None { ttl }, true) = (self.windows, source_ends) {
            fire(&mut keys, latest, ttl, &mut result.lines);
        }
        result.watermark = if source_ends {
            i64::MAX
        } else {
            latest - self.lateness
        };
        result
    }

    /// The windows that a row at `at` goes into when event time is `now`.
    fn windows_of(&self, so_far: &Expected, key: &str, at: i64, now: i64) -> Vec<(i64, i64)> {
        match self.windows {
            Windows::None { .. } => vec![(0, 0)],
            Windows::Fixed { size, every } => (at - size + 1..=at)
                .filter(|start| start.rem_euclid(every) == 0 && start + size > now)
                .map(|start| (start, start + size))
                .collect(),
            Windows::Sessions { gap } => {
                let own = Vec::from_iter(
                    so_far
                        .windows
                        .keys()
                        .filter(|it| it.0 == key)
                        .map(|it| (it.1, it.2)),
                );
                let touched = own.iter().filter(|it| it.0 < at + gap && at < it.1);
                let is_inside = own.iter().any(|it| it.0 <= at && at < it.1);
                if touched.clone().any(|it| it.1 <= now) || (at + gap <= now && !is_inside) {
                    return Vec::new();
                }
                vec![touched.fold((at, at + gap), |all, it| (all.0.min(it.0), all.1.max(it.1)))]
            }
        }
    }
}

fn fire(keys: &mut BTreeMap<String, Key>, now: i64, ttl: Option<i64>, lines: &mut Vec<String>) {
    keys.retain(|name, key| {
        let expiry = ttl.map_or(i64::MAX, |ttl| key.touched + ttl);
        while let Some(time) = key.timer.take_if(|it| *it <= now.min(expiry)) {
            lines.push(format!("timer|{name}|{time}|0|{}|{}", key.count, key.sum));
            key.timer = (key.count % 2 == 1).then_some(time + SILENCE);
            key.count += key.count % 2;
            if key.count == 4 && key.timer.is_none() {
                return false;
            }
        }
        now < expiry
    });
}
