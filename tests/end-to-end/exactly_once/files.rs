//! To files.

use std::fs;

use weir_tests::{
    Project, Signal,
    counting::{self, Clicks},
    host::Host,
    systems::{Files, OUT, System, Tables, Topics},
};

use super::{ONCE, between, put, sorted, step, survives_chaos};
use crate::{lines, numbered, project};

fn copying(more: &str) -> Project {
    step(&format!(
        "[source]\ntype = 'file'\npath = 'in'\n[[downstream]]\ntype = 'file'\npath = 'out'\n\
         [child]\ncomponent = 'probe.wasm'\n{more}"
    ))
}

#[test]
fn a_table_reaches_a_file_once_through_chaos() {
    survives_chaos(&Tables::on_own_server(), &Files::default(), false);
}

#[test]
fn a_file_is_copied_line_for_line_through_kills() {
    let input = lines(&numbered(0..6000));
    let step = copying("[batch]\nsize = 50\nrate = 3000").with("in", &input);
    for round in 1..=4 {
        let mut weir = step.start();
        weir.until("more is written", |_| {
            step.read("out").lines().count() >= round * 500
        });
        weir.end_with(Signal::KILL);
    }
    step.run().exits(0).says("going on after line");
    assert_eq!(step.read("out"), input);
}

#[test]
fn a_topic_goes_on_from_the_store_unless_its_group_is_ahead() {
    let (topics, files) = (Topics::new(1), Files::default());
    let step = between(&topics, &files, "[stop]\nmessages = 2");
    put(&topics, &["a", "b", "c", "d"]);
    step.run().exits(0);
    assert_eq!(topics.committed(), [2]);
    (topics.kafka).commit(&topics.prefix, &topics.name("in"), 0, "");
    step.run().exits(0);
    assert_eq!(sorted(&files, OUT), ["a", "b", "c", "d"]);
    put(&topics, &["e", "f", "g"]);
    (topics.kafka).commit(&topics.prefix, &topics.name("in"), 5, "");
    step.run()
        .exits(1)
        .says("up to offset 4, but the group is at 5");
    step.command("checkpoint reset step.toml").exits(0);
    step.run().exits(0);
    assert_eq!(sorted(&files, OUT), ["a", "b", "c", "d", "f", "g"]);
}

#[test]
fn a_topic_is_counted_into_a_file_through_a_kill() {
    let topics = Topics::new(3);
    let manifest =
        counting::manifest(&topics).replace(&topics.sink(OUT), "type = 'file'\npath = 'out'");
    let (step, mut clicks) = (step(&manifest), Clicks::new(&topics, 3));
    for minute in 0..2 {
        clicks.in_minute(minute);
        let mut weir = step.start();
        weir.until("they are committed", |_| clicks.are_committed());
        weir.end_with(if minute == 0 {
            Signal::KILL
        } else {
            Signal::TERM
        });
    }
    assert_eq!(step.read("out").matches("\"clicks\":1}").count(), 12);
    assert_eq!(
        step.command("state list step.toml")
            .exits(0)
            .stdout
            .lines()
            .count(),
        12
    );
    fs::remove_dir_all(step.path("state")).unwrap();
    step.run().exits(1).says("state that the sinks do not have");
    step.command("state reset step.toml").exits(0);
    clicks.in_minute(2);
    step.start().until("it goes on", |_| clicks.are_committed());
}

#[test]
fn a_file_that_another_program_changed_is_left_alone() {
    let step = copying("").with("in", "a\nb\n");
    step.run().exits(0);
    step.write("in", "a\nb\nc\n");
    for changed in ["a\nb\nx\n", "a\n", "a\nB\n", ""] {
        step.write("out", changed);
        step.run().exits(1).says("another program has changed");
        assert_eq!(step.read("out"), changed);
    }
    step.edit("step.toml", "'out'", "'next'");
    step.run().exits(0);
    assert_eq!(step.read("next"), "c\n");
}

