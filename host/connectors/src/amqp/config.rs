//! The keys of `type = "amqp"`.

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;
use weir_manifest::{
    BodyFormat, Constant, Count, FieldName, Names, Period, RegistryConfig, SchemaFile, Secret,
    Setting, Shorthand, Size, Start, Tls, WriterSchema,
    defaults::{enabled, mebibytes},
};

use crate::common::keys::connector_keys;

connector_keys! {
    SharedKeys {
        /// The broker's `amqp://` or `amqps://` URI, such as `amqp://127.0.0.1:5672/%2f`.
        uri: Option<Secret>,
        /// The broker's host name, instead of `uri`.
        host: Option<String>,
        /// Default: the port in `uri`, else 5672, or 5671 with TLS.
        port: Option<Count>,
        /// Further nodes of the same cluster, each `HOST` or `HOST:PORT`, to try in turn: a list of up
        /// to 16, or one text with commas. They share all other settings.
        failover: Option<Names>,
        /// The virtual host. Default: the one in `uri`, else `/`.
        vhost: Option<String>,
        /// Default: the username in `uri`, else `guest`.
        username: Option<String>,
        /// Default: the password in `uri`, else `guest`.
        password: Option<Secret>,
        tls: Option<Tls>,
        /// The name of a durable queue. A source without one gets a temporary queue.
        queue: Option<String>,
        /// The type to declare `queue` with. Default: the broker's default type.
        queue_type: Option<QueueType>,
        /// Further arguments to declare `queue` with, such as `x-dead-letter-exchange`.
        #[serde(default)]
        arguments: IndexMap<String, Constant>,
        /// An exchange, and how the queue is bound to it. Default: the default exchange.
        exchange: Option<Shorthand<String, Exchange>>,
        /// Declare the queue, the exchange and their bindings. With `false` they must exist.
        #[serde(default = "enabled")]
        declare: bool,
    }

    /// A queue of an AMQP 0-9-1 broker such as RabbitMQ.
    AmqpSourceConfig {
        /// Put the body in the `envelope` field as base64 instead of as text.
        #[serde(default)]
        pub binary: bool,
        /// Fail a message that is older than this when it is due to be processed. Its age counts
        /// from its timestamp, or else from when it was read. Default: no limit.
        pub max_wait: Option<Period>,
        /// Where to start reading a stream when there is no checkpoint. Default: `earliest`.
        pub start: Option<Start>,
    }

    /// Publish to an AMQP 0-9-1 broker such as RabbitMQ.
    AmqpSinkConfig {
        /// Default: with an `exchange`, a `routing_key` in `keep` or else the exchange's first
        /// binding key; otherwise `queue`.
        pub routing_key: Option<Setting>,
        /// Headers by name, or `{ field = "name" }` for all those in a field of pairs.
        #[serde(default)]
        pub headers: IndexMap<String, Setting>,
        /// Message properties by name.
        #[serde(default)]
        pub properties: IndexMap<Property, Setting>,
        /// The field to send. Default: `message`, or else the whole record as JSON.
        pub body: Option<Shorthand<String, FieldName>>,
        /// Default: `raw` when there is a body field, else `json`.
        pub format: Option<BodyFormat>,
        /// The body's schema, as a file or a table.
        pub schema: Option<Shorthand<SchemaFile, WriterSchema>>,
        /// The schema registry whose id starts each Avro, Protobuf or JSON body, as a URL or a table.
        pub registry: Option<Shorthand<Secret, RegistryConfig>>,
        /// Have the broker keep the messages on disk.
        #[serde(default = "enabled")]
        pub persistent: bool,
        /// Fail a record that is routed to no queue. With `false` the broker drops it.
        #[serde(default = "enabled")]
        pub mandatory: bool,
        /// Fail a record with a larger body. Set it to the broker's own `max_message_size`.
        #[serde(default = "mebibytes::<16>")]
        pub max_message_size: Size,
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum QueueType {
    Classic,
    Quorum,
    Stream,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Exchange {
    /// Empty for the default exchange.
    pub name: String,
    /// Declares a durable exchange of this type. Without it, the exchange must exist.
    #[serde(rename = "type")]
    pub kind: Option<ExchangeType>,
    /// Keys or, for a topic exchange, patterns to bind with. Default: the queue's name.
    pub routing_keys: Vec<String>,
    /// Headers to bind with, for a headers exchange.
    pub headers: IndexMap<String, Constant>,
    /// How many of `headers` a message must have. Default: `all`.
    #[serde(rename = "match")]
    pub matching: Option<Match>,
}

impl From<String> for Exchange {
    fn from(name: String) -> Self {
        Self {
            name,
            ..Self::default()
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ExchangeType {
    Default,
    Direct,
    Fanout,
    Topic,
    Headers,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Match {
    All,
    Any,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Property {
    ContentType,
    ContentEncoding,
    DeliveryMode,
    Priority,
    CorrelationId,
    ReplyTo,
    Expiration,
    MessageId,
    Timestamp,
    Type,
    UserId,
    AppId,
    ClusterId,
}
