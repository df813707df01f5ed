//! What each change looks like.

use serde_json::json;
use weir_tests::Signal;

use super::{EVENT_FIELDS, LARGE, TABLE, changes, database, parse, printer};
use crate::connectors::sql::reader;

#[test]
fn each_kind_of_change_to_several_tables_arrives_in_commit_order() {
    let database = database(&format!(
        "{TABLE} INSERT INTO t VALUES (1, 'a'); CREATE SCHEMA \"It's\"; CREATE TABLE other (id int);
         CREATE TABLE \"It's\".\"A,b\" (\"x y\" int, twice int GENERATED ALWAYS AS (\"x y\" * 2) STORED);
         ALTER TABLE \"It's\".\"A,b\" REPLICA IDENTITY FULL; INSERT INTO \"It's\".\"A,b\" VALUES (7)"
    ));
    let step = printer(&database, r#"'T', '''"It's"."A,b"'''"#, EVENT_FIELDS);
    assert_eq!(
        changes(&step),
        [
            "read public.t {id:1} null {id:1,note:a}",
            "read It's.A,b null null {x y:7}"
        ]
    );
    let early = database.session();
    early.run("BEGIN; INSERT INTO t VALUES (9, 'committed last')");
    database.run(
        "BEGIN; INSERT INTO t VALUES (8, 'rolled back'); ROLLBACK; INSERT INTO other VALUES (1)",
    );
    database.run(
        "INSERT INTO t VALUES (2, null); UPDATE t SET note = 'b' WHERE id = 1; UPDATE t SET id = 3 WHERE id = 2;
         DELETE FROM t WHERE id = 1; UPDATE \"It's\".\"A,b\" SET \"x y\" = 8; DELETE FROM \"It's\".\"A,b\"",
    );
    early.run("COMMIT; TRUNCATE t, other");
    assert_eq!(
        changes(&step),
        [
            "insert public.t {id:2} null {id:2,note:null}",
            "update public.t {id:1} null {id:1,note:b}",
            "delete public.t {id:2} {id:2} null",
            "insert public.t {id:3} null {id:3,note:null}",
            "delete public.t {id:1} {id:1} null",
            "update It's.A,b null {x y:7} {x y:8}",
            "delete It's.A,b null {x y:8} null",
            "insert public.t {id:9} null {id:9,note:committed last}",
            "truncate public.t null null null",
        ]
    );
    assert_eq!(changes(&step), [""; 0]);
}

#[test]
fn positions_rise_and_a_run_can_end_inside_a_transaction() {
    let database =
        database("CREATE TABLE t (id int PRIMARY KEY, position int); INSERT INTO t VALUES (0, 5)");
    let fields = "[fields]\nid = {}\ncolumn_position = {}\nposition = {}\ncommit_time = {}";
    let step = printer(&database, "'t'", fields);
    let mut all = parse(&step.run().exits(0).stdout);
    let before = jiff::Timestamp::now();
    // `COPY` logs many rows in one record.
    database.run("COPY t (id) FROM PROGRAM 'seq 1 9'");
    let step = step.variable("COUNT", 3);
    (0..3).for_each(|_| all.extend(parse(&step.run().exits(0).stdout)));
    assert_eq!(
        Vec::from_iter(all.iter().map(|it| it["id"].clone())),
        Vec::from_iter(0..10)
    );
    assert!(
        all.is_sorted_by(|a, b| a["position"].as_str() < b["position"].as_str()),
        "{all:?}"
    );
    assert_eq!(
        (&all[0]["column_position"], &all[0]["commit_time"]),
        (&json!(5), &json!(null))
    );
    let committed = all[9]["commit_time"].as_str().unwrap().parse().unwrap();
    assert!((before..jiff::Timestamp::now()).contains(&committed));
}

#[test]
fn values_are_those_of_the_polled_source_in_the_snapshot_and_in_the_log() {
    let values = [
        "true",
        "(-32768)::int2",
        "-9223372036854775807::int8",
        "0.1::real",
        "1e300::float8 / 3",
        "'NaN'::float8",
        "123456789012345678901234567890.1234567890",
        "(-1234.05)::money",
        r#"E'blå "x"\n\\'::text"#,
        "'a'::char(3)",
        r"'\x00ff'::bytea",
        r#"'{"a":[1.10]}'::json"#,
        "'null'::jsonb",
        "date '2025-02-03'",
        "time '01:02:03.5'",
        "timestamp '2025-07-01 12:00:00.25'",
        "timestamptz '1969-12-31 23:59:59.999999+05:30'",
        "timestamptz '0044-03-15 12:00+00 BC'",
        "timestamptz '12345-01-02 03:04+00'",
        "interval '1 year -2 days 3 s'",
        "'10.0.0.1'::inet",
        "B'101'",
        "gen_random_uuid()",
        "int4range(1, 5)",
        "'calm'::mood",
        "5::positive",
        "null::int",
        "ARRAY[[1, null], [3, 4]]",
        "'[0:1]={1.50,NaN}'::numeric[]",
        "'{}'::int[]",
        r#"ARRAY['NULL', null, '', 'a,"b\', '{c}']"#,
        r#"ARRAY['{"a": 1}'::jsonb]"#,
        "ARRAY[timestamp '2025-01-02 03:04']",
        r#"ROW('a "b", \', ARRAY[true], null)::pair"#,
        "ARRAY[ROW('', '{}', 2)::pair]",
    ];
    let list = Vec::from_iter(
        values
            .iter()
            .enumerate()
            .map(|(at, it)| format!("{it} AS c{at}")),
    )
    .join(", ");
    let database = database(&format!(
        "CREATE TYPE mood AS ENUM ('calm'); CREATE DOMAIN positive AS int CHECK (VALUE > 0);
         CREATE TYPE pair AS (a text, b bool[], c positive);
         CREATE TABLE t AS SELECT 1 AS id, {list}; ALTER TABLE t ADD PRIMARY KEY (id)"
    ));
    let zone = "timezone = 'Europe/Oslo'";
    let polled = reader(&database.keys(), &format!("table = 't'\n{zone}"))
        .run()
        .exits(0)
        .stdout;
    let row = polled.trim_end();
    database.run(&format!("ALTER DATABASE {0} SET bytea_output = 'escape'; ALTER DATABASE {0} SET IntervalStyle = 'iso_8601'", database.name));
    let step = printer(&database, "'t'", "");
    step.edit("step.toml", "tables =", &format!("{zone}\ntables ="));
    step.edit("step.toml", "'jsonl'", "'jsonl'\nkeep = ['after']");
    let expected = |op| {
        format!(
            "{{\"op\":\"{op}\",{},\"after\":{row}}}\n",
            &row[1..row.len() - 1]
        )
    };
    step.run().exits(0).prints(&expected("read"));
    database.run("UPDATE t SET id = id");
    step.run().exits(0).prints(&expected("update"));

    // A dead letter has the row only as JSON, from which a redrive must get the same fields.
    let failing = "where = '1 / (id - 1) = 1'\nkeep =";
    step.edit("step.toml", "keep =", failing);
    step.edit(
        "step.toml",
        "[stop]",
        "[dead_letter]\ntype = 'file'\npath = 'dead'\n[stop]",
    );
    database.run("UPDATE t SET id = id");
    step.run().exits(0).says("failed 1");
    step.edit("step.toml", failing, "keep =");
    step.command("redrive step.toml")
        .exits(0)
        .prints(&expected("update"));
}

#[test]
fn a_value_that_fits_no_field_fails_its_message_and_stays_in_after() {
    let database = database(
        "CREATE TABLE t (id int PRIMARY KEY, at timestamptz); INSERT INTO t VALUES (1, 'infinity'), (2, null)",
    );
    let step = printer(
        &database,
        "'t'",
        "[dead_letter]\ntype = 'file'\npath = 'dead'",
    );
    assert_eq!(changes(&step), ["read 2 null"]);
    let letter = step.read("dead");
    assert!(
        letter.contains("column `at` has a value") && letter.contains("infinity"),
        "{letter}"
    );
    step.command("redrive step.toml")
        .exits(0)
        .says("failed 1")
        .prints("");
}

#[test]
fn an_unchanged_large_value_is_never_null() {
    let database = database(&format!(
        "CREATE TABLE t (id int PRIMARY KEY, n int, big text); INSERT INTO t SELECT id, 0, {LARGE} FROM generate_series(1, 2) id"
    ));
    let json = printer(
        &database,
        "'t'",
        "[fields]\nop = {}\nafter = {}\nunchanged = {}",
    );
    let typed = printer(&database, "'t'", "");
    typed.edit("step.toml", "[source]", "name = 'typed'\n[source]");
    typed.edit(
        "step.toml",
        "'jsonl'",
        "'jsonl'\nselect = { op = 'op', id = 'id', size = 'length(big)' }",
    );
    assert_eq!((changes(&json).len(), changes(&typed).len()), (2, 2));

    database.run("UPDATE t SET n = 1; DELETE FROM t WHERE id = 2");
    assert_eq!(
        changes(&json),
        [
            "update {id:1,n:1} [big]",
            "update {id:2,n:1} [big]",
            "delete null null"
        ]
    );
    // The value of the deleted row is nowhere any more.
    let done = typed
        .run()
        .exits(0)
        .says("the source has a gap")
        .says("REPLICA IDENTITY FULL");
    done.prints(
        "{\"op\":\"update\",\"id\":1,\"size\":12800}\n{\"op\":\"delete\",\"id\":2,\"size\":null}\n",
    );

    database.run("ALTER TABLE t REPLICA IDENTITY FULL; UPDATE t SET n = 2; DELETE FROM t");
    assert_eq!(changes(&typed), ["update 1 12800", "delete 1 12800"]);
    assert!(changes(&json)[0].len() > 12_800);
}

#[test]
fn a_new_column_is_in_after_at_once_and_a_dropped_field_fails_the_step() {
    let database = database(&format!("{TABLE} INSERT INTO t VALUES (1, 'a')"));
    let step = printer(&database, "'t'", "");
    step.edit("step.toml", "'jsonl'", "'jsonl'\nkeep = ['after']");
    step.edit("step.toml", "${IDLE:-200ms}", "0");
    let mut weir = step.start();
    weir.until("the row is read", |it| it.stdout().contains("read"));
    database.run("INSERT INTO t VALUES (2, 'b'); ALTER TABLE t ADD n int DEFAULT 7; INSERT INTO t VALUES (3, 'c')");
    weir.until("it is in `after`", |it| {
        it.stdout().contains(r#""after":{"id":3,"note":"c","n":7}"#)
    });
    weir.until_logged("has the new column `n`");
    database.run("ALTER TABLE t DROP note; INSERT INTO t VALUES (4)");
    weir.wait().exits(1).says("has been dropped or renamed");

    // This change is older than the column `m`.
    database.run("ALTER TABLE t ADD m int DEFAULT 8");
    let mut weir = step.start();
    weir.until("it goes on", |it| it.stdout().contains('\n'));
    weir.end_with(Signal::TERM)
        .exits(0)
        .prints("{\"op\":\"insert\",\"id\":4,\"n\":7,\"m\":8,\"after\":{\"id\":4,\"n\":7}}\n");
}

#[test]
fn partitions_count_as_their_table_and_heirs_do_not() {
    let database = database(
        "CREATE TABLE t (id int PRIMARY KEY) PARTITION BY RANGE (id);
         CREATE TABLE low PARTITION OF t FOR VALUES FROM (0) TO (10); INSERT INTO t VALUES (1);
         CREATE TABLE u (id int PRIMARY KEY); CREATE TABLE heir () INHERITS (u); INSERT INTO heir VALUES (5)",
    );
    let step = printer(
        &database,
        "'t', 'u'",
        "[fields]\nop = {}\ntable = {}\nkey = {}",
    );
    assert_eq!(changes(&step), ["read public.t {id:1}"]);
    database.run(
        "CREATE TABLE high PARTITION OF t DEFAULT; UPDATE t SET id = 11; UPDATE heir SET id = 6",
    );
    assert_eq!(
        changes(&step),
        ["delete public.t {id:1}", "insert public.t {id:11}"]
    );
}

#[test]
fn a_record_id_tells_changes_apart_and_outlasts_a_new_snapshot() {
    let database = database(&format!("{TABLE} INSERT INTO t VALUES (1, 'a'), (2, 'a')"));
    let step = printer(&database, "'t'", "[fields]\nop = {}");
    step.edit("step.toml", "'jsonl'", "'jsonl'\nkeep = ['weir_record_id']");
    let reads = changes(&step);
    database.run("UPDATE t SET note = 'a' WHERE id = 1; UPDATE t SET note = 'a' WHERE id = 1");
    let updates = changes(&step);
    assert!(reads[0] != reads[1] && updates[0] != updates[1]);
    step.command("checkpoint reset step.toml").exits(0);
    assert_eq!(changes(&step), reads);
}
