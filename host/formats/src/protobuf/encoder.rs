//! Writes records as Protobuf messages.

use std::collections::HashMap;

use base64::{Engine, prelude::BASE64_STANDARD};
use prost_reflect::{
    Cardinality, DynamicMessage, FieldDescriptor, Kind, MessageDescriptor, Value as Proto,
    prost::Message,
};
use weir_core::records::{Field, Records, Value};

use super::{indices, shape::well_known, source};
use crate::{
    encoding::{Datum, Input, Misfit, RowEncoder, check_depth},
    schemas::SchemaText,
};

pub(crate) struct ProtobufEncoder {
    message: MessageDescriptor,
    /// The column that is the whole message, if one is.
    whole: Option<(Field, usize)>,
    /// Otherwise each column, with the field that it is written to.
    bindings: Vec<(FieldDescriptor, usize)>,
    /// Empty without a registry.
    indices: Vec<u8>,
}

impl ProtobufEncoder {
    pub fn new(
        text: &SchemaText,
        message_type: Option<&str>,
        input: &Input,
        has_registry: bool,
    ) -> Result<Self, String> {
        let unusable = |cause| format!("the schema {cause}");
        let file = source::compile(text).map_err(unusable)?;
        let message = source::find_message(&file, message_type).map_err(unusable)?;
        if has_registry && message.parent_file() != file {
            return Err(unusable(format!(
                "only imports `{}`; name one of its own messages",
                message.full_name()
            )));
        }
        let (whole, mut bindings) = (input.single().cloned(), Vec::new());
        if let Some((column, _)) = &whole {
            check_type(column, &Kind::Message(message.clone()))?;
        }
        for (column, index) in input.columns.iter().filter(|_| whole.is_none()) {
            let Some(field) = field_named(&message, &column.name) else {
                let names = message.fields().map(|it| it.name().to_owned());
                input.admit_unknown(&column.name, message.full_name(), names)?;
                continue;
            };
            check_type(column, &field.kind())?;
            bindings.push((field, *index));
        }
        if whole.is_none() && bindings.is_empty() {
            return Err(format!(
                "the records have no field of `{}`",
                message.full_name()
            ));
        }
        Ok(Self {
            indices: if has_registry {
                indices::of(&message)
            } else {
                Vec::new()
            },
            message,
            whole,
            bindings,
        })
    }
}

impl RowEncoder for ProtobufEncoder {
    fn encode(&self, records: &Records, row: usize, out: &mut Vec<u8>) -> Result<(), String> {
        let mut message = DynamicMessage::new(self.message.clone());
        if let Some((field, column)) = &self.whole {
            let datum = Datum::of(records.value(*column, row));
            let converted = datum.and_then(|it| to_message(&self.message, &it, 0));
            message = converted.map_err(|it| it.in_field(&field.name))?;
        }
        for (field, column) in &self.bindings {
            let value = records.value(*column, row);
            let depth = usize::from(matches!(value, Value::Json(_)));
            let set = Datum::of(value).and_then(|it| set_field(&mut message, field, &it, depth));
            set.map_err(|it| it.in_field(field.name()))?;
        }
        if let Some(missing) = missing_field(&message) {
            return Err(Misfit::from(REQUIRED).in_field(missing.name()));
        }
        out.extend(&self.indices);
        message.encode(out).map_err(|error| error.to_string())
    }
}

const REQUIRED: &str = "is missing, and `required` in the schema";

fn field_named(message: &MessageDescriptor, name: &str) -> Option<FieldDescriptor> {
    (message.get_field_by_name(name)).or_else(|| message.get_field_by_json_name(name))
}

fn missing_field(message: &DynamicMessage) -> Option<FieldDescriptor> {
    let descriptor = prost_reflect::ReflectMessage::descriptor(message);
    let mut fields = descriptor.fields();
    fields.find(|it| it.cardinality() == Cardinality::Required && !message.has_field(it))
}

/// Refuses a column of which no value could be written.
fn check_type(column: &Field, kind: &Kind) -> Result<(), String> {
    match Datum::sample(column.kind).map(|it| to_single(kind, &it, 0)) {
        Some(Err(_)) => Err(Misfit::of_type(column, &format!("{kind:?}"))),
        _ => Ok(()),
    }
}

/// A null leaves the field unset. A `depth` above 0 says that the value comes from JSON.
fn set_field(
    message: &mut DynamicMessage,
    field: &FieldDescriptor,
    datum: &Datum<'_>,
    depth: usize,
) -> Result<(), Misfit> {
    let kind = field.kind();
    let value = match (datum, &kind) {
        (Datum::Null, _) => return Ok(()),
        // As an empty cell is for a number.
        (_, kind) if datum.is_empty_text() && !matches!(kind, Kind::String | Kind::Bytes) => {
            return Ok(());
        }
        (_, Kind::Message(entry)) if field.is_map() => to_map(entry, datum, check_depth(depth)?)?,
        _ if field.is_list() => {
            let (depth, items) = (check_depth(depth)?, datum.items()?);
            let items = items.iter().enumerate();
            let items =
                items.map(|(index, it)| to_single(&kind, it, depth).map_err(|it| it.under(index)));
            Proto::List(items.collect::<Result<_, _>>()?)
        }
        _ => to_single(&kind, datum, depth)?,
    };
    // The library would keep only the last.
    if let Some(oneof) = field.containing_oneof()
        && oneof.fields().any(|it| message.has_field(&it))
    {
        return Err(format!(
            "is set beside another field of the oneof `{}`",
            oneof.name()
        )
        .into());
    }
    (message.try_set_field(field, value)).map_err(|_| "does not fit its field".into())
}

