//! The keys of `type = "ibm-mq"`.

use std::path::PathBuf;

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;
use weir_manifest::{
    BodyFormat, FieldName, RegistryConfig, SchemaFile, Secret, Setting, Shorthand, Size,
    WriterSchema,
    defaults::{enabled, mebibytes},
};

use crate::common::keys::connector_keys;

connector_keys! {
    QueueKeys {
        /// The queue manager's name.
        queue_manager: String,
        /// A server-connection channel.
        channel: String,
        /// `HOST(PORT)` or `HOST:PORT`, or several with commas between, which are tried in turn.
        /// The port is 1414 if left out.
        connection_name: String,
        /// The user to log in as. A tenant must set it. Default: the user that runs Weir.
        username: Option<String>,
        /// The password of `username`.
        password: Option<Secret>,
        tls: Option<IbmMqTls>,
        /// The queue, which must exist.
        queue: String,
        /// The largest message, from 1 KiB to 100 MiB. A source's must be within the channel's
        /// `MAXMSGL`.
        #[serde(default = "mebibytes::<4>")]
        max_message_size: Size,
    }

    /// A queue of an IBM MQ queue manager.
    IbmMqSourceConfig {
        /// Have text converted to UTF-8. A message whose text cannot be converted fails.
        #[serde(default = "enabled")]
        pub convert: bool,
    }

    /// Put on an IBM MQ queue.
    IbmMqSinkConfig {
        /// The descriptor's format. Default: a kept one, else none for a binary body and `MQSTR`
        /// for others.
        pub message_format: Option<Setting>,
        /// The character set of a binary body, which Weir does not convert. Text is sent as UTF-8, so
        /// an `MQSTR` record fails if `ccsid` would change its meaning. Default: a kept `ccsid`, else
        /// 1208, which is UTF-8.
        pub ccsid: Option<Setting>,
        /// Up to 24 bytes in hexadecimal. Default: a kept one.
        pub correlation_id: Option<Setting>,
        /// The queue that replies go to. Default: a kept one.
        pub reply_to_queue: Option<Setting>,
        /// The queue manager of `reply_to_queue`. Default: a kept one.
        pub reply_to_queue_manager: Option<Setting>,
        /// 0 to 9. Default: a kept one, else the queue's.
        pub priority: Option<Setting>,
        /// The properties by name, each a constant or a field, or `{ field = "name" }` for all those
        /// in a field of pairs. Kept `headers` are sent too. Properties from an IBM MQ source keep their
        /// types and nulls. Folders of commands to the queue manager (`mq…`, `psc…`, `ibm…`, `sib…`) are
        /// left out.
        #[serde(default)]
        pub headers: IndexMap<String, Setting>,
        /// Have the queue manager keep messages through a restart.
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

/// Turns TLS on. IBM's library reads the files itself.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct IbmMqTls {
    /// The `.kdb` or `.p12` file with the certificates, of up to 16 MiB.
    pub key_repository: PathBuf,
    /// The password of `key_repository`. Default: the stash file beside it.
    pub password: Option<Secret>,
    /// The channel's CipherSpec. Default: `ANY_TLS12_OR_HIGHER`.
    pub cipher: Option<String>,
    /// Which certificate is the client's.
    pub certificate_label: Option<String>,
    /// The name that the queue manager's certificate must match, such as `CN=qm1`. Default: `CN=`
    /// and the host in `connection_name`. With several hosts it must be set.
    pub peer_name: Option<String>,
}
