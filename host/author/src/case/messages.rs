//! Reads the `messages` and `tables` of a case for a whole step.

use anyhow::{Context, Result, anyhow, ensure};
use indexmap::IndexMap;
use serde::Deserialize;
use serde_json::value::{RawValue, to_raw_value};
use weir_core::{
    OtherNames, SourceDescriptor,
    records::{Field, FieldType},
};
use weir_formats::framing::MESSAGE;
use weir_manifest::{DecodeFormat, Problem};
use weir_sandbox::Recording;

use super::rows::{self, Row};
use crate::step::{GivenMessages, StepInput, StepUnderTest};

#[derive(Deserialize)]
pub(super) struct StepGiven {
    pub messages: Option<Vec<Row>>,
    /// The rows of each `[[lookup]]`.
    #[serde(default)]
    pub tables: Vec<Vec<Row>>,
    /// The source's own, where only its server knows them.
    fields: Option<IndexMap<String, FieldType>>,
}

impl StepGiven {
    pub fn input(&self, step: &StepUnderTest, recording: &Recording) -> Result<StepInput> {
        ensure!(
            self.tables.len() == step.tables.len(),
            "`tables` needs a list of rows for each `[[lookup]]`, and the step has {}",
            step.tables.len()
        );
        if let Some(decode) = &step.manifest.decode {
            ensure!(
                decode.registry.is_none(),
                "a case with `messages` asks no registry; test a copy of the step that has only `decode.schema`"
            );
            let is_json = matches!(decode.format, DecodeFormat::Json | DecodeFormat::Yaml);
            ensure!(
                is_json
                    || self
                        .messages
                        .iter()
                        .flatten()
                        .all(|it| it.contains_key(&decode.from)),
                "each message needs its {} in `{}`, as text or as {{\"base64\": \"...\"}}",
                decode.format,
                decode.from
            );
        }
        let source = match &self.fields {
            Some(fields) => Ok(columns(
                fields.iter().map(|it| Field::new(it.0, *it.1)).collect(),
            )),
            None => step.source.clone(),
        };
        let source = source.map_err(|Problem { message, .. }| {
            anyhow!("{message}; list the source's fields and their types in the case's `fields`")
        })?;
        let messages = read(self.messages.as_deref().unwrap_or_default(), source);
        let tables = self.tables.iter().zip(&step.tables).map(|(rows, table)| {
            let table = table.clone().unwrap_or_else(|_| columns_of(rows));
            read(rows, table).context("cannot use its `tables`")
        });
        Ok(StepInput {
            messages: messages.context("cannot use its `messages`")?,
            tables: tables.collect::<Result<_>>()?,
            recording: recording.clone(),
        })
    }
}

fn columns(fields: Vec<Field>) -> SourceDescriptor {
    SourceDescriptor {
        defaults: fields.iter().map(|it| it.name.clone()).collect(),
        // It also makes text typed, which that of a CSV file is not.
        is_typed: fields.iter().any(|it| it.kind == FieldType::Binary),
        fields,
        ..SourceDescriptor::default()
    }
}

/// For a table whose columns are not known offline. The lookup converts them from text.
fn columns_of(rows: &[Row]) -> SourceDescriptor {
    let names: indexmap::IndexSet<&String> = rows.iter().flat_map(Row::keys).collect();
    columns(
        names
            .into_iter()
            .map(|it| Field::new(it, FieldType::String))
            .collect(),
    )
}

fn read(rows: &[Row], source: SourceDescriptor) -> Result<GivenMessages> {
    let has_body = source.has_body() || source.other_names == OtherNames::JsonMembers;
    let rows = rows.iter().map(|row| {
        let mut row = match has_body && !row.contains_key(MESSAGE) {
            true => Row::from([(MESSAGE.to_owned(), to_raw_value(row)?)]),
            false => row.clone(),
        };
        let is_known = |name: &String| source.fields.iter().any(|it| it.name == *name);
        ensure!(
            !has_body || row.keys().all(is_known),
            "beside `message`, only the source's own fields may stand; write a body that has a \
             member `message` as {{\"message\": {{...}}}}"
        );
        for Field { name, kind } in &source.fields {
            if let (FieldType::String | FieldType::Binary, Some(value)) = (kind, row.get_mut(name))
                && stands_for_its_text(value)
            {
                *value = to_raw_value(value.get())?;
            }
        }
        Ok(row)
    });
    let records = rows::read(&rows.collect::<Result<Vec<_>>>()?, &source.fields)?;
    Ok(GivenMessages::new(source, records))
}

/// So that a JSON body, or a number in a CSV column, needs no quotes.
fn stands_for_its_text(value: &RawValue) -> bool {
    let is_bytes = serde_json::from_str(value.get())
        .is_ok_and(|it: Row| it.len() == 1 && it.contains_key("base64"));
    !(is_bytes || value.get() == "null" || value.get().starts_with('"'))
}
