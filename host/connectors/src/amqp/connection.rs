//! A broker's address and login, and connections to it.

use std::{
    io,
    ops::Deref,
    sync::{Arc, Mutex},
};

use async_rs::{Runtime, Tokio, util::RuntimeParts};
use lapin::{
    AsyncTcpStream, Channel, Connection, ConnectionProperties, Consumer, ErrorKind,
    types::{FieldTable, ShortString},
    uri::{AMQPScheme, AMQPUri},
};
use tokio::net::TcpStream;
use tokio_util::compat::TokioAsyncReadCompatExt;
use weir_core::{ConnectorError, lock};
use weir_manifest::{Endpoint, Key, Problem, Tls};

use super::{
    config::SharedKeys,
    error::{ACCESS_REFUSED, NOT_ALLOWED, close_reason, describe},
    frame_filter::{FilterReactor, FrameFilter, Observations},
    short_string::parse_name,
    socket::{ShutdownGuard, secure_with_guard},
    unreadable::UnreadableParts,
};
use crate::common::{
    BuildContext, confine,
    failover::Failover,
    net::{Remote, with_keepalive},
    tls,
};

pub(super) struct Broker {
    uri: AMQPUri,
    nodes: Failover,
    /// The name under which the broker lists the connection.
    connection_name: String,
}

/// An open connection. Dropping it closes the socket, and the broker requeues its unacknowledged
/// messages.
pub(super) struct BrokerConnection {
    _guard: ShutdownGuard,
    connection: Arc<Connection>,
    observations: Arc<Observations>,
}

impl BrokerConnection {
    /// The major and minor version, if the broker is RabbitMQ.
    pub fn rabbitmq_version(&self) -> Option<[u32; 2]> {
        self.observations.rabbitmq_version.get().copied()
    }

    pub fn take_unreadable(&self, channel: u16, tag: u64) -> Option<UnreadableParts> {
        lock(&self.observations.unreadable).remove(&(channel, tag))
    }

    /// A handle for a background task. It does not keep the socket open.
    pub fn shared(&self) -> Arc<Connection> {
        self.connection.clone()
    }
}

impl Deref for BrokerConnection {
    type Target = Connection;

    fn deref(&self) -> &Connection {
        &self.connection
    }
}

impl Broker {
    pub fn plan(
        config: &SharedKeys,
        key: &Key,
        context: BuildContext<'_>,
    ) -> Result<Self, Problem> {
        let mut uri = base_uri(config, key)?;
        if let Some(port) = config.port {
            uri.authority.port = (u16::try_from(port.0).ok().filter(|&port| port > 0))
                .ok_or_else(|| key.join("port").problem("a port is 1 to 65535"))?;
        }
        let endpoint = Endpoint::new(&uri.authority.host, uri.authority.port);
        let address_key = key.join(if config.uri.is_some() { "uri" } else { "host" });
        confine::admit_address(context.connect, &endpoint.to_string(), &address_key)?;
        if let Some(vhost) = &config.vhost {
            uri.vhost = parse_name(vhost, &key.join("vhost"))?.into();
        }
        // The standard reads `amqp://host/` as a vhost with an empty name, which users never
        // intend.
        if uri.vhost.is_empty() {
            uri.vhost = "/".to_owned();
        }
        let login = &mut uri.authority.userinfo;
        if let Some(username) = &config.username {
            login.username = username.to_owned();
        }
        if let Some(password) = &config.password {
            login.password = password.expose().to_owned();
        }
        let tls = (uri.scheme == AMQPScheme::AMQPS).then(|| {
            let (default, host) = (Tls::default(), &uri.authority.host);
            let tls = config.tls.as_ref().unwrap_or(&default);
            tls::Client::plan(tls, host, context.folder, &key.join("tls"))
        });
        let first = Remote {
            endpoint,
            tls: tls.transpose()?,
        };
        let (others, tls) = (config.failover.as_ref(), config.tls.as_ref());
        Ok(Self {
            nodes: Failover::plan(first, others, tls, key, context)?,
            uri,
            connection_name: format!("weir {}", context.full_name()),
        })
    }

    /// Connects to the AMQP 0-9-1 side of a RabbitMQ that JMS reaches at `server` over AMQP 1.0.
    #[cfg(feature = "jms")]
    pub async fn connect_beside(
        server: &crate::common::net::Server,
        vhost: Option<String>,
    ) -> Result<BrokerConnection, ConnectorError> {
        let mut uri = AMQPUri::default();
        uri.authority.host = server.remote.endpoint.host().to_owned();
        uri.authority.port = server.remote.endpoint.port;
        uri.vhost = vhost.unwrap_or(uri.vhost);
        if let Some(username) = &server.username {
            uri.authority.userinfo.username = username.clone();
            uri.authority.userinfo.password = server.password().to_owned();
        }
        let broker = Self {
            uri,
            nodes: server.remote.clone().into(),
            connection_name: "weir".to_owned(),
        };
        broker.connect_to(&server.remote).await
    }

    /// The first address, which names the broker whichever node is in use.
    pub fn address(&self) -> String {
        self.nodes.first().endpoint.to_string()
    }

    pub fn vhost(&self) -> &str {
        &self.uri.vhost
    }

    pub fn username(&self) -> &str {
        &self.uri.authority.userinfo.username
    }

