//! What a sender is told.

use std::collections::BTreeMap;

use bytes::Bytes;
use http::{
    HeaderName, HeaderValue, Response, StatusCode,
    header::{CONTENT_TYPE, RETRY_AFTER, X_CONTENT_TYPE_OPTIONS},
};
use serde_json::{Value, json};
use weir_core::Fate;

use crate::http::{
    headers::{JSON, JSON_LINES},
    replies::Reply,
};

const RETRY_SECONDS: &str = "1";

const MAX_LISTED_FAILURES: usize = 1000;
const MAX_REASON_BYTES: usize = 1000;

pub(super) type Answer = Response<Bytes>;

/// Why a request is turned away as a whole.
pub(super) struct Refusal {
    pub status: StatusCode,
    pub reason: String,
    header: Option<(HeaderName, String)>,
}

impl Refusal {
    pub fn new(status: StatusCode, reason: impl Into<String>) -> Self {
        Self {
            status,
            reason: reason.into(),
            header: None,
        }
    }

    pub fn with_header(self, name: HeaderName, value: impl Into<String>) -> Self {
        let header = Some((name, value.into()));
        Self { header, ..self }
    }

    pub fn busy() -> Self {
        let reason = "the step has no room for it; send it again";
        Self::new(StatusCode::TOO_MANY_REQUESTS, reason)
    }

    pub fn stopping() -> Self {
        let reason = "the step is stopping or reconnecting; send it again";
        Self::new(StatusCode::SERVICE_UNAVAILABLE, reason)
    }

    pub fn into_answer(self) -> Answer {
        let mut answer = with_json(self.status, &json!({ "error": self.reason }));
        if let Some((name, value)) = self.header
            && let Ok(value) = value.try_into()
        {
            answer.headers_mut().insert(name, value);
        }
        answer
    }
}

/// The failed messages of one request, by line.
#[derive(Default)]
pub(super) struct Failures(BTreeMap<u32, (Fate, String)>);

impl Failures {
    /// A message that fails twice has the worse of its fates.
    pub fn add(&mut self, line: u32, fate: Fate, reason: &str) {
        let reason = &reason[..reason.floor_char_boundary(MAX_REASON_BYTES)];
        let entry = self
            .0
            .entry(line)
            .or_insert_with(|| (fate, reason.to_owned()));
        entry.0 = entry.0.max(fate);
    }

    /// `None` if none of the request's `count` messages has failed.
    pub fn answer(&self, count: usize, is_lines: bool) -> Option<Answer> {
        // Of equals, this finds the first line.
        let (line, (fate, reason)) = self.0.iter().rev().max_by_key(|(_, (fate, _))| fate)?;
        let status = match fate {
            Fate::DeadLettered => StatusCode::ACCEPTED,
            Fate::Dropped => StatusCode::UNPROCESSABLE_ENTITY,
            Fate::Retryable => StatusCode::SERVICE_UNAVAILABLE,
        };
        if !is_lines {
            return Some(with_json(status, &json!({ "error": reason })));
        }
        let listed = self.0.iter().take(MAX_LISTED_FAILURES);
        let listed = listed.map(|(line, (_, reason))| json!({ "line": line, "error": reason }));
        let body = json!({
            "error": format!("line {line}: {reason}"),
            "delivered": count - self.0.len(),
            "failed": self.0.len(),
            "failures": Vec::from_iter(listed),
        });
        Some(with_json(status, &body))
    }
}

pub(super) fn delivered(reply: Option<Reply>) -> Answer {
    let Some(reply) = reply else {
        return Answer::default();
    };
    let content_type = match reply.content_type {
        JSON if reply.is_lines => JSON_LINES,
        other => other,
    };
    let mut answer = Answer::new(reply.body.into());
    (*answer.status_mut(), *answer.headers_mut()) = (reply.status, reply.headers);
    with_type(answer, content_type)
}

fn with_json(status: StatusCode, body: &Value) -> Answer {
    let mut answer = Answer::new(format!("{body}\n").into());
    *answer.status_mut() = status;
    if [
        StatusCode::TOO_MANY_REQUESTS,
        StatusCode::SERVICE_UNAVAILABLE,
    ]
    .contains(&status)
    {
        (answer.headers_mut()).insert(RETRY_AFTER, HeaderValue::from_static(RETRY_SECONDS));
    }
    with_type(answer, JSON)
}

/// A browser must not take a sender's text for a page.
fn with_type(mut answer: Answer, content_type: &'static str) -> Answer {
    for (name, value) in [
        (CONTENT_TYPE, content_type),
        (X_CONTENT_TYPE_OPTIONS, "nosniff"),
    ] {
        (answer.headers_mut().entry(name)).or_insert(HeaderValue::from_static(value));
    }
    answer
}
