//! From a file to JSON Lines on standard output, where no broker hides the cost of the sandbox.

use std::{env, path::Path};

use weir_tests::{Project, Running};

use crate::{
    measure::{Usage, until_exit},
    output::check_lines,
    rounds::run_rounds,
    setup::{
        JS_JSON, JS_TYPED, PYTHON_JSON, PYTHON_TYPED, RUST_JSON, RUST_TYPED, WEIR, add_child,
        csv_lines, message, messages, older_weir, prepare, write_lines,
    },
};

// Slower candidates get fewer messages.
const MESSAGES: usize = 4_000_000;
const TYPED_SCRIPT_MESSAGES: usize = 1_000_000;
const JSON_SCRIPT_MESSAGES: usize = 250_000;
const SAMPLE: usize = 10_000;

pub const ONE_WORKER: &str = "concurrency = 1";
pub const TWO_WORKERS: &str = "concurrency = 2";
const STANDARD_OUTPUT: &str = "type = 'file'\npath = '-'";

/// For a version of Weir that cannot take the fields from the child.
pub const FIELDS: &str = "[fields]
    id = { pointer = '/id', type = 'integer' }
    sensor = { pointer = '/sensor', type = 'string' }
    celsius = { pointer = '/celsius', type = 'number' }
    site = { pointer = '/site', type = 'string' }
    ts = { pointer = '/ts', type = 'integer' }";

/// A project with a file of messages for each of `counts`, named after that count.
pub fn with_files(counts: &[usize]) -> Project {
    add_files(Project::new(WEIR, ""), counts)
}

fn add_files(project: Project, counts: &[usize]) -> Project {
    for &count in counts {
        write_lines(&project, &count.to_string(), messages(count));
    }
    project
}

pub fn source(count: usize) -> String {
    format!("type = 'file'\npath = '{count}'\nformat = 'jsonl'")
}

/// The shell replaces itself with the program, so the process that is measured is the program's.
fn start_silenced(project: &Project, command: &[&str]) -> Running {
    let shell = ["-c", r#"exec "$@" >/dev/null"#, "sh"];
    project.program(Path::new("sh"), &[&shell, command].concat())
}

pub fn weir(project: &Project, count: usize, child: &str, batch: &str) -> Usage {
    time_weir(project, &source(count), count, child, batch)
}

fn time_weir(project: &Project, source: &str, count: usize, child: &str, batch: &str) -> Usage {
    prepare(project, source, child, STANDARD_OUTPUT, batch);
    time_step(project, count)
}

fn time_step(project: &Project, count: usize) -> Usage {
    let running = start_silenced(project, &["weir", "run", "step.toml"]);
    let usage = until_exit(&running.process, count);
    running.finish().exits(0).says(&format!("read {count},"));
    usage
}

fn native_program() -> String {
    env::var("WEIR_BENCH_NATIVE").expect("run this with `make`")
}

fn native(project: &Project, job: &str) -> Usage {
    let running = start_silenced(project, &[&native_program(), job, &MESSAGES.to_string()]);
    let usage = until_exit(&running.process, MESSAGES);
    running.finish().exits(0);
    usage
}

/// The output of an untimed run. The timed runs discard theirs.
pub fn output(project: &Project, count: usize, child: &str, batch: &str) -> String {
    prepare(project, &source(count), child, STANDARD_OUTPUT, batch);
    project.run().exits(0).stdout
}

fn check_samples(project: &Project, children: &[&str]) {
    let arguments = ["convert", &SAMPLE.to_string()];
    let natively = project.program(native_program().as_ref(), &arguments);
    check_lines(&natively.finish().exits(0).stdout, messages(SAMPLE));
    for child in children {
        check_lines(&output(project, SAMPLE, child, ""), messages(SAMPLE));
    }
}

/// Writes the messages as CSV too, checks a sample, and returns the source's keys.
fn add_csv(project: &Project) -> &'static str {
    let source = "type = 'file'\npath = 'csv'\nformat = 'csv'";
    write_lines(project, "csv", csv_lines(SAMPLE));
    prepare(project, source, RUST_TYPED, STANDARD_OUTPUT, "");
    check_lines(&project.run().exits(0).stdout, messages(SAMPLE));
    write_lines(project, "csv", csv_lines(MESSAGES));
    source
}

pub fn rust() {
    let project = with_files(&[MESSAGES, SAMPLE]);
    check_samples(&project, &[RUST_TYPED, RUST_JSON, "tuned"]);
    let copied = output(&project, SAMPLE, "copier", "");
    assert!(copied.lines().eq((0..SAMPLE).map(message)));
    let csv = add_csv(&project);
    let weir = |child, batch| weir(&project, MESSAGES, child, batch);
    let [
        native,
        reading,
        typed,
        typed_two,
        from_csv,
        json,
        json_two,
        tuned,
        copier,
    ] = run_rounds(
        &format!("File to standard output, {MESSAGES} messages, Rust, one worker"),
        [
            ("native loop", &|| native(&project, "convert")),
            ("native, only reading", &|| native(&project, "read")),
            ("Weir, typed", &|| weir(RUST_TYPED, ONE_WORKER)),
            ("Weir, typed, two workers", &|| {
                weir(RUST_TYPED, TWO_WORKERS)
            }),
            ("Weir, typed, from CSV", &|| {
                time_weir(&project, csv, MESSAGES, RUST_TYPED, ONE_WORKER)
            }),
            ("Weir, JSON in the child", &|| weir(RUST_JSON, ONE_WORKER)),
            ("Weir, JSON in the child, two workers", &|| {
                weir(RUST_JSON, TWO_WORKERS)
            }),
            ("Weir, JSON in the child, tuned", &|| {
                weir("tuned", ONE_WORKER)
            }),
            ("Weir, copying child", &|| weir("copier", ONE_WORKER)),
        ],
    );
    typed.compare_with_target(1.0, &native);
    typed.compare_by_cpu(&native, Some(0.8));
    typed_two.compare_with_target(1.5, &native);
    typed_two.compare_by_cpu(&native, None);
    from_csv.compare(&native, None);
    json.compare_with_target(0.7, &native);
    json.compare_by_cpu(&native, None);
    json.compare_with_target(0.8, &tuned);
    json_two.compare_with_target(1.7, &json);
    copier.compare_with_target(6.0, &native);
    reading.compare(&native, None);
}

