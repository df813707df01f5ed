//! The poll thread of a source that keeps state. Its consumer is in no group, and between polls
//! gives itself the partitions of the restored shards.

use std::{
    collections::{HashMap, HashSet},
    sync::mpsc::sync_channel,
};

use rdkafka::{TopicPartitionList, consumer::Consumer};
use weir_core::ConnectorError;

use super::{
    connection::Connection,
    ownership::{Owned, Partition, Phase},
    starts::{self, needs_reset},
};
use crate::kafka::{
    client::{errors::transient, ffi, threads::retry},
    consumer::{
        GroupContext, KafkaConsumer, PartitionOffsets, Poller, ReaderLink, Subscription,
        validate_epochs,
    },
    login::LoggedIn,
};

/// The body of the poll thread. Returns once the reader is gone.
pub(super) fn run(connection: &Connection, link: ReaderLink) {
    let (consumer, subscription) = match open(connection, &link) {
        Ok(opened) => opened,
        Err(error) => return drop(link.joined.send(Err(error))),
    };
    let shared = connection
        .fetcher
        .get_or_init(|| consumer.context().clone());
    link.joined.send(Ok(shared.clone())).ok();
    // The pipeline makes the last commit, before it closes the reader.
    link.committed.send(Ok(())).ok();
    let poller = Poller::new(&consumer, subscription, link.options.fields, None).without_group();
    let (no_commits, _) = sync_channel(0);
    poller.run(&link.chunks, no_commits, &link.runtime, || {
        check_continuity(shared)?;
        follow_topics(connection, shared)?;
        find_new_starts(connection, &consumer)?;
        // In this order, so that a partition stops before it starts again, however soon that is.
        let resumed = add_resumed(connection, shared);
        stop_released(connection, &consumer)?;
        if resumed.count() > 0 {
            consumer.incremental_assign(&resumed).map_err(transient)?;
            validate_epochs(&consumer, &resumed);
        }
        Ok(())
    });
}

fn open(
    connection: &Connection,
    link: &ReaderLink,
) -> Result<(LoggedIn<KafkaConsumer>, Subscription), ConnectorError> {
    let group = connection.settings.fetcher();
    let consumer = group.create(link.options.gaps.clone(), link.closed.clone())?;
    let partitions = connection.ownership.state().partitions.clone();
    let any_topic = partitions.first().map(|it| &*it.topic);
    group.metadata(&consumer, any_topic)?;
    group.open_offsets(&consumer);
    let ids = HashMap::from_iter(partitions.into_iter().map(|it| (it.topic, it.topic_id)));
    let mut names = Vec::from_iter(ids.keys().cloned());
    names.sort();
    consumer.context().state().topic_ids = ids;
    let mut subscription = group.subscription()?;
    subscription.subscribe(&consumer, names)?;
    Ok((consumer, subscription))
}

/// Fails if reading would go back to records that the state may hold already.
pub(super) fn check_continuity(shared: &GroupContext) -> Result<(), ConnectorError> {
    (shared.discontinuity.get()).map_or(Ok(()), |cause| Err(needs_reset(cause)))
}

/// Takes note of the topics and partitions that the subscription has found.
fn follow_topics(connection: &Connection, shared: &GroupContext) -> Result<(), ConnectorError> {
    let (mut owned, state) = (connection.ownership.state(), shared.state());
    let mut known = HashMap::<&str, u32>::new();
    for run in owned.partitions.chunk_by(|a, b| a.topic == b.topic) {
        *known.entry(&run[0].topic).or_default() += run.len() as u32;
    }
    // Offsets cannot be committed for it, so start again from the last commit.
    if let Some(gone) = known.keys().find(|&&it| !state.topic_ids.contains_key(it)) {
        return Err(ConnectorError::Transient(format!("topic `{gone}` is gone")));
    }
    let mut added = Vec::new();
    for (topic, &count) in &state.partition_counts {
        let first = known.get(&**topic).copied().unwrap_or(0);
        if count > first && connection.settings.is_partitioned {
            return Err(starts::changed_shards(
                &connection.settings.topic,
                first,
                count,
            ));
        }
        added.extend((first..count).map(|it| Partition::new(topic, state.topic_id(topic), it, 0)));
    }
    owned.partitions.extend(added);
    Ok(())
}

fn stop_released(connection: &Connection, consumer: &KafkaConsumer) -> Result<(), ConnectorError> {
    let mut list = TopicPartitionList::new();
    {
        let (owned, mut state) = (connection.ownership.state(), consumer.context().state());
        let live = || owned.partitions.iter().filter_map(|it| it.assignment);
        if live().count() == state.assigned.len() {
            return Ok(());
        }
        let live: HashSet<u32> = live().collect();
        for (_, it) in state.assigned.extract_if(|id, _| !live.contains(id)) {
            list.add_partition(&it.assignment.topic, it.assignment.partition);
        }
        state.generation += 1;
    }
    consumer.incremental_unassign(&list).map_err(transient)
}

/// Gives each partition of a resumed shard an assignment. Returns them with their start offsets.
fn add_resumed(connection: &Connection, shared: &GroupContext) -> TopicPartitionList {
    let (mut owned, mut state) = (connection.ownership.state(), shared.state());
    let Owned {
        shards, partitions, ..
    } = &mut *owned;
    let mut list = TopicPartitionList::new();
    for it in partitions.iter_mut().filter(|it| it.assignment.is_none()) {
        let reading = shards
            .get(&it.shard)
            .filter(|it| it.phase == Phase::Reading);
        let progress = reading.and_then(|it| it.progress.as_ref());
        let start = progress.and_then(|progress| progress.commit.offset(&it.topic, it.number));
        if start.is_some() {
            it.assignment =
                Some(state.add(&it.topic, it.number, PartitionOffsets::new(start, start)));
            state.generation += 1;
            let index = list.count();
            list.add_partition(&it.topic, it.number);
            ffi::set_offset(&mut list, index, start);
        }
    }
    list
}

/// Finds the start of each partition that has appeared since its shard was restored.
fn find_new_starts(
    connection: &Connection,
    consumer: &KafkaConsumer,
) -> Result<(), ConnectorError> {
    let (ownership, closed) = (&connection.ownership, &consumer.context().closed);
    let owned = ownership.state();
    let is_new = |it: &&Partition| {
        let progress = owned
            .shards
            .get(&it.shard)
            .and_then(|it| it.progress.as_ref());
        it.assignment.is_none()
            && progress.is_some_and(|p| p.commit.offset(&it.topic, it.number).is_none())
    };
    let new = Vec::from_iter(owned.partitions.iter().filter(is_new).cloned());
    drop(owned);
    let group = retry(closed, || starts::group_offsets(consumer, &new))?;
    for (it, group) in new.iter().zip(group) {
        let start = retry(closed, || starts::first_offset(consumer, it, group))?;
        let mut owned = ownership.state();
        let shard = owned.shards.get_mut(&it.shard);
        if let Some(progress) = shard.and_then(|it| it.progress.as_mut())
            && progress.commit.offset(&it.topic, it.number).is_none()
        {
            (progress.commit).set_offset(&it.topic, it.topic_id, it.number, start);
        }
    }
    Ok(())
}
