//! Measures time and memory with a longer backlog, a stalled sink and large messages.

use std::{fs::File, thread::sleep, time::Duration};

use weir_tests::{Project, fresh_name};

use crate::{
    backlog::{Backlog, Broker},
    file::{self, ONE_WORKER, TWO_WORKERS},
    measure::{Usage, met_or_missed, min_median_max, peak_mebibytes},
    output::check_lines,
    rounds::{Results, run_rounds},
    setup::{RUST_TYPED, WEIR, message, message_with_note, prepare, rounds, write_lines},
};

const FILE_MESSAGES: usize = 4_000_000;
const QUEUE_MESSAGES: usize = 200_000;
const TOPIC_MESSAGES: usize = 2_000_000;
const LARGE_MESSAGES: usize = 1500;
const STALL: Duration = Duration::from_secs(3);

/// The manual's bound for the default batches and two workers, including the child's instances.
const BOUND_MEBIBYTES: f64 = 320.0;

/// Timed from before the step subscribes, because much of a short backlog is fetched before the
/// first result.
fn relay(backlog: &Backlog<'_>, project: &Project) -> Usage {
    let route = backlog.route();
    let mut running = route.weir(project, RUST_TYPED, TWO_WORKERS);
    running.until_logged("reading");
    let usage = route.time(&mut running, 0.0, 1.0);
    route.check_results();
    usage
}

/// A tenth of a backlog, and all of it.
fn backlogs(broker: &Broker, count: usize, message: fn(usize) -> String) -> [Backlog<'_>; 2] {
    [count / 10, count].map(|count| broker.backlog(count, message))
}

/// Subtracts the time to start and stop, which would count against the shorter run.
fn from_file(project: &Project, count: usize, batch: &str) -> Usage {
    project.write("0", "");
    let [empty, mut usage] = [0, count].map(|count| file::weir(project, count, RUST_TYPED, batch));
    usage.seconds -= empty.seconds;
    usage
}

fn report_memory(peak: f64) {
    println!(
        "  peak memory: {peak:.0} MiB; bound {BOUND_MEBIBYTES}: {}",
        met_or_missed(peak <= BOUND_MEBIBYTES)
    );
}

/// `results` holds pairs: a tenth of a backlog, then all of it. `backlogs` has the bytes of each
/// whole backlog.
fn report_growth(results: &[Results], backlogs: impl IntoIterator<Item = usize>) {
    for (pair, bytes) in results.chunks(2).zip(backlogs) {
        pair[1].compare_with_target(0.9, &pair[0]);
        let grown = pair[1].peak_mebibytes()[1] - pair[0].peak_mebibytes()[1];
        let added = 0.9 * bytes as f64 / f64::from(1 << 20);
        println!("  {added:.0} MiB more backlog took {grown:.0} MiB more memory");
    }
    let peaks = results.iter().map(|it| it.peak_mebibytes()[2]);
    report_memory(peaks.fold(0.0, f64::max));
}

pub fn backlog() {
    let project = file::with_files(&[FILE_MESSAGES / 10, FILE_MESSAGES]);
    let broker = Broker::amqp();
    let [tenth, all] = backlogs(&broker, QUEUE_MESSAGES, message);
    let from_file = |count| from_file(&project, count, ONE_WORKER);
    report_growth(
        &run_rounds(
            "Ten times the backlog",
            [
                ("file, a tenth", &|| from_file(FILE_MESSAGES / 10)),
                ("file, all", &|| from_file(FILE_MESSAGES)),
                ("RabbitMQ, a tenth", &|| relay(&tenth, &project)),
                ("RabbitMQ, all", &|| relay(&all, &project)),
            ],
        ),
        [FILE_MESSAGES, QUEUE_MESSAGES].map(|count| count * message(count / 2).len()),
    );
}

fn large(id: usize) -> String {
    message_with_note(id, &"x".repeat(1_000_000))
}

