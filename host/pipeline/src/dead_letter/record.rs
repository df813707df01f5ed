//! A record as a dead letter. In a step with state its message has been counted, so a record that a
//! sink refuses is kept in place of the message.

use serde_json::Value as Json;
use weir_core::records::{
    ColumnBuilder, Field, Records, Value,
    lossless::{push, to_json},
};
use weir_formats::dead_letter::RefusedRecord;

/// A sink, and the records that it gets.
#[derive(Clone)]
pub(crate) struct RecordTarget {
    pub output: String,
    pub sink: String,
    pub fields: Vec<Field>,
}

impl RecordTarget {
    pub fn describe(&self, records: &Records, row: usize) -> RefusedRecord {
        let values = self.fields.iter().zip(records.columns());
        let values = values.map(|(field, column)| (field.name.clone(), column.value(row)));
        let values = values.filter(|(_, value)| *value != Value::Null);
        RefusedRecord {
            output: self.output.clone(),
            sink: self.sink.clone(),
            fields: values.map(|(name, value)| (name, to_json(value))).collect(),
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
        let columns = target.fields.iter().map(|Field { name, kind }| {
            let mut column = ColumnBuilder::new(*kind, 1);
            push(
                record.fields.get(name).unwrap_or(&Json::Null),
                *kind,
                &mut column,
            )
            .ok_or_else(|| format!("its record has a `{name}` that is not {kind}"))?;
            Ok(column.finish())
        });
        Ok((
            index,
            Records::new(1, columns.collect::<Result<_, String>>()?),
        ))
    }
}
