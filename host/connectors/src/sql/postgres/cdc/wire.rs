//! A replication connection. `tokio-postgres` cannot open one, so this speaks the protocol with that
//! driver's own `postgres-protocol`.

use std::io;

use bytes::{Buf, Bytes, BytesMut};
use futures::FutureExt;
use postgres_protocol::{
    authentication::{
        md5_hash,
        sasl::{ChannelBinding, SCRAM_SHA_256, ScramSha256},
    },
    message::{backend, frontend},
};
use tokio::io::{AsyncReadExt, AsyncWriteExt, ReadHalf, WriteHalf};
use weir_core::ConnectorError;

use super::pgoutput::{Tuple, malformed};
use crate::{
    common::net::{SETUP_TIMEOUT, Stream},
    sql::postgres::{
        connection::{LoginFailure, Postgres, is_transport_forbidden},
        sslmode::Transport,
    },
};

/// Gives a value the same text in a snapshot, a change and a lookup. Row-level security raises an error
/// instead of hiding rows, and a snapshot may take as long as the step needs.
pub(super) const SETTINGS: &str = "SET DateStyle = 'ISO'; SET TimeZone = 'UTC'; \
    SET IntervalStyle = 'postgres'; SET extra_float_digits = 3; SET bytea_output = 'hex'; \
    SET row_security = off; SELECT set_config(name, '0', false) FROM pg_settings WHERE name IN \
    ('statement_timeout', 'transaction_timeout', 'idle_session_timeout', 'idle_in_transaction_session_timeout')";

const READ_BYTES: usize = 256 << 10;

/// A message's tag and its length.
const HEADER_BYTES: usize = 5;

const COPY_BOTH_RESPONSE_TAG: u8 = b'W';

/// A message of the server: its tag and its body.
pub(super) type Frame = (u8, Bytes);

pub(super) struct Wire {
    pub incoming: Incoming,
    pub outgoing: Outgoing,
}

pub(super) struct Incoming {
    stream: ReadHalf<Stream>,
    buffer: BytesMut,
    database: Postgres,
}

pub(super) struct Outgoing {
    stream: WriteHalf<Stream>,
    database: Postgres,
}

impl Wire {
    pub async fn open(database: &Postgres) -> Result<Self, ConnectorError> {
        let open = async {
            let mut wire = (database.with_fallback(|it| Self::log_in(database, it))).await?;
            wire.query(SETTINGS).await?;
            Ok(wire)
        };
        (database.server.remote)
            .with_timeout(SETUP_TIMEOUT, open)
            .await
    }

    async fn log_in(database: &Postgres, transport: Transport) -> Result<Self, LoginFailure> {
        let (stream, is_secure) = database.stream(transport).await?;
        let (reading, writing) = tokio::io::split(stream);
        let mut incoming = Incoming {
            stream: reading,
            buffer: BytesMut::new(),
            database: database.clone(),
        };
        let mut outgoing = Outgoing {
            stream: writing,
            database: database.clone(),
        };
        let config = &database.config;
        let user = config.get_user().unwrap_or_default();
        let parameters = [
            ("user", user),
            ("database", config.get_dbname().unwrap_or(user)),
            (
                "application_name",
                config.get_application_name().unwrap_or_default(),
            ),
            ("client_encoding", "UTF8"),
            ("replication", "database"),
        ];
        (outgoing.send(|out| frontend::startup_message(parameters, out))).await?;
        let mut scram = None;
        loop {
            match incoming.next_or_error().await? {
                (backend::READY_FOR_QUERY_TAG, _) => return Ok(Self { incoming, outgoing }),
                (backend::AUTHENTICATION_TAG, request) => {
                    (outgoing.send(|out| authenticate(database, &request, &mut scram, out)))
                        .await?;
                }
                (backend::ERROR_RESPONSE_TAG, body) => {
                    let (code, routine) = (error_field(&body, b'C'), error_field(&body, b'R'));
                    return Err(LoginFailure {
                        allows_fallback: (is_secure || transport == Transport::Plain)
                            && is_transport_forbidden(&code, Some(&routine)),
                        error: classify(database, &body),
                    });
                }
                _ => {}
            }
        }
    }

    /// Starts a statement, whose results the caller reads from `incoming`.
    pub async fn send(&mut self, statement: &str) -> Result<(), ConnectorError> {
        (self.outgoing.send(|out| frontend::query(statement, out))).await
    }

    /// Returns the texts of a small result, in which null is empty. After `START_REPLICATION`, it
    /// returns as soon as the stream begins.
    pub async fn query(&mut self, statement: &str) -> Result<Vec<Vec<String>>, ConnectorError> {
        self.send(statement).await?;
        let mut rows = Vec::new();
        loop {
            match self.incoming.next_or_error().await? {
                (backend::READY_FOR_QUERY_TAG | COPY_BOTH_RESPONSE_TAG, _) => return Ok(rows),
                (backend::ERROR_RESPONSE_TAG, body) => {
                    return Err(classify(&self.incoming.database, &body));
                }
                (backend::DATA_ROW_TAG, body) => {
                    let row = Tuple::of_row(body).ok_or_else(malformed)?;
                    let texts = row.cells().map(|it| it.text().unwrap_or_default());
                    rows.push(texts.collect());
                }
                _ => {}
            }
        }
    }
}

