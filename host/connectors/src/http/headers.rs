//! The headers of a request or a reply that is made from a record.

use http::{
    HeaderMap, HeaderName, HeaderValue,
    header::{AUTHORIZATION, CONTENT_ENCODING, CONTENT_TYPE},
};
use indexmap::IndexMap;
use weir_core::{
    Layout,
    records::{FieldType, Records, Value},
};
use weir_formats::body::Body;
use weir_manifest::{Key, Problem, Setting, Size};

use crate::common::setting::{Headers, ValueSource};

pub(super) const JSON: &str = "application/json";
pub(super) const JSON_LINES: &str = "application/x-ndjson";

pub(super) const MAX_HEAD: Size = Size(32 << 10);

/// These say where a message goes and where it ends, so only Weir sets them.
const OF_CONNECTION: [&str; 10] = [
    "connection",
    "content-length",
    "expect",
    "host",
    "keep-alive",
    "proxy-authorization",
    "te",
    "trailer",
    "transfer-encoding",
    "upgrade",
];

pub(super) fn content_type(body: &Body, layout: &Layout) -> &'static str {
    match body {
        Body::Raw(column) => match layout.fields[*column].kind {
            FieldType::Binary => "application/octet-stream",
            FieldType::Json | FieldType::Pairs => JSON,
            _ => "text/plain; charset=utf-8",
        },
        Body::Encoded(encoded) => encoded.content_type().unwrap_or("application/octet-stream"),
        Body::DeadLetter | Body::Json(_) | Body::Record(_) => JSON,
    }
}

pub(super) fn parse_name(name: &str, key: &Key) -> Result<HeaderName, Problem> {
    match HeaderName::try_from(name) {
        Ok(name) if OF_CONNECTION.contains(&name.as_str()) => Err(key
            .problem(format!("Weir sets the header `{name}` itself"))
            .fix("remove it")),
        Ok(name) => Ok(name),
        Err(_) => Err(key
            .problem("this is not the name of a header")
            .fix("use letters, digits and `-`")),
    }
}

/// It is marked as sensitive, since any header may hold a secret.
pub(super) fn parse_value(value: Value<'_>) -> Result<HeaderValue, String> {
    let mut value = HeaderValue::from_bytes(&value.to_bytes())
        .map_err(|_| "has a line break or another control character".to_owned())?;
    value.set_sensitive(true);
    Ok(value)
}

pub(super) struct RecordHeaders {
    headers: Headers,
    /// Those of `headers.named`.
    names: Vec<HeaderName>,
    /// These are left out of a field of pairs, where they describe another message.
    not_forwarded: Vec<HeaderName>,
}

impl RecordHeaders {
    pub fn plan(
        settings: &IndexMap<String, Setting>,
        layout: &Layout,
        key: &Key,
    ) -> Result<Self, Problem> {
        let (headers, mut names) = (Headers::plan(settings, layout, key)?, Vec::new());
        for (name, value) in &headers.named {
            let key = key.join("headers").join(name);
            names.push(parse_name(name, &key)?);
            value.check(&key, parse_value)?;
        }
        let not_forwarded = (OF_CONNECTION.map(HeaderName::from_static).into_iter())
            .chain([AUTHORIZATION, CONTENT_ENCODING, CONTENT_TYPE])
            .chain(names.iter().cloned());
        Ok(Self {
            not_forwarded: not_forwarded.collect(),
            headers,
            names,
        })
    }

    pub fn never_forward(&mut self, name: HeaderName) {
        self.not_forwarded.push(name);
    }

    /// The column of `headers`, if that is in `keep`.
    pub fn kept(&self) -> Option<usize> {
        self.headers.kept
    }

    pub fn sets(&self, name: &HeaderName) -> bool {
        self.names.contains(name)
    }

    pub fn has_fields(&self) -> bool {
        let is_field = |it: &(_, ValueSource)| matches!(it.1, ValueSource::Column(_));
        !self.headers.columns.is_empty() || self.headers.named.iter().any(is_field)
    }

    /// An error is the reason why the record cannot be sent.
    pub fn of(&self, records: &Records, row: usize) -> Result<HeaderMap, String> {
        let (mut map, mut size) = (HeaderMap::new(), 0);
        let mut add = |name: HeaderName, value: HeaderValue| {
            size += name.as_str().len() + value.len() + ": \r\n".len();
            (size <= MAX_HEAD.0)
                .then(|| _ = map.append(name, value))
                .ok_or_else(|| format!("its headers are larger than {MAX_HEAD}"))
        };
        for (name, value) in self.headers.pairs(records, row) {
            let name = HeaderName::try_from(name)
                .map_err(|_| "one of its headers has a name that HTTP does not allow")?;
            if let Some(value) = value.filter(|_| !self.not_forwarded.contains(&name)) {
                let value = parse_value(Value::Binary(value));
                add(
                    name,
                    value.map_err(|cause| format!("one of its headers {cause}"))?,
                )?;
            }
        }
        for (name, (_, source)) in self.names.iter().zip(&self.headers.named) {
            let value = source.value(records, row);
            if value != Value::Null {
                let value = parse_value(value).map_err(|cause| format!("its `{name}` {cause}"))?;
                add(name.clone(), value)?;
            }
        }
        Ok(map)
    }
}
