//! Where an exactly-once step commits, and which steps cannot.

use std::{path::PathBuf, sync::Arc};

use weir_core::{
    ChangelogAccess, Checkpoint, ConnectorError, SourceDescriptor, TransactionalServer,
    TransactionalSinks, Transactions, blocking,
};
use weir_manifest::{Key, Manifest, Problem};
use weir_state::{DiskStore, StateMemory, Store};

use super::store::StoreServer;

pub struct TransactionPlan {
    pub point: CommitPoint,
    /// For logs and errors, such as "the database 127.0.0.1:5432/shop".
    pub description: String,
    sinks: TransactionalSinks,
    store_path: Option<PathBuf>,
}

/// What holds the step's positions and state.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CommitPoint {
    /// The source's own server, which has the sinks too.
    Source,
    /// The sinks' database.
    Database,
    /// The embedded store, since the sinks are files.
    Store,
}

impl TransactionPlan {
    pub(crate) fn new(
        sinks: TransactionalSinks,
        checkpoint: Option<&Checkpoint>,
    ) -> Result<Self, Problem> {
        let store_path = checkpoint.map(Checkpoint::store_path);
        let (point, description) = match (&sinks, &store_path) {
            (TransactionalSinks::OfSource(it), _) => (CommitPoint::Source, it.description()),
            (TransactionalSinks::OfDatabase(it), _) => (CommitPoint::Database, it.description()),
            (TransactionalSinks::Files(_), Some(path)) => (
                CommitPoint::Store,
                format!("the store `{}`", path.display()),
            ),
            (TransactionalSinks::Files(_), None) => {
                let cause = "exactly-once delivery to files must remember where they end";
                return Err(Key::new("delivery")
                    .problem(cause)
                    .fix("pass `--state DIR`"));
            }
        };
        Ok(Self {
            point,
            description,
            sinks,
            store_path,
        })
    }

    /// Refuses a source that cannot go back to a commit, and go on from there.
    pub(crate) fn check_source(
        manifest: &Manifest,
        source: &SourceDescriptor,
    ) -> Result<(), Problem> {
        let (cause, fix) = if source.volatile {
            (
                "it cannot give a message again after a kill",
                "read a file, a table, a topic or a lasting queue; a first step can write to one",
            )
        } else if source.starts_over {
            (
                "each run reads it from the beginning",
                "set `cursor`, so that it has a position",
            )
        } else if !source.stores_position && !source.has_offsets && manifest.dedupe.is_none() {
            (
                "it has no position to commit, and gives a message again if the acknowledgement is lost",
                "add `[dedupe]` with a `key` that names each message",
            )
        } else {
            return Ok(());
        };
        let problem = format!("this source cannot be delivered exactly once, because {cause}");
        Err(Key::new("delivery").problem(problem).fix(fix))
    }

    /// The sinks' database, if that is the commit point.
    pub(crate) fn database(&self) -> Option<&dyn TransactionalServer> {
        match &self.sinks {
            TransactionalSinks::OfDatabase(server) => Some(&**server),
            _ => None,
        }
    }

    /// Makes the step forget its positions. It must not be running.
    pub(crate) async fn forget_positions(self) -> Result<(), ConnectorError> {
        let server = self.into_server(None).await?;
        let transactions: Arc<dyn Transactions> =
            server.connect(Some(ChangelogAccess::Reset)).await?;
        transactions.forget_positions().await
    }

    /// For files, this opens the embedded store unless `store` is given.
    pub(crate) async fn into_server(
        self,
        store: Option<Arc<dyn Store>>,
    ) -> Result<Box<dyn TransactionalServer>, ConnectorError> {
        let files = match self.sinks {
            TransactionalSinks::OfSource(server) | TransactionalSinks::OfDatabase(server) => {
                return Ok(server);
            }
            TransactionalSinks::Files(files) => files,
        };
        let path = self.store_path.unwrap_or_default();
        let store = match store {
            Some(store) => store,
            None => Arc::new(blocking(move || DiskStore::open(&path, StateMemory::ADMIN)).await?),
        };
        Ok(Box::new(StoreServer::new(store, files, self.description)))
    }
}
