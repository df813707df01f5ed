//! Decodes Protobuf as JSON.

use std::sync::Arc;

use base64::{Engine, prelude::BASE64_STANDARD};
use prost_reflect::{
    DynamicMessage, FileDescriptor, Kind, MessageDescriptor, SerializeOptions,
    prost::decode_length_delimiter,
};
use weir_core::records::FieldType;
use weir_manifest::{Decode, Key, Problem};

use super::{descriptors, formatter::LimitingFormatter, indices, shape::Shape, source};
use crate::{
    decoder::{DecodeOptions, Decoder, Document, Unwrapped, Unwrapper},
    limits::Limits,
    schemas::{SchemaText, wire},
};

const AS_JSON: SerializeOptions = SerializeOptions::new()
    .use_proto_field_name(true)
    .skip_default_fields(false)
    .stringify_64_bit_integers(false);

pub(crate) struct ProtobufDecoder {
    /// What bodies are read as, and the shape of one record after `decode.each`. `None` if only a
    /// registry has the schemas.
    reader: Option<(MessageDescriptor, Shape)>,
    /// The full name of the message that every body must be.
    message_type: Option<String>,
    is_delimited: bool,
    /// The reader is a subject, which a command that runs offline has not fetched.
    is_reader_unknown: bool,
}

/// Reads the bodies that name one schema of a registry.
struct RegisteredDecoder {
    file: FileDescriptor,
    reader: Option<MessageDescriptor>,
    message_type: Option<String>,
}

impl Decoder for ProtobufDecoder {
    fn decode<'a>(
        &self,
        body: &'a [u8],
        _: &DecodeOptions,
        limits: &mut Limits,
    ) -> Result<Option<Document<'a>>, String> {
        let (message, _) = self.reader.as_ref().ok_or("has no schema")?;
        if self.is_delimited {
            return sequence(message, body, limits).map(Some);
        }
        // A zero byte starts no message, so it starts a registry's prefix.
        let (path, body) = match body {
            [0, ..] => indices::read(wire::payload(body))
                .ok_or_else(|| invalid(message, "it ends too soon"))?,
            _ => (Vec::new(), body),
        };
        if let Some(other) =
            indices::message_at(&message.parent_file(), &path).filter(|it| it != message)
        {
            return Err(another_message(message.full_name(), &other));
        }
        Ok(Some(Document::new(to_json(message, body, limits)?)))
    }

    fn check_path(
        &self,
        path: &[String],
        wanted: Option<FieldType>,
        key: &Key,
    ) -> Result<Option<FieldType>, Problem> {
        let shape = self
            .reader
            .as_ref()
            .map(|(_, record)| record.clone().at(path, key));
        match shape.transpose()? {
            Some(Shape::Dynamic) if wanted == Some(FieldType::Binary) => Err(key
                .problem("the schema does not say whether this holds bytes or text")
                .fix("take it as a `string`, which for bytes inside an `Any` is their base64")),
            None if wanted == Some(FieldType::Binary) && !self.is_reader_unknown => Err(key
                .problem("only a schema can say that this holds bytes")
                .fix("name a file or a subject in `decode.schema`")),
            shape => Ok(shape.map(Shape::kind)),
        }
    }

    fn unwrapper(&self, _: bool, schema_type: Option<FieldType>) -> Option<Unwrapper> {
        (schema_type == Some(FieldType::Binary)).then_some(unwrap_base64)
    }

    /// Once `decode.each` is checked against a schema, a missing member is only an unset field.
    fn may_omit_list(&self, _: &str) -> bool {
        self.reader.is_some()
    }

    fn for_writer(&self, schema: &SchemaText) -> Result<Arc<dyn Decoder>, String> {
        Ok(Arc::new(RegisteredDecoder {
            file: source::compile(schema)?,
            reader: self.reader.as_ref().map(|it| it.0.clone()),
            message_type: self.message_type.clone(),
        }))
    }
}

impl Decoder for RegisteredDecoder {
    fn decode<'a>(
        &self,
        body: &'a [u8],
        _: &DecodeOptions,
        limits: &mut Limits,
    ) -> Result<Option<Document<'a>>, String> {
        let found = indices::read(wire::payload(body));
        let found =
            found.and_then(|(path, rest)| Some((indices::message_at(&self.file, &path)?, rest)));
        let (written, body) = found.ok_or("names no message of its schema")?;
        if let Some(wanted) = self
            .message_type
            .as_ref()
            .filter(|it| *it != written.full_name())
        {
            return Err(another_message(wanted, &written));
        }
        let message = self.reader.as_ref().unwrap_or(&written);
        Ok(Some(Document::new(to_json(message, body, limits)?)))
    }
}

