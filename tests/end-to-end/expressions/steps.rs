use std::fs;

use serde_json::Value;
use weir_tests::{Project, repository};

use super::{DEAD, step};
use crate::{blocks, empty_folder, project};

const READINGS: &str = "sensor,celsius\nboiler,95\nchiller,4\nturbine,0\n";

fn letters(step: &Project) -> Vec<Value> {
    step.read("dead")
        .lines()
        .map(|it| it.parse().unwrap())
        .collect()
}

pub fn with_example(step: Project, name: &str) -> Project {
    let built = fs::read(repository().join(format!("guests/examples/{name}/{name}.wasm")));
    step.with(&format!("{name}.wasm"), built.unwrap())
}

#[test]
fn the_example_does_what_the_guide_shows() {
    let example = empty_folder().with_copy_of("guests/examples/expressions");
    (example
        .run()
        .exits(0)
        .prints(&blocks("guide/expressions.md", "text")))
    .says("read 4, emitted 2, filtered 2, failed 0");
    example.command("test").exits(0).shows("1 passed");
    (example
        .command("check step.toml")
        .exits(0)
        .shows("name: json, fahrenheit: decimal"))
    .shows("from the body, or else null: celsius, site, sensor");
}

#[test]
fn without_a_child_the_fields_go_straight_downstream() {
    step("lines", "", "one\n{\"two\": 2}\n")
        .run()
        .exits(0)
        .prints("one\n{\"two\": 2}\n");
    let typed = "keep = ['line_number', 'celsius']\n[fields]\ncelsius = 'integer'";
    (step("csv", typed, "sensor,celsius\na,5\n").run().exits(0))
        .prints("{\"celsius\":5,\"line_number\":2}\n");
    let deduplicated = step(
        "jsonl",
        "[dedupe]\nkey = 'id'\nwithin = '1h'",
        "{\"id\":1}\n{\"id\":1}\n{\"id\":2}\n",
    );
    deduplicated
        .run()
        .exits(0)
        .prints("{\"id\":1}\n{\"id\":2}\n");
}

#[test]
fn a_filter_alone_sends_each_message_as_it_came() {
    let input = "{\"user\": {\"id\": 7},  \"n\": 1.50}\n{\"user\": {\"id\": 8}}\n{}\n";
    (step("jsonl", "where = 'user.id = 7'", input).run().exits(0))
        .prints("{\"user\": {\"id\": 7},  \"n\": 1.50}\n");
}

#[test]
fn a_csv_file_as_people_save_it_gives_the_clean_result() {
    for input in [
        READINGS,
        "\u{feff}Sensor;CELSIUS\r\nboiler;95,0\r\n\r\nchiller;4\r\n",
    ] {
        let keys =
            "where = 'celsius > 9'\nselect = { name = 'upper(sensor)' }\nkeep = ['line_number']";
        (step("csv", keys, input).run().exits(0))
            .prints("{\"name\":\"BOILER\",\"line_number\":2}\n");
    }
}

#[test]
fn a_member_is_text_to_a_sink_that_wants_text() {
    let input = "{\"a\":\"boiler\",\"b\":{\"c\":7}}\n{\"a\":\"\\u00e9\\\"\",\"b\":{\"c\":\"x\"}}\n";
    let run = |keys| {
        step(
            "jsonl",
            &format!("select = {{ a = 'a', c = 'b.c' }}\n{keys}"),
            input,
        )
        .run()
    };
    run("format = 'csv'")
        .exits(0)
        .prints("a,c\nboiler,7\n\"é\"\"\",x\n");
    run("format = 'lines'\nbody = { field = 'a' }")
        .exits(0)
        .prints("boiler\né\"\n");
    run("")
        .exits(0)
        .prints("{\"a\":\"boiler\",\"c\":7}\n{\"a\":\"é\\\"\",\"c\":\"x\"}\n");
    let child = "[[downstream]]\ntype = 'child'\ncomponent = 'probe.wasm'\nselect = { a = 'a' }";
    run(child).exits(2).says("a child needs this field's type");
}

#[test]
fn a_member_called_message_is_not_taken_for_the_body() {
    let run = |filter| {
        step(
            "jsonl",
            &format!("where = \"{filter} = 'hi'\""),
            "{\"message\":\"hi\",\"Message\":\"hi\"}\n",
        )
        .run()
    };
    run("message").exits(1).says("write `message.message`");
    run("message.message").exits(0).says("emitted 1");
    run("Message").exits(2).says("`message.Message`");
}

#[test]
fn members_of_a_decoded_body_are_fields() {
    let select = "select = { id = 'id + 1' }\n[decode]\n";
    let xml = step(
        "lines",
        &format!("{select}format = 'xml'"),
        "<r><id unit='x'>7</id></r>\n",
    );
    xml.run().exits(0).prints("{\"id\":8}\n");
    let input = "[{\"id\":1},{\"id\":\"x\"}]\n[{\"id\":2},{\"id\":3}]\n";
    let split = step(
        "lines",
        &format!("{select}format = 'json'\neach = ''\n{DEAD}"),
        input,
    );
    split.run().exits(0).prints("{\"id\":3}\n{\"id\":4}\n");
    assert!(
        letters(&split)[0]["reason"]
            .as_str()
            .unwrap()
            .starts_with("record 2: in `downstream.0.select.id`")
    );
}

