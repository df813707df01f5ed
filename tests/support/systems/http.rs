//! The peers of `type = "http"`.

use std::{
    sync::mpsc::{self, Receiver, TryRecvError},
    thread,
    time::Duration,
};

use super::{
    file::Files,
    system::{IN, OUT, System},
};
use crate::{Proxy, block_on, free_port, http_client, mocks::service::Service};

const RETRY_WAIT: Duration = Duration::from_millis(50);

/// A sender that repeats each request until it gets a 2xx, and a service that collects. Dead letters go
/// to a file, because an HTTP sink takes none.
pub struct HttpPeers {
    port: u16,
    lines: usize,
    requests: mpsc::Sender<Vec<u8>>,
    service: Service,
    /// A listener makes no connection, so the sink goes through both.
    proxies: [Proxy; 2],
    files: Files,
}

impl HttpPeers {
    /// Each request has up to `lines` messages. With 1 it is a whole message, and not a line.
    pub fn new(lines: usize) -> Self {
        let (port, (requests, to_send)) = (free_port(), mpsc::channel());
        thread::spawn(move || send(port, &to_send));
        let service = Service::start(Duration::ZERO);
        let last = Proxy::new(service.port, None);
        Self {
            port,
            lines,
            requests,
            service,
            proxies: [Proxy::new(last.port, None), last],
            files: Files::default(),
        }
    }
}

/// Returns when the system is dropped.
fn send(port: u16, requests: &Receiver<Vec<u8>>) {
    let (client, mut waiting) = (http_client(), std::collections::VecDeque::new());
    loop {
        match requests.try_recv() {
            Ok(body) => waiting.push_back(body),
            Err(TryRecvError::Disconnected) => return,
            Err(TryRecvError::Empty) => {
                let is_taken = waiting.front().is_some_and(|body| {
                    let request = client.post(format!("http://127.0.0.1:{port}/"));
                    let answer = block_on(async { request.body(body.clone()).send().await });
                    answer.is_ok_and(|it| it.status().is_success())
                });
                match is_taken {
                    true => drop(waiting.pop_front()),
                    false => thread::sleep(RETRY_WAIT),
                }
            }
        }
    }
}

impl System for HttpPeers {
    fn source(&self) -> String {
        let format = if self.lines > 1 { "jsonl" } else { "whole" };
        format!(
            "type = 'http'\nlisten = '127.0.0.1:{}'\nformat = '{format}'",
            self.port
        )
    }

    fn sink(&self, destination: &str) -> String {
        let port = self.proxies[0].port;
        match destination {
            OUT => format!("type = 'http'\nurl = 'http://127.0.0.1:{port}'\nbody = 'message'"),
            _ => self.files.sink(destination),
        }
    }

    fn put(&self, destination: &str, messages: &[Vec<u8>]) {
        assert_eq!(destination, IN);
        for lines in messages.chunks(self.lines) {
            self.requests.send(lines.join(&b'\n')).unwrap();
        }
    }

    fn received(&self, destination: &str) -> Vec<Vec<u8>> {
        match destination {
            OUT => self.service.bodies(),
            _ => self.files.received(destination),
        }
    }

    fn count(&self, destination: &str) -> usize {
        match destination {
            OUT => self.service.count(),
            _ => self.files.count(destination),
        }
    }

    fn proxies(&self) -> Option<&[Proxy; 2]> {
        Some(&self.proxies)
    }
}
