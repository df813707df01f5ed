//! Offsets in each format and charset, unfinished lines, records of several lines, and archives.

use std::{fs::File, os::unix::fs::FileExt};

use serde_json::{Value, json};
use weir_tests::Signal;

use super::{POLL, age, append, catches_up, has_printed, reading, sh};
use crate::{checkpoints::CHECKPOINT, connectors::examples::example, lines, numbered};

const NUMBERED: &str = "[fields]\nline_number = {}\ntext = { from = 'message' }";

fn row(line: usize, text: &str) -> String {
    format!("{}\n", json!({ "line_number": line, "text": text }))
}

type Encode = fn(&str) -> Vec<u8>;

#[test]
fn a_restart_reads_from_its_byte_offset_and_keeps_counting_lines() {
    let utf8: Encode = |it| it.into();
    let little: Encode = |it| it.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let big: Encode = |it| it.encode_utf16().flat_map(u16::to_be_bytes).collect();
    let latin: Encode = |it| it.chars().map(|it| it as u8).collect();
    let csv = "format = 'csv'\n[fields]\nline_number = {}\ntext = {}";
    let named = format!("charset = 'latin1'\n{NUMBERED}");
    // In UTF-16, this text holds the bytes of a line feed at an odd offset.
    let tricky = "\u{a05}\u{100}\u{a05}";
    for (keys, encode, top, text) in [
        (NUMBERED, utf8, "\u{feff}\n", "é"),
        (NUMBERED, little, "\u{feff}\n", tricky),
        (NUMBERED, big, "\u{feff}\n", tricky),
        (&named, latin, "\n", "ÿþ"),
        (csv, utf8, "\u{feff}text\r\n", "é"),
        (csv, little, "\u{feff}text\r\n", tricky),
    ] {
        let start = encode(&format!(
            "{top}{}",
            format!("{text} and more\r\n").repeat(5000)
        ));
        let step = reading("in", keys).with("in", &start);
        step.run().exits(0).says("read 5000,");
        let stored: Value = step.read(CHECKPOINT).parse().unwrap();
        assert_eq!(
            stored["position"]["files"]["1"]["start"],
            json!([start.len(), 5001])
        );
        // A run that read the middle again would count other lines.
        let file = File::options().write(true).open(step.path("in")).unwrap();
        file.write_all_at(&encode("\n\n\n"), start.len() as u64 / 4 * 2)
            .unwrap();
        append(&step, "in", encode(&format!("{text}\r\n")));
        step.edit("step.toml", "path = 'in'", &format!("path = 'in'\n{POLL}"));
        catches_up(&step, &row(5002, text));
    }
}

#[test]
fn an_export_that_changed_only_in_its_middle_is_read_again() {
    for (path, write) in [
        ("in", "cat >in"),
        ("in", "cat >new; mv new in"),
        ("i*", "gzip -n >new; cat new >in"),
    ] {
        let step = reading(path, "");
        for (middle, last, read) in [
            (115_000, 130_000, 30_001),
            (115_000, 130_000, 0),
            (999_999, 130_000, 30_001),
            (999_999, 130_005, 5),
            (999_999, 130_005, 0),
            (888_888, 130_010, 30_011),
        ] {
            let export = format!("seq 100000 {last} | sed s/115000/{middle}/");
            sh(&step, &format!("{export} | {write}"));
            step.run().exits(0).says(&format!("read {read},"));
        }
    }
}

#[test]
fn a_followed_file_that_is_edited_in_place_is_read_again_once() {
    let text = "0123456\n".repeat(9000);
    let step = reading("in", POLL).with("in", &text);
    let mut weir = step.start();
    has_printed(&mut weir, &text);
    let file = File::options().write(true).open(step.path("in")).unwrap();
    file.write_all_at(b"x", 36_000).unwrap();
    let all = text + &step.read("in");
    has_printed(&mut weir, &all);
    append(&step, "in", "more\n");
    has_printed(&mut weir, &format!("{all}more\n"));
    weir.end_with(Signal::TERM).exits(0).says("read 18001,");
}

