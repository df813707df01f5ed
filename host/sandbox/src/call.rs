//! Runs a call into an instance under the child's limits, and says why it did not return.

use tokio::time::timeout;
use wasmtime::Store;
use weir_core::ChildFailure;
use weir_manifest::Child;

use crate::{
    engine::Sandbox,
    instance::{InstanceState, MemoryPoolExhausted, crash},
};

/// Why a call into an instance did not return.
pub(crate) enum CallError {
    /// The memory pool ran out. Retry once this many bytes can be reserved.
    NeedsMemory(usize),
    Failed(ChildFailure),
}

/// Applies the `timeout`. Dropping the future stops the child, whether it spins or sleeps.
pub(crate) async fn with_timeout<T>(
    sandbox: &Sandbox,
    config: &Child,
    call: impl Future<Output = wasmtime::Result<T>>,
) -> Result<T, CallError> {
    let _ticking = sandbox.ticker.ticking();
    match timeout(config.timeout.0, call).await {
        Ok(Ok(value)) => Ok(value),
        Ok(Err(error)) if let Some(&MemoryPoolExhausted(bytes)) = error.downcast_ref() => {
            Err(CallError::NeedsMemory((bytes * 2).min(config.memory.0)))
        }
        Ok(Err(error)) => Err(CallError::Failed(ChildFailure::Crash(crash::explain(
            &error, config,
        )))),
        Err(_) => Err(CallError::Failed(ChildFailure::TimedOut(config.timeout))),
    }
}

/// Ends a call, and attaches the instance's last lines of standard error to its error.
pub(crate) fn finish_call<T>(
    result: wasmtime::Result<T>,
    store: &Store<InstanceState>,
) -> wasmtime::Result<T> {
    store.data().finish_call();
    result.map_err(|error| error.context(store.data().stderr_tail.clone()))
}

/// The cause of a failure before the first batch, when smaller batches are no fix.
pub(crate) fn start_cause(failure: ChildFailure) -> String {
    match failure {
        ChildFailure::Crash(cause) => cause,
        ChildFailure::TimedOut(limit) => {
            format!("it ran longer than its `timeout` ({limit}); raise that")
        }
        other => other.to_string(),
    }
}
