//! Encodes one row as a Kafka record.

use std::borrow::Cow;

use rdkafka::message::{Header, OwnedHeaders};
use weir_core::{
    ConnectorError, Layout,
    records::{FieldType, Records, Value},
};
use weir_formats::{body::Body, encoding::Input};
use weir_manifest::{BodyFormat, Key, Problem, Setting};

use crate::{
    common::{
        BuildContext,
        encoding::{BodyKeys, body_keys, uses_registry},
        setting::{
            Headers, OptionalSetting, SettingsPlanner, ValueSource, constant_value, integer_in,
        },
    },
    kafka::{client::topic::topic_name, config::KafkaSinkConfig},
};

/// The most bytes that lengths and attributes add to a record, and to a header.
const RECORD_OVERHEAD: usize = 40;
const HEADER_OVERHEAD: usize = 10;

pub(crate) struct OutgoingRecord<'a> {
    pub row: usize,
    pub topic: Cow<'a, str>,
    pub key: Option<Cow<'a, [u8]>>,
    /// `None` is a tombstone.
    pub body: Option<Cow<'a, [u8]>>,
    pub headers: Option<OwnedHeaders>,
    pub partition: Option<i32>,
    pub timestamp: Option<i64>,
    /// An upper bound on its bytes in a batch, before compression.
    pub size: usize,
}

pub(crate) struct RecordEncoder {
    topic: ValueSource,
    /// `None` if the topic comes from a field.
    pub fixed_topic: Option<String>,
    key: Option<ValueSource>,
    /// `None` if the key is sent as it is.
    key_encoder: Option<Body>,
    partition: OptionalSetting<i32>,
    timestamp: OptionalSetting<i64>,
    headers: Headers,
    body: Body,
}

impl RecordEncoder {
    /// `section` is the sink's place in the manifest.
    /// `plan_body` gets the columns that are sent beside the body.
    pub fn plan(
        config: &KafkaSinkConfig,
        layout: &Layout,
        section: &Key,
        context: BuildContext<'_>,
        plan_body: impl FnOnce(&[usize]) -> Result<Body, Problem>,
    ) -> Result<Self, Problem> {
        let topic = ValueSource::plan(&config.topic, layout, &section.join("topic"))?;
        let is_time = |&column: &usize| layout.fields[column].kind == FieldType::Timestamp;
        let kept_time = layout.kept("timestamp").filter(is_time);
        let mut settings = SettingsPlanner::new(layout, section);
        let key = settings.value_source("key", &config.key, layout.kept("key"))?;
        Ok(Self {
            fixed_topic: topic.check(&section.join("topic"), topic_name)?,
            topic,
            key_encoder: plan_key(config, key.as_ref(), layout, section, context)?,
            key,
            partition: settings.plan_or("partition", &config.partition, None, to_partition)?,
            timestamp: settings.plan_or("timestamp", &config.timestamp, kept_time, to_millis)?,
            headers: settings.headers(&config.headers)?,
            body: plan_body(&settings.columns)?,
        })
    }

    /// See [`Body::prepare`].
    pub async fn prepare(&self) -> Result<(), ConnectorError> {
        if let Some(key) = &self.key_encoder {
            key.prepare().await?;
        }
        self.body.prepare().await
    }

    pub fn has_fixed_partition(&self) -> bool {
        self.fixed_topic.is_some() && self.partition.is_constant()
    }

