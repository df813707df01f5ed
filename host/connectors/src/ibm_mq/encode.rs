//! Turns a record into the descriptor and data of a message.

use std::collections::{HashMap, HashSet};

use libmqm_sys::{self as mq, MQBYTE24, MQCHAR8, MQCHAR48, MQLONG, MQMD};
use weir_core::{
    Layout,
    records::{Field, Records, Value},
};
use weir_formats::body::Body;
use weir_manifest::{Key, Problem, Size};

use super::{
    config::IbmMqSinkConfig,
    mqmd::{UTF_8, default_descriptor, padded},
    properties::{self, Property},
};
use crate::common::{
    BuildContext,
    encoding::body_keys,
    outgoing::kept_metadata,
    setting::{Headers, OptionalSetting, SettingsPlanner, integer_in, text},
};

/// Common character sets that encode ASCII's characters as ASCII does.
const ASCII_COMPATIBLE: [MQLONG; 12] = [
    367, 437, 819, 850, 858, 912, 923, 1250, 1251, 1252, 5346, 5348,
];

pub(super) struct MessageEncoder {
    format: OptionalSetting<MQCHAR8>,
    ccsid: OptionalSetting<i64>,
    correlation_id: OptionalSetting<MQBYTE24>,
    reply_to_queue: OptionalSetting<MQCHAR48>,
    reply_to_manager: OptionalSetting<MQCHAR48>,
    priority: OptionalSetting<i64>,
    persistent: bool,
    properties: Headers,
    /// The column of [`properties::types_field`], if the source is IBM MQ too.
    types_column: Option<usize>,
    pub body: Body,
    is_binary: bool,
    max_size: Size,
}

impl MessageEncoder {
    pub fn plan(
        config: &IbmMqSinkConfig,
        key: &Key,
        layout: &Layout,
        context: BuildContext<'_>,
    ) -> Result<Self, Problem> {
        let body = |columns: &[usize]| body_keys!(config).plan(columns, layout, key, context);
        Self::with_body(config, key, layout, context, body)
    }

    pub fn for_dead_letters(
        config: &IbmMqSinkConfig,
        key: &Key,
        context: BuildContext<'_>,
    ) -> Result<Self, Problem> {
        let layout = Layout::of_dead_letters();
        Self::with_body(config, key, &layout, context, |_| Ok(Body::DeadLetter))
    }

