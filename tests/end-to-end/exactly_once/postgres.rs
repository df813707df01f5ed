//! To PostgreSQL.

use serde_json::json;
use weir_tests::{
    Project, Signal,
    counting::{self, Clicks},
    fresh_identifier,
    servers::{
        postgres::{Database, PASSWORD},
        rabbitmq::Rabbit,
    },
    systems::{Files, IN, OUT, Queues, System, Tables, Topics},
};

use super::{ONCE, between, put, sorted, step, survives_chaos};
use crate::{bodies, lines, numbered, project};

const ORDERS: &str = "CREATE TABLE orders (id int PRIMARY KEY, amount int);
    CREATE TABLE payments (id int REFERENCES orders, amount int CONSTRAINT positive CHECK (amount > 0));
    CREATE TABLE dead (message text)";

/// Each line of `in` goes to two tables.
fn ordering(database: &Database, orders: &[(i64, i64)]) -> Project {
    let keys = database.keys();
    let orders = orders
        .iter()
        .map(|(id, amount)| json!({ "id": id, "amount": amount }).to_string());
    step(&format!(
        "[source]\ntype = 'file'\npath = 'in'\nformat = 'jsonl'\n[fields]\nid = 'integer'\namount = 'integer'\n\
         [child]\ncomponent = 'probe.wasm'\n[[downstream]]\n{keys}\ntable = 'orders'\n\
         [[downstream]]\n{keys}\ntable = 'payments'\n[dead_letter]\n{keys}\ntable = 'dead'"
    ))
    .with("in", lines(&Vec::from_iter(orders)))
}

fn both_tables(database: &Database) -> [Vec<String>; 2] {
    ["orders", "payments"].map(|it| database.run(&format!("SELECT * FROM {it} ORDER BY id")))
}

#[test]
fn a_topic_reaches_a_table_once_through_chaos() {
    let topics = Topics::behind_proxies(3, &Default::default());
    survives_chaos(&topics, &Tables::on_own_server(), true);
}

#[test]
fn a_file_reaches_a_table_once_through_cuts_and_a_crash_of_the_server_without_a_state_folder() {
    let (files, tables) = (Files::default(), Tables::on_own_server());
    files.put(IN, &bodies(0..4000));
    let step =
        project(&between(&files, &tables, "[batch]\nsize = 50\nrate = 2000").read("step.toml"));
    let mut weir = step.start();
    for round in 1..=4 {
        weir.until("more have arrived", |_| tables.count(OUT) >= round * 500);
        match round {
            2 => assert!(tables.restart(Signal::KILL)),
            3 => drop(std::mem::replace(&mut weir, step.start()).process.kill()),
            _ => tables.proxies().unwrap()[1].cut(),
        }
    }
    weir.finish().exits(0);
    assert_eq!(tables.received(OUT), bodies(0..4000));
}

#[test]
fn a_queue_with_dedupe_reaches_a_table_once_through_kills() {
    let (queues, tables) = (Queues::new(Rabbit::shared()), Tables::default());
    queues.put(IN, &[bodies(0..3000), bodies(0..100)].concat());
    let more = "[dedupe]\nkey = 'message'\nwithin = '1h'\n[batch]\nrate = 1500\nduration = '20ms'";
    // Each host starts without the cache of the one before.
    for round in 1..=3 {
        let step = between(&queues, &tables, more);
        let mut weir = step.start();
        weir.until("more have arrived", |_| tables.count(OUT) >= round * 500);
        queues.proxies().unwrap()[0].cut();
        weir.until("more still", |_| tables.count(OUT) >= round * 500 + 200);
    }
    let step = between(&queues, &tables, &format!("{more}\n[stop]\nidle = '2s'"));
    step.run().exits(0);
    let mut expected = numbered(0..3000);
    expected.sort();
    assert_eq!((sorted(&tables, OUT), queues.count(IN)), (expected, 0));
}

#[test]
fn a_record_that_one_table_refuses_leaves_nothing_in_the_other_and_a_redrive_adds_it_once() {
    let database = Database::with(ORDERS);
    let step = ordering(&database, &[(1, 10), (2, -20), (3, 30)]);
    step.run()
        .exits(0)
        .says("dead-lettered line 2")
        .says("emitted 2, filtered 0, failed 1");
    assert_eq!(both_tables(&database), [["1|10", "3|30"]; 2]);
    // The letter stays after the commit, as if the redrive had been killed then.
    database.run(
        "ALTER TABLE payments DROP CONSTRAINT positive; ALTER TABLE orders DROP CONSTRAINT orders_pkey CASCADE;
         CREATE FUNCTION fail() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE 'not now'; END $$;
         CREATE TRIGGER stay BEFORE DELETE ON dead EXECUTE FUNCTION fail()",
    );
    step.command("redrive step.toml").exits(1).says("not now");
    assert_eq!(
        database.run("DROP TRIGGER stay ON dead; SELECT count(*) FROM dead"),
        ["1"]
    );
    step.command("redrive step.toml").exits(0);
    assert_eq!(both_tables(&database), [["1|10", "2|-20", "3|30"]; 2]);
    assert_eq!(database.run("SELECT count(*) FROM dead"), ["0"]);
}