#[test]
fn runs_that_stop_anywhere_add_up_to_one_run() {
    let mut random = fastrand::Rng::with_seed(7);
    let mut text = |parts: &[&str]| {
        let rows = (0..9000).map(|id| random.choice(parts).unwrap().replace('#', &id.to_string()));
        String::from_iter(rows)
    };
    let csv = "format = 'csv'\n[fields]\nline_number = {}\nid = {}\nnote = {}";
    let joined = format!("multiline.start = '^\\d'\n{NUMBERED}");
    let quoted = ["#,a\n", "#,\"b\nc\"\r\n", "\n\n#,\"\n\"\n"];
    for (keys, input, packs) in [
        (csv, format!("Title\nid,note\n{}", text(&quoted)), false),
        (
            csv,
            format!("id,note\n{}", text(&["#,a\n\n", "#,\"b\nc\"\r"])),
            false,
        ),
        (&joined, text(&["#\n", "#\n a\r\n b\n", "#\n\n"]), true),
    ] {
        let step = reading("in", &format!("{keys}\n[stop]\nmessages = 0")).with("in", input);
        if packs {
            sh(&step, "gzip in; mv in.gz in");
        }
        age(&step, "in", 10);
        let manifest = step.read("step.toml");
        let run = |count: usize, state: &str| {
            step.write("step.toml", manifest.replace("= 0", &format!("= {count}")));
            step.command(&format!("run --state {state}"))
                .exits(0)
                .stdout
        };
        let whole = run(0, "one");
        assert_eq!(whole.lines().count(), 9000);
        assert!([1, 4095, 1234, 0].map(|it| run(it, "many")).concat() == whole);
    }
}

#[test]
fn a_half_written_line_waits_for_its_rest() {
    let step = reading("*.log", POLL)
        .with("a.log", "a\nha")
        .with("z.log", "z\n");
    age(&step, "a.log", 10);
    catches_up(&step, "a\nz\n");
    let mut weir = step.start();
    append(&step, "a.log", "l\r");
    append(&step, "z.log", "y\n");
    has_printed(&mut weir, "y\n");
    append(&step, "a.log", "f\nrotated");
    has_printed(&mut weir, "y\nhal\rf\n");
    sh(&step, "mv a.log a.log.1");
    has_printed(&mut weir, "y\nhal\rf\nrotated\n");
    append(&step, "z.log", "abandoned");
    age(&step, "z.log", 100);
    has_printed(&mut weir, "y\nhal\rf\nrotated\nabandoned\n");
}

#[test]
fn a_followed_table_may_come_bit_by_bit() {
    let keys = format!("{POLL}\nformat = 'csv'\n[fields]\nmessage = {{ from = 'note' }}");
    let step = reading("in/", &keys);
    let (mut weir, mut all) = (step.start(), String::new());
    step.write("in/z.csv", "note\n");
    for (more, note) in [
        ("Title\n", ""),
        ("id,no", ""),
        ("te\n", ""),
        ("1,a\n\"2\n", "a\n"),
        ("\",b\n", "b\n"),
    ] {
        append(&step, "in/a.csv", more);
        all += note;
        has_printed(&mut weir, &all);
        append(&step, "in/z.csv", "z\n");
        all += "z\n";
        has_printed(&mut weir, &all);
    }
    weir.end_with(Signal::TERM)
        .exits(0)
        .never_says("other files");
}

