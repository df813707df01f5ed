//! Measures one run that moves a backlog from one queue or topic to another.

use std::{
    env,
    path::Path,
    thread::sleep,
    time::{Duration, Instant},
};

use rdkafka::Message;
use weir_tests::{Project, Running, Signal, eventually, servers::kafka::Kafka};

use crate::{
    backlog::{Backlog, Broker, PARTITIONS},
    measure::{Usage, cpu_seconds, peak_mebibytes},
    output::{Digest, Record},
    setup::{EXACTLY_ONCE, RUST_TYPED, prepare, prepare_with},
};

/// The share of the results before the clock starts, in which a program joins its group and a JVM
/// compiles.
const WARM_UP: f64 = 0.3;

/// The share of the results after the clock stops, in which some partitions have run out and the
/// last batches linger.
const TAIL: f64 = 0.05;

/// The interval between counts of the results. Each count costs the broker time.
const POLL_INTERVAL: Duration = Duration::from_millis(20);
const RESULTS_WAIT: Duration = Duration::from_secs(600);
const ACKNOWLEDGEMENT_WAIT: Duration = Duration::from_millis(500);

/// A source with a backlog, and an empty sink. On Kafka, the sink's name is also the group's.
pub struct Route<'a> {
    backlog: &'a Backlog<'a>,
    pub from: String,
    pub to: String,
}

/// The state of a run at one moment.
struct Progress {
    results: usize,
    time: Instant,
    cpu_seconds: f64,
    broker_cpu_seconds: Option<f64>,
}

impl<'a> Route<'a> {
    pub fn new(backlog: &'a Backlog<'a>, from: String) -> Self {
        let to = backlog.broker.create();
        Self { backlog, from, to }
    }

    /// Leaves out the warm-up and the tail, and returns once the sink has all the results.
    pub fn time_steady_part(&self, running: &mut Running) -> Usage {
        self.time(running, WARM_UP, 1.0 - TAIL)
    }

    /// Measures from when the sink has the share `start` of the results until it has the share `end`.
    pub fn time(&self, running: &mut Running, start: f64, end: f64) -> Usage {
        let all = self.backlog.expected.records as f64;
        let [start, end, _] = [start, end, 1.0].map(|it| self.wait(running, (it * all) as usize));
        let timed = (end.results - start.results) as f64 / all;
        let broker = end.broker_cpu_seconds.zip(start.broker_cpu_seconds);
        Usage {
            messages: self.backlog.count as f64 * timed,
            seconds: (end.time - start.time).as_secs_f64(),
            cpu_seconds: end.cpu_seconds - start.cpu_seconds,
            broker_cpu_seconds: broker.map(|(end, start)| end - start),
            peak_mebibytes: peak_mebibytes(running.process.id()).unwrap(),
        }
    }

    /// Polls at a fixed interval, because `eventually` backs off and could overshoot the tail.
    fn wait(&self, running: &mut Running, wanted: usize) -> Progress {
        let deadline = Instant::now() + RESULTS_WAIT;
        let mut results = self.results();
        while results < wanted {
            let runs = running.process.try_wait().unwrap().is_none();
            assert!(
                runs && Instant::now() < deadline,
                "it stopped at {results} results"
            );
            sleep(POLL_INTERVAL);
            results = self.results();
        }
        let broker = match self.backlog.broker {
            Broker::Amqp { .. } => None,
            Broker::Kafka(kafka) => kafka.process_id(),
        };
        Progress {
            results,
            time: Instant::now(),
            cpu_seconds: cpu_seconds(running.process.id()),
            broker_cpu_seconds: broker.map(cpu_seconds),
        }
    }

    fn results(&self) -> usize {
        match self.backlog.broker {
            Broker::Amqp { client, .. } => client.ready(&self.to),
            Broker::Kafka(kafka) => kafka.count_in_one_request(&self.to, PARTITIONS as i32),
        }
    }

    /// The order is checked only for a queue, because partitions have none between them.
    pub fn check_results(&self) {
        let mut found = Digest::default();
        match self.backlog.broker {
            Broker::Amqp { client, .. } => {
                let mut previous = None;
                for delivery in client.drain(&self.to) {
                    let record = Record::parse(&delivery.data);
                    assert!(previous < Some(record.id), "{record:?} is out of order");
                    previous = Some(record.id);
                    found.add(&record);
                }
            }
            Broker::Kafka(kafka) => {
                kafka.for_each(&self.to, |it| {
                    found.add(&Record::parse(it.payload().unwrap()))
                });
            }
        }
        assert_eq!(found, self.backlog.expected, "the results are wrong");
    }

    pub fn check_acknowledgements(&self, mut running: Running) {
        let Self { backlog, from, to } = self;
        match backlog.broker {
            Broker::Kafka(kafka) => running.until("all is committed", |_| {
                kafka.committed(to, from).iter().sum::<i64>() == backlog.count as i64
            }),
            Broker::Amqp { client, .. } => {
                // Unacknowledged messages are counted only once their consumer has gone.
                sleep(ACKNOWLEDGEMENT_WAIT);
                running.end_with(Signal::KILL);
                eventually("it has gone", || client.counts(from).unwrap().1 == 0);
                assert_eq!(client.ready(from), 0, "messages were not acknowledged");
            }
        }
    }

    /// The manifest's keys for its source and its sink.
    pub fn keys(&self) -> [String; 2] {
        let Self { backlog, from, to } = self;
        match backlog.broker {
            Broker::Amqp { uri, .. } => {
                [from, to].map(|queue| format!("type = 'amqp'\nuri = '{uri}'\nqueue = '{queue}'"))
            }
            Broker::Kafka(Kafka { brokers, .. }) => {
                let keys = format!("type = 'kafka'\nbrokers = '{brokers}'");
                [
                    format!("{keys}\ntopics = ['{from}']\ngroup = '{to}'"),
                    format!("{keys}\ntopic = '{to}'"),
                ]
            }
        }
    }

    pub fn weir(&self, project: &Project, child: &str, batch: &str) -> Running {
        let [source, sink] = self.keys();
        prepare(project, &source, child, &sink, batch);
        project.start()
    }

    /// The typed Rust child, with exactly-once delivery.
    pub fn weir_exactly_once(&self, project: &Project, batch: &str) -> Running {
        let [source, sink] = self.keys();
        prepare_with(project, EXACTLY_ONCE, &source, RUST_TYPED, &sink, batch);
        project.start()
    }

    pub fn bare(&self, project: &Project) -> Running {
        self.launch(project, &env::current_exe().unwrap(), &["bare"])
    }

    /// Starts `program` with the arguments in `first`, followed by those that describe the route.
    pub fn launch(&self, project: &Project, program: &Path, first: &[&str]) -> Running {
        let Self { backlog, from, to } = self;
        let route: &[&str] = match backlog.broker {
            Broker::Amqp { uri, .. } => &["amqp", uri, from, to],
            Broker::Kafka(Kafka { brokers, .. }) => &["kafka", brokers, from, to, to],
        };
        project.program(program, &[first, route].concat())
    }
}

impl Drop for Route<'_> {
    fn drop(&mut self) {
        let broker = self.backlog.broker;
        broker.delete(&self.to);
        // A source topic stays for the next run.
        if let Broker::Amqp { .. } = broker {
            broker.delete(&self.from);
        }
    }
}
