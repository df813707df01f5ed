//! Reads a pipe or dead letters on a thread, a little ahead of the pipeline, because reading a file blocks.

use std::thread;

use async_trait::async_trait;
use tokio::sync::mpsc;
use weir_core::{
    Closed, ConnectorError, Disposition, Messages, ReadOptions, SourceDescriptor, SourceEvent,
    SourceReader, records::Field,
};
use weir_formats::framing::MessageReader;

use super::pipe::MessageQuota;

const CHUNKS_AHEAD: usize = 2;

/// Opens the input, on the thread. It returns `None` if the input is empty.
pub(super) type Opener = Box<dyn FnOnce() -> Result<Option<Box<dyn MessageReader>>, String> + Send>;

/// What the thread sends. `None` is the end of the input.
type ReadResult = Result<Option<Messages>, String>;

pub(in crate::file) struct ThreadReader {
    /// The thread's work. The first `read` starts it, so that a step that fails to start takes
    /// nothing from a pipe.
    work: Option<Box<dyn FnOnce() + Send>>,
    chunks: mpsc::Receiver<ReadResult>,
    chunk: Messages,
    /// How many messages of `chunk` have been returned.
    taken: usize,
    /// Only for a pipe.
    quota: Option<MessageQuota>,
}

impl ThreadReader {
    pub fn new(
        opener: Opener,
        options: &ReadOptions,
        descriptor: &SourceDescriptor,
        quota: Option<MessageQuota>,
    ) -> Self {
        let (sender, chunks) = mpsc::channel(CHUNKS_AHEAD);
        let (fields, span) = (options.fields.clone(), tracing::Span::current());
        let (description, thread_quota) = (descriptor.description.clone(), quota.clone());
        let work = move || {
            let _step = span.enter();
            let result = read_all(opener, &fields, thread_quota, &sender);
            let result = result.map_err(|cause| format!("{description}: {cause}"));
            sender.blocking_send(result.map(|()| None)).ok();
        };
        Self {
            work: Some(Box::new(work)),
            chunks,
            chunk: Messages::default(),
            taken: 0,
            quota,
        }
    }
}

fn read_all(
    opener: Opener,
    fields: &[Field],
    quota: Option<MessageQuota>,
    sender: &mpsc::Sender<ReadResult>,
) -> Result<(), String> {
    let Some(mut reader) = opener()? else {
        return Ok(());
    };
    while let Some(messages) = reader.next(fields)? {
        if let Some(quota) = &quota {
            quota.reduce(messages.count());
        }
        if sender.blocking_send(Ok(Some(messages))).is_err() {
            break;
        }
    }
    Ok(())
}

#[async_trait]
impl SourceReader for ThreadReader {
    async fn read(&mut self, max: usize) -> Result<SourceEvent, ConnectorError> {
        if let Some(work) = self.work.take() {
            let thread = thread::Builder::new().name("weir-file".into()).spawn(work);
            thread
                .map_err(|it| ConnectorError::Permanent(format!("cannot start a thread: {it}")))?;
        }
        while self.taken == self.chunk.count() {
            let chunk = self.chunks.recv().await;
            let chunk = chunk.unwrap_or_else(|| Err("its reader has gone".to_owned()));
            let Some(chunk) = chunk.map_err(ConnectorError::Permanent)? else {
                return Ok(SourceEvent::End);
            };
            (self.chunk, self.taken) = (chunk, 0);
        }
        let count = max.min(self.chunk.count() - self.taken);
        let messages = self.chunk.slice(self.taken, count);
        self.taken += count;
        Ok(SourceEvent::Messages(messages))
    }

    async fn settle(&mut self, _: usize, _: Disposition) -> Result<(), ConnectorError> {
        Ok(())
    }

    fn stop_reading(&mut self) {
        self.quota.iter().for_each(MessageQuota::exhaust);
    }

    async fn close(mut self: Box<Self>) -> Result<Closed, ConnectorError> {
        let ahead = std::iter::from_fn(|| self.chunks.try_recv().ok()?.ok()?).take(CHUNKS_AHEAD);
        let ahead: usize = ahead.map(|it| it.count()).sum();
        let left = self.chunk.count() - self.taken + ahead;
        if self.quota.is_some() && left > 0 {
            tracing::error!("at least {left} more lines were taken from the pipe, and are lost");
        }
        Ok(Closed::Clean)
    }
}

impl Drop for ThreadReader {
    fn drop(&mut self) {
        self.stop_reading();
    }
}
