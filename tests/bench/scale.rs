//! Time and memory under a longer backlog, a sink that takes nothing, and large messages.

use std::{fs::File, thread::sleep, time::Duration};

use weir_tests::Project;

use crate::{
    brokers::QUEUE_MESSAGES,
    file::{self, ONE_WORKER},
    measure::{Usage, peak_mebibytes, spread, verdict},
    race::{Standing, race},
    relay::Broker,
    setup::{WEIR, expected, message_with_note, messages, prepare, rounds, write_lines},
};

const FILE_MESSAGES: usize = 4_000_000;
const LARGE_MESSAGES: usize = 1500;
const STALL: Duration = Duration::from_secs(3);

/// What the manual states for the default batches and two workers, with the child's instances.
const BOUND_MEBIBYTES: f64 = 320.0;

fn relay(broker: &Broker, project: &Project, backlog: &[String]) -> Usage {
    let start =
        |route: &crate::relay::Route<'_>| route.weir(project, "workload", "concurrency = 2");
    broker.turn(backlog, &expected(backlog), start)
}

fn judge_memory(peak: f64) {
    println!(
        "  peak memory: {peak:.0} MiB; bound {BOUND_MEBIBYTES}: {}",
        verdict(peak <= BOUND_MEBIBYTES)
    );
}

/// They come in pairs: a tenth of a backlog, then all of it.
fn judge_growth(standings: &[Standing]) {
    for pair in standings.chunks(2) {
        pair[1].should_reach(0.9, &pair[0]);
    }
    judge_memory(
        standings
            .iter()
            .map(|it| it.peak_mebibytes)
            .fold(0.0, f64::max),
    );
}

pub fn backlog() {
    let project = file::with_files(&[FILE_MESSAGES / 10, FILE_MESSAGES]);
    let (broker, all) = (Broker::amqp(), messages(QUEUE_MESSAGES));
    let from_file = |count| file::weir(&project, count, "workload", ONE_WORKER);
    judge_growth(&race(
        "Ten times the backlog",
        [
            ("file, a tenth", &|| from_file(FILE_MESSAGES / 10)),
            ("file, all", &|| from_file(FILE_MESSAGES)),
            ("RabbitMQ, a tenth", &|| {
                relay(&broker, &project, &all[..QUEUE_MESSAGES / 10])
            }),
            ("RabbitMQ, all", &|| relay(&broker, &project, &all)),
        ],
    ));
}

fn large(count: usize) -> Vec<String> {
    let note = "x".repeat(1_000_000);
    (0..count).map(|id| message_with_note(id, &note)).collect()
}

pub fn large_messages() {
    let (broker, project, all) = (
        Broker::amqp(),
        Project::new(WEIR, ""),
        large(LARGE_MESSAGES),
    );
    let tenth = &all[..LARGE_MESSAGES / 10];
    for lines in [tenth, &all] {
        write_lines(&project, &lines.len().to_string(), lines.iter().cloned());
    }
    let from_file = |count| file::weir(&project, count, "workload", "concurrency = 2");
    judge_growth(&race(
        &format!("{LARGE_MESSAGES} messages of 1 MB"),
        [
            ("file, a tenth", &|| from_file(tenth.len())),
            ("file, all", &|| from_file(all.len())),
            ("RabbitMQ, a tenth", &|| relay(&broker, &project, tenth)),
            ("RabbitMQ, all", &|| relay(&broker, &project, &all)),
        ],
    ));
}

/// The sink is a named pipe that is open and never read, and the child copies.
pub fn stalled_sink() {
    let (project, amqp, kafka) = (
        file::with_files(&[FILE_MESSAGES]),
        Broker::amqp(),
        Broker::kafka(),
    );
    project.shell("mkfifo stalled").finish().exits(0);
    let peak = |source: &str| {
        let _reader = File::options()
            .read(true)
            .write(true)
            .open(project.path("stalled"));
        let sink = "type = 'file'\npath = 'stalled'\nformat = 'lines'";
        prepare(&project, source, "copier", sink, "concurrency = 2");
        let mut running = project.start();
        running.until_logged("reading");
        sleep(STALL);
        peak_mebibytes(running.process.id()).expect("it still runs")
    };
    println!(
        "\nA sink that takes nothing for {STALL:?}; median of {} runs",
        rounds()
    );
    let routes = [
        ("RabbitMQ", amqp.route(&messages(QUEUE_MESSAGES))),
        (
            "RabbitMQ, 1 MB messages",
            amqp.route(&large(LARGE_MESSAGES)),
        ),
        ("Kafka", kafka.route(&messages(QUEUE_MESSAGES))),
    ];
    let sources = routes
        .iter()
        .map(|(name, route)| (*name, route.keys()[0].clone()));
    let file = ("file", format!("type = 'file'\npath = '{FILE_MESSAGES}'"));
    let peaks = sources.chain([file]).map(|(name, source)| {
        // A killed member would keep the next run out of its group for a while.
        let fresh = |round| source.replace("group = '", &format!("group = '{round}"));
        let median = spread((0..rounds()).map(|round| peak(&fresh(round))))[1];
        println!("  from {name:<24} {median:>4.0} MiB");
        median
    });
    judge_memory(peaks.fold(0.0, f64::max));
}