impl Incoming {
    /// The next message, if all of it has arrived.
    pub fn buffered(&mut self) -> Result<Option<Frame>, ConnectorError> {
        match self.split_frame()? {
            Some((backend::ERROR_RESPONSE_TAG, body)) => Err(classify(&self.database, &body)),
            frame => Ok(frame),
        }
    }

    /// Waits for more bytes, and returns how many have come.
    pub async fn fill(&mut self) -> Result<usize, ConnectorError> {
        let (remote, before) = (&self.database.server.remote, self.buffer.len());
        self.buffer.reserve(READ_BYTES / 4);
        let first = async { Ok(self.stream.read_buf(&mut self.buffer).await) };
        let mut read = remote.with_timeout(self.database.timeout, first).await?;
        // TLS gives one record at a time, and the server makes a record of each change.
        while read.as_ref().is_ok_and(|&it| it > 0) && self.buffer.len() - before < READ_BYTES {
            self.buffer.reserve(READ_BYTES / 4);
            match self.stream.read_buf(&mut self.buffer).now_or_never() {
                Some(next) => read = next,
                None => break,
            }
        }
        match (self.buffer.len() - before, read) {
            (0, Err(error)) => Err(remote.classify(&error)),
            (0, Ok(_)) => Err(remote.disconnected("the server closed it")),
            (count, _) => Ok(count),
        }
    }

    /// The error for a stream that the server has ended, as it does when it shuts down.
    pub fn ended(&self) -> ConnectorError {
        (self.database.server.remote).disconnected("the server ended the stream")
    }

    async fn next_or_error(&mut self) -> Result<Frame, ConnectorError> {
        loop {
            match self.split_frame()? {
                Some(frame) => return Ok(frame),
                None => self.fill().await?,
            };
        }
    }

    fn split_frame(&mut self) -> Result<Option<Frame>, ConnectorError> {
        let Some(header) = backend::Header::parse(&self.buffer).map_err(|_| malformed())? else {
            return Ok(None);
        };
        let length = header.len() as usize + 1;
        if self.buffer.len() < length {
            return Ok(None);
        }
        self.buffer.advance(HEADER_BYTES);
        let body = self.buffer.split_to(length - HEADER_BYTES);
        Ok(Some((header.tag(), body.freeze())))
    }
}

impl Outgoing {
    pub async fn send(
        &mut self,
        write: impl FnOnce(&mut BytesMut) -> io::Result<()>,
    ) -> Result<(), ConnectorError> {
        let (remote, mut message) = (&self.database.server.remote, BytesMut::new());
        write(&mut message)
            .map_err(|it| ConnectorError::Permanent(format!("{}: {it}", remote.endpoint)))?;
        let sending = async {
            self.stream.write_all(&message).await?;
            self.stream.flush().await
        };
        sending.await.map_err(|it| remote.classify(&it))
    }
}

/// Answers an `Authentication` message. `scram` holds an exchange that has begun and not ended.
fn authenticate(
    database: &Postgres,
    request: &[u8],
    scram: &mut Option<ScramSha256>,
    out: &mut BytesMut,
) -> io::Result<()> {
    let user = database.config.get_user().unwrap_or_default().as_bytes();
    let password = database.server.password().as_bytes();
    let unknown =
        || io::Error::other("it asks for a kind of login that Weir lacks; use `scram-sha-256`");
    let (kind, data) = request.split_first_chunk().ok_or_else(unknown)?;
    match (i32::from_be_bytes(*kind), scram.take()) {
        (0, None) => Ok(()),
        (3, None) => frontend::password_message(password, out),
        (5, None) => {
            let hash = md5_hash(user, password, data.try_into().map_err(|_| unknown())?);
            frontend::password_message(hash.as_bytes(), out)
        }
        (10, None) => {
            let exchange = scram.insert(ScramSha256::new(password, ChannelBinding::unsupported()));
            frontend::sasl_initial_response(SCRAM_SHA_256, exchange.message(), out)
        }
        (11, Some(mut exchange)) => {
            exchange.update(data)?;
            frontend::sasl_response(scram.insert(exchange).message(), out)
        }
        (12, Some(mut exchange)) => exchange.finish(data),
        _ => Err(unknown()),
    }
}

fn error_field(body: &[u8], tag: u8) -> String {
    let found = body
        .split(|&it| it == 0)
        .find_map(|it| it.strip_prefix(&[tag]));
    String::from_utf8_lossy(found.unwrap_or_default()).into_owned()
}

fn classify(database: &Postgres, body: &[u8]) -> ConnectorError {
    let [code, message, routine] = [b'C', b'M', b'R'].map(|it| error_field(body, it));
    let said = format!("{} said: {message}", database.server.remote.endpoint);
    match code.as_str() {
        "42501" if routine == "InitPostgres" => ConnectorError::Permanent(format!(
            "{said}; grant that with `ALTER ROLE {} REPLICATION`",
            postgres_protocol::escape::escape_identifier(
                database.config.get_user().unwrap_or_default()
            )
        )),
        "53400" => ConnectorError::Permanent(format!(
            "{said}; drop a slot that is no longer used, or raise `max_replication_slots`"
        )),
        // The server may not yet have noticed that the step's last connection is gone.
        "55006" => ConnectorError::Transient(format!("{said}; only one host can run the step")),
        _ => database.classify_code(&code, &message),
    }
}
