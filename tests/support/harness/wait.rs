//! Waits for a condition or a future, up to a limit.

use std::{
    sync::LazyLock,
    thread::sleep,
    time::{Duration, Instant},
};

use tokio::{runtime::Runtime, time::timeout};

/// The limit on every wait. Only a hang reaches it.
pub(crate) const WAIT_LIMIT: Duration = Duration::from_secs(900);

const SHORTEST_POLL: Duration = Duration::from_millis(10);
const LONGEST_POLL: Duration = Duration::from_millis(250);

#[track_caller]
pub fn eventually(what: &str, mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < WAIT_LIMIT, "gave up waiting until {what}");
        // A long wait polls less often, to leave the cores to what it is waiting for.
        sleep((start.elapsed() / 10).clamp(SHORTEST_POLL, LONGEST_POLL));
    }
}

#[track_caller]
pub fn block_on<T>(work: impl Future<Output = T>) -> T {
    static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().unwrap());
    let limited = async { timeout(WAIT_LIMIT, work).await };
    RUNTIME
        .block_on(limited)
        .expect("the operation ends in time")
}