pub fn large_messages() {
    let (broker, project) = (Broker::amqp(), Project::new(WEIR, ""));
    let [tenth, all] = backlogs(&broker, LARGE_MESSAGES, large);
    for count in [tenth.count, all.count] {
        write_lines(&project, &count.to_string(), (0..count).map(large));
    }
    let sample = file::output(&project, tenth.count, RUST_TYPED, "");
    check_lines(&sample, (0..tenth.count).map(large));
    let from_file = |count| from_file(&project, count, TWO_WORKERS);
    report_growth(
        &run_rounds(
            &format!("{LARGE_MESSAGES} messages of 1 MB"),
            [
                ("file, a tenth", &|| from_file(tenth.count)),
                ("file, all", &|| from_file(all.count)),
                ("RabbitMQ, a tenth", &|| relay(&tenth, &project)),
                ("RabbitMQ, all", &|| relay(&all, &project)),
            ],
        ),
        [LARGE_MESSAGES * large(0).len(); 2],
    );
}

pub fn kafka_backlog() {
    let (broker, project) = (Broker::kafka(), Project::new(WEIR, ""));
    let backlogs = backlogs(&broker, TOPIC_MESSAGES, message);
    let bytes = TOPIC_MESSAGES * message(TOPIC_MESSAGES / 2).len();
    kafka_growth("Ten times the backlog", &project, &backlogs, bytes);
}

pub fn kafka_large_messages() {
    let (broker, project) = (Broker::kafka(), Project::new(WEIR, ""));
    let backlogs = backlogs(&broker, LARGE_MESSAGES, large);
    let title = format!("{LARGE_MESSAGES} messages of 1 MB");
    kafka_growth(&title, &project, &backlogs, LARGE_MESSAGES * large(0).len());
    let route = backlogs[1].route();
    // Each run gets its own group, or it would wait for the session of the last, killed, host to
    // expire.
    let [source, _] = route.keys();
    let source = || source.replace("group = '", &format!("group = '{}", fresh_name()));
    stall(&project, &[("Kafka, 1 MB messages", &source)]);
}

fn kafka_growth(title: &str, project: &Project, [tenth, all]: &[Backlog<'_>; 2], bytes: usize) {
    // A warm-up, because the broker is slow until its JVM has compiled it.
    relay(tenth, project);
    let results = run_rounds(
        title,
        [
            ("Kafka, a tenth", &|| relay(tenth, project)),
            ("Kafka, all", &|| relay(all, project)),
        ],
    );
    report_growth(&results, [bytes]);
}

pub fn stalled_sink() {
    let (project, amqp) = (file::with_files(&[FILE_MESSAGES]), Broker::amqp());
    // Each backlog is twice the bound or more.
    let backlog = amqp.backlog(LARGE_MESSAGES, large);
    let route = backlog.route();
    let file = || format!("type = 'file'\npath = '{FILE_MESSAGES}'");
    let queue = || route.keys()[0].clone();
    stall(
        &project,
        &[("RabbitMQ, 1 MB messages", &queue), ("file", &file)],
    );
}

/// A source's name, and a function that returns its keys.
type Source<'a> = (&'a str, &'a dyn Fn() -> String);

/// The sink is a named pipe that is open and never read, and the child copies.
fn stall(project: &Project, sources: &[Source<'_>]) {
    project.shell("mkfifo stalled").finish().exits(0);
    let peak = |source: &str| {
        let _reader = File::options()
            .read(true)
            .write(true)
            .open(project.path("stalled"));
        let sink = "type = 'file'\npath = 'stalled'\nformat = 'lines'";
        prepare(project, source, "copier", sink, TWO_WORKERS);
        let mut running = project.start();
        running.until_logged("reading");
        sleep(STALL);
        peak_mebibytes(running.process.id()).expect("it still runs")
    };
    println!(
        "\nA sink that takes nothing for {STALL:?}; median of {} runs",
        rounds()
    );
    let peaks = sources.iter().map(|(name, source)| {
        let [min, median, max] = min_median_max((0..rounds()).map(|_| peak(&source())));
        println!("  from {name:<24} {median:>4.0} MiB ({min:.0} to {max:.0})");
        max
    });
    report_memory(peaks.fold(0.0, f64::max));
}
