//! Hands a token to librdkafka. The `rdkafka` crate does that only during a poll, and without SASL
//! extensions.
#![allow(unsafe_code, reason = "librdkafka is a C library")]

use std::{
    ffi::{CStr, CString},
    ops::Deref,
    sync::{Arc, Mutex},
};

use jiff::Timestamp;
use rdkafka::{
    ClientContext,
    admin::AdminClient,
    bindings as c,
    client::Client,
    consumer::{BaseConsumer, Consumer, ConsumerContext},
    producer::{Producer, ProducerContext, ThreadedProducer},
    types::RDKafkaRespErr,
};
use weir_core::{ConnectorError, lock};

/// librdkafka uses a token's expiry only to ask for the next, which Weir does not wait for.
const CLAIMED_LIFETIME_MILLIS: i64 = 24 * 60 * 60 * 1000;

/// Owns one librdkafka client for as long as it lives.
pub(crate) trait HasClient {
    type Context: ClientContext;

    fn native(&self) -> &Client<Self::Context>;
}

impl<C: ConsumerContext> HasClient for BaseConsumer<C> {
    type Context = C;

    fn native(&self) -> &Client<C> {
        self.client()
    }
}

impl<C: ProducerContext + 'static> HasClient for ThreadedProducer<C> {
    type Context = C;

    fn native(&self) -> &Client<C> {
        self.client()
    }
}

impl<C: ClientContext> HasClient for AdminClient<C> {
    type Context = C;

    fn native(&self) -> &Client<C> {
        self.inner()
    }
}

struct Pointer(*mut c::rd_kafka_t);

// SAFETY: librdkafka's clients may be called from any thread.
unsafe impl Send for Pointer {}

/// Sets a client's token from another thread, without keeping the client alive.
#[derive(Clone)]
pub(super) struct TokenSlot(Arc<Mutex<Option<Pointer>>>);

/// A client that empties its slot before it is destroyed.
pub(super) struct Slotted<T> {
    client: T,
    slot: TokenSlot,
}

impl<T: HasClient> Slotted<T> {
    pub fn new(client: T) -> (Self, TokenSlot) {
        let pointer = Pointer(client.native().native_ptr());
        let slot = TokenSlot(Arc::new(Mutex::new(Some(pointer))));
        let copy = slot.clone();
        (Self { client, slot }, copy)
    }
}

impl<T> Deref for Slotted<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.client
    }
}

impl<T> Drop for Slotted<T> {
    fn drop(&mut self) {
        *lock(&self.slot.0) = None;
    }
}

impl TokenSlot {
    /// `extensions` has names and values by turns. Does nothing once the client is gone.
    pub fn set(&self, token: &str, extensions: &[CString]) -> Result<(), ConnectorError> {
        // librdkafka's own reason may quote the token.
        let refused = || {
            let cause = "the Kafka client refuses the token; check `sasl` and `sasl_extensions`";
            ConnectorError::Permanent(cause.to_owned())
        };
        let token = CString::new(token).map_err(|_| refused())?;
        let mut extensions = Vec::from_iter(extensions.iter().map(|it| it.as_ptr()));
        let (principal, mut reason): (&CStr, _) = (c"weir", [0; 128]);
        let slot = lock(&self.0);
        let Some(Pointer(client)) = *slot else {
            return Ok(());
        };
        // SAFETY: the client is live while its slot is filled and locked, and the call copies the
        // strings.
        let code = unsafe {
            c::rd_kafka_oauthbearer_set_token(
                client,
                token.as_ptr(),
                Timestamp::now().as_millisecond() + CLAIMED_LIFETIME_MILLIS,
                principal.as_ptr(),
                extensions.as_mut_ptr(),
                extensions.len(),
                reason.as_mut_ptr(),
                reason.len(),
            )
        };
        match code {
            RDKafkaRespErr::RD_KAFKA_RESP_ERR_NO_ERROR => Ok(()),
            _ => Err(refused()),
        }
    }
}
