//! The librdkafka calls that the `rdkafka` crate does not wrap: topic ids, leader epochs,
//! producing many records at once, and a flush that waits.
#![allow(unsafe_code, reason = "librdkafka is a C library")]

use std::{
    ffi::{CStr, CString, c_int, c_void},
    ptr, slice,
    time::Duration,
};

use rdkafka::{
    ClientContext, IntoOpaque, TopicPartitionList, bindings as c, client::Client,
    error::RDKafkaErrorCode as Code, producer::ProducerContext, types::RDKafkaRespErr,
};

/// Leaves the choice to the partitioner.
const ANY_PARTITION: i32 = -1;

/// The offset of the next record to read, and the leader epoch of the record before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct EpochOffset {
    pub offset: i64,
    pub epoch: i32,
}

impl EpochOffset {
    /// An offset whose epoch is unknown.
    pub fn at(offset: i64) -> Self {
        Self { offset, epoch: -1 }
    }

    pub fn has_epoch(self) -> bool {
        self.epoch >= 0
    }
}

/// Distinguishes a topic from an earlier one with the same name.
pub(crate) type TopicId = u128;

pub(crate) struct TopicDescription {
    pub name: String,
    pub error: Option<Code>,
    /// `None` from a broker older than Kafka 2.8.
    pub id: Option<TopicId>,
    pub is_internal: bool,
    pub partitions: u32,
    authorized_operations: Vec<u32>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum AclOperation {
    Read = c::rd_kafka_AclOperation_t::RD_KAFKA_ACL_OPERATION_READ as isize,
    Write = c::rd_kafka_AclOperation_t::RD_KAFKA_ACL_OPERATION_WRITE as isize,
    DescribeConfigs = c::rd_kafka_AclOperation_t::RD_KAFKA_ACL_OPERATION_DESCRIBE_CONFIGS as isize,
}

impl TopicDescription {
    /// Whether an ACL denies `operation`. Also false if the authorized operations were not
    /// requested, or the broker does not list them.
    pub fn denies(&self, operation: AclOperation) -> bool {
        self.error == Some(Code::TopicAuthorizationFailed)
            || !self.authorized_operations.is_empty()
                && !self.authorized_operations.contains(&(operation as u32))
    }
}

/// Frees a librdkafka object when dropped.
pub(super) struct Owned<T>(pub *mut T, pub unsafe extern "C" fn(*mut T));

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        if !self.0.is_null() {
            // SAFETY: each is made with the destructor of its own type, and is the only owner.
            unsafe { (self.1)(self.0) }
        }
    }
}

/// # Safety
/// `start` is null, or points to `count` values that outlive `'a`.
pub(super) unsafe fn array<'a, T>(start: *const T, count: usize) -> &'a [T] {
    match start.is_null() {
        true => &[],
        false => unsafe { slice::from_raw_parts(start, count) },
    }
}

pub(super) fn millis(duration: Duration) -> c_int {
    duration.as_millis().try_into().unwrap_or(c_int::MAX)
}

pub(super) fn check(code: RDKafkaRespErr) -> Result<(), Code> {
    match code.into() {
        Code::NoError => Ok(()),
        code => Err(code),
    }
}

