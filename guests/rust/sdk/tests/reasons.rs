//! What the host is told when a child fails.

use std::io;

use weir::{
    Emitter, Error, Result,
    bindings::{
        contract::{Failure, Guest, Outcome, Output, Setup},
        records::{Batch, Column, Field, FieldType, Packed, Values},
    },
    glue::{Child, Input, Signature, SourceLocation, batch},
};

#[derive(weir::Record)]
struct Row<'a> {
    #[weir(rename = "full name")]
    name: &'a str,
}

/// Fails in the way that `how` names, with the text `says`.
fn fail(rows: Vec<Row>, out: &mut Emitter<Row>, [how, says]: &[String; 2]) -> Result<()> {
    let other = io::Error::other(says.clone());
    let row = rows.len() - 1;
    match how.as_str() {
        "refuse" => out.refuse(row, other),
        "return" => out.emit(row, Err::<Row, _>(other)),
        "choose" => out.refuse(row, Error::refuse(says)),
        _ => Err(other)?,
    }
    Ok(())
}

/// `#[weir::child]` keeps its own component private.
struct Failing;

impl Child for Failing {
    type Parameters = [String; 2];

    const LOCATION: SourceLocation = SourceLocation {
        file: "function.rs",
        line: 7,
    };

    fn signature() -> Signature {
        batch::signature("rows", fail)
    }

    fn run(input: &Input<'_>, parameters: &Self::Parameters) -> Result<Outcome> {
        batch::run(input, |rows, out| fail(rows, out, parameters))
    }
}

fn init(field: &str, how: &str, says: &str) -> Result<Vec<Output>, String> {
    Failing::init(Setup {
        step: "test".to_owned(),
        parameters: serde_json::json!([how, says]).to_string(),
        input: vec![Field {
            name: field.to_owned(),
            type_: FieldType::String,
        }],
    })
}

fn reason(how: &str, says: &str, names: &[&str]) -> String {
    init("full name", how, says).unwrap();
    let ends = (0..=names.len()).map(|count| names[..count].concat().len() as u32);
    let values = Values::Packed(Packed {
        offsets: ends.collect(),
        data: names.concat().into(),
    });
    let present = None;
    let batch = Batch {
        rows: names.len() as u32,
        columns: vec![Column { values, present }],
    };
    match Failing::transform(batch) {
        Ok(outcome) => outcome.refused[0].reason.clone(),
        Err(Failure::Invalid(reason)) => reason,
        Err(other) => panic!("{other:?}"),
    }
}

fn place_of(code: &str) -> String {
    let mut lines = include_str!("reasons.rs").lines();
    let line = lines.position(|it| it.contains(code)).unwrap() + 1;
    format!("({}:{line})", file!())
}

#[test]
fn another_error_ends_with_the_authors_line() {
    let reason = |how| reason(how, "no", &["a"]);
    assert_eq!(
        reason("refuse"),
        format!("no {}", place_of("refuse(row, other)"))
    );
    assert_eq!(reason("batch"), format!("no {}", place_of("Err(other)?")));
    assert_eq!(reason("return"), "no (function.rs:7)");
}

#[test]
fn a_rows_texts_are_masked_however_they_are_quoted() {
    for (name, says, masked) in [
        ("Åsne", "Åsne or Åsne", "<full name> or <full name>"),
        ("Åse", "not Åse", "not Åse"),
        ("name", "bad name", "bad <full name>"),
        (
            "a\"b\u{1}",
            r#"a\"b\u{1}, a\"b\u0001"#,
            "<full name>, <full name>",
        ),
        (
            r#"{"site": ["Oslo", "Oslo S"]}"#,
            "site Oslo S",
            "site <full name>",
        ),
    ] {
        let reason = reason("return", says, &[name]);
        assert_eq!(reason, format!("{masked} (function.rs:7)"));
    }
}

#[test]
fn a_failed_batch_masks_every_row() {
    let reason = reason("batch", "Oslo, Bergen", &["Oslo", "Bergen"]);
    assert!(reason.starts_with("<full name>, <full name> ("), "{reason}");
}

#[test]
fn a_long_text_is_cut_after_it_is_masked() {
    let name = "x".repeat(5000);
    let reason = reason("return", &format!("{name}{}", "å".repeat(5000)), &[&name]);
    assert!(reason.starts_with("<full name>å") && reason.ends_with("å... (function.rs:7)"));
    assert!(reason.len() < 500);
}

#[test]
fn a_reason_that_the_author_chose_is_left_alone() {
    assert_eq!(reason("choose", "not Oslo", &["Oslo"]), "not Oslo");
}

#[test]
fn a_missing_field_is_suggested_as_valid_toml() {
    let reason = init("other", "", "").unwrap_err();
    assert!(reason.ends_with(r#"`"full name" = "string"`"#), "{reason}");
}

#[test]
fn a_missing_variable_aborts_and_names_its_key() {
    assert_eq!(weir::env("CARGO_PKG_NAME").as_deref(), Ok("weir-sdk"));
    let error = weir::env("WEIR_NEVER_SET").unwrap_err();
    assert_eq!(error.kind(), weir::ErrorKind::Abort);
    assert!(error.reason().contains("`child.allow.env`"), "{error}");
}
