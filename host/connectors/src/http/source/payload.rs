//! Reads a request's body within its limits, and divides it into messages.

use std::{io::Read, ops::Range, sync::Arc, time::Duration};

use bytes::Bytes;
use flate2::read::MultiGzDecoder;
use http::{
    HeaderMap, StatusCode,
    header::{ACCEPT_ENCODING, CONTENT_ENCODING, CONTENT_TYPE},
};
use http_body_util::BodyExt;
use hyper::body::{Body, Incoming};
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore},
    time::{Instant, timeout_at},
};
use weir_manifest::{Period, Size};

use super::answer::Refusal;
use crate::http::headers::JSON_LINES;

const MAX_LINES: usize = 100_000;

/// The slowest that a body may be sent or an answer be taken, on average, in bytes a second.
const MIN_RATE: usize = 16 << 10;

/// The memory for all requests, beside that for one of the largest size before and after gzip.
const SPARE_MEMORY: Size = Size::mebibytes(48);

const LINE_TYPES: [&str; 6] = [
    JSON_LINES,
    "application/ndjson",
    "application/jsonl",
    "application/x-jsonl",
    "application/jsonlines",
    "application/x-jsonlines",
];

pub(super) fn time_to_transfer(bytes: usize) -> Duration {
    Duration::from_secs_f64(bytes as f64 / MIN_RATE as f64)
}

pub(super) fn has_lines(headers: &HeaderMap) -> bool {
    let text = headers.get(CONTENT_TYPE).and_then(|it| it.to_str().ok());
    let kind = text.and_then(|it| it.split(';').next()).unwrap_or_default();
    LINE_TYPES
        .iter()
        .any(|it| it.eq_ignore_ascii_case(kind.trim()))
}

pub(super) fn is_gzip(headers: &HeaderMap) -> Result<bool, Refusal> {
    let all = headers.get_all(CONTENT_ENCODING).iter();
    let all = Vec::from_iter(all.map(|it| it.as_bytes().to_ascii_lowercase()));
    match &all.join(&b',')[..] {
        b"" | b"identity" => Ok(false),
        b"gzip" | b"x-gzip" => Ok(true),
        _ => {
            let reason = "the only `Content-Encoding` that is understood is gzip";
            Err(Refusal::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, reason)
                .with_header(ACCEPT_ENCODING, "gzip"))
        }
    }
}

/// A permit for each byte that the requests of one listener may hold.
pub(super) fn memory(max_size: Size) -> Arc<Semaphore> {
    Arc::new(Semaphore::new(2 * max_size.0 + SPARE_MEMORY.0))
}

/// A request's part of [`memory`].
pub(super) struct Reservation(OwnedSemaphorePermit);

impl Reservation {
    pub fn new(memory: &Arc<Semaphore>) -> Result<Self, Refusal> {
        Self::acquire(memory, 0).map(Self)
    }

    /// It does not wait, or large requests could each hold a part and wait for the others'.
    pub fn grow(&mut self, bytes: usize) -> Result<(), Refusal> {
        let more = Self::acquire(self.0.semaphore(), bytes)?;
        self.0.merge(more);
        Ok(())
    }

    /// Keeps the memory until `answer` is sent, and takes as much more as that needs and is free. So
    /// answers that nobody reads keep further requests out.
    pub fn hold(mut self, answer: Bytes) -> Bytes {
        let lacking = answer.len().saturating_sub(self.0.num_permits());
        let free = self.0.semaphore().available_permits();
        self.grow(lacking.min(free)).ok();
        Bytes::from_owner(HeldAnswer {
            answer,
            _memory: self,
        })
    }

    fn acquire(memory: &Arc<Semaphore>, bytes: usize) -> Result<OwnedSemaphorePermit, Refusal> {
        (memory.clone().try_acquire_many_owned(bytes as u32)).map_err(|_| Refusal::busy())
    }
}

struct HeldAnswer {
    answer: Bytes,
    _memory: Reservation,
}

impl AsRef<[u8]> for HeldAnswer {
    fn as_ref(&self) -> &[u8] {
        &self.answer
    }
}

/// Where one message is in its body.
pub(super) struct Part {
    pub range: Range<usize>,
    /// From 1.
    pub line: u32,
}

