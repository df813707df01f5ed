//! Records, held as Arrow columns.

mod builder;
mod column;
pub mod literal;
pub mod lossless;
pub mod timestamp;
mod value;

use arrow_array::UInt32Array;

pub use builder::ColumnBuilder;
pub use column::{Column, JoinedText};
pub use value::{Pairs, Value, append, is_decimal, write_json_object};
pub use weir_manifest::FieldType;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Field {
    pub name: String,
    pub kind: FieldType,
}

impl std::hash::Hash for Field {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        self.name.hash(state);
    }
}

impl Field {
    pub fn new(name: impl Into<String>, kind: FieldType) -> Self {
        Self {
            name: name.into(),
            kind,
        }
    }

    /// For messages, such as "sensor: string, celsius: number".
    pub fn list(fields: &[Self]) -> String {
        let each = fields.iter().map(|it| format!("{}: {}", it.name, it.kind));
        each.collect::<Vec<_>>().join(", ")
    }
}

/// Columns of equal length. They carry no names: those are fixed when the step is planned.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Records {
    rows: usize,
    columns: Vec<Column>,
}

impl Records {
    pub fn new(rows: usize, columns: Vec<Column>) -> Self {
        assert!(columns.iter().all(|column| column.rows() == rows));
        Self { rows, columns }
    }

    pub fn empty(fields: &[Field]) -> Self {
        let columns = fields
            .iter()
            .map(|it| ColumnBuilder::new(it.kind, 0).finish());
        Self::new(0, columns.collect())
    }

    pub fn rows(&self) -> usize {
        self.rows
    }

    pub fn columns(&self) -> &[Column] {
        &self.columns
    }

    #[inline(always)]
    pub fn value(&self, column: usize, row: usize) -> Value<'_> {
        self.columns[column].value(row)
    }

    pub fn bytes(&self) -> usize {
        self.bytes_of_first(self.rows)
    }

    pub fn bytes_of_first(&self, rows: usize) -> usize {
        self.columns
            .iter()
            .map(|column| column.bytes(0..rows))
            .sum()
    }

    pub fn slice(&self, start: usize, rows: usize) -> Self {
        self.map(rows, |column| column.slice(start, rows))
    }

    pub fn take(&self, rows: &[u32]) -> Self {
        let indices = UInt32Array::from(rows.to_vec());
        self.map(rows.len(), |column| column.take(&indices))
    }

    pub fn with_columns(mut self, more: impl IntoIterator<Item = Column>) -> Self {
        self.columns.extend(more);
        Self::new(self.rows, self.columns)
    }

    /// The parts must have the same fields.
    pub fn concat<'a>(parts: impl IntoIterator<Item = &'a Self>) -> Self {
        let parts: Vec<&Self> = parts.into_iter().collect();
        let width = parts.first().map_or(0, |part| part.columns.len());
        Self {
            rows: parts.iter().map(|part| part.rows).sum(),
            columns: (0..width)
                .map(|index| Column::concat(parts.iter().map(|part| &part.columns[index])))
                .collect(),
        }
    }

    fn map(&self, rows: usize, change: impl Fn(&Column) -> Column) -> Self {
        Self::new(rows, self.columns.iter().map(change).collect())
    }
}
