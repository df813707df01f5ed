//! Each SDK, from `weir new` or its own sources to a running step.

use std::path::Path;

use weir_tests::{Finished, Project, free_port, repository};

use crate::{
    blocks,
    component_cache::{built_child, run_with_cached_builds},
    empty_folder, typed,
};

/// Runs a page's `sh` blocks as one script, which must print each line of its `text` blocks.
fn follow_tutorial(sdk: &str, page: &str) {
    let done =
        run_with_cached_builds(&empty_folder(), sdk, "tutorial", &blocks(page, "sh")).exits(0);
    let done = done.never_says("warning").shows("2 passed, 0 failed");
    blocks(page, "text")
        .lines()
        .fold(done, |done, line| done.shows(line));
}

/// `built` is the folder that holds the child.
fn pass_shared_cases(child: &str, built: &Path) {
    let cases = repository().join("tests/sdks").join(child);
    let count = cases.join("tests").read_dir().unwrap().count();
    let component = built.join(format!("{child}.wasm"));
    let [cases, component] = [&cases, &component].map(|it| it.to_str().unwrap());
    let folder = empty_folder();
    let done = folder
        .weir(&["test", cases, "--component", component])
        .finish();
    done.exits(0).shows(&format!("{count} passed"));
}

fn build(folder: &str) -> Project {
    let child = empty_folder().with_copy_of(folder);
    child.command("build").exits(0);
    child
}

/// Runs the child `typed` in `built` on each named call and its JSON argument. Returns the results.
fn call(built: &Project, calls: &[(&str, &str)]) -> (Vec<String>, Finished) {
    let step = typed(&[], "[errors]\nthen = 'skip'");
    step.edit(
        "step.toml",
        "typed.wasm",
        built.path("typed.wasm").to_str().unwrap(),
    );
    let rows = calls.iter().map(|(name, extra)| {
        format!("{{\"order\":\"engine\",\"full name\":\"{name}\",\"extra\":{extra}}}\n")
    });
    step.write("in", String::from_iter(rows));
    let done = step.run();
    let extra = |row: &str| {
        let (_, rest) = row.split_once("\"extra\":").unwrap();
        rest.rsplit_once(",\"tags\"").unwrap().0.to_owned()
    };
    (step.read("rows").lines().map(extra).collect(), done)
}

fn keeps_the_digits_that_it_leaves_alone(built: &Project) {
    let members = r#""id":18446744073709551615,"price":1234567890.123456789,"a":0.1,"b":0.10000000000000001,"c":1.0,"d":1e999,"nest":[19.90,19.9,1E3]"#;
    let document = format!("{{{members}}}");
    let (results, _) = call(built, &[("spread", &document), ("renamed", &document)]);
    let renamed = r#"{"total":1234567890.123456789,"double":2469135780.2469134}"#;
    assert_eq!(results, [&format!("{{{members},\"seen\":1}}"), renamed]);
}

/// Every type, and names that no language takes as they are.
const FIELDS: &str = r#"
[source]
type = "amqp"
uri = "${UNSET}"
queue = "orders"
[fields]
message = "string"
headers = "pairs"
type = { pointer = "/a", type = "boolean" }
class = { pointer = "/a", type = "integer" }
"full name" = { pointer = "/a", type = "number" }
fullName = { pointer = "/a", type = "timestamp" }
2nd = { pointer = "/a", type = "decimal" }
'Å "quoted" \ {{type}}' = { pointer = "/a", type = "binary" }
"a/b" = { pointer = "/a", type = "json" }
[child]
component = "not-built-yet.wasm"
[[downstream]]
type = "discard"
"#;

fn start_from_a_step(language: &str) {
    let folder = empty_folder().with("orders.toml", FIELDS);
    let script = format!(
        "weir new orders --lang {language} --step orders.toml
         cd orders; weir build; weir test; weir run"
    );
    let done = folder.shell(&script).finish().exits(0);
    done.never_says("warning").shows("1 passed").shows(
        r#"{"message":"text","headers":{"name":"value"},"type":true,"class":42,"full name":1.5,"fullName":"2025-01-31T12:00:00Z","2nd":19.90,"Å \"quoted\" \\ {{type}}":"Ynl0ZXM=","a/b":{"list":[1,2]}}"#,
    );
}

/// Runs the commands of the guide to state, with this `--lang`.
fn start_from_the_window_template(sdk: &str, language: &str) {
    let script =
        blocks("guide/state.md", "sh").replace("--lang rust", &format!("--lang {language}"));
    let name = format!("window-{language}");
    let done = run_with_cached_builds(&empty_folder(), sdk, &name, &script).exits(0);
    done.never_says("warning").shows("1 passed").shows(
        r#"{"user":"ada","start":"2025-01-31T12:00:00Z","end":"2025-01-31T12:01:00Z","clicks":2}
{"user":"bob","start":"2025-01-31T12:00:00Z","end":"2025-01-31T12:01:00Z","clicks":1}
{"user":"ada","start":"2025-01-31T12:01:00Z","end":"2025-01-31T12:02:00Z","clicks":1}"#,
    );
}

#[test]
fn rust_tutorial() {
    follow_tutorial("rust", "guide/rust.md");
}

