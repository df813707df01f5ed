//! RocketMQ as the source of a step with state.

use std::collections::BTreeSet;

use weir_tests::{
    Project, Signal,
    systems::{IN, RocketTopics, System},
};

use super::{BY_MINUTE, click, step, time, totals};
use crate::TO_STDOUT;

/// `keys` extend `[source]`, and `more` `[child.state]`.
fn counting(rocket: &RocketTopics, keys: &str, more: &str) -> Project {
    step(
        &format!("{}\n{keys}", rocket.source()),
        TO_STDOUT,
        &format!("component = 'visits.wasm'\n{BY_MINUTE}{more}\n[batch]\nduration = '10ms'"),
    )
}

fn clicks(seconds: impl Iterator<Item = usize>) -> Vec<Vec<u8>> {
    seconds.map(|it| click(it, "a", it).into_bytes()).collect()
}

#[test]
fn each_queue_of_a_backlog_has_its_own_time_and_an_empty_retry_queue_has_none() {
    let rocket = RocketTopics::mock(2);
    // Each queue gets the same twenty minutes, and then a click that closes them.
    let queue = clicks((0..1200).step_by(10).chain([2000]));
    rocket.put(IN, &[queue.clone(), queue].concat());
    let step = counting(&rocket, "", "idle = '1h'");
    let mut weir = step.start();
    weir.until("all are closed", |it| totals(&it.stdout()).len() >= 20);
    let expected = (0..20).map(|minute| ("a".to_owned(), time(minute * 60), 12));
    assert_eq!(
        totals(&weir.end_with(Signal::TERM).exits(0).stdout),
        BTreeSet::from_iter(expected)
    );
}

#[test]
fn a_broadcast_whose_queue_has_changed_needs_a_reset() {
    let rocket = RocketTopics::mock(1);
    rocket.put(IN, &clicks(0..3));
    let step = counting(&rocket, "model = 'broadcasting'", "[stop]\nmessages = 3");
    step.run().exits(0);
    rocket.state().lose_newest(3);
    rocket.put(IN, &clicks(0..3));
    step.run()
        .exits(1)
        .says("has lost its newest messages")
        .says("weir state reset");
}
