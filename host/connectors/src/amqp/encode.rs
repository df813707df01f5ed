//! Encodes a record as a message: its routing key, headers, properties and body.

use std::borrow::Cow;

use lapin::{
    BasicProperties,
    types::{FieldTable, ShortString},
};
use weir_core::{
    Layout,
    records::{Records, Value},
};
use weir_formats::body::Body;
use weir_manifest::{Constant, Key, Manifest, Problem};

use super::{
    config::{AmqpSinkConfig, Property},
    headers, properties,
    short_string::{parse_name, short_string},
    topology::Topology,
};
use crate::common::{
    outgoing::is_redefined,
    setting::{Headers, ValueSource},
};

const PERSISTENT: u8 = 2;
const TRANSIENT: u8 = 1;

/// RabbitMQ also routes to the keys in these headers, so those of a source message must not be
/// forwarded.
const ROUTING_HEADERS: [&str; 2] = ["CC", "BCC"];

pub(super) struct OutgoingMessage<'a> {
    pub routing_key: ShortString,
    pub properties: BasicProperties,
    pub body: Cow<'a, [u8]>,
}

pub(super) struct MessageEncoder {
    routing_key: ValueSource,
    headers: Headers,
    /// The column of [`properties::native`], if the sink needs it to restore the types of headers.
    pub native: Option<usize>,
    defaults: BasicProperties,
    /// A later entry overrides an earlier one.
    properties: Vec<(Property, ValueSource)>,
    pub body: Body,
}

impl MessageEncoder {
    /// `plan_body` gets the columns that are sent beside the body.
    pub fn plan(
        config: &AmqpSinkConfig,
        topology: &Topology,
        layout: &Layout,
        key: &Key,
        manifest: &Manifest,
        plan_body: impl FnOnce(&[usize]) -> Result<Body, Problem>,
    ) -> Result<Self, Problem> {
        let is_from_amqp = layout.native.contains(&properties::native());
        // Another source's `type` or `priority` is data, not an AMQP property.
        let kept = |name: &str| layout.kept(name).filter(|_| is_from_amqp);
        let headers = Headers::plan(&config.headers, layout, key)?;
        let mut metadata = Vec::from_iter(headers.kept.into_iter().chain(kept("routing_key")));

        let mut properties = Vec::new();
        for (property, name) in properties::ALL {
            let Some(column) = kept(name).filter(|_| !is_redefined(manifest, name)) else {
                continue;
            };
            metadata.push(column);
            // The broker refuses another user's id, and `persistent` decides the mode.
            if !matches!(property, Property::UserId | Property::DeliveryMode) {
                properties.push((property, ValueSource::Column(column)));
            }
        }
        for (&property, setting) in &config.properties {
            let key = key.join("properties").join(properties::name(property));
            let value_source = ValueSource::plan(setting, layout, &key)?;
            value_source.check(&key, |it| properties::set(Default::default(), property, it))?;
            properties.push((property, value_source));
        }

        for (text, _) in &headers.named {
            let key = key.join("headers").join(text);
            parse_name(text, &key)?;
            if ROUTING_HEADERS.contains(&text.as_str()) {
                let problem = key.problem("RabbitMQ keeps this header for a list of routes");
                return Err(problem.fix("add a `[[downstream]]` for each route"));
            }
        }

        let body = plan_body(&metadata)?;
        let mode = if config.persistent {
            PERSISTENT
        } else {
            TRANSIENT
        };
        let mut defaults = BasicProperties::default().with_delivery_mode(mode);
        if let Some(content_type) = body.content_type(layout) {
            defaults = defaults.with_content_type(content_type.into());
        }
        Ok(Self {
            routing_key: routing_key(config, topology, kept("routing_key"), layout, key)?,
            native: (is_from_amqp && !headers.columns.is_empty()).then_some(layout.fields.len()),
            headers,
            defaults,
            properties,
            body,
        })
    }

    /// An error says why the broker can never accept the record.
    pub fn encode<'a>(
        &self,
        records: &'a Records,
        row: usize,
    ) -> Result<OutgoingMessage<'a>, String> {
        let routing_key = short_string(self.routing_key.value(records, row))
            .map_err(|cause| format!("its routing key {cause}"))?;
        let mut properties = self.defaults.clone();
        for (property, value_source) in &self.properties {
            properties =
                properties::set(properties, *property, value_source.value(records, row))
                    .map_err(|cause| format!("its `{}` {cause}", properties::name(*property)))?;
        }
        let table = self.header_table(records, row)?;
        if !table.inner().is_empty() {
            properties = properties.with_headers(table);
        }
        Ok(OutgoingMessage {
            routing_key,
            properties,
            body: self.body.bytes(records, row)?,
        })
    }

    fn header_table(&self, records: &Records, row: usize) -> Result<FieldTable, String> {
        let original = self
            .native
            .and_then(|at| properties::decode(records.value(at, row)));
        let original = original.as_ref().and_then(|it| it.headers().as_ref());
        let pairs = self.headers.pairs(records, row);
        let pairs = pairs
            .filter(|it| !ROUTING_HEADERS.contains(&it.0))
            .map(|(name, bytes)| {
                // The `headers` field is untyped, so an unchanged header gets its original type
                // back.
                let typed = original.and_then(|table| table.inner().get(name));
                let typed = typed.filter(|it| headers::to_bytes(it).as_deref() == bytes);
                let plain = || headers::from_value(bytes.map_or(Value::Null, Value::Binary));
                (name, typed.cloned().unwrap_or_else(plain))
            });
        let named = self.headers.named(records, row);
        let mut table = FieldTable::default();
        for (name, value) in pairs.chain(named.map(|(name, it)| (name, headers::from_value(it)))) {
            let name = short_string(Value::String(name))
                .map_err(|cause| format!("the name of one of its headers {cause}"))?;
            table.insert(name, value);
        }
        Ok(table)
    }
}

fn routing_key(
    config: &AmqpSinkConfig,
    topology: &Topology,
    kept: Option<usize>,
    layout: &Layout,
    key: &Key,
) -> Result<ValueSource, Problem> {
    let constant = |text: &str| ValueSource::Constant(Constant::Text(text.to_owned()));
    let at = key.join("routing_key");
    let value_source = match (&config.routing_key, topology.exchange(), kept) {
        (Some(setting), ..) => ValueSource::plan(setting, layout, &at)?,
        // On the default exchange a kept key would lead back to the source's queue.
        (None, Some(_), Some(column)) => ValueSource::Column(column),
        _ if let Some(routing_key) = topology.routing_key() => constant(routing_key.as_str()),
        (None, Some(_), None) => constant(""),
        (None, None, _) => {
            let problem = key.problem("the messages have nowhere to go");
            return Err(problem.fix("add `queue`, `exchange` or `routing_key`"));
        }
    };
    value_source.check(&at, short_string)?;
    Ok(value_source)
}
