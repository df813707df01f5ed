//! Decides where a shard's partitions are read from, and whether its state still fits them.
//!
//! A transaction stores the same offsets in the group and in the changelog. If the two differ,
//! something other than the step has changed one of them.

use std::fmt::Display;

use rdkafka::{TopicPartitionList, consumer::Consumer};
use weir_core::ConnectorError;

use super::{format::CommitRecord, ownership::Partition};
use crate::kafka::{
    client::{
        cluster::REQUEST_TIMEOUT,
        errors::transient,
        ffi::{self, EpochOffset},
    },
    consumer::{KafkaConsumer, OffsetStore},
};

#[derive(Clone, Copy)]
pub(super) struct GroupOffset {
    pub offset: EpochOffset,
    /// It was committed together with state.
    pub has_state: bool,
}

/// The group's offset in each partition, unless that is of an earlier topic with the same name.
/// This blocks the thread.
pub(super) fn group_offsets(
    consumer: &KafkaConsumer,
    partitions: &[Partition],
) -> Result<Vec<Option<GroupOffset>>, ConnectorError> {
    if partitions.is_empty() {
        return Ok(Vec::new());
    }
    let (store, mut list) = (consumer.context().offset_store(), TopicPartitionList::new());
    for it in partitions {
        list.add_partition(&it.topic, it.number);
    }
    // librdkafka may reorder the list.
    let list = store.fetch(consumer, &list)?;
    let (elements, offsets) = (list.elements(), ffi::offsets(&list));
    let find = |wanted: &Partition| {
        let (element, offset) = (elements.iter().zip(&offsets))
            .find(|(it, _)| it.partition() == wanted.number && it.topic() == wanted.topic)?;
        let ids = store.topic_id(element.metadata()).zip(wanted.topic_id);
        Some(GroupOffset {
            offset: offset.filter(|_| ids.is_none_or(|(then, now)| then == now))?,
            has_state: OffsetStore::has_state(element.metadata()),
        })
    };
    Ok(partitions.iter().map(find).collect())
}

/// Where a partition starts that the state knows nothing of. It is always a number, because a
/// commit is fenced only if it has an offset. This blocks the thread.
pub(super) fn first_offset(
    consumer: &KafkaConsumer,
    partition: &Partition,
    group: Option<GroupOffset>,
) -> Result<EpochOffset, ConnectorError> {
    if let Some(group) = group {
        return Ok(group.offset);
    }
    let found = consumer.fetch_watermarks(&partition.topic, partition.number, REQUEST_TIMEOUT);
    Ok(EpochOffset::at(found.map_err(transient)?.0))
}

/// The state and the source no longer match.
pub(super) fn needs_reset(cause: impl Display) -> ConnectorError {
    ConnectorError::NeedsOperator(format!(
        "{cause}; to go on without the state, stop the step and run `weir state reset`"
    ))
}

pub(super) fn changed_shards(topic: &str, then: u32, now: u32) -> ConnectorError {
    needs_reset(format!(
        "the state in topic `{topic}` is divided into {then}, and the step now needs it divided \
         into {now}, because the source's partitions or the state's `key` have changed"
    ))
}

pub(super) fn lost_changelog(topic: &str) -> ConnectorError {
    needs_reset(format!(
        "the group's offsets were committed with state, but topic `{topic}`, which held it, has \
         been deleted or emptied"
    ))
}

pub(super) fn of_other_group(topic: &str, group: &str) -> ConnectorError {
    ConnectorError::Permanent(format!(
        "topic `{topic}` holds the state of group `{group}`; set another `group`"
    ))
}

pub(super) fn of_other_topics(topic: &str) -> ConnectorError {
    needs_reset(format!(
        "the state in topic `{topic}` is of other topics than the step's; if another step uses this \
         `group`, give each its own, or else the step has changed its topics"
    ))
}

/// Like [`check`], for state in the sinks. The group's offsets are then a copy that may be older.
pub(super) fn check_external(
    topic: &str,
    last: Option<&CommitRecord>,
    present: &CommitRecord,
    partitions: &[Partition],
    group: &[Option<GroupOffset>],
) -> Result<(), ConnectorError> {
    if last.is_none() && group.iter().flatten().any(|it| it.has_state) {
        return Err(needs_reset(
            "the group's offsets were committed with state that the sinks do not have; if `delivery` \
             or the sinks have changed, carry it over with `weir state export` and `weir state import`",
        ));
    }
    // An offset that is ahead is no such copy.
    let ahead = partitions.iter().zip(group).map(|(partition, group)| {
        let own = last?.offset(&partition.topic, partition.number)?;
        group.filter(|it| it.offset.offset > own.offset)
    });
    check(topic, last, present, partitions, &Vec::from_iter(ahead))
}

/// Checks a shard's `last` commit against the `present` setup and the group's offsets.
pub(super) fn check(
    topic: &str,
    last: Option<&CommitRecord>,
    present: &CommitRecord,
    partitions: &[Partition],
    group: &[Option<GroupOffset>],
) -> Result<(), ConnectorError> {
    let Some(last) = last else {
        return match group.iter().flatten().any(|it| it.has_state) {
            true => Err(lost_changelog(topic)),
            false => Ok(()),
        };
    };
    if last.changelog != present.changelog {
        return Err(lost_changelog(topic));
    }
    if last.shards != present.shards {
        return Err(changed_shards(topic, last.shards, present.shards));
    }
    for (partition, group) in partitions.iter().zip(group) {
        let (source, name) = (&partition.topic, &partition.name);
        match last.topics.get(source) {
            Some(it) if it.id.zip(partition.topic_id).is_some_and(|(a, b)| a != b) => {
                let cause = format!("topic `{source}` was deleted and created again");
                return Err(needs_reset(cause));
            }
            // Another topic may put a key in another partition.
            None if present.shards > 1 => {
                let cause = format!("the state is divided by another topic than `{source}`");
                return Err(needs_reset(cause));
            }
            _ => {}
        }
        if let (Some(counted), Some(group)) = (last.offset(source, partition.number), group)
            && counted.offset != group.offset.offset
        {
            return Err(needs_reset(format!(
                "the group's offset of {name} has been moved to {}, but the state holds the \
                 records before offset {}, and can be used only from there",
                group.offset.offset, counted.offset
            )));
        }
    }
    Ok(())
}
