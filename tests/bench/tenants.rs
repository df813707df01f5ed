//! What a tenant keeps beside a neighbour that misbehaves, and what idle ones cost.

use std::{
    fs,
    thread::{self, sleep},
    time::{Duration, Instant},
};

use futures::StreamExt;
use lapin::{Connection, options::BasicConsumeOptions};
use weir_tests::{Project, Rabbit, Signal, block_on, eventually, host::Host};

use crate::{WEIR, measure::verdict, message};

const ROUNDS: usize = 3;
const MESSAGES: usize = 3_000_000;
const NOISY_STEPS: usize = 20;
const PINGS: usize = 1500;
const PING_INTERVAL: Duration = Duration::from_millis(10);
const IDLE_TENANTS: usize = 100;
const IDLE_STEPS: usize = 5;
const IDLE_TIME: Duration = Duration::from_secs(60);

fn broker_keys(rabbit: &Rabbit) -> String {
    format!("connect = ['127.0.0.1:{}']", rabbit.port)
}

fn relay(rabbit: &Rabbit, from: &str, to: &str) -> String {
    let broker = format!("type = 'amqp'\nuri = '{}'", rabbit.uri());
    format!(
        "[source]\n{broker}\nqueue = '{from}'\n[child]\ncomponent = 'workload.wasm'\n\
         [[downstream]]\n{broker}\nqueue = '{to}'\npersistent = false\n"
    )
}

/// Has tenant `noisy` run its steps on this, without end, or none.
fn make_noise(host: &Host, does: Option<&str>) {
    let manifest = |does| {
        format!(
            "[source]\ntype = 'file'\npath = 'in'\n[[downstream]]\ntype = 'discard'\n\
             [child]\ncomponent = 'probe.wasm'\nlog_rate = 1000000\nparameters = {{ does = '{does}' }}\n\
             [batch]\nsize = 1\n[errors]\nthen = 'skip'\nisolate = false\nmax_crashes = 0\n[stop]\ngrace = '10ms'"
        )
    };
    for step in 0..NOISY_STEPS {
        let name = format!("noisy/{step}.toml");
        match does {
            Some(does) => host.project.write(&name, manifest(does)),
            None => drop(fs::remove_file(host.project.path(&name))),
        }
    }
    eventually("the neighbour is as it should be", || {
        let steps = host.json("/v1/tenants/noisy/steps");
        let steps = steps.as_array().unwrap();
        steps.len() == does.map_or(0, |_| NOISY_STEPS)
            && steps.iter().all(|it| it["in_flight"] != 0)
    });
}

/// Messages a second, from the first to the end of the step.
fn throughput(host: &Host) -> f64 {
    host.command("deploy busy.toml --tenant good").exits(0);
    let status = loop {
        sleep(Duration::from_millis(500));
        let status = host.step("good/busy");
        if status["state"] == "finished" {
            break status;
        }
    };
    assert_eq!(status["processed"], MESSAGES);
    host.command("cancel good/busy --remove").exits(0);
    let [first, end] = ["first_message_at", "ended_at"].map(|it| {
        status[it]
            .as_str()
            .unwrap()
            .parse::<jiff::Timestamp>()
            .unwrap()
    });
    MESSAGES as f64 / end.duration_since(first).as_secs_f64()
}

/// The 99th percentile, in milliseconds, from publishing a message to consuming its result.
fn latency(rabbit: &Rabbit) -> f64 {
    let connection = block_on(Connection::connect(&rabbit.uri(), Default::default())).unwrap();
    let channel = block_on(connection.create_channel()).unwrap();
    let options = BasicConsumeOptions {
        no_ack: true,
        ..Default::default()
    };
    let mut results =
        block_on(channel.basic_consume("pong".into(), "".into(), options, Default::default()))
            .unwrap();
    let (sent, received) = thread::scope(|scope| {
        let receiving = scope.spawn(move || {
            let arrival = |_| block_on(results.next()).map(|_| Instant::now()).unwrap();
            (0..PINGS).map(arrival).collect::<Vec<_>>()
        });
        let send = |_| {
            sleep(PING_INTERVAL);
            let (now, ping) = (Instant::now(), message(100));
            let (options, properties) = Default::default();
            block_on(channel.basic_publish(
                "".into(),
                "ping".into(),
                options,
                ping.as_bytes(),
                properties,
            ))
            .unwrap();
            now
        };
        (
            (0..PINGS).map(send).collect::<Vec<_>>(),
            receiving.join().unwrap(),
        )
    });
    block_on(connection.close(200, "".into())).unwrap();
    let mut times: Vec<Duration> = received
        .iter()
        .zip(sent)
        .map(|(end, start)| *end - start)
        .collect();
    times.sort();
    times[PINGS * 99 / 100].as_secs_f64() * 1e3
}

