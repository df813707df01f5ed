//! Waits with a limit.

use std::time::Duration;

use tokio::time::{Instant, sleep_until, timeout};
use weir_core::{Closed, ConnectorError, SourceReader};

/// A source that has stopped answering must not keep the step from ending.
const SOURCE_TIMEOUT: Duration = Duration::from_secs(10);

/// Longer, because a Kafka consumer cannot commit until a rebalance has ended.
const SOURCE_CLOSE_TIMEOUT: Duration = Duration::from_secs(20);

/// How long a connector gets to close once `stop.grace` is used up. No message depends on it.
pub(crate) const CLOSE_TIMEOUT: Duration = Duration::from_secs(1);

pub(crate) async fn with_source_timeout<T>(
    call: impl Future<Output = Result<T, ConnectorError>>,
) -> Result<T, ConnectorError> {
    within(SOURCE_TIMEOUT, call).await
}

pub(crate) async fn close_in_time(reader: Box<dyn SourceReader>) -> Result<Closed, ConnectorError> {
    within(SOURCE_CLOSE_TIMEOUT, reader.close()).await
}

async fn within<T>(
    limit: Duration,
    call: impl Future<Output = Result<T, ConnectorError>>,
) -> Result<T, ConnectorError> {
    let no_answer = |_| ConnectorError::Transient(format!("no answer in {limit:?}"));
    timeout(limit, call).await.map_err(no_answer)?
}

/// Never completes without a deadline.
pub(crate) async fn until(deadline: Option<Instant>) {
    match deadline {
        Some(deadline) => sleep_until(deadline).await,
        None => std::future::pending().await,
    }
}

/// Like [`until`], but ready at once if the time has passed, where a timer takes a millisecond.
pub(crate) async fn reached(deadline: Option<Instant>) {
    if deadline.is_none_or(|it| it > Instant::now()) {
        until(deadline).await;
    }
}
