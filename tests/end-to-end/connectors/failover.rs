//! Several addresses for RabbitMQ and JMS. In the quick tests, each is a proxy before the same broker.

use std::collections::BTreeSet;

use lapin::types::FieldTable;
use weir_tests::{
    Project, Proxy, Signal, free_port, fresh_name,
    host::Host,
    servers::{
        PASSWORD,
        activemq::{ActiveMq, text, url},
        rabbitmq::Rabbit,
    },
    systems::{DEAD, IN, JmsQueues, OUT, Queues, RabbitJmsQueues, System, step},
};

use super::examples::{converts, example, reading};
use crate::{PROBE, TO_STDOUT, bodies, lines, numbered, project, table};

/// The starts of a section for each connector and protocol, which a port completes.
const KINDS: [&str; 3] = [
    "type = 'amqp'\nqueue = 'q'\nuri = 'amqp://127.0.0.1:",
    "type = 'jms'\nqueue = 'q'\nurl = 'amqp://127.0.0.1:",
    "type = 'jms'\nqueue = 'q'\nurl = 'stomp://127.0.0.1:",
];

const ONE_TRY: &str = "[errors]\nfirst_connect = '1ms'";

fn printer(source: &str, more: &str) -> Project {
    project(&format!(
        "[source]\n{source}\n[child]\n{PROBE}\n[batch]\nduration = '20ms'\n\
         [[downstream]]\n{TO_STDOUT}\n{more}"
    ))
}

fn address(port: u16) -> String {
    format!("127.0.0.1:{port}")
}

/// As Weir declares a quorum queue.
fn quorum() -> FieldTable {
    table([
        ("x-queue-type", crate::text("quorum")),
        ("x-delivery-limit", (-1).into()),
    ])
}

/// `port` is the broker's. The source, the sink and the dead letters move to a spare and back.
fn fails_over_and_back(system: &dyn System, port: u16) {
    let (firsts, spare) = (system.proxies().unwrap(), Proxy::new(port, None));
    let set_down = |are_firsts_down: bool| {
        firsts.iter().for_each(|it| it.set_down(are_firsts_down));
        spare.set_down(!are_firsts_down);
    };
    let more = format!(
        "[batch]\nsize = 10\nduration = '20ms'\n[dead_letter]\n{}",
        system.sink(DEAD)
    );
    let failover = format!(
        "failover = {:?}\nqueue =",
        [free_port(), spare.port].map(address)
    );
    let manifest = step(system, &more).replace("queue =", &failover);
    // The sink refuses the one large message of each round.
    let step = project(&manifest.replace("[child]", "max_message_size = 100\n[child]"));
    let mut weir = step.start();
    let distinct = |destination| BTreeSet::from_iter(system.received(destination));
    for round in 1..=3 {
        system.put(IN, &[round.to_string().repeat(200).into_bytes()]);
        system.put(IN, &bodies(round * 100..round * 100 + 100));
        if round > 1 {
            set_down(round == 2);
        }
        weir.until("all are delivered", |_| distinct(OUT).len() == round * 100);
        weir.until("the large one is dead", |_| system.count(DEAD) >= round);
        assert!(round > 1 || spare.connections() == 0);
    }
    let done = weir.end_with(Signal::TERM).exits(0);
    done.says(&format!(
        "using the broker at {} instead",
        address(spare.port)
    ));
    assert_eq!(distinct(OUT), BTreeSet::from_iter(bodies(100..400)));

    set_down(true);
    step.edit("step.toml", "max_message_size = 100\n", "");
    step.command("redrive step.toml").exits(0);
    assert_eq!(distinct(OUT).len(), 303);
}

#[test]
fn rabbitmq() {
    fails_over_and_back(&Queues::new(Rabbit::shared()), Rabbit::shared().port);
}

#[test]
fn jms_over_amqp() {
    let rabbit = Rabbit::shared();
    fails_over_and_back(&RabbitJmsQueues(Queues::new(rabbit)), rabbit.port);
}

#[test]
fn jms_over_stomp() {
    let broker = ActiveMq::shared();
    fails_over_and_back(&JmsQueues::new(broker, "stomp"), broker.stomp_port);
}

#[test]
#[ignore = "run by make test-full"]
fn full_jms_on_artemis() {
    let broker = ActiveMq::shared_artemis();
    for scheme in ["amqp", "stomp"] {
        fails_over_and_back(&JmsQueues::new(broker, scheme), broker.port(scheme));
    }
}

