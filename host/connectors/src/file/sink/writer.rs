//! The file sink. A record is delivered once it is synced to the file that is at the sink's path.

use std::{
    io::{self, ErrorKind},
    sync::{Arc, Mutex},
    time::Duration,
};

use async_trait::async_trait;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio_util::task::AbortOnDropHandle;
use weir_core::{ConnectorError, Sink, SinkWriter, WriteOutcome, blocking, lock, records::Records};
use weir_formats::Encoder;

use super::{appender::Appender, encoder::FileEncoder, stream::Stream};
use crate::{common::spawn, file::location::Location};

/// How often a named pipe is checked for a reader. A blocking open could not be cancelled.
const READER_POLL_INTERVAL: Duration = Duration::from_millis(50);

pub(super) struct FileSink {
    pub location: Location,
    pub encoder: Arc<FileEncoder>,
    /// It holds dead letters.
    pub is_private: bool,
    /// A stream gets its header only on the first connection.
    has_started: bool,
}

impl FileSink {
    pub fn new(location: Location, encoder: FileEncoder) -> Self {
        Self {
            location,
            encoder: Arc::new(encoder),
            is_private: false,
            has_started: false,
        }
    }

    /// Makes a file that the sink creates readable only by its owner.
    pub fn private(mut self) -> Self {
        self.is_private = true;
        self
    }
}

#[async_trait]
impl Sink for FileSink {
    fn description(&self) -> String {
        self.location.describe("output")
    }

    async fn connect(&mut self) -> Result<Box<dyn SinkWriter>, ConnectorError> {
        let destination = loop {
            let (location, encoder, is_private) =
                (self.location.clone(), self.encoder.clone(), self.is_private);
            match blocking_io(move || Destination::open(&location, &encoder, is_private)).await? {
                Some(destination) => break destination,
                None => tokio::time::sleep(READER_POLL_INTERVAL).await,
            }
        };
        let is_regular = matches!(destination, Destination::Regular(_));
        let sighups = is_regular
            .then(|| signal(SignalKind::hangup()))
            .transpose()
            .map_err(classify)?;
        let header = match is_regular || self.has_started {
            true => Vec::new(),
            false => self.encoder.header().map_err(classify)?,
        };
        let destination = Arc::new(Mutex::new(destination));
        append(destination.clone(), header).await?;
        self.has_started = true;
        Ok(Box::new(FileWriter {
            _reopen_task: sighups.map(|it| spawn(reopen(destination.clone(), it))),
            destination,
            encoder: self.encoder.clone(),
        }))
    }
}

/// Reopens the path on SIGHUP. Every write does that too, but an idle sink would otherwise keep a
/// rotated file open.
async fn reopen(destination: Arc<Mutex<Destination>>, mut sighups: Signal) {
    while sighups.recv().await.is_some() {
        if let Err(error) = append(destination.clone(), Vec::new()).await {
            tracing::warn!("the file cannot be opened again: {error}");
        }
    }
}

async fn append(
    destination: Arc<Mutex<Destination>>,
    bytes: Vec<u8>,
) -> Result<(), ConnectorError> {
    blocking_io(move || lock(&destination).append(&bytes)).await
}

struct FileWriter {
    destination: Arc<Mutex<Destination>>,
    encoder: Arc<FileEncoder>,
    _reopen_task: Option<AbortOnDropHandle<()>>,
}

#[async_trait]
impl SinkWriter for FileWriter {
    async fn write(&mut self, records: &Records) -> Result<WriteOutcome, ConnectorError> {
        let (destination, encoder) = (self.destination.clone(), self.encoder.clone());
        let records = records.clone();
        blocking_io(move || {
            // Names and punctuation take about as much room as the values.
            let mut bytes = Vec::with_capacity(2 * records.bytes());
            let refused = encoder.encode(&records, &mut bytes)?;
            lock(&destination).append(&bytes)?;
            Ok(refused.into())
        })
        .await
    }
}

enum Destination {
    Stream(Stream),
    Regular(Appender),
}

impl Destination {
    /// `None` for a named pipe that has no reader yet.
    fn open(
        location: &Location,
        encoder: &FileEncoder,
        is_private: bool,
    ) -> io::Result<Option<Self>> {
        Ok(match location {
            Location::Standard => Some(Self::Stream(Stream::standard()?)),
            Location::Path(folder, path) if folder.metadata(path).is_ok_and(|it| !it.is_file()) => {
                Stream::open(folder, path)?.map(Self::Stream)
            }
            Location::Path(folder, path) => Some(Self::Regular(Appender::of(
                folder, path, encoder, is_private,
            )?)),
        })
    }

    fn append(&mut self, bytes: &[u8]) -> io::Result<()> {
        match self {
            Self::Stream(stream) => stream.append(bytes),
            Self::Regular(appender) => appender.append(bytes),
        }
    }
}

pub(super) async fn blocking_io<T: Send + 'static>(
    work: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> Result<T, ConnectorError> {
    let span = tracing::Span::current();
    let done = blocking(move || Ok(span.in_scope(work))).await?;
    done.map_err(classify)
}

pub(super) fn classify(error: io::Error) -> ConnectorError {
    match error.kind() {
        ErrorKind::StorageFull
        | ErrorKind::QuotaExceeded
        | ErrorKind::StaleNetworkFileHandle
        | ErrorKind::ResourceBusy => ConnectorError::Transient(error.to_string()),
        ErrorKind::BrokenPipe => {
            ConnectorError::Permanent("its reader has closed the pipe".to_owned())
        }
        _ => ConnectorError::Permanent(format!("cannot write: {error}")),
    }
}
