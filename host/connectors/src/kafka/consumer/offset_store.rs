//! Reads and writes the group's offsets at its coordinator. Each is committed with its leader
//! epoch, and with its topic's id as metadata.

use jiff::Timestamp;
use rdkafka::{
    Offset, TopicPartitionList,
    consumer::{BaseConsumer, CommitMode, Consumer, ConsumerContext},
    error::{KafkaError, RDKafkaErrorCode as Code},
};
use weir_core::ConnectorError;

use crate::kafka::{
    client::{
        cluster::REQUEST_TIMEOUT,
        errors::{denied, transient},
        ffi::{self, EpochOffset, TopicId},
    },
    start::Start,
};

/// An offset's metadata is this, the cluster's id, a colon, and the topic's id in hex.
const METADATA_VERSION: &str = "weir:1:";

/// Ends the metadata of an offset that was committed together with state.
const WITH_STATE: &str = ":state";

pub(crate) struct OffsetStore {
    pub group: String,
    /// The metadata up to the topic's id.
    prefix: String,
}

pub(crate) struct OffsetCommit {
    pub topic: String,
    pub topic_id: Option<TopicId>,
    pub partition: i32,
    pub offset: EpochOffset,
}

impl OffsetStore {
    pub fn new(group: &str, cluster_id: &str) -> Self {
        Self {
            group: group.to_owned(),
            prefix: format!("{METADATA_VERSION}{cluster_id}:"),
        }
    }

    /// The id of the topic that an offset was committed for. `None` for an offset that was mirrored
    /// from another cluster, where topics have other ids.
    pub fn topic_id(&self, metadata: &str) -> Option<TopicId> {
        let id = metadata.strip_prefix(&self.prefix)?;
        TopicId::from_str_radix(id.strip_suffix(WITH_STATE).unwrap_or(id), 16).ok()
    }

    pub fn has_state(metadata: &str) -> bool {
        metadata.starts_with(METADATA_VERSION) && metadata.ends_with(WITH_STATE)
    }

    /// Fetches the committed offsets. This blocks the thread.
    pub fn fetch(
        &self,
        consumer: &BaseConsumer<impl ConsumerContext>,
        partitions: &TopicPartitionList,
    ) -> Result<TopicPartitionList, ConnectorError> {
        let committed = consumer.committed_offsets(partitions.clone(), REQUEST_TIMEOUT);
        let committed = committed.map_err(|error| self.classify(error))?;
        for it in committed.elements() {
            it.error().map_err(|error| self.classify(error))?;
        }
        Ok(committed)
    }

    /// Sends the offsets to the group's coordinator, and blocks until it answers.
    pub fn commit(
        &self,
        consumer: &BaseConsumer<impl ConsumerContext>,
        commits: &[OffsetCommit],
    ) -> Result<(), KafkaError> {
        if commits.is_empty() {
            return Ok(());
        }
        consumer.commit(&self.to_list(commits, false), CommitMode::Sync)
    }

    pub fn to_list(&self, commits: &[OffsetCommit], with_state: bool) -> TopicPartitionList {
        let suffix = if with_state { WITH_STATE } else { "" };
        let mut list = TopicPartitionList::with_capacity(commits.len());
        for (index, it) in commits.iter().enumerate() {
            let mut element = list.add_partition(&it.topic, it.partition);
            if it.topic_id.is_some() || with_state {
                let id = it
                    .topic_id
                    .map(|id| format!("{id:032x}"))
                    .unwrap_or_default();
                element.set_metadata(format!("{}{id}{suffix}", self.prefix));
            }
            ffi::set_offset(&mut list, index, Some(it.offset));
        }
        list
    }

    pub fn classify(&self, error: KafkaError) -> ConnectorError {
        match error.rdkafka_error_code() {
            Some(Code::GroupAuthorizationFailed) => denied("Read", "group", &[&self.group]),
            _ => transient(error),
        }
    }

    /// Commits each partition's end, or its offset at the time in `start`, for a new group, before any
    /// member joins. A partition without an offset is then always a later one, and is read whole.
    pub fn commit_start(
        &self,
        consumer: &BaseConsumer<impl ConsumerContext>,
        start: Start,
        partitions: &TopicPartitionList,
        topic_id: impl Fn(&str) -> Option<TopicId>,
    ) -> Result<(), ConnectorError> {
        let committed = self.fetch(consumer, partitions)?;
        let is_known = || {
            let known = consumer.fetch_group_list(Some(&self.group), REQUEST_TIMEOUT);
            known.map(|it| !it.groups().is_empty()).map_err(transient)
        };
        if ffi::offsets(&committed).iter().any(Option::is_some) || is_known()? {
            if let Start::At(_) = start {
                let group = &self.group;
                tracing::info!("the source: `start` does not apply, as group `{group}` exists");
            }
            return Ok(());
        }
        let mut starts = Vec::new();
        for it in partitions.elements() {
            let watermarks = consumer.fetch_watermarks(it.topic(), it.partition(), REQUEST_TIMEOUT);
            starts.push(OffsetCommit {
                topic: it.topic().to_owned(),
                topic_id: topic_id(it.topic()),
                partition: it.partition(),
                offset: EpochOffset::at(watermarks.map_err(transient)?.1),
            });
        }
        // This comes after the ends, so that no record that arrives between the two is skipped.
        if let Start::At(time) = start {
            move_to_time(consumer, partitions.clone(), time, &mut starts)?;
        }
        match self.commit(consumer, &starts) {
            // Another host has joined the group first.
            Err(KafkaError::ConsumerCommit(Code::UnknownMemberId)) => Ok(()),
            committed => committed.map_err(|error| self.classify(error)),
        }
    }
}

/// Moves each of `starts` to its partition's first record at `time` or later, if there is one.
fn move_to_time(
    consumer: &BaseConsumer<impl ConsumerContext>,
    mut partitions: TopicPartitionList,
    time: Timestamp,
    starts: &mut [OffsetCommit],
) -> Result<(), ConnectorError> {
    let timestamp = Offset::Offset(time.as_millisecond());
    partitions.set_all_offsets(timestamp).map_err(transient)?;
    let found = consumer.offsets_for_times(partitions, REQUEST_TIMEOUT);
    let found = found.map_err(transient)?;
    for start in starts {
        let Some(it) = found.find_partition(&start.topic, start.partition) else {
            return Err(transient(KafkaError::MetadataFetch(Code::UnknownPartition)));
        };
        it.error().map_err(transient)?;
        if let Offset::Offset(offset) = it.offset() {
            start.offset = EpochOffset::at(offset);
        }
    }
    Ok(())
}
