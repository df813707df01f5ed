//! `weir test`, `weir bench` and `weir inspect` with state.

use serde_json::{Value, json};
use weir_tests::Project;

use super::{BY_MINUTE, click, tally, time};
use crate::{PROBE, file_step};

const CASE: &str = "tests/case.json";

fn with_case(case: &Value) -> Project {
    tally("", BY_MINUTE).with(CASE, case.to_string())
}

/// The state of `user` in the minute that starts at `second`.
fn window(user: &str, second: u32, count: i64) -> Value {
    json!({
        "key": { "user": user }, "start": time(second), "end": time(second + 60),
        "state": { "count": count },
    })
}

fn total(key: &str, second: u32, count: i64) -> Value {
    json!({ "key": key, "at": time(second), "count": count })
}

fn two_minutes() -> Value {
    json!({
        "state": [window("a", 0, 40)],
        "input": [click("a", 1), click("b", 61), click("a", 62)],
        "time": time(60),
        "outputs": { "totals": [total("a", 60, 41)] },
        "expect_state": [window("b", 60, 1), window("a", 60, 1)],
    })
}

#[test]
fn a_case_sets_state_moves_time_and_fails_on_any_other_state() {
    with_case(&two_minutes()).command("test").exits(0);
    for (pointer, value) in [
        ("/state", json!([])),
        ("/time", json!(time(59))),
        ("/time", json!("end")),
        ("/expect_state", json!([window("b", 60, 1)])),
        ("/expect_state/0", window("b", 60, 2)),
        ("/expect_state/0", window("b", 0, 1)),
        ("/expect_state/0", window("c", 60, 1)),
        ("/expect_state/0/state", json!({})),
        ("/expect_state/0/state", json!({ "count": null })),
        ("/expect_state/0/state", json!({ "count": 1, "typo": 1 })),
    ] {
        let mut case = two_minutes();
        *case.pointer_mut(pointer).unwrap() = value;
        with_case(&case).command("test").exits(1).shows("+++ found");
    }
}

