//! Writes each record as one line.

use std::io;

use weir_core::{
    RowFailure,
    records::{Records, Value},
};

use crate::{body::Body, encoder::Encoder};

pub struct LineEncoder {
    pub body: Body,
}

impl Encoder for LineEncoder {
    fn encode(&self, records: &Records, out: &mut Vec<u8>) -> io::Result<Vec<RowFailure>> {
        let mut refused = Vec::new();
        for row in 0..records.rows() {
            let start = out.len();
            match &self.body {
                // `write_json` puts JSON on one line.
                Body::Raw(at) if let json @ Value::Json(_) = records.value(*at, row) => {
                    json.write_json(out);
                }
                _ => (self.body.write(records, row, out)).map_err(io::Error::other)?,
            }
            let is_json = matches!(self.body, Body::Json(_) | Body::Record(_));
            if !is_json && memchr::memchr(b'\n', &out[start..]).is_some() {
                out.truncate(start);
                let reason = "its record has a line break, and would be read back as two; give the \
                              sink `format = \"jsonl\"`";
                refused.push(RowFailure::new(row, reason));
            } else {
                out.push(b'\n');
            }
        }
        Ok(refused)
    }
}
