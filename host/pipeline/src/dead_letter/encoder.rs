//! Makes the dead letters of a batch's failed messages.

use weir_core::{
    Messages, SourceDescriptor,
    records::{ColumnBuilder, Field, FieldType, Records, Value, lossless::to_json},
};
use weir_formats::{FieldDecoder, dead_letter::DeadLetter};

use super::source::dead_letter_field;
use crate::{failure::Failures, transform::Node};

pub(crate) struct DeadLetterEncoder {
    step: String,
    source: String,
    position_unit: &'static str,
    content: Content,
}

/// Where a message's content is among the source's columns.
enum Content {
    /// The name and the column of each field.
    Fields(Vec<(String, usize)>),
    /// In a redrive, the column of the message's previous dead letter.
    DeadLetter(usize),
}

impl DeadLetterEncoder {
    /// Adds the fields that a dead letter stores to those that `decoder` asks of the source.
    pub fn new(step: &str, source: &SourceDescriptor, decoder: &mut FieldDecoder) -> Self {
        let mut column = |field: &Field| decoder.require(field);
        let content = match &source.dead_letter_fields[..] {
            [field] if *field == dead_letter_field() => Content::DeadLetter(column(field)),
            all => Content::Fields(all.iter().map(|it| (it.name.clone(), column(it))).collect()),
        };
        Self {
            step: step.to_owned(),
            source: source.description.clone(),
            position_unit: source.position_unit,
            content,
        }
    }

    /// One record for each failure, in order.
    pub fn encode(&self, messages: &Messages, failures: &Failures, nodes: &[Node]) -> Records {
        let mut column = ColumnBuilder::new(FieldType::Binary, failures.0.len());
        for (&row, failure) in &failures.0 {
            let bytes = match self.describe_message(messages, row) {
                Ok(mut letter) => {
                    let node = &nodes[failure.node];
                    letter.reason = failure.reason.clone();
                    letter.attempts = letter.attempts.saturating_add(failure.attempts);
                    (letter.child, letter.digest) = (node.name.clone(), node.child.digest());
                    letter.into_bytes()
                }
                Err(foreign) => foreign,
            };
            column.push(Value::Binary(&bytes));
        }
        Records::new(failures.0.len(), vec![column.finish()])
    }

    /// A dead letter without its failure. The error holds the bytes of something that a redrive
    /// read and that is not a dead letter of this step, which goes back unchanged.
    fn describe_message(&self, messages: &Messages, row: usize) -> Result<DeadLetter, Vec<u8>> {
        let value = |column: usize| messages.records.value(column, row);
        let mut letter = DeadLetter::new(&self.step);
        match &self.content {
            Content::Fields(fields) => {
                let fields = fields.iter().filter(|(_, at)| value(*at) != Value::Null);
                let fields = fields.map(|(name, at)| (name.clone(), to_json(value(*at))));
                letter.source = self.source.clone();
                letter.position = format!("{} {}", self.position_unit, messages.positions[row]);
                letter.fields = fields.collect();
            }
            Content::DeadLetter(column) => {
                let bytes = value(*column).to_bytes();
                let previous = DeadLetter::parse(&bytes).ok();
                let previous = previous.filter(|it| it.step == self.step);
                let previous = previous.ok_or_else(|| bytes.into_owned())?;
                (letter.source, letter.position) = (previous.source, previous.position);
                (letter.attempts, letter.fields) = (previous.attempts, previous.fields);
            }
        }
        Ok(letter)
    }
}
