//! The keys of a sink with `type = "file"`.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use weir_manifest::{FieldName, SchemaFile, Shorthand, WriterSchema, defaults::enabled};

use crate::common::rolling::{Roll, Scale};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum FileFormat {
    /// One message a line.
    #[default]
    Lines,
    /// One JSON object a line, whose members are the fields.
    Jsonl,
    /// A header, then one record a row.
    Csv,
    /// A column for each field. Such files are always rolled.
    Parquet,
    /// An Avro container file.
    Avro,
    /// Protobuf messages, each after its length.
    Protobuf,
    /// One MessagePack value after the other.
    Msgpack,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct FileSinkConfig {
    /// The file to append to; `-` is standard output. With `roll` it is how the files' paths start, and
    /// may hold fields and times, as in `out/dt={at:%Y-%m-%d}/site={site}/`.
    pub path: PathBuf,
    /// Default: `csv`, `avro` or `parquet` for a path that ends in `.csv`, `.avro` or `.parquet`, else
    /// `lines`.
    pub format: Option<FileFormat>,
    /// The field to write. Default: the whole record, or for `lines` a `message`.
    pub body: Option<Shorthand<String, FieldName>>,
    /// The Avro or Protobuf schema, as a file or a table.
    pub schema: Option<Shorthand<SchemaFile, WriterSchema>>,
    /// What separates CSV cells. Default: a comma.
    pub delimiter: Option<char>,
    /// Put `'` before CSV text that a spreadsheet would run as a formula.
    #[serde(default = "enabled")]
    pub escape_formulas: bool,
    /// How many of a Parquet decimal's 38 digits follow the point, from 0 to 38: one number for all
    /// decimal fields, or a table such as `{ price = 2 }`. Default: 18.
    pub scale: Option<Scale>,
    /// Write a series of files that each appear whole, by size and age. Default: on for Parquet, and
    /// for a `path` that has a field or a time, or ends with `/`.
    pub roll: Option<Roll>,
    /// The zone of the times in `path`, such as `Europe/Oslo`. Default: UTC.
    pub timezone: Option<String>,
}
