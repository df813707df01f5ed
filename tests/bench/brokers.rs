//! From a broker back to it: Weir, a bare loop on the same client library, and other products.

use weir_tests::Project;

use crate::{
    backlog::{Backlog, Broker},
    chart,
    file::ONE_WORKER,
    measure::Usage,
    peers,
    rounds::run_rounds,
    setup::{
        JS_JSON, JS_TYPED, PYTHON_JSON, PYTHON_TYPED, RUST_JSON, RUST_TYPED, WEIR, add_child,
        message,
    },
};

// Slower candidates get fewer messages.
pub const LONG_TOPIC: usize = 4_000_000;
const MEDIUM_TOPIC: usize = 1_000_000;
const SHORT_TOPIC: usize = 300_000;
const QUEUE: usize = 500_000;

fn bare(backlog: &Backlog<'_>, project: &Project) -> Usage {
    backlog.measure_run(|route| route.bare(project))
}

fn weir(backlog: &Backlog<'_>, project: &Project, child: &str, batch: &str) -> Usage {
    backlog.measure_run(|route| route.weir(project, child, batch))
}

fn python_peer(backlog: &Backlog<'_>, project: &Project, script: &str) -> Usage {
    backlog.measure_run(|route| peers::python(project, script, route))
}

/// The broker is slow until its JVM has compiled it, which would count against the first candidate.
pub fn warm_up_broker(backlog: &Backlog<'_>, project: &Project) {
    bare(backlog, project);
}

pub fn kafka() {
    let (broker, project) = (Broker::kafka(), peers::project());
    peers::compile_streams(&project);
    let backlog = broker.backlog(LONG_TOPIC, message);
    warm_up_broker(&backlog, &project);
    let weir = |child| weir(&backlog, &project, child, "");
    let streams = || backlog.measure_run(|route| peers::streams(&project, route, "at_least_once"));
    let results = run_rounds(
        &format!("Kafka to Kafka, {LONG_TOPIC} messages"),
        [
            ("bare rdkafka loop", &|| bare(&backlog, &project)),
            ("Weir, typed Rust", &|| weir(RUST_TYPED)),
            ("Weir, Rust, JSON in the child", &|| weir(RUST_JSON)),
            ("Kafka Streams", &streams),
        ],
    );
    let [bare, typed, json, streams] = &results;
    typed.compare_with_target(1.1, bare);
    typed.compare_with_target(1.5, streams);
    json.compare_with_target(0.85, bare);
    json.compare(streams, None);
    chart::draw("kafka", "Kafka to Kafka", &results);
}

pub fn kafka_scripts() {
    let (broker, project) = (Broker::kafka(), peers::project());
    for child in [PYTHON_TYPED, PYTHON_JSON, JS_TYPED, JS_JSON] {
        add_child(&project, WEIR, child);
    }
    let [medium, short] = [MEDIUM_TOPIC, SHORT_TOPIC].map(|it| broker.backlog(it, message));
    warm_up_broker(&medium, &project);
    let typed = |child, batch| weir(&medium, &project, child, batch);
    let json = |child| weir(&short, &project, child, "");
    // Bytewax commits no offsets to Kafka, so its acknowledgements are not checked.
    let bytewax = || {
        let route = medium.route();
        let usage = route.time_steady_part(&mut peers::python(&project, "wax.py", &route));
        route.check_results();
        usage
    };
    let results = run_rounds(
        &format!("Kafka to Kafka, Python and JavaScript, {SHORT_TOPIC} or {MEDIUM_TOPIC} messages"),
        [
            ("Weir, typed Python", &|| typed(PYTHON_TYPED, "")),
            ("Weir, typed Python, one worker", &|| {
                typed(PYTHON_TYPED, ONE_WORKER)
            }),
            ("Weir, Python, JSON in the child", &|| json(PYTHON_JSON)),
            ("Weir, typed JavaScript", &|| typed(JS_TYPED, "")),
            ("Weir, JavaScript, JSON in the child", &|| json(JS_JSON)),
            ("mq-bridge", &|| python_peer(&medium, &project, "bridge.py")),
            ("Quix Streams", &|| python_peer(&short, &project, "quix.py")),
            ("Bytewax", &bytewax),
        ],
    );
    let [typed, one_worker, json, _, _, peers @ ..] = &results;
    let fastest = (peers.iter()).max_by(|a, b| a.rates()[1].total_cmp(&b.rates()[1]));
    let fastest = fastest.unwrap();
    typed.compare_with_target(1.2, fastest);
    one_worker.compare(fastest, None);
    json.compare(fastest, None);
    chart::draw("kafka-scripts", "Kafka to Kafka", &results);
}

pub fn amqp() {
    let (broker, project) = (Broker::amqp(), peers::project());
    let backlog = broker.backlog(QUEUE, message);
    let weir = |child| weir(&backlog, &project, child, "");
    let results = run_rounds(
        &format!("RabbitMQ to RabbitMQ, persistent and confirmed, {QUEUE} messages"),
        [
            ("bare lapin loop", &|| bare(&backlog, &project)),
            ("Weir, typed Rust", &|| weir(RUST_TYPED)),
            ("Weir, Rust, JSON in the child", &|| weir(RUST_JSON)),
            ("mq-bridge", &|| {
                python_peer(&backlog, &project, "bridge.py")
            }),
        ],
    );
    let [bare, typed, json, bridge] = &results;
    typed.compare_with_target(1.0, bare);
    typed.compare_with_target(1.4, bridge);
    json.compare_with_target(0.95, bare);
    chart::draw("rabbitmq", "RabbitMQ to RabbitMQ", &results);
}
