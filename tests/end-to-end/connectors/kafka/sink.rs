//! What the Kafka sink produces, and how it handles the broker's refusals.

use rdkafka::{Message, message::Headers, producer::BaseRecord};
use weir_tests::{
    Project, Signal, fresh_name, repository,
    servers::kafka::Kafka,
    systems::{IN, OUT, System, Topics, step},
};

use crate::{PROBE, bodies, connectors::kafka::source::awkward_headers, lines, numbered, project};

pub fn produce(input: &str, sink: &str) -> Project {
    let source = "[source]\ntype = 'file'\npath = 'in'\nformat = 'jsonl'";
    project(&format!(
        "{source}\n[child]\n{PROBE}\n[[downstream]]\n{sink}"
    ))
    .with("in", input)
}

fn headers(record: &impl Message) -> Vec<(String, Option<Vec<u8>>)> {
    let all = record.headers().into_iter().flat_map(Headers::iter);
    all.map(|it| (it.key.to_owned(), it.value.map(Vec::from)))
        .collect()
}

#[test]
fn tombstones_keys_headers_and_times_survive_also_by_way_of_a_dead_letter() {
    let topics = Topics::new(1);
    let name = topics.name(IN);
    let to = || BaseRecord::to(&name).timestamp(1_700_000_000_123);
    let tombstone = to().key(&b"\xff"[..]).headers(awkward_headers());
    topics.kafka.produce([
        to().payload(&b""[..]).key(&b""[..]),
        to().payload(&b"a"[..]),
        tombstone,
    ]);
    let manifest = step(
        &topics,
        "[stop]\nmessages = 3\n[dead_letter]\ntype = 'file'\npath = 'dead'",
    );
    let manifest = manifest.replace("[child]", "keep = ['key', 'headers', 'timestamp']\n[child]");
    let step = project(&format!(
        "{manifest}[fields]\nmessage = {{ required = true }}"
    ));
    step.run().exits(0).says("failed 1");
    step.write("step.toml", manifest);
    step.weir(&["redrive", "step.toml"])
        .finish()
        .exits(0)
        .says("emitted 1");

    let parts = |place: &str| -> Vec<_> {
        let records = topics.kafka.read(&topics.name(place));
        let owned = |bytes: Option<&[u8]>| bytes.map(Vec::from);
        (records.iter().map(|it| {
            (
                owned(it.key()),
                owned(it.payload()),
                headers(it),
                it.timestamp(),
            )
        }))
        .collect()
    };
    assert_eq!(parts(OUT), parts(IN));
}

#[test]
fn keys_go_to_the_partitions_that_the_java_client_chooses() {
    // The partitions that Kafka's own murmur2 hash gives these keys.
    let hashes = [
        ("21", -973932308),
        ("foobar", -790332482),
        ("abc", 479470107),
        ("a-little-bit-long-string", -985981536),
    ];
    let topics = Topics::new(7);
    let input: String = hashes.iter().map(|(key, _)| format!("{key}\n")).collect();
    produce(
        &input,
        &(topics.sink(OUT) + "\nkey = { field = 'message' }"),
    )
    .run()
    .exits(0);
    let records = topics.kafka.read(&topics.name(OUT));
    for (key, hash) in hashes {
        let record = records
            .iter()
            .find(|it| it.key() == Some(key.as_bytes()))
            .unwrap();
        assert_eq!(record.partition(), (hash & i32::MAX) % 7, "{key}");
    }
}

