//! `type = "http"` and `type = "reply"`. The sender is curl, unless a test needs one that misbehaves.

mod access;
mod answers;
mod conformance;
mod limits;
mod logins;
mod replies;
mod requests;
mod sink;
mod tenants;

use std::{
    io::Write,
    process::{Command, Stdio},
    thread::{self, JoinHandle},
    time::Duration,
};

use serde_json::Value;
use weir_tests::{
    Project, Running, Signal, free_port,
    mocks::{
        scripted::{Reply, ScriptedServer},
        service::Service,
    },
};

use crate::{PROBE, TO_STDOUT, blocks, connectors::jms::example, project};

const DEAD_LETTERS: &str = "[dead_letter]\ntype = 'file'\npath = 'dead'";
const LINES: [&str; 2] = ["-H", "Content-Type: application/x-ndjson"];

#[derive(Debug)]
struct Answer {
    /// 0 if there was none.
    status: u16,
    headers: Value,
    body: String,
}

impl Answer {
    fn header(&self, name: &str) -> &str {
        self.headers[name][0].as_str().unwrap_or_default()
    }

    fn json(&self) -> Value {
        self.body.parse().unwrap()
    }

    #[track_caller]
    fn is(self, status: u16, text: &str) -> Self {
        assert!(
            self.status == status && self.body.contains(text),
            "{self:?}"
        );
        let says_when = self.header("retry-after") == "1";
        assert_eq!(says_when, [429, 503].contains(&status), "{self:?}");
        self
    }
}

fn curl(url: &str, body: impl AsRef<[u8]>, arguments: &[&str]) -> Answer {
    let mut curl = Command::new("curl")
        .args(["--silent", "--noproxy", "*", "--data-binary", "@-", url])
        .args(["--write-out", "%{stderr}%{http_code} %{header_json}"])
        .args(arguments)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    curl.stdin.take().unwrap().write_all(body.as_ref()).unwrap();
    let output = curl.wait_with_output().unwrap();
    let details = String::from_utf8(output.stderr).unwrap();
    let (status, headers) = details.split_once(' ').unwrap();
    Answer {
        status: status.parse().unwrap(),
        headers: headers.parse().unwrap_or_default(),
        body: String::from_utf8_lossy(&output.stdout).into_owned(),
    }
}

fn address() -> String {
    format!("127.0.0.1:{}", free_port())
}

/// A step that listens. `keys` extend `[source]`, and `rest` is the rest of the manifest.
fn listener(keys: &str, rest: &str) -> Project {
    project(&format!(
        "[source]\ntype = 'http'\nlisten = '{}'\n{keys}\n{rest}",
        address()
    ))
}

/// The rest of a manifest, from the probe to `sink`. `more` extends `[child]`.
fn probe_to(sink: &str, more: &str) -> String {
    format!("[[downstream]]\n{sink}\n[child]\n{PROBE}\n{more}")
}

/// A running step that listens.
struct Server {
    step: Project,
    weir: Running,
    url: String,
}

impl Server {
    /// It prints its messages.
    fn printing(keys: &str, more: &str) -> Self {
        Self::start(listener(keys, &probe_to(TO_STDOUT, more)))
    }

    /// It sends its messages to a service, which answers none until it is released.
    fn held(keys: &str, more: &str) -> (Self, Service) {
        let service = Service::start(Duration::ZERO);
        service.set_held(true);
        let sink = format!("{}\nbody = 'message'\nconcurrency = 100", service.sink());
        (Self::start(listener(keys, &probe_to(&sink, more))), service)
    }

    fn start(step: Project) -> Self {
        Self::run(step, &["run", "step.toml"])
    }

    fn run(step: Project, arguments: &[&str]) -> Self {
        let mut weir = step.weir(arguments);
        weir.until("it listens", |it| {
            it.log().contains("listening at") && it.log().ends_with('\n')
        });
        let log = weir.log();
        let url = log.split_once("listening at ").unwrap().1.lines().next();
        let url = url.unwrap().to_owned();
        Self { step, weir, url }
    }

    fn post(&self, body: impl AsRef<[u8]>, arguments: &[&str]) -> Answer {
        curl(&self.url, body, arguments)
    }

    fn post_meanwhile(&self, body: &str, arguments: &'static [&str]) -> JoinHandle<Answer> {
        let (url, body) = (self.url.clone(), body.to_owned());
        thread::spawn(move || curl(&url, body, arguments))
    }

    #[track_caller]
    fn stop(self) -> weir_tests::Finished {
        self.weir.end_with(Signal::TERM).exits(0)
    }
}

/// A step that sends `rows` of JSON to `url`. `keys` extend its `[[downstream]]`.
fn sender(url: &str, keys: &str, rows: &[Value]) -> Project {
    let sink = format!("type = 'http'\nurl = '{url}'\n{keys}");
    let source = "[source]\ntype = 'file'\npath = 'in'\nformat = 'jsonl'\n[fields]\nid = 'string'";
    let input: String = rows.iter().map(|it| format!("{it}\n")).collect();
    project(&format!("{source}\n{}", probe_to(&sink, ""))).with("in", input)
}

fn ids<const N: usize>(ids: [&str; N]) -> [Value; N] {
    ids.map(|id| serde_json::json!({ "id": id }))
}

fn accepting() -> ScriptedServer {
    ScriptedServer::start(|_| Reply::new(200, ""))
}

#[test]
fn the_example_answers_with_the_reading_and_posts_its_alert() {
    let (service, at) = (accepting(), address());
    let step = example("http")
        .variable("LISTEN", &at)
        .variable("ALERTS", service.url());
    let server = Server::run(
        step.variable("TOKEN", "t0ken"),
        &["run", "connectors/step.toml"],
    );
    let commands = blocks("connectors/http.md", "sh").replace("127.0.0.1:8080", &at);
    let sent = server
        .step
        .shell(&format!("export no_proxy='*'\n{commands}"))
        .finish();
    sent.exits(0)
        .prints(r#"{"sensor":"boiler","celsius":93.5}"#);
    let [alert] = &service.requests("POST /sensors/boiler/alerts")[..] else {
        panic!("{:?}", service.requests(""));
    };
    assert_eq!(alert.body, r#"{"sensor":"boiler","over":3.5}"#);
    assert_eq!(alert.headers["idempotency-key"].len(), 32);
    server.stop().says("read 1, emitted 2,");
}