/// The workload as `where` and `select`, beside the typed Rust child.
pub fn expressions() {
    let project = with_files(&[MESSAGES, SAMPLE]);
    let prepare = |count, fields: &str| {
        let manifest = format!(
            "[source]\n{}\n[batch]\n{ONE_WORKER}\n{fields}\n[[downstream]]\n{STANDARD_OUTPUT}
            where = 'celsius >= 10'
            select = {{ id = 'id', sensor = 'sensor', fahrenheit = 'celsius::number * 1.8 + 32', site = 'upper(site)', ts = 'ts' }}",
            source(count)
        );
        project.write("step.toml", manifest);
    };
    for fields in ["", FIELDS] {
        prepare(SAMPLE, fields);
        check_lines(&project.run().exits(0).stdout, messages(SAMPLE));
    }
    let time = |fields| {
        prepare(MESSAGES, fields);
        time_step(&project, MESSAGES)
    };
    let [child, members, typed] = run_rounds(
        &format!("File to standard output, {MESSAGES} messages, expressions, one worker"),
        [
            ("typed Rust child", &|| {
                weir(&project, MESSAGES, RUST_TYPED, ONE_WORKER)
            }),
            ("expressions on the body's members", &|| time("")),
            ("expressions on `[fields]`", &|| time(FIELDS)),
        ],
    );
    for found in [members, typed] {
        found.compare_with_target(1.0, &child);
        found.compare_by_cpu(&child, None);
    }
}

pub fn scripts() {
    let counts = [
        MESSAGES,
        TYPED_SCRIPT_MESSAGES,
        JSON_SCRIPT_MESSAGES,
        SAMPLE,
    ];
    let project = with_files(&counts);
    let children = [PYTHON_TYPED, PYTHON_JSON, JS_TYPED, JS_JSON];
    for child in children {
        add_child(&project, WEIR, child);
    }
    check_samples(&project, &children);
    let typed = |child| weir(&project, TYPED_SCRIPT_MESSAGES, child, ONE_WORKER);
    let json = |child| weir(&project, JSON_SCRIPT_MESSAGES, child, ONE_WORKER);
    let [native, python, python_json, js, js_json] = run_rounds(
        "File to standard output, Python and JavaScript, one worker",
        [
            ("native Rust loop", &|| native(&project, "convert")),
            ("Weir, typed Python", &|| typed(PYTHON_TYPED)),
            ("Weir, Python, JSON in the child", &|| json(PYTHON_JSON)),
            ("Weir, typed JavaScript", &|| typed(JS_TYPED)),
            ("Weir, JavaScript, JSON in the child", &|| json(JS_JSON)),
        ],
    );
    python.compare_with_target(0.08, &native);
    python.compare_by_cpu(&native, None);
    python.compare(&python_json, None);
    js.compare(&native, None);
    js.compare_by_cpu(&native, None);
    js.compare(&js_json, None);
}

/// Compares typed JavaScript with the same in an older `weir`, which builds it with its own SDK.
pub fn baseline() {
    let Some(older) = older_weir() else {
        return println!("\nNo baseline: set `WEIR_BENCH_BASELINE` to the path of an older `weir`");
    };
    let (count, settings) = (TYPED_SCRIPT_MESSAGES, format!("{ONE_WORKER}\n{FIELDS}"));
    let [before, now] = [&older, WEIR].map(|program| {
        let project = add_files(Project::new(program, ""), &[count, SAMPLE]);
        add_child(&project, program, JS_TYPED);
        let sample = output(&project, SAMPLE, JS_TYPED, &settings);
        check_lines(&sample, messages(SAMPLE));
        project
    });
    let [before, now] = run_rounds(
        &format!("File to standard output, {count} messages, typed JavaScript, one worker"),
        [
            ("baseline", &|| weir(&before, count, JS_TYPED, &settings)),
            ("Weir", &|| weir(&now, count, JS_TYPED, &settings)),
        ],
    );
    now.compare_with_target(2.5, &before);
}

pub fn batch_sizes() {
    let few = MESSAGES / 100;
    let project = with_files(&[few, MESSAGES]);
    let sized = |count, size: usize| {
        let batch = format!("{ONE_WORKER}\nsize = {size}");
        weir(&project, count, RUST_TYPED, &batch)
    };
    run_rounds(
        "File to standard output, typed Rust, one worker, by batch size",
        [
            ("1", &|| sized(few, 1)),
            ("100", &|| sized(MESSAGES, 100)),
            ("1000", &|| sized(MESSAGES, 1000)),
            ("10000", &|| sized(MESSAGES, 10_000)),
        ],
    );
}
