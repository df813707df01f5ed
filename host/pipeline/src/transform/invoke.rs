//! Calls a child on some rows. If it crashes, bisects them to find the rows that cause the crash.

use std::{collections::BTreeSet, sync::atomic::Ordering::Relaxed};

use tokio::time::{Instant, timeout};
use weir_core::{CallKind, ChildFailure, Emitted, Outcome, Refusal, lock};
use weir_manifest::Errors;

use super::{node::Node, sizing::Speed};

/// A search in which no run has worked gives up after this many rows, unless `max_crashes` is 0 or
/// higher than this. A child that always hangs would take hours over a whole batch.
pub(super) const MAX_ROWS_WITHOUT_SUCCESS: usize = 16;

/// When a batch is run in parts, their results may total this many times `max_result`.
const PARTS_ALLOWANCE: usize = 4;

/// Row numbers in it are those of the whole input.
#[derive(Default)]
pub(crate) struct Invoked {
    pub outcomes: Vec<Outcome>,
    pub crashing: Vec<CrashingRow>,
}

pub(crate) struct CrashingRow {
    pub row: u32,
    pub failure: ChildFailure,
    pub runs: usize,
}

pub(crate) struct Invocation<'a> {
    pub node: &'a Node,
    pub input: &'a Emitted,
    /// The number of messages in the batch.
    pub message_count: usize,
    pub errors: &'a Errors,
}

