//! From publishing a message to a broker to consuming its result.

use std::{
    thread::{self, sleep},
    time::{Duration, Instant},
};

use futures::StreamExt;
use lapin::{BasicProperties, Connection, options::BasicConsumeOptions};
use rdkafka::{
    Message, Offset, TopicPartitionList,
    consumer::{BaseConsumer, Consumer},
    producer::{BaseRecord, DefaultProducerContext, ThreadedProducer},
};
use weir_tests::{
    Project, Running, block_on,
    servers::{kafka::Kafka, rabbitmq::Rabbit},
};

use crate::{
    backlog::{Broker, PARTITIONS},
    bare,
    file::FIELDS,
    measure::{met_or_missed, min_median_max},
    relay::Route,
    setup::{RUST_TYPED, WEIR, message, older_weir, rounds},
};

const PINGS: u32 = 5000;
const INTERVAL: Duration = Duration::from_millis(1);
const WARM_UP_RUNS: usize = 3;
const BATCH: &str = "duration = '2ms'";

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
    let receive = move || {
        let (result, now) = (block_on(results.next()), Instant::now());
        assert_eq!(result.unwrap().unwrap().data, expected);
        now
    };
    let percentiles = time_pings(count, interval, send, receive);
    block_on(connection.close(200, "".into())).unwrap();
    percentiles
}

/// Like [`ping`]. The results are alike, so one that overtakes another counts as the earlier one.
fn ping_kafka(kafka: &Kafka, from: &str, to: &str) -> [f64; 2] {
    let producer: ThreadedProducer<DefaultProducerContext> =
        kafka.config().set("linger.ms", "0").create().unwrap();
    let consumer: BaseConsumer = kafka.config().set("group.id", "ping").create().unwrap();
    let mut partitions = TopicPartitionList::new();
    partitions.add_partition_range(to, 0, PARTITIONS as i32 - 1);
    partitions.set_all_offsets(Offset::Beginning).unwrap();
    consumer.assign(&partitions).unwrap();
    let payload = message(100);
    let send = || {
        let (now, record) = (Instant::now(), BaseRecord::<(), _>::to(from));
        let record = record.partition(0).payload(&payload);
        producer.send(record).map_err(|it| it.0).unwrap();
        now
    };
    let expected = bare::convert(payload.as_bytes()).unwrap();
    let receive = || {
        let result = consumer.iter().next().unwrap().unwrap();
        assert_eq!(result.payload(), Some(&expected[..]));
        Instant::now()
    };
    time_pings(PINGS, INTERVAL, send, receive)
}

/// `send` and `receive` return the time at which they did so.
fn time_pings(
    count: u32,
    interval: Duration,
    send: impl Fn() -> Instant,
    mut receive: impl FnMut() -> Instant + Send,
) -> [f64; 2] {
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
    times.sort();
    [50, 99].map(|percent| times[times.len() * percent / 100].as_secs_f64() * 1e3)
}

/// Prints a candidate's percentiles over its runs, and returns the median of the 99th.
fn report(name: &str, runs: &[[f64; 2]]) -> f64 {
    let [median, p99] = [0, 1].map(|at| min_median_max(runs.iter().map(|it| it[at])));
    println!(
        "  {name:<16} p50 {:.1} ms, p99 {:.1} ms ({:.1} to {:.1})",
        median[1], p99[1], p99[0], p99[2]
    );
    p99[1]
}

/// Weir beside an older one, if there is one. The bare loop lingers, so it is no measure here.
pub fn through_kafka() {
    let (broker, older) = (Broker::kafka(), older_weir());
    let empty = broker.backlog(0, message);
    let run = |program: &str| {
        let (project, route) = (
            Project::new(program, ""),
            Route::new(&empty, broker.create()),
        );
        let _running = route.weir(&project, RUST_TYPED, &format!("{BATCH}\n{FIELDS}"));
        ping_kafka(Kafka::for_benchmark(), &route.from, &route.to)
    };
    // The broker is slow until its JVM has compiled it.
    for _ in 0..WARM_UP_RUNS {
        run(WEIR);
    }
    let (mut now, mut before) = (Vec::new(), Vec::new());
    for _ in 0..rounds() {
        now.push(run(WEIR));
        before.extend(older.as_deref().map(run));
    }
    println!(
        "\nLatency through Kafka at 1000 messages a second; median of {} runs",
        rounds()
    );
    report("Weir", &now);
    if older.is_some() {
        report("baseline", &before);
    }
}

/// The reader sees only what is committed.
pub fn exactly_once() {
    let broker = Broker::kafka();
    let empty = broker.backlog(0, message);
    let run = |_| {
        let (project, route) = (Project::new(WEIR, ""), Route::new(&empty, broker.create()));
        let _running = route.weir_exactly_once(&project, BATCH);
        ping_kafka(Kafka::for_benchmark(), &route.from, &route.to)
    };
    let runs = Vec::from_iter((0..WARM_UP_RUNS + rounds()).map(run));
    println!(
        "\nLatency through Kafka at 1000 messages a second, exactly once; median of {} runs",
        rounds()
    );
    let p99 = report("Weir", &runs[WARM_UP_RUNS..]);
    println!("  target: p99 under 250 ms: {}", met_or_missed(p99 < 250.0));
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
            run(&|route| route.weir(&project, RUST_TYPED, BATCH)),
        ]
    };
    let by_round = Vec::from_iter((0..rounds()).map(both));
    println!(
        "\nLatency through RabbitMQ at 1000 messages a second; median of {} runs",
        rounds()
    );
    let [bare, weir] = [(0, "bare lapin loop"), (1, "Weir")]
        .map(|(index, name)| report(name, &Vec::from_iter(by_round.iter().map(|it| it[index]))));
    let added = weir - bare;
    println!(
        "  p99 added: {added:.1} ms; target 5 or less: {}",
        met_or_missed(added <= 5.0)
    );
}
