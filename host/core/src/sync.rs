//! Locks and blocking work, without letting a panic spread.

use std::{
    sync::{Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use crate::ConnectorError;

/// How long a runtime keeps an idle thread for [`blocking`]. Its threads take turns, and the allocator
/// keeps what each has used until it ends, so one that is rarely needed must not last.
pub const THREAD_KEEP_ALIVE: Duration = Duration::from_millis(100);

/// Ignores poisoning: a panic ends its own step, and must not reach others through a lock.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Runs `work` on a thread that may block. Its error, or its panic, is a permanent error.
pub async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, String> + Send + 'static,
) -> Result<T, ConnectorError> {
    let done = tokio::task::spawn_blocking(work).await;
    let done = done.map_err(|panic| panic.to_string());
    done.flatten().map_err(ConnectorError::Permanent)
}
