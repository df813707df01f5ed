//! Accepts connections, and keeps each from being held by a slow or silent peer.

use std::{convert::Infallible, sync::Arc, time::Duration};

use http::{HeaderValue, Request, StatusCode, header::CONNECTION};
use http_body_util::Full;
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use socket2::SockRef;
use tokio::{
    io::{AsyncWriteExt, copy, sink},
    net::{TcpListener, TcpStream},
    sync::{OwnedSemaphorePermit, Semaphore, watch},
    task::JoinSet,
    time::{Instant, sleep, timeout, timeout_at},
};
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use super::{
    answer::{Answer, Refusal},
    handler::Handler,
    payload::time_to_transfer,
};
use crate::{
    common::net::{Stream, with_keepalive},
    http::headers::MAX_HEAD,
};

/// So many connections beyond `max_connections` are accepted, to be told to come back.
const SPARE_CONNECTIONS: usize = 64;

/// How long a connection that is ending may take to get its answer across.
const CLOSE_WAIT: Duration = Duration::from_secs(5);

/// The pause after `accept` fails, as it does when the process has no file descriptor left.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

pub(super) struct Listener {
    pub handler: Handler,
    pub tls: Option<TlsAcceptor>,
    pub max_connections: usize,
    pub closed: CancellationToken,
}

/// What a connection's requests share.
struct Connection {
    listener: Arc<Listener>,
    peer: Arc<str>,
    /// `None` for a spare connection.
    slot: Option<OwnedSemaphorePermit>,
    /// When the peer must have taken its answer and sent the next headers. `None` during a request,
    /// which has time limits of its own.
    deadline: watch::Sender<Option<Instant>>,
}

impl Listener {
    /// Returns at most [`CLOSE_WAIT`] after it is closed.
    pub async fn serve(self: Arc<Self>, socket: TcpListener) {
        let (mut connections, slots) = (
            JoinSet::new(),
            Arc::new(Semaphore::new(self.max_connections)),
        );
        loop {
            let has_room = connections.len() < self.max_connections + SPARE_CONNECTIONS;
            tokio::select! {
                biased;
                () = self.closed.cancelled() => break,
                Some(_) = connections.join_next() => {}
                accepted = socket.accept(), if has_room => match accepted {
                    Ok((stream, peer)) => {
                        let connection = Arc::new(Connection {
                            listener: self.clone(),
                            peer: peer.to_string().into(),
                            slot: slots.clone().try_acquire_owned().ok(),
                            deadline: watch::Sender::new(Some(Instant::now() + self.read_timeout())),
                        });
                        connections.spawn(connection.serve_in_time(stream).in_current_span());
                    }
                    Err(error) => {
                        self.handler.log_refusal("a connection", format_args!("{error}"));
                        sleep(ACCEPT_PAUSE).await;
                    }
                },
            }
        }
        drop(socket);
        let finishing = async { while connections.join_next().await.is_some() {} };
        timeout(CLOSE_WAIT, finishing).await.ok();
    }

    fn read_timeout(&self) -> Duration {
        self.handler.rules.read_timeout.0
    }
}

impl Connection {
    async fn serve_in_time(self: Arc<Self>, stream: TcpStream) {
        let stream = tokio::select! {
            biased;
            stream = self.clone().serve(stream) => stream,
            () = self.overdue() => None,
        };
        // Closing with input unread would reset the connection, and could destroy the answer.
        if let Some(mut stream) = stream {
            let draining = async {
                stream.shutdown().await?;
                copy(&mut stream, &mut sink()).await
            };
            (self
                .listener
                .closed
                .run_until_cancelled(timeout(CLOSE_WAIT, draining)))
            .await;
        }
    }

    async fn overdue(&self) {
        let mut deadline = self.deadline.subscribe();
        loop {
            let due = *deadline.borrow_and_update();
            match due {
                Some(due) if timeout_at(due, deadline.changed()).await.is_err() => return,
                Some(_) => {}
                None => _ = deadline.changed().await,
            }
        }
    }

    /// Returns the stream once it has no more requests.
    async fn serve(self: Arc<Self>, stream: TcpStream) -> Option<Stream> {
        let closed = self.listener.closed.clone();
        let stream = closed.run_until_cancelled(self.handshake(stream)).await??;
        let service = service_fn(move |request| {
            let connection = self.clone();
            async move { Ok::<_, Infallible>(connection.answer(request).await.map(Full::new)) }
        });
        let mut http = http1::Builder::new()
            .header_read_timeout(None)
            .max_buf_size(MAX_HEAD.0)
            .serve_connection(TokioIo::new(stream), service);
        if closed.run_until_cancelled(&mut http).await.is_none() {
            std::pin::Pin::new(&mut http).graceful_shutdown();
            (&mut http).await.ok();
        }
        Some(http.into_parts().io.into_inner())
    }

    async fn handshake(&self, stream: TcpStream) -> Option<Stream> {
        let stream = with_keepalive(stream).ok()?;
        // The kernel then closes a connection whose peer has stopped reading its answer.
        let silence = self.listener.read_timeout();
        SockRef::from(&stream)
            .set_tcp_user_timeout(Some(silence))
            .ok();
        let Some(tls) = &self.listener.tls else {
            return Some(Box::new(stream));
        };
        match tls.accept(stream).await {
            Ok(stream) => Some(Box::new(stream)),
            // A health check only connects.
            Err(error) if error.kind() == std::io::ErrorKind::UnexpectedEof => None,
            Err(error) => {
                (self.listener.handler)
                    .log_refusal(&self.peer, format_args!("TLS failed: {error}"));
                None
            }
        }
    }

    async fn answer(&self, request: Request<Incoming>) -> Answer {
        let handler = &self.listener.handler;
        self.deadline.send_replace(None);
        let answer = match self.slot {
            Some(_) => handler.answer(request, self.peer.clone()).await,
            None => Err(Refusal::new(
                StatusCode::SERVICE_UNAVAILABLE,
                "the step has its `max_connections`; send it again",
            )),
        };
        let answer = answer.unwrap_or_else(|refusal| {
            handler.log_refusal(
                &self.peer,
                format_args!("{}: {}", refusal.status, refusal.reason),
            );
            // Its body may be unread, and its sender must not keep a connection from others.
            let mut answer = refusal.into_answer();
            (answer.headers_mut()).insert(CONNECTION, HeaderValue::from_static("close"));
            answer
        });
        let allowed = self.listener.read_timeout() + time_to_transfer(answer.body().len());
        self.deadline.send_replace(Some(Instant::now() + allowed));
        answer
    }
}
