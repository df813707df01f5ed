//! The Rust SDK and its examples, in the real sandbox.

use serde_json::{Value, json};
use weir_tests::{Project, repository};

use crate::{file_step, project, rows, typed};

fn orders(orders: &[&str]) -> Vec<Value> {
    let row = |(count, order)| json!({ "order": order, "count": count });
    orders.iter().enumerate().map(row).collect()
}

fn counts(step: &Project) -> Vec<i64> {
    rows(step)
        .iter()
        .map(|row| row["count"].as_i64().unwrap())
        .collect()
}

#[test]
fn every_type_and_null_comes_back_as_it_went_in() {
    let full = json!({
        "order": "", "flag": true, "count": i64::MIN, "ratio": 0.1,
        "at": "1969-12-31T23:59:59.999999Z", "price": -12.5, "full name": "Åse 🌊", "bytes": "",
        "extra": { "a": [1, null] }, "tags": { "a": "b", "empty": "", "none": null },
    });
    let mut nulls = full.clone();
    let values = nulls.as_object_mut().unwrap().values_mut();
    values.skip(1).for_each(|value| *value = Value::Null);
    // Covers bitmaps longer than a byte, and a refusal, which makes the SDK copy every column.
    let all: Vec<Value> = (0..20)
        .map(|at| if at % 9 == 8 { &nulls } else { &full }.clone())
        .collect();
    let step = typed(&all, "");
    step.run().exits(0);
    assert_eq!(rows(&step), all);
    let step = typed(
        &[orders(&["refuse"]), all.clone()].concat(),
        "[errors]\nthen = 'skip'",
    );
    step.run().exits(0);
    assert_eq!(rows(&step), all);
}

#[test]
fn two_numbers_with_one_double_refuse_their_row() {
    let row = r#"{"order":"copy","extra":[0.10000000000000000001,0.10000000000000000002]}"#;
    let done = typed(&[], "").with("in", format!("{row}\n")).run().exits(1);
    done.says("differ only in digits that an `f64` cannot hold");
}

#[test]
fn rows_are_filtered_mapped_and_fanned_out_to_named_outputs() {
    let step = typed(&orders(&["drop", "copy", "fan"]), "");
    let fanned = (0..3).map(|value| format!("{{\"value\":{value},\"line_number\":3}}\n"));
    let done = step.run().exits(0).prints(&fanned.collect::<String>());
    done.says("read 3, emitted 4, filtered 1, failed 0");
    assert_eq!(counts(&step), [1]);
}

#[test]
fn an_error_fails_its_row_alone_and_quotes_no_payload() {
    let mut input = orders(&["copy", "refuse", "retry", "overflow", "parse", "", "copy"]);
    input[4]["full name"] = json!("\"secret\"");
    input[5]["order"] = Value::Null;
    let step = typed(&input, "[errors]\nthen = 'skip'\nbackoff = '1ms'");
    step.run()
        .exits(0)
        .prints("")
        .says("line 2: child `typed` refused it: it was told to")
        .says("line 3: child `typed` refused it: not yet (after 3 attempts)")
        .says("line 4: child `typed` refused it: field `value`: it does not fit in `i64`")
        .says("line 5: child `typed` refused it: expected u64")
        .says("line 6: child `typed` refused it: field `order`: it is missing or null")
        .never_says("secret");
    assert_eq!(counts(&step), [0, 6]);
}

#[test]
fn a_child_stops_after_its_batch_and_aborts_without_it() {
    let pairs = "[batch]\nsize = 2";
    let step = typed(&orders(&["copy", "copy", "stop", "copy", "copy"]), pairs);
    step.run().exits(0).says("child `typed` stopped it: enough");
    assert_eq!(counts(&step), [0, 1, 2, 3]);
    let step = typed(&orders(&["copy", "copy", "copy", "abort", "copy"]), pairs);
    step.run()
        .exits(1)
        .says("child `typed` aborted: it was told to");
    assert_eq!(counts(&step), [0, 1]);
}

#[test]
fn a_setup_that_does_not_fit_the_child_says_what_to_change() {
    let run = |parameters: &str, fields: &str| {
        let child = format!("component = 'alerts.wasm'\nparameters = {{ {parameters} }}\n{fields}");
        let step = file_step("format = 'csv'", &child).with("in", "sensor,celsius\na,1\n");
        step.run().exits(2)
    };
    run("", "").says("missing field `max_celsius`");
    run("max_celsius = 'secret'", "").says("parameter `max_celsius` does not fit: expected f64");
    run("max_celsius = 1", "[fields]\nsensor = {}\ncelsius = {}")
        .says("has the type string")
        .says("`celsius = \"number\"`");
    run("max_celsius = 1", "[fields]\ncelsius = 'number'").says("it needs the field `sensor`");
}

#[test]
fn a_whole_batch_child_aggregates_each_batch_without_its_bad_rows() {
    let child = "component = 'totals.wasm'\n[fields]\nsensor = 'string'\ncelsius = 'number'\n\
                 [batch]\nsize = 4\n[errors]\nthen = 'skip'";
    let input = "sensor,celsius\na,\na,-300\na,1\na,3\nb,5\n";
    file_step("format = 'csv'", child)
        .with("in", input)
        .run()
        .exits(0)
        .says("line 2: child `totals` refused it: field `celsius`: it is missing")
        .says("line 3: child `totals` refused it: it is below absolute zero")
        .prints(
            "{\"sensor\":\"a\",\"readings\":2,\"mean\":2.0,\"highest\":3.0}\n\
             {\"sensor\":\"b\",\"readings\":1,\"mean\":5.0,\"highest\":5.0}\n",
        );
}

#[test]
fn the_demo_prints_what_the_readme_shows_and_aborts_above_its_range() {
    let example = repository().join("guests/examples/alerts");
    let manifest = example.join("alerts.toml");
    let done = project("")
        .weir(&["run", manifest.to_str().unwrap()])
        .finish()
        .exits(0);
    let readme = std::fs::read_to_string(repository().join("README.md")).unwrap();
    assert_eq!(done.stdout.lines().count(), 5);
    done.stdout
        .lines()
        .for_each(|line| assert!(readme.contains(line), "{line}"));

    let manifest = std::fs::read_to_string(manifest)
        .unwrap()
        .replace("../totals/", "");
    let step = project(&manifest).with("readings.csv", "sensor,celsius\nboiler,151\n");
    step.run()
        .exits(1)
        .says("aborted: a reading is above 150 °C")
        .prints("");
}
