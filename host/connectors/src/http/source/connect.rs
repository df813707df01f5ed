//! Validates the source's keys, and opens its port.

use std::sync::{Arc, atomic::AtomicU64};

use async_trait::async_trait;
use tokio::net::TcpListener;
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;
use tracing::Instrument;
use weir_core::{ConnectorError, ReadOptions, Source, SourceDescriptor, SourceReader};
use weir_manifest::{Endpoint, Key, Problem, within};

use super::{
    access::is_loopback,
    fields::{dead_letter_fields, source_fields},
    handler::Handler,
    listener::Listener,
    queue::Queue,
    reader::HttpReader,
    rules::Rules,
};
use crate::{
    common::{BuildContext, confine, tls},
    http::{config::HttpSourceConfig, replies::Replies},
};

pub(in crate::http) struct HttpSource {
    descriptor: SourceDescriptor,
    endpoint: Endpoint,
    tls: Option<TlsAcceptor>,
    max_connections: usize,
    rules: Arc<Rules>,
    replies: Replies,
    /// How many messages have been numbered, on all connections.
    count: Arc<AtomicU64>,
}

impl HttpSource {
    pub fn plan(
        config: &HttpSourceConfig,
        key: &Key,
        context: BuildContext<'_>,
    ) -> Result<Self, Problem> {
        let endpoint =
            confine::admit_listener(context.listen, &config.listen, &key.join("listen"))?;
        let rules = Rules::plan(config, key, context.manifest)?;
        if rules.access.is_open() && !is_loopback(endpoint.host()) {
            let cause = "anyone who reaches this address could send messages";
            return Err(key
                .join("listen")
                .problem(cause)
                .fix("set `token` or `hmac`, or listen at 127.0.0.1"));
        }
        within(key, "max_connections", config.max_connections.0, 1..=65_536)?;
        let plan_tls = |it| tls::server(it, context.folder, &key.join("tls"));
        let fields = source_fields(config.format);
        Ok(Self {
            descriptor: SourceDescriptor {
                description: format!("HTTP listener at {endpoint}"),
                dead_letter_fields: dead_letter_fields(&fields.fields, context),
                position_unit: "message",
                unsettled_note: "gets no 2xx answer, so its sender must send it again",
                can_reject: true,
                is_listener: true,
                ..fields
            },
            endpoint,
            tls: config
                .tls
                .as_ref()
                .map(plan_tls)
                .transpose()?
                .map(Into::into),
            max_connections: config.max_connections.0,
            rules: Arc::new(rules),
            replies: config.replies.clone(),
            count: Arc::default(),
        })
    }

    async fn bind(&self) -> Result<TcpListener, ConnectorError> {
        let at = &self.endpoint;
        let bound = TcpListener::bind((at.host(), at.port)).await;
        let bound = bound.and_then(|it| Ok((it.local_addr()?, it)));
        let (address, socket) = bound.map_err(|error| {
            ConnectorError::Transient(format!(
                "cannot listen at {at} ({error}); free it, or change `listen`"
            ))
        })?;
        if self.rules.access.is_open() && !address.ip().to_canonical().is_loopback() {
            return Err(ConnectorError::Permanent(format!(
                "{at} is {address}, which is beyond loopback; set `token` or `hmac`"
            )));
        }
        let scheme = if self.tls.is_some() { "https" } else { "http" };
        tracing::info!("listening at {scheme}://{address}");
        Ok(socket)
    }
}

#[async_trait]
impl Source for HttpSource {
    fn descriptor(&self) -> &SourceDescriptor {
        &self.descriptor
    }

    async fn connect(
        &mut self,
        options: &ReadOptions,
    ) -> Result<Box<dyn SourceReader>, ConnectorError> {
        let socket = self.bind().await?;
        let (queue, closed) = (Arc::<Queue>::default(), CancellationToken::new());
        let listener = Arc::new(Listener {
            handler: Handler::new(self.rules.clone(), queue.clone(), closed.clone()),
            tls: self.tls.clone(),
            max_connections: self.max_connections,
            closed: closed.clone(),
        });
        Ok(Box::new(HttpReader {
            queue,
            fields: options.fields.clone(),
            replies: self.replies.clone(),
            count: self.count.clone(),
            open: Default::default(),
            listener: tokio::spawn(listener.serve(socket).in_current_span()),
            closing: closed.drop_guard(),
        }))
    }
}