    /// `plan_body` gets the columns that are sent beside the body.
    fn with_body(
        config: &IbmMqSinkConfig,
        key: &Key,
        layout: &Layout,
        context: BuildContext<'_>,
        plan_body: impl FnOnce(&[usize]) -> Result<Body, Problem>,
    ) -> Result<Self, Problem> {
        let kept = kept_metadata(layout, context)?;
        let mut settings = SettingsPlanner::new(layout, key);
        let mut queue_name = |name: &'static str, setting| {
            settings.plan_or(name, setting, kept(name), |it| padded(&text(it)?))
        };
        let reply_to_queue = queue_name("reply_to_queue", &config.reply_to_queue)?;
        let reply_to_manager =
            queue_name("reply_to_queue_manager", &config.reply_to_queue_manager)?;
        let name = "message_format";
        let format = settings.plan_or(name, &config.message_format, kept(name), |it| {
            padded(&text(it)?)
        })?;
        let name = "ccsid";
        let ccsid = settings.plan_or(name, &config.ccsid, kept(name), |it| {
            integer_in(it, 1, 65535)
        })?;
        let name = "correlation_id";
        let correlation_id =
            settings.plan_or(name, &config.correlation_id, kept(name), parse_identifier)?;
        let name = "priority";
        let priority = settings.plan_or(name, &config.priority, kept(name), |it| {
            integer_in(it, 0, 9)
        })?;
        let properties = settings.headers(&config.headers)?;
        let body = plan_body(&settings.columns)?;
        let has_types =
            layout.native.contains(&properties::types_field()) && !properties.columns.is_empty();
        Ok(Self {
            format,
            ccsid,
            correlation_id,
            reply_to_queue,
            reply_to_manager,
            priority,
            persistent: config.persistent,
            properties,
            types_column: has_types.then_some(layout.fields.len()),
            is_binary: body.is_binary(layout),
            body,
            max_size: config.max_message_size,
        })
    }

    /// The source's native fields that it needs as further columns.
    pub fn native_fields(&self) -> Vec<Field> {
        Vec::from_iter(self.types_column.map(|_| properties::types_field()))
    }

    /// An error says why the record can never be sent.
    pub fn encode(&self, records: &Records, row: usize) -> Result<(MQMD, Vec<u8>), String> {
        let body = self.body.within(self.max_size, records, row)?;
        let (default, text_format) = (default_descriptor(), padded("MQSTR")?);
        let default_format = match self.is_binary {
            true => default.Format,
            false => text_format,
        };
        let format = self.format.get(records, row)?.unwrap_or(default_format);
        let ccsid = self
            .ccsid
            .get(records, row)?
            .map_or(UTF_8, |it| it as MQLONG);
        let correlation_id = self.correlation_id.get(records, row)?;
        let reply_to_queue = self.reply_to_queue.get(records, row)?;
        let reply_to_manager = self.reply_to_manager.get(records, row)?;
        let priority = self.priority.get(records, row)?;
        let mut descriptor = MQMD {
            Format: format,
            CodedCharSetId: ccsid,
            CorrelId: correlation_id.unwrap_or_default(),
            ReplyToQ: reply_to_queue.unwrap_or(default.ReplyToQ),
            ReplyToQMgr: reply_to_manager.unwrap_or(default.ReplyToQMgr),
            Priority: priority.map_or(default.Priority, |it| it as MQLONG),
            Persistence: match self.persistent {
                true => mq::MQPER_PERSISTENT,
                false => mq::MQPER_NOT_PERSISTENT,
            },
            ..default
        };
        let is_in_ccsid = ccsid == UTF_8 || body.is_ascii() && ASCII_COMPATIBLE.contains(&ccsid);
        if format == text_format && !self.is_binary && !is_in_ccsid {
            return Err("its body is UTF-8, and its `ccsid` says otherwise".to_owned());
        }
        let header = properties::encode(&mut descriptor, &self.properties(records, row))?;
        Ok((descriptor, [&header, &*body].concat()))
    }

    /// If several fields of pairs have a name, the last field wins. `headers` itself wins over all.
    fn properties<'a>(&'a self, records: &'a Records, row: usize) -> Vec<Property<'a>> {
        let pairs = |column: usize| match records.value(column, row) {
            Value::Pairs(pairs) => Vec::from_iter(pairs.iter()),
            _ => Vec::new(),
        };
        // Keyed by name and value, because the type may not suit a value that the child changed.
        let types = self.types_column.map(pairs).unwrap_or_default().into_iter();
        let types = HashMap::<_, _>::from_iter(types.filter_map(|(name, typed)| {
            let (kind, value) = str::from_utf8(typed?).ok()?.split_once(':')?;
            Some(((name, value.as_bytes()), kind))
        }));
        let from_pair = |(name, bytes): (&'a str, Option<&'a [u8]>)| Property {
            name,
            value: bytes.map_or(Value::Null, Value::Binary),
            kind: bytes.and_then(|it| types.get(&(name, it)).copied()),
        };
        let named = self.properties.named(records, row);
        let named = Vec::from_iter(named.map(|(name, value)| Property {
            name,
            value,
            kind: None,
        }));
        let fields = self.properties.columns.iter();
        let fields = fields.map(|&it| Vec::from_iter(pairs(it).into_iter().map(from_pair)));
        let mut all = Vec::<Property<'a>>::new();
        for later in fields.chain([named]) {
            let names = HashSet::<_>::from_iter(later.iter().map(|it| it.name));
            all.retain(|it| !names.contains(it.name));
            all.extend(later);
        }
        all
    }
}

fn parse_identifier(value: Value<'_>) -> Result<MQBYTE24, String> {
    let bytes = hex::decode(value.to_bytes())
        .ok()
        .filter(|it| it.len() <= 24);
    let bytes = bytes.ok_or("is not up to 24 bytes in hexadecimal")?;
    Ok(std::array::from_fn(|at| {
        bytes.get(at).copied().unwrap_or(0)
    }))
}