impl Invocation<'_> {
    /// `rows` are sorted. An error fails the step.
    pub async fn run(&self, rows: Vec<u32>) -> Result<Invoked, String> {
        let mut whole = Invoked::default();
        let (mut rest, mut bytes) = (&rows[..], 0);
        while !rest.is_empty() {
            let most = lock(&self.node.health.size).max_rows();
            let part = rest.split_off(..most.min(rest.len())).unwrap_or_default();
            let Invoked { outcomes, crashing } = self.run_part(part.to_vec()).await?;
            bytes += outcomes.iter().map(result_bytes).sum::<usize>();
            if part.len() < rows.len() && bytes > self.allowance() {
                return Err(format!(
                    "child `{}` returned more than {PARTS_ALLOWANCE} times its `max_result` ({}) \
                     for the parts of one batch; raise that, or make batches smaller",
                    self.node.name, self.node.max_result
                ));
            }
            whole.outcomes.extend(outcomes);
            whole.crashing.extend(crashing);
        }
        Ok(whole)
    }

    fn allowance(&self) -> usize {
        self.node.max_result.0 * PARTS_ALLOWANCE
    }

    async fn run_part(&self, mut rows: Vec<u32>) -> Result<Invoked, String> {
        let mut invoked = Invoked::default();
        while !rows.is_empty() {
            let failure = match self.call(&rows, CallKind::Live).await? {
                Ok(outcome) => {
                    lock(&self.node.health.size).worked(rows.len());
                    invoked.outcomes.push(outcome);
                    break;
                }
                Err(failure) => failure,
            };
            if !self.errors.isolate {
                self.count_crashes(1, false, &failure)?;
                invoked.crashing.extend(rows.iter().map(|&row| CrashingRow {
                    row,
                    failure: failure.clone(),
                    runs: 1,
                }));
                break;
            }
            let found = self.search(&rows, failure).await?;
            if found.crashing.is_empty() {
                invoked.outcomes = found.outcomes;
                break;
            }
            rows.retain(|row| {
                found
                    .crashing
                    .binary_search_by_key(row, |it| it.row)
                    .is_err()
            });
            invoked.crashing.extend(found.crashing);
        }
        Ok(invoked)
    }

    /// Splits `all`, which failed, until each part works or is one row. The outcomes cover
    /// all rows only if no crashing row is found.
    async fn search(&self, all: &[u32], first: ChildFailure) -> Result<Invoked, String> {
        let mut found = Invoked::default();
        let (mut any_worked, mut bytes) = (false, 0);
        let (allowance, mut speed) = (self.allowance(), Speed::unknown(self.node.timeout.0));
        let mut failing = vec![(all, first.clone(), 1)];
        let mut retried = None;
        while let Some((rows, failure, runs)) = failing.pop() {
            let is_slow = matches!(failure, ChildFailure::TimedOut(_));
            // A single failure may be caused by the machine, so a row must fail twice. One that hangs
            // alone has already hung in a larger run, unless it was the whole batch.
            let needs_second_run =
                matches!(failure, ChildFailure::Crash(_)) || (is_slow && runs == 1);
            let parts = match rows {
                [row] if needs_second_run && retried.replace(row) != Some(row) => vec![rows],
                &[row] => {
                    found.crashing.push(CrashingRow { row, failure, runs });
                    let give_up_at = self
                        .errors
                        .max_crashes
                        .nonzero()
                        .map(|it| it.max(MAX_ROWS_WITHOUT_SUCCESS));
                    if !any_worked && Some(found.crashing.len()) == give_up_at {
                        let parts = failing.iter().map(|it| it.0).collect();
                        any_worked = self.any_last_row_works(parts).await?;
                        failing.retain(|_| any_worked);
                    }
                    continue;
                }
                // Halves of a slow batch would each run out of time too.
                _ if is_slow && rows.len() > 2 * speed.next_trial() => {
                    let (head, tail) = rows.split_at(speed.next_trial());
                    failing.push((tail, failure, runs));
                    vec![head]
                }
                _ => rows.chunks(rows.len().div_ceil(2)).collect(),
            };
            let earlier = failing.len();
            for part in parts {
                let (started, trial) = (Instant::now(), self.call(part, CallKind::Trial));
                let tried = match speed.trial_limit(part.len()).filter(|_| is_slow) {
                    Some(limit) => (timeout(limit, trial).await)
                        .unwrap_or(Ok(Err(ChildFailure::TimedOut(self.node.timeout)))),
                    None => trial.await,
                };
                match tried? {
                    Err(failure) => failing.insert(earlier, (part, failure, runs + 1)),
                    Ok(outcome) => {
                        any_worked = true;
                        speed.worked(part.len(), started.elapsed());
                        bytes += result_bytes(&outcome);
                        found
                            .outcomes
                            .extend((bytes <= allowance).then_some(outcome));
                    }
                }
            }
        }
        match (found.crashing.len(), any_worked) {
            (0, _) if bytes > allowance => {
                return Err(format!("child `{}` {first}", self.node.name));
            }
            (0, _) => {
                tracing::warn!(
                    "child `{}` {first}; no message is at fault, so {} were run again in {} parts",
                    self.node.name,
                    all.len(),
                    found.outcomes.len()
                );
                let mut size = lock(&self.node.health.size);
                match first {
                    ChildFailure::TimedOut(_) => size.too_slow(speed.fitting()),
                    _ => size.too_big(all.len(), speed.largest()),
                }
            }
            (_, false) => match &self.input.origins {
                Some(origins) => {
                    let messages = found.crashing.iter().map(|it| origins[it.row as usize]);
                    let count = messages.collect::<BTreeSet<_>>().len();
                    self.count_crashes(count, count > 1, &first)?;
                }
                None => self.count_crashes(1, self.message_count > 1, &first)?,
            },
            (_, true) => {}
        }
        Ok(found)
    }

    /// Tries the last row of each part before giving up, in case the crashing rows are adjacent.
    async fn any_last_row_works(&self, parts: Vec<&[u32]>) -> Result<bool, String> {
        for part in parts {
            if self
                .call(&part[part.len() - 1..], CallKind::Trial)
                .await?
                .is_ok()
            {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Notes that `count` messages crashed the child while no run worked. A batch that cannot be
    /// searched counts as one. An error says that the child itself is broken.
    fn count_crashes(
        &self,
        count: usize,
        are_several: bool,
        failure: &ChildFailure,
    ) -> Result<(), String> {
        let Some(most) = self.errors.max_crashes.nonzero() else {
            return Ok(());
        };
        let health = &self.node.health;
        let in_a_row = health.crashes.fetch_add(count, Relaxed) + count;
        let never_works = are_several && !health.has_worked.load(Relaxed);
        if in_a_row < most && !never_works {
            return Ok(());
        }
        Err(format!(
            "child `{}` {failure}; it does so on everything, so the messages stay in the source; \
             fix it, or if they are all bad set `errors.max_crashes = 0`",
            self.node.name
        ))
    }

    /// The outer error fails the step. The inner one may be caused by some of the rows.
    async fn call(
        &self,
        rows: &[u32],
        kind: CallKind,
    ) -> Result<Result<Outcome, ChildFailure>, String> {
        let all = &self.input.records;
        let subset = (rows.len() < all.rows()).then(|| all.take(rows));
        let input = subset.as_ref().unwrap_or(all);
        match self.node.child.transform(input, kind).await {
            Ok(outcome) => {
                self.node.health.worked();
                Ok(Ok(match subset {
                    Some(_) => outcome.map_origins(rows),
                    None => outcome,
                }))
            }
            // A retry of the batch is a retry of each of its rows.
            Err(ChildFailure::Retry(reason)) => {
                let again = |&row: &u32| Refusal {
                    row,
                    retry: true,
                    reason: reason.clone(),
                };
                Ok(Ok(Outcome {
                    refused: rows.iter().map(again).collect(),
                    ..Outcome::default()
                }))
            }
            Err(abort @ ChildFailure::Abort(_)) => {
                Err(format!("child `{}` {abort}", self.node.name))
            }
            Err(failure) => Ok(Err(failure)),
        }
    }
}

fn result_bytes(outcome: &Outcome) -> usize {
    outcome.outputs.iter().map(|it| it.records.bytes()).sum()
}
