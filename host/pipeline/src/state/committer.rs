//! Commits the changes of delivered batches together with the source's position, one commit at a time.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Release},
    },
    time::Duration,
};

use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;
use weir_core::{
    Changelog, Checkpoint, ConnectorError, PositionSnapshot, PositionStore, ShardChanges, blocking,
};
use weir_state::{
    PendingChanges, SourcePosition, StateMemory, Store, StorePosition, commit_to_changelog,
};

use super::{StateChanges, StateHome, StatePlan};

/// The time between commits is this many times what the last one took, within these bounds.
const INTERVAL_FACTOR: u32 = 10;
const MIN_INTERVAL: Duration = Duration::from_millis(100);
const MAX_INTERVAL: Duration = Duration::from_secs(1);

pub(super) const COUNTS_AGAIN: &str =
    "the step's state could count messages twice; to start anew, run `weir state reset`";

pub(super) struct Committer {
    store: Arc<dyn Store>,
    positions: PositionStore,
    pub changelog: Option<Arc<dyn Changelog>>,
    is_durable: bool,
    pending: PendingChanges,
    memory: StateMemory,
    /// A message or a change has been settled since the last commit began.
    is_dirty: bool,
    /// The last batch that is settled.
    settled: u64,
    pub committed: Arc<AtomicU64>,
    running: Option<RunningCommit>,
    next_commit: Instant,
    /// A commit has failed, so no later one may follow it.
    has_failed: bool,
    /// The checkpoint file copies the position, for `weir checkpoint` and for a step that drops its
    /// state. This is when it was last written in this run.
    checkpoint_saved: Option<Instant>,
}

struct RunningCommit {
    task: AbortOnDropHandle<Result<(), ConnectorError>>,
    batch: u64,
    started: Instant,
}

impl Committer {
    pub fn new(
        plan: &StatePlan,
        store: Arc<dyn Store>,
        positions: PositionStore,
        memory: StateMemory,
    ) -> Self {
        Self {
            store,
            positions,
            changelog: None,
            is_durable: plan.home == StateHome::Store,
            pending: PendingChanges::default(),
            memory,
            is_dirty: false,
            settled: 0,
            committed: Arc::default(),
            running: None,
            next_commit: Instant::now(),
            has_failed: false,
            checkpoint_saved: None,
        }
    }

    pub fn add(&mut self, changes: StateChanges) {
        if changes.messages > 0 {
            self.positions.forbid_start_over(COUNTS_AGAIN);
        }
        // A changelog's source moves its offsets without any message, past a transaction's marker.
        let is_overdue =
            self.changelog.is_some() && Instant::now() > self.next_commit + MAX_INTERVAL;
        self.is_dirty |= changes.messages > 0 || !changes.writes.is_empty() || is_overdue;
        self.is_dirty |= self.is_copy_due() && self.positions.awaits_commit();
        self.settled = changes.batch;
        self.pending.add(changes.writes);
        if self.is_clean() {
            self.committed.store(self.settled, Release);
        }
    }

    /// Whether all that is settled is committed.
    pub fn is_clean(&self) -> bool {
        !self.is_dirty && self.running.is_none() && !self.has_failed
    }

    pub fn is_full(&self) -> bool {
        self.pending.bytes() >= self.memory.uncommitted()
    }

    /// When the next commit is due, if there can be one.
    pub fn due(&self, is_urgent: bool) -> Option<Instant> {
        let may_start = self.is_dirty && self.running.is_none() && !self.has_failed;
        let is_large = self.pending.bytes() >= self.memory.commit();
        may_start.then(|| match is_urgent || is_large {
            true => Instant::now(),
            false => self.next_commit,
        })
    }

    /// No commit may be running. The last one of a connection `is_final`.
    pub fn start(&mut self, is_final: bool) {
        let (store, changes) = (self.store.clone(), self.pending.take());
        let task = match &self.changelog {
            Some(changelog) => {
                tokio::spawn(commit_to_changelog(store, &**changelog, changes).in_current_span())
            }
            None => {
                let commit = self.local_commit(changes, is_final);
                tokio::spawn(blocking(move || commit.run(&*store)))
            }
        };
        self.is_dirty = false;
        self.running = Some(RunningCommit {
            task: AbortOnDropHandle::new(task),
            batch: self.settled,
            started: Instant::now(),
        });
    }

