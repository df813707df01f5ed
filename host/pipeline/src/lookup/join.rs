//! Fills a decoded batch's looked-up columns from a table.

use std::sync::Arc;

use weir_core::{
    RowFailure,
    records::{Column, ColumnBuilder, Field, Records, Value},
};
use weir_formats::{Decoded, convert_column};

use super::{
    codec::write_key,
    table::{self, Row, Table},
};

#[derive(Clone)]
pub(crate) struct Join {
    /// Such as "the lookup in file `customers.csv`".
    pub(super) name: Arc<str>,
    pub(super) table: Arc<Table>,
    pub(super) key: Vec<KeyColumn>,
    pub(super) outputs: Vec<OutputColumn>,
}

/// A part of a key, on the step's side or on the table's.
#[derive(Clone)]
pub(super) struct KeyColumn {
    /// Its index among the decoded columns.
    pub index: usize,
    /// Its name, and the type in which it is compared.
    pub field: Field,
}

#[derive(Clone)]
pub(super) struct OutputColumn {
    pub index: usize,
    pub field: Field,
    pub is_required: bool,
}

/// The columns of `key` in `decoded`. A value that cannot be converted is null, and fails its
/// message.
pub(super) fn key_columns(
    key: &[KeyColumn],
    decoded: &Decoded,
    failures: &mut Vec<RowFailure>,
) -> Vec<Column> {
    let mut unconverted = Vec::new();
    let columns = decoded.records.columns();
    let convert = |it: &KeyColumn| convert_column(&columns[it.index], &it.field, &mut unconverted);
    let columns = key.iter().map(convert).collect();
    failures.extend(unconverted.into_iter().map(|it| decoded.blame(it)));
    columns
}

impl Join {
    /// The memory of the table.
    pub fn size(&self) -> usize {
        self.table.size()
    }

    /// Adds the messages that fail to `failures`.
    pub fn apply(&self, decoded: &mut Decoded, failures: &mut Vec<RowFailure>) {
        let keys = key_columns(&self.key, decoded, failures);
        let rows = decoded.records.rows();
        let mut failed = Vec::new();
        let mut columns = decoded.records.columns().to_vec();
        for (output, column) in self.outputs.iter().zip(self.find(&keys, rows, &mut failed)) {
            if output.is_required && column.array().null_count() > 0 {
                let (field, lookup) = (&output.field.name, &self.name);
                let reason = format!("field `{field}` is `required`, and {lookup} gives no value");
                let missing = (0..rows).filter(|&row| column.array().is_null(row));
                failed.extend(missing.map(|row| RowFailure::new(row, &reason)));
            }
            columns[output.index] = column;
        }
        failures.extend(failed.into_iter().map(|it| decoded.blame(it)));
        decoded.records = Records::new(rows, columns);
    }

    fn find(&self, keys: &[Column], rows: usize, failed: &mut Vec<RowFailure>) -> Vec<Column> {
        let builder = |it: &OutputColumn| (it.field.kind, ColumnBuilder::new(it.field.kind, rows));
        let mut builders = Vec::from_iter(self.outputs.iter().map(builder));
        let (current, mut key) = (self.table.current(), Vec::new());
        let map = table::read(&current);
        for row in 0..rows {
            let found = write_key(keys, row, &mut key).ok();
            match found
                .and_then(|()| map.get(&key))
                .map(|it| Row::parse(it).values)
            {
                Some(Ok(mut values)) => {
                    for (kind, builder) in &mut builders {
                        values.value_into(*kind, builder);
                    }
                    continue;
                }
                Some(Err(defect)) => {
                    let reason = format!("{} has a bad row for it: {defect}", self.name);
                    failed.push(RowFailure::new(row, reason));
                }
                None => {}
            }
            builders.iter_mut().for_each(|it| it.1.push(Value::Null));
        }
        builders.into_iter().map(|it| it.1.finish()).collect()
    }
}
