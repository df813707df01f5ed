//! What the sink sends, and what it makes of each answer.

use std::{
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use serde_json::{Value, json};
use weir_tests::{
    certificates, free_port,
    mocks::{
        scripted::{Reply, ScriptedServer},
        service::Service,
    },
};

use super::{DEAD_LETTERS, LINES, Server, accepting, ids, listener, probe_to, sender};

fn bodies(service: &ScriptedServer) -> Vec<String> {
    service.requests("").into_iter().map(|it| it.body).collect()
}

fn targets(service: &ScriptedServer) -> Vec<String> {
    service.requests("").into_iter().map(|it| it.line).collect()
}

/// It gives these answers, and then 200.
fn answering(replies: impl IntoIterator<Item = Reply, IntoIter: Send + 'static>) -> ScriptedServer {
    let mut replies = replies.into_iter();
    ScriptedServer::start(move |_| replies.next().unwrap_or(Reply::new(200, "")))
}

#[test]
fn by_default_each_record_is_posted_as_a_json_object() {
    let service = accepting();
    let step = sender(&format!("{}/in?a=b", service.url()), "", &ids(["a", "b"]));
    step.edit("step.toml", "id = 'string'", "message = { from = 'id' }");
    step.run().exits(0).says("emitted 2,");
    assert_eq!(targets(&service), ["POST /in?a=b"; 2]);
    assert_eq!(
        bodies(&service),
        [r#"{"message":"a"}"#, r#"{"message":"b"}"#]
    );
    let headers = &service.requests("")[0].headers;
    assert_eq!(headers["content-type"], "application/json");
    assert!(!headers.contains_key("idempotency-key") && !headers.contains_key("authorization"));
}

#[test]
fn the_method_the_headers_and_the_body_can_be_chosen() {
    let service = accepting();
    let keys = "method = 'put'\nbody = 'id'\nheaders = { X-Id = { field = 'id' }, Content-Type = 'text/csv' }";
    let rows = ids(["a", "b\r\nX-Evil: 1", &"c".repeat(40_000), ""]);
    let done = sender(&service.url(), &format!("{keys}\n{DEAD_LETTERS}"), &rows).run();
    done.exits(0)
        .says("its `x-id` has a line break")
        .says("larger than 32 KiB");
    assert_eq!(
        (targets(&service), bodies(&service)),
        (vec!["PUT /".into(); 2], vec!["a".into(), String::new()])
    );
    let requests = service.requests("");
    assert_eq!(
        ["x-id", "content-type"].map(|it| &requests[0].headers[it]),
        ["a", "text/csv"]
    );
    assert_eq!(requests[1].headers["content-length"], "0");

    sender(&service.url(), "method = 'GET'", &ids(["a"]))
        .run()
        .exits(0);
    let get = &service.requests("GET /")[0];
    assert!(get.body.is_empty() && !get.headers.contains_key("content-type"));
}

#[test]
fn kept_headers_are_forwarded_except_those_that_describe_the_first_request() {
    let service = accepting();
    let sink = format!(
        "type = 'http'\nurl = '{}'\nkeep = ['headers']",
        service.url()
    );
    let server = Server::start(listener("", &probe_to(&sink, "")));
    let headers = [
        "-H",
        "X-Trace: t",
        "-H",
        "Idempotency-Key: k",
        "-H",
        "Host: other.test",
    ];
    server
        .post("a\nb", &[&LINES[..], &headers].concat())
        .is(200, "");
    assert_eq!(
        bodies(&service),
        [r#"{"message":"a"}"#, r#"{"message":"b"}"#]
    );
    let headers = &service.requests("")[0].headers;
    assert_eq!(
        ["x-trace", "content-type"].map(|it| &headers[it]),
        ["t", "application/json"]
    );
    assert!(service.url().ends_with(&headers["host"]) && !headers.contains_key("idempotency-key"));
}

#[test]
fn fields_in_the_url_are_escaped_and_cannot_lead_elsewhere() {
    let service = accepting();
    let mut rows = ids([
        "a b/å",
        "@x.test//?#&=%2e\\\r\n",
        "..",
        ".",
        "",
        &"x".repeat(9000),
    ])
    .to_vec();
    rows.push(json!({}));
    let url = format!("{}/{{id}}/x?q={{id}}&z", service.url());
    let done = sender(&url, DEAD_LETTERS, &rows)
        .run()
        .exits(0)
        .says("emitted 2, filtered 0, failed 5");
    done.says("is `.` or `..`")
        .says("`id` is null or empty")
        .says("longer than 16 KiB");
    let escaped = [
        "a%20b%2F%C3%A5",
        "%40x.test%2F%2F%3F%23%26%3D%252e%5C%0D%0A",
    ];
    assert_eq!(
        targets(&service),
        escaped.map(|it| format!("POST /{it}/x?q={it}&z"))
    );

    for url in [
        "http://{id}/",
        "http://a.{id}:1/",
        "http://a:{id}/",
        "http://a{id}",
        "{id}://a",
        "http://{id}@a/",
    ] {
        sender(url, "", &[])
            .command("check step.toml")
            .exits(2)
            .says("only in the path and the query");
    }
}

#[test]
fn a_batch_is_one_request_as_an_array_or_as_lines() {
    let sent = |keys: &str, rows: &[Value]| {
        let service = accepting();
        let keys = format!("{keys}\n[batch]\nsize = 2\n{DEAD_LETTERS}");
        sender(&service.url(), &keys, rows).run().exits(0);
        (
            service.requests("")[0].headers["content-type"].clone(),
            bodies(&service),
        )
    };
    let rows = ids(["1", "2", "3", "4", "5"]);
    let (kind, bodies) = sent("batch = 'array'", &rows);
    assert_eq!(kind, "application/json");
    assert_eq!(
        bodies,
        [
            r#"[{"id":"1"},{"id":"2"}]"#,
            r#"[{"id":"3"},{"id":"4"}]"#,
            r#"[{"id":"5"}]"#
        ]
    );
    let (kind, bodies) = sent("batch = 'jsonl'\nbody = 'id'", &rows);
    assert_eq!(kind, "application/x-ndjson");
    assert_eq!(bodies, ["1\n2\n", "3\n4\n", "5\n"]);

    // No record can add another, and none makes a request too large.
    assert_eq!(
        sent("batch = 'array'\nbody = 'id'", &ids(["1", "2,3"])).1,
        ["[1]"]
    );
    assert_eq!(
        sent("batch = 'jsonl'\nbody = 'id'", &ids(["1", "2\n3"])).1,
        ["1\n"]
    );
    let small = "batch = 'array'\nbody = 'id'\nmax_request_size = 4";
    assert_eq!(
        sent(small, &ids(["1", "22", "333", "4"])).1,
        ["[1]", "[22]", "[4]"]
    );
}

#[test]
fn a_refused_batch_is_divided_until_only_the_bad_message_fails() {
    let stored = Arc::new(Mutex::new(String::new()));
    let (kept, mut count) = (stored.clone(), 0);
    let service = ScriptedServer::start(move |request| {
        count += 1;
        match count {
            // It fails once in the midst of the search.
            3 => return Reply::new(503, ""),
            _ if request.body.contains("bad") => return Reply::new(400, ""),
            _ => kept.lock().unwrap().push_str(&request.body),
        }
        Reply::new(200, "")
    });
    let keys = format!("batch = 'jsonl'\nbody = 'id'\n{DEAD_LETTERS}");
    let step = sender(
        &service.url(),
        &keys,
        &ids(["a", "b", "c", "d", "bad", "e"]),
    );
    step.run()
        .exits(0)
        .says("emitted 5, filtered 0, failed 1")
        .says("line 5");
    assert_eq!(*stored.lock().unwrap(), "a\nb\nc\nd\ne\n");
}

#[test]
fn it_has_as_many_requests_open_as_its_concurrency_and_no_more() {
    for (keys, concurrency) in [
        ("", 1),
        ("concurrency = 7", 7),
        ("concurrency = 7\nbatch = 'array'", 7),
    ] {
        let service = Service::start(Duration::from_millis(1));
        service.set_held(true);
        let url = format!("http://127.0.0.1:{}", service.port);
        let step = sender(&url, &format!("{keys}\n[batch]\nsize = 2"), &ids(["a"; 40]));
        let mut weir = step.start();
        weir.until("that many are open", |_| service.count() >= concurrency);
        service.set_held(false);
        weir.finish().exits(0).says("emitted 40,");
        assert_eq!(service.most_at_once(), concurrency);
    }
}

#[test]
fn the_idempotency_key_is_the_same_on_each_attempt_and_each_run() {
    let keys = |keys: &str, header: &str| {
        let service = answering([Reply::new(500, "")]);
        let step = sender(&service.url(), keys, &ids(["a", "a"]));
        step.run().exits(0);
        step.run().exits(0);
        let requests = service.requests("");
        (
            Vec::from_iter(requests.iter().map(|it| it.headers[header].clone())),
            requests[0].body.clone(),
        )
    };
    let (sent, body) = keys("keep = ['weir_record_id']", "idempotency-key");
    assert_eq!(body, r#"{"id":"a"}"#);
    assert_ne!(sent[1], sent[2]);
    assert_eq!(sent, [0, 0, 2, 0, 2].map(|at| sent[at].clone()));
    assert_eq!(
        keys(
            "idempotency_key = 'id'\nidempotency_header = 'X-Once'",
            "x-once"
        )
        .0,
        ["a"; 5]
    );
    let (sent, body) = keys(
        "keep = ['weir_record_id']\nbatch = 'array'",
        "idempotency-key",
    );
    assert_eq!(sent, [0; 3].map(|at| sent[at].clone()));
    assert_eq!(body.matches("weir_record_id").count(), 2);
}

#[test]
fn a_408_a_429_a_5xx_or_no_answer_holds_the_step_back_and_fails_no_message() {
    let service = answering([408, 200, 429, 200, 500, 503, 200, 0].map(|it| Reply::new(it, "")));
    let step = sender(
        &service.url(),
        &format!("body = 'id'\n{DEAD_LETTERS}"),
        &ids(["a", "b", "c", "d"]),
    );
    step.run()
        .exits(0)
        .says("emitted 4, filtered 0, failed 0")
        .says("answered 429");
    assert_eq!(bodies(&service).concat(), "aabbcccdd");

    let silent = Service::start(Duration::ZERO);
    silent.set_held(true);
    let step = sender(
        &format!("http://127.0.0.1:{}", silent.port),
        "timeout = '200ms'",
        &ids(["a"]),
    );
    let mut weir = step.start();
    weir.until_logged("did not answer within 200ms");
    silent.set_held(false);
    weir.finish().exits(0).says("emitted 1,");
}

#[test]
fn a_service_that_is_down_gets_one_request_after_each_wait() {
    let service = answering((0..8).map(|_| Reply::new(503, "")));
    let done = sender(&service.url(), "concurrency = 4", &ids(["a"; 9]))
        .run()
        .exits(0);
    // The first four fail together.
    assert_eq!(
        done.says("emitted 9,").log.matches("trying again").count(),
        5
    );
}

#[test]
fn retry_after_is_obeyed_in_seconds_or_as_a_date_by_all_requests() {
    let date =
        "date: Sun, 06 Nov 1994 08:49:37 GMT\r\nretry-after: Sun, 06 Nov 1994 08:49:39 GMT\r\n";
    for (status, headers) in [(429, "retry-after: 2\r\n"), (503, date)] {
        let times = Arc::new(Mutex::new(Vec::new()));
        let seen = times.clone();
        let service = ScriptedServer::start(move |_| {
            let mut seen = seen.lock().unwrap();
            seen.push(Instant::now());
            // Both of the first two are turned away, and only the first says for how long.
            match seen.len() {
                1 => Reply {
                    headers: headers.into(),
                    ..Reply::new(status, "")
                },
                2 => Reply::new(status, ""),
                _ => Reply::new(200, ""),
            }
        });
        let step = sender(
            &service.url(),
            "concurrency = 2",
            &ids(["a", "b", "c", "d"]),
        );
        step.run()
            .exits(0)
            .says("trying again in 2.0s")
            .says("emitted 4,");
        let times = times.lock().unwrap();
        assert!(
            times.len() == 6 && times[2] - times[0] >= Duration::from_secs(2),
            "{times:?}"
        );
    }
    let service = answering([Reply {
        headers: "retry-after: 99999999999\r\n".into(),
        ..Reply::new(429, "")
    }]);
    let step = sender(&service.url(), "", &ids(["a"]));
    step.start().until_logged("trying again in 3600.0s");
}

#[test]
fn any_other_4xx_makes_that_message_bad() {
    let service =
        ScriptedServer::start(|it| Reply::new(it.body.parse().unwrap(), "it echoes s3cret"));
    let url = format!("{}/hooks/s3cret", service.url());
    let rows = ids(["200", "400", "404", "409", "413", "422", "204"]);
    let step = sender(
        &url,
        &format!("body = 'id'\nconcurrency = 3\n{DEAD_LETTERS}"),
        &rows,
    );
    step.run()
        .exits(0)
        .says("emitted 2, filtered 0, failed 5")
        .never_says("s3cret");
    let letters = step.read("dead");
    for (letter, status) in letters.lines().zip([400, 404, 409, 413, 422]) {
        assert!(
            letter.contains(&format!("answered {status}"))
                && letter.contains(&format!(r#"\"{status}\""#)),
            "{letter}"
        );
    }
    assert_eq!(
        (letters.lines().count(), service.requests("").len()),
        (5, 7)
    );
    sender(&url, "body = 'id'", &rows)
        .run()
        .exits(1)
        .says("line 2: the service answered 400");
}

#[test]
fn a_redirect_is_not_followed_and_fails_no_message() {
    let other = accepting();
    let headers = format!("location: {}\r\n", other.url());
    let service = answering([Reply {
        headers,
        ..Reply::new(307, "")
    }]);
    let done = sender(&service.url(), DEAD_LETTERS, &ids(["a"]))
        .run()
        .exits(1);
    done.says("no redirect is followed").says("failed 0");
    assert!(other.requests("").is_empty());
}

#[test]
fn https_checks_the_certificate_before_anything_is_read() {
    let folder = certificates::temp_folder();
    let service = ScriptedServer::secure(folder.path(), |_| Reply::new(200, ""));
    let trusting = |ca: &str| {
        let tls = format!("tls.ca = '{}/{ca}.pem'", folder.path().display());
        sender(&service.url().replace("http:", "https:"), &tls, &ids(["a"])).run()
    };
    trusting("stranger")
        .exits(1)
        .says("check `tls.ca`")
        .says("read 0,");
    trusting("ca").exits(0);
    assert_eq!(service.requests("").len(), 1);
}

#[test]
fn a_redrive_can_tell_two_sinks_of_one_service_apart() {
    let mut is_first = true;
    let service = ScriptedServer::start(move |it| {
        Reply::new(
            if it.line == "POST /b" && std::mem::take(&mut is_first) {
                400
            } else {
                200
            },
            "",
        )
    });
    let url = service.url();
    let more = format!(
        "[[downstream]]\ntype = 'http'\nurl = '{url}/b'\n[dedupe]\nkey = 'id'\nwithin = '1h'\n{DEAD_LETTERS}"
    );
    let step = sender(&format!("{url}/a"), &more, &ids(["a"]));
    step.command("run step.toml --state state").exits(0);
    step.command("redrive step.toml --state state").exits(0);
    assert_eq!(
        ["POST /a", "POST /b"].map(|it| service.requests(it).len()),
        [1, 2]
    );
}

#[test]
fn check_names_a_bad_key() {
    let url = format!("http://127.0.0.1:{}", free_port());
    let dead_letters = format!("[dead_letter]\ntype = 'http'\nurl = '{url}'");
    for (path, keys, cause) in [
        ("/{di}", "", "has no field `di`"),
        ("/{id", "", "a stray"),
        ("/a/../b", "", "`.` or `..`"),
        ("/{id}", "batch = 'array'", "a whole batch"),
        ("", "method = 'GET'\nbody = 'id'", "a GET has no body"),
        ("", "method = 'CONNECT'", "not a method"),
        (
            "",
            "headers = { Host = { field = 'id' } }",
            "sets the header `host` itself",
        ),
        ("", "headers = { 'a b' = 'c' }", "not the name of a header"),
        ("", "concurrency = 1025", "1 to 1024"),
        ("", "idempotency_header = 'X-Once'", "no key to send"),
        ("", "token = 't'\nusername = 'u'", "two logins"),
        (
            "",
            "token = 't'\nheaders = { Authorization = 'a' }",
            "two logins",
        ),
        ("", "token = ''", "the token is empty"),
        ("", "password = 'p'", "no user is named"),
        ("", &dead_letters, "use a file or a broker"),
    ] {
        sender(&format!("{url}{path}"), keys, &[])
            .command("check step.toml")
            .exits(2)
            .says(cause);
    }
    let own = format!(
        "[source]\ntype = 'http'\nlisten = '{}'\n",
        url.trim_start_matches("http://")
    );
    let step = crate::project(&(own + &probe_to(&format!("type = 'http'\nurl = '{url}/x'"), "")));
    step.command("check step.toml")
        .exits(2)
        .says("its own answer");
}
