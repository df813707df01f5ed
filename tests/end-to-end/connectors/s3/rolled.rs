//! A sink that gathers batches into objects, and so holds back their acknowledgements.

use serde_json::json;
use weir_tests::{
    Project, Proxy, Signal, fresh_name,
    host::Host,
    servers::rabbitmq::Rabbit,
    systems::{Bucket, HttpPeers, IN, OUT, System, Topics},
};

use crate::{
    PROBE, bodies,
    connectors::{
        conformance::{connector, outages},
        file::rolled::{FIELDS, dataset, expected, readings},
    },
    lines, numbered, project,
};

/// No test lasts as long, so an object that appears was finished for another reason.
const NEVER: &str = "roll.age = '15m'";

const FROM_FILE: &str = "type = 'file'\npath = 'in'";

/// `more` extends the sink.
fn step(source: &str, bucket: &Bucket, more: &str) -> Project {
    project(&format!(
        "[source]\n{source}\n[[downstream]]\n{}\n{more}",
        bucket.sink(OUT)
    ))
}

fn sizes(bucket: &Bucket) -> Vec<usize> {
    let keys = bucket.list("out/").into_iter();
    keys.map(|it| bucket.download(&it).unwrap().len()).collect()
}

#[test]
fn many_batches_become_one_parquet_object_for_each_partition() {
    let bucket = Bucket::default();
    let more = format!("format = 'parquet'\n{NEVER}\n{FIELDS}\n[batch]\nsize = 50");
    let step = step(&format!("{FROM_FILE}\nformat = 'jsonl'"), &bucket, &more)
        .with("in", readings(0..20_000));
    step.edit("step.toml", "'out/'", "'out/dt={at:%Y-%m-%d}/site={site}/'");
    step.run().exits(0);
    let keys = bucket.list("");
    assert_eq!(keys.len(), 6, "{keys:?}");
    keys.iter()
        .for_each(|key| step.write(key, bucket.download(key).unwrap()));
    assert_eq!(
        dataset(&step, "out", &["id", "dt", "site"]),
        expected(0..20_000)
    );
}

#[test]
fn a_value_cannot_leave_the_prefix() {
    let bucket = Bucket::default();
    let step = step(FROM_FILE, &bucket, "").with("in", "..\n../../other\n");
    step.edit("step.toml", "'out/'", "'out/{message}/'");
    step.run().exits(0);
    let keys = bucket.list("");
    let folders = Vec::from_iter(keys.iter().map(|it| it.rsplit_once('/').unwrap().0));
    assert_eq!(folders, ["out/%2E.%2F..%2Fother", "out/%2E."]);
}

#[test]
fn objects_are_near_their_size_and_in_order() {
    let bucket = Bucket::default();
    let more = format!("{NEVER}\nroll.size = '16KiB'\n[batch]\nsize = 10\nconcurrency = 1");
    step(FROM_FILE, &bucket, &more)
        .with("in", lines(&numbered(0..20_000)))
        .run()
        .exits(0);
    assert!(bucket.received(OUT) == bodies(0..20_000));
    let sizes = sizes(&bucket);
    assert!(
        sizes.len() < 20 && sizes.iter().all(|&it| it <= 16 << 10),
        "{sizes:?}"
    );
}

#[test]
fn a_queue_keeps_its_messages_until_their_object_is_stored() {
    let (bucket, rabbit, queue) = (Bucket::default(), Rabbit::shared(), fresh_name());
    let client = rabbit.client();
    client.declare(&queue, Default::default());
    client.fill(&queue, &numbered(0..5000));
    let source = format!("type = 'amqp'\nuri = '{}'\nqueue = '{queue}'", rabbit.uri());
    let copy = "[[downstream]]\ntype = 'file'\npath = '-'\n[batch]\nsize = 100\nduration = '10ms'";
    let step = step(&source, &bucket, &format!("{NEVER}\n{copy}"));
    for (signal, objects, left) in [(Signal::KILL, 0, 5000), (Signal::TERM, 1, 0)] {
        let mut weir = step.start();
        weir.until("all are read", |it| it.stdout().lines().count() == 5000);
        weir.end_with(signal);
        weir_tests::eventually("the queue is settled", || {
            client.counts(&queue) == Some((left, 0))
        });
        assert_eq!(sizes(&bucket).len(), objects);
    }
    assert_eq!(bucket.count(OUT), 5000);
}

