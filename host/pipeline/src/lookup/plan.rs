//! Checks each `[[lookup]]` against its table and against the step's fields.

use std::sync::Arc;

use weir_core::{
    SourceDescriptor, TableSource,
    records::{Field, FieldType},
};
use weir_formats::FieldDecoder;
use weir_manifest::{DecodeFormat, Key, Lookup, Manifest, Problem};

use super::{
    budget::LookupBudget,
    follower::TableFeed,
    join::{Join, KeyColumn, OutputColumn},
    loader::{CompactionColumns, TableLayout},
    set::{LookupInfo, Lookups},
    table::Table,
};
use crate::plan::{Discovery, StepFactory};

/// The tables of a step, whose fields are known, and whose keys are not yet matched to the step's.
pub(crate) struct PlannedTables(Vec<PlannedTable>);

struct PlannedTable {
    lookup: Lookup,
    source: Box<dyn TableSource>,
    /// So far it has only the lookup's `fields`.
    decoder: FieldDecoder,
}

impl PlannedTables {
    pub async fn plan(manifest: &Manifest, factory: &dyn StepFactory) -> Result<Self, Problem> {
        let mut tables = Vec::new();
        for (index, lookup) in manifest.lookup.iter().enumerate() {
            let table = PlannedTable::plan(lookup, manifest, factory).await;
            tables.push(table.map_err(|it| it.under(&Lookup::key(index)))?);
        }
        Ok(Self(tables))
    }

    /// The fields that the lookups add.
    pub fn fields(&self) -> Vec<Field> {
        self.0.iter().flat_map(|it| it.decoder.fields()).collect()
    }

    /// Adds the lookups' keys to the step's `decoder`, which was planned with [`Self::fields`].
    pub fn join(
        self,
        decoder: &mut FieldDecoder,
        source: &SourceDescriptor,
    ) -> Result<(Vec<Join>, Lookups), Problem> {
        let mut joins = Vec::new();
        let mut lookups = Lookups {
            infos: Vec::new(),
            budget: Arc::new(LookupBudget::new(usize::MAX)),
            feeds: Vec::new(),
        };
        for (index, table) in self.0.into_iter().enumerate() {
            let joined = table.join(decoder, source);
            let (join, feed, info) = joined.map_err(|it| it.under(&Lookup::key(index)))?;
            joins.push(join);
            lookups.feeds.push(feed);
            lookups.infos.push(info);
        }
        Ok((joins, lookups))
    }
}

// The keys of these problems are relative to the lookup's section.
impl PlannedTable {
    async fn plan(
        lookup: &Lookup,
        step: &Manifest,
        factory: &dyn StepFactory,
    ) -> Result<Self, Problem> {
        let manifest = lookup.table_manifest(step);
        let mut source = factory.table(lookup, &manifest)?;
        let mut discovery = Discovery::new(step, factory);
        while let Err(error) = source.discover_fields().await {
            discovery.failed("lookup", error).await?;
        }
        Ok(Self {
            lookup: lookup.clone(),
            decoder: FieldDecoder::plan(&manifest, source.descriptor(), None, &[])?,
            source,
        })
    }

    fn join(
        mut self,
        step: &mut FieldDecoder,
        step_source: &SourceDescriptor,
    ) -> Result<(Join, TableFeed, LookupInfo), Problem> {
        let (fields, descriptor) = (self.decoder.fields(), self.source.descriptor());
        let (mut step_key, mut table_key) = (Vec::new(), Vec::new());
        for (step_name, table_name) in &self.lookup.on {
            let key = Key::new("on").join(step_name);
            let mut step_side = KeySide {
                name: step_name,
                decoder: step,
                source: step_source,
                owner: "step",
            };
            let mut table_side = KeySide {
                name: table_name,
                decoder: &mut self.decoder,
                source: descriptor,
                owner: "table",
            };
            let (ours, theirs) = (step_side.own_type(&key)?, table_side.own_type(&key)?);
            let (step_type, table_type) = compared_as(ours, theirs).ok_or_else(|| {
                key.problem(format!(
                    "the step's `{step_name}` is {ours} and the table's `{table_name}` is {theirs}, \
                     so no row could match"
                ))
                .fix("match other fields, or give one of them another `type`")
            })?;
            step_key.push(step_side.column(step_type, &key)?);
            table_key.push(table_side.column(table_type, &key)?);
        }
        let mut outputs = Vec::new();
        for (name, rule) in &self.lookup.fields {
            let (index, field) = step.column_for(name, None, step_source, &Key::new("fields"))?;
            outputs.push(OutputColumn {
                index,
                field,
                is_required: rule.required,
            });
        }

        let info = self.source.info();
        let decode = self.lookup.decode.as_ref();
        let splits = decode.is_some_and(|it| it.each.is_some() || it.format == DecodeFormat::Csv);
        let compaction = info.compaction.map(|it| CompactionColumns {
            is_lookup_key: !splits
                && matches!(&table_key[..], [only] if self.decoder.is_copy_of(only.index, &it.key.name)),
            key: self.decoder.require(&it.key),
            body: self.decoder.require(&it.body),
        });
        let step_fields = step_key.iter().map(|it| it.field.clone());
        let lookup_info = LookupInfo {
            source: descriptor.description.clone(),
            refresh: info.refresh,
            on: step_fields.zip(self.lookup.on.into_values()).collect(),
            fields: fields.clone(),
        };
        let layout = TableLayout {
            decoder: self.decoder,
            fields,
            key: table_key,
            position_unit: descriptor.position_unit,
            max_size: self.lookup.max_size,
            is_log: info.is_log,
            compaction,
        };
        let join = Join {
            name: format!("the lookup in {}", descriptor.description).into(),
            table: Arc::<Table>::default(),
            key: step_key,
            outputs,
        };
        let feed = TableFeed {
            name: join.name.clone(),
            source: self.source,
            layout: Arc::new(layout),
            table: join.table.clone(),
        };
        Ok((join, feed, lookup_info))
    }
}

/// One of the two fields of a pair in `on`.
struct KeySide<'a> {
    name: &'a str,
    decoder: &'a mut FieldDecoder,
    source: &'a SourceDescriptor,
    /// "step" or "table".
    owner: &'static str,
}

impl KeySide<'_> {
    /// The field's type when nothing asks for another.
    fn own_type(&self, key: &Key) -> Result<FieldType, Problem> {
        let found = (self.decoder.clone()).column_for(self.name, None, self.source, key);
        found.map(|(_, field)| field.kind).map_err(|mut problem| {
            problem.message = format!("on the {}'s side, {}", self.owner, problem.message);
            problem
        })
    }

    fn column(&mut self, kind: FieldType, key: &Key) -> Result<KeyColumn, Problem> {
        let (index, _) = (self.decoder).column_for(self.name, Some(kind), self.source, key)?;
        let field = Field::new(self.name, kind);
        Ok(KeyColumn { index, field })
    }
}

/// The types in which two key fields are compared. Text takes the other side's type, and numbers
/// of different types are compared by value.
fn compared_as(a: FieldType, b: FieldType) -> Option<(FieldType, FieldType)> {
    use FieldType::{Binary, Decimal, Integer, Json, Number, Pairs, String};
    let both = match (a, b) {
        (Pairs, _) | (_, Pairs) => return None,
        (Integer | Number | Decimal, Integer | Number | Decimal) => return Some((a, b)),
        (String | Json, String | Json) => String,
        (String | Json, other) | (other, String | Json) => other,
        (Binary, other) | (other, Binary) => other,
        _ if a == b => a,
        _ => return None,
    };
    Some((both, both))
}
