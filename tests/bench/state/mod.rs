//! Counts users' clicks in windows and sessions, from Kafka to Kafka, with durable state.

mod clicks;
mod programs;
pub mod restart;
mod run;
mod topics;
mod totals;

use self::{
    clicks::{
        Kind::{Sessions, Windows},
        Workload,
    },
    programs::{PYTHON_KEYED, RUST_KEYED, Store},
    run::Input,
};
use crate::{
    chart,
    measure::met_or_missed,
    rounds::run_rounds,
    setup::{WEIR, add_child},
};

const THOUSAND: usize = 1_000;
const MILLION: usize = 1_000_000;

const MANY_KEYS_MEBIBYTES: f64 = 512.0;

pub fn windows_1k() {
    beside_streams("windows-1k", Workload::new(Windows, THOUSAND, 6 * MILLION));
}

pub fn windows_1m() {
    beside_streams("windows-1m", Workload::new(Windows, MILLION, 4 * MILLION));
}

pub fn sessions_1k() {
    beside_streams(
        "sessions-1k",
        Workload::new(Sessions, THOUSAND, 2 * MILLION),
    );
}

pub fn sessions_1m() {
    beside_streams("sessions-1m", Workload::new(Sessions, MILLION, 2_500_000));
}

pub fn windows_python_1k() {
    beside_quix(
        "windows-python-1k",
        Workload::new(Windows, THOUSAND, MILLION),
    );
}

pub fn windows_python_1m() {
    beside_quix(
        "windows-python-1m",
        Workload::new(Windows, MILLION, 1_500_000),
    );
}

pub fn sessions_python_1k() {
    beside_quix(
        "sessions-python-1k",
        Workload::new(Sessions, THOUSAND, 400_000),
    );
}

pub fn sessions_python_1m() {
    beside_quix(
        "sessions-python-1m",
        Workload::new(Sessions, MILLION, 1_200_000),
    );
}

fn title(workload: Workload) -> String {
    format!("Counts in {}, {} keys", workload.kind.name(), workload.keys)
}

fn heading(workload: Workload) -> String {
    format!("{}, {} messages", title(workload), workload.count)
}

fn beside_streams(case: &str, workload: Workload) {
    let (project, input) = (programs::project(), Input::new(workload));
    programs::compile_streams(&project);
    let weir = || {
        input.measure_run(&project, |it| {
            programs::weir(&project, it, workload.kind, RUST_KEYED)
        })
    };
    let streams = |store| {
        input.measure_run(&project, |it| {
            programs::streams(&project, it, workload, store)
        })
    };
    // The broker is slow until its JVM has compiled it, which would count against the first candidate.
    weir();
    let results = run_rounds(
        &heading(workload),
        [
            ("Weir, Rust", &weir),
            ("Kafka Streams, in memory", &|| streams(Store::Memory)),
            ("Kafka Streams, RocksDB", &|| streams(Store::RocksDb)),
        ],
    );
    let [weir, stores @ ..] = &results;
    let faster = (stores.iter()).max_by(|a, b| a.rates()[1].total_cmp(&b.rates()[1]));
    weir.compare_with_target(3.0, faster.unwrap());
    chart::draw(case, &title(workload), &results);
}

fn beside_quix(case: &str, workload: Workload) {
    let (project, input) = (programs::project(), Input::new(workload));
    add_child(&project, WEIR, PYTHON_KEYED);
    let weir = |child| {
        input.measure_run(&project, |it| {
            programs::weir(&project, it, workload.kind, child)
        })
    };
    let quix = || input.measure_run(&project, |it| programs::quix(&project, it, workload));
    // Warms up the broker.
    weir(RUST_KEYED);
    let results = run_rounds(
        &heading(workload),
        [
            ("Weir, Python", &|| weir(PYTHON_KEYED)),
            ("Quix Streams", &quix),
        ],
    );
    let [weir, quix] = &results;
    weir.compare_with_target(5.0, quix);
    chart::draw(case, &title(workload), &results);
}

/// Both sizes have two clicks for each key in a window.
pub fn many_keys() {
    let project = programs::project();
    let sizes = [(MILLION, 4 * MILLION), (10 * MILLION, 20 * MILLION)];
    let workloads = sizes.map(|(keys, count)| Workload::new(Windows, keys, count));
    let [few, many] = workloads.map(Input::new);
    let weir = |input: &Input| {
        input.measure_run(&project, |it| {
            programs::weir(&project, it, Windows, RUST_KEYED)
        })
    };
    // Warms up the broker.
    weir(&few);
    let [few, many] = run_rounds(
        &format!(
            "Counts in windows, {} and {} keys",
            workloads[0].keys, workloads[1].keys
        ),
        [
            ("Weir, a million keys", &|| weir(&few)),
            ("Weir, ten million keys", &|| weir(&many)),
        ],
    );
    many.compare_with_target(0.334, &few);
    let [_, _, peak] = many.peak_mebibytes();
    println!(
        "  highest peak {peak:.0} MiB; target below {MANY_KEYS_MEBIBYTES}: {}",
        met_or_missed(peak < MANY_KEYS_MEBIBYTES)
    );
}
