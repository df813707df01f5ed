//! When the slot advances, and when it cannot be resumed.

use weir_tests::{
    Signal, eventually,
    host::{Host, scrape},
    servers::postgres::{Database, Postgres},
};

use super::{TABLE, changes, database, mirror, printer, slots, source, with_state};
use crate::{connectors::sql::assert_needs_reset, project};

/// Writes to another table, and returns the condition that a slot has passed that.
fn write_elsewhere(database: &Database) -> String {
    database.run("CREATE TABLE IF NOT EXISTS other (n int); INSERT INTO other SELECT generate_series(1, 2000)");
    format!(
        "confirmed_flush_lsn >= '{}'",
        database.run("SELECT pg_current_wal_lsn()")[0]
    )
}

fn until_inactive(database: &Database) {
    eventually("the slot is free", || slots(database, "active") == ["f"]);
}

#[test]
fn the_slot_follows_the_log_while_its_tables_are_quiet() {
    for (keys, more) in [
        ("", ""),
        ("delivery = 'exactly-once'", ""),
        ("", "[dedupe]\nkey = 'id'\nwithin = '1h'"),
    ] {
        let database = database(&format!("{TABLE} INSERT INTO t VALUES (1, 'a')"));
        let sink = "[[downstream]]\ntype = 'file'\npath = 'out'\nformat = 'jsonl'";
        let step = with_state(&format!(
            "{keys}\n{}{sink}\n{more}",
            source(&database, "'t'")
        ));
        let mut weir = step.start();
        weir.until("the row is read", |_| !step.read("out").is_empty());
        let has_passed = write_elsewhere(&database);
        weir.until("the slot advances", |_| {
            slots(&database, &has_passed) == ["t"]
        });
        weir.end_with(Signal::KILL);
        database.run("INSERT INTO t VALUES (2, 'b')");
        step.start()
            .until("it resumes", |_| step.read("out").contains("insert"));
    }
}

#[test]
fn the_slot_waits_for_a_stuck_sink_without_timing_out_and_its_lag_shows() {
    let server = Postgres::start_logical();
    let database = Database::on(&server, TABLE);
    database.run(&format!(
        "ALTER DATABASE {} SET wal_sender_timeout = '4s'",
        database.name
    ));
    let step = mirror(&database, "id", "").variable("IDLE", 0);
    step.edit(
        "step.toml",
        "[stop]",
        "[batch]\nsize = 10\nprefetch = 20\n[stop]",
    );
    let address = format!("127.0.0.1:{}", weir_tests::free_port());
    let mut weir = step.weir(&["run", "step.toml", "--metrics", &address]);
    weir.until_logged("has read the snapshot");
    let holder = database.session();
    holder.run("BEGIN; LOCK mirror");
    database.run("INSERT INTO t SELECT generate_series(1, 5000), 'a'");
    let has_passed = write_elsewhere(&database);
    let lag = || {
        let metrics = scrape(&address);
        let line = metrics
            .lines()
            .find(|it| it.starts_with("weir_step_lag_bytes"));
        line.map_or(0, |it| {
            it.rsplit(' ').next().unwrap().parse::<u64>().unwrap()
        })
    };
    weir.until("the lag shows", |_| lag() > 500_000);
    // Each reply is later than the last, on the same connection.
    let is_alive = "SELECT reply_time > backend_start + '5 s' FROM pg_stat_replication WHERE reply_time IS NOT NULL";
    weir.until("it has outlasted the timeout", |_| {
        database.run(is_alive) == ["t"]
    });
    assert_eq!(slots(&database, &has_passed), ["f"]);
    holder.run("COMMIT");
    weir.until("the slot advances", |_| {
        slots(&database, &has_passed) == ["t"] && lag() < 100_000
    });
    assert_eq!(database.run("SELECT count(*) FROM mirror"), ["5000"]);
}

