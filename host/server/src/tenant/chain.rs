//! Describes a step's source, children and sinks for its status.

use weir_core::Child;
use weir_runtime::{PlannedStep, StartedChild};

use crate::{
    status::{ChainNode, MAX_LABEL_BYTES, NodeKind},
    text::truncate,
};

/// The source, then the children, then the sinks.
pub(super) fn chain(PlannedStep { step, children }: &PlannedStep) -> Vec<ChainNode> {
    let node = |kind, label: &str, from, output: Option<&str>, digest| ChainNode {
        kind,
        label: truncate(label, MAX_LABEL_BYTES),
        from,
        output: output.map(|it| truncate(it, MAX_LABEL_BYTES)),
        digest,
    };
    let child = |started: &StartedChild, from, output| {
        node(
            NodeKind::Child,
            &started.name,
            Some(from),
            output,
            Some(started.child.digest()),
        )
    };
    let mut chain = vec![node(
        NodeKind::Source,
        &step.descriptor().description,
        None,
        None,
        None,
    )];
    chain.extend(children.own().map(|own| child(own, 0, None)));
    // The place of what the step's first outputs come from.
    let first = chain.len() - 1;
    for (index, route) in step.routes.iter().enumerate() {
        let (from, output) = (route.from + first, Some(route.layout.output.as_str()));
        chain.push(match children.get(index + first) {
            Some(next) => child(next, from, output),
            None => node(NodeKind::Sink, &route.to, Some(from), output, None),
        });
    }
    chain.extend(
        (step.dead_letter()).map(|sink| node(NodeKind::DeadLetter, &sink, Some(first), None, None)),
    );
    chain
}