    /// Connects to the first node on which `setup` works too, since a node that is cut off from its
    /// cluster may accept a login and then stay silent.
    pub async fn open<T, F>(
        &self,
        setup: impl Fn(BrokerConnection) -> F,
    ) -> Result<T, ConnectorError>
    where
        F: Future<Output = Result<T, ConnectorError>>,
    {
        let setup = &setup;
        let open = |node| async move { setup(self.connect_to(&node).await?).await };
        self.nodes.connect(open).await
    }

    async fn connect_to(&self, remote: &Remote) -> Result<BrokerConnection, ConnectorError> {
        let endpoint = &remote.endpoint;
        let socket = TcpStream::connect((endpoint.host(), endpoint.port)).await;
        let socket = (socket.and_then(with_keepalive))
            .map_err(|error| self.classify_connect_error(endpoint, &error.into()))?;
        let (stream, _guard) = secure_with_guard(remote, socket).await?;
        let observations = Arc::<Observations>::default();
        let filter = Mutex::new(Some(
            FrameFilter::new(stream, observations.clone()).compat(),
        ));
        let dial = async move |_: AMQPUri, _: Runtime<RuntimeParts<Tokio, FilterReactor>>| {
            let filter = lock(&filter).take();
            let filter = filter.ok_or_else(|| io::Error::from(io::ErrorKind::ConnectionAborted))?;
            Ok(AsyncTcpStream::Plain(filter))
        };
        let runtime = RuntimeParts::new(Tokio::current(), FilterReactor(Tokio::current()));
        let properties = ConnectionProperties::default()
            .with_connection_name(self.connection_name.as_str().into());
        let opened = Connection::connector(self.uri.clone(), runtime.into(), dial, properties);
        Ok(BrokerConnection {
            connection: Arc::new(
                opened
                    .await
                    .map_err(|error| self.classify_connect_error(endpoint, &error))?,
            ),
            _guard,
            observations,
        })
    }

    fn classify_connect_error(&self, address: &Endpoint, error: &lapin::Error) -> ConnectorError {
        let user = self.username();
        match (close_reason(error), error.kind()) {
            (Some((ACCESS_REFUSED, _)), _) => ConnectorError::LoginRefused(format!(
                "the broker at {address} refused the login of user `{user}`; check `username` \
                 and `password`"
            )),
            (Some((NOT_ALLOWED, text)), _) => ConnectorError::Permanent(format!(
                "the broker at {address} said: {text}; check `vhost`, and that user `{user}` may \
                 use it"
            )),
            (_, ErrorKind::IOError(error)) if let Some(it) = tls::classify(error, address) => it,
            (_, ErrorKind::ParsingError(_) | ErrorKind::InvalidProtocolVersion(_)) => {
                ConnectorError::Permanent(format!(
                    "{address} does not answer in AMQP 0-9-1; check the port, and whether it \
                     needs TLS (`amqps://`)"
                ))
            }
            _ => ConnectorError::Transient(format!(
                "cannot reach the broker at {address} ({}); check that it runs, and its host, \
                 port and TLS settings",
                describe(error)
            )),
        }
    }
}

fn base_uri(config: &SharedKeys, key: &Key) -> Result<AMQPUri, Problem> {
    let text = match (&config.uri, &config.host) {
        (Some(uri), None) => uri.expose(),
        (None, Some(host)) => {
            let mut uri = AMQPUri::default();
            uri.authority.host = host.trim_matches(['[', ']']).to_owned();
            if uri.authority.host.matches(':').count() == 1 || host.contains(['/', '@']) {
                let problem = key.join("host").problem("this is more than a host's name");
                return Err(problem.fix("use `port` or `uri` for the rest"));
            }
            if config.tls.is_some() {
                (uri.scheme, uri.authority.port) = (AMQPScheme::AMQPS, 5671);
            }
            return Ok(uri);
        }
        (Some(_), Some(_)) => {
            let problem = key.join("host").problem("the broker is named twice");
            return Err(problem.fix("keep either `uri` or `host`"));
        }
        (None, None) => {
            let problem = key.problem("the broker is not named");
            return Err(problem.fix("add `uri = \"amqp://127.0.0.1:5672/%2f\"`, or `host`"));
        }
    };
    // The parser's own message, or a misread vhost, could show a part of the password.
    let path = text.splitn(4, '/').nth(3).unwrap_or_default();
    let uri = text.parse::<AMQPUri>().ok().filter(|_| !path.contains('@'));
    let uri = uri.ok_or_else(|| {
        key.join("uri").problem("this is not an AMQP URI").fix(
            "write `amqp://HOST:PORT/VHOST`, and put a password with special characters in \
             `password`",
        )
    })?;
    if config.tls.is_some() && uri.scheme != AMQPScheme::AMQPS {
        let problem = key
            .join("uri")
            .problem("`tls` is set, but this URI is plain");
        return Err(problem.fix("start it with `amqps://`"));
    }
    Ok(uri)
}

/// Starts a consumer with manual acknowledgements. The automatic mode would ignore `prefetch`.
pub(super) async fn consume(
    channel: &Channel,
    queue: ShortString,
    prefetch: u16,
    arguments: FieldTable,
) -> lapin::Result<Consumer> {
    channel.basic_qos(prefetch, Default::default()).await?;
    (channel.basic_consume(queue, "".into(), Default::default(), arguments)).await
}
