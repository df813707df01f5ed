//! Runs a batch's messages in spans that get shorter until each failure stands alone.

use std::{ops::Range, sync::atomic::Ordering::Relaxed, time::Duration};

use tokio::time::sleep;
use weir_core::{ChildFailure, Emitted, exponential_backoff};

use super::{
    attempt::{Attempt, Halt},
    run::BatchRun,
};
use crate::{
    failure::{Failure, Failures},
    transform::{invoke::MAX_ROWS_WITHOUT_SUCCESS, retry::MAX_BACKOFF},
};

/// The records of these firings all wait in memory until their batch ends.
const MAX_TIMERS_PER_ROW: usize = 100_000;

/// What to do after an attempt.
enum Next {
    /// Every message of the span has its outcome.
    Done,
    /// Try again with this many messages.
    Resize(usize),
}

/// The failed tries of one message, or of one timer or window.
#[derive(Default)]
pub(super) struct Tries {
    pub refusals: usize,
    pub crashes: usize,
    /// How often a timer has fired ahead of the message.
    timers: usize,
}

impl BatchRun<'_> {
    pub async fn run_rows(&mut self) -> Result<(), String> {
        let (mut start, mut size, mut tries) = (0, self.limit(), Tries::default());
        let mut last_crash = None;
        loop {
            while start < self.limit() && !self.is_open(start) {
                (start, tries) = (start + 1, Tries::default());
            }
            let span = start..(start + size).min(self.limit());
            if span.is_empty() {
                break;
            }
            let mut attempt = Attempt::default();
            attempt.may_split = span.len() > 1;
            let result = self
                .attempt_rows(&mut attempt, self.open_rows(span.clone()))
                .await;
            if let Err(Halt::Crashed {
                node,
                what,
                failure: Some(_),
                ..
            }) = &result
            {
                last_crash = Some((*node, what.clone()));
            }
            let next = match result {
                Ok(()) => self.conclude(&mut attempt, span.clone())?,
                Err(halt) => self.narrow(halt, span.clone(), &mut tries).await?,
            };
            self.failures.add(std::mem::take(&mut attempt.certain.0));
            let is_done = matches!(next, Next::Done);
            let late = attempt
                .late
                .iter()
                .filter(|it| is_done || self.failures.0.contains_key(it));
            self.late += late.count() as u64;
            (start, size) = match next {
                Next::Done => {
                    tries = Tries::default();
                    (span.end, span.len() * 2)
                }
                Next::Resize(size) => (start, size.max(1)),
            };
            self.check_crashes(&last_crash, MAX_ROWS_WITHOUT_SUCCESS)?;
        }
        self.check_crashes(&last_crash, 0)
    }

    /// Applies an attempt, and keeps its records.
    pub fn apply(&mut self, attempt: &mut Attempt) -> Result<(), String> {
        let leaves = self.take_leaves(attempt);
        self.stats
            .send_to_taps(|| self.graph.tap_outputs(&attempt.outputs));
        (self.leaves.iter_mut().zip(leaves)).for_each(|(parts, part)| parts.push(part));
        if let Some(dedupe) = attempt.dedupe.take() {
            let has_failed = |row: u32| !self.survives(attempt, self.message_of(row));
            let duplicates = dedupe
                .duplicates
                .iter()
                .filter(|it| !has_failed(it.0))
                .count();
            attempt.staged.push(dedupe.stage(has_failed));
            self.duplicates += duplicates as u64;
        }
        for staged in attempt.staged.drain(..) {
            staged.apply(self.state, self.time)?;
        }
        attempt
            .counted
            .iter()
            .for_each(|&it| self.is_counted[it] = true);
        self.stop = self.stop.take().or(attempt.stop.take());
        Ok(())
    }

    /// Waits, and returns true, if a refusal is to be tried again.
    pub async fn retries(&self, retry: bool, what: &str, tries: &mut Tries) -> bool {
        let errors = &self.graph.errors;
        tries.refusals += 1;
        if !retry || tries.refusals >= errors.attempts.0 {
            return false;
        }
        let mut waits = exponential_backoff(errors.backoff.0, MAX_BACKOFF);
        let wait = waits
            .nth(tries.refusals.min(64) - 1)
            .unwrap_or(Duration::ZERO);
        tracing::warn!("{what}; trying again in {wait:.1?}");
        sleep(wait).await;
        true
    }

    /// Applies an attempt that ran to its end, unless a failed message has left a trace in it.
    fn conclude(&mut self, attempt: &mut Attempt, span: Range<usize>) -> Result<Next, String> {
        if !self.is_tainted(attempt) {
            self.apply(attempt)?;
            self.failures.add(std::mem::take(&mut attempt.uncertain.0));
            return Ok(Next::Done);
        }
        let uncertain = std::mem::take(&mut attempt.uncertain.0);
        Ok(match uncertain.into_iter().next() {
            Some((message, _)) if message > span.start => Next::Resize(message - span.start),
            Some(first) => {
                self.failures.add([first]);
                Next::Resize(span.len() / 2)
            }
            // The certain failures are left out next time.
            None => Next::Resize(span.len()),
        })
    }

    fn is_tainted(&self, attempt: &Attempt) -> bool {
        if attempt.certain.0.is_empty() && attempt.uncertain.0.is_empty() {
            return false;
        }
        let survives = |row: u32| self.survives(attempt, self.message_of(row));
        let mut duplicates = attempt.dedupe.iter().flat_map(|it| &it.duplicates);
        attempt.counted.iter().any(|&it| !self.survives(attempt, it))
            // The duplicate of a row that has failed must take its place.
            || duplicates.any(|&(row, original)| survives(row) && original.is_some_and(|it| !survives(it)))
            || (attempt.outputs.iter().flatten().any(Emitted::is_aggregate) && !self.graph.trusts_aggregates(self.decoded))
    }

    async fn narrow(
        &mut self,
        halt: Halt,
        span: Range<usize>,
        tries: &mut Tries,
    ) -> Result<Next, String> {
        let half = Next::Resize(span.len() / 2);
        match halt {
            Halt::Fatal(cause) => Err(cause),
            Halt::Overdue { node, due } if span.len() == 1 => {
                tries.timers += 1;
                if tries.timers > MAX_TIMERS_PER_ROW {
                    let name = &self.graph.nodes[node].name;
                    return Err(stuck(&format!(
                        "a timer of child `{name}` has fired {MAX_TIMERS_PER_ROW} times between two rows"
                    )));
                }
                if let Some(keyed) = &self.graph.nodes[node].keyed {
                    self.run_entries(node, keyed, &[due]).await?;
                }
                Ok(half)
            }
            Halt::TooLarge | Halt::Overdue { .. } => Ok(half),
            Halt::Refused {
                message: Some(message),
                ..
            } if message > span.start => Ok(Next::Resize(message - span.start)),
            Halt::Refused {
                node,
                message,
                retry,
                mut what,
            } => {
                if self.retries(retry, &what, tries).await {
                    return Ok(Next::Resize(message.map_or(span.len(), |_| 1)));
                }
                if tries.refusals > 1 {
                    what += &format!(" (after {} attempts)", tries.refusals);
                }
                let message = message.ok_or_else(|| stuck(&what))?;
                let failure = Failure::of_child(node, what, tries.refusals).retryable_if(retry);
                self.failures.add([(message, failure)]);
                Ok(half)
            }
            Halt::Crashed {
                node,
                what,
                failure: Some(_),
                ..
            } if span.len() > 1 && !self.graph.errors.isolate => {
                self.graph.nodes[node].health.crashes.fetch_add(1, Relaxed);
                self.fail_all(span, Failure::of_child(node, what, 1));
                Ok(half)
            }
            Halt::Crashed { .. } if span.len() > 1 => Ok(half),
            Halt::Crashed {
                node,
                what,
                is_timer,
                failure,
            } => {
                tries.crashes += 1;
                // A single crash may be caused by the machine.
                if matches!(failure, Some(ChildFailure::Crash(_))) && tries.crashes == 1 {
                    return Ok(Next::Resize(1));
                }
                if is_timer {
                    return Err(stuck(&what));
                }
                let crashes = &self.graph.nodes[node].health.crashes;
                crashes.fetch_add(failure.is_some().into(), Relaxed);
                self.fail_all(span, Failure::of_child(node, what, tries.crashes));
                Ok(half)
            }
        }
    }

    fn fail_all(&mut self, span: Range<usize>, failure: Failure) {
        let open = span.filter(|&it| !self.is_skipped[it]);
        let failures = Failures(open.map(|it| (it, failure.clone())).collect());
        self.failures.add(failures.0);
    }

    /// Fails the step if a child has worked on nothing in this batch, and crashed too often.
    fn check_crashes(&self, last: &Option<(usize, String)>, at_least: usize) -> Result<(), String> {
        let (Some((node, what)), Some(most)) = (last, self.graph.errors.max_crashes.nonzero())
        else {
            return Ok(());
        };
        let crashes = self.graph.nodes[*node].health.crashes.load(Relaxed);
        match self.events[*node] == 0 && crashes >= most.max(at_least) {
            true => Err(format!(
                "{what}; it does so on everything, so the messages stay in the source; fix it, or if \
                 they are all bad set `errors.max_crashes = 0`"
            )),
            false => Ok(()),
        }
    }
}

/// The error for a timer or a window that fails. No message can be blamed for it.
pub(super) fn stuck(what: &str) -> String {
    format!(
        "{what}; fix the child, or correct that key with `weir state export` and `weir state import`"
    )
}
