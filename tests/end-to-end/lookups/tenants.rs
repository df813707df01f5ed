//! Lookups under `weir serve`.

use std::{fs, io::Write, net::TcpStream};

use weir_tests::{
    eventually, free_port,
    host::{ADMIN_TOKEN, Host},
    repository,
};

use super::{CSV, tiers};
use crate::{PROBE, project};

/// A host whose tenant `acme` has `keys`, and may listen at the returned address.
fn host(keys: &str) -> (Host, String) {
    let address = format!("127.0.0.1:{}", free_port());
    let keys = format!("listen = ['{address}']\n{keys}");
    let project = project("").with_tenants("", &[("acme", &keys)]);
    let host = Host::start(project.with("acme/customers.csv", "id,tier\n1,gold\n"));
    (host, address)
}

/// `more` extends `[child]`.
fn deploy(host: &Host, address: &str, more: &str, flags: &str) -> weir_tests::Finished {
    let manifest = format!(
        "[source]\ntype = 'socket'\nlisten = '{address}'\n[batch]\nsize = 1\n\
         [[downstream]]\ntype = 'file'\npath = 'out'\nformat = 'jsonl'\n[child]\n{PROBE}\n{more}"
    );
    host.project.write("step.toml", manifest);
    host.command(&format!("deploy step.toml --tenant acme{flags}"))
}

/// Sends a message of customer 1, and returns its record.
fn relay(host: &Host, address: &str) -> String {
    let before = host.project.read("acme/out").len();
    let mut stream = None;
    eventually("the step listens", || {
        stream = TcpStream::connect(address).ok();
        stream.is_some()
    });
    stream.unwrap().write_all(b"{\"customer\": 1}\n").unwrap();
    let added = || host.project.read("acme/out").split_off(before);
    eventually("the record is written", || added().ends_with('\n'));
    added()
}

#[test]
fn a_swap_keeps_the_table_and_a_shadow_gets_its_values() {
    let (host, address) = host("");
    let lookup = tiers(CSV, "");
    deploy(&host, &address, &lookup, "").exits(0);
    assert!(relay(&host, &address).contains("gold"));
    deploy(&host, &address, &format!("timeout = '1m'\n{lookup}"), "").exits(0);
    host.until("acme/step", "swaps", 1);
    assert!(relay(&host, &address).contains("gold"));
    assert_eq!(host.running.log().matches("has 1 row,").count(), 1);

    host.project
        .write("acme/customers.csv", "id,tier\n1,lead\n");
    eventually("it follows the file", || {
        relay(&host, &address).contains("lead")
    });
    std::thread::scope(|scope| {
        let flags = " --shadow --batches 2 --duration 5m";
        let shadow = scope.spawn(|| deploy(&host, &address, &lookup, flags));
        while !shadow.is_finished() {
            relay(&host, &address);
        }
        shadow.join().unwrap().exits(0);
    });
}

#[test]
fn a_table_must_be_in_the_tenants_folder_or_at_one_of_its_addresses() {
    let (host, address) = host("");
    host.project.write("secret.csv", "id,tier\n1,secret\n");
    let port = free_port();
    for (source, cause) in [
        (CSV.replace("customers", "../secret"), "outside"),
        (
            format!(
                "{{ type = 'postgres', url = 'postgres://u@127.0.0.1:{port}/d', table = 't' }}"
            ),
            "the tenant may not connect to",
        ),
        (
            format!("{{ type = 'kafka', brokers = '127.0.0.1:{port}', topics = 't' }}"),
            "the tenant may not connect to",
        ),
    ] {
        deploy(&host, &address, &tiers(&source, ""), "")
            .exits(2)
            .says(cause);
    }

    let mut host = host;
    deploy(&host, &address, &tiers(CSV, ""), "").exits(0);
    assert!(relay(&host, &address).contains("gold"));
    std::os::unix::fs::symlink("../secret.csv", host.project.path("acme/link")).unwrap();
    let [link, table] = ["acme/link", "acme/customers.csv"].map(|it| host.project.path(it));
    fs::rename(link, table).unwrap();
    host.running.until_logged("keeping its last values");
    assert!(relay(&host, &address).contains("gold"));
}

#[test]
fn tables_count_in_a_tenants_memory() {
    let (mut host, address) = host("memory = '32MiB'");
    let table = |rows: usize| {
        let rows = (1..=rows).map(|id| format!("{id},{}\n", "x".repeat(1000)));
        "id,tier\n".to_owned() + &String::from_iter(rows)
    };
    host.project.write("acme/customers.csv", table(3000));
    deploy(&host, &address, &tiers(CSV, ""), "").exits(0);
    eventually("the status has the table", || {
        host.step("acme/step")["memory_bytes"].as_u64() > Some(3_000_000)
    });
    host.project.write("acme/customers.csv", table(6000));
    host.running.until_logged("has 6000 rows");
    host.project.write("acme/customers.csv", table(9000));
    (host.running).until_logged("the tenant's lookup tables need more than 8");
    assert!(relay(&host, &address).contains("xxx"));
}

#[test]
fn batches_get_smaller_when_looked_up_values_would_pass_max_bytes() {
    let (host, _) = host("");
    let table = format!("id,tier\n1,{}\n", "x".repeat(40_000));
    host.project.write("acme/customers.csv", table);
    (host.project).write("acme/in", "{\"customer\": 1}\n".repeat(20));
    let manifest = format!(
        "[source]\ntype = 'file'\npath = 'in'\nformat = 'jsonl'\n[batch]\nmax_bytes = '100KiB'\n\
         [[downstream]]\ntype = 'discard'\n[child]\n{PROBE}\n{}",
        tiers(CSV, "")
    );
    host.project.write("step.toml", manifest);
    host.command("deploy step.toml --tenant acme").exits(0);
    host.until("acme/step", "state", "finished");
    let batches = r#"weir_step_batch_duration_seconds_count{tenant="acme",step="step"} 10"#;
    assert!(host.get("/metrics", ADMIN_TOKEN).1.contains(batches));
}

#[test]
fn deploy_sends_a_lookups_descriptor_set() {
    let (host, address) = host("");
    let set = fs::read(repository().join("guests/examples/connectors/reading.binpb"));
    host.project.write("reading.binpb", set.unwrap());
    // Field 1, `sensor`, is "1".
    host.project.write("acme/row", b"\x0a\x011");
    let lookup = "[[lookup]]\non = { customer = 'sensor' }\nfields = { found = { from = 'sensor' } }\n\
        source = { type = 'file', path = 'row', format = 'whole' }\n\
        decode = { format = 'protobuf', descriptor_set = 'reading.binpb', message_type = 'plant.Reading' }";
    deploy(&host, &address, lookup, "").exits(0);
    assert!(relay(&host, &address).contains(r#""found":"1""#));
}
