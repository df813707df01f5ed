//! Hands the messages of requests to the pipeline, and answers a request when all of its are settled.

use std::{
    collections::VecDeque,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use async_trait::async_trait;
use tokio::task::JoinHandle;
use tokio_util::sync::DropGuard;
use weir_core::{
    Closed, ConnectorError, Disposition, FailedMessage, Fate, SourceBacklog, SourceEvent,
    SourceReader, records::Field,
};

use super::{
    answer::{self, Failures},
    fields::HttpMessage,
    queue::{Queue, Request},
};
use crate::{
    common::message::Message,
    http::replies::{Replies, ReplySlot},
};

/// A read ends once it has this many bytes. Each line of a request may get a copy of its headers.
const READ_BYTES: usize = 1 << 20;

pub(super) struct HttpReader {
    pub queue: Arc<Queue>,
    pub fields: Vec<Field>,
    pub replies: Replies,
    pub count: Arc<AtomicU64>,
    /// Oldest first. Only the last may have unread messages.
    pub open: VecDeque<OpenRequest>,
    pub listener: JoinHandle<()>,
    /// Dropping it ends the listener, which first gives every waiting sender a 503.
    pub closing: DropGuard,
}

/// A request that the step has begun to read.
pub(super) struct OpenRequest {
    request: Request,
    /// The number of its first message.
    first: u64,
    read: usize,
    settled: usize,
    failures: Failures,
    reply: ReplySlot,
}

impl OpenRequest {
    fn count(&self) -> usize {
        self.request.payload.parts.len()
    }

    fn next_message(&mut self) -> Option<HttpMessage> {
        let Request { head, payload, .. } = &self.request;
        let (part, number) = (payload.parts.get(self.read)?, self.first + self.read as u64);
        self.read += 1;
        Some(HttpMessage {
            head: head.clone(),
            body: payload.body.slice(part.range.clone()),
            id: head.id.as_ref().map(|id| match payload.is_lines {
                true => format!("{id}#{}", part.line),
                false => id.clone(),
            }),
            number,
            reply_slot: self.reply.id,
        })
    }

    fn fail(&mut self, index: usize, fate: Fate, reason: &str) {
        if let Some(part) = self.request.payload.parts.get(index) {
            self.failures.add(part.line, fate, reason);
        }
    }

    fn answer(self) {
        let failed = (self.failures).answer(self.count(), self.request.payload.is_lines);
        let answer = failed.unwrap_or_else(|| answer::delivered(self.reply.take()));
        let memory = self.request.payload.memory;
        (self
            .request
            .answer
            .send(answer.map(|body| memory.hold(body))))
        .ok();
    }
}

impl HttpReader {
    fn next_message(&mut self) -> Option<HttpMessage> {
        if let Some(message) = self.open.back_mut().and_then(OpenRequest::next_message) {
            return Some(message);
        }
        // A sender that has given up will send its request again. While the step is stuck on the first
        // copy, taking more would only add duplicates.
        if self
            .open
            .front()
            .is_some_and(|it| it.request.answer.is_closed())
        {
            return None;
        }
        let request = self.queue.pop()?;
        self.open.push_back(OpenRequest {
            first: 1 + (self.count).fetch_add(request.payload.parts.len() as u64, Relaxed),
            read: 0,
            settled: 0,
            failures: Failures::default(),
            reply: self.replies.open(request.payload.is_lines),
            request,
        });
        self.open.back_mut()?.next_message()
    }
}

#[async_trait]
impl SourceReader for HttpReader {
    async fn read(&mut self, max: usize) -> Result<SourceEvent, ConnectorError> {
        let (mut messages, mut bytes) = (Vec::new(), 0);
        while messages.len() < max && bytes < READ_BYTES {
            match self.next_message() {
                Some(message) => {
                    bytes += message.size();
                    messages.push(message);
                }
                None if !messages.is_empty() => break,
                None if self.queue.is_closed() => return Ok(SourceEvent::End),
                None => self.queue.arrived.notified().await,
            }
        }
        Ok(SourceEvent::Messages(HttpMessage::columns(
            &messages,
            &self.fields,
        )))
    }

    fn report_failures(&mut self, failures: Vec<FailedMessage>) {
        for failure in failures {
            let number = failure.position.offset;
            let after = self.open.partition_point(|it| it.first <= number);
            if let Some(open) = after.checked_sub(1).map(|at| &mut self.open[at]) {
                open.fail(
                    (number - open.first) as usize,
                    failure.fate,
                    &failure.reason,
                );
            }
        }
    }

    async fn settle(
        &mut self,
        mut count: usize,
        disposition: Disposition,
    ) -> Result<(), ConnectorError> {
        while let Some(open) = self.open.front_mut().filter(|_| count > 0) {
            let settled = open.settled..open.count().min(open.settled + count);
            (open.settled, count) = (settled.end, count - settled.len());
            if disposition == Disposition::Requeue {
                settled.for_each(|index| open.fail(index, Fate::Retryable, "it failed"));
            }
            if let Some(finished) = self.open.pop_front_if(|it| it.settled == it.count()) {
                finished.answer();
            }
        }
        Ok(())
    }

    fn stop_reading(&mut self) {
        self.queue.close();
    }

    fn backlog(&self) -> Option<Arc<dyn SourceBacklog>> {
        Some(self.queue.clone())
    }

    async fn close(self: Box<Self>) -> Result<Closed, ConnectorError> {
        drop(self.closing);
        self.listener.await.ok();
        Ok(Closed::Clean)
    }
}
