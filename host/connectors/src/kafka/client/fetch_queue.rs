//! Takes fetched records from librdkafka many at a time. A poll reads the clock three times and
//! takes several locks for each record.
//!
//! This is only for a consumer that is in no group. A rebalance pauses partitions from another
//! thread, after which librdkafka could return some records of a batch twice.
#![allow(unsafe_code, reason = "librdkafka is a C library")]

use std::{ffi::CString, ptr, time::Duration};

use rdkafka::{
    ClientContext, bindings as c,
    client::Client,
    error::{KafkaError, RDKafkaErrorCode as Code},
};

use super::{
    fetched::Fetched,
    ffi::{Owned, array, check, millis},
};

/// Few enough to stay in the processor's cache between being taken and being copied.
const AT_ONCE: usize = 64;

pub(crate) struct FetchQueue<'a, C: ClientContext> {
    client: &'a Client<C>,
    queue: Owned<c::rd_kafka_queue_t>,
}

/// Records and errors, in the order in which they were fetched.
pub(crate) struct Taken<'a, C: ClientContext> {
    client: &'a Client<C>,
    messages: [*mut c::rd_kafka_message_t; AT_ONCE],
    count: usize,
}

impl<'a, C: ClientContext> FetchQueue<'a, C> {
    pub fn new(client: &'a Client<C>) -> Self {
        // SAFETY: the client outlives the queue.
        let queue = unsafe { c::rd_kafka_queue_new(client.native_ptr()) };
        let queue = Owned(queue, c::rd_kafka_queue_destroy);
        Self { client, queue }
    }

    /// Has a partition's further records come here. Earlier ones must be polled first.
    ///
    /// Unassigning a partition undoes this some time later, perhaps after it is assigned again. So
    /// call it again from time to time; the records wait meanwhile.
    pub fn subscribe(&self, topic: &str, partition: i32) {
        let Ok(topic) = CString::new(topic) else {
            return;
        };
        // SAFETY: the client and our queue are live, and the partition's handle is ours to free.
        unsafe {
            let source = Owned(
                c::rd_kafka_queue_get_partition(
                    self.client.native_ptr(),
                    topic.as_ptr(),
                    partition,
                ),
                c::rd_kafka_queue_destroy,
            );
            if !source.0.is_null() {
                c::rd_kafka_queue_forward(source.0, self.queue.0);
            }
        }
    }

    pub fn is_empty(&self) -> bool {
        // SAFETY: the queue is live.
        unsafe { c::rd_kafka_queue_length(self.queue.0) == 0 }
    }

    /// Takes up to `max` of the records that are ready, or else waits up to `wait` for one.
    pub fn take(&self, max: usize, wait: Duration) -> Taken<'a, C> {
        let mut messages = [ptr::null_mut(); AT_ONCE];
        let mut take = |max: usize, wait| {
            // SAFETY: the queue is live, and `messages` has room for `max`.
            let count = unsafe {
                let max = max.min(AT_ONCE);
                c::rd_kafka_consume_batch_queue(self.queue.0, wait, messages.as_mut_ptr(), max)
            };
            usize::try_from(count).unwrap_or(0)
        };
        let count = match take(max, 0) {
            // librdkafka waits until it has as many as were asked for.
            0 if !wait.is_zero() => take(1, millis(wait)),
            count => count,
        };
        Taken {
            client: self.client,
            messages,
            count,
        }
    }
}

impl<C: ClientContext> Taken<'_, C> {
    /// Like a poll, this also reports each error to the client's context.
    pub fn iter(&self) -> impl Iterator<Item = Result<Fetched<'_>, KafkaError>> {
        // SAFETY: the messages are ours until the drop, and an error's payload is its text.
        self.messages[..self.count].iter().map(|&it| unsafe {
            let Err(code) = check((*it).err) else {
                return Ok(Fetched::from_ptr(it));
            };
            let reason = String::from_utf8_lossy(array((*it).payload.cast(), (*it).len));
            (self.client.context()).error(KafkaError::Global(code), reason.trim());
            Err(match code {
                Code::PartitionEOF => KafkaError::PartitionEOF((*it).partition),
                code => KafkaError::MessageConsumption(code),
            })
        })
    }
}

impl<C: ClientContext> Drop for Taken<'_, C> {
    fn drop(&mut self) {
        for &message in &self.messages[..self.count] {
            // SAFETY: each is ours to free, once.
            unsafe { c::rd_kafka_message_destroy(message) }
        }
    }
}
