//! Which fields a lookup gives, and how its keys match.

use std::fs;

use serde_json::{Value, json};
use weir_tests::{Project, free_port, repository};

use super::{CSV, run, step, tiers};
use crate::{PROBE, declared_fields::declarer, file_step};

const CUSTOMERS: &str = "id,tier\n1,gold\n007,silver\n";

fn with_customers(reads: &str, more: &str) -> Project {
    step(reads, more).with("customers.csv", CUSTOMERS)
}

fn column(records: &[Value], name: &str) -> Value {
    records.iter().map(|it| it[name].clone()).collect()
}

#[test]
fn a_declared_field_comes_from_the_table_and_is_null_without_a_match_or_a_key() {
    let step = with_customers("customer:integer,tier:string", &tiers(CSV, ""));
    let messages = [
        json!({ "customer": 1, "tier": "forged" }),
        json!({ "customer": "7" }),
        json!({ "customer": 2, "tier": "forged" }),
        json!({}),
    ];
    let tiers = column(&run(&step, &messages), "tier");
    assert_eq!(tiers, json!(["gold", "silver", null, null]));
}

#[test]
fn a_key_that_the_child_does_not_read_is_compared_as_text_and_keeps_its_type_in_keep() {
    let more = format!("keep = ['customer']\n{}", tiers(CSV, ""));
    let messages = [json!(1), json!(7), json!("007")].map(|it| json!({ "n": 5, "customer": it }));
    assert_eq!(
        run(&with_customers("n:integer", &more), &messages),
        [
            json!({ "n": 5, "tier": "gold", "customer": 1 }),
            json!({ "n": 5, "tier": null, "customer": 7 }),
            json!({ "n": 5, "tier": "silver", "customer": "007" }),
        ]
    );
}

#[test]
fn a_child_that_declares_nothing_gets_the_fields_after_the_sources_own() {
    let child = format!("{PROBE}\n{}", tiers(CSV, ""));
    let step = file_step("format = 'csv'", &child).with("customers.csv", CUSTOMERS);
    (step.with("in", "tier,Customer\nold,1\n").run().exits(0))
        .prints("{\"Customer\":\"1\",\"tier\":\"gold\"}\n");
}

#[test]
fn a_csv_pipe_gives_a_key_that_nothing_else_reads() {
    let step = with_customers("n:integer,tier:string", &tiers(CSV, ""));
    step.edit(
        "step.toml",
        "format = 'jsonl'\n[batch]",
        "format = 'csv'\n[batch]",
    );
    let mut weir = step.start();
    weir.feed("customer,n\n1,5\n");
    weir.finish()
        .exits(0)
        .prints("{\"n\":5,\"tier\":\"gold\"}\n");
}

#[test]
fn lookups_chain_match_several_fields_and_convert_as_fields_do() {
    let prices = "[[lookup]]\non = { tier = 'tier', country = 'land' }\n\
         fields.price = { pointer = '/terms/price', type = 'decimal' }\n\
         fields.since = { type = 'timestamp', format = '%d/%m/%Y' }\n\
         source = { type = 'file', path = 'prices.yaml', format = 'whole' }\n\
         decode = { format = 'yaml', each = '' }";
    let step = with_customers("n:integer", &(tiers(CSV, "") + prices)).with(
        "prices.yaml",
        "- {tier: gold, land: SE, terms: {price: 9.5}, since: 01/02/2024}\n\
         - {tier: gold, land: DK, terms: {price: 12}}\n",
    );
    let messages = ["SE", "DK", "FI"].map(|it| json!({ "customer": 1, "country": it }));
    let records = run(&step, &messages);
    assert_eq!(column(&records, "price"), json!([9.5, 12, null]));
    let since = json!(["2024-02-01T00:00:00Z", null, null]);
    assert_eq!(column(&records, "since"), since);
}

#[test]
fn a_required_field_fails_a_message_without_a_match_until_it_is_redriven() {
    let lookup = tiers(CSV, "").replace("'string'", "{ required = true }");
    let child = declarer("customer:integer,tier:string");
    let child = format!("{child}\n{lookup}[dead_letter]\ntype = 'file'\npath = 'dead'");
    let step = file_step(
        "format = 'jsonl'\n[decode]\nformat = 'json'\neach = ''",
        &child,
    )
    .with("customers.csv", CUSTOMERS)
    .with(
        "in",
        "[{\"customer\":7},{\"customer\":2}]\n[{\"customer\":1}]\n",
    );
    step.run()
        .exits(0)
        .prints("{\"customer\":1,\"tier\":\"gold\"}\n");
    assert!((step.read("dead")).contains("record 2: field `tier` is `required`"));

    step.write("customers.csv", format!("{CUSTOMERS}2,new\n"));
    (step.command("redrive step.toml").exits(0))
        .prints("{\"customer\":7,\"tier\":\"silver\"}\n{\"customer\":2,\"tier\":\"new\"}\n");
}

