//! Each way to rotate a file, while the step runs and while it is down.

use std::{
    fs::{self, File},
    io::Write,
};

use weir_tests::{Signal, repository};

use super::{GAP, POLL, age, append, catches_up, has_printed, reading, sh};
use crate::{checkpoints::CHECKPOINT, lines, numbered};

/// Only the last two match rotations.
const PATHS: [&str; 4] = ["logs/a.log", "logs/*.log", "logs/a.log*", "logs"];

/// Each leaves an empty `a.log`, and is given the number of the rotation.
const ROTATIONS: [&str; 4] = [
    "for n in 4 3 2 1; do [ ! -e a.log.$n ] || mv a.log.$n a.log.$((n + 1)); done; mv a.log a.log.1; : >a.log",
    "cp a.log a.log-2027010$1; : >a.log",
    "mv a.log a.log-2027010$1; : >a.log; gzip a.log-2027010$1",
    "cp a.log a.log-2027010$1; : >a.log; zstd -q --rm a.log-2027010$1",
];

fn rotate(step: &weir_tests::Project, script: &str, number: usize) {
    sh(step, &format!("cd logs; set -- {number}; {script}"));
}

fn survives_rotations_while_down(path: &str) {
    for script in ROTATIONS {
        let step = reading(path, POLL).with("logs/a.log", "a\nb\n");
        catches_up(&step, "a\nb\n");
        for (number, text) in ["c\n", "d\ne\n", "f\n"].into_iter().enumerate() {
            append(&step, "logs/a.log", text);
            rotate(&step, script, number);
        }
        // It is longer than the old offset.
        append(&step, "logs/a.log", "g\nh\ni\n");
        catches_up(&step, "c\nd\ne\nf\ng\nh\ni\n").never_says(GAP);
        rotate(&step, script, 3);
        append(&step, "logs/a.log", "j\n");
        catches_up(&step, "j\n").never_says(GAP);
    }
}

#[test]
fn a_restart_finds_the_rotations_that_the_path_does_not_match() {
    PATHS[..2]
        .iter()
        .copied()
        .for_each(survives_rotations_while_down);
}

#[test]
fn a_restart_does_not_repeat_the_rotations_that_the_path_matches() {
    PATHS[2..]
        .iter()
        .copied()
        .for_each(survives_rotations_while_down);
}

#[test]
fn a_running_step_follows_each_kind_of_rotation() {
    for (path, script) in PATHS
        .into_iter()
        .zip(ROTATIONS)
        .chain(PATHS.into_iter().rev().zip(ROTATIONS))
    {
        let step = reading(path, POLL).with("logs/a.log", "<0>\n");
        let mut weir = step.start();
        for round in 0..3 {
            has_printed(&mut weir, &lines(&numbered(0..2 * round + 1)));
            append(&step, "logs/a.log", format!("<{}>\n", 2 * round + 1));
            rotate(&step, script, round);
            append(&step, "logs/a.log", format!("<{}>\n", 2 * round + 2));
        }
        has_printed(&mut weir, &lines(&numbered(0..7)));
        weir.end_with(Signal::TERM).exits(0).never_says(GAP);
    }
}

#[test]
fn runs_without_poll_go_on_across_rotations_too() {
    for script in ROTATIONS {
        let step = reading("logs/a.log", "").with("logs/a.log.9", "old\n");
        age(&step, "logs/a.log.9", 100);
        step.write("logs/a.log", "a\n");
        step.run().exits(0).prints("a\n");
        for (number, text) in ["b\n", "c\n"].into_iter().enumerate() {
            append(&step, "logs/a.log", text);
            rotate(&step, script, number);
        }
        append(&step, "logs/a.log", "d\n");
        step.run()
            .exits(0)
            .prints("b\nc\nd\n")
            .never_says("has changed");
    }
}

