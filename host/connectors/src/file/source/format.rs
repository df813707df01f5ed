//! Chooses the reader that splits the source's bytes into messages.

use weir_formats::{
    Charset,
    csv::{self, CsvReadOptions, CsvReader, Quoting},
    framing::{ByteSource, Input, LINE_NUMBER, LineReader, MESSAGE, MessageReader, WholeReader},
};
use weir_manifest::{FieldType, Key, Manifest, Problem, RECORD_ID, Size};

use super::config::{FileSourceConfig, FileSourceFormat as Format};
use crate::common::BuildContext;

/// The source's `format` and its related keys, validated.
#[derive(Clone)]
pub(super) struct ReadFormat {
    pub kind: Format,
    pub charset: Option<Charset>,
    /// Its `skip_blank` and `max_size` apply to the other formats too.
    pub options: CsvReadOptions,
}

impl ReadFormat {
    pub fn plan(
        config: &FileSourceConfig,
        key: &Key,
        context: BuildContext<'_>,
    ) -> Result<Self, Problem> {
        let (kind, is_csv) = (config.format, config.format == Format::Csv);
        let named = |label: &String| Charset::named(label, &key.join("charset"));
        let charset = config.charset.as_ref().map(named).transpose()?;
        csv::check_key_applies("delimiter", config.delimiter.is_some(), is_csv, key)?;
        let delimiter = csv::parse_delimiter(config.delimiter, key)?;
        csv::check_key_applies("quote", config.quote.is_some(), is_csv, key)?;
        csv::check_key_applies("escape", config.escape.is_some(), is_csv, key)?;
        let (quote, max_size) = (config.quote.as_deref(), config.max_message_size);
        let sizes = Size(1)..=Size::mebibytes(1024);
        weir_manifest::within(key, "max_message_size", max_size, sizes)?;
        Ok(Self {
            kind,
            charset: match kind {
                Format::Whole => whole_file_charset(charset, context.manifest, key)?,
                _ => charset,
            },
            options: CsvReadOptions {
                delimiter,
                quoting: Quoting::plan("source", quote, config.escape, delimiter)?,
                wanted: wanted_columns(context),
                skip_blank: config.skip_blank,
                max_size,
            },
        })
    }

    /// `None` for an empty CSV file.
    pub fn open(
        self,
        bytes: Box<dyn ByteSource>,
    ) -> Result<Option<Box<dyn MessageReader>>, String> {
        let (skip_blank, max_size) = (self.options.skip_blank, self.options.max_size);
        Ok(match self.kind {
            Format::Lines | Format::Jsonl => {
                let input = Input::new(bytes, self.charset);
                Some(Box::new(LineReader::new(input, skip_blank, max_size)))
            }
            Format::Whole => Some(Box::new(WholeReader::new(bytes, self.charset, max_size))),
            Format::Csv => self.open_csv(bytes)?.map(|it| Box::new(it) as _),
        })
    }

    pub fn open_csv(self, bytes: Box<dyn ByteSource>) -> Result<Option<CsvReader>, String> {
        CsvReader::open(Input::new(bytes, self.charset), self.options)
    }
}

/// A whole file is converted to UTF-8, as lines are, unless another section reads its raw bytes.
fn whole_file_charset(
    charset: Option<Charset>,
    manifest: &Manifest,
    key: &Key,
) -> Result<Option<Charset>, Problem> {
    let mut rules = manifest.fields.values();
    let is_raw = manifest.decode.is_some()
        || rules.any(|it| it.kind == Some(FieldType::Binary) || it.charset.is_some());
    match (is_raw, charset) {
        (false, _) => Ok(Some(charset.unwrap_or(Charset::UTF_8))),
        (true, None) => Ok(None),
        (true, Some(_)) => Err(key
            .join("charset")
            .problem("this step reads the file's own bytes")
            .fix("move `charset` to `[decode]`, or to the field")),
    }
}

/// The CSV columns that the child declares, or that `[fields]`, `[decode]` and `keep` name.
fn wanted_columns(context: BuildContext<'_>) -> Vec<String> {
    let manifest = context.manifest;
    let origins = context.input_origins().chain([manifest.body()]);
    let kept = manifest.downstream.iter().flat_map(|to| &to.keep);
    let kept =
        kept.filter(|name| !manifest.fields.contains_key(*name) && !manifest.is_looked_up(name));
    let mut wanted: Vec<String> = (origins.chain(kept.map(String::as_str)))
        .filter(|name| ![MESSAGE, LINE_NUMBER, RECORD_ID].contains(name))
        .map(str::to_owned)
        .collect();
    wanted.sort();
    wanted.dedup();
    wanted
}