/// Relays from `in` to `out`, slowly enough for a broker to be killed meanwhile.
fn slow_relay(keys: &str) -> Project {
    project(&format!(
        "[source]\n{keys}\nqueue = 'in'\n[[downstream]]\n{keys}\nqueue = 'out'\n\
         [child]\n{PROBE}\ntimeout = '10m'\nparameters = {{ does = 'sleep', millis = 100 }}\n\
         [batch]\nsize = 20\nconcurrency = 1"
    ))
}

#[test]
#[ignore = "run by make test-full"]
fn full_a_cluster_of_rabbitmq_loses_nothing_when_the_node_in_use_is_killed() {
    const COUNT: usize = 2000;
    let nodes = Rabbit::cluster();
    let (client, uri) = (nodes[2].client(), nodes[0].uri());
    for queue in ["in", "out"] {
        client.declare(queue, quorum());
    }
    client.fill("in", &numbered(0..COUNT));
    let others = [nodes[1].port, nodes[2].port].map(address);
    let keys =
        format!("type = 'amqp'\nuri = '{uri}'\nfailover = {others:?}\nqueue_type = 'quorum'");
    let step = slow_relay(&keys);
    let mut weir = step.start();
    weir.until("some are delivered", |_| client.ready("out") >= 100);
    nodes[0].stop(Signal::KILL);
    weir.until_logged("using the broker at");
    let mut seen = BTreeSet::new();
    weir.until("all are delivered", |_| {
        seen.extend(client.drain_texts("out"));
        seen.len() == COUNT
    });
    weir.end_with(Signal::TERM).exits(0);
    assert_eq!(seen, BTreeSet::from_iter(numbered(0..COUNT)));
}

#[test]
#[ignore = "run by make test-full"]
fn full_a_standby_with_the_journal_of_a_killed_artemis_loses_nothing() {
    const COUNT: usize = 1000;
    let mut broker = ActiveMq::artemis();
    for scheme in ["amqp", "stomp"] {
        let (url, standby) = (broker.url_of(scheme), free_port());
        broker.send(
            "in",
            &Vec::from_iter(numbered(0..COUNT).iter().map(|it| text(it))),
        );
        let step = slow_relay(&format!(
            "type = 'jms'\nurl = '{url}'\nfailover = '{}'",
            address(standby)
        ));
        let mut weir = step.start();
        weir.until("some are delivered", |_| broker.depth("out") >= 100);
        broker.stop(Signal::KILL);
        broker.start_artemis_at(standby);
        weir.until("all are settled", |_| broker.depth("in") == 0);
        (weir.end_with(Signal::TERM).exits(0))
            .says(&format!("using the broker at {}", address(standby)));
        let seen = broker.drain("out").into_iter();
        let seen = BTreeSet::from_iter(seen.map(|it| it["body"].as_str().unwrap().to_owned()));
        assert_eq!(seen, BTreeSet::from_iter(numbered(0..COUNT)));
    }
}

#[test]
fn a_stream_keeps_its_checkpoint_when_addresses_are_added_and_used() {
    let (rabbit, name) = (Rabbit::shared(), fresh_name());
    let (first, client) = (Proxy::new(rabbit.port, None), rabbit.client());
    client.declare(&name, table([("x-queue-type", crate::text("stream"))]));
    client.fill(&name, &numbered(0..4));
    let (uri, port) = (rabbit.uri(), first.port);
    let source = format!(
        "type = 'amqp'\nuri = '{uri}'\nport = {port}\nqueue = '{name}'\nqueue_type = 'stream'"
    );
    let step = printer(&source, "[stop]\nmessages = 2").variable("WEIR_STATE_DIR", "state");
    step.run().exits(0).prints(&lines(&numbered(0..2)));
    first.set_down(true);
    step.edit(
        "step.toml",
        "queue =",
        &format!("failover = '{}'\nqueue =", address(rabbit.port)),
    );
    step.run().exits(0).prints(&lines(&numbered(2..4)));
}

#[test]
fn a_durable_subscription_is_checked_and_resumed_at_the_next_address() {
    let (broker, name) = (ActiveMq::shared(), fresh_name());
    let first = Proxy::new(broker.stomp_port, None);
    let source = format!(
        "type = 'jms'\nurl = '{}'\nfailover = '{}'\ntopic = '{name}'\nsubscription = 's'\nclient_id = '{name}'",
        url("stomp", first.port),
        address(broker.stomp_port)
    );
    let step = printer(&source, "[stop]\nmessages = 1");
    let mut weir = step.start();
    weir.until_logged("subscribed to");
    weir.signal(Signal::STOP);
    first.set_down(true);
    broker.send(&format!("topic://{name}"), &[text("kept")]);
    weir.signal(Signal::CONT);
    weir.wait().exits(0).prints("kept\n");
    step.edit(
        "step.toml",
        "subscription =",
        "selector = 'a = 1'\nsubscription =",
    );
    step.run().exits(1).says("a change would cost its backlog");
}