#[test]
fn a_writer_may_go_on_in_a_file_that_is_renamed_or_deleted() {
    for script in [
        "mv a.log a.log.1",
        "mv a.log old",
        "mkdir old; mv a.log old/",
        "rm a.log",
    ] {
        let step = reading("a.log", POLL).with("a.log", "a\n");
        let mut writer = File::options()
            .append(true)
            .open(step.path("a.log"))
            .unwrap();
        let mut weir = step.start();
        has_printed(&mut weir, "a\n");
        sh(&step, &format!("{script}; echo new >a.log"));
        has_printed(&mut weir, "a\nnew\n");
        writer.write_all(b"late\n").unwrap();
        has_printed(&mut weir, "a\nnew\nlate\n");
        weir.end_with(Signal::TERM).exits(0).never_says(GAP);
    }
}

#[test]
fn a_copy_or_an_archive_that_is_half_written_is_not_read() {
    let old = lines(&numbered(0..9000));
    let step = reading("a.log*", POLL).with("a.log", &old);
    let (mut weir, mut all) = (step.start(), old);
    for (number, script) in [
        "head -c 30001 a.log >a.log.1",
        "cp a.log a.log.1; : >a.log",
        "gzip -c a.log.1 | head -c 2 >a.log.1.gz",
        "gzip -c a.log.1 | head -c 20 >a.log.1.gz",
        "gzip -c a.log.1 | head -c 15000 >a.log.1.gz",
        "gzip -c a.log.1 >a.log.1.gz; touch -r a.log.1 a.log.1.gz; rm a.log.1",
    ]
    .into_iter()
    .enumerate()
    {
        has_printed(&mut weir, &all);
        sh(&step, &format!("{script}; echo after {number} >>a.log"));
        all += &format!("after {number}\n");
    }
    has_printed(&mut weir, &all);
    weir.end_with(Signal::TERM)
        .exits(0)
        .never_says(GAP)
        .never_says("cannot be read");
}

#[test]
fn lines_that_were_read_between_the_copy_and_the_truncation_do_not_repeat_the_copy() {
    let step = reading("a.log", POLL).with("a.log", "a\n");
    let mut weir = step.start();
    has_printed(&mut weir, "a\n");
    sh(&step, "cp a.log a.log.1; echo b >>a.log");
    has_printed(&mut weir, "a\nb\n");
    step.write("a.log", "c\n");
    has_printed(&mut weir, "a\nb\nc\n");
    weir.end_with(Signal::TERM).exits(0).never_says(GAP);
    sh(&step, "gzip a.log.1; echo d >>a.log");
    catches_up(&step, "d\n");
}

#[test]
fn the_hole_that_a_writer_without_append_leaves_is_passed_over() {
    let step = reading("a.log", POLL);
    let (mut writer, old) = (
        File::create(step.path("a.log")).unwrap(),
        lines(&numbered(0..3000)),
    );
    writer.write_all(old.as_bytes()).unwrap();
    catches_up(&step, &old);
    for (number, text) in ["a\n", "b\n"].into_iter().enumerate() {
        writer.write_all(text.as_bytes()).unwrap();
        sh(
            &step,
            &format!("gzip -c a.log >a.log-2027010{number}.gz; : >a.log"),
        );
    }
    writer.write_all(b"c\n").unwrap();
    catches_up(&step, "a\nb\nc\n");
    writer.write_all(b"d\n").unwrap();
    catches_up(&step, "d\n");
}

#[test]
fn files_that_begin_alike_are_told_apart() {
    let banner = "banner ".repeat(4000) + "\n";
    for (start, script) in [banner.as_str(), "x\n"]
        .into_iter()
        .zip([ROTATIONS[3], ROTATIONS[1]])
    {
        let step = reading("logs/a.log", POLL).with("logs/a.log", format!("{start}a\n"));
        catches_up(&step, &format!("{start}a\n"));
        for (number, (last, first)) in [("b\n", ""), ("", "c\nd\n")].into_iter().enumerate() {
            append(&step, "logs/a.log", last);
            rotate(&step, script, number);
            append(&step, "logs/a.log", format!("{start}{number}\n{first}"));
        }
        catches_up(&step, &format!("b\n{start}0\n{start}1\nc\nd\n")).never_says(GAP);
    }
}

