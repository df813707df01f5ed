//! Starts the programs that count clicks.

use std::{env, fs, path::Path};

use weir_tests::{Project, Running, repository};

use super::{
    clicks::{CLOSING_USERS, Kind, Workload},
    topics::Topics,
};
use crate::{
    peers::{class_path, installed, source},
    setup::WEIR,
};

pub const RUST_KEYED: &str = "visits";
pub const PYTHON_KEYED: &str = "python-keyed";
pub const STATELESS: &str = "copier";

/// The folder in which every program keeps its local state.
const STATE: &str = "state";

#[derive(Clone, Copy)]
pub enum Store {
    Memory,
    RocksDb,
}

pub fn project() -> Project {
    let project = Project::empty(WEIR);
    for (folder, child) in [
        ("guests/examples", RUST_KEYED),
        ("tests/children", STATELESS),
    ] {
        let component = fs::read(repository().join(format!("{folder}/{child}/{child}.wasm")));
        project.write(
            &format!("{child}.wasm"),
            component.expect("run `make children` first"),
        );
    }
    project
}

pub fn delete_state(project: &Project) {
    // A store in memory leaves no folder.
    if project.path(STATE).exists() {
        fs::remove_dir_all(project.path(STATE)).unwrap();
    }
}

/// Writes `step.toml` and checks it, so that no timed run compiles the child. `more` follows the
/// child's `component`. The last, partial batch is timed, so it waits only as long as the producer of
/// Kafka Streams lingers.
pub fn prepare_step(project: &Project, topics: &Topics, child: &str, more: &str) {
    let [brokers, from, to, group] = topics.route();
    let kafka = format!("type = 'kafka'\nbrokers = '{brokers}'");
    let manifest = format!(
        "[source]\n{kafka}\ntopics = ['{from}']\ngroup = '{group}'
[[downstream]]\n{kafka}\ntopic = '{to}'
[batch]\nduration = '100ms'
[child]\ncomponent = '{child}.wasm'\n{more}"
    );
    project.write("step.toml", manifest);
    let checked = project.command("check step.toml").exits(0);
    if child != STATELESS {
        checked.shows("moves between hosts with its partitions");
    }
}

/// State follows the partitions because its key is Kafka's. As in the peers, only rows move time.
pub fn state_keys(kind: Kind) -> String {
    let length = match kind {
        Kind::Windows => "size",
        Kind::Sessions => "gap",
    };
    format!(
        "[child.state]
key = 'key'
time = 'at'
window = {{ {length} = '1m' }}
idle = '0s'
[fields]
user = {{ from = 'message', pointer = '/user' }}
at = {{ from = 'message', pointer = '/at', type = 'timestamp', format = 'unix_ms' }}"
    )
}

pub fn start_step(project: &Project) -> Running {
    project.weir(&["run", "step.toml", "--state", STATE])
}

pub fn weir(project: &Project, topics: &Topics, kind: Kind, child: &str) -> Running {
    prepare_step(project, topics, child, &state_keys(kind));
    start_step(project)
}

pub fn compile_streams(project: &Project) {
    let [shared, own] = ["streams/Streams.java", "streams/Visits.java"].map(source);
    let arguments = ["-cp", &class_path(), "-d", ".", &shared, &own];
    let compiling = project.program(Path::new("javac"), &arguments);
    compiling.finish().exits(0);
}

pub fn streams(project: &Project, topics: &Topics, workload: Workload, store: Store) -> Running {
    let heap = if workload.keys > 100_000 { "4g" } else { "1g" };
    let [least, most] = ["-Xms", "-Xmx"].map(|it| format!("{it}{heap}"));
    let emit = env::var("WEIR_BENCH_STREAMS_EMIT");
    let emit = emit
        .as_deref()
        .unwrap_or(default_emit(workload.kind, store));
    let store = match store {
        Store::Memory => "memory",
        Store::RocksDb => "rocksdb",
    };
    let java = ["-XX:+UseParallelGC", &least, &most, "-cp", &class_path()];
    let program = ["Visits", store, emit, workload.kind.name()];
    let arguments = [&java[..], &program, &topics.route()].concat();
    project.program(Path::new("java"), &arguments)
}

/// How Kafka Streams gives only final results, unless `WEIR_BENCH_STREAMS_EMIT` says otherwise.
/// `suppress` keeps a second copy of the state, with its own changelog. `close` emits from the store
/// as a window closes, but turns off the cache of sessions, which RocksDB needs most.
fn default_emit(kind: Kind, store: Store) -> &'static str {
    match (kind, store) {
        (Kind::Sessions, Store::RocksDb) => "suppress",
        _ => "close",
    }
}

pub fn quix(project: &Project, topics: &Topics, workload: Workload) -> Running {
    // Closing sessions by partition scans all keys each time, and closing them by key needs a later
    // click of every user.
    let is_by_key = workload.kind == Kind::Sessions && workload.keys == CLOSING_USERS;
    let closing = if is_by_key { "key" } else { "partition" };
    let program = [&source("quix_visits.py"), closing, workload.kind.name()];
    let arguments = [&program[..], &topics.route()].concat();
    project.program(&installed().join("bin/python"), &arguments)
}