    /// Takes the changes for a commit that the transaction stage makes.
    pub fn take(&mut self) -> Vec<ShardChanges> {
        self.pending.take()
    }

    /// That commit has succeeded, and nothing was settled meanwhile.
    pub fn confirm(&mut self) {
        self.is_dirty = false;
        self.committed.store(self.settled, Release);
    }

    /// Waits for the running commit. `None` if there is none. Cancel-safe.
    pub async fn finished(&mut self) -> Option<Result<(), ConnectorError>> {
        let result = (&mut self.running.as_mut()?.task).await;
        let result =
            result.unwrap_or_else(|panic| Err(ConnectorError::Permanent(panic.to_string())));
        let RunningCommit { batch, started, .. } = self.running.take()?;
        self.next_commit =
            started + (started.elapsed() * INTERVAL_FACTOR).clamp(MIN_INTERVAL, MAX_INTERVAL);
        match result {
            Ok(()) => self.committed.store(batch, Release),
            Err(_) => self.has_failed = true,
        }
        Some(result)
    }

    /// Commits all that is settled. Returns false if an earlier failure forbids that.
    pub async fn commit_all(&mut self) -> Result<bool, ConnectorError> {
        self.finished().await.transpose()?;
        // A source may advance its position without any message.
        if !self.has_failed && (self.is_dirty || self.positions.checkpoint().is_some()) {
            self.start(true);
            self.finished().await.transpose()?;
        }
        Ok(!self.has_failed)
    }

    /// Forgets all that is not committed, which the source will give again. No commit may be running.
    pub fn discard(&mut self, last_batch: u64) {
        // Without a changelog, nothing can bring back the changes of a commit that failed.
        self.has_failed &= self.changelog.take().is_none();
        (self.pending, self.is_dirty, self.settled) =
            (PendingChanges::default(), false, last_batch);
        self.committed.store(last_batch, Release);
    }

    fn is_copy_due(&self) -> bool {
        (self.checkpoint_saved).is_none_or(|it| it.elapsed() >= MAX_INTERVAL)
    }

    fn local_commit(&mut self, changes: Vec<ShardChanges>, is_final: bool) -> LocalCommit {
        let (position, saved) = (self.positions.snapshot(), self.checkpoint_saved);
        let is_due = is_final || self.is_copy_due();
        let checkpoint = self
            .positions
            .checkpoint()
            .filter(|_| is_due && position.is_some());
        if checkpoint.is_some() {
            self.checkpoint_saved = Some(Instant::now());
        }
        LocalCommit {
            changes,
            position,
            positions: self.positions.clone(),
            checkpoint: checkpoint.cloned(),
            had_checkpoint: saved.is_some(),
            is_durable: self.is_durable,
        }
    }
}

/// A commit to the embedded store.
struct LocalCommit {
    changes: Vec<ShardChanges>,
    position: Option<(String, PositionSnapshot)>,
    positions: PositionStore,
    /// Where to copy the position afterwards.
    checkpoint: Option<Checkpoint>,
    had_checkpoint: bool,
    is_durable: bool,
}

impl LocalCommit {
    fn run(self, store: &dyn Store) -> Result<(), String> {
        let write = |changes: &[ShardChanges]| {
            store.write(changes)?;
            if self.is_durable {
                store.sync()
            } else {
                Ok(())
            }
        };
        let Some((source, snapshot)) = self.position else {
            return write(&self.changes);
        };
        let position = snapshot().map_err(|error| error.to_string())?;
        let with_position = |mut changes: Vec<ShardChanges>, has_checkpoint| {
            let (source, position) = (source.clone(), position.clone());
            let stored = StorePosition::Source(SourcePosition {
                source,
                position,
                has_checkpoint,
                ..SourcePosition::default()
            });
            changes.resize_with(1, ShardChanges::default);
            changes[0].changes.push(stored.to_change());
            changes
        };
        write(&with_position(self.changes, self.had_checkpoint))?;
        let Some(checkpoint) = self.checkpoint else {
            return Ok(());
        };
        checkpoint.save_copy(&source, &position)?;
        // Not sooner, because a step that drops its state resumes from the copy.
        self.positions.set_durable(&position);
        match self.had_checkpoint {
            true => Ok(()),
            false => write(&with_position(Vec::new(), true)),
        }
    }
}
