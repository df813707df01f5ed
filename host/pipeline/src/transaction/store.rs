//! Transactions over files, whose commit is a write to the embedded store.
//!
//! A commit first stores what it is about to append, then appends and syncs, and then stores the files'
//! new ends with the state and the positions. After a crash in between, the files are cut back.

use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use serde_json::Value as Json;
use weir_core::{
    ChangelogAccess, Committed, ConnectorError, OutputFiles, Positions, ShardChanges, ShardId,
    TransactionalServer, Transactions, Written, blocking, lock, records::Records,
};
use weir_state::{OF_OTHER_SOURCE, SourcePosition, Store, StorePosition};

use super::resume::{self, WHOLE_SOURCE};

#[derive(Clone)]
pub(super) struct StoreServer {
    description: String,
    shared: Arc<Mutex<Shared>>,
}

struct Shared {
    store: Arc<dyn Store>,
    files: Box<dyn OutputFiles>,
    /// As of the last commit.
    stored: SourcePosition,
}

impl StoreServer {
    pub fn new(store: Arc<dyn Store>, files: Box<dyn OutputFiles>, description: String) -> Self {
        let stored = SourcePosition::default();
        let shared = Shared {
            store,
            files,
            stored,
        };
        Self {
            description,
            shared: Arc::new(shared.into()),
        }
    }

    async fn with_shared<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Shared) -> Result<T, ConnectorError> + Send + 'static,
    ) -> Result<T, ConnectorError> {
        let (shared, span) = (self.shared.clone(), tracing::Span::current());
        blocking(move || Ok(span.in_scope(|| work(&mut lock(&shared))))).await?
    }
}

impl Shared {
    fn recover(&mut self) -> Result<(), ConnectorError> {
        let stored = StorePosition::load(&*self.store, 0).map_err(ConnectorError::Permanent)?;
        self.stored = match stored {
            None => SourcePosition::default(),
            Some(StorePosition::Source(stored)) => stored,
            Some(StorePosition::Changelog(_)) => {
                return Err(ConnectorError::NeedsOperator(OF_OTHER_SOURCE.to_owned()));
            }
        };
        self.cut_back()
    }

    /// Stores the files' ends too, because a redrive may change a file of dead letters from now on.
    fn cut_back(&mut self) -> Result<(), ConnectorError> {
        let files = self.files.recover(&self.stored.files)?;
        if self.stored.files.is_null() || self.stored.files == files {
            return Ok(());
        }
        let stored = self.stored.clone();
        self.save(SourcePosition { files, ..stored }, Vec::new())
    }

    /// Returns the files' new ends.
    fn append(&mut self) -> Result<Json, ConnectorError> {
        if let Some(files) = self.files.prepare()? {
            let stored = self.stored.clone();
            self.save(SourcePosition { files, ..stored }, Vec::new())?;
        }
        self.files.append()
    }

    fn commit(
        &mut self,
        changes: Vec<ShardChanges>,
        mut positions: Positions,
    ) -> Result<(), ConnectorError> {
        let mut next = self.stored.clone();
        // This unlocks the files at once. If it fails, the next connection tries again.
        next.files = self.append().inspect_err(|_| drop(self.cut_back()))?;
        let whole = positions.remove(WHOLE_SOURCE);
        if let Some((source, position)) = whole.as_ref().and_then(resume::decode) {
            (next.source, next.position) = (source, position);
        }
        next.partitions.extend(positions);
        self.save(next, changes)
    }

    fn save(
        &mut self,
        mut position: SourcePosition,
        mut changes: Vec<ShardChanges>,
    ) -> Result<(), ConnectorError> {
        let shards = changes.iter().map(|it| it.shard);
        position.last_shard = shards.fold(position.last_shard, ShardId::max);
        changes.push(ShardChanges {
            shard: 0,
            changes: vec![StorePosition::Source(position.clone()).to_change()],
        });
        let saved = self.store.write(&changes).and_then(|()| self.store.sync());
        self.stored = position;
        saved.map_err(ConnectorError::Permanent)
    }

    fn position(&self, partition: &str) -> Option<Json> {
        let SourcePosition {
            source, position, ..
        } = &self.stored;
        match partition {
            WHOLE_SOURCE if source.is_empty() => None,
            WHOLE_SOURCE => Some(resume::encode(source.clone(), position.clone())),
            _ => self.stored.partitions.get(partition).cloned(),
        }
    }
}

#[async_trait]
impl TransactionalServer for StoreServer {
    fn description(&self) -> String {
        self.description.clone()
    }

    async fn connect(
        &self,
        access: Option<ChangelogAccess>,
    ) -> Result<Arc<dyn Transactions>, ConnectorError> {
        let recovered = self.with_shared(Shared::recover).await;
        // A reset is the way past a file that has changed.
        if access != Some(ChangelogAccess::Reset) {
            recovered?;
        }
        Ok(Arc::new(self.clone()))
    }
}

#[async_trait]
impl Transactions for StoreServer {
    async fn write(&self, records: Vec<Records>) -> Result<Written, ConnectorError> {
        self.with_shared(move |it| it.files.encode(&records)).await
    }

    async fn commit(
        &self,
        changes: Arc<Vec<ShardChanges>>,
        positions: Positions,
    ) -> Result<Committed, ConnectorError> {
        let changes = Arc::unwrap_or_clone(changes);
        self.with_shared(|it| it.commit(changes, positions)).await?;
        Ok(Committed::new())
    }

    async fn roll_files(&self, is_ending: bool) -> Result<(), ConnectorError> {
        self.with_shared(move |it| it.files.roll(is_ending)).await
    }

    /// The store's lock keeps other processes out.
    async fn claim(&self, partitions: &[String]) -> Result<Positions, ConnectorError> {
        let partitions = partitions.to_vec();
        self.with_shared(move |shared| {
            let found = |name: String| shared.position(&name).map(|it| (name, it));
            Ok(partitions.into_iter().filter_map(found).collect())
        })
        .await
    }

    async fn forget_positions(&self) -> Result<(), ConnectorError> {
        let forget = |it: &mut Shared| it.save(SourcePosition::default(), Vec::new());
        self.with_shared(forget).await
    }
}