pub(super) struct Payload {
    pub body: Bytes,
    pub parts: Vec<Part>,
    pub is_lines: bool,
    pub memory: Reservation,
}

/// A body that is not divided yet.
pub(super) struct Buffer {
    pub bytes: Vec<u8>,
    max_size: Size,
    memory: Reservation,
}

impl Buffer {
    pub async fn receive(
        mut body: Incoming,
        max_size: Size,
        read_timeout: Period,
        memory: Reservation,
    ) -> Result<Self, Refusal> {
        let mut buffer = Self {
            bytes: Vec::new(),
            max_size,
            memory,
        };
        buffer.check_size(body.size_hint().lower())?;
        let start = Instant::now();
        loop {
            let due = Instant::now().min(start + time_to_transfer(buffer.bytes.len()));
            match timeout_at(due + read_timeout.0, body.frame()).await {
                Ok(None) => return Ok(buffer),
                Ok(Some(Ok(frame))) => buffer.push(&frame.into_data().unwrap_or_default())?,
                Ok(Some(Err(_))) => {
                    let reason = "the body is cut off or wrongly chunked";
                    return Err(Refusal::new(StatusCode::BAD_REQUEST, reason));
                }
                Err(_) => {
                    let reason =
                        format!("the body came too slowly for `read_timeout` ({read_timeout})");
                    return Err(Refusal::new(StatusCode::REQUEST_TIMEOUT, reason));
                }
            }
        }
    }

    pub fn gunzip(&mut self) -> Result<(), Refusal> {
        let packed = std::mem::take(&mut self.bytes);
        let (mut decoder, mut chunk) = (MultiGzDecoder::new(&packed[..]), [0; 32 << 10]);
        loop {
            match decoder.read(&mut chunk) {
                Ok(0) => return Ok(()),
                Ok(count) => self.push(&chunk[..count])?,
                Err(error) => {
                    let reason = format!("the body is not valid gzip ({error})");
                    return Err(Refusal::new(StatusCode::BAD_REQUEST, reason));
                }
            }
        }
    }

    pub fn divide(mut self, is_lines: bool) -> Result<Payload, Refusal> {
        let parts = match is_lines {
            true => lines(&self.bytes)?,
            false => vec![Part {
                range: 0..self.bytes.len(),
                line: 1,
            }],
        };
        self.memory.grow(size_of_val(&parts[..]))?;
        self.bytes.shrink_to_fit();
        Ok(Payload {
            body: self.bytes.into(),
            parts,
            is_lines,
            memory: self.memory,
        })
    }

    fn push(&mut self, chunk: &[u8]) -> Result<(), Refusal> {
        self.check_size((self.bytes.len() + chunk.len()) as u64)?;
        self.memory.grow(chunk.len())?;
        self.bytes.extend_from_slice(chunk);
        Ok(())
    }

    fn check_size(&self, bytes: u64) -> Result<(), Refusal> {
        if bytes > self.max_size.0 as u64 {
            let reason = format!(
                "the body is larger than `max_request_size` ({})",
                self.max_size
            );
            return Err(Refusal::new(StatusCode::PAYLOAD_TOO_LARGE, reason));
        }
        Ok(())
    }
}

/// The lines that are not blank, without their LF or CRLF and without a byte order mark.
fn lines(body: &[u8]) -> Result<Vec<Part>, Refusal> {
    const BOM: &[u8] = "\u{feff}".as_bytes();
    let (mut parts, mut start) = (
        Vec::new(),
        if body.starts_with(BOM) { BOM.len() } else { 0 },
    );
    for (end, line) in memchr::memchr_iter(b'\n', body)
        .chain([body.len()])
        .zip(1..)
    {
        let text = &body[start..end];
        if !text.trim_ascii().is_empty() {
            let range = start..end - usize::from(text.ends_with(b"\r"));
            parts.push(Part { range, line });
        }
        if parts.len() > MAX_LINES {
            let reason = format!("the body has more than {MAX_LINES} messages");
            return Err(Refusal::new(StatusCode::PAYLOAD_TOO_LARGE, reason));
        }
        start = end + 1;
    }
    Ok(parts)
}