    /// An error says why no broker could ever accept the record.
    pub fn encode<'a>(
        &'a self,
        records: &'a Records,
        row: usize,
    ) -> Result<OutgoingRecord<'a>, String> {
        let key = self.key.as_ref().map(|it| it.value(records, row));
        let topic = match &self.fixed_topic {
            Some(name) => name.into(),
            None => (topic_name(self.topic.value(records, row)))
                .map_err(|cause| format!("its topic {cause}"))?
                .into(),
        };
        let mut headers: Option<OwnedHeaders> = None;
        let mut size = RECORD_OVERHEAD;
        let named = self.headers.named(records, row);
        let named = named.map(|(name, value)| (name, Some(value.to_bytes())));
        let pairs = self.headers.pairs(records, row);
        for (name, value) in pairs
            .map(|(name, it)| (name, it.map(Cow::from)))
            .chain(named)
        {
            let value = value.as_deref();
            size += HEADER_OVERHEAD + name.len() + value.map_or(0, <[u8]>::len);
            headers = Some(
                headers
                    .unwrap_or_default()
                    .insert(Header { key: name, value }),
            );
        }
        let key = match (key, &self.key_encoder) {
            (Some(Value::Null), _) | (None, None) => None,
            (_, Some(encoder)) => {
                Some((encoder.bytes(records, row)).map_err(|it| format!("in its key, {it}"))?)
            }
            (Some(value), None) => Some(value.to_bytes()),
        };
        let body = (!self.body.is_absent(records, row)).then(|| self.body.bytes(records, row));
        let body = body.transpose()?;
        Ok(OutgoingRecord {
            row,
            topic,
            size: size + key.iter().chain(&body).map(|it| it.len()).sum::<usize>(),
            key,
            body,
            headers,
            partition: self.partition.get(records, row)?,
            timestamp: self.timestamp.get(records, row)?,
        })
    }
}

/// `metadata` lists the columns that are sent beside the body.
pub(crate) fn plan_body(
    config: &KafkaSinkConfig,
    metadata: &[usize],
    layout: &Layout,
    section: &Key,
    context: BuildContext<'_>,
) -> Result<Body, Problem> {
    let mut keys = body_keys!(config);
    // The registry may be only the key's.
    keys.registry = (keys.registry)
        .filter(|_| uses_registry(config.format) || !uses_registry(config.key_format));
    keys.plan_with_subject(
        default_subject(config, "value"),
        metadata,
        layout,
        section,
        context,
    )
}

fn plan_key(
    config: &KafkaSinkConfig,
    value: Option<&ValueSource>,
    layout: &Layout,
    section: &Key,
    context: BuildContext<'_>,
) -> Result<Option<Body>, Problem> {
    let keys = BodyKeys {
        body: None,
        format: config.key_format,
        schema: config.key_schema.as_deref(),
        registry: (config.registry.as_deref()).filter(|_| uses_registry(config.key_format)),
    };
    let refuse =
        |name: &str, cause: &str, fix: &str| Err(section.join(name).problem(cause).fix(fix));
    let input = match (value, keys.format) {
        (_, None | Some(BodyFormat::Raw)) if keys.schema.is_none() => return Ok(None),
        (_, None | Some(BodyFormat::Raw)) => {
            return refuse("key_schema", "a raw key has no schema", "set `key_format`");
        }
        (Some(&ValueSource::Column(column)), _) if keys.is_plain() => {
            return Ok(Some(Body::Json(column)));
        }
        (Some(&ValueSource::Column(column)), _) => Input::of_column(column, layout),
        (None, format)
            if uses_registry(format) && (keys.schema.is_some() || keys.registry.is_some()) =>
        {
            Input::of_key_fields(layout)
        }
        _ => {
            return refuse(
                "key_format",
                "this encodes a field, and the key is none",
                "write `key = { field = \"name\" }`",
            );
        }
    };
    let subject = default_subject(config, "key");
    keys.encoded(input, "key_schema", subject, section, context)
        .map(Some)
}

/// Confluent's default strategy, which names a subject after its topic.
fn default_subject(config: &KafkaSinkConfig, suffix: &str) -> Option<String> {
    let Setting::Constant(topic) = &config.topic else {
        return None;
    };
    Some(format!(
        "{}-{suffix}",
        topic_name(constant_value(topic)).ok()?
    ))
}

fn to_partition(value: Value<'_>) -> Result<i32, String> {
    integer_in(value, 0, i32::MAX.into()).map(|number| number as i32)
}

fn to_millis(value: Value<'_>) -> Result<i64, String> {
    let value = match value {
        Value::Timestamp(micros) => Value::Integer(micros.div_euclid(1000)),
        _ => value,
    };
    // librdkafka would replace 0 with the present time.
    integer_in(value, 1, i64::MAX).map_err(|_| {
        "is neither a time after the start of 1970 nor milliseconds since then".to_owned()
    })
}
