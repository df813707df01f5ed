//! A record as a dead letter. In a step with state its message has been counted, so a record that a
//! sink refuses is kept in place of the message.

use serde_json::Value as Json;
use weir_core::records::{
    ColumnBuilder, Field, FieldType, Records, Value,
    lossless::{push, to_json},
};
use weir_formats::dead_letter::RefusedRecord;

/// A sink, and the records that it gets.
#[derive(Clone)]
pub(crate) struct RecordTarget {
    pub output: String,
    pub sink: String,
    pub fields: Vec<Field>,
    /// The columns that are read [with plain strings](weir_core::records::Column::with_plain_strings).
    pub untyped_json: Vec<usize>,
}

impl RecordTarget {
    pub fn describe(&self, records: &Records, row: usize) -> RefusedRecord {
        let values = self.fields.iter().zip(records.columns());
        let values = values.filter_map(|(field, column)| {
            let json = match (field.kind, column.value(row)) {
                (_, Value::Null) => return None,
                (FieldType::Json, Value::String(text)) => {
                    to_json(Value::Json(&Json::from(text).to_string()))
                }
                (_, value) => to_json(value),
            };
            Some((field.name.clone(), json))
        });
        RefusedRecord {
            output: self.output.clone(),
            sink: self.sink.clone(),
            fields: values.collect(),
        }
    }

    /// Returns the record, and the index of its target. That is the sink that refused it or, if that is
    /// gone, its output's only sink. An error is the reason why the dead letter fails.
    pub fn restore(
        targets: &[Option<Self>],
        record: &RefusedRecord,
    ) -> Result<(usize, Records), String> {
        let all = targets
            .iter()
            .enumerate()
            .filter_map(|(at, it)| Some((at, it.as_ref()?)));
        let of_output = Vec::from_iter(all.filter(|it| it.1.output == record.output));
        let only = of_output.first().filter(|_| of_output.len() == 1);
        let &(index, target) = (of_output
            .iter()
            .find(|it| it.1.sink == record.sink)
            .or(only))
        .ok_or("its `output` and `sink` name no sink of the step; correct them in the letter")?;
        if let Some(name) = record
            .fields
            .keys()
            .find(|name| !target.fields.iter().any(|it| it.name == **name))
        {
            return Err(format!(
                "its record has a `{name}`, which the sink no longer gets"
            ));
        }
        let columns = target
            .fields
            .iter()
            .enumerate()
            .map(|(at, Field { name, kind })| {
                let mut column = ColumnBuilder::new(*kind, 1);
                push(
                    record.fields.get(name).unwrap_or(&Json::Null),
                    *kind,
                    &mut column,
                )
                .ok_or_else(|| format!("its record has a `{name}` that is not {kind}"))?;
                let column = column.finish();
                Ok(if target.untyped_json.contains(&at) {
                    column.with_plain_strings()
                } else {
                    column
                })
            });
        Ok((
            index,
            Records::new(1, columns.collect::<Result<_, String>>()?),
        ))
    }
}
