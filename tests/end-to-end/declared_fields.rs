//! Steps without `[fields]`, whose child says which fields it reads.

use std::{fs, io::Write, net::TcpStream};

use rdkafka::producer::BaseRecord;
use weir_tests::{
    Project, Signal, eventually, free_port, fresh_name, host::Host, servers::kafka::Kafka,
};

use crate::{PROBE, file_step, project};

const TOTALS: &str = "component = 'totals.wasm'";
const TOTAL: &str = "{\"sensor\":\"a\",\"readings\":2,\"mean\":2.0,\"highest\":3.0}\n";
const READINGS: &str =
    "{\"celsius\":1,\"sensor\":\"a\",\"site\":7}\n{\"sensor\":\"a\",\"celsius\":3}\n";

/// The keys of a child that declares `reads`, and copies whatever input it gets.
pub fn declarer(reads: &str) -> String {
    format!("component = 'declarer.wasm'\nallow.env.READS = '{reads}'")
}

/// Copies the fields `reads` from `input`. `more` extends `[child]`.
fn copying(format: &str, input: &str, reads: &str, more: &str) -> Project {
    let child = format!("{}\n{more}", declarer(reads));
    file_step(&format!("format = '{format}'"), &child).with("in", input)
}

fn socket_step(address: &str, child: &str) -> String {
    format!(
        "[source]\ntype = 'socket'\nlisten = '{address}'\n[batch]\nsize = 1\n\
         [[downstream]]\ntype = 'file'\npath = 'out'\n[child]\n{child}\n"
    )
}

/// Sends one line, and returns the record that the step then adds to the file `out`.
fn relay(step: &Project, address: &str, out: &str) -> String {
    let (before, mut stream) = (step.read(out).len(), None);
    eventually("the step listens", || {
        stream = TcpStream::connect(address).ok();
        stream.is_some()
    });
    stream.unwrap().write_all(b"{\"a\": \"1\"}\n").unwrap();
    let added = || step.read(out).split_off(before);
    eventually("the record is written", || added().ends_with('\n'));
    added().trim_end().to_owned()
}

#[test]
fn a_row_type_takes_its_fields_from_json_lines_plain_lines_and_csv() {
    let csv = "Celsius,site,SENSOR\n1,7,a\n3,7,a\n";
    for (format, input) in [("jsonl", READINGS), ("lines", READINGS), ("csv", csv)] {
        let step = file_step(&format!("format = '{format}'"), TOTALS);
        step.with("in", input).run().exits(0).prints(TOTAL);
    }
    let step = file_step("", TOTALS);
    step.edit("step.toml", "path = 'in'", "path = '-'");
    let mut running = step.start();
    running.feed(READINGS);
    running.finish().exits(0).prints(TOTAL);
}

#[test]
fn declared_names_find_the_header_below_a_title_and_let_a_pipe_start_without_one() {
    let csv = "Report,2024\nSensor,celsius\na,1\na,3\n";
    let step = file_step("format = 'csv'", TOTALS).with("in", csv);
    step.run().exits(0).prints(TOTAL);

    step.edit("step.toml", "path = 'in'", "path = '-'");
    let mut running = step.start();
    running.until_logged("reading standard input");
    running.feed(csv);
    running.finish().exits(0).prints(TOTAL);
}

#[test]
fn a_spreadsheets_export_gives_a_row_type_the_same_numbers() {
    let csv = "\u{feff}Sensor;Celsius\r\n\"a\";1,0\r\n\r\na; 3,0 \r\n";
    let step = file_step("format = 'csv'", TOTALS).with("in", csv);
    step.run().exits(0).prints(TOTAL);
}

#[test]
fn an_indented_document_that_is_read_by_line_says_how_to_read_it_whole() {
    let list = "[\n  {\"sensor\":\"a\",\"celsius\":1},\n  {\"sensor\":\"a\",\"celsius\":3}\n]\n";
    let step = file_step("format = 'jsonl'", TOTALS).with("in", list);
    (step.run().exits(1))
        .says("line 1: `message` is not valid JSON")
        .says("set `format = \"whole\"`");
    let whole = "format = 'whole'\n[decode]\nformat = 'json'\neach = ''";
    step.edit("step.toml", "format = 'jsonl'", whole);
    step.run().exits(0).prints(TOTAL);
}

#[test]
fn a_piped_column_called_line_number_is_not_replaced() {
    let step = copying("csv", "", "line_number:string", "");
    step.edit("step.toml", "path = 'in'", "path = '-'");
    let mut running = step.start();
    running.feed("line_number\n10\n");
    running
        .finish()
        .exits(0)
        .prints("{\"line_number\":\"10\"}\n");
}

