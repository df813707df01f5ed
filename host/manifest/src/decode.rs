//! `[decode]`: the format of each message's body.

use std::{any::Any, sync::Arc};

use schemars::JsonSchema;
use serde::Deserialize;

use crate::{
    Count, Key, Problem, ReaderSchema, RegistryConfig, SchemaFile, Secret, Shorthand, Size,
    defaults::{count, mebibytes},
    within,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema, strum::Display)]
#[serde(rename_all = "snake_case")]
pub enum DecodeFormat {
    #[strum(to_string = "JSON")]
    Json,
    #[strum(to_string = "MessagePack")]
    Msgpack,
    #[strum(to_string = "XML")]
    Xml,
    #[strum(to_string = "YAML")]
    Yaml,
    #[strum(to_string = "CSV")]
    Csv,
    Protobuf,
    Avro,
}

/// Decodes each body into a JSON document, whose members `[fields]` can name.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Decode {
    /// The format of the body.
    pub format: DecodeFormat,
    /// The source's field that holds the body, such as a table's column.
    #[serde(default = "Decode::default_from")]
    pub from: String,
    /// A JSON pointer to a list, each item of which is a record; `""` is the document itself.
    /// Default: one record a message.
    pub each: Option<String>,
    /// The encoding of a text format. A byte order mark overrides it, and invalid bytes fail the
    /// message. Default: UTF-8, or what the body declares.
    pub charset: Option<String>,
    /// XML elements that are a list even where there is only one.
    #[serde(default)]
    pub lists: Vec<String>,
    /// The column names of CSV that has no header. A first row that repeats them is skipped.
    pub columns: Option<Vec<String>>,
    /// What separates CSV cells. Default: what the header uses, or with `columns` a comma.
    pub delimiter: Option<char>,
    /// The character around a quoted CSV cell, or `""` if no cell is quoted. Default: `"`.
    pub quote: Option<String>,
    /// The character before a quote that belongs to its CSV cell, such as a backslash. Default: the
    /// quote is doubled.
    pub escape: Option<char>,
    /// The file that `protoc --include_imports --descriptor_set_out` writes, of up to 16 MiB. It
    /// may come from proto2 or proto3, but not from editions.
    pub descriptor_set: Option<SchemaFile>,
    /// The Protobuf message's full name, such as `plant.Reading`. A `descriptor_set` needs it.
    /// Default: the schema's first message.
    pub message_type: Option<String>,
    /// For Avro, Protobuf and JSON: a schema file, or a subject of `registry`. Default: each record
    /// is read as it was written, or as `TOPIC-value` if the source is one Kafka topic and a field
    /// lacks a `type`.
    pub schema: Option<Shorthand<SchemaFile, ReaderSchema>>,
    /// For Avro, Protobuf and JSON: the schema registry that has the schema whose id starts each
    /// body, as a URL or a table.
    pub registry: Option<Shorthand<Secret, RegistryConfig>>,
    /// Fail a JSON body that breaks its JSON Schema. Default: on.
    pub validate: Option<bool>,
    /// A body is a sequence of MessagePack values, or of Protobuf messages that each follow their
    /// length, as a file or S3 sink writes them. Each is a record.
    #[serde(default)]
    pub delimited: bool,
    /// The largest body, up to 1 GiB.
    #[serde(default = "mebibytes::<16>")]
    pub max_size: Size,
    /// How deep lists, objects or elements may nest, up to 200.
    #[serde(default = "count::<64>")]
    pub max_depth: Count,
    /// How many times its own size a body may become beyond 16 KiB, up to 10,000. YAML aliases,
    /// Protobuf defaults, CSV column names and the source's fields on each record all count.
    #[serde(default = "count::<64>")]
    pub max_growth: Count,
    /// The connection to `registry`, once the step is being planned. Only `weir-formats` knows its
    /// type.
    #[serde(skip)]
    pub link: Option<Arc<dyn Any + Send + Sync>>,
}

