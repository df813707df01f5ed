//! A snapshot that is interrupted, while its tables change.

use std::{collections::BTreeMap, fs};

use serde_json::Value as Json;
use weir_tests::{
    Project, Signal, repository,
    servers::postgres::{Database, Postgres},
    systems::{Files, IN, OUT, System, Tables},
};

use super::{
    LARGE, TABLE, UNTIL_IDLE, assert_mirrored, changes, database, mirror, parse, printer, source,
    with_state,
};

/// Its key has an order that only the server knows, and text that needs quotes.
const SORTED_BY_SERVER: &str = r#"CREATE TYPE side AS ENUM ('right', 'left');
    CREATE TABLE t (side side, name text COLLATE "und-x-icu", n int, PRIMARY KEY (side, name));
    INSERT INTO t SELECT side, chr(65 + n % 26 + n % 2 * 32) || '''\' || n, n
    FROM unnest(enum_range(null::side)) side, generate_series(1, 300) n"#;

/// Changes rows on both sides of any key, and moves some across it.
fn churn(round: usize) -> String {
    format!(
        "DELETE FROM t WHERE n % 23 = {round}; UPDATE t SET n = n + 1000 WHERE n % 7 = {round};
         UPDATE t SET name = chr(122 - n % 26) || '{round}' || name WHERE n % 11 = {round};
         INSERT INTO t SELECT 'right', chr(65 + n) || ' new {round}', n FROM generate_series(0, 20) n"
    )
}

fn checkpoint_path(step: &Project) -> std::path::PathBuf {
    weir_core::Checkpoint::new(&step.path("state"), "step")
        .path()
        .to_owned()
}

#[test]
fn exactly_once_every_row_is_added_once_and_changed_only_after_that() {
    let database = database(SORTED_BY_SERVER);
    let step = with_state(&format!(
        "delivery = 'exactly-once'\n{}[[downstream]]\ntype = 'file'\npath = 'out'\nformat = 'jsonl'\n{UNTIL_IDLE}",
        source(&database, "'t'")
    ));
    let step = step.variable("COUNT", 90);
    for round in 0..6 {
        step.run().exits(0);
        database.run(&churn(round));
    }
    let step = step.variable("COUNT", 0);
    step.run().exits(0);
    let mut rows = BTreeMap::new();
    for change in parse(&step.read("out")) {
        let key = format!(
            "{}|{}",
            change["side"].as_str().unwrap(),
            change["name"].as_str().unwrap()
        );
        let op = change["op"].as_str().unwrap();
        let earlier = match op {
            "delete" => rows.remove(&key),
            _ => rows.insert(key, change["n"].clone()),
        };
        assert_eq!(
            earlier.is_some(),
            matches!(op, "update" | "delete"),
            "{change}"
        );
    }
    let mut rows = Vec::from_iter(rows.iter().map(|(key, n)| format!("{key}|{n}")));
    let mut expected = database.run("TABLE t");
    rows.sort();
    expected.sort();
    assert_eq!(rows, expected);
}

#[test]
fn a_key_keeps_its_order_when_its_type_is_outside_the_search_path() {
    let database = database(&format!(
        "CREATE SCHEMA \"Other\"; CREATE EXTENSION citext SCHEMA \"Other\";
         CREATE TABLE t (a int, name \"Other\".citext, b int, large text, n int, PRIMARY KEY (a, name, b));
         INSERT INTO t SELECT a, name, b, {LARGE}, 0
         FROM generate_series(1, 2) a, unnest('{{a,B,c,D,e,F}}'::text[]) name, generate_series(1, 2) b"
    ));
    let step = mirror(&database, "a, name, b", "").variable("COUNT", 5);
    step.run().exits(0);
    database.run("UPDATE t SET n = 1");
    // The five updates of rows that were read, and the other rows.
    step.variable("COUNT", 0).run().exits(0).says("read 24,");
    assert_mirrored(&database);
}

#[test]
fn rows_that_reached_a_mirror_beyond_the_checkpoint_are_still_deleted() {
    let database = database(SORTED_BY_SERVER);
    let step = mirror(&database, "side, name", "").variable("COUNT", 50);
    step.run().exits(0);
    // As after a kill, the checkpoint is behind the sink.
    database.run("INSERT INTO mirror TABLE t ON CONFLICT DO NOTHING");
    database.run(&churn(1));
    step.variable("COUNT", 0).run().exits(0);
    assert_mirrored(&database);
}

#[test]
fn a_table_without_a_key_starts_again_after_a_truncate_unless_that_would_count_twice() {
    let database = database(
        "CREATE TABLE t AS SELECT 7 AS n FROM generate_series(1, 3); ALTER TABLE t REPLICA IDENTITY FULL",
    );
    let step = printer(&database, "'t'", "").variable("COUNT", 2);
    assert_eq!(changes(&step), ["read 7"; 2]);
    assert_eq!(
        changes(&step.variable("COUNT", 0)),
        ["truncate null", "read 7", "read 7", "read 7"]
    );

    let source = source(&database, "'t'");
    let once = format!(
        "name = 'once'\ndelivery = 'exactly-once'\n{source}[[downstream]]\ntype = 'file'\npath = 'out'\nformat = 'jsonl'\n{UNTIL_IDLE}"
    );
    let step = with_state(&once).variable("COUNT", 2);
    step.run().exits(0);
    step.run().exits(1).says("without repeating rows");
}

#[test]
fn state_counts_each_row_once_through_kills() {
    let insert = |from: usize, count: usize| {
        format!(
            "INSERT INTO t SELECT (id * 7919) % 100003, 'user ' || id % 3, '2025-01-31 12:00Z' FROM generate_series({from}, {from} + {count} - 1) id"
        )
    };
    let database = database(&format!(
        "CREATE TABLE t (id int PRIMARY KEY, \"user\" text, at timestamptz); {}",
        insert(1, 3000)
    ));
    let step = with_state(&format!(
        "{}[[downstream]]\ntype = 'file'\npath = 'out'\n[child]\ncomponent = 'visits.wasm'\n\
         [child.state]\nkey = 'user'\ntime = 'at'\nwindow = {{ size = '1m' }}\nidle = '0s'\n\
         [batch]\nsize = 50\nrate = '${{RATE:-600}}/1s'\nduration = '20ms'\n{UNTIL_IDLE}",
        source(&database, "'t'")
    ));
    let step = step.variable("IDLE", 0);
    let saved = || {
        let stored =
            fs::read_to_string(checkpoint_path(&step)).map_or(Json::Null, |it| it.parse().unwrap());
        stored["position"]["messages"].as_u64().unwrap_or(0)
    };
    for round in 0..3 {
        let (before, mut weir) = (saved(), step.start());
        weir.until("more are committed", |_| saved() > before);
        weir.end_with(Signal::KILL);
        database.run(&insert(3001 + 300 * round, 300));
    }
    let step = step.variable("IDLE", "200ms").variable("RATE", 0);
    step.run().exits(0);
    database.run("INSERT INTO t VALUES (0, 'last', '2025-01-31 13:00Z')");
    step.run().exits(0);
    let counts = Vec::from_iter(
        parse(&step.read("out"))
            .into_iter()
            .map(|it| it["clicks"].clone()),
    );
    assert_eq!(counts, [1300; 3]);
}

#[test]
fn a_position_of_version_1_resumes() {
    let database = database(&format!(
        "{TABLE} INSERT INTO t SELECT generate_series(1, 3), 'a'"
    ));
    let step = printer(&database, "'t'", "").variable("COUNT", 1);
    step.run().exits(0);
    let read = |path| fs::read_to_string(path).unwrap().parse::<Json>().unwrap();
    let mut fixture = read(repository().join("tests/fixtures/checkpoint-postgres-cdc-v1.json"));
    let own = read(checkpoint_path(&step));
    fs::write(checkpoint_path(&step), fixture.to_string()).unwrap();
    step.run()
        .exits(1)
        .says("0/16B3748 is in the log of another cluster");
    for name in ["slot", "system", "tables", "lsn"] {
        fixture["position"][name] = own["position"][name].clone();
    }
    fs::write(checkpoint_path(&step), fixture.to_string()).unwrap();
    assert_eq!(changes(&step), ["read 3 a"]);
}

#[test]
#[ignore = "run by make test-full"]
fn full_changes_reach_a_file_exactly_once_through_chaos() {
    let (source, sink) = (Tables::with_changes_on_own_server(), Files::default());
    let route = weir_tests::exactly_once::Route {
        source: &source,
        sink: &sink,
        has_successor: false,
    };
    let plan = weir_tests::chaos::Plan {
        messages: 16_000,
        poison_one_in: 1000,
        kills: 8,
    };
    let report = route.run(env!("CARGO_BIN_EXE_weir"), plan);
    assert!(report.passed() && report.duplicated == 0, "{report}");
    assert_eq!(sink.count(OUT) + report.dead_lettered, source.count(IN));
}

#[test]
fn a_snapshot_waits_for_an_open_transaction_and_notices_what_that_has_altered() {
    let server = Postgres::start_logical();
    for (alteration, status, outcome) in [
        ("ALTER TABLE t ALTER id TYPE int8", 0, "read 2,"),
        ("ALTER TABLE t DROP note", 1, "has been dropped or renamed"),
    ] {
        let database = Database::on(&server, &format!("{TABLE} INSERT INTO t VALUES (1, 'a')"));
        let (step, open) = (printer(&database, "'t'", ""), database.session());
        open.run("BEGIN; INSERT INTO t VALUES (2, 'b')");
        let mut weir = step.start();
        weir.until_logged("taking a snapshot");
        open.run(&format!("{alteration}; COMMIT"));
        weir.wait().exits(status).says(outcome);
    }
}
