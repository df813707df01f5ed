//! RabbitMQ's streams, in which the step keeps its own offset.

use lapin::types::AMQPValue;
use weir_tests::{
    Project, Signal, fresh_name, repository,
    servers::rabbitmq::{AmqpClient, Rabbit},
};

use crate::{TO_STDOUT, amqp_step, lines, numbered, table, text};

fn stream(rabbit: &Rabbit, bodies: &[String]) -> (AmqpClient, String) {
    let (client, name) = (rabbit.client(), fresh_name());
    client.declare(&name, table([("x-queue-type", text("stream"))]));
    client.fill(&name, bodies);
    (client, name)
}

fn reader(rabbit: &Rabbit, name: &str, keys: &str, count: usize) -> Project {
    let sink = format!("{TO_STDOUT}\n[batch]\nduration = '20ms'\n[stop]\nmessages = {count}");
    amqp_step(rabbit, &format!("queue = '{name}'\n{keys}"), "", &sink)
        .variable("WEIR_STATE_DIR", "state")
}

pub fn stream_is_read_from_its_start_and_then_from_the_checkpoint(rabbit: &Rabbit) {
    let (_, name) = stream(rabbit, &numbered(0..100));
    for keys in ["declare = false", "queue_type = 'stream'"] {
        let step = reader(rabbit, &name, keys, 50);
        step.run().exits(0).prints(&lines(&numbered(0..50)));
        step.run()
            .exits(0)
            .never_says("warn")
            .prints(&lines(&numbered(50..100)));
    }
}

#[test]
fn a_stream_is_read_from_its_start_and_then_from_the_checkpoint() {
    stream_is_read_from_its_start_and_then_from_the_checkpoint(Rabbit::shared());
}

#[test]
fn a_checkpoint_of_version_1_is_honoured() {
    let rabbit = Rabbit::shared();
    let (_, name) = stream(rabbit, &numbered(0..5));
    let fixture = repository().join("tests/fixtures/checkpoint-amqp-v1.json");
    let fixture = std::fs::read_to_string(fixture)
        .unwrap()
        .replace(":5672", &format!(":{}", rabbit.port))
        .replace("plant", &name);
    let step = reader(rabbit, &name, "queue_type = 'stream'", 2)
        .with("state/checkpoints/step-3e64cc41.json", fixture);
    step.run().exits(0).prints(&lines(&numbered(3..5)));
}

#[test]
fn latest_applies_only_to_the_first_start() {
    let (client, name) = stream(Rabbit::shared(), &numbered(0..5));
    let step = reader(
        Rabbit::shared(),
        &name,
        "queue_type = 'stream'\nstart = 'latest'",
        0,
    );
    let mut weir = step.start();
    weir.until("a new one is delivered", |it| {
        client.fill(&name, &["new"]);
        !it.stdout().is_empty()
    });
    assert!(!weir.end_with(Signal::TERM).exits(0).stdout.contains('<'));
    client.fill(&name, &["while", "away"]);
    let mut weir = step.start();
    weir.until("it has caught up", |it| it.stdout().ends_with("away\n"));
    assert_eq!(weir.stdout().replace("new\n", ""), "while\naway\n");
}

#[test]
fn a_stream_that_is_recreated_is_read_from_its_start() {
    let (client, name) = stream(Rabbit::shared(), &numbered(0..5));
    let step = reader(Rabbit::shared(), &name, "queue_type = 'stream'", 5);
    step.run().exits(0);
    // Longer than the checkpoint's offset, and then shorter.
    for again in [numbered(100..110), numbered(200..202)] {
        client.delete(&name);
        client.declare(&name, table([("x-queue-type", text("stream"))]));
        client.fill(&name, &again);
        let count = step
            .read("step.toml")
            .rsplit_once("messages = ")
            .unwrap()
            .1
            .to_owned();
        step.edit(
            "step.toml",
            &format!("messages = {count}"),
            &format!("messages = {}", again.len()),
        );
        step.run()
            .exits(0)
            .says("has been made again")
            .prints(&lines(&again));
    }
}

#[test]
fn a_step_with_state_must_know_its_stream_and_does_not_read_it_again() {
    let (client, name) = stream(Rabbit::shared(), &numbered(0..2));
    let step = reader(Rabbit::shared(), &name, "declare = false", 2);
    let dedupe = "[dedupe]\nkey = 'message'\nwithin = '1h'\n[stop]";
    step.edit("step.toml", "[stop]", dedupe);
    step.run().exits(1).says("set `queue_type = \"stream\"`");
    step.edit("step.toml", "declare", "queue_type = 'stream'\ndeclare");
    step.run().exits(0).prints(&lines(&numbered(0..2)));
    client.delete(&name);
    client.declare(&name, table([("x-queue-type", text("stream"))]));
    client.fill(&name, &numbered(5..7));
    step.run().exits(1).prints("").says("`weir state reset`");
    step.command("state reset step.toml").exits(0);
    step.run().exits(0).prints(&lines(&numbered(5..7)));
}

#[test]
fn messages_that_expired_unread_are_reported() {
    let (client, name) = (Rabbit::shared().client(), fresh_name());
    let small = |name| (name, AMQPValue::LongLongInt(10_000));
    let limits = ["x-max-length-bytes", "x-stream-max-segment-size-bytes"].map(small);
    client.declare(
        &name,
        table([
            ("x-queue-type", text("stream")),
            limits[0].clone(),
            limits[1].clone(),
        ]),
    );
    let body = |number: usize| format!("{number:<4000}");
    client.fill(&name, &[body(0)]);
    let step = reader(Rabbit::shared(), &name, "declare = false", 1);
    step.run().exits(0);
    (1..40).for_each(|it| client.fill(&name, &[body(it)]));
    let first = |step: &Project| {
        let done = step.run().exits(0);
        (done.stdout.trim().parse::<usize>().unwrap(), done)
    };
    weir_tests::eventually("the oldest have expired", || {
        first(&reader(Rabbit::shared(), &name, "declare = false", 1)).0 > 1
    });
    first(&step)
        .1
        .says("has a gap: offsets 1 to ")
        .never_says("made again");
}

#[test]
fn check_refuses_start_on_a_queue_and_requeue_on_a_stream() {
    let check = |keys| {
        reader(Rabbit::shared(), "q", keys, 1)
            .command("check step.toml")
            .exits(2)
    };
    check("start = 'latest'").says("only a stream has a place to start at");
    check("queue_type = 'stream'\n[errors]\nthen = 'requeue'").says("cannot take a message back");
}
