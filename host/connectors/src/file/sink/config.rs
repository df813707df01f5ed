//! The keys of a sink with `type = "file"`.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use weir_manifest::{FieldName, SchemaFile, Shorthand, WriterSchema, defaults::enabled};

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
    /// The file to append to; `-` is standard output.
    pub path: PathBuf,
    /// Default: `csv` or `avro` for a path that ends in `.csv` or `.avro`, else `lines`.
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
}
