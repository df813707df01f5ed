//! Encodes a record as a JMS message, whatever the protocol.

use std::{borrow::Cow, collections::HashMap, time::Duration};

use indexmap::IndexMap;
use serde_json::{Map, Value as Json, value::RawValue};
use weir_core::{
    Layout,
    records::{Records, Value},
};
use weir_formats::body::Body;
use weir_manifest::{Key, Period, Problem, Size};

use super::{
    config::JmsSinkConfig,
    fields::{DEFAULT_PRIORITY, native},
};
use crate::common::{
    BuildContext,
    outgoing::kept_metadata,
    setting::{Headers, OptionalSetting, SettingsPlanner, integer_in, text},
};

/// What `keep = ["jms_headers"]` stands for.
pub(super) const JMS_HEADERS: [&str; 5] = [
    "message_type",
    "correlation_id",
    "reply_to",
    "jms_type",
    "priority",
];

#[derive(Clone, Copy)]
enum MessageType {
    Text,
    Bytes,
    Map,
}

pub(super) enum Content<'a> {
    Text(String),
    Bytes(Cow<'a, [u8]>),
    /// No value is an object or an array.
    Map(Map<String, Json>),
}

pub(super) struct OutgoingMessage<'a> {
    pub content: Content<'a>,
    pub properties: IndexMap<&'a str, Value<'a>>,
    /// The original types of the kept properties, by name.
    pub types: HashMap<&'a str, &'a str>,
    pub correlation_id: Option<String>,
    pub reply_to: Option<String>,
    pub jms_type: Option<String>,
    pub priority: u8,
    pub persistent: bool,
    /// Milliseconds since 1970.
    pub timestamp: i64,
    pub time_to_live: Option<Duration>,
}

pub(super) struct MessageEncoder {
    kind: OptionalSetting<MessageType>,
    correlation_id: OptionalSetting<String>,
    reply_to: OptionalSetting<String>,
    jms_type: OptionalSetting<String>,
    priority: OptionalSetting<i64>,
    properties: Headers,
    /// The column of [`native`], if the source is JMS too.
    pub types: Option<usize>,
    pub body: Body,
    is_binary: bool,
    persistent: bool,
    time_to_live: Option<Duration>,
    limit: Size,
}

impl MessageEncoder {
    /// `plan_body` gets the columns that are sent beside the body.
    pub fn plan(
        config: &JmsSinkConfig,
        layout: &Layout,
        key: &Key,
        context: BuildContext<'_>,
        plan_body: impl FnOnce(&[usize]) -> Result<Body, Problem>,
    ) -> Result<Self, Problem> {
        let kept = kept_metadata(layout, context)?;
        let mut settings = SettingsPlanner::new(layout, key);
        let kind = settings.plan_or(
            "message_type",
            &config.message_type,
            kept("message_type"),
            kind,
        )?;
        let mut plan_text =
            |name: &'static str, setting| settings.plan_or(name, setting, kept(name), text);
        let correlation_id = plan_text("correlation_id", &config.correlation_id)?;
        let reply_to = plan_text("reply_to", &config.reply_to)?;
        let jms_type = plan_text("jms_type", &config.jms_type)?;
        let priority =
            settings.plan_or("priority", &config.priority, kept("priority"), priority)?;
        let properties = settings.headers(&config.headers)?;
        let body = plan_body(&settings.columns)?;
        let has_types = layout.native.contains(&native()) && !properties.columns.is_empty();
        Ok(Self {
            types: has_types.then_some(layout.fields.len()),
            kind,
            correlation_id,
            reply_to,
            jms_type,
            priority,
            properties,
            is_binary: body.is_binary(layout),
            body,
            persistent: config.persistent,
            time_to_live: config.time_to_live.and_then(Period::nonzero),
            limit: config.max_message_size,
        })
    }

    /// Sends the first column as a persistent text message.
    pub fn text(limit: Size) -> Self {
        Self {
            kind: OptionalSetting::unset(kind),
            correlation_id: OptionalSetting::unset(text),
            reply_to: OptionalSetting::unset(text),
            jms_type: OptionalSetting::unset(text),
            priority: OptionalSetting::unset(priority),
            properties: Headers::default(),
            types: None,
            body: Body::Raw(0),
            is_binary: false,
            persistent: true,
            time_to_live: None,
            limit,
        }
    }

