//! When the source's position is written to the checkpoint.

use std::{convert::Infallible, time::Duration};

use tokio::time::{Instant, sleep_until};
use weir_core::PositionStore;

use crate::{
    lifecycle::{Event, Lifecycle, Phase},
    reconnect::SOURCE,
    timeouts::with_source_timeout,
};

/// With the save itself, a kill repeats less than 100 ms of finished work.
const SAVE_INTERVAL: Duration = Duration::from_millis(75);

/// Saves the position soon after each change. A save that fails ends a running step.
pub(crate) async fn save_periodically(
    positions: &PositionStore,
    lifecycle: &Lifecycle,
) -> Infallible {
    let error = loop {
        positions.changed().await;
        let next_save = Instant::now() + SAVE_INTERVAL;
        if let Err(error) = positions.save().await {
            break error;
        }
        sleep_until(next_save).await;
    };
    // A step that is already ending tries once more, in `save_finally`.
    if !lifecycle.has_reached(Phase::Draining) {
        lifecycle.send(Event::ConnectorFailed(error.context(SOURCE)));
    }
    std::future::pending().await
}

pub(super) async fn save_finally(positions: &PositionStore) {
    if let Err(error) = with_source_timeout(positions.save()).await {
        tracing::warn!("{SOURCE}: {error}; it may deliver finished messages again");
    }
}

#[cfg(test)]
#[tokio::test(start_paused = true)]
async fn a_changed_position_is_saved_within_100_ms() {
    let folder = tempfile::tempdir().unwrap();
    let checkpoint = weir_core::Checkpoint::new(folder.path(), "step");
    let (positions, lifecycle) = (
        PositionStore::new(Some(checkpoint.clone())),
        Lifecycle::default(),
    );
    let position = positions.open("source").await.unwrap();
    let changing = async {
        for line in 1..=5 {
            position.set(line);
            tokio::time::sleep(Duration::from_millis(100)).await;
            assert_eq!(checkpoint.load("source"), Ok(Some(line)));
        }
    };
    tokio::select! {
        never = save_periodically(&positions, &lifecycle) => match never {},
        () = changing => {}
    }
}
