//! How requests become messages and fields.

use serde_json::{Value, json};

use super::{LINES, Server, curl, listener, probe_to};
use crate::TO_STDOUT;

const GZIP: [&str; 2] = ["-H", "Content-Encoding: gzip"];

pub(super) fn gzip(server: &Server, command: &str) -> Vec<u8> {
    let script = format!("{command} | gzip > body.gz");
    server.step.shell(&script).finish().exits(0);
    std::fs::read(server.step.path("body.gz")).unwrap()
}

#[test]
fn a_request_is_one_message_or_several_as_json_lines() {
    let body = "\u{feff}1\r\n\n  \n2\n3";
    let printed = |keys, arguments: &[&str]| {
        let server = Server::start(listener(
            keys,
            &probe_to(&format!("{TO_STDOUT}\nformat = 'jsonl'"), ""),
        ));
        server.post(body, arguments).is(200, "");
        let lines = server.stop().stdout;
        Vec::from_iter(
            lines
                .lines()
                .map(|it| it.parse::<Value>().unwrap()["message"].take()),
        )
    };
    assert_eq!(printed("", &[]), [body]);
    assert_eq!(
        printed(
            "",
            &["-H", "Content-Type: Application/JSONL; charset=utf-8"]
        ),
        ["1", "2", "3"]
    );
    assert_eq!(printed("format = 'jsonl'", &[]), ["1", "2", "3"]);
    assert_eq!(printed("format = 'whole'", &LINES), [body]);
}

#[test]
fn a_body_may_be_gzipped_chunked_or_without_lines() {
    let server = Server::printing("", "");
    let packed = [gzip(&server, "echo a"), gzip(&server, "echo b")].concat();
    server.post(&packed, &[LINES, GZIP].concat()).is(200, "");
    server
        .post(
            "c",
            &[
                "-H",
                "Transfer-Encoding: chunked",
                "-H",
                "Expect: 100-continue",
            ],
        )
        .is(200, "");
    server.post("\n", &LINES).is(200, "");
    server
        .post(&packed[..packed.len() - 3], &GZIP)
        .is(400, "not valid gzip");
    server
        .post("d", &["-H", "Content-Encoding: br"])
        .is(415, "gzip");
    server.stop().prints("a\nb\nc\n");
}

#[test]
fn method_path_query_headers_and_peer_are_fields_and_credentials_are_not() {
    let keep = "keep = ['method', 'path', 'query', 'headers', 'peer', 'message_id']";
    let fields =
        "[fields]\nsite = { from = 'query', header = 'site' }\nevent = { header = 'X-Event' }";
    let sink = format!("{TO_STDOUT}\nformat = 'jsonl'\n{keep}");
    let server = Server::start(listener("token = 't0ken'", &probe_to(&sink, fields)));
    let headers = [
        "Authorization: Bearer t0ken",
        "Cookie: c00kie",
        "x-event: hot",
        "Idempotency-Key: k",
        "X-Other: o",
    ];
    let arguments = [
        &["-X", "PUT"],
        &LINES[..],
        &headers.map(|it| ["-H", it]).concat(),
    ]
    .concat();
    curl(
        &format!("{}/a%20b?site=n%C3%B8rd+1&x", server.url),
        "\n{}",
        &arguments,
    )
    .is(200, "");
    let printed = server.stop().stdout;
    assert!(
        !printed.contains("t0ken") && !printed.contains("c00kie"),
        "{printed}"
    );
    let mut record: Value = printed.parse().unwrap();
    assert_eq!(record["headers"].take()["x-other"], "o");
    assert!(
        record["peer"]
            .take()
            .as_str()
            .unwrap()
            .starts_with("127.0.0.1:")
    );
    let expected = json!({
        "site": "nørd 1", "event": "hot", "method": "PUT", "path": "/a%20b",
        "query": { "site": "nørd 1", "x": "" }, "headers": null, "peer": null, "message_id": "k#2",
    });
    assert_eq!(record, expected);
}

#[test]
fn other_paths_and_methods_are_refused() {
    let server = Server::printing("path = '/in'", "");
    let at = |server: &Server, path, method| {
        curl(&format!("{}{path}", server.url), path, &["-X", method])
    };
    at(&server, "/in?x", "POST").is(200, "");
    at(&server, "/in/x", "POST").is(404, "`path`");
    assert_eq!(
        at(&server, "/in", "GET").is(405, "").header("allow"),
        "POST, PUT"
    );
    server.stop().prints("/in?x\n");

    let server = Server::printing("path = '/in/*'\nmethods = ['get']", "");
    at(&server, "/in/x/y", "GET").is(200, "");
    at(&server, "/inner", "GET").is(404, "");
    at(&server, "/in/x", "POST").is(405, "");
    server.stop().prints("/in/x/y\n");
}

#[test]
fn a_record_keeps_its_id_only_if_its_request_has_the_same_key() {
    let sink = format!("{TO_STDOUT}\nformat = 'jsonl'\nkeep = ['weir_record_id']");
    let server = Server::start(listener("", &probe_to(&sink, "")));
    let keyed = [LINES, ["-H", "Idempotency-Key: k"]].concat();
    for arguments in [&keyed[..], &keyed, &LINES, &LINES] {
        server.post("same\nsame", arguments).is(200, "");
    }
    let printed = server.stop().stdout;
    let records = Vec::from_iter(printed.lines());
    assert_eq!(records[..2], records[2..4]);
    assert_eq!(std::collections::BTreeSet::from_iter(records).len(), 6);
}

#[test]
fn check_says_what_a_sender_is_promised_and_names_a_bad_key() {
    let check = |keys| listener(keys, &probe_to(TO_STDOUT, "")).command("check step.toml");
    check("")
        .exits(0)
        .shows("At least once")
        .shows("its sender is told why");
    for (keys, cause) in [
        ("path = 'events'", "this is not a path"),
        ("path = '/a/*/b'", "this is not a path"),
        ("methods = []", "no method"),
        ("methods = ['P OST']", "not a method"),
        ("token = ''", "the token is empty"),
        ("hmac = { secret = '' }", "the secret is empty"),
        (
            "hmac = { secret = '?', scheme = 'standard-webhooks' }",
            "not of this `scheme`",
        ),
        ("tls = {}", "a listener needs a certificate"),
        ("max_connections = 0", "1 to 65536"),
        ("max_request_size = '2GiB'", "1 GiB"),
        ("read_timeout = 0", "cannot be turned off"),
        ("replies = 1", "replies"),
    ] {
        check(keys).exits(2).says(cause);
    }
}
