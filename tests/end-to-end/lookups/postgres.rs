//! A PostgreSQL table as the table.

use serde_json::json;
use weir_tests::{Proxy, Signal, servers::postgres::Database};

use super::{Tiers, run, run_example, step, tiers};

const CUSTOMERS: &str = "
    CREATE TABLE customers (id int PRIMARY KEY, tier text, note text, at timestamptz DEFAULT now());
    INSERT INTO customers VALUES (1, 'gold'), (2, 'iron');";

fn lookup(database: &Database, port: u16, keys: &str) -> String {
    let url = database.url_at(port);
    let source = format!("{{ type = 'postgres', url = '{url}', table = 'customers'{keys} }}");
    tiers(&source, "")
}

fn start(database: &Database, port: u16, keys: &str) -> Tiers {
    Tiers::start(Tiers::project(&lookup(database, port, keys)))
}

#[test]
fn the_guides_example_runs() {
    let database = Database::with(
        "CREATE TABLE sensors (id text, site text, email text);
         INSERT INTO sensors VALUES ('boiler', 'Oslo', 'ops-north@example.com'),
             ('turbine', 'Bergen', 'ops-west@example.com')",
    );
    let url = database.url_at(database.port);
    run_example("sites/postgres.toml", &[("DATABASE_URL", &url)]);
}

#[test]
fn a_numeric_column_matches_json_numbers_and_other_text_fails_its_message() {
    for kind in ["int", "numeric(9, 2)", "float8"] {
        let database = Database::with(&CUSTOMERS.replace("id int", &format!("id {kind}")));
        let lookup = lookup(&database, database.port, "");
        let more = format!("{lookup}[dead_letter]\ntype = 'file'\npath = 'dead'");
        for reads in ["n:integer", "customer:string", "customer:integer"] {
            let step = step(reads, &more);
            let keys = [json!(1), json!(2.0), json!("02"), json!("two"), json!(3)];
            let records = run(&step, &keys.map(|it| json!({ "customer": it })));
            let tiers = Vec::from_iter(records.iter().map(|it| it["tier"].as_str()));
            assert_eq!(tiers, [Some("gold"), Some("iron"), Some("iron"), None]);
            assert!(step.read("dead").contains("field `customer` is not"));
        }
    }
}

#[test]
fn without_a_cursor_each_poll_shows_changes_and_deletions() {
    let database = Database::with(CUSTOMERS);
    let mut tiers = start(&database, database.port, ", poll = '50ms'");
    assert_eq!([tiers.of(1), tiers.of(2)], ["gold", "iron"]);
    database.run(
        "ALTER TABLE customers DROP note; DELETE FROM customers WHERE id = 2;
         UPDATE customers SET tier = 'lead'",
    );
    tiers.until(1, "lead");
    assert_eq!(tiers.of(2), "null");

    database.run("ALTER TABLE customers RENAME tier TO level");
    (tiers.weir).until_logged("keeping its last values: column `tier` has gone");
    assert_eq!(tiers.of(1), "lead");
}

#[test]
fn a_cursor_follows_changes_even_of_a_transaction_that_was_open_during_the_load() {
    let database = Database::with(CUSTOMERS);
    let slow = database.session();
    slow.run("BEGIN; INSERT INTO customers VALUES (3, 'slow')");
    database.run("INSERT INTO customers VALUES (4, 'fast')");
    let mut tiers = start(&database, database.port, ", cursor = 'at', poll = '50ms'");
    assert_eq!([tiers.of(3), tiers.of(4)], ["null", "fast"]);
    slow.run("COMMIT");
    tiers.until(3, "slow");
    for tier in ["lead", "zinc"] {
        database.run(&format!(
            "UPDATE customers SET tier = '{tier}', at = now() WHERE id = 1"
        ));
        tiers.until(1, tier);
    }
    database.run("TRUNCATE customers; INSERT INTO customers VALUES (5, 'new', '', '2020-01-01')");
    tiers.until(5, "new");
}

#[test]
fn a_history_never_gives_an_older_value_than_its_last() {
    let database = Database::with(
        "CREATE TABLE customers AS SELECT n, 1 AS id, 't' || n AS tier FROM generate_series(1, 30000) n",
    );
    let mut tiers = start(&database, database.port, ", cursor = 'n', poll = '50ms'");
    assert_eq!(tiers.of(1), "t30000");
    database.run("INSERT INTO customers VALUES (30001, 2, 'new')");
    while tiers.of(2) == "null" {
        assert_eq!(tiers.of(1), "t30000");
    }
}

#[test]
fn a_large_table_with_a_cursor_loads_without_waiting_for_late() {
    let rows = "INSERT INTO customers SELECT n, 't' || n FROM generate_series(3, 60000) n";
    let database = Database::with(&format!("{CUSTOMERS}{rows}"));
    let keys = ", cursor = 'id', poll = '1s', late = '24h'";
    assert_eq!(start(&database, database.port, keys).of(60_000), "t60000");
}

#[test]
fn an_outage_keeps_the_last_values_and_the_table_then_catches_up() {
    for keys in [", poll = '50ms'", ", poll = '50ms', cursor = 'at'"] {
        let database = Database::with(CUSTOMERS);
        let proxy = Proxy::new(database.port, None);
        let mut tiers = start(&database, proxy.port, keys);
        assert_eq!(tiers.of(2), "iron");
        proxy.set_down(true);
        tiers.weir.until_logged("keeping its last values");
        database.run("DELETE FROM customers WHERE id = 2");
        assert_eq!(tiers.of(2), "iron");
        proxy.set_down(false);
        tiers.until(2, "null");
        assert_eq!(tiers.of(1), "gold");
    }
}

#[test]
fn nothing_is_read_during_the_load_which_is_not_idleness_and_ends_at_a_signal() {
    let database = Database::with(CUSTOMERS);
    let query =
        "query = 'SELECT id, tier FROM customers WHERE pg_advisory_lock_shared(1) IS NOT NULL'";
    let lookup = lookup(&database, database.port, "").replace("table = 'customers'", query);
    let project = step("customer:integer", &format!("{lookup}[stop]\nidle = '1s'"));
    project.edit(
        "step.toml",
        "path = '-'\nformat = 'jsonl'\n[batch]",
        "path = 'in'\nformat = 'jsonl'\n[batch]",
    );
    project.write("in", "{\"customer\": 1}\n");
    let holder = database.session();
    holder.run("SELECT pg_advisory_lock(1)");
    let waiting = |count: &str| {
        let statement = "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database()
            AND wait_event = 'advisory' AND now() - query_start > '2s'";
        database.run(statement) == [count]
    };
    let [mut patient, stopped] = [(); 2].map(|()| project.start());
    patient.until("both have waited for longer than `idle`", |_| waiting("2"));
    stopped.end_with(Signal::TERM).exits(0).prints("");
    assert_eq!(patient.stdout(), "");
    holder.run("SELECT pg_advisory_unlock(1)");
    patient
        .finish()
        .exits(0)
        .prints("{\"customer\":1,\"tier\":\"gold\"}\n");
}
