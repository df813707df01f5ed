//! Turns each write into a request, and divides a refused batch until its bad records are found.

use std::sync::Arc;

use async_trait::async_trait;
use sha2::{Digest, Sha256};
use weir_core::{
    ConnectorError, Deferred, Layout, Requests, RowFailure, Sink, SinkWriter, WriteOutcome,
    records::Records,
};
use weir_manifest::{Key, Problem, within};

use super::{
    login::Login,
    request::RequestTemplate,
    service::{Service, Verdict, plan_server},
    url::{UrlTemplate, split_origin},
};
use crate::{
    common::{BuildContext, outgoing::unsendable},
    http::config::{HttpSinkConfig, require_time},
};

const MAX_CONCURRENCY: usize = 1024;

pub(in crate::http) struct HttpSink {
    description: String,
    writer: HttpWriter,
    concurrency: usize,
    has_connected: bool,
}

#[derive(Clone)]
struct HttpWriter {
    template: Arc<RequestTemplate>,
    service: Arc<Service>,
}

impl HttpSink {
    pub fn plan(
        config: &HttpSinkConfig,
        key: &Key,
        layout: &Layout,
        context: BuildContext<'_>,
    ) -> Result<Self, Problem> {
        within(
            key,
            "concurrency",
            config.concurrency.0,
            1..=MAX_CONCURRENCY,
        )?;
        require_time(key, "timeout", config.timeout)?;
        let (server, url_key) = (plan_server(config, key, context)?, key.join("url"));
        let (_, rest) = split_origin(config.url.expose(), &url_key)?;
        let url = UrlTemplate::plan(&server.server.url, rest, layout, &url_key)?;
        let has_fields = url.has_fields();
        let template = Arc::new(RequestTemplate::plan(config, url, key, layout, context)?);
        // The path is the secret of many a webhook. Yet a redrive finds a record's sink by this text.
        let origin = server.server.url.origin().ascii_serialization();
        let mut description = format!("{} to {origin}", template.method);
        if (context.manifest.sinks().filter(|it| it.kind() == "http")).count() > 1 {
            description += &format!(", path #{:.6x}", Sha256::digest(rest));
        }
        let service = Arc::new(Service {
            login: Login::plan(config, &server.server, template.sets_login(), key, context)?,
            server,
            timeout: config.timeout.0,
            has_fields,
        });
        Ok(Self {
            description,
            writer: HttpWriter { template, service },
            concurrency: config.concurrency.0,
            has_connected: false,
        })
    }
}

#[async_trait]
impl Sink for HttpSink {
    fn description(&self) -> String {
        self.description.clone()
    }

    fn requests(&self) -> Option<Requests> {
        Some(Requests {
            concurrency: self.concurrency,
            is_per_record: self.writer.template.batch.is_none(),
        })
    }

    async fn connect(&mut self) -> Result<Box<dyn SinkWriter>, ConnectorError> {
        if let Some(body) = &self.writer.template.body {
            body.prepare().await?;
        }
        if !self.has_connected {
            self.writer.service.probe().await?;
            self.has_connected = true;
        }
        Ok(Box::new(self.writer.clone()))
    }
}

#[async_trait]
impl SinkWriter for HttpWriter {
    async fn write(&mut self, records: &Records) -> Result<WriteOutcome, ConnectorError> {
        let (mut items, mut outcome) = (Vec::new(), WriteOutcome::default());
        for row in 0..records.rows() {
            match self.template.item(records, row) {
                Ok(item) => items.push(item),
                Err(cause) => outcome.refused.push(unsendable(row, &cause)),
            }
        }
        // The last of these is sent next, so that the records stay in order.
        let mut groups = Vec::from_iter(Some(&items[..]).filter(|it| !it.is_empty()));
        while let Some(group) = groups.pop() {
            let row = group[0].row;
            let verdict = match self.template.request(records, group) {
                Ok(request) => self.service.send(&request).await?,
                Err(cause) => Verdict::Refused(unsendable(row, &cause).reason),
            };
            match verdict {
                Verdict::Stored => {}
                Verdict::Refused(_) if group.len() > 1 => {
                    let (first, second) = group.split_at(group.len() / 2);
                    groups.extend([second, first]);
                }
                Verdict::Refused(reason) => outcome.refused.push(RowFailure::new(row, reason)),
                Verdict::Later(cause) => {
                    let rows = items
                        .iter()
                        .map(|it| it.row)
                        .filter(|&it| it >= row)
                        .collect();
                    outcome.deferred = Some(Deferred { rows, cause });
                    break;
                }
            }
        }
        Ok(outcome)
    }
}
