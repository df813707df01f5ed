//! The keys of a source with `type = "file"`.

use std::{path::PathBuf, time::Duration};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use weir_manifest::{Period, Size, defaults::enabled};

use crate::common::compression::Compression;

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
    /// One record a row, whose columns are the fields.
    Parquet,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct FileSourceConfig {
    /// A file, a folder, or a glob such as `logs/**/*.log`; `-` is standard input.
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
    /// Join lines into records, such as a log entry and its stack trace.
    pub multiline: Option<Multiline>,
    /// How the files are compressed. Default: detected from each file's first bytes, but `none` for
    /// a single `whole` file that is read once.
    pub compression: Option<Compression>,
    /// Skip what is in files that were last changed before this: a time, `start` for the step's first
    /// start, or a duration before that start, such as `24h`.
    pub since: Option<String>,
    /// Keep running, and look for new lines and files this often. Default: read once, and end.
    pub poll: Option<Period>,
    /// Wait until nothing has changed for this long, and then read once.
    pub quiet: Option<Period>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Multiline {
    /// A regular expression that is found in the first line of each record, and in no other.
    pub start: String,
    /// With `poll`, a file's last record is complete once the file is unchanged for this long.
    #[serde(default = "Multiline::default_timeout")]
    pub timeout: Period,
}

impl Multiline {
    fn default_timeout() -> Period {
        Period(Duration::from_secs(5))
    }
}

impl FileSourceConfig {
    /// The keys that say when files are read, and whether each is set.
    pub(super) fn polling_keys(&self) -> [(&'static str, bool); 3] {
        [
            ("poll", self.poll.is_some()),
            ("quiet", self.quiet.is_some()),
            ("since", self.since.is_some()),
        ]
    }

    fn default_max_message_size() -> Size {
        Size::mebibytes(16)
    }
}
