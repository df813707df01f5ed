//! The keys of `type = "kafka"`.

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;
use weir_manifest::{
    BodyFormat, Constant, FieldName, Names, RegistryConfig, SchemaFile, Secret, Setting, Shorthand,
    Size, Tls, WriterSchema,
};

use super::start::Start;
use crate::common::{keys::connector_keys, oauth::OAuth};

connector_keys! {
    ClusterKeys {
        /// The bootstrap brokers, such as `127.0.0.1:9092`: a list, or one text with commas.
        brokers: Names,
        /// The user to log in as. Setting it turns SASL on.
        username: Option<String>,
        /// The password of `username`.
        password: Option<Secret>,
        /// The SASL mechanism. Default: `plain` with a `username`, `oauthbearer` with `oauth`, and
        /// `aws-msk-iam` with `aws`.
        sasl: Option<Sasl>,
        oauth: Option<OAuth>,
        /// SASL extensions to send with each token of `oauth`, such as `logicalCluster`.
        #[serde(default)]
        sasl_extensions: IndexMap<String, String>,
        aws: Option<Aws>,
        tls: Option<Tls>,
        /// Further librdkafka properties, such as `session.timeout.ms`.
        #[serde(default, deserialize_with = "flatten_dotted_keys")]
        properties: IndexMap<String, Constant>,
    }

    /// Topics of a Kafka cluster, read as a consumer group.
    KafkaSourceConfig {
        /// The topics to read.
        pub topics: Option<Names>,
        /// Read every topic whose whole name matches this regular expression, instead of `topics`.
        pub pattern: Option<String>,
        /// The consumer group. Default: the step's name, or `TENANT.STEP`.
        pub group: Option<String>,
        /// Where a new group starts: `earliest`, `latest`, a time such as `2025-01-31T08:00:00Z`, a
        /// date in UTC, or a duration ago such as `24h`. Partitions that appear later are read from
        /// their beginning. Default: `earliest`.
        #[serde(default)]
        pub start: Start,
        /// Wait for open transactions to end, and skip the records of aborted ones.
        #[serde(default = "weir_manifest::defaults::enabled")]
        pub read_committed: bool,
    }

    /// Produce to a Kafka topic.
    KafkaSinkConfig {
        /// The topic to produce to.
        pub topic: Setting,
        /// The record's key. Default: a kept `key`, else none.
        pub key: Option<Setting>,
        /// The partition's number. Default: a hash of the key, as in the Java client.
        pub partition: Option<Setting>,
        /// A timestamp, or milliseconds since 1970. Default: a kept `timestamp`, else now.
        pub timestamp: Option<Setting>,
        /// Headers by name, or `{ field = "name" }` to send every entry of a field of pairs.
        #[serde(default)]
        pub headers: IndexMap<String, Setting>,
        /// The field to send. Default: `message`, or else the whole record as JSON.
        pub body: Option<Shorthand<String, FieldName>>,
        /// How the body is encoded. Default: `raw` when there is a body field, else `json`.
        pub format: Option<BodyFormat>,
        /// The body's schema, as a file or a table.
        pub schema: Option<Shorthand<SchemaFile, WriterSchema>>,
        /// The schema registry whose id starts each body or key whose format is Avro, Protobuf or JSON, as a URL or a table.
        pub registry: Option<Shorthand<Secret, RegistryConfig>>,
        /// How the key is encoded. Default: `raw`.
        pub key_format: Option<BodyFormat>,
        /// The key's schema. Without a `key`, the key is a record of the fields that this names.
        pub key_schema: Option<Shorthand<SchemaFile, WriterSchema>>,
        /// How batches are compressed. The source reads every codec. Default: `none`.
        #[serde(default)]
        pub compression: Compression,
        /// A larger record fails. Set this to the topic's own `max.message.bytes`.
        #[serde(default = "default_max_message_size")]
        pub max_message_size: Size,
    }
}

fn default_max_message_size() -> Size {
    Size::mebibytes(1)
}

/// TOML reads an unquoted `session.timeout.ms = 30000` as nested tables. This joins the names again.
fn flatten_dotted_keys<'de, D: serde::Deserializer<'de>>(
    input: D,
) -> Result<IndexMap<String, Constant>, D::Error> {
    #[derive(Deserialize)]
    #[serde(
        untagged,
        expecting = "invalid type, expected text, a number, true or false"
    )]
    enum Node {
        Leaf(Constant),
        Table(IndexMap<String, Node>),
    }

    fn flatten(name: String, node: Node) -> Vec<(String, Constant)> {
        match node {
            Node::Leaf(constant) => vec![(name, constant)],
            Node::Table(table) => (table.into_iter())
                .flat_map(|(part, node)| flatten(format!("{name}.{part}"), node))
                .collect(),
        }
    }

    let table = IndexMap::<String, Node>::deserialize(input)?;
    Ok((table
        .into_iter()
        .flat_map(|(name, node)| flatten(name, node)))
    .collect())
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
pub enum Sasl {
    #[serde(rename = "plain", alias = "PLAIN")]
    Plain,
    #[serde(rename = "scram-sha-256", alias = "SCRAM-SHA-256")]
    ScramSha256,
    #[serde(rename = "scram-sha-512", alias = "SCRAM-SHA-512")]
    ScramSha512,
    #[serde(rename = "oauthbearer", alias = "OAUTHBEARER")]
    OAuthBearer,
    #[serde(rename = "aws-msk-iam", alias = "AWS_MSK_IAM")]
    AwsMskIam,
}

/// Logs in to Amazon MSK with IAM, and turns TLS on.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Aws {
    /// The cluster's region. Default: the one in the brokers' names, else `AWS_REGION` or the AWS
    /// profile's.
    pub region: Option<String>,
    /// The access key to sign with. Default: the machine's AWS credentials, which a tenant cannot use.
    pub access_key_id: Option<String>,
    /// The secret of `access_key_id`.
    pub secret_access_key: Option<Secret>,
    /// The token of a temporary `access_key_id`.
    pub session_token: Option<Secret>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Compression {
    #[default]
    None,
    Gzip,
    Snappy,
    Lz4,
    Zstd,
}