pub fn neighbours() {
    let rabbit = Rabbit::new();
    let project =
        Project::new(WEIR, "").with_tenants("", &[("good", &broker_keys(&rabbit)), ("noisy", "")]);
    project.copy("workload.wasm", "good/workload.wasm");
    project.write(
        "good/in",
        (0..MESSAGES)
            .map(|id| message(id) + "\n")
            .collect::<String>(),
    );
    fs::File::open(project.path("good/in"))
        .unwrap()
        .sync_all()
        .unwrap();
    project.write("noisy/in", "a\n".repeat(1_000_000));
    project.write(
        "good/light.toml",
        relay(&rabbit, "ping", "pong") + "[batch]\nsize = 1",
    );
    let busy = "[source]\ntype = 'file'\npath = 'in'\n[child]\ncomponent = 'workload.wasm'\n[[downstream]]\ntype = 'discard'";
    let host = Host::start(project.with("busy.toml", busy));
    host.until("good/light", "state", "running");

    println!(
        "\nBeside {NOISY_STEPS} steps of a tenant with the same share; median of {ROUNDS} runs"
    );
    println!(
        "  {:<10} {:>10} {:>8} {:>10} {:>10}",
        "they", "messages/s", "kept", "p99", "added"
    );
    let (mut alone, mut worst) = (None, (f64::MAX, f64::MIN));
    for does in [None, Some("spin"), Some("hog"), Some("flood")] {
        make_noise(&host, does);
        let median = |measure: &dyn Fn() -> f64| {
            let mut values: Vec<f64> = (0..ROUNDS).map(|_| measure()).collect();
            values.sort_by(f64::total_cmp);
            values[ROUNDS / 2]
        };
        let (rate, p99) = (median(&|| throughput(&host)), median(&|| latency(&rabbit)));
        let (rate_alone, p99_alone) = *alone.get_or_insert((rate, p99));
        let (kept, added) = (rate / rate_alone * 100.0, p99 - p99_alone);
        worst = (worst.0.min(kept), worst.1.max(added));
        println!(
            "  {:<10} {rate:>10.0} {kept:>7.0}% {p99:>7.1} ms {added:>7.1} ms",
            does.unwrap_or("(alone)")
        );
        make_noise(&host, None);
    }
    assert_eq!(host.tenant("noisy")["restarts"], 0);
    println!(
        "  throughput; target 45% or more: {}",
        verdict(worst.0 >= 45.0)
    );
    println!(
        "  latency; target 10 ms or less added: {}",
        verdict(worst.1 <= 10.0)
    );
    host.running.end_with(Signal::TERM);
}

pub fn idle() {
    let rabbit = Rabbit::new();
    let (keys, names): (_, Vec<String>) = (
        broker_keys(&rabbit),
        (0..IDLE_TENANTS).map(|it| format!("t{it}")).collect(),
    );
    let tenants: Vec<(&str, &str)> = names.iter().map(|name| (&**name, &*keys)).collect();
    let project = Project::new(WEIR, "").with_tenants("", &tenants);
    let (client, mut queues) = (rabbit.client(), Vec::new());
    for name in &names {
        project.copy("workload.wasm", &format!("{name}/workload.wasm"));
        for step in 0..IDLE_STEPS {
            let queue = format!("{name}.{step}");
            project.write(
                &format!("{name}/{step}.toml"),
                relay(&rabbit, &queue, "out"),
            );
            queues.push(queue);
        }
    }
    // Each has worked once, and so has touched all that it will keep.
    for queue in &queues {
        client.declare(queue, Default::default());
        client.fill(queue, &[message(100)]);
    }
    let host = Host::start(project);
    eventually("all have worked", || {
        sleep(Duration::from_secs(1));
        client
            .counts("out")
            .is_some_and(|(ready, _)| ready == queues.len())
    });
    sleep(Duration::from_secs(15));

    let ids = host.processes().into_iter().map(|(_, id)| id);
    let ids: Vec<u32> = ids.chain([host.running.process.id()]).collect();
    assert_eq!(ids.len(), IDLE_TENANTS + 1);
    let cpu = || {
        ids.iter()
            .map(|id| crate::measure::cpu_seconds(*id))
            .sum::<f64>()
    };
    let before = cpu();
    sleep(IDLE_TIME);
    let percent = (cpu() - before) / IDLE_TIME.as_secs_f64() * 100.0;
    let mebibytes = |file: &str, label: &str| {
        let each = ids
            .iter()
            .map(|id| fs::read_to_string(format!("/proc/{id}/{file}")).unwrap());
        let kibibytes = each.map(|it| {
            it.split_once(label)
                .unwrap()
                .1
                .split_whitespace()
                .next()
                .unwrap()
                .parse::<f64>()
                .unwrap()
        });
        kibibytes.sum::<f64>() / 1024.0 / queues.len() as f64
    };
    let memory = mebibytes("smaps_rollup", "Pss:") + mebibytes("status", "VmPTE:");
    println!(
        "\n{} idle steps from RabbitMQ to RabbitMQ, of {IDLE_TENANTS} tenants, in all their processes",
        queues.len()
    );
    println!(
        "  memory: {memory:.2} MiB a step; target 2 or less: {}",
        verdict(memory <= 2.0)
    );
    println!(
        "  CPU: {percent:.2}% of a core; target 2 or less: {}",
        verdict(percent <= 2.0)
    );
    host.running.end_with(Signal::TERM);
}
