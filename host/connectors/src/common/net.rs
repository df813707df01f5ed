//! Server addresses, checked against a tenant's allow-list, and TCP or TLS connections to them.

use std::{fmt::Debug, io, time::Duration};

use rustls::pki_types::ServerName;
use socket2::{SockRef, TcpKeepalive};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpStream,
    time::timeout,
};
use tokio_rustls::TlsConnector;
use url::Url;
use weir_core::ConnectorError;
use weir_manifest::{Endpoint, Key, Problem, Secret, Tls};

use crate::common::{BuildContext, confine, tls};

/// Limits connecting and logging in, because a server may accept a connection and stay silent.
pub(crate) const SETUP_TIMEOUT: Duration = Duration::from_secs(15);

pub(crate) trait Io: AsyncRead + AsyncWrite + Debug + Send + Sync + Unpin {}

impl<T: AsyncRead + AsyncWrite + Debug + Send + Sync + Unpin> Io for T {}

pub(crate) type Stream = Box<dyn Io>;

/// An address that the step is allowed to connect to, with its TLS settings.
#[derive(Clone)]
pub(crate) struct Remote {
    pub endpoint: Endpoint,
    pub tls: Option<tls::Client>,
}

impl Remote {
    /// `key` is the connector's section of the manifest, and `name` is the address's key in it.
    pub fn plan(
        address: &str,
        tls: Option<&Tls>,
        key: &Key,
        name: &str,
        context: BuildContext<'_>,
    ) -> Result<Self, Problem> {
        let endpoint = confine::admit_address(context.connect, address, &key.join(name))?;
        let plan = |tls| tls::Client::plan(tls, endpoint.host(), context.folder, &key.join("tls"));
        let tls = tls.map(plan).transpose()?;
        Ok(Self { endpoint, tls })
    }

    pub async fn connect(&self) -> Result<Stream, ConnectorError> {
        self.secure(self.connect_plain().await?).await
    }

    /// Starts TLS if it is configured.
    pub async fn secure(&self, stream: impl Io + 'static) -> Result<Stream, ConnectorError> {
        let Some(tls) = &self.tls else {
            return Ok(Box::new(stream));
        };
        let name = ServerName::try_from(tls.server_name.clone())
            .expect("it was validated with the manifest");
        let stream = TlsConnector::from(tls.config.clone()).connect(name, stream);
        Ok(Box::new(stream.await.map_err(|it| self.classify(&it))?))
    }

    pub async fn connect_plain(&self) -> Result<TcpStream, ConnectorError> {
        let stream = TcpStream::connect((self.endpoint.host(), self.endpoint.port)).await;
        stream
            .and_then(with_keepalive)
            .map_err(|error| self.unreachable(error))
    }

    pub fn unreachable(&self, cause: impl std::fmt::Display) -> ConnectorError {
        ConnectorError::Transient(format!(
            "cannot reach {} ({cause}); check that it runs, and its host and port",
            self.endpoint
        ))
    }

    /// A TLS failure is permanent, and any other I/O error is transient.
    pub fn classify(&self, error: &io::Error) -> ConnectorError {
        tls::classify(error, &self.endpoint).unwrap_or_else(|| self.disconnected(error))
    }

    pub fn disconnected(&self, cause: impl std::fmt::Display) -> ConnectorError {
        ConnectorError::Transient(format!(
            "the connection to {} broke ({cause})",
            self.endpoint
        ))
    }

    pub async fn with_timeout<T>(
        &self,
        limit: Duration,
        call: impl Future<Output = Result<T, ConnectorError>>,
    ) -> Result<T, ConnectorError> {
        with_timeout(&self.endpoint, limit, call).await
    }
}

pub(crate) async fn with_timeout<T>(
    server: impl std::fmt::Display,
    limit: Duration,
    call: impl Future<Output = Result<T, ConnectorError>>,
) -> Result<T, ConnectorError> {
    timeout(limit, call).await.unwrap_or_else(|_| {
        Err(ConnectorError::Transient(format!(
            "{server} did not answer within {limit:?}"
        )))
    })
}

