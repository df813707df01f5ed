//! A backlog of changes in PostgreSQL's log, written to a file by Weir, `pg_recvlogical` and Debezium.

use std::{
    env,
    fs::{self, File},
    io::{BufRead, BufReader},
};

use weir_tests::{
    Project, debezium, fresh_identifier,
    servers::postgres::{Database, Postgres},
};

use crate::{measure::until_exit, rounds::run_rounds, setup::WEIR};

/// A transaction inserts this many rows, updates half of them, and deletes a tenth.
const ROWS: usize = 100;
const CHANGES_EACH: usize = ROWS + ROWS / 2 + ROWS / 10;

const TABLE: &str = "CREATE TABLE readings \
    (id int8 PRIMARY KEY, sensor text, celsius float8, at timestamptz, note text)";

fn write_backlog(database: &Database, transactions: usize) {
    database.run(&format!(
        "DO $$ BEGIN FOR n IN 0..{transactions} - 1 LOOP
            INSERT INTO readings SELECT id, 'sensor-' || id % 977, id % 5000 / 100.0, now(),
                'routine reading, no operator action needed'
            FROM generate_series(n * {ROWS}, (n + 1) * {ROWS} - 1) id;
            UPDATE readings SET celsius = celsius + 1 WHERE id >= n * {ROWS} AND id < n * {ROWS} + {ROWS} / 2;
            DELETE FROM readings WHERE id >= n * {ROWS} AND id < n * {ROWS} + {ROWS} / 10;
            COMMIT;
        END LOOP; END $$"
    ));
    database.run("VACUUM ANALYZE readings");
    database.run("CHECKPOINT");
}

/// Counts the changes in what `pg_recvlogical` wrote: messages of `pgoutput`, each with a line break.
fn count_messages(mut rest: &[u8]) -> usize {
    let number = |bytes: &[u8]| bytes.iter().fold(0, |sum, &it| sum << 8 | usize::from(it));
    let mut changes = 0;
    while let Some(&kind) = rest.first() {
        let length = match kind {
            b'B' => 21,
            b'C' => 26,
            // The description of the table ends with the last column's type modifier, which is -1.
            b'R' => {
                4 + rest
                    .windows(5)
                    .position(|it| it == b"\xff\xff\xff\xff\n")
                    .unwrap()
            }
            _ => {
                changes += 1;
                (0..number(&rest[6..8])).fold(8, |at, _| match rest[at] {
                    b't' => at + 5 + number(&rest[at + 1..at + 5]),
                    _ => at + 1,
                })
            }
        };
        rest = &rest[length + 1..];
    }
    changes
}

pub fn backlog() {
    let transactions = env::var("WEIR_BENCH_TRANSACTIONS").map_or(10_000, |it| it.parse().unwrap());
    let (server, changes) = (Postgres::start_logical(), transactions * CHANGES_EACH);
    let (database, project) = (Database::on(&server, TABLE), Project::new(WEIR, ""));
    debezium::compile(&project);
    let url = database.url_at(database.port) + "?sslmode=disable";
    let manifest = |fields: &str, stop: &str| {
        let source = format!("type = 'postgres-cdc'\nurl = '{url}'\ntables = ['readings']");
        let sink = "type = 'file'\npath = 'out'\nformat = 'jsonl'";
        project.write(
            "step.toml",
            format!("[source]\n{source}\n[[downstream]]\n{sink}\n{fields}\n[stop]\n{stop}"),
        );
    };
    // Every run gets a copy of the slot that this first one creates.
    manifest("", "idle = '1s'");
    project.command("run step.toml --state first").exits(0);
    let slot = database
        .run("SELECT slot_name FROM pg_replication_slots")
        .remove(0);
    let checkpoints = fs::read_dir(project.path("first/checkpoints")).unwrap();
    let mut names = checkpoints.map(|it| it.unwrap().file_name().into_string().unwrap());
    let checkpoint = names.find(|it| it.ends_with(".json")).unwrap();
    let drop_slot = |name: &str| {
        let inactive = format!(
            "SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots WHERE slot_name = '{name}' AND NOT active"
        );
        weir_tests::eventually("the slot is free", || !database.run(&inactive).is_empty());
    };
    let copy_slot = |from: &str, to: &str| {
        database.run(&format!(
            "SELECT pg_copy_logical_replication_slot('{from}', '{to}')"
        ))
    };
    copy_slot(&slot, "original");
    drop_slot(&slot);
    write_backlog(&database, transactions);
    let end = database.run("SELECT pg_current_wal_flush_lsn()").remove(0);

    let weir = |fields: &str| {
        copy_slot("original", &slot);
        let state = fresh_identifier();
        project.copy(
            &format!("first/checkpoints/{checkpoint}"),
            &format!("{state}/checkpoints/{checkpoint}"),
        );
        manifest(fields, &format!("messages = {changes}"));
        let running = project.weir(&["run", "step.toml", "--state", &state]);
        let usage = until_exit(&running.process, changes);
        running.finish().exits(0);
        let lines = BufReader::new(File::open(project.path("out")).unwrap()).lines();
        assert_eq!(lines.count(), changes);
        fs::remove_file(project.path("out")).unwrap();
        drop_slot(&slot);
        usage
    };
    let receiver = || {
        copy_slot("original", "received");
        let arguments = format!(
            "--dbname {url} --slot received --start --endpos {end} --no-loop --file raw \
             -o proto_version=1 -o publication_names={slot}"
        );
        let running = project.program(
            &Postgres::program("pg_recvlogical"),
            &Vec::from_iter(arguments.split(' ')),
        );
        let usage = until_exit(&running.process, changes);
        running.finish().exits(0);
        assert_eq!(
            count_messages(&fs::read(project.path("raw")).unwrap()),
            changes
        );
        fs::remove_file(project.path("raw")).unwrap();
        drop_slot("received");
        usage
    };
    let engine = || {
        let name = fresh_identifier();
        copy_slot("original", &name);
        let mut running = debezium::read(&project, &database, &name, &slot, changes);
        // The start of the JVM and of the engine is not timed.
        running.until_logged("first change");
        let usage = until_exit(&running.process, changes);
        assert_eq!(running.finish().exits(0).stdout.lines().count(), changes);
        drop_slot(&name);
        usage
    };
    let events = "[fields]\nop = {}\ntable = {}\nkey = {}\nbefore = {}\nafter = {}\nposition = {}\ncommit_time = {}";
    let [receiver, engine, columns, events] = run_rounds(
        &format!("PostgreSQL's log to a file, {changes} changes"),
        [
            ("pg_recvlogical, not decoded", &receiver),
            ("Debezium's embedded engine, JSON", &engine),
            ("Weir, columns as JSON", &|| weir("")),
            ("Weir, whole events as JSON", &|| weir(events)),
        ],
    );
    for weir in [columns, events] {
        weir.compare_with_target(0.7, &receiver);
        weir.compare_with_target(1.0, &engine);
    }
}
