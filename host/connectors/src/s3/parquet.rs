//! Opens Parquet objects. A large one is fetched in ranges, so unused columns are not downloaded.

use std::{io, ops::Range, sync::Arc};

use bytes::Bytes;
use tokio::sync::{mpsc, oneshot};
use tokio_util::task::AbortOnDropHandle;
use weir_core::{ConnectorError, blocking};
use weir_formats::parquet::{ParquetFile, ReadAt, Samples};
use weir_manifest::Manifest;

use super::{
    bucket::Bucket,
    download::{PREFETCH_BYTES, ReadError, download_range},
    fields::object_fields,
    listing::Object,
    selection::Selection,
};
use crate::common::{rolling::partition_values, spawn};

/// Whether the object is downloaded whole, while earlier ones are being read.
pub(super) fn is_small(object: &Object) -> bool {
    object.size as u64 <= PREFETCH_BYTES
}

/// The source's columns, from the newest and the oldest readable object.
pub(super) async fn samples(
    selection: &Selection,
    manifest: &Manifest,
) -> Result<Samples, ConnectorError> {
    let selection = selection.with_since(None);
    let (mut listing, mut objects) = (selection.listing(), Vec::new());
    while let Some(page) = selection.next_page(&mut listing).await? {
        objects.extend(page.into_iter().map(Arc::new));
        objects.sort_by_key(|it| it.modified);
        if objects.len() > Samples::CANDIDATES + Samples::MAX_SEARCHED {
            objects.drain(Samples::CANDIDATES..objects.len() - Samples::MAX_SEARCHED);
        }
    }
    let newest = Vec::from_iter(objects.iter().rev().take(Samples::MAX_SEARCHED).cloned());
    objects.pop();
    let mut samples = Samples::new(&object_fields(), manifest);
    for candidates in [&newest, &objects] {
        for object in candidates.iter().take(Samples::CANDIDATES) {
            let name = format!("object `{}`", object.key.escape_debug());
            if samples.add(&name, open(&selection.bucket, object).await?) {
                break;
            }
        }
    }
    for object in &newest {
        if samples.lack_a_column() {
            samples.search(open(&selection.bucket, object).await?);
        }
    }
    Ok(samples)
}

/// The inner error says why the object is unreadable.
async fn open(
    bucket: &Arc<Bucket>,
    object: &Arc<Object>,
) -> Result<Result<ParquetFile, String>, ConnectorError> {
    let (size, (ranges, task)) = (object.size as u64, Ranges::start(bucket, object));
    match blocking(move || Ok(ParquetFile::open(ranges, size))).await? {
        Ok(file) => Ok(Ok(file.with_partitions(partition_values(&object.key)))),
        Err(cause) => match task.await {
            Ok(Err(ReadError::Connector(error))) => Err(error),
            Ok(Err(ReadError::Denied(cause) | ReadError::Unreadable(cause))) => Ok(Err(cause)),
            _ => Ok(Err(cause)),
        },
    }
}

/// An object, for a thread that may block.
pub(super) struct Ranges(mpsc::Sender<(Range<u64>, oneshot::Sender<Bytes>)>);

impl Ranges {
    /// Also returns the task that makes the requests. It ends when this is dropped, or with the cause of
    /// a failed read.
    pub fn start(
        bucket: &Arc<Bucket>,
        object: &Arc<Object>,
    ) -> (Self, AbortOnDropHandle<Result<(), ReadError>>) {
        let (bucket, object) = (bucket.clone(), object.clone());
        let (sender, mut requests) = mpsc::channel::<(_, oneshot::Sender<_>)>(1);
        let task = spawn(async move {
            while let Some((range, reply)) = requests.recv().await {
                reply
                    .send(download_range(&bucket, &object, range).await?)
                    .ok();
            }
            Ok(())
        });
        (Self(sender), task)
    }
}

impl ReadAt for Ranges {
    fn read_range(&mut self, range: Range<u64>) -> io::Result<Bytes> {
        let (reply, bytes) = oneshot::channel();
        self.0.blocking_send((range, reply)).ok();
        bytes
            .blocking_recv()
            .or(Err(io::ErrorKind::BrokenPipe.into()))
    }
}
