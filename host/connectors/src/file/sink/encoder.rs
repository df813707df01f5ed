//! Chooses how the file sink writes its records.

use std::{io, sync::Arc};

use weir_core::{Layout, RowFailure, records::Records};
use weir_formats::{
    Encoder, TextEncoder, TextFormat, TextOptions,
    encoding::{Codec, StreamEncoder},
};
use weir_manifest::{BodyFormat, Key, Problem};

use super::config::{FileFormat, FileSinkConfig};
use crate::common::rolling::refuse_scale;

pub(in crate::file) enum FileEncoder {
    Text(TextEncoder),
    Binary(Arc<StreamEncoder>),
}

impl FileEncoder {
    pub fn plan(config: &FileSinkConfig, layout: &Layout, key: &Key) -> Result<Self, Problem> {
        refuse_scale(config.scale.as_ref(), key)?;
        let format = match format(config) {
            FileFormat::Avro => BodyFormat::Avro,
            FileFormat::Protobuf => BodyFormat::Protobuf,
            FileFormat::Msgpack => BodyFormat::Msgpack,
            _ => return TextEncoder::plan(text_options(config, key)?, layout, key).map(Self::Text),
        };
        weir_formats::csv::check_key_applies("delimiter", config.delimiter.is_some(), false, key)?;
        let (body, schema) = (config.body.as_deref(), config.schema.as_deref());
        let stream = StreamEncoder::plan(format, body, schema, Codec::Null, layout, key)?;
        Ok(Self::Binary(Arc::new(stream)))
    }

    pub fn for_dead_letters(config: &FileSinkConfig, key: &Key) -> Result<Self, Problem> {
        refuse_scale(config.scale.as_ref(), key)?;
        TextEncoder::for_dead_letters(text_options(config, key)?, key).map(Self::Text)
    }

    fn inner(&self) -> &dyn Encoder {
        match self {
            Self::Text(text) => text,
            Self::Binary(stream) => &**stream,
        }
    }
}

impl Encoder for FileEncoder {
    fn header(&self) -> io::Result<Vec<u8>> {
        self.inner().header()
    }

    fn encode(&self, records: &Records, out: &mut Vec<u8>) -> io::Result<Vec<RowFailure>> {
        self.inner().encode(records, out)
    }
}

pub(super) fn format(config: &FileSinkConfig) -> FileFormat {
    let extension = config.path.extension().unwrap_or_default();
    match config.format {
        Some(format) => format,
        None if extension.eq_ignore_ascii_case("csv") => FileFormat::Csv,
        None if extension.eq_ignore_ascii_case("avro") => FileFormat::Avro,
        None if extension.eq_ignore_ascii_case("parquet") => FileFormat::Parquet,
        None => FileFormat::Lines,
    }
}

fn text_options<'a>(config: &'a FileSinkConfig, key: &Key) -> Result<TextOptions<'a>, Problem> {
    let format = match format(config) {
        FileFormat::Lines => TextFormat::Lines,
        FileFormat::Jsonl => TextFormat::Jsonl,
        FileFormat::Csv => TextFormat::Csv,
        _ => {
            let problem = key.join("path").problem("dead letters are JSON Lines");
            return Err(problem.fix("name a file such as `dead.jsonl`, and remove `format`"));
        }
    };
    if config.schema.is_some() {
        let problem = key.join("schema").problem("a text file has no schema");
        return Err(problem.fix("remove it, or set `format` to `avro` or `protobuf`"));
    }
    Ok(TextOptions {
        format,
        body: config.body.as_deref(),
        delimiter: config.delimiter,
        escape_formulas: config.escape_formulas,
    })
}
