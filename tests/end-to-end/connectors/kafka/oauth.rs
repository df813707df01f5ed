//! Logins with tokens from an OpenID Connect service, which the broker validates.

use rdkafka::producer::BaseRecord;
use serde_json::json;
use weir_tests::{
    Project, Signal,
    host::Host,
    mocks::{
        issuer::{CLIENT_SECRET, Issuer},
        scripted::{Reply, ScriptedServer},
        token_gate::TokenGate,
    },
    servers::kafka::{Kafka, Listener},
    systems::{DEAD, IN, OUT, System, Topics, step},
};

use super::{
    print,
    security::{PEM, filled_topics, relay_one, via_listener},
    state::DEDUPE,
};
use crate::{
    bodies,
    connectors::examples::{converts, example, reading},
    project,
};

const HOUR: u64 = 3600;

/// In seconds. Half of it must outlast the pauses of a busy machine.
const SHORT: u64 = 12;

/// How every token of the issuer begins.
const TOKEN_START: &str = "eyJ";

const ONE_TRY: &str = "[errors]\nfirst_connect = '1ms'";

/// A step that is refused or stopped before it reaches a broker.
fn unconnected(keys: &str, more: &str) -> Project {
    let source = format!("type = 'kafka'\nbrokers = '127.0.0.1:1'\ntopics = 't'\n{keys}");
    print(&source, more)
}

fn keys_at(url: &str) -> String {
    format!("oauth = {{ token_url = '{url}', client_id = 'a', client_secret = 'hunter2' }}")
}

#[test]
fn the_example_logs_in_over_tls() {
    let topics = Topics::on(Kafka::local(), 1);
    topics.kafka.fill(&topics.name(IN), &[reading(1)]);
    let certificates = topics.kafka.certificates();
    let issuer = Issuer::start(HOUR, Some(certificates));
    let step = example("kafka-oauth")
        .variable("SSL_CERT_FILE", certificates.join("ca.pem").display())
        .variable("KAFKA_BROKERS", topics.kafka.brokers_at(Listener::SaslTls))
        .variable("TOPIC", topics.name(IN))
        .variable("TOKEN_URL", &issuer.token_url)
        .variable("CLIENT_SECRET", CLIENT_SECRET);
    step.edit(
        "step.toml",
        "tls =",
        &format!("group = '{}'\ntls =", topics.prefix),
    );
    converts(step.start(), 1);
    let requests = issuer.server.requests("POST /token");
    let forms = Vec::from_iter(requests.iter().map(|it| &it.body));
    assert_eq!(forms, ["grant_type=client_credentials&scope=kafka"]);
}

#[test]
fn a_private_authority_parameters_and_a_secret_in_the_form_work() {
    let topics = filled_topics();
    let issuer = Issuer::start(HOUR, Some(topics.kafka.certificates()));
    let run = |authority: &str| {
        let keys = format!(
            "{}\noauth.tls.ca = '${{AT}}/{authority}.pem'\noauth.client_auth = 'post'\n\
             oauth.parameters.resource = 'a&b=c'",
            issuer.keys()
        );
        relay_one(&topics, Listener::Sasl, &keys).run()
    };
    run("stranger")
        .exits(1)
        .says("the token service gave no token: TLS with");
    run("ca").exits(0);
    assert_eq!(topics.received(OUT), bodies(0..1));
    let request = issuer.server.requests("POST").remove(0);
    assert!(request.body.contains("&resource=a%26b%3Dc&"), "{request:?}");
    assert!(!request.headers.contains_key("authorization"));
}

/// Keeps a source, a changelog, a lookup, a sink and dead letters at work past a token's expiry.
fn outlives_its_tokens(delivery: &str) {
    let (topics, issuer) = (Topics::on(Kafka::local(), 1), Issuer::start(SHORT, None));
    let (kafka, input, table) = (topics.kafka, topics.name(IN), topics.name("table"));
    for name in [&table, &topics.name("keyed")] {
        kafka.create_with(name, 1, &[("cleanup.policy", "compact")]);
    }
    // A compacted topic refuses the records without a key.
    let more = format!(
        "{DEDUPE}\n[dead_letter]\n{}\n[batch]\nduration = '20ms'\n\
         [[lookup]]\non = {{ message = 'key' }}\nfields = {{ tier = 'string' }}\n\
         decode = {{ format = 'json' }}\n\
         [lookup.source]\ntype = 'kafka'\nbrokers = '{}'\ntopics = '{table}'",
        topics.sink(DEAD),
        kafka.brokers
    );
    let keyed = format!("{}'\nkeep = ['key']", topics.name("keyed"));
    let manifest = step(&topics, &more).replace(&format!("{}'", topics.name(OUT)), &keyed);
    let step = via_listener(
        Listener::Sasl,
        &issuer.keys(),
        &format!("{delivery}\n{manifest}"),
    )
    .variable("WEIR_STATE_DIR", "state");
    let mut weir = step.start();
    for round in 1..=2 {
        let (good, bad) = (format!("good {round}"), format!("bad {round}"));
        let record = |body| BaseRecord::to(&input).payload(String::as_bytes(body));
        kafka.produce([record(&good).key(&b"k"[..]), record(&bad)]);
        weir.until("both are committed", |_| topics.committed() == [round * 2]);
        let held = issuer.issued();
        weir.until("the first tokens have expired", |_| {
            round > 1 || issuer.have_expired(held)
        });
    }
    let done = weir.end_with(Signal::TERM).exits(0);
    done.never_says("login").never_says("token");
    assert_eq!(topics.received("keyed"), [b"good 1", b"good 2"]);
    assert_eq!(topics.received(DEAD).len(), 2);

    step.edit("step.toml", "keep = ['key']", "key = 'k'");
    step.command("redrive step.toml").exits(0);
    assert_eq!(topics.received("keyed")[2..], [b"bad 1", b"bad 2"]);
}

