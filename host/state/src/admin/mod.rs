//! What `weir state` does to committed state: reads it as lines of JSON, and replaces it.

mod import;
mod line;
mod read;
mod replace;
mod scan;
#[cfg(test)]
mod tests;

use std::{collections::BTreeMap, sync::Arc};

pub use read::{Lines, StateQuery};
pub use replace::{Replaced, Replacement, StateSize};
use tokio_util::sync::CancellationToken;
use weir_core::{ConnectorError, OpenChangelog, ShardId, blocking, records::Records};

use crate::{
    changelog::restore,
    layout::METADATA_KEY,
    memory::StateMemory,
    metadata::Metadata,
    position::StorePosition,
    store::{DiskStore, MemoryStore, Store},
};

#[derive(Debug, PartialEq, Eq)]
pub enum AdminError {
    /// The request or its file is wrong, and nothing has changed.
    Invalid(String),
    Failed(String),
}

impl From<String> for AdminError {
    fn from(cause: String) -> Self {
        Self::Failed(cause)
    }
}

impl From<ConnectorError> for AdminError {
    fn from(error: ConnectorError) -> Self {
        Self::Failed(error.to_string())
    }
}

/// The state that a build of a step keeps.
#[derive(Clone)]
pub struct StateShape {
    pub metadata: Metadata,
    /// For each child, one row with the defaults of its state.
    pub defaults: BTreeMap<String, Records>,
}

/// All of a step's state, as of one commit of each shard.
pub struct CommittedState {
    store: Arc<dyn Store>,
    shards: Vec<ShardId>,
}

impl CommittedState {
    /// `None` if the store is empty, or is only a cache of a changelog.
    pub fn of_store(store: Arc<dyn Store>) -> Result<Option<Self>, String> {
        let shards = own_shards(&*store)?;
        Ok((!shards.is_empty()).then_some(Self { store, shards }))
    }

    /// Restores every shard into a temporary store.
    pub async fn of_changelog(open: &OpenChangelog) -> Result<Self, ConnectorError> {
        let store = blocking(|| DiskStore::temporary(StateMemory::ADMIN)).await?;
        let store: Arc<dyn Store> = Arc::new(store);
        let never = CancellationToken::new();
        for &shard in &open.shards {
            restore(&store, &*open.changelog, shard, &never, |_, _| {}).await?;
        }
        let shards = open.shards.clone();
        Ok(Self { store, shards })
    }

    pub fn empty() -> Self {
        Self {
            store: Arc::<MemoryStore>::default(),
            shards: Vec::new(),
        }
    }
}

/// The shards that the store is the home of.
fn own_shards(store: &dyn Store) -> Result<Vec<ShardId>, String> {
    Ok(match StorePosition::load(store, 0)? {
        Some(StorePosition::Source(position)) => (0..=position.last_shard).collect(),
        None if store.get(0, METADATA_KEY)?.is_some() => vec![0],
        _ => Vec::new(),
    })
}
