//! A web service that takes any number of requests at once, and keeps their bodies.

use std::{
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use http_body_util::BodyExt;
use hyper::{Request, Response, body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use tokio::{net::TcpListener, sync::watch, time::sleep};

use crate::block_on;

pub struct Service {
    pub port: u16,
    shared: Arc<Shared>,
}

struct Shared {
    delay: Duration,
    is_held: watch::Sender<bool>,
    seen: Mutex<Seen>,
}

#[derive(Default)]
struct Seen {
    bodies: Vec<Vec<u8>>,
    answered: usize,
    most_at_once: usize,
    first_request: Option<Instant>,
    busy: Duration,
}

impl Service {
    /// It answers each request with 200, after `delay`.
    pub fn start(delay: Duration) -> Self {
        let listener = block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let port = listener.local_addr().unwrap().port();
        let shared = Arc::new(Shared {
            delay,
            is_held: watch::Sender::new(false),
            seen: Mutex::default(),
        });
        let own = shared.clone();
        let accepting = async move {
            while let Ok((stream, _)) = listener.accept().await {
                let shared = own.clone();
                let service = service_fn(move |request| shared.clone().answer(request));
                tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service));
            }
        };
        block_on(async { drop(tokio::spawn(accepting)) });
        Self { port, shared }
    }

    /// The keys of a sink that sends here.
    pub fn sink(&self) -> String {
        format!("type = 'http'\nurl = 'http://127.0.0.1:{}/'", self.port)
    }

    /// While it is held, it takes requests and answers none.
    pub fn set_held(&self, is_held: bool) {
        self.shared.is_held.send_replace(is_held);
    }

    pub fn bodies(&self) -> Vec<Vec<u8>> {
        self.shared.seen.lock().unwrap().bodies.clone()
    }

    pub fn count(&self) -> usize {
        self.shared.seen.lock().unwrap().bodies.len()
    }

    pub fn most_at_once(&self) -> usize {
        self.shared.seen.lock().unwrap().most_at_once
    }

    /// The time from its first request to its last answer.
    pub fn busy(&self) -> Duration {
        self.shared.seen.lock().unwrap().busy
    }
}

impl Shared {
    async fn answer(
        self: Arc<Self>,
        request: Request<Incoming>,
    ) -> hyper::Result<Response<String>> {
        let body = request.into_body().collect().await?.to_bytes();
        let first_request = {
            let mut seen = self.seen.lock().unwrap();
            seen.bodies.push(body.into());
            seen.most_at_once = seen.most_at_once.max(seen.bodies.len() - seen.answered);
            *seen.first_request.get_or_insert_with(Instant::now)
        };
        if !self.delay.is_zero() {
            sleep(self.delay).await;
        }
        self.is_held.subscribe().wait_for(|it| !it).await.ok();
        let mut seen = self.seen.lock().unwrap();
        (seen.answered, seen.busy) = (seen.answered + 1, first_request.elapsed());
        Ok(Response::default())
    }
}
