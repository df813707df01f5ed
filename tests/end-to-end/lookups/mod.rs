//! `[[lookup]]`.

mod fields;
mod file;
mod kafka;
mod postgres;
mod tenants;

use std::fs;

use serde_json::{Value, json};
use weir_tests::{Project, Running, repository};

use crate::{declared_fields::declarer, project};

const CSV: &str = "{ type = 'file', path = 'customers.csv', format = 'csv' }";

/// A lookup of `tier` by `customer`. `more` adds keys.
fn tiers(source: &str, more: &str) -> String {
    format!(
        "[[lookup]]\non = {{ customer = 'id' }}\nfields = {{ tier = 'string' }}\nsource = {source}\n{more}\n"
    )
}

/// From JSON lines on standard input to standard output, through a child that copies `reads`.
/// `more` has further sections.
fn step(reads: &str, more: &str) -> Project {
    project(&format!(
        "[source]\ntype = 'file'\npath = '-'\nformat = 'jsonl'\n[batch]\nsize = 1\n\
         [child]\n{}\n[[downstream]]\ntype = 'file'\npath = '-'\nformat = 'jsonl'\n{more}",
        declarer(reads)
    ))
}

#[track_caller]
fn run(step: &Project, messages: &[Value]) -> Vec<Value> {
    let mut weir = step.start();
    weir.feed(&String::from_iter(
        messages.iter().map(|it| format!("{it}\n")),
    ));
    let output = weir.finish().exits(0).stdout;
    output.lines().map(|it| it.parse().unwrap()).collect()
}

/// A running step that is asked for the tiers of customers.
struct Tiers {
    project: Project,
    weir: Running,
}

impl Tiers {
    fn project(lookup: &str) -> Project {
        let more = format!("{lookup}[dead_letter]\ntype = 'file'\npath = 'dead'");
        step("customer:integer,tier:string", &more)
    }

    fn start(project: Project) -> Self {
        let weir = project.start();
        Self { project, weir }
    }

    /// The tier, "null", or the reason why the message failed.
    #[track_caller]
    fn of(&mut self, customer: i64) -> String {
        let outputs = |weir: &Running| [weir.stdout(), self.project.read("dead")];
        let before = outputs(&self.weir);
        self.weir
            .feed(&format!("{}\n", json!({ "customer": customer })));
        let mut answer = None;
        self.weir.until("it answers", |weir| {
            let mut added = outputs(weir).into_iter().zip(&before);
            answer = added.find_map(|(all, before)| {
                let line = all[before.len()..].strip_suffix('\n')?;
                line.parse::<Value>().ok()
            });
            answer.is_some()
        });
        let answer = answer.unwrap();
        let text = answer["tier"].as_str().or(answer["reason"].as_str());
        text.unwrap_or("null").to_owned()
    }

    #[track_caller]
    fn until(&mut self, customer: i64, text: &str) {
        let what = format!("customer {customer} has `{text}`");
        weir_tests::eventually(&what, || self.of(customer).contains(text));
    }
}

/// Asserts that a manifest in `guests/examples/sites` prints what the guide shows.
#[track_caller]
fn run_example(manifest: &str, variables: &[(&str, &str)]) {
    let mut project = project("");
    for file in [
        "alerts/alerts.wasm",
        "alerts/readings.csv",
        "sites/sensors.csv",
        manifest,
    ] {
        let content = fs::read(repository().join("guests/examples").join(file));
        project.write(file, content.unwrap());
    }
    for (name, value) in variables {
        project = project.variable(name, value);
    }
    let done = project.command(&format!("run {manifest}")).exits(0);
    done.prints(&crate::blocks("guide/lookups.md", "text"));
}
