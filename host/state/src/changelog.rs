//! Keeps the store a copy of a source's changelog.

use std::sync::Arc;

use foldhash::HashMap;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;
use weir_core::{
    Change, Changelog, ChangelogPosition, ConnectorError, Restored, ShardChanges, ShardId, blocking,
};

use crate::{metadata::Metadata, position::StorePosition, store::Store};

/// Brings the store's copy of a shard up to the changelog's last commit, unless it is cancelled.
/// `progress` gets the number of changes in each part, and about how many remain.
///
/// Cancel it instead of dropping it, or a write could still be running when the next restore starts.
pub async fn restore(
    store: &Arc<dyn Store>,
    changelog: &dyn Changelog,
    shard: ShardId,
    cancelled: &CancellationToken,
    mut progress: impl FnMut(u64, u64),
) -> Result<(), ConnectorError> {
    let copy = store.clone();
    let cached = blocking(move || cached_position(&*copy, shard)).await?;
    let (sender, mut parts) = mpsc::channel(1);
    let reading = cancelled.run_until_cancelled(changelog.restore(shard, cached, sender));
    let writing = async move {
        while let Some(part) = parts.recv().await {
            if let Restored::Changes {
                changes, remaining, ..
            } = &part
            {
                progress(changes.len() as u64, *remaining);
            }
            let store = store.clone();
            blocking(move || write_part(&*store, shard, part)).await?;
        }
        Ok(())
    };
    let (read, written) = tokio::join!(reading, writing);
    written.and(read.unwrap_or(Ok(())))
}

/// Commits to the changelog, with the offsets that are settled now, and then writes to the store.
pub fn commit_to_changelog(
    store: Arc<dyn Store>,
    changelog: &dyn Changelog,
    changes: Vec<ShardChanges>,
) -> impl Future<Output = Result<(), ConnectorError>> + use<> {
    let changes = Arc::new(changes);
    let committing = changelog.commit(changes.clone());
    async move {
        let positions = committing.await?;
        let mut changes = Arc::unwrap_or_clone(changes);
        for (shard, position) in positions {
            let change = StorePosition::Changelog(position).to_change();
            match changes.iter_mut().find(|it| it.shard == shard) {
                Some(own) => own.changes.push(change),
                None => changes.push(ShardChanges {
                    shard,
                    changes: vec![change],
                }),
            }
        }
        blocking(move || store.write(&changes)).await
    }
}

fn cached_position(store: &dyn Store, shard: ShardId) -> Result<Option<ChangelogPosition>, String> {
    match StorePosition::load(store, shard)? {
        Some(StorePosition::Changelog(position)) => Ok(Some(position)),
        None if Metadata::load(store, shard)?.is_none() => Ok(None),
        _ => Err(OF_OTHER_SOURCE.to_owned()),
    }
}

/// The error for a store that was filled from another kind of source.
pub const OF_OTHER_SOURCE: &str = "the stored state is from another kind of source; carry it over \
    with `weir state export` and `weir state import`, or drop it with `weir state reset`";

fn write_part(store: &dyn Store, shard: ShardId, part: Restored) -> Result<(), String> {
    let Restored::Changes {
        changes, position, ..
    } = part
    else {
        return store.clear(shard);
    };
    let last = HashMap::from_iter(changes.into_iter().map(|it| (it.key, it.value)));
    let changes = last.into_iter().map(|(key, value)| Change { key, value });
    let changes = changes
        .chain([StorePosition::Changelog(position).to_change()])
        .collect();
    store.write(&[ShardChanges { shard, changes }])
}
