//! `make chaos`.

mod streams;

use std::{
    process::ExitCode,
    time::{Duration, Instant},
};

use weir_tests::{
    chaos::{Plan, Report},
    counting,
    exactly_once::Route,
    servers::{kafka::Kafka, rabbitmq::Rabbit},
    systems::{Files, Queues, System, Tables, Topics},
};

const WEIR: &str = env!("CARGO_BIN_EXE_weir");

const PLAN: Plan = Plan {
    messages: 1_000_000,
    poison_one_in: 10_000,
    kills: 20,
};

const STATE: counting::Plan = counting::Plan {
    events: 1_000_000,
    rounds: 20,
};

fn amqp() -> Report {
    PLAN.run(WEIR, &Queues::new(Box::new(Rabbit::new())))
}

/// Restarts alternate between a rolling restart of all three brokers and killing a leader.
fn kafka() -> Report {
    let cluster = Kafka::cluster(3);
    let restart_lasts = Some(Duration::from_secs(30));
    PLAN.run_paced(WEIR, &Topics::replicated(&cluster, 6), restart_lasts)
}

fn exactly_once(source: &dyn System, sink: &dyn System, has_successor: bool) -> Report {
    let route = Route {
        source,
        sink,
        has_successor,
    };
    route.run(WEIR, PLAN)
}

fn once_kafka() -> Report {
    let cluster = Kafka::cluster(3);
    let topics = Topics::replicated(&cluster, 6).with_one_address();
    exactly_once(&topics, &topics, true)
}

fn once_postgres() -> Report {
    let cluster = Kafka::cluster(3);
    exactly_once(
        &Topics::replicated(&cluster, 6),
        &Tables::on_own_server(),
        true,
    )
}

fn once_files() -> Report {
    exactly_once(&Tables::on_own_server(), &Files::default(), false)
}

/// A name, a run, and whether that may repeat records.
type Case = (&'static str, fn() -> Report, bool);

const CASES: [Case; 5] = [
    ("amqp", amqp, true),
    ("kafka", kafka, true),
    ("once-kafka", once_kafka, false),
    ("once-postgres", once_postgres, false),
    ("once-files", once_files, false),
];

fn main() -> ExitCode {
    let only = std::env::args().skip(1).find(|it| it != "--bench");
    let mut all_hold = true;
    for (name, run, may_repeat) in CASES {
        if only.as_ref().is_some_and(|only| only != name) {
            continue;
        }
        let Plan {
            messages,
            poison_one_in,
            kills,
        } = PLAN;
        println!("{name}: {messages} messages, one in {poison_one_in} poisoned, {kills} kills");
        let start = Instant::now();
        let report = run();
        println!("{report}\n  took {} s", start.elapsed().as_secs());
        all_hold &= report.passed() && (may_repeat || report.duplicated == 0);
    }
    if only.is_none_or(|only| only == "state") {
        let counting::Plan { events, rounds } = STATE;
        println!("state: {events} events, {rounds} hosts killed, frozen or replaced");
        let start = Instant::now();
        let tally = STATE.run(WEIR, |clicks| {
            let tally = streams::count(clicks);
            println!("  Kafka Streams, with no faults:\n{tally}\n  Weir:");
            all_hold &= tally.is_exact();
        });
        println!("{tally}\n  took {} s", start.elapsed().as_secs());
        all_hold &= tally.is_exact();
    }
    ExitCode::from(u8::from(!all_hold))
}
