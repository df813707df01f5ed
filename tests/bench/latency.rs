//! From publishing a message to RabbitMQ to consuming its result.

use std::{
    thread::{self, sleep},
    time::{Duration, Instant},
};

use futures::StreamExt;
use lapin::{BasicProperties, Connection, options::BasicConsumeOptions};
use weir_tests::{Project, Running, block_on, servers::rabbitmq::Rabbit};

use crate::{
    backlog::Broker,
    bare,
    measure::{met_or_missed, min_median_max},
    relay::Route,
    setup::{RUST_TYPED, WEIR, message, rounds},
};

const PINGS: u32 = 5000;
const INTERVAL: Duration = Duration::from_millis(1);

/// The median and the 99th percentile, in milliseconds. Both queues must be empty.
pub fn ping(uri: &str, from: &str, to: &str, count: u32, interval: Duration) -> [f64; 2] {
    let connection = block_on(Connection::connect(uri, Default::default())).unwrap();
    let channel = block_on(connection.create_channel()).unwrap();
    let options = BasicConsumeOptions {
        no_ack: true,
        ..Default::default()
    };
    let consuming = channel.basic_consume(to.into(), "".into(), options, Default::default());
    let mut results = block_on(consuming).unwrap();
    let (payload, properties) = (message(100), BasicProperties::default());
    let send = || {
        let (now, options, body) = (Instant::now(), Default::default(), payload.as_bytes());
        let publishing =
            channel.basic_publish("".into(), from.into(), options, body, properties.clone());
        block_on(publishing).unwrap();
        now
    };
    let expected = bare::convert(payload.as_bytes()).unwrap();
    let mut receive = move || {
        let (result, now) = (block_on(results.next()), Instant::now());
        assert_eq!(result.unwrap().unwrap().data, expected);
        now
    };
    // The first message is not timed, because it waits for the candidate to start.
    send();
    let start = receive();
    let mut times: Vec<Duration> = thread::scope(|scope| {
        let receiving = scope.spawn(|| Vec::from_iter((0..count).map(|_| receive())));
        let on_time = |index| {
            sleep((start + interval * index).saturating_duration_since(Instant::now()));
            send()
        };
        let sent = Vec::from_iter((1..=count).map(on_time));
        let received = receiving.join().unwrap().into_iter();
        received.zip(sent).map(|(end, start)| end - start).collect()
    });
    block_on(connection.close(200, "".into())).unwrap();
    times.sort();
    [50, 99].map(|percent| times[times.len() * percent / 100].as_secs_f64() * 1e3)
}

pub fn under_light_load() {
    let (broker, project, uri) = (
        Broker::amqp(),
        Project::new(WEIR, ""),
        Rabbit::shared().uri(),
    );
    let empty = broker.backlog(0, message);
    let run = |start: &dyn Fn(&Route<'_>) -> Running| {
        let route = empty.route();
        let _running = start(&route);
        ping(&uri, &route.from, &route.to, PINGS, INTERVAL)
    };
    let both = |_| {
        [
            run(&|route| route.bare(&project)),
            run(&|route| route.weir(&project, RUST_TYPED, "duration = '2ms'")),
        ]
    };
    let by_round = Vec::from_iter((0..rounds()).map(both));
    println!(
        "\nLatency through RabbitMQ at 1000 messages a second; median of {} runs",
        rounds()
    );
    let [bare, weir] = [(0, "bare lapin loop"), (1, "Weir")].map(|(index, name)| {
        let [median, p99] =
            [0, 1].map(|at| min_median_max(by_round.iter().map(|it| it[index][at])));
        println!(
            "  {name:<16} p50 {:.1} ms, p99 {:.1} ms ({:.1} to {:.1})",
            median[1], p99[1], p99[0], p99[2]
        );
        p99[1]
    });
    let added = weir - bare;
    println!(
        "  p99 added: {added:.1} ms; target 5 or less: {}",
        met_or_missed(added <= 5.0)
    );
}
