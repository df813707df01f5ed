//! The command line: its output, its log and its exit codes.

use std::{fs::File, io::Write};

use serde_json::{Value, json};
use weir_tests::{Signal, servers::postgres::Database};

use crate::{PROBE, file_step, project};

#[test]
fn check_prints_the_fields_and_the_guarantee_without_a_broker() {
    let port = weir_tests::free_port();
    let step = project(&format!(
        "[source]\ntype = 'amqp'\nuri = 'amqp://me:top-secret@127.0.0.1:{port}'\nqueue = 'in'\n\
         [fields]\nsensor = {{ from = 'routing_key' }}\ncelsius = {{ pointer = '/c', type = 'number' }}\n\
         [child]\ncomponent = 'alerts.wasm'\nparameters = {{ max_celsius = 90 }}\n\
         [[downstream]]\nfrom = 'readings'\ntype = 'discard'\n\
         [[downstream]]\nfrom = 'alerts'\ntype = 'file'\npath = 'out'"
    ));
    let done = step.weir(&["check", "step.toml"]).finish().exits(0);
    for part in [
        "sensor: string, celsius: number",
        "sensor: string, over: number",
        "At least once",
    ] {
        assert!(done.stdout.contains(part), "{}", done.stdout);
    }
    assert!(!done.stdout.contains("top-secret") && !step.path("out").exists());
}

#[test]
fn an_output_that_no_downstream_reads_is_refused_until_it_is_discarded() {
    let manifest = "[source]\ntype = 'file'\npath = 'in'\n[child]\ncomponent = 'whole.wasm'\n\
                    [[downstream]]\nfrom = 'copies'\ntype = 'file'\npath = 'out'\n";
    let step = project(manifest).with("in", "a\n");
    for command in ["check step.toml", "run step.toml"] {
        step.command(command)
            .exits(2)
            .says("no downstream reads output `counts`")
            .says("`type = \"discard\"`");
    }
    assert!(!step.path("out").exists());
    let discard = "[[downstream]]\nfrom = 'counts'\ntype = 'discard'";
    step.write("step.toml", [manifest, discard].concat());
    step.run().exits(0);
    assert_eq!(step.read("out").lines().count(), 1);
}

#[test]
fn sighup_does_not_end_a_run_that_is_still_starting() {
    let step = file_step("", PROBE).with("in", "a\n");
    step.shell("mkfifo slow.toml").finish().exits(0);
    let running = step.weir(&["run", "slow.toml"]);
    // Opening the pipe waits until Weir has begun to read its manifest.
    let pipe = File::options().write(true).open(step.path("slow.toml"));
    let mut pipe = pipe.unwrap();
    running.signal(Signal::HUP);
    pipe.write_all(step.read("step.toml").as_bytes()).unwrap();
    drop(pipe);
    running.finish().exits(0).prints("a\n");
}

#[test]
fn a_field_that_a_sink_misspells_is_pointed_at() {
    let step = project(
        "[source]\ntype = 'file'\npath = 'in'\nformat = 'jsonl'\n[fields]\nsensor = 'string'\n\
         [child]\ncomponent = 'probe.wasm'\n\
         [[downstream]]\ntype = 'amqp'\nhost = '127.0.0.1'\nrouting_key = { field = 'sensr' }\n",
    );
    let done = step
        .with("in", "")
        .weir(&["check", "step.toml"])
        .finish()
        .exits(2);
    assert_eq!(
        done.log,
        "error: step `step`: output `copy` has no field `sensr`
  --> step.toml:12:25
   |
12 | routing_key = { field = 'sensr' }
   |                         ^^^^^^^ did you mean `sensor`?
"
    );
}

#[test]
fn amqp_settings_that_cannot_work_are_refused_before_connecting() {
    let named = "host = '127.0.0.1'\nqueue = 'q'";
    let long = "q".repeat(256);
    for (keys, cause) in [
        ("queue = 'q'".to_owned(), "the broker is not named"),
        ("host = '127.0.0.1'".to_owned(), "there is no queue to read"),
        (
            "uri = 'amqp://me:12/top-secret@127.0.0.1'\nqueue = 'q'".to_owned(),
            "not an AMQP URI",
        ),
        (
            "uri = 'amqp://127.0.0.1'\nqueue = 'q'\ntls = {}".to_owned(),
            "start it with `amqps://`",
        ),
        (
            format!("host = '127.0.0.1'\nqueue = '{long}'"),
            "longer than AMQP's 255 bytes",
        ),
        (format!("{named}\nport = 70000"), "1 to 65535"),
        (
            format!("{named}\nexchange = {{ name = 'x', type = 'topic' }}"),
            "needs patterns",
        ),
        (
            format!("{named}\nexchange = {{ name = 'x', type = 'headers' }}"),
            "needs headers",
        ),
        (
            format!("{named}\n[fields]\nrouting-key = 'string'"),
            "did you mean `routing_key`?",
        ),
    ] {
        let step = project(&format!(
            "[child]\n{PROBE}\n[[downstream]]\ntype = 'discard'\n[source]\ntype = 'amqp'\n{keys}"
        ));
        let done = step.weir(&["check", "step.toml"]).finish();
        done.exits(2).says(cause).never_says("top-secret");
    }
}

