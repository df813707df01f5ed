//! `[decode]`: runs a format's decoder on each body, and splits the result into JSON records.
//!
//! An error completes the sentence "`message` ...", and never quotes the body.

use std::{collections::BTreeSet, sync::Arc};

use weir_core::{
    RowFailure, SourceDescriptor,
    records::{Column, ColumnBuilder, Field, FieldType, Value},
};
use weir_manifest::{Decode, DecodeFormat, Key, Problem, Size, suggest};

use super::convert;
use crate::{
    avro::{self, AvroDecoder},
    charset::Charset,
    csv::CsvDecoder,
    decoder::{DecodeOptions, Decoder, Document, Unwrapper},
    json::{JsonDecoder, each_member, not_json, parse_pointer},
    json_schema::JsonSchemaDecoder,
    limits::Limits,
    msgpack::MsgpackDecoder,
    protobuf::ProtobufDecoder,
    schemas::{RecentSchema, RegistryLink, SchemaFormat, SchemaText, WriterSchemas},
    xml::XmlDecoder,
    yaml::YamlDecoder,
};

#[derive(Clone)]
pub(super) struct DocumentDecoder {
    /// The source field that holds the bodies.
    pub field: Field,
    config: Decode,
    decoder: Arc<dyn Decoder>,
    /// With a registry: the decoders of its schemas.
    pub writers: Option<Arc<WriterSchemas>>,
    options: DecodeOptions,
    /// The path in `decode.each`.
    each: Option<Vec<String>>,
}

/// The records of a batch of bodies.
pub(super) struct Documents {
    pub column: Column,
    /// Each record as in [`Document::verbatim`], or null where that makes no difference.
    pub verbatim: Column,
    /// The message that each record came from. `None` if each message gave exactly one record.
    pub message_of_row: Option<Vec<u32>>,
}

impl DocumentDecoder {
    pub fn plan(config: &Decode, descriptor: &SourceDescriptor) -> Result<Self, Problem> {
        let key = Key::new("decode");
        let (from, names) = (&config.from, descriptor.fields.iter().map(|it| &it.name));
        let Some(field) = descriptor.fields.iter().find(|it| it.name == *from) else {
            let problem = format!("the source has no field `{from}` to decode");
            let fix = format!("name it in `from`; {}", suggest(from, names));
            return Err(key.join("from").problem(problem).fix(fix));
        };
        let is_binary = matches!(
            config.format,
            DecodeFormat::Msgpack | DecodeFormat::Protobuf | DecodeFormat::Avro
        );
        let needs_bytes = is_binary || config.charset.is_some() || config.registry.is_some();
        if !convert::is_text(field.kind) || (needs_bytes && field.kind != FieldType::Binary) {
            let problem = format!(
                "`{from}` is {}, and not the bytes of {}",
                field.kind, config.format
            );
            let fix = "name a binary field, or for text a string field and no `charset`";
            return Err(key.join("from").problem(problem).fix(fix));
        }
        let each = config.each.as_deref();
        let each = each
            .map(|it| parse_pointer(it, &key.join("each")))
            .transpose()?;
        let (format, link) = (
            SchemaFormat::for_reading(config.format),
            RegistryLink::of(config),
        );
        let schema = match format.zip(config.schema_file()) {
            Some((format, file)) => Some(SchemaText::of_file(format, file, &key.join("schema"))?),
            None => link.and_then(|it| it.reader.clone()),
        };
        let (schema, path) = (schema.as_ref(), each.as_deref());
        let decoder: Arc<dyn Decoder> = match config.format {
            DecodeFormat::Json if config.schema.is_some() || config.registry.is_some() => {
                Arc::new(JsonSchemaDecoder::plan(config, schema, path, &key)?)
            }
            DecodeFormat::Json => Arc::new(JsonDecoder),
            DecodeFormat::Msgpack => Arc::new(MsgpackDecoder {
                is_delimited: config.delimited,
            }),
            DecodeFormat::Xml => Arc::new(XmlDecoder {
                lists: config.lists.clone(),
                is_binary: field.kind == FieldType::Binary,
            }),
            DecodeFormat::Yaml => Arc::new(YamlDecoder {
                allows_several: each.as_ref().is_some_and(Vec::is_empty),
            }),
            DecodeFormat::Csv => Arc::new(CsvDecoder::plan(config, &key)?),
            DecodeFormat::Protobuf => Arc::new(ProtobufDecoder::plan(config, schema, path, &key)?),
            DecodeFormat::Avro => Arc::new(AvroDecoder::plan(schema, path, &key)?),
        };
        let writers = (link.zip(format)).map(|(link, format)| {
            WriterSchemas::new(link.registry.clone(), format, decoder.clone())
        });
        let charset = |label| Charset::named(label, &key.join("charset"));
        let options = DecodeOptions {
            charset: config.charset.as_deref().map(charset).transpose()?,
            members: BTreeSet::new(),
            only_pointers_read: each.is_none(),
            prefixed_names: with_prefix(each.iter().flatten().chain(&config.lists)).collect(),
        };
        Ok(Self {
            field: field.clone(),
            config: config.clone(),
            decoder,
            writers: writers.map(Arc::new),
            options,
            each,
        })
    }

