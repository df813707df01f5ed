//! Counts clicks per minute from Kafka to Kafka, and compares the totals with a plain count. Its
//! chaos run does so while hosts are killed, frozen and added.

use std::{
    collections::{BTreeMap, VecDeque},
    fmt,
    thread::{self, sleep},
    time::{Duration, Instant},
};

use rdkafka::producer::BaseRecord;
use serde_json::Value;

use crate::{
    Project, Running, Signal, eventually,
    systems::{IN, OUT, System, Topics},
};

/// 2025-01-31T00:00:00Z in milliseconds. Every click is on that day.
const MIDNIGHT: i64 = 1_738_281_600_000;
const MINUTE: i64 = 60_000;

/// The minute of the clicks that close all other windows.
const LAST_MINUTE: i64 = 1439;

#[derive(Clone, Copy)]
pub struct Click {
    /// It is in partition `user` modulo the number of partitions.
    pub user: i32,
    /// Since midnight.
    pub millis: i64,
}

/// The clicks that a test has sent to [`IN`].
pub struct Clicks<'a> {
    pub topics: &'a Topics<'a>,
    pub partitions: i32,
    /// By user and minute.
    counts: BTreeMap<(i64, i64), i64>,
    sent: i64,
}

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Tally {
    pub windows: usize,
    pub missing: usize,
    /// Records whose count is not that of their window.
    pub wrong: usize,
    /// Right records that were delivered again.
    pub duplicated: usize,
}

impl Tally {
    pub fn is_exact(&self) -> bool {
        self.windows > 0 && self.missing + self.wrong == 0
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "  {} windows, missing {}, wrong {}, duplicated {}",
            self.windows, self.missing, self.wrong, self.duplicated
        )
    }
}

/// A step whose state follows the records' keys, and in which no partition is ever idle.
pub fn manifest(topics: &Topics) -> String {
    format!(
        "[source]\n{}\n[[downstream]]\n{}\n\
         [fields]\nuser = {{ from = 'key', type = 'string' }}\n\
         at = {{ from = 'timestamp', type = 'timestamp' }}\n\
         [child]\ncomponent = 'visits.wasm'\n\
         [child.state]\nkey = 'user'\nwindow = {{ size = '1m' }}\nidle = '0'\n",
        topics.source(),
        topics.sink(OUT)
    )
}

/// A host with a cache of its own.
pub fn host(weir: &str, manifest: &str) -> Project {
    Project::new(weir, manifest).variable("WEIR_STATE_DIR", "state")
}

impl<'a> Clicks<'a> {
    pub fn new(topics: &'a Topics<'a>, partitions: i32) -> Self {
        Self {
            topics,
            partitions,
            counts: BTreeMap::new(),
            sent: 0,
        }
    }

    /// The user is both the key and the body. Sending takes at least `duration`.
    pub fn send(&mut self, clicks: &[Click], duration: Duration) {
        let (topic, start) = (self.topics.name(IN), Instant::now());
        let users = Vec::from_iter(clicks.iter().map(|it| it.user.to_string()));
        let records = clicks
            .iter()
            .zip(&users)
            .zip(0..)
            .map(|((it, user), sent)| {
                sleep((duration * sent / clicks.len() as u32).saturating_sub(start.elapsed()));
                (BaseRecord::to(&topic)
                    .key(user.as_bytes())
                    .payload(user.as_bytes()))
                .partition(it.user % self.partitions)
                .timestamp(MIDNIGHT + it.millis)
            });
        self.topics.kafka.produce(records);
        self.sent += clicks.len() as i64;
        for it in clicks.iter().filter(|it| it.millis < LAST_MINUTE * MINUTE) {
            *(self.counts.entry((it.user.into(), it.millis / MINUTE))).or_default() += 1;
        }
    }

    /// Sends one click for each of twelve users.
    pub fn in_minute(&mut self, minute: i64) {
        let millis = minute * MINUTE + 10_000;
        let clicks = Vec::from_iter((0..12).map(|user| Click { user, millis }));
        self.send(&clicks, Duration::ZERO);
    }

    pub fn close_windows(&mut self) {
        self.in_minute(LAST_MINUTE);
    }

    /// Stops expecting totals of the clicks so far.
    pub fn forget(&mut self) {
        self.counts.clear();
    }

    pub fn are_committed(&self) -> bool {
        self.topics.committed().iter().sum::<i64>() == self.sent
    }

    /// Compares the records in [`OUT`] with the clicks.
    pub fn tally(&self) -> Tally {
        self.tally_of(OUT)
    }

