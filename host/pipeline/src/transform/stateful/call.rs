//! Calls a keyed child, and says why a call has failed.

use std::sync::Arc;

use tokio::time::timeout;
use weir_core::{
    CallKind, Child, ChildFailure, Emitted, KeyedCall, KeyedFailure, KeyedOutcome, records::Records,
};
use weir_state::{Lane, Plan};

use super::{
    attempt::{Attempt, Halt},
    run::BatchRun,
};
use crate::transform::state_config::KeyedNode;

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
        if let Some(due) = keyed
            .operator
            .feeds_keyed_child
            .then(|| plan.inexact_timer(&results))
            .flatten()
        {
            return Err(Halt::Overdue { node: index, due });
        }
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
        let (node, events) = (&self.graph.nodes[index], plan.event_count());
        let expected = node.health.expected_time(events);
        let calls = plan.calls(&keyed.operator, self.state, rows, self.lanes_for(expected))?;
        let (lanes, calls): (Vec<_>, Vec<_>) = calls.into_iter().unzip();
        let limit = (self.has_timed_out && may_split)
            .then(|| expected * TRIAL_MARGIN + node.timeout.0 / TRIAL_SLACK);
        let calls = calls.into_iter().map(|call| {
            let calling = call_child(node.child.clone(), call, self.call_kind);
            let timed_out = KeyedFailure::Failed(ChildFailure::TimedOut(node.timeout));
            async move {
                match limit {
                    Some(limit) => timeout(limit, calling).await.unwrap_or(Err(timed_out)),
                    None => calling.await,
                }
            }
        });
        let (results, took) = self.side_by_side(calls.collect()).await?;

        let (mut outcomes, mut failures) = (Vec::new(), Vec::new());
        for (lane, result) in lanes.into_iter().zip(results) {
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
        if events > 0 {
            node.health.note_time(events, took);
            node.health.worked();
        }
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
