//! Takes one request from its headers to its answer.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use http::StatusCode;
use hyper::body::Incoming;
use tokio::{
    sync::{Semaphore, oneshot},
    task::spawn_blocking,
    time::{Instant, timeout_at},
};
use tokio_util::sync::CancellationToken;
use weir_core::lock;

use super::{
    answer::{Answer, Refusal},
    fields::Head,
    payload::{self, Buffer, Payload, Reservation},
    queue::{Queue, Request},
    rules::Rules,
};
use crate::http::config::RequestFormat;

/// Anyone can cause refusals, so only one is logged in this time.
const LOG_INTERVAL: Duration = Duration::from_secs(10);

pub(super) struct Handler {
    pub rules: Arc<Rules>,
    queue: Arc<Queue>,
    memory: Arc<Semaphore>,
    closed: CancellationToken,
    last_logged: Mutex<Option<Instant>>,
}

impl Handler {
    pub fn new(rules: Arc<Rules>, queue: Arc<Queue>, closed: CancellationToken) -> Self {
        Self {
            memory: payload::memory(rules.max_size),
            rules,
            queue,
            closed,
            last_logged: Mutex::default(),
        }
    }

    pub async fn answer(
        &self,
        request: http::Request<Incoming>,
        peer: Arc<str>,
    ) -> Result<Answer, Refusal> {
        let answering = async {
            let (head, payload) = self.receive(request, peer).await?;
            self.deliver(head, payload).await
        };
        tokio::select! {
            biased;
            answer = answering => answer,
            () = self.closed.cancelled() => Err(Refusal::stopping()),
        }
    }

    pub fn log_refusal(&self, peer: &str, cause: std::fmt::Arguments<'_>) {
        let mut last = lock(&self.last_logged);
        if last.is_none_or(|it| it.elapsed() >= LOG_INTERVAL) {
            *last = Some(Instant::now());
            tracing::warn!(
                "refused {peer} ({cause}); no other refusal is logged for {LOG_INTERVAL:?}"
            );
        }
    }

    async fn receive(
        &self,
        request: http::Request<Incoming>,
        peer: Arc<str>,
    ) -> Result<(Head, Payload), Refusal> {
        let (rules, (request, body)) = (&*self.rules, request.into_parts());
        rules.access.admit(&request.headers)?;
        rules.check_target(&request)?;
        let signature = rules.access.signature.as_ref();
        let claim = signature.map(|it| it.claim(&request.headers)).transpose()?;
        let is_gzip = payload::is_gzip(&request.headers)?;

        let (head, mut memory) = (rules.head(&request, peer), Reservation::new(&self.memory)?);
        memory.grow(head.size)?;
        let mut buffer = Buffer::receive(body, rules.max_size, rules.read_timeout, memory).await?;
        if let Some((signature, claim)) = signature.zip(claim) {
            signature.verify(&claim, &buffer.bytes)?;
        }
        if is_gzip {
            let unpacked = spawn_blocking(move || buffer.gunzip().map(|()| buffer)).await;
            buffer = unpacked.map_err(|_| Refusal::stopping())??;
        }
        let is_lines = match rules.format {
            Some(format) => format == RequestFormat::Jsonl,
            None => payload::has_lines(&request.headers),
        };
        Ok((head, buffer.divide(is_lines)?))
    }

    async fn deliver(&self, head: Head, payload: Payload) -> Result<Answer, Refusal> {
        if payload.parts.is_empty() {
            return Ok(Answer::default());
        }
        let (start, timeout) = (Instant::now(), self.rules.timeout);
        let (head, (answer, mut answered)) = (Arc::new(head), oneshot::channel());
        let place = self.queue.push(Request {
            head,
            payload,
            answer,
        });
        let queue_timeout = self.rules.queue_timeout.0.min(timeout.0);
        let mut outcome = timeout_at(start + queue_timeout, &mut answered).await;
        if outcome.is_err() {
            if place.withdraw() {
                return Err(Refusal::busy());
            }
            outcome = timeout_at(start + timeout.0, answered).await;
        }
        let outcome = outcome.map_err(|_| {
            let reason = format!(
                "it was not delivered within `timeout` ({timeout}), but may yet be; send it again"
            );
            Refusal::new(StatusCode::SERVICE_UNAVAILABLE, reason)
        })?;
        outcome.map_err(|_| Refusal::stopping())
    }
}
