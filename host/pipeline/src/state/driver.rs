//! The state's side of the source task: opens and releases shards, gives out turns, and says when
//! a batch without messages is needed to move time.

use std::{collections::BTreeMap, sync::Arc};

use jiff::Timestamp;
use tokio::{
    sync::{mpsc, oneshot},
    task::JoinSet,
    time::Instant,
};
use tokio_util::sync::CancellationToken;
use tracing::Instrument;
use weir_core::{
    Changelog, ChangelogAccess, ConnectorError, Messages, PositionStore, Positions, ShardChanges,
    ShardId, Source, SourceReader, Transactions, blocking,
};
use weir_state::{
    BatchTime, DiskStore, LiveState, Metadata, OF_OTHER_SOURCE, Shard, StateMemory, Store,
    StorePosition, Ticket, restore,
};

use super::{
    StateChanges, StateHome, StatePlan, Turn,
    committer::{COUNTS_AGAIN, Committer},
    partitions::Partitions,
};
use crate::{stats::Stats, timeouts::reached, transaction::SinkChangelog};

const MIN_CHANGE_BYTES: usize = 128;

const STORE_IS_GONE: &str = "the checkpoint was saved with state, but the store that held it is gone; \
    put that back, or to go on without the state, run `weir state reset`";

pub(crate) struct StateDriver {
    pub plan: StatePlan,
    store: Arc<dyn Store>,
    stats: Arc<Stats>,
    memory: StateMemory,
    /// In a redrive: the step's own source, for its changelog.
    own_source: Option<Box<dyn Source>>,
    committer: Committer,
    /// What the store is a cache of, on the current connection.
    original: Option<Arc<dyn Changelog>>,
    partitions: Partitions,
    /// Gives the state once the latest batch is done with it.
    latest_turn: oneshot::Receiver<LiveState>,
    turns: u64,
    /// For the next turn.
    opened: Vec<Shard>,
    closed: Vec<ShardId>,
    opening: JoinSet<(ShardId, Result<Option<Shard>, ConnectorError>)>,
    /// Cancels each task in `opening`.
    cancellations: BTreeMap<ShardId, CancellationToken>,
    releasing: Option<Vec<ShardId>>,
    next_tick: Instant,
    /// How much memory the changes of a message have lately taken.
    bytes_per_message: usize,
    has_source_ended: bool,
    has_closed_windows: bool,
    /// The wall clock at some instant. Counting from it keeps the time from going back.
    clock: (i64, Instant),
}

/// What [`StateDriver::next`] has waited for.
pub(crate) enum StateEvent {
    /// A batch without messages is due.
    Tick,
    /// The source is to be observed, although no batch is due.
    Observe,
    /// A commit has begun, with every batch that is settled.
    CommitStarted,
    Committed,
}

impl StateDriver {
    /// Opens the store, unless one is given, and has the source resume from its position.
    pub async fn open(
        plan: StatePlan,
        store: Option<Arc<dyn Store>>,
        memory: StateMemory,
        own_source: Option<Box<dyn Source>>,
        positions: &PositionStore,
        stats: Arc<Stats>,
    ) -> Result<Self, ConnectorError> {
        let (path, is_cache) = (plan.store_path.clone(), plan.home != StateHome::Store);
        let store = blocking(move || {
            Ok(match (store, path) {
                (Some(store), _) => store,
                (None, Some(path)) if is_cache => Arc::new(DiskStore::open_cache(&path, memory)?),
                (None, Some(path)) => Arc::new(DiskStore::open(&path, memory)?),
                (None, None) => Arc::new(DiskStore::temporary(memory)?),
            })
        });
        let store = store.await?;
        if plan.home == StateHome::Store && !plan.is_transactional {
            resume(store.clone(), positions, plan.has_position).await?;
        }
        stats.set_store(&store);
        // With a changelog, the source has no position to copy to the checkpoint.
        let positions = if plan.has_position {
            positions.clone()
        } else {
            PositionStore::default()
        };
        let windows = plan
            .metadata
            .children
            .values()
            .map(|it| it.windows.per_row());
        Ok(Self {
            bytes_per_message: windows.max().unwrap_or(1) * MIN_CHANGE_BYTES,
            committer: Committer::new(&plan, store.clone(), positions, memory),
            plan,
            store,
            stats,
            memory,
            own_source,
            original: None,
            partitions: Partitions::new(false),
            latest_turn: first_turn(memory),
            turns: 0,
            opened: Vec::new(),
            closed: Vec::new(),
            opening: JoinSet::new(),
            cancellations: BTreeMap::new(),
            releasing: None,
            next_tick: Instant::now(),
            has_source_ended: false,
            has_closed_windows: false,
            clock: (Timestamp::now().as_microsecond(), Instant::now()),
        })
    }

