//! Turns records into an object: its key, its content type and its bytes.

use std::io;

use jiff::Timestamp;
use weir_core::{
    Layout, RowFailure,
    records::{FieldType, Records},
};
use weir_formats::{
    Encoder, LineEncoder, ParquetEncoder, ParquetOptions, TextEncoder, TextFormat, TextOptions,
    body::Body,
    encoding::{Codec, StreamEncoder},
};
use weir_manifest::{BodyFormat, Key, Problem};

use super::config::{S3SinkConfig, Scale, SinkFormat};
use crate::common::compression::{Compression, compress};

/// The bytes of records in one object, which must be uploaded before a request times out.
const MAX_OBJECT_BYTES: usize = 32 << 20;

/// The same for dead letters. A redrive rewrites an object for each batch that it takes from it.
const MAX_DEAD_LETTER_BYTES: usize = 1 << 20;

/// A redrive deletes what it has read, so it reads only keys with this extension.
pub(super) const DEAD_LETTER_EXTENSION: &str = ".dead.jsonl";
pub(super) const JSON_LINES: &str = "application/x-ndjson";

/// Starts an object's name, so that names sort by time.
pub(super) fn sortable_time(time: Timestamp) -> String {
    time.strftime("%Y%m%dT%H%M%S%.6fZ").to_string()
}

/// The random part prevents collisions between hosts and sinks that share a prefix.
pub(super) fn object_key(prefix: &str, time: Timestamp, extension: &str) -> String {
    let (time, random) = (sortable_time(time), fastrand::u64(..));
    format!("{prefix}{time}-{random:016x}{extension}")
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
    encoder: Box<dyn Encoder>,
    compression: Compression,
    pub extension: String,
    pub content_type: &'static str,
    /// The most bytes of records to put in one object.
    pub max_bytes: usize,
}

impl ObjectEncoder {
    pub fn plan(config: &S3SinkConfig, key: &Key, layout: &Layout) -> Result<Self, Problem> {
        let (encoder, is_plain_text): (Box<dyn Encoder>, _) = match text_options(config, key)? {
            Some(options) => {
                let text = TextEncoder::plan(options, layout, key)?;
                let is_plain_text = matches!(
                    text,
                    TextEncoder::Lines(LineEncoder { body: Body::Raw(at) })
                        if layout.fields[at].kind != FieldType::Json
                );
                (Box::new(text), is_plain_text)
            }
            None => match binary_format(config) {
                Some(format) => (Box::new(plan_stream(format, config, key, layout)?), false),
                None => (Box::new(plan_parquet(config, key, layout)?), false),
            },
        };
        let (extension, content_type) = file_type(config, is_plain_text);
        let compression = config
            .compression
            .filter(|_| config.format != SinkFormat::Avro);
        Ok(Self {
            encoder,
            compression: compression.unwrap_or(Compression::None),
            extension,
            content_type,
            max_bytes: MAX_OBJECT_BYTES,
        })
    }

    pub fn for_dead_letters(config: &S3SinkConfig, key: &Key) -> Result<Self, Problem> {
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
        Ok(Self {
            encoder: Box::new(TextEncoder::for_dead_letters(options, key)?),
            compression: Compression::None,
            extension: DEAD_LETTER_EXTENSION.to_owned(),
            content_type: JSON_LINES,
            max_bytes: MAX_DEAD_LETTER_BYTES,
        })
    }

    /// Returns a whole object, and the rows that its format cannot hold.
    pub fn encode(&self, records: &Records) -> io::Result<(Vec<u8>, Vec<RowFailure>)> {
        let mut bytes = self.encoder.header()?;
        let refused = self.encoder.encode(records, &mut bytes)?;
        Ok((compress(bytes, self.compression)?, refused))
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
    if config.scale.is_some() && config.format != SinkFormat::Parquet {
        return Err(key
            .join("scale")
            .problem("only Parquet's decimals have a scale")
            .fix("remove it, or set `format = \"parquet\"`"));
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
    key: &Key,
    layout: &Layout,
) -> Result<ParquetEncoder, Problem> {
    if is_compressed(config) || config.body.is_some() || config.delimiter.is_some() {
        return Err(key
            .join("format")
            .problem("Parquet gets every field, and packs them with Snappy")
            .fix("remove `body`, `delimiter` and `compression`"));
    }
    let (scale, field_scales) = match &config.scale {
        Some(Scale::All(scale)) => (Some(*scale), None),
        Some(Scale::ByField(scales)) => (None, Some(scales)),
        None => (None, None),
    };
    let options = ParquetOptions {
        scale,
        field_scales,
        is_compressed: config.compression.is_none(),
    };
    ParquetEncoder::plan(options, layout, key)
}
