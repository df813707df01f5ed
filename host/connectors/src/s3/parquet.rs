//! Opens Parquet objects. A large one is fetched in ranges, so unused columns are not downloaded.

use std::{io, ops::Range, sync::Arc};

use bytes::Bytes;
use tokio::sync::{mpsc, oneshot};
use tokio_util::task::AbortOnDropHandle;
use weir_core::{ConnectorError, blocking};
use weir_formats::parquet::{ParquetFile, ReadAt};

use super::{
    bucket::Bucket,
    download::{PREFETCH_BYTES, ReadError, download_range},
    listing::Object,
    selection::Selection,
};
use crate::common::spawn;

/// How many of the newest objects, and of the oldest, are tried for a readable one.
const CANDIDATES: usize = 8;

/// Whether the object is downloaded whole, while earlier ones are being read.
pub(super) fn is_small(object: &Object) -> bool {
    object.size as u64 <= PREFETCH_BYTES
}

/// The newest and the oldest readable object, whose columns are the source's fields.
pub(super) async fn samples(selection: &Selection) -> Result<Vec<ParquetFile>, ConnectorError> {
    let selection = selection.with_since(None);
    let (mut listing, mut objects) = (selection.listing(), Vec::new());
    while let Some(page) = selection.next_page(&mut listing).await? {
        objects.extend(page.into_iter().map(Arc::new));
        objects.sort_by_key(|it| it.modified);
        if objects.len() > 2 * CANDIDATES {
            objects.drain(CANDIDATES..objects.len() - CANDIDATES);
        }
    }
    let newest = Vec::from_iter(objects.iter().rev().take(CANDIDATES).cloned());
    objects.truncate(CANDIDATES.min(objects.len().saturating_sub(1)));
    let mut samples = Vec::new();
    for candidates in [newest, objects] {
        for object in candidates {
            let (size, (ranges, task)) = (
                object.size as u64,
                Ranges::start(&selection.bucket, &object),
            );
            if let Ok(file) = blocking(move || Ok(ParquetFile::open(ranges, size))).await? {
                samples.push(file);
                break;
            }
            if let Ok(Err(ReadError::Connector(error))) = task.await {
                return Err(error);
            }
        }
    }
    Ok(samples)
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
