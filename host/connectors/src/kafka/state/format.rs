//! What the changelog and a local copy of it store.
//!
//! A record whose key starts with an ASCII letter is an entry of the state, with its key and value
//! unchanged. In each shard, a transaction's last record is a [`CommitRecord`]. A later version must
//! put any other kind of record under a key that starts otherwise, which this version refuses.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value as Json;
use weir_core::{Bytes, Change, ChangelogPosition};

use crate::kafka::{
    client::ffi::{EpochOffset, TopicId},
    consumer::TopicSelection,
};

const VERSION: u32 = 1;

pub(super) const COMMIT_KEY: &[u8] = b"#commit";

pub(super) enum Record {
    Entry(Change),
    Commit(CommitRecord),
}

impl Record {
    /// An error completes a sentence about the record.
    pub fn decode(key: Option<&[u8]>, value: Option<&[u8]>) -> Result<Self, String> {
        match key {
            Some(key @ [first, ..]) if first.is_ascii_alphabetic() => Ok(Self::Entry(Change {
                key: Bytes::from(key),
                value: value.map(Bytes::from),
            })),
            Some(COMMIT_KEY) => CommitRecord::decode(value.unwrap_or_default()).map(Self::Commit),
            _ => Err("was written by a newer release of Weir, or by another program".to_owned()),
        }
    }
}

/// Says which rows a shard's state holds.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct CommitRecord {
    version: u32,
    pub group: String,
    /// The id of the topic that held all earlier records.
    pub changelog: Option<TopicId>,
    /// How many shards the keys were divided into.
    pub shards: u32,
    /// Names the transactional id that wrote it.
    pub writer: u64,
    pub topics: BTreeMap<String, TopicOffsets>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct TopicOffsets {
    pub id: Option<TopicId>,
    /// By partition: the offset of the next record, and the leader epoch of the one before.
    offsets: BTreeMap<i32, (i64, i32)>,
}

impl CommitRecord {
    pub fn new(group: &str, changelog: Option<TopicId>, shards: u32, writer: u64) -> Self {
        Self {
            version: VERSION,
            group: group.to_owned(),
            changelog,
            shards,
            writer,
            topics: BTreeMap::new(),
        }
    }

    pub fn offset(&self, topic: &str, partition: i32) -> Option<EpochOffset> {
        let &(offset, epoch) = self.topics.get(topic)?.offsets.get(&partition)?;
        Some(EpochOffset { offset, epoch })
    }

    pub fn is_of_other_topics(&self, selection: &TopicSelection) -> bool {
        !self.topics.is_empty() && !self.topics.keys().any(|it| selection.matches(it))
    }

    pub fn set_offset(
        &mut self,
        topic: &str,
        id: Option<TopicId>,
        partition: i32,
        to: EpochOffset,
    ) {
        let offsets = BTreeMap::new();
        let topic = (self.topics.entry(topic.to_owned())).or_insert(TopicOffsets { id, offsets });
        topic.offsets.insert(partition, (to.offset, to.epoch));
    }

    pub fn encode(&self) -> Vec<u8> {
        serde_json::to_vec(self).expect("its keys are text or numbers")
    }

    /// As text, because a JSON value cannot hold a topic's id.
    pub fn to_position(&self) -> Json {
        String::from_utf8_lossy(&self.encode()).into()
    }

    pub fn from_position(position: &Json) -> Result<Self, String> {
        Self::decode(position.as_str().unwrap_or_default().as_bytes())
    }

    fn decode(value: &[u8]) -> Result<Self, String> {
        #[derive(Deserialize)]
        struct Versioned {
            version: u32,
        }
        let damaged = |_| "is damaged".to_owned();
        match serde_json::from_slice(value).map_err(damaged)? {
            Versioned { version: VERSION } => serde_json::from_slice(value).map_err(damaged),
            Versioned { version } => Err(format!(
                "has format version {version}, from a newer release of Weir, and this one reads \
                 only version {VERSION}"
            )),
        }
    }
}

/// How far a local copy of a shard has followed the changelog.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Position {
    version: u32,
    changelog: Option<TopicId>,
    /// The offset of the next record.
    pub offset: i64,
    /// In milliseconds since 1970. Any tombstone that the copy lacks and needs is newer than this.
    pub time: i64,
    /// The last one before `offset`.
    pub commit: Option<CommitRecord>,
}

