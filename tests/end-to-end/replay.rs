//! `[replay]` and `weir replay`.

use std::{fs, os::unix::fs::PermissionsExt};

use serde_json::{Value, json};
use weir_tests::{Project, mocks::web::WebServer, repository};

use crate::{PROBE, file_step, rows, typed};

const SAVING: &str = "[errors]\nthen = 'skip'\n[replay]\ndir = 'saved'";

fn saved(step: &Project, end: &str) -> Vec<String> {
    let entries = step.path("saved").read_dir().into_iter().flatten();
    let names = entries.map(|it| format!("saved/{}", it.unwrap().file_name().display()));
    names.filter(|name| name.ends_with(end)).collect()
}

fn probe(parameters: &str, more: &str, input: &str) -> Project {
    let child = format!("{PROBE}\nparameters = {{ {parameters} }}\n{SAVING}\n{more}");
    file_step("", &child).with("in", input)
}

#[test]
fn a_crash_is_reproduced_with_the_clocks_and_random_numbers_that_the_child_saw() {
    let step = probe("does = 'gamble', on = 'bad'", "", "good\nbad\ngood\n");
    let done = step.run().exits(0).says("run `weir replay");
    let seen = done.log.split_once("it saw ").unwrap().1;
    let seen = seen.split_once(';').unwrap().0;
    let [file] = &saved(&step, ".json")[..] else {
        panic!("the runs that look for the bad row are not to be saved")
    };
    assert_eq!(
        step.path(file).metadata().unwrap().permissions().mode() & 0o77,
        0
    );
    // The step and its component may be long gone.
    fs::remove_file(step.path("probe.wasm")).unwrap();
    fs::remove_file(step.path("step.toml")).unwrap();
    step.command(&format!("replay {file}"))
        .exits(1)
        .shows("3 rows")
        .shows("on the same build")
        .shows(seen)
        .shows("now:  it fails in the same way");
}

#[test]
fn a_saved_batch_runs_on_another_build_and_becomes_a_case() {
    let step = probe("does = 'panic'", "", "a\nb\n");
    step.run();
    let replay = format!("replay {}", saved(&step, ".json")[0]);
    step.command(&format!("{replay} --component whole.wasm"))
        .exits(0)
        .shows("on another build")
        .shows("now:  it works, and emits 3 records");

    let fixed = format!("{replay} --component whole.wasm --save-case tests/fixed.json");
    step.command(&fixed).exits(0);
    step.command("test --component whole.wasm").exits(0);
    step.command("test").exits(1).shows("the probe gave up");
    step.command(&fixed).exits(2).says("exists already");

    let broken = "tests/broken.json";
    step.command(&format!("{replay} --save-case {broken}"))
        .exits(0);
    step.command(&format!("test --cases {broken}")).exits(1);
}

#[test]
fn a_replay_has_every_value_and_every_answer_and_no_secret() {
    let web = WebServer::plain();
    let full = json!({
        "order": "copy", "flag": false, "count": i64::MIN, "ratio": 0.1, "price": "-0.10",
        "at": "1969-12-31T23:59:59.999999Z", "full name": "Åse\u{0} 🌊", "bytes": "x",
        "extra": { "a": [u64::MAX] }, "tags": { "a": "b", "none": null },
    });
    let fetch = json!({ "order": "fetch", "full name": web.origin() });
    let orders = [
        full,
        fetch.clone(),
        fetch,
        json!({ "order": "now" }),
        json!({ "order": "refuse" }),
    ];
    let grants = format!(
        "allow = {{ http = ['{}'], env = {{ TOKEN = 'hunter2' }} }}",
        web.origin()
    );
    let step = typed(&orders, &format!("{grants}\n{SAVING}"));
    step.run().exits(0);
    let file = &saved(&step, ".json")[0];
    assert!(!step.read(file).contains("hunter2"));

    step.command(&format!("replay {file} --save-case tests/case.json"))
        .says("the value of `TOKEN` was not saved")
        .shows(r#"row 4: {"order": "refuse"}"#);
    step.command("test --accept").exits(0);
    let case: Value = step.read("tests/case.json").parse().unwrap();
    let (live, replayed) = (rows(&step), &case["outputs"]["rows"]);
    for name in ["flag", "count", "ratio", "at", "full name", "extra"] {
        (0..4).for_each(|row| assert_eq!(replayed[row][name], live[row][name], "{name}"));
    }
    assert_eq!(replayed[0]["price"], "-0.10");
    assert_eq!(replayed[0]["tags"], json!([["a", "b"], ["none", null]]));
    assert_eq!(web.requests().len(), 2);
}

#[test]
fn the_folder_keeps_within_its_size_and_the_step_goes_on() {
    let component = repository().join("tests/children/probe/probe.wasm");
    let limit = component.metadata().unwrap().len() + 10_000;
    let input: String = (0..20).map(|at| format!("good\nbad {at:1000}\n")).collect();
    let more = format!("max_size = {limit}\n[batch]\nsize = 2");
    let step = probe("does = 'panic', on = 'bad'", &more, &input);
    let done = step.run().exits(0).says("emitted 20");
    assert_eq!(done.log.matches("more than `replay.max_size`").count(), 1);
    let sizes = saved(&step, "")
        .into_iter()
        .map(|it| step.path(&it).metadata().unwrap().len());
    assert!((limit - 3000..=limit).contains(&sizes.sum()));
}

#[test]
fn nothing_is_saved_unless_it_fails_and_a_batch_only_once() {
    let step = probe("does = 'panic', on = 'bad'", "", "good\n");
    step.run().exits(0);
    assert!(!step.path("saved").exists());
    step.write("in", "good\nbad\n");
    step.run().says("saved a failing batch");
    step.run().never_says("saved a failing batch");
    assert_eq!(saved(&step, ".json").len(), 1);
}

#[test]
fn a_file_of_version_1_opens_whole_and_one_of_a_later_version_is_named_as_such() {
    let fixture = fs::read_to_string(repository().join("tests/fixtures/replay-v1.json")).unwrap();
    let step = typed(&[], "").with("old.json", &fixture);
    step.command("replay old.json")
        .exits(2)
        .says("`--component`");
    step.command("replay old.json --component typed.wasm --save-case case.json")
        .exits(0)
        .shows("now:  it fails in the same way");
    step.write("other.json", fixture.replace("[[3,", "[[2,"));
    let done = step.command("replay other.json --component typed.wasm");
    done.shows("but others or for other reasons");
    step.edit(
        "step.toml",
        "[child]",
        "[child]\nallow.http = ['http://inventory.test']",
    );
    step.command("test --cases case.json --accept").exits(0);
    let case: Value = step.read("case.json").parse().unwrap();
    assert_eq!(
        case["outputs"]["rows"],
        json!([
            {
                "order": "copy", "flag": true, "count": i64::MIN, "ratio": 0.1,
                "at": "1969-12-31T23:59:59.999999Z", "price": "-0.10", "full name": "Åse 🌊",
                "bytes": { "base64": "/wA=" }, "extra": { "a": [u64::MAX] },
                "tags": [["a", "b"], ["a", null]],
            },
            { "order": "now", "at": "2026-01-31T12:00:00.000001Z" },
            { "order": "fetch", "count": 404, "full name": "1", "bytes": "gone" },
        ])
    );

    step.edit("old.json", r#""weir_replay": 1"#, r#""weir_replay": 3"#);
    step.command("replay old.json")
        .exits(2)
        .says("from a newer Weir");
    step.write("old.json", &fixture[..fixture.len() / 2]);
    step.command("replay old.json")
        .exits(2)
        .says("cannot replay");
}
