//! Each sink writes each binary format, and the source of the same system reads it back.

use weir_tests::{
    free_port,
    mocks::schema_registry::MockRegistry,
    servers::rabbitmq::Rabbit,
    systems::{Bucket, IN, MockQueues, Queues, RabbitJmsQueues, RocketTopics, System, Topics},
};

use super::{DEAD_LETTERS, json_lines, python, step};
use crate::TO_STDOUT;

const FIELDS: &str = "name = 'string'\ncount = 'integer'";
const PROTO: &str = "syntax = 'proto3'; message Row { string name = 1; int32 count = 2; }";
const AVSC: &str = r#"{"type": "record", "name": "Row", "fields": [
    {"name": "name", "type": "string"}, {"name": "count", "type": "int"}]}"#;

/// Its Avro and its Protobuf are valid UTF-8, and must still be sent as bytes.
const GOOD: &str = "{\"name\":\"a\\nb\",\"count\":1}\n";
const TOO_LARGE: &str = "{\"name\":\"c\",\"count\":4294967296}\n";

fn round_trips(sink: &str, source: &str, variables: &[(String, String)]) {
    let registry = MockRegistry::default();
    let through = format!("registry = '{}'", registry.url());
    for (format, writing, reading) in [
        (
            "avro",
            format!("{through}\nschema = {{ file = 'row.avsc', subject = 'rows' }}"),
            through.clone(),
        ),
        (
            "protobuf",
            "schema = 'row.proto'".to_owned(),
            "schema = 'row.proto'".to_owned(),
        ),
        ("msgpack", String::new(), String::new()),
    ] {
        let step = |source: &str, sink: &str| {
            let step = step(source, sink)
                .with("row.avsc", AVSC)
                .with("row.proto", PROTO);
            step.variables(variables.to_vec())
        };
        let decode = format!("[decode]\nformat = '{format}'\n{reading}\n[fields]\n{FIELDS}");
        let reader = step(
            &format!("{source}\n[stop]\nmessages = 1\n{decode}"),
            TO_STDOUT,
        );
        let reading = reader.start();
        let writer = step(
            &json_lines(FIELDS),
            &format!("{sink}\nformat = '{format}'\n{writing}\n{DEAD_LETTERS}"),
        );
        let has_schema = format != "msgpack";
        writer.write(
            "in",
            if has_schema {
                [TOO_LARGE, GOOD].concat()
            } else {
                GOOD.to_owned()
            },
        );
        writer.run().exits(0);
        assert_eq!(
            writer
                .read("dead")
                .contains("field `count` is out of range"),
            has_schema
        );
        reading.finish().exits(0).prints(GOOD);
    }
}

fn through(system: &dyn System) {
    round_trips(&system.sink(IN), &system.source(), &system.variables());
}

#[test]
fn through_kafka() {
    through(&Topics::new(1));
}

#[test]
fn through_amqp() {
    through(&Queues::new(Rabbit::shared()));
}

#[test]
fn through_jms() {
    through(&RabbitJmsQueues(Queues::new(Rabbit::shared())));
}

#[test]
fn through_rocketmq() {
    through(&RocketTopics::mock(1));
}

#[test]
fn through_ibm_mq() {
    through(&MockQueues::default());
}

#[test]
fn through_a_socket() {
    let address = format!("127.0.0.1:{}", free_port());
    let keys = |side: &str| format!("type = 'socket'\n{side} = '{address}'\nframing = 'length'");
    round_trips(&keys("connect"), &keys("listen"), &[]);
}

#[test]
fn through_http() {
    let address = format!("127.0.0.1:{}", free_port());
    let sink = format!("type = 'http'\nurl = 'http://{address}/'");
    round_trips(&sink, &format!("type = 'http'\nlisten = '{address}'"), &[]);
}

#[test]
fn through_s3_whose_containers_apaches_library_reads() {
    let bucket = Bucket::default();
    for (prefix, writing, reading) in [
        (
            "gzip",
            "format = 'avro'\ncompression = 'gzip'",
            "format = 'avro'",
        ),
        (
            "zstd",
            "format = 'avro'\ncompression = 'zstd'",
            "format = 'avro'",
        ),
        (
            "proto",
            "format = 'protobuf'\nschema = 'row.proto'",
            "format = 'protobuf'\nschema = 'row.proto'\ndelimited = true",
        ),
        (
            "pack",
            "format = 'msgpack'\ncompression = 'gzip'",
            "format = 'msgpack'\ndelimited = true",
        ),
    ] {
        let keys = format!("{}\nprefix = '{prefix}/'", bucket.keys());
        let writer =
            step(&json_lines(FIELDS), &format!("{keys}\n{writing}")).with("row.proto", PROTO);
        writer.with("in", GOOD.repeat(2)).run().exits(0);
        let reader = step(
            &format!("{keys}\n[decode]\n{reading}\n[fields]\n{FIELDS}"),
            TO_STDOUT,
        );
        reader.write("row.proto", PROTO);
        reader.run().exits(0).prints(&GOOD.repeat(2));
        let key = bucket.list(prefix).remove(0);
        assert_eq!(key.ends_with(".avro"), writing.contains("avro"), "{key}");
        if key.ends_with(".avro") {
            reader.write("object", bucket.download(&key).unwrap());
            python(&reader, "apache.py", &["show", "object"])
                .shows(r#"[{"name": "a\nb", "count": 1}"#);
        }
    }
}