#[test]
fn topic_partition_timestamp_and_headers_come_from_constants_and_fields() {
    let topics = Topics::new(3);
    let sink = topics
        .sink(OUT)
        .replace("topic = ", "topic = { field = 'to' }\n# ")
        + "\npartition = 2\ntimestamp = { field = 'at' }\nheaders = { origin = 'weir', at = { field = 'at' } }\n\
           [fields]\nto = 'string'\nat = 'integer'\n[errors]\nthen = 'skip'";
    let record = format!(r#"{{"to":"{}","at":1700000000000}}"#, topics.name(OUT));
    let done = produce(&format!("{{\"to\":\"no good\"}}\n{record}"), &sink)
        .run()
        .exits(0);
    done.says("line 1: its record cannot be sent: its topic is not a topic's name");
    let delivered = topics.kafka.read(&topics.name(OUT)).remove(0);
    assert_eq!(
        (delivered.partition(), delivered.payload()),
        (2, Some(record.as_bytes()))
    );
    assert_eq!(delivered.timestamp().to_millis(), Some(1_700_000_000_000));
    let expected = [("origin", "weir"), ("at", "1700000000000")];
    assert_eq!(
        headers(&delivered),
        expected.map(|(name, it)| (name.to_owned(), Some(it.into())))
    );
}

#[test]
fn records_with_and_without_a_timestamp_keep_their_order_through_a_full_queue() {
    let topics = Topics::new(1);
    let record = |n: usize| match n % 5 {
        0 => format!(r#"{{"n":{n},"at":1700000000000}}"#),
        _ => format!(r#"{{"n":{n}}}"#),
    };
    let records = Vec::from_iter((0..40).map(record));
    let sink = topics.sink(OUT)
        + "\ntimestamp = { field = 'at' }\nproperties.queue.buffering.max.messages = 7\n\
           [fields]\nmessage = {}\nat = 'integer'";
    produce(&lines(&records), &sink).run().exits(0);
    assert_eq!(
        topics.received(OUT),
        Vec::from_iter(records.into_iter().map(Vec::from))
    );
}

#[test]
fn a_constant_topic_or_partition_that_does_not_exist_is_not_blamed_on_a_message() {
    let (topics, skip) = (Topics::new(1), "[errors]\nthen = 'skip'");
    let far = produce(
        "a\nb",
        &format!("{}\npartition = 7\n{skip}", topics.sink(OUT)),
    );
    far.run().exits(1).says("check `partition`");
    let misspelt = produce("a", &format!("{}\n{skip}", topics.sink("otu")));
    let mut weir = misspelt.start();
    weir.until_logged("does not exist; create it");
}

#[test]
fn a_partition_from_a_field_that_does_not_exist_fails_its_message_alone() {
    let topics = Topics::new(1);
    let sink = topics.sink(OUT)
        + "\npartition = { field = 'to' }\n[fields]\nto = 'integer'\n[errors]\nthen = 'skip'";
    let done = produce("{\"to\":0}\n{\"to\":7}\n{}\n{}", &sink)
        .run()
        .exits(0);
    done.says("line 2: its record cannot be sent: its partition does not exist");
    assert_eq!(topics.received(OUT).len(), 3);
}

#[test]
fn each_compression_is_written_and_read() {
    for compression in ["gzip", "snappy", "lz4", "zstd"] {
        let topics = Topics::new(1);
        let sink = format!("{}\ncompression = '{compression}'", topics.sink(IN));
        produce(&lines(&numbered(0..500)), &sink).run().exits(0);
        project(&step(&topics, "[stop]\nmessages = 500"))
            .run()
            .exits(0);
        assert!(topics.received(OUT) == bodies(0..500), "{compression}");
    }
}

#[test]
fn a_topic_that_is_recreated_under_a_running_sink_gets_the_later_records() {
    let topics = Topics::new(1);
    let step = project(&step(&topics, "[batch]\nduration = '10ms'"));
    let mut weir = step.start();
    topics.put(IN, &bodies(0..5));
    weir.until("they are delivered", |_| topics.committed() == [5]);
    topics.kafka.delete(&topics.name(OUT));
    topics.put(IN, &bodies(5..10));
    topics.kafka.create(&topics.name(OUT), 1);
    weir.until("the others are delivered", |_| topics.committed() == [10]);
    assert_eq!(topics.received(OUT), bodies(5..10));
}

#[test]
fn a_topic_from_a_field_that_is_recreated_gets_the_later_records() {
    let topics = Topics::new(1);
    let manifest = step(&topics, "[batch]\nduration = '10ms'")
        .replace("topic = ", "topic = { field = 'message' }\n# ");
    let step = project(&manifest);
    let mut weir = step.start();
    let names = vec![topics.name(OUT).into_bytes(); 5];
    topics.put(IN, &names);
    weir.until("they are delivered", |_| topics.committed() == [5]);
    topics.kafka.delete(&topics.name(OUT));
    topics.kafka.create(&topics.name(OUT), 1);
    topics.put(IN, &names);
    weir.until("the others are delivered", |_| topics.committed() == [10]);
    assert_eq!(topics.received(OUT), names);
}

#[test]
fn the_example_manifest_converts_readings_and_dead_letters_the_rest() {
    let (kafka, topic) = (Kafka::shared(), fresh_name());
    let converted = format!("{topic}.fahrenheit");
    kafka.create(&topic, 1);
    kafka.create(&converted, 1);
    kafka.fill(
        &topic,
        &[
            "not JSON",
            r#"{"id":1,"sensor":"s","celsius":20,"site":"n","ts":2}"#,
        ],
    );
    let example = repository().join("guests/examples/workload/kafka.toml");
    let step = project(&std::fs::read_to_string(example).unwrap());
    let step = step
        .variable("KAFKA_BROKERS", &kafka.brokers)
        .variable("TOPIC", &topic);
    let mut weir = step.start();
    weir.until("one is delivered", |_| kafka.count(&converted) == 1);
    weir.end_with(Signal::TERM)
        .exits(0)
        .says("emitted 1, filtered 0, failed 1");
    assert!(step.read("dead.jsonl").contains(r#""message":"not JSON""#));
}
