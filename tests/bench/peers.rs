//! Starts the other products, whose programs are in `tests/bench/peers`.

use std::{
    env,
    path::{Path, PathBuf},
};

use weir_tests::{Project, Running, repository};

use crate::{
    relay::Route,
    setup::{PYTHON_JSON, WEIR},
};

/// The collector with the best throughput, and a heap that never has to grow.
const JAVA_OPTIONS: [&str; 3] = ["-XX:+UseParallelGC", "-Xms1g", "-Xmx1g"];

/// The Python products import the Python child's own code.
pub fn project() -> Project {
    let child = repository().join("tests/bench/children").join(PYTHON_JSON);
    Project::new(WEIR, "")
        .variable("PYTHONPATH", child.display())
        .variable("MQ_BRIDGE_PY_GC_MODE", "off")
}

pub fn installed() -> PathBuf {
    let folder = env::var_os("WEIR_BENCH_PEERS").map(PathBuf::from);
    folder.expect("run this with `make`, which installs the peers")
}

pub fn source(name: &str) -> String {
    format!("{}/tests/bench/peers/{name}", repository().display())
}

pub fn python(project: &Project, script: &str, route: &Route<'_>) -> Running {
    route.launch(project, &installed().join("bin/python"), &[&source(script)])
}

pub fn class_path() -> String {
    format!(".:{}/streams/*", installed().display())
}

pub fn compile_streams(project: &Project) {
    let arguments = [
        "-cp",
        &class_path(),
        "-d",
        ".",
        &source("streams/Streams.java"),
    ];
    let compiling = project.program(Path::new("javac"), &arguments);
    compiling.finish().exits(0);
}

/// `guarantee` is the value of `processing.guarantee`.
pub fn streams(project: &Project, route: &Route<'_>, guarantee: &str) -> Running {
    let program = [
        "-cp",
        &class_path(),
        &format!("-Dguarantee={guarantee}"),
        "Streams",
    ];
    route.launch(
        project,
        Path::new("java"),
        &[&JAVA_OPTIONS[..], &program].concat(),
    )
}
