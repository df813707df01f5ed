//! A mirror of a table under pgbench, through kills and restarts of the server.

use std::{thread::sleep, time::Duration};

use weir_tests::{
    Signal,
    servers::postgres::{Database, Postgres},
};

use super::{DIFFERENCES, LARGE, mirror};

const KILLS: usize = 20;

/// Beside pgbench's own transaction, which only updates, this deletes, inserts and changes keys.
const CHURN: &str = r"\set a random(1, 100000)
    \set b random(1, 100000)
    DELETE FROM pgbench_accounts WHERE aid = :a;
    UPDATE pgbench_accounts SET aid = :a WHERE aid = :b AND :client_id = 0 AND :b % 2 = 0;
    INSERT INTO pgbench_accounts VALUES (:b, 1, :a, 'new') ON CONFLICT DO NOTHING;
";

fn run(keys: &str) {
    let mut server = Postgres::start_logical();
    let database = Database::on(&server, "");
    let (url, tools) = (
        database.url_at(database.port),
        crate::project("").with("churn.sql", CHURN),
    );
    let pgbench = |arguments: &str| {
        let arguments = format!("{arguments} {url}");
        tools.program(
            &Postgres::program("pgbench"),
            &Vec::from_iter(arguments.split(' ')),
        )
    };
    pgbench("--initialize --quiet").finish().exits(0);
    database.run(&format!(
        "ALTER TABLE pgbench_accounts ADD big text; UPDATE pgbench_accounts SET big = {LARGE} WHERE aid % 50 = 0;
         ALTER TABLE pgbench_accounts RENAME TO t"
    ));
    let step = mirror(&database, "aid", keys).variable("IDLE", 0);
    database
        .run("ALTER TABLE t RENAME TO pgbench_accounts; CREATE VIEW t AS TABLE pgbench_accounts");
    step.edit("step.toml", "['t']", "['pgbench_accounts']");
    // Slow enough that the first kills come during the snapshot.
    step.edit("step.toml", "[stop]", "[batch]\nrate = 10000\n[stop]");
    let load = || {
        pgbench(
            "--no-vacuum --client 2 --rate 300 --time 3600 --builtin tpcb-like --file churn.sql",
        )
    };
    let (mut writers, mut random, mut in_snapshot) = (load(), fastrand::Rng::with_seed(1), 0);
    for kill in 0..KILLS {
        let mut weir = step.start();
        let until_written = |weir: &mut weir_tests::Running| {
            let session = database.session();
            let newest = || session.run("SELECT max(xmin::text::int8) FROM mirror");
            let before = newest();
            weir.until("the mirror changes", |_| newest() != before);
        };
        until_written(&mut weir);
        if kill % 10 == 4 || writers.process.try_wait().unwrap().is_some() {
            match kill {
                4 => server.crash(),
                _ => server.restart(),
            }
            writers = load();
            until_written(&mut weir);
        }
        if kill >= KILLS / 2 && weir.log().contains("taking a snapshot") {
            weir.until_logged("has read the snapshot");
        }
        sleep(Duration::from_millis(random.u64(..1200)));
        let log = weir.end_with(Signal::KILL).log;
        in_snapshot += usize::from(
            log.contains("taking a snapshot") && !log.contains("has read the snapshot"),
        );
    }
    drop(writers);
    let session = database.session();
    let are_gone = || {
        session
            .run("SELECT 1 FROM pg_stat_activity WHERE application_name = 'pgbench'")
            .is_empty()
    };
    weir_tests::eventually("pgbench's sessions end", are_gone);
    step.variable("IDLE", "1s").run().exits(0);
    assert_eq!(session.run(DIFFERENCES), [""; 0]);
    let history = session
        .run("SELECT count(*) FROM pgbench_history")
        .remove(0);
    println!(
        "{in_snapshot} of {KILLS} kills came during the snapshot, among {history} of pgbench's own transactions"
    );
    assert!((1..KILLS).contains(&in_snapshot) && history != "0");
}

#[test]
#[ignore = "run by make test-full"]
fn a_mirror_equals_its_source() {
    run("");
}

#[test]
#[ignore = "run by make test-full"]
fn an_exactly_once_mirror_equals_its_source() {
    run("delivery = 'exactly-once'");
}
