//! The field `weir_record_id`, which is the same each time a record is delivered.
//!
//! It is a digest of the step, the output, what the record came from, and how many records that has
//! given the output before. Sinks store these ids, so that recipe must never change.

use std::collections::HashMap;

use sha2::{Digest, Sha256};
use weir_core::{
    Identity, RowFailure, SourceDescriptor,
    records::{Column, ColumnBuilder, FieldType, Value},
};
use weir_formats::{Decoded, FieldDecoder};

/// What a record came from.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum RecordOrigin {
    /// A decoded row.
    Row(u32),
    /// A timer or the end of a window: its [`weir_state::Cause::owner`], and its time.
    Event(u64, i64),
}

/// Tells the messages of a step apart.
#[derive(Clone)]
pub(crate) struct MessageIdentity {
    /// Of the decoded messages. With none, the source never gives a message again.
    columns: Vec<usize>,
    /// The first column is a `message_id`, which a sender may have left out.
    may_lack_id: bool,
}

/// Makes the ids of one `[[downstream]]`.
#[derive(Clone)]
pub(crate) struct RecordIds {
    /// How many of the kept columns come before the id.
    pub place: usize,
    prefix: Sha256,
}

impl MessageIdentity {
    /// `dedupe` has the columns of `[dedupe]`'s key, which stand in for a `message_id`.
    pub fn plan(
        decoder: &mut FieldDecoder,
        source: &SourceDescriptor,
        dedupe: Option<&[usize]>,
    ) -> Self {
        let named = |names: &[&str]| {
            let find = |name: &&str| source.fields.iter().find(|it| it.name == *name);
            Vec::from_iter(names.iter().filter_map(find).cloned())
        };
        let fields = match (source.identity, dedupe) {
            _ if source.volatile => Vec::new(),
            (Identity::AllFields, _) => source.fields.clone(),
            (Identity::Fields(names), _) => named(names),
            (Identity::MessageId, None) => named(&["message_id", "message"]),
            (Identity::MessageId, Some(columns)) => {
                let (columns, may_lack_id) = (columns.to_vec(), false);
                return Self {
                    columns,
                    may_lack_id,
                };
            }
        };
        Self {
            may_lack_id: source.identity == Identity::MessageId && !fields.is_empty(),
            columns: (fields.into_iter().map(|it| decoder.pass_through(it))).collect(),
        }
    }

    /// The messages that cannot be told from others.
    pub fn failures<'a>(&'a self, decoded: &'a Decoded) -> impl Iterator<Item = RowFailure> + 'a {
        let rows = 0..if self.may_lack_id {
            decoded.records.rows()
        } else {
            0
        };
        let lacking =
            rows.filter(|&row| decoded.records.value(self.columns[0], row) == Value::Null);
        let reason = "it has no `message_id`, so its records get no `weir_record_id`; have its sender \
                      set one, or name what identifies it in `[dedupe]`";
        lacking.map(move |row| decoded.blame(RowFailure::new(row, reason)))
    }

    fn add_to(&self, digest: &mut Sha256, decoded: &Decoded, row: u32) {
        if self.columns.is_empty() {
            digest.update(fastrand::u128(..).to_be_bytes());
        }
        for &column in &self.columns {
            match decoded.records.value(column, row as usize) {
                Value::Null => digest.update(u64::MAX.to_be_bytes()),
                value => add_bytes(digest, &value.to_bytes()),
            }
        }
    }
}

impl RecordIds {
    pub fn new(step: &str, output: &str, place: usize) -> Self {
        let mut prefix = Sha256::new();
        add_bytes(&mut prefix, step.as_bytes());
        add_bytes(&mut prefix, output.as_bytes());
        Self { place, prefix }
    }

    /// An aggregate has no origin, and gets null, since batches are cut anew on each delivery.
    pub(super) fn column(
        &self,
        identity: &MessageIdentity,
        decoded: &Decoded,
        origins: impl ExactSizeIterator<Item = Option<RecordOrigin>>,
    ) -> Column {
        let mut column = ColumnBuilder::new(FieldType::String, origins.len());
        // The digest of each message or event, which may be large, and its records so far.
        let mut seen = HashMap::new();
        for origin in origins {
            let Some(origin) = origin else {
                column.push(Value::Null);
                continue;
            };
            let whole = match (origin, &decoded.message_of_row) {
                (RecordOrigin::Row(row), Some(of_row)) => RecordOrigin::Row(of_row[row as usize]),
                _ => origin,
            };
            let (digest, count) = seen.entry(whole).or_insert_with(|| {
                let mut digest = self.prefix.clone();
                match origin {
                    RecordOrigin::Row(row) => identity.add_to(&mut digest, decoded, row),
                    RecordOrigin::Event(owner, time) => {
                        digest.update(
                            [*b"an event", owner.to_be_bytes(), time.to_be_bytes()].concat(),
                        );
                    }
                }
                (digest, 0_u64)
            });
            let id = digest.clone().chain_update(count.to_be_bytes()).finalize();
            column.push(Value::String(&format!("{id:.32x}")));
            *count += 1;
        }
        column.finish()
    }
}

fn add_bytes(digest: &mut Sha256, bytes: &[u8]) {
    digest.update((bytes.len() as u64).to_be_bytes());
    digest.update(bytes);
}
