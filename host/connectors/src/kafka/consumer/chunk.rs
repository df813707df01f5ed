//! Copies polled records into columns.

use base64::{Engine, prelude::BASE64_STANDARD};
use weir_core::{
    ConnectorError, Messages, Position, RowFailure,
    records::{ColumnBuilder, Field, Records, Value},
};

use super::assignments::{Assignment, MessageOffset};
use crate::kafka::{
    client::{fetched::Fetched, ffi::EpochOffset},
    fields::{FIELDS, HEADER_NAME_NOT_UTF8, RecordField},
};

/// Consecutive polled records, as they travel from the poll thread to the reader.
#[derive(Default)]
pub(crate) struct Chunk {
    pub messages: Messages,
    /// One for each message.
    pub offsets: Vec<MessageOffset>,
}

pub(crate) struct ChunkBuilder {
    columns: Vec<(RecordField, ColumnBuilder)>,
    needs_headers: bool,
    chunk: Chunk,
    /// The size of the keys, payloads and headers so far.
    pub bytes: usize,
}

impl ChunkBuilder {
    pub fn new(fields: &[Field]) -> Self {
        let column = |field: &Field| {
            let record_field = FIELDS.iter().find(|it| it.1 == field.name);
            (
                record_field.expect("the descriptor lists the field").0,
                ColumnBuilder::new(field.kind, 0),
            )
        };
        Self {
            columns: fields.iter().map(column).collect(),
            needs_headers: fields.iter().any(|it| it.name == "headers"),
            chunk: Chunk::default(),
            bytes: 0,
        }
    }

    pub fn count(&self) -> usize {
        self.chunk.offsets.len()
    }

    pub fn push(
        &mut self,
        record: Fetched<'_>,
        assignment: &Assignment,
    ) -> Result<(), ConnectorError> {
        let headers = match self.needs_headers {
            true => record.headers().map_err(|_| {
                ConnectorError::Permanent(format!(
                    "offset {} of {} has more than 100,000 headers, or damaged ones; move the \
                     group's offset past it",
                    record.offset(),
                    assignment.name
                ))
            })?,
            false => Vec::new(),
        };
        let is_text = headers.iter().all(|it| str::from_utf8(it.0).is_ok());
        if !is_text {
            let defect = RowFailure::new(self.count(), HEADER_NAME_NOT_UTF8);
            self.chunk.messages.defects.push(defect);
        }
        for (record_field, column) in &mut self.columns {
            let value = match record_field {
                RecordField::Message => record.payload().map(Value::Binary),
                RecordField::Key => record.key().map(Value::Binary),
                RecordField::Topic => Some(Value::String(&assignment.topic)),
                RecordField::Partition => Some(Value::Integer(assignment.partition.into())),
                RecordField::Offset => Some(Value::Integer(record.offset())),
                RecordField::Timestamp => (record.timestamp_millis())
                    .and_then(|millis| millis.checked_mul(1000))
                    .map(Value::Timestamp),
                RecordField::Headers => {
                    let named = headers
                        .iter()
                        .map(|it| Some((str::from_utf8(it.0).ok()?, it.1)));
                    column.push_pairs(named.flatten());
                    continue;
                }
                RecordField::EncodedHeaders if is_text => None,
                RecordField::EncodedHeaders => {
                    column.push_pairs(
                        headers
                            .iter()
                            .map(|it| (BASE64_STANDARD.encode(it.0), it.1)),
                    );
                    continue;
                }
            };
            column.push(value.unwrap_or(Value::Null));
        }
        self.bytes += record.bytes();
        let sizes = headers
            .iter()
            .map(|it| it.0.len() + it.1.map_or(0, <[u8]>::len));
        self.bytes += sizes.sum::<usize>();
        let next = EpochOffset {
            offset: record.offset() + 1,
            epoch: record.leader_epoch(),
        };
        self.chunk.offsets.push(MessageOffset {
            assignment: assignment.id,
            next,
        });
        self.chunk.messages.positions.push(Position {
            offset: record.offset() as u64,
            partition: Some(assignment.name.clone()),
        });
        Ok(())
    }

    pub fn finish(mut self) -> Chunk {
        let columns = self.columns.into_iter().map(|(_, column)| column.finish());
        self.chunk.messages.records = Records::new(self.chunk.offsets.len(), columns.collect());
        self.chunk
    }
}
