//! What a step does with each answer of a registry.

use serde_json::json;
use weir_tests::{
    Project, Signal, certificates,
    mocks::schema_registry::MockRegistry,
    systems::{IN, OUT, System, Topics},
};

use super::{DEAD_LETTERS, avro_text, json_lines, manifest, printing, reading_schema, step};
use crate::TO_STDOUT;

fn keys(format: &str, registry: &MockRegistry) -> String {
    format!("format = '{format}'\nregistry = '{}'", registry.url())
}

/// Prints the messages of the topic. `more` extends `[decode]`.
fn reading(topics: &Topics, decode: &str, more: &str) -> Project {
    let source = format!("{}\n[decode]\n{decode}\n{more}", topics.source());
    step(&source, &format!("{TO_STDOUT}\n{DEAD_LETTERS}"))
}

/// Registers a schema, and returns a message of it.
fn one_reading(registry: &MockRegistry, sensor: &str) -> Vec<u8> {
    [
        registry.add("readings", "AVRO", reading_schema(&[])),
        avro_text(sensor),
    ]
    .concat()
}

#[test]
fn every_version_is_read_as_the_subjects_and_each_is_fetched_once() {
    let (topics, registry) = (Topics::new(1), MockRegistry::default());
    let subject = format!("{}-value", topics.name(IN));
    let old = registry.add(
        &subject,
        "AVRO",
        reading_schema(&[json!({"name": "n", "type": "int"})]),
    );
    let new = reading_schema(&[
        json!({"name": "count", "type": "long", "aliases": ["n"]}),
        json!({"name": "site", "type": "string", "default": "north"}),
    ]);
    let new = registry.add(&subject, "AVRO", new);
    let old = [old, avro_text("a"), vec![2]].concat();
    let new = [new, avro_text("b"), vec![4], avro_text("south")].concat();
    topics.put(IN, &vec![[old, new]; 20].concat());
    let more = "[fields]\ncount = {}\nsite = {}\n[batch]\nsize = 2\nconcurrency = 4\n[stop]\nmessages = 40";
    let step = reading(&topics, &keys("avro", &registry), more);
    let pair = "{\"count\":1,\"site\":\"north\"}\n{\"count\":2,\"site\":\"south\"}\n";
    step.run().exits(0).prints(&pair.repeat(20));
    assert_eq!(registry.server.requests("GET /schemas/ids/").len(), 2);

    let first = format!("schema = {{ subject = '{subject}', version = 1 }}\n[fields]");
    step.edit("step.toml", "[fields]", &first);
    step.command("check").exits(2).says("has no field `count`");
    step.edit("step.toml", "version = 1", "version = 3");
    step.command("check")
        .exits(2)
        .says("no version `3` of the subject");
}

#[test]
fn a_registry_that_is_down_holds_the_step_back_and_makes_no_message_bad() {
    let (topics, registry) = (Topics::new(1), MockRegistry::default());
    topics.put(
        IN,
        &[one_reading(&registry, "a"), one_reading(&registry, "b")],
    );
    let step = reading(
        &topics,
        &keys("avro", &registry),
        "[stop]\nmessages = 2\ngrace = '100ms'",
    );

    // A stop during the outage leaves the messages in the source.
    registry.state().fault = Some(503);
    let mut weir = step.start();
    weir.until_logged("answered 503");
    weir.end_with(Signal::TERM).prints("");

    let mut weir = step.start();
    for (fault, logged) in [(0, "broke"), (429, "answered 429")] {
        registry.state().fault = Some(fault);
        weir.until_logged(logged);
    }
    assert_eq!(weir.stdout(), "");
    registry.state().fault = None;
    weir.finish()
        .exits(0)
        .prints("{\"sensor\":\"a\"}\n{\"sensor\":\"b\"}\n");
    assert_eq!(step.read("dead"), "");
}

