//! Which files are read, and in what order.

use std::{fs, os::unix::fs::symlink};

use serde_json::{Value, json};
use weir_tests::{Signal, host::Host};

use super::{POLL, age, append, catches_up, has_printed, reading, sh};
use crate::{lines, numbered, project};

const NAMES: &str = "[fields]\nmessage = { from = 'file_name' }";

#[test]
fn a_path_selects_regular_files_that_are_not_hidden() {
    for (path, names) in [
        ("d", "a.log\nb.txt\nc[1]*.log\nsub/deep/f.log\nsub/e.log\n"),
        ("d/*.log", "a.log\nc[1]*.log\n"),
        ("d/**/?.log", "a.log\nsub/deep/f.log\nsub/e.log\n"),
        ("d/s*/*.log", "sub/e.log\n"),
        ("d/{a,b}.*", "a.log\nb.txt\n"),
        ("d/.*", ".hidden.log\n"),
        ("d/*.none", ""),
    ] {
        let step = reading(path, NAMES);
        for name in [
            "a.log",
            "b.txt",
            "c[1]*.log",
            ".hidden.log",
            ".h/g.log",
            "sub/e.log",
            "sub/deep/f.log",
        ] {
            step.write(&format!("d/{name}"), "line\n");
        }
        sh(
            &step,
            "cd d; mkfifo p.log; ln -s .. sub/up; ln -s l.log l.log; ln -s a.log z.log",
        );
        step.run().exits(0).prints(names);
    }
    let literal = reading("c[1]*.log", "")
        .with("c[1]*.log", "a\n")
        .with("c1.log", "b\n");
    literal.run().exits(0).prints("a\n");
}

#[test]
fn a_member_or_a_column_named_like_the_field_stays_readable() {
    let single = reading("in", &format!("format = 'jsonl'\n{NAMES}"));
    single
        .with("in", "{\"file_name\":\"x\"}\n")
        .run()
        .exits(0)
        .prints("x\n");
    let table = reading("*.csv", "format = 'csv'").with("a.csv", "file_name,n\nx,1\n");
    let done = table.with("b.csv", "n;file_name\n2;y\n").run().exits(0);
    done.prints("{\"file_name\":\"x\",\"n\":\"1\"}\n{\"file_name\":\"y\",\"n\":\"2\"}\n");
}

#[test]
fn a_rotation_keeps_its_files_name() {
    let step = reading("*.log", NAMES).with("a.log", "1\n");
    step.run().exits(0).prints("a.log\n");
    sh(
        &step,
        "echo 2 >>a.log; mv a.log a.log.2; echo 3 >a.log.1; echo 4 >a.log",
    );
    step.run().exits(0).prints(&"a.log\n".repeat(3));
}

#[test]
fn a_sink_that_the_source_would_read_is_refused() {
    for (path, sink, code) in [
        ("logs/*.log", "logs/new.log", 2),
        ("logs/*.log", "link/a.log.1", 2),
        ("logs", "./logs/new/out", 2),
        ("logs/*.log", "logs/out.txt", 0),
        ("logs", "logs/.out", 0),
    ] {
        for section in ["[[downstream]]", "[dead_letter]"] {
            let step = reading(path, &format!("{section}\ntype = 'file'\npath = '{sink}'"));
            step.write("logs/a.log", "a\n");
            symlink("logs", step.path("link")).unwrap();
            let done = step.command("check step.toml").exits(code);
            let causes = ["would read what it writes", "would go back into the source"];
            assert_eq!(causes.iter().any(|it| done.log.contains(it)), code == 2);
        }
    }
}

#[test]
fn more_files_are_followed_than_can_be_open() {
    let (step, all) = (reading("logs", POLL), numbered(0..600));
    let name = |id: usize| format!("logs/{:03}", id % 300);
    (0..300).for_each(|id| step.write(&name(id), lines(&all[id..=id])));
    let mut weir = step.shell("ulimit -n 128; exec weir run");
    has_printed(&mut weir, &lines(&all[..300]));
    (300..600).for_each(|id| append(&step, &name(id), lines(&all[id..=id])));
    weir.until("all arrive", |it| it.stdout().lines().count() == 600);
    weir.end_with(Signal::TERM)
        .exits(0)
        .says("read 600,")
        .never_says("cannot be read");
}

#[test]
fn a_long_backlog_leaves_other_files_their_turn() {
    let step = reading("*.log", &format!("{POLL}\n{NAMES}")).with("b.log", "b\n");
    step.write("a.log", format!("{}\n", "a".repeat(100_000)).repeat(120));
    let mut weir = step.start();
    weir.until("all arrive", |it| it.stdout().lines().count() == 121);
    assert!(weir.stdout().ends_with("a.log\n"));
}

