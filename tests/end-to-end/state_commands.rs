//! `weir state` and `weir check` on a manifest, and a store that cannot be used.

use std::fs;

use weir_tests::{
    Finished, Project, Signal,
    counting::{self, Clicks, manifest},
    systems::Topics,
};

use crate::{PROBE, blocks, file_step, project};

const STORE: &str = "state/stores/step-3e64cc41";
const CSV_SOURCE: &str = "type = \"file\"\npath = \"clicks.csv\"\nformat = \"csv\"";

const ADA: &str = r#"{"key":{"user":"ada"},"start":"2025-01-31T12:00:00Z","end":"2025-01-31T12:01:00Z","state":{"clicks":2}}
"#;
const BOB: &str = r#"{"key":{"user":"bob"},"start":"2025-01-31T12:00:00Z","end":"2025-01-31T12:01:00Z","state":{"clicks":1}}
"#;

fn example() -> Project {
    project("").with_copy_of("guests/examples/visits")
}

/// `manifest` is one of the example's. It has read three clicks, and their window is open.
fn stopped(manifest: &str) -> Project {
    let step = example().variable("WEIR_STATE_DIR", "state");
    let whole = step.read(manifest);
    step.write("step.toml", format!("{whole}\n[stop]\nmessages = 3"));
    step.run().exits(0).prints("");
    step.with("step.toml", whole)
}

fn state(step: &Project, verb: &str, rest: &str) -> Finished {
    step.command(format!("state {verb} step.toml {rest}").trim_end())
}

/// The count of each total that a run prints.
fn counts(step: &Project) -> Vec<u64> {
    let count = |line: &str| line.parse::<serde_json::Value>().unwrap()["clicks"].as_u64();
    step.run().exits(0).stdout.lines().flat_map(count).collect()
}

#[test]
fn the_manuals_commands_print_what_it_shows() {
    let script = blocks("operations/state.md", "sh");
    let done = example().shell(&script).finish().exits(0);
    let shown = blocks("operations/state.md", "text");
    assert!(shown.contains(ADA));
    shown.lines().fold(done, Finished::shows);
}