/// Describes topics, always by asking a broker and never from the client's cache. `names` must have
/// no duplicates. This blocks the thread.
pub(crate) fn describe<C: ClientContext>(
    client: &Client<C>,
    names: &[impl AsRef<str>],
    with_operations: bool,
    timeout: Duration,
) -> Result<Vec<TopicDescription>, Code> {
    if names.is_empty() {
        return Ok(Vec::new());
    }
    let names: Result<Vec<_>, _> = names.iter().map(|it| CString::new(it.as_ref())).collect();
    let names = names.map_err(|_| Code::InvalidTopic)?;
    let mut pointers: Vec<_> = names.iter().map(|it| it.as_ptr()).collect();
    let client = client.native_ptr();
    // SAFETY: the request copies its arguments, and the result is read while `event` owns it.
    unsafe {
        let topics = Owned(
            c::rd_kafka_TopicCollection_of_topic_names(pointers.as_mut_ptr(), pointers.len()),
            c::rd_kafka_TopicCollection_destroy,
        );
        let options = Owned(
            c::rd_kafka_AdminOptions_new(
                client,
                c::rd_kafka_admin_op_t::RD_KAFKA_ADMIN_OP_DESCRIBETOPICS,
            ),
            c::rd_kafka_AdminOptions_destroy,
        );
        let mut error_text = [0; 128];
        check(c::rd_kafka_AdminOptions_set_request_timeout(
            options.0,
            millis(timeout),
            error_text.as_mut_ptr(),
            error_text.len(),
        ))?;
        let _error = Owned(
            c::rd_kafka_AdminOptions_set_include_authorized_operations(
                options.0,
                with_operations.into(),
            ),
            c::rd_kafka_error_destroy,
        );
        let queue = Owned(c::rd_kafka_queue_new(client), c::rd_kafka_queue_destroy);
        c::rd_kafka_DescribeTopics(client, topics.0, options.0, queue.0);
        // The request's own timeout ends this wait.
        let event = Owned(
            c::rd_kafka_queue_poll(queue.0, -1),
            c::rd_kafka_event_destroy,
        );
        if event.0.is_null() {
            return Err(Code::OperationTimedOut);
        }
        check(c::rd_kafka_event_error(event.0))?;
        let result = c::rd_kafka_event_DescribeTopics_result(event.0);
        if result.is_null() {
            return Err(Code::BadMessage);
        }
        let mut count = 0;
        let first = c::rd_kafka_DescribeTopics_result_topics(result, &mut count);
        Ok(array(first, count).iter().map(|&it| topic(it)).collect())
    }
}

/// # Safety
/// `description` is part of a live result.
unsafe fn topic(description: *const c::rd_kafka_TopicDescription_t) -> TopicDescription {
    unsafe {
        let name = CStr::from_ptr(c::rd_kafka_TopicDescription_name(description));
        let error = c::rd_kafka_error_code(c::rd_kafka_TopicDescription_error(description));
        let id = c::rd_kafka_TopicDescription_topic_id(description);
        let high = c::rd_kafka_Uuid_most_significant_bits(id) as u64;
        let low = c::rd_kafka_Uuid_least_significant_bits(id) as u64;
        let (mut count, mut partitions) = (0, 0);
        c::rd_kafka_TopicDescription_partitions(description, &mut partitions);
        let authorized_operations =
            c::rd_kafka_TopicDescription_authorized_operations(description, &mut count);
        TopicDescription {
            name: name.to_str().unwrap_or_default().to_owned(),
            error: check(error).err(),
            id: Some((u128::from(high) << 64) | u128::from(low)).filter(|&id| id != 0),
            is_internal: c::rd_kafka_TopicDescription_is_internal(description) != 0,
            partitions: partitions as u32,
            authorized_operations: array(authorized_operations.cast::<u32>(), count).to_vec(),
        }
    }
}

/// The offset of each element, if it has one.
pub(crate) fn offsets(list: &TopicPartitionList) -> Vec<Option<EpochOffset>> {
    // SAFETY: the list owns `count` elements.
    let elements = unsafe { array((*list.ptr()).elems, list.count()) };
    let position = |element: &c::rd_kafka_topic_partition_t| {
        (element.offset >= 0).then(|| EpochOffset {
            offset: element.offset,
            // SAFETY: the element is live.
            epoch: unsafe { c::rd_kafka_topic_partition_get_leader_epoch(element) },
        })
    };
    elements.iter().map(position).collect()
}

/// Sets the offset and epoch of one element. `None` is the beginning of the partition.
pub(crate) fn set_offset(
    list: &mut TopicPartitionList,
    index: usize,
    position: Option<EpochOffset>,
) {
    assert!(index < list.count());
    let position = position.unwrap_or(EpochOffset::at(c::RD_KAFKA_OFFSET_BEGINNING.into()));
    // SAFETY: the index is within the list, which is borrowed exclusively.
    unsafe {
        let element = (*list.ptr()).elems.add(index);
        (*element).offset = position.offset;
        c::rd_kafka_topic_partition_set_leader_epoch(element, position.epoch);
    }
}

