//! Makes one request from a record, or from several of one batch.

use std::borrow::Cow;

use bytes::Bytes;
use http::{
    HeaderMap, HeaderName, HeaderValue, Method,
    header::{AUTHORIZATION, CONTENT_TYPE},
};
use serde::de::IgnoredAny;
use sha2::{Digest, Sha256};
use url::Url;
use weir_core::{
    Layout,
    records::{Records, Value},
};
use weir_formats::body::Body;
use weir_manifest::{BodyFormat, Key, Problem, RECORD_ID, Size};

use super::url::UrlTemplate;
use crate::common::{BuildContext, encoding::body_keys};
use crate::http::{
    config::{BatchFormat, HttpSinkConfig, check_request_size, parse_method},
    headers::{JSON, JSON_LINES, RecordHeaders, content_type, parse_name, parse_value},
};

const MAX_KEY_BYTES: usize = 1024;

/// A request without its login.
pub(super) struct Request {
    pub method: Method,
    pub url: Url,
    pub headers: HeaderMap,
    pub body: Option<Bytes>,
}

/// A record that can be a part of a request.
pub(super) struct Item<'a> {
    pub row: usize,
    body: Cow<'a, [u8]>,
}

pub(super) struct RequestTemplate {
    pub method: Method,
    url: UrlTemplate,
    headers: RecordHeaders,
    /// The header, and the column of the key.
    idempotency: Option<(HeaderName, usize)>,
    /// `None` for a method without a body.
    pub body: Option<Body>,
    content_type: &'static str,
    pub batch: Option<BatchFormat>,
    max_size: Size,
}

impl RequestTemplate {
    pub fn plan(
        config: &HttpSinkConfig,
        url: UrlTemplate,
        key: &Key,
        layout: &Layout,
        context: BuildContext<'_>,
    ) -> Result<Self, Problem> {
        check_request_size(key, config.max_request_size)?;
        let method = parse_method(
            config.method.as_deref().unwrap_or("POST"),
            &key.join("method"),
        )?;
        let has_body = ![Method::GET, Method::HEAD].contains(&method);
        if !has_body && (config.body.is_some() || config.format.is_some() || config.batch.is_some())
        {
            let problem = key
                .join("method")
                .problem(format!("a {method} has no body"));
            return Err(problem.fix("remove `body`, `format` and `batch`, or use \"POST\""));
        }
        let mut headers = RecordHeaders::plan(&config.headers, layout, key)?;
        if config.batch.is_some() && (url.has_fields() || headers.has_fields()) {
            let cause =
                "a request for a whole batch cannot have one record's fields in its URL or headers";
            return Err(key
                .join("batch")
                .problem(cause)
                .fix("remove those fields, or `batch`"));
        }
        let idempotency = plan_idempotency(config, &mut headers, key, layout)?;

        // In a batch, a record's id must stay with it.
        let id = layout.kept(RECORD_ID).filter(|&it| {
            config.batch.is_none()
                && idempotency
                    .as_ref()
                    .is_some_and(|(_, column)| *column == it)
        });
        let metadata = Vec::from_iter(headers.kept().into_iter().chain(id));
        let mut keys = body_keys!(config);
        // A step without a child that only passes messages on must not wrap them in an object.
        let is_relay = context.manifest.child.is_none()
            && (layout.own, layout.column("message")) == (1, Some(0));
        let is_record = keys.body.is_none() && !is_relay;
        keys.format = (keys.format).or(is_record.then_some(BodyFormat::Json));
        let body = keys.plan(&metadata, layout, key, context)?;
        if config.batch.is_some() && matches!(&body, Body::Encoded(it) if it.is_binary()) {
            let problem = key.join("batch").problem("a batch joins records as text");
            return Err(problem.fix("remove `batch`, or write plain JSON"));
        }
        Ok(Self {
            method,
            url,
            headers,
            idempotency,
            content_type: match config.batch {
                None => content_type(&body, layout),
                Some(BatchFormat::Array) => JSON,
                Some(BatchFormat::Jsonl) => JSON_LINES,
            },
            body: has_body.then_some(body),
            batch: config.batch,
            max_size: config.max_request_size,
        })
    }

    pub fn sets_login(&self) -> bool {
        self.headers.sets(&AUTHORIZATION)
    }

