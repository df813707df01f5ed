//! The keys of `type = "socket"`.

use schemars::JsonSchema;
use serde::Deserialize;
use weir_manifest::{
    BodyFormat, Count, FieldName, Period, RegistryConfig, SchemaFile, Secret, Shorthand, Size, Tls,
    WriterSchema,
    defaults::{count, mebibytes},
};

use crate::common::keys::connector_keys;

connector_keys! {
    SocketKeys {
        /// With UDP a source listens and a sink connects. Default: `tcp`.
        #[serde(default)]
        protocol: Protocol,
        /// The `HOST:PORT`, or the Unix socket's path, to wait for peers at. A socket file that
        /// nothing listens at is replaced.
        listen: Option<String>,
        /// The `HOST:PORT`, or the Unix socket's path, of the peer, instead of `listen`.
        connect: Option<String>,
        /// For TCP only. A listener needs `certificate` or `pkcs12`, and with `ca` it admits only
        /// peers whose certificate that authority signed.
        tls: Option<Tls>,
        /// Where a message ends. Default: what the keys below imply, else `raw` for UDP and
        /// `delimiter` for others.
        framing: Option<Framing>,
        /// The 1 to 64 bytes that follow each message. Default: a line feed, and when reading also
        /// CRLF.
        delimiter: Option<String>,
        /// The width of the length before each message: 1, 2, 4 or 8. Default: 4.
        length_bytes: Option<Count>,
        /// The length has its lowest byte first.
        #[serde(default)]
        little_endian: bool,
        /// The largest message, up to 1 GiB.
        #[serde(default = "mebibytes::<1>")]
        max_message_size: Size,
    }

    /// A TCP, UDP or Unix socket.
    SocketSourceConfig {
        /// Peers at once, up to 65,536. Further ones wait. Each may hold `max_message_size` in memory.
        #[serde(default = "count::<256>")]
        pub max_connections: Count,
        /// Close a connection that sends nothing for this long. Default: never.
        pub max_idle: Option<Period>,
    }

    /// Write to a TCP, UDP or Unix socket.
    SocketSinkConfig {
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

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Protocol {
    #[default]
    #[serde(alias = "TCP")]
    Tcp,
    #[serde(alias = "UDP")]
    Udp,
    Unix,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Framing {
    /// At each `delimiter`, or when the peer closes cleanly.
    Delimiter,
    /// After as many bytes as the length before it says. The length does not count itself.
    Length,
    /// With each datagram, or with whatever one read gives.
    Raw,
}