#[test]
fn python_tutorial() {
    follow_tutorial("python", "guide/python.md");
}

#[test]
fn javascript_tutorial() {
    follow_tutorial("js", "guide/javascript.md");
}

#[test]
fn rust_passes_the_shared_cases() {
    for child in ["typed", "whole", "keyed"] {
        pass_shared_cases(child, &repository().join("tests/children").join(child));
    }
}

#[test]
fn python_passes_the_shared_cases_and_gives_native_results() {
    let [typed, _] = ["typed", "whole"].map(|child| {
        let built = built_child("python", child);
        pass_shared_cases(child, &built.path(""));
        built
    });
    keeps_the_digits_that_it_leaves_alone(&typed);
    let calls = [
        "strftime", "dateutil", "zoneinfo", "email", "minidom", "unknown", "german",
    ];
    let (results, done) = call(&typed, &calls.map(|it| (it, "null")));
    let done = done.exits(0).says("has no directive `%q`");
    done.says("only the C locale").never_says("was denied");
    let times = [r#"" 4:05 pm|16|JUL|9""#, r#""2024-07-09T18:05:00+02:00""#];
    assert_eq!(
        results,
        [times[0], times[1], "[13,true]", r#""hi""#, r#""a""#]
    );

    let draw = || call(&typed, &[("random", "null")]).0;
    assert_ne!(draw(), draw());
    let (_, done) = call(&typed, &[("file", "null")]);
    done.exits(1)
        .says("`pyproject.toml` is not in the component");
}

#[test]
fn javascript_passes_the_shared_cases_and_gives_native_results() {
    let [typed, _] = ["typed", "whole"].map(|child| {
        let built = built_child("js", child);
        pass_shared_cases(child, &built.path(""));
        built
    });
    keeps_the_digits_that_it_leaves_alone(&typed);
    let items = r#"{"items":[{"a":0.10000000000000000001},{"a":0.10000000000000000002}]}"#;
    let calls = [
        "letters",
        "sigma",
        "sorted",
        "assembled",
        "natural",
        "number",
        "day",
        "turkish",
    ];
    let calls = [&calls.map(|it| (it, "null"))[..], &[("copied", items)]].concat();
    let (results, done) = call(&typed, &calls);
    done.exits(0)
        .says("only in a pattern that is written out whole")
        .says("`localeCompare` with options")
        .says("`toLocaleString` needs `Intl`")
        .says("`toLocaleDateString` needs `Intl`")
        .says("`toLocaleUpperCase` in this language")
        .says("differ only in digits that a `number` cannot hold");
    let expected = [
        r#"["Årlig omsetning",true]"#,
        r#""οδος σα""#,
        r#"["a","A","b","Z"]"#,
    ];
    assert_eq!(results, expected);
    let (_, done) = call(&typed, &[("timer", "null")]);
    done.exits(1).says("a child has no `setTimeout`");
}

#[test]
fn python_passes_the_keyed_cases() {
    pass_shared_cases("keyed", &built_child("python", "keyed").path(""));
}

#[test]
fn javascript_passes_the_keyed_cases() {
    pass_shared_cases("keyed", &built_child("js", "keyed").path(""));
}

#[test]
fn rust_window_template() {
    start_from_the_window_template("rust", "rust");
}

#[test]
fn python_window_template() {
    start_from_the_window_template("python", "python");
}

#[test]
fn javascript_window_template() {
    start_from_the_window_template("js", "js");
}

#[test]
#[ignore = "run by make test-full"]
fn full_typescript_window_template() {
    start_from_the_window_template("js", "ts");
}

#[test]
#[ignore = "run by make test-full"]
fn full_rust_starts_from_a_step() {
    start_from_a_step("rust");
}

#[test]
#[ignore = "run by make test-full"]
fn full_python_starts_from_a_step() {
    start_from_a_step("python");
}

#[test]
#[ignore = "run by make test-full"]
fn full_typescript_starts_from_a_step() {
    start_from_a_step("ts");
}

#[test]
#[ignore = "run by make test-full"]
fn full_the_lookup_example_uses_a_python_package_and_a_folder() {
    let example = build("guests/examples/lookup");
    example.command("test").exits(0).shows("2 passed");
    example.run().exits(0).prints(
        "{\"device\":\"chiller\",\"firmware\":\"4.2.1\",\"needs\":\"4.9.2\"}\n\
         {\"device\":\"pump\",\"firmware\":\"2.0.0-rc.1\",\"needs\":\"2.0.0\"}\n",
    );
}

#[test]
#[ignore = "run by make test-full"]
fn full_the_enrich_example_uses_an_npm_package_and_a_service() {
    let example = build("guests/examples/enrich");
    example.command("test").exits(0).shows("2 passed");
    let example = example.variable("PORT", free_port());
    let mut service = example.shell("exec node service.mjs");
    service.until("it listens", |it| it.stdout().contains("listening"));
    example.run().exits(0).says("emitted 4").shows(
        "{\"sensor\":\"boiler\",\"celsius\":93.5,\"site\":\"Tromsø\",\"outdated\":false}\n\
         {\"sensor\":\"chiller\",\"celsius\":4.0,\"site\":\"Bergen\",\"outdated\":true}\n",
    );
}
