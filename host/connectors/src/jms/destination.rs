//! A queue or topic, with its broker's address and login.

use std::sync::Arc;

use percent_encoding::percent_decode_str;
use weir_core::ConnectorError;
use weir_manifest::{Key, Problem, Size, within};

use super::config::SharedKeys;
use crate::common::{
    BuildContext,
    failover::Failover,
    net::{Scheme, Server},
};

const SCHEMES: [Scheme; 6] = [
    ("stomp", false, 61613),
    ("stomp+ssl", true, 61612),
    ("stomps", true, 61612),
    ("amqp", false, 5672),
    ("amqps", true, 5671),
    ("amqp+ssl", true, 5671),
];

#[derive(Clone)]
pub(super) struct Destination {
    /// At the first address, except in the copies that [`Self::connect`] makes.
    pub server: Server,
    pub addresses: Arc<Failover>,
    pub name: String,
    pub is_topic: bool,
    pub max_message_size: Size,
    /// The name under which the broker knows the step.
    pub client_id: String,
}

impl Destination {
    pub fn plan(
        config: &SharedKeys,
        key: &Key,
        context: BuildContext<'_>,
    ) -> Result<Self, Problem> {
        let (name, is_topic) = match (&config.queue, &config.topic) {
            (Some(name), None) | (None, Some(name)) if !name.trim().is_empty() => {
                (name.clone(), config.topic.is_some())
            }
            _ => {
                let problem = key.problem("which destination is it?");
                return Err(problem.fix("set either `queue` or `topic`"));
            }
        };
        let max_message_size = config.max_message_size;
        within(
            key,
            "max_message_size",
            max_message_size,
            Size(1)..=Size::mebibytes(1024),
        )?;
        if config.url.expose().trim().starts_with("failover:") {
            let problem = key.join("url").problem("this URL is for Java clients");
            return Err(problem.fix("name the first broker here, and the others in `failover`"));
        }
        let tls = config.tls.as_ref();
        let server = Server::plan(
            &config.url,
            config.username.as_deref(),
            config.password.as_ref(),
            tls,
            &SCHEMES,
            key,
            context,
        )?;
        let (first, others) = (server.remote.clone(), config.failover.as_ref());
        Ok(Self {
            server,
            addresses: Arc::new(Failover::plan(first, others, tls, key, context)?),
            name,
            is_topic,
            max_message_size,
            client_id: context.full_name(),
        })
    }

    /// Calls `open` with this destination at each of the broker's addresses, until one works.
    pub async fn connect<T, F>(&self, open: impl Fn(Self) -> F) -> Result<T, ConnectorError>
    where
        F: Future<Output = Result<T, ConnectorError>>,
    {
        let at = |remote| {
            let mut destination = self.clone();
            destination.server.remote = remote;
            open(destination)
        };
        self.addresses.connect(at).await
    }

    pub fn is_stomp(&self) -> bool {
        self.server.url.scheme().starts_with("stomp")
    }

    pub fn vhost(&self) -> Option<String> {
        let path = self
            .server
            .url
            .path()
            .strip_prefix('/')
            .filter(|it| !it.is_empty())?;
        Some(percent_decode_str(path).decode_utf8_lossy().into_owned())
    }

    pub fn kind(&self) -> &'static str {
        if self.is_topic { "topic" } else { "queue" }
    }

    pub fn describe(&self) -> String {
        format!(
            "{} `{}` on {}",
            self.kind(),
            self.name,
            self.server.remote.endpoint
        )
    }

    /// The error is permanent, because the message would arrive on every new connection.
    pub fn too_large(&self) -> ConnectorError {
        let max_message_size = self.max_message_size;
        ConnectorError::Permanent(format!(
            "a message is larger than `max_message_size` ({max_message_size}); raise that"
        ))
    }
}
