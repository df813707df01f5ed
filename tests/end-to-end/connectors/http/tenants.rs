//! A tenant listens and connects only where it may.

use weir_tests::{eventually, host::Host};

use super::{accepting, address, curl, probe_to};
use crate::project;

#[test]
fn a_tenant_is_kept_to_its_addresses_and_its_folder() {
    let (at, service, other) = (address(), accepting(), accepting());
    let [allowed, denied] = [&service, &other].map(|it| format!("127.0.0.1:{}", it.port));
    let grants = format!("listen = ['{at}']\nconnect = ['{allowed}']");
    let host = Host::start(project("").with_tenants("", &[("acme", &grants)]));
    let deploy = |listen: &str, source: &str, to: &str, sink: &str| {
        let sink = format!("type = 'http'\nurl = 'http://{to}/'\nbody = 'message'\n{sink}");
        let rest = probe_to(&sink, "[[downstream]]\ntype = 'reply'");
        let manifest = format!("[source]\ntype = 'http'\nlisten = '{listen}'\n{source}\n{rest}");
        host.project.write("relay.toml", manifest);
        host.command("deploy relay.toml --tenant acme")
    };
    let oauth = format!(
        "oauth = {{ token_url = 'http://{denied}', client_id = 'i', client_secret = 's' }}"
    );
    for (refused, cause) in [
        (deploy(&allowed, "", &at, ""), "may not listen at"),
        (deploy(&at, "", &denied, ""), "may not connect to"),
        (
            deploy(&at, "", &format!("{allowed}@{denied}"), ""),
            "may not connect to",
        ),
        (deploy(&at, "", &allowed, &oauth), "may not connect to"),
        (
            deploy(&at, "tls.certificate = '../host.toml'", &allowed, ""),
            "the tenant's folder",
        ),
    ] {
        assert!(!refused.says(cause).status.success());
    }

    deploy(&at, "", &allowed, "").exits(0);
    eventually("it relays", || curl(&at, "a", &[]).body == "a");
    // A change of the source opens the same port again.
    deploy(&at, "token = 't'", &allowed, "").exits(0);
    eventually("it has the new keys", || {
        curl(&at, "", &["-X", "GET"]).status == 401
    });
    curl(&at, "b", &["--oauth2-bearer", "t"]).is(200, "b");
    assert_eq!(
        (service.requests("").len(), other.requests("").len()),
        (2, 0)
    );
}
