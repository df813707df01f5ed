//! Steps without a child of their own.

use serde_json::json;
use weir_tests::{fresh_name, host::Host, servers::rabbitmq::Rabbit};

use super::{broker_keys, two_tenants};

#[test]
fn a_step_without_a_child_is_deployed_shown_and_changed() {
    let (queue, client) = (fresh_name(), Rabbit::shared().client());
    client.declare(&queue, Default::default());
    let host = Host::start(two_tenants(&broker_keys()));
    let deploy = |sections: &str, flags: &str| {
        let source = format!("[source]\ntype = 'amqp'\nuri = '${{URI}}'\nqueue = '{queue}'");
        let manifest = format!("{source}\n[batch]\nduration = '20ms'\n{sections}");
        host.project.write("relay.toml", manifest);
        host.command(&format!("deploy relay.toml --tenant acme{flags}"))
    };
    let chain = || {
        let step = host.until("acme/relay", "state", "running");
        let nodes = step["chain"].as_array().unwrap().iter();
        json!(Vec::from_iter(nodes.map(|it| [&it["kind"], &it["from"]])))
    };
    let sink = "[[downstream]]\ntype = 'file'\npath = 'out'";
    deploy(&format!("{sink}\nwhere = 'n > 1'"), "").exits(0);
    assert_eq!(chain(), json!([["source", null], ["sink", 0]]));
    client.fill(&queue, &[r#"{"n":1}"#, r#"{"n":2}"#]);
    host.until("acme/relay", "processed", 2);
    assert_eq!(host.project.read("acme/out"), "{\"n\":2}\n");
    deploy(sink, " --shadow")
        .exits(1)
        .says("this step has none");

    let further = |timeout| {
        format!(
            "[[downstream]]\ntype = 'child'\ncomponent = 'probe.wasm'\ntimeout = '{timeout}'
            {sink}\nfrom = 'probe.copy'"
        )
    };
    deploy(&further("5s"), "").exits(0);
    assert_eq!(
        chain(),
        json!([["source", null], ["child", 0], ["sink", 1]])
    );
    deploy(&further("6s"), "").exits(0);
    client.fill(&queue, &["last"]);
    host.until("acme/relay", "processed", 3);
    assert!(host.project.read("acme/out").contains("last"));
}
