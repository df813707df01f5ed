//! `weir test`, `weir bench` and `weir inspect`.

use serde_json::Value;
use weir_tests::{Project, mocks::web::WebServer};

use crate::{PROBE, file_step, typed};

const CASE: &str = "tests/case.json";

fn with_case(case: &str) -> Project {
    typed(&[], "").with(CASE, case)
}

const WRONG: &str = r#"{
  "about": "Kept  as it is",
  "input": [ {"order": "copy", "count": 1, "price": 1.50},
             {"order": "log"}, {"order": "parse", "full name": "x"} ],
  "outputs": {"rows": [{"order": "copy", "count": 2, "price": "1.50"}, {"order": "log"}]}
}"#;

#[test]
fn a_case_that_fails_shows_the_rows_that_differ_and_the_log() {
    with_case(WRONG)
        .command("test")
        .exits(1)
        .shows("FAILED tests/case.json")
        .shows(r#"-      {"order": "copy", "count": 2, "price": "1.50"}"#)
        .shows(r#"+      {"order": "copy", "count": 1, "price": "1.50"}"#)
        .shows(r#"+    {"row": 2, "reason": "not valid JSON"#)
        .shows("log: a line for the log")
        .shows("0 passed, 1 failed");
}

#[test]
fn accepting_rewrites_what_is_expected_and_nothing_else() {
    let step = with_case(WRONG);
    step.command("test --accept").exits(0).shows("1 accepted");
    let accepted = step.read(CASE);
    let (given, _) = WRONG.split_once(r#"  "outputs""#).unwrap();
    assert!(accepted.starts_with(given), "{accepted}");
    assert!(!accepted.contains("lib.rs"), "{accepted}");
    step.command("test").exits(0).shows("1 passed");
    step.command("test --accept").exits(0).shows("0 accepted");
    assert_eq!(step.read(CASE), accepted);
}

#[test]
fn each_thing_that_a_case_leaves_out_or_gets_wrong_fails_it() {
    let copied = r#""outputs": {"rows": [{"order": "copy"}]}"#;
    for (order, expected) in [
        ("copy", r#""about": "no rows""#.to_owned()),
        ("drop", copied.to_owned()),
        ("copy", copied.replace("rows", "rose")),
        ("copy", copied.replace("}]", r#", "typo": 1}]"#)),
        ("copy", format!(r#"{copied}, "origins": {{"rows": [1]}}"#)),
        ("copy", format!(r#"{copied}, "log": ["a line"]"#)),
        ("copy", format!(r#"{copied}, "stop": """#)),
        ("stop", copied.replace("copy", "stop")),
        ("drop", r#""refused": [{"row": 0}]"#.to_owned()),
        ("retry", r#""refused": [{"row": 0}]"#.to_owned()),
        (
            "refuse",
            r#""refused": [{"row": 0, "reason": "other"}]"#.to_owned(),
        ),
        ("drop", r#""failure": """#.to_owned()),
        ("abort", r#""about": "no failure""#.to_owned()),
        ("abort", r#""failure": "other""#.to_owned()),
    ] {
        let case = format!(r#"{{"input": [{{"order": "{order}"}}], {expected}}}"#);
        with_case(&case).command("test").exits(1).shows("+++ found");
    }
}

#[test]
fn a_case_that_cannot_be_read_says_why_and_is_left_alone() {
    for (case, cause) in [
        (r#"{"input": [{}],}"#, "trailing comma at line 1"),
        (
            r#"{"input": [{}], "output": {}}"#,
            "did you mean `outputs`?",
        ),
        (r#"{"input": []}"#, "at least one row"),
        (r#"{"input": [{"ordre": ""}]}"#, "did you mean `order`?"),
        (
            r#"{"input": [{"count": 1.5}]}"#,
            "`count` of row 0 must be a whole number",
        ),
        (r#"{"input": [{"at": "today"}]}"#, "must be a time such as"),
    ] {
        let step = with_case(case);
        step.command("test --accept").exits(1).shows(cause);
        assert_eq!(step.read(CASE), case);
    }
    let done = typed(&[], "").command("test").exits(2);
    done.says("there is no case in");
}

#[test]
fn a_case_reads_the_same_however_it_was_saved() {
    let case = "\u{feff}{\r\n\"input\": [{\"order\": \"blå\"}],\r\n\
                \"outputs\": {\"rows\": [{\"order\": \"bl\\u00e5\", \"flag\": null}]}}\r\n";
    let utf16: Vec<u8> = case.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let step = with_case(case).with("tests/OTHER.JSON", utf16);
    step.command("test").exits(0).shows("2 passed");
}

#[test]
fn a_test_needs_no_secret_and_touches_no_server_or_folder() {
    let web = WebServer::plain();
    let origin = web.origin();
    let more = format!(
        "allow = {{ http = ['{origin}'], dirs = [{{ path = 'out', write = true }}] }}\n\
         [[downstream]]\nfrom = 'rows'\ntype = 'amqp'\nuri = '${{UNSET}}'"
    );
    let case = format!(
        r#"{{"input": [{{"order": "fetch", "full name": "{origin}"}}, {{"order": "write", "full name": "out/a"}}]}}"#
    );
    let step = typed(&[], &more).with(CASE, case).with("out/old", "");
    step.command("test")
        .exits(1)
        .shows(&format!("has no answer here for GET {origin}/"))
        .shows(r#"+      {"order": "write""#);
    assert!(web.requests().is_empty() && !step.path("out/a").exists());
}

#[test]
fn bench_reports_speed_and_memory_and_writes_a_profile_with_the_childs_functions() {
    let step = with_case(r#"{"input": [{"order": "fan"}, {"order": "refuse"}]}"#);
    step.command("bench --rows 5000 --duration 500ms --profile")
        .exits(0)
        .shows("batches of 5000 rows")
        .shows("emits 7500 records, refuses 2500 rows")
        .shows("records a second")
        .shows("time per batch")
        .shows("MiB of 256 MiB");
    let profile: Value = step.read("profile.json").parse().unwrap();
    assert!(profile["meta"]["preprocessedProfileVersion"].is_u64());
    assert!(profile["threads"][0]["samples"]["length"].as_u64() > Some(0));
    assert!(profile.to_string().contains("transform"));

    step.write(CASE, r#"{"input": [{"order": "abort"}]}"#);
    step.command("bench").exits(1).says("it was told to");
}

#[test]
fn inspect_shows_imports_grants_and_outputs() {
    let step = typed(&[], "allow.env = { A = '1' }");
    step.command("inspect")
        .exits(0)
        .shows("wasi:http/outgoing-handler@0.2")
        .shows("needs `allow.http`; the step grants none")
        .shows("may use `allow.env`; the step grants 1")
        .shows("`side_numbers` with value");
    let done = step.command("inspect typed.wasm").exits(0);
    done.shows("name a step's manifest");
    let done = file_step("", PROBE).command("inspect json.wasm");
    assert!(
        !done
            .exits(0)
            .shows("` with message")
            .stdout
            .contains("http")
    );
}

#[test]
fn a_case_compares_every_digit_of_a_json_number() {
    let case = |expected: &str| {
        let row = |number: &str| format!(r#"[{{"order": "copy", "extra": [{number}, 1e2]}}]"#);
        let (input, rows) = (
            row("1234567890.123456789"),
            row(expected).replace("1e2", "100"),
        );
        with_case(&format!(
            r#"{{"input": {input}, "outputs": {{"rows": {rows}}}}}"#
        ))
    };
    case("1.2345678901234567890e9").command("test").exits(0);
    let rounded = case("1234567890.1234567");
    rounded.command("test").exits(1);
    rounded.command("test --accept").exits(0);
    assert!(rounded.read(CASE).contains("[1234567890.123456789,100]"));
}