#[test]
fn a_file_that_cannot_be_read_holds_up_no_other_and_is_not_forgotten() {
    let step = reading("d", "max_message_size = 3").with("d/a", "a\nlong\nb\n");
    let step = step.with("d/b", b"\x1f\x8b\x08 damaged").with("d/c", "c\n");
    let done = step
        .run()
        .exits(1)
        .prints("a\nc\n")
        .says("2 files cannot be read");
    done.says("file `d/a`: line 2 is longer");
    step.edit("step.toml", "max_message_size = 3", POLL);
    let mut weir = step.start();
    has_printed(&mut weir, "long\nb\n");
    step.write("d/b", "mended\n");
    has_printed(&mut weir, "long\nb\nmended\n");
}

#[test]
fn since_skips_what_older_files_hold_but_not_what_they_get() {
    for (since, first) in [("1h", "2 new\n"), ("start", "")] {
        let keys = format!(
            "since = '{since}'\n[fields]\nline_number = {{}}\ntext = {{ from = 'message' }}"
        );
        let step = reading("*.log", &keys)
            .with("a.log", "old\nold\nha")
            .with("b.log", "\nnew\n");
        age(&step, "a.log", 7200);
        let run = || {
            let printed = step.run().exits(0).stdout;
            let rows = printed.lines().map(|it| it.parse::<Value>().unwrap());
            String::from_iter(
                rows.map(|it| format!("{} {}\n", it["line_number"], it["text"].as_str().unwrap())),
            )
        };
        assert_eq!(run(), first);
        sh(
            &step,
            "echo lf >>a.log; echo more >>b.log; echo first >c.log",
        );
        assert_eq!(run(), "3 half\n3 more\n1 first\n");
    }
}

#[test]
fn quiet_waits_for_the_files_to_stop_changing() {
    let step = reading("*.log", "quiet = '2s'").with("b.log", "b\n");
    let mut weir = step.start();
    weir.until_logged("waiting until the source has been quiet");
    step.write("a.log", "a\n");
    weir.finish().exits(0).prints("a\nb\n");
}

#[test]
fn a_missing_file_is_waited_for() {
    let step = reading("later/a.log", POLL);
    let mut weir = step.start();
    weir.until("it has looked", |_| {
        step.read(crate::checkpoints::CHECKPOINT)
            .contains("horizon")
    });
    weir.end_with(Signal::KILL);
    step.write("later/a.log.1", "a\n");
    step.write("later/a.log", "b\n");
    catches_up(&step, "a\nb\n");
}

#[test]
fn each_file_has_its_own_event_time() {
    let clicks = |minutes: std::ops::Range<usize>| {
        let click =
            |it| json!({ "id": it, "user": "u", "at": format!("2025-01-31T12:{it:02}:00Z") });
        lines(&Vec::from_iter(minutes.map(|it| click(it).to_string())))
    };
    let manifest = "[source]\ntype = 'file'\npath = '*.log'\n[[downstream]]\ntype = 'file'\npath = '-'\n\
                    [batch]\nsize = 7\nduration = '10ms'\n[child]\ncomponent = 'visits.wasm'\n\
                    [child.state]\nkey = 'user'\ntime = 'at'\nwindow = { size = '1m' }";
    let step = project(manifest)
        .with("a.log", clicks(0..50))
        .with("b.log", clicks(0..50));
    let totals = |printed: &str| printed.matches("\"clicks\":2}").count();
    assert_eq!(totals(&step.run().exits(0).stdout), 50);

    step.edit("step.toml", "'*.log'", &format!("'*.log'\n{POLL}"));
    let step = step.variable("WEIR_STATE_DIR", "state");
    let mut weir = step.start();
    weir.until("windows close", |it| totals(&it.stdout()) == 48);
    weir.end_with(Signal::TERM).exits(0);
    // The end of the source closes the rest, although no file is left.
    sh(&step, "rm a.log b.log");
    step.edit("step.toml", POLL, "");
    assert_eq!(totals(&step.run().exits(0).stdout), 2);
}

#[test]
fn a_tenants_glob_stays_in_its_folder() {
    let project = project("")
        .with_tenants("", &[("acme", "")])
        .with("other/secret.log", "secret\n");
    let step = |path| {
        format!(
            "[source]\ntype = 'file'\npath = '{path}'\n[[downstream]]\ntype = 'file'\npath = 'out'\nbody = 'message'"
        )
    };
    project.write("acme/logs/web/a.log", "a\n");
    project.write("acme/inside.toml", step("logs/*/*.log"));
    project.write("acme/outside.toml", step("../other/*.log"));
    symlink("../../other", project.path("acme/logs/link")).unwrap();
    symlink(
        project.path("other/secret.log"),
        project.path("acme/logs/web/b.log"),
    )
    .unwrap();
    let host = Host::start(project);
    host.until(
        "acme/outside",
        "reason",
        "it leads out of the tenant's folder",
    );
    host.until(
        "acme/inside",
        "reason",
        "it leads out of the tenant's folder",
    );
    assert_eq!(
        fs::read_to_string(host.project.path("acme/out")).unwrap(),
        "a\n"
    );
}
