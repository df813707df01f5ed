//! Converts records to bulk items. A record is stored once the server has confirmed its own item.

use std::sync::Arc;

use async_trait::async_trait;
use http::{Method, StatusCode};
use serde::de::IgnoredAny;
use weir_core::{
    ConnectorError, Layout, Sink, SinkWriter, WriteOutcome,
    records::{FieldType, Records, Value},
};
use weir_formats::body::Body;
use weir_manifest::{Key, Problem, Setting};

use super::{
    bulk::{Bulk, FILTER, Item, action_line},
    cluster::Cluster,
    config::{Action, ElasticsearchSinkConfig},
};
use crate::common::{
    BuildContext,
    outgoing::unsendable,
    poll::fingerprint,
    setting::{self, ValueSource},
};

/// The limit on an id, index or routing value. A longer id would fail its whole request.
const MAX_NAME_BYTES: usize = 512;

/// The keys that address a document, and the fields that they default to. The server rejects a
/// document with such a member.
const ADDRESS: [(&str, &str); 3] = [("index", "_index"), ("id", "_id"), ("routing", "_routing")];

/// Appends the document for a record's body. An error says why the record cannot be sent.
type Encode = fn(&str, &mut Vec<u8>) -> Result<(), String>;

pub(super) struct SinkPlan {
    description: String,
    pub bulk: Bulk,
    /// In the order of [`ADDRESS`].
    address: [Option<ValueSource>; 3],
    action: Option<Action>,
    /// The column of `version`.
    version: Option<usize>,
    body: Body,
    pub encode: Encode,
}

impl SinkPlan {
    pub fn new(
        config: &ElasticsearchSinkConfig,
        key: &Key,
        layout: &Layout,
        body: Body,
        context: BuildContext<'_>,
    ) -> Result<Self, Problem> {
        let cluster = Cluster::plan(&config.shared(), key, context)?;
        let plan = |at: usize, setting: &Option<Setting>| {
            let (key, default) = (key.join(ADDRESS[at].0), layout.column(ADDRESS[at].1));
            let value_source = setting
                .as_ref()
                .map(|it| ValueSource::plan(it, layout, &key))
                .transpose()?;
            value_source
                .iter()
                .try_for_each(|it| it.check(&key, address_text).map(drop))?;
            Ok::<_, Problem>(value_source.or(default.map(ValueSource::Column)))
        };
        let address = [
            plan(0, &config.index)?,
            plan(1, &config.id)?,
            plan(2, &config.routing)?,
        ];
        let index = constant_index(config);
        if address[0].is_none() {
            return Err(no_index(key));
        }
        if let Some(ValueSource::Constant(_)) = address[1] {
            let problem = key
                .join("id")
                .problem("every record would be the same document");
            return Err(problem.fix("write `id = { field = \"name\" }`"));
        }
        let replaces = address[1].is_some() && config.action != Some(Action::Create);
        let version = plan_version(config, replaces, layout, key)?;
        let mut options = vec![("filter_path", FILTER.to_owned())];
        options.extend(config.pipeline.clone().map(|it| ("pipeline", it)));
        Ok(Self {
            description: cluster.describe(index.as_deref().unwrap_or("*")),
            bulk: Bulk {
                cluster,
                options,
                has_many_indices: index.is_none(),
            },
            address,
            action: config.action,
            version,
            body,
            encode: encode_document,
        })
    }

    /// Whether a record may replace a document that is newer than it.
    pub fn overwrites_blindly(&self) -> bool {
        self.address[1].is_some() && self.action != Some(Action::Create) && self.version.is_none()
    }

    pub fn into_sink(self) -> Box<dyn Sink> {
        Box::new(ElasticsearchSink(Arc::new(self)))
    }

