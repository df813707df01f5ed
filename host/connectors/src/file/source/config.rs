//! The keys of a source with `type = "file"`.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use weir_manifest::{Size, defaults::enabled};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum FileSourceFormat {
    /// One message a line.
    #[default]
    Lines,
    /// One JSON object a line, whose members are the fields.
    Jsonl,
    /// A header, then one record a row.
    Csv,
    /// The whole file as one message.
    Whole,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct FileSourceConfig {
    /// The file; `-` is standard input.
    pub path: PathBuf,
    #[serde(default)]
    pub format: FileSourceFormat,
    /// The file's encoding, such as `windows-1252`. Default: UTF-8, or what its byte order mark
    /// says.
    pub charset: Option<String>,
    /// What separates CSV cells. Default: whichever of `,` `;` `|` and tab the header uses.
    pub delimiter: Option<char>,
    /// The character around a quoted CSV cell, or `""` if no cell is quoted. Default: `"`.
    pub quote: Option<String>,
    /// The character before a quote that belongs to its CSV cell, such as a backslash. Default: the
    /// quote is doubled.
    pub escape: Option<char>,
    /// Skip blank lines and empty CSV rows.
    #[serde(default = "enabled")]
    pub skip_blank: bool,
    /// The longest line, CSV row or whole file.
    #[serde(default = "FileSourceConfig::default_max_message_size")]
    pub max_message_size: Size,
}

impl FileSourceConfig {
    fn default_max_message_size() -> Size {
        Size::mebibytes(16)
    }
}