#[test]
fn nothing_is_read_again_until_the_checkpoint_is_reset() {
    let step = copying("").with("in", "a\nb\n");
    step.run().exits(0);
    step.write("in", "A\nb\n");
    step.run()
        .exits(1)
        .says("could be delivered twice")
        .says("weir checkpoint reset");
    fs::remove_dir_all(step.path("state/stores")).unwrap();
    step.run().exits(1).says("no longer has its position");
    step.command("checkpoint reset step.toml")
        .exits(0)
        .shows("from the beginning");
    step.run().exits(0);
    assert_eq!(step.read("out"), "a\nb\nA\nb\n");
}

#[test]
fn a_step_goes_on_from_its_checkpoint_when_its_delivery_changes() {
    let step = copying("");
    let manifest = step.read("step.toml");
    for count in 1..=3 {
        step.write(
            "step.toml",
            if count == 2 {
                &manifest
            } else {
                &manifest[ONCE.len()..]
            },
        );
        step.write("in", lines(&numbered(0..count)));
        step.run().exits(0);
    }
    assert_eq!(step.read("out"), step.read("in"));
}

#[test]
fn it_needs_a_folder_for_its_store() {
    let step = project(&copying("").read("step.toml")).with("in", "a\n");
    step.command("check step.toml")
        .exits(0)
        .shows("It needs `--state DIR`");
    step.run().exits(2).says("pass `--state DIR`");
}

#[test]
fn a_redrive_adds_to_the_file_and_takes_its_letters_out_of_theirs() {
    let failing =
        "parameters = { does = 'panic', on = 'bad' }\n[dead_letter]\ntype = 'file'\npath = 'dead'";
    let step = copying(failing).with("in", "a\nbad 1\nbad 2\nb\n");
    step.run().exits(0);
    step.edit("step.toml", "on = 'bad'", "on = 'bad 2'");
    step.command("redrive step.toml").exits(0);
    assert_eq!(
        (step.read("out"), step.read("dead").lines().count()),
        ("a\nb\nbad 1\n".into(), 1)
    );
}

#[test]
fn a_tenants_step_goes_on_after_its_host_is_killed() {
    let input = lines(&numbered(0..3000));
    let manifest = copying("[batch]\nsize = 50\nrate = 1000").read("step.toml");
    let tenants = project("").with_tenants("", &[("acme", "")]);
    let host = Host::start(
        tenants
            .with("acme/in", &input)
            .with("acme/step.toml", manifest),
    );
    weir_tests::eventually("some are written", || {
        host.project.read("acme/out").len() > 2000
    });
    host.signal("acme", Signal::KILL);
    weir_tests::eventually("all are written", || {
        host.project.read("acme/out").len() >= input.len()
    });
    host.until("acme/step", "state", "finished");
    assert_eq!(host.project.read("acme/out"), input);
}

#[test]
fn letters_that_a_killed_redrive_left_in_two_files_are_added_once() {
    let failing =
        "parameters = { does = 'panic', on = 'bad' }\n[dead_letter]\ntype = 'file'\npath = 'dead'";
    for left_in in ["dead.redrive", "dead.gathering"] {
        let step = copying(failing).with("in", "a\nbad 1\nbad 2\nbad 3\n");
        step.run().exits(0);
        let letters = step.read("dead");
        step.write(
            left_in,
            String::from_iter(letters.split_inclusive('\n').take(2)),
        );
        step.edit("step.toml", "on = 'bad'", "on = 'worse'");
        step.command("redrive step.toml").exits(0);
        assert_eq!(
            (step.read("out"), step.read("dead")),
            (step.read("in"), "".into())
        );
    }
}

#[test]
fn one_file_under_two_names_is_refused() {
    let step = copying("").with("in", "a\n");
    step.edit(
        "step.toml",
        "[child]",
        "[[downstream]]\ntype = 'file'\npath = 'link'\n[child]",
    );
    std::os::unix::fs::symlink("out", step.path("link")).unwrap();
    step.run()
        .exits(1)
        .says("`link`: exactly-once delivery needs a file for each sink");
}