impl Decode {
    pub const MAX_COLUMNS: usize = 16_384;

    fn default_from() -> String {
        "message".to_owned()
    }

    pub fn schema_file(&self) -> Option<&SchemaFile> {
        self.schema.as_ref()?.file.as_ref()
    }

    pub(crate) fn validate(&self) -> Result<(), Problem> {
        use DecodeFormat::{Avro, Csv, Json, Msgpack, Protobuf, Xml};
        let (key, format) = (Key::new("decode"), self.format);
        let is_text = !matches!(format, Msgpack | Protobuf | Avro);
        let has_schemas = matches!(format, Json | Protobuf | Avro);
        let options = [
            ("each", self.each.is_some(), format != Csv),
            ("charset", self.charset.is_some(), is_text),
            ("lists", !self.lists.is_empty(), format == Xml),
            ("columns", self.columns.is_some(), format == Csv),
            ("delimiter", self.delimiter.is_some(), format == Csv),
            ("quote", self.quote.is_some(), format == Csv),
            ("escape", self.escape.is_some(), format == Csv),
            (
                "descriptor_set",
                self.descriptor_set.is_some(),
                format == Protobuf,
            ),
            (
                "message_type",
                self.message_type.is_some(),
                format == Protobuf,
            ),
            ("schema", self.schema.is_some(), has_schemas),
            ("registry", self.registry.is_some(), has_schemas),
            ("validate", self.validate.is_some(), format == Json),
            (
                "delimited",
                self.delimited,
                matches!(format, Msgpack | Protobuf),
            ),
        ];
        if let Some((option, ..)) = options.iter().find(|(_, set, applies)| *set && !applies) {
            let problem = format!("`{option}` does not apply to {format}");
            return Err(key.join(option).problem(problem).fix("remove it"));
        }
        self.validate_schema(&key)?;
        if let Some(columns) = &self.columns
            && !(1..=Self::MAX_COLUMNS).contains(&columns.len())
        {
            let problem = format!("this takes 1 to {} names", Self::MAX_COLUMNS);
            return Err(key.join("columns").problem(problem));
        }
        within(
            &key,
            "max_size",
            self.max_size,
            Size(1)..=Size::mebibytes(1024),
        )?;
        within(&key, "max_depth", self.max_depth.0, 1..=200)?;
        within(&key, "max_growth", self.max_growth.0, 1..=10_000)
    }

    fn validate_schema(&self, key: &Key) -> Result<(), Problem> {
        let refuse =
            |name: &str, cause: &str, fix: &str| Err(key.join(name).problem(cause).fix(fix));
        let (has_set, has_registry) = (self.descriptor_set.is_some(), self.registry.is_some());
        if self.delimited && has_registry {
            let cause = "a registry's wire format has one message in each body";
            return refuse("delimited", cause, "remove `delimited` or `registry`");
        }
        match self.schema.as_deref() {
            Some(_) if has_set => refuse(
                "schema",
                "there are two schemas",
                "keep either `schema` or `descriptor_set`",
            ),
            Some(it) if it.file.is_some() == it.subject.is_some() => refuse(
                "schema",
                "this takes one schema",
                "give it either a `file` or a `subject`",
            ),
            Some(it) if it.subject.is_some() && !has_registry => {
                refuse("schema", "a subject is in a registry", "set `registry`")
            }
            Some(it) if it.subject.is_none() && it.version.is_some() => {
                refuse("schema", "only a subject has versions", "remove `version`")
            }
            None if has_set && self.message_type.is_none() => Err(key
                .problem("`message_type` is missing")
                .fix("name the message of the descriptor set")),
            None if self.format == DecodeFormat::Protobuf && !has_set && !has_registry => Err(key
                .problem("`descriptor_set` is missing")
                .fix("Protobuf needs `descriptor_set` and `message_type`, a `schema` or a `registry`")),
            _ => Ok(()),
        }
    }
}
