//! `keep = ["weir_record_id"]`.

use std::collections::BTreeSet;

use serde_json::{Value, json};
use weir_tests::{
    Project, fresh_name,
    servers::rabbitmq::Rabbit,
    systems::{IN, Queues, System, Topics},
};

use crate::{lines, project};

const KEEPING: &str =
    "[[downstream]]\ntype = 'file'\npath = '-'\nformat = 'jsonl'\nkeep = ['weir_record_id']\n";

fn ids(output: &str) -> Vec<String> {
    let records = output.lines().map(|it| it.parse::<Value>().unwrap());
    records
        .map(|it| it["weir_record_id"].as_str().unwrap().to_owned())
        .collect()
}

/// Runs the step with two batch sizes, and returns the ids, which must be the same and all differ.
fn stable_ids(step: &Project) -> BTreeSet<String> {
    let manifest = step.read("step.toml");
    let [small, large] = [1, 100].map(|size| {
        step.write(
            "step.toml",
            format!("{manifest}\n[batch]\nsize = {size}").replace("GROUP", &fresh_name()),
        );
        ids(&step.run().exits(0).stdout)
    });
    let distinct = BTreeSet::from_iter(small.clone());
    assert_eq!(
        (distinct.len(), &distinct),
        (small.len(), &BTreeSet::from_iter(large))
    );
    distinct
}

#[test]
fn each_record_of_equal_messages_has_an_id_of_its_own() {
    let step = crate::typed(&[json!({ "order": "fan" }), json!({ "order": "fan" })], "");
    step.edit(
        "step.toml",
        "keep = ['line_number']",
        "keep = ['weir_record_id', 'line_number']",
    );
    assert_eq!(stable_ids(&step).len(), 6);
}

#[test]
fn the_ids_never_change_between_releases() {
    let step = project(&format!(
        "{KEEPING}[source]\ntype = 'file'\npath = 'in'\n[child]\ncomponent = 'probe.wasm'"
    ));
    assert_eq!(
        ids(&step.with("in", "a\n").run().exits(0).stdout),
        ["e5bacb71959080a0237c5db66e494112"]
    );
}

#[test]
fn a_windows_total_has_an_id_of_its_key_and_its_window() {
    let click = |(user, minute)| {
        json!({ "user": user, "at": format!("2025-01-31T12:0{minute}:00Z") }).to_string()
    };
    let step = project(&format!(
        "{KEEPING}[source]\ntype = 'file'\npath = 'in'\n[child]\ncomponent = 'visits.wasm'\n\
         [child.state]\nkey = 'user'\ntime = 'at'\nwindow = {{ size = '1m' }}"
    ));
    step.write(
        "in",
        lines(&[("a", 0), ("b", 0), ("a", 1), ("b", 5)].map(click)),
    );
    assert_eq!(stable_ids(&step).len(), 4);
}

#[test]
fn a_kafka_record_has_an_id_of_its_offset() {
    let topics = Topics::new(2);
    topics.put(IN, &vec![b"same".to_vec(); 4]);
    let source = topics
        .source()
        .replace(&format!("group = '{}'", topics.prefix), "group = 'GROUP'");
    let step = project(&format!(
        "{KEEPING}[source]\n{source}\n[child]\ncomponent = 'probe.wasm'\n[stop]\nmessages = 4"
    ));
    assert_eq!(stable_ids(&step).len(), 4);
}

#[test]
fn a_queues_message_needs_a_message_id_or_a_dedupe_key() {
    let queues = Queues::new(Rabbit::shared());
    queues.put(IN, &[b"a".to_vec()]);
    let manifest = format!(
        "{KEEPING}[source]\n{}\n[child]\ncomponent = 'probe.wasm'\n[stop]\nmessages = 1\n",
        queues.source()
    );
    project(&manifest)
        .run()
        .exits(1)
        .says("it has no `message_id`");
    let step = project(&format!(
        "{manifest}[dedupe]\nkey = 'message'\nwithin = '1h'"
    ));
    assert_eq!(
        ids(&step.command("run step.toml --state state").exits(0).stdout).len(),
        1
    );
}

#[test]
fn the_example_sends_the_id_as_the_message_id() {
    let (rabbit, queue) = (Rabbit::shared(), fresh_name());
    let example = project("").with_copy_of("guests/examples/workload");
    let example = example
        .variable("AMQP_URI", rabbit.uri())
        .variable("QUEUE", &queue);
    example.write(
        "readings.jsonl",
        "{\"id\":1,\"sensor\":\"s\",\"celsius\":20,\"site\":\"a\",\"ts\":5}\n",
    );
    rabbit.client().declare(&queue, Default::default());
    drop([(); 2].map(|()| example.command("run record-ids.toml").exits(0)));
    let sent = rabbit.client().drain(&queue);
    let ids = Vec::from_iter(
        sent.iter()
            .map(|it| it.properties.message_id().clone().unwrap()),
    );
    assert!(
        ids.len() == 2 && ids[0] == ids[1] && ids[0].as_str().len() == 32,
        "{ids:?}"
    );
}
