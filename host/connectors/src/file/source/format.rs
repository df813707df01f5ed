//! Chooses the reader that splits the source's bytes into messages.

use std::{sync::Arc, time::Duration};

use regex::bytes::Regex;
use weir_formats::{
    Charset,
    csv::{self, CsvReadOptions, CsvReader, Quoting},
    framing::{
        ByteSource, Input, LINE_NUMBER, LineReader, MESSAGE, MessageReader, MultilineReader,
        RecordStart, WholeReader,
    },
    parquet::ParquetFields,
};
use weir_manifest::{FieldType, Key, Manifest, Problem, RECORD_ID, Size};

use super::{
    config::{FileSourceConfig, FileSourceFormat as Format},
    fields::FILE_NAME,
};
use crate::common::{BuildContext, compression::Compression};

/// The source's `format` and its related keys, validated.
#[derive(Clone)]
pub(super) struct ReadFormat {
    pub kind: Format,
    pub charset: Option<Charset>,
    /// Its `skip_blank` and `max_size` apply to the other formats too.
    pub options: CsvReadOptions,
    /// `multiline.start` and `multiline.timeout`.
    pub multiline: Option<(RecordStart, Duration)>,
    pub compression: Option<Compression>,
    /// Whether NUL bytes at the start of a file are passed over.
    pub skips_holes: bool,
    /// Set once the files have been looked at.
    pub parquet: Option<Arc<ParquetFields>>,
}

impl ReadFormat {
    /// `is_single` says that the source is a pipe, or one file that is read once.
    pub fn plan(
        config: &FileSourceConfig,
        is_single: bool,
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
        let mut wanted = wanted_columns(context);
        wanted.retain(|it| is_single || it != FILE_NAME);
        let is_text = matches!(kind, Format::Lines | Format::Jsonl | Format::Csv);
        let is_raw = kind == Format::Parquet || (is_single && kind == Format::Whole);
        if kind == Format::Parquet {
            let keys = [
                ("charset", charset.is_some()),
                ("compression", config.compression.is_some()),
            ];
            refuse_keys(&keys, key, "a Parquet file says this itself")?;
        }
        Ok(Self {
            kind,
            parquet: None,
            multiline: plan_multiline(config, key)?,
            compression: config.compression.or(is_raw.then_some(Compression::None)),
            skips_holes: is_text && (!is_single || context.has_checkpoint),
            charset: match kind {
                Format::Whole => whole_file_charset(charset, context.manifest, key)?,
                _ => charset,
            },
            options: CsvReadOptions {
                delimiter,
                quoting: Quoting::plan("source", quote, config.escape, delimiter)?,
                wanted,
                skip_blank: config.skip_blank,
                max_size,
            },
        })
    }

    /// Whether a file is made of lines, and so can grow.
    pub fn is_text(&self) -> bool {
        matches!(self.kind, Format::Lines | Format::Jsonl | Format::Csv)
    }

    /// The charset of a file that starts with these bytes.
    pub fn charset_of(&self, start: &[u8]) -> Charset {
        self.charset.unwrap_or(Charset::UTF_8).strip_bom(start).0
    }

    /// `None` for a CSV file without a header.
    pub fn open(
        self,
        bytes: Box<dyn ByteSource>,
    ) -> Result<Option<Box<dyn MessageReader>>, String> {
        let max_size = self.options.max_size;
        Ok(match self.kind {
            Format::Whole => Some(Box::new(WholeReader::new(bytes, self.charset, max_size))),
            Format::Csv => self.open_csv(bytes)?.map(|it| Box::new(it) as _),
            _ => Some(self.open_lines(Input::new(bytes, self.charset), 0)),
        })
    }

    /// `input` starts after this many lines.
    pub fn open_lines(&self, input: Input, lines: u64) -> Box<dyn MessageReader> {
        let (skip_blank, max_size) = (self.options.skip_blank, self.options.max_size);
        match self.multiline.clone() {
            Some((start, _)) => Box::new(MultilineReader::new(
                input, start, skip_blank, max_size, lines,
            )),
            None => Box::new(LineReader::new(input, skip_blank, max_size).after(lines)),
        }
    }

    pub fn open_csv(self, bytes: Box<dyn ByteSource>) -> Result<Option<CsvReader>, String> {
        CsvReader::open(Input::new(bytes, self.charset), self.options)
    }
}

/// Refuses the first of `keys` that is set, since `reason`.
pub(super) fn refuse_keys(keys: &[(&str, bool)], key: &Key, reason: &str) -> Result<(), Problem> {
    match keys.iter().find(|it| it.1) {
        Some((name, _)) => Err(key.join(name).problem(reason).fix("remove this key")),
        None => Ok(()),
    }
}

fn plan_multiline(
    config: &FileSourceConfig,
    key: &Key,
) -> Result<Option<(RecordStart, Duration)>, Problem> {
    let (Some(multiline), key) = (&config.multiline, key.join("multiline")) else {
        return Ok(None);
    };
    if !matches!(config.format, Format::Lines | Format::Jsonl) {
        let problem = key.problem("only lines can be joined");
        return Err(problem.fix("set `format` to \"lines\" or \"jsonl\", or remove this"));
    }
    let start = Regex::new(&multiline.start).map_err(|error| {
        let error = error.to_string();
        let cause = error
            .lines()
            .last()
            .unwrap_or_default()
            .trim_start_matches("error: ");
        let problem = format!("this is not a regular expression: {cause}");
        (key.join("start").problem(problem)).fix("write one such as '^\\d{4}-' or '^\\S'")
    })?;
    let is_start = move |line: &[u8]| start.is_match(line);
    Ok(Some((Arc::new(is_start), multiline.timeout.0)))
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