impl Position {
    /// The position of an empty copy.
    pub fn start(changelog: Option<TopicId>, offset: i64, time: i64) -> Self {
        Self {
            version: VERSION,
            changelog,
            offset,
            time,
            commit: None,
        }
    }

    pub fn encode(&self) -> ChangelogPosition {
        ChangelogPosition(serde_json::to_vec(self).expect("its keys are text or numbers"))
    }

    /// `None` for a position of another version, whose copy is then restored again.
    pub fn decode(stored: &ChangelogPosition) -> Option<Self> {
        (serde_json::from_slice(&stored.0).ok()).filter(|it: &Self| it.version == VERSION)
    }

    /// Whether no committed record can lie before `end`, since each has a marker after it.
    pub fn has_reached(&self, end: i64) -> bool {
        self.offset >= end - 1
    }

    /// Whether reading on from here gives the right state. The log has the offsets from `low` to
    /// `end`, and all its tombstones since `tombstones_since`.
    pub fn is_usable(
        &self,
        changelog: Option<TopicId>,
        (low, end): (i64, i64),
        tombstones_since: i64,
    ) -> bool {
        self.changelog == changelog
            && (low..=end).contains(&self.offset)
            && (self.time >= tombstones_since || self.has_reached(end))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FIXTURE: &str = include_str!("../../../../../tests/fixtures/kafka-changelog-v1.json");
    const POSITION: &str =
        include_str!("../../../../../tests/fixtures/kafka-changelog-position-v1.json");

    fn commit() -> CommitRecord {
        let mut commit = CommitRecord::new("visits", Some(u128::MAX), 6, 77);
        let (offset, epoch) = (1200, 4);
        commit.set_offset("clicks", Some(9), 3, EpochOffset { offset, epoch });
        commit
    }

    fn refusal(key: &[u8], value: &str) -> String {
        let decoded = Record::decode(Some(key), Some(value.as_bytes()));
        decoded.err().expect("it is refused")
    }

    #[test]
    fn version_1_is_read() {
        let records: Vec<(String, Option<String>)> = serde_json::from_str(FIXTURE).unwrap();
        let decode = |(key, value): &(String, Option<String>)| {
            Record::decode(Some(key.as_bytes()), value.as_deref().map(str::as_bytes)).unwrap()
        };
        let records = Vec::from_iter(records.iter().map(decode));
        let [
            Record::Entry(set),
            Record::Entry(deleted),
            Record::Commit(last),
        ] = &records[..]
        else {
            panic!("the records are of other kinds");
        };
        assert_eq!(&*set.key, b"sada");
        assert_eq!(set.value.as_deref(), Some(&b"3"[..]));
        assert_eq!((&*deleted.key, &deleted.value), (&b"sbob"[..], &None));
        assert_eq!(*last, commit());

        let mut position = Position::start(Some(u128::MAX), 3, 1_700_000_000_000);
        position.commit = Some(commit());
        let stored = ChangelogPosition(POSITION.into());
        assert_eq!(Position::decode(&stored).as_ref(), Some(&position));
        assert_eq!(Position::decode(&position.encode()), Some(position));
    }

    #[test]
    fn newer_foreign_and_damaged_records_are_refused() {
        assert!(refusal(COMMIT_KEY, r#"{"version":2}"#).contains("format version 2"));
        assert_eq!(refusal(COMMIT_KEY, r#"{"version":1}"#), "is damaged");
        assert!(refusal(b"#other", "").contains("newer release"));
        assert!(refusal(b"", "").contains("another program"));
        let newer = POSITION.replacen(r#""version":1"#, r#""version":2"#, 1);
        assert_eq!(Position::decode(&ChangelogPosition(newer.into())), None);
    }

    #[test]
    fn a_copy_is_unusable_if_it_is_of_another_log_or_may_have_missed_a_tombstone() {
        let copy = Position::start(Some(1), 10, 5000);
        assert!(copy.is_usable(Some(1), (0, 20), 5000));
        assert!(!copy.is_usable(Some(2), (0, 20), 5000));
        assert!(!copy.is_usable(Some(1), (0, 9), 5000));
        assert!(!copy.is_usable(Some(1), (11, 20), 5000));
        assert!(!copy.is_usable(Some(1), (0, 12), 5001));
        // Only the marker of its own last transaction follows.
        assert!(copy.is_usable(Some(1), (0, 11), 5001));
    }
}