#[test]
fn a_row_that_fails_is_a_bad_message_alone_and_can_be_redriven() {
    for state in ["", "[dedupe]\nkey = 'sensor'\nwithin = '1h'"] {
        let sections = format!(
            "select = {{ sensor = 'sensor' }}
            [[downstream]]\ntype = 'file'\npath = 'ratios'\nselect = {{ ratio = '380 / celsius' }}\n{DEAD}\n{state}"
        );
        let step = step(
            "csv",
            &sections,
            "sensor,celsius\nboiler,95\nturbine,0\nchiller,4\n",
        );
        (step.command("run step.toml --state state").exits(0))
            .prints("{\"sensor\":\"boiler\"}\n{\"sensor\":\"chiller\"}\n")
            .says("read 3, emitted 4, filtered 0, failed 1");
        assert_eq!(step.read("ratios"), "{\"ratio\":4}\n{\"ratio\":95}\n");
        let [letter] = &letters(&step)[..] else {
            panic!()
        };
        assert_eq!(
            letter["reason"],
            "in `downstream.1.select.ratio`, `/` divides by zero"
        );
        step.edit("step.toml", "/ celsius", "/ nullif(celsius, 0)");
        (step.command("redrive step.toml --state state").exits(0))
            .prints("{\"sensor\":\"turbine\"}\n");
    }
}

#[test]
fn by_default_the_step_stops_at_a_row_that_fails() {
    let step = step("csv", "select = { r = '8 / n' }", "n\n4\n0\n2\n");
    step.run()
        .exits(1)
        .prints("{\"r\":2}\n")
        .says("line 3")
        .says("divides by zero");
}

#[test]
fn a_message_is_never_part_of_an_expression() {
    let input = "{\"a\":\"x' OR 'a'='a\",\"b\":\"${HOME}\"}\n{\"a\":\"%\",\"b\":\"b\"}\n";
    let keys = "where = \"a = 'x' OR a = b OR b LIKE '$%'\"\nselect = { b = 'b' }";
    step("jsonl", keys, input)
        .run()
        .exits(0)
        .prints("{\"b\":\"${HOME}\"}\n");
}

#[test]
fn check_points_at_a_mistake() {
    let check = |format, keys| {
        step(format, keys, READINGS)
            .command("check step.toml")
            .exits(2)
    };
    check("csv", "where = \"sensor = 'a' AND celcius > 9\"")
        .says("where = \"sensor = 'a' AND celcius > 9\"\n  |                           ^^^^^^^ did you mean `celsius`?");
    check("csv", "where = 'sensor > 9'\n[fields]\nsensor = 'string'")
        .says("does not go with string");
    check("jsonl", "where = 'line_number > 9'")
        .says("add it to `keep`")
        .says("`message.line_number`");
    check("jsonl", "where = 'b > 9'\n[fields]\na = 'integer'").says("has no field `b`");
    check("jsonl", "where = 'site = \"oslo\"'").says("single quotes");
    check("csv", "select = {}").says("1 to 4096");
    check(
        "csv",
        "select = { line_number = '1' }\nkeep = ['line_number']",
    )
    .says("`keep` adds");
    check("csv", "were = 'a'").says("did you mean `where`?");
    let secret =
        step("csv", "where = \"length(sensor) = '${PIN}'\"", READINGS).variable("PIN", "hunter2");
    secret
        .command("check step.toml")
        .exits(2)
        .never_says("hunter2");
    step("csv", "", READINGS)
        .command("inspect")
        .exits(2)
        .says("it has none");
}

#[test]
fn a_member_that_no_message_has_is_named_in_the_log() {
    let run = |name: &str| {
        step(
            "jsonl",
            &format!("where = '{name} > 9'"),
            "{\"celsius\":10}\n",
        )
        .run()
        .exits(0)
    };
    run("celcius").says("reads `celcius`, which is missing");
    run("celsius").never_says("which is missing");
}

#[test]
fn a_further_child_gets_what_is_selected_and_an_aggregate_leaves_out_a_failed_message() {
    let manifest = format!(
        "[source]\ntype = 'file'\npath = 'in'\nformat = 'csv'
        [[downstream]]\ntype = 'child'\ncomponent = 'totals.wasm'\nwhere = \"sensor <> 'chiller'\"
        select = {{ sensor = \"'all'\", celsius = 'celsius::number * 2' }}
        [[downstream]]\ntype = 'discard'\nwhere = '1 / (celsius - 7) > 0'
        [[downstream]]\nfrom = 'totals.totals'\ntype = 'file'\npath = '-'\n{DEAD}"
    );
    let step = with_example(project(&manifest), "totals").with("in", format!("{READINGS}pump,7\n"));
    let totals: Value = step.run().exits(0).stdout.parse().unwrap();
    assert_eq!(
        (&totals["sensor"], &totals["readings"]),
        (&"all".into(), &2.into()),
        "{totals}"
    );
    assert_eq!(letters(&step)[0]["fields"]["sensor"], "pump");
}

#[test]
fn the_windows_of_a_keyed_child_are_filtered() {
    let example = with_example(
        empty_folder().with_copy_of("guests/examples/visits"),
        "visits",
    );
    let all = example.run().exits(0).stdout;
    let all = Vec::from_iter(all.lines().map(|it| it.parse::<Value>().unwrap()));
    let busy = Vec::from_iter(all.iter().filter(|it| it["clicks"].as_i64() > Some(1)));
    assert!((1..all.len()).contains(&busy.len()));
    let keys = "[[downstream]]\nwhere = 'clicks > 1'\nselect = { who = 'user' }";
    example.edit("step.toml", "[[downstream]]", keys);
    let expected = String::from_iter(
        busy.iter()
            .map(|it| format!("{{\"who\":{}}}\n", it["user"])),
    );
    example.run().exits(0).prints(&expected);
    example.edit("step.toml", "clicks > 1", "clicks / (clicks - 1) > 1");
    example.run().exits(1).says("stays in the state");
}