    /// An error says why the broker can never accept the record.
    pub fn encode<'a>(
        &'a self,
        records: &'a Records,
        row: usize,
    ) -> Result<OutgoingMessage<'a>, String> {
        let body = self.body.within(self.limit, records, row)?;
        let content = match (self.kind.get(records, row)?, text(Value::Binary(&body))) {
            (Some(MessageType::Map), _) => Content::Map(map(&body)?),
            (Some(MessageType::Text), text) => {
                Content::Text(text.map_err(|it| format!("its body {it}"))?)
            }
            (None, Ok(text)) if !self.is_binary => Content::Text(text),
            _ => Content::Bytes(body),
        };
        let properties = self.properties.by_name(records, row);
        if properties.keys().any(|it| is_reserved(it)) {
            return Err("the name of one of its `headers` is empty, or is JMS's own".to_owned());
        }
        Ok(OutgoingMessage {
            content,
            types: self.kept_types(records, row, &properties),
            properties,
            correlation_id: self.correlation_id.get(records, row)?,
            reply_to: self.reply_to.get(records, row)?,
            jms_type: self.jms_type.get(records, row)?,
            priority: (self.priority.get(records, row)?).map_or(DEFAULT_PRIORITY, |it| it as u8),
            persistent: self.persistent,
            timestamp: jiff::Timestamp::now().as_millisecond(),
            time_to_live: self.time_to_live,
        })
    }

    /// The `headers` field is untyped, so an unchanged property gets its original type back.
    fn kept_types<'a>(
        &self,
        records: &'a Records,
        row: usize,
        properties: &IndexMap<&'a str, Value<'a>>,
    ) -> HashMap<&'a str, &'a str> {
        let Some(Value::Pairs(types)) = self.types.map(|at| records.value(at, row)) else {
            return HashMap::new();
        };
        let unchanged = types.iter().filter_map(|(name, typed)| {
            let (kind, value) = str::from_utf8(typed?).ok()?.split_once(':')?;
            let is_set = self.properties.named.iter().any(|it| it.0 == name);
            (!is_set && properties.get(name) == Some(&Value::String(value))).then_some((name, kind))
        });
        unchanged.collect()
    }
}

impl OutgoingMessage<'_> {
    pub fn expiration(&self) -> Option<i64> {
        Some(self.timestamp + self.time_to_live?.as_millis() as i64)
    }
}

/// A broker would treat a property with such a name as a JMS header.
fn is_reserved(name: &str) -> bool {
    name.is_empty()
        || name
            .strip_prefix("JMS")
            .is_some_and(|it| !it.starts_with(['X', '_']))
}

fn kind(value: Value<'_>) -> Result<MessageType, String> {
    match text(value)?.to_lowercase().as_str() {
        "text" => Ok(MessageType::Text),
        "bytes" => Ok(MessageType::Bytes),
        "map" => Ok(MessageType::Map),
        _ => Err("is not `text`, `bytes` or `map`".to_owned()),
    }
}

fn priority(value: Value<'_>) -> Result<i64, String> {
    integer_in(value, 0, 9)
}

fn map(body: &[u8]) -> Result<Map<String, Json>, String> {
    let not_flat = || "a map message takes a JSON object with no object or array in it".to_owned();
    let members: IndexMap<String, &RawValue> =
        serde_json::from_slice(body).map_err(|_| not_flat())?;
    let too_long = "a number in its map has more digits than a long or a double holds; send it as \
                    a string";
    let entry = |(name, raw): (String, &RawValue)| match raw.get().parse() {
        Ok(Json::Object(_) | Json::Array(_)) | Err(_) => Err(not_flat()),
        Ok(Json::Number(it)) if !it.is_i64() && !fits_double(raw.get()) => Err(too_long.to_owned()),
        Ok(value) => Ok((name, value)),
    };
    members.into_iter().map(entry).collect()
}

/// Whether the double nearest to `number` preserves all of its significant digits.
fn fits_double(number: &str) -> bool {
    const MAX_DIGITS: usize = 40;
    let digits = |text: &str| {
        let mantissa = text.split(['e', 'E']).next().unwrap_or_default();
        mantissa
            .replace(['-', '.'], "")
            .trim_matches('0')
            .to_owned()
    };
    let wanted = digits(number);
    let places = wanted.len().clamp(1, MAX_DIGITS) - 1;
    (number.parse::<f64>()).is_ok_and(|it| {
        digits(&format!("{it:.places$e}")) == wanted || digits(&format!("{it:e}")) == wanted
    })
}
