//! Answering with an output of the child.

use super::{DEAD_LETTERS, LINES, Server, curl, listener, probe_to};
use crate::{PROBE, connectors::conformance::redrive, project};

const REPLY: &str = "type = 'reply'";

fn alerts(more: &str) -> Server {
    let rest = format!(
        "[child]\ncomponent = 'alerts.wasm'\nparameters = {{ max_celsius = 90 }}
         [[downstream]]\nfrom = 'alerts'\n{REPLY}\n[[downstream]]\nfrom = 'readings'\n{more}"
    );
    Server::start(listener("", &rest))
}

fn reading(celsius: u32) -> String {
    format!("{{\"sensor\":\"s\",\"celsius\":{celsius}}}\n")
}

#[test]
fn a_request_is_answered_with_its_records_or_with_nothing() {
    let server = alerts("type = 'discard'");
    let answer = server.post(reading(91), &[]).is(200, "");
    assert_eq!(
        (&*answer.body, answer.header("content-type")),
        (r#"{"sensor":"s","over":1.0}"#, "application/json")
    );
    assert_eq!(server.post(reading(20), &[]).is(200, "").body, "");
    let answer = server
        .post([91, 20, 92].map(reading).concat(), &LINES)
        .is(200, "");
    assert_eq!(
        answer.body,
        "{\"sensor\":\"s\",\"over\":1.0}\n{\"sensor\":\"s\",\"over\":2.0}\n"
    );
    assert_eq!(answer.header("content-type"), "application/x-ndjson");
    server.post("no JSON", &[]).is(422, "JSON");

    assert_eq!(
        alerts(REPLY)
            .post(reading(91), &[])
            .is(200, "")
            .body
            .lines()
            .count(),
        2
    );
}

#[test]
fn each_of_many_simultaneous_senders_gets_its_own_reply() {
    let slow = "parameters = { does = 'sleep', on = '3', millis = 50 }\n[batch]\nconcurrency = 3\nordered = false";
    let server = Server::start(listener("", &probe_to(REPLY, slow)));
    let sent = Vec::from_iter((0..40).map(|it| server.post_meanwhile(&it.to_string(), &[])));
    for (number, sent) in sent.into_iter().enumerate() {
        assert_eq!(sent.join().unwrap().is(200, "").body, number.to_string());
    }
}

#[test]
fn a_reply_has_the_status_and_the_headers_of_its_record_which_stay_text() {
    let keys =
        "status = { field = 'status' }\nheaders = { X-Note = { field = 'note' }, X-Step = 'one' }";
    let fields = "[fields]\nmessage = 'string'\nstatus = { from = 'query', header = 'status' }
        note = { from = 'query', header = 'note' }";
    let server = Server::start(listener("", &probe_to(&format!("{REPLY}\n{keys}"), fields)));
    let with = |query: &str| curl(&format!("{}/?{query}", server.url), "<b>", &[]);
    let answer = with("status=201&note=n").is(201, "<b>");
    assert_eq!(
        ["x-note", "x-step", "content-type", "x-content-type-options"].map(|it| answer.header(it)),
        ["n", "one", "text/plain; charset=utf-8", "nosniff"]
    );
    with("").is(200, "<b>");
    with("status=101").is(422, "200 to 599");
    assert_eq!(
        with("note=n%0D%0AX-Evil:+1")
            .is(422, "line break")
            .header("x-evil"),
        ""
    );
}

#[test]
fn a_reply_waits_for_the_other_sinks_and_is_withheld_if_one_refuses() {
    let service = super::ScriptedServer::start(|it| {
        super::Reply::new(if it.body == "bad" { 400 } else { 200 }, "")
    });
    let other = format!(
        "[[downstream]]\ntype = 'http'\nurl = '{}'\nbody = 'message'",
        service.url()
    );
    let server = Server::start(listener("", &probe_to(REPLY, &other)));
    server.post("good", &[]).is(200, "good");
    assert_eq!(service.requests("POST").len(), 1);
    server.post("bad", &[]).is(422, "400 Bad Request");
}

#[test]
fn a_reply_that_is_too_large_or_of_no_request_fails_its_message() {
    let server = Server::start(listener("max_request_size = '17MiB'", &probe_to(REPLY, "")));
    server
        .post(vec![b'x'; (16 << 20) + 1], &[])
        .is(422, "larger than 16 MiB");
    let twice = Server::start(listener(
        "",
        &probe_to(REPLY, &format!("[[downstream]]\n{REPLY}")),
    ));
    twice.post("a\nb", &[]).is(422, "one line of text");
    let totals = format!("[child]\ncomponent = 'totals.wasm'\n[[downstream]]\n{REPLY}");
    Server::start(listener("", &totals))
        .post(reading(1), &[])
        .is(422, "not from one request");
}

#[test]
fn a_redrive_drops_the_replies_that_nobody_waits_for() {
    let poison = "parameters = { does = 'panic' }";
    let more = format!(
        "{poison}\n{DEAD_LETTERS}\n[[downstream]]\n{}",
        crate::TO_STDOUT
    );
    let server = Server::start(listener("", &probe_to(REPLY, &more)));
    server.post("a", &[]).is(202, "");
    server.step.edit("step.toml", poison, "");
    redrive(&server.step)
        .finish()
        .exits(0)
        .prints("a\n")
        .says("failed 0");
}

#[test]
fn a_reply_needs_a_request_that_is_still_waiting() {
    let check = |step: weir_tests::Project| step.command("check step.toml").exits(2);
    let of_file =
        format!("[source]\ntype = 'file'\npath = '-'\n[child]\n{PROBE}\n[[downstream]]\n{REPLY}");
    check(project(&of_file)).says("only an `http` source");
    check(listener("", &probe_to(REPLY, "[batch]\nack = 'received'"))).says("remove `ack`");
    check(listener(
        "",
        &probe_to(REPLY, &format!("[dead_letter]\n{REPLY}")),
    ))
    .says("use a file or a broker");
}

#[test]
fn a_step_without_a_child_answers_with_what_it_selects() {
    let rest = format!(
        "[[downstream]]\n{REPLY}\nwhere = 'celsius > 0'\nselect = {{ half = '50 / (celsius - 1)' }}"
    );
    let server = Server::start(listener("", &rest));
    let answer = server
        .post([0, 26].map(reading).concat(), &LINES)
        .is(200, "");
    assert_eq!(answer.body, "{\"half\":2}\n");
    server.post(reading(1), &[]).is(422, "divides by zero");
}
