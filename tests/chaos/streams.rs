//! Has the benchmark's Kafka Streams program count the clicks of the run with state.

use std::{env, path::Path};

use weir_tests::{
    Project,
    counting::{Clicks, Tally},
    repository,
    systems::{DEAD, IN, System},
};

/// Its totals go to the topic for dead letters, which that run leaves empty.
pub fn count(clicks: &Clicks) -> Tally {
    let (project, topics) = (Project::empty(crate::WEIR), clicks.topics);
    let peers = env::var("WEIR_BENCH_PEERS").expect("run this with `make`, which installs it");
    let class_path = format!(".:{peers}/streams/*");
    let [shared, own] = ["Streams", "Visits"].map(|it| {
        format!(
            "{}/tests/bench/peers/streams/{it}.java",
            repository().display()
        )
    });
    let compiling = project.program(
        Path::new("javac"),
        &["-cp", &class_path, "-d", ".", &shared, &own],
    );
    compiling.finish().exits(0);

    let [from, to, group] = [IN, DEAD, "streams"].map(|it| topics.name(it));
    let java = ["-DrecordTime=true", "-cp", &class_path];
    let program = ["Visits", "rocksdb", "close", "windows"];
    let route = [&*topics.kafka.brokers, &from, &to, &group];
    let mut streams = project.program(Path::new("java"), &[&java[..], &program, &route].concat());
    let windows = clicks.tally().windows;
    streams.until("it has counted", |_| topics.count(DEAD) >= windows);
    clicks.tally_of(DEAD)
}
