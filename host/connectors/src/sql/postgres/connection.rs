//! Connects to PostgreSQL, and classifies its errors.

use std::{error::Error as _, io, time::Duration};

use tokio::io::{AsyncReadExt, AsyncWriteExt, BufReader};
use tokio_postgres::{
    Client, Config, Error, NoTls, Row,
    error::SqlState,
    types::{FromSql, ToSql, Type},
};
use tokio_util::task::AbortOnDropHandle;
use weir_core::ConnectorError;
use weir_manifest::{Key, Problem};

use super::{
    bulk_reader::BulkReader,
    sslmode::{SslMode, Transport},
};
use crate::{
    common::{
        BuildContext,
        net::{SETUP_TIMEOUT, Scheme, Server, Stream},
        spawn, tls,
    },
    sql::{config::ConnectionKeys, session::statement_error, url::database_name},
};

const SCHEMES: [Scheme; 2] = [("postgres", false, 5432), ("postgresql", false, 5432)];

/// The `SSLRequest` message: its length, and its request code.
const TLS_REQUEST: [u8; 8] = [0, 0, 0, 8, 4, 210, 22, 47];

/// The size of the read buffer. Without one, the driver makes a system call for every 8 KiB.
const READ_BUFFER_BYTES: usize = 128 << 10;

/// Fixes the text form of dates and floats, with all digits, whatever the server's defaults are.
/// Where the server supports it, it also cancels a statement whose client has gone, such as one
/// that waits for a lock.
const SETTINGS: &str = "
    SELECT set_config('DateStyle', 'ISO', false), set_config('extra_float_digits', '3', false),
           set_config('TimeZone', coalesce($1, current_setting('TimeZone')), false),
           CASE WHEN current_setting('client_connection_check_interval', true) = '0'
                 AND version() LIKE '%linux%'
                THEN set_config('client_connection_check_interval', '5s', false) END";

#[derive(Clone)]
pub(in crate::sql) struct Postgres {
    pub server: Server,
    pub timeout: Duration,
    pub timezone: Option<String>,
    ssl_mode: SslMode,
    pub(super) config: Config,
}

/// A failed attempt to log in.
pub(super) struct LoginFailure {
    pub error: ConnectorError,
    /// The server might accept a connection with TLS if this one had none, or the reverse.
    pub allows_fallback: bool,
}

impl From<ConnectorError> for LoginFailure {
    fn from(error: ConnectorError) -> Self {
        Self {
            error,
            allows_fallback: false,
        }
    }
}

/// Whether `pg_hba.conf` forbids this kind of connection. A wrong password must not be sent again,
/// least of all without TLS. When LDAP, PAM or RADIUS checked the password, only `routine`
/// distinguishes the two cases.
pub(super) fn is_transport_forbidden(code: &str, routine: Option<&str>) -> bool {
    code == SqlState::INVALID_AUTHORIZATION_SPECIFICATION.code() && routine != Some("auth_failed")
}

pub(super) struct Connection {
    pub client: Client,
    pub database: Postgres,
    _driver: AbortOnDropHandle<Result<(), Error>>,
}

impl Postgres {
    /// `role` becomes part of the connection's `application_name`.
    pub fn plan(
        keys: &ConnectionKeys,
        role: &str,
        key: &Key,
        context: BuildContext<'_>,
    ) -> Result<Self, Problem> {
        let ssl_mode = SslMode::plan(keys, key)?;
        let mut server = Server::plan(
            &keys.url,
            keys.username.as_deref(),
            keys.password.as_ref(),
            None,
            &SCHEMES,
            key,
            context,
        )?;
        server.remote.tls = Some(tls::Client::verifying(
            ssl_mode.verify,
            &keys.tls.clone().unwrap_or_default(),
            server.remote.endpoint.host(),
            context.folder,
            &key.join("tls"),
        )?);
        let mut config = Config::new();
        config
            .user(server.user(key)?)
            .password(server.password())
            .application_name(format!("weir {role} {}", context.full_name()))
            .ssl_mode(tokio_postgres::config::SslMode::Disable);
        if let Some(name) = database_name(&server.url) {
            config.dbname(name);
        }
        Ok(Self {
            server,
            timeout: keys.timeout(),
            timezone: keys.timezone.clone(),
            ssl_mode,
            config,
        })
    }

    pub(super) async fn open(&self) -> Result<Connection, ConnectorError> {
        let open = async {
            let connection = self.with_fallback(|it| self.log_in(it)).await?;
            connection
                .call(
                    connection
                        .client
                        .query_typed(SETTINGS, &[(&self.timezone, Type::TEXT)]),
                )
                .await?;
            Ok(connection)
        };
        self.server.remote.with_timeout(SETUP_TIMEOUT, open).await
    }

    /// Logs in with each transport that `sslmode` allows, until the server accepts one.
    pub(super) async fn with_fallback<T, F: Future<Output = Result<T, LoginFailure>>>(
        &self,
        log_in: impl Fn(Transport) -> F,
    ) -> Result<T, ConnectorError> {
        let first = match log_in(self.ssl_mode.first).await {
            Ok(connection) => return Ok(connection),
            Err(failure) => failure,
        };
        let Some(second) = self.ssl_mode.fallback.filter(|_| first.allows_fallback) else {
            return Err(first.error);
        };
        log_in(second).await.map_err(|second| match second.error {
            ConnectorError::Permanent(_) => first.error,
            error => error,
        })
    }

