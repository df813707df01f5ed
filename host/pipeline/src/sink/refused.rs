//! The records that sinks refuse in a step with state. Their messages have been counted, so those do
//! not fail: each record is a dead letter of its own.

use weir_core::{Messages, records::Records};
use weir_manifest::Then;

use super::{
    delivery::{LOGGED_FAILURES, SinkGaveUp},
    error_policy::ErrorPolicy,
};
use crate::{dead_letter::to_records, transform::TransformGraph};

pub(super) struct RefusedOutput {
    pub leaf: usize,
    /// One row.
    pub record: Records,
    /// The message that it came from, if any.
    pub message: Option<usize>,
    pub reason: String,
}

/// Stores or drops the records, as `policy` says. Returns why the step fails if neither is allowed.
pub(super) async fn dispose(
    mut refused: Vec<RefusedOutput>,
    messages: &Messages,
    graph: &TransformGraph,
    policy: &ErrorPolicy,
) -> Result<Option<String>, SinkGaveUp> {
    let name = |it: &RefusedOutput| match it.message {
        Some(row) => format!("a record of {}", policy.name(messages, row)),
        None => "a record of a timer, a window or a whole batch".to_owned(),
    };
    let log = |verb: &str, all: &[RefusedOutput]| {
        for it in all.iter().take(LOGGED_FAILURES) {
            tracing::warn!("{verb} {}: {}", name(it), it.reason);
        }
        if all.len() > LOGGED_FAILURES {
            tracing::info!("{verb} {} more of that batch", all.len() - LOGGED_FAILURES);
        }
    };
    if let Some((sink, encoder)) = policy.dead_letter.as_ref().filter(|_| !refused.is_empty()) {
        let letters = refused.iter().filter_map(|it| {
            let position = it.message.map(|row| policy.name(messages, row));
            encoder.encode_record(graph, it.leaf, &it.record, position, &it.reason)
        });
        let unstored = sink.write(to_records(letters)).await.ok_or(SinkGaveUp)?;
        let mut stored = std::mem::take(&mut refused);
        for refusal in unstored.into_iter().rev() {
            let mut record = stored.remove(refusal.row);
            record.reason += &format!("; and as a dead letter, {}", refusal.reason);
            refused.push(record);
        }
        refused.reverse();
        log("dead-lettered", &stored);
    }
    // A broker must not take back a message that has been counted.
    if let Some(first) = refused
        .first()
        .filter(|_| policy.errors.then != Then::Skip && !policy.is_listener)
    {
        return Ok(Some(format!(
            "{}: {}; fix the cause, or use `[dead_letter]` or `errors.then = \"skip\"` to go on past such records",
            name(first),
            first.reason
        )));
    }
    log("skipped", &refused);
    Ok(None)
}
