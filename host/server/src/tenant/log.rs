//! A tenant's log on its way to the host, within the tenant's rate.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use jiff::Timestamp;
use tokio::sync::Notify;

use super::send;
use crate::{Entries, Fields, cut, link::Event, lock, status::LogEntry};

const MAX_MESSAGE_BYTES: usize = 4096;

/// However low the rate, a tenant is to learn why its steps fail.
const LEAST_OWN_RATE: usize = 20;

pub(super) struct Log {
    rate: usize,
    changed: Arc<Notify>,
    state: Mutex<State>,
}

struct State {
    second: Instant,
    /// Weir's own lines in this second, and children's: a flood of those hides no error.
    counts: [usize; 2],
    dropped: u64,
    /// Of those, how many the log has told of.
    told: u64,
    last_errors: HashMap<String, (Timestamp, String)>,
}

impl Log {
    pub fn install(rate: usize, changed: Arc<Notify>) -> Arc<Self> {
        let state = Mutex::new(State {
            second: Instant::now(),
            counts: [0; 2],
            dropped: 0,
            told: 0,
            last_errors: HashMap::new(),
        });
        let log = Arc::new(Self {
            rate,
            changed,
            state,
        });
        let own = log.clone();
        Entries(move |fields| own.write(&fields)).install();
        log
    }

    pub fn dropped(&self) -> u64 {
        lock(&self.state).dropped
    }

    pub fn last_error(&self, step: &str) -> Option<(Timestamp, String)> {
        lock(&self.state).last_errors.get(step).cloned()
    }

    pub fn forget(&self, step: &str) {
        lock(&self.state).last_errors.remove(step);
    }

    fn write(&self, fields: &Fields) {
        let text = |name| fields.text(name).map(|it| cut(it, MAX_MESSAGE_BYTES));
        let entry = LogEntry {
            id: 0,
            time: Timestamp::now(),
            level: text("level").unwrap_or_default(),
            step: text("step"),
            child: text("child"),
            message: text("message").unwrap_or_default(),
        };
        let mut state = lock(&self.state);
        let is_print = entry.child.is_some();
        if let Some(step) = entry
            .step
            .clone()
            .filter(|_| !is_print && entry.level != "info")
        {
            state
                .last_errors
                .insert(step, (entry.time, entry.message.clone()));
            self.changed.notify_one();
        }
        if state.second.elapsed() >= Duration::from_secs(1) {
            (state.second, state.counts) = (Instant::now(), [0; 2]);
            if state.told < state.dropped {
                send(&Event::Log(LogEntry {
                    level: "warn".to_owned(),
                    step: None,
                    child: None,
                    message: format!(
                        "dropped {} lines beyond the tenant's `log_rate`",
                        state.dropped - state.told
                    ),
                    ..entry
                }));
                state.told = state.dropped;
            }
        }
        let rate = if is_print {
            self.rate
        } else {
            self.rate.max(LEAST_OWN_RATE)
        };
        state.counts[usize::from(is_print)] += 1;
        match state.counts[usize::from(is_print)] > rate {
            true => state.dropped += 1,
            false => send(&Event::Log(entry)),
        }
    }
}