impl ProtobufDecoder {
    /// `text` is the schema of `decode.schema`.
    pub fn plan(
        config: &Decode,
        text: Option<&SchemaText>,
        each: Option<&[String]>,
        key: &Key,
    ) -> Result<Self, Problem> {
        let name = config
            .message_type
            .as_deref()
            .map(|it| it.trim_start_matches('.'));
        let message = match (&config.descriptor_set, text) {
            (Some(set), _) => {
                let pool = descriptors::pool(set.content(), &key.join("descriptor_set"))?;
                let name = name.unwrap_or_default();
                Some(source::find_in_pool(&pool, name).map_err(|fix| {
                    let problem = format!("the descriptor set has no message `{name}`");
                    key.join("message_type").problem(problem).fix(fix)
                })?)
            }
            (None, Some(text)) => {
                let found = source::compile(text).and_then(|it| source::find_message(&it, name));
                Some(
                    found.map_err(|cause| {
                        key.join("schema").problem(format!("the schema {cause}"))
                    })?,
                )
            }
            (None, None) => None,
        };
        let with_shape = |message: MessageDescriptor| {
            let whole = Shape::One(Kind::Message(message.clone()));
            Ok(
                match whole.at(each.unwrap_or_default(), &key.join("each"))? {
                    Shape::List(item) => (message, Shape::One(item)),
                    other => (message, other),
                },
            )
        };
        Ok(Self {
            message_type: (message.as_ref().map(|it| it.full_name()).or(name)).map(str::to_owned),
            reader: message.map(with_shape).transpose()?,
            is_delimited: config.delimited,
            is_reader_unknown: config.schema.is_some() && text.is_none(),
        })
    }
}

fn invalid(message: &MessageDescriptor, why: &str) -> String {
    format!("is not a valid `{}` ({why})", message.full_name())
}

fn another_message(wanted: &str, found: &MessageDescriptor) -> String {
    let found = found.full_name();
    format!("is not a valid `{wanted}` (its schema registry prefix says `{found}`)")
}

/// Reads messages that each follow their length.
fn sequence(
    message: &MessageDescriptor,
    mut rest: &[u8],
    limits: &mut Limits,
) -> Result<Document<'static>, String> {
    let (mut json, mut ends) = (String::new(), Vec::new());
    while !rest.is_empty() {
        let length = decode_length_delimiter(&mut rest).ok();
        let one = length.and_then(|it| rest.split_off(..it));
        json += &to_json(
            message,
            one.ok_or_else(|| invalid(message, "it ends too soon"))?,
            limits,
        )?;
        ends.push(json.len());
    }
    Ok(Document::sequence(json, ends))
}

fn to_json(
    descriptor: &MessageDescriptor,
    body: &[u8],
    limits: &mut Limits,
) -> Result<String, String> {
    let invalid = |why: &str| invalid(descriptor, why);
    let message = DynamicMessage::decode(descriptor.clone(), body).map_err(|error| {
        invalid(
            error
                .to_string()
                .trim_start_matches("failed to decode Protobuf message: "),
        )
    })?;
    let (mut json, mut limit_error) = (Vec::new(), None);
    let formatter = LimitingFormatter::new(limits, &mut limit_error);
    let mut writer = serde_json::Serializer::with_formatter(&mut json, formatter);
    let written = message.serialize_with_options(&mut writer, &AS_JSON);
    // The library's own error message would quote the body.
    let unknown =
        || invalid("a time is out of range, or the type of an `Any` is not in the descriptor set");
    written.map_err(|_| limit_error.unwrap_or_else(unknown))?;
    String::from_utf8(json).map_err(|_| invalid("its text is not UTF-8"))
}

fn unwrap_base64(json: &str) -> Result<Unwrapped, String> {
    let bytes = BASE64_STANDARD.decode(json.trim_matches('"'));
    Ok(bytes.map_or(Unwrapped::Unchanged, Unwrapped::Bytes))
}
