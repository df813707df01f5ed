//! What `weir check` says about a step's keyed state.

use weir_core::records::Field;
use weir_pipeline::{StateHome, StatePlan, Step};
use weir_state::StoredField;

const ONE_HOST: &str = "One host is active, and any others stand by.";
const REKEY: &str = "To scale by partitions, have a first step write the messages to one topic, \
                     with the state's key as the sink's `key`, and use `key = \"key\"` here.";

/// Each line, with its label.
pub(super) fn describe_state(step: &Step, assumes_state: bool) -> Vec<(&'static str, String)> {
    let Some(plan) = step.state_plan() else {
        return Vec::new();
    };
    let list = |fields: &[StoredField]| Field::list(&StoredField::to_fields(fields));
    let mut lines = Vec::new();
    if let Some((key, dedupe)) = plan
        .metadata
        .dedupe
        .as_ref()
        .zip(step.manifest.dedupe.as_ref())
    {
        lines.push((
            "dedupe",
            format!("by {}, within {}", list(key), dedupe.within),
        ));
    }
    for (name, child) in &plan.metadata.children {
        let owner = (!name.is_empty()).then(|| format!("of `{name}`, "));
        let key = match &child.key[..] {
            [] => "one key for all rows".to_owned(),
            key => format!("by {}", list(key)),
        };
        let owner = owner.unwrap_or_default();
        lines.push(("state", format!("{owner}{key}, with {}", child.windows)));
        lines.push(("", list(&child.state)));
    }
    let store = (plan.store_path.as_ref()).map(|it| format!("`{}`", it.display()));
    let assumption = match assumes_state {
        true => ", assuming `--state DIR`",
        false => "",
    };
    let store = store.unwrap_or_default() + assumption;
    lines.push(match &plan.home {
        StateHome::Changelog(it) => ("kept in", format!("{}; cached in {store}", it.description)),
        StateHome::Database(it) => ("kept in", format!("{it}; cached in {store}")),
        _ => ("kept in", store),
    });
    let sentences = promise(step, plan, assumes_state).into_iter();
    lines.extend(sentences.map(|it| ("", it.to_owned())));
    lines
}

fn promise(step: &Step, plan: &StatePlan, assumes_state: bool) -> Vec<&'static str> {
    let commits = "State is exactly once: it commits with the source's position.";
    let mut sentences = match &plan.shards {
        _ if plan.home == StateHome::Store && step.manifest.is_exactly_once() => return Vec::new(),
        Some(it) if it.is_partitioned => {
            return vec![commits, "It moves between hosts with its partitions."];
        }
        Some(_) => return vec![commits, ONE_HOST, REKEY],
        _ if step.manifest.is_exactly_once() => return Vec::new(),
        _ if step.descriptor().volatile => {
            vec!["State is at most once: a kill loses the changes since its last commit."]
        }
        _ if !plan.acknowledges_after_commit => vec![commits],
        _ => vec![
            match step.manifest.dedupe {
                Some(_) => "State is exactly once for a message that comes again within `within`.",
                None => "State is at least once; `[dedupe]` would make it exactly once.",
            },
            "Run it on one host only, because each would have state of its own.",
        ],
    };
    sentences.extend(
        assumes_state.then_some(match plan.acknowledges_after_commit {
            true => "Without `--state`, the step does not start.",
            false => "Without `--state`, each run starts with no state.",
        }),
    );
    sentences
}
