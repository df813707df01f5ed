//! Validates the sink's keys, and encodes one row as a message.

use std::{
    borrow::Cow,
    io::Write,
    sync::{Arc, Mutex},
};

use flate2::{Compression, write::ZlibEncoder};
use weir_core::{
    Layout, lock,
    records::{Records, Value},
};
use weir_formats::body::Body;
use weir_manifest::{Key, Problem, Size, within};

use crate::{
    common::{
        BuildContext,
        setting::{Headers, OptionalSetting, SettingsPlanner, text},
    },
    rocketmq::{
        client::{
            cluster::Cluster,
            protocol::{NAME_SEPARATOR, PROPERTY_SEPARATOR, is_system_property, java_hash},
        },
        config::RocketmqSinkConfig,
    },
};

/// The broker's limit on the bytes of properties, less those that it adds itself.
const MAX_PROPERTIES: usize = 32_000;

pub(crate) struct ProducerSettings {
    pub cluster: Arc<Cluster>,
    tag: OptionalSetting<String>,
    keys: OptionalSetting<String>,
    order_by: OptionalSetting<String>,
    properties: Headers,
    pub body: Body,
    pub retries: usize,
    compress_above: Size,
    level: Compression,
    /// The message ID of a write's first record. Records that are written again keep their IDs.
    first_id: Mutex<u128>,
}

pub(crate) struct OutgoingMessage<'a> {
    pub row: usize,
    pub body: Cow<'a, [u8]>,
    pub is_compressed: bool,
    pub properties: String,
    /// The hash of `order_by`, which chooses the queue.
    pub order_hash: Option<u32>,
}

/// Refuses text with a separator, which would end the property and start another.
fn property(value: Value<'_>) -> Result<String, String> {
    let text = text(value)
        .ok()
        .filter(|it| !it.contains([NAME_SEPARATOR, PROPERTY_SEPARATOR]));
    text.ok_or_else(|| "is not plain text".to_owned())
}

impl ProducerSettings {
    /// `plan_body` gets the columns that are sent beside the body.
    pub fn plan(
        config: &RocketmqSinkConfig,
        key: &Key,
        layout: &Layout,
        context: BuildContext<'_>,
        plan_body: impl FnOnce(&[usize]) -> Result<Body, Problem>,
    ) -> Result<Self, Problem> {
        within(key, "compression_level", config.compression_level.0, 1..=9)?;
        within(key, "retries", config.retries.0, 0..=100)?;
        let mut settings = SettingsPlanner::new(layout, key);
        Ok(Self {
            cluster: Cluster::plan(config.shared(), key, context)?.into(),
            tag: settings.plan("tag", &config.tag, property)?,
            keys: settings.plan("keys", &config.keys, property)?,
            order_by: settings.plan("order_by", &config.order_by, text)?,
            properties: settings.headers(&config.headers)?,
            body: plan_body(&settings.columns)?,
            retries: config.retries.0,
            compress_above: config.compress_above,
            level: Compression::new(config.compression_level.0 as u32),
            first_id: fastrand::u128(..).into(),
        })
    }

    /// Call this after a write has succeeded, so that the next one gets new IDs.
    pub fn renew_ids(&self) {
        *lock(&self.first_id) = fastrand::u128(..);
    }

    /// An error says why no broker could ever accept the record.
    pub fn encode<'a>(
        &'a self,
        records: &'a Records,
        row: usize,
    ) -> Result<OutgoingMessage<'a>, String> {
        let mut body = self
            .body
            .within(self.cluster.config.max_message_size, records, row)?;
        let is_compressed = self
            .compress_above
            .nonzero()
            .is_some_and(|it| body.len() > it);
        if is_compressed {
            let mut encoder = ZlibEncoder::new(Vec::new(), self.level);
            body = (encoder.write_all(&body).and_then(|()| encoder.finish()))
                .expect("a Vec takes any write")
                .into();
        }
        let id = lock(&self.first_id).wrapping_add(row as u128);
        let mut all = vec![
            ("UNIQ_KEY".to_owned(), Some(format!("{id:032X}"))),
            ("WAIT".to_owned(), Some("true".to_owned())),
            ("TAGS".to_owned(), self.tag.get(records, row)?),
            ("KEYS".to_owned(), self.keys.get(records, row)?),
        ];
        for (name, value) in self.properties.by_name(records, row) {
            let invalid = |cause| format!("one of its `headers` {cause}");
            if name.is_empty() || is_system_property(name) {
                return Err(invalid("has no name, or one of RocketMQ's own".to_owned()));
            }
            let value = property(value).map_err(invalid)?;
            if value.is_empty() {
                return Err(invalid("is empty, and a broker would drop it".to_owned()));
            }
            all.push((property(Value::String(name)).map_err(invalid)?, Some(value)));
        }
        let pairs = all
            .iter()
            .filter_map(|(name, it)| Some((name, it.as_ref()?)));
        let properties: String = pairs
            .map(|(name, it)| format!("{name}{NAME_SEPARATOR}{it}{PROPERTY_SEPARATOR}"))
            .collect();
        if properties.len() > MAX_PROPERTIES {
            return Err(format!(
                "its `headers`, `tag` and `keys` pass {MAX_PROPERTIES} bytes"
            ));
        }
        let order_hash = self
            .order_by
            .get(records, row)?
            .map(|it| java_hash(&it).unsigned_abs());
        Ok(OutgoingMessage {
            row,
            body,
            is_compressed,
            properties,
            order_hash,
        })
    }
}