#[test]
fn a_message_is_not_blamed_for_colliding_with_one_that_fails() {
    let database = Database::with(ORDERS);
    let step = ordering(&database, &[(1, -10), (1, 10), (2, 20), (2, 21)]);
    step.run().exits(0).says("failed 2");
    assert_eq!(both_tables(&database), [["1|10", "2|20"]; 2]);
}

#[test]
fn an_aggregate_leaves_out_a_message_whose_own_record_is_refused() {
    let database = Database::with(
        "CREATE TABLE readings (sensor text, celsius float8 CHECK (celsius < 100));
         CREATE TABLE totals (sensor text, readings int, mean float8, highest float8)",
    );
    let keys = database.keys();
    let step = step(&format!(
        "[source]\ntype = 'file'\npath = 'in'\nformat = 'csv'\n[fields]\nsensor = 'string'\ncelsius = 'number'\n\
         [errors]\nthen = 'skip'\n[child]\ncomponent = 'probe.wasm'\n[[downstream]]\n{keys}\ntable = 'readings'\n\
         [[downstream]]\ntype = 'child'\ncomponent = 'totals.wasm'\n\
         [[downstream]]\nfrom = 'totals.totals'\n{keys}\ntable = 'totals'"
    ));
    step.with("in", "sensor,celsius\na,10\na,500\na,20\n")
        .run()
        .exits(0);
    assert_eq!(database.run("SELECT * FROM totals"), ["a|2|15|20"]);
}

#[test]
fn a_frozen_host_that_wakes_after_another_has_taken_over_stops() {
    let (files, tables) = (Files::default(), Tables::default());
    files.put(IN, &bodies(0..2000));
    let [first, second] =
        ["[batch]\nsize = 20\nrate = 200", ""].map(|it| between(&files, &tables, it));
    let mut frozen = first.start();
    frozen.until("some have arrived", |_| tables.count(OUT) > 0);
    // Outside a transaction, which the server would end.
    let is_idle = "SELECT 1 FROM pg_stat_activity WHERE datname = current_database() AND state <> 'idle' AND pid <> pg_backend_pid()";
    weir_tests::eventually("it is frozen between two commits", || {
        frozen.signal(Signal::CONT);
        std::thread::sleep(std::time::Duration::from_millis(30));
        frozen.signal(Signal::STOP);
        std::thread::sleep(std::time::Duration::from_millis(100));
        tables.database.run(is_idle).is_empty()
    });
    second.run().exits(0);
    frozen.signal(Signal::CONT);
    frozen
        .finish()
        .exits(1)
        .says("another host has taken the step over");
    assert_eq!(tables.received(OUT), bodies(0..2000));
}

#[test]
fn a_login_that_may_not_create_tables_is_told_the_statements() {
    let user = fresh_identifier();
    let database = Database::with(&format!(
        "{ORDERS}; CREATE ROLE {user} LOGIN PASSWORD '{PASSWORD}'; GRANT INSERT, SELECT ON orders, payments, dead TO {user}"
    ));
    let step = ordering(&database, &[(1, 10)]);
    step.edit("step.toml", "//weir:", &format!("//{user}:"));
    let log = step.run().exits(1).log;
    database.run(
        log.split_once("their owner run `")
            .unwrap()
            .1
            .split('`')
            .next()
            .unwrap(),
    );
    step.run().exits(0);
    assert_eq!(both_tables(&database), [["1|10"]; 2]);
}

#[test]
fn the_position_is_forgotten_only_by_a_reset_of_a_stopped_step() {
    let tables = Tables::default();
    let step = between(&tables, &tables, "");
    put(&tables, &["a"]);
    let mut weir = step.start();
    weir.until("it has arrived", |_| tables.count(OUT) == 1);
    step.command("checkpoint reset step.toml")
        .exits(1)
        .says("the step is running");
    weir.end_with(Signal::TERM).exits(0);
    step.command("checkpoint reset step.toml").exits(0);
    step.start()
        .until("it has come again", |_| tables.count(OUT) == 2);
}

