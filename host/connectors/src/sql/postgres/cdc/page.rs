//! Converts changes to columns. It builds only the fields that the step reads.

use std::io::Write;

use weir_core::{
    Messages, RowFailure,
    records::{ColumnBuilder, FieldType, Records, Value, append},
};

use super::{
    change::{Change, Op, Relation},
    fields::{Part, Schema},
    pgoutput::Cell,
    shape::Shape,
};

pub(super) struct PageBuilder {
    pub parts: Vec<(Part, FieldType)>,
    /// It has only the columns among `parts`.
    pub schema: Schema,
}

/// Space that all values of a page reuse.
#[derive(Default)]
struct Scratch {
    text: Vec<u8>,
    value: Vec<u8>,
}

impl PageBuilder {
    /// The messages are numbered from `before` + 1.
    pub fn build(&self, changes: &[Change], before: u64) -> Messages {
        let builder = |it: &(Part, FieldType)| ColumnBuilder::new(it.1, changes.len());
        let mut columns = Vec::from_iter(self.parts.iter().map(builder));
        let (mut row, mut scratch, mut defects) = (Vec::new(), Scratch::default(), Vec::new());
        for (number, change) in changes.iter().enumerate() {
            change.read_row(&mut row);
            for (&(part, _), column) in self.parts.iter().zip(&mut columns) {
                let value = match part {
                    Part::Op => Value::String(change.op.name()),
                    Part::Table => Value::String(&change.relation.name),
                    Part::CommitTime => change
                        .transaction
                        .map_or(Value::Null, |it| Value::Timestamp(it.time)),
                    Part::Column(index) => self
                        .typed(change, &row, index, &mut scratch.value)
                        .unwrap_or_else(|| {
                            if defects
                                .last()
                                .is_none_or(|it: &RowFailure| it.row != number)
                            {
                                defects.push(RowFailure::new(number, self.unfit(index)));
                            }
                            Value::Null
                        }),
                    _ => {
                        scratch.text.clear();
                        self.write(part, change, &row, &mut scratch);
                        match str::from_utf8(&scratch.text) {
                            Ok("") | Err(_) => Value::Null,
                            Ok(text) => Value::String(text),
                        }
                    }
                };
                column.push(value);
            }
        }
        let columns = columns.into_iter().map(ColumnBuilder::finish);
        Messages {
            records: Records::new(changes.len(), columns.collect()),
            positions: (before + 1..).take(changes.len()).map(Into::into).collect(),
            deadlines: Vec::new(),
            defects,
        }
    }

    /// The text of a typed column, and how to read it. `None` for null.
    #[inline]
    fn cell<'a>(
        &'a self,
        change: &'a Change,
        row: &[Cell<'a>],
        index: usize,
    ) -> Option<(&'a [u8], &'a Shape)> {
        let column = &self.schema.columns[index];
        if let Some((_, text)) = change.fetched.iter().find(|it| it.0 == index) {
            return Some((text.as_ref()?.as_bytes(), &column.shape));
        }
        let at = change.relation.typed[index]?;
        let Cell::Text(text) = row.get(at)? else {
            return None;
        };
        // The column may have had another type when it was changed.
        let logged = &change.relation.columns[at].shape;
        let fits = logged.field_type() == column.field.kind;
        Some((text, if fits { logged } else { &column.shape }))
    }

    /// `None` if the field cannot hold the value.
    #[inline]
    fn typed<'a>(
        &'a self,
        change: &'a Change,
        row: &[Cell<'a>],
        index: usize,
        scratch: &'a mut Vec<u8>,
    ) -> Option<Value<'a>> {
        match self.cell(change, row, index) {
            Some((text, shape)) => shape.value(text, &self.schema.zone, scratch),
            None => Some(Value::Null),
        }
    }

    fn unfit(&self, index: usize) -> String {
        let column = &self.schema.columns[index];
        format!(
            "column `{}` has a value that no {} can hold; read it from `after`, or if the column's type \
             has changed, start the step again",
            column.name, column.field.kind
        )
    }

    /// Writes a part that is text or JSON, and nothing if it is null.
    fn write(&self, part: Part, change: &Change, row: &[Cell<'_>], scratch: &mut Scratch) {
        let relation = &*change.relation;
        let key = || relation.key.iter().map(|&at| (at, row[at]));
        match (part, change.op, &change.old) {
            (Part::Identity, Op::Read, _) if !relation.key.is_empty() => {
                self.write(Part::After, change, row, scratch);
            }
            (Part::Position | Part::Identity, ..) => {
                let mark = change.mark;
                write!(scratch.text, "{:016X}-{:012X}", mark.lsn.0, mark.changes).ok();
            }
            (_, Op::Truncate, _) => {}
            (Part::Key, ..) if !relation.key.is_empty() => self.write_row(relation, key(), scratch),
            (Part::Before, Op::Update | Op::Delete, Some(old)) if change.is_old_whole => {
                self.write_row(relation, old.cells().enumerate(), scratch);
            }
            (Part::Before, Op::Delete, _) => self.write_row(relation, key(), scratch),
            (_, Op::Delete, _) => {}
            (Part::After, ..) => self.write_row(relation, row.iter().copied().enumerate(), scratch),
            (Part::Unchanged, ..) if row.contains(&Cell::Unchanged) => {
                let columns = relation.columns.iter().zip(row);
                let names = columns
                    .filter(|it| *it.1 == Cell::Unchanged)
                    .map(|it| &it.0.name);
                serde_json::to_writer(&mut scratch.text, &Vec::from_iter(names)).ok();
            }
            (Part::Values, ..) => self.write_values(change, row, scratch),
            _ => {}
        }
    }

    fn write_row<'a>(
        &self,
        relation: &Relation,
        cells: impl Iterator<Item = (usize, Cell<'a>)>,
        scratch: &mut Scratch,
    ) {
        scratch.text.push(b'{');
        for (at, cell) in cells.filter(|it| !matches!(it.1, Cell::Unchanged)) {
            if scratch.text.len() > 1 {
                scratch.text.push(b',');
            }
            let column = &relation.columns[at];
            append(&column.label, &mut scratch.text);
            match cell {
                Cell::Text(text) => self.write_value(text, &column.shape, scratch),
                _ => scratch.text.extend(b"null"),
            }
        }
        scratch.text.push(b'}');
    }

    /// A value that its field could not hold, such as an infinite time, stays PostgreSQL's text.
    #[inline]
    fn write_value(&self, text: &[u8], shape: &Shape, scratch: &mut Scratch) {
        let value = shape.value(text, &self.schema.zone, &mut scratch.value);
        let as_text = || str::from_utf8(text).map_or(Value::Binary(text), Value::String);
        value.unwrap_or_else(as_text).write_json(&mut scratch.text);
    }

    /// Writes the values that were fetched, and JSON's `null`, which `after` cannot tell from SQL's.
    fn write_values(&self, change: &Change, row: &[Cell<'_>], scratch: &mut Scratch) {
        for (index, column) in self.schema.columns.iter().enumerate() {
            let Some((text, shape)) = self.cell(change, row, index) else {
                continue;
            };
            let is_json_null = column.field.kind == FieldType::Json && text.trim_ascii() == b"null";
            if is_json_null || change.fetched.iter().any(|it| it.0 == index) {
                scratch
                    .text
                    .push(if scratch.text.is_empty() { b'{' } else { b',' });
                Value::String(&column.name).write_json(&mut scratch.text);
                scratch.text.push(b':');
                self.write_value(text, shape, scratch);
            }
        }
        if !scratch.text.is_empty() {
            scratch.text.push(b'}');
        }
    }
}