#[test]
fn rotations_in_a_subfolder_or_with_the_extension_last_are_not_repeated() {
    for script in [
        "cp a.log old/a.log.$1; : >a.log",
        "mv a.log old/a.log.$1; : >a.log; gzip old/a.log.$1",
        "cp a.log a-2027010$1.log; : >a.log",
        "[ $1 = 0 ] || { mv a.1.log a.2.log; gzip a.2.log; }; cp a.log a.1.log; : >a.log",
    ] {
        let step = reading("logs", "").with("logs/a.log", "a\n");
        sh(&step, "mkdir logs/old");
        step.run().exits(0).prints("a\n");
        for (number, text) in ["b\n", "c\n"].into_iter().enumerate() {
            append(&step, "logs/a.log", text);
            rotate(&step, script, number);
            step.run().exits(0).prints(text).never_says(GAP);
            append(&step, "logs/a.log", format!("{number}\n"));
            step.run().exits(0).prints(&format!("{number}\n"));
        }
    }
}

#[test]
fn a_numbered_rotation_is_found_in_its_renumbered_archive() {
    let step = reading("logs", "")
        .with("logs/a.1.log", "a\n")
        .with("logs/a.log", "b\n");
    step.run().exits(0).prints("a\nb\n");
    let script = "mv a.1.log a.2.log; gzip a.2.log; mv a.log a.1.log; echo c >a.log";
    rotate(&step, script, 0);
    step.run().exits(0).prints("c\n").never_says(GAP);
}

#[test]
fn identical_files_are_each_read_even_in_a_reused_inode() {
    let step = reading("days", "")
        .with("days/monday", "a\n")
        .with("days/tuesday", "a\n");
    step.run().exits(0).prints("a\na\n");
    // ext4 gives the new file the inode that was just freed.
    fs::remove_file(step.path("days/monday")).unwrap();
    step.write("days/wednesday", "a\n");
    step.run().exits(0).prints("a\n").never_says(GAP);
    // The same inode for certain, with other content.
    sh(
        &step,
        "cd days; mv tuesday thursday; printf 'b\\nc\\n' >thursday",
    );
    step.run().exits(0).prints("b\nc\n");
    sh(
        &step,
        "cp -r days copy; rm -r days; mv copy days; echo d >>days/thursday",
    );
    step.run().exits(0).prints("d\n");
}

#[test]
fn a_tail_that_is_gone_is_a_gap() {
    for script in ["echo new >a.log", "rm a.log; echo new >a.log"] {
        let step = reading("a.log", POLL).with("a.log", "a\n");
        catches_up(&step, "a\n");
        sh(&step, &format!("echo lost >>a.log; {script}"));
        catches_up(&step, "new\n")
            .says(GAP)
            .says("after line 1 is lost");
    }
    let step = reading("*.log", "[stop]\nmessages = 1").with("a.log", "a\nb\n");
    step.run().exits(0).prints("a\n");
    sh(&step, "rm a.log");
    step.run()
        .exits(0)
        .says("`a.log` was removed or truncated before all of it was read");
    step.run().exits(0).never_says(GAP);
}

#[test]
fn a_folder_that_is_away_for_a_while_keeps_its_cursors() {
    let step = reading("logs/*.log", POLL).with("logs/a.log", "a\n");
    catches_up(&step, "a\n");
    sh(&step, "mv logs away");
    let mut weir = step.start();
    weir.until_logged("going on in 1 of 1 files");
    sh(&step, "echo b >>away/a.log; mv away logs");
    has_printed(&mut weir, "b\n");
}

#[test]
fn stored_checkpoints_of_each_version_resume_across_a_rotation() {
    for name in ["checkpoint-v1.json", "checkpoint-file-v2.json"] {
        let fixture = fs::read(repository().join("tests/fixtures").join(name)).unwrap();
        let step = reading("in", POLL)
            .with(CHECKPOINT, fixture)
            .with("in", "a\nb\nc\nd\n");
        sh(&step, "mv in in.1; gzip in.1; echo e >in");
        catches_up(&step, "c\nd\ne\n");
        assert!(!step.read(CHECKPOINT).contains("sha256"));
        step.edit(CHECKPOINT, "\"version\":2", "\"version\":3");
        step.run().exits(1).says("from a newer Weir");
    }
}
