//! Uploads records as new objects. A record is delivered once its object is stored.
//!
//! Without `roll`, each write is uploaded at once. With it, writes gather in memory, and the pipeline
//! holds back their acknowledgements.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use async_trait::async_trait;
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use jiff::{SignedDuration, Timestamp};
use tokio::{sync::OwnedMutexGuard, time::Instant};
use weir_core::{ConnectorError, Sink, SinkWriter, WriteOutcome, blocking, lock, records::Records};

use super::{
    bucket::Bucket,
    encode::{ObjectEncoder, object_key},
};
use crate::common::rolling::{Chunk, Partitions};

/// Each is of another partition. One partition's objects appear in order.
const CONCURRENT_UPLOADS: usize = 8;

/// How many times `roll.size` may gather in all partitions together, and the least that may.
const BUFFERED_OBJECTS: usize = 4;
const MIN_BUFFER_BYTES: usize = 32 << 20;

pub(super) struct S3Sink {
    uploader: Arc<Uploader>,
    /// It outlasts a connection. The current one holds the lock.
    buffer: Arc<tokio::sync::Mutex<Option<Buffer>>>,
}

struct Uploader {
    bucket: Bucket,
    encoder: Arc<ObjectEncoder>,
    /// The time in the previous key, so that keys stay in order if the clock is set back.
    last_time: Mutex<Timestamp>,
}

struct Buffer {
    objects: Partitions<Bytes>,
    writes: usize,
    due: Instant,
}

impl S3Sink {
    pub fn new(bucket: Bucket, encoder: ObjectEncoder) -> Self {
        let uploader = Uploader {
            bucket,
            encoder: Arc::new(encoder),
            last_time: Timestamp::UNIX_EPOCH.into(),
        };
        Self {
            uploader: Arc::new(uploader),
            buffer: Arc::default(),
        }
    }
}

#[async_trait]
impl Sink for S3Sink {
    fn description(&self) -> String {
        self.uploader.bucket.description()
    }

    fn buffer_size(&self) -> Option<usize> {
        self.uploader
            .encoder
            .age
            .map(|_| self.uploader.buffer_size())
    }

    async fn connect(&mut self) -> Result<Box<dyn SinkWriter>, ConnectorError> {
        let (bucket, template) = (
            &self.uploader.bucket,
            &self.uploader.encoder.chunks.template,
        );
        let request = bucket.query_request(&[
            ("list-type", "2"),
            ("max-keys", "1"),
            ("prefix", template.constant().unwrap_or(template.root())),
        ]);
        match bucket.send(request, Bytes::new()).await? {
            // A denied listing is no error, because credentials that can only write are enough.
            Err(error) if error.code != "AccessDenied" => {
                Err(bucket.classify(&error, "s3:PutObject"))
            }
            _ => Ok(Box::new(S3Writer {
                uploader: self.uploader.clone(),
                buffer: self.buffer.clone().lock_owned().await,
            })),
        }
    }
}

struct S3Writer {
    uploader: Arc<Uploader>,
    buffer: OwnedMutexGuard<Option<Buffer>>,
}

#[async_trait]
impl SinkWriter for S3Writer {
    async fn write(&mut self, records: &Records) -> Result<WriteOutcome, ConnectorError> {
        let (encoder, records) = (self.uploader.encoder.clone(), records.clone());
        let encode = move || {
            encoder
                .chunks
                .encode(&records, |_| None)
                .map_err(cannot_make)
        };
        let encoded = blocking(encode).await?;
        if (self.buffer.as_ref()).is_some_and(|it| !it.objects.has_room_for(&encoded.chunks)) {
            self.roll().await?;
        }
        let uploader = &self.uploader;
        match uploader.encoder.age {
            Some(age) => {
                (self.buffer.get_or_insert_with(|| uploader.new_buffer(age))).add(encoded.chunks)
            }
            None => {
                let mut buffer = uploader.new_buffer(Duration::ZERO);
                buffer.add(encoded.chunks);
                uploader.upload_all(&mut buffer.objects).await?;
            }
        }
        Ok(encoded.refused.into())
    }

    fn buffered_writes(&self) -> usize {
        self.buffer.as_ref().map_or(0, |it| it.writes)
    }

    fn roll_at(&self) -> Option<Instant> {
        self.buffer.as_ref().map(|it| it.due)
    }

    async fn roll(&mut self) -> Result<(), ConnectorError> {
        if let Some(buffer) = &mut *self.buffer {
            self.uploader.upload_all(&mut buffer.objects).await?;
        }
        *self.buffer = None;
        Ok(())
    }
}

impl Buffer {
    fn add(&mut self, chunks: Vec<Chunk>) {
        for Chunk { partition, bytes } in chunks {
            self.objects.push(partition, bytes.len(), bytes.into());
        }
        self.writes += 1;
        if self.objects.is_full() {
            self.due = Instant::now();
        }
    }
}

impl Uploader {
    fn buffer_size(&self) -> usize {
        (BUFFERED_OBJECTS * self.encoder.chunks.file_size).max(MIN_BUFFER_BYTES)
    }

    fn new_buffer(&self, age: Duration) -> Buffer {
        Buffer {
            objects: Partitions::new(self.encoder.chunks.file_size, self.buffer_size()),
            writes: 0,
            due: Instant::now() + age,
        }
    }

    /// Removes each object once it is stored, so that another attempt repeats none of those.
    async fn upload_all(&self, objects: &mut Partitions<Bytes>) -> Result<(), ConnectorError> {
        let uploads = Vec::from_iter(
            objects
                .files_mut()
                .map(|(prefix, objects)| self.upload(prefix, objects)),
        );
        stream::iter(uploads)
            .buffer_unordered(CONCURRENT_UPLOADS)
            .try_collect()
            .await
    }

    async fn upload(
        &self,
        prefix: &str,
        objects: &mut Vec<Vec<Bytes>>,
    ) -> Result<(), ConnectorError> {
        while let Some(chunks) = objects.first().cloned() {
            let encoder = self.encoder.clone();
            let bytes = blocking(move || encoder.join(&chunks).map_err(cannot_make)).await?;
            let key = object_key(prefix, self.next_time(), &self.encoder.extension);
            (self
                .bucket
                .put(&key, self.encoder.content_type, bytes.into()))
            .await?;
            objects.remove(0);
        }
        Ok(())
    }

    fn next_time(&self) -> Timestamp {
        let mut last = lock(&self.last_time);
        *last = Timestamp::now().max(*last + SignedDuration::from_micros(1));
        *last
    }
}

fn cannot_make(error: std::io::Error) -> String {
    format!("cannot make an object: {error}")
}