    async fn log_in(&self, transport: Transport) -> Result<Connection, LoginFailure> {
        let (stream, is_secure) = self.stream(transport).await?;
        let stream = BufReader::with_capacity(READ_BUFFER_BYTES, stream);
        let connected = self.config.connect_raw(stream, NoTls).await;
        let (client, driver) = connected.map_err(|error| LoginFailure {
            error: self.classify(&error),
            allows_fallback: (is_secure || transport == Transport::Plain)
                && error
                    .as_db_error()
                    .is_some_and(|it| is_transport_forbidden(it.code().code(), it.routine())),
        })?;
        Ok(Connection {
            client,
            database: self.clone(),
            _driver: spawn(driver),
        })
    }

    /// Opens the socket and negotiates TLS. Also returns whether the stream is encrypted.
    pub(super) async fn stream(
        &self,
        transport: Transport,
    ) -> Result<(Stream, bool), LoginFailure> {
        let remote = &self.server.remote;
        let (reader, writer) = remote.connect_plain().await?.into_split();
        let mut stream = tokio::io::join(BulkReader::new(reader), writer);
        if transport == Transport::Plain {
            return Ok((Box::new(stream), false));
        }
        let request = async {
            stream.write_all(&TLS_REQUEST).await?;
            stream.read_u8().await
        };
        match request.await.map_err(|it| remote.classify(&it))? {
            b'S' => match remote.secure(stream).await {
                Ok(stream) => Ok((stream, true)),
                // A broken connection is no reason to fall back to plain text.
                Err(error) => Err(LoginFailure {
                    allows_fallback: matches!(error, ConnectorError::Permanent(_)),
                    error,
                }),
            },
            b'N' if transport == Transport::Preferred => Ok((Box::new(stream), false)),
            // The server has no free connection. Its error text cannot be trusted before TLS.
            b'E' => Err(remote.unreachable("it answered with an error").into()),
            _ => Err(ConnectorError::Permanent(format!(
                "{} offers no TLS; turn it on there, or remove `tls` and `sslmode`",
                remote.endpoint
            ))
            .into()),
        }
    }

    pub fn classify(&self, error: &Error) -> ConnectorError {
        let remote = &self.server.remote;
        let Some(db_error) = error.as_db_error() else {
            return match error.source() {
                Some(cause) if let Some(cause) = cause.downcast_ref::<io::Error>() => {
                    remote.classify(cause)
                }
                Some(cause) => {
                    ConnectorError::Permanent(format!("{}: {error}: {cause}", remote.endpoint))
                }
                None => remote.disconnected(error),
            };
        };
        self.classify_code(db_error.code().code(), db_error.message())
    }

    /// Classifies an error of the server by its SQLSTATE.
    pub(super) fn classify_code(&self, code: &str, message: &str) -> ConnectorError {
        let (server, remote) = (&self.server, &self.server.remote);
        match code {
            "28P01" => server.refused_login(),
            "28000" => ConnectorError::LoginRefused(format!(
                "{} refused the login: {message}; check `username`, `sslmode` and `tls`",
                remote.endpoint
            )),
            // Connection failures, rollbacks, exhausted resources, lock timeouts, shutdowns, system
            // errors, a primary that has become a standby, and a transaction that was idle for too long.
            code if ["08", "40", "53", "55P03", "57", "58", "25006", "25P03"]
                .iter()
                .any(|it| code.starts_with(it)) =>
            {
                ConnectorError::Transient(format!("{} said: {message}", remote.endpoint))
            }
            _ => statement_error(server, message),
        }
    }
}

impl Connection {
    /// Awaits a call of the driver with the timeout, and classifies its error.
    pub async fn call<T>(
        &self,
        call: impl Future<Output = Result<T, Error>>,
    ) -> Result<T, ConnectorError> {
        self.with_timeout(call)
            .await?
            .map_err(|it| self.database.classify(&it))
    }

    /// Runs statements that take no values.
    pub async fn execute(&self, statements: &str) -> Result<(), ConnectorError> {
        self.call(self.client.batch_execute(statements)).await
    }

    /// Runs one statement in one round trip.
    pub async fn rows(
        &self,
        statement: &str,
        values: &[(&(dyn ToSql + Sync), Type)],
    ) -> Result<Vec<Row>, ConnectorError> {
        self.call(self.client.query_typed(statement, values)).await
    }

    pub fn get<'a, T: FromSql<'a>>(
        &self,
        row: &'a Row,
        column: usize,
    ) -> Result<T, ConnectorError> {
        (row.try_get(column)).map_err(|it| self.database.classify(&it))
    }

    /// Like [`Self::call`], but leaves the driver's error to the caller.
    pub async fn with_timeout<T>(
        &self,
        call: impl Future<Output = T>,
    ) -> Result<T, ConnectorError> {
        let (remote, timeout) = (&self.database.server.remote, self.database.timeout);
        remote.with_timeout(timeout, async { Ok(call.await) }).await
    }
}
