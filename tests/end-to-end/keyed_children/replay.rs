//! `[replay]` and `weir replay` with keyed calls.

use std::fs;

use serde_json::{Value, json};
use weir_tests::{Project, repository};

use super::{BY_MINUTE, clicks, tally};

fn with_fixture() -> Project {
    let fixture = fs::read(repository().join("tests/fixtures/replay-v2.json")).unwrap();
    tally("", "").with("old.json", fixture)
}

const REPLAY: &str = "replay old.json --component tally.wasm";

#[test]
fn a_failing_call_is_saved_with_its_state_and_runs_again() {
    let more = format!("{BY_MINUTE}\n[batch]\nsize = 2\n[replay]\ndir = 'saved'");
    let step = tally("parameters = { does = 'abort', on = 'bad' }", &more);
    step.write("in", clicks(&[("a", 1), ("a", 2), ("a", 3), ("bad", 4)]));
    // With one lane, both keys of the second batch are in one call.
    step.edit("step.toml", "[batch]", "[batch]\nconcurrency = 1");
    let done = step.run().exits(1);
    let file = done.log.split_once("run `weir replay ").unwrap().1;
    let file = file.split_once('`').unwrap().0;
    let saved: Value = step.read(file).parse().unwrap();
    assert_eq!(saved["weir_replay"], 2);
    assert_eq!(saved["keyed"]["windows"], "fixed");
    assert_eq!(saved["keyed"]["keys"], json!([["a"], ["bad"]]));
    assert_eq!(saved["keyed"]["states"], json!([[2]]));

    fs::remove_file(step.path("tally.wasm")).unwrap();
    fs::remove_file(step.path("step.toml")).unwrap();
    step.command(&format!("replay {file}"))
        .exits(1)
        .shows("2 rows and 2 events")
        .shows("then: aborted: it was told to")
        .shows("now:  it fails in the same way");
    step.command(&format!("replay {file} --save-case case.json"))
        .exits(2)
        .says("a keyed call cannot be saved as a case");
    assert!(!step.path("case.json").exists());
}

#[test]
fn a_file_of_version_2_opens_whole() {
    let step = with_fixture();
    step.command(REPLAY)
        .exits(1)
        .shows("now:  it fails in the same way")
        .shows(concat!(
            r#"event 2: {"event":"row","key":{"user":"b","site":7},"time":"2025-01-31T12:00:55Z","#,
            r#""start":"2025-01-31T12:00:30Z","end":"2025-01-31T12:01:55Z","row":{"page":"/help"}}"#
        ))
        .shows(r#"its state before the call: {"count":5}"#);
    step.edit("old.json", r#""does": "refuse""#, r#""does": """#);
    let done = step.command(REPLAY).exits(0);
    done.shows("now:  it works, and emits 1 records");
}

#[test]
fn another_build_may_add_a_state_field_but_change_nothing_else() {
    let step = with_fixture();
    step.command("replay old.json --component probe.wasm")
        .exits(2)
        .says("it is from a keyed child, and this build is not one");
    step.edit("old.json", r#""does": "refuse""#, r#""extra": "offset""#);
    step.command(REPLAY).exits(0).shows("now:  it works");
    step.edit("old.json", r#"[["count","#, r#"[["clicks","#);
    let done = step.command(REPLAY).exits(2);
    done.says("no longer has the state field `clicks` as integer");
}

#[test]
fn a_damaged_call_is_refused_with_the_member_at_fault() {
    for (old, new, cause) in [
        ("[0, 1, 2]", "[0, 1, 3]", "its `slots` must ascend"),
        ("[0, 1, 2]", "[0, 2, 1]", "its `slots` must ascend"),
        (
            "[null, null, null]",
            "[]",
            "one item for each of its `slots`",
        ),
        ("[[2], ", "[[], ", "its `states` do not fit"),
        ("[[2], ", r#"[["2"], "#, "`count` of row 0 of its `states`"),
        (
            r#""slot": 2"#,
            r#""slot": 3"#,
            "event 2 names a slot or a row",
        ),
        (r#""operand": 1"#, r#""operand": 9"#, "event 0 names a slot"),
        (r#", ["/help"]]"#, "]", "event 2 names a slot or a row"),
        (r#"_replay": 2"#, r#"_replay": 1"#, "not those of version 1"),
    ] {
        let step = with_fixture();
        step.edit("old.json", old, new);
        step.command(REPLAY).exits(2).says(cause);
    }
}
