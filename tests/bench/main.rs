//! Weir beside the same work in native Rust. Each contestant is a process of its own, and they
//! take turns, so that the machine's moods fall on all alike.

mod bare;
mod measure;
mod start;
mod tenants;

use std::{env, fs::File, io::Write, process::Command};

use measure::{Runs, Usage, compare, measure};
use weir_tests::{Project, Rabbit};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const WEIR: &str = env!("CARGO_BIN_EXE_weir");
const ROUNDS: usize = 5;
const FILE_MESSAGES: usize = 2_000_000;
const QUEUE_MESSAGES: usize = 200_000;

fn main() {
    let arguments: Vec<String> = env::args().skip(1).filter(|it| it != "--bench").collect();
    let arguments: Vec<&str> = arguments.iter().map(String::as_str).collect();
    match arguments[..] {
        ["bare-file", path] => bare::file(path),
        ["bare-amqp", uri, count] => bare::amqp(uri, count.parse().unwrap()),
        ["file"] => file(),
        ["amqp"] => amqp(),
        ["start"] => start::python(),
        ["neighbours"] => tenants::neighbours(),
        ["idle"] => tenants::idle(),
        _ => [
            file,
            amqp,
            start::python,
            tenants::neighbours,
            tenants::idle,
        ]
        .iter()
        .for_each(|case| case()),
    }
}

fn message(id: usize) -> String {
    let (sensor, hundredths, site) = (id % 977, 37 * id % 5000, id % 7);
    format!(
        r#"{{"id":{id},"sensor":"sensor-{sensor:04}","celsius":{}.{:02},"site":"plant-{site}","ts":{},"firmware":"4.2.1","note":"routine reading, no operator action needed","tags":["a","b","c"]}}"#,
        hundredths / 100,
        hundredths % 100,
        1_700_000_000_000 + id,
    )
}

fn bare(arguments: &[&str]) -> Usage {
    let mut command = Command::new(env::current_exe().unwrap());
    let mut process = command.args(arguments).spawn().unwrap();
    let usage = measure(&process);
    assert!(process.wait().unwrap().success());
    usage
}

fn weir(step: &Project, count: usize) -> Usage {
    let running = step.start();
    let usage = measure(&running.process);
    let summary = format!("read {count}, emitted {}", count / 5 * 4);
    running.finish().exits(0).says(&summary);
    usage
}

fn step(source: &str, sink: &str) -> Project {
    let manifest =
        format!("[source]\n{source}\n[child]\ncomponent = 'workload.wasm'\n[[downstream]]\n{sink}");
    Project::new(WEIR, &manifest)
}

/// Compiles the child, so that no timed run does.
fn warm(step: Project) -> Project {
    step.weir(&["check", "step.toml"]).finish().exits(0);
    step
}

fn file() {
    let with = |count: usize| {
        let step = step(
            "type = 'file'\npath = 'in'",
            "type = 'discard'\n[batch]\nconcurrency = 1",
        );
        let mut file = std::io::BufWriter::new(File::create(step.path("in")).unwrap());
        (0..count).for_each(|id| writeln!(file, "{}", message(id)).unwrap());
        file.into_inner().unwrap().sync_all().unwrap();
        warm(step)
    };
    let (large, small) = (with(FILE_MESSAGES), with(FILE_MESSAGES / 10));
    let [mut native, mut ours, mut tenth] = <[Runs; 3]>::default();
    for _ in 0..ROUNDS {
        native.push(bare(&["bare-file", large.path("in").to_str().unwrap()]));
        ours.push(weir(&large, FILE_MESSAGES));
        tenth.push(weir(&small, FILE_MESSAGES / 10));
    }
    let title = "File to discard, one worker";
    compare(
        title,
        FILE_MESSAGES,
        ("native loop", &native),
        &ours,
        &tenth,
        0.6,
    );
}

fn amqp() {
    let rabbit = Rabbit::new();
    let (client, uri) = (rabbit.client(), rabbit.uri());
    let relay = |count: usize| {
        let broker = format!("type = 'amqp'\nuri = '{uri}'");
        let sink = format!("{broker}\nqueue = 'out'\n[stop]\nmessages = {count}");
        warm(step(&format!("{broker}\nqueue = 'in'"), &sink))
    };
    let messages: Vec<String> = (0..QUEUE_MESSAGES).map(message).collect();
    let turn = |count: usize, contestant: &dyn Fn() -> Usage| {
        for queue in ["in", "out"] {
            client.delete(queue);
            client.declare(queue, Default::default());
        }
        client.fill("in", &messages[..count]);
        let usage = contestant();
        let converted = messages[..count]
            .iter()
            .filter_map(|it| bare::convert(it.as_bytes()));
        let delivered = client.drain("out").into_iter().map(|it| it.data);
        assert!(delivered.eq(converted), "the output is wrong");
        assert_eq!(client.ready("in"), 0);
        usage
    };
    let (all, some) = (QUEUE_MESSAGES, QUEUE_MESSAGES / 10);
    let (large, small) = (relay(all), relay(some));
    let [mut lapin, mut ours, mut tenth] = <[Runs; 3]>::default();
    for _ in 0..ROUNDS {
        lapin.push(turn(all, &|| bare(&["bare-amqp", &uri, &all.to_string()])));
        ours.push(turn(all, &|| weir(&large, all)));
        tenth.push(turn(some, &|| weir(&small, some)));
    }
    let title = "RabbitMQ to RabbitMQ, persistent and confirmed";
    compare(title, all, ("bare lapin loop", &lapin), &ours, &tenth, 0.9);
}