#[test]
fn the_last_record_waits_for_the_next_or_for_quiet_and_survives_a_kill() {
    let keys = format!("{POLL}\nmultiline = {{ start = '^\\S', timeout = '50s' }}\n{NUMBERED}");
    let step = reading("in", &keys).with("in", " stray\none\n a\r\n\n b\n\ntwo\n c\n");
    let mut weir = step.start();
    has_printed(&mut weir, &(row(1, " stray") + &row(2, "one\n a\n\n b")));
    weir.until("it is saved", |_| {
        step.read(CHECKPOINT).contains("\"line\":2")
    });
    weir.end_with(Signal::KILL);
    append(&step, "in", " d\nthree\n e\n");
    let mut weir = step.start();
    has_printed(&mut weir, &row(7, "two\n c\n d"));
    let _writer = File::options().append(true).open(step.path("in")).unwrap();
    age(&step, "in", 55);
    has_printed(&mut weir, &(row(7, "two\n c\n d") + &row(10, "three\n e")));
    weir.end_with(Signal::TERM).exits(0);
    append(&step, "in", "four\nfive\n");
    catches_up(&step, &row(12, "four"));
}

#[test]
fn a_record_that_is_too_long_fails_after_those_before_it() {
    let step = reading("in", "max_message_size = 5\nmultiline.start = '^\\S'");
    let done = step.with("in", "a\nb\n c\n d\ne\n").run().exits(1);
    done.prints("a\n").says("the record at line 2 is longer");
}

#[test]
fn the_guides_example_joins_a_stack_trace() {
    let step = example("follow").variable("LOGS", "logs");
    step.write(
        "logs/web.log",
        "2027-01-01 failed\n  at main\n2027-01-01 ok\n",
    );
    let mut weir = step.start();
    weir.until("it prints", |it| it.stdout().contains('\n'));
    let first: Value = weir.stdout().lines().next().unwrap().parse().unwrap();
    let message = "2027-01-01 failed\n  at main";
    assert_eq!(
        first,
        json!({ "message": message, "file_name": "web.log", "line_number": 1 })
    );
}

#[test]
fn archives_are_unpacked_and_a_damaged_one_is_named() {
    let all = lines(&numbered(0..50_000));
    for pack in ["gzip", "zstd"] {
        let step = reading("in", "").with("text", &all);
        sh(
            &step,
            &format!("{pack} -c text >whole; head -c 30000 whole >in"),
        );
        let first = step
            .run()
            .exits(1)
            .says("file `in`: it cannot be read")
            .stdout;
        sh(&step, "cat whole >in");
        assert!(first + &step.run().exits(0).stdout == all);
        sh(&step, &format!("echo more | {pack} >>in"));
        step.run().exits(0).prints("more\n");
    }
}

#[test]
fn a_whole_file_is_a_new_message_whenever_it_changes() {
    let step = reading("in/*", &format!("{POLL}\nformat = 'whole'"));
    let text = |middle| format!("{0}{middle}{0}", "x".repeat(20_000));
    step.write("in/a", text("a"));
    sh(&step, "printf b | gzip >in/b.gz");
    catches_up(&step, &format!("{}\nb\n", text("a")));
    step.write("in/a", text("A"));
    catches_up(&step, &format!("{}\n", text("A"))).never_says(super::GAP);
}

#[test]
fn keys_that_cannot_apply_are_refused() {
    for (path, keys, cause) in [
        ("-", POLL, "`path` is a pipe"),
        ("-", "multiline.start = 'a'", "`path` is a pipe"),
        ("-", "format = 'parquet'", "cannot be read from a pipe"),
        ("in", "multiline.start = '('", "unclosed group"),
        (
            "in",
            "format = 'csv'\nmultiline.start = 'a'",
            "only lines can be joined",
        ),
        ("in", "poll = '1s'\nquiet = '1s'", "keep one"),
        ("a[", "", "it is not a glob"),
        ("missing/*", "", "`missing` cannot be read"),
        ("*.csv", "format = 'csv'", "name the columns in `[fields]`"),
    ] {
        reading(path, keys)
            .with("in", "a\n")
            .run()
            .exits(2)
            .says(cause);
    }
}
