//! What the server, the tables and the login must offer.

use weir_tests::servers::postgres::{Database, PASSWORD};

use super::{TABLE, changes, database, printer, slots};
use crate::{connectors::sql::check, project};

#[track_caller]
fn assert_nothing_created(database: &Database) {
    assert_eq!(
        database.run("TABLE pg_publication"),
        slots(database, "slot_name")
    );
    assert_eq!(slots(database, "slot_name"), [""; 0]);
}

#[test]
fn a_table_whose_changes_cannot_be_read_is_refused_and_never_published() {
    let database = database(&format!(
        "{TABLE} CREATE TABLE bare (n int); CREATE TABLE deferred (n int PRIMARY KEY DEFERRABLE);
         CREATE TABLE ignored (n int PRIMARY KEY); ALTER TABLE ignored REPLICA IDENTITY NOTHING;
         CREATE VIEW seen AS TABLE t; CREATE UNLOGGED TABLE fleeting (n int PRIMARY KEY);
         CREATE TABLE parted (n int PRIMARY KEY) PARTITION BY RANGE (n); CREATE TABLE part PARTITION OF parted DEFAULT;
         ALTER TABLE part REPLICA IDENTITY NOTHING;
         CREATE TABLE derived (n int, m int GENERATED ALWAYS AS (n) STORED PRIMARY KEY)"
    ));
    for (tables, cause) in [
        (
            "'t', 'bare'",
            "ALTER TABLE public.bare REPLICA IDENTITY FULL",
        ),
        ("'deferred'", "has no replica identity"),
        ("'ignored'", "has no replica identity"),
        ("'seen'", "is a view"),
        ("'fleeting'", "is unlogged"),
        ("'parted'", "has the partition part"),
        ("'derived'", "generated column"),
        ("'t', 'public.t'", "rows in common"),
        ("'t; DROP TABLE t'", "there is no table"),
        ("", "name 1 to 1,000 tables"),
    ] {
        printer(&database, tables, "").run().exits(2).says(cause);
    }
    assert_nothing_created(&database);
    check(&printer(&Database::with(TABLE), "'t'", ""))
        .exits(2)
        .says("wal_level = logical");
}

#[test]
fn neither_a_check_nor_a_run_without_state_creates_anything() {
    let database = database(TABLE);
    let step = project(&printer(&database, "'t'", "").read("step.toml"));
    check(&step).exits(0).shows("note: string");
    step.run().exits(1).says("pass `--state DIR`");
    assert_nothing_created(&database);
}

#[test]
fn running_what_each_error_says_is_enough() {
    let database = database(&format!(
        "{TABLE} INSERT INTO t VALUES (1, 'a'); ALTER TABLE t ENABLE ROW LEVEL SECURITY"
    ));
    let role = &database.name;
    database.run(&format!("CREATE ROLE {role} LOGIN PASSWORD '{PASSWORD}'"));
    let step = printer(&database, "'t'", "");
    step.edit(
        "step.toml",
        "tables =",
        &format!("username = '{role}'\ntables ="),
    );
    for wanted in [
        "GRANT SELECT",
        "BYPASSRLS",
        "REPLICATION",
        "CREATE PUBLICATION",
    ] {
        let log = step.run().log;
        let statement = log
            .split('`')
            .find(|it| it.contains(wanted) && !it.contains("said"));
        database.run(statement.unwrap_or_else(|| panic!("no {wanted} in {log}")));
    }
    assert_eq!(changes(&step), ["read 1 a"]);
    step.command("checkpoint reset step.toml")
        .exits(0)
        .shows("is dropped");
}

#[test]
fn the_stream_keeps_to_sslmode() {
    let database = database(&format!(
        "{TABLE} CREATE ROLE plain SUPERUSER LOGIN PASSWORD '{PASSWORD}'; CREATE ROLE secure SUPERUSER LOGIN PASSWORD '{PASSWORD}'"
    ));
    // The server refuses each role's first attempt.
    for (role, mode, is_encrypted) in [("plain", "prefer", "f"), ("secure", "allow", "t")] {
        let step = printer(&database, "'t'", "").variable("IDLE", 0);
        step.edit(
            "step.toml",
            "'\ntables =",
            &format!("?sslmode={mode}'\nusername = '{role}'\ntables ="),
        );
        step.edit(
            "step.toml",
            "[source]",
            &format!("name = '{role}'\n[source]"),
        );
        let mut weir = step.start();
        weir.until_logged("has read the snapshot");
        let ssl = format!(
            "SELECT DISTINCT ssl FROM pg_stat_ssl JOIN pg_stat_replication USING (pid) WHERE usename = '{role}'"
        );
        assert_eq!(database.run(&ssl), [is_encrypted]);
    }
}
