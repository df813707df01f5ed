//! Downloads one version of an object, and resumes if the connection breaks.

use std::{
    collections::VecDeque,
    io::{self, Read},
    ops::Range,
    sync::Arc,
};

use bytes::{Buf, Bytes};
use http::{HeaderMap, Method, StatusCode};
use reqwest::Response;
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;
use weir_core::ConnectorError;
use weir_manifest::Size;

use super::{
    bucket::{Bucket, is_addressable},
    error_response::ErrorResponse,
    listing::Object,
};
use crate::common::spawn;

/// How much of an object is fetched while earlier objects are still being read.
pub(super) const PREFETCH_BYTES: u64 = 512 << 10;

/// Why an object was not read to its end.
pub(super) enum ReadError {
    Connector(ConnectorError),
    /// It was deleted after it was listed.
    Deleted,
    /// Its content changed after it was listed.
    Replaced,
    /// It can never be read. It becomes a failed message with this reason.
    Unreadable(String),
    /// Like `Unreadable`, but a new permission or a restore from the archive may make it readable.
    Denied(String),
}

impl From<ConnectorError> for ReadError {
    fn from(error: ConnectorError) -> Self {
        Self::Connector(error)
    }
}

pub(super) struct Download {
    pub headers: HeaderMap,
    bucket: Arc<Bucket>,
    object: Arc<Object>,
    /// `None` once the body has ended.
    response: Option<Response>,
    prefetched: VecDeque<Bytes>,
    /// The offset in the object at which the current response began.
    start: u64,
    /// The offset up to which the object has been received.
    end: u64,
    /// The body ends when the connection closes, so a truncated body looks complete.
    is_unframed: bool,
}

impl Download {
    pub async fn start(
        bucket: Arc<Bucket>,
        object: Arc<Object>,
        mut method: Method,
    ) -> Result<Self, ReadError> {
        let mut response = request(&bucket, &object, method.clone(), None).await;
        // An error response to `HEAD` has no body, so only `GET` tells a denied object from a
        // refused login.
        if method == Method::HEAD && matches!(response, Err(ReadError::Denied(_))) {
            method = Method::GET;
            response = request(&bucket, &object, method.clone(), None).await;
        }
        let response = response?;
        let has = |name| response.headers().contains_key(name);
        let mut download = Self {
            is_unframed: method == Method::GET
                && !has("content-length")
                && !has("transfer-encoding"),
            headers: response.headers().clone(),
            bucket,
            object,
            response: Some(response),
            prefetched: VecDeque::new(),
            start: 0,
            end: 0,
        };
        while download.end < PREFETCH_BYTES
            && let Some(chunk) = download.fetch().await?
        {
            download.prefetched.push_back(chunk);
        }
        Ok(download)
    }

    async fn chunk(&mut self) -> Result<Option<Bytes>, ReadError> {
        match self.prefetched.pop_front() {
            Some(chunk) => Ok(Some(chunk)),
            None => self.fetch().await,
        }
    }

    /// The whole body, of an object that is known to be small.
    pub async fn into_bytes(mut self) -> Result<Bytes, ReadError> {
        let mut bytes = Vec::new();
        while let Some(chunk) = self.chunk().await? {
            bytes.extend_from_slice(&chunk);
            // Without an ETag, nothing else shows that it has changed.
            if bytes.len() as i64 > self.object.size {
                return Err(ReadError::Replaced);
            }
        }
        Ok(bytes.into())
    }

    /// A server closes the connection of a step that is under backpressure. So a broken response is
    /// resumed, provided that it made progress.
    async fn fetch(&mut self) -> Result<Option<Bytes>, ReadError> {
        while let Some(response) = &mut self.response {
            match response.chunk().await {
                Ok(Some(chunk)) => {
                    self.end += chunk.len() as u64;
                    return Ok(Some(chunk));
                }
                Ok(None) if self.is_unframed && self.end < self.object.size as u64 => {
                    let remote = &self.bucket.http.server.remote;
                    return Err(remote
                        .disconnected("a download ended short of its size")
                        .into());
                }
                Ok(None) => self.response = None,
                Err(_) if self.end > self.start && self.object.etag.is_some() => {
                    let rest = Some(format!("bytes={}-", self.end));
                    self.response =
                        Some(request(&self.bucket, &self.object, Method::GET, rest).await?);
                    self.start = self.end;
                }
                Err(error) => return Err(self.bucket.http.classify(&error).into()),
            }
        }
        Ok(None)
    }

