//! Measures how soon a step with many keys reads again after a clean stop.

use std::time::Instant;

use weir_tests::{Project, Running, Signal, eventually};

use super::{
    MILLION,
    clicks::{Click, Kind, MINUTE, Workload},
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

/// A gap and the default lateness, after which a session closes.
const CLOSES_AFTER: i64 = MINUTE + 5_000;

/// A step that has read a backlog, and has stopped.
struct Step {
    project: Project,
    topics: Topics,
}

impl Step {
    fn new(child: &str, more: &str, backlog: impl Iterator<Item = Click>) -> Self {
        let (project, topics) = (project(), Topics::new());
        prepare_step(&project, &topics, child, more);
        topics.send(backlog);
        let step = Self { project, topics };
        step.stop(start_step(&step.project));
        step
    }

    fn stop(&self, mut running: Running) {
        let topics = &self.topics;
        topics.until_committed(&mut running, &topics.ends());
        running.end_with(Signal::TERM).exits(0);
        eventually("it has left its group", || {
            topics.kafka.members(&topics.to) == 0
        });
    }

    /// Runs the step until `clicks` have given that many `results`. Returns the seconds until then
    /// from its start, and from when it got its partitions.
    fn restart(&self, clicks: impl Iterator<Item = Click>, results: usize) -> [f64; 2] {
        let Self { project, topics } = self;
        let wanted = topics.kafka.count(&topics.to) + results;
        topics.send(clicks);
        rustix::fs::sync();
        let started = Instant::now();
        let mut running = start_step(project);
        topics.until_assigned(&mut running);
        let assigned = Instant::now();
        topics.until_results(&mut running, wanted);
        let seconds = [started, assigned].map(|it| it.elapsed().as_secs_f64());
        self.stop(running);
        seconds
    }
}

pub fn after_clean_stop() {
    let workload = Workload::new(Kind::Sessions, MILLION, MILLION);
    let part = workload.first_part(workload.keys);
    // For each round, every partition has an early session of a further user. That round's probes
    // close it, and leave all other sessions open.
    let early_time = |round: usize| part.end() - MINUTE + 100 * round as i64;
    let early = (0..rounds() * PARTITIONS).map(|index| Click {
        user: workload.keys + index,
        at: early_time(index / PARTITIONS),
    });
    let probes = |round| {
        let at = early_time(round) + CLOSES_AFTER;
        (0..PARTITIONS).map(move |user| Click { user, at })
    };
    let backlog = || early.clone().chain(part.clicks());
    let keyed = Step::new(RUST_KEYED, &state_keys(workload.kind), backlog());
    let stateless = Step::new(STATELESS, "", backlog());
    let restart_both = |round| [&keyed, &stateless].map(|it| it.restart(probes(round), PARTITIONS));
    let by_round = Vec::from_iter((0..rounds()).map(restart_both));

    // The restarts must have kept every key's state.
    let all = backlog().chain((0..rounds()).flat_map(probes));
    let expected = Totals::expected(workload.kind, all);
    keyed.restart(part.closing_clicks(), workload.keys);
    let found = Totals::read(keyed.topics.kafka, &keyed.topics.to);
    assert_eq!(found, expected, "the results are wrong");

    println!(
        "\nA restart, until every partition has given a result; median of {} runs",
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
