//! The state in the sinks' database, seen as a changelog that the embedded store is a cache of.

use std::sync::Arc;

use async_trait::async_trait;
use serde_json::Value as Json;
use tokio::sync::mpsc;
use weir_core::{
    Changelog, ChangelogAccess, ChangelogPosition, CommitFuture, ConnectorError, OpenChangelog,
    Positions, Restored, ShardChanges, ShardId, TransactionalServer, Transactions,
};

pub(crate) struct SinkChangelog {
    transactions: Arc<dyn Transactions>,
    /// What its commits hold beside their changes.
    positions: Positions,
    /// For `weir state`: the source's own changelog, which is told of each commit.
    of_source: Option<Arc<dyn Changelog>>,
}

impl SinkChangelog {
    pub fn new(transactions: Arc<dyn Transactions>, positions: Positions) -> Self {
        Self {
            transactions,
            positions,
            of_source: None,
        }
    }

    /// Opens the state without running the step. The source says which shards there are.
    pub async fn open(
        database: &dyn TransactionalServer,
        access: ChangelogAccess,
        of_source: Option<OpenChangelog>,
    ) -> Result<OpenChangelog, ConnectorError> {
        let mut own = Self::new(database.connect(Some(access)).await?, Positions::new());
        let shards = of_source.as_ref().map_or(vec![0], |it| it.shards.clone());
        own.of_source = of_source.map(|it| it.changelog);
        // The offsets that a shard was committed with may be what no longer fits the source.
        if access == ChangelogAccess::Reset && own.of_source.is_some() {
            let names = Vec::from_iter(shards.iter().map(ShardId::to_string));
            own.transactions.claim(&names).await?;
            (own.positions).extend(names.into_iter().map(|it| (it, Json::Null)));
        }
        let changelog = Arc::new(own);
        Ok(OpenChangelog { changelog, shards })
    }
}

#[async_trait]
impl Changelog for SinkChangelog {
    async fn restore(
        &self,
        shard: ShardId,
        cached: Option<ChangelogPosition>,
        parts: mpsc::Sender<Restored>,
    ) -> Result<(), ConnectorError> {
        self.transactions.restore(shard, cached, parts).await
    }

    fn resume(&self, _: ShardId) {}

    fn commit(&self, changes: Arc<Vec<ShardChanges>>) -> CommitFuture {
        let (transactions, positions) = (self.transactions.clone(), self.positions.clone());
        let of_source = self.of_source.clone();
        Box::pin(async move {
            let committed = transactions.commit(changes, positions).await?;
            if let Some(changelog) = of_source {
                changelog.commit(Arc::default()).await?;
            }
            Ok(committed)
        })
    }

    fn release(&self) {}
}
