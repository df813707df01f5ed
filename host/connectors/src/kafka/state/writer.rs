//! Puts a commit's changes into the changelog. All of this blocks the thread.

use std::time::Instant;

use tokio_util::sync::CancellationToken;
use weir_core::{ConnectorError, ShardChanges, ShardId};

use super::{
    format::{COMMIT_KEY, CommitRecord},
    settings::StatefulGroup,
};
use crate::kafka::{
    client::ffi::PlainRecord,
    producer::{TransactionalProducer, WANTS_OFFSET},
};

/// Connects with the transactional id of `writer`, which fences any other producer with that.
pub(super) fn open(
    settings: &StatefulGroup,
    writer: u64,
    cancelled: &CancellationToken,
) -> Result<TransactionalProducer, ConnectorError> {
    TransactionalProducer::open(settings.writer(), (&settings.topic, writer), &[], cancelled)
}

/// Queues the changes, and then each shard's commit record.
pub(super) fn enqueue(
    producer: &TransactionalProducer,
    changes: &[ShardChanges],
    commits: &[(ShardId, CommitRecord)],
    deadline: Instant,
) -> Result<(), ConnectorError> {
    for ShardChanges { shard, changes } in changes {
        producer.enqueue(*shard as i32, changes, deadline, |it| PlainRecord {
            key: Some(&it.key),
            body: it.value.as_deref(),
            opaque: 0,
        })?;
    }
    for (shard, commit) in commits {
        producer.enqueue(*shard as i32, &[commit.encode()], deadline, |it| {
            PlainRecord {
                key: Some(COMMIT_KEY),
                body: Some(it),
                opaque: WANTS_OFFSET,
            }
        })?;
    }
    Ok(())
}