/// Sets `TCP_NODELAY`, and keepalive probes that detect a vanished peer within two minutes.
pub(crate) fn with_keepalive(stream: TcpStream) -> io::Result<TcpStream> {
    let probes = TcpKeepalive::new()
        .with_time(Duration::from_secs(30))
        .with_interval(Duration::from_secs(10));
    SockRef::from(&stream).set_tcp_keepalive(&probes)?;
    stream.set_nodelay(true).map(|()| stream)
}

/// A scheme, whether it has TLS, and its usual port.
pub(crate) type Scheme = (&'static str, bool, u16);

/// A connector's `url`, `username`, `password` and `tls`, validated.
#[derive(Clone)]
pub(crate) struct Server {
    pub remote: Remote,
    /// Without the username and password.
    pub url: Url,
    pub username: Option<String>,
    pub password: Option<Secret>,
}

impl Server {
    pub fn plan(
        url: &Secret,
        username: Option<&str>,
        password: Option<&Secret>,
        tls: Option<&Tls>,
        schemes: &[Scheme],
        key: &Key,
        context: BuildContext<'_>,
    ) -> Result<Self, Problem> {
        // The parser's own message, or a misread path, could show a part of the password.
        let parsed = Url::parse(url.expose().trim()).ok();
        let parsed =
            parsed.filter(|it| it.has_host() && !it[url::Position::BeforePath..].contains('@'));
        let scheme = |url: &Url| schemes.iter().find(|it| it.0 == url.scheme()).copied();
        let Some(((_, is_secure, port), mut url)) = parsed.and_then(|it| Some((scheme(&it)?, it)))
        else {
            let starts = Vec::from_iter(schemes.iter().map(|it| format!("`{}://`", it.0)));
            return Err(key.join("url").problem("this is not a URL of this connector").fix(format!(
                "write `HOST:PORT` after one of {}, and put a password with special characters in \
                 `password`",
                starts.join(", ")
            )));
        };
        if let Some((secure, ..)) = schemes
            .iter()
            .find(|it| it.1)
            .filter(|_| tls.is_some() && !is_secure)
        {
            let problem = key
                .join("url")
                .problem("`tls` is set, but this URL is plain");
            return Err(problem.fix(format!("use a scheme such as `{secure}://`")));
        }
        let default = Tls::default();
        let tls = tls.or(is_secure.then_some(&default));
        let host = url.host_str().unwrap_or_default();
        let address = format!("{host}:{}", url.port_or_known_default().unwrap_or(port));
        let decode = |text| match percent_encoding::percent_decode_str(text).decode_utf8() {
            Ok(text) => Ok(String::from(text)),
            Err(_) => Err((key.join("url"))
                .problem("the login in this URL has a `%` that does not stand for UTF-8 text")
                .fix("write that sign as `%25`, or use `username` and `password`")),
        };
        let username = username
            .map(str::to_owned)
            .or(Some(decode(url.username())?).filter(|it| !it.is_empty()));
        let in_url = url.password().map(decode).transpose()?;
        let password = password.cloned().or(in_url.map(Into::into));
        url.set_username("").and(url.set_password(None)).ok();
        Ok(Self {
            remote: Remote::plan(&address, tls, key, "url", context)?,
            url,
            username,
            password,
        })
    }

    /// The username, for a server that requires one.
    pub fn user(&self, key: &Key) -> Result<&str, Problem> {
        let missing = || {
            key.problem("no user is named")
                .fix("set `username`, or put it in `url`")
        };
        self.username.as_deref().ok_or_else(missing)
    }

    pub fn password(&self) -> &str {
        self.password.as_ref().map_or("", Secret::expose)
    }

    pub fn refused_login(&self) -> ConnectorError {
        let whose = match &self.username {
            Some(user) => format!("the login of user `{user}`"),
            None => "a client with no login".to_owned(),
        };
        ConnectorError::LoginRefused(format!(
            "{} refused {whose}; check `username` and `password`",
            self.remote.endpoint
        ))
    }
}
