use serde_json::{Value, json};
use weir_tests::Project;

use super::{step, steps::with_example};
use crate::{empty_folder, project};

/// The case after `--accept`, with which the step must then pass.
fn accepted(step: &Project, case: Value) -> Value {
    step.write("tests/case.json", case.to_string());
    step.command("test").exits(1);
    step.command("test --accept").exits(0).shows("1 accepted");
    step.command("test").exits(0).shows("1 passed");
    step.read("tests/case.json").parse().unwrap()
}

#[test]
fn a_case_runs_the_further_children() {
    let step = empty_folder().with_copy_of("guests/examples/alerts");
    let step = with_example(with_example(step, "alerts"), "totals");
    step.edit("alerts.toml", "../totals/", "");
    let messages = json!([{"sensor": "a", "celsius": 93.5, "line_number": 9}, {"sensor": "a", "celsius": "?"}, {"sensor": "a", "celsius": 1}]);
    let case = accepted(&step, json!({"messages": messages}));
    assert_eq!(
        case["outputs"]["downstream.0"][0]["line_number"], 9,
        "{case}"
    );
    assert_eq!(case["outputs"]["downstream.2"][0]["readings"], 2, "{case}");
    assert_eq!(case["refused"][0]["row"], 1);
}

#[test]
fn a_case_needs_no_broker_and_has_its_own_clock() {
    let step = project(
        "[source]\ntype = 'kafka'\nbrokers = '${BROKERS}'\ntopics = ['in']\ngroup = 'g'
        [[downstream]]\ntype = 'kafka'\nbrokers = '${BROKERS}'\ntopic = 'out'\nkeep = ['key']
        where = \"n > ${LEAST}\"\nselect = { n = 'n', at = 'now()' }",
    );
    let messages = json!([{"key": "k", "message": {"n": 2}}, {"n": 1}, {"message": "{\"n\": 3}"}]);
    step.write("tests/case.json", json!({"messages": []}).to_string());
    step.command("test").exits(2).says("`LEAST` is not set");
    let case = accepted(&step.variable("LEAST", 1), json!({"messages": messages}));
    let at = "2025-01-01T00:00:00Z";
    let expected = json!([{"n": 2, "at": at, "key": "k"}, {"n": 3, "at": at}]);
    assert_eq!(case["outputs"], json!({"downstream.0": expected}));
}

#[test]
fn a_case_gives_the_columns_of_a_database_and_the_rows_of_a_lookup() {
    let table = "type = 'postgres'\nurl = 'postgres://u@127.0.0.1:1/d'\ntable = 't'";
    let step = project(&format!(
        "[source]\n{table}
        [[lookup]]\non = {{ id = 'id' }}\nfields = {{ rate = 'decimal' }}\n[lookup.source]\n{table}
        [[downstream]]\ntype = 'file'\npath = '-'\nselect = {{ due = 'id * rate' }}"
    ));
    let mut case = json!({"messages": [{"id": 2}]});
    step.write("tests/case.json", case.to_string());
    step.command("test").exits(1).shows("`tables` needs a list");
    case["tables"] = json!([[{"id": 2, "rate": "1.25"}]]);
    step.write("tests/case.json", case.to_string());
    step.command("test")
        .exits(1)
        .shows("in the case's `fields`");
    case["fields"] = json!({"id": "integer"});
    assert_eq!(
        accepted(&step, case)["outputs"]["downstream.0"],
        json!([{"due": "2.50"}])
    );
}

#[test]
fn a_case_ends_the_windows_and_shows_an_abort() {
    let visits = with_example(
        empty_folder().with_copy_of("guests/examples/visits"),
        "visits",
    );
    let click = json!({"user": "ada", "at": "2025-01-31T12:00:05Z"});
    let case = accepted(&visits, json!({"messages": [click, click]}));
    assert_eq!(case["outputs"]["downstream.0"][0]["clicks"], 2);
    let abort = "[[downstream]]\ntype = 'abort'\nwhere = 'n > 1'\nmessage = 'too high'";
    let case = accepted(&step("jsonl", abort, ""), json!({"messages": [{"n": 2}]}));
    assert_eq!(case["stop"], "too high");
}

#[test]
fn a_case_for_a_child_is_refused_where_there_is_none() {
    let step = step("jsonl", "", "").with("tests/case.json", r#"{"input": [{"message": "a"}]}"#);
    step.command("test").exits(1).shows("give it `messages`");
}
