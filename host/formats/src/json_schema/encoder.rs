//! Writes records as JSON, and refuses those that break their schema.

use serde_json::{Map, Value as Json, json};
use weir_core::records::{FieldType, Records, write_json_object};

use super::{shape::Shapes, validator::Validator};
use crate::{
    encoding::{Input, RowEncoder},
    schemas::SchemaText,
};

pub(crate) struct JsonEncoder {
    input: Input,
    validator: Validator,
}

impl JsonEncoder {
    pub fn new(text: &SchemaText, input: &Input) -> Result<Self, String> {
        let unusable = |cause| format!("the schema {cause}");
        let (mut input, validator) = (input.clone(), Validator::new(text).map_err(unusable)?);
        if input.is_selection() {
            let shapes = Shapes::new(text).map_err(unusable)?;
            (input.columns).retain(|(it, _)| {
                shapes
                    .field_type(None, std::slice::from_ref(&it.name))
                    .is_some()
            });
        }
        Ok(Self { input, validator })
    }
}

impl RowEncoder for JsonEncoder {
    fn encode(&self, records: &Records, row: usize, out: &mut Vec<u8>) -> Result<(), String> {
        let start = out.len();
        match self.input.single() {
            Some((_, column)) => records.value(*column, row).write_json(out),
            None => {
                let columns = self.input.columns.iter();
                write_json_object(
                    columns.map(|(it, at)| (&*it.name, records.value(*at, row))),
                    out,
                );
            }
        }
        (self.validator.check(&out[start..])).map_err(|cause| format!("it {cause}"))
    }
}

/// A registry lets a later version add a property only if the schema forbids unknown ones.
pub(crate) fn derive_schema(input: &Input) -> String {
    if let Some((field, _)) = input.single() {
        return type_of(field.kind).to_string();
    }
    let properties = input
        .columns
        .iter()
        .map(|(it, _)| (it.name.clone(), type_of(it.kind)));
    let schema = json!({
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "weir.Record",
        "type": "object",
        "properties": Map::from_iter(properties),
        "additionalProperties": false,
    });
    schema.to_string()
}

fn type_of(kind: FieldType) -> Json {
    match kind {
        FieldType::Boolean => json!({ "type": ["null", "boolean"] }),
        FieldType::Integer => json!({ "type": ["null", "integer"] }),
        FieldType::Number | FieldType::Decimal => json!({ "type": ["null", "number"] }),
        FieldType::Timestamp => json!({ "type": ["null", "string"], "format": "date-time" }),
        FieldType::String | FieldType::Binary => json!({ "type": ["null", "string"] }),
        FieldType::Pairs => json!({ "type": ["null", "object"] }),
        FieldType::Json => json!({}),
    }
}
