//! Runs one child on one batch, and retries the rows that the child asks to get again.

use std::time::Duration;

use tokio::time::sleep;
use weir_core::{Emitted, exponential_backoff};
use weir_manifest::Errors;

use super::{
    invoke::{CrashingRow, Invocation},
    node::Node,
};
use crate::failure::Failure;

pub(super) const MAX_BACKOFF: Duration = Duration::from_secs(60);

pub(crate) struct NodeOutput {
    pub outputs: Vec<Emitted>,
    pub failures: Vec<(usize, Failure)>,
    pub stop: Option<String>,
}

/// `index` is that of `node` in its graph, and `message_count` is the size of the batch. An error fails
/// the step.
pub(crate) async fn run_with_retries(
    index: usize,
    node: &Node,
    input: &Emitted,
    message_count: usize,
    errors: &Errors,
) -> Result<NodeOutput, String> {
    let mut parts: Vec<Vec<Emitted>> = vec![Vec::new(); node.child.outputs().len()];
    let (mut failures, mut stop) = (Vec::new(), None);
    let mut fail = |row: u32, what: String, attempts: usize, retry: bool| {
        let reason = format!("child `{}` {what}", node.name);
        let failure = Failure::of_child(index, reason, attempts).retryable_if(retry);
        failures.push((row as usize, failure));
    };
    let mut pending: Vec<u32> = (0..input.records.rows() as u32).collect();
    let mut waits = exponential_backoff(errors.backoff.0, MAX_BACKOFF);
    for attempt in 1..=errors.attempts.0 {
        let invoked = Invocation {
            node,
            input,
            message_count,
            errors,
        }
        .run(pending)
        .await?;
        for CrashingRow { row, failure, runs } in invoked.crashing {
            fail(row, failure.to_string(), attempt - 1 + runs, false);
        }
        let mut again = Vec::new();
        for outcome in invoked.outcomes {
            stop = stop.or(outcome.stop);
            (parts.iter_mut().zip(outcome.outputs)).for_each(|(parts, part)| parts.push(part));
            for refusal in outcome.refused {
                match attempt {
                    _ if refusal.retry && attempt < errors.attempts.0 => again.push(refusal),
                    1 => fail(
                        refusal.row,
                        format!("refused it: {}", refusal.reason),
                        1,
                        refusal.retry,
                    ),
                    _ => {
                        let what =
                            format!("refused it: {} (after {attempt} attempts)", refusal.reason);
                        fail(refusal.row, what, attempt, refusal.retry);
                    }
                }
            }
        }
        let Some(first) = again.first() else { break };
        let wait = waits.next().unwrap_or(MAX_BACKOFF);
        tracing::warn!(
            "trying {} rows again in {wait:.1?}: {}",
            again.len(),
            first.reason
        );
        sleep(wait).await;
        pending = again.iter().map(|refusal| refusal.row).collect();
        pending.sort_unstable();
    }
    Ok(NodeOutput {
        outputs: parts.into_iter().map(Emitted::merge).collect(),
        failures,
        stop,
    })
}
