//! Benchmarks Weir against the same work in native Rust, and against other products.

mod backlog;
mod bare;
mod brokers;
mod cdc;
mod chart;
mod exactly_once;
mod file;
mod http;
mod idle_files;
mod latency;
mod measure;
mod output;
mod peers;
mod postgres;
mod relay;
mod rounds;
mod scale;
mod setup;
mod start;
mod state;
mod tenants;

use std::env;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const CASES: &[(&str, fn())] = &[
    ("kafka", brokers::kafka),
    ("kafka-scripts", brokers::kafka_scripts),
    ("amqp", brokers::amqp),
    ("file", file::rust),
    ("expressions", file::expressions),
    ("file-scripts", file::scripts),
    ("baseline", file::baseline),
    ("postgres", postgres::throughput),
    ("postgres-cdc", cdc::backlog),
    ("http", http::sink),
    ("sizes", file::batch_sizes),
    ("latency", latency::under_light_load),
    ("kafka-latency", latency::through_kafka),
    ("backlog", scale::backlog),
    ("stall", scale::stalled_sink),
    ("large", scale::large_messages),
    ("kafka-backlog", scale::kafka_backlog),
    ("kafka-large", scale::kafka_large_messages),
    ("start", start::python),
    ("neighbours", tenants::neighbours),
    ("idle", tenants::idle),
    ("idle-files", idle_files::cpu),
    ("windows-1k", state::windows_1k),
    ("windows-1m", state::windows_1m),
    ("sessions-1k", state::sessions_1k),
    ("sessions-1m", state::sessions_1m),
    ("windows-python-1k", state::windows_python_1k),
    ("windows-python-1m", state::windows_python_1m),
    ("sessions-python-1k", state::sessions_python_1k),
    ("sessions-python-1m", state::sessions_python_1m),
    ("many-keys", state::many_keys),
    ("once-kafka", exactly_once::kafka),
    ("once-postgres", exactly_once::postgres),
    ("once-file", exactly_once::file),
    ("once-latency", latency::exactly_once),
    ("restart", state::restart::after_clean_stop),
];

fn main() {
    let arguments: Vec<String> = env::args().skip(1).filter(|it| it != "--bench").collect();
    let arguments: Vec<&str> = arguments.iter().map(String::as_str).collect();
    match arguments[..] {
        ["bare", "amqp", uri, from, to] => bare::amqp(uri, from, to),
        ["bare", "kafka", brokers, from, to, group] => bare::kafka(brokers, from, to, group),
        ["bare", "postgres", port, database, rows, mode] => {
            postgres::bare(port, database, rows, mode)
        }
        [] => CASES.iter().for_each(|(_, case)| case()),
        _ => {
            for name in arguments {
                let case = CASES.iter().find(|it| it.0 == name);
                case.unwrap_or_else(|| {
                    panic!(
                        "the cases are {:?}",
                        Vec::from_iter(CASES.iter().map(|it| it.0))
                    )
                })
                .1();
            }
        }
    }
}
