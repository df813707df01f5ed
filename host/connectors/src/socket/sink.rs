//! Writes records to a socket. No peer confirms, so a record is delivered once the kernel has it.

use std::{
    io,
    sync::{Arc, OnceLock},
    time::Duration,
};

use async_trait::async_trait;
use futures::FutureExt;
use tokio::{
    io::{AsyncWriteExt, WriteHalf},
    net::UdpSocket,
    time::timeout,
};
use tokio_util::task::AbortOnDropHandle;
use weir_core::{
    ConnectorError, Layout, RowFailure, Sink, SinkWriter, WriteOutcome, records::Records,
};
use weir_formats::{
    body::Body,
    framing::{FrameBoundary, Framing},
};
use weir_manifest::{Key, Problem};

use super::{
    address::{Address, OpenSocket},
    config::SocketSinkConfig,
    framing::plan_framing,
    listener::Listener,
};
use crate::common::{
    BuildContext, encoding::body_keys, net::Stream, outgoing::unsendable, spawn, tls,
};

const MAX_DATAGRAM: usize = 65_507;

const LOSS: &str = "the connection broke, and any record that the peer had not read is lost";

/// A new peer is watched for this long before it gets records. A health check, or a proxy without a
/// backend, closes at once, and yet a write to it would succeed.
const CLOSE_WAIT: Duration = Duration::from_millis(200);

/// The same for a TLS client. A TLS 1.3 server refuses a certificate only after the handshake, and
/// says nothing if it accepts it.
const TLS_CLOSE_WAIT: Duration = Duration::from_secs(1);

pub(super) struct SocketSink {
    shared: Arc<Shared>,
    /// It stays bound between connections, and serves one peer at a time.
    listener: Option<Listener>,
}

/// What all of a sink's connections share.
struct Shared {
    address: Address,
    framing: Framing,
    body: Body,
    /// The first loss of delivered records. Stopping would lose more, so the step goes on and fails
    /// when it ends.
    loss: OnceLock<String>,
}

impl Shared {
    fn classify(&self, error: &io::Error) -> ConnectorError {
        tls::classify(error, &self.address.name).unwrap_or_else(|| match error.kind() {
            io::ErrorKind::ConnectionRefused => {
                ConnectorError::Transient("nothing listens there; check `connect`".to_owned())
            }
            _ => ConnectorError::Transient(error.to_string()),
        })
    }
}

impl SocketSink {
    pub fn plan(
        config: &SocketSinkConfig,
        key: &Key,
        layout: &Layout,
        context: BuildContext<'_>,
    ) -> Result<Self, Problem> {
        let address = Address::plan(&config.shared(), key, context)?;
        if address.is_udp() && address.listens {
            let cause = "a UDP listener has no peer to send to";
            return Err(key.join("listen").problem(cause).fix("use `connect`"));
        }
        let framing = plan_framing(&config.shared(), key)?;
        let body = body_keys!(config).plan(&[], layout, key, context)?;
        let is_delimited = matches!(
            framing.boundary,
            FrameBoundary::Lines | FrameBoundary::Delimiter(_)
        );
        if is_delimited && matches!(&body, Body::Encoded(it) if it.is_binary()) {
            let cause = "a body in this format may hold any byte, and so any delimiter";
            return Err(key
                .join("format")
                .problem(cause)
                .fix("set `framing = \"length\"`"));
        }
        let shared = Arc::new(Shared {
            address,
            framing,
            body,
            loss: OnceLock::new(),
        });
        let listener = None;
        Ok(Self { shared, listener })
    }
}

#[async_trait]
impl Sink for SocketSink {
    fn description(&self) -> String {
        format!("{}, which confirms nothing", self.shared.address.describe())
    }

    async fn connect(&mut self) -> Result<Box<dyn SinkWriter>, ConnectorError> {
        let shared = self.shared.clone();
        shared.body.prepare().await?;
        let wait = match shared.address.is_tls_client() {
            true => TLS_CLOSE_WAIT,
            false => CLOSE_WAIT,
        };
        let connection = loop {
            if let Some(listener) = &self.listener {
                let incoming = listener.accept().await.map_err(|it| shared.classify(&it))?;
                if let Some(stream) = incoming.handshake().await
                    && let Ok(connection) = Connection::if_still_open(stream, wait).await
                {
                    break connection;
                }
                continue;
            }
            match shared.address.open().await? {
                OpenSocket::Stream(stream) => {
                    break Connection::if_still_open(stream, wait)
                        .await
                        .map_err(|it| shared.classify(&it))?;
                }
                OpenSocket::Datagrams(socket) => break Connection::Datagrams(socket),
                OpenSocket::Listener(listener) => {
                    tracing::info!("waiting for a peer at {}", shared.address.name);
                    self.listener = Some(listener);
                }
            }
        };
        Ok(Box::new(SocketWriter {
            shared,
            connection,
            has_sent: false,
        }))
    }
}

