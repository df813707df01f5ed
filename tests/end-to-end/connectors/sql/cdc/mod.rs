//! The source `postgres-cdc`.

mod events;
mod full_debezium;
mod full_pgbench;
mod mirror;
mod setup;
mod slot;
mod snapshot;

use serde_json::Value as Json;
use weir_tests::{
    Project,
    servers::postgres::{Database, Postgres},
};

use crate::{TO_STDOUT, project};

const TABLE: &str = "CREATE TABLE t (id int PRIMARY KEY, note text);";

/// Too large to stay in its row, even when compressed.
const LARGE: &str = "(SELECT string_agg(md5(n::text), '') FROM generate_series(1, 400) n)";

/// Ends a run once it has read all that was committed before it began.
const UNTIL_IDLE: &str = "[stop]\nidle = '${IDLE:-200ms}'\nmessages = '${COUNT:-0}'";

const EVENT_FIELDS: &str = "[fields]\nop = {}\ntable = {}\nkey = {}\nbefore = {}\nafter = {}\n";

fn database(statements: &str) -> Database {
    Database::on(Postgres::shared_logical(), statements)
}

/// `tables` is the inside of the list.
fn source(database: &Database, tables: &str) -> String {
    let url = database.url_at(database.port);
    format!("[source]\ntype = 'postgres-cdc'\nurl = '{url}'\ntables = [{tables}]\n")
}

fn with_state(manifest: &str) -> Project {
    project(manifest)
        .variable("WEIR_STATE_DIR", "state")
        .variable("TZ", "America/Los_Angeles")
}

/// A step to standard output. `more` has further sections.
fn printer(database: &Database, tables: &str, more: &str) -> Project {
    let source = source(database, tables);
    with_state(&format!(
        "{source}[[downstream]]\n{TO_STDOUT}\nformat = 'jsonl'\n{UNTIL_IDLE}\n{more}"
    ))
}

/// A step that mirrors `t` in the table `mirror`. `keys` come before the first section.
fn mirror(database: &Database, key: &str, keys: &str) -> Project {
    database.run("CREATE TABLE mirror (LIKE t INCLUDING INDEXES)");
    with_state(&format!(
        "{keys}\n{}[[downstream]]\n{}\ntable = 'mirror'\nkey = '{key}'\ndelete = {{ field = 'op' }}\n{UNTIL_IDLE}\n",
        source(database, "'t'"),
        database.keys()
    ))
}

/// The rows that only one of `t` and `mirror` has.
const DIFFERENCES: &str = "SELECT left(coalesce(a, b), 100), a IS NULL AS is_extra FROM \
    (SELECT t::text AS a FROM t) AS own FULL JOIN (SELECT mirror::text AS b FROM mirror) AS copied ON a = b \
    WHERE a IS NULL OR b IS NULL LIMIT 10";

#[track_caller]
fn assert_mirrored(database: &Database) {
    assert_eq!(database.run(DIFFERENCES), [""; 0]);
}

fn parse(output: &str) -> Vec<Json> {
    output.lines().map(|it| it.parse().unwrap()).collect()
}

/// Runs the step, and returns each record's values with spaces between them, and without quotes.
#[track_caller]
fn changes(step: &Project) -> Vec<String> {
    let values = |record: Json| {
        let texts = record
            .as_object()
            .unwrap()
            .values()
            .map(|it| it.to_string().replace('"', ""));
        Vec::from_iter(texts).join(" ")
    };
    parse(&step.run().exits(0).stdout)
        .into_iter()
        .map(values)
        .collect()
}

/// This expression for each slot of the database.
fn slots(database: &Database, expression: &str) -> Vec<String> {
    database.run(&format!(
        "SELECT {expression} FROM pg_replication_slots WHERE database = current_database()"
    ))
}

mod conformance {
    use weir_tests::systems::Tables;

    use crate::connectors::conformance::{connector, outages, tests};

    connector!([Tables::with_changes()]);
    outages!([Tables::with_changes()]);
    tests!([Tables::with_changes_on_own_server()] a_short_chaos_run_loses_nothing);
}
