//! How the AMQP source maps a message to fields.

use lapin::{BasicProperties, types::AMQPValue};
use serde_json::{Value, json};
use weir_tests::{
    Finished,
    servers::{USER, rabbitmq::Rabbit},
};

use crate::{PROBE, TO_AMQP, TO_STDOUT, amqp_step, declared_fields::declarer, table, text};

pub fn every_property() -> BasicProperties {
    BasicProperties::default()
        .with_app_id("app".into())
        .with_cluster_id("cluster".into())
        .with_content_encoding("identity".into())
        .with_content_type("text/plain".into())
        .with_correlation_id("correlation".into())
        .with_delivery_mode(2)
        .with_expiration("600000".into())
        .with_message_id("id".into())
        .with_priority(4)
        .with_reply_to("replies".into())
        .with_type("kind".into())
        .with_user_id(USER.into())
        .with_timestamp(1_700_000_000)
        .with_headers(table([
            ("count", AMQPValue::ShortInt(7)),
            (
                "nested",
                AMQPValue::FieldTable(table([("on", AMQPValue::Boolean(true))])),
            ),
            ("none", AMQPValue::Void),
            ("site", text("Tromsø")),
        ]))
}

fn take(
    queue: &str,
    body: &[u8],
    properties: BasicProperties,
    source: &str,
    sink: &str,
) -> Finished {
    let client = Rabbit::shared().client();
    client.declare(queue, table([]));
    client.publish("", queue, body, properties);
    let source = format!("queue = '{queue}'\n{source}");
    amqp_step(
        Rabbit::shared(),
        &source,
        "",
        &format!("{sink}\n[stop]\nmessages = 1"),
    )
    .run()
}

fn record(queue: &str, body: &[u8], source: &str) -> Value {
    let sink = format!("{TO_STDOUT}\nformat = 'jsonl'");
    let done = take(queue, body, every_property(), source, &sink);
    done.exits(0).stdout.parse().unwrap()
}

