//! Thousands of seeded schedules, with faults in the source, the children, the sinks and the
//! acknowledgements, and with kills and shutdowns.

use std::thread;

use fastrand::Rng;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;
use weir_pipeline::StepOutcome;

use crate::harness::*;

const SCHEDULES: u64 = 3000;

const GOOD: [&str; 7] = ["", "", "", "copies=3", "heavy", "retry=2", "slow=40"];
const BAD: [&str; 6] = [
    "refuse",
    "crash",
    "invalid",
    "retry=999999",
    "unwanted",
    "next:crash",
];
const FILTERED: &str = "copies=0";

#[test]
fn whatever_fails_each_acknowledged_message_was_delivered_filtered_or_dead_lettered() {
    let threads = thread::available_parallelism().unwrap().get();
    let run_share = |first: usize| {
        let mut builder = tokio::runtime::Builder::new_current_thread();
        let runtime = builder.enable_time().start_paused(true).build().unwrap();
        for seed in (0..SCHEDULES).skip(first).step_by(threads) {
            runtime.block_on(Schedule::new(seed).run());
        }
    };
    thread::scope(|scope| {
        for first in 0..threads {
            scope.spawn(move || run_share(first));
        }
    });
}

struct Schedule {
    seed: u64,
    random: Rng,
    orders: Vec<&'static str>,
    ordered: bool,
    prefetch: usize,
    /// Neither a fault nor a kill.
    is_calm: bool,
}

impl Schedule {
    fn new(seed: u64) -> Self {
        let mut random = Rng::with_seed(seed);
        let orders = (0..random.usize(1..40)).map(|_| match random.u8(..10) {
            0 => random.choice(BAD).unwrap(),
            1 => FILTERED,
            _ => random.choice(GOOD).unwrap(),
        });
        Self {
            seed,
            orders: orders.collect(),
            ordered: random.u8(..4) > 0,
            prefetch: random.usize(1..25),
            is_calm: random.u8(..5) == 0,
            random,
        }
    }

    async fn run(mut self) {
        let mut arrival = 0;
        let messages = self.orders.iter().enumerate().map(|(number, order)| {
            arrival += self.random.u64(..8);
            (arrival, format!("{number} {order}"))
        });
        let mut harness = Harness::timed(messages);
        let chance = if self.is_calm {
            0.0
        } else {
            self.random.f64() * 0.15
        };
        harness.state().faults = Some((self.random.fork(), chance));
        let sections = format!(
            "[[downstream]]\nfrom = 'rows'\ntype = 'child'\ncomponent = 'next'\n{}{DEAD}\
             [errors]\nbackoff = '5ms'\nmax_crashes = 0\nfirst_connect = 0\n\
             [batch]\nsize = {}\nconcurrency = {}\nduration = '{}ms'\nprefetch = {}\nordered = {}",
            OUT.replace("rows", "next.rows"),
            self.random.usize(1..12),
            self.random.usize(1..5),
            self.random.usize(1..30),
            self.prefetch,
            self.ordered,
        );
        for run in 0.. {
            if harness.left().is_empty() {
                break;
            }
            assert!(run < 200, "seed {}: no progress", self.seed);
            harness.shutdown = CancellationToken::new();
            let interruption = async {
                sleep(millis(self.random.u64(..200 << run.min(8)))).await;
                if self.is_calm || self.random.bool() {
                    harness.shutdown.cancel();
                    std::future::pending::<()>().await;
                }
            };
            tokio::select! {
                biased;
                ending = harness.run(&sections) => assert!(
                    matches!(ending, StepOutcome::Clean(_)) || !self.is_calm,
                    "seed {}: {ending:?}",
                    self.seed
                ),
                // Dropping the step is a kill.
                () = interruption => {}
            }
        }
        self.check(&harness);
    }

    fn check(&self, harness: &Harness) {
        let seed = self.seed;
        let number = |text: &String| word(text.as_bytes()).parse::<usize>().unwrap();
        let out: Vec<usize> = harness.delivered("out").iter().map(number).collect();
        let dead: Vec<usize> = harness.dead().iter().map(number).collect();
        let state = harness.state();
        assert_eq!(
            state.acknowledged,
            numbers(0..self.orders.len()),
            "seed {seed}"
        );
        assert!(state.most_held <= self.prefetch, "seed {seed}");

        for (message, (order, then)) in self.orders.iter().zip(&state.acknowledged_at).enumerate() {
            let (records, letters) = match *order {
                "copies=3" => (3, 0),
                FILTERED => (0, 0),
                _ if BAD.contains(order) => (0, 1),
                _ => (1, 0),
            };
            for (sink, all, due) in [("out", &out, records), ("dead", &dead, letters)] {
                let count = |some: &[usize]| some.iter().filter(|&&it| it == message).count();
                let by_then = count(&all[..then.get(sink).copied().unwrap_or(0)]);
                assert!(
                    by_then >= due,
                    "seed {seed}: {message} was acknowledged before `{sink}` had it"
                );
                if self.is_calm || due == 0 {
                    assert_eq!(count(all), due, "seed {seed}: {message} in `{sink}`");
                }
            }
        }
        let mut seen = std::collections::BTreeSet::new();
        let firsts: Vec<&usize> = out.iter().filter(|it| seen.insert(**it)).collect();
        assert!(firsts.is_sorted() || !self.ordered, "seed {seed}: {out:?}");
    }
}
