//! Turns records into an object: its key, its content type and its bytes.

use std::{io, time::Duration};

use bytes::Bytes;
use jiff::Timestamp;
use weir_core::{Layout, records::FieldType};
use weir_formats::{
    LineEncoder, TextEncoder, TextFormat, TextOptions,
    body::Body,
    encoding::{Codec, StreamEncoder},
};
use weir_manifest::{BodyFormat, Key, Period, Problem, Size};

use super::config::{S3SinkConfig, SinkFormat};
use crate::common::{
    compression::{Compression, compress},
    rolling::{
        ChunkEncoder, Format, PathTemplate, RollLimits, RollRange, has_placeholder,
        refuse_for_dead_letters, refuse_scale, unique_name,
    },
};

const ROLL: RollRange = RollRange {
    default_size: Size::mebibytes(32),
    // An object must be uploaded before its request times out.
    max_size: Size::mebibytes(256),
    default_age: Period::seconds(60),
    // RabbitMQ takes back a message that is not acknowledged within 30 minutes.
    max_age: Period::seconds(15 * 60),
};

/// A redrive rewrites an object of dead letters for each batch that it takes from it.
const MAX_DEAD_LETTER_BYTES: usize = 1 << 20;

/// A redrive deletes what it has read, so it reads only keys with this extension.
pub(super) const DEAD_LETTER_EXTENSION: &str = ".dead.jsonl";
pub(super) const JSON_LINES: &str = "application/x-ndjson";

pub(super) fn object_key(prefix: &str, time: Timestamp, extension: &str) -> String {
    format!("{prefix}{}{extension}", unique_name(time))
}

/// The extension and the content type. `is_plain_text` says that the lines are not JSON.
fn file_type(config: &S3SinkConfig, is_plain_text: bool) -> (String, &'static str) {
    let (extension, content_type) = match config.format {
        SinkFormat::Parquet => (".parquet", "application/vnd.apache.parquet"),
        SinkFormat::Avro => return (".avro".to_owned(), "application/avro"),
        SinkFormat::Protobuf => (".binpb", "application/x-protobuf"),
        SinkFormat::Msgpack => (".msgpack", "application/vnd.msgpack"),
        SinkFormat::Csv => (".csv", "text/csv"),
        _ if is_plain_text => (".txt", "text/plain"),
        _ => (".jsonl", JSON_LINES),
    };
    match config.compression {
        Some(Compression::Gzip) => (format!("{extension}.gz"), "application/gzip"),
        Some(Compression::Zstd) => (format!("{extension}.zst"), "application/zstd"),
        _ => (extension.to_owned(), content_type),
    }
}

pub(super) struct ObjectEncoder {
    pub chunks: ChunkEncoder,
    compression: Compression,
    pub extension: String,
    pub content_type: &'static str,
    /// How long an object gathers records. `None` if each write is uploaded at once.
    pub age: Option<Duration>,
}

impl ObjectEncoder {
    pub fn plan(config: &S3SinkConfig, key: &Key, layout: &Layout) -> Result<Self, Problem> {
        let has_roll = config.roll.is_some() || has_placeholder(&config.prefix, layout);
        let RollLimits { size, age } = ROLL.limits(config.roll, key)?;
        let (prefix, zone) = (&config.prefix, config.timezone.as_deref());
        let template = match has_roll || zone.is_some() {
            true => PathTemplate::plan(prefix, zone, layout, key, "prefix")?,
            false => PathTemplate::literal(prefix),
        };
        let (format, is_plain_text) = match text_options(config, key)? {
            Some(options) => {
                let text = TextEncoder::plan(options, layout, key)?;
                let is_plain_text = matches!(
                    text,
                    TextEncoder::Lines(LineEncoder { body: Body::Raw(at) })
                        if layout.fields[at].kind != FieldType::Json
                );
                (Format::concatenated(text, key)?, is_plain_text)
            }
            None => match binary_format(config) {
                Some(format) => (
                    Format::concatenated(plan_stream(format, config, key, layout)?, key)?,
                    false,
                ),
                None => (plan_parquet(config, &template, key, layout)?, false),
            },
        };
        let (extension, content_type) = file_type(config, is_plain_text);
        let compression = config
            .compression
            .filter(|_| config.format != SinkFormat::Avro);
        Ok(Self {
            chunks: ChunkEncoder::new(template, format, size),
            compression: compression.unwrap_or(Compression::None),
            extension,
            content_type,
            age: has_roll.then_some(age),
        })
    }

