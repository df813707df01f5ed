//! Tokens, signatures and TLS at the source. OpenSSL makes the signatures.

use std::time::SystemTime;

use weir_tests::certificates;

use super::{Server, probe_to, requests::gzip};
use crate::{TO_STDOUT, project};

/// The HMAC of what `input` prints, in Base64 or in hex.
fn sign(server: &Server, input: &str, digest: &str, secret: &str, is_hex: bool) -> String {
    let encode = if is_hex { "od -An -v -tx1" } else { "base64" };
    let script = format!(
        "{input} | openssl dgst -{digest} -hmac '{secret}' -binary | {encode} | tr -d ' \\n'"
    );
    server.step.shell(&script).finish().exits(0).stdout
}

fn now() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs()
}

#[test]
fn beyond_loopback_a_token_or_a_signature_is_required() {
    let check = |host: &str, keys: &str| {
        let source = format!("[source]\ntype = 'http'\nlisten = '{host}:8080'\n{keys}");
        project(&format!("{source}\n{}", probe_to(TO_STDOUT, ""))).command("check step.toml")
    };
    for host in ["0.0.0.0", "[::]", "192.0.2.1", "weir.test"] {
        check(host, "").exits(2).says("set `token` or `hmac`");
    }
    check("0.0.0.0", "token = 't'").exits(0);
    check("0.0.0.0", "hmac.secret = 's'").exits(0);
    check("[::1]", "").exits(0);
    check("localhost", "").exits(0);
}

#[test]
fn only_the_right_bearer_token_is_admitted() {
    let server = Server::printing("token = 't0ken'", "");
    assert_eq!(
        server
            .post("none", &[])
            .is(401, "token")
            .header("www-authenticate"),
        "Bearer"
    );
    for wrong in [
        "Bearer t0ke",
        "Bearer t0kens",
        "Bearer",
        "Basic  t0ken",
        "t0ken",
    ] {
        server
            .post("wrong", &["-H", &format!("Authorization: {wrong}")])
            .is(401, "");
    }
    server.post("a", &["--oauth2-bearer", "t0ken"]).is(200, "");
    server
        .post(
            "b",
            &[
                "-H",
                "Authorization: bearer t0ken",
                "-H",
                "Origin: https://a.test",
            ],
        )
        .is(200, "");
    let done = server.stop().prints("a\nb\n").never_says("t0ke");
    assert!(
        (1..6).contains(&done.log.matches("refused 127.0.0.1").count()),
        "{}",
        done.log
    );
}

#[test]
fn without_a_token_a_web_page_cannot_post() {
    let server = Server::printing("", "");
    server
        .post("a", &["-H", "Origin: https://a.test"])
        .is(403, "web page");
    server.stop().prints("");
}

#[test]
fn a_signature_of_the_body_is_checked_as_it_was_sent() {
    let server = Server::printing("hmac.secret = \"It's a Secret to Everybody\"", "");
    // The example in GitHub's documentation.
    let header = "X-Hub-Signature-256: sha256=757107ea0eb2509fc211221cce984b8a37570b6d7586c22c46f4379c8b043e17";
    server.post("Hello, World!", &["-H", header]).is(200, "");
    server
        .post("Hello, World?", &["-H", header])
        .is(401, "is wrong");
    server
        .post("Hello, World!", &["-H", &header[..header.len() - 2]])
        .is(401, "is wrong");
    server
        .post("Hello, World!", &["-H", "X-Hub-Signature-256: sha256="])
        .is(401, "is wrong");
    server.post("Hello, World!", &[]).is(401, "is missing");
    server.stop().prints("Hello, World!\n");

    for digest in ["sha1", "sha512"] {
        let keys = format!("hmac = {{ secret = 's', header = 'X-Sig', algorithm = '{digest}' }}");
        let server = Server::printing(
            &keys,
            "[fields]\nmessage = 'string'\nsig = { header = 'X-Sig', required = true }",
        );
        let packed = gzip(&server, "printf a");
        let header = format!(
            "X-Sig: {}",
            sign(&server, "cat body.gz", digest, "s", false)
        );
        // It gets as far as its fields, where the signature is not to be had.
        server
            .post(packed, &["-H", &header, "-H", "Content-Encoding: gzip"])
            .is(422, "`sig`");
    }
}

#[test]
fn a_signature_with_a_time_must_be_recent() {
    // The secret is `key`, in Base64.
    let server = Server::printing(
        "hmac = { secret = 'whsec_a2V5', scheme = 'standard-webhooks' }",
        "",
    );
    let post = |id: &str, time: u64| {
        let tag = sign(
            &server,
            &format!("printf m1.{time}.a"),
            "sha256",
            "key",
            false,
        );
        let headers = [
            format!("webhook-id: {id}"),
            format!("webhook-timestamp: {time}"),
            format!("webhook-signature: v1,b2xk v1,{tag}"),
        ];
        server.post("a", &headers.each_ref().map(|it| ["-H", it]).concat())
    };
    post("m1", now()).is(200, "");
    post("m2", now()).is(401, "is wrong");
    post("m1", now() - 400).is(401, "300 seconds");
    post("m1", now() + 400).is(401, "300 seconds");

    let server = Server::printing("hmac = { secret = 'whsec_key', scheme = 'stripe' }", "");
    let post = |body: &str, time: u64| {
        let tag = sign(
            &server,
            &format!("printf {time}.a"),
            "sha256",
            "whsec_key",
            true,
        );
        server.post(
            body,
            &[
                "-H",
                &format!("Stripe-Signature: t={time},v1=00,v1={tag},v0=00"),
            ],
        )
    };
    post("a", now()).is(200, "");
    post("b", now()).is(401, "is wrong");
    post("a", now() - 400).is(401, "300 seconds");
}

#[test]
fn tls_is_served_and_can_require_a_certificate() {
    let folder = certificates::temp_folder();
    let file = |name: &str| folder.path().join(name).display().to_string();
    let identity = format!(
        "tls.certificate = '{}'\ntls.key = '{}'",
        file("server.pem"),
        file("server.key")
    );
    let post = |server: &Server, own: &str| {
        let [ca, certificate, key] =
            ["ca.pem", &format!("{own}.pem"), &format!("{own}.key")].map(file);
        server.post(
            own,
            &["--cacert", &ca, "--cert", &certificate, "--key", &key],
        )
    };
    let server = Server::printing(&identity, "");
    post(&server, "stranger").is(200, "");
    super::curl(&server.url.replace("https:", "http:"), "plain", &[]).is(0, "");
    server.stop().prints("stranger\n");

    let server = Server::printing(&format!("{identity}\ntls.ca = '{}'", file("ca.pem")), "");
    post(&server, "stranger").is(0, "");
    post(&server, "client").is(200, "");
    server.stop().prints("client\n").says("TLS failed");
}
