//! What exactly-once delivery costs on each of its routes, beside at-least-once delivery.

use std::fs;

use weir_tests::{
    Project,
    servers::postgres::{Database, Postgres},
};

use crate::{
    backlog::Broker,
    brokers::{LONG_TOPIC, warm_up_broker},
    file::{source, with_files},
    measure::{Usage, until_exit},
    output::{Digest, Record},
    peers,
    rounds::run_rounds,
    setup::{EXACTLY_ONCE, RUST_TYPED, message, messages, prepare_with},
};

const FILE_MESSAGES: usize = 4_000_000;
const TABLE_MESSAGES: usize = 2_000_000;

/// Of the at-least-once rate.
const TARGET: f64 = 0.85;

pub fn kafka() {
    let (broker, project) = (Broker::kafka(), peers::project());
    peers::compile_streams(&project);
    let backlog = broker.backlog(LONG_TOPIC, message);
    warm_up_broker(&backlog, &project);
    let [at_least_once, exactly_once, streams] = run_rounds(
        &format!("Kafka to Kafka, {LONG_TOPIC} messages"),
        [
            ("Weir, at least once", &|| {
                backlog.measure_run(|it| it.weir(&project, RUST_TYPED, ""))
            }),
            ("Weir, exactly once", &|| {
                backlog.measure_run(|it| it.weir_exactly_once(&project, ""))
            }),
            ("Kafka Streams, exactly_once_v2", &|| {
                backlog.measure_run(|it| peers::streams(&project, it, "exactly_once_v2"))
            }),
        ],
    );
    exactly_once.compare_with_target(TARGET, &at_least_once);
    exactly_once.compare_with_target(1.0, &streams);
}

pub fn postgres() {
    let server = Postgres::start();
    let database = Database::on(
        &server,
        "CREATE TABLE readings (id bigint, sensor text, fahrenheit float8, site text, ts bigint)",
    );
    // The tests' server does not sync its log, which would make commits free.
    database.run("ALTER SYSTEM SET fsync = on");
    database.run("SELECT pg_reload_conf()");
    let sink = format!("{}\ntable = 'readings'", database.keys());
    let expected = Digest::expected(messages(TABLE_MESSAGES)).records;
    compare("A file to PostgreSQL", TABLE_MESSAGES, &sink, |_| {
        let counts = database.run("SELECT count(*), count(DISTINCT id) FROM readings");
        assert_eq!(counts, [format!("{expected}|{expected}")]);
        database.run("TRUNCATE readings, weir_positions; CHECKPOINT");
    });
}

pub fn file() {
    let expected = Digest::expected(messages(FILE_MESSAGES));
    compare(
        "A file to a file",
        FILE_MESSAGES,
        "type = 'file'\npath = 'out'",
        |project| {
            let mut found = Digest::default();
            (project.read("out").lines()).for_each(|it| found.add(&Record::parse(it.as_bytes())));
            assert_eq!(found, expected, "the results are wrong");
            fs::remove_file(project.path("out")).unwrap();
            rustix::fs::sync();
        },
    );
}

/// Both candidates run with `--state`. `check` gets the results of each run, and removes them.
fn compare(route: &str, count: usize, sink: &str, check: impl Fn(&Project)) {
    let project = with_files(&[count]);
    let run = |keys: &str| -> Usage {
        prepare_with(&project, keys, &source(count), RUST_TYPED, sink, "");
        let running = project.weir(&["run", "step.toml", "--state", "state"]);
        let usage = until_exit(&running.process, count);
        running.finish().exits(0).says(&format!("read {count},"));
        check(&project);
        fs::remove_dir_all(project.path("state")).unwrap();
        usage
    };
    let [exactly_once, at_least_once] = run_rounds(
        &format!("{route}, {count} messages"),
        [
            ("Weir, exactly once", &|| run(EXACTLY_ONCE)),
            ("Weir, at least once", &|| run("")),
        ],
    );
    exactly_once.compare_with_target(TARGET, &at_least_once);
}