#[test]
fn every_client_of_a_step_gets_a_new_token_before_the_last_expires() {
    outlives_its_tokens("");
}

#[test]
fn so_does_the_producer_of_exactly_once_delivery() {
    outlives_its_tokens("delivery = 'exactly-once'");
}

#[test]
fn a_token_service_that_is_down_holds_the_step_back() {
    let (topics, issuer) = (Topics::on(Kafka::local(), 1), Issuer::start(SHORT, None));
    issuer.set_down(true);
    let manifest = step(&topics, "[batch]\nduration = '20ms'");
    let step = via_listener(Listener::Sasl, &issuer.keys(), &manifest);
    let mut weir = step.start();
    weir.until_logged("the token service gave no token: 127.0.0.1");
    issuer.set_down(false);
    topics.put(IN, &bodies(0..1));
    weir.until("one is committed", |_| topics.committed() == [1]);

    issuer.set_down(true);
    weir.until_logged("cannot renew the Kafka token");
    weir.until("the tokens have expired", |_| {
        issuer.have_expired(issuer.issued())
    });
    topics.put(IN, &bodies(1..3));
    weir.until_logged("the source: the token service gave no token");
    assert_eq!(topics.count(OUT), 1);
    issuer.set_down(false);
    weir.until("all are committed", |_| topics.committed() == [3]);
    let done = weir.end_with(Signal::TERM).exits(0);
    done.never_says("was refused").never_says(TOKEN_START);
    assert_eq!(topics.received(OUT), bodies(0..3));
}

#[test]
fn a_refusal_by_the_service_or_by_the_broker_is_named_and_not_repeated() {
    let (topics, issuer) = (filled_topics(), Issuer::start(HOUR, None));
    let run = |keys: &str| {
        let manifest = print(&topics.source(), "").read("step.toml");
        via_listener(Listener::Sasl, keys, &manifest).run().exits(1)
    };
    run(&(issuer.keys().replace(CLIENT_SECRET, "hunter3") + "\noauth.client_auth = 'post'"))
        .says("refused the login of client `weir` (invalid_client); check `client_id`")
        .never_says("hunter3");
    assert_eq!(issuer.server.requests("").len(), 1);
    run(&(issuer.keys() + "\noauth.parameters.audience = 'other'"))
        .says("the login was refused")
        .says("issuer and audience")
        .never_says(TOKEN_START);
}

#[test]
fn an_answer_without_a_usable_token_is_named_and_never_quoted() {
    let elsewhere = ScriptedServer::start(|_| Reply::new(200, ""));
    let token = |text: &str| json!({ "access_token": text }).to_string();
    for (status, body, cause) in [
        (200, "<html>hunter2".to_owned(), "has no `access_token`"),
        (
            200,
            token("hunter2\u{1}a=b"),
            "characters that no token may have",
        ),
        (
            200,
            token(&"hunter2".repeat(10_000)),
            "is larger than 64 KiB",
        ),
        (
            307,
            String::new(),
            "answered 307 Temporary Redirect: check `token_url`",
        ),
        (
            400,
            json!({ "error": "invalid_scope" }).to_string(),
            "check `scope`",
        ),
        (
            400,
            json!({ "error": "hunter2" }).to_string(),
            "answered 400",
        ),
        (429, String::new(), "`errors.first_connect` sets how long"),
    ] {
        let headers = format!("location: {}\r\n", elsewhere.url());
        let service = ScriptedServer::start(move |_| Reply {
            headers: headers.clone(),
            ..Reply::new(status, &body)
        });
        let done = unconnected(&keys_at(&service.url()), ONE_TRY).run();
        done.exits(1).says(cause).never_says("hunter2");
    }
    assert!(elsewhere.requests("").is_empty());
}

#[test]
fn extensions_go_with_each_token() {
    let (topics, issuer) = (filled_topics(), Issuer::start(HOUR, None));
    let gate = TokenGate::start(|_| Ok(()));
    let keys = format!(
        "{}\n{}\n{PEM}\nsasl_extensions = {{ logicalCluster = 'lkc-1', identityPoolId = 'a,b=c' }}",
        topics
            .source()
            .replace(&topics.kafka.brokers, &gate.brokers),
        issuer.keys()
    );
    let step = print(&keys, "[stop]\nmessages = 1");
    let step = step.variable("AT", topics.kafka.certificates().display());
    step.run().exits(0).prints("<0>\n");
    assert_eq!(
        gate.logins()[0][1..],
        ["logicalCluster=lkc-1", "identityPoolId=a,b=c"]
    );
}