    /// An error is the reason why the record cannot be sent.
    pub fn item<'a>(&self, records: &'a Records, row: usize) -> Result<Item<'a>, String> {
        let body = (self.body.as_ref())
            .map(|it| it.bytes(records, row))
            .transpose()?
            .unwrap_or_default();
        let is_json =
            || str::from_utf8(&body).is_ok_and(|it| serde_json::from_str::<IgnoredAny>(it).is_ok());
        // Its text must not be able to add records of its own.
        match (self.batch, &self.body) {
            (_, Some(Body::Json(_) | Body::Record(_))) | (None, _) => {}
            (Some(BatchFormat::Array), _) if !is_json() => {
                return Err("its body is not JSON".to_owned());
            }
            (Some(BatchFormat::Jsonl), _) if body.contains(&b'\n') => {
                return Err("its body has a line break".to_owned());
            }
            (Some(BatchFormat::Jsonl), _) if body.trim_ascii().is_empty() => {
                return Err("its body is blank".to_owned());
            }
            (Some(_), _) => {}
        }
        Ok(Item { row, body })
    }

    /// `items` are at least one. An error is the reason why they cannot be sent together.
    pub fn request(&self, records: &Records, items: &[Item<'_>]) -> Result<Request, String> {
        let first = items[0].row;
        let (url, mut headers) = (
            self.url.of(records, first)?,
            self.headers.of(records, first)?,
        );
        if let Some((name, column)) = &self.idempotency {
            let key = self.key(items.iter().map(|it| records.value(*column, it.row)));
            headers.extend(key?.map(|it| (name.clone(), it)));
        }
        let body = self.body.as_ref().map(|_| self.join(items)).transpose()?;
        if body.is_some() {
            (headers.entry(CONTENT_TYPE)).or_insert(HeaderValue::from_static(self.content_type));
        }
        Ok(Request {
            method: self.method.clone(),
            url,
            headers,
            body,
        })
    }

    /// That of a batch is a digest of its records' keys. There is none if a record has none.
    fn key<'a>(
        &self,
        keys: impl Iterator<Item = Value<'a>>,
    ) -> Result<Option<HeaderValue>, String> {
        let mut digest = Sha256::new();
        for key in keys {
            let bytes = key.to_bytes();
            if bytes.is_empty() {
                return Ok(None);
            }
            if self.batch.is_none() {
                return match bytes.len() <= MAX_KEY_BYTES {
                    true => parse_value(key).map(Some),
                    false => Err(format!("is longer than {MAX_KEY_BYTES} bytes")),
                }
                .map_err(|cause| format!("its `idempotency_key` {cause}"));
            }
            digest.update((bytes.len() as u64).to_be_bytes());
            digest.update(bytes);
        }
        parse_value(Value::String(&format!("{:.32x}", digest.finalize()))).map(Some)
    }

    fn join(&self, items: &[Item<'_>]) -> Result<Bytes, String> {
        let [open, between, close] = match self.batch {
            None => ["", "", ""],
            Some(BatchFormat::Array) => ["[", ",", "]"],
            Some(BatchFormat::Jsonl) => ["", "\n", "\n"],
        };
        let bodies = Vec::from_iter(items.iter().map(|it| &*it.body));
        let marks = open.len() + between.len() * (items.len() - 1) + close.len();
        if marks + bodies.iter().map(|it| it.len()).sum::<usize>() > self.max_size.0 {
            return Err(format!(
                "it is larger than `max_request_size` ({})",
                self.max_size
            ));
        }
        Ok([
            open.as_bytes(),
            &bodies.join(between.as_bytes()),
            close.as_bytes(),
        ]
        .concat()
        .into())
    }
}

fn plan_idempotency(
    config: &HttpSinkConfig,
    headers: &mut RecordHeaders,
    key: &Key,
    layout: &Layout,
) -> Result<Option<(HeaderName, usize)>, Problem> {
    let header_key = key.join("idempotency_header");
    let name = config.idempotency_header.as_deref();
    let name = parse_name(name.unwrap_or("idempotency-key"), &header_key)?;
    // A message's own key would make all of its records look like repeats of the first.
    headers.never_forward(name.clone());
    let column = match &config.idempotency_key {
        Some(it) => Some(layout.require(&it.field, &key.join("idempotency_key"))?),
        None => layout.kept(RECORD_ID),
    };
    match column {
        None if config.idempotency_header.is_some() => Err(header_key
            .problem("there is no key to send")
            .fix("set `idempotency_key`, or add `weir_record_id` to `keep`")),
        Some(_) if headers.sets(&name) => Err((key.join("headers"))
            .problem(format!("`{name}` already has the idempotency key"))
            .fix("take it out of `headers`")),
        _ => Ok(column.map(|it| (name, it))),
    }
}
