//! Encodes the defaults of a schema's fields, which the schema has as JSON.

use std::collections::BTreeMap;

use serde_json::Value as Json;

use super::{
    binary::{write_bytes, write_items, write_length, write_long},
    schema::{Primitive, Schema, Type, TypeId},
};

/// A record's default takes its fields' own defaults, and so could grow or recurse without end.
const MAX_GROWTH: usize = 256;
const MAX_DEPTH: usize = 64;

/// The defaults, by their record and their field's index.
pub(super) type Written<'a> = BTreeMap<(TypeId, usize), &'a Json>;

/// A default that does not fit its field counts as none. Many schemas in use have one, and it only
/// matters once it is needed.
pub(super) fn encode_all(schema: &mut Schema, written: &Written<'_>, text_bytes: usize) {
    let mut work_left = MAX_GROWTH * text_bytes;
    for (&(record, index), json) in written {
        let (Type::Record(own), mut bytes) = (&schema.types[record], Vec::new()) else {
            continue;
        };
        let mut encoder = DefaultEncoder {
            schema,
            written,
            work_left: &mut work_left,
        };
        let encoded = encoder.value(own.fields[index].kind, json, 0, &mut bytes);
        if let Type::Record(own) = &mut schema.types[record] {
            own.fields[index].default = encoded.map(|()| bytes);
        }
    }
}

struct DefaultEncoder<'a> {
    schema: &'a Schema,
    written: &'a Written<'a>,
    work_left: &'a mut usize,
}

impl DefaultEncoder<'_> {
    fn spend(&mut self, bytes: usize) -> Option<()> {
        *self.work_left = self.work_left.saturating_sub(16 + bytes);
        (*self.work_left > 0).then_some(())
    }

    fn value(&mut self, id: TypeId, json: &Json, depth: usize, out: &mut Vec<u8>) -> Option<()> {
        let (schema, depth) = (self.schema, Some(depth + 1).filter(|&it| it <= MAX_DEPTH)?);
        self.spend(json.as_str().map_or(0, str::len))?;
        match &schema.types[id] {
            Type::Enum(own) => write_length(own.symbols.get_index_of(json.as_str()?)?, out),
            Type::Array(items) => {
                let write = |it, out: &mut _| self.value(*items, it, depth, out).ok_or(());
                write_items(json.as_array()?, out, write).ok()?;
            }
            Type::Map(values) => {
                let write = |(name, it): (&String, _), out: &mut _| {
                    self.spend(name.len()).ok_or(())?;
                    write_bytes(name.as_bytes(), out);
                    self.value(*values, it, depth, out).ok_or(())
                };
                write_items(json.as_object()?, out, write).ok()?;
            }
            Type::Record(own) => {
                let members = json.as_object()?;
                for (index, (name, field)) in own.fields.iter().enumerate() {
                    let default = || self.written.get(&(id, index)).copied();
                    self.value(field.kind, members.get(name).or_else(default)?, depth, out)?;
                }
            }
            Type::Union(branches) => {
                let start = out.len();
                branches.iter().enumerate().find_map(|(index, &branch)| {
                    out.truncate(start);
                    write_length(index, out);
                    self.value(branch, json, depth, out)
                })?;
            }
            other => scalar(other.scalar()?.0, json, out)?,
        }
        Some(())
    }
}

fn scalar(primitive: Primitive, json: &Json, out: &mut Vec<u8>) -> Option<()> {
    // JSON has no NaN or infinities, so those are text.
    let number = || json.as_f64().or_else(|| json.as_str()?.parse().ok());
    // Each character stands for the byte of its code point.
    let bytes = || -> Option<Vec<u8>> {
        json.as_str()?
            .chars()
            .map(|it| it.try_into().ok())
            .collect()
    };
    match primitive {
        Primitive::Null => json.as_null()?,
        Primitive::Boolean => out.push(json.as_bool()?.into()),
        Primitive::Int => write_long(i32::try_from(json.as_i64()?).ok()?.into(), out),
        Primitive::Long => write_long(json.as_i64()?, out),
        Primitive::Float => out.extend((number()? as f32).to_le_bytes()),
        Primitive::Double => out.extend(number()?.to_le_bytes()),
        Primitive::String => write_bytes(json.as_str()?.as_bytes(), out),
        Primitive::Bytes => write_bytes(&bytes()?, out),
        Primitive::Fixed(size) => out.extend(bytes().filter(|it| it.len() == size)?),
    }
    Some(())
}