enum Connection {
    /// The task discards what the peer sends, and ends when the peer closes. Without it the close
    /// would go unnoticed, since one more write succeeds.
    Stream(WriteHalf<Stream>, AbortOnDropHandle<io::Result<u64>>),
    Datagrams(UdpSocket),
}

impl Connection {
    /// Fails if the peer closes within `wait`.
    async fn if_still_open(stream: Stream, wait: Duration) -> io::Result<Self> {
        let (mut input, out) = tokio::io::split(stream);
        let mut closed =
            spawn(async move { tokio::io::copy(&mut input, &mut tokio::io::sink()).await });
        match timeout(wait, &mut closed).await {
            Ok(result) => Err(close_error(result?)),
            Err(_) => Ok(Self::Stream(out, closed)),
        }
    }
}

fn close_error(result: io::Result<u64>) -> io::Error {
    (result.err()).unwrap_or_else(|| io::Error::other("the peer closed the connection"))
}

struct SocketWriter {
    shared: Arc<Shared>,
    connection: Connection,
    /// Records count as delivered that a stream's peer may not have read yet.
    has_sent: bool,
}

impl SocketWriter {
    /// Logs and remembers `error` if it shows that the peer did not read delivered records.
    fn record_loss(&self, error: &io::Error) {
        let Shared { address, loss, .. } = &*self.shared;
        let is_loss = match error.kind() {
            // On a Unix socket this concerns only the write that failed.
            io::ErrorKind::BrokenPipe => !address.is_unix(),
            io::ErrorKind::ConnectionReset
            | io::ErrorKind::TimedOut
            | io::ErrorKind::HostUnreachable
            | io::ErrorKind::NetworkUnreachable => true,
            _ => false,
        };
        if is_loss && self.has_sent {
            let cause = format!("{}: {LOSS}", address.name);
            tracing::error!("{cause}");
            loss.set(cause).ok();
        }
    }

    /// Closes the sending side, and waits for the peer to close. If the whole socket were closed, any
    /// bytes from the peer would reset the connection and discard the records in transit.
    async fn shut_down(&mut self, grace: Duration) {
        let Connection::Stream(stream, closed) = &mut self.connection else {
            return;
        };
        let closing = async {
            let probed = probe(stream).await;
            stream.shutdown().await.ok();
            closed.await?.and(probed)
        };
        let peer = &self.shared.address.name;
        match timeout(grace, closing).await {
            Ok(Err(error)) => self.record_loss(&error),
            Ok(Ok(())) => {}
            Err(_) => tracing::warn!(
                "{peer}: the peer has not closed within `stop.grace`, and may lose any record that \
                 it has not read; raise that, or have the peer close at the end of its input"
            ),
        }
    }

    async fn send(&mut self, records: &Records) -> io::Result<Vec<RowFailure>> {
        let (mut out, mut refused) = (Vec::new(), Vec::new());
        for row in 0..records.rows() {
            let body = self.shared.body.bytes(records, row);
            let mut framed = body.and_then(|it| self.shared.framing.write(&it, &mut out));
            if let (Connection::Datagrams(socket), Ok(())) = (&self.connection, &framed) {
                match std::mem::take(&mut out) {
                    datagram if datagram.len() <= MAX_DATAGRAM => {
                        socket.send(&datagram).await?;
                    }
                    _ => framed = Err(format!("a datagram holds {MAX_DATAGRAM} bytes at most")),
                }
            }
            refused.extend(framed.err().map(|cause| unsendable(row, &cause)));
        }
        match &mut self.connection {
            Connection::Datagrams(socket) => socket.take_error()?.map_or(Ok(refused), Err),
            Connection::Stream(stream, closed) => {
                if let Some(result) = closed.now_or_never() {
                    let result = result?;
                    // Only a write shows that the peer had closed before the last records came.
                    let probed = if result.is_ok() {
                        probe(stream).await
                    } else {
                        Ok(())
                    };
                    return Err(close_error(probed.and(result)));
                }
                stream.write_all(&out).await?;
                stream.flush().await?;
                self.has_sent |= !out.is_empty();
                Ok(refused)
            }
        }
    }
}

/// An empty write, which reports a reset that has already arrived.
async fn probe(stream: &mut WriteHalf<Stream>) -> io::Result<()> {
    stream.write(&[]).await.map(drop)
}

#[async_trait]
impl SinkWriter for SocketWriter {
    async fn write(&mut self, records: &Records) -> Result<WriteOutcome, ConnectorError> {
        let sent = self.send(records).await;
        sent.map(WriteOutcome::from)
            .inspect_err(|it| self.record_loss(it))
            .map_err(|it| self.shared.classify(&it))
    }

    async fn wait_for_arrival(&mut self, timeout: Duration) -> Result<(), String> {
        self.shut_down(timeout).await;
        self.shared.loss.get().cloned().map_or(Ok(()), Err)
    }
}
