//! Writes to a sink whose writes are independent requests, several at a time.
//!
//! A request that must be repeated holds the whole sink back: no other starts until the wait is over,
//! and then one goes alone until the server has taken it.

use std::{
    collections::{HashMap, VecDeque},
    time::Duration,
};

use futures::{StreamExt, future::BoxFuture, stream::FuturesUnordered};
use tokio::time::{Instant, sleep};
use weir_core::{
    Backpressure, ConnectorError, Deferred, Requests, RowFailure, SinkWriter, WriteOutcome,
};

use super::task::{SinkTask, WriteRequest};
use crate::{
    reconnect::{Backoff, backoff},
    stats::StallDetector,
};

/// The records of one write.
struct Part {
    batch: u64,
    rows: Vec<u32>,
}

struct OpenBatch {
    request: WriteRequest,
    /// How many of its records are neither stored nor refused.
    unfinished: usize,
    refused: Vec<RowFailure>,
}

struct Written {
    writer: Box<dyn SinkWriter>,
    part: Part,
    result: Result<WriteOutcome, ConnectorError>,
}

enum Setback {
    Deferred(Backpressure),
    Failed(ConnectorError),
}

impl Setback {
    /// Of the setbacks of simultaneous requests, the one with the highest rank is obeyed.
    fn rank(&self) -> (u8, Duration) {
        match self {
            Self::Failed(ConnectorError::Transient(_)) => (0, Duration::ZERO),
            Self::Deferred(Backpressure::RetryAfter(_, wait)) => (0, *wait),
            Self::Deferred(_) => (0, Duration::ZERO),
            Self::Failed(ConnectorError::LoginRefused(_)) => (1, Duration::ZERO),
            Self::Failed(_) => (2, Duration::ZERO),
        }
    }
}

pub(super) struct RequestScheduler {
    task: SinkTask,
    limits: Requests,
    batches: HashMap<u64, OpenBatch>,
    next_batch: u64,
    waiting: VecDeque<Part>,
    running: FuturesUnordered<BoxFuture<'static, Written>>,
    idle: Vec<Box<dyn SinkWriter>>,
    setbacks: Vec<Setback>,
    waits: Backoff,
    /// No request has got through since the last setback.
    is_probing: bool,
    has_stored: bool,
}

impl RequestScheduler {
    pub fn new(task: SinkTask, limits: Requests, writer: Box<dyn SinkWriter>) -> Self {
        Self {
            task,
            limits,
            batches: HashMap::new(),
            next_batch: 0,
            waiting: VecDeque::new(),
            running: FuturesUnordered::new(),
            idle: vec![writer],
            setbacks: Vec::new(),
            waits: backoff(),
            is_probing: false,
            has_stored: false,
        }
    }

    /// Like [`SinkTask::run`].
    pub async fn run(
        mut self,
        stalls: &StallDetector,
    ) -> Result<Box<dyn SinkWriter>, ConnectorError> {
        let (mut stall, mut expects_more) = (None, true);
        loop {
            if !self.batches.is_empty() {
                stall.get_or_insert_with(|| stalls.begin(self.task.name.clone(), Instant::now()));
            }
            if self.running.is_empty() {
                self.wait_out_setbacks().await?;
            }
            self.start_requests().await?;
            tokio::select! {
                Some(written) = self.running.next() => {
                    if self.finish(written) {
                        stall = None;
                    }
                }
                request = self.task.requests.recv(), if expects_more => match request {
                    Some(request) => self.add(request),
                    None => expects_more = false,
                },
                else => return self.writer().await,
            }
        }
    }

    fn add(&mut self, request: WriteRequest) {
        let (batch, count) = (self.next_batch, request.records.rows());
        self.next_batch += 1;
        let rows = Vec::from_iter(0..count as u32);
        let size = if self.limits.is_per_record { 1 } else { count };
        let parts = rows.chunks(size).map(<[u32]>::to_vec);
        self.waiting.extend(parts.map(|rows| Part { batch, rows }));
        let open = OpenBatch {
            request,
            unfinished: count,
            refused: Vec::new(),
        };
        self.batches.insert(batch, open);
    }

    async fn start_requests(&mut self) -> Result<(), ConnectorError> {
        let limit = match (self.setbacks.is_empty(), self.is_probing) {
            (false, _) => 0,
            (true, true) => 1,
            (true, false) => self.limits.concurrency,
        };
        while self.running.len() < limit
            && let Some(part) = self.waiting.pop_front()
        {
            let mut writer = self.writer().await?;
            let records = self.batches[&part.batch].request.records.take(&part.rows);
            self.running.push(Box::pin(async move {
                let result = writer.write(&records).await;
                Written {
                    writer,
                    part,
                    result,
                }
            }));
        }
        Ok(())
    }

    async fn writer(&mut self) -> Result<Box<dyn SinkWriter>, ConnectorError> {
        match self.idle.pop() {
            Some(writer) => Ok(writer),
            None => self.task.connect().await,
        }
    }

    /// Returns whether any record was stored or refused.
    fn finish(&mut self, written: Written) -> bool {
        let Part { batch, rows } = written.part;
        let mut outcome = match written.result {
            Ok(outcome) => outcome,
            Err(error) => {
                self.repeat(Part { batch, rows }, Setback::Failed(error));
                return false;
            }
        };
        self.idle.push(written.writer);
        let mut finished = rows.len();
        if let Some(Deferred { rows: again, cause }) = outcome.deferred {
            finished -= again.len();
            let rows = again.into_iter().map(|at| rows[at]).collect();
            self.repeat(Part { batch, rows }, Setback::Deferred(cause));
        }
        if finished == 0 {
            return false;
        }
        self.has_stored |= finished > outcome.refused.len();
        (self.is_probing, self.waits) = (false, backoff());
        self.task.reconnect.reset_backoff();
        for failure in &mut outcome.refused {
            failure.row = rows[failure.row] as usize;
        }
        self.task.name_sink_in(&mut outcome.refused);
        self.count_finished(batch, finished, outcome.refused);
        true
    }

    fn repeat(&mut self, part: Part, setback: Setback) {
        self.waiting.push_front(part);
        self.setbacks.push(setback);
    }

    fn count_finished(&mut self, batch: u64, count: usize, refused: Vec<RowFailure>) {
        let open = (self.batches.get_mut(&batch)).expect("it has unfinished records");
        open.unfinished -= count;
        open.refused.extend(refused);
        if open.unfinished == 0
            && let Some(mut done) = self.batches.remove(&batch)
        {
            done.refused.sort_by_key(|failure| failure.row);
            done.request.reply.send(done.refused).ok();
        }
    }

    async fn wait_out_setbacks(&mut self) -> Result<(), ConnectorError> {
        let Some(worst) = self.setbacks.drain(..).max_by_key(Setback::rank) else {
            return Ok(());
        };
        self.is_probing = true;
        match worst {
            Setback::Deferred(cause) => {
                let wait = self.task.announce_wait(cause, &mut self.waits);
                sleep(wait).await;
                Ok(())
            }
            // Connecting does not log in, so this counts as the refusal of a first connection.
            Setback::Failed(error @ ConnectorError::LoginRefused(_)) if !self.has_stored => {
                Err(error.context(&self.task.name))
            }
            Setback::Failed(error) => self.task.reconnect.connection_lost(error).await,
        }
    }
}
