//! How the sink logs in, and what a refusal means.

use std::path::Path;

use weir_tests::{
    Project, Running, Signal,
    mocks::scripted::{Reply, ScriptedServer},
    repository,
};

use super::{DEAD_LETTERS, accepting, ids, sender};
use crate::empty_folder;

const SECRET: &str = "s3cret +/%&=";

/// OAuthLib, as both the token endpoint and the service.
struct Provider {
    process: Running,
    url: String,
    _folder: Project,
}

impl Provider {
    fn start(life: u32, uses: u32) -> Self {
        let (folder, script) = (
            empty_folder(),
            repository().join("tests/servers/oauth/server.py"),
        );
        let arguments = [
            script.to_str().unwrap(),
            &life.to_string(),
            &uses.to_string(),
        ];
        // Only Debian's own Python has Debian's libraries.
        let mut process = folder.program(Path::new("/usr/bin/python3"), &arguments);
        process.until("it listens", |it| it.stdout().ends_with('\n'));
        let url = format!("http://127.0.0.1:{}", process.stdout().trim());
        Self {
            process,
            url,
            _folder: folder,
        }
    }

    /// Sends four records. `keys` extend `oauth`.
    fn run(&self, sink_keys: &str, secret: &str, keys: &str) -> weir_tests::Finished {
        let url = &self.url;
        let keys = format!(
            "{sink_keys}\n[downstream.oauth]\ntoken_url = '{url}/token'\nclient_id = 'weir:client'
             client_secret = '{secret}'\n{keys}\n{DEAD_LETTERS}"
        );
        sender(&format!("{url}/in"), &keys, &ids(["a"; 4]))
            .run()
            .never_says("s3cret")
    }

    fn requests(&self) -> String {
        Vec::from_iter(self.process.stdout().lines().skip(1)).join(", ")
    }
}

#[test]
fn a_bearer_token_or_a_basic_login_goes_with_each_request() {
    let login = |user: &str, keys: &str| {
        let service = accepting();
        let url = service.url().replace("//", &format!("//{user}"));
        sender(&url, keys, &ids(["a", "b"]))
            .run()
            .exits(0)
            .never_says("p%40ss")
            .never_says("p@ss");
        service.requests("")[1].headers["authorization"].clone()
    };
    assert_eq!(login("", "token = 'p@ss'"), "Bearer p@ss");
    assert_eq!(
        login("", "username = 'me'\npassword = 'p@ss'"),
        "Basic bWU6cEBzcw=="
    );
    assert_eq!(login("me:p%40ss@", ""), "Basic bWU6cEBzcw==");
    assert_eq!(
        login("", "headers = { Authorization = 'Key p@ss' }"),
        "Key p@ss"
    );
}

#[test]
fn a_refused_login_fails_the_step_and_no_message() {
    for status in [401, 403] {
        let service = ScriptedServer::start(move |_| Reply::new(status, ""));
        let step = sender(
            &service.url(),
            &format!("token = 't0ken'\n{DEAD_LETTERS}"),
            &ids(["a", "b"]),
        );
        step.run()
            .exits(1)
            .says("check `token`")
            .says("failed 0")
            .never_says("t0ken");
        assert_eq!((service.requests("").len(), &*step.read("dead")), (1, ""));
    }
}

#[test]
fn a_login_that_has_worked_and_is_now_refused_is_tried_minutes_later() {
    let service =
        ScriptedServer::start(|it| Reply::new(if it.body == "a" { 200 } else { 401 }, ""));
    let keys = format!("token = 't'\nbody = 'id'\n{DEAD_LETTERS}\n[stop]\ngrace = '1s'");
    let step = sender(&service.url(), &keys, &ids(["a", "b", "c"]));
    let mut weir = step.start();
    weir.until_logged("check `token`; trying again in 120.0s");
    weir.end_with(Signal::TERM).exits(1).says("failed 0");
    assert_eq!((service.requests("").len(), &*step.read("dead")), (2, ""));
}

#[test]
fn one_oauth_token_serves_all_requests() {
    for keys in [
        "scope = 'read write'",
        "scope = 'write'\nclient_auth = 'post'",
    ] {
        let provider = Provider::start(3600, 100);
        provider
            .run("concurrency = 4", SECRET, keys)
            .exits(0)
            .says("emitted 4,");
        assert_eq!(
            provider.requests(),
            format!("/token 200{}", ", /in 200".repeat(4))
        );
    }
}

#[test]
fn an_oauth_token_is_replaced_when_it_is_revoked() {
    let provider = Provider::start(3600, 3);
    provider
        .run("", SECRET, "scope = 'write'")
        .exits(0)
        .says("emitted 4,");
    let expected = "/token 200, /in 200, /in 200, /in 200, /in 401, /token 200, /in 200";
    assert_eq!(provider.requests(), expected);
}

#[test]
fn an_oauth_token_is_replaced_before_it_expires_and_an_outage_of_its_endpoint_is_waited_out() {
    let mut count = 0;
    let endpoint = ScriptedServer::start(move |_| {
        count += 1;
        let token =
            format!(r#"{{"access_token":"t{count}","token_type":"bearer","expires_in":"0"}}"#);
        Reply::new(if [1, 3].contains(&count) { 503 } else { 200 }, token)
    });
    let keys = format!(
        "oauth = {{ token_url = '{}', client_id = 'i', client_secret = 's', parameters = {{ audience = 'a b' }} }}",
        endpoint.url()
    );
    // A token is used for at least a second.
    let service = ScriptedServer::start(|_| {
        std::thread::sleep(std::time::Duration::from_millis(1100));
        Reply::new(200, "")
    });
    sender(&service.url(), &keys, &ids(["a", "b"]))
        .run()
        .exits(0)
        .says("failed 0");
    let logins = service
        .requests("")
        .into_iter()
        .map(|it| it.headers["authorization"].clone());
    let logins = Vec::from_iter(logins);
    assert!(
        logins[0].starts_with("Bearer t") && logins[0] < logins[1],
        "{logins:?}"
    );
    assert!(endpoint.requests("").len() >= 4);
    assert_eq!(
        endpoint.requests("")[0].body,
        "grant_type=client_credentials&audience=a+b"
    );
}

#[test]
fn a_refused_oauth_client_is_the_sinks_fault() {
    let provider = Provider::start(3600, 100);
    provider
        .run("", "wrong s3cret", "")
        .exits(1)
        .says("invalid_client")
        .says("read 0,");
    provider
        .run("", SECRET, "scope = 'admin'")
        .exits(1)
        .says("invalid_scope")
        .says("read 0,");
    provider
        .run("", SECRET, "scope = 'read'")
        .exits(1)
        .says("check `oauth`")
        .says("failed 0");
    let expected = "/token 401, /token 400, /token 200, /in 401, /token 200, /in 401";
    assert_eq!(provider.requests(), expected);
}
