//! Kafka and a registry, with `confluent-kafka`'s client and serialisers on the other side.

use std::fs;

use rdkafka::{Message, producer::BaseRecord};
use serde_json::{Value, json};
use weir_tests::{
    Project,
    mocks::schema_registry::MockRegistry,
    repository,
    systems::{IN, OUT, System, Topics},
};

use super::{avro_text, json_lines, manifest, python, reading_schema, step};
use crate::{TO_STDOUT, project};

struct Setting {
    topics: Topics<'static>,
    registry: MockRegistry,
    step: Project,
    format: &'static str,
}

impl Setting {
    fn new(format: &'static str) -> Self {
        let (topics, registry, step) = (Topics::new(1), MockRegistry::default(), step("", ""));
        let sources = ["site.proto", "visit.proto"].map(|it| (it.to_owned(), step.read(it)));
        registry.state().sources = sources.into();
        Self {
            topics,
            registry,
            step,
            format,
        }
    }

    #[track_caller]
    fn serialisers(&self, command: &str, destination: &str) -> String {
        let (url, topic) = (self.registry.url(), self.topics.name(destination));
        let arguments = [
            command,
            self.format,
            &url,
            &self.topics.kafka.brokers,
            &topic,
        ];
        python(&self.step, "serialisers.py", &arguments).stdout
    }

    fn keys(&self) -> String {
        format!(
            "format = '{}'\nregistry = '{}'",
            self.format,
            self.registry.url()
        )
    }

    /// A sink that writes keys and values through the registry.
    fn sink(&self, more: &str) -> String {
        format!(
            "{}\n{}\nkey_format = '{}'\n{more}",
            self.topics.sink(OUT),
            self.keys(),
            self.format
        )
    }

    /// Reads the visit that the serialisers wrote, and writes it again for them to read.
    fn relays(&self, decode: &str, types: &str, schemas: &str, json: &str) {
        self.serialisers("produce", IN);
        let fields = types
            .split(", ")
            .map(|it| format!("{} = {{}}\n", it.split_once(':').unwrap().0));
        let source = format!(
            "{}\n[stop]\nmessages = 1\n[decode]\n{}",
            self.topics.source(),
            self.keys()
        );
        let typed = format!(
            "{source}\n{decode}\n[fields]\n{}",
            String::from_iter(fields)
        );
        self.step
            .write("step.toml", manifest(&typed, &self.sink(schemas)));
        self.step.command("check").exits(0).shows(types);
        self.step.run().exits(0);
        self.serialisers("has_visit", OUT);

        // Without a reader's schema, a record is read as it was written.
        let again = source.replace("group = '", "group = 'again");
        self.step.write("step.toml", manifest(&again, TO_STDOUT));
        self.step.run().exits(0).prints(&format!("{json}\n"));
    }

    /// Writes with the subjects that the serialisers have registered.
    fn their_subjects(&self) -> String {
        let topic = self.topics.name(IN);
        format!(
            "schema = {{ subject = '{topic}-value' }}\nkey_schema = {{ subject = '{topic}-key' }}"
        )
    }

    fn assert_same_bytes(&self) {
        let [theirs, ours] =
            [IN, OUT].map(|it| self.topics.kafka.read(&self.topics.name(it)).remove(0));
        assert_eq!(
            (ours.key(), ours.payload()),
            (theirs.key(), theirs.payload())
        );
    }
}

#[test]
fn the_mock_satisfies_confluents_own_client() {
    let registry = MockRegistry::default();
    registry.state().login = Some("Basic YW5uOnNlY3JldA==".to_owned());
    let url = registry.url().replace("://", "://ann:secret@");
    python(&step("", ""), "serialisers.py", &["check_registry", &url]);
}

#[test]
fn avro_with_a_reference_and_a_key_goes_both_ways() {
    let setting = Setting::new("avro");
    setting.relays(
        "",
        "id: integer, site: json, at: timestamp, badge: binary, fee: decimal",
        &setting.their_subjects(),
        r#"{"id":7,"site":{"name":"north"},"at":"2024-01-31T13:05:00.123456Z","badge":{"base64":"AP8="},"fee":12345678901234567890.10}"#,
    );
    setting.assert_same_bytes();
}

#[test]
fn protobuf_with_an_import_and_a_nested_message_goes_both_ways() {
    let setting = Setting::new("protobuf");
    setting.relays(
        "message_type = 'plant.Log.Visit'",
        "id: integer, site: json, at: timestamp, badge: binary, tags: json",
        "schema = { descriptor_set = 'visit.binpb', message_type = 'plant.Log.Visit' }\n\
         key_schema = { descriptor_set = 'visit.binpb' }",
        r#"{"id":7,"site":{"name":"north"},"at":"2024-01-31T13:05:00.123456Z","badge":"AP8=","tags":["a"]}"#,
    );
    // After the schema's id come the indices of the message, and then its fields.
    let [theirs, ours] = [IN, OUT].map(|it| setting.topics.received(it).remove(0));
    assert_eq!(ours[5..], theirs[5..]);
    assert_eq!(
        setting
            .registry
            .versions(&format!("{}-value", setting.topics.name(OUT))),
        1
    );
}