    pub fn store(&self) -> Arc<dyn Store> {
        self.store.clone()
    }

    pub async fn connected(
        &mut self,
        reader: &mut dyn SourceReader,
        transactions: Option<Arc<dyn Transactions>>,
    ) -> Result<(), ConnectorError> {
        let of_redrive = match &mut self.own_source {
            Some(source) => source.open_changelog(ChangelogAccess::Write).await?,
            None => None,
        };
        let (changelog, shards) = match (of_redrive, reader.changelog()) {
            (Some(open), _) => (Some(open.changelog), open.shards),
            (None, Some(changelog)) => (Some(changelog), Vec::new()),
            (None, None) => (None, vec![0]),
        };
        self.partitions = Partitions::new(self.plan.lists_partitions || shards.is_empty());
        self.original = match self.plan.home {
            StateHome::Changelog(_) => changelog.clone(),
            StateHome::Database(_) => {
                transactions.map(|it| Arc::new(SinkChangelog::new(it, Positions::new())) as _)
            }
            StateHome::Store | StateHome::Temporary => None,
        };
        self.committer.changelog = changelog;
        self.assigned(&shards);
        Ok(())
    }

    /// Starts to restore and open `shards`.
    pub fn assigned(&mut self, shards: &[ShardId]) {
        for &shard in shards {
            let cancelled = self.cancellations.entry(shard).or_default().clone();
            let (store, original) = (self.store.clone(), self.original.clone());
            let has_only_offsets = !matches!(self.plan.home, StateHome::Changelog(_));
            let of_source = self
                .committer
                .changelog
                .clone()
                .filter(|_| has_only_offsets);
            let (stats, wanted) = (self.stats.clone(), self.plan.metadata.clone());
            let opening = async move {
                if let Some(changelog) = of_source {
                    let claiming = changelog.restore(shard, None, mpsc::channel(1).0);
                    cancelled.run_until_cancelled(claiming).await.transpose()?;
                }
                if let Some(changelog) = original {
                    let progress = |done, remaining| stats.add_restored(shard, done, remaining);
                    progress(0, 0);
                    let restored = restore(&store, &*changelog, shard, &cancelled, progress).await;
                    stats.update_state(|it| it.restores.retain(|&of, _| of != shard));
                    restored?;
                }
                match cancelled.is_cancelled() {
                    true => Ok(None),
                    false => open_shard(store, shard, wanted).await.map(Some),
                }
            };
            (self.opening).spawn(async move { (shard, opening.await) }.in_current_span());
        }
    }

    /// The shards are released once everything in flight is committed.
    pub fn releasing(&mut self, shards: &[ShardId]) {
        let opening = shards.iter().filter_map(|it| self.cancellations.get(it));
        opening.for_each(CancellationToken::cancel);
        self.releasing.get_or_insert_default().extend(shards);
    }

    /// Call this whenever no message is in flight.
    pub fn release_if_committed(&mut self) {
        let is_ready = |shards: &mut Vec<ShardId>| {
            self.committer.is_clean()
                && !shards.iter().any(|it| self.cancellations.contains_key(it))
        };
        let Some(shards) = self.releasing.take_if(is_ready) else {
            return;
        };
        self.opened.retain(|it| !shards.contains(&it.id()));
        self.partitions.remove_shards(&shards);
        self.closed.extend(shards);
        self.next_tick = Instant::now();
        self.committer.changelog.iter().for_each(|it| it.release());
    }

