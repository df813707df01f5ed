use serde_json::{Value as Json, json};
use weir_core::{
    Layout,
    records::{ColumnBuilder, Field, FieldType, Records, Value},
};
use weir_manifest::{Decode, Key};

use super::{
    AvroDecoder, AvroEncoder,
    binary::write_long,
    container::{Codec, Header},
};
use crate::{
    decoder::{DecodeOptions, Decoder},
    encoding::{Input, RowEncoder},
    limits::Limits,
    schemas::{SchemaFormat, SchemaText},
};

const EVERYTHING: &str = include_str!("../../../../tests/formats/schemas/everything.avsc");

fn text(schema: &Json) -> SchemaText {
    SchemaText::single(SchemaFormat::Avro, &schema.to_string()).unwrap()
}

fn decoder(schema: Option<&Json>) -> Result<AvroDecoder, String> {
    AvroDecoder::plan(schema.map(text).as_ref(), None, &Key::default()).map_err(|it| it.message)
}

/// The JSON of the body's records, one a line.
fn run(decoder: &dyn Decoder, body: &[u8]) -> Result<String, String> {
    let config: Decode = serde_json::from_value(json!({"format": "avro"})).unwrap();
    let document = decoder.decode(
        body,
        &DecodeOptions::default(),
        &mut Limits::new(&config, body.len()),
    )?;
    Ok(Vec::from_iter(document.unwrap().parts()).join("\n"))
}

fn decode(schema: &Json, body: &[u8]) -> Result<String, String> {
    run(&decoder(Some(schema))?, body)
}

fn resolve(writer: &Json, reader: &Json, body: &[u8]) -> Result<String, String> {
    let decoder = decoder(Some(reader))?.for_writer(&text(writer))?;
    run(&*decoder, &[&[0; 5], body].concat())
}

fn encode(schema: &Json, json: &str) -> Result<Vec<u8>, String> {
    let fields = vec![Field::new("value", FieldType::Json)];
    let input = Input::of_column(
        0,
        &Layout {
            fields,
            ..Layout::default()
        },
    );
    let column = ColumnBuilder::collect(FieldType::Json, [Value::Json(json)]);
    let (encoder, mut out) = (AvroEncoder::new(&text(schema), &input, false)?, Vec::new());
    encoder
        .encode(&Records::new(1, vec![column]), 0, &mut out)
        .map(|()| out)
}

fn long(number: i64) -> Vec<u8> {
    let mut out = Vec::new();
    write_long(number, &mut out);
    out
}

fn logical(primitive: &str, name: &str) -> Json {
    json!({"type": primitive, "logicalType": name, "precision": 5, "scale": 2})
}

fn fixed(size: usize, name: &str) -> Json {
    json!({"type": "fixed", "name": "F", "size": size, "logicalType": name, "precision": 5, "scale": 2})
}

fn record(name: &str, fields: Json) -> Json {
    json!({"type": "record", "name": name, "fields": fields})
}

fn container(schema: &Json, codec: Codec, count: usize, records: Vec<u8>) -> Vec<u8> {
    let (schema, marker) = (&schema.to_string(), [7; 16]);
    let header = Header {
        schema,
        codec,
        marker,
    };
    let mut out = header.to_bytes();
    header.write_block(count, records, &mut out).unwrap();
    out
}

#[track_caller]
fn assert_fails<T: std::fmt::Debug>(result: Result<T, String>, cause: &str) {
    assert!(
        result.as_ref().is_err_and(|it| it.contains(cause)),
        "{result:.200?}"
    );
}

#[test]
fn logical_types_keep_every_digit_both_ways() {
    let duration = [1_u32, 2, u32::MAX].map(u32::to_le_bytes).concat();
    for (schema, bytes, json) in [
        (logical("bytes", "decimal"), vec![2, 0], "0.00"),
        (logical("bytes", "decimal"), vec![4, 0, 0x80], "1.28"),
        (fixed(3, "decimal"), vec![0xff, 0xff, 0x80], "-1.28"),
        (
            logical("bytes", "big-decimal"),
            vec![6, 2, 0xfb, 6],
            "-0.005",
        ),
        (
            fixed(16, "uuid"),
            Vec::from_iter(0..16),
            "\"00010203-0405-0607-0809-0a0b0c0d0e0f\"",
        ),
        (
            fixed(12, "duration"),
            duration,
            r#"{"months":1,"days":2,"milliseconds":4294967295}"#,
        ),
        (logical("int", "date"), long(-1), "\"1969-12-31\""),
        (
            logical("int", "date"),
            long(i32::MAX.into()),
            "\"+5881580-07-11\"",
        ),
        (
            logical("long", "local-timestamp-millis"),
            long(1),
            "\"1970-01-01T00:00:00.001\"",
        ),
        (
            logical("long", "local-timestamp-nanos"),
            long(-1),
            "\"1969-12-31T23:59:59.999999999\"",
        ),
        (
            logical("long", "timestamp-millis"),
            long(i64::MAX),
            "\"+292278994-08-17T07:12:55.807Z\"",
        ),
        (
            logical("long", "timestamp-millis"),
            long(i64::MIN),
            "\"-292275055-05-16T16:47:04.192Z\"",
        ),
        (
            logical("long", "unknown"),
            long(i64::MIN),
            "-9223372036854775808",
        ),
        (json!("float"), 0.1_f32.to_le_bytes().into(), "0.1"),
        (
            json!("double"),
            f64::INFINITY.to_le_bytes().into(),
            "\"inf\"",
        ),
    ] {
        assert_eq!(decode(&schema, &bytes).as_deref(), Ok(json));
        assert_eq!(encode(&schema, json), Ok(bytes), "{json}");
    }
}

