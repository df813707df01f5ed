//! A step that keeps a copy of a table.

use weir_tests::{
    Signal,
    servers::postgres::{Database, Postgres},
};

use super::{DIFFERENCES, LARGE, TABLE, assert_mirrored, database, mirror};
use crate::{blocks, connectors::sql::example};

#[test]
fn the_example_follows_changed_keys_large_values_and_truncate() {
    let step = example("postgres-cdc.toml");
    assert!(
        step.read("step.toml")
            .ends_with(&blocks("connectors/postgres-cdc.md", "toml"))
    );
    let database = database(&step.read("postgres-cdc.sql"));
    database.run("CREATE VIEW t AS TABLE sensors; CREATE VIEW mirror AS TABLE sensors_mirror");
    let url = database.url_at(database.port);
    let step = step
        .variable("DATABASE_URL", &url)
        .variable("MIRROR_URL", &url);
    let mut weir = step.weir(&["run", "step.toml", "--state", "state"]);
    for statements in [
        "",
        &format!("INSERT INTO t SELECT id, 'new', {LARGE} FROM generate_series(3, 99) id"),
        "UPDATE t SET site = 'moved'",
        "UPDATE t SET id = id + 100 WHERE id % 2 = 0; UPDATE t SET id = 4 WHERE id = 3; DELETE FROM t WHERE id = 1",
        "INSERT INTO t VALUES (0, 'lost'); TRUNCATE sensors; INSERT INTO t VALUES (5, 'last')",
    ] {
        database.run(statements);
        weir.until("the mirror equals its table", |_| {
            database.run(DIFFERENCES).is_empty()
        });
    }
    weir.end_with(Signal::TERM).exits(0).never_says("gap");
}

#[test]
fn a_mirror_takes_generated_keys_and_times_before_the_year_one() {
    let database = database(
        "CREATE TABLE t (id int GENERATED ALWAYS AS IDENTITY (START 7) PRIMARY KEY, at timestamptz, local timestamp);
         INSERT INTO t (at, local) VALUES ('0001-01-01 00:00+01', '0044-03-15 12:00:00.5 BC'),
             ('4713-01-01 00:00Z BC', '0001-01-01')",
    );
    let step = mirror(&database, "id", "");
    database.run("ALTER TABLE mirror ALTER id ADD GENERATED ALWAYS AS IDENTITY");
    step.run().exits(0);
    assert_mirrored(&database);
}

#[test]
fn a_deletion_does_not_cascade_to_rows_that_were_moved_away_before_it() {
    let database = database(
        "CREATE TABLE t (id int PRIMARY KEY, parent int REFERENCES t ON DELETE CASCADE);
         INSERT INTO t VALUES (1, null), (2, null), (3, 1), (4, 3), (5, 1)",
    );
    let step = mirror(&database, "id", "");
    database.run("ALTER TABLE mirror ADD FOREIGN KEY (parent) REFERENCES mirror ON DELETE CASCADE");
    step.run().exits(0);
    database.run("UPDATE t SET parent = 2 WHERE id = 3; DELETE FROM t WHERE id = 1");
    step.run().exits(0);
    assert_mirrored(&database);
}

#[test]
fn a_restart_of_the_server_is_not_held_up_and_loses_nothing() {
    let mut server = Postgres::start_logical();
    let database = Database::on(&server, &format!("{TABLE} INSERT INTO t VALUES (0, 'a')"));
    let step = mirror(&database, "id", "").variable("IDLE", 0);
    let mut weir = step.start();
    weir.until("the row is read", |_| database.run(DIFFERENCES).is_empty());
    // The sink cannot store these, so the step never confirms the end of the log.
    let holder = database.session();
    holder.run("BEGIN; LOCK mirror");
    database.run("INSERT INTO t SELECT generate_series(1, 5000), 'b'");
    server.restart();
    let session = database.session();
    session.run("DELETE FROM t WHERE id % 3 = 0");
    weir.until("the mirror equals its table", |_| {
        session.run(DIFFERENCES).is_empty()
    });
    weir.end_with(Signal::TERM).exits(0);
}

#[test]
fn an_exactly_once_mirror_needs_no_folder_and_starts_anew_after_a_reset() {
    let database = database(&format!(
        "{TABLE} INSERT INTO t SELECT generate_series(1, 9), 'a'"
    ));
    let manifest = mirror(&database, "id", "delivery = 'exactly-once'").read("step.toml");
    let step = crate::project(&manifest);
    step.run().exits(0).says("read 9,");
    database.run("UPDATE t SET id = -id WHERE id < 3; DELETE FROM t WHERE id = 9");
    step.run().exits(0).says("read 5,");
    assert_mirrored(&database);
    step.command("checkpoint reset step.toml")
        .exits(0)
        .shows("is dropped");
    step.run().exits(0).says("read 8,");
}

#[test]
#[ignore = "run by make test-full"]
fn full_a_snapshot_and_a_transaction_larger_than_memory_pass() {
    const ROWS: usize = 500_000;
    let server = Postgres::start_logical();
    let insert = |sign| {
        format!(
            "INSERT INTO t SELECT {sign}id, repeat('x', 1500) FROM generate_series(1, {ROWS}) id"
        )
    };
    let database = Database::on(&server, &format!("{TABLE} {}", insert("")));
    let step = super::with_state(&format!(
        "{}[[downstream]]\ntype = 'discard'\n",
        super::source(&database, "'t'")
    ));
    let address = format!("127.0.0.1:{}", weir_tests::free_port());
    let mut weir = step.weir(&["run", "step.toml", "--metrics", &address]);
    weir.until_logged("has read the snapshot");
    database.run(&insert("-"));
    let is_done = |it: &str| {
        it.starts_with("weir_step_messages_processed_total")
            && it.ends_with(&format!(" {}", 2 * ROWS))
    };
    weir.until("all are read", |_| {
        weir_tests::host::scrape(&address).lines().any(is_done)
    });
    let status = std::fs::read_to_string(format!("/proc/{}/status", weir.process.id())).unwrap();
    let peak = status
        .split_once("VmHWM:")
        .unwrap()
        .1
        .split_whitespace()
        .next()
        .unwrap();
    let peak = peak.parse::<usize>().unwrap() << 10;
    assert!(peak < ROWS * 1500 / 2, "{peak}");
}
