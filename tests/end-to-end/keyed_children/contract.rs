//! A keyed child has a plain one's limits, and whatever it returns is checked.

use serde_json::{Value, json};

use super::{BY_MINUTE, click, tally, time};
use crate::{PROBE, file_step};

fn does(action: &str) -> String {
    format!("parameters = {{ does = '{action}' }}")
}

#[test]
fn a_child_without_an_sdk_counts_each_key_and_may_change_its_defaults() {
    for action in ["", "changing-defaults"] {
        let done = tally(&does(action), BY_MINUTE).run().exits(0);
        let mut totals: Vec<Value> = done.stdout.lines().map(|it| it.parse().unwrap()).collect();
        totals.sort_by_key(Value::to_string);
        let total = |key, count| json!({ "key": key, "at": time(60), "count": count });
        let mut expected = [total("a", 2), total("b", 1)];
        expected.sort_by_key(Value::to_string);
        assert_eq!(totals, expected);
    }
}

#[test]
fn the_manifest_must_have_state_exactly_for_a_keyed_child() {
    let check = |child: &str| {
        file_step("", child)
            .with("in", "")
            .command("check")
            .exits(2)
    };
    let further = |keys: &str| format!("{PROBE}\n[[downstream]]\ntype = 'child'\n{keys}");
    check("component = 'tally.wasm'")
        .says("child `tally` is a keyed child, and has no `state`")
        .says("add `[child.state]`");
    check(&further("component = 'tally.wasm'")).says("add `[downstream.state]`");
    check(&format!("{PROBE}\n[child.state]"))
        .says("child `probe` is not a keyed child")
        .says("remove `[child.state]`");
    check(&further(&format!("{PROBE}\nstate = {{}}"))).says("remove `[downstream.state]`");

    let hollow = r#"(component (instance $it)
        (export "weir:keyed/keyed-transformation@1.0.0" (instance $it)))"#;
    let step = file_step("", "component = 'it.wasm'\n[child.state]").with("in", "");
    step.write("it.wasm", wat::parse_str(hollow).unwrap());
    let done = step.command("check").exits(2);
    done.says("does not fit `weir:keyed/keyed-transformation`");
}

#[test]
fn a_malformed_declaration_keeps_the_step_from_starting() {
    for (action, cause) in [
        ("twin-fields", "two state fields are called `count`"),
        ("no-defaults", "defaults have 0 rows, not 1"),
        ("wrong-defaults", "defaults are malformed: field `count`"),
    ] {
        let done = tally(&does(action), BY_MINUTE).run().exits(2);
        done.says("cannot start").says(cause);
    }
}

#[test]
fn each_kind_of_crash_fails_the_step_with_its_cause() {
    for (action, cause) in [
        ("panic", "the tally gave up"),
        ("spin", "longer than its `timeout` (1s)"),
        ("abort", "aborted: it was told to"),
        ("huge-state", "more than its `max_result` (1 MiB)"),
        ("changing-fields", "another state than the first time"),
    ] {
        let timeout = if action == "spin" { "1s" } else { "1m" };
        let child = format!(
            "{}\ntimeout = '{timeout}'\nmax_result = '1MiB'",
            does(action)
        );
        let step = tally(&child, &format!("{BY_MINUTE}\n[errors]\nisolate = false"));
        step.run().exits(1).says(cause).prints("");
    }
}

#[test]
fn every_malformed_result_is_refused() {
    let windows = json!({ "key": "user", "time": "at", "window": { "size": "1m" } });
    let rows = json!({ "input": [click("a", 1), click("b", 2)] });
    let closing = json!({
        "keyed": windows, "time": "end",
        "state": [{ "key": { "user": "a" }, "start": time(0), "end": time(60) }],
    });
    let firing = json!({
        "parameters": { "timer": 1 }, "time": time(9),
        "state": [{ "key": { "user": "a" }, "timer": time(9) }],
    });
    let timed_window =
        json!({ "keyed": windows, "parameters": { "timer": 1 }, "input": rows["input"] });
    let ways = [
        ("no-outputs", &rows, "0 outputs, and 1 were declared"),
        (
            "no-columns",
            &rows,
            "output `totals`: it has 0 columns, not 3",
        ),
        ("many-origins", &rows, "1 origins, not 0"),
        (
            "far-origin",
            &closing,
            "an origin is event 99 of a call with 1",
        ),
        ("far-refusal", &rows, "it refuses event 99 of a call with 2"),
        ("backward-slots", &rows, "its slots do not ascend"),
        ("twin-slots", &rows, "its slots do not ascend"),
        ("far-slot", &rows, "it has slot 99 of a call with 2"),
        ("few-states", &rows, "the state: it has 1 rows, not 2"),
        (
            "endless-states",
            &rows,
            "more rows than fit in `max_result`",
        ),
        (
            "no-state-columns",
            &rows,
            "the state: it has 0 columns, not 1",
        ),
        ("few-timers", &rows, "its timers: it has 0 values, not 2"),
        (
            "text-timers",
            &rows,
            "not stored as those of a timestamp field",
        ),
        ("timers", &rows, "it has a timer, and none was declared"),
        ("", &timed_window, "a timer, which a window cannot have"),
        (
            "unchanged",
            &closing,
            "slot 0, which the events leave empty",
        ),
        ("unchanged", &firing, "slot 0 was due, and is still set"),
    ];
    let step = tally("", "");
    for (index, (action, case, cause)) in ways.into_iter().enumerate() {
        let mut case = case.clone();
        (case["parameters"]["does"], case["failure"]) = (action.into(), cause.into());
        step.write(&format!("tests/{index}-{action}.json"), case.to_string());
    }
    let done = step.command("test").exits(0);
    done.shows(&format!("{} passed", ways.len()));
}

#[test]
fn a_call_gets_a_fresh_instance_unless_reuse_is_asked_for() {
    let run = |instance: &str| {
        let child = format!("{}\ninstance = '{instance}'", does("count"));
        let more = format!("{BY_MINUTE}\n[batch]\nsize = 1\nconcurrency = 1");
        tally(&child, &more).run().exits(0)
    };
    run("fresh")
        .says("call 1 of this")
        .never_says("call 2 of this");
    run("reuse").says("call 3 of this");
}
