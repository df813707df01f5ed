//! Makes the dead letters of a batch's failed messages.

use weir_core::{
    Messages, SourceDescriptor,
    records::{ColumnBuilder, Field, FieldType, Records, Value, lossless::to_json},
};
use weir_formats::{FieldDecoder, dead_letter::DeadLetter};

use super::source::dead_letter_field;
use crate::{
    failure::Failures,
    transform::{Node, TransformGraph},
};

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

    /// In a redrive: the source's column with each message's dead letter.
    pub fn letter_column(&self) -> Option<usize> {
        match self.content {
            Content::DeadLetter(column) => Some(column),
            Content::Fields(_) => None,
        }
    }

    /// The dead letter of `record`, which the sink of `leaf` has refused in a step with state.
    pub fn encode_record(
        &self,
        graph: &TransformGraph,
        leaf: usize,
        record: &Records,
        position: Option<String>,
        reason: &str,
    ) -> Option<Vec<u8>> {
        let target = graph.stateful.as_ref()?.targets[leaf].as_ref()?;
        let (node, mut letter) = (
            &graph.nodes[graph.leaves[leaf].node],
            DeadLetter::new(&self.step),
        );
        (letter.source, letter.position) = (self.source.clone(), position.unwrap_or_default());
        (letter.reason, letter.attempts) = (reason.to_owned(), 1);
        (letter.child, letter.digest) = (node.name.clone(), node.child.digest());
        letter.record = Some(target.describe(record, 0));
        Some(letter.into_bytes())
    }

    /// One record for each failure, in order.
    pub fn encode(&self, messages: &Messages, failures: &Failures, nodes: &[Node]) -> Records {
        to_records(failures.0.iter().map(|(&row, failure)| {
            match self.describe_message(messages, row) {
                Ok(mut letter) => {
                    let node = &nodes[failure.node];
                    letter.reason = failure.reason.clone();
                    letter.attempts = letter.attempts.saturating_add(failure.attempts);
                    (letter.child, letter.digest) = (node.name.clone(), node.child.digest());
                    letter.ticket = failure.ticket.map(|it| it.to_string()).or(letter.ticket);
                    letter.into_bytes()
                }
                Err(foreign) => foreign,
            }
        }))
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
                (letter.ticket, letter.record) = (previous.ticket, previous.record);
            }
        }
        Ok(letter)
    }
}

/// The records that a sink for dead letters takes.
pub(crate) fn to_records(letters: impl Iterator<Item = Vec<u8>>) -> Records {
    let mut column = ColumnBuilder::new(FieldType::Binary, letters.size_hint().0);
    letters.for_each(|it| column.push(Value::Binary(&it)));
    let column = column.finish();
    Records::new(column.rows(), vec![column])
}