    pub fn for_dead_letters(config: &S3SinkConfig, key: &Key) -> Result<Self, Problem> {
        refuse_for_dead_letters(&config.prefix, config.roll, config.timezone.as_deref(), key)?;
        let options = match config.format {
            SinkFormat::Lines | SinkFormat::Jsonl if !is_compressed(config) => {
                text_options(config, key)?
            }
            _ => None,
        };
        let options = options.ok_or_else(|| {
            key.problem("dead letters are plain JSON Lines")
                .fix("remove `format` and `compression`")
        })?;
        let format = Format::concatenated(TextEncoder::for_dead_letters(options, key)?, key)?;
        let template = PathTemplate::literal(&config.prefix);
        Ok(Self {
            chunks: ChunkEncoder::new(template, format, MAX_DEAD_LETTER_BYTES),
            compression: Compression::None,
            extension: DEAD_LETTER_EXTENSION.to_owned(),
            content_type: JSON_LINES,
            age: None,
        })
    }

    /// Returns a whole object.
    pub fn join(&self, chunks: &[Bytes]) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.chunks
            .container()
            .write(chunks.iter().map(Ok), &mut bytes)?;
        compress(bytes, self.compression)
    }
}

fn is_compressed(config: &S3SinkConfig) -> bool {
    config.compression.is_some_and(|it| it != Compression::None)
}

fn binary_format(config: &S3SinkConfig) -> Option<BodyFormat> {
    match config.format {
        SinkFormat::Avro => Some(BodyFormat::Avro),
        SinkFormat::Protobuf => Some(BodyFormat::Protobuf),
        SinkFormat::Msgpack => Some(BodyFormat::Msgpack),
        _ => None,
    }
}

/// `None` for a format that is not text.
fn text_options<'a>(
    config: &'a S3SinkConfig,
    key: &Key,
) -> Result<Option<TextOptions<'a>>, Problem> {
    if config.format != SinkFormat::Parquet {
        refuse_scale(config.scale.as_ref(), key)?;
    }
    if config.schema.is_some() && binary_format(config).is_none() {
        let problem = key.join("schema").problem("this format takes no schema");
        return Err(problem.fix("remove it, or set `format` to `avro` or `protobuf`"));
    }
    let format = match config.format {
        SinkFormat::Lines => TextFormat::Lines,
        SinkFormat::Jsonl => TextFormat::Jsonl,
        SinkFormat::Csv => TextFormat::Csv,
        _ => return Ok(None),
    };
    Ok(Some(TextOptions {
        format,
        body: config.body.as_deref(),
        delimiter: config.delimiter,
        escape_formulas: config.escape_formulas,
    }))
}

fn plan_stream(
    format: BodyFormat,
    config: &S3SinkConfig,
    key: &Key,
    layout: &Layout,
) -> Result<StreamEncoder, Problem> {
    weir_formats::csv::check_key_applies("delimiter", config.delimiter.is_some(), false, key)?;
    let codec = match config.compression {
        None | Some(Compression::None) => Codec::Null,
        Some(Compression::Gzip) => Codec::Deflate,
        Some(Compression::Zstd) => Codec::Zstandard,
    };
    let (body, schema) = (config.body.as_deref(), config.schema.as_deref());
    StreamEncoder::plan(format, body, schema, codec, layout, key)
}

fn plan_parquet(
    config: &S3SinkConfig,
    template: &PathTemplate,
    key: &Key,
    layout: &Layout,
) -> Result<Format, Problem> {
    if is_compressed(config) || config.body.is_some() || config.delimiter.is_some() {
        return Err(key
            .join("format")
            .problem("Parquet gets every field, and packs them with Snappy")
            .fix("remove `body`, `delimiter` and `compression`"));
    }
    let is_compressed = config.compression.is_none();
    Format::parquet(config.scale.as_ref(), is_compressed, template, layout, key)
}