    pub fn tally_of(&self, destination: &str) -> Tally {
        let mut copies = BTreeMap::<_, usize>::new();
        let mut tally = Tally::default();
        for record in self.topics.received(destination) {
            let total: Value = serde_json::from_slice(&record).unwrap();
            let number = |text: &str| text.parse::<i64>().unwrap();
            // Kafka Streams writes milliseconds.
            let minute = match total["start"].as_str() {
                Some(start) => number(&start[11..13]) * 60 + number(&start[14..16]),
                None => (total["start"].as_i64().unwrap() - MIDNIGHT) / MINUTE,
            };
            let window = (number(total["user"].as_str().unwrap()), minute);
            match self.counts.get(&window).copied() == total["clicks"].as_i64() {
                true => *copies.entry(window).or_default() += 1,
                false => tally.wrong += 1,
            }
        }
        Tally {
            windows: self.counts.len(),
            missing: self.counts.len() - copies.len(),
            duplicated: copies.values().map(|it| it - 1).sum(),
            ..tally
        }
    }
}

#[derive(Clone, Copy)]
pub struct Plan {
    pub events: usize,
    /// Each has one fault.
    pub rounds: usize,
}

/// Long enough for a host's session to time out while clicks still arrive.
const ROUND: Duration = Duration::from_secs(10);

const PARTITIONS: i32 = 6;
const HOSTS: usize = 3;

impl Plan {
    /// Three hosts count the clicks of 1,000 users, which come up to three seconds out of order.
    /// Each round cuts the source's connections, and then kills, freezes or replaces one host.
    /// `afterwards` can have another program count the same clicks.
    pub fn run(self, weir: &str, afterwards: impl FnOnce(&Clicks)) -> Tally {
        let topics = Topics::behind_proxies(PARTITIONS, &Default::default());
        let (manifest, mut clicks) = (manifest(&topics), Clicks::new(&topics, PARTITIONS));
        let start = |project: Project| (project.start(), project);
        let new_host = || start(host(weir, &manifest));
        let mut hosts = VecDeque::from_iter((0..HOSTS).map(|_| new_host()));
        let members = |count| topics.kafka.members(&topics.prefix) == count;
        let committed = || topics.committed().iter().sum::<i64>();
        let (mut random, share) = (fastrand::Rng::with_seed(1), self.events / self.rounds);
        for round in 0..self.rounds {
            until(&mut hosts, "all have joined", || members(HOSTS));
            let click = |number: usize| Click {
                user: random.i32(0..1000),
                millis: number as i64 * 20 + random.i64(0..3000),
            };
            let batch = Vec::from_iter((round * share..(round + 1) * share).map(click));
            let before = clicks.sent;
            thread::scope(|scope| {
                scope.spawn(|| clicks.send(&batch, ROUND));
                until(&mut hosts, "some are counted", || committed() > before);
                topics.proxies().unwrap()[0].cut();
                sleep(Duration::from_millis(random.u64(500..1500)));
                let (running, project) = hosts.pop_front().unwrap();
                match round % 4 {
                    0 => {
                        running.end_with(Signal::KILL);
                        hosts.push_back(start(project));
                    }
                    1 => {
                        running.signal(Signal::STOP);
                        let ends = topics.committed();
                        until(&mut hosts, "the others have taken over", || {
                            let now = topics.committed();
                            members(HOSTS - 1) && now.iter().zip(&ends).all(|(a, b)| a > b)
                                || committed() == before + share as i64
                        });
                        running.signal(Signal::CONT);
                        hosts.push_back((running, project));
                    }
                    2 => {
                        hosts.push_back(new_host());
                        until(&mut hosts, "a fourth has joined", || members(HOSTS + 1));
                        running.end_with(Signal::TERM).exits(0);
                    }
                    _ => {
                        running.end_with(Signal::KILL);
                        hosts.push_back(new_host());
                    }
                }
            });
        }
        clicks.close_windows();
        until(&mut hosts, "all are counted", || clicks.are_committed());
        // A large backlog of windows closes in several batches.
        let mut tally = clicks.tally();
        until(&mut hosts, "the totals have stopped coming", || {
            sleep(Duration::from_secs(2));
            std::mem::replace(&mut tally, clicks.tally()) == tally
        });
        for (running, _project) in hosts {
            running.end_with(Signal::TERM).exits(0);
        }
        afterwards(&clicks);
        clicks.tally()
    }
}

/// Waits for `condition`. Panics at once if a host exits.
#[track_caller]
fn until(
    hosts: &mut VecDeque<(Running, Project)>,
    what: &str,
    mut condition: impl FnMut() -> bool,
) {
    eventually(what, || {
        for (running, _) in &mut *hosts {
            assert!(
                running.process.try_wait().unwrap().is_none(),
                "a host has ended"
            );
        }
        condition()
    });
}