#[test]
fn a_row_type_takes_its_fields_from_decoded_records() {
    let source = "format = 'whole'\n[decode]\nformat = 'yaml'\neach = ''";
    let yaml = "- {sensor: a, celsius: 1}\n- {sensor: a, celsius: 3}\n";
    let step = file_step(source, TOTALS).with("in", yaml);
    step.run().exits(0).prints(TOTAL);
    let check = step.command("check step.toml").exits(0);
    check.shows("from the decoded record: sensor, celsius\n");
}

#[test]
fn a_missing_column_keeps_the_step_from_starting() {
    let step = file_step("format = 'csv'", TOTALS).with("in", "sensor,celcius\na,1\n");
    (step.run().exits(2))
        .says("the child reads the field `celsius`")
        .says("did you mean `celcius`?");
}

#[test]
fn a_child_that_can_read_the_default_fields_or_declares_none_gets_them() {
    let row = "{\"a\":\"1\",\"b\":\"2\"}\n";
    let csv = copying("csv", "a,b\n1,2\n", "b:string", "");
    csv.run().exits(0).prints(row);
    csv.edit("step.toml", "READS", "UNREAD");
    csv.run().exits(0).prints(row);

    let old = file_step("format = 'jsonl'", PROBE).with("in", READINGS);
    old.run().exits(0).prints(READINGS);
    let inspected = old.command("inspect").exits(0);
    inspected.shows("reads    not declared\n");
}

