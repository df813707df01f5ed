//! Follows a path through an Avro schema, to the type of the value there.

use weir_core::records::FieldType;
use weir_manifest::{Key, Problem, suggest};

use super::{
    logical::Logical,
    schema::{Primitive, Schema, Type, TypeId},
};

/// The types that a value may have, apart from null. Empty if the schema does not say.
#[derive(Clone, Default)]
pub(super) struct Shape(Vec<TypeId>);

impl Shape {
    pub fn of(schema: &Schema, types: impl IntoIterator<Item = TypeId>) -> Self {
        let mut all = Vec::new();
        for id in types {
            match &schema.types[id] {
                Type::Union(branches) => all.extend(branches),
                _ => all.push(id),
            }
        }
        all.retain(|&it| !schema.types[it].is_null());
        all.sort_unstable();
        all.dedup();
        Self(all)
    }

    /// The shape of the records that `decode.each` makes of this value.
    pub fn items(&self, schema: &Schema) -> Self {
        let items = self.0.iter().map(|&id| match schema.types[id] {
            Type::Array(items) => items,
            _ => id,
        });
        Self::of(schema, items)
    }

    pub fn at(&self, schema: &Schema, path: &[String], key: &Key) -> Result<Self, Problem> {
        (path.iter()).try_fold(self.clone(), |shape, name| shape.member(schema, name, key))
    }

    fn member(self, schema: &Schema, name: &str, key: &Key) -> Result<Self, Problem> {
        let types = || self.0.iter().map(|&it| &schema.types[it]);
        let found = Vec::from_iter(types().filter_map(|it| match it {
            Type::Record(record) => Some(record.fields.get(name)?.kind),
            Type::Array(items) => name.parse::<usize>().is_ok().then_some(*items),
            Type::Map(values) => Some(*values),
            _ => None,
        }));
        match types().next() {
            _ if !found.is_empty() => Ok(Self::of(schema, found)),
            None | Some(Type::Fixed(_, _, Some(Logical::Duration))) => Ok(Self::default()),
            Some(Type::Record(record)) => Err(key
                .problem(format!("`{}` has no field `{name}`", record.name.full))
                .fix(suggest(name, record.fields.keys()))),
            Some(Type::Array(_)) => Err(key
                .problem(format!("`{name}` is looked for in a list"))
                .fix("put an item's number before it, or set `decode.each`")),
            Some(_) => Err(key.problem(format!("`{name}` is looked for in a single value"))),
        }
    }

    /// A union of different types is JSON.
    pub fn field_type(&self, schema: &Schema) -> FieldType {
        let mut kinds = self.0.iter().map(|&it| field_type(&schema.types[it]));
        let first = kinds.next().filter(|&first| kinds.all(|it| it == first));
        first.unwrap_or(FieldType::Json)
    }
}

fn field_type(kind: &Type) -> FieldType {
    match kind.scalar() {
        Some((_, Some(logical))) => logical.field_type(),
        Some((Primitive::Boolean, _)) => FieldType::Boolean,
        Some((Primitive::Int | Primitive::Long, _)) => FieldType::Integer,
        Some((Primitive::Float | Primitive::Double, _)) => FieldType::Number,
        Some((Primitive::Bytes | Primitive::Fixed(_), _)) => FieldType::Binary,
        Some(_) => FieldType::String,
        None if matches!(kind, Type::Enum(_)) => FieldType::String,
        None => FieldType::Json,
    }
}