    /// Has the next batches close every window.
    pub fn source_ended(&mut self) {
        (self.has_source_ended, self.next_tick) = (true, Instant::now());
        self.has_closed_windows |= self.plan.is_redrive;
    }

    pub fn has_closed_windows(&self) -> bool {
        self.has_closed_windows
    }

    pub fn max_batch_size(&self) -> usize {
        (self.memory.batch_changes() / self.bytes_per_message).max(1)
    }

    pub fn may_read(&self) -> bool {
        // A reader with a changelog holds back the messages of a shard by itself.
        let reader_waits = self.committer.changelog.is_some() && !self.plan.is_redrive;
        (reader_waits || self.opening.is_empty())
            && self.releasing.is_none()
            && !self.has_source_ended
            && !self.committer.is_full()
    }

    /// Call this when an event asks for it, before a tick, and with any messages that were read.
    pub fn observe(
        &mut self,
        reader: &dyn SourceReader,
        ready_since: Option<Instant>,
        messages: &Messages,
    ) {
        self.partitions.refresh(reader, ready_since);
        if messages.count() > 0 {
            self.partitions.note_messages(messages);
        }
        self.partitions.align(reader);
    }

    /// Call this for every batch, in source order.
    pub fn next_turn(&mut self) -> Turn {
        let (next, latest_turn) = oneshot::channel();
        self.turns += 1;
        self.next_tick = Instant::now() + self.plan.tick;
        let (then, at) = self.clock;
        let now = (then + at.elapsed().as_micros() as i64).max(Timestamp::now().as_microsecond());
        self.clock = (now, Instant::now());
        Turn {
            number: self.turns,
            time: BatchTime {
                now,
                partitions: self.partitions.report(),
                has_source_ended: self.has_source_ended,
                is_redrive: self.plan.is_redrive,
            },
            previous: std::mem::replace(&mut self.latest_turn, latest_turn),
            next,
            closed: std::mem::take(&mut self.closed),
            opened: std::mem::take(&mut self.opened),
            committed: self.committer.committed.clone(),
        }
    }

    /// Takes the changes of a batch that is delivered, as are all before it.
    pub fn settled(&mut self, mut changes: StateChanges) {
        self.partitions.times = std::mem::take(&mut changes.shared_times);
        if let Some(each) = changes.bytes.checked_div(changes.messages) {
            // One batch is no measure, since the ends of windows count in it too.
            self.bytes_per_message = each
                .midpoint(self.bytes_per_message)
                .min(2 * self.bytes_per_message)
                .max(MIN_CHANGE_BYTES);
        }
        if changes.has_more {
            self.next_tick = Instant::now();
        }
        self.has_closed_windows |= changes.has_source_ended && !changes.has_more;
        self.committer.add(changes);
    }

    /// Waits for the next thing to do. `may_tick` says that no message is in flight. Cancel-safe.
    pub async fn next(&mut self, may_tick: bool) -> Result<StateEvent, ConnectorError> {
        let has_work = self.partitions.has_shards() || !self.closed.is_empty();
        let is_free = self.releasing.is_none() && !self.committer.is_full();
        let tick =
            (may_tick && has_work && is_free && !self.plan.is_redrive).then_some(self.next_tick);
        let is_urgent = self.plan.acknowledges_after_commit || self.releasing.is_some();
        let commit = (self.committer.due(is_urgent)).filter(|_| !self.plan.is_transactional);
        tokio::select! {
            biased;
            Some(result) = self.committer.finished() => result.map(|()| StateEvent::Committed),
            Some(joined) = self.opening.join_next() => {
                let (id, shard) = joined.map_err(|panic| ConnectorError::Permanent(panic.to_string()))?;
                let is_cancelled = self.cancellations.remove(&id).is_some_and(|it| it.is_cancelled());
                shard?.filter(|_| !is_cancelled).into_iter().for_each(|it| self.add_shard(it));
                Ok(StateEvent::Observe)
            }
            () = reached(commit) => {
                self.committer.start(false);
                Ok(StateEvent::CommitStarted)
            }
            () = reached(tick) => Ok(StateEvent::Tick),
            () = reached(Some(self.partitions.next_refresh())) => Ok(StateEvent::Observe),
        }
    }

