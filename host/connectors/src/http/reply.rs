//! The sink that leaves each record for the request that it came from.

use std::sync::Arc;

use async_trait::async_trait;
use http::StatusCode;
use weir_core::{
    ConnectorError, Layout, Sink, SinkWriter, WriteOutcome,
    records::{Field, FieldType, Records, Value},
};
use weir_formats::body::Body;
use weir_manifest::{Ack, Key, Problem};

use super::{
    config::ReplyConfig,
    headers::{RecordHeaders, content_type},
    replies::{REQUEST_FIELD, Replies, Reply},
};
use crate::common::{
    BuildContext,
    outgoing::unsendable,
    setting::{OptionalSetting, SettingsPlanner, integer_in},
};

#[derive(Clone)]
pub(super) struct ReplySink(Arc<Plan>);

struct Plan {
    /// `None` in a redrive, where nobody waits for an answer.
    replies: Option<Replies>,
    request_column: usize,
    status: OptionalSetting<StatusCode>,
    headers: RecordHeaders,
    body: Body,
    content_type: &'static str,
}

impl ReplySink {
    pub fn plan(
        config: &ReplyConfig,
        replies: Replies,
        key: &Key,
        layout: &Layout,
        context: BuildContext<'_>,
    ) -> Result<Self, Problem> {
        if context.manifest.batch.ack == Ack::Received {
            let cause = "a request would be answered before its reply is made";
            return Err(Key::new("batch")
                .join("ack")
                .problem(cause)
                .fix("remove `ack`"));
        }
        let mut settings = SettingsPlanner::new(layout, key);
        let headers = RecordHeaders::plan(&config.headers, layout, key)?;
        let metadata = Vec::from_iter(headers.kept());
        let body = Body::plan(
            config.body.as_deref(),
            config.format,
            &metadata,
            layout,
            key,
        )?;
        Ok(Self(Arc::new(Plan {
            replies: context.will_read_source.then_some(replies),
            request_column: layout.fields.len(),
            status: settings.plan_or("status", &config.status, None, status)?,
            headers,
            content_type: content_type(&body, layout),
            body,
        })))
    }
}

fn status(value: Value<'_>) -> Result<StatusCode, String> {
    StatusCode::from_u16(integer_in(value, 200, 599)? as u16).map_err(|it| it.to_string())
}

impl Plan {
    fn add(&self, records: &Records, row: usize) -> Result<(), String> {
        let Some(replies) = &self.replies else {
            return Ok(());
        };
        let Value::Integer(id) = records.value(self.request_column, row) else {
            return Err(
                "it comes from a whole batch, a window or a timer, and not from one request"
                    .to_owned(),
            );
        };
        let record = Reply {
            status: self.status.get(records, row)?.unwrap_or(StatusCode::OK),
            headers: self.headers.of(records, row)?,
            content_type: self.content_type,
            body: self.body.bytes(records, row)?.into_owned(),
            is_lines: false,
        };
        replies.add(id, record)
    }
}

#[async_trait]
impl Sink for ReplySink {
    fn description(&self) -> String {
        "the reply to its request".to_owned()
    }

    fn native_fields(&self) -> Vec<Field> {
        vec![Field::new(REQUEST_FIELD, FieldType::Integer)]
    }

    async fn connect(&mut self) -> Result<Box<dyn SinkWriter>, ConnectorError> {
        Ok(Box::new(self.clone()))
    }
}

#[async_trait]
impl SinkWriter for ReplySink {
    async fn write(&mut self, records: &Records) -> Result<WriteOutcome, ConnectorError> {
        let refusal = |row| Some(unsendable(row, &self.0.add(records, row).err()?));
        Ok(Vec::from_iter((0..records.rows()).filter_map(refusal)).into())
    }
}
