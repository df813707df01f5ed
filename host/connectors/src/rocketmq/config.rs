//! The keys of `type = "rocketmq"`.

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;
use weir_manifest::{
    BodyFormat, Count, FieldName, Names, Period, RegistryConfig, SchemaFile, Secret, Setting,
    Shorthand, Size, Start, Tls, WriterSchema,
    defaults::{count, mebibytes, seconds},
};

use crate::common::keys::connector_keys;

connector_keys! {
    ClusterKeys {
        /// The name servers, such as `127.0.0.1:9876`.
        name_servers: Option<Names>,
        /// An HTTP URL that returns the list of name servers, instead of `name_servers`.
        name_servers_url: Option<Secret>,
        /// The topic, which must exist.
        topic: String,
        /// The consumer or producer group. Default: the step's name, prefixed with a tenant's name.
        group: Option<String>,
        /// A prefix for the names of the topic and the group.
        namespace: Option<String>,
        /// The first part of this client's ID at the brokers. Default: `weir`.
        instance_name: Option<String>,
        /// The access key to sign every request with.
        access_key: Option<String>,
        /// The secret of `access_key`.
        secret_key: Option<Secret>,
        /// The token of a temporary `access_key`.
        security_token: Option<Secret>,
        /// The channel that a hosted service requires, such as `ALIYUN`.
        access_channel: Option<String>,
        tls: Option<Tls>,
        /// How long connecting to one server may take.
        #[serde(default = "seconds::<3>")]
        connect_timeout: Period,
        /// How long a server may take to answer.
        #[serde(default = "seconds::<10>")]
        timeout: Period,
        /// The largest body, uncompressed.
        #[serde(default = "mebibytes::<4>")]
        max_message_size: Size,
    }

    /// A topic of a RocketMQ cluster.
    RocketmqSourceConfig {
        /// Read only the messages with one of these tags, such as `alarm || fault`. Default: `*`.
        pub tags: Option<String>,
        /// Whether the group's members share the messages. Default: `clustering`.
        #[serde(default)]
        pub model: Model,
        /// Where a new group starts. Default: `earliest`.
        #[serde(default)]
        pub start: Start,
        /// How many times a requeued message is redelivered before the broker dead-letters it.
        #[serde(default = "count::<16>")]
        pub max_reconsume: Count,
    }

    /// Send to a RocketMQ topic.
    RocketmqSinkConfig {
        /// The message's tag. Default: a kept `tag`, else none.
        pub tag: Option<Setting>,
        /// Keys to look the message up by, separated by spaces. Default: a kept `keys`.
        pub keys: Option<Setting>,
        /// Records with the same value go to the same queue, and so stay in order.
        pub order_by: Option<Setting>,
        /// User properties by name, or `{ field = "name" }` to send every entry of a field of
        /// pairs.
        #[serde(default)]
        pub headers: IndexMap<String, Setting>,
        /// How many times a failed request is retried, on another broker if possible, before the
        /// sink reconnects.
        #[serde(default = "count::<2>")]
        pub retries: Count,
        /// Compress a body that is larger than this. 0 turns compression off.
        #[serde(default = "default_compress_above")]
        pub compress_above: Size,
        /// The zlib level, from 1 (the fastest) to 9.
        #[serde(default = "count::<4>")]
        pub compression_level: Count,
        /// The field to send. Default: `message`, or else the whole record as JSON.
        pub body: Option<Shorthand<String, FieldName>>,
        /// How the body is encoded. Default: `raw` when there is a body field, else `json`.
        pub format: Option<BodyFormat>,
        /// The body's schema, as a file or a table.
        pub schema: Option<Shorthand<SchemaFile, WriterSchema>>,
        /// The schema registry whose id starts each Avro, Protobuf or JSON body, as a URL or a table.
        pub registry: Option<Shorthand<Secret, RegistryConfig>>,
    }
}

fn default_compress_above() -> Size {
    Size(4096)
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Model {
    /// The group's members share the messages.
    #[default]
    Clustering,
    /// Each member gets every message.
    Broadcasting,
}
