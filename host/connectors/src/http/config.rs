//! The keys of `type = "http"` and `type = "reply"`.

use http::Method;
use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;
use weir_manifest::{
    BodyFormat, Count, FieldName, Key, Names, Period, Problem, RegistryConfig, SchemaFile, Secret,
    Setting, Shorthand, Size, Tls, WriterSchema,
    defaults::{count, mebibytes, seconds},
    within,
};

use super::replies::Replies;
use crate::common::oauth::OAuth;

/// An HTTP server. It answers each request once its messages are delivered.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct HttpSourceConfig {
    /// The `HOST:PORT` to listen at. Beyond loopback it needs `token` or `hmac`.
    pub listen: String,
    /// The path to accept, such as `/events`. One that ends in `/*` stands for all below it. Default:
    /// every path.
    pub path: Option<String>,
    /// The methods to accept. Default: `POST` and `PUT`.
    pub methods: Option<Names>,
    /// What a body holds. Default: `jsonl` if its `Content-Type` is one of JSON Lines, else `whole`.
    pub format: Option<RequestFormat>,
    /// It needs `certificate` or `pkcs12`. With `ca` it admits only senders whose certificate that
    /// authority signed.
    pub tls: Option<Tls>,
    /// The bearer token that each request must have.
    pub token: Option<Secret>,
    pub hmac: Option<Hmac>,
    /// The largest body, both before and after gzip, up to 1 GiB.
    #[serde(default = "mebibytes::<8>")]
    pub max_request_size: Size,
    /// Connections at once, up to 65,536. A request on a further one gets 503.
    #[serde(default = "count::<512>")]
    pub max_connections: Count,
    /// The time that a sender has for a request's headers, and its longest pause in sending a body or
    /// reading an answer. It also closes idle connections.
    #[serde(default = "seconds::<10>")]
    pub read_timeout: Period,
    /// A request gets 429 if the step has had no room for it for this long.
    #[serde(default = "seconds::<5>")]
    pub queue_timeout: Period,
    /// A request gets 503 if it is not delivered this long after it arrived.
    #[serde(default = "seconds::<30>")]
    pub timeout: Period,
    /// Not a key. The source and its replies are built apart, and have only these keys in common.
    #[serde(skip)]
    pub(super) replies: Replies,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum RequestFormat {
    /// One message.
    Whole,
    /// A message on each line that is not blank.
    Jsonl,
}

/// The signature that each request must have.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Hmac {
    /// The key that the sender signs with.
    pub secret: Secret,
    /// What is signed, and how the signature is sent. Default: `body`.
    #[serde(default)]
    pub scheme: HmacScheme,
    /// The header that has the signature. Default: `X-Hub-Signature-256`, or that of `scheme`.
    pub header: Option<String>,
    /// The hash function. Default: `sha256`.
    #[serde(default)]
    pub algorithm: HmacAlgorithm,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum HmacScheme {
    /// The body alone, in hex or Base64, perhaps after a prefix such as `sha256=`.
    #[default]
    Body,
    /// An id, a time and the body, as the Standard Webhooks specification says.
    StandardWebhooks,
    /// A time and the body, as in `Stripe-Signature`.
    Stripe,
}

#[derive(Clone, Copy, Debug, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum HmacAlgorithm {
    Sha1,
    #[default]
    Sha256,
    Sha512,
}

/// Send records to an HTTP service.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct HttpSinkConfig {
    /// In its path and its query, `{name}` stands for that field of the record.
    pub url: Secret,
    /// Default: `POST`. `GET` and `HEAD` send no body.
    pub method: Option<String>,
    /// Headers by name, or `{ field = "name" }` for a field of pairs.
    #[serde(default)]
    pub headers: IndexMap<String, Setting>,
    /// The field to send. Default: the whole record as a JSON object.
    pub body: Option<Shorthand<String, FieldName>>,
    /// Default: `raw` with `body`, else `json`.
    pub format: Option<BodyFormat>,
    /// The body's schema, as a file or a table.
    pub schema: Option<Shorthand<SchemaFile, WriterSchema>>,
    /// The schema registry whose id starts each Avro, Protobuf or JSON body, as a URL or a table.
    pub registry: Option<Shorthand<Secret, RegistryConfig>>,
    /// Sends one request for each batch, in this form. Default: one for each record.
    pub batch: Option<BatchFormat>,
    /// Requests at once, up to 1,024. With more than one, records arrive out of order.
    #[serde(default = "count::<1>")]
    pub concurrency: Count,
    /// The field by which the service can tell a repeated request. Default: `weir_record_id`, if it is
    /// in `keep`.
    pub idempotency_key: Option<Shorthand<String, FieldName>>,
    /// The header for that key. Default: `Idempotency-Key`.
    pub idempotency_header: Option<String>,
    /// A bearer token.
    pub token: Option<Secret>,
    /// For basic authentication. Default: the one in `url`.
    pub username: Option<String>,
    /// Default: the one in `url`.
    pub password: Option<Secret>,
    pub oauth: Option<OAuth>,
    pub tls: Option<Tls>,
    /// The longest wait for an answer. The request is then sent again.
    #[serde(default = "seconds::<30>")]
    pub timeout: Period,
    /// The largest body, up to 1 GiB. A larger batch is divided, and a larger record fails.
    #[serde(default = "mebibytes::<16>")]
    pub max_request_size: Size,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum BatchFormat {
    /// A JSON array.
    Array,
    /// A line for each record.
    Jsonl,
}

/// Answer the HTTP request that each record came from.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ReplyConfig {
    /// From 200 to 599. Default: 200.
    pub status: Option<Setting>,
    /// Headers by name, or `{ field = "name" }` for a field of pairs.
    #[serde(default)]
    pub headers: IndexMap<String, Setting>,
    /// The field to send. Default: `message`, or else the whole record as JSON.
    pub body: Option<Shorthand<String, FieldName>>,
    /// Default: `raw` when there is a body field, else `json`.
    pub format: Option<BodyFormat>,
}

pub(super) fn parse_method(name: &str, key: &Key) -> Result<Method, Problem> {
    let method = Method::from_bytes(name.to_ascii_uppercase().as_bytes()).ok();
    method.filter(|it| it != Method::CONNECT).ok_or_else(|| {
        key.problem("this is not a method that can carry a message")
            .fix("use one such as \"POST\"")
    })
}

pub(super) fn check_request_size(key: &Key, size: Size) -> Result<(), Problem> {
    within(
        key,
        "max_request_size",
        size,
        Size(1)..=Size::mebibytes(1024),
    )
}

pub(super) fn require_time(key: &Key, name: &str, time: Period) -> Result<(), Problem> {
    time.nonzero().map(drop).ok_or_else(|| {
        let problem = key
            .join(name)
            .problem(format!("`{name}` cannot be turned off"));
        problem.fix("write a time such as \"10s\"")
    })
}