#[test]
fn fields_in_the_manifest_win_and_the_child_is_not_asked() {
    for reads in ["a:integer,b:integer", "panic"] {
        let step = copying("jsonl", r#"{"a":1,"b":2}"#, reads, "[fields]\nb = 'string'");
        step.run().exits(0).prints("{\"b\":\"2\"}\n");
    }
}

#[test]
fn a_further_child_gets_the_output_that_feeds_it() {
    let further = format!(
        "[[downstream]]\nfrom = 'copy'\ntype = 'child'\nname = 'next'\n{}",
        declarer("panic")
    );
    let step = copying("jsonl", r#"{"a":1,"b":2}"#, "a:integer", &further);
    step.edit("step.toml", "path = '-'", "path = '-'\nfrom = 'next.copy'");
    step.run().exits(0).prints("{\"a\":1}\n");
}

#[test]
fn a_kafka_field_comes_before_the_body_and_a_name_in_both_fails_its_message() {
    let (kafka, topic) = (Kafka::shared(), fresh_name());
    kafka.create(&topic, 1);
    let record = |body: &'static str| {
        let keyed = BaseRecord::to(&topic).key(&b"k"[..]);
        keyed.payload(body.as_bytes())
    };
    kafka.produce([r#"{"n":1}"#, r#"{"n":2,"key":"own"}"#, "{}"].map(record));
    let step = project(&format!(
        "name = '{topic}'\n[source]\ntype = 'kafka'\nbrokers = '{}'\ntopics = '{topic}'\n\
         [stop]\nmessages = 3\n[errors]\nthen = 'skip'\n\
         [[downstream]]\ntype = 'file'\npath = '-'\n[child]\n{}",
        kafka.brokers,
        declarer("n:integer,key:string")
    ));
    (step.command("check step.toml").exits(0))
        .shows("from the source: key\n")
        .shows("from the JSON body: n\n");
    (step.run().exits(0))
        .prints("{\"n\":1,\"key\":\"k\"}\n{\"n\":null,\"key\":\"k\"}\n")
        .says("has `key`, and so has the source")
        .says("`[fields]`")
        .never_says("asked for its fields");
}

#[test]
fn a_declaration_that_is_malformed_or_passes_a_limit_keeps_the_step_from_starting() {
    for (reads, limit, cause) in [
        ("a:string,a:integer", "", "two fields are called `a`"),
        (":string", "", "a name of 1 to 255 printable bytes"),
        ("many", "", "more than 4096 fields"),
        ("many", "max_result = '16KiB'", "more than its `max_result`"),
        ("panic", "", "the declarer gave up"),
        ("spin", "timeout = '100ms'", "longer than its `timeout`"),
        ("hog", "memory = '8MiB'", "its `memory`"),
    ] {
        (copying("jsonl", "{}", reads, limit).run().exits(2))
            .says("child `declarer` cannot say which fields it reads")
            .says(cause);
    }
}

#[test]
fn a_declaration_cannot_read_a_granted_folder() {
    let step = copying("jsonl", "{\"a\":1}\n", "file", "allow.dirs = ['data']");
    let done = step.with("data/field", "a:string").run().exits(0);
    done.prints("{\"a\":1}\n").never_says("denied");
}

#[test]
fn a_dead_letter_keeps_the_whole_body_for_a_child_that_reads_other_fields() {
    let dead = "[dead_letter]\ntype = 'file'\npath = 'dead'";
    let step = copying("jsonl", r#"{"a":"x","b":2}"#, "a:integer", dead);
    step.run().exits(0).prints("");
    step.edit("step.toml", "a:integer", "a:string,b:integer");
    let done = step.command("redrive step.toml").exits(0);
    done.prints("{\"a\":\"x\",\"b\":2}\n");
}

#[test]
fn the_commands_for_authors_use_the_declared_fields() {
    let case = r#"{"input": [{"sensor": "a", "celsius": 1}, {"sensor": "a", "celsius": 3}],
        "outputs": {"totals": [TOTAL]}}"#;
    let step = file_step("", TOTALS).with("tests/a.json", case.replace("TOTAL", TOTAL));
    step.command("test").exits(0).shows("1 passed");
    step.command("bench --duration 1ms").exits(0);
    for command in ["inspect", "inspect totals.wasm"] {
        (step.command(command).exits(0))
            .shows("reads    sensor: string, celsius: number\n")
            .shows("`totals` with sensor");
    }
    step.command("new next --step step.toml").exits(0);
    assert!((step.read("next/src/lib.rs")).contains("celsius: Option<f64>"));
    assert!(!step.read("next/step.toml").contains("[fields]"));

    // Only the database knows its columns, and a test does not connect.
    let table = format!(
        "type = 'postgres'\nurl = 'postgres://weir@127.0.0.1:{}/plant'\ntable = 't'",
        free_port()
    );
    step.edit("step.toml", "type = 'file'\npath = 'in'", &table);
    step.command("test").exits(0).shows("1 passed");
}

#[test]
fn watch_restarts_a_step_whose_new_build_reads_other_fields() {
    let address = format!("127.0.0.1:{}", free_port());
    let child = "component = 'child.wasm'\nallow.env.READS = 'a:integer'";
    let step = project(&socket_step(&address, child));
    step.copy("probe.wasm", "child.wasm");
    let mut running = step.weir(&["run", "--watch"]);
    assert_eq!(relay(&step, &address, "out"), r#"{"a": "1"}"#);

    // Both builds copy their input, so on the old fields they would have the same outputs.
    step.copy("declarer.wasm", "draft");
    fs::rename(step.path("draft"), step.path("child.wasm")).unwrap();
    running.until("it takes the new build", |it| {
        it.log().contains("starting again") || it.log().contains("swapped in")
    });
    assert_eq!(relay(&step, &address, "out"), r#"{"a":1}"#);
    running.end_with(Signal::INT).exits(0);
}

#[test]
fn a_host_swaps_in_place_only_while_the_input_stays_the_same() {
    let address = format!("127.0.0.1:{}", free_port());
    let keys = format!("listen = ['{address}']");
    let project = project("").with_tenants("", &[("acme", &keys)]);
    let manifest =
        |child: &str| socket_step(&address, child).replace("declarer.wasm", "child.wasm");
    project.copy("probe.wasm", "acme/child.wasm");
    project.copy("declarer.wasm", "child.wasm");
    let host = Host::start(project.with("acme/step.toml", manifest("component = 'child.wasm'")));
    host.until("acme/step", "state", "running");
    let deploy = |child: &str, flags: &str| {
        host.project.write("step.toml", manifest(child));
        host.command(&format!("deploy step.toml --tenant acme{flags}"))
    };
    // A socket would lose messages in a restart, so only a swap in place can succeed.
    deploy(&declarer("message:string"), "").exits(0);

    let typed = declarer("a:integer") + "\nallow.env.NEEDS = 'a'";
    let shadow = deploy(&typed, " --shadow");
    shadow.says("a shadow gets only the live step's fields");
    deploy(&declarer("a:integer"), "").says("pause the step first");
    assert_eq!(relay(&host.project, &address, "acme/out"), r#"{"a": "1"}"#);

    host.command("pause step").exits(0);
    deploy(&typed, "").exits(0);
    host.command("resume step").exits(0);
    assert_eq!(relay(&host.project, &address, "acme/out"), r#"{"a":1}"#);
}
