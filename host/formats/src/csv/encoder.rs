//! Writes records as CSV rows.

use std::io;

use weir_core::{
    RowFailure,
    records::{Field, Records, Value},
};

use super::formula::is_formula;
use crate::encoder::Encoder;

pub struct CsvEncoder {
    names: Vec<String>,
    delimiter: u8,
    escape_formulas: bool,
}

impl Encoder for CsvEncoder {
    fn header(&self) -> io::Result<Vec<u8>> {
        let mut out = Vec::new();
        let names = self.names.iter().map(|name| Value::String(name));
        self.write([names], &mut out)?;
        Ok(out)
    }

    fn encode(&self, records: &Records, out: &mut Vec<u8>) -> io::Result<Vec<RowFailure>> {
        let cells = |row| records.columns().iter().map(move |it| it.value(row));
        self.write((0..records.rows()).map(cells), out)?;
        Ok(Vec::new())
    }
}

impl CsvEncoder {
    pub(crate) fn new(fields: &[Field], delimiter: u8, escape_formulas: bool) -> Self {
        Self {
            names: fields.iter().map(|it| it.name.clone()).collect(),
            delimiter,
            escape_formulas,
        }
    }

    pub fn delimiter(&self) -> u8 {
        self.delimiter
    }

    fn write<'a>(
        &self,
        rows: impl IntoIterator<Item = impl Iterator<Item = Value<'a>>>,
        out: &mut Vec<u8>,
    ) -> io::Result<()> {
        let mut writer = csv::WriterBuilder::new()
            .delimiter(self.delimiter)
            .from_writer(out);
        let (mut record, mut cell) = (csv::ByteRecord::new(), Vec::new());
        for row in rows {
            record.clear();
            for value in row {
                cell.clear();
                self.write_cell(value, &mut cell);
                record.push_field(&cell);
            }
            writer.write_byte_record(&record)?;
        }
        writer.flush()
    }

    fn write_cell(&self, value: Value<'_>, out: &mut Vec<u8>) {
        match value {
            Value::String(text) if self.escape_formulas && is_formula(text) => {
                out.push(b'\'');
                value.write_bytes(out);
            }
            Value::Binary(bytes) => out.extend(Value::base64(bytes).bytes()),
            _ => value.write_bytes(out),
        }
    }
}