    /// Commits all that is settled. Returns false if an earlier commit has failed.
    pub async fn commit_all(&mut self) -> Result<bool, ConnectorError> {
        self.committer.commit_all().await
    }

    /// Takes the changes of all that is settled, for the transaction stage to commit.
    pub fn take_changes(&mut self) -> (Arc<dyn Store>, Vec<ShardChanges>) {
        (self.store(), self.committer.take())
    }

    pub fn changes_committed(&mut self) {
        self.committer.confirm();
    }

    /// Once a connection has ended and no batch is in flight: goes back to the last commit, which is
    /// where the next connection starts.
    pub async fn disconnected(&mut self) -> Result<(), ConnectorError> {
        self.cancellations
            .values()
            .for_each(CancellationToken::cancel);
        while self.opening.join_next().await.is_some() {}
        let result = match self.plan.has_position || self.plan.is_volatile {
            // The source goes on after the settled messages.
            true => self.committer.commit_all().await.map(drop),
            false => self.committer.finished().await.unwrap_or(Ok(())),
        };
        self.committer.discard(self.turns);
        self.latest_turn = first_turn(self.memory);
        (self.opened, self.closed, self.cancellations) = Default::default();
        (self.releasing, self.original) = (None, None);
        (self.has_source_ended, self.has_closed_windows) = (false, false);
        result
    }

    /// Makes the store's copy of a changelog last, so that the next run need not restore it.
    pub async fn close(self) -> Result<(), ConnectorError> {
        let (store, is_kept) = (self.store.clone(), self.plan.store_path.is_some());
        // Freeing a large cache, and closing the store, may both take a while.
        blocking(move || {
            let synced = if is_kept { store.sync() } else { Ok(()) };
            drop(self);
            synced
        })
        .await
    }

    fn add_shard(&mut self, shard: Shard) {
        self.partitions.add_shard(shard.id());
        self.committer
            .changelog
            .iter()
            .for_each(|it| it.resume(shard.id()));
        self.opened.push(shard);
        self.next_tick = Instant::now();
    }
}

fn first_turn(memory: StateMemory) -> oneshot::Receiver<LiveState> {
    let (sender, receiver) = oneshot::channel();
    sender.send(LiveState::new(memory)).ok();
    receiver
}

async fn open_shard(
    store: Arc<dyn Store>,
    id: ShardId,
    wanted: Metadata,
) -> Result<Shard, ConnectorError> {
    let opened = blocking(move || {
        let mut shard = Shard::open(store, id, &wanted)?;
        // So that the first commit stores it, before any dead letter depends on it.
        Ticket::issuer(&mut shard)?;
        Ok(shard)
    });
    (opened.await).map_err(|error| ConnectorError::NeedsOperator(error.to_string()))
}

/// Refuses stored state that the source would not go on from.
async fn resume(
    store: Arc<dyn Store>,
    positions: &PositionStore,
    has_position: bool,
) -> Result<(), ConnectorError> {
    match blocking(move || StorePosition::load(&*store, 0)).await? {
        Some(StorePosition::Changelog(_)) => {
            Err(ConnectorError::NeedsOperator(OF_OTHER_SOURCE.to_owned()))
        }
        Some(StorePosition::Source(stored)) if has_position => {
            positions.resume_from(Some((stored.source, stored.position)));
            positions.forbid_start_over(COUNTS_AGAIN);
            let is_reset = positions.checkpoint().is_some_and(|it| !it.path().exists());
            match stored.has_checkpoint && is_reset {
                true => positions.start_over("the checkpoint has been reset"),
                false => Ok(()),
            }
        }
        None if has_position => {
            let checkpoint = positions.checkpoint().cloned();
            match blocking(move || checkpoint.map_or(Ok(false), |it| it.is_copy())).await? {
                true => Err(ConnectorError::NeedsOperator(STORE_IS_GONE.to_owned())),
                false => Ok(()),
            }
        }
        _ => Ok(()),
    }
}
