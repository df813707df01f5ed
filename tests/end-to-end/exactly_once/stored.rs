//! Steps go on from what an earlier release has committed. In the fixture, two steps have read five of
//! six clicks, and a third has read two records of a topic.

use weir_tests::{
    Project,
    servers::postgres::Database,
    systems::{IN, System, Topics},
};

use super::{put, step};
use crate::project;

fn fixture() -> Project {
    project("").with_copy_of("tests/fixtures/exactly-once-v1")
}

#[test]
fn a_store_of_version_1_has_the_position_the_state_and_the_end_of_the_file() {
    let (folder, command) = (fixture(), "run files.toml --state state");
    let committed = folder.read("out");
    folder.write("out", "");
    folder.command(command).exits(1).says("has changed");
    folder.write("out", &committed);
    folder.command(command).exits(0).says("read 1, emitted 2");
    assert_eq!(folder.read("out").lines().count(), 4);
}

#[test]
fn tables_of_version_1_have_the_position_and_the_state() {
    let database = Database::with(&fixture().read("tables.sql"));
    database.run(
        "CREATE TABLE totals (\"user\" text, start timestamptz, \"end\" timestamptz, clicks int)",
    );
    let folder = fixture().variable("DATABASE_URL", database.url_at(database.port));
    folder.command("run postgres.toml").exits(0).says("read 1,");
    assert_eq!(
        database.run("SELECT \"user\", clicks FROM totals"),
        ["ada|1"; 2]
    );
}

#[test]
fn tables_of_version_1_have_the_offsets_of_a_topic() {
    let (database, topics) = (
        Database::with("CREATE TABLE lines (message text)"),
        Topics::new(1),
    );
    let step = step(&format!(
        "name = 'topic'\n[source]\n{}\n[fields]\nmessage = 'string'\n[child]\ncomponent = 'probe.wasm'\n\
         [[downstream]]\n{}\ntable = 'lines'\n[stop]\nmessages = 3",
        topics.source(),
        database.keys()
    ));
    put(&topics, &["a", "b", "c", "d", "e", "f"]);
    step.run().exits(0);
    let id = database.run("SELECT position::json ->> 'topic_id' FROM weir_positions");
    let tables = (fixture()
        .read("tables.sql")
        .replace("TOPIC", &topics.name(IN)))
    .replace("841ae89ea31e444d949a0d55ea4bbaef", &id[0]);
    database.run(&format!(
        "DROP TABLE weir_positions; TRUNCATE lines; {tables}"
    ));
    (topics.kafka).commit(&topics.prefix, &topics.name(IN), 0, "");
    step.run().exits(0);
    assert_eq!(database.run("SELECT * FROM lines"), ["c", "d", "e"]);
}
