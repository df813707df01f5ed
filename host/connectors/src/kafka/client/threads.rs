//! Threads and retries for the calls of librdkafka that block.

use std::{
    ops::Deref,
    thread::{self, sleep},
    time::{Duration, Instant},
};

use tokio_util::sync::CancellationToken;
use tracing::Span;
use weir_core::{ConnectorError, blocking};

/// How long a request is repeated, which is long enough for a leader's failover.
pub(crate) const RETRY_TIMEOUT: Duration = Duration::from_secs(20);
pub(crate) const RETRY_INTERVAL: Duration = Duration::from_millis(50);

pub(crate) fn closed() -> ConnectorError {
    ConnectorError::Transient("the connection has been closed".to_owned())
}

/// Repeats a request while it fails with a transient error. This blocks the thread.
pub(crate) fn retry<T>(
    cancelled: &CancellationToken,
    mut request: impl FnMut() -> Result<T, ConnectorError>,
) -> Result<T, ConnectorError> {
    let start = Instant::now();
    loop {
        match request() {
            Err(ConnectorError::Transient(_))
                if start.elapsed() < RETRY_TIMEOUT && !cancelled.is_cancelled() =>
            {
                sleep(RETRY_INTERVAL);
            }
            answer => return answer,
        }
    }
}

/// Starts a thread that logs in the current span.
pub(crate) fn spawn(
    name: &str,
    work: impl FnOnce() + Send + 'static,
) -> Result<(), ConnectorError> {
    let span = Span::current();
    let thread = thread::Builder::new().name(name.to_owned());
    (thread.spawn(move || span.in_scope(work)).map(drop))
        .map_err(|error| ConnectorError::Transient(format!("cannot start a thread: {error}")))
}

/// Runs blocking `work` in the current span. Dropping the future cancels the token that it gets.
pub(crate) async fn run_blocking<T: Send + 'static>(
    work: impl FnOnce(&CancellationToken) -> Result<T, ConnectorError> + Send + 'static,
) -> Result<T, ConnectorError> {
    let (span, cancelled) = (Span::current(), CancellationToken::new());
    let _cancel_on_drop = cancelled.clone().drop_guard();
    blocking(move || Ok(span.in_scope(|| work(&cancelled)))).await?
}

/// A client that is dropped on a thread of its own, because that blocks while a broker is down.
pub(crate) struct Detached<T: Send + 'static>(Option<T>);

impl<T: Send> Detached<T> {
    pub fn new(client: T) -> Self {
        Self(Some(client))
    }
}

impl<T: Send> Deref for Detached<T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.0.as_ref().expect("only `drop` takes the client")
    }
}

impl<T: Send> Drop for Detached<T> {
    fn drop(&mut self) {
        let client = self.0.take();
        thread::Builder::new().spawn(|| drop(client)).ok();
    }
}