#[test]
fn every_property_and_the_envelope_are_fields() {
    let expected = json!({
        "message": "body", "queue": "fields", "exchange": "", "routing_key": "fields",
        "delivery_tag": 1, "redelivered": false,
        "headers": { "count": "7", "nested": r#"{"on":true}"#, "none": null, "site": "Tromsø" },
        "app_id": "app", "cluster_id": "cluster", "content_encoding": "identity",
        "content_type": "text/plain", "correlation_id": "correlation", "delivery_mode": 2,
        "expiration": "600000", "message_id": "id", "priority": 4, "reply_to": "replies",
        "type": "kind", "user_id": "weir", "timestamp": "2023-11-14T22:13:20Z",
    });
    let names = expected.as_object().unwrap().keys();
    let fields: String = names.map(|name| format!("{name} = {{}}\n")).collect();
    assert_eq!(
        record("fields", b"body", &format!("[fields]\n{fields}")),
        expected
    );
}

#[test]
fn fields_take_headers_by_name_and_parts_of_a_body_in_a_charset() {
    let fields = "[fields]
        count = { header = 'count', type = 'integer' }
        absent = { header = 'absent' }
        town = { pointer = '/town', charset = 'iso-8859-1' }
        raw = { from = 'message', type = 'binary' }";
    assert_eq!(
        record("parts", b"{\"town\":\"Bod\xf8\"}", fields),
        json!({ "count": 7, "absent": null, "town": "Bodø", "raw": "eyJ0b3duIjoiQm9k+CJ9" })
    );
}

#[test]
fn the_json_envelope_holds_the_whole_message() {
    let fields = "[fields]\nenvelope = 'json'";
    assert_eq!(
        record("envelope", "æ".as_bytes(), fields)["envelope"],
        json!({
            "body": "æ",
            "properties": {
                "appId": "app", "classId": "60", "clusterId": "cluster",
                "contentEncoding": "identity", "contentType": "text/plain",
                "correlationId": "correlation", "deliveryMode": 2, "expiration": "600000",
                "messageId": "id", "priority": 4, "replyTo": "replies", "type": "kind",
                "userId": "weir", "timestamp": 1_700_000_000,
            },
            "headers": { "count": 7, "nested": { "on": true }, "none": null, "site": "Tromsø" },
            "envelope": { "deliveryTag": 1, "exchange": "", "routingKey": "envelope" },
        })
    );
    let binary = record("envelope", b"\xff\0", &format!("binary = true\n{fields}"));
    assert_eq!(binary["envelope"]["body"], "/wA=");
    let refused = take("envelope", b"\xff\0", every_property(), fields, TO_STDOUT);
    refused.exits(1).says("set `binary = true`");
}

#[test]
fn kept_metadata_arrives_with_its_types_and_without_extra_routes() {
    let client = Rabbit::shared().client();
    let mut headers = every_property().headers().clone().unwrap();
    headers.insert(
        "CC".into(),
        AMQPValue::FieldArray(vec![text("kept.copy")].into()),
    );
    client.declare("kept.copy", table([]));
    let sink =
        format!("{TO_AMQP}\nqueue = 'kept.out'\nkeep = ['headers', 'properties', 'routing_key']");
    let sent = every_property().with_headers(headers).with_delivery_mode(1);
    take("kept", b"body", sent, "", &sink).exits(0);

    let delivered = client.drain("kept.out").remove(0);
    assert_eq!(delivered.data, b"body");
    assert_eq!(delivered.properties.user_id(), &None);
    assert_eq!(
        delivered.properties.with_user_id(USER.into()),
        every_property()
    );
    assert_eq!(client.ready("kept.copy"), 1, "only the original went there");
}

#[test]
fn a_message_older_than_max_wait_fails_and_a_young_one_passes() {
    let old = take(
        "old",
        b"body",
        every_property(),
        "max_wait = '1h'",
        TO_STDOUT,
    );
    old.exits(1)
        .says("waited longer than `max_wait`")
        .prints("");
    assert_eq!(Rabbit::shared().client().drain("old").len(), 1);
    let young = take(
        "old",
        b"body",
        Default::default(),
        "max_wait = '1h'",
        TO_STDOUT,
    );
    young.exits(0).prints("body\n");
}

#[test]
fn a_batch_closes_before_its_messages_grow_too_old() {
    let client = Rabbit::shared().client();
    client.declare("hurried", table([]));
    client.fill("hurried", &["one"]);
    let sink = format!("{TO_STDOUT}\n[batch]\nduration = '1h'");
    let step = amqp_step(
        Rabbit::shared(),
        "queue = 'hurried'\nmax_wait = '6s'",
        "",
        &sink,
    );
    step.start()
        .until("it arrives", |it| it.stdout() == "one\n");
}

/// The expected values are those that RabbitMQ's own Java client reads.
#[test]
fn a_header_of_each_type_keeps_its_value() {
    use AMQPValue::*;
    let decimal = |value: i32, scale| {
        let value = value.cast_unsigned();
        DecimalValue(lapin::types::DecimalValue { scale, value })
    };
    let cases = [
        (decimal(-1234, 2), "-12.34"),
        (decimal(-5, 3), "-0.005"),
        (decimal(i32::MIN, 0), "-2147483648"),
        (decimal(1200, 2), "12.00"),
        (
            FieldArray(vec![decimal(-1, 1), Void].into()),
            r#"["-0.1",null]"#,
        ),
        (ShortShortInt(-128), "-128"),
        (ShortShortUInt(255), "255"),
        (ShortInt(i16::MIN), "-32768"),
        (ShortUInt(u16::MAX), "65535"),
        (LongInt(i32::MIN), "-2147483648"),
        (LongUInt(u32::MAX), "4294967295"),
        (LongLongInt(i64::MIN + 1), "-9223372036854775807"),
        (Float(0.1), "0.1"),
        (Double(-0.1 - 0.2), "-0.30000000000000004"),
        (Timestamp(253_402_300_799), "253402300799"),
        (ByteArray(b"raw"[..].into()), "raw"),
    ];
    let (mut sent, mut expected) = (table([]), json!({}));
    for (at, (value, text)) in cases.into_iter().enumerate() {
        sent.insert(at.to_string().into(), value);
        expected[at.to_string()] = text.into();
    }
    let properties = BasicProperties::default().with_headers(sent);
    let sink = format!("{TO_STDOUT}\nformat = 'jsonl'");
    let done = take("types", b"", properties, "[fields]\nheaders = {}", &sink).exits(0);
    assert_eq!(done.stdout.parse::<Value>().unwrap()["headers"], expected);
}

#[test]
fn an_invalid_timestamp_fails_only_in_a_step_that_uses_it() {
    let nanoseconds = || BasicProperties::default().with_timestamp(1_700_000_000_000_000_000);
    let sink = format!("{TO_STDOUT}\n[dead_letter]\ntype = 'file'\npath = 'dead'");
    take("nanoseconds", b"body", nanoseconds(), "", &sink)
        .exits(0)
        .prints("body\n");
    let done = take(
        "nanoseconds",
        b"body",
        nanoseconds(),
        "[fields]\ntimestamp = {}",
        TO_STDOUT,
    );
    done.exits(1).says("too large to be seconds");

    // That message is still in the queue.
    let step = amqp_step(
        Rabbit::shared(),
        "queue = 'nanoseconds'",
        "",
        &format!("{TO_STDOUT}\n[stop]\nmessages = 1"),
    );
    step.edit("step.toml", PROBE, &declarer("timestamp:string"));
    step.run().exits(1).says("too large to be seconds");
}
