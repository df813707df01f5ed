//! The `postgres` sink's `delete`.

use weir_tests::{Project, servers::postgres::Database};

use super::check;
use crate::project;

const TABLE: &str = "CREATE TABLE t (id numeric PRIMARY KEY, note text NOT NULL); \
                     INSERT INTO t VALUES (1, 'old'), (2, 'old'), (3, 'old')";

/// Each record is its `op`, `id` and `note` as JSON. All are in one batch.
fn writer(database: &Database, op: &str, records: &[&str], more: &str) -> Project {
    let line = |it: &&str| {
        let values = Vec::from_iter(it.split(' '));
        format!(
            "{{\"op\":{},\"id\":{},\"note\":{}}}\n",
            values[0], values[1], values[2]
        )
    };
    project(&format!(
        "[fields]\nop = '{op}'\nid = 'decimal'\nnote = 'string'\n\
         [source]\ntype = 'file'\npath = 'in'\nformat = 'jsonl'\n\
         [[downstream]]\n{}\ntable = 't'\ndelete = {{ field = 'op' }}\n{more}",
        database.keys()
    ))
    .with("in", String::from_iter(records.iter().map(line)))
}

#[test]
fn the_records_of_a_key_take_effect_in_their_order() {
    let database = Database::with(TABLE);
    let records = [
        r#"false 1 "new""#,
        "true 1 null",
        "true 2 null",
        r#"null 2 "back""#,
        r#"false 4.0 "spelt-otherwise""#,
        "true 4.00 null",
        "true 9 null",
    ];
    writer(&database, "boolean", &records, "key = 'id'")
        .run()
        .exits(0);
    assert_eq!(
        database.run("SELECT * FROM t ORDER BY id"),
        ["2|back", "3|old"]
    );

    let records = [
        r#""insert" 5 "lost""#,
        r#""truncate" null null"#,
        r#""read" 6 "kept""#,
    ];
    writer(&database, "string", &records, "key = 'id'")
        .run()
        .exits(0);
    assert_eq!(database.run("SELECT * FROM t"), ["6|kept"]);
}

#[test]
fn a_record_that_cannot_be_applied_fails_alone() {
    let database = Database::with(&format!(
        "{TABLE}; CREATE TABLE u (id numeric REFERENCES t); INSERT INTO u VALUES (3)"
    ));
    let records = [
        r#""delete" 1 null"#,
        r#""d" 2 "unknown""#,
        r#""delete" null null"#,
        r#""delete" 3 null"#,
        r#""insert" 4 null"#,
        r#""insert" 5 "new""#,
    ];
    let step = writer(
        &database,
        "string",
        &records,
        "key = 'id'\n[dead_letter]\ntype = 'file'\npath = 'dead'",
    );
    step.run().exits(0).says("failed 4");
    assert_eq!(
        database.run("SELECT * FROM t ORDER BY id"),
        ["2|old", "3|old", "5|new"]
    );
    for cause in [
        "is none of",
        "which row to delete",
        "foreign key",
        "not-null",
    ] {
        assert!(
            step.read("dead").contains(cause),
            "{cause}: {}",
            step.read("dead")
        );
    }
}

#[test]
fn a_manifest_that_could_lose_a_deletion_is_refused() {
    let database = Database::with(TABLE);
    for (op, more, cause) in [
        ("string", "", "needs a `key`"),
        (
            "string",
            "key = 'id'\nversion = 'note'",
            "could bring it back",
        ),
        (
            "string",
            "key = 'id'\n[batch]\nordered = false",
            "must not overtake",
        ),
        ("integer", "key = 'id'", "neither a boolean nor text"),
    ] {
        check(&writer(&database, op, &[], more))
            .exits(2)
            .says(cause);
    }
}
