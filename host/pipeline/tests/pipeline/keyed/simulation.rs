//! Seeded schedules of a step with state, compared with the reference: over sources, windows, batch
//! sizes, lanes, cache sizes, failing rows, faults, kills and rebalances.

use std::{collections::BTreeMap, fmt::Debug, thread};

use fastrand::Rng;
use tokio::time::sleep;
use weir_pipeline::{CommitPoint, StepOutcome};

use super::{
    child::lines,
    host::{Machine, OUT},
    reference::{Expected, Job, Windows},
    world::{Event, SourceKind, World},
};
use crate::harness::{DEAD, millis};

const SCHEDULES: u64 = 300;

/// The windows of a second keyed child, which adds up the first one's.
const ROLLUP: i64 = 60;

/// The time of each partition's last row, which closes all earlier windows.
const FAR: i64 = 100_000;

#[test]
fn results_are_those_of_the_reference_whatever_happens() {
    for_each_seed(async |seed| Schedule::new(seed).run().await);
}

#[test]
fn with_exactly_once_delivery_no_record_comes_twice_either() {
    for_each_seed(async |seed| Schedule::new(seed).exactly_once().run().await);
}

pub fn for_each_seed(run: impl AsyncFn(u64) + Sync) {
    let threads = thread::available_parallelism().unwrap().get();
    let run_share = |first: usize| {
        let mut builder = tokio::runtime::Builder::new_current_thread();
        let runtime = builder.enable_time().start_paused(true).build().unwrap();
        for seed in (0..SCHEDULES).skip(first).step_by(threads) {
            runtime.block_on(run(seed));
        }
    };
    thread::scope(|scope| {
        for first in 0..threads {
            scope.spawn(move || run_share(first));
        }
    });
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Shape {
    Alone,
    BehindStateless,
    BeforeRollup,
}

#[derive(Debug)]
struct Schedule {
    #[expect(dead_code, reason = "a failure prints it")]
    seed: u64,
    random: Rng,
    kind: SourceKind,
    job: Job,
    shape: Shape,
    /// A key's rows are in any partition, so one host has all state.
    keys_span: bool,
    /// Neither a fault nor a kill.
    is_calm: bool,
    commit_point: Option<CommitPoint>,
}

impl Schedule {
    fn new(seed: u64) -> Self {
        let mut random = Rng::with_seed(seed);
        let kind = random
            .choice([
                SourceKind::File,
                SourceKind::Queue,
                SourceKind::Log,
                SourceKind::Log,
            ])
            .unwrap();
        let windows = match random.u8(..5) {
            0 => Windows::Fixed {
                size: 10,
                every: 10,
            },
            1 => Windows::Fixed {
                size: 20,
                every: random.i64(3..12),
            },
            2 => Windows::None {
                ttl: random.bool().then(|| random.i64(5..40)),
            },
            _ => Windows::Sessions {
                gap: random.i64(3..15),
            },
        };
        let is_fixed = matches!(windows, Windows::Fixed { .. });
        let keys_span = kind == SourceKind::Log && is_fixed && random.bool();
        let shape = match random.u8(..3) {
            0 => Shape::BehindStateless,
            1 if is_fixed && (keys_span || kind != SourceKind::Log) => Shape::BeforeRollup,
            _ => Shape::Alone,
        };
        let job = Job {
            windows,
            lateness: random.i64(0..10),
            skips_late: random.bool(),
            dedupes: kind == SourceKind::Queue || random.bool(),
        };
        let is_calm = random.u8(..4) == 0;
        Self {
            seed,
            random,
            kind,
            job,
            shape,
            keys_span,
            is_calm,
            commit_point: None,
        }
    }

    fn exactly_once(mut self) -> Self {
        let points = [
            CommitPoint::Database,
            CommitPoint::Store,
            CommitPoint::Source,
        ];
        let possible = 2 + usize::from(self.kind == SourceKind::Log);
        (self.commit_point, self.is_calm) =
            (self.random.choice(&points[..possible]).copied(), false);
        self
    }

    fn events(&mut self, partition: i64) -> Vec<Event> {
        let (random, mut events) = (&mut self.random, Vec::<Event>::new());
        let (mut time, mut arrival) = (random.i64(-50..50), 0);
        let owner = if self.keys_span { 0 } else { partition };
        for number in 0..random.i64(1..60) {
            (time, arrival) = (
                time + random.i64(0..5).pow(2) / 2,
                arrival + random.u64(..30),
            );
            let orders = ["refuse", "retry", "crash", "unfit"];
            let mut event = Event {
                id: partition * 1000 + number,
                key: (random.u8(..40) > 0).then(|| format!("{owner}{}", random.char('a'..='d'))),
                at: time
                    - if random.u8(..4) == 0 {
                        random.i64(0..30)
                    } else {
                        0
                    },
                order: match random.u8(..10) {
                    0 => {
                        orders
                            [random.usize(..3 + usize::from(self.shape == Shape::BehindStateless))]
                    }
                    1..5 => "slow",
                    _ => "",
                },
                arrival: millis(arrival),
            };
            if let Some(original) = random.choice(&events).filter(|_| random.u8(..6) == 0) {
                (event.id, event.key) = (original.id, original.key.clone());
            }
            events.push(event);
        }
        if self.kind != SourceKind::File {
            events.push(super::world::event(
                partition * 1000 + 999,
                &format!("{owner}z"),
                FAR,
            ));
        }
        events
    }

    fn manifest(&mut self) -> String {
        let Job {
            windows,
            lateness,
            skips_late,
            dedupes,
        } = self.job;
        let key = if self.keys_span { "user" } else { "key" };
        let windows = match windows {
            Windows::None { ttl } => format!("ttl = '{}s'", ttl.unwrap_or(0)),
            Windows::Fixed { size, every } => {
                format!("window = {{ size = '{size}s', every = '{every}s' }}")
            }
            Windows::Sessions { gap } => format!("window = {{ gap = '{gap}s' }}"),
        };
        let late = if skips_late { "skip" } else { "fail" };
        let common = format!(
            "time = 'at'\nidle = 0\nlateness = '{lateness}s'\nlate = '{late}'\n{windows}\n"
        );
        let (further, next_out) = (
            "[[downstream]]\ntype = 'child'\ncomponent = 'next'\n",
            format!("{OUT}from = 'next.out'\n"),
        );
        let children = match self.shape {
            Shape::Alone => format!("[child.state]\nkey = '{key}'\n{common}{OUT}"),
            Shape::BehindStateless => {
                format!(
                    "{further}keep = ['{key}']\n[downstream.state]\nkey = '{key}'\n{common}{next_out}"
                )
            }
            Shape::BeforeRollup => format!(
                "[child.state]\nkey = '{key}'\n{common}{OUT}{further}[downstream.state]\ntime = 'at'\n\
                 lateness = '20s'\nwindow = {{ size = '{ROLLUP}s' }}\n{next_out}"
            ),
        };
        let dedupe = if dedupes {
            "[dedupe]\nkey = ['id', 'key']\nwithin = '1000d'\n"
        } else {
            ""
        };
        format!(
            "{children}{dedupe}{DEAD}[errors]\nbackoff = '5ms'\nmax_crashes = 0\nfirst_connect = 0\n\
             [batch]\nsize = {}\nconcurrency = {}\nduration = '{}ms'\nprefetch = {}",
            self.random.choice([1, 2, 5, 17, 100]).unwrap(),
            self.random.usize(1..5),
            self.random.choice([1, 20, 400]).unwrap(),
            self.random.usize(1..120),
        )
    }

    async fn run(mut self) {
        let (partitions, hosts) = match self.kind {
            SourceKind::Log if self.commit_point == Some(CommitPoint::Store) => {
                (self.random.i64(1..4), 1)
            }
            SourceKind::Log => (self.random.i64(1..4), self.random.usize(1..4)),
            _ => (1, 1),
        };
        let world = World::new(
            self.kind,
            (0..partitions).map(|it| self.events(it)).collect(),
        );
        world.state().commit_point = self.commit_point;
        world.state().random = self.random.fork();
        world.state().chance = if self.is_calm {
            0.0
        } else {
            self.random.f64() * 0.08
        };
        let machines = Vec::from_iter((0..hosts).map(|number| {
            let mut machine = Machine::new(&world, number);
            machine.state_memory = self.random.choice([0, 1000, usize::MAX]).unwrap();
            (machine, self.manifest(), self.random.fork())
        }));
        let mut random = self.random.fork();
        let rebalancing = async {
            for round in 1.. {
                sleep(millis(random.u64(..300 * round))).await;
                let mut state = world.state();
                let shard = &mut state.owners[random.usize(..partitions as usize)];
                shard.1 = random.usize(..hosts);
                // The owner has been silent for too long, and is not asked.
                shard.0.take_if(|_| !self.is_calm && random.bool());
            }
        };
        let running = machines
            .into_iter()
            .map(|(machine, sections, random)| keep_running(machine, sections, random, &self));
        tokio::select! {
            biased;
            _ = futures::future::join_all(running) => {}
            () = rebalancing => {}
        }
        self.check(&world);
    }

    fn check(&self, world: &World) {
        let partitions = world.state().partitions.clone();
        let results = partitions
            .iter()
            .map(|it| self.job.expected(it, self.kind == SourceKind::File));
        let (mut records, mut failed, mut closed) = (Vec::new(), Vec::new(), BTreeMap::new());
        for Expected {
            windows,
            lines,
            failed: ids,
            watermark,
        } in results
        {
            records.extend(lines);
            failed.extend(ids);
            for (window, (count, sum)) in windows.into_iter().filter(|it| it.0.2 <= watermark) {
                let total: &mut (i64, i64) = closed.entry(window).or_default();
                *total = (total.0 + count, total.1 + sum);
            }
        }
        let mut rollups = BTreeMap::new();
        for ((key, start, end), (count, sum)) in closed {
            records.push(format!("close|{key}|{start}|{end}|{count}|{sum}"));
            let rollup: &mut (i64, i64) =
                rollups.entry(start - start.rem_euclid(ROLLUP)).or_default();
            *rollup = (rollup.0 + 1, rollup.1 + count);
        }
        if self.shape == Shape::BeforeRollup {
            let line =
                |(start, (count, sum))| format!("close||{start}|{}|{count}|{sum}", start + ROLLUP);
            records.extend(rollups.into_iter().map(line));
        }
        let dead = world
            .letters()
            .into_iter()
            .map(|it| it["fields"]["id"].as_i64().unwrap());
        // After a fault a record may come twice, but never with other values.
        let may_repeat = !self.is_calm && self.commit_point.is_none();
        let [found, records] =
            [lines(world.delivered("out")), records].map(|it| sorted(it, may_repeat));
        assert_eq!(found, records, "{self:?}");
        // A failed message leaves no `[dedupe]` key, so it fails again if a queue gives it again.
        let may_repeat = may_repeat || (!self.is_calm && self.kind == SourceKind::Queue);
        let [dead, failed] = [dead.collect(), failed].map(|it| sorted(it, may_repeat));
        assert_eq!(dead, failed, "{self:?}");
    }
}

/// Runs the step again and again, killing or stopping it, until its source is consumed.
pub async fn keep_running(
    machine: Machine,
    sections: String,
    mut random: Rng,
    schedule: &impl Debug,
) {
    for run in 0.. {
        assert!(run < 1000, "no progress: {schedule:?}");
        let host = machine.host();
        let (is_kill, after) = (
            machine.world.state().chance > 0.0 && random.bool(),
            millis(random.u64(..400 << run.min(8))),
        );
        let interruption = async {
            sleep(after).await;
            if is_kill {
                &host.killed
            } else {
                &host.shutdown
            }
            .cancel();
            std::future::pending().await
        };
        let outcome = tokio::select! {
            biased;
            outcome = machine.run_host(host.clone(), &sections) => outcome,
            never = interruption => never,
        };
        assert!(
            !matches!(outcome, Some(StepOutcome::Failed { .. })),
            "{outcome:?}: {schedule:?}"
        );
        if machine.world.is_consumed()
            || outcome == Some(StepOutcome::Clean("the source ended".to_owned()))
        {
            return;
        }
    }
}

fn sorted<T: Ord>(mut items: Vec<T>, may_repeat: bool) -> Vec<T> {
    items.sort();
    if may_repeat {
        items.dedup();
    }
    items
}