fn to_map(entry: &MessageDescriptor, datum: &Datum<'_>, depth: usize) -> Result<Proto, Misfit> {
    let (keys, values) = (
        entry.map_entry_key_field().kind(),
        entry.map_entry_value_field().kind(),
    );
    let mut map = HashMap::new();
    for (name, value) in datum.members()? {
        let key = to_single(&keys, &Datum::Text(name.into()), depth).ok();
        let key = key
            .and_then(Proto::into_map_key)
            .ok_or("has a key of the wrong type")?;
        // Pairs hold their bytes as they are.
        let depth = if matches!(datum, Datum::Pairs(_)) {
            0
        } else {
            depth
        };
        let value = to_single(&values, &value, depth).map_err(|it| it.under("*"))?;
        if map.insert(key, value).is_some() {
            return Err("has a key twice".into());
        }
    }
    Ok(Proto::Map(map))
}

fn to_single(kind: &Kind, datum: &Datum<'_>, depth: usize) -> Result<Proto, Misfit> {
    Ok(match kind {
        Kind::Bool => Proto::Bool(datum.boolean()?),
        Kind::Double => Proto::F64(datum.double()?),
        Kind::Float => Proto::F32(datum.float()?),
        Kind::Int32 | Kind::Sint32 | Kind::Sfixed32 => Proto::I32(datum.integer()?),
        Kind::Int64 | Kind::Sint64 | Kind::Sfixed64 => Proto::I64(datum.integer()?),
        Kind::Uint32 | Kind::Fixed32 => Proto::U32(datum.integer()?),
        Kind::Uint64 | Kind::Fixed64 => Proto::U64(datum.integer()?),
        Kind::String => Proto::String(datum.text()?.into_owned()),
        Kind::Bytes => Proto::Bytes(match datum {
            // As in Protobuf's own JSON.
            Datum::Text(text) if depth > 0 => BASE64_STANDARD
                .decode(&**text)
                .map_err(|_| "is not base64")?
                .into(),
            _ => datum.bytes()?.to_vec().into(),
        }),
        Kind::Enum(own) => Proto::EnumNumber(match datum {
            Datum::Text(name) if let Some(value) = own.get_value_by_name(name) => value.number(),
            _ => datum
                .integer()
                .map_err(|_| format!("is no value of `{}`", own.full_name()))?,
        }),
        Kind::Message(own) => Proto::Message(to_message(own, datum, depth)?),
    })
}

fn to_message(
    descriptor: &MessageDescriptor,
    datum: &Datum<'_>,
    depth: usize,
) -> Result<DynamicMessage, Misfit> {
    let (mut message, owner) = (
        DynamicMessage::new(descriptor.clone()),
        descriptor.full_name(),
    );
    if well_known(descriptor).is_some() {
        return to_well_known(descriptor, datum, depth);
    }
    let depth = check_depth(depth)?;
    for (name, value) in datum.members()? {
        let field = field_named(descriptor, &name);
        let field = field.ok_or_else(|| format!("has a member that `{owner}` lacks"))?;
        set_field(&mut message, &field, &value, depth).map_err(|it| it.under(field.name()))?;
    }
    match missing_field(&message) {
        Some(missing) => Err(Misfit::from(REQUIRED).under(missing.name())),
        None => Ok(message),
    }
}

/// These have a JSON form of their own, which the library reads.
fn to_well_known(
    descriptor: &MessageDescriptor,
    datum: &Datum<'_>,
    depth: usize,
) -> Result<DynamicMessage, Misfit> {
    let wrapped = descriptor
        .get_field_by_name("value")
        .filter(|_| descriptor.name().ends_with("Value"));
    if let Some(wrapped) = wrapped {
        let mut message = DynamicMessage::new(descriptor.clone());
        set_field(&mut message, &wrapped, datum, depth)?;
        return Ok(message);
    }
    let json = match datum {
        Datum::Null => "null".to_owned(),
        Datum::Text(_) | Datum::Bytes(_) | Datum::Timestamp(_) => {
            crate::json::quote(&datum.text()?)
        }
        _ => datum.text()?.into_owned(),
    };
    let converted = DynamicMessage::deserialize(
        descriptor.clone(),
        &mut serde_json::Deserializer::from_str(&json),
    );
    // The library's own error would quote the value.
    converted.map_err(|_| format!("is not a valid `{}`", descriptor.full_name()).into())
}
