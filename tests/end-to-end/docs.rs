//! The manual agrees with the product.

use std::{env, fs, path::PathBuf};

use walkdir::WalkDir;
use weir_tests::{
    reference::{self, Schema},
    repository,
};

use crate::empty_folder;

/// Other tests run each of these.
const EXAMPLES: [&str; 34] = [
    "guests/examples/alerts/alerts.toml",
    "guests/examples/enrich/src/index.ts",
    "guests/examples/enrich/step.toml",
    "guests/examples/expressions/step.toml",
    "guests/examples/expressions/tests/hot.json",
    "guests/examples/host/host.toml",
    "guests/examples/lookup/child.py",
    "guests/examples/lookup/pyproject.toml",
    "guests/examples/lookup/step.toml",
    "guests/examples/silence/src/lib.rs",
    "guests/examples/silence/step.toml",
    "guests/examples/silence/tests/silent.json",
    "guests/examples/sites/kafka.toml",
    "guests/examples/sites/postgres.toml",
    "guests/examples/sites/step.toml",
    "guests/examples/totals/src/lib.rs",
    "guests/examples/visits/dedupe.toml",
    "guests/examples/visits/kafka.toml",
    "guests/examples/visits/sessions.toml",
    "guests/examples/visits/src/lib.rs",
    "guests/examples/visits/step.toml",
    "guests/examples/workload/exactly-once.toml",
    "guests/examples/workload/kafka.toml",
    "guests/examples/workload/record-ids.toml",
    "guests/examples/workload/to-postgres.toml",
    "guests/examples/workload/rabbitmq.toml",
    "guests/rust/sdk/src/lib.rs",
    "guests/templates/alerts/tests/alerts.json",
    "guests/templates/window/js/src/index.js",
    "guests/templates/window/python/child.py",
    "guests/templates/window/tests/visits.json",
    "tests/sdks/python/typed/child.py",
    "tests/sdks/python/whole/child.py",
    "tests/sdks/typed/step.toml",
];

/// Each connector's tests run its own.
const CONNECTOR_EXAMPLES: &str = "guests/examples/connectors";

const REFERENCE: &str = "docs/reference/manifest.md";

fn pages() -> Vec<PathBuf> {
    let pages = WalkDir::new(repository().join("docs")).into_iter();
    let pages = pages.map(|it| it.unwrap().into_path());
    let pages = pages.filter(|it| it.extension().is_some_and(|it| it == "md"));
    pages.chain([repository().join("README.md")]).collect()
}

/// The pages that are not generated.
fn manual() -> String {
    let written = pages()
        .into_iter()
        .filter(|page| !page.ends_with(REFERENCE));
    written
        .map(|page| fs::read_to_string(page).unwrap())
        .collect()
}

/// Of a step, and of a host.
fn schemas() -> [Schema; 2] {
    ["schema", "schema --host"].map(|it| Schema(empty_folder().command(it).stdout.parse().unwrap()))
}

#[test]
fn every_example_is_from_a_file_that_is_run() {
    let connectors = repository().join(CONNECTOR_EXAMPLES).read_dir().unwrap();
    let connectors = connectors.map(|it| it.unwrap().path());
    let paths = connectors.chain(EXAMPLES.map(|it| repository().join(it)));
    let files: Vec<_> = paths.filter_map(|it| fs::read_to_string(it).ok()).collect();
    let files = files.concat().replace("//! ", "").replace("//!", "");
    let manual = manual();
    let blocks = manual.split("```").skip(1).step_by(2);
    let examples: Vec<&str> = (blocks.filter_map(|it| it.split_once('\n')))
        .filter(|(language, _)| ["js", "json", "python", "rust", "toml", "ts"].contains(language))
        .map(|(_, example)| example)
        .collect();
    assert!(!examples.is_empty());
    for example in examples {
        assert!(files.contains(example), "{example}");
    }
}

#[test]
fn every_link_leads_to_a_file_and_a_heading() {
    for page in pages() {
        let text = fs::read_to_string(&page).unwrap();
        let links = text
            .split("](")
            .skip(1)
            .filter_map(|it| it.split(')').next());
        for link in links.filter(|it| !it.starts_with("http")) {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() {
                page.clone()
            } else {
                page.with_file_name(file)
            };
            let has_anchor = || {
                let text = fs::read_to_string(&target).unwrap().to_lowercase();
                let mut headings = text
                    .lines()
                    .filter_map(|it| it.strip_prefix('#')?.split_once(' '));
                let is_dropped = |c: char| !c.is_alphanumeric() && !" -_".contains(c);
                headings.any(|(_, it)| it.replace(is_dropped, "").replace(' ', "-") == anchor)
            };
            assert!(
                target.exists() && (anchor.is_empty() || has_anchor()),
                "{page:?}: {link}"
            );
        }
    }
}

#[test]
fn the_reference_is_not_stale() {
    let (path, page) = (repository().join(REFERENCE), reference::page(&schemas()));
    if env::var_os("WEIR_WRITE_REFERENCE").is_some() {
        fs::write(&path, &page).unwrap();
    }
    assert!(
        fs::read_to_string(path).unwrap() == page,
        "run `make reference`"
    );
}

#[test]
fn the_tables_of_other_products_options_name_only_keys_that_exist() {
    let ([schema, _], page) = (schemas(), repository().join("docs/guide/migrating.md"));
    let page = fs::read_to_string(page).unwrap();
    let quoted = page.split('`').skip(1).step_by(2);
    let is_key = |text: &&str| {
        let section = text.split_once('.').map(|(section, _)| section);
        !text.contains(' ') && section.is_some_and(|it| schema.has(it))
    };
    let (known, unknown): (Vec<_>, _) = quoted.filter(is_key).partition(|key| schema.has(key));
    assert!(known.len() > 100 && unknown.is_empty(), "{unknown:?}");
    assert!(!schema.has("source.typo"));
}