#[test]
fn it_rolls_early_when_the_step_may_take_no_more() {
    let large = lines(&vec!["x".repeat(100_000); 400]);
    for (limit, input, count) in [
        (
            "[batch]\nsize = 10\nprefetch = 100",
            lines(&numbered(0..300)),
            3,
        ),
        ("[stop]\nmessages = 100", lines(&numbered(0..300)), 1),
        // The messages fill the memory, although their records are small.
        (
            "roll.size = '1MiB'\nselect = { n = 'length(message)' }\n[batch]\nmax_bytes = '1MiB'\nconcurrency = 1",
            large,
            2,
        ),
    ] {
        let bucket = Bucket::default();
        step(FROM_FILE, &bucket, &format!("{NEVER}\n{limit}"))
            .with("in", input)
            .run()
            .exits(0);
        assert_eq!(sizes(&bucket).len(), count, "{limit}");
    }
}

#[test]
fn it_rolls_early_when_the_broker_gives_no_more() {
    let (bucket, rabbit, queue) = (Bucket::default(), Rabbit::shared(), fresh_name());
    let client = rabbit.client();
    client.declare(&queue, Default::default());
    // The window that suits the first messages is full long before the step's memory is.
    client.fill(&queue, &vec!["x".repeat(600_000); 32]);
    client.fill(&queue, &vec!["x".repeat(400_000); 100]);
    let source = format!("type = 'amqp'\nuri = '{}'\nqueue = '{queue}'", rabbit.uri());
    let more = format!(
        "{NEVER}\nroll.size = '1MiB'\nselect = {{ n = 'length(message)' }}\n\
         [batch]\nmax_bytes = '1MiB'\nconcurrency = 1\nduration = '10ms'\n[stop]\nmessages = 132"
    );
    step(&source, &bucket, &more).run().exits(0);
    assert_eq!(bucket.count(OUT), 132);
}

#[test]
fn it_rolls_early_when_a_tenants_memory_is_used() {
    let bucket = Bucket::default();
    let keys = format!(
        "memory = '256MiB'\nconnect = ['127.0.0.1:{}']",
        bucket.minio.port
    );
    let manifest = format!(
        "[source]\n{FROM_FILE}\n[[downstream]]\n{}\nprefix = 'out/'\n{NEVER}\nroll.size = '256MiB'\n\
         select = {{ n = 'length(message)' }}",
        bucket.keys()
    );
    let tenants = project("")
        .with_tenants("", &[("acme", &keys)])
        .with("acme/step.toml", manifest);
    let host = Host::start(tenants.with("acme/in", lines(&vec!["x".repeat(100_000); 1000])));
    host.until("acme/step", "state", "finished");
    assert!(bucket.count(OUT) == 1000 && sizes(&bucket).len() > 1);
}

#[test]
fn a_swap_stores_what_the_old_version_has_gathered() {
    let bucket = Bucket::default();
    bucket.put(IN, &bodies(0..10));
    let manifest = format!(
        "[source]\n{0}\nprefix = 'in/'\nformat = 'lines'\npoll = '100ms'\n[[downstream]]\n{0}\nprefix = 'out/'\n{NEVER}",
        bucket.keys()
    );
    let keys = format!("connect = ['127.0.0.1:{}']", bucket.minio.port);
    let tenants = project("").with_tenants("", &[("acme", &keys)]);
    let host = Host::start(tenants.with("acme/step.toml", manifest));
    host.until("acme/step", "in_flight", 10);
    assert_eq!(bucket.count(OUT), 0);
    host.project.edit("acme/step.toml", "'out/'", "'next/'");
    host.until("acme/step", "processed", 10);
    assert_eq!(bucket.received(OUT), bodies(0..10));
}

#[test]
fn an_idle_step_stores_what_it_has_and_ends() {
    let bucket = Bucket::default();
    bucket.put(IN, &bodies(0..10));
    let more = format!(
        "{NEVER}\n[batch]\nduration = '10ms'\n[stop]\nidle = '300ms'\nfirst_message = '10m'"
    );
    step(&bucket.source(), &bucket, &more)
        .run()
        .exits(0)
        .says("no message came");
    assert_eq!(bucket.count(OUT), 10);
}

#[test]
fn a_sender_that_waits_for_its_answer_is_not_held() {
    let (bucket, peers) = (Bucket::default(), HttpPeers::new(1));
    let step = step(&peers.source(), &bucket, NEVER);
    peers.put(IN, &bodies(0..3));
    step.start()
        .until("each is answered", |_| bucket.count(OUT) == 3);
}

