//! Measures how soon a step with many keys reads again after a clean stop.

use std::time::Instant;

use weir_tests::{Project, Signal, eventually};

use super::{
    MILLION,
    clicks::{Click, Kind, Part, Workload},
    programs::{RUST_KEYED, STATELESS, prepare_step, project, start_step, state_keys},
    topics::Topics,
    totals::Totals,
};
use crate::{
    backlog::PARTITIONS,
    measure::{met_or_missed, min_median_max},
    setup::rounds,
};

const TARGET_SECONDS: f64 = 2.0;

/// A stopped step that has read every user's first click.
struct Step {
    project: Project,
    topics: Topics,
}

impl Step {
    fn new(part: Part, child: &str, more: &str) -> Self {
        let (project, topics) = (project(), Topics::new());
        prepare_step(&project, &topics, child, more);
        let step = Self { project, topics };
        step.read(part.clicks());
        step
    }

    /// Starts the step, and stops it once it has committed `clicks`. Returns the seconds until that
    /// commit from its start, and from when it got its partitions.
    fn read(&self, clicks: impl Iterator<Item = Click>) -> [f64; 2] {
        let Self { project, topics } = self;
        topics.send(clicks);
        rustix::fs::sync();
        let ends = topics.ends();
        let started = Instant::now();
        let mut running = start_step(project);
        topics.until_assigned(&mut running);
        let assigned = Instant::now();
        topics.until_committed(&mut running, &ends);
        let seconds = [started, assigned].map(|it| it.elapsed().as_secs_f64());
        running.end_with(Signal::TERM).exits(0);
        eventually("it has left its group", || {
            topics.kafka.members(&topics.to) == 0
        });
        seconds
    }
}

pub fn after_clean_stop() {
    let workload = Workload::new(Kind::Windows, MILLION, MILLION);
    let part = workload.first_part(workload.keys);
    let keyed = Step::new(part, RUST_KEYED, &state_keys(workload.kind));
    let stateless = Step::new(part, STATELESS, "");
    // One for each partition, in the window that is open.
    let at = part.end();
    let probes = || (0..PARTITIONS).map(move |user| Click { user, at });
    let by_round = (0..rounds()).map(|_| [&keyed, &stateless].map(|it| it.read(probes())));
    let by_round = Vec::from_iter(by_round);

    // The restarts must have kept every key's state.
    let Step { project, topics } = &keyed;
    let all_probes = (0..rounds()).flat_map(|_| probes());
    let expected = Totals::expected(workload, part.clicks().chain(all_probes));
    topics.send(part.closing_clicks());
    let mut running = start_step(project);
    topics.until_results(&mut running, expected.records);
    let found = Totals::read(topics.kafka, &topics.to);
    assert_eq!(found, expected, "the results are wrong");
    running.end_with(Signal::TERM).exits(0);

    println!(
        "\nA restart, until a new message of every partition is committed; median of {} runs",
        rounds()
    );
    let median =
        |step: usize, from: usize| min_median_max(by_round.iter().map(|it| it[step][from]))[1];
    let with_keys = format!("with {} keys", workload.keys);
    for (step, name) in [&with_keys, "without state"].into_iter().enumerate() {
        let (start, assigned) = (median(step, 0), median(step, 1));
        println!("  {name}: {start:.2} s from its start, {assigned:.2} s from getting partitions");
    }
    println!(
        "  target with state, {TARGET_SECONDS} s or less from getting partitions: {}",
        met_or_missed(median(0, 1) <= TARGET_SECONDS)
    );
}
