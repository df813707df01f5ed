//! Generates a starter child that returns an existing step's fields unchanged.

use std::collections::{HashMap, HashSet};

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use weir_core::records::{Field, FieldType};
use weir_formats::framing::{LINE_NUMBER, MESSAGE};

use super::names::words;
use crate::json::quoted;

/// Each file's path in the project, and its text.
pub(super) type ProjectFiles = Vec<(String, String)>;

/// The child's name in every template, and therefore the name of its only output.
const OUTPUT: &str = "rows";

/// How a language declares a field: a template's `fields.json`.
#[derive(Deserialize)]
struct FieldSyntax {
    source: String,
    line: String,
    renamed: String,
    optional: String,
    types: HashMap<String, String>,
    keywords: HashSet<String>,
}

pub(super) fn files(
    package: &str,
    source: &str,
    syntax: &str,
    fields: &[Field],
) -> Result<ProjectFiles> {
    ensure!(
        !fields.is_empty(),
        "the step gives its child no field; add `[fields]` to it"
    );
    let syntax: FieldSyntax = serde_json::from_str(syntax)?;
    let source = source.replace("{{fields}}", &syntax.declare(fields)?);
    let members = fields
        .iter()
        .map(|it| format!("{}: {}", quoted(&it.name), example(it.kind)));
    let row = format!("{{{}}}", members.collect::<Vec<_>>().join(", "));
    let case = format!(
        "{{\n  \"input\": [\n    {row}\n  ],\n  \"outputs\": {{\n    \"{OUTPUT}\": [\n      {row}\n    ]\n  }}\n}}\n"
    );
    // In a message, pairs are an object.
    let sample = row.replace(example(FieldType::Pairs), r#"{"name": "value"}"#);
    Ok(vec![
        (syntax.source, source),
        ("step.toml".to_owned(), manifest(package, fields)),
        ("sample.jsonl".to_owned(), sample + "\n"),
        ("tests/sample.json".to_owned(), case),
    ])
}

impl FieldSyntax {
    fn declare(&self, fields: &[Field]) -> Result<String> {
        let mut taken = self.keywords.clone();
        let mut lines = Vec::new();
        for Field { name, kind } in fields {
            let mut ident = words(name).join("_");
            if !ident.starts_with(char::is_alphabetic) {
                ident = words(&format!("field {ident}")).join("_");
            }
            while !taken.insert(ident.clone()) {
                ident.push('_');
            }
            let kind = self
                .types
                .get(&kind.to_string())
                .context("the template lacks a type")?;
            let line = if ident == *name {
                &self.line
            } else {
                &self.renamed
            };
            ensure!(
                !name.contains(char::is_control),
                "the field {name:?} has a control character in its name; rename it"
            );
            // The name goes in last, so that nothing in it is taken for a placeholder.
            lines.push(
                line.replace("{{type}}", &self.optional.replace("{{type}}", kind))
                    .replace("{{ident}}", &ident)
                    .replace("{{quoted}}", &quoted(name)),
            );
        }
        Ok(lines.join("\n"))
    }
}

fn example(kind: FieldType) -> &'static str {
    match kind {
        FieldType::Boolean => "true",
        FieldType::Integer => "42",
        FieldType::Number => "1.5",
        FieldType::Timestamp => r#""2025-01-31T12:00:00Z""#,
        FieldType::Decimal => r#""19.90""#,
        FieldType::String => r#""text""#,
        FieldType::Binary => r#""bytes""#,
        FieldType::Json => r#"{"list": [1, 2]}"#,
        FieldType::Pairs => r#"[["name", "value"]]"#,
    }
}

/// Whether the source of the sample has a field of its own by this name.
fn is_source_field(name: &str) -> bool {
    [MESSAGE, LINE_NUMBER]
        .iter()
        .any(|it| it.eq_ignore_ascii_case(name))
}

fn manifest(package: &str, fields: &[Field]) -> String {
    let rule = |Field { name, kind }: &Field| {
        let is_bare = name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        let key = if is_bare && !name.is_empty() {
            name.clone()
        } else {
            quoted(name)
        };
        match is_source_field(name) {
            true => format!("{key} = {{ pointer = \"/{name}\", type = \"{kind}\" }}\n"),
            false => format!("{key} = \"{kind}\"\n"),
        }
    };
    // The child's own declaration is enough, unless one of its names would mean the source's field.
    let section = match fields.iter().any(|it| is_source_field(&it.name)) {
        true => format!("[fields]\n{}\n", String::from_iter(fields.iter().map(rule))),
        false => String::new(),
    };
    format!(
        "name = \"{package}\"\n\n\
         [source]\ntype = \"file\"\npath = \"sample.jsonl\"\nformat = \"jsonl\"\n\n\
         {section}\
         [child]\ncomponent = \"{package}.wasm\"\n\n\
         [[downstream]]\ntype = \"file\"\npath = \"-\"\nformat = \"jsonl\"\n"
    )
}