    /// An error says why the record cannot be sent.
    fn item(&self, records: &Records, row: usize) -> Result<Item, String> {
        let [index, id, routing] = [0, 1, 2].map(|at| {
            let value = self.address[at].as_ref().map(|it| it.value(records, row));
            let name = value
                .filter(|it| *it != Value::Null)
                .map(address_text)
                .transpose();
            name.map_err(|cause| format!("its `{}` {cause}", ADDRESS[at].0))
        });
        let (index, id, routing) = (index?.ok_or("its `index` is null")?, id?, routing?);
        let action = match (self.action, &id) {
            (Some(Action::Index), _) | (None, Some(_)) => "index",
            _ => "create",
        };
        let version = self.version.filter(|_| id.is_some());
        let version = version.map(|column| match records.value(column, row) {
            Value::Integer(number @ 0..) | Value::Timestamp(number @ 0..) => Ok(number),
            _ => Err("its `version` is null, negative or before 1970"),
        });
        let version = version.transpose()?;
        let mut lines = action_line(action, &index, id.as_deref(), routing.as_deref(), version);
        let body = self.body.bytes(records, row)?;
        let text = str::from_utf8(&body).unwrap_or_default();
        (self.encode)(text, &mut lines)?;
        lines.push(b'\n');
        Ok(Item {
            row,
            lines,
            ignores_conflict: id.is_some() && (action == "create" || version.is_some()),
            target: id.map(|id| fingerprint([index, id])),
        })
    }
}

pub(super) fn no_index(key: &Key) -> Problem {
    key.problem("there is no index to write to")
        .fix("set `index`")
}

/// The body of an output record. A whole record leaves out the fields of [`ADDRESS`].
pub(super) fn plan_body(
    config: &ElasticsearchSinkConfig,
    key: &Key,
    layout: &Layout,
) -> Result<Body, Problem> {
    let address = Vec::from_iter(ADDRESS.iter().filter_map(|it| layout.column(it.1)));
    Body::plan(config.body.as_deref(), config.format, &address, layout, key)
}

fn encode_document(text: &str, out: &mut Vec<u8>) -> Result<(), String> {
    if !text.trim_start().starts_with('{') || serde_json::from_str::<IgnoredAny>(text).is_err() {
        let cause =
            "its body is not a JSON object; `format = \"json\"` sends the whole record as one";
        return Err(cause.to_owned());
    }
    Value::Json(text).write_json(out);
    Ok(())
}

/// The column of `version`.
fn plan_version(
    config: &ElasticsearchSinkConfig,
    replaces: bool,
    layout: &Layout,
    key: &Key,
) -> Result<Option<usize>, Problem> {
    let Some(name) = &config.version else {
        return Ok(None);
    };
    let key = key.join("version");
    if !replaces {
        let problem = key.problem("this sink replaces no document");
        return Err(problem.fix("set `id`, and remove `action = \"create\"`; or remove `version`"));
    }
    let column = layout.require(&name.field, &key)?;
    match layout.fields[column].kind {
        FieldType::Integer | FieldType::Timestamp => Ok(Some(column)),
        other => Err(key
            .problem(format!("`{}` has the type {other}", name.field))
            .fix("name an integer or a timestamp field")),
    }
}

pub(super) fn constant_index(config: &ElasticsearchSinkConfig) -> Option<String> {
    match config.index.as_ref()? {
        Setting::Constant(constant) => address_text(setting::constant_value(constant)).ok(),
        Setting::Field(_) => None,
    }
}

/// Converts an id, index or routing value. An error completes a sentence about the value.
fn address_text(value: Value<'_>) -> Result<String, String> {
    let name = Some(setting::text(value)?).filter(|it| (1..=MAX_NAME_BYTES).contains(&it.len()));
    name.ok_or_else(|| format!("is not 1 to {MAX_NAME_BYTES} bytes long"))
}

#[derive(Clone)]
struct ElasticsearchSink(Arc<SinkPlan>);

#[async_trait]
impl Sink for ElasticsearchSink {
    fn description(&self) -> String {
        self.0.description.clone()
    }

    async fn connect(&mut self) -> Result<Box<dyn SinkWriter>, ConnectorError> {
        let cluster = &self.0.bulk.cluster;
        match cluster.send(cluster.request(Method::GET, "")).await?.0 {
            // Accept a login that may only write, and a gateway that has only some routes.
            StatusCode::OK | StatusCode::FORBIDDEN | StatusCode::NOT_FOUND => {
                Ok(Box::new(self.clone()))
            }
            status => Err(cluster.http.status_error(status, "check `url`")),
        }
    }
}

#[async_trait]
impl SinkWriter for ElasticsearchSink {
    async fn write(&mut self, records: &Records) -> Result<WriteOutcome, ConnectorError> {
        let (mut items, mut refused) = (Vec::new(), Vec::new());
        for row in 0..records.rows() {
            match self.0.item(records, row) {
                Ok(item) => items.push(item),
                Err(cause) => refused.push(unsendable(row, &cause)),
            }
        }
        let mut outcome = self.0.bulk.write(&items).await?;
        outcome.refused.extend(refused);
        Ok(outcome)
    }
}
