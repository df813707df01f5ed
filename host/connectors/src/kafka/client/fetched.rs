//! A fetched record, whether it was polled alone or taken from a [`super::fetch_queue::FetchQueue`].
#![allow(unsafe_code, reason = "librdkafka is a C library")]

use std::{
    ffi::{CStr, c_char, c_void},
    mem::offset_of,
    ptr,
};

use rdkafka::{bindings as c, error::RDKafkaErrorCode as Code, message::BorrowedMessage};

use super::ffi::{array, check};

/// It points to a live message of librdkafka's that is not an error, on which all the calls below rely.
#[derive(Clone, Copy)]
pub(crate) struct Fetched<'a>(&'a c::rd_kafka_message_t);

/// The layout of `rd_kafka_header_t` in the librdkafka that `rdkafka-sys` builds. It is needed
/// because a header's name may contain a NUL, and no function returns the name's length.
#[repr(C)]
struct RawHeader {
    _serialized_size: usize,
    _value_size: usize,
    name_size: usize,
    _value: *const c_char,
    name: [c_char; 1],
}

pub(crate) type Header<'a> = (&'a [u8], Option<&'a [u8]>);

impl<'a> From<&'a BorrowedMessage<'_>> for Fetched<'a> {
    fn from(message: &'a BorrowedMessage<'_>) -> Self {
        // SAFETY: `message` owns it.
        Self(unsafe { &*message.ptr() })
    }
}

impl<'a> Fetched<'a> {
    /// # Safety
    /// librdkafka has returned `message` without an error, and it outlives `'a`.
    pub(super) unsafe fn from_ptr(message: *const c::rd_kafka_message_t) -> Self {
        Self(unsafe { &*message })
    }

    pub fn topic(self) -> &'a [u8] {
        // SAFETY: the message keeps its topic alive.
        unsafe { CStr::from_ptr(c::rd_kafka_topic_name(self.0.rkt)) }.to_bytes()
    }

    pub fn partition(self) -> i32 {
        self.0.partition
    }

    pub fn offset(self) -> i64 {
        self.0.offset
    }

    pub fn key(self) -> Option<&'a [u8]> {
        // SAFETY: the message keeps its bytes alive.
        (!self.0.key.is_null()).then(|| unsafe { array(self.0.key.cast(), self.0.key_len) })
    }

    pub fn payload(self) -> Option<&'a [u8]> {
        // SAFETY: the message keeps its bytes alive.
        (!self.0.payload.is_null()).then(|| unsafe { array(self.0.payload.cast(), self.0.len) })
    }

    /// The size of the key and the payload.
    pub fn bytes(self) -> usize {
        self.0.key_len + self.0.len
    }

    pub fn timestamp_millis(self) -> Option<i64> {
        let unknown = c::rd_kafka_timestamp_type_t::RD_KAFKA_TIMESTAMP_NOT_AVAILABLE;
        let mut kind = unknown;
        // SAFETY: the message is live.
        let millis = unsafe { c::rd_kafka_message_timestamp(self.0, &mut kind) };
        (millis != -1 && kind != unknown).then_some(millis)
    }

    pub fn leader_epoch(self) -> i32 {
        // SAFETY: the message is live.
        unsafe { c::rd_kafka_message_leader_epoch(self.0) }
    }

    /// Fails if librdkafka cannot parse them, as when there are more than 100,000.
    pub fn headers(self) -> Result<Vec<Header<'a>>, Code> {
        let mut all = ptr::null_mut();
        // SAFETY: the record owns its headers, and each name is the last member of a `RawHeader`.
        unsafe {
            match check(c::rd_kafka_message_headers(self.0, &mut all)) {
                Err(Code::NoEnt) => return Ok(Vec::new()),
                parsed => parsed?,
            }
            let header = |index| {
                let (mut name, mut value, mut size) = (ptr::null(), ptr::null::<c_void>(), 0);
                check(c::rd_kafka_header_get_all(
                    all, index, &mut name, &mut value, &mut size,
                ))?;
                let raw = name.sub(offset_of!(RawHeader, name)).cast::<RawHeader>();
                let value = (!value.is_null()).then(|| array(value.cast::<u8>(), size));
                Ok((array(name.cast::<u8>(), (*raw).name_size), value))
            };
            (0..c::rd_kafka_header_cnt(all)).map(header).collect()
        }
    }
}