#[test]
fn a_value_that_would_change_is_refused() {
    let site = record("Site", json!([{"name": "name", "type": "string"}]));
    for (schema, json, cause) in [
        (
            logical("bytes", "decimal"),
            "0.125",
            "more than 2 digits after the point",
        ),
        (logical("bytes", "decimal"), "1000", "more than 5 digits"),
        (logical("bytes", "decimal"), "\"1,5\"", "is not a number"),
        (fixed(1, "decimal"), "1.28", "does not fit in 1 bytes"),
        (
            logical("long", "timestamp-millis"),
            "\"1970-01-01T00:00:00.0001Z\"",
            "more precise",
        ),
        (
            logical("long", "timestamp-millis"),
            "\"1970-01-01T00:00:00\"",
            "is not a time",
        ),
        (
            logical("long", "local-timestamp-millis"),
            "\"1970-01-01T00:00:00+02:00\"",
            "is not a time",
        ),
        (
            logical("int", "date"),
            "\"1970-01-01T12:00:00Z\"",
            "more precise",
        ),
        (logical("int", "time-millis"), "86400000", "out of range"),
        (json!("int"), "2147483648", "out of range"),
        (json!("long"), "1.5", "not a whole number"),
        (json!("double"), "9007199254740993", "that a double holds"),
        (json!("float"), "16777217", "does not fit in a `float`"),
        (json!("float"), "1e39", "does not fit in a `float`"),
        (json!("string"), "null", "is null"),
        (json!("string"), r#"{"base64":"/w=="}"#, "is not UTF-8"),
        (
            site.clone(),
            r#"{"name":"a","secret":1}"#,
            "`value` has a member that `Site` lacks",
        ),
        (
            json!({"type": "array", "items": site}),
            "[{}]",
            "`value/0/name` is missing",
        ),
    ] {
        assert_fails(encode(&schema, json), cause);
    }
}

#[test]
fn a_union_takes_the_branch_that_suits_the_value() {
    let [a, b] = ["a", "b"].map(|it| record(it, json!([{"name": it, "type": "int"}])));
    let union =
        json!(["string", "null", "double", "long", a, b, {"type": "array", "items": "int"}]);
    for (json, branch) in [
        ("\"1\"", 0),
        ("null", 1),
        ("1.5", 2),
        ("1", 3),
        (r#"{"a":1}"#, 4),
        (r#"{"b":1}"#, 5),
        ("[1]", 6),
    ] {
        let bytes = encode(&union, json).unwrap();
        assert_eq!(
            (bytes[0] / 2, decode(&union, &bytes).unwrap()),
            (branch, json.to_owned())
        );
    }
}

#[test]
fn schemas_are_resolved_by_the_specifications_rules() {
    let symbols = |symbols: &[&str]| json!({"type": "enum", "name": "E", "symbols": symbols});
    let mut with_default = symbols(&["A"]);
    with_default["default"] = "A".into();
    let mut renamed = record(
        "New",
        json!([
            {"name": "raw", "type": "bytes", "default": "\u{ff}"},
            {"name": "day", "type": [logical("int", "date"), "null"], "default": 1},
            {"name": "inner", "type": record("Inner", json!([{"name": "n", "type": "int", "default": 4}])), "default": {}},
        ]),
    );
    renamed["aliases"] = json!(["old.Old"]);
    let (millis, micros) = (
        logical("long", "timestamp-millis"),
        logical("long", "timestamp-micros"),
    );
    for (writer, reader, bytes, json) in [
        (json!("int"), json!(["null", "float", "long"]), vec![2], "1"),
        (json!("bytes"), json!("string"), b"a".to_vec(), "\"a\""),
        (json!(["null", "int"]), json!("long"), vec![2, 2], "1"),
        (symbols(&["A", "B"]), with_default, vec![2], "\"A\""),
        (millis, micros, vec![2], "\"1970-01-01T00:00:00.001Z\""),
        (
            record("Old", json!([])),
            renamed,
            vec![],
            r#"{"raw":{"base64":"/w=="},"day":"1970-01-02","inner":{"n":4}}"#,
        ),
    ] {
        assert_eq!(resolve(&writer, &reader, &bytes).as_deref(), Ok(json));
    }
    assert_fails(
        resolve(&json!("long"), &json!("int"), &[2]),
        "has a `long` where",
    );
    assert_fails(
        resolve(&json!(["null", "int"]), &json!("int"), &[0]),
        "has a `null` where",
    );
    assert_fails(
        resolve(&symbols(&["A", "B"]), &symbols(&["A"]), &[2]),
        "the reader's enum lacks",
    );
    assert_fails(
        resolve(&record("A", json!([])), &record("B", json!([])), &[]),
        "has a `A` where",
    );
}

#[test]
fn a_block_may_give_its_size() {
    let list = json!({"type": "array", "items": "int"});
    assert_eq!(decode(&list, &[3, 4, 2, 4, 2, 6, 0]).unwrap(), "[1,2,3]");
}

#[test]
fn small_input_cannot_take_much_time_or_memory() {
    let nulls = json!({"type": "array", "items": "null"});
    assert_fails(decode(&nulls, &long(i64::MAX)), "`decode.max_growth`");
    let skipped = record("R", json!([{"name": "dropped", "type": nulls}]));
    assert_fails(
        resolve(&skipped, &record("R", json!([])), &long(i64::MAX)),
        "`decode.max_growth`",
    );
    let endless = record("R", json!([{"name": "next", "type": "R", "default": {}}]));
    assert_fails(decode(&endless, &[]), "`decode.max_depth`");
    assert_fails(decode(&json!("string"), &long(i64::MAX)), "ends too soon");
    let wide = [long(600), vec![1; 600]].concat();
    assert_fails(
        decode(&logical("bytes", "decimal"), &wide),
        "more than 1000 digits",
    );

    let plain = decoder(None).unwrap();
    assert_fails(
        run(
            &plain,
            &container(&json!("null"), Codec::Null, 1 << 60, Vec::new()),
        ),
        "`decode.max_growth`",
    );
    for codec in [Codec::Deflate, Codec::Zstandard] {
        assert_fails(
            run(
                &plain,
                &container(&json!("int"), codec, 1, vec![0; 4 << 20]),
            ),
            "`decode.max_growth`",
        );
    }

    // Both branches fit at every level, until the innermost value fits neither.
    let second = record("B", json!([{"name": "next", "type": ["A", "B"]}]));
    let first = record("A", json!([{"name": "next", "type": ["A", second]}]));
    let nested = format!("{}1{}", "{\"next\":".repeat(60), "}".repeat(60));
    assert_fails(encode(&first, &nested), "takes too long");
}

#[test]
fn damaged_data_and_schemas_give_an_error_or_valid_json() {
    let schema: Json = EVERYTHING.parse().unwrap();
    let value = json!({
        "flag": true, "small": 1, "large": 2, "ratio": 0.5, "celsius": 1.5, "raw": {"base64": "cg=="}, "sensor": "s", "state": "ON",
        "digest": {"base64": "ZGQ="}, "price": 1.5, "cents": -1, "id": "i", "day": 1, "opens": 2, "closes": 3, "sent": 4, "taken": 5,
        "ticked": 6, "either": 7, "counts": {"a": 1}, "parts": [{"code": {"base64": "Yw=="}, "inner": {"code": {"base64": "ZA=="}}}],
    });
    let datum = encode(&schema, &value.to_string()).unwrap();
    let codecs = [Codec::Null, Codec::Deflate, Codec::Snappy, Codec::Zstandard];
    let mut bodies = Vec::from(codecs.map(|it| container(&schema, it, 2, datum.repeat(2))));
    bodies.extend(vec![datum; 12]);
    let (decoder, mut random) = (decoder(Some(&schema)).unwrap(), fastrand::Rng::with_seed(1));
    let mut outcomes = [0; 2];
    for _ in 0..3000 {
        let mut body = random.choice(&bodies).unwrap().clone();
        for _ in 0..random.usize(1..3) {
            let at = random.usize(..body.len());
            body[at] = if random.bool() {
                random.u8(..)
            } else {
                body[random.usize(..body.len())]
            };
        }
        let result = run(&decoder, &body);
        outcomes[usize::from(result.is_ok())] += 1;
        for line in result.iter().flat_map(|it| it.lines()) {
            line.parse::<Json>().unwrap();
            // Whatever is read with this schema can be written with it, and then reads the same.
            match encode(&schema, line) {
                _ if body.starts_with(b"Obj") => {}
                Ok(bytes) => assert_eq!(run(&decoder, &bytes).unwrap(), line),
                Err(cause) => assert!(cause.contains("`precision`"), "{cause}: {line}"),
            }
        }
    }
    assert!(outcomes.iter().all(|&it| it > 300), "{outcomes:?}");
}

#[test]
fn an_invalid_schema_is_refused_with_its_cause() {
    let field = json!({"name": "a", "type": "int"});
    for (schema, cause) in [
        (json!({"name": "a"}), "without a `type`"),
        (json!("integer"), "uses the type `integer`"),
        (json!([["int"]]), "union directly inside"),
        (json!(vec!["int"; 1001]), "more than 1000 types"),
        (json!({"type": "map"}), "without its `values`"),
        (
            json!({"type": "fixed", "name": "F", "size": -1}),
            "no `size`",
        ),
        (
            json!({"type": "enum", "name": "E", "symbols": ["A", "A"]}),
            "distinct `symbols`",
        ),
        (record("R", json!([field, field])), "the field `a` twice"),
    ] {
        assert_fails(decode(&schema, &[]), cause);
    }
}
