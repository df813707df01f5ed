//! Calls a keyed child, in lanes that run side by side if it is slow enough to gain from that.

use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use futures::future::try_join_all;
use tokio::time::{Instant, timeout};
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;
use weir_core::{
    CallKind, Child, ChildFailure, Emitted, KeyedCall, KeyedFailure, KeyedOutcome, records::Records,
};
use weir_state::{Lane, Plan};

use super::{
    attempt::{Attempt, Halt},
    run::BatchRun,
};
use crate::transform::state_config::KeyedNode;

/// A lane gets at least about this much work, which outweighs its own instance.
const MIN_LANE_TIME: Duration = Duration::from_millis(1);

/// While a row that hangs is searched for, a call may take this many times what its size suggests,
/// and this share of `timeout`.
const TRIAL_MARGIN: u32 = 4;
const TRIAL_SLACK: u32 = 50;

impl BatchRun<'_> {
    /// Runs `plan`, which was made for `input`, and stages its changes. Returns the child's records.
    pub async fn run_plan(
        &mut self,
        attempt: &mut Attempt,
        index: usize,
        keyed: &KeyedNode,
        mut plan: Plan,
        input: &Emitted,
    ) -> Result<Vec<Emitted>, Halt> {
        let (node, origins) = (
            &self.graph.nodes[index],
            input.origins.as_deref().unwrap_or_default(),
        );
        let name = &node.name;
        let results = match self
            .call_lanes(index, keyed, &mut plan, &input.records, attempt.may_split)
            .await?
        {
            Ok(results) => results,
            Err(KeyedFailure::Refused {
                event,
                retry,
                reason,
            }) => {
                let message = plan
                    .row_of(event)
                    .and_then(|row| self.message_at(attempt, origins[row as usize]));
                let subject = message.map_or_else(
                    || plan.describe(&keyed.operator, event),
                    |_| "it".to_owned(),
                );
                let what = format!("child `{name}` refused {subject}: {reason}");
                return Err(Halt::Refused {
                    node: index,
                    message,
                    retry,
                    what,
                });
            }
            Err(KeyedFailure::Failed(abort @ ChildFailure::Abort(_))) => {
                return Err(Halt::Fatal(format!("child `{name}` {abort}")));
            }
            Err(KeyedFailure::Failed(failure)) => {
                self.has_timed_out |= matches!(failure, ChildFailure::TimedOut(_));
                let mut what = format!("child `{name}` {failure}");
                // A timer that a row has overtaken runs just before that row, and must not be taken for it.
                let is_alone = !attempt.may_split;
                let last = plan.event_count() as u32 - 1;
                let mut subject = plan.describe(&keyed.operator, last);
                let is_timer = is_alone
                    && plan.row_of(last).is_some()
                    && plan.keep_leading_timers()
                    && self
                        .call_lanes(index, keyed, &mut plan, &input.records, false)
                        .await?
                        .is_err();
                if is_timer {
                    subject = plan.describe(&keyed.operator, 0);
                }
                if is_alone {
                    what = format!("on {subject}, {what}");
                }
                return Err(Halt::Crashed {
                    node: index,
                    what,
                    is_timer,
                    failure: Some(failure),
                });
            }
        };
        let events = plan.event_count();
        let finished = plan.finish(&keyed.operator, node.child.outputs().len(), results);
        let mut finished = finished.map_err(|what| Halt::Crashed {
            node: index,
            what: format!("child `{name}` {what}"),
            is_timer: false,
            failure: None,
        })?;
        self.events[index] += events;
        for output in &mut finished.outputs {
            self.adopt(attempt, output, &finished.causes, origins);
        }
        let stopped = |reason: String| format!("child `{name}` stopped it: {reason}");
        attempt.stop = attempt.stop.take().or(finished.stop.map(stopped));
        attempt.staged.push(finished.staged);
        Ok(finished.outputs)
    }

    /// The outer error fails the step. A refusal names an event of the plan.
    async fn call_lanes(
        &mut self,
        index: usize,
        keyed: &KeyedNode,
        plan: &mut Plan,
        rows: &Records,
        may_split: bool,
    ) -> Result<Result<Vec<(Lane, KeyedOutcome)>, KeyedFailure>, String> {
        let (node, events) = (&self.graph.nodes[index], plan.event_count() as u64);
        let expected =
            Duration::from_nanos(keyed.nanos_per_event.load(Relaxed).saturating_mul(events));
        let lanes =
            (expected.div_duration_f32(MIN_LANE_TIME) as usize).clamp(1, self.config.max_lanes);
        let (lanes, mut calls): (Vec<_>, Vec<_>) = plan
            .calls(&keyed.operator, self.state, rows, lanes)?
            .into_iter()
            .unzip();
        let limit = (self.has_timed_out && may_split)
            .then(|| expected * TRIAL_MARGIN + node.timeout.0 / TRIAL_SLACK);
        let call = |call| {
            let calling = call_child(node.child.clone(), call, self.call_kind);
            let (started, period) = (Instant::now(), node.timeout);
            async move {
                let result = match limit {
                    Some(limit) => (timeout(limit, calling).await)
                        .unwrap_or(Err(KeyedFailure::Failed(ChildFailure::TimedOut(period)))),
                    None => calling.await,
                };
                (result, started.elapsed())
            }
        };
        let Some(last) = calls.pop() else {
            return Ok(Ok(Vec::new()));
        };
        let others = Vec::from_iter(calls.into_iter().map(|it| {
            let (stats, calling) = (self.stats.clone(), call(it));
            AbortOnDropHandle::new(tokio::spawn(
                async move { stats.timed(calling).await }.in_current_span(),
            ))
        }));
        // Another worker can take the spawned lanes only once this task has yielded.
        if !others.is_empty() {
            tokio::task::yield_now().await;
        }
        let last = call(last).await;
        let mut results = try_join_all(others)
            .await
            .map_err(|panic| panic.to_string())?;
        results.push(last);

        let took: Duration = results.iter().map(|it| it.1).sum();
        let (mut outcomes, mut failures) = (Vec::new(), Vec::new());
        for (lane, (result, _)) in lanes.into_iter().zip(results) {
            match result {
                Ok(outcome) => outcomes.push((lane, outcome)),
                Err(KeyedFailure::Refused {
                    event,
                    retry,
                    reason,
                }) => {
                    let event = lane.events[event as usize];
                    failures.push(KeyedFailure::Refused {
                        event,
                        retry,
                        reason,
                    });
                }
                Err(failure) => failures.push(failure),
            }
        }
        let first = failures.into_iter().min_by_key(|it| match it {
            KeyedFailure::Failed(ChildFailure::Abort(_)) => (0, 0),
            KeyedFailure::Failed(_) => (1, 0),
            KeyedFailure::Refused { event, .. } => (2, *event),
        });
        if let Some(failure) = first {
            self.call_kind = CallKind::Trial;
            return Ok(Err(failure));
        }
        keyed
            .nanos_per_event
            .store(took.as_nanos() as u64 / events, Relaxed);
        node.health.worked();
        Ok(Ok(outcomes))
    }
}

async fn call_child(
    child: Arc<dyn Child>,
    call: KeyedCall,
    kind: CallKind,
) -> Result<KeyedOutcome, KeyedFailure> {
    let keyed = child.keyed();
    let not_keyed = || KeyedFailure::Failed(ChildFailure::Abort("it keeps no state".to_owned()));
    keyed.ok_or_else(not_keyed)?.run(&call, kind).await
}
