//! The same changes, as Debezium reports them.

use serde_json::{Value as Json, json};
use weir_tests::debezium;

use super::{EVENT_FIELDS, LARGE, database, parse, printer, slots};

const COLUMNS: &str =
    "n int8, note text, flag bool, ratio float8, bytes bytea, at timestamptz, list int[], big text";

/// Debezium's event in Weir's form. Each difference is one that the guide lists.
fn translate(event: &Json) -> Json {
    let (value, key) = (&event["value"], &event["key"]);
    let op = match value["op"].as_str().unwrap() {
        "c" => "insert",
        "u" => "update",
        "d" => "delete",
        "t" => "truncate",
        other => other,
    };
    let table = value["source"]["table"].as_str().unwrap();
    let row = |name: &str| {
        let mut row = value[name].clone();
        if let Some(members) = row.as_object_mut() {
            members.retain(|_, it| it != "__debezium_unavailable_value");
            if let Some(Json::String(at)) = members.get_mut("at") {
                *at = at.parse::<jiff::Timestamp>().unwrap().to_string();
            }
        }
        row
    };
    let before = if (op, table) == ("delete", "keyed") {
        key.clone()
    } else {
        row("before")
    };
    let committed =
        jiff::Timestamp::from_microsecond(value["source"]["ts_us"].as_i64().unwrap()).unwrap();
    json!({
        "op": op, "table": format!("public.{table}"), "key": key, "before": before, "after": row("after"),
        "commit_time": committed.to_string(),
    })
}

#[test]
#[ignore = "run by make test-full"]
fn the_events_are_those_of_debezium() {
    let database = database(&format!(
        "CREATE TABLE keyed (id int PRIMARY KEY, {COLUMNS}); CREATE TABLE whole (id int PRIMARY KEY, {COLUMNS});
         CREATE TABLE keyless (id int, {COLUMNS});
         ALTER TABLE whole REPLICA IDENTITY FULL; ALTER TABLE keyless REPLICA IDENTITY FULL"
    ));
    let step = printer(
        &database,
        "'keyed', 'whole', 'keyless'",
        &format!("{EVENT_FIELDS}commit_time = {{}}"),
    );
    step.run().exits(0);
    let (publication, slot) = (slots(&database, "slot_name").remove(0), &database.name);
    database.run(&format!(
        "SELECT pg_create_logical_replication_slot('{slot}', 'pgoutput')"
    ));
    for table in ["keyed", "whole", "keyless"] {
        for statement in [
            &format!(
                "INSERT INTO @ SELECT id, id * 10000000000, 'blå \"' || id, id % 2 = 0, id / 3.0, '\\x00ff', \
                 '2025-01-31 12:00:00.25+01', ARRAY[id, null], CASE WHEN id % 5 = 0 THEN {LARGE} END \
                 FROM generate_series(1, 20) id"
            ),
            "UPDATE @ SET note = null, n = -n WHERE id <= 10; DELETE FROM @ WHERE id % 4 = 0",
            "UPDATE @ SET id = id + 100 WHERE id IN (3, 15)",
            "BEGIN; DELETE FROM @; ROLLBACK",
            "TRUNCATE @; INSERT INTO @ (id) VALUES (1)",
        ] {
            database.run(&statement.replace('@', table));
        }
    }
    let own = parse(&step.run().exits(0).stdout);
    assert_eq!(own.len(), 3 * 39 + 2 * 2);
    // Debezium takes the server's default, which the test server sets to drop digits.
    database.run(&format!("ALTER DATABASE {slot} SET extra_float_digits = 1"));
    debezium::compile(&step);
    let theirs = debezium::read(&step, &database, slot, &publication, own.len());
    let theirs = parse(&theirs.finish().exits(0).stdout);
    assert_eq!(theirs.len(), own.len());
    for (own, theirs) in own.iter().zip(&theirs) {
        assert_eq!(*own, translate(theirs));
    }
}
