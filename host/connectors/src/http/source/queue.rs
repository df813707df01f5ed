//! The requests that have arrived whole, and that the step has not begun to read.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
};

use async_trait::async_trait;
use tokio::sync::{Notify, oneshot};
use weir_core::{SourceBacklog, lock};

use super::{answer::Answer, fields::Head, payload::Payload};

pub(super) struct Request {
    pub head: Arc<Head>,
    /// It has at least one message.
    pub payload: Payload,
    /// Dropping it tells the sender to send the request again.
    pub answer: oneshot::Sender<Answer>,
}

#[derive(Default)]
pub(super) struct Queue {
    state: Mutex<State>,
    pub arrived: Notify,
}

#[derive(Default)]
struct State {
    waiting: BTreeMap<u64, Request>,
    arrivals: u64,
    is_closed: bool,
}

impl Queue {
    /// A closed queue drops the request.
    pub fn push(&self, request: Request) -> Place<'_> {
        let mut state = lock(&self.state);
        state.arrivals += 1;
        let number = state.arrivals;
        if !state.is_closed {
            state.waiting.insert(number, request);
            self.arrived.notify_one();
        }
        Place {
            queue: self,
            number,
        }
    }

    pub fn pop(&self) -> Option<Request> {
        Some(lock(&self.state).waiting.pop_first()?.1)
    }

    /// Drops the requests that wait.
    pub fn close(&self) {
        let mut state = lock(&self.state);
        state.is_closed = true;
        state.waiting.clear();
    }

    pub fn is_closed(&self) -> bool {
        lock(&self.state).is_closed
    }
}

#[async_trait]
impl SourceBacklog for Queue {
    async fn lag(&self) -> Option<u64> {
        let state = lock(&self.state);
        Some(
            state
                .waiting
                .values()
                .map(|it| it.payload.parts.len() as u64)
                .sum(),
        )
    }

    fn is_caught_up(&self) -> bool {
        lock(&self.state).waiting.is_empty()
    }
}

/// Dropping it withdraws the request, whose sender has gone and will send it again.
pub(super) struct Place<'a> {
    queue: &'a Queue,
    number: u64,
}

impl Place<'_> {
    /// Returns false if the request is no longer in the queue.
    pub fn withdraw(&self) -> bool {
        lock(&self.queue.state)
            .waiting
            .remove(&self.number)
            .is_some()
    }
}

impl Drop for Place<'_> {
    fn drop(&mut self) {
        self.withdraw();
    }
}
