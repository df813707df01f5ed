//! Finds the fields that `state` and `[dedupe]` name.

use weir_core::{
    Layout, SourceDescriptor,
    records::{Field, FieldType},
};
use weir_formats::FieldDecoder;
use weir_manifest::{Dedupe, Key, Problem, State};
use weir_state::{Deduplicator, Metadata, StoredField};

use crate::transform::{DedupeNode, Edge, Node, StateColumns};

/// The source's field that partitions follow, and the one with a message's own time.
const SOURCE_KEY: &str = "key";
const SOURCE_TIME: &str = "timestamp";

/// The shape of a step's state, and whether all of its keys include the source's own.
pub(super) fn describe_state(nodes: &[Node], dedupe: Option<&DedupeNode>) -> (Metadata, bool) {
    let (mut keyed, mut metadata) = (nodes.iter().flat_map(|it| &it.keyed), Metadata::default());
    metadata.dedupe = dedupe.map(|it| StoredField::from_fields(&it.deduplicator.key));
    let operators = keyed.clone().map(|it| &it.operator);
    metadata.children = operators
        .map(|it| (it.name.clone(), it.metadata()))
        .collect();
    let follows_key =
        dedupe.is_none_or(|it| it.follows_key) && keyed.all(|it| it.columns.follows_key);
    (metadata, follows_key)
}

pub(super) struct StateFields<'a> {
    pub decoder: &'a mut FieldDecoder,
    pub source: &'a SourceDescriptor,
}

impl StateFields<'_> {
    pub fn of_dedupe(&mut self, config: &Dedupe) -> Result<DedupeNode, Problem> {
        let key = Key::new("dedupe").join("key");
        let found = config
            .key
            .each()
            .into_iter()
            .map(|name| self.decoded(name, None, &key));
        let (columns, fields): (Vec<_>, Vec<_>) = found.collect::<Result<_, _>>()?;
        Ok(DedupeNode {
            follows_key: columns.iter().any(|&it| self.is_source_key(it)),
            deduplicator: Deduplicator::new(fields, config.within.0),
            columns,
        })
    }

    /// `input` is that of a further child. Also returns the key's fields.
    pub fn of_child(
        &mut self,
        config: &State,
        section: &Key,
        input: Option<(&Edge, &Layout)>,
    ) -> Result<(StateColumns, Vec<Field>), Problem> {
        let mut find = |name: &str, kind, key: &Key| match input {
            None => self.decoded(name, kind, key),
            Some((_, layout)) => {
                let column = layout.require(name, key)?;
                Ok((column, layout.fields[column].clone()))
            }
        };
        let (key, time_key) = (section.join("key"), section.join("time"));
        let found = config
            .key_fields()
            .into_iter()
            .map(|name| find(name, None, &key));
        let (columns, fields): (Vec<_>, Vec<_>) = found.collect::<Result<_, _>>()?;
        let time = config
            .time
            .iter()
            .map(|name| find(name, Some(FieldType::Timestamp), &time_key));
        let time = match time.last().transpose()? {
            Some((_, Field { name, kind })) if kind != FieldType::Timestamp => {
                return Err(time_key
                    .problem(format!("`{name}` is {kind}, and not a timestamp"))
                    .fix("make it a `timestamp` in the child or in `[fields]`"));
            }
            time => time.map(|it| it.0),
        };
        // Only a kept field is known to hold what the source's did.
        let decoded_column = |column: usize| match input {
            None => Some(column),
            Some((edge, layout)) => edge.kept.get(column.checked_sub(layout.own)?).copied(),
        };
        let mut decoded = columns.iter().filter_map(|&it| decoded_column(it));
        let follows_key = decoded.any(|it| self.is_source_key(it));
        let message_time = if time.is_none() {
            self.message_time()
        } else {
            None
        };
        let columns = StateColumns {
            key: columns,
            time,
            message_time,
            follows_key,
        };
        Ok((columns, fields))
    }

    fn message_time(&mut self) -> Option<usize> {
        let field = Field::new(SOURCE_TIME, FieldType::Timestamp);
        (self.source.fields.contains(&field)).then(|| self.decoder.pass_through(field))
    }

    fn decoded(
        &mut self,
        name: &str,
        kind: Option<FieldType>,
        key: &Key,
    ) -> Result<(usize, Field), Problem> {
        self.decoder.column_for(name, kind, self.source, key)
    }

    fn is_source_key(&self, column: usize) -> bool {
        self.decoder.is_copy_of(column, SOURCE_KEY)
    }
}
