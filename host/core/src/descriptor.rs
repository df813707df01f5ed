//! What the pipeline needs to know about a source before it reads it.

use std::collections::HashMap;

use crate::records::{ColumnBuilder, Field, Records, Value};

/// A source's fields and capabilities. The defaults suit a durable source that only acknowledges.
///
/// Every source must set `description`, `fields`, `dead_letter_fields`, `position_unit` and
/// `unsettled_note`.
#[derive(Clone, Debug, Default)]
pub struct SourceDescriptor {
    /// For logs and errors, such as "queue `readings` on 127.0.0.1:5672". See
    /// [`crate::Sink::description`] for its second use.
    pub description: String,

    /// The fields that the manifest may name in `[fields]` and `keep`.
    pub fields: Vec<Field>,
    /// The names of the fields that the child gets when there is no `[fields]`.
    pub defaults: Vec<String>,
    /// Names that stand for several fields in `keep`.
    pub groups: Vec<(String, Vec<String>)>,
    /// Metadata in the connector's own encoding, which a sink of the same system may ask for.
    pub native: Vec<Field>,
    /// The fields that a dead letter must store to keep the message whole.
    pub dead_letter_fields: Vec<Field>,
    /// Its fields have their real types, as in a table. Otherwise bytes are read as text by default, and
    /// an expression may take text as a number or a time.
    pub is_typed: bool,
    /// What a name means that is not in `fields`.
    pub other_names: OtherNames,
    /// What tells a message from all others, and is the same when it is delivered again.
    pub identity: Identity,
    /// Added to the error for a field that does not exist.
    pub hint: Option<&'static str>,

    /// What [`crate::Position::offset`] counts, such as "line" or "offset".
    pub position_unit: &'static str,
    /// The most unsettled messages that the server allows one consumer.
    pub max_unsettled: Option<usize>,
    /// A fast step may hold more than the default `prefetch`. That suits a source that only saves a
    /// position on a timer, and not a broker that tracks each unsettled message.
    pub prefetch_can_grow: bool,
    /// What happens to a message that is never settled. `weir check` prints it as the end of the
    /// sentence "A message that does not get that far ...".
    pub unsettled_note: &'static str,
    /// It keeps its place in a [`crate::StoredPosition`], so its server does not remember it.
    pub stores_position: bool,
    /// It has such a position, but each run reads from the beginning anyway.
    pub starts_over: bool,
    /// Its reader has [`crate::SourceReader::positions`], and claims its partitions itself.
    pub has_offsets: bool,
    /// Its reader has [`crate::SourceReader::partitions`], even without a changelog.
    pub lists_partitions: bool,
    /// It can reject and requeue messages. Other sources are only ever asked to acknowledge.
    pub can_reject: bool,
    /// It accepts many senders, so one sender's failed message must not stop the step. The message
    /// is rejected instead, which tells that sender or closes its connection.
    pub is_listener: bool,
    /// Unsettled messages are not redelivered, as with a pipe or a socket. A step that is stopping
    /// therefore reads what has already arrived, and finishes every batch.
    pub volatile: bool,
    /// It reads in transactions, which it can only commit whole, and each open one needs its own
    /// connection. The pipeline makes one transaction of each batch, and limits how many are open.
    pub transactional: bool,
    /// `settle` and `close` still work after `read` has returned a transient error. The pipeline
    /// then finishes its in-flight batches before it reconnects, so that they are not redelivered.
    pub settles_after_error: bool,
    /// For the source of a redrive: the system stores nothing beside a message's body. Something in
    /// it that is not a dead letter can then be written back unchanged.
    pub stores_only_body: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Identity {
    /// All of [`SourceDescriptor::fields`].
    #[default]
    AllFields,
    /// Those of these fields that the source has.
    Fields(&'static [&'static str]),
    /// The fields `message_id`, which a sender may leave out, and `message`.
    MessageId,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum OtherNames {
    /// The manifest is refused.
    #[default]
    Unknown,
    /// That member of the JSON object in `message`.
    JsonMembers,
    /// That entry of `headers`.
    Headers,
}

impl SourceDescriptor {
    /// For a broker whose messages have a body, in the field `message`, and `headers`.
    pub fn of_messages(fields: Vec<Field>) -> Self {
        Self {
            fields,
            defaults: vec!["message".to_owned()],
            hint: Some("for a part of a JSON message use `pointer`, and for a header `header`"),
            ..Self::default()
        }
    }

    /// Whether a message is one body, which may hold JSON, as opposed to a row of columns.
    pub fn has_body(&self) -> bool {
        self.defaults == ["message"]
    }

    /// Whether each sender waits to hear what became of its messages, and sends them again if it hears
    /// nothing. The pipeline then does not wait for a batch to fill.
    pub fn answers_senders(&self) -> bool {
        self.is_listener && !self.volatile
    }

    /// Selects `fields` from `stored`, whose columns are [`Self::dead_letter_fields`]. A field that
    /// is not among those is null.
    pub fn pick(&self, stored: &Records, fields: &[Field]) -> Records {
        let rows = stored.rows();
        let indices: HashMap<&Field, usize> = self.dead_letter_fields.iter().zip(0..).collect();
        let column = |field: &Field| match indices.get(field) {
            Some(&index) => stored.columns()[index].clone(),
            None => ColumnBuilder::collect(field.kind, (0..rows).map(|_| Value::Null)),
        };
        Records::new(rows, fields.iter().map(column).collect())
    }
}
