//! Makes an Avro schema for a sink that is given none.

use serde_json::{Value as Json, json};
use weir_core::records::{Field, FieldType};

use crate::encoding::Input;

/// Every field of a record is optional, so that fields can be added and removed later.
pub(crate) fn derive_schema(input: &Input) -> Result<String, String> {
    if let Some((field, _)) = input.single() {
        if *field == Field::new("message", FieldType::Json) {
            return Err("no schema can be made for a whole decoded record; name one in `schema`, or list its members in `[fields]`".to_owned());
        }
        return Ok(type_of(field.kind).to_string());
    }
    let fields = input.columns.iter().map(|(field, _)| match is_name(&field.name) {
        true => Ok(json!({ "name": field.name, "type": ["null", type_of(field.kind)], "default": null })),
        false => Err(format!(
            "`{}` cannot be the name of an Avro field, which has only letters, digits and `_`",
            field.name
        )),
    });
    let fields = fields.collect::<Result<Vec<_>, _>>()?;
    // The name is constant, because a registry refuses a version that changes it.
    Ok(
        json!({ "type": "record", "name": "Record", "namespace": "weir", "fields": fields })
            .to_string(),
    )
}

fn is_name(name: &str) -> bool {
    name.starts_with(|it: char| !it.is_ascii_digit())
        && (name.chars()).all(|it| it.is_ascii_alphanumeric() || it == '_')
}

fn type_of(kind: FieldType) -> Json {
    match kind {
        FieldType::Boolean => json!("boolean"),
        FieldType::Integer => json!("long"),
        FieldType::Number => json!("double"),
        FieldType::Timestamp => json!({ "type": "long", "logicalType": "timestamp-micros" }),
        // As in Parquet objects.
        FieldType::Decimal => {
            json!({ "type": "bytes", "logicalType": "decimal", "precision": 38, "scale": 18 })
        }
        FieldType::String | FieldType::Json => json!("string"),
        FieldType::Binary => json!("bytes"),
        FieldType::Pairs => json!({ "type": "map", "values": ["null", "string", "bytes"] }),
    }
}
