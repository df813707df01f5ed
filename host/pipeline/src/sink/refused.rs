//! The records that sinks refuse in a step with state. Their messages have been counted, so those do
//! not fail: each record is a dead letter of its own.

use weir_core::{FailedMessage, Fate, Messages, records::Records};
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

impl RefusedOutput {
    pub fn letter(
        &self,
        messages: &Messages,
        graph: &TransformGraph,
        policy: &ErrorPolicy,
    ) -> Option<Vec<u8>> {
        let position = self.message.map(|row| policy.name(messages, row));
        let encoder = policy.dead_letter.as_ref()?;
        encoder.encode_record(graph, self.leaf, &self.record, position, &self.reason)
    }

    /// What to tell the sender of its message, if it has one.
    pub fn report(&self, messages: &Messages, fate: Fate) -> Option<FailedMessage> {
        Some(FailedMessage {
            position: messages.positions[self.message?].clone(),
            reason: self.reason.clone(),
            fate,
        })
    }

    fn name(&self, messages: &Messages, policy: &ErrorPolicy) -> String {
        match self.message {
            Some(row) => format!("a record of {}", policy.name(messages, row)),
            None => "a record of a timer, a window or a whole batch".to_owned(),
        }
    }
}

/// Writes the records as dead letters. Returns those that are stored, and those that are not.
pub(super) async fn store(
    mut refused: Vec<RefusedOutput>,
    messages: &Messages,
    graph: &TransformGraph,
    policy: &ErrorPolicy,
) -> Result<(Vec<RefusedOutput>, Vec<RefusedOutput>), SinkGaveUp> {
    let mut stored = Vec::new();
    if let Some((sink, _)) = policy.dead_letters().filter(|_| !refused.is_empty()) {
        let letters = (refused.iter()).filter_map(|it| it.letter(messages, graph, policy));
        let unstored = sink.write(to_records(letters)).await.ok_or(SinkGaveUp)?;
        stored = std::mem::take(&mut refused);
        for refusal in unstored.into_iter().rev() {
            let mut record = stored.remove(refusal.row);
            record.reason += &format!("; and as a dead letter, {}", refusal.reason);
            refused.push(record);
        }
        refused.reverse();
    }
    Ok((stored, refused))
}

/// Why the step fails, if it may not drop the records that are `unstored`.
pub(super) fn step_failure(
    unstored: &[RefusedOutput],
    messages: &Messages,
    policy: &ErrorPolicy,
) -> Option<String> {
    // A broker must not take back a message that has been counted.
    let may_drop = policy.errors.then == Then::Skip || policy.is_listener;
    let first = unstored.first().filter(|_| !may_drop)?;
    Some(format!(
        "{}: {}; fix the cause, or use `[dead_letter]` or `errors.then = \"skip\"` to go on past such records",
        first.name(messages, policy),
        first.reason
    ))
}

pub(super) fn log(verb: &str, all: &[RefusedOutput], messages: &Messages, policy: &ErrorPolicy) {
    for it in all.iter().take(LOGGED_FAILURES) {
        tracing::warn!("{verb} {}: {}", it.name(messages, policy), it.reason);
    }
    if all.len() > LOGGED_FAILURES {
        tracing::info!("{verb} {} more of that batch", all.len() - LOGGED_FAILURES);
    }
}
