//! Turns a downloaded object into messages: one for the whole object, or one for each line or row.

use std::{io::Read, sync::Arc};

use http::{HeaderMap, Method};
use weir_core::{
    ConnectorError, Messages, Position, RowFailure, blocking,
    records::{Column, ColumnBuilder, Field, FieldType, Value},
};
use weir_formats::{
    framing::{Input, LineReader, MESSAGE, MessageReader},
    parquet::{ParquetFields, ParquetFile, ParquetReader, ReadAt},
};

use super::{
    config::SourceFormat,
    download::{BodyReader, Download, ReadError},
    fields::{self, FROM_HEADERS, object_column},
    listing::{Object, ObjectVersion},
    parquet::{self, Ranges},
    position::BucketPosition,
    selection::Selection,
};
use crate::common::{compression::decompress, poll::PageSender, rolling::partition_values};

/// The object that is being read.
pub(super) struct OpenObject {
    pub object: Arc<Object>,
    pub version: ObjectVersion,
    /// The last line that was sent, by this run or an earlier one.
    pub line: u64,
    headers: HeaderMap,
}

impl OpenObject {
    pub fn new(object: Arc<Object>, sent: &BucketPosition) -> Self {
        let version = object.version();
        Self {
            object,
            version,
            line: sent.lines.get(&version.fingerprint).copied().unwrap_or(0),
            headers: HeaderMap::new(),
        }
    }

    /// Sends its next lines or rows.
    async fn send(
        &mut self,
        messages: Messages,
        sent: &mut BucketPosition,
        pages: &PageSender<BucketPosition>,
    ) {
        let (version, numbers) = (
            self.version,
            Vec::from_iter(messages.positions.iter().map(|it| it.offset)),
        );
        self.line = numbers.last().copied().unwrap_or(self.line);
        sent.advance_to_line(version, self.line);
        let advance = move |count: usize, position: &mut BucketPosition| {
            if let Some(line) = numbers[..count].last() {
                position.advance_to_line(version, *line);
            }
        };
        pages.send(messages, advance).await;
    }
}

pub(super) struct ObjectReader {
    /// The request that each object needs. `None` if the listing has every field.
    pub method: Option<Method>,
    selection: Selection,
    fields: Vec<Field>,
    /// How many messages have stood for a whole object.
    count: u64,
}

impl ObjectReader {
    pub fn new(selection: Selection, fields: Vec<Field>) -> Self {
        let needs = |name: &str| fields.iter().any(|it| it.name == name);
        let method = match needs(MESSAGE) || selection.config.format != SourceFormat::Whole {
            true => Some(Method::GET),
            false => FROM_HEADERS.into_iter().any(needs).then_some(Method::HEAD),
        };
        Self {
            method,
            selection,
            fields,
            count: 0,
        }
    }

    /// Returns the object's last page, for the caller to send. That is its only message, or an empty
    /// page after this has sent its lines.
    pub async fn read(
        &mut self,
        open: &mut OpenObject,
        download: Result<Option<Download>, ReadError>,
        sent: &mut BucketPosition,
        pages: &PageSender<BucketPosition>,
    ) -> Result<Messages, ReadError> {
        let mut download = download?;
        if let Some(download) = &mut download {
            open.headers = std::mem::take(&mut download.headers);
        }
        let Some(download) = download.filter(|_| self.method == Some(Method::GET)) else {
            return Ok(self.one_message(open, Value::Null));
        };
        let (read, task) = match (&self.selection.parquet, self.selection.config.format) {
            (Some(columns), _) if parquet::is_small(&open.object) => {
                let bytes = download.into_bytes().await?;
                return self.send_rows(open, bytes, columns, sent, pages).await;
            }
            (Some(columns), _) => {
                let (ranges, task) = Ranges::start(&self.selection.bucket, &open.object);
                (
                    self.send_rows(open, ranges, columns, sent, pages).await,
                    task,
                )
            }
            (None, SourceFormat::Whole) => {
                let (body, task) = download.into_reader();
                (self.read_whole(open, body).await, task)
            }
            (None, _) => {
                let (body, task) = download.into_reader();
                (self.send_lines(open, body, sent, pages).await, task)
            }
        };
        if read.is_err() {
            // If the download failed, report that, and not an unreadable object.
            task.await
                .map_err(|panic| ConnectorError::Permanent(panic.to_string()))??;
        }
        read
    }

    async fn read_whole(
        &mut self,
        open: &OpenObject,
        body: BodyReader,
    ) -> Result<Messages, ReadError> {
        let config = &self.selection.config;
        let (compression, limit) = (config.compression, config.max_message_size);
        let bytes = decode_blocking(move || {
            let mut bytes = Vec::new();
            let read = decompress(body, compression)
                .and_then(|it| it.take(limit.0 as u64 + 1).read_to_end(&mut bytes));
            match read.map_err(|error| format!("it cannot be unpacked: {error}"))? <= limit.0 {
                true => Ok(bytes),
                false => Err(format!(
                    "it is larger than `max_message_size` ({limit}); raise that, or use \
                     `format = \"lines\"`"
                )),
            }
        });
        Ok(self.one_message(open, Value::Binary(&bytes.await?)))
    }

