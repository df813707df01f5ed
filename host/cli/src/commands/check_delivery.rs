//! What `weir check` says about how often a step's records are delivered.

use weir_manifest::{Ack, Then};
use weir_pipeline::{CommitPoint, Step, TransactionPlan};

pub(super) fn guarantee(step: &Step, assumes_state: bool) -> Vec<String> {
    let mut sentences = match step.transaction_plan() {
        Some(plan) => exactly_once(step, plan, assumes_state),
        None => without_transactions(step),
    };
    sentences.push(on_failure(step));
    sentences
}

fn exactly_once(step: &Step, plan: &TransactionPlan, assumes_state: bool) -> Vec<String> {
    let (source, place) = (step.descriptor(), &plan.description);
    let (has_position, has_state) = (
        source.stores_position || source.has_offsets,
        step.manifest.has_state(),
    );
    let with = match (has_position, has_state) {
        (true, true) => "the state and the source's position",
        (true, false) => "the source's position",
        (false, _) => "the state",
    };
    let mut sentences = vec![match plan.point {
        CommitPoint::Source => format!(
            "Exactly once for `read_committed` readers: records commit with {with}, in {place}."
        ),
        CommitPoint::Database => format!("Exactly once: rows commit with {with}, in {place}."),
        CommitPoint::Store => {
            format!("Exactly once in each file: its length commits with {with}, in {place}.")
        }
    }];
    let mut add =
        |is_true: bool, sentence: &str| sentences.extend(is_true.then(|| sentence.to_owned()));
    add(
        !has_position,
        "A message that comes again is known by `[dedupe]`, and only within `within`.",
    );
    add(
        plan.point == CommitPoint::Store,
        match assumes_state {
            true => {
                "It needs `--state DIR` and one host, and fails if another program changes a file."
            }
            false => "It needs one host, and fails if another program changes a file.",
        },
    );
    add(
        plan.point == CommitPoint::Database && !source.has_offsets,
        "Run it on one host: a second would take it over, and stop the first.",
    );
    add(!has_state, "A message goes to all of its sinks or to none.");
    let grants = || step.manifest.children().map(|it| &it.allow);
    add(
        grants().any(|it| !it.http.is_empty()),
        "A child's HTTP requests are at least once.",
    );
    let mut folders = grants().flat_map(|it| &it.dirs);
    add(
        folders.any(|it| it.write),
        "A child's own writes to files are at least once.",
    );
    sentences
}

fn without_transactions(step: &Step) -> Vec<String> {
    let descriptor = step.descriptor();
    let (delivery, otherwise) = match (step.manifest.batch.ack, descriptor.volatile) {
        (Ack::Received, _) => (
            "At most once: a message is acknowledged as soon as it is read.",
            "A failure or a kill loses the messages in flight.".to_owned(),
        ),
        (Ack::Completed, volatile) => (
            match volatile {
                true => "At most once: a message is done when every sink has its records.",
                false => "At least once: a message is done when every sink has its records.",
            },
            format!(
                "A message that does not get that far {}.",
                descriptor.unsettled_note
            ),
        ),
    };
    vec![delivery.to_owned(), otherwise]
}

fn on_failure(step: &Step) -> String {
    let descriptor = step.descriptor();
    let on_failure = match step.manifest.errors.then {
        Then::Stop => "A failed message fails the step.",
        Then::Reject | Then::Skip
            if descriptor.answers_senders() && step.manifest.batch.ack == Ack::Completed =>
        {
            "A failed message is logged and refused, and its sender is told why."
        }
        Then::Reject if descriptor.answers_senders() => "A failed message is logged and dropped.",
        Then::Reject if descriptor.is_listener => {
            "A failed message is logged and lost, and ends its sender's connection."
        }
        Then::Reject => "A failed message is rejected: the broker dead-letters or drops it.",
        Then::Requeue => "A failed message goes back to be delivered again.",
        Then::Skip => "A failed message is logged and dropped.",
    };
    match step.dead_letter() {
        Some(sink) => format!("A failed message goes whole to {sink}."),
        None => on_failure.to_owned(),
    }
}