#[test]
fn whatever_loses_changes_halts_the_step_until_a_reset_drops_its_slot() {
    let database = database(&format!("{TABLE} INSERT INTO t VALUES (1, 'a')"));
    let step = printer(&database, "'t'", "");
    let recreate = format!("DROP TABLE t; {TABLE} INSERT INTO t VALUES (1, 'a')");
    for (fault, cause) in [
        ("SELECT pg_drop_replication_slot('NAME')", "is gone"),
        (
            "SELECT pg_replication_slot_advance('NAME', pg_current_wal_lsn())",
            "another reader has used it",
        ),
        (
            "ALTER PUBLICATION NAME SET (publish = 'insert')",
            "no longer has all its changes",
        ),
        (&recreate, "dropped and created again"),
    ] {
        assert_eq!(changes(&step), ["read 1 a"]);
        until_inactive(&database);
        write_elsewhere(&database);
        database.run(&fault.replace("NAME", &slots(&database, "slot_name")[0]));
        assert_needs_reset(&step, cause);
        step.command("checkpoint reset step.toml").exits(0);
        assert_eq!(
            (
                slots(&database, "1").len(),
                database.run("TABLE pg_publication").len()
            ),
            (0, 0)
        );
    }
    let step = step.variable("IDLE", 0);
    let mut weir = step.start();
    weir.until_logged("has read the snapshot");
    step.command("checkpoint reset step.toml")
        .exits(1)
        .says("another Weir runs this step");
    database.run("DROP TABLE t");
    weir.wait().exits(1).says("has been dropped");
    step.command("checkpoint reset step.toml")
        .exits(0)
        .shows("is dropped");
}

#[test]
fn an_invalidated_slot_and_a_server_that_went_back_halt_the_step() {
    let server = Postgres::start_logical();
    let database = Database::on(&server, TABLE);
    let standby = server.standby();
    let step = printer(&database, "'t'", "");
    let url = |server: &Postgres| database.url_at(server.port);
    step.edit("step.toml", &url(&server), &url(&standby));
    step.run().exits(2).says("is a standby");
    weir_tests::servers::postgres::Session::open(standby.port, "postgres")
        .run("SELECT pg_promote()");
    step.edit("step.toml", &url(&standby), &url(&server));
    write_elsewhere(&database);
    step.run().exits(0);
    step.edit("step.toml", &url(&server), &url(&standby));
    assert_needs_reset(&step, "has taken the database back");

    step.edit("step.toml", &url(&standby), &url(&server));
    database.run("ALTER SYSTEM SET max_slot_wal_keep_size = 0");
    database.run("SELECT pg_reload_conf()");
    eventually("the slot is invalid", || {
        database.run("INSERT INTO other VALUES (1); SELECT pg_switch_wal(); CHECKPOINT");
        slots(&database, "wal_status") == ["lost"]
    });
    assert_needs_reset(&step, "has been invalidated");
}

#[test]
fn a_second_step_of_the_same_name_does_not_take_the_slot() {
    let database = database(TABLE);
    let [first, second] = [(); 2].map(|()| printer(&database, "'t'", ""));
    first.run().exits(0);
    database.run("INSERT INTO t VALUES (1, 'a')");
    assert_needs_reset(&second, "give each its own `name`");
    assert_eq!(changes(&first), ["insert 1 a"]);
}

#[test]
fn tenants_have_their_own_slots_which_go_with_their_steps() {
    let database = database(&format!("{TABLE} INSERT INTO t VALUES (1, 'a')"));
    let allowed = format!("connect = ['127.0.0.1:{}']", database.port);
    let manifest = format!(
        "{}[[downstream]]\ntype = 'discard'",
        source(&database, "'t'")
    );
    let tenants = project("").with_tenants(
        "",
        &[("acme", &allowed), ("other", &allowed), ("outside", "")],
    );
    let host = Host::start(
        tenants
            .with("acme/rows.toml", &manifest)
            .with("other/rows.toml", &manifest),
    );
    for step in ["acme/rows", "other/rows"] {
        host.until(step, "processed", 1);
        eventually("its lag is known", || host.step(step)["lag_bytes"].is_u64());
    }
    host.project.write("sent/rows.toml", &manifest);
    host.command("deploy sent/rows.toml --tenant outside")
        .exits(2)
        .says("the tenant may not connect to");
    host.command("cancel acme/rows --remove").exits(0);
    assert_eq!(slots(&database, "left(slot_name, 15)"), ["weir_other_rows"]);
    host.command("cancel other/rows").exits(0);
    host.command("cancel other/rows --remove").exits(0);
    assert_eq!(slots(&database, "slot_name"), [""; 0]);
}
