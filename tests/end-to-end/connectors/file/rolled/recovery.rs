//! Kills, faults and other programs, between a record's delivery and its finished file.

use std::{fs, io::Write, thread::sleep, time::Duration};

use serde_json::json;
use weir_tests::{Project, Signal};

use super::{
    BY_DAY_AND_SITE, ONCE, dataset, expected, finished, is_spooled, manifest, piped, readings,
    step, text, unfinished,
};
use crate::project;

const LINES: &str = "path = 'out/'\nformat = 'jsonl'";

fn exactly_once(sink: &str) -> Project {
    project(&(ONCE.to_owned() + &manifest(sink))).variable("WEIR_STATE_DIR", "state")
}

/// Kills the step once it has stored the first two readings, in two writes. Returns its spool's path.
fn kill_with_two_stored(step: &Project) -> String {
    let mut weir = step.start();
    for id in 0..2 {
        weir.feed(&readings(id..id + 1));
        weir.until("it is stored", |_| is_spooled(step, &format!("s{id}")));
    }
    weir.end_with(Signal::KILL);
    format!("out/.unfinished/{}", unfinished(step)[0])
}

#[test]
fn parquet_is_whole_and_exact_through_kills_while_another_program_takes_the_files() {
    let sink = format!("{BY_DAY_AND_SITE}\nroll.size = '2KiB'\n[batch]\nsize = 50\nrate = 4000");
    let step = exactly_once(&sink).with("in", readings(0..12_000));
    let take_files = || {
        let files = finished(&step.path("out"));
        for (name, bytes) in &files {
            assert!(
                !step.path(&format!("taken/{name}")).exists() && bytes.ends_with(b"PAR1"),
                "{name}"
            );
            step.write(&format!("taken/{name}"), bytes);
            fs::remove_file(step.path(&format!("out/{name}"))).unwrap();
        }
        files.len()
    };
    for round in 0..8 {
        let weir = step.start();
        // Every other kill is aimed at a roll.
        let mut has_rolled = false;
        let is_rolling = || unfinished(&step).iter().any(|it| !it.ends_with(".spool"));
        while !(has_rolled && (round % 2 == 0 || is_rolling()) || weir.log().contains("(read ")) {
            has_rolled = has_rolled || take_files() > 0;
            sleep(Duration::from_millis(1));
        }
        weir.end_with(Signal::KILL);
        take_files();
    }
    step.run().exits(0);
    take_files();
    assert_eq!(
        dataset(&step, "taken", &["id", "dt", "site"]),
        expected(0..12_000)
    );
    assert_eq!(unfinished(&step), [""; 0]);
}

#[test]
fn acknowledged_records_are_finished_after_a_kill_with_the_fields_and_path_that_they_had() {
    let step = piped(BY_DAY_AND_SITE);
    let spool = kill_with_two_stored(&step);
    // The start of a write that the kill cut short.
    let torn = fs::read(step.path(&spool)).unwrap()[..40].to_vec();
    let mut file = fs::File::options()
        .append(true)
        .open(step.path(&spool))
        .unwrap();
    file.write_all(&torn).unwrap();
    step.write(
        "step.toml",
        manifest("path = 'out/{id}.csv'").replace("site = 'string'", ""),
    );
    let step = step.with("in", "");
    step.run().exits(0);
    assert_eq!(dataset(&step, "out", &["id", "dt", "site"]), expected(0..2));
    assert_eq!(unfinished(&step), [""; 0]);
}

#[test]
fn an_exactly_once_step_drops_what_it_did_not_commit_and_finishes_the_rest_in_its_old_folder() {
    let step = exactly_once(&format!("{LINES}\n[batch]\nsize = 1\nrate = 10"))
        .with("in", readings(0..1000));
    let mut weir = step.start();
    weir.until("some are committed", |_| is_spooled(&step, "\"id\":5,"));
    weir.end_with(Signal::KILL);
    let spool = format!("out/.unfinished/{}", unfinished(&step)[0]);
    step.write(&spool, fs::read(step.path(&spool)).unwrap().repeat(2));

    // Only its own step knows how much of the spool is committed.
    step.write(
        "other.toml",
        step.read("step.toml").replace("'in'", "'empty'"),
    );
    step.write("empty", "");
    step.command("run other.toml")
        .exits(0)
        .says("an exactly-once step that was killed");
    step.write(
        "step.toml",
        ONCE.to_owned() + &manifest(&LINES.replace("out/", "next/")),
    );
    step.run().exits(0);
    assert_eq!(text(&step, "out") + &text(&step, "next"), readings(0..1000));
    assert!(text(&step, "out").starts_with(&readings(0..1)));
}