    /// Notes that a field reads `path` of each record. Returns the type there, if a schema gives
    /// it.
    pub fn select(
        &mut self,
        path: &[String],
        wanted: Option<FieldType>,
        key: &Key,
    ) -> Result<Option<FieldType>, Problem> {
        self.options.only_pointers_read &= !path.is_empty();
        self.options.members.extend(path.first().cloned());
        self.options.prefixed_names.extend(with_prefix(path));
        self.decoder.check_path(path, wanted, key)
    }

    /// Whether the format has schemas, so that a field without a `type` expects to get it from one.
    pub fn expects_schema(&self) -> bool {
        self.is(DecodeFormat::Avro)
            || self.config.schema.is_some()
            || self.config.registry.is_some()
    }

    /// Notes that a field takes each record as it is.
    pub fn select_whole(&mut self) {
        self.options.only_pointers_read = false;
    }

    pub fn is(&self, format: DecodeFormat) -> bool {
        self.config.format == format
    }

    /// `schema_type` is from [`Self::select`], and `kind` is the type that the child gets.
    pub fn unwrapper(
        &self,
        is_part: bool,
        schema_type: Option<FieldType>,
        kind: FieldType,
    ) -> Option<Unwrapper> {
        match kind {
            FieldType::Json | FieldType::Pairs => None,
            _ => self.decoder.unwrapper(is_part, schema_type),
        }
    }

    /// `overhead` gives the bytes of a message's other fields, which are copied into each of its
    /// records. A body that fails gives one null record.
    pub fn decode(
        &self,
        bodies: &Column,
        overhead: impl Fn(usize) -> usize,
        failures: &mut Vec<RowFailure>,
    ) -> Documents {
        let splits = self.each.is_some() || self.is(DecodeFormat::Csv);
        let (mut has_sequence, mut recent) = (false, RecentSchema::default());
        let mut column = ColumnBuilder::new(FieldType::Json, bodies.rows());
        let mut verbatim = ColumnBuilder::new(FieldType::Json, bodies.rows());
        let mut message_of_row = Vec::new();
        for row in 0..bodies.rows() {
            let mut push = |record: &str, as_written: Option<&str>| {
                column.push(if record == "null" {
                    Value::Null
                } else {
                    Value::Json(record)
                });
                verbatim.push(as_written.map_or(Value::Null, Value::Json));
                message_of_row.push(row as u32);
            };
            let body = bodies.value(row);
            if body == Value::Null {
                push("null", None);
                continue;
            }
            let body = body.to_bytes();
            let mut limits = Limits::new(&self.config, body.len());
            let document = self.document(&body, &mut recent, &mut limits);
            let decoded = document.and_then(|document| {
                let Some(document) = document else {
                    return Ok(());
                };
                let (json, as_written) = (&document.json, &document.verbatim);
                if !splits && document.ends.is_none() {
                    return self
                        .check_shape(json)
                        .map(|()| push(json, as_written.as_deref()));
                }
                has_sequence |= document.ends.is_some();
                let (mut records, overhead) = (Vec::new(), overhead(row));
                for part in document.parts() {
                    match splits {
                        true => records.extend(self.records(part, overhead, &mut limits)?),
                        false => limits.spend(overhead).map(|()| records.push(part))?,
                    }
                }
                records.iter().try_for_each(|it| self.check_shape(it))?;
                let as_written = as_written.as_deref().unwrap_or("null");
                let as_written = self.records(as_written, 0, &mut limits)?;
                for (index, record) in records.into_iter().enumerate() {
                    push(record, as_written.get(index).copied());
                }
                Ok(())
            });
            if let Err(cause) = decoded {
                failures.push(RowFailure::new(
                    row,
                    format!("`{}` {cause}", self.field.name),
                ));
                push("null", None);
            }
        }
        Documents {
            column: column.finish(),
            verbatim: verbatim.finish(),
            message_of_row: (splits || has_sequence || message_of_row.len() < bodies.rows())
                .then_some(message_of_row),
        }
    }