#[test]
fn state_is_read_without_the_source_or_the_child() {
    let step = stopped("step.toml");
    for file in ["clicks.csv", "visits.wasm"] {
        fs::remove_file(step.path(file)).unwrap();
    }
    state(&step, "list", "").prints(&[ADA, BOB].concat());
    state(&step, "list", "-n 1").exits(0).prints(ADA);
    state(&step, "get", "bob").exits(0).prints(BOB);
    state(&step, "get", r#"{"user":"ada"}"#).prints(ADA);
    let missing = state(&step, "get", "eve").exits(1);
    missing.says("that key has no state");
    let unknown = state(&step, "list", "--child other").exits(2);
    unknown.says("no further child `other`");
}

#[test]
fn an_export_carries_windows_duplicates_and_event_time_over_a_reset() {
    let step = stopped("dedupe.toml");
    let export = state(&step, "export", "").exits(0).stdout;
    state(&step, "reset", "").shows("deleted 5 keys, and its event time");
    state(&step, "list", "").exits(0).prints("");
    let mut import = step.weir(&["state", "import", "step.toml", "-"]);
    import.feed(&export);
    import.finish().shows("imported 5 keys in place of 0 keys");
    state(&step, "export", "").prints(&export);
    assert!(export.contains(r#""watermark":"2025-01-31T12:00:45Z""#));
    // The fourth row repeats the third.
    assert_eq!(counts(&step), [2, 1, 1, 1]);
}

#[test]
fn an_edited_export_fits_state_to_a_new_manifest() {
    let step = stopped("step.toml");
    step.edit("step.toml", "\"1m\"", "\"2m\"");
    step.run().exits(1).says("`weir state export`");
    step.write("export", state(&step, "export", "").stdout);
    let refused = state(&step, "import", "export").exits(2);
    refused.says("line 3: its `start`, `end` and `state` do not fit windows of 2m");
    state(&step, "list", "").prints(&[ADA, BOB].concat());
    step.edit("export", "12:01:00Z", "12:02:00Z");
    state(&step, "import", "export").exits(0);
    assert_eq!(counts(&step), [4, 1, 1]);
}

#[test]
fn a_file_is_not_counted_again_until_its_state_is_reset() {
    for start_over in [
        |step: &Project| step.edit("clicks.csv", "bob", "eve"),
        |step: &Project| drop(step.command("checkpoint reset step.toml").exits(0)),
    ] {
        let step = stopped("step.toml");
        start_over(&step);
        step.run().exits(1).prints("").says("`weir state reset`");
        state(&step, "reset", "").exits(0);
        assert_eq!(counts(&step), [3, 1, 1, 1]);
    }
}

#[test]
fn a_step_whose_store_is_gone_does_not_go_on_without_its_state() {
    let step = stopped("step.toml");
    fs::remove_dir_all(step.path(STORE)).unwrap();
    step.run()
        .exits(1)
        .prints("")
        .says("the store that held it is gone");
    state(&step, "reset", "").exits(0);
    assert_eq!(counts(&step), [1, 1, 1]);
}

#[test]
fn a_damaged_or_newer_store_is_left_alone_until_it_is_reset() {
    for (file, cause) in [("journal", "is damaged"), ("version", "from a newer Weir")] {
        let (step, file) = (stopped("step.toml"), format!("{STORE}/data/{file}"));
        let sound = fs::read(step.path(&file)).unwrap();
        step.write(&file, "2");
        step.run().exits(1).prints("").says(cause).says(STORE);
        state(&step, "list", "").exits(1).says(cause);
        step.write(&file, sound);
        state(&step, "list", "").prints(&[ADA, BOB].concat());
        step.write(&file, "2");
        state(&step, "reset", "").shows("deleted state that could not be read");
        // The checkpoint is kept, so the first three clicks are not read again.
        assert_eq!(counts(&step), [1, 1, 1]);
    }
}

#[test]
fn a_full_disk_fails_the_step_and_loses_nothing() {
    const USERS: usize = 3000;
    let step = stopped("step.toml");
    let clicks = (0..2 * USERS).map(|it| format!("0,u{:x<500},2025-01-31T13:00:01Z\n", it % USERS));
    step.write(
        "clicks.csv",
        step.read("clicks.csv") + &String::from_iter(clicks),
    );
    let whole = step.read("step.toml");
    let messages = 3 + 2 * USERS;
    step.write(
        "step.toml",
        format!("{whole}\n[stop]\nmessages = {}", messages - 1),
    );
    let full = step.shell("trap '' XFSZ; ulimit -f 512; weir run step.toml");
    let full = full.finish().exits(1);
    full.says("cannot be written").says("free some space");
    step.write("step.toml", whole);
    let totals = step.run().exits(0).stdout;
    let is_exact = |line: &&str| line.contains(r#":"u"#) && line.ends_with(r#""clicks":2}"#);
    assert_eq!(totals.lines().filter(is_exact).count(), USERS);
}

#[test]
fn a_store_in_use_and_a_step_without_one_are_refused() {
    let step = file_step(
        "",
        &format!("{PROBE}\n[dedupe]\nkey = 'message'\nwithin = '1h'"),
    );
    step.edit("step.toml", "'in'", "'-'");
    state(&step, "list", "").exits(2).says("`--state`");
    let mut weir = step.weir(&["run", "step.toml", "--state", "state"]);
    weir.feed("a\n");
    weir.until("it has begun", |it| !it.stdout().is_empty());
    for verb in ["list", "reset"] {
        let refused = state(&step, verb, "--state state").exits(1);
        refused.says("this step is running");
    }
    weir.end_with(Signal::TERM).exits(0);
    state(&step, "get", "a --state state").shows(r#"{"dedupe":{"message":"a"},"seen":"#);

    let plain = file_step("", PROBE).with("in", "");
    let refused = state(&plain, "reset", "--state state").exits(2);
    refused.says("neither `state` nor `[dedupe]`");
    let refused = plain.command("state list step").exits(2);
    refused.says("ends in `.toml`");
}

#[test]
fn check_says_where_state_lives_and_what_is_promised() {
    let step = example();
    (step.command("check dedupe.toml").exits(0))
        .shows("within 1d")
        .shows("by user: string, with windows of 1m")
        .shows("assuming `--state DIR`")
        .shows("State is exactly once");
    let given = step.command("check step.toml --state state").shows(STORE);
    assert!(!given.stdout.contains("assuming") && !step.path("state").exists());

    step.edit(
        "step.toml",
        CSV_SOURCE,
        "type = 'amqp'\nuri = 'amqp://127.0.0.1'\nqueue = 'q'",
    );
    (step.command("check step.toml").exits(0))
        .shows("State is at least once")
        .shows("Without `--state`, the step does not start.");

    (step.command("check kafka.toml").exits(0)).shows("moves between hosts with its partitions");
    step.edit("kafka.toml", "from = \"key\"", "from = \"message\"");
    (step.command("check kafka.toml").exits(0))
        .shows("One host is active")
        .shows("have a first step");
}

#[test]
fn a_table_without_a_cursor_cannot_keep_state_between_runs() {
    let source = "type = 'postgres'\nurl = 'postgres://weir@127.0.0.1:1/db'\ntable = 'clicks'";
    let step = example();
    step.edit("step.toml", CSV_SOURCE, source);
    let refused = step.command("run step.toml --state state").exits(2);
    refused.says("would count them again");
}

#[test]
fn on_kafka_an_import_goes_to_the_changelog_and_a_damaged_cache_is_restored() {
    let topics = Topics::new(2);
    let host = || counting::host(env!("CARGO_BIN_EXE_weir"), &manifest(&topics));
    let (step, operator, mut clicks) = (host(), host(), Clicks::new(&topics, 2));
    let count = |clicks: &Clicks| {
        let mut weir = step.weir(&["run", "step.toml", "--state", "state"]);
        weir.until("all clicks are committed", |_| clicks.are_committed());
        weir
    };
    clicks.in_minute(0);
    count(&clicks).end_with(Signal::TERM).exits(0);
    let export = state(&operator, "export", "").shows(r#"{"shard":1,"key":"#);
    operator.write("export", &export.stdout);
    state(&operator, "reset", "").exits(0);
    state(&operator, "list", "").exits(0).prints("");
    state(&operator, "import", "export").exits(0);
    state(&operator, "export", "").prints(&export.stdout);

    step.write(&format!("{STORE}/data/journal"), "");
    clicks.in_minute(0);
    clicks.close_windows();
    let mut weir = count(&clicks);
    weir.until("the windows have closed", |_| {
        let tally = clicks.tally();
        tally.missing <= tally.wrong
    });
    let done = weir.end_with(Signal::TERM).exits(0);
    done.says("so it is restored from the changelog");
    assert!(clicks.tally().is_exact(), "{}", clicks.tally());
}
