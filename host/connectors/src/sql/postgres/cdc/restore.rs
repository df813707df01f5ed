//! Rebuilds a change's fields from its dead letter, which has the row only as JSON.

use std::collections::HashMap;

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::value::RawValue;
use weir_core::{
    RowFailure, SourceDescriptor,
    records::{ColumnBuilder, Field, FieldType, Records, Value, is_decimal, timestamp},
};

use super::fields::{Part, Schema, TypedColumn};

type Members<'a> = HashMap<String, &'a RawValue>;

pub(super) fn restore_fields(
    schema: &Schema,
    descriptor: &SourceDescriptor,
    stored: &Records,
    fields: &[Field],
) -> (Records, Vec<RowFailure>) {
    let (stored_parts, _) = schema.select(&descriptor.dead_letter_fields);
    let value = |part, row| {
        let at = stored_parts.iter().position(|it| it.0 == part);
        at.map_or(Value::Null, |at| stored.value(at, row))
    };
    let members = |part, row| match value(part, row) {
        Value::Json(json) => serde_json::from_str::<Members<'_>>(json).ok(),
        _ => None,
    };
    let (parts, selected) = schema.select(fields);
    let mut columns = Vec::from_iter(
        parts
            .iter()
            .map(|it| ColumnBuilder::new(it.1, stored.rows())),
    );
    let mut failures = Vec::new();
    for row in 0..stored.rows() {
        let values = members(Part::Values, row).unwrap_or_default();
        let logged = members(Part::After, row).or_else(|| members(Part::Before, row));
        let (logged, mut failure) = (logged.unwrap_or_default(), None);
        for (&(part, _), builder) in parts.iter().zip(&mut columns) {
            match part {
                Part::Column(index) => {
                    let column = &selected.columns[index];
                    let json = logged.get(&column.name).filter(|it| it.get() != "null");
                    let restored = match values.get(&column.name).or(json) {
                        Some(json) => push(json.get(), column.field.kind, builder),
                        None if is_listed(column, value(Part::Unchanged, row)) => None,
                        None => {
                            builder.push(Value::Null);
                            Some(())
                        }
                    };
                    if restored.is_none() {
                        builder.push(Value::Null);
                        failure = Some(format!(
                            "its `after` has no {} for column `{}`; put that right in the letter",
                            column.field.kind, column.name
                        ));
                    }
                }
                Part::Identity => {
                    let is_keyed_read = value(Part::Op, row) == Value::String("read")
                        && value(Part::Key, row) != Value::Null;
                    builder.push(value(
                        if is_keyed_read {
                            Part::After
                        } else {
                            Part::Position
                        },
                        row,
                    ));
                }
                _ => builder.push(value(part, row)),
            }
        }
        failures.extend(failure.map(|it| RowFailure::new(row, it)));
    }
    let columns = columns.into_iter().map(ColumnBuilder::finish);
    (Records::new(stored.rows(), columns.collect()), failures)
}

fn is_listed(column: &TypedColumn, names: Value<'_>) -> bool {
    let names = serde_json::from_slice::<Vec<String>>(&names.to_bytes());
    names.is_ok_and(|it| it.contains(&column.name))
}

/// Reverses [`Value::write_json`]. It pushes nothing if `json` is not of this kind.
fn push(json: &str, kind: FieldType, builder: &mut ColumnBuilder) -> Option<()> {
    let bytes;
    let string = serde_json::from_str::<String>(json).ok();
    let text = string.as_deref().unwrap_or(json);
    builder.push(match kind {
        FieldType::Json => Value::Json(json),
        FieldType::Boolean => Value::Boolean(text.parse().ok()?),
        FieldType::Integer => Value::Integer(text.parse().ok()?),
        FieldType::Number => Value::Number(text.parse().ok()?),
        FieldType::Decimal => is_decimal(text).then_some(Value::Decimal(text))?,
        FieldType::Timestamp => Value::Timestamp(timestamp::parse(text)?),
        FieldType::Binary => {
            bytes = BASE64_STANDARD.decode(text).ok()?;
            Value::Binary(&bytes)
        }
        _ => Value::String(text),
    });
    Some(())
}