    /// Returns a reader for a thread that may block, and the task that feeds it. If the download
    /// fails, the task's result has the cause.
    pub fn into_reader(mut self) -> (BodyReader, AbortOnDropHandle<Result<(), ReadError>>) {
        let (sender, chunks) = mpsc::channel(2);
        let task = spawn(async move {
            loop {
                let chunk = self.chunk().await?;
                let is_last = chunk.is_none();
                if sender.send(chunk).await.is_err() || is_last {
                    return Ok(());
                }
            }
        });
        let chunk = Some(Bytes::new());
        (BodyReader { chunks, chunk }, task)
    }
}

/// `range` is not empty, and lies within the object.
pub(super) async fn download_range(
    bucket: &Bucket,
    object: &Object,
    range: Range<u64>,
) -> Result<Bytes, ReadError> {
    let header = format!("bytes={}-{}", range.start, range.end - 1);
    let response = request(bucket, object, Method::GET, Some(header)).await?;
    let length = (range.end - range.start) as usize;
    let bytes = bucket.http.body_within(Size(length), response).await?;
    let remote = &bucket.http.server.remote;
    let wrong_length = || {
        remote
            .disconnected("a part of an object has the wrong length")
            .into()
    };
    bytes
        .filter(|it| it.len() == length)
        .ok_or_else(wrong_length)
}

async fn request(
    bucket: &Bucket,
    object: &Object,
    method: Method,
    range: Option<String>,
) -> Result<Response, ReadError> {
    if !is_addressable(&object.key) {
        let reason =
            "its key has `.` or `..` between slashes, which a URL cannot; copy it to another key";
        return Err(ReadError::Unreadable(reason.to_owned()));
    }
    // A response to `HEAD` has no body, and so no error code.
    let missing_code = if method == Method::HEAD {
        ""
    } else {
        "NoSuchKey"
    };
    let mut request = bucket.object_request(method, &object.key);
    if let Some(etag) = &object.etag {
        request = request.header("if-match", format!("\"{etag}\""));
    }
    if let Some(range) = &range {
        request = request.header("range", range);
    }
    let remote = &bucket.http.server.remote;
    match bucket.send(request, Bytes::new()).await? {
        Ok(response) if range.is_none() || response.status() == StatusCode::PARTIAL_CONTENT => {
            Ok(response)
        }
        Ok(_) => Err(remote
            .disconnected("it cannot send a part of an object")
            .into()),
        Err(error) => Err(match (error.status.as_u16(), error.code.as_str()) {
            (404, code) if code == missing_code => ReadError::Deleted,
            (412, _) => ReadError::Replaced,
            (416, _) => remote.disconnected("a download did not end").into(),
            _ if error.is_about_object() => ReadError::Denied(denied_reason(&error)),
            _ => bucket.classify(&error, "s3:GetObject").into(),
        }),
    }
}

fn denied_reason(ErrorResponse { status, code, .. }: &ErrorResponse) -> String {
    let advice = match code.as_str() {
        "InvalidObjectState" => "it is archived; restore it",
        "AccessDenied" => {
            "it may not be read; grant `s3:GetObject` on it and the use of its encryption key"
        }
        "" => &format!("the server refuses it ({status}); check its owner and its encryption"),
        code => &format!("the server refuses it ({code}); check its owner and its encryption"),
    };
    format!("{advice}, and start the step again")
}

/// A download's body as a blocking reader.
pub(super) struct BodyReader {
    /// `None` marks the end, so that a failed download is not mistaken for a complete one.
    chunks: mpsc::Receiver<Option<Bytes>>,
    /// The unread part of the latest chunk. `None` at the end.
    chunk: Option<Bytes>,
}

impl Read for BodyReader {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        while self.chunk.as_ref().is_some_and(Bytes::is_empty) {
            self.chunk = self
                .chunks
                .blocking_recv()
                .ok_or(io::ErrorKind::BrokenPipe)?;
        }
        self.chunk
            .as_mut()
            .map_or(Ok(0), |chunk| chunk.reader().read(into))
    }
}