#[test]
fn state_is_checked_only_if_it_is_expected_or_nothing_is() {
    let mut case = two_minutes();
    case.as_object_mut().unwrap().remove("expect_state");
    with_case(&case).command("test").exits(0);

    let step = with_case(&json!({ "input": [click("a", 1)] }));
    step.command("test")
        .exits(1)
        .shows(r#""state": {"count": 1}"#);
    step.command("test --accept").exits(0).shows("1 accepted");
    let accepted: Value = step.read(CASE).parse().unwrap();
    assert_eq!(accepted["expect_state"], json!([window("a", 0, 1)]));
    step.command("test").exits(0).shows("1 passed");
}

#[test]
fn accepting_keeps_what_the_case_gives() {
    let mut right = two_minutes();
    right["keyed"] = json!({ "key": "user", "time": "at", "window": { "size": "1m" } });
    right["expect_state"].as_array_mut().unwrap().reverse();
    let mut wrong = right.clone();
    (wrong["outputs"], wrong["expect_state"]) = (json!({}), json!([]));
    let step = with_case(&wrong);
    step.command("test --accept").exits(0).shows("1 accepted");
    assert_eq!(step.read(CASE).parse::<Value>().unwrap(), right);
}

#[test]
fn a_case_has_timers_defaults_a_ttl_and_rows_without_a_time() {
    let step = with_case(&json!({
        "keyed": { "key": "user", "ttl": "1h" },
        "parameters": { "timer": 30, "extra": "offset" },
        "clock": [time(0)],
        "state": [
            { "key": { "user": "due" }, "state": { "count": 2 }, "timer": time(10) },
            { "key": { "user": "expired" }, "touched": "2025-01-31T11:00:00Z" },
            { "key": { "user": "kept" } },
        ],
        "input": [{ "user": "new" }],
        "time": time(10),
        "outputs": { "totals": [total("due", 10, 102)] },
        "expect_state": [
            { "key": { "user": "kept" }, "state": { "count": 0, "offset": 100 } },
            { "key": { "user": "new" }, "state": { "count": 1 }, "timer": time(30) },
        ],
    }));
    step.command("test").exits(0).shows("1 passed");
}

#[test]
fn late_and_refused_rows_are_refusals_and_leave_no_state() {
    let step = with_case(&json!({
        "parameters": { "does": "retry", "on": "busy" },
        "input": [click("a", 70), click("a", 1), click("busy", 71), { "at": time(72) }],
        "refused": [
            { "row": 1, "reason": "it is late" },
            { "row": 2, "reason": "it was told to", "retry": true },
            { "row": 3, "reason": "its key `user` is missing or null" },
        ],
        "expect_state": [window("a", 60, 1)],
    }));
    step.command("test").exits(0).shows("1 passed");
}

#[test]
fn a_key_that_the_child_does_not_read_has_the_type_that_the_source_gives_it() {
    let step = with_case(&json!({
        "input": [{ "line_number": 7, "at": time(1) }],
        "expect_state": [
            { "key": { "line_number": 7 }, "start": time(0), "end": time(60), "state": { "count": 1 } },
        ],
    }));
    step.edit("step.toml", "key = 'user'", "key = 'line_number'");
    step.command("test").exits(0).shows("1 passed");
}

#[test]
fn a_case_that_cannot_be_run_says_why_and_is_left_alone() {
    let entry = |member: &str, value: Value| {
        let mut entry = window("a", 0, 1);
        entry[member] = value;
        json!({ "state": [entry] })
    };
    for (case, cause) in [
        (json!({ "time": "soon" }), r#"its `time` must be "end", or"#),
        (json!({ "keyed": { "windw": {} } }), "unknown field `windw`"),
        (
            json!({ "keyed": { "window": {} } }),
            "not one kind of window",
        ),
        (
            json!({ "keyed": { "time": "message" } }),
            "make it a timestamp",
        ),
        (json!({ "origins": { "totals": [] } }), "have no `origins`"),
        (entry("start", json!("noon")), "expected a time such as"),
        (entry("start", Value::Null), "only one of `start` and `end`"),
        (entry("end", json!(time(30))), "do not fit windows of 1m"),
        (entry("timer", json!(time(30))), "a window has no timer"),
        (entry("key", json!({})), "its key `user` is missing"),
        (
            entry("state", json!({ "cuont": 1 })),
            "did you mean `count`?",
        ),
        (
            entry("state", json!({ "count": "1" })),
            "`count` of its `state` must be",
        ),
        (
            json!({ "state": [window("a", 0, 1), window("a", 0, 2)] }),
            "entry 1 of its `state`: an earlier entry",
        ),
    ] {
        let step = with_case(&case);
        step.command("test --accept").exits(1).shows(cause);
        assert_eq!(step.read(CASE), case.to_string());
    }
    let plain = file_step("", PROBE).with(CASE, r#"{"input": [{}], "time": "end"}"#);
    plain
        .command("test")
        .exits(1)
        .shows("are for a keyed child");
}

#[test]
fn bench_repeats_the_rows_of_a_case_with_their_keys_and_state() {
    let step = with_case(&json!({
        "keyed": { "key": "user", "time": "at", "lateness": "0s" },
        "parameters": { "timer": 10 },
        "state": [{ "key": { "user": "a" }, "timer": time(0) }],
        "input": [click("a", 1), click("b", 2), click("a", 20)],
    }));
    let bench = || step.command("bench --rows 5000 --duration 10ms");
    bench()
        .exits(0)
        .shows("batches of 5000 rows")
        .shows("emits 2 records, refuses 0 rows");
    step.edit(CASE, r#""timer":10"#, r#""does":"refuse","on":"b""#);
    bench().exits(1).says("refused an event");
    step.write(CASE, r#"{"time": "end"}"#);
    bench().exits(1).says("gets no rows");
}

#[test]
fn inspect_shows_the_key_and_the_state() {
    let step = tally("parameters = { timer = 1, extra = 'offset' }", "");
    step.command("inspect")
        .exits(0)
        .shows("kind     keyed")
        .shows("key      user: string")
        .shows("state    count: integer, offset: integer")
        .shows(r#"defaults {"count":0,"offset":100}"#)
        .shows("a timer");
    let done = step.command("inspect tally.wasm").exits(0);
    done.shows("state    count: integer").shows("`totals` with");
    let done = step.command("inspect probe.wasm").exits(0);
    done.shows("kind     plain");
}