#[test]
fn each_address_has_tls_and_must_match_its_own_certificate() {
    let (rabbit, name) = (Rabbit::shared(), fresh_name());
    rabbit.client().declare(&name, table([]));
    rabbit.client().fill(&name, &["a", "b"]);
    for start in ["type = 'amqp'\nuri", "type = 'jms'\nurl"] {
        let run = |host: &str| {
            let source = format!(
                "{start} = '{}'\nfailover = '{host}:{}'\nqueue = '{name}'\ntls = {{ ca = '${{AT}}/ca.pem', \
                 certificate = '${{AT}}/client.pem', key = '${{AT}}/client.key' }}",
                url("amqps", free_port()),
                rabbit.tls_port
            );
            let step = printer(&source, "[stop]\nmessages = 1");
            step.variable("AT", rabbit.certificates().display()).run()
        };
        run("localhost").exits(1).says("TLS with localhost:");
        run("127.0.0.1").exits(0).says("read 1,");
    }
}

#[test]
fn an_outage_names_every_address_and_a_host_alone_has_the_first_port() {
    for kind in KINDS {
        let [first, second] = [free_port(), free_port()];
        let source = format!(
            "{kind}{first}'\nfailover = '{}, localhost'",
            address(second)
        );
        let done = printer(&source, ONE_TRY).run().exits(1);
        (done.says(&address(first)).says(&address(second))).says(&format!("localhost:{first}"));
    }
}

#[test]
fn a_bad_list_is_refused_without_quoting_a_password() {
    for (failover, cause) in [
        ("amqp://a:hunter2@b", "write `HOST` or `HOST:PORT`"),
        ("a:b", "this is not an address"),
        (&"a,".repeat(17), "list at most 16"),
    ] {
        for kind in KINDS {
            let step = printer(&format!("{kind}1'\nfailover = '${{LIST}}'"), "");
            let done = step.variable("LIST", failover).command("check step.toml");
            done.exits(2).says(cause).never_says("hunter2");
        }
    }
    let java = printer(
        "type = 'jms'\nqueue = 'q'\nurl = 'failover:(amqp://a,amqp://b)'",
        "",
    );
    java.command("check step.toml")
        .exits(2)
        .says("the others in `failover`");
}

#[test]
fn a_tenant_must_be_allowed_every_address() {
    let [first, second, outside] = [(); 3].map(|()| free_port());
    let connect = format!("connect = {:?}", [first, second].map(address));
    let host = Host::start(
        project("")
            .with_tenants("", &[("acme", &connect)])
            .with("acme/in", ""),
    );
    for kind in KINDS {
        let keys = format!(
            "{kind}{first}'\nfailover = {:?}",
            [second, outside].map(address)
        );
        let (keys, file) = (&*keys, "type = 'file'\npath = 'in'");
        let [out, dead] = ["out", "dead"].map(|it| file.replace("'in'", &format!("'{it}'")));
        for [source, sink, dead] in [[keys, &out, &dead], [file, keys, &dead], [file, &out, keys]] {
            let manifest = format!(
                "[source]\n{source}\n[child]\n{PROBE}\n[[downstream]]\n{sink}\n[dead_letter]\n{dead}"
            );
            host.project.write("acme/sent/try.toml", manifest);
            let done = host.command("deploy acme/sent/try.toml --tenant acme");
            (done.exits(2)).says(&format!(
                "the tenant may not connect to `{}`",
                address(outside)
            ));
        }
    }
}

#[test]
fn the_examples_start_while_their_first_broker_is_down() {
    let (rabbit, name) = (Rabbit::shared(), fresh_name());
    let client = rabbit.client();
    client.declare(&name, quorum());
    for (id, file, [first, others]) in [
        (1, "amqp-failover", ["RABBIT_URI", "RABBIT_FAILOVER"]),
        (2, "jms-failover", ["JMS_URL", "JMS_BACKUP"]),
    ] {
        client.fill(&name, &[reading(id)]);
        let step = example(file)
            .variable(first, url("amqp", free_port()))
            .variable(others, address(rabbit.port))
            .variable("QUEUE", &name);
        let mut weir = step.start();
        weir.until_logged("instead");
        assert!(!weir.log().contains(PASSWORD));
        converts(weir, id);
    }
}
