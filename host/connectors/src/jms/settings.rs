//! What all connections of a source or a sink share, whatever the protocol.

use std::sync::Arc;

use weir_formats::Charset;

use super::{destination::Destination, disconnects::DisconnectCounter, outgoing::MessageEncoder};

#[derive(Clone)]
pub(super) struct ConsumerSettings {
    pub destination: Destination,
    /// The name of a durable subscription.
    pub subscription: Option<String>,
    pub selector: Option<String>,
    pub charset: Option<Charset>,
    pub allow_empty: bool,
    /// The destination holds no map or object messages, so STOMP need not ask for their conversion.
    pub is_text_only: bool,
    pub disconnects: Arc<DisconnectCounter>,
}

impl ConsumerSettings {
    /// Reads every message of a queue that Weir has written itself.
    pub fn text_only(destination: Destination) -> Self {
        Self {
            destination,
            subscription: None,
            selector: None,
            charset: None,
            allow_empty: false,
            is_text_only: true,
            disconnects: Arc::default(),
        }
    }
}

pub(super) struct ProducerSettings {
    pub destination: Destination,
    pub encoder: Arc<MessageEncoder>,
}
