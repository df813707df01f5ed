//! Tables and queries.

mod cdc;
mod full_failover;
mod full_trino;
mod mssql;
mod oracle;
mod postgres;
mod postgres_delete;
mod postgres_follow;
mod postgres_missed_rows;
mod postgres_resume;
mod postgres_sink;
mod postgres_tls;
mod tenants;

use serde_json::Value as Json;
use weir_tests::{
    Finished, Project, Running,
    mocks::scripted::{Reply, ScriptedServer},
    systems::Tables,
};

use crate::{
    PROBE, TO_STDOUT,
    connectors::conformance::{connector, tests},
    project,
};

/// A step through the probe to standard output, on a host that is outside UTC. `more` may end with
/// further sections.
fn reader(keys: &str, more: &str) -> Project {
    let sink = format!("[[downstream]]\n{TO_STDOUT}\nformat = 'jsonl'");
    project(&format!(
        "[child]\n{PROBE}\n{sink}\n[source]\n{keys}\n{more}"
    ))
    .variable("TZ", "America/Los_Angeles")
}

fn resuming(keys: &str, more: &str) -> Project {
    reader(keys, more).variable("WEIR_STATE_DIR", "state")
}

/// The `id` of each whole line.
fn ids(output: &str) -> Vec<i64> {
    let lines = output.split_inclusive('\n').filter(|it| it.ends_with('\n'));
    lines
        .map(|it| it.parse::<Json>().unwrap()["id"].as_i64().unwrap())
        .collect()
}

fn sorted_ids(output: &str) -> Vec<i64> {
    let mut ids = ids(output);
    ids.sort();
    ids
}

#[track_caller]
fn run_for_ids(step: &Project) -> Vec<i64> {
    ids(&step.run().exits(0).stdout)
}

#[track_caller]
fn wait_for_rows(weir: &mut Running, count: usize) {
    weir.until(&format!("{count} rows are through"), |it| {
        ids(&it.stdout()).len() >= count
    });
}

/// Asserts that a run delivers nothing, names `cause` and asks for a reset.
#[track_caller]
fn assert_needs_reset(step: &Project, cause: &str) {
    step.run()
        .exits(1)
        .says(cause)
        .says("weir checkpoint reset")
        .prints("");
}

/// Takes expressions and their JSON. Returns the `query` that selects them, and the expected line.
fn select_cases(cases: &[(&str, &str)]) -> (String, String) {
    let each = cases
        .iter()
        .enumerate()
        .map(|(at, it)| (format!("{} AS c{at}", it.0), format!("\"c{at}\":{}", it.1)));
    let (list, members): (Vec<_>, Vec<_>) = each.unzip();
    (
        format!("query = '''SELECT {};'''", list.join(", ")),
        format!("{{{}}}\n", members.join(",")),
    )
}

/// The example from the manual, with its child.
fn example(name: &str) -> Project {
    let step = project("").with_copy_of("guests/examples/connectors");
    step.write("step.toml", step.read(name).replace("../alerts/", ""));
    step
}

fn check(step: &Project) -> Finished {
    step.command("check step.toml")
}

mod conformance {
    use super::*;

    connector!([Tables::default()]);
    crate::connectors::conformance::outages!([Tables::default()]);
    tests!([Tables::default()] a_short_chaos_run_loses_nothing);
}

mod own_mssql {
    use weir_tests::systems::{ExternalMssql, Table};

    super::connector!(
        ignore = "needs WEIR_TEST_MSSQL",
        [Table::new(ExternalMssql::default())]
    );
}

mod own_oracle {
    use weir_tests::systems::{ExternalOracle, Table};

    super::connector!(
        ignore = "needs WEIR_TEST_ORACLE",
        [Table::new(ExternalOracle::default())]
    );
}

#[test]
fn trinos_token_is_a_bearer_token_that_no_message_shows() {
    let server = ScriptedServer::start(|_| Reply::new(401, "Unauthorized"));
    let keys = format!("type = 'trino'\nurl = '{}'", server.url());
    let step = reader(&keys, "table = 't'\ntoken = 'hunter2'");
    check(&step)
        .exits(2)
        .says("check `token`")
        .never_says("hunter2");
    let headers = &server.requests("POST /v1/statement")[0].headers;
    assert_eq!(headers["authorization"], "Bearer hunter2");
    assert!(!headers.contains_key("x-trino-user"));
}
