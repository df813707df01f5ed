//! The keys of `type = "jms"`.

use indexmap::IndexMap;
use weir_manifest::{
    BodyFormat, FieldName, Names, Period, RegistryConfig, SchemaFile, Secret, Setting, Shorthand,
    Size, Tls, WriterSchema,
    defaults::{enabled, mebibytes},
};

use crate::common::keys::connector_keys;

connector_keys! {
    SharedKeys {
        /// The broker, such as `stomp://127.0.0.1:61613`. The schemes are `stomp`, `stomp+ssl`,
        /// `amqp` and `amqps`.
        url: Secret,
        /// Further addresses of the same broker, such as its backups, each `HOST` or `HOST:PORT`, to try
        /// in turn: a list of up to 16, or one text with commas. They share all other settings.
        failover: Option<Names>,
        /// Default: the username in `url`, else no login.
        username: Option<String>,
        /// The password of `username`.
        password: Option<Secret>,
        tls: Option<Tls>,
        /// The queue's name.
        queue: Option<String>,
        /// The topic's name, instead of `queue`.
        topic: Option<String>,
        /// The size limit for a message's body.
        #[serde(default = "mebibytes::<16>")]
        max_message_size: Size,
    }

    /// A queue or topic of a JMS broker, over STOMP or AMQP 1.0.
    JmsSourceConfig {
        /// Subscribe to `topic` durably, under this name.
        pub subscription: Option<String>,
        /// The JMS client ID that owns `subscription`. Default: the step's name, or `TENANT.STEP`.
        pub client_id: Option<String>,
        /// Read only the messages that match this JMS selector, such as `weight > 2500`.
        pub selector: Option<String>,
        /// The encoding of bytes messages, which are then converted to text. Default: no
        /// conversion.
        pub charset: Option<String>,
        /// Over STOMP, read a message with no body as empty text. Set it only if no producer sends
        /// a message type that the broker delivers without its content.
        #[serde(default)]
        pub allow_empty: bool,
    }

    /// Send to a queue or topic of a JMS broker.
    JmsSinkConfig {
        /// `text`, `bytes` or `map`. Default: the value in `keep`, else `bytes` for a binary body
        /// and `text` for others.
        pub message_type: Option<Setting>,
        /// The properties by name, or `{ field = "name" }` for all those in a field of pairs.
        #[serde(default)]
        pub headers: IndexMap<String, Setting>,
        /// `JMSCorrelationID`. Default: the value in `keep`.
        pub correlation_id: Option<Setting>,
        /// `JMSReplyTo`, as the broker spells it. Default: the value in `keep`.
        pub reply_to: Option<Setting>,
        /// `JMSType`. Default: the value in `keep`.
        pub jms_type: Option<Setting>,
        /// `JMSPriority`, 0 to 9. Default: the value in `keep`, else 4.
        pub priority: Option<Setting>,
        /// After this long the broker may drop a message. Default: never.
        pub time_to_live: Option<Period>,
        /// Have the broker keep messages through a restart.
        #[serde(default = "enabled")]
        pub persistent: bool,
        /// The field to send. Default: `message`, or else the whole record as JSON.
        pub body: Option<Shorthand<String, FieldName>>,
        /// Default: `raw` when there is a body field, else `json`.
        pub format: Option<BodyFormat>,
        /// The body's schema, as a file or a table.
        pub schema: Option<Shorthand<SchemaFile, WriterSchema>>,
        /// The schema registry whose id starts each Avro, Protobuf or JSON body, as a URL or a table.
        pub registry: Option<Shorthand<Secret, RegistryConfig>>,
    }
}