#[test]
fn json_with_a_schema_and_a_reference_goes_both_ways() {
    let setting = Setting::new("json");
    setting.relays(
        "",
        "id: integer, site: json, at: timestamp",
        &setting.their_subjects(),
        r#"{"id":7,"site":{"name":"north"},"at":"2024-01-31T13:05:00.123456Z"}"#,
    );
}

#[test]
fn derived_schemas_are_read_by_the_serialisers_and_grow_with_the_fields() {
    for format in ["avro", "json"] {
        let setting = Setting::new(format);
        let (step, subject) = (&setting.step, format!("{}-value", setting.topics.name(OUT)));
        step.write("in", r#"{"sensor": "boiler", "count": 3}"#);
        let sink = setting.sink("key = { field = 'sensor' }");
        step.write(
            "step.toml",
            manifest(&json_lines("sensor = 'string'"), &sink),
        );
        step.command("check").exits(0);
        assert_eq!(setting.registry.server.requests("").len(), 0);
        step.run().exits(0);
        let shown: Value = setting.serialisers("show", OUT).parse().unwrap();
        assert_eq!(shown, json!(["boiler", {"sensor": "boiler"}]));
        step.edit("step.toml", "[fields]", "[fields]\ncount = 'integer'");
        step.run().exits(0);
        assert_eq!(setting.registry.versions(&subject), 2);
    }
}

#[test]
fn a_tombstone_stays_one_and_a_transaction_has_its_schema() {
    let setting = Setting::new("avro");
    let (topics, name) = (&setting.topics, setting.topics.name(IN));
    let prefix = setting.registry.add(
        &format!("{}-value", topics.name(OUT)),
        "AVRO",
        reading_schema(&[]),
    );
    let body = [prefix, avro_text("boiler")].concat();
    let keyed = || BaseRecord::to(&name).key(&b"k"[..]);
    topics.kafka.produce([keyed().payload(&body[..]), keyed()]);
    let source = format!(
        "{}\n[stop]\nmessages = 2\n[decode]\n{}",
        topics.source(),
        setting.keys()
    );
    let sink = format!(
        "{}\n{}\nkeep = ['key']\nkey_format = 'msgpack'",
        topics.sink(OUT),
        setting.keys()
    );
    let step = project(&format!(
        "delivery = 'exactly-once'\n{}",
        manifest(&source, &sink)
    ));
    step.variable("WEIR_STATE_DIR", "state").run().exits(0);
    let written = topics.kafka.read(&topics.name(OUT));
    let written = Vec::from_iter(written.iter().map(|it| (it.key().unwrap(), it.payload())));
    assert_eq!(
        written,
        [(&b"\xc4\x01k"[..], Some(&body[..])), (b"\xc4\x01k", None)]
    );
}

#[test]
fn the_examples_run() {
    let (topics, registry) = (Topics::new(1), MockRegistry::default());
    let read = |name: &str| {
        fs::read_to_string(repository().join("guests/examples/connectors").join(name)).unwrap()
    };
    let example = |name: &str| read(name).replace("../alerts/", "");
    let prefix = registry.add("readings-value", "AVRO", read("reading.avsc"));
    let reading = |sensor, celsius: f64| {
        [
            prefix.clone(),
            avro_text(sensor),
            celsius.to_le_bytes().into(),
        ]
        .concat()
    };
    topics.put(IN, &[reading("boiler", 93.5), reading("intake", 1.0)]);
    let manifest = format!(
        "name = '{}'\n{}[stop]\nmessages = 2",
        topics.prefix,
        example("avro-registry.toml")
    );
    let step = project(&manifest)
        .with("reading.avsc", read("reading.avsc"))
        .variable("BROKERS", &topics.kafka.brokers)
        .variable("TOPIC", topics.name(IN))
        .variable("ALERTS", topics.name(OUT))
        .variable("REGISTRY", registry.url());
    step.run().exits(0);
    let arguments = [
        "show",
        "avro",
        &registry.url(),
        &topics.kafka.brokers,
        &topics.name(OUT),
    ];
    python(&step, "serialisers.py", &arguments)
        .prints("[\"boiler\", {\"sensor\": \"boiler\", \"over\": 3.5}]\n");
    step.write("step.toml", example("avro-container.toml"));
    step.run()
        .exits(0)
        .prints("{\"sensor\":\"boiler\",\"over\":3.5}\n");
}