#[test]
fn a_looked_up_field_is_the_key_of_dedupe_and_of_state() {
    let lookup = tiers(CSV, "").replace("tier = 'string'", "user = { from = 'tier' }");
    let clicks = [1, 7, 2, 1].map(|it| json!({ "customer": it, "at": "2025-01-01T00:00:01Z" }));
    let clicks = String::from_iter(clicks.map(|it| format!("{it}\n")));
    let counts = |more: &str| {
        let state = "state = { key = 'user', time = 'at', window = { size = '1m' } }";
        let child = format!("component = 'visits.wasm'\n{state}\n{lookup}{more}");
        let visits = fs::read(repository().join("guests/examples/visits/visits.wasm"));
        let step = file_step("format = 'jsonl'", &child)
            .with("visits.wasm", visits.unwrap())
            .with("customers.csv", "id,tier\n1,ada\n2,ada\n7,bob\n");
        let output = step.with("in", &clicks).run().exits(0).stdout;
        let totals = output.lines().map(|it| it.parse::<Value>().unwrap());
        let mut counts =
            Vec::from_iter(totals.map(|it| format!("{} {}", it["user"], it["clicks"])));
        counts.sort();
        counts
    };
    assert_eq!(counts(""), ["\"ada\" 3", "\"bob\" 1"]);
    let once = counts("[dedupe]\nkey = 'user'\nwithin = '1h'");
    assert_eq!(once, ["\"ada\" 1", "\"bob\" 1"]);
}

#[test]
fn check_describes_a_lookup() {
    let step = with_customers("customer:integer,tier:string", &tiers(CSV, ""));
    (step.command("check step.toml").exits(0))
        .shows("fields     customer: integer, tier: string\n")
        .shows("from the JSON body: customer\n")
        .shows("lookup     file `customers.csv`, on customer = id (integer)\n")
        .shows("It is read again whenever the file changes, and may take 256");
}

#[test]
fn a_case_gives_the_fields_and_no_table_is_read() {
    let case = r#"{"input": [{"customer": 1, "tier": "gold"}],
        "outputs": {"copy": [{"customer": 1, "tier": "gold"}]}}"#;
    for source in [CSV, "{ type = 'postgres', url = '${UNSET}', table = 't' }"] {
        let step = step("customer:integer", &tiers(source, "")).with("tests/a.json", case);
        step.command("test").exits(0).shows("1 passed");
        step.command("bench --duration 1ms").exits(0);
    }
}

#[test]
fn a_manifest_that_cannot_work_is_refused_at_its_line() {
    let lookup = tiers(CSV, "");
    let socket = format!(
        "{{ type = 'socket', listen = '127.0.0.1:{}' }}",
        free_port()
    );
    let topic = |keys| {
        format!(
            "{{ type = 'kafka', brokers = '127.0.0.1:{}', {keys} }}",
            free_port()
        )
    };
    let typed_keys = "[fields]\ncustomer = 'timestamp'\n".to_owned()
        + &lookup.replace("tier = 'string'", "id = 'integer'");
    for (more, cause, line) in [
        (tiers(&socket, ""), "cannot read this type", "'socket'"),
        (
            lookup.replace("customers.csv", "-"),
            "cannot read a pipe",
            "path = '-'",
        ),
        (
            lookup.replace("customers", "none"),
            "cannot be read",
            "none.csv",
        ),
        (
            tiers(&topic("topics = 'a', group = 'g'"), ""),
            "joins no group",
            "group = 'g'",
        ),
        (
            tiers(&topic("pattern = 'a'"), ""),
            "reads one topic",
            "pattern = 'a'",
        ),
        (
            lookup.replace("tier =", "teir ="),
            "did you mean `tier`?",
            "teir",
        ),
        (
            lookup.replace("'id'", "'ids'"),
            "on the table's side",
            "'ids'",
        ),
        (
            lookup.replace("customer = 'id'", ""),
            "write 1 to 16 pairs",
            "on = {",
        ),
        (
            lookup.replace("customer =", "tier ="),
            "itself a field",
            "tier = 'id'",
        ),
        (lookup.repeat(2), "already has a field `tier`", "fields = {"),
        (lookup.repeat(17), "at most 16 lookups", "[[lookup]]"),
        (
            lookup.replace("[[lookup]]", "[lookup]"),
            "double brackets",
            "[lookup]",
        ),
        (tiers(CSV, "max_size = '3GiB'"), "out of range", "3GiB"),
        (
            tiers(CSV, "decode = { format = 'csv', each = '' }"),
            "does not apply",
            "each",
        ),
        (
            typed_keys,
            "is timestamp and the table's `id` is integer",
            "customer = 'id'",
        ),
    ] {
        let step = with_customers("customer:integer", &more);
        step.command("check step.toml")
            .exits(2)
            .says(cause)
            .says(line);
    }
}
