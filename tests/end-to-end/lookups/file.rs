//! A file as the table.

use std::fs;

use weir_tests::{Project, Signal};

use super::{CSV, Tiers, run_example, tiers};

fn customers(content: impl AsRef<[u8]>, more: &str) -> Project {
    Tiers::project(&tiers(CSV, more)).with("customers.csv", content)
}

fn replace(project: &Project, content: &str) {
    project.write("draft", content);
    fs::rename(project.path("draft"), project.path("customers.csv")).unwrap();
}

fn many(rows: usize) -> String {
    "id,tier\n".to_owned() + &String::from_iter((0..rows).map(|id| format!("{id},t{id}\n")))
}

#[test]
fn the_guides_example_runs() {
    run_example("sites/step.toml", &[]);
}

#[test]
fn csv_is_read_as_spreadsheets_save_it() {
    let utf16 = "\u{feff}id\ttier\r\n1200\tgöld\r\n".encode_utf16();
    for content in [
        "\u{feff}ID;Tier\r\n1200;göld\r\n;\r\n".into(),
        "Customers,\n\ntier,id\n\"göld\", 1200\ngöld,1200.0".into(),
        Vec::from_iter(utf16.flat_map(u16::to_le_bytes)),
    ] {
        assert_eq!(Tiers::start(customers(content, "")).of(1200), "göld");
    }
}

#[test]
fn the_first_message_sees_the_last_row() {
    assert_eq!(
        Tiers::start(customers(many(50_000), "")).of(49_999),
        "t49999"
    );
}

#[test]
fn it_follows_edits_and_replacements_and_keeps_its_rows_while_the_file_is_bad() {
    let mut tiers = Tiers::start(customers("id,tier\n1,gold\n2,iron\n", "max_size = '4KiB'"));
    assert_eq!([tiers.of(1), tiers.of(2)], ["gold", "iron"]);
    tiers
        .project
        .write("customers.csv", "id,tier\n1,lead\n2,iron\n");
    tiers.until(1, "lead");
    replace(&tiers.project, "tier;id\nzinc;1\n");
    tiers.until(1, "zinc");
    assert_eq!(tiers.of(2), "null");

    for (content, cause) in [
        ("id,tier\n1,new\nx,new\n", "line 3: field `id`"),
        ("id,level\n1,new\n", "it has no column `tier`"),
        ("", "it is empty"),
        (&many(1000), "it needs more than its `max_size`"),
    ] {
        replace(&tiers.project, content);
        (tiers.weir).until_logged(&format!("keeping its last values: {cause}"));
        assert_eq!(tiers.of(1), "zinc");
    }
    fs::remove_file(tiers.project.path("customers.csv")).unwrap();
    (tiers.weir).until_logged("keeping its last values: it cannot be read");
    assert_eq!(tiers.of(1), "zinc");
    replace(&tiers.project, "id,tier\n1,back\n");
    tiers.until(1, "back");
    tiers.weir.end_with(Signal::TERM).exits(0);
}

#[test]
fn a_bad_or_oversized_table_fails_the_step_before_it_reads() {
    for (content, cause) in [
        ("id,tier\n1,a\nx,b\n".into(), "line 3: field `id`"),
        (
            "id,tier\n1,a\n,b\n".into(),
            "line 3: its key `id` is missing",
        ),
        (
            "id,tier\n1,a\n01,b\n".into(),
            "line 3: an earlier row has the same key",
        ),
        ("id,tier\n1,a\n2,b,c\n".into(), "line 3: "),
        (
            b"id,tier\n1,g\xf6ld\n".to_vec(),
            "line 2: it is not valid UTF-8",
        ),
        (many(1000).into(), "it needs more than its `max_size` (4"),
    ] {
        (customers(content, "max_size = '4KiB'").run().exits(1))
            .says(&format!("the lookup in file `customers.csv`: {cause}"));
    }
}

#[test]
fn an_empty_file_is_not_taken_for_a_table_without_rows() {
    let project = Tiers::project(&tiers(&CSV.replace("'csv'", "'jsonl'"), ""));
    let project = project.with("customers.csv", "");
    project.run().exits(1).says("as after a failed export");
    assert_eq!(
        Tiers::start(project.with("customers.csv", "\n")).of(1),
        "null"
    );
}

#[test]
fn a_member_that_no_row_has_is_warned_about() {
    let source = CSV.replace("'csv'", "'jsonl'");
    let project = Tiers::project(&tiers(&source, ""));
    let project = project.with("customers.csv", "{\"id\": 1, \"teir\": \"gold\"}\n");
    project.run().exits(0).says("no row has a value for `tier`");
}
