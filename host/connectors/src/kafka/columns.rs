//! The fields of the Kafka source, and how records become their columns.

use std::panic::{AssertUnwindSafe, catch_unwind};

use rdkafka::message::{BorrowedMessage, Headers, Message};
use weir_pipeline::{
    Messages, Position, RowFailure,
    records::{ColumnBuilder, Field, FieldType, Records, Value},
};

use super::leases::Lease;

#[derive(Clone, Copy)]
enum Part {
    Message,
    Key,
    Headers,
    Topic,
    Partition,
    Offset,
    Timestamp,
}

const PARTS: [(Part, &str, FieldType); 7] = [
    (Part::Message, "message", FieldType::Binary),
    (Part::Key, "key", FieldType::Binary),
    (Part::Headers, "headers", FieldType::Pairs),
    (Part::Topic, "topic", FieldType::String),
    (Part::Partition, "partition", FieldType::Integer),
    (Part::Offset, "offset", FieldType::Integer),
    (Part::Timestamp, "timestamp", FieldType::Timestamp),
];

pub(super) fn fields() -> Vec<Field> {
    (PARTS.iter().map(|&(_, name, kind)| Field::new(name, kind))).collect()
}

/// Messages, and the lease that each was read under.
#[derive(Default)]
pub(super) struct Chunk {
    pub messages: Messages,
    pub leases: Vec<u32>,
}

pub(super) struct Gathering {
    columns: Vec<(Part, ColumnBuilder)>,
    chunk: Chunk,
    pub bytes: usize,
}

impl Gathering {
    pub fn new(fields: &[Field]) -> Self {
        let column = |field: &Field| {
            let part = PARTS.iter().find(|it| it.1 == field.name);
            (
                part.expect("it was offered").0,
                ColumnBuilder::new(field.kind, 0),
            )
        };
        Self {
            columns: fields.iter().map(column).collect(),
            chunk: Chunk::default(),
            bytes: 0,
        }
    }

    pub fn count(&self) -> usize {
        self.chunk.leases.len()
    }

    pub fn push(&mut self, record: &BorrowedMessage<'_>, lease: &Lease) {
        let row = self.count();
        for (part, column) in &mut self.columns {
            let value = match part {
                Part::Message => record.payload().map(Value::Binary),
                Part::Key => record.key().map(Value::Binary),
                Part::Topic => Some(Value::String(&lease.topic)),
                Part::Partition => Some(Value::Integer(lease.partition.into())),
                Part::Offset => Some(Value::Integer(record.offset())),
                Part::Timestamp => (record.timestamp().to_millis())
                    .and_then(|millis| millis.checked_mul(1000))
                    .map(Value::Timestamp),
                Part::Headers => {
                    if !push_headers(record, column) {
                        let reason = "the name of one of its headers is not UTF-8";
                        self.chunk
                            .messages
                            .defects
                            .push(RowFailure::new(row, reason));
                    }
                    continue;
                }
            };
            column.push(value.unwrap_or(Value::Null));
        }
        self.bytes += record.payload_len() + record.key_len();
        self.chunk.leases.push(lease.id);
        self.chunk.messages.positions.push(Position {
            number: record.offset() as u64,
            within: Some(lease.name.clone()),
        });
    }

    pub fn finish(mut self) -> Chunk {
        let columns = self.columns.into_iter().map(|(_, column)| column.finish());
        self.chunk.messages.records = Records::new(self.chunk.leases.len(), columns.collect());
        self.chunk
    }
}

/// False if one had to be left out.
fn push_headers(record: &BorrowedMessage<'_>, column: &mut ColumnBuilder) -> bool {
    let mut is_whole = true;
    let all = record.headers().into_iter();
    let pairs = all.flat_map(|all| (0..all.count()).map(move |index| (all, index)));
    column.push_pairs(pairs.filter_map(|(all, index)| {
        // rdkafka panics on a name that is not UTF-8, and has no other way to read one.
        let header = catch_unwind(AssertUnwindSafe(|| all.try_get(index)))
            .ok()
            .flatten();
        is_whole &= header.is_some();
        header.map(|it| (it.key, it.value))
    }));
    is_whole
}
