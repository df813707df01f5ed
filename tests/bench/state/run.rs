//! Measures one run that counts a backlog of clicks.
//!
//! Results come in bursts, so their number does not show how far a program has read. The timed
//! clicks therefore wait in an open transaction while the program starts and warms up, and the clock
//! runs from that transaction's commit to the last result.

use std::time::Instant;

use weir_tests::{Project, Running};

use super::{
    clicks::{Part, Workload},
    programs::delete_state,
    topics::Topics,
    totals::Totals,
};
use crate::measure::{Usage, cpu_seconds, peak_mebibytes};

/// The warm-up has a fifth as many clicks as are timed, up to this many.
const MAX_WARM_UP: usize = 600_000;

/// The same clicks for many runs, and their results.
pub struct Input {
    workload: Workload,
    warm_up: Part,
    timed: Part,
    warm_up_results: usize,
    expected: Totals,
}

impl Input {
    pub fn new(workload: Workload) -> Self {
        let warm_up = workload.first_part((workload.count / 5).min(MAX_WARM_UP));
        let timed = warm_up.next(workload.count);
        // The windows of the last closing clicks stay open.
        let closed = (warm_up.clicks().chain(warm_up.closing_clicks())).chain(timed.clicks());
        Self {
            workload,
            warm_up,
            timed,
            warm_up_results: Totals::expected(workload.kind, warm_up.clicks()).records,
            expected: Totals::expected(workload.kind, closed),
        }
    }

    /// Times the program that `start` starts, and checks its results and its offsets.
    pub fn measure_run(&self, project: &Project, start: impl Fn(&Topics) -> Running) -> Usage {
        let (topics, warm_up, timed) = (Topics::new(), self.warm_up, self.timed);
        topics.send(warm_up.clicks().chain(warm_up.closing_clicks()));
        let held = topics.hold(timed.clicks().chain(timed.closing_clicks()));
        // Writing the broker's files back would otherwise disturb the timed part.
        rustix::fs::sync();

        let mut running = start(&topics);
        topics.until_results(&mut running, self.warm_up_results);
        let (id, broker) = (running.process.id(), topics.kafka.process_id());
        let (cpu, broker_cpu) = (cpu_seconds(id), broker.map(cpu_seconds));
        // The broker answers before it writes the markers that let consumers read.
        held.release();
        let clock = Instant::now();
        topics.until_results(&mut running, self.expected.records);
        let seconds = clock.elapsed().as_secs_f64();
        let cpu = cpu_seconds(id) - cpu;
        let broker_cpu = broker.map(cpu_seconds).zip(broker_cpu);

        topics.until_committed(&mut running, &topics.ends());
        let usage = Usage {
            messages: self.workload.count as f64,
            seconds,
            cpu_seconds: cpu,
            broker_cpu_seconds: broker_cpu.map(|(end, start)| end - start),
            peak_mebibytes: peak_mebibytes(id).unwrap(),
        };
        let found = Totals::read(topics.kafka, &topics.to);
        assert_eq!(found, self.expected, "the results are wrong");
        drop(running);
        delete_state(project);
        usage
    }
}
