//! When a sender is answered, and with what.

use std::{thread::sleep, time::Duration};

use serde_json::json;
use weir_tests::{
    Signal,
    mocks::scripted::{Reply, ScriptedServer},
};

use super::{DEAD_LETTERS, LINES, Server, listener, probe_to};
use crate::TO_STDOUT;

const POISON: &str = "parameters = { does = 'panic', on = 'poison' }";

#[test]
fn a_2xx_comes_only_once_the_sink_has_the_message() {
    let (mut server, service) = Server::held("", "");
    let sent = server.post_meanwhile("a", &[]);
    server
        .weir
        .until("the sink is written to", |_| service.count() == 1);
    sleep(Duration::from_millis(300));
    assert!(!sent.is_finished());
    service.set_held(false);
    sent.join().unwrap().is(200, "");

    service.set_held(true);
    let sent = server.post_meanwhile("b", &[]);
    server
        .weir
        .until("the sink is written to", |_| service.count() == 2);
    server.weir.end_with(Signal::KILL);
    sent.join().unwrap().is(0, "");
}

#[test]
fn a_lone_request_is_not_held_for_the_duration_of_a_batch() {
    let server = Server::printing("", "[batch]\nduration = '1h'\nconcurrency = 1");
    server.post("a", &[]).is(200, "");
    server.post("b", &[]).is(200, "");
    server.stop().prints("a\nb\n");
}

#[test]
fn requests_that_come_while_the_step_is_busy_share_a_batch() {
    let more =
        "parameters = { does = 'sleep', millis = 0 }\n[batch]\nduration = '1h'\nconcurrency = 1";
    let (address, service) = (super::address(), super::Service::start(Duration::ZERO));
    service.set_held(true);
    let step = listener("", &probe_to(&service.sink(), more));
    let mut server = Server::run(step, &["run", "step.toml", "--metrics", &address]);
    let mut sent = vec![server.post_meanwhile("first", &[])];
    server
        .weir
        .until("the sink is written to", |_| service.count() == 1);
    sent.extend((0..5).map(|_| server.post_meanwhile("later", &[])));
    server.weir.until("all are read", |_| {
        let metrics = weir_tests::host::scrape(&address);
        (metrics.lines())
            .any(|it| it.starts_with("weir_step_messages_read_total") && it.ends_with(" 6"))
    });
    service.set_held(false);
    sent.into_iter()
        .for_each(|it| drop(it.join().unwrap().is(200, "")));
    assert_eq!(server.stop().log.matches("going to sleep").count(), 2);
}

#[test]
fn a_bad_message_gets_4xx_with_the_reason_and_does_not_stop_the_step() {
    for errors in ["", "[errors]\nthen = 'skip'"] {
        let server = Server::printing("", &format!("{POISON}\n{errors}"));
        for _ in 0..6 {
            server.post("poison", &[]).is(422, "the probe gave up");
        }
        server.post(b"\xff", &[]).is(422, "UTF-8");
        let answer = server
            .post("a\n\npoison\nb", &LINES)
            .is(422, "line 3: ")
            .json();
        assert_eq!(
            [
                &answer["delivered"],
                &answer["failed"],
                &answer["failures"][0]["line"]
            ],
            [2, 1, 3]
        );
        server.post("c", &[]).is(200, "");
        server
            .stop()
            .prints("a\nb\nc\n")
            .says("read 11, emitted 3, filtered 0, failed 8");
    }
}

#[test]
fn a_dead_lettered_message_gets_202_once_its_letter_is_stored() {
    let server = Server::printing("token = 't0ken'", &format!("{POISON}\n{DEAD_LETTERS}"));
    server
        .post("poison", &["--oauth2-bearer", "t0ken"])
        .is(202, "the probe gave up");
    let letter = server.step.read("dead");
    assert!(
        letter.contains("poison") && letter.contains("POST") && !letter.contains("t0ken"),
        "{letter}"
    );
}

#[test]
fn a_message_that_may_succeed_later_gets_503() {
    let rest = "[fields]\norder = 'string'\nflag = 'boolean'\ncount = 'integer'\nratio = 'number'
        at = 'timestamp'\nprice = 'decimal'\n'full name' = 'string'\nbytes = 'binary'\nextra = 'json'\ntags = 'pairs'
        [[downstream]]\nfrom = 'rows'\ntype = 'discard'\n[[downstream]]\nfrom = 'side_numbers'\ntype = 'discard'
        [child]\ncomponent = 'typed.wasm'\nparameters = { copies = 1 }\n[errors]\nbackoff = '1ms'";
    let order =
        |server: &Server, order: &str| server.post(json!({ "order": order }).to_string(), &[]);
    let server = Server::start(listener("format = 'jsonl'", rest));
    order(&server, "retry").is(503, "not yet");
    order(&server, "refuse").is(422, "it was told to");
    order(&server, "drop").is(200, "");
    order(&server, "abort").is(503, "send it again");
    server.weir.wait().exits(1);

    let server = Server::start(listener(
        "format = 'jsonl'",
        &format!("{rest}\nthen = 'requeue'"),
    ));
    order(&server, "refuse").is(503, "it was told to");
}

