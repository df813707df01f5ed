//! How far the store has followed the step's source. It is written with every commit.

use serde::{Deserialize, Serialize};
use serde_json::Value as Json;
use weir_core::{Change, ChangelogPosition, Positions, ShardId};

use crate::{encoding::damaged, layout::POSITION_KEY, store::Store};

/// The first byte of a changelog's position. A source's is JSON.
const OF_CHANGELOG: u8 = b'c';

pub enum StorePosition {
    /// The store is the state's only home.
    Source(SourcePosition),
    /// The store is a cache.
    Changelog(ChangelogPosition),
}

/// What a checkpoint holds.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct SourcePosition {
    pub source: String,
    pub position: Json,
    /// A checkpoint file has been written too, so a missing one has been reset.
    pub has_checkpoint: bool,
    /// With exactly-once delivery to files: the positions that a reader keeps by partition.
    #[serde(default, skip_serializing_if = "Positions::is_empty")]
    pub partitions: Positions,
    /// Likewise: what [`weir_core::OutputFiles`] last said of those files.
    #[serde(default, skip_serializing_if = "Json::is_null")]
    pub files: Json,
    /// Likewise: the highest shard with state. Any other store has only shard 0.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub last_shard: ShardId,
}

fn is_zero(shard: &ShardId) -> bool {
    *shard == 0
}

impl StorePosition {
    pub fn load(store: &dyn Store, shard: ShardId) -> Result<Option<Self>, String> {
        let parse = |bytes: &[u8]| match bytes {
            [OF_CHANGELOG, rest @ ..] => Ok(Self::Changelog(ChangelogPosition(rest.to_vec()))),
            json => (serde_json::from_slice(json).map(Self::Source)).map_err(|_| damaged()),
        };
        (store.get(shard, POSITION_KEY)?)
            .map(|it| parse(&it))
            .transpose()
    }

    pub fn to_change(&self) -> Change {
        let value = match self {
            Self::Source(position) => serde_json::to_vec(position).expect("all its keys are text"),
            Self::Changelog(position) => [&[OF_CHANGELOG], &position.0[..]].concat(),
        };
        Change {
            key: POSITION_KEY.into(),
            value: Some(value.into()),
        }
    }
}