/// A partition's low and high watermarks, as of the last fetch.
pub(crate) fn watermarks<C: ClientContext>(
    client: &Client<C>,
    topic: &str,
    partition: i32,
) -> Option<(i64, i64)> {
    let (topic, mut low, mut high) = (CString::new(topic).ok()?, -1, -1);
    let client = client.native_ptr();
    // SAFETY: every pointer is live.
    unsafe {
        c::rd_kafka_get_watermark_offsets(client, topic.as_ptr(), partition, &mut low, &mut high)
    };
    (low >= 0 && high >= 0).then_some((low, high))
}

/// Whether the consumer's queue of fetched records and events is empty.
pub(crate) fn is_drained<C: ClientContext>(client: &Client<C>) -> bool {
    // SAFETY: the client is live, and the handle of its queue is ours to free.
    unsafe {
        let queue = Owned(
            c::rd_kafka_queue_get_consumer(client.native_ptr()),
            c::rd_kafka_queue_destroy,
        );
        !queue.0.is_null() && c::rd_kafka_queue_length(queue.0) == 0
    }
}

/// Empty before the consumer has joined its group, and once it has left or was expelled.
pub(crate) fn member_id<C: ClientContext>(client: &Client<C>) -> String {
    // SAFETY: the id is null, or a C string that is ours to free.
    unsafe {
        let id = c::rd_kafka_memberid(client.native_ptr());
        if id.is_null() {
            return String::new();
        }
        let text = CStr::from_ptr(id).to_string_lossy().into_owned();
        c::rd_kafka_mem_free(client.native_ptr(), id.cast());
        text
    }
}

/// A record that has no headers, and no timestamp or partition of its own.
pub(crate) struct PlainRecord<'a> {
    pub key: Option<&'a [u8]>,
    pub body: Option<&'a [u8]>,
    /// What its delivery report gets, which must be the producer's `DeliveryOpaque`.
    pub opaque: usize,
}

/// Queues copies of the records, in order, and returns the result for each. This looks up the
/// topic, takes its lock and reads the clock once for all of them. A `partition` must exist.
pub(crate) fn produce<'a, C: ProducerContext<DeliveryOpaque = usize>>(
    client: &Client<C>,
    topic: &str,
    partition: Option<i32>,
    records: impl Iterator<Item = PlainRecord<'a>>,
) -> Vec<Result<(), Code>> {
    let pointer =
        |bytes: Option<&[u8]>| bytes.map_or(ptr::null_mut(), |it| it.as_ptr() as *mut c_void);
    let mut messages = Vec::from_iter(records.map(|it| c::rd_kafka_message_t {
        err: RDKafkaRespErr::RD_KAFKA_RESP_ERR_NO_ERROR,
        rkt: ptr::null_mut(),
        partition: ANY_PARTITION,
        payload: pointer(it.body),
        len: it.body.map_or(0, <[u8]>::len),
        key: pointer(it.key),
        key_len: it.key.map_or(0, <[u8]>::len),
        offset: 0,
        _private: it.opaque.into_ptr(),
    }));
    let (Ok(name), Ok(count)) = (CString::new(topic), messages.len().try_into()) else {
        return vec![Err(Code::InvalidArgument); messages.len()];
    };
    // SAFETY: the client is live, and the keys and bodies outlive the call, which copies them.
    unsafe {
        let topic = Owned(
            c::rd_kafka_topic_new(client.native_ptr(), name.as_ptr(), ptr::null_mut()),
            c::rd_kafka_topic_destroy,
        );
        if topic.0.is_null() {
            return vec![Err(c::rd_kafka_last_error().into()); messages.len()];
        }
        let (partition, flags) = (partition.unwrap_or(ANY_PARTITION), c::RD_KAFKA_MSG_F_COPY);
        c::rd_kafka_produce_batch(topic.0, partition, flags, messages.as_mut_ptr(), count);
    }
    messages.iter().map(|it| check(it.err)).collect()
}

/// Sends a producer's queued records, and returns whether every delivery report came in time. The
/// `rdkafka` crate's own flush returns before librdkafka's threads have noticed it.
pub(crate) fn flush<C: ClientContext>(client: &Client<C>, timeout: Duration) -> bool {
    // SAFETY: the client is live.
    check(unsafe { c::rd_kafka_flush(client.native_ptr(), millis(timeout)) }).is_ok()
}
