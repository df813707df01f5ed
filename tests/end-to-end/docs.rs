//! The manual agrees with the product.

use std::{collections::BTreeSet, fs};

use serde_json::Value;
use weir_tests::repository;

use crate::project;

/// Other tests run each of these.
const EXAMPLES: [&str; 6] = [
    "guests/examples/alerts/alerts.toml",
    "guests/examples/alerts/src/lib.rs",
    "guests/examples/totals/src/lib.rs",
    "guests/examples/workload/kafka.toml",
    "guests/examples/workload/rabbitmq.toml",
    "guests/rust/sdk/src/lib.rs",
];

fn manual() -> String {
    let pages = repository().join("docs").read_dir().unwrap();
    let pages = pages
        .map(|it| it.unwrap().path())
        .chain([repository().join("README.md")]);
    pages
        .map(|page| fs::read_to_string(page).unwrap())
        .collect()
}

#[test]
fn every_example_is_from_a_file_that_is_run() {
    let files = EXAMPLES.map(|it| fs::read_to_string(repository().join(it)).unwrap());
    let files = files.concat().replace("//! ", "").replace("//!", "");
    let manual = manual();
    let blocks = manual.split("```").skip(1).step_by(2);
    let examples = blocks.filter_map(|it| it.strip_prefix("toml\n").or(it.strip_prefix("rust\n")));
    let examples: Vec<&str> = examples.collect();
    assert!(!examples.is_empty());
    for example in examples {
        assert!(files.contains(example), "{example}");
    }
}

#[test]
fn every_manifest_key_is_documented() {
    fn collect<'a>(schema: &'a Value, keys: &mut BTreeSet<&'a String>) {
        let own = schema
            .get("properties")
            .filter(|_| schema["type"] == "object");
        keys.extend(
            own.and_then(Value::as_object)
                .into_iter()
                .flat_map(|it| it.keys()),
        );
        match schema {
            Value::Object(members) => members.values().for_each(|it| collect(it, keys)),
            Value::Array(items) => items.iter().for_each(|it| collect(it, keys)),
            _ => {}
        }
    }
    let schema = project("")
        .weir(&["schema"])
        .finish()
        .stdout
        .parse()
        .unwrap();
    let (mut keys, manual) = (BTreeSet::new(), manual());
    collect(&schema, &mut keys);
    assert!(keys.len() > 50);
    let quoted = manual.split('`').skip(1).step_by(2);
    let words = quoted.flat_map(|it| it.split(|c: char| !c.is_alphanumeric() && c != '_'));
    let words: BTreeSet<&str> = words.collect();
    keys.retain(|key| !words.contains(key.as_str()));
    assert!(keys.is_empty(), "{keys:?}");
}