    fn document<'a>(
        &self,
        body: &'a [u8],
        recent: &mut RecentSchema,
        limits: &mut Limits,
    ) -> Result<Option<Document<'a>>, String> {
        let max_size = self.config.max_size;
        if Size(body.len()) > max_size {
            return Err(format!("is larger than `decode.max_size` ({max_size})"));
        }
        let is_container = self.is(DecodeFormat::Avro) && body.starts_with(avro::container::MAGIC);
        let decoder = match &self.writers {
            _ if self.config.registry.is_none() || is_container => &*self.decoder,
            Some(writers) => writers.decoder(body, recent)?,
            None => {
                return Err("needs `decode.registry`, which this command does not ask".to_owned());
            }
        };
        decoder.decode(body, &self.options, limits)
    }

    /// Splits a document into records: the items of the list at `each`.
    fn records<'a>(
        &self,
        mut json: &'a str,
        overhead: usize,
        limits: &mut Limits,
    ) -> Result<Vec<&'a str>, String> {
        for name in self.each.iter().flatten() {
            let (mut found, mut is_repeated) = (None, false);
            each_member(json, |member, value| {
                if member == name {
                    is_repeated |= found.replace(value).is_some();
                }
            })
            .map_err(|error| not_json(&error))?;
            if is_repeated {
                return Err(format!("has `{name}`, which `decode.each` names, twice"));
            }

            json = match found {
                Some(value) => value,
                None if json == "null" || self.decoder.may_omit_list(json) => "null",
                // An error, or a typo in `each` would silently drop every message.
                None => {
                    let hint = if self.is(DecodeFormat::Xml) {
                        "; it starts inside the root element"
                    } else {
                        ""
                    };
                    return Err(format!("has no `{name}`, which `decode.each` names{hint}"));
                }
            };
        }
        let (mut records, mut fits) = (Vec::new(), Ok(()));
        match json {
            "null" => {}
            _ if json.starts_with('[') => each_member(json, |_, record| {
                if fits.is_ok() {
                    fits = limits.spend(overhead);
                    records.push(record);
                }
            })
            .map_err(|error| not_json(&error))?,
            _ => records.push(json),
        }
        fits.map(|()| records)
    }

    /// Refuses a record in which every field would be null because it has the wrong shape.
    fn check_shape(&self, record: &str) -> Result<(), String> {
        let named = || {
            self.options
                .members
                .iter()
                .find(|it| it.parse::<usize>().is_err())
        };
        match record.as_bytes() {
            [b'{', ..] | b"null" | b"\"\"" => Ok(()),
            [b'[', ..] => named().map_or(Ok(()), |name| {
                let fix = match self.each {
                    Some(_) => "take an item by its number, as with `pointer = \"/0\"`",
                    None => "to take its items as records, set `decode.each = \"\"`",
                };
                Err(format!("holds a list, and no `{name}`; {fix}"))
            }),
            _ => (self.options.members.first()).map_or(Ok(()), |name| {
                Err(format!(
                    "holds a single value, and no `{name}`; check `decode.format`"
                ))
            }),
        }
    }
}

fn with_prefix<'a>(names: impl IntoIterator<Item = &'a String>) -> impl Iterator<Item = String> {
    names.into_iter().filter(|it| it.contains(':')).cloned()
}
