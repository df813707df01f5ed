//! Collects lines, or a whole file, into the columns of [`Messages`].

use arrow_array::{Int64Array, builder::LargeBinaryBuilder};
use weir_core::{
    Messages, RowFailure,
    records::{Column, ColumnBuilder, Field, FieldType, Records, Value},
};

use super::reader::{LINE_NUMBER, TRUNCATED_REASON, not_text};

const UNDECODED: &str = "undecoded";
const TRUNCATED: &str = "truncated";

#[derive(Clone, Copy)]
pub(super) enum Defect {
    /// The body is invalid in the named charset, and so holds the original bytes.
    Undecoded(&'static str),
    Truncated,
}

/// The flags `undecoded` and `truncated`, by which a dead letter records a defect. Each is true or
/// null.
pub fn defect_fields() -> [Field; 2] {
    [UNDECODED, TRUNCATED].map(|name| Field::new(name, FieldType::Boolean))
}

pub(super) struct MessageBuilder {
    bodies: LargeBinaryBuilder,
    lines: Vec<u64>,
    /// Each with its row.
    defects: Vec<(usize, Defect)>,
}

impl MessageBuilder {
    pub fn new(bodies: LargeBinaryBuilder) -> Self {
        Self {
            bodies,
            lines: Vec::new(),
            defects: Vec::new(),
        }
    }

    pub fn one(body: &[u8], line: u64, defect: Option<Defect>, fields: &[Field]) -> Messages {
        let mut one = Self::new(LargeBinaryBuilder::with_capacity(1, body.len()));
        one.push(body, line, defect);
        one.finish(fields)
    }

    #[inline]
    pub fn push(&mut self, body: &[u8], line: u64, defect: Option<Defect>) {
        if let Some(defect) = defect {
            self.defects.push((self.lines.len(), defect));
        }
        self.bodies.append_value(body);
        self.lines.push(line);
    }

    pub fn finish(mut self, fields: &[Field]) -> Messages {
        let bodies = Column::binary(self.bodies.finish());
        let numbers = || self.lines.iter().map(|&line| line as i64);
        let columns = fields.iter().map(|field| match field.name.as_str() {
            LINE_NUMBER => Column::integers(Int64Array::from_iter_values(numbers())),
            UNDECODED => self.flags(|defect| matches!(defect, Defect::Undecoded(_))),
            TRUNCATED => self.flags(|defect| matches!(defect, Defect::Truncated)),
            _ => bodies.clone(),
        });
        let defects = self.defects.iter().map(|&(row, defect)| match defect {
            Defect::Undecoded(charset) => RowFailure::new(row, not_text(charset)),
            Defect::Truncated => RowFailure::new(row, TRUNCATED_REASON),
        });
        Messages {
            records: Records::new(self.lines.len(), columns.collect()),
            positions: self.lines.iter().map(|&line| line.into()).collect(),
            deadlines: Vec::new(),
            defects: defects.collect(),
        }
    }

    fn flags(&self, is_set: fn(Defect) -> bool) -> Column {
        let mut flags = vec![Value::Null; self.lines.len()];
        for &(row, _) in self.defects.iter().filter(|it| is_set(it.1)) {
            flags[row] = Value::Boolean(true);
        }
        ColumnBuilder::collect(FieldType::Boolean, flags)
    }
}