    /// Sends the lines after `open.line`.
    async fn send_lines(
        &self,
        open: &mut OpenObject,
        body: BodyReader,
        sent: &mut BucketPosition,
        pages: &PageSender<BucketPosition>,
    ) -> Result<Messages, ReadError> {
        let config = self.selection.config.clone();
        let mut lines = decode_blocking(move || {
            let input = Input::open(decompress(body, config.compression), None)?;
            let max_size = config.max_message_size;
            Ok(LineReader::new(input, config.skip_blank, max_size))
        })
        .await?;
        let partition = Arc::from(open.object.name());
        loop {
            let next = decode_blocking(move || {
                let chunk = lines.next(&[Field::new(MESSAGE, FieldType::Binary)])?;
                Ok((chunk, lines))
            });
            let (Some(chunk), rest) = next.await? else {
                return Ok(Messages::default());
            };
            lines = rest;
            let numbers = chunk.positions.iter().map(|it| it.offset);
            let numbers = Vec::from_iter(numbers.filter(|it| *it > open.line));
            if numbers.is_empty() {
                continue;
            }
            let chunk = chunk.slice(chunk.count() - numbers.len(), numbers.len());
            let bodies = &chunk.records.columns()[0];
            let mut messages = self.messages(open, bodies, &numbers, &partition);
            if messages.defects.is_empty() {
                messages.defects = chunk.defects;
            }
            open.send(messages, sent, pages).await;
        }
    }

    /// Sends the Parquet rows after `open.line`.
    async fn send_rows(
        &self,
        open: &mut OpenObject,
        source: impl ReadAt,
        columns: &ParquetFields,
        sent: &mut BucketPosition,
        pages: &PageSender<BucketPosition>,
    ) -> Result<Messages, ReadError> {
        let (size, limit) = (
            open.object.size as u64,
            self.selection.config.max_message_size,
        );
        let file = decode_blocking(move || ParquetFile::open(source, size)).await?;
        let file = file.with_partitions(partition_values(&open.object.key));
        // The next start may have other fields, and so tries the object again.
        let mut rows = ParquetReader::new(file, columns, &self.fields, open.line, limit)
            .map_err(ReadError::Denied)?;
        let partition = Arc::<str>::from(open.object.name());
        loop {
            let (object, headers) = (open.object.clone(), open.headers.clone());
            let next = decode_blocking(move || {
                let chunk =
                    rows.next(|field, rows| object_column(field, &object, &headers, rows))?;
                Ok((chunk, rows))
            });
            let (Some(mut messages), rest) = next.await? else {
                return Ok(Messages::default());
            };
            rows = rest;
            for position in &mut messages.positions {
                position.partition = Some(partition.clone());
            }
            open.send(messages, sent, pages).await;
        }
    }

    /// A message that fails for `reason`. It stands for the object, or for all its unread lines.
    pub fn failed_message(&mut self, open: &OpenObject, reason: String) -> Messages {
        if let Some(columns) = &self.selection.parquet {
            let metadata =
                |field: &Field, rows| object_column(field, &open.object, &open.headers, rows);
            let mut failed = columns.unreadable(&self.fields, open.line + 1, reason, metadata);
            failed.positions[0].partition = Some(open.object.name().into());
            return failed;
        }
        Messages {
            defects: vec![RowFailure::new(0, reason)],
            ..self.one_message(open, Value::Null)
        }
    }

    fn one_message(&mut self, open: &OpenObject, body: Value<'_>) -> Messages {
        self.count += 1;
        let name = open.object.name();
        let (offset, partition) = match self.selection.config.format {
            SourceFormat::Whole => (self.count, format!("this reading ({name})")),
            _ => (open.line + 1, name),
        };
        let bodies = ColumnBuilder::collect(FieldType::Binary, [body]);
        self.messages(open, &bodies, &[offset], &partition.into())
    }

    fn messages(
        &self,
        open: &OpenObject,
        bodies: &Column,
        offsets: &[u64],
        partition: &Arc<str>,
    ) -> Messages {
        let position = |&offset| Position {
            partition: Some(partition.clone()),
            offset,
        };
        let defect = fields::defect(&self.fields, &open.headers);
        let defects = (0..offsets.len()).filter_map(|row| Some(RowFailure::new(row, defect?)));
        Messages {
            defects: defects.collect(),
            records: fields::records(&self.fields, &open.object, &open.headers, bodies, offsets),
            positions: offsets.iter().map(position).collect(),
            ..Messages::default()
        }
    }
}

/// Runs `decode` on a thread that may block. Its error means that the object is unreadable.
async fn decode_blocking<T: Send + 'static>(
    decode: impl FnOnce() -> Result<T, String> + Send + 'static,
) -> Result<T, ReadError> {
    let decoded = blocking(|| Ok(decode())).await?;
    decoded.map_err(ReadError::Unreadable)
}
