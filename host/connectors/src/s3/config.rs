//! The keys of `type = "s3"`.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use weir_manifest::{
    FieldName, Period, SchemaFile, Secret, Shorthand, Size, Tls, WriterSchema,
    defaults::{enabled, mebibytes},
};

use crate::common::{
    compression::Compression,
    keys::connector_keys,
    rolling::{Roll, Scale},
};

connector_keys! {
    BucketKeys {
        /// The bucket's name. The bucket must exist.
        bucket: String,
        /// What the objects' keys start with, such as `readings/`. For a sink it may hold fields and
        /// times, as in `dt={at:%Y-%m-%d}/site={site}/`.
        #[serde(default)]
        prefix: String,
        /// The server, such as `http://127.0.0.1:9000`. No redirect is followed, and no proxy is used.
        /// Default: `AWS_ENDPOINT_URL_S3`, `AWS_ENDPOINT_URL` or the AWS profile's, else AWS.
        url: Option<Secret>,
        /// The bucket's region. Default: `AWS_REGION` or the AWS profile's, else `us-east-1`.
        region: Option<String>,
        /// Put the bucket's name in the URL's path, and not in its host name. Default: on with a
        /// `url`, or for a name that cannot be part of a host name.
        path_style: Option<bool>,
        /// The access key to sign requests with. Default: the machine's AWS credentials, which a
        /// tenant cannot use.
        access_key_id: Option<String>,
        /// The secret of `access_key_id`.
        secret_access_key: Option<Secret>,
        /// The token of a temporary `access_key_id`.
        session_token: Option<Secret>,
        /// Send unsigned requests, for a public bucket.
        #[serde(default)]
        anonymous: bool,
        tls: Option<Tls>,
    }

    /// The objects of an S3 bucket.
    S3SourceConfig {
        /// Skip the keys that contain this after `prefix`. With `/`, subfolders are not read.
        pub delimiter: Option<String>,
        /// Read only the keys that end with this.
        #[serde(default)]
        pub suffix: String,
        /// Skip empty objects. An empty object whose key ends with `/` is always skipped.
        #[serde(default)]
        pub skip_empty: bool,
        /// How an object is split into messages.
        #[serde(default)]
        pub format: SourceFormat,
        /// Skip blank lines.
        #[serde(default = "enabled")]
        pub skip_blank: bool,
        /// How the objects are compressed. Default: detected from each object's first bytes.
        pub compression: Option<Compression>,
        /// The largest object, line or row after decompression, up to 1 GiB. An object that is read in
        /// lines or rows can be of any size.
        #[serde(default = "mebibytes::<16>")]
        pub max_message_size: Size,
        /// Skip objects that are older than this: a time, `start` for the step's first start, or a
        /// duration before that start, such as `24h`.
        pub since: Option<String>,
        /// Keep running, and look for new objects this often. Default: read once, and end.
        pub poll: Option<Period>,
        /// Wait until nothing has changed for this long, and then read once.
        pub quiet: Option<Period>,
    }

    /// Write objects to an S3 bucket.
    S3SinkConfig {
        /// How records are written in an object.
        #[serde(default)]
        pub format: SinkFormat,
        /// How to compress each object. Parquet uses Snappy unless this is `none`, and allows no
        /// other value. Avro compresses its blocks instead, with deflate for `gzip`. Default for other formats: `none`.
        pub compression: Option<Compression>,
        /// The field to write. Default: the whole record, or for `lines` a `message`.
        pub body: Option<Shorthand<String, FieldName>>,
        /// The Avro or Protobuf schema, as a file or a table.
        pub schema: Option<Shorthand<SchemaFile, WriterSchema>>,
        /// What separates CSV cells. Default: a comma.
        pub delimiter: Option<char>,
        /// Put `'` before CSV text that a spreadsheet would run as a formula.
        #[serde(default = "enabled")]
        pub escape_formulas: bool,
        /// How many of a Parquet decimal's 38 digits follow the point, from 0 to 38: one number for
        /// all decimal fields, or a table such as `{ price = 2 }`. Default: 18.
        pub scale: Option<Scale>,
        /// Gather records into objects by size and age, whatever the batches are. Their messages are
        /// acknowledged once the object is stored. Default: on if `prefix` has a field or a time.
        pub roll: Option<Roll>,
        /// The zone of the times in `prefix`, such as `Europe/Oslo`. Default: UTC.
        pub timezone: Option<String>,
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum SourceFormat {
    /// One message for each object.
    #[default]
    Whole,
    /// One message for each line.
    Lines,
    /// One JSON object on each line, whose members are the fields.
    Jsonl,
    /// One message for each row, whose columns are the fields.
    Parquet,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum SinkFormat {
    /// Each record's body on a line.
    #[default]
    Lines,
    /// Each record on a line, as a JSON object.
    Jsonl,
    /// A header in each object, then a row for each record.
    Csv,
    /// A column for each field.
    Parquet,
    /// An Avro container file.
    Avro,
    /// Protobuf messages, each after its length.
    Protobuf,
    /// One MessagePack value after the other.
    Msgpack,
}