#[test]
fn a_failed_message_stops_the_step_once_those_before_it_are_stored() {
    let bucket = Bucket::default();
    let more = format!(
        "{NEVER}\n[batch]\nsize = 10\n[child]\n{PROBE}\nparameters = {{ does = 'panic', on = '<55>' }}"
    );
    let step = step(FROM_FILE, &bucket, &more).with("in", lines(&numbered(0..5000)));
    step.run().exits(1).says("line 56");
    assert_eq!(bucket.received(OUT), bodies(0..55));
}

#[test]
fn a_rebalance_does_not_wait_for_the_age() {
    let (bucket, topics) = (Bucket::default(), Topics::new(2));
    topics.put(IN, &bodies(0..100));
    let copy = "[[downstream]]\ntype = 'file'\npath = '-'\n[batch]\nduration = '10ms'";
    let step = step(&topics.source(), &bucket, &format!("{NEVER}\n{copy}"));
    let mut first = step.start();
    first.until("all are read", |it| it.stdout().lines().count() == 100);
    assert_eq!(bucket.count(OUT), 0);
    let _second = step.start();
    first.until("they are stored", |_| bucket.count(OUT) >= 100);
}

#[test]
fn the_windows_of_a_keyed_child_close_at_the_end_of_its_source() {
    let (bucket, step) = (
        Bucket::default(),
        project("").with_copy_of("guests/examples/visits"),
    );
    let sink = format!("{}\n{NEVER}", bucket.sink(OUT));
    step.edit("step.toml", "type = \"file\"\npath = \"-\"", &sink);
    step.command("run step.toml --state state").exits(0);
    let clicks = |line: Vec<u8>| {
        serde_json::from_slice::<serde_json::Value>(&line).unwrap()["clicks"].clone()
    };
    assert_eq!(
        json!(Vec::from_iter(bucket.received(OUT).into_iter().map(clicks))),
        json!([3, 1, 1, 1])
    );
}

#[test]
fn a_prefix_that_the_source_could_read_and_other_mistakes_are_refused() {
    let keys =
        "type = 's3'\nurl = 'http://127.0.0.1:1'\nregion = 'r'\nanonymous = true\nbucket = 'b'";
    let check = |top: &str, sink: &str| {
        let manifest =
            format!("{top}\n[source]\n{keys}\nprefix = 'in/a=1/'\n[[downstream]]\n{keys}\n{sink}");
        project(&manifest).command("check step.toml")
    };
    let dead_letters =
        format!("prefix = 'out/'\n[dead_letter]\n{keys}\nprefix = 'dead/'\nroll = {{}}");
    for (top, sink, cause) in [
        (
            "",
            "prefix = 'in/a={message}/'",
            "would read what it writes",
        ),
        (
            "",
            "prefix = '{message}/a=1/more/'",
            "would read what it writes",
        ),
        (
            "",
            "prefix = 'out/{mesage}/'\nroll = {}",
            "has no field `mesage`",
        ),
        ("", "prefix = 'out/'\nroll.age = '1h'", "up to 15m"),
        ("", &dead_letters, "where a redrive finds them"),
        (
            "delivery = 'exactly-once'",
            "prefix = 'out/{message}/'",
            "has no transactions",
        ),
    ] {
        check(top, sink).exits(2).says(cause);
    }
    check("", "prefix = 'in/b={message}/'").exits(0);
    check("", "prefix = 'out/{copy}/'").exits(0);
}

/// As [`Bucket`], but the output is rolled.
#[derive(Default)]
struct RolledBucket(Bucket);

impl System for RolledBucket {
    fn source(&self) -> String {
        self.0.source()
    }

    fn sink(&self, destination: &str) -> String {
        self.0.sink(destination)
            + if destination == OUT {
                "\nroll.age = '100ms'"
            } else {
                ""
            }
    }

    fn put(&self, destination: &str, messages: &[Vec<u8>]) {
        self.0.put(destination, messages);
    }

    fn received(&self, destination: &str) -> Vec<Vec<u8>> {
        self.0.received(destination)
    }

    fn variables(&self) -> Vec<(String, String)> {
        self.0.variables()
    }

    fn allows_byte(&self, byte: u8) -> bool {
        self.0.allows_byte(byte)
    }

    fn proxies(&self) -> Option<&[Proxy; 2]> {
        self.0.proxies()
    }
}

mod conformance {
    use super::*;

    connector!([RolledBucket::default()]);
    outages!([RolledBucket::default()]);
}