#[test]
fn state_in_the_database_follows_partitions_and_can_be_exported_and_reset() {
    let database = Database::with(
        "CREATE TABLE totals (\"user\" text, start timestamptz, \"end\" timestamptz, clicks int)",
    );
    let (topics, sink) = (
        Topics::new(3),
        format!("{}\ntable = 'totals'", database.keys()),
    );
    let manifest = counting::manifest(&topics).replace(&topics.sink(OUT), &sink);
    let ([first, second], mut clicks) =
        ([(); 2].map(|()| step(&manifest)), Clicks::new(&topics, 3));
    let mut count = |host: &Project, minute, signal| {
        clicks.in_minute(minute);
        let mut weir = host.start();
        weir.until("they are committed", |_| clicks.are_committed());
        weir.end_with(signal);
    };
    count(&first, 0, Signal::KILL);
    count(&second, 0, Signal::TERM);
    second.write(
        "saved",
        first.command("state export step.toml").exits(0).stdout,
    );
    first
        .command("checkpoint reset step.toml")
        .exits(1)
        .says("run `weir state reset` first");
    first
        .command("state reset step.toml")
        .exits(0)
        .shows("deleted 12 keys");
    second
        .command("state import step.toml saved")
        .exits(0)
        .shows("imported 12 keys");
    count(&first, 1, Signal::TERM);
    assert_eq!(
        database.run("SELECT count(*), min(clicks), max(clicks) FROM totals"),
        ["12|2|2"]
    );
    clicks.in_minute(1);
    let ahead = topics.committed()[0] + 1;
    (topics.kafka).commit(&topics.prefix, &topics.name(IN), ahead, "");
    first
        .run()
        .exits(1)
        .says("has been moved")
        .says("weir state reset");
}

#[test]
fn the_example_runs() {
    let database = Database::with(
        "CREATE TABLE readings (id bigint, sensor text, fahrenheit float8, site text, ts bigint);
         CREATE TABLE dead_readings (message text)",
    );
    let example = project("").with_copy_of("guests/examples/workload");
    let example = example.variable("DATABASE_URL", database.url_at(database.port));
    example.write(
        "readings.jsonl",
        "{\"id\":1,\"sensor\":\"s\",\"celsius\":20,\"site\":\"a\",\"ts\":5}\n",
    );
    for _ in 0..2 {
        example.command("run to-postgres.toml").exits(0);
        assert_eq!(database.run("SELECT * FROM readings"), ["1|s|68|A|5"]);
    }
}

#[test]
fn a_step_that_has_run_without_delivery_in_between_does_not_go_back() {
    let (files, tables) = (Files::default(), Tables::default());
    let step = between(&files, &tables, "");
    let manifest = step.read("step.toml");
    for (text, manifest) in [("a", manifest.clone()), ("b", manifest.replace(ONCE, ""))] {
        put(&files, &[text]);
        step.write("step.toml", manifest);
        step.run().exits(0);
    }
    step.write("step.toml", manifest);
    step.run().exits(1).says("delete the older of the two");
    assert_eq!(sorted(&tables, OUT), ["a", "b"]);
}

#[test]
fn more_rows_of_one_cursor_than_a_position_holds_are_refused() {
    let database = Database::with(
        "CREATE TABLE loaded AS SELECT 1 AS batch, generate_series(0, 200000) AS n; CREATE TABLE copy (n int)",
    );
    let keys = database.keys();
    let step = step(&format!(
        "[source]\n{keys}\ntable = 'loaded'\ncursor = 'batch'\n[fields]\nn = 'integer'\n\
         [child]\ncomponent = 'probe.wasm'\n[[downstream]]\n{keys}\ntable = 'copy'"
    ));
    step.run()
        .exits(1)
        .says("too many to deliver each once; set `key`");
}

#[test]
fn a_step_with_state_goes_on_once_it_has_delivery() {
    for is_edited_first in [false, true] {
        let database = Database::with(
            "CREATE TABLE totals (\"user\" text, start timestamptz, \"end\" timestamptz, clicks int)",
        );
        let step = project("").with_copy_of("tests/fixtures/exactly-once-v1");
        let step = (step.variable("DATABASE_URL", database.url_at(database.port)))
            .variable("WEIR_STATE_DIR", "state");
        let manifest = step.read("postgres.toml");
        let without = manifest.replace("delivery =", "#");
        step.write("step.toml", format!("{without}[stop]\nmessages = 3"));
        step.run().exits(0);
        step.write(
            "saved",
            step.command("state export step.toml").exits(0).stdout,
        );
        step.write(
            "step.toml",
            if is_edited_first { &manifest } else { &without },
        );
        step.command("state reset step.toml").exits(0);
        step.write("step.toml", &manifest);
        step.command("state import step.toml saved").exits(0);
        step.run().exits(0).says("read 3,");
        assert_eq!(
            database.run("SELECT clicks FROM totals"),
            ["3", "1", "1", "1"]
        );
    }
}

#[test]
fn equal_letters_that_outlast_their_commit_are_each_added_once() {
    let database = Database::with(ORDERS);
    let step = ordering(&database, &[(1, -10)]);
    step.run().exits(0);
    database.run(
        "ALTER TABLE payments DROP CONSTRAINT positive; ALTER TABLE orders DROP CONSTRAINT orders_pkey CASCADE;
         INSERT INTO dead SELECT * FROM dead; 
         CREATE FUNCTION fail() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE 'not now'; END $$;
         CREATE TRIGGER stay BEFORE DELETE ON dead EXECUTE FUNCTION fail()",
    );
    step.command("redrive step.toml").exits(1).says("not now");
    database.run("DROP TRIGGER stay ON dead");
    step.command("redrive step.toml").exits(0);
    assert_eq!(both_tables(&database), [["1|-10"; 2]; 2]);
}