#[test]
fn a_subject_and_a_sinks_schema_are_waited_for_too() {
    let (topics, registry) = (Topics::new(1), MockRegistry::default());
    let (message, avro) = (one_reading(&registry, "a"), keys("avro", &registry));
    let subject = "schema = { subject = 'readings' }";
    let reader = printing(&format!("{avro}\n{subject}")).with("in", &message);
    let sink = format!("{}\n{avro}\n{subject}\n{DEAD_LETTERS}", topics.sink(OUT));
    let writer = step(&json_lines("sensor = 'string'"), &sink).with("in", r#"{"sensor": "a"}"#);
    registry.state().fault = Some(500);
    let mut both = [reader.start(), writer.start()];
    both.iter_mut()
        .for_each(|it| it.until_logged("answered 500"));
    registry.state().fault = None;
    let [read, _] = both.map(|it| it.finish().exits(0));
    read.prints("{\"sensor\":\"a\"}\n");
    assert_eq!(topics.received(OUT), [message]);
}

#[test]
fn only_a_message_that_names_no_usable_schema_is_bad() {
    let (topics, registry) = (Topics::new(1), MockRegistry::default());
    let good = one_reading(&registry, "a");
    let dangling = json!([{"name": "plant.Site", "subject": "gone", "version": 1}]);
    let bad = [
        (b"{}".to_vec(), "does not start with a schema's id"),
        (
            b"\0\0\0\0\x63\x02a".to_vec(),
            "names schema 99, which the registry does not have",
        ),
        (
            registry.add("other", "JSON", "{}"),
            "is JSON Schema, and not Avro",
        ),
        (
            registry.add_referring("other", "AVRO", "\"plant.Site\"", dangling),
            "version 1 of `gone`",
        ),
        (
            registry.add(
                "other",
                "AVRO",
                json!({"type": "int", "doc": "x".repeat(4 << 20)}),
            ),
            "has more than 4",
        ),
        (good[..6].to_vec(), "it ends too soon"),
    ];
    topics.put(
        IN,
        &Vec::from_iter(bad.iter().map(|it| it.0.clone()).chain([good])),
    );
    let step = reading(&topics, &keys("avro", &registry), "[stop]\nmessages = 7");
    step.run().exits(0).prints("{\"sensor\":\"a\"}\n");
    let letters = step.read("dead");
    assert_eq!(letters.lines().count(), bad.len());
    for (letter, (_, reason)) in letters.lines().zip(bad) {
        assert!(letter.contains(reason), "{letter}");
    }

    // The registry has the missing subject now.
    let site = json!({"type": "record", "name": "plant.Site", "fields": []});
    registry.add("gone", "AVRO", site);
    step.command("redrive step.toml").prints("{}\n");
}

#[test]
fn a_wrong_address_or_login_fails_the_step_and_no_message() {
    let folder = certificates::temp_folder();
    let registry = MockRegistry::secure(folder.path());
    let url = registry.url().replace("http:", "https:");
    let run = |keys: &str| {
        let step = printing(&format!(
            "format = 'avro'\n[decode.registry]\n{keys}\n{DEAD_LETTERS}"
        ));
        let finished = (step.write("in", one_reading(&registry, "a")), step.run()).1;
        assert_eq!(step.read("dead"), "");
        finished.never_says("secret")
    };
    let trusting = |authority: &str| {
        format!(
            "url = '{url}'\ntls.ca = '{}'",
            folder.path().join(authority).display()
        )
    };
    let trusted = trusting("ca.pem");
    run(&trusting("stranger.pem")).exits(1).says("TLS with");
    run(&trusted.replace(&url, &format!("{url}/wrong")))
        .exits(1)
        .says("check `registry.url`");

    registry.state().login = Some("Basic YW5uOnNlY3JldA==".to_owned());
    let login = |password: &str| format!("{trusted}\nusername = 'ann'\npassword = '{password}'");
    run(&login("secret")).exits(0).shows("\"a\"");
    run(&login("old-secret"))
        .exits(1)
        .says("refused the login of user `ann`");
    registry.state().login = Some("Bearer secret".to_owned());
    run(&format!("{trusted}\ntoken = 'secret'"))
        .exits(0)
        .shows("\"a\"");
    run(&format!("{trusted}\ntoken = 'old-secret'"))
        .exits(1)
        .says("check `registry.token`");
    registry.state().fault = Some(403);
    run(&trusted).exits(1).says("lacks the right");
}

#[test]
fn a_sink_registers_only_what_it_may() {
    let (topics, registry) = (Topics::new(1), MockRegistry::default());
    let step = step("", "").with("in", r#"{"sensor": "a", "site": "north"}"#);
    let site = json!({"name": "site", "type": "string"});
    step.write("short.avsc", reading_schema(&[]).to_string());
    step.write("long.avsc", reading_schema(&[site]).to_string());
    let run = |schema: &str| {
        let sink = format!(
            "{}\n{}\nschema = {{ subject = 'a/../b?c', {schema} }}",
            topics.sink(OUT),
            keys("avro", &registry)
        );
        step.write(
            "step.toml",
            manifest(&json_lines("sensor = 'string'\nsite = 'string'"), &sink),
        );
        step.run()
    };
    let short = "file = 'short.avsc', omit = ['site']";
    run(&format!("{short}, register = false"))
        .exits(1)
        .says("does not have this schema");
    run(short).exits(0);
    run(&format!("{short}, register = false")).exits(0);
    run("version = 1, omit = ['site']").exits(0);
    run("file = 'long.avsc'")
        .exits(1)
        .says("incompatible with an earlier schema");
    // The subject's schema is neither replaced nor allowed to drop a field.
    run("omit = []")
        .exits(1)
        .says("`plant.Reading` has no field `site`");
    assert_eq!(registry.versions("a/../b?c"), 1);
    assert_eq!(topics.received(OUT), [b"\0\0\0\0\x01\x02a"; 3]);
}

#[test]
fn json_that_breaks_its_schema_fails_alone_on_either_side() {
    let (topics, registry) = (Topics::new(1), MockRegistry::default());
    let schema =
        json!({"type": "object", "properties": {"count": {"type": "integer", "maximum": 9}}});
    let (prefix, json) = (
        registry.add("counts", "JSON", &schema),
        keys("json", &registry),
    );
    let message =
        |count: u32| [&prefix[..], json!({"count": count}).to_string().as_bytes()].concat();
    let reason = "breaks its JSON Schema at `#/properties/count/maximum`";

    let sink = format!(
        "{}\n{json}\nschema = {{ subject = 'counts' }}\n{DEAD_LETTERS}",
        topics.sink(OUT)
    );
    let writer = step(&json_lines("count = 'integer'"), &sink)
        .with("in", "{\"count\": 12345}\n{\"count\": 1}\n");
    writer.run().exits(0).says(reason).never_says("12345");
    assert_eq!(topics.received(OUT), [message(1)]);

    let reader = |more: &str| {
        printing(&format!("{json}\n{more}"))
            .with("in", message(10))
            .run()
    };
    reader("").exits(1).says(reason);
    reader("validate = false")
        .exits(0)
        .prints("{\"count\":10}\n");
    let from_file = printing("format = 'json'\nschema = 'count.json'\n[fields]\ncount = {}");
    let from_file = from_file
        .with("count.json", schema.to_string())
        .with("in", r#"{"count": 10}"#);
    from_file.command("check").exits(0).shows("count: integer");
    from_file.run().exits(1).says(reason);

    // A reference is never loaded from anywhere but the registry.
    let outside = json!({"$ref": format!("file://{}", from_file.path("step.toml").display())});
    from_file.write("count.json", outside.to_string());
    from_file
        .command("check")
        .exits(2)
        .says("not among the schema's references");
}

#[test]
fn protobuf_may_use_a_registrys_built_in_files_and_must_be_the_named_message() {
    let registry = MockRegistry::default();
    let schema = r#"syntax = "proto3"; package shop;
        import "confluent/meta.proto"; import "google/type/date.proto";
        message Order { google.type.Date day = 1 [(confluent.field_meta) = { doc: "when" }]; map<string, int32> n = 2; }
        message Refund { string why = 1; }"#;
    let prefix = registry.add("orders", "PROTOBUF", schema);
    let run = |more: &str, body: &[u8]| {
        printing(&format!("{}\n{more}", keys("protobuf", &registry)))
            .with("in", [&prefix, body].concat())
            .run()
    };
    run("", b"\0\x0a\x02\x18\x05")
        .exits(0)
        .prints("{\"day\":{\"year\":0,\"month\":0,\"day\":5},\"n\":{}}\n");
    run("", b"\x02\x02\x0a\x01x")
        .exits(0)
        .prints("{\"why\":\"x\"}\n");
    run("schema = { subject = 'orders' }", b"\x02\x02\x0a\x01x")
        .exits(1)
        .says("prefix says `shop.Refund`");
    run("", b"\x02\x04")
        .exits(1)
        .says("names no message of its schema");
}

#[test]
fn a_lookup_reads_its_table_through_a_registry() {
    let registry = MockRegistry::default();
    let prefix = registry.add(
        "sites",
        "AVRO",
        reading_schema(&[json!({"name": "floor", "type": "int"})]),
    );
    let lookup = format!(
        "{TO_STDOUT}\n[[lookup]]\non = {{ sensor = 'sensor' }}\nfields = {{ floor = {{}} }}\n\
         source = {{ type = 'file', path = 'table', format = 'whole' }}\n\
         [lookup.decode]\n{}\nschema = {{ subject = 'sites' }}",
        keys("avro", &registry)
    );
    let step = step(&json_lines("sensor = 'string'"), &lookup).with("in", r#"{"sensor": "a"}"#);
    step.write("table", [prefix, avro_text("a"), vec![6]].concat());
    step.run()
        .exits(0)
        .prints("{\"sensor\":\"a\",\"floor\":3}\n");
}

#[test]
fn a_child_is_tested_without_its_registry() {
    let step = printing(
        "format = 'protobuf'\nregistry = '${UNSET}'\nschema.subject = 's'\n[fields]\nraw = 'binary'",
    );
    step.command("inspect step.toml").exits(0).shows("raw");
}
