//! Where to resume a source whose server does not remember that, such as a file or a table.
//!
//! The source decides what a position is, and advances it as messages are settled. The pipeline's
//! commit stage decides when it is written to the [`Checkpoint`]. A step with keyed state or
//! exactly-once delivery commits the position with that state or its records, and resumes from there.

use std::{
    any::Any,
    sync::{
        Arc, Mutex, OnceLock,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value as Json;
use tokio::sync::{Notify, watch};

use crate::{Checkpoint, ConnectorError, blocking, lock};

/// Holds the position of one run's source. Without a checkpoint it lasts only through reconnections.
#[derive(Clone, Default)]
pub struct PositionStore(Arc<Store>);

#[derive(Default)]
struct Store {
    checkpoint: Option<Checkpoint>,
    /// The source's identity and position that were committed with the step's state or records.
    committed: Mutex<Option<(String, Json)>>,
    /// What starting over would do, and the fix, once the step has committed anything.
    objection: OnceLock<&'static str>,
    /// The source's identity and position. It stays locked during a save, to keep saves in order.
    entry: Mutex<Option<(String, Arc<dyn Entry>)>>,
    changed: Arc<Notify>,
    is_exactly_once: AtomicBool,
    /// The latest position that a kill cannot take back. It is kept only while a source watches it.
    durable: watch::Sender<Json>,
}

impl PositionStore {
    pub fn new(checkpoint: Option<Checkpoint>) -> Self {
        Self(Arc::new(Store {
            checkpoint,
            ..Store::default()
        }))
    }

    /// Makes the next [`Self::open`] start from a committed source and position, or else from the
    /// checkpoint, whatever was settled since.
    pub fn resume_from(&self, committed: Option<(String, Json)>) {
        *lock(&self.0.committed) = committed;
        *lock(&self.0.entry) = None;
    }

    /// Says that transactions commit the position, so that [`Self::save`] does nothing.
    pub fn set_exactly_once(&self) {
        self.0.is_exactly_once.store(true, Relaxed);
    }

    pub fn is_exactly_once(&self) -> bool {
        self.0.is_exactly_once.load(Relaxed)
    }

    /// Makes [`Self::start_over`] fail from now on. `objection` follows the cause and "so".
    pub fn forbid_start_over(&self, objection: &'static str) {
        self.0.objection.set(objection).ok();
    }

    /// Call this before ignoring the stored position, for the reason `cause`. It fails if the messages
    /// before that position must not be read again.
    pub fn start_over(&self, cause: &str) -> Result<(), ConnectorError> {
        let refuse = |it| Err(ConnectorError::NeedsOperator(format!("{cause}, so {it}")));
        self.0.objection.get().map_or(Ok(()), refuse)
    }

    /// The source's identity and its position as of now, if it has one.
    pub fn snapshot(&self) -> Option<(String, PositionSnapshot)> {
        let (source, entry) = lock(&self.0.entry).clone()?;
        Some((source, entry.snapshot()?))
    }

    pub fn checkpoint(&self) -> Option<&Checkpoint> {
        self.0.checkpoint.as_ref()
    }

    /// Returns the position that the previous connection left, or else the checkpoint's. The first
    /// call locks the checkpoint against other processes.
    ///
    /// `source` identifies what is read, and holds no secret. A checkpoint of another source is
    /// ignored. Users store `P` as JSON, so every release must read the earlier releases' form.
    pub async fn open<P>(&self, source: &str) -> Result<StoredPosition<P>, ConnectorError>
    where
        P: Clone + Serialize + DeserializeOwned + Send + 'static,
    {
        let committed = lock(&self.0.committed).clone();
        if committed.as_ref().is_some_and(|it| it.0 != source) {
            self.start_over("the source is another than before")?;
        }
        let (store, source) = (self.0.clone(), source.to_owned());
        blocking(move || {
            let mut entry = lock(&store.entry);
            if let Some((_, opened)) = entry.clone().filter(|it| it.0 == source)
                && let Ok(opened) = (opened as Arc<dyn Any + Send + Sync>).downcast()
            {
                return Ok(StoredPosition(opened));
            }
            store.checkpoint.iter().try_for_each(Checkpoint::claim)?;
            let position = match (&committed, &store.checkpoint) {
                (Some((_, position)), _) => {
                    Some(P::deserialize(position).map_err(|error| {
                        format!("the committed position cannot be read: {error}")
                    })?)
                }
                (None, Some(checkpoint)) => checkpoint.load(&source)?,
                (None, None) => None,
            };
            let opened = StoredPosition::new(position, store.changed.clone());
            *entry = Some((source, opened.0.clone()));
            Ok(opened)
        })
        .await
    }

    /// Writes the position to the checkpoint, if there is one and the position has changed.
    ///
    /// The commit stage calls this. A source calls it only to fix where a first run starts, such as
    /// at `start = "latest"`, before it reads anything.
    pub async fn save(&self) -> Result<(), ConnectorError> {
        let Some(checkpoint) = self
            .0
            .checkpoint
            .clone()
            .filter(|_| !self.is_exactly_once())
        else {
            return Ok(());
        };
        let store = self.0.clone();
        blocking(move || match &*lock(&store.entry) {
            Some((source, entry)) => {
                let saved = entry.save(&checkpoint, source)?;
                if let Some(saved) = saved.filter(|_| !store.durable.is_closed()) {
                    (store.durable).send_replace(saved().map_err(|it| it.to_string())?);
                }
                Ok(())
            }
            None => Ok(()),
        })
        .await
    }

    /// For a source whose server discards what the step no longer needs: the position from which the
    /// next run would resume after a kill. It is null until one is saved or committed.
    pub fn watch_durable(&self) -> watch::Receiver<Json> {
        self.0.durable.subscribe()
    }

    /// Call this once `position` is committed with the step's state or records.
    pub fn set_durable(&self, position: &Json) {
        if !self.0.durable.is_closed() {
            self.0.durable.send_replace(position.clone());
        }
    }

    /// Whether the source waits for its position to become durable.
    pub fn awaits_commit(&self) -> bool {
        let current = || self.snapshot()?.1().ok();
        !self.0.durable.is_closed() && current().is_some_and(|it| it != *self.0.durable.borrow())
    }

    /// Completes once the position has changed since the previous call completed.
    pub async fn changed(&self) {
        self.0.changed.notified().await;
    }
}

/// A copy of a position, which turns into JSON when called. That may take long.
pub type PositionSnapshot = Box<dyn FnOnce() -> serde_json::Result<Json> + Send>;

/// A source's handle on its position. It must cover exactly the messages that have been settled, so
/// `settle` advances it before anything that can fail.
pub struct StoredPosition<P>(Arc<Shared<P>>);

struct Shared<P> {
    state: Mutex<State<P>>,
    changed: Arc<Notify>,
}

struct State<P> {
    position: Option<P>,
    is_saved: bool,
}

impl<P> StoredPosition<P> {
    fn new(position: Option<P>, changed: Arc<Notify>) -> Self {
        let is_saved = true;
        let state = Mutex::new(State { position, is_saved });
        Self(Arc::new(Shared { state, changed }))
    }

    /// `None` if the source has no position yet.
    pub fn get(&self) -> Option<P>
    where
        P: Clone,
    {
        lock(&self.0.state).position.clone()
    }

    pub fn set(&self, position: P) {
        self.change(|it| *it = Some(position));
    }

    pub fn update(&self, update: impl FnOnce(&mut P))
    where
        P: Default,
    {
        self.change(|it| update(it.get_or_insert_default()));
    }

    fn change(&self, change: impl FnOnce(&mut Option<P>)) {
        let mut state = lock(&self.0.state);
        change(&mut state.position);
        if std::mem::take(&mut state.is_saved) {
            self.0.changed.notify_one();
        }
    }
}

impl<P> Clone for StoredPosition<P> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

/// A position of any type.
trait Entry: Any + Send + Sync {
    /// Returns what it has saved, if the position had changed.
    fn save(
        &self,
        checkpoint: &Checkpoint,
        source: &str,
    ) -> Result<Option<PositionSnapshot>, String>;

    fn snapshot(&self) -> Option<PositionSnapshot>;
}

impl<P: Clone + Serialize + Send + 'static> Entry for Shared<P> {
    fn save(
        &self,
        checkpoint: &Checkpoint,
        source: &str,
    ) -> Result<Option<PositionSnapshot>, String> {
        let mut state = lock(&self.state);
        if std::mem::replace(&mut state.is_saved, true) {
            return Ok(None);
        }
        // A copy, so that the source can go on while the disk is slow.
        let position = state.position.clone();
        drop(state);
        let saved = checkpoint.save(source, &position);
        saved.inspect_err(|_| lock(&self.state).is_saved = false)?;
        Ok(Some(Box::new(|| serde_json::to_value(position))))
    }

    fn snapshot(&self) -> Option<PositionSnapshot> {
        let position = lock(&self.state).position.clone()?;
        Some(Box::new(|| serde_json::to_value(position)))
    }
}