#[test]
fn an_exactly_once_step_finishes_a_file_by_age_while_no_record_comes() {
    let sink = format!("{LINES}\nroll.age = '100ms'\n[batch]\nsize = 1\nrate = '1/h'");
    let step = exactly_once(&sink).with("in", readings(0..9));
    step.start()
        .until("it is finished", |_| text(&step, "out") == readings(0..1));
}

#[test]
fn a_roll_that_fails_halfway_goes_on_without_repeating_a_file() {
    let step = piped("path = 'out/{site}/'\nformat = 'jsonl'");
    kill_with_two_stored(&step);
    step.write("out/s0", "");
    step.run().exits(1).says("cannot go to their files");
    assert_eq!(text(&step, "out"), readings(1..2));
    fs::remove_file(step.path("out/s0")).unwrap();
    fs::remove_dir_all(step.path("out/s1")).unwrap();
    step.run().exits(0);
    assert_eq!(text(&step, "out"), readings(0..1));
}

#[test]
fn records_outlast_the_removal_of_the_whole_folder() {
    let step = piped(LINES);
    let mut weir = step.start();
    weir.feed(&readings(0..1));
    weir.until("it is stored", |_| is_spooled(&step, "s0"));
    fs::rename(step.path("out"), step.path("old")).unwrap();
    fs::remove_dir_all(step.path("old")).unwrap();
    weir.feed(&readings(1..2));
    weir.until("the next is stored", |_| is_spooled(&step, "s1"));
    weir.end_with(Signal::KILL);
    step.run().exits(0);
    assert_eq!(text(&step, "out"), readings(0..2));
}

#[test]
fn a_damaged_spool_is_reported_and_kept() {
    let step = piped(LINES);
    let spool = kill_with_two_stored(&step);
    let mut bytes = fs::read(step.path(&spool)).unwrap();
    *bytes.last_mut().unwrap() ^= 1;
    step.write(&spool, &bytes);
    step.run()
        .exits(0)
        .says(".damaged` cannot be read past byte");
    assert_eq!(text(&step, "out"), readings(0..1));
    assert_eq!(
        fs::read(step.path(&spool.replace(".spool", ".damaged"))).unwrap(),
        bytes
    );
}

#[test]
fn a_write_that_the_disk_cuts_short_loses_and_repeats_nothing() {
    let step = step(&format!("{LINES}\n[batch]\nsize = 100")).variable("WEIR_STATE_DIR", "state");
    let step = step.with("in", readings(0..20_000));
    let limited = step.shell("trap '' XFSZ; ulimit -f 512; weir run step.toml");
    limited.finish().exits(1).says("File too large");
    step.run().exits(0);
    assert!(text(&step, "out") == readings(0..20_000));
}

#[test]
fn spools_of_version_1_are_finished() {
    let step = step("path = 'text/'\n[[downstream]]\ntype = 'file'\npath = 'table/'");
    let step = step.with("in", "").with_copy_of("tests/fixtures/spool-v1");
    step.run().exits(0);
    assert_eq!(text(&step, "text"), "id,site\n1,blå\n2,\n");
    let found = dataset(
        &step,
        "table",
        &[
            "id", "dt", "site", "flag", "ratio", "price", "bytes", "extra", "tags",
        ],
    );
    let tags = json!([{"name": "k", "value": "b'v'"}]);
    assert_eq!(
        found[0],
        json!([
            1,
            "2025-01-31",
            "blå",
            true,
            0.5,
            "1.25",
            "b'x'",
            "[1]",
            tags
        ])
    );
    assert_eq!(
        found[1],
        json!([2, "2025-02-01", null, null, null, null, null, null, null])
    );
}