#[test]
fn one_bad_manifest_keeps_every_step_from_starting() {
    let step = file_step("", PROBE)
        .with("in", "a\n")
        .with("Cargo.toml", "[package]");
    step.weir(&["run", "."]).finish().exits(0).prints("a\n");
    let twice = step.weir(&["run", ".", "step.toml"]).finish();
    twice.exits(2).says("has the same name").prints("");
    let step = step.with("bad.toml", "[sorce]");
    step.weir(&["run", "."])
        .finish()
        .exits(2)
        .says("did you mean `source`?")
        .prints("");
    step.weir(&["run", "absent.toml"])
        .finish()
        .exits(2)
        .says("cannot read `absent.toml`");
    step.weir(&["run"]).finish().exits(2);
}

#[test]
fn a_json_log_is_one_object_a_line_and_ends_with_the_summary() {
    let step =
        file_step("", &format!("{PROBE}\nparameters = {{ does = 'count' }}")).with("in", "a\nb\n");
    let done = step
        .weir(&["run", "--log-format", "json", "step.toml"])
        .finish()
        .exits(0);
    let mut events: Vec<Value> = done.log.lines().map(|line| line.parse().unwrap()).collect();
    assert!(
        events
            .iter()
            .any(|it| it["child"] == "probe" && it["step"] == "step")
    );
    let mut summary = events.pop().unwrap();
    assert!(summary["time"].take().is_string() && summary["seconds"].take().is_number());
    let expected = json!({
        "time": null, "level": "info", "step": "step", "message": "summary", "outcome": "clean",
        "reason": "the source ended", "read": 2, "emitted": 2, "filtered": 0, "failed": 0,
        "seconds": null,
    });
    assert_eq!(summary, expected);
}

#[test]
fn a_terminal_shows_live_progress() {
    let step = file_step(
        "",
        &format!("{PROBE}\nparameters = {{ does = 'sleep', millis = 600000 }}\ntimeout = '10m'"),
    );
    let step = step.with("in", "a\nb\n").variable("TERM", "xterm");
    let (_weir, mut screen) = step.start_on_terminal();
    let mut shown = Vec::new();
    while !String::from_utf8_lossy(&shown).contains("read 2, emitted 0") {
        let mut more = [0; 1024];
        let count = std::io::Read::read(&mut screen, &mut more).unwrap();
        shown.extend(&more[..count]);
    }
    assert!(String::from_utf8_lossy(&shown).contains("a second)"));
}

#[test]
fn schema_and_completions_describe_the_product() {
    let schema: Value = project("")
        .weir(&["schema"])
        .finish()
        .exits(0)
        .stdout
        .parse()
        .unwrap();
    assert_eq!(schema["required"], json!(["source", "downstream"]));
    for shell in ["bash", "zsh", "fish"] {
        let script = project("")
            .weir(&["completions", shell])
            .finish()
            .exits(0)
            .stdout;
        assert!(script.contains("log-format"), "{shell}");
    }
}

#[test]
fn the_default_prefetch_may_grow_for_a_file_or_a_table_but_not_for_a_pipe() {
    let database = Database::with("CREATE TABLE t (id int8 PRIMARY KEY)");
    let url = database.url_at(database.port);
    let table = format!("type = 'postgres'\nurl = '{url}'\ntable = 't'\ncursor = 'id'");
    for (source, batch, held) in [
        ("type = 'file'\npath = 'in'", "", 12_000),
        (&table, "", 12_000),
        ("type = 'file'\npath = '-'", "", 3000),
        ("type = 'file'\npath = 'in'", "prefetch = 2000", 2000),
    ] {
        let step = project(&format!(
            "[source]\n{source}\n[child]\n{PROBE}\n[[downstream]]\ntype = 'discard'\n\
             [batch]\nconcurrency = 1\n{batch}"
        ));
        let checked = step.with("in", "").command("check step.toml").exits(0);
        checked.shows(&format!("; {held} messages held at most"));
    }
}