#[test]
fn a_record_that_a_sink_refuses_is_reported_to_its_sender_also_in_a_step_with_state() {
    let service =
        ScriptedServer::start(|it| Reply::new(if it.body == "bad" { 400 } else { 200 }, ""));
    let sink = format!("type = 'http'\nurl = '{}'\nbody = 'message'", service.url());
    let dedupe = "[dedupe]\nkey = 'message'\nwithin = '1h'";
    for (more, status) in [
        ("", 422),
        (&format!("{dedupe}\n[errors]\nthen = 'skip'"), 422),
        (&format!("{dedupe}\n{DEAD_LETTERS}"), 202),
    ] {
        let step = listener("", &probe_to(&sink, more));
        let server = Server::run(step, &["run", "step.toml", "--state", "state"]);
        server.post("bad", &[]).is(status, "400 Bad Request");
        server.post("good", &[]).is(200, "");
    }
    let losing = listener("", &probe_to(&sink, dedupe));
    losing
        .command("check step.toml")
        .exits(2)
        .says("add a `[dead_letter]`");
}

#[test]
fn a_dead_letter_has_a_senders_keys_only_if_the_step_reads_them() {
    for (keep, is_stored) in [("", false), ("keep = ['headers']", true)] {
        let sink = format!("type = 'discard'\n{keep}");
        let server = Server::start(listener(
            "",
            &probe_to(&sink, &format!("{POISON}\n{DEAD_LETTERS}")),
        ));
        server.post("poison", &["-H", "X-Api-Key: k3y"]).is(202, "");
        assert_eq!(server.step.read("dead").contains("k3y"), is_stored);
    }
}

#[test]
fn a_relay_sends_the_message_as_it_came_and_a_redirect_for_one_record_fails_only_that() {
    let service =
        ScriptedServer::start(|it| Reply::new(if it.body == "moved" { 301 } else { 200 }, ""));
    let sink = format!(
        "[[downstream]]\ntype = 'http'\nurl = '{}/{{method}}'\nkeep = ['method']",
        service.url()
    );
    let server = Server::start(listener("", &sink));
    server.post("moved", &[]).is(422, "301");
    server.post("{\"a\": 1}", &[]).is(200, "");
    assert_eq!(service.requests("")[1].body, "{\"a\": 1}");
}

#[test]
fn with_dedupe_a_repeated_request_is_delivered_exactly_once_through_a_kill() {
    let more =
        format!("{POISON}\n[dedupe]\nkey = 'message_id'\nwithin = '1h'\n[errors]\nthen = 'skip'");
    let step = listener("", &probe_to("type = 'file'\npath = 'out'", &more));
    step.edit(
        "step.toml",
        "[source]",
        "delivery = 'exactly-once'\n[source]",
    );
    let (run, key) = (
        ["run", "step.toml", "--state", "state"],
        ["-H", "Idempotency-Key: 1"],
    );
    let server = Server::run(step, &run);
    server.post("a", &key).is(200, "");
    server.weir.end_with(Signal::KILL);
    let Server { step, weir, url } = Server::run(server.step, &run);
    let post = |body, arguments: &[&str]| super::curl(&url, body, arguments);
    post("a", &key).is(200, "");
    post("b", &["-H", "Idempotency-Key: 2"]).is(200, "");
    post("poison", &["-H", "Idempotency-Key: 3"]).is(422, "the probe gave up");
    weir.end_with(Signal::TERM).exits(0);
    assert_eq!(step.read("out"), "a\nb\n");
}

#[test]
fn a_full_step_answers_429_and_never_delivers_that_request() {
    let (mut server, service) =
        Server::held("queue_timeout = '500ms'", "[batch]\nprefetch = 1\nsize = 1");
    // Only now is it sure that the step is reading, and so takes the next request at once.
    service.set_held(false);
    server.weir.until("it is running", |_| {
        super::curl(&server.url, "ready", &[]).status == 200
    });
    service.set_held(true);
    let sent = server.post_meanwhile("a", &[]);
    server
        .weir
        .until("the sink is written to", |_| service.count() == 2);
    server.post("b", &[]).is(429, "no room");
    service.set_held(false);
    sent.join().unwrap().is(200, "");
    server.post("c", &[]).is(200, "");
    assert_eq!(service.bodies()[1..], [b"a", b"c"]);
}

#[test]
fn a_stuck_request_gets_503_and_its_repeats_do_not_pile_up() {
    let (server, service) = Server::held("timeout = '2s'", "");
    let mut answers = std::iter::repeat_with(|| server.post("a", &[]));
    answers
        .find(|it| it.status != 429)
        .unwrap()
        .is(503, "within `timeout` (2s)");
    server.post("a", &[]).is(429, "no room");
    assert!(service.count() <= 1);
}

#[test]
fn a_stopping_step_finishes_a_request_that_it_has_begun_and_turns_others_away() {
    let (mut server, service) = Server::held(
        "queue_timeout = '1h'\ntimeout = '1h'",
        "[batch]\nprefetch = 2\nsize = 2",
    );
    let begun = server.post_meanwhile("a\nb\nc\nd\ne", &LINES);
    server
        .weir
        .until("the sink is written to", |_| service.count() == 2);
    let waiting = server.post_meanwhile("f", &[]);
    server.weir.signal(Signal::TERM);
    waiting.join().unwrap().is(503, "stopping");
    server.post("g", &[]).is(503, "stopping");
    service.set_held(false);
    begun.join().unwrap().is(200, "");
    server.weir.wait().exits(0).says("read 5, emitted 5,");
}

#[test]
fn with_ack_on_receipt_a_sender_does_not_wait_for_the_sink() {
    let (server, _service) = Server::held("", "[batch]\nack = 'received'");
    server.post("a", &[]).is(200, "");
    let check =
        listener("", &probe_to(TO_STDOUT, "[batch]\nack = 'received'")).command("check step.toml");
    check.exits(0).shows("At most once");
}