#[test]
fn a_bad_login_names_its_key_and_never_the_secret() {
    let good = keys_at("https://issuer.test/token");
    let with = |more: &str| format!("{good}\n{more}");
    let inside = |more: &str| good.replace(" }", &format!(", {more} }}"));
    for (keys, cause) in [
        ("sasl = 'oauthbearer'".to_owned(), "add `oauth`"),
        (with("username = 'a'"), "`username` is for another login"),
        (with("aws = {}"), "`aws` is for another login"),
        (with("sasl = 'plain'"), "`oauth` is for another login"),
        ("sasl_extensions.a = 'b'".to_owned(), "goes with `oauth`"),
        (with("sasl_extensions.a1 = 'b'"), "a name of letters"),
        (
            with(&format!("sasl_extensions.a = '{}'", "b".repeat(4096))),
            "larger than 4 KiB",
        ),
        (
            with("properties.sasl.mechanisms = 'PLAIN'"),
            "Weir gets the tokens itself",
        ),
        (
            "properties.sasl.oauthbearer.client.id = 'a'".to_owned(),
            "the table `oauth`",
        ),
        (keys_at("issuer.test"), "not the URL of a token endpoint"),
        (keys_at("https://a:hunter2@issuer.test"), "without a login"),
        (good.replace("'a'", "''"), "`client_id` is empty"),
        (
            inside("tls = {}").replace("https", "http"),
            "this URL is plain",
        ),
        (
            inside("parameters.grant_type = 'password'"),
            "sends `grant_type` itself",
        ),
    ] {
        let step = unconnected(&keys.replace("hunter2", "${SECRET}"), "");
        let done = step
            .variable("SECRET", "hunter2")
            .command("check step.toml");
        done.exits(2).says(cause).never_says("hunter2");
    }
}

#[test]
fn the_sinks_of_one_transaction_have_one_login() {
    let cluster = "type = 'kafka'\nbrokers = '127.0.0.1:1'";
    let check = |url: &str| {
        let [first, second] = ["http://issuer.test/a", url].map(keys_at);
        project(&format!(
            "delivery = 'exactly-once'\n[child]\ncomponent = 'probe.wasm'\n\
             [source]\n{cluster}\ntopics = 'in'\n[[downstream]]\n{cluster}\ntopic = 'out'\n{first}\n\
             [dead_letter]\n{cluster}\ntopic = 'dead'\n{second}"
        ))
        .command("check step.toml")
    };
    check("http://issuer.test/a").exits(0);
    check("http://issuer.test/b")
        .exits(2)
        .says("this one has another login");
}

#[test]
fn a_tenant_uses_only_its_own_token_service_files_and_credentials() {
    let topics = filled_topics();
    let [own, other] = [(); 2].map(|()| Issuer::start(HOUR, None));
    let brokers = topics.kafka.brokers_at(Listener::Sasl);
    let connect = format!("connect = ['{brokers}', '127.0.0.1:{}']", own.server.port);
    let host = Host::start(project("").with_tenants("", &[("acme", &connect)]));
    let deploy = |manifest: &str| {
        let manifest = manifest.replace(&topics.kafka.brokers, &brokers);
        host.project.write("acme/sent/try.toml", manifest);
        host.command("deploy acme/sent/try.toml --tenant acme")
    };
    let lookup = format!(
        "[[lookup]]\non = {{ message = 'key' }}\nfields = {{ tier = 'string' }}\n\
         decode = {{ format = 'json' }}\n\
         [lookup.source]\ntype = 'kafka'\nbrokers = '{brokers}'\ntopics = '{}'",
        topics.name("table")
    );
    topics.kafka.create(&topics.name("table"), 1);
    let sections = [
        format!("[source]\n{}", topics.source()),
        format!("[[downstream]]\n{}", topics.sink(OUT)),
        format!("[dead_letter]\n{}", topics.sink(DEAD)),
        lookup,
    ];
    let manifest = |odd: usize, keys: &str| {
        let each = sections.iter().enumerate();
        let each = each.map(|(at, it)| match at == odd {
            true => format!("{it}\n{keys}\n"),
            false => format!("{it}\n{}\n", own.keys()),
        });
        String::from_iter(each) + "[child]\ncomponent = 'probe.wasm'"
    };
    let outside = own.keys().replace("http:", "https:") + "\noauth.tls.ca = '../host.toml'";
    for (keys, cause) in [
        (&*other.keys(), "the tenant may not connect to"),
        (&outside, "it leads out of the tenant's folder"),
        (
            "aws.region = 'eu-north-1'",
            "a tenant cannot use the machine's credentials",
        ),
    ] {
        for odd in 0..sections.len() {
            deploy(&manifest(odd, keys)).exits(2).says(cause);
        }
    }
    deploy(&manifest(0, &own.keys())).exits(0);
    weir_tests::eventually("all are delivered", || topics.count(OUT) == 5);
    assert!(other.server.requests("").is_empty());
}
